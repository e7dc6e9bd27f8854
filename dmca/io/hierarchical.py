"""Access to the groups of HDF5 files and zarr directories."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dmca.io.arrays import iterate_compressed
from dmca.io.opening import is_directory, open_binary, translate_parse_errors
from dmca.resources.extras import import_extra
from dmca.resources.filesystem import is_local, resolve_location
from dmca.storage.sources import EntryBatch


@contextmanager
def open_root(path: str) -> Iterator[Any]:
    """Open the root node of `path`: zarr if it is a directory, and HDF5 otherwise."""
    if is_directory(path):
        import zarr

        options = None if is_local(path) else {"use_listings_cache": False}
        with translate_parse_errors(path, "a zarr array, AnnData or MuData"):
            yield zarr.open(resolve_location(path), mode="r", storage_options=options)
        return
    h5py = import_extra("h5py", "anndata", path)
    with (
        open_binary(path) as stream,
        translate_parse_errors(path, "AnnData, MuData or 10x HDF5"),
        h5py.File(stream) as root,
    ):
        yield root


def iterate_sparse_group(
    path: str, key: str, shape: tuple[int, int], is_csr: bool
) -> Iterator[EntryBatch]:
    """Yield the entries of the CSR or CSC group `key`. The file is open while they are read."""
    with open_root(path) as root:
        yield from iterate_compressed(root[key], shape, is_csr, path)
