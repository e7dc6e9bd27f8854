"""Smoothing of a domain's embedding over its network, by personalised PageRank.

With X the partly whitened unit rows and P = D^-1/2 (A + s I) D^-1/2, the result is the unit rows of

    Z = a P Z + (1 − a) X,

where s is the mean weight of an edge and D = diag(degrees + s). The damping factor a grows with the
network's weight.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.clustering import constants
from dmca.clustering.assignment import LinearRule
from dmca.clustering.embedding import compute_degree_scale
from dmca.clustering.preprocessing import ScaledGraph
from dmca.clustering.rows import normalize_rows, sum_gram
from dmca.clustering.types import Classifier, LinearTerm
from dmca.driver.context import FitContext, IterationStats


class SmoothedRows(NamedTuple):
    """The unit rows of X + odds · D^-1/2 A `messages`, with X the unit rows of Y `whitening`."""

    rows: Factor
    messages: Factor  # D^-1/2 Z
    whitening: np.ndarray
    odds: float  # a / (1 − a)
    self_weight: float  # s


def smooth_rows(
    context: FitContext, graph: ScaledGraph, rows: Factor, network_weight: float
) -> SmoothedRows:
    """Smooth the unit `rows` of a domain. `network_weight` is above 0 and at most 1."""
    p = rows.domain
    A, degrees = graph.operators[p, p], graph.degrees[p, p][p]
    self_weight = graph.totals[p, p] / max(A.matrix.n_entries, 1)
    whitening = _compute_partial_whitening(context.map_blocks(p, sum_gram, rows))
    output = OutputSpec(width=rows.width)
    X, messages, _ = context.map_blocks(
        p, _whiten_block, rows, whitening, degrees, self_weight, outputs=[output, output]
    )
    odds = constants.SMOOTHING_ODDS * network_weight

    def run_step(old: Factor, iteration: int) -> tuple[Factor, IterationStats]:
        operands = X, A @ old, degrees, self_weight, odds, False
        new, _ = context.map_blocks(p, _smooth_block, *operands, outputs=[output])
        return new, IterationStats(1.0)

    messages, _ = context.iterate(
        "smoothing", run_step, messages, max_iter=constants.SMOOTHING_STEPS
    )
    operands = X, A @ messages, degrees, self_weight, odds, True
    rows, _ = context.map_blocks(p, _smooth_block, *operands, outputs=[output])
    return SmoothedRows(rows, messages, whitening, odds, self_weight)


def build_smoothed_classifier(
    terms: Sequence[LinearTerm], smoothed: SmoothedRows, rule: LinearRule
) -> Classifier:
    """Return the classifier that applies `rule` to the smoothed rows. `terms` sum to Y."""
    p, width = smoothed.rows.domain, len(smoothed.whitening)
    first_half, second_half = np.eye(2 * width, dtype=np.float32).reshape(2, width, -1)
    terms = [
        replace(term, coefficients=term.coefficients @ smoothed.whitening @ first_half)
        for term in terms
    ]
    terms.append(
        LinearTerm((p, p), smoothed.messages, smoothed.odds * second_half, smoothed.self_weight)
    )
    return Classifier("smoothed", terms, *rule, np.arange(len(rule.intercepts)))


def _compute_partial_whitening(gram: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(gram)
    variances = np.maximum(variances / max(variances[-1], 1e-30), 1e-4)
    return ((axes * variances ** (-constants.SMOOTHING_WHITENING / 2)) @ axes.T).astype(np.float32)


def _whiten_block(
    nodes: slice, rows: np.ndarray, whitening: np.ndarray, degrees: np.ndarray, self_weight: float
) -> tuple[np.ndarray, np.ndarray, None]:
    X = normalize_rows(rows @ whitening)
    return X, X * compute_degree_scale(degrees, self_weight)[:, None], None


def _smooth_block(
    nodes: slice,
    X: np.ndarray,
    product: np.ndarray,
    degrees: np.ndarray,
    self_weight: float,
    odds: float,
    is_last_step: bool,
) -> tuple[np.ndarray, None]:
    """Return D^-1/2 Z after one Jacobi step or, after the last one, the unit rows of Z."""
    scale = compute_degree_scale(degrees, self_weight)
    Z = X + product * (odds * scale)[:, None]
    if is_last_step:
        return normalize_rows(Z), None
    return Z * (scale / (1 + odds * degrees / (degrees + self_weight)))[:, None], None
