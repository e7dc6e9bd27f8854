"""Fitting a rule on a sample of the rows of a factor, and applying it to all rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from dmca._types import MB
from dmca.array.executor import Call
from dmca.array.factor import Factor, OutputSpec, PersistedValue
from dmca.clustering.assignment import LinearRule
from dmca.clustering.rows import sum_gram
from dmca.driver.context import FitContext
from dmca.kernels.random import draw_uniform

# Importing dask-ml takes about one second, which only a fit of this many rows amortises.
_MIN_DASK_ML_ROWS = 2**21
_LABEL_CHUNK_ROWS = 2**18
_FIT_BYTES, _SAMPLE_COPIES = 32 * MB, 6  # the memory of a fit on a sample
_MIN_RELATIVE_VARIANCE = 1e-6  # a smaller one is a rounding error

type _SampleParts = list[tuple[np.ndarray, np.ndarray]]  # by block: order in the sample, and rows


class _RuleClassifier(BaseEstimator):
    """A fitted `LinearRule` with scikit-learn's interface."""

    def __init__(self, rule: LinearRule) -> None:
        self.rule = rule

    def predict(self, X: np.ndarray) -> np.ndarray:
        return _apply_rule(self.rule, X)


class RowSample(NamedTuple):
    """A sample of the non-zero rows of a factor, which stays on the workers."""

    parts: PersistedValue  # `_SampleParts`
    size: int  # the number of rows to use, if the parts have as many


def draw_uniform_sample(context: FitContext, rows: Factor, size: int, seed: np.uint64) -> RowSample:
    """Draw `size` of the non-zero `rows`, or at least half as many if there are enough."""
    rng, node_count, draw_count = np.random.default_rng(seed), context.sizes[rows.domain], size
    while True:
        indices = rng.choice(node_count, min(draw_count, node_count), replace=False)
        ranks = np.argsort(indices)
        parts = context.map_blocks(
            rows.domain, _take_nonzero_rows, rows, indices[ranks], ranks, persist_summary=True
        )
        if (
            draw_count >= node_count
            or 2 * context.executor.call_function(_count_rows, parts) >= size
        ):
            return RowSample(parts, size)
        draw_count *= 4


def draw_leverage_sample(
    context: FitContext, rows: Factor, size: int, seed: np.uint64
) -> RowSample:
    """Draw about `size` of `rows`, each row x in proportion to its leverage, x' (X' X)⁻¹ x.

    A group of rows with a direction of its own gets 1 / width of the sample, however small it is.
    """
    if context.sizes[rows.domain] <= size:
        return draw_uniform_sample(context, rows, size, seed)
    variances, axes = np.linalg.eigh(context.map_blocks(rows.domain, sum_gram, rows))
    is_spanned = variances > _MIN_RELATIVE_VARIANCE * variances[-1]
    whitening = (axes[:, is_spanned] / np.sqrt(variances[is_spanned])).astype(np.float32)
    max_priority = size / max(whitening.shape[1], 1)  # leverages sum to the rank
    parts = context.map_blocks(
        rows.domain, _take_by_leverage, rows, whitening, max_priority, seed, persist_summary=True
    )
    return RowSample(parts, size)


def fit_on_samples(context: FitContext, fits: Sequence[tuple[RowSample, Call]]) -> list[Any]:
    """Return `function(points, *arguments)` for each sample and call, from concurrent tasks.

    `points` has the sample's rows in random order, or one zero row if there are none.
    """
    calls = [(_fit_sample, sample.parts, sample.size, *call) for sample, call in fits]
    sample_bytes = max((int(sample.parts.array.nbytes) for sample, _ in fits), default=0)
    return context.executor.call_functions(calls, _FIT_BYTES + _SAMPLE_COPIES * sample_bytes)


def label_rows(context: FitContext, rows: Factor, rule: LinearRule, cluster_count: int) -> Factor:
    """Return the labels that `rule` assigns to `rows`. Rows of zeros get -1."""
    if context.sizes[rows.domain] >= _MIN_DASK_ML_ROWS:
        return _predict_in_parallel(context, rows, rule, cluster_count)
    outputs = [OutputSpec("int32", clusters=cluster_count)]
    return context.map_blocks(rows.domain, _label_block, rows, rule, outputs=outputs)[0]


def _predict_in_parallel(
    context: FitContext, rows: Factor, rule: LinearRule, cluster_count: int
) -> Factor:
    """Apply `rule` with dask-ml, block by block, so that rounding is the same on any scheduler."""
    from dask_ml.wrappers import ParallelPostFit

    X = rows.to_dask(context.executor.blocks[rows.domain])
    classifier = ParallelPostFit(_RuleClassifier(rule), predict_meta=np.empty(0, np.int32))
    # Only the last tasks are placed on workers, so each prediction runs where its block is.
    labels = classifier.predict(X).rechunk(_LABEL_CHUNK_ROWS)
    block_bytes = X.chunksize[0] * rows.width * X.dtype.itemsize
    task_bytes = 2 * block_bytes + MB
    return context.executor.persist_array(rows.domain, labels, cluster_count, task_bytes)


def _take_nonzero_rows(
    nodes: slice, block: np.ndarray, sorted_indices: np.ndarray, ranks: np.ndarray
) -> _SampleParts:
    in_block = slice(*np.searchsorted(sorted_indices, [nodes.start, nodes.stop]))
    rows = block[sorted_indices[in_block] - nodes.start]
    is_nonzero = rows.any(axis=1)
    return [(ranks[in_block][is_nonzero], rows[is_nonzero])]


def _take_by_leverage(
    nodes: slice, block: np.ndarray, whitening: np.ndarray, max_priority: float, seed: np.uint64
) -> _SampleParts:
    """Take the rows for which a uniform number over the leverage is below `max_priority`."""
    whitened = block @ whitening
    leverages = np.einsum("ij,ij->i", whitened, whitened)
    uniforms = draw_uniform(seed, nodes.start, nodes.stop, 1)[:, 0]
    is_taken = uniforms < max_priority * leverages
    return [(uniforms[is_taken] / leverages[is_taken], block[is_taken])]


def _count_rows(parts: _SampleParts) -> int:
    return sum(len(rows) for _, rows in parts)


def _fit_sample[Result](
    parts: _SampleParts, max_size: int, fit_function: Callable[..., Result], *arguments: Any
) -> Result:
    ranks, points = map(np.concatenate, zip(*parts, strict=True))
    points = points[np.argsort(ranks)[:max_size]]
    if not len(points):
        points = np.zeros((1, points.shape[1]), points.dtype)
    return fit_function(points, *arguments)


def _label_block(nodes: slice, rows: np.ndarray, rule: LinearRule) -> tuple[np.ndarray, None]:
    return _apply_rule(rule, rows), None


def _apply_rule(rule: LinearRule, rows: np.ndarray) -> np.ndarray:
    return np.where(rows.any(axis=1), rule(rows), -1)
