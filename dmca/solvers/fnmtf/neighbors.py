"""Nearest-neighbor graphs by cosine similarity: exact on small links, approximate on large ones."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dmca._types import split_range
from dmca.array.factor import Factor, OutputSpec, PersistedValue
from dmca.array.operator import MatrixOperator
from dmca.clustering.kmeans import assign_nearest_center, find_most_similar
from dmca.driver.context import FitContext
from dmca.kernels.block_sums import sum_rows_by_label
from dmca.kernels.random import derive_seed, draw_uniform
from dmca.kernels.top_k import (
    CompressedMatrix,
    NeighborLists,
    insert_dense_neighbors,
    insert_sparse_neighbors,
)
from dmca.solvers.fnmtf import contraction
from dmca.solvers.fnmtf.axes import AxisData, FNMTFParams

type EmbeddingGetter = Callable[[], dict[str, Factor]]

# The multiplications of an exact search. The published algorithm depends more on its graph.
_MAX_EXACT_WORK, _MAX_PUBLISHED_EXACT_WORK = 2**27, 2**32
_MAX_CANDIDATES = 2**18  # a larger domain is sampled, which keeps the time linear
_MEAN_CELL_SIZE, _MAX_CELL_SIZE, _PROBE_COUNT = 256, 1024, 4
_TRAINING_POINTS_PER_CELL, _LLOYD_ITERATIONS = 32, 2
_QUERY_BATCH_SIZE = 2048


class NearestNeighbors(NamedTuple):
    """Two n x k factors, sorted by descending cosine. Unused positions have the index -1."""

    indices: Factor
    cosines: Factor


class _InvertedIndex(NamedTuple):
    """Candidates sorted by k-means cell. Cell c has the range `offsets[c]` to `offsets[c + 1]`."""

    centers: np.ndarray
    offsets: np.ndarray
    nodes: np.ndarray
    points: np.ndarray


def build_neighbor_graph(
    context: FitContext,
    axis: AxisData,
    get_embedding: EmbeddingGetter,
    params: FNMTFParams,
    seed: int,
) -> MatrixOperator | None:
    """Return the symmetric nearest-neighbor graph of `axis`, or None if it has no edge."""
    neighbors = context.run_stage(
        "neighbours", _find_neighbors, context, axis, get_embedding, params, seed
    )
    if not context.map_blocks(axis.domain, _count_edges_block, neighbors.cosines):
        return None
    list_edges = partial(_list_edges, affinity=params.affinity)
    max_edge_count = context.sizes[axis.domain] * neighbors.indices.width
    return MatrixOperator(context.build_network(list_edges, list(neighbors), max_edge_count))


def find_exact_neighbors(
    context: FitContext, domain: str, rows: PersistedValue, count: int
) -> NearestNeighbors:
    """Search the `rows` of a sparse array. Rows that share no column are never neighbors."""
    unit_rows = context.executor.persist_call(_normalize_rows, rows)
    return _map_search(context, domain, _search_exact_block, count, unit_rows)


def find_approximate_neighbors(
    context: FitContext, embedding: Factor, count: int, seed: int
) -> NearestNeighbors:
    """Search the unit rows of `embedding`, within the `_PROBE_COUNT` nearest cells of each."""
    domain = embedding.domain
    fraction = _MAX_CANDIDATES / context.sizes[domain]
    operands = embedding, fraction, derive_seed(seed, "candidates", domain)
    sample = context.map_blocks(domain, _sample_block, *operands, persist_summary=True)
    index = context.executor.persist_call(_build_index, sample)
    del sample
    return _map_search(context, domain, _search_index_block, count, embedding, index)


def _find_neighbors(
    context: FitContext,
    axis: AxisData,
    get_embedding: EmbeddingGetter,
    params: FNMTFParams,
    seed: int,
) -> NearestNeighbors:
    count = max(min(params.n_neighbors, context.sizes[axis.domain] - 1), 1)
    if axis.link.matrix.n_entries <= contraction.MAX_IN_MEMORY_ENTRIES:
        rows = contraction.load_matrix(context, axis.link)
        if axis.domain != axis.link.domains[0]:
            rows = context.executor.persist_call(np.transpose, rows)
        max_work = _MAX_PUBLISHED_EXACT_WORK if params.published else _MAX_EXACT_WORK
        if context.executor.call_function(_count_multiplications, rows) <= max_work:
            return find_exact_neighbors(context, axis.domain, rows, count)
    return find_approximate_neighbors(context, get_embedding()[axis.domain], count, seed)


def _map_search(
    context: FitContext,
    domain: str,
    block_function: Callable[..., tuple[np.ndarray, np.ndarray, None]],
    count: int,
    *operands: Factor | PersistedValue,
) -> NearestNeighbors:
    outputs = [OutputSpec("int32", count), OutputSpec("float32", count)]
    *factors, _ = context.map_blocks(domain, block_function, count, *operands, outputs=outputs)
    return NearestNeighbors(*factors)


def _count_edges_block(nodes: slice, cosines: np.ndarray) -> int:
    return int(np.count_nonzero(cosines))


def _list_edges(
    nodes: slice, indices: np.ndarray, cosines: np.ndarray, affinity: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows, columns and weights: 1, or the heat kernel exp(−‖x − y‖²) of unit rows."""
    rows, ranks = np.nonzero(indices >= 0)
    cosines = cosines[rows, ranks]
    weights = np.exp(2 * cosines - 2) if affinity == "heat" else np.ones_like(cosines)
    return rows + nodes.start, indices[rows, ranks], weights


