"""The rule by which `predict` labels the new nodes of a domain."""

from dataclasses import replace

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.centered_terms import build_column_term, build_projection_term
from dmca.clustering.classification import TermOperands, build_term_operands, sum_terms
from dmca.clustering.residuals import ResidualMatrix, multiply_transposed
from dmca.clustering.signs import SignedGraph
from dmca.clustering.types import Classifier, LinearTerm
from dmca.driver.context import FitContext
from dmca.solvers.multiplicative.iteration import scale_factor
from dmca.solvers.multiplicative.updates import Factorization, Problem, prepare_membership_update

_RIDGE = 1e-4  # relative to each predictor's sum of squares


def build_classifier(
    context: FitContext, parts: SignedGraph, problem: Problem, result: Factorization, p: str
) -> Classifier:
    """Return Eq. 5 for one row of H_p, with S, H_p' M and the other rows at their final values.

    W⁺ of a centred table is not a function of the values alone. A domain that has one gets the
    linear regression of H_p on its products with the other factors.
    """
    update, terms = prepare_membership_update(problem, result.S, result.tables, p), []
    for pair, term in problem.get_incident_terms(p).items():
        q, coefficients = term.operator.get_other_domain(p), update.coefficients[pair]
        if not coefficients.any():
            continue
        features = scale_factor(context, result.H[q], term.scales.get(q))
        if pair in parts.residuals:
            terms.append(_build_centered_term(context, parts.residuals[pair], features))
        else:
            mean_degree = _get_mean_degree(parts, pair, p) if term.scales else None
            terms.append(LinearTerm(pair, features, coefficients, mean_degree))
    if any(term.centering for term in terms):
        return _regress_memberships(context, parts, terms, result.H[p])
    k = result.H[p].width
    return Classifier("multiplicative", terms, update.HtM, np.zeros(k), np.arange(k))


def _build_centered_term(context: FitContext, matrix: ResidualMatrix, H: Factor) -> LinearTerm:
    """Return the term of R H or R' H, according to the domain of H."""
    if H.domain == matrix.column_domain:
        return build_projection_term(context, matrix, H, np.eye(H.width))[0]
    return build_column_term(context, matrix, multiply_transposed(context, matrix, H)[1])


def _get_mean_degree(parts: SignedGraph, pair: DomainPair, p: str) -> float:
    return parts.positive.totals[pair] / max(parts.positive.active_counts[p], 1)


def _regress_memberships(
    context: FitContext, parts: SignedGraph, terms: list[LinearTerm], H: Factor
) -> Classifier:
    """Return the ridge regression of H on the columns of all `terms`, as a linear classifier."""
    bounds = np.cumsum([0, *(len(term.coefficients) for term in terms)])
    selectors = np.split(np.eye(bounds[-1]), bounds[1:-1])
    terms = [replace(term, coefficients=each) for term, each in zip(terms, selectors, strict=True)]
    pairs = [term.pair for term in terms]
    operators = {m: MatrixOperator(context.store.matrices[m], parts.transforms[m]) for m in pairs}
    degrees = {pair: parts.positive.degrees[pair][H.domain] for pair in pairs}
    operands = build_term_operands(terms, operators, degrees)
    gram, sums = context.map_blocks(H.domain, _sum_regression_block, operands, H)
    solution = np.linalg.solve(gram + np.diag(_RIDGE * gram.diagonal() + 1e-30), sums)
    terms = [replace(term, coefficients=term.coefficients @ solution[:-1]) for term in terms]
    return Classifier("linear", terms, None, solution[-1], np.arange(H.width))


def _sum_regression_block(
    nodes: slice, operands: TermOperands, H: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    values, has_evidence = sum_terms(operands)
    predictors = np.column_stack([values, np.ones(len(values))])[has_evidence]
    return predictors.T @ predictors, predictors.T @ H[has_evidence]
