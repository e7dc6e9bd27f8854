"""Marker nodes: the nodes of one domain whose values are most specific to a cluster of another."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dmca._types import DomainPair, split_range
from dmca.analysis.contributions import TopK
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import EntryIndexGetter, MatrixOperator, TiledMatrix
from dmca.clustering.block_sums import (
    BlockSums,
    compute_block_sums,
    orient_block_sums,
    select_labelled_tiles,
    sum_block_entries,
)
from dmca.driver.context import FitContext
from dmca.errors import BudgetError

_NODE_FIELDS = ("score", "node", "node_cluster")
_FIELD_COUNT = len(_NODE_FIELDS) + 2  # with two effect sizes
_BATCH_CELLS = 2**15  # bounds the temporary arrays, which take up to 100 bytes a cell
_BOUND_FACTOR = 1.9  # less than 2, for rounding errors
_MIN_RELATIVE_VARIANCE = 1e-12  # of the mean square; below it, a node is constant


@dataclass(frozen=True)
class _ObservedPower:
    """Raises observed values to `exponent`, and replaces missing ones by 0."""

    exponent: int

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter, /) -> np.ndarray:
        return np.where(np.isnan(values), 0, values**self.exponent)


def find_markers(
    context: FitContext,
    matrix: TiledMatrix,
    labels: Factor,
    cluster_sizes: np.ndarray,
    node_labels: Factor,
    count: int,
) -> pd.DataFrame:
    """Return the `count` best markers of each cluster in `labels`, from the unscaled `matrix`.

    With counts, a node's weight to the cluster c is o, and the degrees predict
    e = degree(node) degree(c) / total. Nodes with o > e are ranked by the Poisson log-likelihood
    ratio o log(o / e) − (o − e). With real values or missing cells, nodes are ranked by the z-score
    of the difference between their mean in c and their mean in the other clusters.

    Parameters
    ----------
    context : FitContext
        Holds the data of the fit.
    matrix : TiledMatrix
        A link or a network.
    labels : Factor
        The clusters of one domain of `matrix`.
    cluster_sizes : ndarray of shape (k,)
        Their node counts.
    node_labels : Factor
        The clusters of the other domain, from which the markers come.
    count : int
        The maximum number of markers of a cluster.

    Returns
    -------
    DataFrame
        The `cluster`, the `rank` from 1, the index `node` and its `node_cluster`. Then either
        `fold`, o / e, and `fraction`, o / degree(node); or `mean` and `difference`.
    """
    if matrix.values == "counts" and not matrix.has_missing:
        operands = _get_rank_operands(context, MatrixOperator(matrix), labels, node_labels, count)
        return _tabulate_markers(context.map_blocks(node_labels.domain, _rank_by_weight, *operands))
    counts, *sums = (
        MatrixOperator(matrix, (_ObservedPower(exponent),), "float64") @ labels
        for exponent in range(3)
    )
    moments = [counts if matrix.has_missing else cluster_sizes, *sums]
    top = context.map_blocks(node_labels.domain, _rank_by_mean, moments, node_labels, count)
    return _tabulate_markers(top, ("mean", "difference"))


def find_markers_with_block_sums(
    context: FitContext,
    operator: MatrixOperator,
    groups: Mapping[str, Factor],
    labels: Mapping[str, Factor],
    count: int,
) -> tuple[dict[DomainPair, pd.DataFrame], BlockSums]:
    """Compute the block sums of `operator` by `groups`, and find markers in the same read.

    The markers are those of `find_markers`, by the domains of the clusters and of the nodes. There
    are none unless the matrix is a complete link of float32 counts, and the budget allows both.
    """
    matrix, (p, q) = operator.matrix, operator.get_stored_orientation()
    if (
        p != q
        and matrix.values == "counts"
        and not matrix.has_missing
        and matrix.dtype == "float32"
    ):
        # `operator` transforms the tiles that `weights` has loaded, if both have one `is_cached`.
        weights = MatrixOperator(matrix, is_cached=False)
        tiles = select_labelled_tiles(replace(operator, is_cached=False), groups)
        operands = _get_rank_operands(context, weights, labels[q], labels[p], count)
        output = OutputSpec("int32", clusters=labels[p].width, operators=[weights])
        with suppress(BudgetError):
            major_labels, (major_top, table) = context.map_blocks(
                p, _rank_and_sum, operands, tiles, outputs=[output]
            )
            operands = _get_rank_operands(context, weights, major_labels, labels[q], count)
            minor_top = context.map_blocks(q, _rank_by_weight, *operands)
            markers = {(q, p): _tabulate_markers(major_top), (p, q): _tabulate_markers(minor_top)}
            return markers, orient_block_sums(table, operator)
    return {}, compute_block_sums(context, (operator, groups))[0]


def _get_rank_operands(
    context: FitContext, weights: MatrixOperator, labels: Factor, node_labels: Factor, count: int
) -> tuple:
    """Return the operands of `_rank_by_weight`."""
    degrees, node_degrees = (
        Factor(each.domain, weights.matrix.degrees[each.domain]) for each in (labels, node_labels)
    )
    totals = context.map_blocks(labels.domain, _sum_degrees, labels, degrees, labels.width)
    fractions = (totals[1:] / totals.sum()).astype(np.float32)
    return weights @ labels, node_degrees, fractions, node_labels, count


def _rank_and_sum(
    nodes: slice, operands: tuple, tiles: Any
) -> tuple[np.ndarray, tuple[TopK, np.ndarray]]:
    """Return the block's labels, from which the pass computes W' H, its markers and its sums."""
    *_, labels, _ = operands
    return labels, (_rank_by_weight(nodes, *operands), sum_block_entries(nodes, [tiles])[0])


def _tabulate_markers(top: TopK, effects: tuple[str, str] = ("fold", "fraction")) -> pd.DataFrame:
    clusters, ranks = np.nonzero(top.records[..., 0] > 0)
    table = pd.DataFrame(top.records[clusters, ranks], columns=[*_NODE_FIELDS, *effects])
    table = table.astype({"node": int, "node_cluster": int}).drop(columns="score")
    return table.assign(cluster=clusters, rank=ranks + 1)


def _sum_degrees(
    nodes: slice, labels: np.ndarray, degrees: np.ndarray, cluster_count: int
) -> np.ndarray:
    """Return the total degree of the nodes in no cluster, and then that of each cluster."""
    return np.bincount(labels + 1, degrees, cluster_count + 1)


def _rank_by_weight(
    nodes: slice,
    weights: np.ndarray,
    degrees: np.ndarray,
    fractions: np.ndarray,
    labels: np.ndarray,
    count: int,
) -> TopK:
    top = TopK(np.zeros((len(fractions), count, _FIELD_COUNT)))
    for batch in split_range(len(weights), _BATCH_CELLS // len(fractions) + 1):
        # A score is at most (o − e)² / 2e, so o must exceed e + sqrt(2 e s) to beat the score s.
        margins = np.sqrt(_BOUND_FACTOR * fractions * top.records[:, -1, 0])
        terms = np.column_stack([degrees[batch], np.sqrt(degrees[batch])])
        is_candidate = weights[batch] > terms @ np.stack([fractions, margins])
        rows, clusters = np.divmod(np.flatnonzero(is_candidate), len(fractions))
        rows += batch.start
        observed = weights[rows, clusters].astype(np.float64)
        node_fractions = observed / degrees[rows]
        folds = node_fractions / fractions[clusters]
        scores = observed * (np.log(folds) - 1 + 1 / folds)
        fields = scores, rows + nodes.start, labels[rows], folds, node_fractions
        top.insert_records(clusters, *fields)
    return top


def _rank_by_mean(nodes: slice, moments: list[np.ndarray], labels: np.ndarray, count: int) -> TopK:
    """`moments` holds each node's count, sum and sum of squares of observed cells, by cluster."""
    counts, sums, squares = np.broadcast_arrays(*moments)
    total_counts, total_sums = np.maximum(counts.sum(axis=1), 1), sums.sum(axis=1)
    mean_squares = squares.sum(axis=1) / total_counts
    variances = mean_squares - (total_sums / total_counts) ** 2
    rows = np.flatnonzero(variances > _MIN_RELATIVE_VARIANCE * mean_squares)
    top = TopK(np.zeros((sums.shape[1], count, _FIELD_COUNT)))
    for cluster in range(sums.shape[1]):
        inside, outside = counts[rows, cluster], total_counts[rows] - counts[rows, cluster]
        means = sums[rows, cluster] / np.maximum(inside, 1)
        differences = means - (total_sums[rows] - sums[rows, cluster]) / np.maximum(outside, 1)
        scores = differences * np.sqrt(inside * outside / total_counts[rows] / variances[rows])
        fields = scores, rows + nodes.start, labels[rows], means, differences
        top.insert_records(np.full(len(rows), cluster), *fields)
    return top
