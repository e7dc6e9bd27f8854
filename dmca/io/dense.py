"""Conversion of a table to a dense matrix with named rows and columns."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dmca._types import split_range
from dmca.errors import InputError
from dmca.io import names as node_names
from dmca.io import vocabulary, weights
from dmca.io.cells import find_blank_cells, has_digit, is_text, mask_digits, parse_numbers
from dmca.io.header import has_header, is_name_column_label
from dmca.io.matrices import BATCH_SIZE, NamedMatrix, convert_to_names
from dmca.io.matrix_checks import SUMMARY_ROW, SummaryCheck, find_annotation_columns
from dmca.io.prefetch import prefetch_batches
from dmca.io.preview import TablePreview
from dmca.io.table import Batch, get_string_bytes
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.array_view import ArrayView
from dmca.storage.arrays import StoredArray, create_array
from dmca.storage.sorting import find_lossless_dtype

MAX_IN_MEMORY_CELLS = 2**22  # a larger table is written to scratch
_MAX_CHUNK_WIDTH = 2**12
_MIN_ID_COUNT = 12  # so many distinct integers are identifiers, not counts


def read_dense(preview: TablePreview, scratch: ScratchDirectory, are_weights: bool) -> NamedMatrix:
    """Read a table as a matrix.

    Parameters
    ----------
    preview : TablePreview
        The table.
    scratch : Scratch
        The directory for a matrix of more than `MAX_IN_MEMORY_CELLS` cells.
    are_weights : bool
        Whether the table is a link or network, to which `missing=` and `signs=` apply.
    """
    source = preview.source
    preview.file.reject_options(["nodes", "weight", "max_p"], source.display_name, "a table")
    reader = _MatrixReader(preview, are_weights)
    array = reader.get_in_memory_array()
    if array is None:
        array = stack_row_blocks(reader.read_blocks(), len(reader.columns), scratch)
    row_names, column_names = reader.finish_names()
    note = f"{source.kind}, read as a table of {array.shape[0]:,} x {array.shape[1]:,}"
    note = "; ".join([note, *filter(None, reader.notes)])
    owner = scratch if isinstance(array, ArrayView) else None
    return NamedMatrix(
        source.display_name,
        array,
        row_names,
        column_names,
        note,
        owner,
        bool(preview.file.p_values),
    )


def stack_row_blocks(blocks: Iterable[np.ndarray], width: int, scratch: ScratchDirectory) -> Any:
    """Concatenate row blocks in memory or, if they are large, as an `ArrayView` of scratch."""
    chunk_height = max(2 * BATCH_SIZE // width, 1)
    stored, url, pending, fits_float32 = None, "", [], True
    for block in blocks:
        pending.append(block)
        fits_float32 = fits_float32 and find_lossless_dtype(block) == "float32"
        row_count = sum(map(len, pending))
        if row_count >= chunk_height and (url or row_count * width > MAX_IN_MEMORY_CELLS):
            if stored is None:
                chunks = chunk_height, min(width, _MAX_CHUNK_WIDTH)  # zarr pads a partial chunk
                url = scratch.allocate_url()
                stored = create_array(url, (0, width), chunks, block.dtype)
            rows, complete_count = np.concatenate(pending), row_count - row_count % chunk_height
            stored.append(rows[:complete_count])
            pending = [rows[complete_count:]]
    if stored is None:
        return np.concatenate(pending)
    stored.append(np.concatenate(pending))
    dtype = np.dtype(np.float32) if fits_float32 and stored.dtype.itemsize > 4 else stored.dtype
    return ArrayView(StoredArray(url), dtype, is_client_local=True)


class _MatrixReader:
    """Selects the name column and the value columns of a table, and reads and checks them."""

    def __init__(self, preview: TablePreview, are_weights: bool) -> None:
        self._preview, self._are_weights = preview, are_weights
        self._source, self._file = preview.source, preview.file
        if not preview.used_columns:
            raise InputError(f"{self._source.display_name} has no columns besides those in drop=.")
        self._has_header = has_header(preview, is_matrix=True)
        self._name_column = _select_name_column(preview, self._has_header)
        self.notes: list[str | None] = [
            "the first row names the columns" if self._has_header else "no header",
            "no row names"
            if self._name_column is None
            else f"row names from {self._describe_columns([self._name_column])}",
        ]
        self.columns = self._select_value_columns()
        matched = [name for name in preview.dropped_columns if not name.isdecimal()]
        unmatched = set(self._file.drop or ()) - set(preview.dropped_columns)
        self._name_filter = node_names.NameFilter(unmatched, matched)
        labels = [(self._has_header and preview.first_row[j]) or str(j + 1) for j in self.columns]
        self._summary_check = SummaryCheck(preview, labels)
        self._row_names: list[pa.Array] = []
        self._summary_rows: list[str] = []

    def get_in_memory_array(self) -> Any:
        """Return a DataFrame's own array if no value or row has to change, and otherwise None."""
        source, file = self._source, self._file
        if source.get_array is None or not source.numeric_columns.issuperset(self.columns):
            return None
        if file.missing or file.signs or file.p_values:
            return None
        if self._name_column is not None:
            for batch in source.read_batches([self._name_column], True):
                if len(self._read_row_names(batch).lines) < len(batch.lines):
                    self._row_names, self._summary_rows = [], []
                    return None
        array = source.get_array(self.columns)
        rows = array.tocsr() if sparse.issparse(array) else array
        first_block = _to_dense(rows[: max(BATCH_SIZE // 8 // len(self.columns), 8)])
        self._check_first_block(first_block)
        if self._row_names:
            sample = rows[:, :: self._summary_check.column_step]
            for block in split_range(sample.shape[0], BATCH_SIZE // 8 // sample.shape[1]):
                self._summary_check.add_rows(_to_dense(sample[block]))
        return array

    def read_blocks(self) -> Iterator[np.ndarray]:
        """Yield the values as float64 row blocks, and collect the row names."""
        name_columns = [] if self._name_column is None else [self._name_column]
        is_first = True
        batches = self._source.read_batches([*name_columns, *self.columns], self._has_header)
        for batch in prefetch_batches(batches):
            if name_columns:
                batch = self._read_row_names(batch)
            if not len(batch.lines):
                continue
            block = self._read_values(Batch(batch.cells[len(name_columns) :], batch.lines))
            if is_first:
                self._check_first_block(block)
            if name_columns:
                self._summary_check.add_rows(block[:, :: self._summary_check.column_step])
            is_first = False
            yield block
        if is_first:
            raise InputError(f"{self._source.display_name} is empty: it has no rows of numbers.")

    def finish_names(self) -> tuple[pa.Array | None, pa.Array | None]:
        """Check the rows, and return the row names and the column names, if there are any."""
        preview, label = self._preview, self._source.display_name
        self._name_filter.check_all_matched(label)
        if self._summary_rows:
            self.notes.append(f"left out as summary rows: {', '.join(self._summary_rows[:9])}")
        row_names = column_names = None
        if self._row_names:
            row_names = pa.concat_arrays(self._row_names)
            self._summary_check.check_rows(row_names, self._are_weights)
            row_names = self._normalize_names(row_names)
        if self._has_header and not self._source.has_positional_columns:
            names = convert_to_names([preview.first_row[j] or None for j in self.columns], label)
            column_names = self._normalize_names(names)
        is_network = preview.domains[0] == preview.domains[1]
        if (
            is_network
            and row_names is not None
            and column_names is not None
            and not column_names.null_count
        ):
            column_names, note = node_names.restore_r_names(row_names, column_names)
            self.notes.append(note)
        return row_names, column_names

    def _select_value_columns(self) -> list[int]:
        preview = self._preview
        columns = [j for j in preview.numeric_columns if j != self._name_column]
        if preview.has_unnamed_index and self._name_column != 0:
            columns = [j for j in columns if j != 0]
        if not columns or (self._has_header and len(self._source.head) == 1):
            raise InputError(
                f"{self._source.display_name} is empty: it has no rows of numbers under its first "
                "row."
            )
        annotations = find_annotation_columns(preview, columns, self._has_header)
        text_columns = [j for j in preview.text_columns if j != self._name_column]
        for reason, omitted in (("text", text_columns), ("annotations", annotations)):
            if omitted:
                self.notes.append(f"left out as {reason}: {self._describe_columns(omitted[:9])}")
        return [j for j in columns if j not in annotations]

    def _read_row_names(self, batch: Batch) -> Batch:
        """Collect the names in the first column, and return the rows that are not dropped."""
        source = self._source
        names = convert_to_names(batch.cells[0], source.display_name)
        is_dropped = self._name_filter.find_dropped(names)
        if re.search(b"__|N_", get_string_bytes(names)):
            is_summary = (
                pc.match_substring_regex(names, SUMMARY_ROW).fill_null(False).to_numpy(False)
            )
            for index in np.flatnonzero(is_summary):
                if (name := names[index].as_py()) not in (self._file.keep or ()):
                    self._summary_rows.append(name)
                    is_dropped = is_dropped | (np.arange(len(names)) == index)
        batch = Batch([names, *batch.cells[1:]], batch.lines).filter_rows(~is_dropped)
        if (is_blank := find_blank_cells(batch.cells[0])).any():
            raise InputError(
                f"{source.describe_line(batch.lines[is_blank.argmax()])}: the row has no name. "
                "Give it one, or remove it if it holds totals, units or a remark."
            )
        source.reject_line_breaks(
            batch.cells[0], lambda row: source.describe_line(batch.lines[row])
        )
        self._row_names.append(batch.cells[0])
        return batch

    def _read_values(self, batch: Batch) -> np.ndarray:
        source, height = self._source, len(batch.lines)

        def locate_cell(cell: int, first_column: int = 0) -> str:
            column = self._describe_columns([self.columns[first_column + cell // height]])
            return f"{source.describe_line(batch.lines[cell % height])}, {column}"

        has_one_type = len({cells.type for cells in batch.cells}) == 1
        arrays = [pa.concat_arrays(batch.cells)] if has_one_type else batch.cells
        parse = partial(parse_numbers, is_decimal_explicit=bool(self._file.decimal))
        values = np.concatenate(
            [
                parse(cells, source.decimal, partial(locate_cell, first_column=j))
                for j, cells in enumerate(arrays)
            ]
        )
        if self._file.p_values:
            values = weights.convert_p_values(values, locate_cell)
        if self._are_weights:
            values = weights.validate_weights(values, self._file, locate_cell, has_gaps=True)
        return values.reshape(-1, height).T

    def _check_first_block(self, block: np.ndarray) -> None:
        if self._has_header and not self._source.has_positional_columns:
            self._summary_check.check_columns(block)
        sample = block[: 50_000 // block.shape[1] + 1].ravel().astype(np.float64)
        sample = sample[~np.isnan(sample)]
        is_undeclared = self._are_weights and self._file.p_values is None and not self._file.values
        if is_undeclared and weights.resembles_unfiltered_p_values(sample):
            raise InputError(
                f"{self._source.display_name}: the values, from {sample.min():g} to "
                f"{sample.max():g}, look like p-values, of which the strongest would count least. "
                "Set p_values=yes to use -log10 p, or p_values=no to use the numbers."
            )

    def _normalize_names(self, names: pa.Array) -> pa.Array:
        names, note = node_names.trim_names(names, self._file.keep or ())
        self.notes += [note, node_names.warn_about_dates(names, self._source.display_name)]
        if not node_names.has_only_integers(
            names[:200].drop_null().to_pylist(), self._file.keep or ()
        ):
            return names
        names, note = node_names.normalize_integers(names)
        self.notes.append(note)
        return names

    def _describe_columns(self, columns: list[int]) -> str:
        return ", ".join(self._source.describe_column(j, self._has_header) for j in columns)


def _to_dense(block: Any) -> np.ndarray:
    return block.toarray() if sparse.issparse(block) else block


def _select_name_column(preview: TablePreview, is_headed: bool) -> int | None:
    """The index or first column if it holds names, or else the first text that is distinct."""
    first, *others = preview.used_columns
    label, text = preview.first_row[first], preview.text_columns
    distinct_text = next((j for j in text if preview.is_distinct(j)), None)
    if (
        is_headed
        and vocabulary.normalize_name(label) in vocabulary.COORDINATES
        and distinct_text is not None
    ):
        return distinct_text
    if first in text:
        return first
    is_labelled = is_headed and is_name_column_label(preview, label)
    is_row_number = preview.is_row_number_column(first) or not preview.is_distinct(first)
    if distinct_text is not None and is_row_number and not is_labelled:
        is_named = vocabulary.is_node_name(preview.first_row[distinct_text], preview.domains)
        if distinct_text == others[0] or is_named:
            return distinct_text
    if preview.has_index:
        return first
    return first if is_headed and _has_integer_names(preview, is_labelled) else distinct_text


def _has_integer_names(preview: TablePreview, is_labelled: bool) -> bool:
    """Whether the first column holds distinct integers that are unlike the next columns."""

    def has_distinct_integers(column: int) -> bool:
        return preview.is_distinct(column) and not preview.has_fractions(column)

    first, *others = preview.used_columns
    if not has_distinct_integers(first) or preview.has_default_names(preview.used_columns[:2]):
        return False
    label, other_labels = preview.first_row[first], [preview.first_row[j] for j in others]
    if is_labelled or (is_text(label) and not any(map(is_text, other_labels))):
        return True
    if has_digit(label) and mask_digits(label) in map(mask_digits, other_labels):
        return False
    row_count, smallest = (
        len(preview.columns[first]),
        preview.get_numbers(first).min(initial=np.inf),
    )
    if row_count > 3 and preview.is_row_number_column(first):
        return not preview.text_columns
    if row_count > 2 and all(
        smallest > 10 * preview.get_numbers(j).max(initial=1) for j in others[:20]
    ):
        return not preview.text_columns
    # Large counts are distinct as well, but then they are so in the next columns too.
    is_only_distinct = not any(map(has_distinct_integers, others[:2]))
    return row_count >= _MIN_ID_COUNT and is_only_distinct
