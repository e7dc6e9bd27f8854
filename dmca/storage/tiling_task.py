"""The task that splits one row block into tiles, writes them, and computes their statistics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from dmca._types import split_range
from dmca.kernels.tiling import add_dense_degrees, add_sparse_degrees, split_csr_into_tiles
from dmca.storage.arrays import Checksums, SealedArrayWriter, StoredArray
from dmca.storage.buckets import merge_directions
from dmca.storage.matrix import MemoryRowBlock, Tile
from dmca.storage.partition import choose_tile_width
from dmca.storage.sorting import (
    CsrBlockReader,
    InvalidWeightError,
    find_nonfinite_value,
)
from dmca.storage.tile_io import INDEX_WIDTH, TileWriter, compute_tile_checksum
from dmca.storage.values import Entry

_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2  # its multiples do not alias with any row length


class RowBlockStatistics(NamedTuple):
    """The result for one block or, after `add_summaries`, for all. Lists are concatenated."""

    tile_index: list[np.ndarray]
    row_blocks: list[MemoryRowBlock]  # only for a store in memory
    major_degrees: list[np.ndarray]  # only for a store in memory
    degree_checksums: Checksums  # only for a store in zarr
    minor_degrees: np.ndarray | None  # only for a link that is stored along one axis
    sample: list[np.ndarray]  # of the non-zero weights
    n_entries: int
    total: float
    sum_of_squares: float
    diagonal_count: int  # of non-zero weights; only for a network
    negative_count: int
    minima: list[Entry]  # of each block with negative weights; `row` is along the major axis
    major_missing_counts: list[tuple[slice, np.ndarray]]  # for each block with missing cells
    minor_missing_counts: np.ndarray | None


@dataclass(frozen=True)
class TilingTask:
    """Processes the row blocks of one orientation of a matrix.

    Attributes
    ----------
    iter_tiles : callable
        Yields the tiles of a block, given its range of nodes.
    minor_size : int or None
        The size of the minor domain, if its degrees are required.
    sample_rate : float
        The fraction of the weights to sample.
    tile_writer : TileWriter or None
        None if the tiles are kept in memory, or are already in zarr.
    degree_writer : SealedArrayWriter or None
        None for a store in memory, in which case tiles and degrees are returned.
    """

    iter_tiles: Callable[[slice], Iterator[Tile]]
    minor_size: int | None
    sample_rate: float
    tile_writer: TileWriter | None
    degree_writer: SealedArrayWriter | None

    def __call__(self, block_index: int, nodes: slice) -> RowBlockStatistics:
        accumulator = _TileAccumulator(block_index, nodes, self.minor_size, self.sample_rate)
        tiles = map(accumulator.add_tile, self.iter_tiles(nodes))
        row_blocks, degrees, checksums = [], [], {}
        if self.degree_writer is None:
            row_blocks, degrees = [MemoryRowBlock(list(tiles))], [accumulator.major_degrees]
        else:
            if self.tile_writer is not None:
                self.tile_writer.write_block(block_index, tiles)
            for _ in tiles:  # without a writer, they have not been consumed
                pass
            checksums = self.degree_writer.write_chunk(nodes, accumulator.major_degrees)
        missing_counts = accumulator.major_missing_counts
        return RowBlockStatistics(
            tile_index=[np.array(accumulator.index_rows, np.int64).reshape(-1, INDEX_WIDTH)],
            row_blocks=row_blocks,
            major_degrees=degrees,
            degree_checksums=checksums,
            minor_degrees=None if self.minor_size is None else accumulator.minor_degrees,
            sample=[np.concatenate(accumulator.samples)] if accumulator.samples else [],
            n_entries=accumulator.nonzero_count,
            total=float(accumulator.major_degrees.sum()),
            sum_of_squares=sum(accumulator.squared_norms),
            diagonal_count=accumulator.diagonal_count,
            negative_count=accumulator.negative_count,
            minima=sorted(accumulator.minima)[:1],
            major_missing_counts=[(nodes, missing_counts)] if missing_counts.any() else [],
            minor_missing_counts=accumulator.minor_missing_counts,
        )


class _TileAccumulator:
    """Collects the index rows, degrees, norms and sample of a block's tiles."""

    def __init__(
        self, block_index: int, nodes: slice, minor_size: int | None, sample_rate: float
    ) -> None:
        self.major_degrees = np.zeros(nodes.stop - nodes.start)
        # If the minor degrees are not required, all tiles add theirs to one buffer.
        self.minor_degrees = np.zeros(minor_size or 2**16)
        self.index_rows: list[tuple[int, ...]] = []
        self.samples: list[np.ndarray] = []
        self.squared_norms: list[float] = []
        self.minima: list[Entry] = []
        self.major_missing_counts = np.zeros(len(self.major_degrees), np.int32)
        self.minor_missing_counts: np.ndarray | None = None
        self.nonzero_count = self.negative_count = self.diagonal_count = self._offset = 0
        self._first_node = nodes.start
        self._block_index, self._minor_size = block_index, minor_size
        self._sample_rate = sample_rate

    def add_tile(self, tile: Tile) -> Tile:
        """Record the next tile, and return it."""
        degrees = self.major_degrees, self.minor_degrees[tile.start if self._minor_size else 0 :]
        if tile.major is None:
            squared_norm = add_dense_degrees(tile.values, *degrees)
            nonzero_count = int(np.count_nonzero(tile.values != 0))
        else:
            squared_norm = add_sparse_degrees(tile.major, tile.minor, tile.values, *degrees)
            nonzero_count = len(tile.values)
        if not tile.values.min() >= 0:
            nonzero_count -= self._add_missing_cells(tile)
            self._add_negative_values(tile)
        if not self._minor_size:
            self.diagonal_count += _count_diagonal(tile, self._first_node - tile.start)
        self.squared_norms.append(squared_norm)
        self.nonzero_count += nonzero_count
        self.samples.append(_sample_weights(tile.values.ravel(), nonzero_count, self._sample_rate))
        first, self._offset = self._offset, self._offset + tile.values.size
        position = self._block_index, tile.start, tile.stop, first, self._offset
        self.index_rows.append((*position, compute_tile_checksum(tile)))
        return tile

    def _add_missing_cells(self, tile: Tile) -> int:
        """Count the tile's NaN by node, and return their number."""
        if not (is_missing := np.isnan(tile.values)).any():
            return 0
        self.major_missing_counts += np.count_nonzero(is_missing, axis=1)
        if self._minor_size:
            if self.minor_missing_counts is None:
                self.minor_missing_counts = np.zeros(self._minor_size, np.int64)
            self.minor_missing_counts[tile.start : tile.stop] += np.count_nonzero(is_missing, 0)
        return int(np.count_nonzero(is_missing))

    def _add_negative_values(self, tile: Tile) -> None:
        if not (count := int(np.count_nonzero(tile.values < 0))):
            return
        self.negative_count += count
        minimum = np.fmin.reduce(tile.values, axis=None)
        index = int(np.argmax(tile.values == minimum))
        if tile.major is None or tile.minor is None:
            row, column = divmod(index, tile.values.shape[1])
        else:
            row, column = int(tile.major[index]), int(tile.minor[index])
        self.minima.append(Entry(float(minimum), self._first_node + row, tile.start + column))


