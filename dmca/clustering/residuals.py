"""A link or network as the residuals of a linear model, with samples as rows.

    R = (I − Q Q') diag(a) W diag(b)

Q is an orthonormal basis of the intercept and the covariates. For a real-valued matrix a and b are
1. For counts they are the degree scaling, and the model is proportional to each row's degree.

The projection is a low-rank correction of each product, so sparse tiles stay sparse. A dense
real-valued table is also adjusted entry by entry, which keeps the precision of float32 and lets a
missing cell be a residual of 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import EntryIndexGetter, MatrixOperator, TiledMatrix, Transform
from dmca.clustering.degrees import compute_degrees, create_ones
from dmca.clustering.design import build_design
from dmca.clustering.embedding import compute_degree_scale
from dmca.clustering.missing import LowRankMatrix, SubtractFit, ZeroMissing, build_low_rank_matrix
from dmca.clustering.orientation import compute_means, find_sample_domain, infer_sample_domain
from dmca.clustering.preprocessing import (
    LogTransform,
    ScaleTransform,
    build_transformed_graph,
    fit_log_transform,
)
from dmca.driver.context import FitContext

_MAX_LINEAR_TAIL = 20  # the 99th percentile over the median, above which values are log-scaled
# With missing cells, each step multiplies the error by about the missing fraction.
_MAX_REGRESSION_STEPS, _REGRESSION_TOLERANCE = 20, 1e-6  # of a squared step, relative to the first
_MIN_RESIDUAL_FRACTION = 1e-5  # of a column's sum of squares; less is rounding error


@dataclass(frozen=True)
class Square:
    """w → w²."""

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        return np.square(values)


class RowModel(NamedTuple):
    """The factors of a residual matrix that have a row for each sample."""

    scales: Factor  # a
    weights: Factor  # the observed fraction of a real-valued row, or the degree; 0 if absent
    design: Factor  # Q, which is 0 in absent rows
    intercept_norm: float  # by which the first column of Q was divided


class ColumnModel(NamedTuple):
    """The factors of a residual matrix that have a row for each feature."""

    scales: Factor  # b
    corrections: Factor  # B = diag(b) W' diag(a) Q, for the W of the operator
    squares: Factor  # the sum of squares of each column of R
    entrywise_fit: LowRankMatrix | None  # that the operator subtracts from a dense table


@dataclass(frozen=True)
class ResidualMatrix:
    """The matrix R of this module's docstring.

    Attributes
    ----------
    operator : MatrixOperator
        W, without missing cells.
    scaling : tuple of Transform
        The transforms of the stored values that a model saves.
    rows : RowModel
    columns : ColumnModel
    mean_degrees : dict of str to float
        The regularisation of the degree scaling by domain. It is empty if the values are real.
    """

    operator: MatrixOperator
    scaling: tuple[Transform, ...]
    rows: RowModel
    columns: ColumnModel
    mean_degrees: dict[str, float]

    @property
    def pair(self) -> DomainPair:
        return self.operator.domains

    @property
    def row_domain(self) -> str:
        return self.rows.design.domain

    @property
    def column_domain(self) -> str:
        return self.operator.get_other_domain(self.row_domain)

    @property
    def is_real(self) -> bool:
        return not self.mean_degrees

    @property
    def has_missing(self) -> bool:
        """Whether the last transform of `operator` sets missing residuals to 0."""
        return self.is_real and self.operator.matrix.has_missing

    def get_entrywise_coefficients(self) -> list[Factor]:
        """Return the coefficients of Q that `operator` subtracts, in a list of at most one."""
        fit = self.columns.entrywise_fit
        return (
            [] if fit is None else [fit.columns if fit.rows.domain == self.row_domain else fit.rows]
        )


def build_residual_matrix(context: FitContext, pair: DomainPair, scaling: str) -> ResidualMatrix:
    """Regress the matrix `pair` on the design of its samples."""
    matrix = context.store.matrices[pair]
    if matrix.values == "real":
        return _build_real_matrix(context, matrix, scaling)
    transforms = (fit_log_transform(matrix),) if scaling == "auto" else ()
    graph = build_transformed_graph(context, {pair: transforms})
    operator = graph.operators[pair]
    p = find_sample_domain(context, pair) or min(pair, key=context.sizes.__getitem__)
    mean_degrees = {d: graph.totals[pair] / context.sizes[d] for d in pair}
    operands = context, operator, p, graph.degrees[pair], mean_degrees
    rows, columns = context.run_stage("regression", _fit_counts, *operands)
    return ResidualMatrix(operator, graph.transforms[pair], rows, columns, mean_degrees)


def multiply_transposed(
    context: FitContext, matrix: ResidualMatrix, factor: Factor, scales: np.ndarray | None = None
) -> tuple[Factor, Factor]:
    """Return R' X and diag(a) (I − Q Q') X, for X = `factor` @ diag(`scales`), in one read."""
    p, q, rows, width = matrix.row_domain, matrix.column_domain, matrix.rows, factor.width
    operands = factor, np.ones(width) if scales is None else scales, rows.design
    coefficients = context.map_blocks(p, _regress_block, *operands)
    outputs = [OutputSpec(width=width, operators=[matrix.operator])]
    message, _ = context.map_blocks(
        p, _project_block, *operands, coefficients, rows.scales, outputs=outputs
    )
    product, _ = context.map_blocks(
        q,
        _scale_block,
        matrix.operator @ message,
        matrix.columns.scales,
        outputs=[OutputSpec(width=width)],
    )
    return product, message.drop_products()


def build_depth_terms(
    context: FitContext, matrix: TiledMatrix, degrees: Factor, mean_degree: float
) -> list[Factor]:
    """Return log(degree) and its square as covariates, if `matrix` is a full table of counts.

    Log scaling makes the profile of a row of large counts depend on its sum.
    """
    if matrix.density <= 0.5:
        return []
    outputs = [OutputSpec(width=2)]
    terms, _ = context.map_blocks(
        degrees.domain, _expand_degrees, degrees, mean_degree, outputs=outputs
    )
    return [terms]


def expand_one_hot(labels: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return the one-hot matrix of `labels`, with a row of zeros for -1."""
    return (labels[:, None] == np.arange(cluster_count)).astype(np.float32)


