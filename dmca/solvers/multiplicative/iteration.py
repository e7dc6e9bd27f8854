"""One iteration of the multiplicative updates, as passes that read each matrix once.

The pass that changes H_p also sums H_p' H_p and H_p' W H_q. Eq. 4 and the term H_p' M of Eq. 5
need only these tables, so a block of H_p is updated as soon as its rows of M are known. The
negative part of a signed link takes one more pass.
"""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from dmca._types import DomainPair, split_range
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.array.tile_products import allocate_aligned
from dmca.clustering.block_sums import orient_table
from dmca.driver.context import FitContext, IterationStats
from dmca.solvers.multiplicative.updates import (
    MembershipUpdate,
    MultiplicativeState,
    ObjectiveTerm,
    Problem,
    compute_objective,
    prepare_membership_update,
    update_alignment,
    update_memberships,
)

_BATCH_ELEMENTS = 2**16  # of H; a batch that fits in the CPU cache halves the time of dense steps


def initialize_state(
    context: FitContext, problem: Problem, H: dict[str, Factor]
) -> MultiplicativeState:
    """Return the state with the factors `H` and S_pq = H_p' W H_q."""
    state = MultiplicativeState(H, {}, {}, {}, {}, {p: {} for p in H})
    for p in problem.domains:
        state, _ = _update_domain(context, problem, state, p, None)
    state = _update_negative_tables(context, problem, state)
    return replace(state, S={(p, q): table for (p, q), table in state.tables.items() if p != q})


def run_iteration(
    context: FitContext, problem: Problem, state: MultiplicativeState
) -> tuple[MultiplicativeState, IterationStats]:
    """Apply Eq. 4 to every S, and then Eq. 5 to each H in turn."""
    tables, grams, terms = state.tables, state.grams, problem.terms
    alignments = {
        (p, q): update_alignment(
            S,
            tables[p, q],
            grams[p],
            grams[q],
            terms[p, q].penalty,
            state.negative_tables.get((p, q), 0),
        )
        for (p, q), S in state.S.items()
    }
    state, changes = replace(state, S=alignments), []
    for p in problem.domains:
        update = prepare_membership_update(problem, state.S, state.tables, p)
        state, squared_change = _update_domain(context, problem, state, p, update)
        changes.append(_compute_relative_change(squared_change, state.grams[p], context.sizes[p]))
    state = _update_negative_tables(context, problem, state)
    return state, IterationStats(max(changes), compute_objective(problem, state))


def _update_negative_tables(
    context: FitContext, problem: Problem, state: MultiplicativeState
) -> MultiplicativeState:
    """Compute H_p' W⁻ H_q of each signed link."""
    tables = {}
    for link, term in problem.terms.items():
        if term.negative is not None:
            major, minor = term.negative.get_stored_orientation()
            product = term.negative @ scale_factor(context, state.H[minor], term.scales.get(minor))
            operands = state.H[major], product, term.scales.get(major)
            tables[link] = orient_table(
                context.map_blocks(major, _sum_table, *operands), link, major
            )
    return replace(state, negative_tables=tables)


def _sum_table(
    nodes: slice, H: np.ndarray, WH: np.ndarray, scales: np.ndarray | None
) -> np.ndarray:
    return _compute_cross_product(H, scale_rows(WH, scales))


def scale_factor(context: FitContext, H: Factor, scales: Factor | None) -> Factor:
    """Return diag(scales) H, or H if `scales` is None."""
    if scales is None:
        return H.drop_products()
    outputs = [OutputSpec(str(H.array.dtype), H.width)]
    return context.map_blocks(H.domain, _scale_block, H, scales, outputs=outputs)[0]


def _scale_block(nodes: slice, rows: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, None]:
    return scale_rows(rows, scales), None


def _compute_relative_change(squared_change: float, gram: np.ndarray, node_count: int) -> float:
    """Return ‖ΔH‖ / ‖H‖, multiplied by up to `node_count` while the columns are nearly parallel.

    From a random initialisation all columns first approach one vector, and then separate at a rate
    that falls with `node_count`. The multiplier keeps this plateau from counting as convergence.
    """
    change = np.sqrt(squared_change / (np.trace(gram) or 1.0))
    eigenvalues = np.linalg.eigvalsh(gram)
    if len(eigenvalues) < 2 or not eigenvalues[-1]:
        return float(change)
    collinearity = 1 - 2 * eigenvalues[-2] / eigenvalues[-1]
    return float(max(change, min(node_count * change, collinearity)))


