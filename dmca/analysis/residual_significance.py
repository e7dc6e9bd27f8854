"""The t-test of a block of residuals, with the samples as the units of replication.

Let s_id be the sum of sample i over the held-out cells of the feature cluster d, and ω_i the
sample's observed fraction, or its degree for counts. The model is

    s_id = ω_i (z_i β_d + γ_cd) + noise of a variance proportional to ω_i,

for the covariates z_i and the sample's cluster c. The statistic of a block is the sum over its
samples of what the covariates leave. Correlated features therefore count as one observation.
"""

from typing import Any

import numpy as np
from scipy.special import stdtr

from dmca._types import DomainPair
from dmca.analysis.holdout import Fold
from dmca.analysis.repeats import Repeats
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import orient_table
from dmca.clustering.mixture import MIN_CLUSTER_SIZE
from dmca.clustering.residuals import build_residual_matrix, expand_one_hot
from dmca.driver.context import FitContext

_RANK_TOLERANCE = 1e-6

# A block of ω, of the design, of the labels, of each row's first occurrence or None; and k.
type _Rows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None, int]


class ResidualTest:
    """Tests the blocks of one link for any labels. Results are oriented as the link."""

    def __init__(self, context: FitContext, link: DomainPair, repeats: Repeats) -> None:
        self._context, self._matrix = context, build_residual_matrix(context, link, "auto")
        originals = repeats.originals[link.index(self._matrix.row_domain)]
        self._originals = originals and context.executor.import_factor(originals)

    def test_blocks(
        self, labels: dict[str, Factor], fold: Fold | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each block's one-sided p-value on the cells of `fold`, or on all, and direction.

        The direction is the sign outside the fold. An untestable block gets NaN.
        """
        context, matrix, p = self._context, self._matrix, self._matrix.row_domain
        operators: list[MatrixOperator] = [matrix.operator]
        if fold is not None:
            operators.append(matrix.operator.with_transforms(fold.create_mask(matrix.pair)))
        columns, k = labels[matrix.column_domain].drop_products(), labels[p].width
        rows = matrix.rows.weights, matrix.rows.design, labels[p], self._originals, k
        responses, (gram, sums, training_sums, sizes) = context.map_blocks(
            p,
            _sum_regression_block,
            rows,
            [operator @ columns for operator in operators],
            outputs=[OutputSpec(width=columns.width)],
        )
        # Column c maps the predictors to the indicator of c, less its regression on the design.
        contrasts = np.vstack([np.eye(k), -_solve_normal_equations(gram[k:, k:], gram[k:, :k])[0]])
        coefficients, rank = _solve_normal_equations(gram, sums)
        squares, sandwich = context.map_blocks(
            p, _sum_residual_block, rows, responses, coefficients, contrasts
        )
        freedom, norms = max(sizes.sum() - rank, 1), np.sum(contrasts * (gram @ contrasts), axis=0)
        directions = np.where(contrasts.T @ training_sums < 0, -1, 1)
        pooled = np.outer(norms, squares / freedom)
        p_values = _compute_tails(
            directions * (contrasts.T @ sums), pooled, freedom, sandwich, sizes
        )
        is_confounded = norms <= _RANK_TOLERANCE * gram.diagonal()[:k]
        p_values[is_confounded | (sizes < MIN_CLUSTER_SIZE)] = np.nan
        return orient_table(p_values, matrix.pair, p), orient_table(directions, matrix.pair, p)


def _solve_normal_equations(gram: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, int]:
    """Return least-squares coefficients, and the rank of the predictors."""
    scales = np.where(gram.diagonal() > 0, gram.diagonal(), 1)[:, None] ** -0.5
    solution, _, rank, _ = np.linalg.lstsq(gram * scales * scales.T, sums * scales, _RANK_TOLERANCE)
    return solution * scales, int(rank)


def _compute_tails(
    statistics: np.ndarray,
    pooled: np.ndarray,
    freedom: int,
    sandwich: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """Return upper tails of Student's t, with the larger of the pooled and the sandwich variance.

    The excess of the second rests on one cluster, which lowers Satterthwaite's degrees of freedom.
    """
    cluster_freedom = np.maximum(sizes - 1, 1)[:, None]
    variance = np.maximum(pooled, sandwich * (1 + 1 / cluster_freedom)) + 1e-30
    fraction = pooled / variance
    combined_freedom = 1 / (fraction**2 / freedom + (1 - fraction) ** 2 / cluster_freedom)
    return stdtr(combined_freedom, -statistics / np.sqrt(variance))


def _build_predictors(nodes: slice, rows: _Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return √ω [H 1 z] and √ω. Absent, unlabelled and repeated samples have the weight 0."""
    weights, design, labels, originals, cluster_count = rows
    is_used = (labels >= 0) & (originals is None or originals == np.arange(nodes.start, nodes.stop))
    roots = np.sqrt(weights * is_used, dtype=np.float64)[:, None]
    covariates = design / np.where(design[:, :1] > 0, design[:, :1], 1)
    return np.hstack([expand_one_hot(labels, cluster_count), covariates]) * roots, roots


def _sum_regression_block(
    nodes: slice, rows: _Rows, products: list[np.ndarray]
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """`products` has the sums over all cells and, with a fold, those over the cells outside it."""
    X, roots = _build_predictors(nodes, rows)
    total, training = (products[index] / np.where(roots > 0, roots, np.inf) for index in (0, -1))
    responses = total - training if len(products) > 1 else total
    sizes = np.count_nonzero(X[:, : rows[-1]], axis=0)
    return responses, (X.T @ X, X.T @ responses, X.T @ training, sizes)


def _sum_residual_block(
    nodes: slice,
    rows: _Rows,
    responses: np.ndarray,
    coefficients: np.ndarray,
    contrasts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    X, _ = _build_predictors(nodes, rows)
    squares = np.square(responses - X @ coefficients)
    return squares.sum(axis=0), np.square(X @ contrasts).T @ squares
