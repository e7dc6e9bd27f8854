"""A sample of a domain's embedding, as a nearest-neighbour graph that the page lays out."""

from typing import NamedTuple

import numpy as np

from dmca._types import split_range
from dmca.analysis.details.stratified_sample import StratifiedSampler, concatenate_sample
from dmca.array.factor import Factor
from dmca.clustering.rows import normalize_rows
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed

_SAMPLE_SIZE = 2000
_MIN_CLUSTER_SAMPLE = 10  # so that a rare cluster is visible
_NEIGHBOR_COUNT = 8
_BATCH_ROWS = 256  # bounds the memory of the distances


class EmbeddingSample(NamedTuple):
    """Sampled nodes, with their clusters, first two principal components and nearest neighbours."""

    labels: np.ndarray
    components: np.ndarray
    neighbors: np.ndarray  # row indices in the sample


def sample_embedding(
    context: FitContext, embedding: Factor, labels: Factor, cluster_sizes: np.ndarray
) -> EmbeddingSample:
    """Sample the rows of the encoded `embedding` that are in a cluster, in one pass."""
    min_count = min(_MIN_CLUSTER_SAMPLE, _SAMPLE_SIZE / len(cluster_sizes))
    rates = np.maximum(_SAMPLE_SIZE / cluster_sizes.sum(), min_count / np.maximum(cluster_sizes, 1))
    sampler = StratifiedSampler(rates, derive_seed("embedding sample"))
    parts = context.map_blocks(labels.domain, sampler.take_rows, labels, embedding)
    sample_labels, rows = concatenate_sample(parts)
    points = normalize_rows(rows)
    points -= points.mean(axis=0)
    axes = np.linalg.eigh(points.T @ points)[1][:, [-1, -min(2, points.shape[1])]]
    return EmbeddingSample(sample_labels, points @ axes, _find_neighbors(points))


def _find_neighbors(points: np.ndarray) -> np.ndarray:
    """Return each point's nearest points by Euclidean distance, itself included."""
    count, half_norms = min(_NEIGHBOR_COUNT + 1, len(points)), (points**2).sum(axis=1) / 2
    return np.concatenate(
        [
            np.argpartition(half_norms - points[batch] @ points.T, count - 1)[:, :count].copy()
            for batch in split_range(len(points), _BATCH_ROWS)
        ]
    )