def _update_domain(
    context: FitContext,
    problem: Problem,
    state: MultiplicativeState,
    p: str,
    update: MembershipUpdate | None,
) -> tuple[MultiplicativeState, float]:
    """Update H_p, unless `update` is None, and its products. Also return ‖ΔH_p‖²."""
    terms = problem.get_incident_terms(p)
    products = {
        pair: terms[pair].operator @ factor if _is_fused(terms[pair].operator, p) else factor
        for pair, factor in state.cached_products[p].items()
    }
    scales = {pair: term.scales[p] for pair, term in terms.items() if term.scales}
    output = OutputSpec(problem.dtype, state.H[p].width)
    copy_outputs = _plan_scaled_copies(terms, p, output)
    operands = state.H[p], products, scales, update, list(copy_outputs)
    H, *copies, (squared_change, gram, tables) = context.map_blocks(
        p, _update_block, *operands, outputs=[output, *copy_outputs.values()]
    )
    state = replace(
        state,
        H=state.H | {p: H},
        grams=state.grams | {p: gram},
        tables=state.tables | {pair: orient_table(B, pair, p) for pair, B in tables.items()},
    )
    scaled_factors = dict.fromkeys(terms, H) | dict(zip(copy_outputs, copies, strict=True))
    for pair, factor in scaled_factors.items():
        state = _cache_product(context, state, terms[pair], factor)
    return state, squared_change


def _plan_scaled_copies(
    terms: dict[DomainPair, ObjectiveTerm], p: str, output: OutputSpec
) -> dict[DomainPair, OutputSpec]:
    """Return an output for each matrix that needs H_p scaled, or W' H_p from the same pass."""
    outputs = {}
    for pair, term in terms.items():
        if not term.operator.has_row_blocks(term.operator.get_other_domain(p)):
            outputs[pair] = replace(output, operators=[term.operator], keep=False)
        elif term.scales:
            outputs[pair] = output
    return outputs


def _cache_product(
    context: FitContext, state: MultiplicativeState, term: ObjectiveTerm, factor: Factor
) -> MultiplicativeState:
    """Store what the other domain of `term` needs of `factor`, the new H_p with its scale."""
    p, pair = factor.domain, term.operator.domains
    q = term.operator.get_other_domain(p)
    if p == q:
        operands = state.H[p], term.operator @ factor, term.scales.get(p), term.degrees
        outputs = [OutputSpec(str(state.H[p].array.dtype), factor.width)]
        factor, (table, trace) = context.map_blocks(
            p, _sum_network_block, *operands, outputs=outputs
        )
        traces = state.degree_traces | {p: trace}
        state = replace(state, tables=state.tables | {pair: table}, degree_traces=traces)
    elif not _is_fused(term.operator, q):
        factor = context.multiply(q, term.operator @ factor)
    products = state.cached_products
    return replace(state, cached_products=products | {q: products[q] | {pair: factor}})


def _update_block(
    nodes: slice,
    H: np.ndarray,
    products: dict[DomainPair, np.ndarray],
    scales: dict[DomainPair, np.ndarray],
    update: MembershipUpdate | None,
    copy_pairs: list[DomainPair],
) -> tuple[Any, ...]:
    """Return the new rows, a scaled copy for each of `copy_pairs`, and (‖ΔH‖², H'H, H' W H_q)."""
    new_H = allocate_aligned(H.shape, H.dtype)
    squared_change, gram, tables = 0.0, np.zeros(()), dict[DomainPair, np.ndarray]()
    for rows in split_range(len(H), ceil(_BATCH_ELEMENTS / H.shape[1])):
        batch, batch_scales = new_H[rows], {pair: scale[rows] for pair, scale in scales.items()}
        WH = {pair: scale_rows(P[rows], batch_scales.get(pair)) for pair, P in products.items()}
        if update is None:
            batch[:] = H[rows]
        else:
            squared_change += update_memberships(H[rows], WH, update, out=batch)
        gram = gram + _compute_cross_product(batch, batch)
        for (p, q), product in WH.items():
            if p != q:
                tables[p, q] = tables.get((p, q), 0) + _compute_cross_product(batch, product)
    copies = [scale_rows(new_H, scales.get(pair)) for pair in copy_pairs]
    return new_H, *copies, (squared_change, gram, tables)


def _sum_network_block(
    nodes: slice,
    H: np.ndarray,
    AH: np.ndarray,
    scales: np.ndarray | None,
    degrees: np.ndarray | None,
) -> tuple[np.ndarray, tuple[np.ndarray, float]]:
    """Return the rows of A H, and their part of H' A H and of tr(H' D H)."""
    squared_norms = np.einsum("ik,ik->i", H, H)
    trace = np.sum(squared_norms if degrees is None else squared_norms * degrees, dtype=np.float64)
    return AH, (_compute_cross_product(H, scale_rows(AH, scales)), trace)


def _is_fused(operator: MatrixOperator, p: str) -> bool:
    """Return whether the pass that updates H_p computes W H_q, which is then never stored."""
    return operator.has_row_blocks(p) and operator.get_other_domain(p) != p


def scale_rows(block: np.ndarray, scales: np.ndarray | None) -> np.ndarray:
    """Return diag(scales) @ block, or `block` itself if `scales` is None."""
    return block if scales is None else block * scales[:, None]


def _compute_cross_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left.T @ right).astype(np.float64)
