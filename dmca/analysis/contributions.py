"""The nodes and edges that contribute most to each association.

Both are ranked by their excess: their weight in the association's block, minus its expectation from
the degrees. The excesses of a cluster's nodes sum to that of the block, B_cd − B_c· B_·d / B_··.
In a real-valued link the expectation is the feature's mean, and the excess is measured in the
direction of the association.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator, Tile
from dmca.clustering.block_sums import orient_table
from dmca.clustering.degrees import create_ones
from dmca.clustering.preprocessing import build_transformed_graph
from dmca.clustering.residuals import build_residual_matrix
from dmca.clustering.types import Solution
from dmca.driver.context import FitContext
from dmca.kernels.top_k import insert_top_records


@dataclass(frozen=True)
class TopK:
    """The k records with the highest positive score in each group. `+` merges two instances.

    Attributes
    ----------
    records : ndarray of shape (groups, k, fields)
        In descending order of the first field, which is the score. Unused records are zero.
    """

    records: np.ndarray

    def insert_records(self, groups: np.ndarray, *fields: np.ndarray) -> None:
        records = np.stack(fields, axis=1, dtype=np.float64)
        insert_top_records(np.ascontiguousarray(groups), records, self.records)

    def __add__(self, other: TopK) -> TopK:
        records = np.concatenate([self.records, other.records], axis=1)
        order = np.argsort(-records[..., :1], axis=1, kind="stable")[:, : self.records.shape[1]]
        return TopK(np.take_along_axis(records, order, axis=1))


def find_top_contributors(
    context: FitContext, solution: Solution, link: DomainPair, pairs: np.ndarray, top: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the `top` nodes of each domain and the `top` edges for each association of `link`.

    Parameters
    ----------
    context : FitContext
        Holds the data of the fit.
    solution : Solution
        The fitted labels, transforms and block sums.
    link : tuple of str
        The domains of the rows and columns.
    pairs : ndarray of shape (m, 2)
        The row and column cluster of each association.
    top : int
        The number of records for each association.

    Returns
    -------
    nodes : dict of str to ndarray of shape (m, top, 3)
        By domain, the records (excess, weight, node).
    edges : ndarray of shape (m, top, 4)
        The records (excess, weight, row, column).
    """
    operator, degrees, total = _build_null_model(context, solution, link)
    signs = (
        np.append(solution.directions[link][*pairs.T], 0) if link in solution.directions else None
    )
    labels, shape = {p: solution.labels[p].drop_products() for p in link}, (len(pairs), top)
    # The index in `pairs` by pair of clusters, or -1. The label -1 selects the last row or column.
    pair_indices = np.full([labels[p].width + 1 for p in link], -1)
    pair_indices[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
    lookups, nodes = {p: orient_table(pair_indices, link, p) for p in link}, {}
    for p, q in link, link[::-1]:
        volumes = context.map_blocks(q, _sum_degrees, degrees[q], labels[q], labels[q].width)
        operands = operator @ labels[q], labels[p], degrees[p], volumes / total, lookups[p]
        nodes[p] = context.map_blocks(p, _find_top_nodes, *operands, signs, shape).records
    major, minor = operator.get_stored_orientation()
    tiles = operator.select_tiles(labels[minor], degrees[minor])
    arguments = tiles, labels[major], degrees[major], total, lookups[major]
    edges = context.map_blocks(major, _find_top_edges, *arguments, signs, shape).records
    return nodes, edges if major == link[0] else edges[..., [0, 1, 3, 2]]


def _build_null_model(
    context: FitContext, solution: Solution, link: DomainPair
) -> tuple[MatrixOperator, dict[str, Factor], float]:
    """Return the link W, and vectors d by domain with a total t, so that E w_ij = d_i d_j / t."""
    if link not in solution.directions:
        graph = build_transformed_graph(context, {link: solution.transforms[link]})
        return graph.operators[link], graph.degrees[link], graph.totals[link]
    matrix = build_residual_matrix(context, link, "auto")
    p, q, weights = matrix.row_domain, matrix.column_domain, matrix.rows.weights
    degrees = {p: weights, q: context.multiply(q, matrix.operator @ create_ones(context, p))}
    return matrix.operator, degrees, matrix.rows.intercept_norm**2


def _sum_degrees(nodes: slice, degrees: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(labels + 1, degrees, count + 1)[1:]


def _find_top_nodes(
    nodes: slice,
    weights: np.ndarray,
    labels: np.ndarray,
    degrees: np.ndarray,
    cluster_fractions: np.ndarray,
    pair_indices: np.ndarray,
    signs: np.ndarray | None,
    shape: tuple[int, int],
) -> TopK:
    """`weights` is W H_q, and `cluster_fractions` is B_·d / B_·· for the clusters d of q."""
    rows, clusters = np.nonzero((pair_indices >= 0)[labels, :-1] & (weights != 0))
    weight, top = weights[rows, clusters], TopK(np.zeros((*shape, 3)))
    excess = weight - degrees[rows] * cluster_fractions[clusters]
    groups = pair_indices[labels[rows], clusters]
    top.insert_records(groups, _orient_values(excess, groups, signs), weight, rows + nodes.start)
    return top


def _find_top_edges(
    nodes: slice,
    tiles: Iterable[tuple[Tile, np.ndarray, np.ndarray]],
    labels: np.ndarray,
    degrees: np.ndarray,
    total: float,
    pair_indices: np.ndarray,
    signs: np.ndarray | None,
    shape: tuple[int, int],
) -> TopK:
    top = TopK(np.zeros((*shape, 4)))
    for tile, minor_labels, minor_degrees in tiles:
        offsets: Any = tile.major, tile.minor
        if tile.major is None:
            offsets = np.indices(tile.values.shape, sparse=True)
        groups = pair_indices[labels[offsets[0]], minor_labels[offsets[1]]]
        # An excess is at most the weight, so lighter entries than the last record are skipped.
        thresholds = np.append(top.records[:, -1, 0], np.inf)[groups]
        is_candidate = _orient_values(tile.values, groups, signs) > thresholds
        major, minor = (
            np.broadcast_to(axis, groups.shape)[is_candidate].astype(np.int64) for axis in offsets
        )
        weight = tile.values[is_candidate]
        excess = weight - degrees[major] * (minor_degrees[minor] / total)
        groups = groups[is_candidate]
        excess = _orient_values(excess, groups, signs)
        top.insert_records(groups, excess, weight, major + nodes.start, minor + tile.start)
    return top


def _orient_values(values: np.ndarray, groups: np.ndarray, signs: np.ndarray | None) -> np.ndarray:
    return values if signs is None else values * signs[groups]
