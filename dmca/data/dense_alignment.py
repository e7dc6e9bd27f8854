"""Alignment of a table whose zeros are values, so that an absent node needs missing cells."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from dmca._types import split_range
from dmca.io.dense import MAX_IN_MEMORY_CELLS, stack_row_blocks
from dmca.io.matrices import BATCH_SIZE, NamedMatrix, list_block_slices
from dmca.resources.filesystem import remove_path, require_disk_space
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.array_view import ArrayView
from dmca.storage.buckets import BucketSorter
from dmca.storage.sources import ArraySource, EntrySource
from dmca.storage.values import ValueRule, resembles_measurements

_MAX_BAND_CELLS = 2**23
_MAX_CELLS_PER_ENTRY = 20  # of a sparse matrix that is made dense for its NaN
_SAMPLE_SIZE = 2**16


def needs_dense_tiles(matrix: NamedMatrix) -> bool:
    """Return whether `matrix` is a table with missing cells, or a dense one of real values."""
    array, declared = matrix.array, matrix.rule.values
    if isinstance(array, EntrySource) or not matrix.rule.is_table:
        return False
    if sparse.issparse(array):
        values = array.data if array.format in ("csr", "csc", "coo") else array.tocoo().data
        cell_count = prod(map(int, array.shape))
        if 2 * len(values) <= cell_count:
            is_small = cell_count <= max(MAX_IN_MEMORY_CELLS, _MAX_CELLS_PER_ENTRY * len(values))
            return is_small and bool(np.isnan(values.min(initial=0)))
        blocks: Iterator[np.ndarray] = iter([values])
    else:
        blocks = (np.asarray(array[index]) for index in list_block_slices(array))
    first_block = next(blocks)
    if declared == "real" or (declared is None and _has_measurements(first_block)):
        return True
    return any(not block.min() >= 0 for block in chain([first_block], blocks))


def collect_measurements(
    source: EntrySource, rule: ValueRule, is_edge_list: bool, scratch: ScratchDirectory
) -> ArraySource | EntrySource:
    """Return a dense array if the entries of a link are the cells of a table of measurements.

    Cells without an entry are missing in an edge list, and 0 in a sparse matrix.
    """
    if rule.missing != "unobserved" or not is_edge_list:
        if 2 * source.n_entries <= prod(source.shape) or source.reduces_by_maximum:
            return source
        source, sample = _read_first_values(source)
        # Fractional weights of edges are strengths unless some are negative.
        is_real = rule.values is None and _has_measurements(sample)
        if is_edge_list:
            is_real = is_real and sample.min() < 0
        if not (is_real or rule.values == "real" or np.isnan(sample).any()):
            return source
    job = f"hold {source.display_name} as a table"
    require_disk_space(scratch.url, 8 * prod(source.shape) + 16 * source.n_entries, job)
    fill_value = np.nan if is_edge_list and rule.missing != "zero" else 0.0
    bands = _iter_filled_bands(source, fill_value, scratch)
    return ArraySource(source.display_name, stack_row_blocks(bands, source.shape[1], scratch))


def _has_measurements(block: np.ndarray) -> bool:
    sample = block[: BATCH_SIZE // block[:1].size + 1]
    density = np.count_nonzero(sample) / sample.size
    return block.dtype.kind == "f" and resembles_measurements(sample[sample != 0], density)


def _read_first_values(source: EntrySource) -> tuple[EntrySource, np.ndarray]:
    """Return an unread source, and its first values, which do not depend on its batch sizes."""
    iterator, batches = iter(source.batches), []
    for batch in iterator:
        batches.append(batch)
        if sum(len(each.values) for each in batches) >= _SAMPLE_SIZE:
            break
    values = [batch.values[:_SAMPLE_SIZE] for batch in batches] or [np.zeros(1)]
    return replace(source, batches=chain(batches, iterator)), np.concatenate(values)[:_SAMPLE_SIZE]


def _iter_filled_bands(
    source: EntrySource, fill_value: float, scratch: ScratchDirectory
) -> Iterator[np.ndarray]:
    """Yield consecutive dense bands of rows, in which repeated entries have been added."""
    row_count, width = source.shape
    sorter = BucketSorter(source.shape, height := max(2 * BATCH_SIZE // width, 1), scratch)
    for batch in source.batches:
        sorter.add_entries(*batch)
    sorter.finish_writing()
    for index, rows in enumerate(split_range(row_count, height)):
        band = np.zeros((rows.stop - rows.start, width))
        is_listed = np.zeros(band.shape, bool)
        for records in sorter.iter_records(index):
            cells = records["row"] - rows.start, records["column"]
            np.add.at(band, cells, records["value"])
            is_listed[cells] = True
        yield np.where(is_listed, band, fill_value)


def align_dense_array(
    array: Any, ids: list[np.ndarray], shape: tuple[int, int], scratch: ScratchDirectory
) -> Any:
    """Return an array of `shape` that holds `array` at the node `ids` of each axis, or else NaN."""
    if isinstance(array, ArrayView) and array.is_transposed:  # its chunks are bands of columns
        return align_dense_array(array.T, ids[::-1], shape[::-1], scratch).T
    dtype = np.result_type(array.dtype, np.float32)
    bands = _iter_aligned_bands(array.tocsr() if sparse.issparse(array) else array, ids, shape[1])
    if shape[0] * shape[1] <= MAX_IN_MEMORY_CELLS:
        aligned = np.full(shape, np.nan, dtype)
        for rows, band in bands:
            aligned[rows] = band
        return aligned
    path, row_bytes = scratch.allocate_url(), shape[1] * dtype.itemsize
    require_disk_space(path, 2 * shape[0] * row_bytes, "align a table with the other inputs")
    with open(path, "w+b") as stream:
        stream.truncate(shape[0] * row_bytes)
        for rows, band in bands:
            for row, values in zip(rows.tolist(), band.astype(dtype, copy=False), strict=True):
                stream.seek(row * row_bytes)
                stream.write(values.data)
    is_absent = np.ones(shape[0], bool)
    is_absent[ids[0]] = False
    aligned = stack_row_blocks(_read_bands(path, is_absent, shape[1], dtype), shape[1], scratch)
    remove_path(path)
    return aligned


def _iter_aligned_bands(
    array: Any, ids: list[np.ndarray], width: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the node ids of consecutive rows, and these rows with their columns by node id."""
    chunk_height = (getattr(array, "chunksize", None) or getattr(array, "chunks", (1,)))[0]
    height = max(min(max(BATCH_SIZE // width, chunk_height), _MAX_BAND_CELLS // width), 1)
    for rows in split_range(array.shape[0], height):
        block = array[rows].toarray() if sparse.issparse(array) else np.asarray(array[rows])
        band = np.full((len(block), width), np.nan, np.result_type(block.dtype, np.float32))
        band[:, ids[1]] = block
        yield ids[0][rows], band


def _read_bands(
    path: str, is_absent: np.ndarray, width: int, dtype: np.dtype
) -> Iterator[np.ndarray]:
    with open(path, "rb") as stream:
        for rows in split_range(len(is_absent), max(BATCH_SIZE // width, 1)):
            band = np.fromfile(stream, dtype, (rows.stop - rows.start) * width).reshape(-1, width)
            band[is_absent[rows]] = np.nan
            yield band
