"""The choice of each domain's number of clusters.

The gain ratios of an over-clustering's splits fall abruptly to the level of noise if the clusters
are distinct, and that point is their number. If the ratios decay gradually, as with nested topics,
there is no true number, and the clusters are the communities of the embedding.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dmca.clustering import constants
from dmca.clustering.block_model import Partition, build_partition, compute_relative_gain
from dmca.clustering.embedding import Embedding, compute_embedding
from dmca.clustering.labels import relabel_clusters
from dmca.clustering.preprocessing import ScaledGraph
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext
from dmca.solvers.assign.communities import CommunitySolver
from dmca.solvers.assign.matrix_weights import MatrixWeights
from dmca.solvers.assign.overclustering import Curves, Overclusterer
from dmca.solvers.assign.search import SearchResult, run_sweeps
from dmca.solvers.assign.selection_curve import SelectionCurve
from dmca.solvers.assign.spectral import cluster_embedding

_REASONS = {
    "none": "no split saves more than it costs",
    "gap": "one for each contrast that stands clear of the rest",
    "step": "further splits are no better than those of noise",
    "communities": "splits fade gradually, so these are the communities of the embedding",
}

type _Counts = dict[str, int | None]  # None stands for the number of communities


class ClusterCountSelection(NamedTuple):
    """The number of clusters of every domain, with JSON diagnostics and notes."""

    counts: dict[str, int]
    diagnostics: dict[str, Any]  # by domain
    notes: list[str]
    result: SearchResult | None  # if the choice has found clusters in these numbers


class _Survey(NamedTuple):
    embedding: Embedding
    curves: Curves
    rules: dict[str, str]  # by domain, a key of `_REASONS`
    partition: Partition | None  # if a block model with distinct clusters describes the data
    saturated: list[str]  # the domains that may have more clusters than the last level can find


def choose_cluster_counts(
    context: FitContext,
    graph: ScaledGraph,
    weights: MatrixWeights,
    settings: Settings,
    communities: CommunitySolver,
) -> ClusterCountSelection | Solution:
    """Choose the number of clusters of each domain that has None in `settings.n_clusters`.

    If `communities` can replace a wide embedding, its solution is returned instead.
    """
    domains = [p for p, count in settings.n_clusters.items() if count is None]
    survey = _survey_data(context, graph, weights, domains, settings.seed, communities)
    if isinstance(survey, Solution):
        return survey
    embedding, curves, rules, partition, saturated = survey
    selected: _Counts = {
        p: None if rules[p] == "communities" else curves[p].distinct_count for p in rules
    }
    if partition is not None:
        selected = {p: len(sizes) for p, sizes in partition.sizes.items()}
    requested = {
        p: count or _apply_resolution(selected[p], graph.active_counts[p], settings.resolution)
        for p, count in settings.n_clusters.items()
    }
    result = None
    if None in requested.values():
        result = _cluster_without_sweeps(context, graph, requested, weights, settings, embedding)
    elif (
        partition is not None
        and requested == selected
        and "gap" not in rules.values()
        and domains == list(requested)
    ):
        result = run_sweeps(context, graph, partition, weights, settings, settings.seed)
        partition = _drop_empty_clusters(context, graph, result.partition)
        result = SearchResult(partition, result.convergence, {"swept": True}, {}, embedding.rows)
    counts = {p: count for p, count in requested.items() if count is not None}
    if result is not None:
        counts = {p: result.partition.labels[p].width for p in requested}
    notes = [_format_note(p, rules[p], counts[p], p in saturated) for p in domains]
    diagnostics = {p: _build_diagnostics(curves[p], rules[p], counts[p]) for p in domains}
    return ClusterCountSelection(counts, diagnostics, [note for note in notes if note], result)


def _cluster_without_sweeps(
    context: FitContext,
    graph: ScaledGraph,
    counts: Mapping[str, int | None],
    weights: MatrixWeights,
    settings: Settings,
    embedding: Embedding,
) -> SearchResult:
    """Let `embedding` converge, and cluster it. A count of None gives a domain's communities."""
    width = next(iter(embedding.rows.values())).width
    embedding = compute_embedding(
        context,
        graph,
        weights.matrices,
        width,
        settings.seed,
        leading_count=width // 4,
        initial_states=embedding.states,
        **settings.stopping_options,
    )
    final = cluster_embedding(
        context, graph, weights, embedding, counts, settings.seed, settings.resolution
    )
    partition = build_partition(context, graph, final.labels)
    return SearchResult(
        partition, embedding.convergence, {"swept": False}, final.classifiers, final.rows
    )


