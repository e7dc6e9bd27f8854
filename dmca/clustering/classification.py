"""Scores and confidence from a fitted `Classifier`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator, Product
from dmca.clustering.block_model import Partition, compute_log_prior, compute_log_probabilities
from dmca.clustering.block_sums import orient_table
from dmca.clustering.embedding import sum_scaled_terms
from dmca.clustering.missing import MarkMissing, zero_missing_cells
from dmca.clustering.preprocessing import Weights
from dmca.clustering.rows import normalize_rows
from dmca.clustering.types import Classifier, LinearTerm
from dmca.driver.context import FitContext

_MAX_ITER, _TOLERANCE = 1000, 1e-4  # of the fixed-point iteration
_MIN_SHARE = 0.05  # limits the extrapolation from a small part of the features

# For each term: its product and that of the missing cells, its degree scaling, and its constants.
type TermOperands = list[tuple[Any, Any, Any, tuple[Any, ...]]]
# The argument of `score_block`: a classifier's kind, terms, matrix and intercepts.
type ScoreOperands = tuple[str, TermOperands, np.ndarray | None, np.ndarray]


def build_sweep_classifier(p: str, partition: Partition, weights: Weights) -> Classifier:
    """Score cluster c of `p` by log π_c + Σ_q weight Σ_d (W H_q)_id log(B_cd / B_c·)."""
    terms = [
        LinearTerm(
            pair,
            partition.labels[pair[1 - pair.index(p)]].drop_products(),
            weight * compute_log_probabilities(orient_table(partition.tables[pair], pair, p)).T,
        )
        for pair, weight in weights.items()
    ]
    sizes = partition.sizes[p]
    return Classifier("linear", terms, None, compute_log_prior(sizes), np.arange(len(sizes)))


def build_operands(
    classifier: Classifier,
    operators: Mapping[DomainPair, MatrixOperator],
    degrees: Mapping[DomainPair, Factor | Product],
) -> ScoreOperands:
    """Build the operands of `score_block`; the arguments are those of `build_term_operands`."""
    terms = build_term_operands(classifier.terms, operators, degrees)
    return classifier.kind, terms, classifier.matrix, classifier.intercepts


def build_term_operands(
    terms: Sequence[LinearTerm],
    operators: Mapping[DomainPair, MatrixOperator],
    degrees: Mapping[DomainPair, Factor | Product],
) -> TermOperands:
    """Build the operands of `sum_terms`, from the terms whose matrix is in `operators`.

    `degrees` holds the row sums of each operator. A missing count is taken as 0.
    """
    operands = []
    for term in terms:
        if (W := operators.get(term.pair)) is not None:
            features, missing = term.features.drop_products(), None
            if W.has_missing and term.centering:
                missing = W.with_transforms(MarkMissing()) @ features
            scaling = None if term.mean_degree is None else (degrees[term.pair], term.mean_degree)
            constants = term.coefficients, term.centering, term.offset, term.share
            operands.append((zero_missing_cells(W) @ features, missing, scaling, constants))
    return operands


def sum_terms(terms: TermOperands) -> tuple[np.ndarray, np.ndarray]:
    """Return a block of Y, and a mask of the nodes that have a neighbour with features."""
    parts, shares, evidence = [], [], []
    for product, missing, scaling, (coefficients, centering, offset, share) in terms:
        product = product.reshape(len(product), -1)
        evidence.append(observed := product.any(axis=1))
        if centering:
            missing = np.zeros_like(product) if missing is None else missing
            observed = observed * (1 - missing[:, -1])
            product = _center_product(product, missing, offset) * evidence[-1][:, None]
        parts.append((product, coefficients, scaling))
        if share is not None:
            shares.append(share * observed)
    Y = sum_scaled_terms(parts)
    if shares:
        Y /= np.maximum(np.sum(shares, axis=0), _MIN_SHARE)[:, None]
    return Y, np.any(evidence, axis=0)


def score_block(operands: ScoreOperands) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's scores, and the mask of `sum_terms`."""
    kind, terms, matrix, intercepts = operands
    Y, has_evidence = sum_terms(terms)
    if kind == "embedding":
        Y = normalize_rows(Y) @ matrix
    elif kind == "smoothed":
        link_part, network_part = np.hsplit(Y, 2)
        Y = normalize_rows(normalize_rows(link_part) + network_part) @ matrix
    elif kind == "quadratic":
        Y = Y**2 @ matrix
    elif kind == "multiplicative":
        assert matrix is not None
        Y = _solve_memberships(Y, matrix)
    return Y + intercepts, has_evidence


def compute_confidence(
    context: FitContext,
    labels: Factor,
    classifier: Classifier,
    operators: Mapping[DomainPair, MatrixOperator],
    degrees: Mapping[DomainPair, Factor],
    counts: Sequence[Factor] = (),
) -> Factor:
    """Compute each node's confidence from the margin of its cluster over the next best.

    The sum of `counts` is a node's number of edges, if the noise in its score depends on that.
    Nodes that `classifier` cannot score get 0.
    """
    operands = build_operands(classifier, operators, degrees)
    arguments = labels, operands, classifier.clusters, list(counts)
    return context.map_blocks(
        labels.domain, _compute_confidence_block, *arguments, outputs=[OutputSpec()]
    )[0]


def convert_margin_to_confidence(margin: np.ndarray, edge_counts: np.ndarray | int) -> np.ndarray:
    """Return z / (1 + z), where z = max(margin, 0) / sqrt(1 + edge_counts)."""
    return 1 - 1 / (1 + margin.clip(0) / np.sqrt(edge_counts + 1))


def _center_product(
    product: np.ndarray, missing: np.ndarray, offset: np.ndarray | None
) -> np.ndarray:
    """Return the product of the centred rows; `LinearTerm` describes the columns."""
    if offset is not None:
        return product[:, : len(offset)] + missing[:, len(offset) : -1] - offset
    means = product[:, -1:] / np.maximum(1 - missing[:, -1:], 1e-6)
    return product[:, :-1] + means * missing[:, :-1]


def _compute_confidence_block(
    nodes: slice,
    labels: np.ndarray,
    operands: ScoreOperands,
    clusters: np.ndarray,
    counts: list[np.ndarray],
) -> tuple[np.ndarray, None]:
    scores, has_evidence = score_block(operands)
    is_assigned = clusters == labels[:, None]
    assigned_scores = scores.max(axis=1, where=is_assigned, initial=np.finfo(np.float32).min)
    margin = assigned_scores - scores.max(axis=1, where=~is_assigned, initial=-np.inf)
    confidence = convert_margin_to_confidence(margin, sum(counts))
    return np.where(has_evidence & (labels >= 0), confidence, 0), None


def _solve_memberships(numerator: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """Iterate h ← h sqrt(numerator / (h @ multipliers)) until each row has converged.

    The rows of the result are proportional to those of the fixed point.
    """
    tiny = np.sqrt(np.finfo(numerator.dtype).tiny)
    numerator = numerator / numerator.max(axis=1, keepdims=True).clip(tiny**2)
    memberships, rows = numerator.copy(), np.arange(len(numerator))
    for _ in range(_MAX_ITER):
        old = memberships[rows]
        new = old * np.sqrt(numerator[rows] / (old @ multipliers).clip(tiny))
        memberships[rows] = np.where(new < tiny, 0, new)  # subnormal numbers are slow
        rows = rows[np.abs(new - old).max(axis=1) > _TOLERANCE * new.max(axis=1)]
        if not len(rows):
            break
    return memberships
