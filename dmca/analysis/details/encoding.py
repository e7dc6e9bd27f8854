"""The compact form in which a model holds probabilities."""

import numpy as np

from dmca.clustering.types import TOP_CLUSTER_COUNT
from dmca.kernels.probabilities import select_top_probabilities

_TIE_BREAKER = 1.0001  # a factor on the label's probability that survives rounding to float32


def encode_probabilities(P: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's label and most probable other clusters, and their probabilities."""
    count = min(P.shape[1], TOP_CLUSTER_COUNT)
    clusters, values = select_top_probabilities(P, labels.astype(np.int32), count)
    return clusters, values.astype(np.float16)


def decode_probabilities(clusters: np.ndarray, values: np.ndarray, k: int) -> np.ndarray:
    """Return the n x k probabilities. The clusters that are not stored share the remainder."""
    values = values.astype(np.float32)
    remainder = (1 - values.sum(axis=1)) / max(k - values.shape[1], 1)
    P = np.repeat(remainder.clip(0, values[:, -1])[:, None], k, axis=1)
    values[:, 0] *= _TIE_BREAKER
    np.put_along_axis(P, clusters, values, axis=1)
    totals = P.sum(axis=1, keepdims=True)
    return P / np.where(totals > 0, totals, 1)
