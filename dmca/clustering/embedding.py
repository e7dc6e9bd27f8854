"""A spectral embedding of all domains in one space, by subspace iteration.

With N the degree-scaled matrices, a step updates each domain in turn:

    Y_p = Σ_matrices weight · N X_q,      U_p = Y_p / sqrt(the norm of each row),

and X_p is U_p centred and whitened. Shrinking the long rows keeps the vectors from localising on a
few nodes. The whitening T is symmetric, so a column has the same meaning in every domain. T is
known only after the pass that computes U_p, so the neighbours apply it: N (U T) = (N U) T. The last
column of U is 1, which makes the centring a part of T.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering import constants
from dmca.clustering.preprocessing import ScaledGraph, Weights
from dmca.clustering.types import LinearTerm
from dmca.driver.context import ConvergenceResult, FitContext, IterationStats
from dmca.kernels.random import derive_seed, draw_uniform

_VARIANCE_FLOOR = 1e-5  # relative to the mean second moment

# The degrees in one matrix, and their mean. Degrees and products are lazy in the operands of a
# pass, and arrays in its block function.
type _Degrees = tuple[Any, float]
type _Term = tuple[Any, np.ndarray, _Degrees]  # a product, its coefficients, and the row scaling


class EmbeddingState(NamedTuple):
    """One domain's iterate, in the form that its neighbours multiply."""

    messages: dict[DomainPair, Factor]  # U, with its rows scaled by the degrees in each matrix
    whitening: np.ndarray  # T
    variances: np.ndarray  # of U along its principal axes, in decreasing order
    # The states that U was computed from, if only the products of `messages` were kept.
    sources: dict[str, EmbeddingState]


type _States = dict[str, EmbeddingState]


class Embedding(NamedTuple):
    """The unit rows of every domain, and the iteration that led to them."""

    rows: dict[str, Factor]  # nodes without an edge have zeros
    states: _States
    convergence: ConvergenceResult


def compute_embedding(
    context: FitContext,
    graph: ScaledGraph,
    weights: Weights,
    width: int,
    seed: int,
    *,
    leading_count: int | None = None,
    initial_states: _States | None = None,
    max_iter: int = constants.EMBEDDING_STEPS,
    tol: float = constants.EMBEDDING_TOLERANCE,
) -> Embedding:
    """Iterate until the leading variances converge or a gap follows them.

    If `leading_count` is None, all variances must converge. Without `initial_states`, the vectors
    start at random. A domain whose links all have the weight 0 gets no state, and is embedded from
    its neighbours.
    """
    first, *others = graph.drop_zero_weight_matrices(weights).domains

    def run_step(old: _States, iteration: int) -> tuple[_States, IterationStats]:
        new = dict(old)
        for p in [*others, first] if old else [first, *others, first]:
            new[p] = _update_domain(context, graph, weights, new, p, width, seed)
        if leading_count and _has_stable_gap(old, new, leading_count):
            return new, IterationStats(0.0)
        changes = [_compute_change(old[p], new[p], leading_count) for p in old]
        return new, IterationStats(max(changes, default=1.0))

    states, convergence = context.iterate(
        "embedding", run_step, initial_states or {}, max_iter=max_iter, tol=tol
    )
    return Embedding(_compute_unit_rows(context, graph, weights, states), states, convergence)


def is_separated(states: dict[str, EmbeddingState], leading_count: int) -> bool:
    """Return whether some domain has a gap after its leading variances, and then flat ones."""
    return any(
        len(tail) > 3
        and tail[0] > constants.MIN_GAP * tail[1]
        and tail[1] < constants.MAX_NOISE_SPREAD * np.median(tail)
        for tail in _get_spectrum_tails(states, leading_count)
    )


def _compute_unit_rows(
    context: FitContext, graph: ScaledGraph, weights: Weights, states: dict[str, EmbeddingState]
) -> dict[str, Factor]:
    """Return each domain's Y with unit rows, from the `states` of its neighbours."""
    rows, outputs = {}, [OutputSpec(width=len(next(iter(states.values())).whitening))]
    for p in graph.domains:
        degrees, terms = _build_operands(graph, weights, states, p)
        rows[p], _ = context.map_blocks(p, _normalize_block, degrees, terms, outputs=outputs)
    return rows


