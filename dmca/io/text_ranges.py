"""Byte ranges of a large text file, which the workers of a cluster read independently."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

from dmca._types import split_range
from dmca.errors import InputError
from dmca.io.dialect import Dialect
from dmca.io.opening import find_seekable_encoding, get_filesystem, open_binary
from dmca.io.table import Batch, PartitionReader, TablePartitions
from dmca.io.text import BLOCK_CHARACTERS, MAX_LINE_LENGTH, read_text_batches
from dmca.resources.filesystem import is_local

_RANGE_BYTES = 2 * BLOCK_CHARACTERS


def split_text_file(path: str, encoding: str | None, dialect: Dialect) -> TablePartitions | None:
    """Return the ranges of a large local file, unless it can only be read from its start."""
    filesystem, inner_path = get_filesystem(path)
    if not is_local(path) or (size := filesystem.size(inner_path)) <= _RANGE_BYTES:
        return None
    if (encoding := find_seekable_encoding(path, encoding)) is None:
        return None
    open_range = _TextFile(path, encoding, dialect).open_range
    return TablePartitions(split_range(size, _RANGE_BYTES), open_range, is_speculative=True)


@dataclass(frozen=True)
class _TextFile:
    path: str
    encoding: str
    dialect: Dialect

    def open_range(self, byte_range: slice) -> PartitionReader:
        return partial(self._read_batches, byte_range)

    def _read_batches(
        self, byte_range: slice, columns: Sequence[int], skip_header: bool, _: int
    ) -> Iterator[Batch]:
        """Yield the rows of the lines that start in `byte_range`. Line numbers are relative."""
        is_first = byte_range.start == 0
        dialect = self.dialect if is_first else replace(self.dialect, first_line=1)
        opener, has_rows = partial(self._open_lines, byte_range), False
        for batch in read_text_batches(
            opener, self.path, dialect, columns, skip_header and is_first
        ):
            has_rows = True
            yield batch
        if is_first and not has_rows:
            raise InputError(f"The titles of {self.path} may extend past the first range.")

    def _open_lines(self, byte_range: slice) -> IO[str]:
        with open_binary(self.path) as stream:
            start, stop = (
                self._find_line_start(stream, offset)
                for offset in (byte_range.start, byte_range.stop)
            )
            stream.seek(start)
            return io.TextIOWrapper(io.BytesIO(stream.read(stop - start)), self.encoding)

    def _find_line_start(self, stream: IO[bytes], offset: int) -> int:
        """Return the offset of the first line that starts at or after `offset`, or the size."""
        if offset == 0:
            return 0
        stream.seek(offset - 1)
        if (length := len(stream.readline(MAX_LINE_LENGTH))) == MAX_LINE_LENGTH:
            raise InputError(f"{self.path} has no line feed after the byte {offset:,}.")
        return offset - 1 + length
