"""Which domain of a link holds the samples, and which the features."""

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.driver.context import FitContext

# Fractions of a table's variance that the means along one axis explain:
_MIN_FEATURE_FRACTION, _MAX_SAMPLE_FRACTION = 0.5, 0.1
_MAX_CENTERED_RATIO = 0.6  # the variance of centred means, over that of the means of noise


def find_sample_domain(context: FitContext, pair: DomainPair) -> str | None:
    """Return the domain of `pair` that has covariates, else more real links, else more matrices.

    The last criterion applies to counts only. The result is None if the domains are tied.
    """
    store = context.store
    is_real = store.matrices[pair].values == "real"

    def get_priority(p: str) -> tuple[bool, int, int]:
        real_count = sum(p in link and m.values == "real" for link, m in store.links.items())
        matrix_count = 0 if is_real else sum(p in other for other in store.matrices)
        return p in store.covariates, real_count, matrix_count

    return None if get_priority(pair[0]) == get_priority(pair[1]) else max(pair, key=get_priority)


def infer_sample_domain(context: FitContext, means: dict[str, Factor], variance: float) -> str:
    """Return the first domain of `means`, unless its nodes behave like features.

    They do if their means are a baseline, which is far from 0 and explains most of the table's
    `variance`, or if they are the majority and have already been centred. In either case the means
    of the other domain must explain little.
    """
    p, q = means
    (offset, first), (_, second) = (_compute_moments(context, means[d]) / variance for d in (p, q))
    row_count, column_count = context.sizes[p], context.sizes[q]
    is_baseline = min(offset, first - 1 / column_count) > _MIN_FEATURE_FRACTION
    is_centered = first * column_count < _MAX_CENTERED_RATIO <= second * row_count
    has_features = is_baseline or (is_centered and row_count > column_count)
    return q if has_features and second < _MAX_SAMPLE_FRACTION + 1 / row_count else p


def compute_means(context: FitContext, sums: Factor, counts: Factor | int) -> Factor:
    """Return `sums` / `counts`, which is NaN for a node without an observed cell."""
    return context.map_blocks(sums.domain, _divide_block, sums, counts, outputs=[OutputSpec()])[0]


def _divide_block(nodes: slice, sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, None]:
    return sums / np.where(counts > 0, counts, np.nan), None


def _compute_moments(context: FitContext, means: Factor) -> np.ndarray:
    """Return the square of the mean of `means`, and their variance."""
    count, total, squares = context.map_blocks(means.domain, _sum_moments, means)
    mean, mean_square = np.divide([total, squares], max(count, 1))
    return np.array([mean**2, mean_square - mean**2])


def _sum_moments(nodes: slice, means: np.ndarray) -> tuple[int, float, float]:
    observed = means[~np.isnan(means)].astype(np.float64)
    return len(observed), float(observed.sum()), float(observed @ observed)
