"""Conversion of named matrices and edge lists to sources whose nodes have integer ids."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from dmca._types import MB, DomainPair
from dmca.data.dense_alignment import align_dense_array, collect_measurements, needs_dense_tiles
from dmca.data.distributed_index import DistributedEdges, DistributedIndex
from dmca.data.name_table import estimate_table_bytes
from dmca.data.node_index import NodeIndex
from dmca.data.run_merge import WorkerPool
from dmca.errors import InputError
from dmca.io.matrices import EdgeList, NamedMatrix
from dmca.io.prefetch import prefetch_batches
from dmca.resources.memory import PROCESS_BYTES, format_size, require_memory
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.build import MAX_SPARSE_DENSITY
from dmca.storage.names import NodeNames
from dmca.storage.sorting import find_lossless_dtype
from dmca.storage.sources import ArraySource, EntryBatch, EntrySource

_MAX_BUFFERED_EDGES = 2**20  # further edges are spilled to a scratch file
_UNCHECKED_TABLE_BYTES = 32 * MB

type AxisIds = np.ndarray | None  # provisional ids; None for 0, 1, 2, ...


class IndexedInputs(NamedTuple):
    """The names of each domain by node id, the matrices over these ids, and the import's notes."""

    names: dict[str, NodeNames]
    sources: dict[DomainPair, ArraySource | EntrySource]
    notes: list[str]


def index_nodes(
    matrices: Mapping[DomainPair, NamedMatrix | EdgeList],
    specified_names: Mapping[str, pa.Array],
    budget: int,
    scratch: ScratchDirectory,
    names_origin: str = "names=",
    pool: WorkerPool | None = None,
) -> IndexedInputs:
    """Join the inputs by node name. Each edge list is read once.

    Parameters
    ----------
    matrices : mapping of (str, str) to NamedMatrix or EdgeList
        The inputs by their row and column domains.
    specified_names : mapping of str to pyarrow.Array
        By domain, names that come first and that also name the axes without names.
    budget : int
        The memory budget of this process, in bytes.
    scratch : ScratchDirectory
        Receives large edge lists. It must outlive the sources.
    names_origin : str
        How messages refer to `specified_names`.
    pool : WorkerPool, optional
        Reads the edge lists that have partitions, and merges the names of their domains.
    """
    reserve_memory = _create_memory_check(budget)
    indexes = {domain: NodeIndex(domain, reserve_memory) for pair in matrices for domain in pair}
    for domain, names in specified_names.items():
        indexes[domain].add_axis(names_origin, len(names), names, is_specified=True)
    axis_indexes = {pair: [indexes[domain] for domain in pair] for pair in matrices}
    axis_ids = {
        pair: _add_axes(matrix, axis_indexes[pair])
        for pair, matrix in matrices.items()
        if isinstance(matrix, NamedMatrix)
    }
    for index in indexes.values():
        index.check_axis_sizes()
    node_names, edge_buffers = _read_edge_lists(matrices, indexes, scratch, pool)
    result = IndexedInputs(node_names, {}, [])
    for pair, matrix in matrices.items():
        shape = len(result.names[pair[0]]), len(result.names[pair[1]])
        if isinstance(matrix, EdgeList):
            source = edge_buffers[pair].create_source(shape)
            source = replace(source, reduces_by_maximum=matrix.reduces_by_maximum)
            result.sources[pair] = (
                source
                if pair[0] == pair[1]
                else collect_measurements(source, matrix.rule, True, scratch)
            )
            result.notes.extend(matrix.notes)
        else:
            result.sources[pair] = _align_matrix(
                matrix, axis_ids[pair], axis_indexes[pair], shape, scratch
            )
            result.notes.extend([f"{matrix.display_name}: {matrix.note}."] if matrix.note else [])
    result.notes.extend(note for index in indexes.values() for note in index.notes)
    pa.default_memory_pool().release_unused()
    return result


def should_use_workers(matrix: NamedMatrix | EdgeList) -> bool:
    """Return whether `matrix` is an edge list that a cluster's workers should read."""
    partitions = matrix.partitions if isinstance(matrix, EdgeList) else None
    return partitions is not None and partitions.should_use_workers()


def _read_edge_lists(
    matrices: Mapping[DomainPair, NamedMatrix | EdgeList],
    indexes: dict[str, NodeIndex],
    scratch: ScratchDirectory,
    pool: WorkerPool | None,
) -> tuple[dict[str, NodeNames], dict[DomainPair, _EdgeBuffer | DistributedEdges]]:
    """Read each edge list, and then assign the node ids. Returns the names and the edges."""
    distributed = {p: DistributedIndex(index, pool) for p, index in indexes.items()} if pool else {}
    buffers: dict[DomainPair, _EdgeBuffer | DistributedEdges] = {}
    for pair, edges in matrices.items():
        if not isinstance(edges, EdgeList):
            continue
        if pool and edges.partitions and should_use_workers(edges):
            axis_indexes = [distributed[domain] for domain in pair]
            buffers[pair] = DistributedEdges(
                edges.display_name, edges.partitions, axis_indexes, pool
            )
        else:
            buffers[pair] = _EdgeBuffer(edges, [indexes[domain] for domain in pair], scratch)
        if not buffers[pair].edge_count:
            notes = " ".join(edges.notes)
            raise InputError(f"{edges.display_name} is empty: it has no edges. {notes}")
    return {p: index.assign_ids() for p, index in (distributed or indexes).items()}, buffers


