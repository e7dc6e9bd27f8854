"""The agreement between two matrices of a domain, and the strength of each.

Each matrix is embedded alone, which gives whitened rows X. Another degree-normalised matrix N of
the same domain is independent of that embedding, so their agreement is measured without bias by

    G = X' N N' X − (E X)' N N' (E X),     E a diagonal matrix of random signs.

The second term cancels the contribution of single edges, and keeps that of pairs of edges.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering import constants
from dmca.clustering.embedding import (
    compute_degree_scale,
    compute_embedding,
    compute_whitening,
    get_degree_scaling,
)
from dmca.clustering.preprocessing import ScaledGraph
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed, draw_uniform

_EMBEDDING_WIDTH, _EMBEDDING_STEPS = 16, 8
_SIGN_DRAWS = 4  # with two, a few hubs make the chance level vary by a factor of two
_PROBE_COUNT = _SIGN_DRAWS + 2


class AgreementStats(NamedTuple):
    """The response of one matrix to one embedding."""

    excess: float  # the largest eigenvalue of G
    chance: float  # the same for the difference between two draws of signs, at its largest
    gain: float  # the largest eigenvalue of X' N N' X, over `noise`
    noise: float  # the mean eigenvalue of X' N N' X for a random X
    homophily: float = 0.0  # for a network, the mean cosine between the centred rows of neighbours


# By domain, embedded matrix and probed matrix.
type Agreements = dict[tuple[str, DomainPair, DomainPair], AgreementStats]


def compute_significant_excess(stats: AgreementStats) -> float:
    """Return the part of `stats.excess` that chance does not explain."""
    return max(stats.excess - constants.CHANCE_MARGIN * stats.chance, 0.0)


def compute_explained_fraction(cross_stats: AgreementStats, self_stats: AgreementStats) -> float:
    """Return a matrix's response to another's embedding, as a fraction of that to its own."""
    excess = compute_significant_excess(cross_stats)
    return excess / max(self_stats.excess, cross_stats.excess, 1e-30)


def compute_strength(
    graph: ScaledGraph, pair: DomainPair, p: str, self_stats: AgreementStats
) -> float:
    """Return the largest singular value, over that of noise with the same shape and weight."""
    aspect_ratio = graph.get_node_count(p) / graph.get_node_count(graph.get_other_domain(pair, p))
    return float(np.sqrt(max(self_stats.gain, 1.0)) / (1 + np.sqrt(aspect_ratio)))


def measure_agreements(
    context: FitContext,
    graph: ScaledGraph,
    source: DomainPair,
    probed: Mapping[str, list[DomainPair]],
    seed: int,
) -> Agreements:
    """Embed the matrix `source` alone, and probe the matrices `probed[p]` with its rows of p."""
    embeddings = embed_matrix(context, graph, source, seed)
    return {
        (p, source, pair): probe_matrix(
            context, graph, pair, embeddings[p], derive_seed(seed, "signs", p)
        )
        for p, pairs in probed.items()
        for pair in pairs
    }


def embed_matrix(
    context: FitContext, graph: ScaledGraph, pair: DomainPair, seed: int
) -> dict[str, Factor]:
    """Return the embedding of the matrix `pair` alone, by domain, as `probe_matrix` takes it."""
    graph = graph.select_matrices(pair)
    return compute_embedding(
        context, graph, {pair: 1.0}, _EMBEDDING_WIDTH, seed, max_iter=_EMBEDDING_STEPS
    ).rows


def probe_matrix(
    context: FitContext, graph: ScaledGraph, pair: DomainPair, rows: Factor, seed: np.uint64
) -> AgreementStats:
    """Compute G for the matrix `pair` and the embedding `rows`, in one read of the matrix."""
    p, operator = rows.domain, graph.operators[pair]
    q = operator.get_other_domain(p)
    degrees = {domain: get_degree_scaling(graph, pair, domain) for domain in pair}
    whitening, _ = compute_whitening(context.map_blocks(p, _sum_moments, rows, *degrees[p]))
    output = OutputSpec(width=_PROBE_COUNT * _EMBEDDING_WIDTH, operators=[operator], keep=False)
    probes, _ = context.map_blocks(
        p, _build_probes, rows, whitening, *degrees[p], seed, outputs=[output]
    )
    unsigned, *signed, random = context.map_blocks(q, _sum_grams, operator @ probes, *degrees[q])
    excess = np.linalg.eigvalsh(unsigned - np.mean(signed, axis=0))[-1]
    noise = max(np.trace(random) / _EMBEDDING_WIDTH, 1e-30)
    chance = max(np.abs(np.linalg.eigvalsh(a - b)).max() for a, b in combinations(signed, 2))
    gain = np.linalg.eigvalsh(unsigned)[-1] / noise
    homophily = _measure_homophily(context, graph, rows) if p == q else 0.0
    return AgreementStats(float(excess), float(chance), float(gain), float(noise), homophily)


def _measure_homophily(context: FitContext, graph: ScaledGraph, rows: Factor) -> float:
    """Return the mean of x_i · x_j over the edges, less its expectation from the degrees."""
    p = rows.domain
    operands = rows, graph.operators[p, p] @ rows, graph.degrees[p, p][p]
    similarity, weighted_sum = context.map_blocks(p, _sum_similarity, *operands)
    total = max(graph.totals[p, p], 1e-30)
    return float(similarity / total - np.square(weighted_sum / total).sum())


def _sum_similarity(
    nodes: slice, rows: np.ndarray, product: np.ndarray, degrees: np.ndarray
) -> tuple[float, np.ndarray]:
    return float(np.vdot(rows, product)), (degrees @ rows).astype(np.float64)


def _set_intercept_column(rows: np.ndarray) -> np.ndarray:
    """Return a copy whose last column is 1 for the non-zero rows."""
    return np.column_stack([rows[:, :-1], rows.any(axis=1)])


def _sum_moments(
    nodes: slice, rows: np.ndarray, degrees: np.ndarray, mean_degree: float
) -> np.ndarray:
    """Return X' diag(w) X, with weights w for which centring removes the degrees' part of G."""
    rows = _set_intercept_column(rows).astype(np.float64)
    weights = degrees * compute_degree_scale(degrees, mean_degree) / np.sqrt(mean_degree)
    return (rows.T * weights) @ rows


def _build_probes(
    nodes: slice,
    rows: np.ndarray,
    whitening: np.ndarray,
    degrees: np.ndarray,
    mean_degree: float,
    seed: np.uint64,
) -> tuple[np.ndarray, None]:
    """Return [X, E₁ X, E₂ X, ..., a matrix of random signs], with the rows scaled by degree."""
    X = _set_intercept_column(rows) @ whitening
    uniforms = draw_uniform(seed, nodes.start, nodes.stop, _SIGN_DRAWS + _EMBEDDING_WIDTH)
    signs, random = np.hsplit(np.sign(uniforms - 0.5), [_SIGN_DRAWS])
    probes = np.hstack([X, *(X * column[:, None] for column in signs.T), random])
    return probes * compute_degree_scale(degrees, mean_degree)[:, None], None


def _sum_grams(
    nodes: slice, product: np.ndarray, degrees: np.ndarray, mean_degree: float
) -> np.ndarray:
    """Return the Gram matrix of N' Y for each of the probes Y."""
    parts = np.hsplit(product * compute_degree_scale(degrees, mean_degree)[:, None], _PROBE_COUNT)
    return np.array([part.T @ part for part in parts], np.float64)
