"""Converts any sparse source to row blocks in canonical CSR form.

Weights are validated, duplicates are added, and a network is symmetrized by `merge_directions`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from dmca._types import split_range
from dmca.errors import InputError
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.buckets import MAX_SORT_ENTRIES, BucketSorter, EntryBuckets, merge_directions
from dmca.storage.sources import ArraySource, EntryBatch, EntrySource, MatrixSource, RowBlockSource

_BATCH_ENTRIES = 2**20
_COMPARISON_ELEMENTS = 2**16


class InvalidWeightError(Exception):
    """Has the arguments (row, column, value), for the caller that knows the node names."""


@dataclass(frozen=True)
class CsrBlockReader:
    """Reads the row blocks of one orientation of a sparse matrix.

    Attributes
    ----------
    iter_pieces : callable
        Given a block's range of nodes, yields CSR arrays of the block's shape whose sum is the
        block. No two of them have entries in the same row.
    dtype : str
        The data type in which the weights are stored.
    is_portable : bool
        Whether a cluster's workers may call `iter_pieces`.
    """

    iter_pieces: Callable[[slice], Iterator[sparse.csr_array]]
    dtype: str
    is_portable: bool = False


def find_invalid_weight(values: np.ndarray) -> int | None:
    """Return the flat index of the first negative, NaN or infinite value, or None."""
    if values.size == 0 or (values.min() >= 0 and values.max() < np.inf):
        return None
    return int(np.argmin((values >= 0) & (values < np.inf)))


def find_nonfinite_value(values: np.ndarray) -> int | None:
    """Return the flat index of the first NaN or infinite value, or None."""
    if values.size == 0 or (values.min() > -np.inf and values.max() < np.inf):
        return None
    return int(np.argmin(np.isfinite(values)))


def check_weights(batch: EntryBatch) -> None:
    """Raise InvalidWeightError for the first NaN or infinite weight."""
    if (index := find_nonfinite_value(batch.values)) is not None:
        raise InvalidWeightError(batch.rows[index], batch.columns[index], batch.values[index])


def check_real_dtype(source: ArraySource) -> None:
    """Raise InputError unless the array holds booleans, integers or floats."""
    if source.array.dtype.kind not in "biuf":
        raise InputError(
            f"{source.display_name} holds {source.array.dtype}. Weights must be real numbers."
        )


def find_lossless_dtype(values: np.ndarray) -> str:
    """Return "float32" if that type represents all `values` exactly, and otherwise "float64"."""
    if np.can_cast(values.dtype, np.float32) or values.size == 0:
        return "float32"
    row_count = max(_COMPARISON_ELEMENTS // values[:1].size, 1)
    parts = (values[rows] for rows in split_range(len(values), row_count))
    with np.errstate(over="ignore"):
        is_exact = all(((part.astype(np.float32) == part) | np.isnan(part)).all() for part in parts)
    return "float32" if is_exact else "float64"


def create_block_readers(
    source: MatrixSource, block_sizes: dict[int, int], is_symmetric: bool, scratch: ScratchDirectory
) -> dict[int, CsrBlockReader]:
    """Return a reader for each axis in `block_sizes`, which gives that axis's nodes per block.

    A source without random access along these axes is read once and sorted through `scratch`.
    """
    read_sizes = block_sizes | {1: block_sizes[0]} if is_symmetric else block_sizes
    if isinstance(source, ArraySource):
        source = _wrap_scipy_matrix(source, read_sizes)
    if isinstance(source, RowBlockSource) and (1 not in read_sizes or source.read_columns):
        return {
            axis: CsrBlockReader(
                partial(_iter_source_pieces, source, [0, 1] if is_symmetric else [axis]),
                source.dtype,
                source.is_portable,
            )
            for axis in block_sizes
        }
    buckets, dtype = _sort_entries(source, read_sizes, scratch)
    return create_bucket_readers(buckets, block_sizes, is_symmetric, dtype)


def create_bucket_readers(
    buckets: Mapping[int, EntryBuckets],
    axes: Iterable[int],
    is_symmetric: bool,
    dtype: str,
    is_portable: bool = False,
) -> dict[int, CsrBlockReader]:
    """Return a reader for each of `axes`. A symmetric matrix needs the buckets of both axes."""
    readers = {}
    for axis in axes:
        orientations = [buckets[0], buckets[1]] if is_symmetric else [buckets[axis]]
        iter_pieces = partial(_iter_bucket_pieces, orientations)
        readers[axis] = CsrBlockReader(iter_pieces, dtype, is_portable)
    return readers


def _sort_entries(
    source: RowBlockSource | EntrySource, block_sizes: dict[int, int], scratch: ScratchDirectory
) -> tuple[dict[int, BucketSorter], str]:
    """Return the buckets of each axis in `block_sizes`, and the lossless dtype of the weights."""
    shapes = source.shape, source.shape[::-1]
    sorters = {
        axis: BucketSorter(shapes[axis], size, scratch) for axis, size in block_sizes.items()
    }
    dtype = "float32"
    for batch in _iter_batches(source):
        check_weights(batch)
        if dtype == "float32":
            dtype = find_lossless_dtype(batch.values)
        for axis, sorter in sorters.items():
            sorter.add_entries(batch[axis], batch[1 - axis], batch.values)
    for sorter in sorters.values():
        sorter.finish_writing()
        sorter.reduces_by_maximum = isinstance(source, EntrySource) and source.reduces_by_maximum
    return sorters, dtype


def _iter_batches(source: RowBlockSource | EntrySource) -> Iterator[EntryBatch]:
    """Yield the entries of `source` in batches of about _BATCH_ENTRIES."""
    if isinstance(source, EntrySource):
        for batch in source.batches:
            for entries in split_range(len(batch.rows), _BATCH_ENTRIES):
                yield EntryBatch(*(array[entries] for array in batch))
        return
    row_count = source.shape[0]
    rows_per_batch = max(row_count * _BATCH_ENTRIES // max(source.n_entries, 1), 1)
    for rows in split_range(row_count, rows_per_batch):
        block = sparse.coo_array(source.read_rows(rows.start, rows.stop))
        yield EntryBatch(block.row + rows.start, block.col, block.data)


def _wrap_scipy_matrix(source: ArraySource, axes: Iterable[int]) -> RowBlockSource:
    """Validate a scipy matrix, and return a source that can read it along `axes`."""
    check_real_dtype(source)
    array = source.array
    if array.format not in ("csr", "csc", "coo"):
        array = array.tocsr()
    if find_nonfinite_value(array.data) is not None:
        entries = array.tocoo()
        check_weights(EntryBatch(entries.row, entries.col, entries.data))
    if array.dtype.kind != "f" and not array.has_canonical_format:
        array = array.astype(np.float64)  # the sum of duplicates could overflow a narrow type
    csr_arrays = {axis: (array.T if axis else array).tocsr() for axis in axes}
    dtype = find_lossless_dtype(next(iter(csr_arrays.values())).data)
    read_rows, read_columns = (partial(_slice_csr, csr_arrays.get(axis)) for axis in (0, 1))
    return RowBlockSource(
        source.display_name, array.shape, array.nnz, read_rows, read_columns, dtype
    )


def _slice_csr(matrix: Any, start: int, stop: int) -> sparse.csr_array:
    """Return the rows `start` to `stop` as a view of the matrix's memory."""
    entries = slice(matrix.indptr[start], matrix.indptr[stop])
    block = sparse.csr_array((stop - start, matrix.shape[1]))
    block.data, block.indices = matrix.data[entries], matrix.indices[entries]
    block.indptr = matrix.indptr[start : stop + 1] - entries.start
    return block


