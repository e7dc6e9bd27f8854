"""A lazy cast or transpose of a chunked array that does not depend on a dask scheduler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from zarr.storage import LocalStore


@dataclass(frozen=True, eq=False)
class ArrayView:
    """A two-dimensional view that reads `base` in the process that slices it.

    A dask array in its place would be computed by the active cluster, and zarr returns zeros for
    the chunks that a worker cannot access.

    Parameters
    ----------
    base : zarr.Array or StoredArray
        The chunked array.
    dtype : numpy.dtype
        The type to which slices are cast.
    is_transposed : bool
        Whether the rows of the view are the columns of `base`.
    is_client_local : bool
        Whether `base` is in the client's scratch directory, which workers must not read.
    convert : callable, optional
        An elementwise function that is applied to slices before the cast.
    """

    base: Any
    dtype: np.dtype
    is_transposed: bool = False
    is_client_local: bool = False
    convert: Callable[[np.ndarray], np.ndarray] | None = None
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self._orient_axes(self.base.shape)

    @property
    def chunks(self) -> tuple[int, int]:
        return self._orient_axes(self.base.chunks)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def T(self) -> ArrayView:
        return replace(self, is_transposed=not self.is_transposed)

    def __getitem__(self, index: slice | tuple[slice, slice]) -> np.ndarray:
        slices = index if isinstance(index, tuple) else (index, slice(None))
        block = np.asarray(self.base[self._orient_axes(slices)])
        block = np.asarray(self.convert(block) if self.convert else block, self.dtype)
        return block.T if self.is_transposed else block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def _orient_axes(self, pair: Any) -> Any:
        return pair[::-1] if self.is_transposed else pair


def list_local_paths(array: Any) -> list[str]:
    """Return the metadata file of `array` if it is a zarr array in a local directory."""
    base = array.base if isinstance(array, ArrayView) else array
    if not isinstance(getattr(base, "store", None), LocalStore):
        return []
    metadata_name = "zarr.json" if base.metadata.zarr_format == 3 else ".zarray"
    return [str(base.store.root.absolute() / base.path / metadata_name)]
