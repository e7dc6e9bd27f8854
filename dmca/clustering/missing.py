"""Transforms of tables with missing cells, which dense tiles hold as NaN."""

import hashlib
from dataclasses import dataclass, field

import dask.array as da
import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import EntryIndexGetter, MatrixOperator
from dmca.clustering.degrees import compute_degrees, create_ones
from dmca.driver.context import FitContext
from dmca.kernels.missing import copy_observed, subtract_product

_SCALING_ROUNDS = 2


@dataclass(frozen=True)
class LowRankMatrix:
    """The matrix `rows` @ `core` @ `columns`', which a transform evaluates tile by tile.

    Only `digest` is part of the cache keys of tiles.
    """

    digest: str
    rows: Factor = field(compare=False)
    core: np.ndarray = field(compare=False)
    columns: Factor = field(compare=False)

    def get_tile_factors(
        self, shape: tuple[int, ...], get_indices: EntryIndexGetter
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return two matrices whose product is a dense tile of `shape`, as it is stored."""
        row_indices, column_indices = get_indices()
        rows = _read_range(self.rows, row_indices) @ self.core
        columns = _read_range(self.columns, column_indices)
        first, second = (rows, columns) if row_indices.shape == (shape[0], 1) else (columns, rows)
        return np.array(first, order="C"), np.array(second.T, order="C")


@dataclass(frozen=True)
class ZeroMissing:
    """NaN → 0."""

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        return _overlay_observed(values, np.zeros(values.shape, values.dtype))


@dataclass(frozen=True)
class MarkMissing:
    """NaN → 1, and every observed value → 0."""

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        return np.isnan(values).astype(np.float32)


@dataclass(frozen=True)
class MarkObserved:
    """NaN → 0, and every observed value → 1."""

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        return (~np.isnan(values)).astype(np.float32)


@dataclass(frozen=True)
class FillMissing:
    """NaN → the same cell of `estimate`."""

    estimate: LowRankMatrix

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        left, right = self.estimate.get_tile_factors(values.shape, get_indices)
        return _overlay_observed(values, np.dot(left, right))  # matmul is slow for one column


@dataclass(frozen=True)
class SubtractFit:
    """w → w / unit − the same cell of `fit`, for dense tiles. NaN stays."""

    unit: float
    fit: LowRankMatrix

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        factors = self.fit.get_tile_factors(values.shape, get_indices)
        residuals = np.empty(values.shape, np.float32)
        subtract_product(np.ascontiguousarray(values), 1 / self.unit, *factors, residuals)
        return residuals


def zero_missing_cells(operator: MatrixOperator) -> MatrixOperator:
    """Return `operator` with each missing cell as 0."""
    return operator.with_transforms(ZeroMissing()) if operator.has_missing else operator


def build_low_rank_matrix(
    context: FitContext, operator: MatrixOperator, left: Factor, core: np.ndarray, right: Factor
) -> LowRankMatrix:
    """Return `left` @ `core` @ `right`' for the tiles of `operator`, in either orientation."""
    if left.domain != operator.domains[0]:
        left, core, right = right, core.T, left
    digest = hashlib.blake2b(core.tobytes(), digest_size=16)
    for factor in left, right:
        digest.update(context.map_blocks(factor.domain, _hash_block, factor).encode())
    rows, columns = (_share_factor(context, factor) for factor in (left, right))
    return LowRankMatrix(digest.hexdigest(), rows, core.astype(np.float32), columns)


def impute_missing_counts(context: FitContext, operator: MatrixOperator) -> MatrixOperator:
    """Return `operator` with each missing count set to its expectation from the degrees.

    That is u_i v_j, where u and v reproduce the sums of the observed cells of every row and
    column. A node without an observed cell gets zeros. Other matrices are returned unchanged.
    """
    if not operator.matrix.has_missing or operator.matrix.values == "real":
        return operator
    estimate = context.run_stage("imputation", _fit_degree_model, context, operator)
    return operator.with_transforms(FillMissing(estimate))


def _fit_degree_model(context: FitContext, operator: MatrixOperator) -> LowRankMatrix:
    """Run iterative proportional fitting on the observed cells."""
    observed = operator.with_transforms(ZeroMissing())
    missing = operator.with_transforms(MarkMissing())
    major, minor = operator.get_stored_orientation()
    sums, _ = compute_degrees(context, observed)
    factors, total = {minor: create_ones(context, minor)}, float(context.sizes[minor])
    for p, q in [(major, minor), (minor, major)] * _SCALING_ROUNDS:
        operands = sums[p], missing @ factors[q], total
        outputs = [OutputSpec(operators=[missing] if p == major else [])]
        factors[p], total = context.map_blocks(p, _rescale_block, *operands, outputs=outputs)
    return build_low_rank_matrix(context, operator, factors[major], np.ones((1, 1)), factors[minor])


def _rescale_block(
    nodes: slice, sums: np.ndarray, missing_total: np.ndarray, total: float
) -> tuple[np.ndarray, float]:
    factor = sums / np.maximum(total - missing_total, 1e-4 * total + 1e-30)
    return factor, float(factor.sum(dtype=np.float64))


def _hash_block(nodes: slice, block: np.ndarray) -> str:
    return hashlib.blake2b(block.tobytes(), digest_size=8).hexdigest()


def _share_factor(context: FitContext, factor: Factor) -> Factor:
    """Return `factor` in numpy or in scratch, where a transform can read ranges of its rows."""
    if context.executor.cluster is None and isinstance(factor.array, da.Array):
        return Factor(factor.domain, factor.to_numpy())
    return context.executor.detach_factor(factor)


def _read_range(factor: Factor, indices: np.ndarray) -> np.ndarray:
    start = int(indices.flat[0])
    return factor.array[start : start + indices.size].reshape(indices.size, -1)


def _overlay_observed(values: np.ndarray, out: np.ndarray) -> np.ndarray:
    copy_observed(values.ravel(), out.ravel())
    return out