def build_embedding_terms(
    context: FitContext,
    graph: ScaledGraph,
    weights: Weights,
    states: dict[str, EmbeddingState],
    domains: list[str],
    seed: int,
) -> dict[str, list[LinearTerm]]:
    """Build, for each of `domains`, the terms whose sum has the direction of its rows.

    Messages that the iteration did not keep are computed again, in one pass for each domain.
    """
    states, linear_terms = dict(states), {p: list[LinearTerm]() for p in domains}
    for p in domains:
        _, terms = _build_operands(graph, weights, states, p)
        for pair, (_, coefficients, (_, mean_degree)) in terms.items():
            state = states[q := graph.get_other_domain(pair, p)]
            if state.messages[pair].array is None:
                width = len(state.whitening)
                states[q] = _update_domain(
                    context, graph, weights, state.sources, q, width, seed, keep=True
                )
            features = states[q].messages[pair].drop_products()
            linear_terms[p].append(LinearTerm(pair, features, coefficients, mean_degree))
    return linear_terms


def compute_degree_scale(degrees: np.ndarray, mean_degree: float) -> np.ndarray:
    """Return 1 / sqrt(degrees + mean_degree), or 0 where the degree is 0."""
    return (degrees > 0) / np.sqrt(degrees + np.float32(max(mean_degree, 1e-37)))


def sum_scaled_terms(terms: Iterable[tuple[np.ndarray, np.ndarray, _Degrees | None]]) -> np.ndarray:
    """Return a block of Σ diag(scale) product @ coefficients.

    Each term has a product, its coefficients, and the arguments of `compute_degree_scale` or None.
    """
    parts = []
    for product, coefficients, degrees in terms:
        parts.append(product.reshape(len(product), -1) @ coefficients)
        if degrees is not None:
            parts[-1] *= compute_degree_scale(*degrees)[:, None]
    return sum(parts[1:], parts[0])


