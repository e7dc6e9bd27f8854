"""Sorting entries into row blocks and tiles, and the checksums and degrees of tiles."""

import numpy as np

from dmca.kernels.jit import compile_kernel

ENTRY_DTYPE = np.dtype([("row", np.int32), ("column", np.int32), ("value", np.float64)])


def split_csr_into_tiles(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, tile_width: int, tile_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Group CSR entries by tile, and return (tile offsets, rows, columns in the tile, values).

    The column `indices` must be sorted within each row.
    """
    offsets = _compute_block_offsets(indices[indptr[0] : indptr[-1]], tile_width, tile_count)
    rows, columns = np.empty(offsets[-1], np.uint16), np.empty(offsets[-1], np.uint16)
    values = np.empty(offsets[-1], data.dtype)
    _scatter_by_tile(indptr, indices, data, tile_width, offsets.copy(), rows, columns, values)
    return offsets, rows, columns, values


def _compute_block_offsets(indices: np.ndarray, block_size: int, block_count: int) -> np.ndarray:
    """Return where each block starts, and the end, if `indices` are sorted by block."""
    counts = np.zeros(block_count + 1, np.int64)
    if block_count == 1:
        counts[1] = len(indices)
    else:
        _count_by_block(indices, block_size, counts[1:])
    return counts.cumsum()


@compile_kernel
def _count_by_block(indices: np.ndarray, block_size: int, counts: np.ndarray) -> None:
    for entry in range(len(indices)):
        counts[np.uint32(indices[entry]) // np.uint32(block_size)] += 1


@compile_kernel
def _scatter_by_tile(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    tile_width: int,
    cursors: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        entry, end = indptr[row], indptr[row + 1]
        while entry < end:
            tile = np.uint32(indices[entry]) // np.uint32(tile_width)
            first_column, cursor = tile * tile_width, cursors[tile]
            while entry < end and indices[entry] < first_column + tile_width:
                rows[cursor], columns[cursor] = row, indices[entry] - first_column
                values[cursor] = data[entry]
                entry += 1
                cursor += 1
            cursors[tile] = cursor


def sort_by_row_block(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, block_size: int, block_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return records of ENTRY_DTYPE, stably sorted by row block, and the offsets of the blocks."""
    rows, columns = (np.require(each, np.int32, ["C", "W"]) for each in (rows, columns))
    values = np.require(values, np.float64, ["C", "W"])
    offsets = _compute_block_offsets(rows, block_size, block_count)
    records = np.empty(len(rows), ENTRY_DTYPE)
    _scatter_by_row_block(rows, columns, values, block_size, offsets.copy(), records)
    return records, offsets


@compile_kernel
def _scatter_by_row_block(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    block_size: int,
    cursors: np.ndarray,
    records: np.ndarray,
) -> None:
    for entry in range(len(rows)):
        block = np.uint32(rows[entry]) // np.uint32(block_size)
        record = records[cursors[block]]
        record.row, record.column, record.value = rows[entry], columns[entry], values[entry]
        cursors[block] += 1


@compile_kernel
def compute_word_checksum(words: np.ndarray) -> np.uint32:
    """Return a position-dependent sum of unsigned `words`, which runs at memory bandwidth."""
    total = np.uint32(0)
    for index in range(len(words)):
        word = np.uint32(words[index])
        mixed = np.uint32(word ^ (word >> np.uint32(15)))
        total = np.uint32(total + np.uint32(mixed * np.uint32(2 * index + 0x9E3779B1)))
    return total


@compile_kernel
def add_sparse_degrees(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    row_degrees: np.ndarray,
    column_degrees: np.ndarray,
) -> float:
    """Add a sparse tile's absolute row and column sums to the degrees; return its squared norm."""
    squares = 0.0
    for entry in range(len(values)):
        value = abs(np.float64(values[entry]))
        row_degrees[rows[entry]] += value
        column_degrees[columns[entry]] += value
        squares += value * value
    return squares


@compile_kernel
def add_dense_degrees(
    values: np.ndarray, row_degrees: np.ndarray, column_degrees: np.ndarray
) -> float:
    """Do the same for a dense tile, in which NaN counts as 0."""
    squares = 0.0
    for row in range(values.shape[0]):
        total = 0.0
        for column in range(values.shape[1]):
            value = abs(np.float64(values[row, column]))
            value = value if value > 0 else np.float64(0)
            total += value
            column_degrees[column] += value
            squares += value * value
        row_degrees[row] += total
    return squares
