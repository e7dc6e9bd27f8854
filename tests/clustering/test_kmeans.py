import numpy as np
import pytest
from sklearn.cluster import KMeans

from dmca.array.factor import Factor
from dmca.clustering.anchors import cluster_rows
from dmca.clustering.kmeans import fit_kmeans
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed
from dmca.metrics import nmi


def test_repeated_points_yield_distinct_centers():
    centers = fit_kmeans(np.tile(np.eye(3), (20, 1)), 8, derive_seed(0))
    assert sorted(centers.argmax(axis=1)) == [0, 1, 2]


def test_squared_error_is_close_to_that_of_scikit_learn():
    points = np.random.default_rng(0).standard_normal((2000, 8))
    centers = fit_kmeans(points, 32, derive_seed(0))
    squared_error = np.square(points[:, None] - centers).sum(axis=2).min(axis=1).sum()
    assert squared_error < 1.03 * KMeans(32, max_iter=10, random_state=0).fit(points).inertia_


def test_many_clusters_are_recovered_and_zero_rows_are_unlabelled():
    rng = np.random.default_rng(0)
    truth = rng.integers(40, size=3000)
    rows = (np.eye(40)[truth] + 0.1 * rng.standard_normal((3000, 40))).astype(np.float32)
    rows[:50] = 0
    with FitContext(planted((3000, 10), 2, degree=2).build().store) as context:
        labels = cluster_rows(context, {"row": Factor("row", rows)}, {"row": 40}, 0)["row"][
            0
        ].to_numpy()
    assert (labels[:50] == -1).all()
    assert nmi(truth[50:], labels[50:]) == pytest.approx(1)