def _survey_data(
    context: FitContext,
    graph: ScaledGraph,
    weights: MatrixWeights,
    domains: list[str],
    seed: int,
    communities: CommunitySolver,
) -> _Survey | Solution:
    """Over-cluster at rising levels until one has room for the clusters of `domains`."""
    overclusterer = Overclusterer(context, graph, weights.matrices, seed)
    for width, cluster_count, capacity in constants.OVERCLUSTERING_LEVELS:
        if solution := communities.replace_embedding(width):
            return solution
        embedding = compute_embedding(
            context, graph, weights.matrices, width, seed, max_iter=constants.SURVEY_EMBEDDING_STEPS
        )
        unswept, fine = context.run_stage(
            "over-clustering", overclusterer.cluster_embedding, embedding.rows, cluster_count
        )
        curves = overclusterer.compute_curves(fine)
        saturated = [
            p
            for p in domains
            if graph.active_counts[p] > cluster_count and curves[p].is_flat(capacity)
        ]
        if not saturated:
            break
    rules = _select_rules(graph, curves, math.inf if saturated else capacity)
    if "step" in rules.values() and "communities" not in rules.values():
        partition = overclusterer.merge_and_refine(fine, curves)
        # Sweeps can abandon the embedding's clusters for those of a few heavy nodes.
        gain = compute_relative_gain(
            partition, unswept, weights.matrices, constants.UNSWEPT_GAIN_RATIO
        )
        if gain <= constants.MAX_RELATIVE_GAIN:
            return _Survey(embedding, curves, rules, partition, saturated)
    rules = {p: "communities" if rule == "step" else rule for p, rule in rules.items()}
    return _Survey(embedding, curves, rules, None, saturated)


def _select_rules(graph: ScaledGraph, curves: Curves, capacity: float) -> dict[str, str]:
    """Return a key of `_REASONS` for each domain.

    Any curve can end in a step, so only one below `capacity` counts. If all neighbours of a domain
    have a step, it has distinct clusters too.
    """
    has_step = {p: curve.step is not None and curve.step < capacity for p, curve in curves.items()}
    rules = {}
    for p, curve in curves.items():
        neighbors = [graph.get_other_domain(pair, p) for pair in curve.pairs]
        if curve.supported_count == 1:
            rules[p] = "none" if curve.distinct_count == 1 else "gap"
        else:
            is_distinct = has_step[p] or all(has_step[q] for q in neighbors)
            rules[p] = "step" if is_distinct else "communities"
    return rules


def _drop_empty_clusters(
    context: FitContext, graph: ScaledGraph, partition: Partition
) -> Partition:
    if all(sizes.all() for sizes in partition.sizes.values()):
        return partition
    labels = {
        p: relabel_clusters(context, partition.labels[p], (np.cumsum(sizes > 0) - 1).clip(0))
        for p, sizes in partition.sizes.items()
    }
    return build_partition(context, graph, labels)


def _apply_resolution(count: int | None, node_count: int, resolution: float) -> int | None:
    """Scale a number of distinct clusters as the number of communities scales, by a square root."""
    if count is None or count == 1:
        return count
    return min(max(round(count * resolution**0.5), 2), node_count)


def _build_diagnostics(curve: SelectionCurve, rule: str, count: int) -> dict[str, Any]:
    return {
        "chosen": count,
        "rule": rule,
        "reason": _REASONS[rule],
        "k": list(range(1, len(curve.scores) + 1)),
        "score": curve.scores.round(1).tolist(),
        "contrast": [1.0, *curve.correlations.round(3).tolist()],
    }


def _format_note(p: str, rule: str, count: int, is_saturated: bool) -> str | None:
    if count == 1:
        return f"No structure was found in {p!r}, so it has one cluster."
    if rule == "gap":
        return f"The clusters of {p!r} are faint: expect many nodes to be in the wrong one."
    if is_saturated:
        return f"There may be more than {count} clusters in {p!r}. Give a number to go further."
    if rule == "communities":
        return (
            f"No number of clusters of {p!r} stands out sharply, so {count} is one choice among "
            "several. The hierarchy has others, and a larger resolution gives more clusters."
        )
    return None
