"""Sorted runs of names and edges in scratch files: the first phase of a distributed import."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dmca.data.name_table import NameTable, estimate_table_bytes, sort_names
from dmca.io.matrices import TEXT, Edges
from dmca.storage.array_file import ArrayFile, iter_segment_ranges
from dmca.storage.names import NodeNames, search_chunk_size
from dmca.storage.sorting import find_lossless_dtype
from dmca.storage.sources import EntryBatch

_SAMPLE_SIZE = 64  # names of each run, from which the key ranges are chosen
_BYTES_PER_EDGE = 24


@dataclass(frozen=True)
class NameFile:
    """Names as two scratch files, which hold the buffers of an Arrow string array."""

    offsets: ArrayFile
    text: ArrayFile

    @classmethod
    def write_names(cls, directory_url: str, names: pa.Array) -> NameFile:
        _, offset_buffer, text_buffer = names.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(names) + 1, 8 * names.offset)
        text = np.frombuffer(text_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
        return cls(*(ArrayFile.write_array(directory_url, a) for a in (offsets - offsets[0], text)))

    def __len__(self) -> int:
        return self.offsets.length - 1

    def read_range(self, start: int, stop: int) -> pa.Array:
        offsets = self.offsets.read_range(start, stop + 1)
        text = self.text.read_range(offsets[0], offsets[-1])
        buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(text)]
        return pa.Array.from_buffers(TEXT, stop - start, buffers)


class ConcatenatedNames:
    """The names of several files, end to end."""

    def __init__(self, files: Sequence[NameFile]) -> None:
        self._files = list(files)
        self._name_offsets = np.cumsum([0, *map(len, files)])
        self._text_offsets = np.cumsum([0, *(file.text.length for file in files)])
        self.name_count, self.text_bytes = int(self._name_offsets[-1]), int(self._text_offsets[-1])

    def read_range(self, start: int, stop: int) -> pa.Array:
        ranges = iter_segment_ranges(self._name_offsets, start, stop)
        parts = [self._files[index].read_range(first, last) for index, first, last in ranges]
        return pa.concat_arrays([pa.array([], TEXT), *parts])

    def to_node_names(self) -> NodeNames:
        """Return a view that workers can read too."""
        chunk_size = search_chunk_size(self.name_count, self._read_text_offsets)
        source_path = self._files[0].offsets.url
        return NodeNames(self.name_count, self._read_objects, chunk_size, source_path=source_path)

    def _read_objects(self, start: int, stop: int) -> np.ndarray:
        return self.read_range(start, stop).to_numpy(zero_copy_only=False)

    def _read_text_offsets(self, indices: np.ndarray) -> np.ndarray:
        file_indices = np.searchsorted(self._name_offsets[:-1], indices, "right") - 1
        positions = indices - self._name_offsets[file_indices]
        offsets = [
            self._files[file_index].offsets.read_range(position, position + 1)[0]
            for file_index, position in zip(file_indices, positions, strict=True)
        ]
        return self._text_offsets[file_indices] + offsets


@dataclass(frozen=True)
class NameRun:
    """Distinct names of one domain in one input, sorted by their UTF-8 bytes.

    Attributes
    ----------
    names : NameFile
        The names.
    sample : list of str
        A uniform sample of them.
    fixed_ids : ArrayFile, optional
        The node id of each name, if they are fixed nodes.
    """

    names: NameFile
    sample: list[str] = field(compare=False)
    fixed_ids: ArrayFile | None = None

    @property
    def merge_bytes(self) -> int:
        """The memory that merging these names takes."""
        return estimate_table_bytes(len(self.names), 2 * self.names.text.length)


class EdgeRun(NamedTuple):
    """Consecutive edges, whose endpoints are indices into the name run of each axis."""

    name_runs: tuple[NameRun, NameRun]  # the same run twice for a network
    rows: ArrayFile
    columns: ArrayFile
    weights: ArrayFile


def write_name_run(
    directory_url: str, names: pa.Array, first_id: int | None = None
) -> tuple[NameRun, np.ndarray]:
    """Sort and write distinct `names`, and return the run and each name's index in it.

    With `first_id`, the names are fixed nodes with consecutive ids from `first_id`.
    """
    sorted_names, ranks = sort_names(names)
    # Regular samples of similar runs would coincide. The node ids do not depend on the sample.
    sample = sorted_names.take(np.random.default_rng().integers(len(names), size=_SAMPLE_SIZE))
    id_file = None
    if first_id is not None:
        fixed_ids = np.empty_like(ranks)
        fixed_ids[ranks] = np.arange(first_id, first_id + len(names))
        id_file = ArrayFile.write_array(directory_url, fixed_ids)
    name_file = NameFile.write_names(directory_url, sorted_names)
    return NameRun(name_file, sample.to_pylist(), id_file), ranks


def write_edge_runs(
    directory_url: str, is_network: bool, max_run_bytes: int, batches: Iterable[Edges]
) -> list[EdgeRun]:
    """Write `batches` in order, as runs that each take about `max_run_bytes` of memory to sort."""
    runs, writer = [], _EdgeRunWriter(is_network)
    for batch in batches:
        writer.add_edges(batch)
        if writer.estimate_bytes() >= max_run_bytes:
            runs.append(writer.write_run(directory_url))
            writer = _EdgeRunWriter(is_network)
    if writer.edge_count:
        runs.append(writer.write_run(directory_url))
    return runs


class _EdgeRunWriter:
    def __init__(self, is_network: bool) -> None:
        self._tables = [NameTable() for _ in range(1 if is_network else 2)]
        self._batches: list[EntryBatch] = []
        self.edge_count = 0

    def add_edges(self, edges: Edges) -> None:
        rows = self._tables[0].add_names(edges.rows)
        columns = self._tables[-1].add_names(edges.columns)
        weights = edges.weights.astype(find_lossless_dtype(edges.weights), copy=False)
        self._batches.append(EntryBatch(rows, columns, weights))
        self.edge_count += len(weights)

    def estimate_bytes(self) -> int:
        table_bytes = (estimate_table_bytes(len(each), each.text_bytes) for each in self._tables)
        return _BYTES_PER_EDGE * self.edge_count + sum(table_bytes)

    def write_run(self, directory_url: str) -> EdgeRun:
        written = [write_name_run(directory_url, table.names) for table in self._tables]
        (row_run, row_ranks), (column_run, column_ranks) = written[0], written[-1]
        rows, columns, weights = zip(*self._batches, strict=True)
        return EdgeRun(
            (row_run, column_run),
            ArrayFile.write_array(directory_url, row_ranks[np.concatenate(rows)]),
            ArrayFile.write_array(directory_url, column_ranks[np.concatenate(columns)]),
            ArrayFile.write_array(directory_url, np.concatenate(weights)),
        )
