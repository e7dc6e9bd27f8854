"""A dense or sparse dask array of weights as a lazy operator on factors."""

from functools import partial, reduce
from itertools import accumulate, pairwise
from math import prod
from operator import add
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from dmca.array.factor import Factor
from dmca.array.operator import Transform
from dmca.array.spilling import SMALL_FACTOR_BYTES
from dmca.errors import InputError
from dmca.storage.sorting import find_invalid_weight

_META = np.empty((0, 0), np.float32)


class DaskOperator:
    """The counterpart of `MatrixOperator` for a matrix W that is not imported into a store.

    Parameters
    ----------
    array : dask.array.Array of shape (n, m)
        The weights, in numpy or sparse chunks of known sizes. They are validated when computed.
    transforms : tuple of Transform
        Applied to the non-zero entries.
    display_name : str
        Names the matrix in error messages.
    is_real : bool, default False
        Whether negative values are valid, and missing cells reach `transforms` as NaN.
    """

    def __init__(
        self,
        array: da.Array,
        transforms: tuple[Transform, ...],
        display_name: str,
        is_real: bool = False,
    ) -> None:
        self._arguments, self.has_missing = (array, transforms, display_name), is_real
        scale = partial(_scale_chunk, transforms, display_name, is_real)
        rows, columns = (da.arange(sum(sizes), chunks=(sizes,)) for sizes in array.chunks)
        self._array = da.blockwise(scale, "ij", array, "ij", rows, "i", columns, "j", meta=_META)

    def with_transforms(self, *transforms: Transform) -> DaskOperator:
        array, applied, display_name = self._arguments
        return DaskOperator(array, applied + transforms, display_name, self.has_missing)

    def __matmul__(self, factor: Factor) -> da.Array:
        """Return W H, of shape (n, factor.width), as a sum over the column chunks of W."""
        array = factor.array
        byte_count = prod(array.shape) * array.dtype.itemsize
        # A small factor becomes part of the graph, so that workers need no access to its file.
        if not isinstance(array, da.Array) and byte_count <= SMALL_FACTOR_BYTES:
            factor = Factor(factor.domain, factor.to_numpy(), factor.clusters)
        boundaries = accumulate(self._array.chunks[1], initial=0)
        H = factor.to_dask([slice(start, stop) for start, stop in pairwise(boundaries)])
        partial_products = da.blockwise(
            partial(_multiply_chunk, cluster_count=factor.clusters),
            "ijk",
            *(self._array, "ij", H, "jk"[: H.ndim]),
            new_axes={"k": factor.width} if H.ndim == 1 else None,
            adjust_chunks={"j": 1},
            meta=_META[None],
        )
        return partial_products.sum(axis=1)

    def sum_rows(self) -> da.Array:
        """Return the degrees, W 1."""
        ones = da.ones(self._array.shape[1], np.float32, chunks=self._array.chunks[1:])
        return (self @ Factor("", ones))[:, 0]


class DaskOperatorSum:
    """The sum of several `DaskOperator` of one shape, whose chunks may differ."""

    has_missing = False

    def __init__(self, terms: list[DaskOperator]) -> None:
        self._terms = terms

    def __matmul__(self, factor: Factor) -> da.Array:
        return reduce(add, (term @ factor for term in self._terms))

    def sum_rows(self) -> da.Array:
        return reduce(add, (term.sum_rows() for term in self._terms))


def _scale_chunk(
    transforms: tuple[Transform, ...],
    display_name: str,
    is_real: bool,
    chunk: Any,
    rows: np.ndarray,
    columns: np.ndarray,
) -> sparse.csr_array:
    """Validate and transform the entries of a chunk with the indices `rows` and `columns`."""
    chunk = chunk.to_scipy_sparse() if hasattr(chunk, "to_scipy_sparse") else chunk
    if isinstance(chunk, np.ndarray) and not is_real:
        chunk = np.where(np.isnan(chunk), 0, chunk)  # a missing count adds nothing to a score
    entries = sparse.coo_array(chunk.astype(np.result_type(chunk.dtype, np.float32)))
    entries = entries.tocsr().tocoo()  # sums repeated entries

    def get_indices() -> tuple[np.ndarray, np.ndarray]:
        return rows[entries.row], columns[entries.col]

    values = entries.data
    checked = np.abs(np.where(np.isnan(values), 0, values)) if is_real else values
    if (index := find_invalid_weight(checked)) is not None:
        row, column = (axis[index] for axis in get_indices())
        raise InputError(
            f"{display_name} has the weight {values[index]:g} in row {row} and column {column}. "
            f"Weights must be finite{'' if is_real else ' and not negative'}."
        )
    for transform in transforms:
        values = transform(values, get_indices)
    return sparse.csr_array((values.astype(np.float32), entries.coords), entries.shape)


def _multiply_chunk(W: sparse.csr_array, H: np.ndarray, *, cluster_count: int | None) -> np.ndarray:
    """Return W H with the shape (rows, 1, width). With `cluster_count`, H holds labels."""
    if cluster_count is None:
        return (W @ H.astype(np.float32)).reshape(W.shape[0], 1, *(H.shape[1:] or (1,)))
    nodes = np.flatnonzero(H >= 0)
    entries = np.ones(len(nodes), np.float32), (nodes, H[nodes])
    return (W @ sparse.csr_array(entries, (len(H), cluster_count))).toarray()[:, None]
