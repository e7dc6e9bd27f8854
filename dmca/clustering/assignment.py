"""Assignment of the nodes of a block to clusters by a linear score."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dmca._types import split_range
from dmca.kernels.block_sums import find_best_columns

_BATCH_SCORES = 2**17  # stay in the processor's cache


class LinearRule(NamedTuple):
    """Assigns a row x to the cluster argmax_c (x @ coefficients + intercepts)_c."""

    coefficients: np.ndarray  # width x k
    intercepts: np.ndarray  # k

    def __call__(self, points: np.ndarray) -> np.ndarray:
        batches = split_range(len(points), _BATCH_SCORES // len(self.intercepts) + 1) or [slice(0)]
        scores = (points[batch] @ self.coefficients for batch in batches)
        return np.concatenate([select_best_clusters(each, self.intercepts) for each in scores])


def compute_linear_scores(terms: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the n x k scores Σ features @ coefficients.

    Each term is a pair of features (n x width, or n for one column) and coefficients (width x k).
    """
    first, *others = (
        features.reshape(len(features), -1) @ coefficients for features, coefficients in terms
    )
    return sum(others, first)


def select_best_clusters(scores: np.ndarray, intercepts: np.ndarray | None = None) -> np.ndarray:
    """Return argmax_c (scores + intercepts)_ic for each row i, as int32. Ties go to the first."""
    if intercepts is None:
        intercepts = np.zeros(scores.shape[1], scores.dtype)
    if scores.dtype == intercepts.dtype == np.float32:
        return find_best_columns(scores, intercepts)
    return (scores + intercepts).argmax(axis=1).astype(np.int32)
