"""Fine partitions for the choice of the numbers of clusters, with their block sums in nats."""

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering import constants
from dmca.clustering.agglomeration import merge_clusters
from dmca.clustering.block_model import (
    Partition,
    build_partition,
    compute_information,
    compute_partition_objective,
    refine_partition,
)
from dmca.clustering.block_sums import (
    BlockSums,
    assign_degree_strata,
    compute_block_sums,
    compute_expected_weights,
)
from dmca.clustering.kmeans import cluster_rows_by_kmeans
from dmca.clustering.labels import relabel_clusters
from dmca.clustering.null_model import find_peak_blocks
from dmca.clustering.preprocessing import ScaledGraph, Weights
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed
from dmca.solvers.assign.selection_curve import (
    SelectionCurve,
    WeightedTables,
    compute_selection_curves,
)

type Curves = dict[str, SelectionCurve]


class Overclusterer:
    """Builds, merges and scores the fine partitions of one graph."""

    def __init__(
        self, context: FitContext, graph: ScaledGraph, weights: Weights, seed: int
    ) -> None:
        self._context, self._graph, self._weights, self._seed = context, graph, weights, seed
        self._stratum_sums = context.run_stage("strata", _sum_by_degree_strata, context, graph)

    def cluster_embedding(
        self, rows: dict[str, Factor], cluster_count: int
    ) -> tuple[Partition, Partition]:
        """Return the k-means clusters of each domain's `rows`, before and after a few sweeps."""
        labels = {p: self._run_kmeans(rows[p], cluster_count) for p in rows}
        unswept = build_partition(self._context, self._graph, labels)
        return unswept, self._run_sweeps(unswept)

    def compute_curves(self, fine: Partition) -> Curves:
        """Return the curves of `fine`, without the matrices that degree explains."""
        call_function, tables = (
            self._context.executor.call_function,
            self._build_weighted_tables(fine),
        )
        curves = call_function(compute_selection_curves, tables)
        counts = {p: max(each.supported_count, each.eigengap_count) for p, each in curves.items()}
        merged = tables.merge_clusters(call_function(merge_clusters, *tables, counts))
        if excluded := [m for m in merged.tables if self._is_explained_by_degree(m, merged)]:
            tables = tables._replace(weights=tables.weights | dict.fromkeys(excluded, 0.0))
            curves = call_function(compute_selection_curves, tables)
        return curves

    def merge_and_refine(self, fine: Partition, curves: Curves) -> Partition:
        """Merge `fine` to the counts of `curves`, repeat from new fine clusters, keep the better.

        The second over-clustering can find small clusters that the first has missed, but can also
        lose some.
        """
        run_stage = self._context.run_stage
        first = run_stage("merging", self._merge_clusters, fine, curves)
        fine = run_stage("merging", self._cluster_profiles, first.labels)
        second = run_stage("merging", self._merge_clusters, fine, self.compute_curves(fine))
        return max(first, second, key=self._score_partition)

    def _cluster_profiles(self, labels: dict[str, Factor]) -> Partition:
        """Return refined k-means clusters of the nodes' weights to the clusters in `labels`.

        Unlike an embedding of fixed width, these profiles have no dimensions of pure noise.
        """
        graph, fine_labels = self._graph, {}
        for p, factor in labels.items():
            terms = [
                (graph.operators[pair] @ labels[graph.get_other_domain(pair, p)], weight)
                for pair, weight in graph.get_effective_weights(p, self._weights).items()
            ]
            outputs = [OutputSpec(width=sum(product.factor.width for product, _ in terms))]
            rows, _ = self._context.map_blocks(p, _compute_profiles, terms, outputs=outputs)
            fine_labels[p] = self._run_kmeans(rows, 3 * factor.width + 4)
        return self._refine_labels(fine_labels)

    def _refine_labels(self, labels: dict[str, Factor]) -> Partition:
        return self._run_sweeps(build_partition(self._context, self._graph, labels))

    def _run_sweeps(self, partition: Partition) -> Partition:
        arguments = self._context, self._graph, partition, self._weights
        return refine_partition(*arguments, seed=self._seed, max_iter=constants.FINE_SWEEPS)[0]

    def _merge_clusters(self, fine: Partition, curves: Curves) -> Partition:
        counts = {p: _count_clusters(curves, p) for p in curves}
        tables = self._build_weighted_tables(fine)
        label_maps = self._context.executor.call_function(merge_clusters, *tables, counts)
        return self._refine_labels(
            {p: relabel_clusters(self._context, fine.labels[p], label_maps[p]) for p in label_maps}
        )

    def _build_weighted_tables(self, partition: Partition) -> WeightedTables:
        """Weight each matrix by its inverse dispersion, which expresses information in nats."""
        weights = {
            pair: min(self._weights[pair], 1.0) / self._estimate_dispersion(pair)
            for pair in partition.tables
        }
        return WeightedTables(partition.tables, partition.sizes, weights)

    def _score_partition(self, partition: Partition) -> float:
        """Return information minus description length, the criterion of greedy merging."""
        weights = self._build_weighted_tables(partition).weights
        ranks = {p: np.count_nonzero(sizes) - 1 for p, sizes in partition.sizes.items()}
        free_cells = sum(ranks[p] * ranks[q] / (1 + (p == q)) for p, q in weights if weights[p, q])
        return compute_partition_objective(partition, weights) - free_cells

    def _is_explained_by_degree(self, pair: DomainPair, merged: WeightedTables) -> bool:
        """Return whether a table shows only the saturation of hubs, as skewed noise does."""
        table = merged.tables[pair]
        stratum_information = compute_information(self._stratum_sums[pair].weights)
        if stratum_information <= constants.MIN_STRATUM_INFORMATION * compute_information(table):
            return False
        excess = np.maximum(table - compute_expected_weights(table), 0)
        is_peak = find_peak_blocks(table, np.outer(*(merged.sizes[p] for p in pair)))
        return (
            min(table.shape) > 1
            and excess[is_peak].sum() < constants.MAX_PEAK_EXCESS * excess.sum()
        )

    def _estimate_dispersion(self, pair: DomainPair) -> float:
        """Return the variance of the weights over their mean, which is 1 for Poisson counts."""
        zero_fraction = 1 - self._graph.operators[pair].matrix.density
        return self._stratum_sums[pair].dispersion * max(
            zero_fraction, constants.MIN_VARIANCE_FRACTION
        )

    def _run_kmeans(self, rows: Factor, cluster_count: int) -> Factor:
        seed = derive_seed(self._seed, "survey", rows.domain)
        return cluster_rows_by_kmeans(self._context, rows, cluster_count, seed)


def _count_clusters(curves: Curves, p: str) -> int:
    """Return the count at the step of `p`, or that of all splits that pay if they are not misfit.

    Clusters that differ only in the proportions of their edges come after the step. So do the
    splits that a misfit of the model causes, but those appear at both ends of a matrix.
    """
    neighbors = [curves[pair[1 - pair.index(p)]] for pair in curves[p].pairs]
    if curves[p].supported_count > 1 and all(q.step == q.supported_count for q in neighbors):
        return curves[p].supported_count
    return curves[p].distinct_count


def _sum_by_degree_strata(context: FitContext, graph: ScaledGraph) -> dict[DomainPair, BlockSums]:
    sums = {}
    for pair, operator in graph.operators.items():
        strata = {p: assign_degree_strata(context, d) for p, d in graph.degrees[pair].items()}
        [sums[pair]] = compute_block_sums(context, (operator, strata))
    return sums


def _compute_profiles(
    nodes: slice, terms: list[tuple[np.ndarray, float]]
) -> tuple[np.ndarray, None]:
    """Return the square roots of each row's proportions, which stabilises their variance."""
    rows = np.hstack([weight * product for product, weight in terms])
    return np.sqrt(rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-30)), None
