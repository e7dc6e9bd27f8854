"""Array objects: numpy, scipy, pydata sparse, dask, zarr, HDF5 and xarray."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
from dask import delayed
from scipy import sparse

from dmca._types import DomainPair, split_range
from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.dense import stack_row_blocks
from dmca.io.file import File
from dmca.io.matrices import BATCH_SIZE, NamedMatrix, convert_to_names
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.sources import EntryBatch, EntrySource

MAX_EMPTY_AXIS = 10_000_000  # the length that an axis of a sparse file may have without entries
MAX_NODES_PER_ENTRY = 100
_SCALAR_TYPES = int, float, str, np.generic


def is_instance_of(value: Any, package: str, class_name: str | None = None) -> bool:
    """Test `value` against a class of `package`, by default any, without importing the package."""
    return any(
        f"{base.__module__}.".startswith(f"{package}.") and class_name in (None, base.__name__)
        for base in type(value).__mro__
    )


def read_array(
    array: Any, display_name: str, scratch: ScratchDirectory | None = None
) -> NamedMatrix:
    """Return a two-dimensional array of real numbers as a matrix without names.

    Parameters
    ----------
    array : array-like
        A dense or sparse array, in memory, chunked or on disk, or a list of rows.
    display_name : str
        Name of the input in messages.
    scratch : Scratch, optional
        Receives a large HDF5 dataset. Without it, the dataset is loaded into memory.

    Raises
    ------
    InputError
        If `array` is of an unknown type, is not two-dimensional or does not hold real numbers.
    """
    array = _convert_array(array, display_name)
    if len(array.shape) != 2:
        raise InputError(
            f"{display_name} has the shape {array.shape}, and a matrix is two-dimensional."
        )
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{display_name} holds {array.dtype}, and weights must be real numbers. If each row "
            "is an edge, give it as a DataFrame or with format=edges."
        )
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if _is_backed_sparse(array):
        entries = iterate_compressed(array.group, array.shape, array.format == "csr", display_name)
        array = EntrySource(display_name, array.shape, array.group["data"].shape[0], entries)
    elif is_instance_of(array, "h5py") and 0 not in array.shape:
        if scratch is None:
            return NamedMatrix(display_name, array[()])
        return NamedMatrix(display_name, _copy_dataset(array, scratch), scratch=scratch)
    elif _is_sparse(getattr(array, "_meta", None)):
        array = _create_block_source(array, display_name)
    return NamedMatrix(display_name, array)


def _convert_array(array: Any, display_name: str) -> Any:
    """Return an object with a numpy dtype and a shape, without loading a lazy array."""
    if np.ma.isMaskedArray(array) and array.dtype.kind in "biuf":
        return np.ma.filled(array.astype(np.float64), np.nan)
    if _is_sparse(array):
        return _convert_sparse(array, display_name) if array.ndim == 2 else array
    lazy_packages = "dask.array", "zarr", "h5py"
    is_lazy = _is_backed_sparse(array) or any(is_instance_of(array, name) for name in lazy_packages)
    if is_lazy and hasattr(array, "dtype"):
        return array
    # numpy would iterate over any object with __getitem__, which need not terminate.
    if not isinstance(array, list | tuple) and not hasattr(type(array), "__array__"):
        raise InputError(
            f"{display_name} is a {type(array).__name__}, which dmca cannot read. Give a scipy, "
            "numpy, dask, zarr or xarray array, a DataFrame, an AnnData, a networkx or igraph "
            "graph, or the path of a file."
        )
    if isinstance(array, list | tuple):
        _check_rows(array, display_name)
    try:
        return np.asarray(array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{display_name} is not a matrix: {error}") from None


def _check_rows(rows: list[Any] | tuple[Any, ...], display_name: str) -> None:
    """Reject a list unless each item is a one-dimensional array or a sequence of scalars."""
    for row in rows:
        if isinstance(row, list | tuple | range):
            types = [kind for kind in set(map(type, row)) if not issubclass(kind, _SCALAR_TYPES)]
        else:
            types = [] if getattr(row, "ndim", None) == 1 else [type(row)]
        if types:
            raise InputError(
                f"{display_name} is a {type(rows).__name__} that holds a {types[0].__name__}. Give "
                "a two-dimensional array, or a list of rows, edges or paths."
            )


def _is_backed_sparse(array: Any) -> bool:
    """Return whether `array` is anndata's handle to a CSR or CSC group in a file."""
    return is_instance_of(array, "anndata") and hasattr(array, "group")


def _is_sparse(array: Any) -> bool:
    return sparse.issparse(array) or is_instance_of(array, "sparse", "SparseArray")


def _convert_sparse(array: Any, display_name: str) -> Any:
    """Return a scipy or pydata sparse matrix as a scipy one."""
    if sparse.issparse(array):
        return array
    if array.fill_value != 0:
        raise InputError(
            f"{display_name} is sparse with fill_value={array.fill_value}, and absent entries "
            "must be 0. Convert it to the fill value 0."
        )
    entries = array.asformat("coo")
    return sparse.coo_array((entries.data, tuple(entries.coords)), entries.shape)


