import numpy as np
import pytest

from dmca.clustering.assignment import compute_linear_scores, select_best_clusters


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [1, 5, 37])
def test_best_cluster_is_the_argmax_with_ties_and_infinities(k, dtype):
    rng = np.random.default_rng(0)
    scores = rng.integers(-3, 4, (200, k)).astype(dtype)
    intercepts = np.where(rng.random(k) < 0.2, -np.inf, rng.integers(2, size=k)).astype(dtype)
    expected = (scores + intercepts).argmax(axis=1)
    np.testing.assert_array_equal(select_best_clusters(scores, intercepts), expected)
    np.testing.assert_array_equal(select_best_clusters(scores), scores.argmax(axis=1))


def test_linear_scores_equal_the_product_of_stacked_terms():
    rng = np.random.default_rng(0)
    X, coefficients = rng.random((10, 4)), rng.random((4, 3))
    terms = [(X[:, :3], coefficients[:3]), (X[:, 3], coefficients[3:])]
    np.testing.assert_allclose(compute_linear_scores(terms), X @ coefficients)