def _build_real_matrix(context: FitContext, matrix: TiledMatrix, scaling: str) -> ResidualMatrix:
    quantiles = np.array(matrix.quantiles)
    is_skewed = not matrix.has_negative and quantiles[99] > _MAX_LINEAR_TAIL * matrix.median
    transform: LogTransform | ScaleTransform = ScaleTransform(1.0)
    if scaling == "auto":
        spread = _compute_spread(quantiles, matrix.dense)
        transform = LogTransform(matrix.median) if is_skewed else ScaleTransform(spread)
    rows, columns = context.run_stage("regression", _fit_real, context, matrix, transform)
    operator = _build_real_operator(matrix, transform, columns.entrywise_fit)
    return ResidualMatrix(operator, (transform,), rows, columns, {})


def _compute_spread(quantiles: np.ndarray, is_dense: bool) -> float:
    """Return the standard deviation of a dense table, or the typical entry of any other."""
    largest = np.abs(quantiles).max()
    inner = quantiles[1:-1] / largest
    return float(largest * ((is_dense and inner.std()) or np.abs(inner).mean() or 1))


def _build_real_operator(
    matrix: TiledMatrix, transform: LogTransform | ScaleTransform, fit: LowRankMatrix | None
) -> MatrixOperator:
    transforms: list[Transform] = [transform]
    if fit is not None and isinstance(transform, ScaleTransform):
        transforms = [SubtractFit(transform.unit, fit)]
    elif fit is not None:
        transforms.append(SubtractFit(1.0, fit))
    return MatrixOperator(matrix, (*transforms, *[ZeroMissing()] * matrix.has_missing))


def _fit_real(
    context: FitContext, matrix: TiledMatrix, transform: LogTransform | ScaleTransform
) -> tuple[RowModel, ColumnModel]:
    pair, operator = matrix.domains, _build_real_operator(matrix, transform, None)
    p, means = find_sample_domain(context, pair), {}
    if matrix.dense and pair[0] != pair[1]:
        means = _compute_axis_means(context, operator)
        scaled_quantiles = transform(np.array(matrix.quantiles), lambda: (np.zeros(1), np.zeros(1)))
        p = p or infer_sample_domain(context, means, _compute_spread(scaled_quantiles, True) ** 2)
    q = operator.get_other_domain(p := p or pair[0])
    # An empty row of a sparse matrix is absent, and one of a dense matrix is a row of zeros.
    counts = get_observed_counts(context, matrix, p) if means else None
    degrees = context.executor.import_factor(Factor(p, matrix.degrees[p]))
    scales, weights, presence, _ = context.map_blocks(
        p, _describe_real_rows, counts, degrees, context.sizes[q], outputs=[OutputSpec()] * 3
    )
    rows, fit = RowModel(scales, weights, *build_design(context, presence)), None
    if means:
        fit = _fit_entrywise(context, matrix, transform, rows, means[q])
    ones = create_ones(context, q)
    operator = _build_real_operator(matrix, transform, fit)
    return rows, ColumnModel(ones, *_summarize_columns(context, operator, rows, ones), fit)


def get_observed_counts(context: FitContext, matrix: TiledMatrix, p: str) -> Factor | int:
    """Return the number of observed cells of each node of `p`, or of all alike."""
    if not matrix.has_missing:
        return matrix.shape[1 - matrix.domains.index(p)]
    return context.executor.import_factor(Factor(p, matrix.observed_counts[p]))


def _compute_axis_means(context: FitContext, operator: MatrixOperator) -> dict[str, Factor]:
    """Return the mean of each node's observed cells, by domain."""
    sums, _ = compute_degrees(context, operator)
    return {
        p: compute_means(context, sums[p], get_observed_counts(context, operator.matrix, p))
        for p in operator.domains
    }


