"""Tables whose layout the caller knows, read with the header rule and the number parser."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dmca.errors import InputError
from dmca.io.cells import parse_numbers
from dmca.io.dense import stack_row_blocks
from dmca.io.dispatch import get_single_file
from dmca.io.file import File
from dmca.io.header import detect_header
from dmca.io.matrices import TEXT, convert_to_names
from dmca.io.opening import get_base_name, open_text
from dmca.io.table import PREVIEW_ROWS, Batch, TableSource
from dmca.io.table_inputs import open_source
from dmca.io.text import open_delimited_text
from dmca.resources.scratch import ScratchDirectory


def get_path(source: Any) -> str | None:
    """Return the path of an input, or None if it is an object in memory."""
    source = source.source if isinstance(source, File) else source
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def get_suffix(source: Any) -> str:
    """Return the lower-case suffix before any compression suffix, or "" for an object."""
    return get_base_name(get_path(source) or "").lower().rpartition(".")[2]


@dataclass(frozen=True)
class Table:
    """A text file, worksheet, parquet file or DataFrame, with the user's file options."""

    source: TableSource
    file: File

    @property
    def label(self) -> str:
        return self.source.display_name

    @property
    def head(self) -> list[list[str]]:
        """The first rows as text, including any header."""
        return self.source.head

    @cached_property
    def has_header(self) -> bool:
        return detect_header(self.source) if self.file.header is None else self.file.header

    def read_text(self, columns: Sequence[int], skip_header: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells of `columns` as strings, rows x columns, and each row's line number."""
        cells, lines = [np.empty((0, len(columns)), object)], [np.empty(0, int)]
        for batch in self.source.read_batches(columns, skip_header):
            cells.append(self._to_text(batch.cells))
            lines.append(batch.lines)
        return np.concatenate(cells), np.concatenate(lines)

    def read_all_text(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every cell as a string, including any header, and each row's line number."""
        is_header_known = bool(self.source.has_header)
        cells, lines = self.read_text(range(len(self.head[0])), is_header_known)
        if is_header_known:
            return np.vstack([np.array(self.head[:1], object), cells]), np.r_[0, lines]
        return cells, lines

    def read_matrix(
        self,
        text_columns: Sequence[int],
        value_columns: Sequence[int],
        scratch: ScratchDirectory,
        encode: Callable[[pa.Array], np.ndarray] | None = None,
        key_column: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """Read the rows below the header, batch by batch.

        Parameters
        ----------
        text_columns, value_columns : sequence of int
            The indices of the annotation columns and of the matrix columns.
        scratch : Scratch
            Receives a large matrix.
        encode : callable, optional
            Converts a text array to numbers, in place of the number parser.
        key_column : int, optional
            One of `text_columns`. Rows in which it is empty are skipped.

        Returns
        -------
        annotations : ndarray of str, rows x text_columns
        lines : ndarray of int
            The line number of each row.
        matrix : ndarray or chunked array, rows x value_columns
        """
        annotations, lines = [], []

        def read_row_blocks() -> Iterator[np.ndarray]:
            for batch in self.source.read_batches([*text_columns, *value_columns], True):
                text = self._to_text(batch.cells[: len(text_columns)])
                if key_column is not None:
                    is_kept = text[:, text_columns.index(key_column)] != ""
                    batch, text = batch.filter_rows(is_kept), text[is_kept]
                if len(text):
                    annotations.append(text)
                    lines.append(batch.lines)
                    values = Batch(batch.cells[len(text_columns) :], batch.lines)
                    yield self._convert_batch(values, value_columns, encode)
            if not lines:
                raise InputError(f"{self.label} is empty: it has no rows below its header.")

        self.file.reject_options(["drop"], self.label, "a table with a fixed layout")
        if not value_columns:
            raise InputError(f"{self.label} has no data columns after {self.head[0][:8]}.")
        matrix = stack_row_blocks(read_row_blocks(), len(value_columns), scratch)
        return np.concatenate(annotations), np.concatenate(lines), matrix

    def parse_numbers(self, cells: Any, locate_cell: Callable[[int], str]) -> np.ndarray:
        """Convert cells to float64 with the table's decimal mark. Missing values become NaN."""
        cells = cells if isinstance(cells, pa.Array) else pa.array(cells, TEXT)
        return parse_numbers(cells, self.source.decimal, locate_cell, bool(self.file.decimal))

    def with_decimal_mark(self, mark: str) -> Table:
        """Return the table as if the user had specified the decimal `mark`."""
        return Table(replace(self.source, decimal=mark), replace(self.file, decimal=mark))

    def _to_text(self, columns: Sequence[pa.Array]) -> np.ndarray:
        arrays = [
            convert_to_names(cells, self.label).fill_null("").to_numpy(False) for cells in columns
        ]
        return np.column_stack(arrays)

    def _convert_batch(
        self, batch: Batch, columns: Sequence[int], encode: Callable[[pa.Array], np.ndarray] | None
    ) -> np.ndarray:
        row_count = len(batch.lines)

        def locate_cell(index: int) -> str:
            column = self.source.describe_column(columns[index // row_count], True)
            return f"{self.source.describe_line(batch.lines[index % row_count])}, {column}"

        arrays = batch.cells
        if encode or len({cells.type for cells in arrays}) > 1:
            arrays = [cells.cast(TEXT) for cells in arrays]
        cells = pa.concat_arrays(arrays)
        values = encode(cells) if encode else self.parse_numbers(cells, locate_cell)
        return values.reshape(-1, row_count).T


def open_table(source: Any, label: str) -> Table:
    """Open a path, a `File` or a DataFrame. `label` names a DataFrame in messages."""
    file = get_single_file(source)
    if get_suffix(file) in ("bed", "fam"):
        opener = partial(open_text, file.source, file.encoding)
        return Table(open_delimited_text(opener, file.source, file), file)
    return Table(open_source(file, label, ScratchDirectory()), file)


def wrap_rows(label: str, rows: list[list[str]], lines: list[int]) -> Table:
    """Return a table of equally long `rows`, which were read from the given line numbers."""

    def read_batches(columns: Sequence[int], skip_header: bool) -> Iterator[Batch]:
        cells = [pa.array([row[index] for row in rows[skip_header:]], TEXT) for index in columns]
        yield Batch(cells, np.array(lines[skip_header:], int))

    return Table(TableSource(label, "text", rows[:PREVIEW_ROWS], read_batches), File(label))


def probe_table(source: Any, label: str) -> Table | None:
    """Open `source` to inspect its layout. Return None for a matrix such as AnnData."""
    if isinstance(source, pa.RecordBatchReader):  # it can be read only once
        return None
    is_indexed_frame = isinstance(source, pd.DataFrame) and source.index.dtype.kind not in "iu"
    if is_indexed_frame and all(dtype.kind in "iuf" for dtype in set(source.dtypes)):
        return None
    try:
        return open_table(source, label)
    except InputError:  # the matrix reader accepts the source or reports the error
        return None
