"""CPU time of dmca's k-means, discriminant analysis and NMI, and of scikit-learn's.

    python -m benchmarks.library_steps

The points are noisy unit rows with the width of an embedding for k clusters. Both implementations
run on one thread, with the same number of centers and the same limit on steps.
"""

import time
from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import normalized_mutual_info_score
from threadpoolctl import threadpool_limits

from dmca.clustering import anchors, constants, kmeans
from dmca.metrics import nmi


def measure_cpu_seconds(function):
    """Return the least CPU time of three calls."""
    durations = []
    for _ in range(3):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def fit_library_discriminant(points, labels):
    for _ in range(constants.DISCRIMINANT_STEPS):
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=constants.SHRINKAGE)
        old_labels, labels = labels, model.fit(points, labels).predict(points)
        if np.mean(old_labels != labels) <= constants.KMEANS_TOLERANCE:
            break


def compare_steps(k, point_count):
    rng, width = np.random.default_rng(0), (k + 27) // 16 * 16
    truth = rng.integers(k, size=point_count)
    points = (np.eye(width)[truth] + 0.25 * rng.standard_normal((point_count, width))).astype("f4")
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    center_count, labels = 4 * k, points[:, :k].argmax(axis=1)
    library_kmeans = KMeans(center_count, max_iter=constants.KMEANS_STEPS, random_state=0)
    steps = {
        "k-means": (
            partial(kmeans.fit_kmeans, points, center_count, np.uint64(0)),
            partial(library_kmeans.fit, points),
        ),
        "discriminant": (
            partial(anchors.fit_discriminant, points, labels.astype(np.int32)),
            partial(fit_library_discriminant, points, labels),
        ),
        "NMI": (partial(nmi, truth, labels), partial(normalized_mutual_info_score, truth, labels)),
    }
    for name, functions in steps.items():
        seconds, library_seconds = map(measure_cpu_seconds, functions)
        print(
            f"k={k:<4}{point_count:>6} points  {name:<13}dmca {1e3 * seconds:7.1f} ms  "
            f"scikit-learn {1e3 * library_seconds:7.1f} ms  {library_seconds / seconds:4.1f}x",
            flush=True,
        )


def main():
    with threadpool_limits(1):
        for k in 7, 32, 200:
            for point_count in 5_000, 20_000:
                compare_steps(k, point_count)


if __name__ == "__main__":
    main()