def _copy_dataset(dataset: Any, scratch: ScratchDirectory) -> Any:
    """Copy an HDF5 dataset by row block, since an open HDF5 file cannot be sent to a worker."""
    row_count, column_count = dataset.shape
    chunk_rows = (dataset.chunks or (1,))[0]
    blocks = split_range(row_count, max(BATCH_SIZE // (chunk_rows * column_count), 1) * chunk_rows)
    return stack_row_blocks((dataset[block] for block in blocks), column_count, scratch)


def _create_block_source(array: Any, display_name: str) -> EntrySource:
    """Return a dask array with sparse blocks as a source with one partition for each block."""
    row_offsets, column_offsets = (np.cumsum([0, *sizes]).tolist() for sizes in array.chunks)
    blocks = array.to_delayed()
    partitions = [
        (_read_block_entries, block, row_offsets[i], column_offsets[j], display_name)
        for (i, j), block in np.ndenumerate(blocks)
    ]
    entry_count = (delayed(attrgetter("nnz"))(blocks[0, 0]).compute() + 1) * array.npartitions
    return EntrySource.from_partitions(display_name, array.shape, entry_count, partitions)


def _read_block_entries(
    block: Any, first_row: int, first_column: int, display_name: str
) -> Iterator[EntryBatch]:
    entries = _convert_sparse(block, display_name).tocoo()
    values = entries.data.astype(np.float64)
    yield EntryBatch(entries.row + first_row, entries.col + first_column, values)


def check_declared_shape(shape: tuple[int, int], entry_count: int, path: str) -> None:
    """Reject a sparse file whose header declares far more nodes than its entries can use."""
    if max(shape) > MAX_EMPTY_AXIS + MAX_NODES_PER_ENTRY * entry_count:
        raise InputError(
            f"{path} declares the shape {shape} for {entry_count:,} entries. The limit for an axis "
            f"is {MAX_EMPTY_AXIS:,} nodes plus {MAX_NODES_PER_ENTRY} per entry. If its indices are "
            "ids, give it as an edge list."
        )


def iterate_compressed(
    arrays: Any, shape: tuple[int, int], is_csr: bool, display_name: str
) -> Iterator[EntryBatch]:
    """Yield the entries of a CSR or CSC matrix in batches.

    `arrays` maps "indptr", "indices" and "data" to arrays, each of which is sliced sequentially.
    """
    major_size, minor_size = shape if is_csr else shape[::-1]
    indptr, indices, data = (arrays[name] for name in ("indptr", "indices", "data"))
    error = InputError(f"{display_name} is damaged: its indptr or indices do not fit {shape=}.")
    if tuple(indptr.shape) != (major_size + 1,):
        raise error
    offsets = np.asarray(indptr[:], np.int64)
    if offsets[0] or (np.diff(offsets) < 0).any() or offsets[-1] > data.shape[0]:
        raise error
    for batch in split_range(int(offsets[-1]), BATCH_SIZE):
        first, last = np.searchsorted(offsets, [batch.start, batch.stop - 1], "right") - 1
        counts = np.diff(offsets[first : last + 2].clip(batch.start, batch.stop))
        major, minor = np.repeat(np.arange(first, last + 1), counts), np.asarray(indices[batch])
        is_index = minor.dtype.kind in "iu" and minor.shape == major.shape
        if not is_index or minor.min() < 0 or minor.max() >= minor_size:
            raise error
        rows, columns = (major, minor) if is_csr else (minor, major)
        yield EntryBatch(rows, columns, np.asarray(data[batch], np.float64))


def read_xarray(file: File, domains: DomainPair, display_name: str) -> tuple[NamedMatrix, bool]:
    """Read the DataArray or Dataset `file.source`, with its index coordinates as node names.

    Returns
    -------
    matrix : NamedMatrix
        The array in the order of its dimensions.
    transpose : bool
        Whether the dimensions' names match `domains` in reverse order.
    """
    array = _select_variable(file.source, file.layer, display_name)
    if array.ndim != 2:
        raise InputError(
            f"{display_name} has the dimensions {array.dims}, and a matrix has two. Reduce it with "
            "sel() or sum(), or give a list of edges as to_dataframe()."
        )
    matrix = read_array(array.data, display_name)
    row_names, column_names = (
        _get_coordinate_names(array.indexes.get(dimension), display_name)
        for dimension in array.dims
    )
    note = f"an xarray with the dimensions {array.dims[0]} x {array.dims[1]}"
    row_domain, column_domain = map(vocabulary.normalize_name, domains)
    first, second = (vocabulary.normalize_name(str(dimension)) for dimension in array.dims)
    transpose = row_domain != column_domain and (first == column_domain or second == row_domain)
    return replace(matrix, row_names=row_names, column_names=column_names, note=note), transpose


def _select_variable(source: Any, layer: str | None, display_name: str) -> Any:
    """Return the variable `layer` of a Dataset, by default its only two-dimensional one."""
    variables = dict(source.data_vars) if hasattr(source, "data_vars") else {source.name: source}
    matrices = [name for name, variable in variables.items() if variable.ndim == 2] or [*variables]
    if layer is None and len(matrices) == 1:
        return variables[matrices[0]]
    if layer is None or layer not in variables:
        raise InputError(f"{display_name} has the variables {matrices}. Select one with layer=.")
    return variables[layer]


def _get_coordinate_names(index: Any, display_name: str) -> Any:
    """Return None for an absent index, and for the default index of a converted DataFrame."""
    is_default = is_instance_of(index, "pandas", "RangeIndex") and (index.start, index.step) == (
        0,
        1,
    )
    return None if index is None or is_default else convert_to_names(index, display_name)
