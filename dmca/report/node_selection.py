"""The nodes that the report names: top members, markers, and those of highest degree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmca._types import DomainPair
from dmca.analysis.contributions import TopK
from dmca.analysis.markers import find_markers
from dmca.array.factor import Factor
from dmca.clustering.labels import count_cluster_sizes
from dmca.driver.context import FitContext
from dmca.report.cluster_table import CONFIDENCE_DECIMALS
from dmca.storage.names import NodeNames

_MAX_SELECTED_NODES = 200_000  # of all domains together
_MAX_SELECTED_CHUNKS = 4  # of a domain's names, which bounds the text in memory
_MEMBER_COUNT = 5  # top members per cluster
MARKER_COUNT = 15  # per cluster and matrix
_DEGREE_WEIGHT = 1e-4  # confidence values closer than this are ranked by degree
_NODE_DTYPE = np.dtype([("node", "i8"), ("leaf", "i4"), ("confidence", "f4"), ("degree", "f8")])


class NodeSelection(NamedTuple):
    """The nodes of one domain that the report may name.

    Attributes
    ----------
    top_members : list of list of str
        The names of each cluster's members of highest confidence.
    table : DataFrame
        The `node`, `leaf` and `confidence` of the top members, and then of the other nodes by
        descending degree. Its index holds the node indices.
    leaf_sizes : ndarray
        The node count of each leaf of the hierarchy.
    """

    top_members: list[list[str]]
    table: pd.DataFrame
    leaf_sizes: np.ndarray


@dataclass
class _TopDegrees:
    """The `capacity` records of highest degree. Ties are broken by node index."""

    records: np.ndarray
    capacity: int

    def __post_init__(self) -> None:
        order = np.argsort(-self.records["degree"], kind="stable")
        self.records = self.records.take(order[: self.capacity])

    def __add__(self, later: _TopDegrees) -> _TopDegrees:
        return _TopDegrees(np.concatenate([self.records, later.records]), self.capacity)


def select_nodes(
    context: FitContext,
    labels: Mapping[str, Factor],
    leaves: Mapping[str, Factor],
    confidence: Mapping[str, Factor],
) -> dict[str, NodeSelection]:
    """Select the top members and the nodes of highest degree, in one pass per domain."""
    store, selections, capacity = context.store, {}, _MAX_SELECTED_NODES
    for index, domain in enumerate(sorted(store.sizes, key=store.sizes.__getitem__)):
        names = store.names[domain]
        degrees = [
            (Factor(domain, matrix.degrees[domain]), len(names) / matrix.total)
            for matrix in store.matrices.values()
            if domain in matrix.domains
        ]
        quota = min(capacity // (len(store.sizes) - index), _MAX_SELECTED_CHUNKS * names.chunk_size)
        factors = labels[domain], leaves[domain], confidence[domain]
        counts = labels[domain].width, leaves[domain].width, quota
        members, hubs, leaf_sizes = context.map_blocks(
            domain, _rank_block, *factors, degrees, *counts
        )
        top_members, table = _resolve_names(context, names, members, hubs)
        selections[domain] = NodeSelection(top_members, table, leaf_sizes)
        capacity -= len(hubs.records)
    return {domain: selections[domain] for domain in store.sizes}


def select_markers(
    context: FitContext,
    labels: Mapping[str, Factor],
    cluster_sizes: Mapping[str, np.ndarray],
    known: Mapping[DomainPair, pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """Return the markers of all clusters in every matrix, by ascending `rank`.

    `known` has results of `find_markers`, by the domains of the clusters and of the nodes.
    """
    frames = []
    for matrix in context.store.matrices.values():
        for p, q in dict.fromkeys([matrix.domains, matrix.domains[::-1]]):
            arguments = labels[p], cluster_sizes[p], labels[q], MARKER_COUNT
            frame = (
                known[p, q]
                if known and (p, q) in known
                else find_markers(context, matrix, *arguments)
            )
            frame = frame.map(_round_significant)
            names = _fetch_names(context, context.store.names[q], frame.node.to_numpy(np.int64))
            frames.append(frame.assign(node=names, domain=p, node_domain=q))
    return pd.concat(frames, ignore_index=True).sort_values("rank", kind="stable")


def _round_significant(value: float) -> float:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _rank_block(
    nodes: slice,
    labels: np.ndarray,
    leaves: np.ndarray,
    confidence: np.ndarray,
    scaled_degrees: list[tuple[np.ndarray, float]],
    cluster_count: int,
    leaf_count: int,
    capacity: int,
) -> tuple[TopK, _TopDegrees, np.ndarray]:
    """Rank a block's nodes. A node's degree is the sum over matrices of degree / mean degree."""
    degrees = np.sum([values.astype(np.float64) * scale for values, scale in scaled_degrees], 0)
    records = np.empty(len(labels), _NODE_DTYPE)
    records["node"], records["degree"] = np.arange(nodes.start, nodes.stop), degrees
    records["leaf"], records["confidence"] = leaves, confidence
    members = TopK(np.zeros((cluster_count + 1, _MEMBER_COUNT, 4)))  # the label -1 is the last
    scores = 1 + confidence + _DEGREE_WEIGHT * degrees / (1 + degrees)
    members.insert_records(labels.astype(np.int64), scores, records["node"], leaves, confidence)
    return members, _TopDegrees(records, capacity), count_cluster_sizes(leaves, leaf_count)


def _resolve_names(
    context: FitContext, names: NodeNames, members: TopK, hubs: _TopDegrees
) -> tuple[list[list[str]], pd.DataFrame]:
    ranks, clusters = np.nonzero(members.records[:-1, :, 0].T > 0)
    _, member_nodes, member_leaves, member_confidence = members.records[clusters, ranks].T
    nodes = np.concatenate([member_nodes.astype(np.int64), hubs.records["node"]])
    confidence = np.concatenate([member_confidence, hubs.records["confidence"]])
    node_names = _fetch_names(context, names, nodes)
    top_members: list[list[str]] = [[] for _ in members.records[:-1]]
    for cluster, name in zip(clusters, node_names, strict=False):
        top_members[cluster].append(name)
    columns = {
        "node": pd.Series(node_names, nodes, object),
        "leaf": np.concatenate([member_leaves.astype(np.int32), hubs.records["leaf"]]),
        # Rounding first in float32 gives the digits of clusters.P.tsv.
        "confidence": confidence.astype(np.float32).round(CONFIDENCE_DECIMALS).astype(float),
    }
    table = pd.DataFrame(columns).round({"confidence": CONFIDENCE_DECIMALS})
    return top_members, table[~table.index.duplicated()]


def _fetch_names(context: FitContext, names: NodeNames, nodes: np.ndarray) -> np.ndarray:
    """Return the names of `nodes`. With a cluster, the workers read stored names."""
    cluster = context.executor.cluster
    if cluster is None or names.source_path is None or not cluster.can_read_path(names.source_path):
        return names.take_names(nodes)
    sorted_nodes, inverse = np.unique(nodes, return_inverse=True)
    parts = np.array_split(sorted_nodes, cluster.thread_count)
    calls = [(NodeNames.take_names, names, part) for part in parts]
    return np.concatenate(cluster.map_calls("names", calls, 1))[inverse]
