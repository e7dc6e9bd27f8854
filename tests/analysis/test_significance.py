from functools import partial

import numpy as np
import pytest
from scipy import sparse, stats

import dmca
from dmca.analysis.holdout import Fold, build_training_store, compute_train_test_sums
from dmca.analysis.repeats import find_repeats
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import compute_block_sums
from dmca.clustering.null_model import compute_null_weights, compute_p_values
from dmca.datasets import bipartite_modules, planted, toy
from dmca.driver.context import FitContext
from dmca.errors import InputError

LINK = ("row", "column")
METHODS = {
    "assign": dmca.MCA,
    "multiplicative": partial(dmca.MCA, solver="multiplicative", max_iter=30),
    "fnmtf": dmca.FNMTF,
}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def get_significant_true_pairs(model, case, link):
    table = model.associations().query("significant and domain_a == @link[0]")
    true_clusters = [
        [np.bincount(case.labels[p][model.labels_[p] == c]).argmax() for c in clusters]
        for p, clusters in zip(link, (table.cluster_a, table.cluster_b), strict=True)
    ]
    return sorted(zip(*true_clusters, strict=True))


@pytest.mark.parametrize("shape", [(30, 20), (20, 30)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_block_sums_match_dense_sums(tiling, shape, form):
    rng = np.random.default_rng(0)
    W = rng.poisson(0.5, shape) * 1.0
    labels = {p: Factor(p, rng.integers(-1, 3, n), 3) for p, n in zip(LINK, shape, strict=True)}
    F, G = (np.eye(4)[labels[p].array] for p in LINK)
    with FitContext(dmca.MultiNetwork({LINK: form(W)}).store) as context:
        (actual,) = compute_block_sums(
            context, (MatrixOperator(context.store.matrices[LINK]), labels)
        )
    np.testing.assert_allclose(actual, [F.T @ W @ G, F.T @ W**2 @ G])


def test_folds_partition_the_cells_and_training_data_exclude_the_fold(tiling):
    W = sparse.random_array((20, 30), density=0.3, rng=0)
    identity = {p: Factor(p, np.arange(n), n) for p, n in zip(LINK, W.shape, strict=True)}
    with FitContext(dmca.MultiNetwork({LINK: W}).store) as context:
        held_out_counts = 0
        repeats = find_repeats(context)
        for fold in Fold("f", 0, 0.3, repeats), Fold("f", 0.3, 1, repeats):
            operator = MatrixOperator(context.store.matrices[LINK])
            is_held_out = compute_train_test_sums(context, operator, fold, identity)[1].weights > 0
            matrix = build_training_store(context, fold).matrices[LINK]
            expected = W.toarray() * ~is_held_out[:-1, :-1]
            training_weights = compute_block_sums(context, (MatrixOperator(matrix), identity))[
                0
            ].weights[:-1, :-1]
            np.testing.assert_allclose(training_weights, expected, rtol=1e-6)
            np.testing.assert_allclose(matrix.degrees["row"], expected.sum(axis=1), rtol=1e-5)
            held_out_counts += is_held_out[:-1, :-1]
    np.testing.assert_array_equal(held_out_counts, W.toarray() > 0)


@pytest.mark.parametrize(
    "table", [[[8, 1], [2, 9]], [[30, 70], [150, 750]], [[260, 240], [240, 260]]]
)
def test_p_values_of_counts_are_close_to_fishers(table):
    ones, corner = np.ones((2, 2)), np.array([[True, False], [False, False]])
    (actual,) = compute_p_values(np.array(table, float), ones, ones * 1e-3, ones, corner)
    (a, b), (c, d) = table
    exact = stats.nchypergeom_fisher(a + b + c + d, a + b, a + c, odds=1.1).sf(a - 1)
    assert np.log(actual) == pytest.approx(np.log(exact), rel=0.1)


def test_degrees_explain_no_more_than_twice_the_odds_of_a_peak():
    table = np.array([[50.0, 10], [20, 120]])
    x = compute_null_weights(table, np.full((2, 2), 9.0), np.full((2, 2), 0.25))[0, 0]
    assert x * (200 - 60 - 70 + x) / ((60 - x) * (70 - x)) == pytest.approx(2)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow_variants
def test_planted_associations_are_significant_and_noise_gives_none(method, dense):
    case = planted((240, 160), 3, dense=dense, noise=0.4)
    model = METHODS[method](3).fit(data := case.build())
    model.test_associations(data)
    assert get_significant_true_pairs(model, case, LINK) == case.associations[LINK]
    assert model.stability_["row"].min() > 0.8

    rng = np.random.default_rng(1)
    means = np.outer(rng.lognormal(0, 1, 240), rng.lognormal(0, 1, 160))
    noise = rng.gamma(0.5, means / 5)
    noise = noise if dense else sparse.csr_array(rng.poisson(noise))
    model = METHODS[method](8).fit(noise)
    table = model.test_associations(noise)
    assert len(table)
    assert not table.significant.any()
    assert np.median(model.stability_["row"]) < 0.6


def test_unaligned_clusters_are_not_called_associated():
    sizes = {"a": 300, "b": 240, "c": 200}
    case = planted(sizes, 4, networks=sizes, unaligned=1, noise=0.3)
    model = dmca.MCA(4, eta=0).fit(data := case.build())
    assert len(model.test_associations(data)) == 32
    for link, pairs in case.associations.items():
        assert get_significant_true_pairs(model, case, link) == pairs


def test_clusters_that_differ_in_degree_keep_their_association():
    rng = np.random.default_rng(0)
    rows, columns = np.arange(300) < 60, np.arange(200) < 40
    matrix = sparse.csr_array(
        rng.random((300, 200)) < np.where(rows[:, None] == columns, 0.4, 0.02)
    )
    assert dmca.MCA(2).fit(matrix).test_associations(matrix).significant.tolist() == [True, True]


def test_saturated_hubs_are_no_association():
    rng = np.random.default_rng(0)
    means = np.outer(rng.pareto(1.5, 1000) + 1, rng.pareto(1.5, 500) + 1)
    matrix = sparse.csr_array(rng.random(means.shape) < 0.1 * means / means.mean())
    assert not dmca.MCA(8).fit(matrix).test_associations(matrix).significant.any()


def test_the_toy_is_large_enough():
    case = toy()
    model = dmca.MCA(case.n_clusters).fit(data := case.build())
    model.test_associations(data)
    assert get_significant_true_pairs(model, case, ("snp", "gene")) == [(0, 0), (1, 1)]


def test_results_are_saved_and_a_loaded_model_finds_the_same(tmp_path):
    data = bipartite_modules().build()
    model = dmca.MCA(5).fit(data)
    table = model.test_associations(data)
    model.save(tmp_path / "model.zarr")
    loaded = dmca.load(tmp_path / "model.zarr")
    assert loaded.associations().equals(table)
    np.testing.assert_array_equal(loaded.stability_["row"], model.stability_["row"])
    assert loaded.test_associations(data).equals(table)
    assert not loaded.test_associations(data, level=1e-200).significant.any()
    assert "q_value" not in loaded.fit(data).associations()


def test_invalid_calls_raise_errors():
    model = dmca.MCA(5).fit(data := bipartite_modules().build())
    with pytest.raises(AttributeError, match="Call test_associations"):
        _ = model.stability_
    with pytest.raises(InputError, match="not the data"):
        model.test_associations(bipartite_modules(random_state=1).build())
    with pytest.raises(InputError, match="between 0 and 1"):
        model.test_associations(data, level=5)
