"""The multiplicative solver: restarts, and the solution from the final factors."""

from dataclasses import replace
from typing import cast

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.alignment import compute_alignment
from dmca.clustering.block_model import Partition, build_partition
from dmca.clustering.block_sums import compute_block_sums
from dmca.clustering.initialization import initialize_spectral_labels
from dmca.clustering.labels import count_cluster_sizes, fill_empty_clusters
from dmca.clustering.preprocessing import ScaledGraph
from dmca.clustering.signs import split_signs
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext, IterationStats
from dmca.solvers.multiplicative.classifiers import build_classifier
from dmca.solvers.multiplicative.initialization import draw_random_factor, smooth_factor
from dmca.solvers.multiplicative.iteration import initialize_state, run_iteration
from dmca.solvers.multiplicative.problem import build_problem, require_adjustable_matrices
from dmca.solvers.multiplicative.updates import (
    Factorization,
    MultiplicativeState,
    Problem,
)

_MAX_ITER, _TOLERANCE = 1000, 1e-3
_INIT_NETWORK_WEIGHT = 0.3  # in the spectral initialisation, where links have the weight 1
_RESTART_SEED_STEP = 2**32


def fit_multiplicative(
    context: FitContext, settings: Settings, normalize_rows: bool = False
) -> Solution:
    """Iterate Eq. 4 and 5 from each initialisation, and keep the lowest objective."""
    require_adjustable_matrices(context, settings.scaling)
    parts = split_signs(context, context.store.matrices, settings.scaling)
    graph, problem = parts.positive, build_problem(context, parts, settings, normalize_rows)
    restart_count = (settings.n_init or 1) if isinstance(settings.init, str) else 1
    seeds = (settings.seed + index * _RESTART_SEED_STEP for index in range(restart_count))
    results = (_factorize_graph(context, graph, problem, settings, seed) for seed in seeds)
    best = min(results, key=lambda result: result.objective)
    graph = replace(graph, operators={pair: term.operator for pair, term in problem.terms.items()})
    labels, confidence, warnings = _assign_labels(context, best.H, settings.scaling == "auto")
    partition = build_partition(context, graph, labels)
    alpha = {p: problem.terms[p, p].penalty for p in context.store.networks}
    signed_tables = {
        pair: partition.tables[pair] - compute_block_sums(context, (W, labels))[0].weights[:-1, :-1]
        for pair, W in parts.negative.items()
    }
    return Solution(
        labels=partition.labels,
        confidence=confidence,
        transforms=parts.transforms,
        tables=partition.tables | signed_tables,
        directions={m: np.where(B < 0, -1, 1).astype(np.int8) for m, B in signed_tables.items()},
        alignments={
            link: _threshold_alignment(best, link, partition, settings.eta[link]) for link in best.S
        },
        n_iter=best.convergence.n_iter,
        history=best.convergence.history,
        stop_reason=best.convergence.stop_reason,
        memberships=best.H,
        weights={(p, q): alpha[p] if p == q else 1.0 for p, q in problem.terms},
        chosen={"alpha": alpha, "objective": best.objective, "precision": problem.dtype},
        warnings=warnings,
        classifiers={p: build_classifier(context, parts, problem, best, p) for p in best.H},
    )


def _factorize_graph(
    context: FitContext, graph: ScaledGraph, problem: Problem, settings: Settings, seed: int
) -> Factorization:
    def run_step(
        state: MultiplicativeState | None, iteration: int
    ) -> tuple[MultiplicativeState | None, IterationStats]:
        # Initial factors that are created here are released after the first iteration.
        if state is None:
            state = initialize_state(
                context, problem, _initialize_factors(context, graph, problem, settings, seed)
            )
        return run_iteration(context, problem, state)

    state, convergence = context.iterate(
        "updates",
        run_step,
        None,
        max_iter=settings.max_iter or _MAX_ITER,
        tol=_TOLERANCE if settings.tol is None else settings.tol,
    )
    assert state is not None
    signed_tables = {link: state.get_signed_table(link) for link in state.S}
    return Factorization(state.H, state.S, state.tables, signed_tables, convergence)


def _initialize_factors(
    context: FitContext, graph: ScaledGraph, problem: Problem, settings: Settings, seed: int
) -> dict[str, Factor]:
    counts, init, dtype = cast(dict[str, int], settings.n_clusters), settings.init, problem.dtype
    if init == "spectral":
        weights = {(p, q): _INIT_NETWORK_WEIGHT if p == q else 1.0 for p, q in problem.terms}
        init = initialize_spectral_labels(context, graph, counts, weights, seed)
    if isinstance(init, str):
        return {p: draw_random_factor(context, p, counts[p], seed, dtype) for p in problem.domains}
    return {p: smooth_factor(context, init[p], dtype) for p in problem.domains}


def _assign_labels(
    context: FitContext, H: dict[str, Factor], fills_empty_clusters: bool
) -> tuple[dict[str, Factor], dict[str, Factor], list[str]]:
    """Return the labels, their confidence, and a warning for each domain with an empty cluster."""
    labels, confidence, warnings = {}, {}, []
    for p, factor in H.items():
        outputs = [OutputSpec("int32", clusters=factor.width), OutputSpec()]
        labels[p], confidence[p], sizes = context.map_blocks(
            p, _label_block, factor, outputs=outputs
        )
        if sizes.all():
            continue
        if fills_empty_clusters:
            labels[p] = fill_empty_clusters(context, labels[p], confidence[p], sizes)
        outcome = "get one uncertain node" if fills_empty_clusters else "are empty"
        warnings.append(
            f"Only {np.count_nonzero(sizes)} of the {len(sizes)} clusters of {p} hold a node's "
            f"largest membership; the rest {outcome}. "
            'Lower n_clusters or eta, or use solver="assign".'
        )
    return labels, confidence, warnings


def _label_block(nodes: slice, H: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's argmax (-1 for zeros), its relative margin, and the cluster sizes."""
    labels, remainder = H.argmax(axis=1), H.copy()
    maxima = np.arange(len(H)), labels
    largest, remainder[maxima] = H[maxima], 0
    margins = largest - remainder.max(axis=1)
    confidence = np.divide(margins, largest, np.zeros_like(largest), where=largest > 0)
    labels = np.where(largest > 0, labels, -1)
    return labels, confidence, count_cluster_sizes(labels, H.shape[1])


def _threshold_alignment(
    result: Factorization, link: DomainPair, partition: Partition, eta: float | None
) -> np.ndarray:
    """Return S with exact zeros where Eq. 4 converges to 0, which is where H_p' W H_q ≤ η / 2.

    If `eta` is None, S is zero for the pairs that `compute_alignment` does not select.
    """
    S, table = result.S[link], result.signed_tables[link]
    if eta is None:
        row_sizes, column_sizes = (partition.sizes[p] for p in link)
        is_aligned = compute_alignment(partition.tables[link], row_sizes, column_sizes) > 0
        return S * (is_aligned & (table > 0))
    if result.convergence.stop_reason == "converged":
        S = S * (table > eta / 2)
    return np.where(np.finfo(S.dtype).eps * table.max() > S, 0, S)
