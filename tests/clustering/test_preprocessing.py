import numpy as np
import pytest
from scipy import sparse

import dmca
from dmca.clustering.preprocessing import LogTransform, build_scaled_graph, fit_log_transform
from dmca.driver.context import FitContext

LINK = ("a", "b")


def scale_matrix(matrix):
    transform = fit_log_transform(dmca.MultiNetwork({LINK: matrix}).store.matrices[LINK])
    return transform(np.asarray(matrix, np.float32), None)


def test_sparse_weights_are_log_scaled_by_their_median():
    W = np.zeros((10, 10))
    W[0, :5] = 1, 2, 4, 12, 28
    np.testing.assert_allclose(scale_matrix(W), np.log2(1 + W / 4), rtol=1e-6)


def test_dense_matrix_loses_its_background_but_no_entry():
    W = np.full((20, 20), 100.0)
    W[:5, :5] = 300
    scaled = scale_matrix(W)
    np.testing.assert_allclose(scaled[:5, :5], 1, rtol=1e-6)
    assert 0 < scaled[5:].min() <= scaled[5:].max() < 0.01


@pytest.mark.parametrize("low", [0.0, 1.0])
def test_matrix_whose_median_is_its_maximum_keeps_its_contrast(low):
    W = np.full((20, 20), 2.0)
    W[:10, :10] = low
    scaled = scale_matrix(W)
    assert scaled[10:].min() == pytest.approx(1)
    assert scaled[:10, :10].max() < 0.1


@pytest.mark.usefixtures("tiling")
def test_degrees_are_those_of_the_scaled_weights():
    W = sparse.random_array((30, 20), density=0.04, rng=0).toarray()
    A = np.triu(sparse.random_array((30, 30), density=0.03, rng=1).toarray(), 1)
    with FitContext(dmca.MultiNetwork({LINK: W}, {"a": A}).store) as context:
        graph = build_scaled_graph(context)
    W, A = (graph.transforms[pair][0](M, None) for pair, M in [(LINK, W), (("a", "a"), A + A.T)])
    np.testing.assert_allclose(graph.degrees[LINK]["a"].to_numpy(), W.sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(graph.degrees[LINK]["b"].to_numpy(), W.sum(axis=0), rtol=1e-5)
    assert graph.totals == pytest.approx({LINK: W.sum(), ("a", "a"): A.sum()}, rel=1e-5)
    assert graph.active_counts["a"] == np.count_nonzero(W.sum(axis=1) + A.sum(axis=1)) < 30


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_logarithm_is_exact_to_float32_at_any_size(dtype):
    W = np.append(0, np.geomspace(1e-30, 1e30, 10_000)).astype(dtype)
    expected = np.log1p(W.astype(float) / 3) / np.log(2)
    np.testing.assert_allclose(LogTransform(3.0)(W, None), expected, rtol=1e-6)