def _fit_entrywise(
    context: FitContext,
    matrix: TiledMatrix,
    transform: LogTransform | ScaleTransform,
    rows: RowModel,
    means: Factor,
) -> LowRankMatrix:
    """Regress each column's observed cells on the design, by expectation-maximisation."""
    q, design, width = means.domain, rows.design, rows.design.width
    outputs, core = [OutputSpec(width=width)], np.eye(width)
    intercept = np.eye(1, width) * rows.intercept_norm
    coefficients, _ = context.map_blocks(q, _expand_means, means, intercept, outputs=outputs)
    fit = build_low_rank_matrix(context, MatrixOperator(matrix), design, core, coefficients)
    first_change = 0.0
    for _ in range((width > 1) * (_MAX_REGRESSION_STEPS if matrix.has_missing else 1)):
        operator = _build_real_operator(matrix, transform, fit)
        operands = coefficients, operator @ design.drop_products()
        coefficients, change = context.map_blocks(q, _add_step, *operands, outputs=outputs)
        fit = build_low_rank_matrix(context, operator, design, core, coefficients)
        if change <= _REGRESSION_TOLERANCE * (first_change := first_change or change):
            break
    return fit


def _fit_counts(
    context: FitContext,
    operator: MatrixOperator,
    p: str,
    degrees: dict[str, Factor],
    mean_degrees: dict[str, float],
) -> tuple[RowModel, ColumnModel]:
    q, outputs = operator.get_other_domain(p), [OutputSpec()] * 2
    (row_scales, design_scales, _), (column_scales, *_) = (
        context.map_blocks(d, _scale_by_degree, degrees[d], mean_degrees[d], outputs=outputs)
        for d in (p, q)
    )
    terms = build_depth_terms(context, operator.matrix, degrees[p], mean_degrees[p])
    rows = RowModel(row_scales, degrees[p], *build_design(context, design_scales, *terms))
    summaries = _summarize_columns(context, operator, rows, column_scales)
    return rows, ColumnModel(column_scales, *summaries, None)


def _summarize_columns(
    context: FitContext, operator: MatrixOperator, rows: RowModel, scales: Factor
) -> tuple[Factor, Factor]:
    """Return B and the sums of squares of a `ColumnModel`, from one read of the matrix."""
    squared, width = operator.with_transforms(Square()), rows.design.width
    outputs = [
        OutputSpec(width=width, operators=[operator], keep=False),
        OutputSpec(operators=[squared], keep=False),
    ]
    design, weights, _ = context.map_blocks(
        rows.design.domain, _scale_design, rows.design, rows.scales, outputs=outputs
    )
    operands = operator @ design, squared @ weights, scales
    outputs = [OutputSpec(width=width), OutputSpec()]
    return context.map_blocks(scales.domain, _summarize_block, *operands, outputs=outputs)[:2]


def _describe_real_rows(
    nodes: slice, counts: np.ndarray | int | None, degrees: np.ndarray, column_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, None]:
    ones = np.ones(len(degrees))
    weights = ones * (degrees > 0 if counts is None else counts / column_count)
    return ones, weights, weights > 0, None


def _scale_by_degree(
    nodes: slice, degrees: np.ndarray, mean_degree: float
) -> tuple[np.ndarray, np.ndarray, None]:
    scales = compute_degree_scale(degrees, mean_degree)
    return scales, scales * degrees, None


def _expand_means(
    nodes: slice, means: np.ndarray, intercept: np.ndarray
) -> tuple[np.ndarray, None]:
    return np.nan_to_num(means)[:, None] * intercept, None


def _expand_degrees(
    nodes: slice, degrees: np.ndarray, mean_degree: float
) -> tuple[np.ndarray, None]:
    return np.log(np.maximum(degrees / mean_degree, 1e-6))[:, None] ** [1, 2], None


def _add_step(nodes: slice, block: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, float]:
    return block + step, float(np.square(step, dtype=np.float64).sum())


def _scale_block(nodes: slice, block: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, None]:
    return block * scales[:, None], None


def _scale_design(
    nodes: slice, design: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, None]:
    return design * scales[:, None], scales**2, None


def _summarize_block(
    nodes: slice, sums: np.ndarray, squares: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, None]:
    residual = squares - np.square(sums).sum(axis=1)
    residual[residual <= _MIN_RESIDUAL_FRACTION * squares] = 0
    return sums * scales[:, None], residual * scales**2, None


def _scale_columns(block: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return (expand_one_hot(block, len(scales)) if block.ndim == 1 else block) * scales


def _regress_block(
    nodes: slice, block: np.ndarray, scales: np.ndarray, design: np.ndarray
) -> np.ndarray:
    return design.T @ _scale_columns(block, scales)


def _project_block(
    nodes: slice,
    block: np.ndarray,
    scales: np.ndarray,
    design: np.ndarray,
    coefficients: np.ndarray,
    row_scales: np.ndarray,
) -> tuple[np.ndarray, None]:
    residuals = _scale_columns(block, scales) - design @ coefficients
    return residuals * (row_scales * (design[:, 0] != 0))[:, None], None
