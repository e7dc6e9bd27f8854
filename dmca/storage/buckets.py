"""An external bucket sort of entries, with one bucket for each row block."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dmca.kernels.tiling import ENTRY_DTYPE, sort_by_row_block
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.partition import ROW_BLOCK_ENTRIES

MAX_SORT_ENTRIES = 2 * ROW_BLOCK_ENTRIES  # that one task converts to CSR at once
_MAX_BUFFERED_ENTRIES = 2**22


def merge_directions(forward: Any, backward: Any) -> Any:
    """Return max(0, A, B) + min(0, A, B) for two dense or two sparse arrays. NaN counts as 0."""
    if not sparse.issparse(forward):
        return np.fmax(np.fmax(forward, backward), 0) + np.fmin(np.fmin(forward, backward), 0)
    if min(forward.data.min(initial=0), backward.data.min(initial=0)) >= 0:
        return forward.maximum(backward)
    return forward.maximum(backward).maximum(0) + forward.minimum(backward).minimum(0)


def _select_maxima(records: np.ndarray) -> np.ndarray:
    """Return one record for each position, with its values merged as by `merge_directions`."""
    keys = records["row"].astype(np.int64) << 32 | records["column"]
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    maxima = records[order[starts]]
    values = records["value"][order]
    extremes = np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)
    maxima["value"] = merge_directions(*extremes)
    return maxima


class EntryBuckets(ABC):
    """The entries of a matrix by row block, unsorted within a block and with duplicates.

    Parameters
    ----------
    shape : tuple of int
        Shape of the matrix.
    block_size : int
        Number of rows in a block.
    counts : numpy.ndarray
        Number of entries in each block.

    Attributes
    ----------
    reduces_by_maximum : bool
        Whether `read_block` reduces duplicates to their maximum and not to their sum.
    """

    reduces_by_maximum = False

    def __init__(self, shape: tuple[int, int], block_size: int, counts: np.ndarray) -> None:
        self.shape, self.block_size, self.counts = shape, block_size, counts

    @abstractmethod
    def iter_records(self, block_index: int) -> Iterator[np.ndarray]:
        """Yield a block's entries as arrays of ENTRY_DTYPE, at most MAX_SORT_ENTRIES at a time."""

    def count_row_entries(self, block_index: int) -> np.ndarray:
        """Return the number of entries in each row of a block."""
        counts, first_row = np.zeros(self.block_size, np.int64), block_index * self.block_size
        for records in self.iter_records(block_index):
            counts += np.bincount(records["row"] - first_row, minlength=self.block_size)
        return counts

    def read_block(self, block_index: int, rows: slice) -> sparse.csr_array:
        """Return a block with duplicates reduced, and with only the rows at the offsets `rows`."""
        first_row = block_index * self.block_size
        shape = min(self.block_size, self.shape[0] - first_row), self.shape[1]
        block = None
        for records in self.iter_records(block_index):
            if rows.stop - rows.start < shape[0]:
                offsets = records["row"] - first_row
                records = records[(offsets >= rows.start) & (offsets < rows.stop)]
            if self.reduces_by_maximum:
                records = _select_maxima(records)
            indices = records["row"] - first_row, records["column"]
            part = sparse.csr_array((records["value"], indices), shape=shape)
            if block is not None:
                part = merge_directions(block, part) if self.reduces_by_maximum else block + part
            block = part
        return sparse.csr_array(shape) if block is None else block


class BucketSorter(EntryBuckets):
    """Buckets that one process fills, in memory or, beyond a limit, in scratch files."""

    def __init__(self, shape: tuple[int, int], block_size: int, scratch: ScratchDirectory) -> None:
        super().__init__(shape, block_size, np.zeros(ceil(shape[0] / block_size), np.int64))
        self._scratch = scratch
        self._buffers: list[list[np.ndarray]] = [[] for _ in self.counts]
        self._buffered_count = 0
        self._path_prefix: str | None = None

    def add_entries(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        records, offsets = sort_by_row_block(
            rows, columns, values, self.block_size, len(self.counts)
        )
        self.counts += np.diff(offsets)
        for index in np.flatnonzero(np.diff(offsets)):
            self._buffers[index].append(records[offsets[index] : offsets[index + 1]])
        self._buffered_count += len(records)
        if self._buffered_count > _MAX_BUFFERED_ENTRIES:
            self._flush_buffers()

    def finish_writing(self) -> None:
        """Prepare for reading, after the last call of `add_entries`."""
        if self._path_prefix is not None:
            self._flush_buffers()

    def iter_records(self, block_index: int) -> Iterator[np.ndarray]:
        path = Path(f"{self._path_prefix}-{block_index}")
        if self._path_prefix is not None and path.exists():
            with path.open("rb") as stream:
                while len(records := np.fromfile(stream, ENTRY_DTYPE, MAX_SORT_ENTRIES)):
                    yield records
        elif self._buffers[block_index]:
            yield np.concatenate(self._buffers[block_index])

    def _flush_buffers(self) -> None:
        self._path_prefix = self._path_prefix or self._scratch.allocate_url()
        for block_index, buffer in enumerate(self._buffers):
            if buffer:
                with open(f"{self._path_prefix}-{block_index}", "ab") as stream:
                    stream.writelines(records.data for records in buffer)
                buffer.clear()
        self._buffered_count = 0
