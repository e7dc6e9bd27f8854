"""Reads and writes the tiles of one orientation of a matrix. See docs/reference/store-format.md."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from dmca.kernels.tiling import compute_word_checksum
from dmca.resources.filesystem import remove_path
from dmca.storage.arrays import (
    METADATA_FILE,
    StoredArray,
    create_array,
    create_group,
    report_corruption,
)
from dmca.storage.chunks import read_dense_chunk, read_sparse_entries
from dmca.storage.matrix import RowBlock, Tile
from dmca.storage.partition import ROW_BLOCK_ENTRIES, choose_tile_width

# The columns of a tile index. START and STOP delimit a tile's minor nodes, and FIRST and LAST its
# entries within the row block.
INDEX_WIDTH = 6
BLOCK, START, STOP, FIRST, LAST, CHECKSUM = range(INDEX_WIDTH)
# The field of Tile that each zarr array holds, in the order of the fields.
_TILE_FIELDS = {"values": "values", "near": "major", "far": "minor"}
_PROVISIONAL_ROW_LENGTH = 2**44
_MIN_CHUNK_ENTRIES, _MAX_CHUNK_ENTRIES = 2**10, 2**18


def compute_tile_checksum(tile: Tile) -> int:
    """Return the checksum that the tile index records."""
    words = np.ascontiguousarray(tile.values).reshape(-1).view(np.uint32)
    checksum = compute_word_checksum(words)
    if tile.major is not None:
        checksum += 3 * compute_word_checksum(tile.major) + 5 * compute_word_checksum(tile.minor)
    return int(checksum)


@dataclass(frozen=True)
class StoredRowBlock:
    """A row block in zarr, whose tiles are verified as they are read."""

    matrix_name: str
    arrays: dict[str, StoredArray]
    nodes: slice
    tile_index: np.ndarray  # only this block's rows

    @property
    def n_entries(self) -> int:
        return int((self.tile_index[:, LAST] - self.tile_index[:, FIRST]).sum())

    def iter_tiles(self) -> Iterator[Tile]:
        if not len(self.tile_index):
            return
        # Small sparse tiles share chunks, so consecutive ones are read as a batch.
        batch_entries = 1 if self._is_dense else ROW_BLOCK_ENTRIES
        batch_ids = (self.tile_index[:, LAST] - 1) // batch_entries
        for batch in np.split(self.tile_index, np.flatnonzero(np.diff(batch_ids)) + 1):
            with report_corruption(self._describe_tiles(batch), self.arrays["values"].url):
                tiles = self._read_tiles(batch)
                if [compute_tile_checksum(tile) for tile in tiles] != batch[:, CHECKSUM].tolist():
                    raise ValueError("its checksum differs")
            yield from tiles

    def select_columns(self, columns: slice) -> StoredRowBlock:
        starts = self.tile_index[:, START]
        is_selected = (starts >= columns.start) & (starts < columns.stop)
        return replace(self, tile_index=self.tile_index[is_selected])

    @property
    def _is_dense(self) -> bool:
        return len(self.arrays) == 1

    def _read_tiles(self, batch: np.ndarray) -> list[Tile]:
        """Return the tiles of `batch`, which is a range of rows of the tile index."""
        if self._is_dense:
            columns = slice(int(batch[0, START]), int(batch[0, STOP]))
            values = read_dense_chunk(self.arrays["values"], self.nodes, columns)
            return [Tile(columns.start, columns.stop, values)]
        block_index, offset, end = int(batch[0, BLOCK]), int(batch[0, FIRST]), int(batch[-1, LAST])
        fields = []
        for array in self.arrays.values():
            with report_corruption(self._describe_tiles(batch), array.url):
                fields.append(read_sparse_entries(array, block_index, offset, end))
        return [
            Tile(start, stop, *(field[first - offset : last - offset] for field in fields))
            for start, stop, first, last in batch[:, START:CHECKSUM].tolist()
        ]

    def _describe_tiles(self, batch: np.ndarray) -> str:
        block_index, start, stop = batch[0, BLOCK], batch[0, START], batch[-1, STOP]
        return f"{self.matrix_name}, the tile of block {block_index} and columns {start} to {stop}"


class TileWriter:
    """Creates the arrays of one orientation, to which any thread or worker can write row blocks.

    Parameters
    ----------
    url : str
        Location of the new group.
    shape : tuple of int
        The sizes of the major and the minor domain.
    block_size : int
        Number of nodes in a block.
    dtype : str
        Data type of the weights.
    dense : bool
        Whether the tiles are dense.
    entry_count : int
        Approximate number of sparse entries, which decides the chunk size.
    """

    def __init__(
        self,
        url: str,
        shape: tuple[int, int],
        block_size: int,
        dtype: str,
        dense: bool,
        entry_count: int,
    ) -> None:
        self.url, self._block_size, self._is_dense = url, block_size, dense
        create_group(url)
        if dense:
            chunks = block_size, choose_tile_width(shape[1], dense)
            # Compression saves a seventh of the size of real weights, and doubles the read time.
            values = create_array(f"{url}/values", shape, chunks, dtype, compress=False)
            self.arrays = {"values": values}
            return
        block_count = ceil(shape[0] / block_size)
        chunks = 1, min(_MAX_CHUNK_ENTRIES, max(entry_count // block_count, _MIN_CHUNK_ENTRIES))
        shape = block_count, _PROVISIONAL_ROW_LENGTH
        self.arrays = {
            name: create_array(f"{url}/{name}", shape, chunks, field_dtype)
            for name, field_dtype in zip(_TILE_FIELDS, (dtype, "uint16", "uint16"), strict=True)
        }

    def write_block(self, block_index: int, tiles: Iterable[Tile]) -> None:
        """Write all tiles of one row block."""
        if self._is_dense:
            start = block_index * self._block_size
            for tile in tiles:
                nodes = slice(start, start + len(tile.values))
                self.arrays["values"][nodes, tile.start : tile.stop] = tile.values
            return
        buffer: list[Tile] = []
        offset = buffered_count = 0
        for tile in tiles:
            buffer.append(tile)
            buffered_count += len(tile.values)
            if buffered_count >= ROW_BLOCK_ENTRIES:
                self._write_entries(block_index, offset, buffer)
                buffer, offset, buffered_count = [], offset + buffered_count, 0
        if buffer:
            self._write_entries(block_index, offset, buffer)

    def finalize_shape(self, tile_index: np.ndarray) -> None:
        """Shrink sparse arrays to the longest row block. Zarr's `resize` would visit each chunk."""
        if self._is_dense:
            return
        for name, array in self.arrays.items():
            remove_path(f"{self.url}/{name}/{METADATA_FILE}")
            shape = array.shape[0], int(tile_index[:, LAST].max(initial=0))
            create_array(f"{self.url}/{name}", shape, array.chunks, array.dtype)

    def _write_entries(self, block_index: int, offset: int, tiles: list[Tile]) -> None:
        for name, array in self.arrays.items():
            entries = np.concatenate([getattr(tile, _TILE_FIELDS[name]) for tile in tiles])
            array[block_index, offset : offset + len(entries)] = entries


def open_row_blocks(
    url: str, matrix_name: str, blocks: list[slice], tile_index: np.ndarray, dense: bool
) -> list[RowBlock]:
    """Return a row block for each range of nodes in `blocks`. No tile is read."""
    arrays = {
        name: StoredArray(f"{url}/{name}") for name in (["values"] if dense else _TILE_FIELDS)
    }
    boundaries = np.searchsorted(tile_index[:, BLOCK], np.arange(1, len(blocks)))
    return [
        StoredRowBlock(matrix_name, arrays, nodes, rows)
        for nodes, rows in zip(blocks, np.split(tile_index, boundaries), strict=True)
    ]