def _iter_source_pieces(
    source: RowBlockSource, axes: list[int], nodes: slice
) -> Iterator[sparse.csr_array]:
    """Yield the block `nodes` as one piece, merged over the orientations `axes`."""
    blocks = []
    for axis in axes:
        read_block: Any = source.read_columns if axis else source.read_rows
        block = read_block(nodes.start, nodes.stop).tocsr()
        if (index := find_nonfinite_value(block.data)) is not None:
            major = nodes.start + np.searchsorted(block.indptr, index, "right") - 1
            position = major, block.indices[index]
            raise InvalidWeightError(*(position[::-1] if axis else position), block.data[index])
        blocks.append(block)
    yield _merge_orientations(blocks)


def _iter_bucket_pieces(
    orientations: Sequence[EntryBuckets], nodes: slice
) -> Iterator[sparse.csr_array]:
    """Yield the block `nodes` in ranges of rows that have about MAX_SORT_ENTRIES at most."""
    block_size = orientations[0].block_size
    index, boundaries = nodes.start // block_size, [0, block_size]
    if sum(buckets.counts[index] for buckets in orientations) > MAX_SORT_ENTRIES:
        ends = np.cumsum(sum(buckets.count_row_entries(index) for buckets in orientations))
        boundaries[1:1] = (np.flatnonzero(np.diff(ends // MAX_SORT_ENTRIES)) + 1).tolist()
    for start, stop in pairwise(boundaries):
        rows = slice(start, stop)
        yield _merge_orientations([buckets.read_block(index, rows) for buckets in orientations])


def _merge_orientations(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    """Return one block, or two merged ones, in canonical form and without stored zeros."""
    block = blocks[0] if len(blocks) == 1 else merge_directions(*blocks)
    if not block.has_canonical_format or not block.data.all():
        block = block.astype(np.float64)  # a copy, so that the user's matrix is not modified
        block.sum_duplicates()
        block.eliminate_zeros()
    return block
