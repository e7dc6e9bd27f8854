"""Coordinate ascent on the likelihood of the degree-corrected block model.

With one-hot factors H, the tables B = H_p' W H_q and the cluster proportions π, the objective is

    Σ_links weight I(B) + Σ_networks weight I(B) / 2 + Σ_nodes log π,

where I(B) = Σ B_cd log(B_cd B_·· / (B_c· B_·d)). A sweep moves node i to the cluster c that
maximises

    log π_c + Σ_matrices weight Σ_d (W H_q)_id log(B_cd / B_c·).
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering import constants
from dmca.clustering.assignment import compute_linear_scores, select_best_clusters
from dmca.clustering.block_sums import orient_table, sum_features_by_cluster
from dmca.clustering.labels import count_cluster_sizes
from dmca.clustering.preprocessing import ScaledGraph, Weights, normalize_weights
from dmca.driver.context import ConvergenceResult, FitContext, IterationStats
from dmca.kernels.random import derive_seed, draw_uniform

_SMOOTHING = 1e-3  # relative to the mean of a table

# For each matrix: W H_q (n x k_q), its coefficients (k_q x k_p) and the degrees (n). The first and
# last are lazy in the operands of a pass, and arrays in its block function.
type ScoreTerms = dict[DomainPair, tuple[Any, np.ndarray, Any]]
type _Tables = dict[DomainPair, np.ndarray]


class Partition(NamedTuple):
    """One-hot factors with their sufficient statistics."""

    labels: dict[str, Factor]
    tables: dict[DomainPair, np.ndarray]  # H_p' W H_q
    sizes: dict[str, np.ndarray]  # of the clusters


def build_partition(
    context: FitContext, graph: ScaledGraph, labels: Mapping[str, Factor]
) -> Partition:
    """Compute the tables and cluster sizes of `labels`, in one pass over each matrix."""
    return build_partitions(context, graph, [labels])[0]


def build_partitions(
    context: FitContext, graph: ScaledGraph, labellings: Sequence[Mapping[str, Factor]]
) -> list[Partition]:
    """Compute the tables and cluster sizes of several labellings, in one pass over each matrix."""
    partitions = [Partition(dict(labels), {}, {}) for labels in labellings]
    pending = dict(graph.operators)
    for p in reversed(graph.domains):
        operators = {
            pair: pending.pop(pair)
            for pair in graph.get_incident_pairs(p)
            if pair in pending and pending[pair].has_row_blocks(p)
        }
        operands = [
            (
                {pair: W @ labels[W.get_other_domain(p)] for pair, W in operators.items()},
                labels[p],
                labels[p].width,
            )
            for labels in labellings
        ]
        statistics = context.map_blocks(p, _summarize_labellings, operands)
        for partition, (tables, sizes) in zip(partitions, statistics, strict=True):
            partition.tables.update(_orient_tables(tables, p))
            partition.sizes[p] = sizes
    return [
        partition._replace(tables={pair: partition.tables[pair] for pair in graph.operators})
        for partition in partitions
    ]


def refine_partition(
    context: FitContext,
    graph: ScaledGraph,
    partition: Partition,
    weights: Weights,
    *,
    seed: int,
    max_iter: int = constants.MAX_SWEEPS,
    tol: float = constants.SWEEP_TOLERANCE,
) -> tuple[Partition, ConvergenceResult]:
    """Sweep until at most the fraction `tol` of each domain's nodes would change their cluster.

    A domain whose links all have the weight 0 keeps its labels.
    """
    weighted_graph = graph.drop_zero_weight_matrices(weights)

    def run_sweep(state: Partition, iteration: int) -> tuple[Partition, IterationStats]:
        change = 0.0
        # The pass over a large domain also computes the product that the small one needs.
        for p in reversed(weighted_graph.domains):
            sweep_seed = derive_seed(seed, "sweeps", iteration, p)
            state, move_count = _sweep_domain(
                context, weighted_graph, state, weights, p, sweep_seed
            )
            change = max(change, move_count / max(graph.active_counts[p], 1))
        return state, IterationStats(change, compute_partition_objective(state, weights))

    partition, result = context.iterate("sweeps", run_sweep, partition, max_iter=max_iter, tol=tol)
    if any(p == q or not weights[p, q] for p, q in graph.operators):  # those tables are stale
        partition = context.run_stage("tables", build_partition, context, graph, partition.labels)
    return partition, result


def compute_log_probabilities(table: np.ndarray) -> np.ndarray:
    """Return log(B_cd / B_c·), with additive smoothing so that every value is finite."""
    smoothed = table + max(_SMOOTHING * table.mean(), 1e-300)
    return np.log(smoothed / smoothed.sum(axis=1, keepdims=True))


def compute_log_prior(sizes: np.ndarray) -> np.ndarray:
    """Return log π up to a constant, which is -inf for an empty cluster."""
    return np.where(sizes > 0, np.log(sizes + 0.5), -np.inf)


def compute_score_coefficients(
    table: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of W H in a sweep's scores for the rows of `table`, and log π."""
    coefficients = compute_log_probabilities(table).T
    # A common offset costs precision.
    return coefficients - coefficients.mean(axis=1, keepdims=True), compute_log_prior(sizes)


def compute_information(table: np.ndarray) -> float:
    """Return I(B) = Σ B_cd log(B_cd B_·· / (B_c· B_·d)), in nats."""
    marginal_entropy = _compute_entropy(table.sum(axis=0)) + _compute_entropy(table.sum(axis=1))
    return marginal_entropy - _compute_entropy(table)


