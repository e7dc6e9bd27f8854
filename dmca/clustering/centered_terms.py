"""Linear terms that compute a product with a residual matrix from its stored values."""

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.residuals import ResidualMatrix
from dmca.clustering.types import LinearTerm
from dmca.driver.context import FitContext


def build_projection_term(
    context: FitContext, matrix: ResidualMatrix, loadings: Factor, rotation: np.ndarray
) -> tuple[LinearTerm, np.ndarray]:
    """Return the term of the centred rows times `loadings` @ `rotation`, and each axis's ‖·‖².

    The rows are not adjusted for covariates. Further columns project them on the effects of those.
    """
    q, columns = matrix.column_domain, matrix.columns
    width = len(rotation) + matrix.rows.design.width - 1
    fits = [columns.corrections, *matrix.get_entrywise_coefficients()]
    operands = loadings, rotation, fits, matrix.rows.intercept_norm
    axes, means, (offset, squares) = context.map_blocks(
        q, _build_axes, *operands, outputs=[OutputSpec(width=width), OutputSpec()]
    )
    if matrix.is_real:
        outputs = [OutputSpec(width=2 * width + 1)]
        features, _ = context.map_blocks(
            q, _stack_means, axes, means, context.sizes[q], outputs=outputs
        )
        return LinearTerm(matrix.pair, features, np.eye(width), None, "columns", offset), squares
    outputs = [OutputSpec(width=width)]
    features, _ = context.map_blocks(q, _center_axes, axes, columns.scales, offset, outputs=outputs)
    mean_degree = matrix.mean_degrees[matrix.row_domain]
    return LinearTerm(matrix.pair, features, np.eye(width), mean_degree), squares


def build_column_term(context: FitContext, matrix: ResidualMatrix, message: Factor) -> LinearTerm:
    """Return the term whose value is R' X, for the `message` of `multiply_transposed`."""
    p, identity = matrix.row_domain, np.eye(message.width)
    if not matrix.is_real:
        return LinearTerm(matrix.pair, message, identity, matrix.mean_degrees[matrix.column_domain])
    outputs = [OutputSpec(width=message.width + 1)]
    features, _ = context.map_blocks(p, _append_mean, message, context.sizes[p], outputs=outputs)
    return LinearTerm(matrix.pair, features, identity, centering="rows")


def _build_axes(
    nodes: slice, loadings: np.ndarray, rotation: np.ndarray, fits: list[np.ndarray], norm: float
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return the axes F and the column means μ, with μ' F and the squared norm of each axis."""
    coefficients = np.sum(fits, axis=0, dtype=np.float64) / norm
    axes = np.hstack([loadings @ rotation, coefficients[:, 1:]])
    return axes, coefficients[:, 0], (coefficients[:, 0] @ axes, np.square(axes).sum(axis=0))


def _stack_means(
    nodes: slice, axes: np.ndarray, means: np.ndarray, node_count: int
) -> tuple[np.ndarray, None]:
    return _append_mean(nodes, np.hstack([axes, axes * means[:, None]]), node_count)


def _append_mean(nodes: slice, axes: np.ndarray, node_count: int) -> tuple[np.ndarray, None]:
    return np.column_stack([axes, np.full(len(axes), 1 / node_count)]), None


def _center_axes(
    nodes: slice, axes: np.ndarray, scales: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, None]:
    return axes * scales[:, None] - offset, None
