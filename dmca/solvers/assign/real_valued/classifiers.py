"""The linear terms that compute a node's embedding from its stored values, for `predict`.

New nodes come without covariates. Their effect is estimated from the values themselves, along the
directions in which the covariates shift the features.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.centered_terms import build_projection_term
from dmca.clustering.classification import TermOperands, build_term_operands, sum_terms
from dmca.clustering.principal_components import PrincipalComponents
from dmca.clustering.residuals import ResidualMatrix
from dmca.clustering.types import LinearTerm
from dmca.driver.context import FitContext

_RIDGE = 1e-4  # relative to each predictor's sum of squares


def build_row_term(
    context: FitContext,
    matrix: ResidualMatrix,
    components: PrincipalComponents,
    weight: float,
    cluster_count: int,
) -> LinearTerm:
    """Return the term of `matrix` in the scores, without the adjustment for covariates.

    Its further columns are the projections on the effects of the covariates.
    """
    rotation = weight**2 * components.rotation
    term, squares = build_projection_term(
        context, matrix, components.loadings[matrix.pair], rotation
    )
    contrasts = components.variances[: max(cluster_count - 1, 1)]
    share = float(squares[: len(contrasts)] @ contrasts / (weight**2 * contrasts.sum() or 1))
    return replace(term, share=share)


def fit_covariate_correction(
    context: FitContext,
    matrices: Sequence[ResidualMatrix],
    terms: Sequence[LinearTerm],
    scores: Factor,
) -> list[LinearTerm]:
    """Return `terms` with coefficients that map their columns to the adjusted `scores`.

    The projections on the covariates' effects are regressed on what the other columns leave.
    """
    width, counts = scores.width, [matrix.rows.design.width - 1 for matrix in matrices]
    if not sum(counts):
        return list(terms)
    identity, bounds = np.eye(width + sum(counts)), width + np.cumsum([0, *counts])
    terms = [
        replace(term, coefficients=identity[np.r_[:width, start:stop]])
        for term, start, stop in zip(terms, bounds, bounds[1:], strict=False)
    ]
    operators = {m.pair: MatrixOperator(m.operator.matrix, m.scaling) for m in matrices}
    operands = build_term_operands(terms, operators, {m.pair: m.rows.weights for m in matrices})
    gram, sums = context.map_blocks(scores.domain, _sum_regression_block, operands, scores)
    correction = np.linalg.solve(gram + np.diag(_RIDGE * gram.diagonal() + 1e-30), sums)
    mapping = np.vstack([np.eye(width), correction])
    return [replace(term, coefficients=term.coefficients @ mapping) for term in terms]


def _sum_regression_block(
    nodes: slice, operands: TermOperands, scores: np.ndarray
) -> tuple[Any, ...]:
    values, has_evidence = sum_terms(operands)
    unadjusted, projections = np.hsplit(values[has_evidence].astype(np.float64), [scores.shape[1]])
    return projections.T @ projections, projections.T @ (scores[has_evidence] - unadjusted)