def compute_label_entropy(partition: Partition) -> float:
    """Return −Σ_nodes log π over all domains, in nats."""
    return sum(map(_compute_entropy, partition.sizes.values()))


def compute_partition_objective(partition: Partition, weights: Weights) -> float:
    """Return the objective in this module's docstring."""
    information = sum(
        weights[p, q] * compute_information(table) / (1 + (p == q))
        for (p, q), table in partition.tables.items()
    )
    return information - compute_label_entropy(partition)


def compute_relative_gain(
    coarse: Partition, fine: Partition, weights: Weights, noise_ratio: float
) -> float:
    """Return (I_fine − I_coarse) / I_coarse, less the chance level of I, as a mean over the links.

    A gain of at most `noise_ratio` times the added entropy of the labels counts as 0. Without
    links, the networks count.
    """

    def compute_gain(pair: DomainPair) -> float:
        tables = coarse.tables[pair], fine.tables[pair]
        low, high = map(compute_information, tables)
        added_entropy = sum(
            _compute_entropy(fine.sizes[p]) - _compute_entropy(coarse.sizes[p]) for p in pair
        )
        if high - low <= noise_ratio * added_entropy:
            return 0.0
        low_chance, high_chance = (np.count_nonzero(B) / 2 for B in tables)
        return max((high - high_chance) / max(low - low_chance, 1e-9) - 1, 0.0)

    pairs = normalize_weights(weights)
    links = [(p, q) for p, q in pairs if p != q]
    return float(np.mean([compute_gain(pair) for pair in links or pairs]))


def build_score_terms(
    graph: ScaledGraph, partition: Partition, weights: Weights, p: str
) -> tuple[ScoreTerms, np.ndarray]:
    """Return the operands of `sum_score_terms` for the matrices in `weights`, and log π of `p`."""
    terms = {}
    for pair, weight in weights.items():
        table = orient_table(partition.tables[pair], pair, p)
        coefficients = weight * compute_score_coefficients(table, partition.sizes[p])[0]
        product = graph.operators[pair] @ partition.labels[graph.get_other_domain(pair, p)]
        degrees = graph.degrees[pair][p]
        terms[pair] = product, np.ascontiguousarray(coefficients, np.float32), degrees
    return terms, compute_log_prior(partition.sizes[p]).astype(np.float32)


def sum_score_terms(terms: ScoreTerms) -> np.ndarray:
    """Return the n x k scores of a block, without log π."""
    return compute_linear_scores(term[:2] for term in terms.values())


def _compute_entropy(amounts: np.ndarray) -> float:
    """Return −Σ a log(a / Σ a)."""
    positive = amounts[amounts > 0].astype(np.float64)
    return float(positive @ np.log(positive.sum() / positive))


def _orient_tables(tables: _Tables, p: str) -> _Tables:
    return {pair: orient_table(table, pair, p) for pair, table in tables.items()}


def _sweep_domain(
    context: FitContext,
    graph: ScaledGraph,
    partition: Partition,
    weights: Weights,
    p: str,
    seed: np.uint64,
) -> tuple[Partition, int]:
    """Reassign the nodes of `p`. Also return how many would move, including the frozen ones."""
    weights = graph.get_effective_weights(p, weights)
    terms, log_prior = build_score_terms(graph, partition, weights, p)
    operands = partition.labels[p], terms, log_prior, seed if (p, p) in weights else None
    operators = [graph.operators[pair] for pair in graph.get_incident_pairs(p)]
    outputs = [OutputSpec("int32", clusters=partition.labels[p].width, operators=operators)]
    labels, (tables, sizes, move_count) = context.map_blocks(
        p, _sweep_block, *operands, outputs=outputs
    )
    if (p, p) in tables:  # its rows have the new labels and its columns the old ones
        tables[p, p] = (tables[p, p] + tables[p, p].T) / 2
    updated = Partition(
        partition.labels | {p: labels},
        partition.tables | _orient_tables(tables, p),
        partition.sizes | {p: sizes},
    )
    return updated, move_count


def _sweep_block(
    nodes: slice,
    old_labels: np.ndarray,
    terms: ScoreTerms,
    log_prior: np.ndarray,
    freeze_seed: np.uint64 | None,
) -> tuple[np.ndarray, tuple[_Tables, np.ndarray, int]]:
    labels = select_best_clusters(sum_score_terms(terms), log_prior)
    if len(unlabelled := np.flatnonzero(old_labels < 0)):  # they need a neighbour with a label
        labelled_weight = sum(
            degrees[unlabelled] * product[unlabelled].sum(axis=1)
            for product, _, degrees in terms.values()
        )
        labels[unlabelled[labelled_weight == 0]] = -1
    move_count = int(np.count_nonzero(labels != old_labels))
    if freeze_seed is not None:
        is_frozen = (
            draw_uniform(freeze_seed, nodes.start, nodes.stop, 1)[:, 0] < constants.FROZEN_FRACTION
        )
        labels = np.where(is_frozen & (old_labels >= 0), old_labels, labels)
    products = {pair: product for pair, (product, _, _) in terms.items()}
    return labels, (*_summarize_labels(products, labels, len(log_prior)), move_count)


def _summarize_labellings(
    nodes: slice, labellings: list[tuple[_Tables, np.ndarray, int]]
) -> tuple[tuple[_Tables, np.ndarray], ...]:
    return tuple(_summarize_labels(*labelling) for labelling in labellings)


def _summarize_labels(
    products: _Tables, labels: np.ndarray, cluster_count: int
) -> tuple[_Tables, np.ndarray]:
    tables = sum_features_by_cluster(products, labels, cluster_count)
    return tables, count_cluster_sizes(labels, cluster_count)
