"""The association test under repeated nodes, computed networks and degenerate folds."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph

import dmca
from dmca.analysis.duplicates import find_first_occurrences
from dmca.analysis.edge_samples import sum_over_columns
from dmca.analysis.holdout import Fold, build_training_store
from dmca.analysis.repeats import Repeats, find_repeats
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import compute_block_sums
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.storage.arrays import StoredArray
from tests.cluster import start_client

LINK = ("row", "column")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def draw_noise(shape, mean=0.15):
    return np.random.default_rng(0).poisson(mean, shape).astype(float)


def detect_repeats(matrix):
    with FitContext(dmca.MultiNetwork({LINK: matrix}).store) as context:
        return find_repeats(context)[LINK]


def run_association_test(model, data):
    table = model.fit(data).test_associations(data)
    return table, " ".join(model.tests_["method"].get("notes", []))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_scaled_copies_map_to_their_first_node_and_share_its_fold(tiling, form):
    matrix = np.tile(draw_noise((20, 30), 1.0), (2, 1))[:, [*range(30), 3, 3]]
    matrix = (matrix * np.linspace(1, 7, 40)[:, None]).astype(np.float32)
    identity = {p: Factor(p, np.arange(n), n) for p, n in zip(LINK, matrix.shape, strict=True)}
    with FitContext(dmca.MultiNetwork({LINK: form(matrix)}).store) as context:
        repeats = find_repeats(context)
        training = build_training_store(context, Fold("f", 0, 0.5, repeats)).matrices[LINK]
        training_weights = compute_block_sums(context, (MatrixOperator(training), identity))[
            0
        ].weights[:-1, :-1]
    rows, columns = (factor.to_numpy() for factor in repeats[LINK].originals)
    assert rows.tolist() == [*range(20)] * 2
    assert columns.tolist() == [*range(30), 3, 3]
    is_held_out = ~np.isclose(training_weights, matrix) & (matrix > 0)
    assert 0.4 < is_held_out.sum() / np.count_nonzero(matrix) < 0.6
    np.testing.assert_array_equal(is_held_out, is_held_out[np.ix_(rows, columns)])


def test_distinct_dense_nodes_are_recognized_from_their_first_cells():
    matrix = np.random.default_rng(0).random((60, 40))
    with FitContext(dmca.MultiNetwork({LINK: matrix}).store) as context:
        assert not find_repeats(context)[LINK]
        assert context.executor.pass_count == 1
    matrix[50] = 3 * matrix[7]
    assert detect_repeats(matrix).copy_counts == (1, 0)


@pytest.mark.parametrize("shape", [(70, 30), (30, 70), (1, 500)])
def test_folds_divide_the_same_cells_of_dense_and_sparse_tiles(shape):
    rows, columns = np.indices(shape)
    values, no_repeats = np.ones(shape, np.float32), {LINK: Repeats((None, None), (0, 0))}
    kept = []
    for index in range(4):
        mask = Fold("f", index / 4, (index + 1) / 4, no_repeats).create_mask(LINK)
        kept.append(mask(values.ravel(), lambda: (rows.ravel(), columns.ravel())).reshape(shape))
        np.testing.assert_array_equal(mask(values, lambda: (rows[:, :1], columns[:1])), kept[-1])
        transposed = mask(values.T.copy(), lambda: (rows[:, :1].T, columns[:1].T))
        np.testing.assert_array_equal(transposed.T, kept[-1])
        assert kept[-1].mean() == pytest.approx(0.75, abs=0.06)
    np.testing.assert_array_equal(sum(kept), 3)


def test_chance_coincidences_and_noise_free_blocks_are_no_repeats():
    assert not detect_repeats(sparse.csr_array(draw_noise((3000, 100), 0.02)))
    assert not detect_repeats(planted((2000, 300), 4, degree=3, noise=0.1).links[LINK])
    blocks = np.kron(np.eye(3), np.ones((30, 20)))
    assert not detect_repeats(blocks + 0.1)
    assert dmca.MCA(3).fit(blocks).test_associations(blocks).significant.tolist() == [True] * 3


@pytest.mark.parametrize(
    ("estimator", "copy_counts"), [(dmca.MCA, (5, 1)), (dmca.MCA, (3, 3)), (dmca.FNMTF, (1, 5))]
)
@pytest.mark.slow_variants
def test_repeated_noise_has_no_significant_association(estimator, copy_counts):
    matrix = sparse.csr_array(np.kron(draw_noise((120, 120)), np.ones(copy_counts)))
    table, notes = run_association_test(estimator(6), matrix)
    assert len(table)
    assert not table.significant.any()
    assert "counts repeated nodes once" in notes


def test_repeated_clusters_stay_significant():
    link = planted((200, 150), 3, noise=0.4).links[LINK]
    table, _ = run_association_test(dmca.MCA(3), sparse.vstack([link] * 3))
    assert table.significant.tolist() == [True] * 3


@pytest.mark.parametrize("shape", [(30, 20), (20, 30)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sums_over_columns_match_dense_products(tiling, shape, form):
    matrix = draw_noise(shape, 1.0)
    degrees, weights = matrix.sum(axis=1), np.arange(shape[1], dtype=float)
    sample = np.array([[0, 1], [2, 1]])
    with FitContext(dmca.MultiNetwork({LINK: form(matrix)}).store) as context:
        operands = (
            MatrixOperator(context.store.matrices[LINK]),
            Factor("row", degrees),
            Factor("column", weights),
        )
        sums = sum_over_columns(context, *operands, sample, multiply_profiles)
    profiles = matrix / degrees[:, None]
    np.testing.assert_allclose(sums, multiply_profiles(profiles[sample.T], weights))


def multiply_profiles(profiles, weights):
    return (profiles[0] * profiles[1]) @ weights


@pytest.mark.parametrize(
    ("model", "domain", "component_count"),
    [
        (dmca.MCA(6), "row", None),
        (dmca.MCA(6, alpha=1.0), "column", 10),
        (dmca.MCA(6), "row", 2),
        (dmca.MCA(6, solver="multiplicative", max_iter=30), "row", 10),
        (dmca.FNMTF(6), "row", 10),
    ],
)
@pytest.mark.slow_variants
def test_a_neighbour_graph_of_noise_is_left_out(model, domain, component_count):
    matrix = draw_noise((400, 200))
    points = matrix if domain == "row" else matrix.T
    if component_count:
        points = PCA(component_count, random_state=0).fit_transform(points)
    graph = kneighbors_graph(points, 15, metric="euclidean" if component_count else "cosine")
    table, notes = run_association_test(
        model, dmca.MultiNetwork({LINK: sparse.csr_array(matrix)}, {domain: graph})
    )
    assert len(table)
    assert not table.significant.any()
    assert f"leaves out the network of {domain}" in notes


def test_clusters_with_a_derived_neighbor_graph_stay_significant():
    links = planted((300, 200), 3).links
    graph = kneighbors_graph(links[LINK].toarray(), 15, metric="cosine")
    table, notes = run_association_test(dmca.MCA(3), dmca.MultiNetwork(links, {"row": graph}))
    assert table.significant.tolist() == [True] * 3
    assert "leaves out" in notes


def test_independent_networks_stay_in_the_refit_of_a_noisy_link():
    noise = {LINK: 0.8, "row": 0.3, "column": 0.3}
    case = planted((900, 600), 3, networks=LINK, degree=10, noise=noise)
    assert not run_association_test(dmca.MCA(3), case.links[LINK])[0].significant.any()
    table, notes = run_association_test(dmca.MCA(3), case.build())
    assert table.significant.tolist() == [True] * 3
    assert not notes


@pytest.mark.parametrize(
    "model", [dmca.MCA(1), dmca.MCA(1, solver="multiplicative"), dmca.FNMTF(1)]
)
@pytest.mark.slow_variants
def test_a_fold_may_hold_the_only_entry_of_a_link(model):
    link = sparse.coo_array(([1.0], ([0], [0])), (127, 1))
    data = dmca.MultiNetwork({LINK: link}, {"row": sparse.eye_array(127, k=1)})
    assert not run_association_test(model, data)[0].significant.any()
    if isinstance(model, dmca.MCA):
        assert model.cross_validate(data, alpha=[1.0], eta=["auto"]).score.tolist() == [0]


@pytest.mark.parametrize("partition_count", [1, 3])
def test_first_occurrences_match_numpy_unique(tiling, monkeypatch, partition_count):
    hashes = np.random.default_rng(0).integers(-1, 12, 30)
    with FitContext(dmca.MultiNetwork({LINK: np.ones((30, 2))}).store) as context:
        bytes_per_node = (partition_count - 0.5) * context.executor.plan.working_bytes / 30
        monkeypatch.setattr("dmca.analysis.duplicates._SORT_BYTES_PER_NODE", bytes_per_node)
        actual = find_first_occurrences(context, Factor("row", hashes)).to_numpy()
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    originals = np.where(hashes < 0, np.arange(30), first[inverse])
    copy_counts = (np.bincount(originals, minlength=30) - 1).clip(0)
    np.testing.assert_array_equal(actual.T, [originals, copy_counts])


@pytest.mark.slow
def test_a_cluster_tests_repeated_nodes_as_threads_do(monkeypatch, tmp_path):
    link = planted((60, 50), 2, noise=0.4).links[LINK]
    data = dmca.MultiNetwork({LINK: sparse.vstack([link] * 2)})
    model = dmca.MCA(2, n_init=1, scratch=tmp_path)
    monkeypatch.setattr("dmca.analysis.significance._REFIT_COUNTS", [(np.inf, 1)])
    expected, notes = run_association_test(model, data)
    assert "60 of the 120 nodes of row repeat" in notes
    monkeypatch.setattr("dmca.array.executor.SMALL_FACTOR_BYTES", 0)  # as for a large domain
    with start_client():
        pd.testing.assert_frame_equal(model.test_associations(data), expected, check_exact=True)
        with FitContext(data.store, scratch=tmp_path) as context:
            assert isinstance(find_repeats(context)[LINK].originals[0].array, StoredArray)
