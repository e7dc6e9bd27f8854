"""A sample of a network's edges, and sums over their nodes' rows in a link.

The nodes of a sample row share the link's tiles, so a task needs no row of another block.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from dmca._types import split_range
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator, TiledMatrix
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed, draw_uniform_for_pairs
from dmca.storage.matrix import Tile
from dmca.storage.partition import choose_tile_width

_EDGES_PER_NODE = 30  # of a denser network, only this many of the heaviest are sampled
_EDGE_COUNT_RANGE = (4_000, 60_000)
_SAMPLED_ENTRIES = 2**24  # in the link's rows, which sets the number of edges within that range
_BATCH_ENTRIES = 2**16

# (a matrix of profiles for each column of the sample, the link columns' features) -> their sums
SumFunction = Callable[[list[Any], np.ndarray], np.ndarray]


def sample_edge_pairs(
    context: FitContext, network: TiledMatrix, link: MatrixOperator, degrees: Factor, labels: Factor
) -> np.ndarray:
    """Return rows (i, j, k, l): two disjoint edges in one cluster and in the same link tiles."""
    p = labels.domain
    node_count = context.sizes[p]
    span = (
        context.executor.blocks[p][0].stop
        if link.has_row_blocks(p)
        else choose_tile_width(node_count, link.matrix.dense)
    )
    percent = int(np.clip(100 * _EDGES_PER_NODE * node_count / max(network.n_entries, 1), 1, 100))
    edge_count = int(
        np.clip(_SAMPLED_ENTRIES * node_count / link.matrix.n_entries / 2, *_EDGE_COUNT_RANGE)
    )
    block_quota = -(-edge_count // len(context.executor.blocks[p]))
    operator = MatrixOperator(network, dtype=network.dtype)
    operands = (
        operator.select_tiles(labels, degrees),
        labels,
        degrees,
        network.quantiles[100 - percent],
    )
    edges = np.concatenate(context.map_blocks(p, _sample_edges_block, *operands, span, block_quota))
    groups = edges[:, 0] // span * labels.width + context.executor.take_rows(labels, edges[:, 0])
    order = np.argsort(groups, kind="stable")[: len(edges) // 2 * 2].reshape(-1, 2)
    quadruples = edges[order[groups[order[:, 0]] == groups[order[:, 1]]]].reshape(-1, 4)
    return quadruples[np.diff(np.sort(quadruples, axis=1), axis=1).all(axis=1)]


def _sample_edges_block(
    nodes: slice,
    tiles: Iterable[tuple[Tile, np.ndarray, np.ndarray]],
    labels: np.ndarray,
    degrees: np.ndarray,
    min_weight: float,
    span: int,
    quota: int,
) -> list[np.ndarray]:
    """Return up to `quota` random edges, each in one cluster and one range of `span` nodes."""
    edges = np.empty((0, 2), np.int64)
    for tile, minor_labels, minor_degrees in tiles:
        if tile.stop <= nodes.start or tile.start // span > (nodes.stop - 1) // span:
            continue
        selected = np.nonzero(tile.values >= min_weight)
        major, minor = (
            selected
            if tile.major is None or tile.minor is None
            else (tile.major[selected], tile.minor[selected])
        )
        is_eligible = (labels[major] == minor_labels[minor]) & (labels[major] >= 0)
        is_eligible &= (degrees[major] > 0) & (minor_degrees[minor] > 0)
        first, second = (
            major[is_eligible] + np.int64(nodes.start),
            minor[is_eligible] + np.int64(tile.start),
        )
        is_eligible = (first < second) & (first // span == second // span)
        edges = np.concatenate([edges, np.column_stack([first[is_eligible], second[is_eligible]])])
        draws = draw_uniform_for_pairs(derive_seed("leakage"), *np.ascontiguousarray(edges.T))
        edges = edges[np.argsort(draws, kind="stable")[:quota]]
    return [edges]


def sum_over_columns(
    context: FitContext,
    link: MatrixOperator,
    degrees: Factor,
    features: Factor,
    sample: np.ndarray,
    function: SumFunction,
) -> np.ndarray:
    """Sum `function` over the link's tiles, with a row of the result for each row of `sample`.

    `sample` holds nodes of `degrees.domain`. A profile is a node's row of the link over its degree.
    """
    is_major_axis = link.has_row_blocks(degrees.domain)
    major, minor = (degrees, features) if is_major_axis else (features, degrees)
    return context.map_blocks(
        major.domain, _sum_block, link.select_tiles(minor), major, sample, is_major_axis, function
    )


def _sum_block(
    nodes: slice,
    tiles: Iterable[tuple[Tile, np.ndarray]],
    major_values: np.ndarray,
    sample: np.ndarray,
    is_major_axis: bool,
    function: SumFunction,
) -> np.ndarray | float:
    sums = None
    for tile, minor_values in tiles:
        degrees, features = (
            (major_values, minor_values) if is_major_axis else (minor_values, major_values)
        )
        indices = sample - (nodes.start if is_major_axis else tile.start)
        in_tile = np.flatnonzero(((indices >= 0) & (indices < len(degrees))).all(axis=1))
        if not len(in_tile):
            continue
        profiles = _build_profiles(tile, len(major_values), degrees, is_major_axis)
        batch_size = max(_BATCH_ENTRIES * len(degrees) // max(tile.values.size, 1), 1)
        for batch in split_range(len(in_tile), batch_size):
            part = function([profiles[column] for column in indices[in_tile[batch]].T], features)
            sums = np.zeros((len(sample), *part.shape[1:])) if sums is None else sums
            sums[in_tile[batch]] += part
    return 0.0 if sums is None else sums


def _build_profiles(tile: Tile, major_count: int, degrees: np.ndarray, is_major_axis: bool) -> Any:
    """Return the tile as a dense or CSR matrix with a row for each of `degrees`, divided by it."""
    scale = 1 / np.where(degrees > 0, degrees, 1).astype(np.float64)
    if tile.major is None:
        return (
            np.ascontiguousarray(tile.values if is_major_axis else tile.values.T) * scale[:, None]
        )
    values = tile.values * scale[tile.major if is_major_axis else tile.minor]
    entries = sparse.coo_array(
        (values, (tile.major, tile.minor)), (major_count, tile.stop - tile.start)
    )
    return (entries if is_major_axis else entries.T).tocsr()
