"""Operations on labels: sizes, relabelling, empty clusters and the canonical order.

The label -1 marks a node that is in no cluster. Every operation preserves it.
"""

from dataclasses import replace

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec, get_output_spec
from dmca.clustering.summaries import Minimum, SmallestRows
from dmca.clustering.types import Classifier, ClusterDetails, Solution
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed, draw_uniform


def count_cluster_sizes(labels: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return the number of `labels` that equal each of 0, ..., `cluster_count` - 1."""
    sizes = np.zeros(cluster_count + 1, np.int64)
    np.add.at(sizes, labels, 1)  # unlike bincount, it makes no int64 copy of the labels
    return sizes[:-1]


def compute_cluster_sizes(context: FitContext, labels: Factor) -> np.ndarray:
    """Return the number of nodes in each cluster of a one-hot factor, in one pass."""
    return context.map_blocks(labels.domain, _count_block, labels, labels.width)


def map_labels(labels: np.ndarray, label_map: np.ndarray) -> np.ndarray:
    """Return `label_map[labels]` as int32."""
    return np.append(label_map, -1).astype(np.int32)[labels]


def relabel_clusters(
    context: FitContext, labels: Factor, label_map: np.ndarray, cluster_count: int | None = None
) -> Factor:
    """Return the one-hot factor in which cluster c has become `label_map[c]`.

    It has `cluster_count` columns, by default as many as `label_map` needs.
    """
    outputs = [OutputSpec("int32", clusters=cluster_count or int(label_map.max()) + 1)]
    return context.map_blocks(labels.domain, _relabel_block, label_map, labels, outputs=outputs)[0]


def permute_clusters(
    context: FitContext,
    labels: dict[str, Factor],
    details: dict[str, ClusterDetails],
    label_maps: dict[str, np.ndarray],
) -> tuple[dict[str, Factor], dict[str, ClusterDetails]]:
    """Return `labels`, and the `details` whose leaves they are, renumbered by `label_maps`."""
    labels, details = dict(labels), dict(details)
    for p, label_map in label_maps.items():
        factors = [labels[p], *([details[p].top_clusters] if p in details else [])]
        specs = (get_output_spec(each.array, each.clusters) for each in factors)
        outputs = [replace(spec, is_final=p in details) for spec in specs]
        labels[p], *others = context.map_blocks(
            p, _relabel_block, label_map, *factors, outputs=outputs
        )
        if p in details:
            details[p] = replace(details[p], top_clusters=others[0], leaves=labels[p])
    return labels, details


def split_largest_clusters(
    context: FitContext, labels: Factor, sizes: np.ndarray, seed: int
) -> Factor:
    """Fill each empty cluster with a random half of one of the largest clusters."""
    empty_clusters = np.flatnonzero(sizes == 0)
    split_targets = np.arange(len(sizes))
    split_targets[np.argsort(-sizes, kind="stable")[: len(empty_clusters)]] = empty_clusters
    operands = labels, split_targets, derive_seed(seed, "halves", labels.domain)
    outputs = [OutputSpec("int32", clusters=len(sizes))]
    return context.map_blocks(labels.domain, _split_block, *operands, outputs=outputs)[0]


def fill_empty_clusters(
    context: FitContext, labels: Factor, confidence: Factor, sizes: np.ndarray
) -> Factor:
    """Move one node to each empty cluster: the least confident that is not alone in its cluster."""
    # A candidate either fills an empty cluster or is the last of a non-empty one, so k suffice.
    candidates = context.map_blocks(
        labels.domain, _find_lowest_confidence, labels, confidence, len(sizes)
    )
    empty_clusters, remaining_sizes = list(np.flatnonzero(sizes == 0)), sizes.copy()
    moves = []
    for node, cluster in candidates.rows[:, 1:].astype(np.int64):
        if empty_clusters and remaining_sizes[cluster] > 1:
            remaining_sizes[cluster] -= 1
            moves.append((node, empty_clusters.pop()))
    return replace_rows(context, labels, *np.array(moves, np.int64).reshape(-1, 2).T)


def describe_empty_clusters(domain: str, sizes: np.ndarray) -> str:
    """Return the warning for a domain on which `fill_empty_clusters` was called."""
    return (
        f"The data hold only {np.count_nonzero(sizes)} of the {len(sizes)} clusters requested for "
        f"{domain!r}. The others have one node each, or none. Lower n_clusters, "
        'or set it to "auto".'
    )


def replace_rows(
    context: FitContext, factor: Factor, indices: np.ndarray, values: np.ndarray
) -> Factor:
    """Return a copy of `factor` whose rows `indices` are `values`."""
    operands = factor, indices, values
    outputs = [get_output_spec(factor.array, factor.clusters)]
    return context.map_blocks(factor.domain, _replace_block_rows, *operands, outputs=outputs)[0]


def sort_clusters(context: FitContext, solution: Solution) -> Solution:
    """Return `solution` with its clusters ordered by decreasing size, and then by first node."""
    orders = {p: _find_canonical_order(context, labels) for p, labels in solution.labels.items()}
    label_maps = {p: np.argsort(order) for p, order in orders.items()}

    def permute_tables(tables: dict[DomainPair, np.ndarray]) -> dict[DomainPair, np.ndarray]:
        return {(p, q): table[np.ix_(orders[p], orders[q])] for (p, q), table in tables.items()}

    def relabel_classifiers(classifiers: dict[str, Classifier]) -> dict[str, Classifier]:
        return {
            p: replace(classifier, clusters=label_maps[p][classifier.clusters])
            for p, classifier in classifiers.items()
        }

    memberships = {}
    for p, H in (solution.memberships or {}).items():
        outputs = [get_output_spec(H.array)]
        memberships[p], _ = context.map_blocks(p, _permute_columns, H, orders[p], outputs=outputs)
    labels, details = permute_clusters(context, solution.labels, solution.details, label_maps)
    return replace(
        solution,
        labels=labels,
        details=details,
        memberships=memberships or None,
        classifiers=relabel_classifiers(solution.classifiers),
        subgraph_classifiers=relabel_classifiers(solution.subgraph_classifiers),
        tables=permute_tables(solution.tables),
        alignments=permute_tables(solution.alignments),
        directions=permute_tables(solution.directions),
    )


def _find_canonical_order(context: FitContext, labels: Factor) -> np.ndarray:
    sizes, first_nodes = context.map_blocks(labels.domain, _summarize_block, labels, labels.width)
    return np.lexsort((first_nodes.value, -sizes))


def _summarize_block(
    nodes: slice, labels: np.ndarray, cluster_count: int
) -> tuple[np.ndarray, Minimum]:
    """Return each cluster's size and the index of its first node."""
    first_nodes = np.full(cluster_count + 1, np.iinfo(np.int64).max)
    np.minimum.at(first_nodes, labels, np.arange(nodes.start, nodes.stop))
    return count_cluster_sizes(labels, cluster_count), Minimum(first_nodes[:-1])


def _count_block(nodes: slice, labels: np.ndarray, cluster_count: int) -> np.ndarray:
    return count_cluster_sizes(labels, cluster_count)


def _relabel_block(
    nodes: slice, label_map: np.ndarray, *labels: np.ndarray
) -> tuple[np.ndarray | None, ...]:
    return *(map_labels(each, label_map) for each in labels), None


def _split_block(
    nodes: slice, labels: np.ndarray, split_targets: np.ndarray, seed: np.uint64
) -> tuple[np.ndarray, None]:
    is_moved = draw_uniform(seed, nodes.start, nodes.stop, 1)[:, 0] < 0.5
    return np.where(is_moved, map_labels(labels, split_targets), labels), None


def _find_lowest_confidence(
    nodes: slice, labels: np.ndarray, confidence: np.ndarray, limit: int
) -> SmallestRows:
    """Return rows of (confidence, node index, label)."""
    members = np.flatnonzero(labels >= 0)
    members = members[np.argsort(confidence[members], kind="stable")[:limit]]
    rows = np.column_stack([confidence[members], nodes.start + members, labels[members]])
    return SmallestRows(rows, limit)


def _replace_block_rows(
    nodes: slice, block: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, None]:
    is_in_block = (nodes.start <= indices) & (indices < nodes.stop)
    block = block.copy()
    block[indices[is_in_block] - nodes.start] = values[is_in_block]
    return block, None


def _permute_columns(nodes: slice, H: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, None]:
    return H[:, order], None
