"""k-means on a sample of the rows of a factor. The sample stays on the workers."""

import numpy as np

from dmca._types import split_range
from dmca.array.factor import Factor
from dmca.clustering import constants
from dmca.clustering.assignment import LinearRule
from dmca.clustering.sampling import draw_leverage_sample, fit_on_samples, label_rows
from dmca.driver.context import FitContext
from dmca.kernels.block_sums import sum_rows_by_label
from dmca.kernels.top_k import insert_dense_neighbors

_SEEDING_ROUNDS = 16
_BATCH_ROWS = 2**9  # the inner products of a batch stay in the processor's cache


def cluster_rows_by_kmeans(
    context: FitContext, rows: Factor, cluster_count: int, seed: np.uint64
) -> Factor:
    """Label each row with the nearest center of `fit_kmeans`. Rows of zeros get the label -1."""
    sample = draw_leverage_sample(context, rows, get_kmeans_sample_size(cluster_count), seed)
    [centers] = fit_on_samples(context, [(sample, (fit_kmeans, cluster_count, seed))])
    return label_rows(context, rows, build_nearest_center_rule(centers), len(centers))


def get_kmeans_sample_size(center_count: int) -> int:
    """Return the number of points that suffices to fit `center_count` centers."""
    return max(constants.KMEANS_SAMPLE_SIZE, constants.KMEANS_SAMPLE_SIZE_PER_CENTER * center_count)


def fit_kmeans(
    points: np.ndarray, cluster_count: int, seed: np.uint64, max_iter: int = constants.KMEANS_STEPS
) -> np.ndarray:
    """Return up to `cluster_count` distinct centers, by k-means++ and Lloyd's algorithm.

    scikit-learn's `KMeans` takes 1.1 to 2.7 times the CPU time at k = 7 and 32, and 2.4 to 7 times
    at k = 200, as its seeding draws one center at a time (benchmarks/library_steps.py).
    """
    points = np.ascontiguousarray(points, np.float32)
    centers = _choose_initial_centers(points, cluster_count, np.random.default_rng(seed))
    return compute_centers(points, run_lloyd(points, centers, max_iter))[0]


def assign_nearest_center(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the index of the center with the smallest Euclidean distance to each point."""
    return build_nearest_center_rule(centers)(np.ascontiguousarray(points, np.float32))


def find_most_similar(
    points: np.ndarray, centers: np.ndarray, count: int, min_product: float = -np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each point's `count` centers of highest inner product, and these.

    A position that no center of at least `min_product` fills has the index -1.
    """
    shape, candidates = (len(points), count), np.arange(len(centers), dtype=np.int32)
    nearest = np.full(shape, -1, np.int32), np.full(shape, min_product, np.float32)
    for batch in split_range(len(points), _BATCH_ROWS):
        rows = np.arange(batch.start, batch.stop)
        # With node indices from len(centers), the kernel excludes no center as the node itself.
        insert_dense_neighbors(points[batch] @ centers.T, rows, len(centers), candidates, nearest)
    return nearest


def _compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def build_nearest_center_rule(centers: np.ndarray) -> LinearRule:
    """Return the rule argmax_c (x · center_c − ‖center_c‖² / 2)."""
    centers = centers.astype(np.float32)
    return LinearRule(np.ascontiguousarray(centers.T), -0.5 * _compute_squared_norms(centers))


def compute_centers(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and sizes of the clusters that are not empty."""
    sizes = np.bincount(labels)
    sums, is_nonempty = sum_rows_by_label(points, labels, len(sizes)), sizes > 0
    return sums[is_nonempty] / sizes[is_nonempty, None], sizes[is_nonempty]


def _choose_initial_centers(
    points: np.ndarray, center_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Run k-means++ from the first point, drawing a batch of centers in each round."""
    squared_norms = _compute_squared_norms(points)
    batches, min_distances = [np.zeros(1, int)], np.full(len(points), np.inf)
    for slots in np.array_split(np.arange(center_count - 1), _SEEDING_ROUNDS):
        latest = batches[-1]
        distances = (squared_norms[latest, None] - 2 * points[latest] @ points.T).min(axis=0)
        distances += squared_norms
        distances = np.where(distances > 1e-6 * squared_norms, distances, 0)  # or it is rounding
        min_distances = np.minimum(min_distances, distances)
        if not (batch_size := min(len(slots), int(np.count_nonzero(min_distances)))):
            break
        probabilities = min_distances / min_distances.sum()
        batches.append(rng.choice(len(points), batch_size, replace=False, p=probabilities))
    return points[np.concatenate(batches)]


def run_lloyd(
    points: np.ndarray, centers: np.ndarray, max_iter: int = constants.KMEANS_STEPS
) -> np.ndarray:
    """Return the labels after up to `max_iter` steps. Empty clusters are dropped."""
    labels = assign_nearest_center(points, centers)
    for _ in range(max_iter):
        old_labels = labels
        labels = assign_nearest_center(points, compute_centers(points, labels)[0])
        if np.mean(old_labels != labels) <= constants.KMEANS_TOLERANCE:
            break
    return labels
