"""Streaming readers for the files of numpy.save and scipy.sparse.save_npz."""

import math
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from dmca._types import split_range
from dmca.errors import InputError
from dmca.io.arrays import check_declared_shape, iterate_compressed, read_array
from dmca.io.dense import stack_row_blocks
from dmca.io.matrices import BATCH_SIZE, NamedMatrix
from dmca.io.opening import open_binary, translate_parse_errors
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.sources import EntryBatch, EntrySource

_NPZ_FORMAT = "a matrix of scipy.sparse.save_npz"
_READ_BYTES = 2**24


class _SequentialArray:
    """A .npy stream whose flattened values are read by consecutive slices. It never unpickles."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.shape, self.is_fortran_order, self.dtype = _read_header(stream)
        if self.dtype.kind not in "biuf":
            raise ValueError(f"it holds {self.dtype}, not real numbers")
        self._stream = stream

    def __getitem__(self, batch: slice) -> np.ndarray:
        count = len(range(*batch.indices(math.prod(self.shape))))
        # Bounded reads: a header that overstates the shape must not cause a large allocation.
        buffer, size = bytearray(), count * self.dtype.itemsize
        while len(buffer) < size:
            if not (content := self._stream.read(min(size - len(buffer), _READ_BYTES))):
                raise ValueError(f"it ends before the end of its shape {self.shape}")
            buffer += content
        return np.frombuffer(buffer, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, the Fortran-order flag and the dtype of a .npy stream."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def read_npy(path: str, scratch: ScratchDirectory) -> NamedMatrix:
    """Read a two-dimensional .npy file; a large one is copied to `scratch` by row block."""
    with open_binary(path) as stream, translate_parse_errors(path, "a numpy array"):
        values = _SequentialArray(stream)
        if len(values.shape) != 2 or min(values.shape) <= 0:
            raise InputError(
                f"{path} has the shape {values.shape}. Give a matrix with rows and columns."
            )
        height, width = values.shape[::-1] if values.is_fortran_order else values.shape
        size, step = height * width, max(BATCH_SIZE // width, 1) * width
        blocks = (values[start : start + step].reshape(-1, width) for start in range(0, size, step))
        array = stack_row_blocks(blocks, width, scratch)
    matrix = NamedMatrix(path, array, note="a numpy array without names", scratch=scratch)
    return matrix.transpose() if values.is_fortran_order else matrix


def read_npz(path: str) -> NamedMatrix:
    """Read a file of `save_npz`. CSR, CSC and COO are streamed; BSR and DIA are loaded."""
    with open_binary(path) as stream, translate_parse_errors(path, _NPZ_FORMAT):
        with np.load(stream) as archive:
            _check_member_sizes(archive.zip)
            if "format" not in archive:
                raise InputError(
                    f"{path} holds the arrays {archive.files[:9]}, and is not {_NPZ_FORMAT}. Save "
                    "a dense matrix with numpy.save."
                )
            layout = archive["format"].astype(str).item()
            row_count, column_count = map(int, archive["shape"])
            is_streamed = layout in ("csr", "csc") or (layout == "coo" and "row" in archive)
            entry_count = math.prod(_SequentialArray(archive.zip.open("data.npy")).shape)
        if min(row_count, column_count) < 0:
            raise ValueError(f"its shape is {row_count, column_count}")
        check_declared_shape((row_count, column_count), entry_count, path)
        if not is_streamed:
            from scipy.sparse import load_npz

            stream.seek(0)
            matrix = load_npz(stream)
            if layout == "bsr":
                matrix.check_format()  # scipy's C routines do not check index bounds
            return read_array(matrix, path)
    shape = row_count, column_count
    source = EntrySource(path, shape, entry_count, _iterate_entries(path, layout, shape))
    return NamedMatrix(path, source, note=f"a scipy {layout} matrix without names")


def _check_member_sizes(archive: zipfile.ZipFile) -> None:
    """Reject an array that is smaller than its header states, before anything is allocated."""
    for member in archive.infolist():
        with archive.open(member) as stream:
            shape, _, dtype = _read_header(stream)
        if not 0 <= math.prod(shape) * dtype.itemsize <= member.file_size:
            raise ValueError(f"{member.filename} is too small for its shape {shape}")


def _iterate_entries(path: str, layout: str, shape: tuple[int, int]) -> Iterator[EntryBatch]:
    members = ("row", "col", "data") if layout == "coo" else ("indptr", "indices", "data")
    with (
        open_binary(path) as stream,
        translate_parse_errors(path, _NPZ_FORMAT),
        zipfile.ZipFile(stream) as archive,
    ):
        arrays = {name: _SequentialArray(archive.open(f"{name}.npy")) for name in members}
        if layout != "coo":
            yield from iterate_compressed(arrays, shape, layout == "csr", path)
            return
        if len({array.shape for array in arrays.values()}) > 1:
            raise ValueError("its arrays row, col and data differ in shape")
        for batch in split_range(arrays["data"].shape[0], BATCH_SIZE):
            rows, columns, values = (arrays[name][batch] for name in members)
            np.ravel_multi_index((rows, columns), shape)  # raises if an index is out of range
            yield EntryBatch(rows, columns, values.astype(np.float64))