def compute_whitening(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return T with [U 1] T = [X 0], and the principal variances of U in decreasing order.

    `gram` is [U 1]' [U 1], and X = (U − mean) C^(-1/2) for the covariance C of U.
    """
    moments = gram / max(gram[-1, -1], 1)
    mean, second_moments = moments[-1, :-1], moments[:-1, :-1]
    variances, axes = np.linalg.eigh(second_moments - np.outer(mean, mean))
    floor = _VARIANCE_FLOOR * np.trace(second_moments) / len(mean) + 1e-30
    variances = np.maximum(variances, floor)
    inverse_root = (axes / np.sqrt(variances)) @ axes.T
    whitening = np.zeros(gram.shape, np.float32)
    whitening[:-1, :-1], whitening[-1, :-1] = inverse_root, -mean @ inverse_root
    return whitening, variances[::-1].copy()


def _get_spectrum_tails(states: _States, leading_count: int) -> list[np.ndarray]:
    """Return each domain's variances from the last leading one onwards."""
    return [state.variances[leading_count - 1 :] for state in states.values()]


def _has_stable_gap(old: _States, new: _States, leading_count: int) -> bool:
    """Return whether two successive steps show a gap, or the last one shows a wide gap.

    Each step divides the error by the gap, so a wide one needs no confirmation.
    """
    tails = _get_spectrum_tails(new, leading_count)
    is_wide = all(len(tail) > 3 and tail[0] > constants.WIDE_GAP * tail[1] for tail in tails)
    return is_wide or (is_separated(old, leading_count) and is_separated(new, leading_count))


def _compute_change(old: EmbeddingState, new: EmbeddingState, leading_count: int | None) -> float:
    """Return the largest change of a leading variance, relative to their mean."""
    variances = new.variances[:leading_count]
    return float(np.abs(variances - old.variances[:leading_count]).max() / variances.mean())


def _compute_term_weights(graph: ScaledGraph, weights: Weights, p: str) -> dict[DomainPair, float]:
    """Return the weight of each matrix in Y_p.

    Each link is divided by its largest singular value, so that none takes over. It then counts by
    its entries per node, as degree scaling amplifies a sparse link's noise.
    """
    weights = graph.get_effective_weights(p, weights)
    has_norms = all(pair in graph.norms for pair in weights if pair != (p, p))
    factors = {}
    for pair in weights:
        degree = graph.operators[pair].matrix.n_entries / graph.get_node_count(p)
        norm = graph.norms.get(pair, 1.0) if has_norms else 1.0
        factors[pair] = (degree / (degree + constants.SATURATION_DEGREE)) ** 0.5 / norm
    max_factor = max((factors[pair] for pair in weights if pair != (p, p)), default=0) or 1.0
    return {
        pair: weight * (constants.NETWORK_WEIGHT if pair == (p, p) else factors[pair] / max_factor)
        for pair, weight in weights.items()
    }


def get_degree_scaling(graph: ScaledGraph, pair: DomainPair, p: str) -> _Degrees:
    """Return the degrees and their regulariser: the mean degree, up to that of a reliable node."""
    min_divisor = graph.operators[pair].matrix.n_entries / constants.RELIABLE_DEGREE
    return graph.degrees[pair][p], graph.totals[pair] / max(graph.get_node_count(p), min_divisor)


def _build_operands(
    graph: ScaledGraph, weights: Weights, states: _States, p: str
) -> tuple[list[Factor], dict[DomainPair, _Term]]:
    """Return the degrees in each matrix of Y_p, and the terms whose other domain has a state."""
    degrees, terms = [], {}
    for pair, weight in _compute_term_weights(graph, weights, p).items():
        degrees.append(graph.degrees[pair][p])
        if state := states.get(q := graph.get_other_domain(pair, p)):
            weight *= (graph.get_node_count(p) / graph.get_node_count(q)) ** 0.5  # unit columns
            product = graph.operators[pair] @ state.messages[pair]
            terms[pair] = product, weight * state.whitening, get_degree_scaling(graph, pair, p)
    return degrees, terms


def _update_domain(
    context: FitContext,
    graph: ScaledGraph,
    weights: Weights,
    states: _States,
    p: str,
    width: int,
    seed: int,
    keep: bool = False,
) -> EmbeddingState:
    """Compute U_p in one pass. Unless `keep` is true, only its products may be stored."""
    pairs = [
        pair
        for pair in graph.get_incident_pairs(p)
        if pair in graph.get_effective_weights(graph.get_other_domain(pair, p), weights)
    ]
    outputs = [
        OutputSpec(width=width, operators=[] if keep else [graph.operators[pair]], keep=keep)
        for pair in pairs
    ]
    degrees, terms = _build_operands(graph, weights, states, p)
    message_degrees = [get_degree_scaling(graph, pair, p) for pair in pairs]
    operands = degrees, terms, message_degrees, derive_seed(seed, "vectors", p), width
    result = context.map_blocks(p, _update_block, *operands, outputs=outputs)
    *messages, gram = result if outputs else (result,)
    sources = {}
    if any(message.array is None for message in messages):
        for pair in terms:
            state = states[q := graph.get_other_domain(pair, p)]
            sources[q] = state._replace(messages={pair: state.messages[pair]}, sources={})
    messages_by_pair = dict(zip(pairs, messages, strict=True))
    return EmbeddingState(messages_by_pair, *compute_whitening(gram), sources)


def _has_edges(degrees: list[np.ndarray]) -> np.ndarray:
    return np.any([matrix_degrees > 0 for matrix_degrees in degrees], axis=0)


def _update_block(
    nodes: slice,
    degrees: list[np.ndarray],
    terms: dict[DomainPair, _Term],
    message_degrees: list[_Degrees],
    seed: np.uint64,
    width: int,
) -> tuple[np.ndarray, ...] | np.ndarray:
    """Return a block of each message, and then U' U. Without `terms`, U is random."""
    is_active = _has_edges(degrees)
    if terms:
        U = sum_scaled_terms(terms.values())
        U *= np.maximum(np.einsum("ij,ij->i", U, U), 1e-30)[:, None] ** -0.25
    else:
        U = (draw_uniform(seed, nodes.start, nodes.stop, width) - 0.5) * is_active[:, None]
    U[:, -1] = is_active
    gram = (U.T @ U).astype(np.float64)
    messages = [U * compute_degree_scale(*arguments)[:, None] for arguments in message_degrees]
    return (*messages, gram) if messages else gram


def _normalize_block(
    nodes: slice, degrees: list[np.ndarray], terms: dict[DomainPair, _Term]
) -> tuple[np.ndarray, None]:
    Y = sum_scaled_terms(terms.values())
    norms = np.sqrt(np.einsum("ij,ij->i", Y, Y))
    Y /= np.maximum(norms, 1e-30)[:, None]
    Y[:, -1] = _has_edges(degrees) & (norms == 0)  # only nodes without an edge may be zero rows
    return Y, None