def _create_memory_check(budget: int) -> Callable[[str, int, int], None]:
    """Return a callback that raises an error once all name tables together exceed `budget`."""
    table_bytes: dict[str, int] = {}

    def reserve_memory(domain: str, name_count: int, text_bytes: int) -> None:
        table_bytes[domain] = estimate_table_bytes(name_count, text_bytes)
        if (total_bytes := sum(table_bytes.values())) > _UNCHECKED_TABLE_BYTES:
            rate = format_size(table_bytes[domain] / name_count * 10**6)
            job = f"index the first {name_count:,} nodes of {domain} ({rate} per further million)"
            require_memory(budget, PROCESS_BYTES + total_bytes, job)

    return reserve_memory


def _add_axes(matrix: NamedMatrix, indexes: list[NodeIndex]) -> list[AxisIds]:
    if 0 in matrix.shape:
        raise InputError(f"{matrix.display_name} is empty: its shape is {matrix.shape}.")
    display_names = [matrix.display_name] * 2
    if indexes[0] is indexes[1]:
        if any(names is None for names in matrix.axes) and matrix.shape[0] != matrix.shape[1]:
            raise InputError(
                f"{matrix.display_name} has the shape {matrix.shape}, and a network must be "
                "square. If it joins two kinds of nodes, give it as a link."
            )
        display_names[1] = f"the columns of {matrix.display_name}"
    axes = zip(indexes, display_names, matrix.shape, matrix.axes, strict=True)
    return [index.add_axis(display_name, size, names) for index, display_name, size, names in axes]


def _align_matrix(
    matrix: NamedMatrix,
    axis_ids: list[AxisIds],
    indexes: list[NodeIndex],
    shape: tuple[int, int],
    scratch: ScratchDirectory,
) -> ArraySource | EntrySource:
    """Return the matrix itself if its axes equal its domains, or else its cells by node id."""
    if isinstance(matrix.array, EntrySource) and matrix.rule.is_table:
        source = collect_measurements(matrix.array, matrix.rule, False, scratch)
        matrix = replace(matrix, array=source.array if isinstance(source, ArraySource) else source)
    array, is_in_order = matrix.array, all(ids is None for ids in axis_ids)
    if matrix.shape == shape and is_in_order:
        if isinstance(array, EntrySource):
            return array
        if matrix.scratch and not isinstance(array, np.ndarray):  # a large table from a file
            entries = matrix.stream_entries()
            is_sparse = entries.n_entries < MAX_SPARSE_DENSITY * shape[0] * shape[1]
            if is_sparse and not needs_dense_tiles(matrix):
                return entries
        if not (sparse.issparse(array) and needs_dense_tiles(matrix)):
            return ArraySource(matrix.display_name, array)
    elif is_in_order and not needs_dense_tiles(matrix):  # the domains have further nodes
        return replace(matrix.stream_entries(), display_name=matrix.display_name, shape=shape)
    row_ids, column_ids = (
        np.arange(size) if ids is None else index.get_node_ids(ids)
        for ids, index, size in zip(axis_ids, indexes, matrix.shape, strict=True)
    )
    if is_in_order or needs_dense_tiles(matrix):
        aligned = align_dense_array(array, [row_ids, column_ids], shape, scratch)
        return ArraySource(matrix.display_name, aligned)
    entries = matrix.stream_entries()
    batches = (EntryBatch(row_ids[i], column_ids[j], values) for i, j, values in entries.batches)
    return EntrySource(matrix.display_name, shape, entries.n_entries, batches)


class _EdgeBuffer:
    """Reads an edge list, and keeps it by provisional id until both domains are finalized."""

    def __init__(self, edges: EdgeList, indexes: list[NodeIndex], scratch: ScratchDirectory):
        self._display_name, self._indexes, self._scratch = edges.display_name, indexes, scratch
        self._buffered_batches: list[EntryBatch] = []
        self._spill_path = ""
        self.edge_count = self._spilled_batch_count = 0
        for rows, columns, weights in prefetch_batches(edges.batches):
            if not len(weights):
                continue
            row_ids = indexes[0].add_names(edges.display_name, rows)
            column_ids = indexes[1].add_names(edges.display_name, columns)
            weights = weights.astype(find_lossless_dtype(weights), copy=False)
            self._append_batch(EntryBatch(row_ids, column_ids, weights))

    def create_source(self, shape: tuple[int, int]) -> EntrySource:
        """Return the edges by node id."""
        row_index, column_index = self._indexes
        batches = (
            EntryBatch(row_index.get_node_ids(rows), column_index.get_node_ids(columns), weights)
            for rows, columns, weights in self._iter_batches()
        )
        return EntrySource(self._display_name, shape, self.edge_count, prefetch_batches(batches))

    def _append_batch(self, batch: EntryBatch) -> None:
        self.edge_count += len(batch.rows)
        if self.edge_count <= _MAX_BUFFERED_EDGES:
            self._buffered_batches.append(batch)
            return
        self._spill_path = self._spill_path or self._scratch.allocate_url()
        with open(self._spill_path, "ab") as stream:
            for array in batch:
                np.save(stream, array)
        self._spilled_batch_count += 1

    def _iter_batches(self) -> Iterator[EntryBatch]:
        yield from self._buffered_batches
        if self._spill_path:
            with open(self._spill_path, "rb") as stream:
                for _ in range(self._spilled_batch_count):
                    yield EntryBatch(*(np.load(stream) for _ in EntryBatch._fields))
