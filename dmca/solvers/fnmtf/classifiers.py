"""The assignment rules of F-NMTF, as classifiers for the final labels."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import orient_table
from dmca.clustering.embedding import compute_degree_scale
from dmca.clustering.types import Classifier, LinearTerm
from dmca.driver.context import FitContext
from dmca.solvers.fnmtf.axes import AxisData, GraphWeights, get_degrees
from dmca.solvers.fnmtf.updates import solve_procrustes, sum_features

_RCOND = 1e-10  # of the normal equations, whose regressors have the precision of float32


def build_modularity_classifier(
    axis: AxisData,
    labels: Mapping[str, Factor],
    block_sums: Mapping[DomainPair, np.ndarray],
    weights: GraphWeights,
) -> Classifier:
    """Score community t by (X G)_it − γ r_i C_t / w, which is w times the gain in modularity.

    r_i is the node's degree, C_t the community's degree on the other axis and w the link's total
    weight. A network adds the same expression for its edges, times its weight.
    """
    p, link = axis.domain, axis.link.domains
    scales = {link: 1.0}
    if axis.network is not None and weights[p] and block_sums[p, p].any():
        scales[p, p] = weights[p] * block_sums[link].sum() / block_sums[p, p].sum()
    terms = []
    for pair, scale in scales.items():
        fractions = orient_table(block_sums[pair], pair, p).sum(axis=0) / block_sums[pair].sum()
        coefficients = scale * (np.eye(len(fractions)) - axis.resolution * fractions)
        terms.append(LinearTerm(pair, labels[pair[1 - pair.index(p)]], coefficients))
    k = labels[p].width
    return Classifier("linear", terms, None, np.zeros(k), np.arange(k))


def build_loss_classifier(
    context: FitContext,
    axis: AxisData,
    labels: Mapping[str, Factor],
    block_sums: np.ndarray,
    sizes: Mapping[str, np.ndarray] | None,
) -> Classifier:
    """Score cluster r by step 3: 2 (X G S')_ir − r_i Σ_c m_c S_rc² + 2 α (B Q)_ir.

    The masses of the clusters are their `sizes` as published, or their degrees if that is None.
    The scores are divided by the typical difference that an entry of median weight makes between
    two clusters.
    """
    p, q, link = axis.domain, axis.link.get_other_domain(axis.domain), axis.link.domains
    table, k = orient_table(block_sums, link, p), labels[p].width
    masses = (table.sum(axis=1), table.sum(axis=0)) if sizes is None else (sizes[p], sizes[q])
    products = np.outer(*masses)
    S = np.divide(table, products, out=np.zeros_like(table), where=products > 0)
    coefficients, intercepts = 2 * S.T, -(S**2) @ masses[1]
    if sizes is None:  # r_i is the row sum of X G
        coefficients, intercepts = coefficients + intercepts, np.zeros(k)
    unit = context.store.links[link].median * (np.sqrt(2 * coefficients.var(axis=1).mean()) or 1.0)
    terms = [LinearTerm(link, labels[q], coefficients), *_fit_graph_terms(context, axis, labels[p])]
    terms = [replace(term, coefficients=term.coefficients / unit) for term in terms]
    return Classifier("linear", terms, None, intercepts / unit, np.arange(k))


def _fit_graph_terms(context: FitContext, axis: AxisData, labels: Factor) -> list[LinearTerm]:
    """Approximate 2 α B Q by least squares, since a new node has no row of B.

    The regressors are the sums of B over a node's neighbors in its network, both unscaled and
    divided by the square root of its degree. Without a network, the sums are over its neighbors in
    the link, each of which has the mean of B over its neighbors.
    """
    if (B := axis.graph_factor) is None:
        return []
    p, features = axis.domain, B
    operator = MatrixOperator(context.store.matrices[(axis.network or axis.link).domains])
    if (q := operator.get_other_domain(p)) != p:
        operands = operator @ B.drop_products(), get_degrees(operator, q)
        features, _ = context.map_blocks(
            q, _compute_means_block, *operands, outputs=[OutputSpec(width=B.width)]
        )
    sums, median = operator @ features.drop_products(), operator.matrix.median
    gram, moments = context.map_blocks(
        p, _compute_moments_block, sums, get_degrees(operator, p), median, B
    )
    Q = solve_procrustes(sum_features(context, labels, {"graph": B})["graph"].T)
    coefficients = np.linalg.lstsq(gram, moments, rcond=_RCOND)[0] @ (2 * axis.alpha * Q)
    unscaled_coefficients, scaled_coefficients = np.split(coefficients, 2)
    return [
        LinearTerm(operator.domains, features, unscaled_coefficients / median),
        LinearTerm(operator.domains, features, scaled_coefficients / median**0.5, median),
    ]


def _compute_means_block(
    nodes: slice, sums: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, None]:
    return sums / np.where(degrees > 0, degrees, 1)[:, None], None


def _compute_moments_block(
    nodes: slice, sums: np.ndarray, degrees: np.ndarray, median: float, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    sums = sums / np.float64(median)
    regressors = np.hstack([sums, sums * compute_degree_scale(degrees / median, 1.0)[:, None]])
    return regressors.T @ regressors, regressors.T @ targets
