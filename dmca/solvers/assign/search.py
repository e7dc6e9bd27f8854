"""The search for a partition with known numbers of clusters: restarts, sweeps and merges."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dmca.array.factor import Factor
from dmca.clustering import constants
from dmca.clustering.agglomeration import aggregate_block_sums, merge_clusters
from dmca.clustering.anchors import cluster_rows
from dmca.clustering.block_model import (
    Partition,
    build_partition,
    build_partitions,
    compute_partition_objective,
    compute_relative_gain,
    refine_partition,
)
from dmca.clustering.embedding import is_separated
from dmca.clustering.initialization import (
    embed_for_counts,
    initialize_labels_from_factors,
    initialize_random_labels,
)
from dmca.clustering.kmeans import cluster_rows_by_kmeans
from dmca.clustering.labels import relabel_clusters, split_largest_clusters
from dmca.clustering.preprocessing import ScaledGraph
from dmca.clustering.types import Classifier, Settings
from dmca.driver.context import ConvergenceResult, FitContext
from dmca.kernels.random import derive_seed
from dmca.solvers.assign.matrix_weights import MatrixWeights
from dmca.solvers.assign.spectral import cluster_embedding

_OBJECTIVE_TOLERANCE = 1e-5  # relative
_RESTART_SEED_STEP = 1_000_003
_MAX_SPLITTING_ROUNDS = 8  # each can double the number of clusters that have members


class SearchResult(NamedTuple):
    """A candidate partition."""

    partition: Partition
    convergence: ConvergenceResult
    diagnostics: dict[str, Any]  # entries of `chosen_`
    classifiers: dict[str, Classifier]  # of the domains whose labels no sweep assigned
    embeddings: dict[str, Factor] | None = None


class EmbeddingInit(NamedTuple):
    """The clusters of a spectral embedding, and a finer k-means partition of the same rows."""

    coarse: SearchResult
    fine: Partition
    relative_gain: float
    is_separated: bool  # whether the spectrum has a gap after the leading vectors


def search_partition(
    context: FitContext,
    graph: ScaledGraph,
    counts: Mapping[str, int],
    weights: MatrixWeights,
    settings: Settings,
) -> SearchResult:
    """Return the partition with the highest objective over `settings.n_init` restarts."""
    search = _PartitionSearch(context, graph, counts, weights, settings)
    if isinstance(settings.init, dict):
        partition = context.run_stage("start", search.convert_factors, settings.init)
        return search.run_sweeps(partition, settings.seed)
    run_restart = search.run_random if settings.init == "random" else search.run_spectral
    results = (
        context.run_stage("attempt", run_restart, settings.seed + _RESTART_SEED_STEP * index)
        for index in range(settings.n_init or 1)
    )
    return max(results, key=search.compute_objective)


def run_sweeps(
    context: FitContext,
    graph: ScaledGraph,
    partition: Partition,
    weights: MatrixWeights,
    settings: Settings,
    seed: int,
) -> SearchResult:
    """Run sweeps from `partition` until they converge."""
    partition, convergence = refine_partition(
        context, graph, partition, weights.matrices, seed=seed, **settings.stopping_options
    )
    return SearchResult(partition, convergence, {}, {})


@dataclass(frozen=True)
class _PartitionSearch:
    context: FitContext
    graph: ScaledGraph
    counts: Mapping[str, int]
    weights: MatrixWeights
    settings: Settings

    @property
    def _weighted_domains(self) -> list[str]:
        """The domains that sweeps update."""
        return self.graph.drop_zero_weight_matrices(self.weights.matrices).domains

    def compute_objective(self, result: SearchResult) -> float:
        return compute_partition_objective(result.partition, self.weights.matrices)

    def convert_factors(self, factors: Mapping[str, Factor]) -> Partition:
        labels = initialize_labels_from_factors(self.context, self.graph, factors)
        return build_partition(self.context, self.graph, labels)

    def run_random(self, seed: int) -> SearchResult:
        """Refine random labels, and refill emptied clusters while that raises the objective."""
        context, graph = self.context, self.graph
        labels = initialize_random_labels(context, graph, self.counts, seed)
        partition = context.run_stage("start", build_partition, context, graph, labels)
        best = self.run_sweeps(partition, seed)
        for _ in range(_MAX_SPLITTING_ROUNDS):
            if all(best.partition.sizes[p].all() for p in self._weighted_domains):
                break
            seed += 1
            partition = context.run_stage("splitting", self._split_clusters, best.partition, seed)
            candidate = self.run_sweeps(partition, seed)
            if self.compute_objective(candidate) <= self.compute_objective(best):
                break
            best = candidate
        return best

    def run_spectral(self, seed: int) -> SearchResult:
        """Refine the clusters of an embedding and, if that may be better, its merged fine ones."""
        init = self.context.run_stage("start", self._cluster_embedding, seed)
        diagnostics = {"detail": init.relative_gain, "swept": False}
        if init.relative_gain > constants.MAX_RELATIVE_GAIN:
            return init.coarse._replace(diagnostics=diagnostics)
        best = self._try_merged_start(init, self.run_sweeps(init.coarse.partition, seed), seed)
        return init.coarse._replace(
            partition=best.partition,
            convergence=best.convergence,
            diagnostics=diagnostics | {"swept": True},
        )

    def _try_merged_start(self, init: EmbeddingInit, best: SearchResult, seed: int) -> SearchResult:
        """Return the better of `best` and the refined merges of the fine clusters."""
        is_unambiguous = init.is_separated or best.convergence.n_iter == 1
        # An emptied cluster suggests that the start has missed a rare one.
        is_complete = all(best.partition.sizes[p].all() for p in self._weighted_domains)
        if is_unambiguous and is_complete and not self._is_merging_better(init):
            return best
        merged = self.context.run_stage("merging", self._merge_fine_clusters, init.fine, seed)
        return max(best, self.run_sweeps(merged, seed), key=self.compute_objective)

    def run_sweeps(self, partition: Partition, seed: int) -> SearchResult:
        return run_sweeps(self.context, self.graph, partition, self.weights, self.settings, seed)

    def _split_clusters(self, partition: Partition, seed: int) -> Partition:
        labels = {
            p: split_largest_clusters(self.context, factor, partition.sizes[p], seed)
            for p, factor in partition.labels.items()
        }
        return build_partition(self.context, self.graph, labels)

    def _cluster_embedding(self, seed: int) -> EmbeddingInit:
        """Cluster an embedding at two levels, and finish the domains that no sweep updates."""
        context, graph, weights, counts = self.context, self.graph, self.weights, self.counts
        min_width = constants.SMOOTHING_WIDTH if any(weights.smoothing.values()) else 0
        embedding = embed_for_counts(
            context,
            graph,
            counts,
            weights.matrices,
            seed,
            min_width,
            **self.settings.stopping_options,
        )
        rough = cluster_rows(
            context, embedding.rows, {p: counts[p] for p in graph.domains}, seed, is_rough=True
        )
        coarse_labels = {p: labels for p, (labels, _) in rough.items()}
        fine_labels = coarse_labels | {
            p: self._overcluster(embedding.rows[p], seed) for p in self._weighted_domains
        }
        coarse, fine = build_partitions(context, graph, [coarse_labels, fine_labels])
        relative_gain = compute_relative_gain(
            coarse, fine, weights.matrices, constants.START_GAIN_RATIO
        )
        refined_domains = (
            [] if relative_gain > constants.MAX_RELATIVE_GAIN else self._weighted_domains
        )
        final_counts = {p: counts[p] for p in graph.domains if p not in refined_domains}
        final = cluster_embedding(context, graph, weights, embedding, final_counts, seed)
        if final.labels:
            coarse = build_partition(context, graph, coarse_labels | final.labels)
        rows = embedding.rows | final.rows
        result = SearchResult(coarse, embedding.convergence, {}, final.classifiers, rows)
        has_gap = is_separated(embedding.states, max(*counts.values(), 2) - 1)
        return EmbeddingInit(result, fine, relative_gain, has_gap)

    def _overcluster(self, rows: Factor, seed: int) -> Factor:
        count = self.counts[rows.domain]
        fine_count = min(max(4 * count, 16), count + 256)
        key = derive_seed(seed, "k-means", rows.domain)
        return cluster_rows_by_kmeans(self.context, rows, fine_count, key)

    def _compute_label_maps(self, fine: Partition) -> dict[str, np.ndarray]:
        """Merge the clusters of `fine` greedily down to `counts`, in one task."""
        return self.context.executor.call_function(
            merge_clusters, fine.tables, fine.sizes, self.weights.matrices, self.counts
        )

    def _is_merging_better(self, init: EmbeddingInit) -> bool:
        """Return whether greedy merging of the fine clusters has the higher objective."""
        fine, coarse_objective = init.fine, self.compute_objective(init.coarse)
        label_maps = self._compute_label_maps(fine)
        merged = Partition({}, *aggregate_block_sums(fine.tables, fine.sizes, label_maps))
        gain = compute_partition_objective(merged, self.weights.matrices) - coarse_objective
        return gain > _OBJECTIVE_TOLERANCE * abs(coarse_objective)

    def _merge_fine_clusters(self, fine: Partition, seed: int) -> Partition:
        """Merge by the block model's objective, which keeps small clusters that Ward's loses."""
        context, graph = self.context, self.graph
        partition, _ = refine_partition(
            context, graph, fine, self.weights.matrices, seed=seed, max_iter=constants.FINE_SWEEPS
        )
        label_maps = self._compute_label_maps(partition)
        labels = {
            p: relabel_clusters(context, partition.labels[p], label_map, self.counts[p])
            for p, label_map in label_maps.items()
        }
        return build_partition(context, graph, labels)
