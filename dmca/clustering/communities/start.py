"""The communities of a link's sample, as a partition from which sweeps can start."""

import numpy as np
from scipy import sparse

from dmca.array.calls import LazyCall
from dmca.array.factor import OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.clustering import constants
from dmca.clustering.block_model import Partition
from dmca.clustering.block_sums import orient_table
from dmca.clustering.communities.bipartite_graph import BipartiteGraph, Labels
from dmca.clustering.communities.detection import detect_communities
from dmca.clustering.communities.link_sample import SampleParts, sample_link
from dmca.clustering.communities.sharded_graph import ShardedGraph
from dmca.clustering.labels import count_cluster_sizes
from dmca.clustering.types import Settings
from dmca.driver.context import FitContext
from dmca.driver.planning import get_sampled_link

type _Members = list[tuple[np.ndarray, np.ndarray]]  # for each side: node indices, and labels


def is_propagation_cheaper(context: FitContext, settings: Settings, width: int) -> bool:
    """Return whether label propagation applies, and an embedding of `width` would cost more.

    `settings` must leave the start to the solver, and ask for as many clusters on either side.
    """
    if (matrix := get_sampled_link(context.store)) is None:
        return False
    counts = set(settings.n_clusters.values())
    is_default = (settings.init, settings.n_init, settings.resolution) == ("spectral", None, 1)
    is_costly = matrix.n_entries * width >= constants.MIN_PROPAGATION_WORK
    return is_default and is_costly and len(counts) == 1 and 1 not in counts


def find_distinct_communities(context: FitContext, settings: Settings) -> Partition | None:
    """Return the communities of a sample of the only link, if they are distinct and as requested.

    Row cluster c and column cluster c form a community. The nodes outside the sample have the
    label -1, and the tables and sizes are those of the sample.
    """
    start = context.run_stage("label propagation", _find_partition, context, settings.seed)
    if start is None or any(
        k not in (None, len(start.sizes[p])) for p, k in settings.n_clusters.items()
    ):
        return None
    return start


def _find_partition(context: FitContext, seed: int) -> Partition | None:
    ((pair, matrix),), executor = context.store.links.items(), context.executor
    parts = sample_link(context, matrix, seed)
    graph = ShardedGraph(executor, LazyCall(_stack_rows, parts))
    sampled_rows = executor.persist_call(_concatenate_indices, parts)
    del parts
    if (communities := detect_communities(graph, seed)) is None:
        return None
    labels, table = communities
    members = executor.persist_call(_list_members, graph.graph, sampled_rows, labels)
    domains = MatrixOperator(matrix).get_stored_orientation()
    partition = Partition({}, {pair: orient_table(table, pair, domains[0])}, {})
    for side, p in enumerate(domains):
        outputs = [OutputSpec("int32", clusters=len(table))]
        partition.labels[p], partition.sizes[p] = context.map_blocks(
            p, _scatter_labels, members, side, len(table), outputs=outputs
        )
    return partition


def _stack_rows(parts: SampleParts) -> sparse.csr_array:
    return sparse.vstack([rows for _, rows in parts], format="csr")


def _concatenate_indices(parts: SampleParts) -> np.ndarray:
    return np.concatenate([indices for indices, _ in parts])


def _list_members(graph: BipartiteGraph, sampled_rows: np.ndarray, labels: Labels) -> _Members:
    """Return the nodes that have an entry in the sample."""
    sides = zip([sampled_rows, np.arange(len(labels[1]))], labels, graph.degrees, strict=True)
    return [(nodes[degrees > 0], each[degrees > 0]) for nodes, each, degrees in sides]


def _scatter_labels(
    nodes: slice, members: _Members, side: int, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's labels, and its number of members in each community."""
    indices, sample_labels = members[side]
    in_block = slice(*np.searchsorted(indices, [nodes.start, nodes.stop]))
    labels = np.full(nodes.stop - nodes.start, -1, np.int32)
    labels[indices[in_block] - nodes.start] = sample_labels[in_block]
    return labels, count_cluster_sizes(labels, k)