def _count_diagonal(tile: Tile, offset: int) -> int:
    """Return the number of non-zero weights whose minor offset is their major one plus `offset`."""
    if tile.major is None:
        return int(np.count_nonzero(tile.values.diagonal(offset)))
    if abs(offset) >= 2**16:
        return 0
    return int(np.count_nonzero(tile.major + np.int32(offset) == tile.minor))


def iter_sparse_tiles(reader: CsrBlockReader, minor_size: int, nodes: slice) -> Iterator[Tile]:
    """Yield the non-empty tiles of the block `nodes`."""
    width = choose_tile_width(minor_size, dense=False)
    column_ranges = split_range(minor_size, width)
    for piece in reader.iter_pieces(nodes):
        offsets, major, minor, values = split_csr_into_tiles(
            piece.indptr.astype(np.int64),
            np.require(piece.indices, np.int32, ["C", "W"]),
            np.require(piece.data, reader.dtype, ["C", "W"]),
            width,
            len(column_ranges),
        )
        for index in np.flatnonzero(np.diff(offsets)):
            columns, entries = column_ranges[index], slice(offsets[index], offsets[index + 1])
            yield Tile(columns.start, columns.stop, values[entries], major[entries], minor[entries])


def iter_dense_tiles(
    array: np.ndarray | StoredArray, dtype: str, axis: int, is_symmetric: bool, nodes: slice
) -> Iterator[Tile]:
    """Yield the tiles of the rows `nodes` of `array`, which is the transpose if `axis` is 1."""
    for columns in split_range(array.shape[1], choose_tile_width(array.shape[1], dense=True)):
        values = np.array(array[nodes, columns], dtype, order="C")
        if find_nonfinite_value(values) is not None and (is_infinite := np.isinf(values)).any():
            row, column = divmod(int(is_infinite.argmax()), values.shape[1])
            position = nodes.start + row, columns.start + column
            raise InvalidWeightError(*(position[::-1] if axis else position), values[row, column])
        if is_symmetric:  # an invalid weight of the transpose is detected in its own tile
            values[:] = merge_directions(values, np.asarray(array[columns, nodes].T, dtype))
        yield Tile(columns.start, columns.stop, values)


def _sample_weights(values: np.ndarray, nonzero_count: int, rate: float) -> np.ndarray:
    """Return a deterministic low-discrepancy sample of the `values` other than 0 and NaN."""
    if rate >= 1 or 4 * nonzero_count < len(values):
        values = values[np.abs(values) > 0]
    if rate < 1:
        fractions = np.arange(1, ceil(len(values) * rate) + 1) * _GOLDEN_RATIO_CONJUGATE % 1
        values = values[(fractions * len(values)).astype(np.int64)]
    return values[np.abs(values) > 0]