def _allocate_lists(row_count: int, count: int) -> NeighborLists:
    return np.full((row_count, count), -1, np.int32), np.zeros((row_count, count), np.float32)


def _count_multiplications(rows: sparse.sparray) -> float:
    return float(np.square(rows.count_nonzero(axis=0), dtype=float).sum())


def _normalize_rows(rows: sparse.sparray) -> list[CompressedMatrix]:
    """Return the matrix with unit rows in CSR and in CSC format."""
    norms = np.sqrt(rows.power(2).sum(axis=1))
    unit_rows = sparse.diags_array(1 / np.where(norms > 0, norms, 1)) @ rows
    return [(m.indptr, m.indices, m.data) for m in (unit_rows.tocsr(), unit_rows.tocsc())]


def _search_exact_block(
    nodes: slice, count: int, unit_rows: list[CompressedMatrix]
) -> tuple[np.ndarray, np.ndarray, None]:
    neighbors = _allocate_lists(nodes.stop - nodes.start, count)
    insert_sparse_neighbors(*unit_rows, nodes.start, neighbors)
    return *neighbors, None


def _sample_block(
    nodes: slice, points: np.ndarray, fraction: float, seed: np.uint64
) -> tuple[list[np.ndarray], ...]:
    """Return the indices, the random sort keys and the points of the block's candidates."""
    keys = draw_uniform(seed, nodes.start, nodes.stop, 1)[:, 0]
    rows = np.flatnonzero(keys <= fraction)
    return [(rows + nodes.start).astype(np.int32)], [keys[rows]], [points[rows]]


def _build_index(sample: tuple[list[np.ndarray], ...]) -> _InvertedIndex:
    """Cluster the non-zero candidates by spherical k-means."""
    nodes, keys, points = map(np.concatenate, sample)
    shuffled = np.argsort(keys, kind="stable")
    shuffled = shuffled[np.count_nonzero(points, axis=1)[shuffled] > 0]
    cell_count = len(shuffled) // _MEAN_CELL_SIZE + 1
    training_points = points[shuffled[: _TRAINING_POINTS_PER_CELL * cell_count]]
    centers = training_points[:cell_count]
    for _ in range(_LLOYD_ITERATIONS):  # they balance the sizes of the cells
        cells = assign_nearest_center(training_points, centers)
        sums = sum_rows_by_label(training_points, cells, cell_count).astype(np.float32)
        centers = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9)
    cells = find_most_similar(points, centers, 1, 0)[0][shuffled, 0]
    order = np.argsort(cells, kind="stable")
    offsets, members = np.searchsorted(cells[order], np.arange(cell_count + 1)), shuffled[order]
    return _InvertedIndex(centers, offsets, nodes[members], points[members])


def _search_index_block(
    nodes: slice, count: int, points: np.ndarray, index: _InvertedIndex
) -> tuple[np.ndarray, np.ndarray, None]:
    neighbors = _allocate_lists(len(points), count)
    probes = find_most_similar(points, index.centers, _PROBE_COUNT, 0)[0].ravel()
    order = np.argsort(probes, kind="stable")
    starts = np.searchsorted(probes[order], np.arange(len(index.centers)))
    for cell, queries in enumerate(np.split(order // _PROBE_COUNT, starts)[1:]):
        # An oversized cell holds identical points, of which any subset is equally near.
        first = index.offsets[cell]
        members = slice(first, min(index.offsets[cell + 1], first + _MAX_CELL_SIZE))
        for batch in split_range(len(queries), _QUERY_BATCH_SIZE):
            rows = queries[batch]
            cosines = points[rows] @ index.points[members].T
            insert_dense_neighbors(cosines, rows, nodes.start, index.nodes[members], neighbors)
    return *neighbors, None
