import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy
from sklearn.metrics import normalized_mutual_info_score

import dmca
from dmca import metrics
from dmca.errors import InputError


def make_noisy_labels(n, k, seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, k, n, np.int32)
    return truth, np.where(rng.random(n) < 0.6, truth, rng.integers(-1, k + 2, n, np.int32))


@pytest.mark.parametrize("average", ["arithmetic", "max"])
def test_nmi_agrees_with_scikit_learn(average):
    truth, labels = make_noisy_labels(500, 4, 0)
    names = np.array(list("abcd"), object)[truth]
    constant, distinct = np.zeros(500, int), np.arange(500)
    for first, second in (
        (truth, labels),
        (names, labels),
        (constant, constant),
        (constant, labels),
        (distinct, truth),
    ):
        expected = normalized_mutual_info_score(first, second, average_method=average)
        assert metrics.nmi(first, second, average=average) == pytest.approx(expected, abs=1e-12)


def test_nmi_of_many_labels_takes_little_memory():
    truth = np.arange(6_000_000, dtype=np.int32) % 32
    labels = truth // 2
    tracemalloc.start()
    score = metrics.nmi(truth, labels, average="max")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score == pytest.approx(4 / 5)
    assert peak < 80e6


def test_cam_is_the_mean_of_the_best_jaccard_indices():
    truth, labels = zip(make_noisy_labels(60, 3, 1), make_noisy_labels(40, 4, 2), strict=True)
    true_pairs, predicted_pairs = [(0, 0), (1, 3), (2, 2)], [(0, 0), (1, 1), (4, 2), (9, 3)]

    def get_nodes(labellings, pair):
        return {
            (axis, i) for axis in (0, 1) for i in np.flatnonzero(labellings[axis] == pair[axis])
        }

    predicted = [get_nodes(labels, pair) for pair in predicted_pairs]
    true = [get_nodes(truth, pair) for pair in true_pairs]
    expected = np.mean([max(len(t & f) / len(t | f) for f in predicted) for t in true])
    assert metrics.cam(truth, true_pairs, labels, predicted_pairs) == pytest.approx(expected)
    assert metrics.cam(truth, true_pairs, truth, true_pairs) == 1
    assert metrics.cam(truth, true_pairs, labels, []) == 0


def test_composition_ignores_nodes_in_no_cluster():
    fractions = metrics.composition(list("aabbb"), [0, 2, 2, 2, -1])
    np.testing.assert_allclose(fractions, [[1, 0], [0, 0], [1 / 3, 2 / 3]])


def test_divergences_agree_with_scipy():
    truth, labels = make_noisy_labels(900, 3, 3)
    fractions = metrics.composition(truth, labels)
    bounded = [[jensenshannon(a, b, base=2) ** 2 for b in fractions] for a in fractions]
    unbounded = [[entropy(a, b, base=2) for b in fractions] for a in fractions]
    np.testing.assert_allclose(metrics.kl_between_clusters(truth, labels), bounded, atol=1e-12)
    actual = metrics.kl_between_clusters(truth, labels, bounded=False)
    np.testing.assert_allclose(actual, unbounded, atol=1e-12)
    np.testing.assert_equal(metrics.kl_between_clusters([0, 1], [0, 2])[0], [0, np.nan, 1])


@pytest.mark.parametrize(("shape", "density"), [((50, 30), 0.1), ((30, 50), 0.1), ((20, 30), 1)])
def test_modularity_agrees_with_its_definition(shape, density):
    rng = np.random.default_rng(4)
    W = rng.random(shape) * (rng.random(shape) < density)
    rows, columns = rng.integers(-1, 4, shape[0]), rng.integers(-1, 3, shape[1])
    residual = W - np.outer(W.sum(axis=1), W.sum(axis=0)) / W.sum()
    expected = residual[(rows[:, None] == columns) & (columns >= 0)].sum() / W.sum()
    for matrix in W, sparse.csr_array(W), dmca.MultiNetwork({("a", "b"): W}):
        assert metrics.modularity(matrix, rows, columns) == pytest.approx(expected, abs=1e-6)


def test_modularity_of_separate_equal_modules():
    assert metrics.table_modularity(np.eye(4)) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.nmi([0, 1], [0, 1, 1]), "one label for each node"),
        (lambda: metrics.nmi([], []), "one label for each node"),
        (lambda: metrics.nmi([0, np.nan], [0, 1]), "truth contains NaN"),
        (lambda: metrics.modularity(np.eye(2) - 0.5, [0, 1], [0, 1]), "negative values"),
        (lambda: metrics.nmi([0, 1], [0, 1], average="mean"), "average must be .* got 'mean'"),
        (lambda: metrics.composition([0, 1], ["a", "b"]), "labels must have one integer"),
        (lambda: metrics.composition([0, 1], [0, -2]), "at least -1 .* got -2"),
        (lambda: metrics.cam([[0], [0]], [], [[0], [0]], [(0, 0)]), "true_pairs is empty"),
        (lambda: metrics.modularity(np.eye(3), [0, 1], [0, 1, 2]), "2 row labels"),
    ],
)
def test_errors_name_the_invalid_argument(call, message):
    with pytest.raises(InputError, match=message):
        call()
