"""Delimited text, parsed a few megabytes at a time."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import count, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dmca.errors import InputError
from dmca.io.cells import find_blank_cells
from dmca.io.dialect import (
    COMMENT,
    DELIMITERS,
    Dialect,
    detect_dialect,
    make_field_count_error,
    split_line,
)
from dmca.io.file import File
from dmca.io.matrices import TEXT
from dmca.io.table import Batch, TablePartitions, TableSource

MAX_LINE_LENGTH = 2**24  # characters
BLOCK_CHARACTERS = 2**22
MAX_ARROW_COLUMNS = 2000  # beyond it, Arrow's 10 kB and 30 µs a column outweigh its speed
_MAX_QUOTED_LINES = 200  # that one cell may span

Opener = Callable[[], AbstractContextManager[IO[str]]]


def open_delimited_text(
    opener: Opener,
    label: str,
    file: File,
    split_file: Callable[[Dialect], TablePartitions | None] | None = None,
) -> TableSource:
    """Detect the dialect of the stream that `opener` opens, and return its table source."""
    with opener() as stream:
        dialect = detect_dialect(
            islice(read_numbered_lines(stream, label), file.skip, None), label, file
        )
    kind = f"{DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))}-separated text"
    if dialect.decimal == ",":
        kind += " with decimal commas"
    if dialect.title_count:
        kind += f", from line {dialect.first_line} (the lines above it are titles)"
    last_comment = "".join(dialect.comments[-1:]).lstrip("#% ")
    return TableSource(
        label,
        kind,
        dialect.head,
        partial(read_text_batches, opener, label, dialect),
        has_header=True if dialect.has_index else None,
        has_index=dialect.has_index,
        column_axis_name=dialect.column_axis_name,
        comments=dialect.comments,
        comment_cells=split_line(last_comment, dialect.delimiter, dialect.quotes),
        decimal=dialect.decimal,
        partitions=split_file(dialect) if split_file else None,
    )


def read_numbered_lines(stream: IO[str], label: str) -> Iterator[tuple[int, str]]:
    """Yield each line's 1-based number and its text, without line end or byte order mark."""
    for number in count(1):
        if not (line := _read_line(stream, label)):
            return
        _refuse_nul(line, label, number)
        yield number, line.rstrip("\n").lstrip("\ufeff")


def read_text_batches(
    opener: Opener, label: str, dialect: Dialect, columns: Sequence[int], skip_header: bool
) -> Iterator[Batch]:
    """Yield the trimmed cells of `columns`, without comments, blank rows and any header."""
    with opener() as stream:
        line = dialect.first_line
        for _ in range(line - 1):
            _read_line(stream, label)
        if skip_header:
            line += _complete_records(_read_line(stream, label), stream, label, dialect).count("\n")
        while text := stream.read(BLOCK_CHARACTERS):
            text = _complete_records(text + _read_line(stream, label), stream, label, dialect)
            _refuse_nul(text, label, line)
            batch, line_count = _parse_block(text, line, label, dialect, columns)
            line += line_count
            if len(batch.lines):
                yield batch


def _read_line(stream: IO[str], label: str) -> str:
    line = stream.readline(MAX_LINE_LENGTH + 1)
    if len(line) > MAX_LINE_LENGTH:
        raise InputError(
            f"{label} has a line of over {MAX_LINE_LENGTH:,} characters, which is the limit."
        )
    return line


def _refuse_nul(text: str, label: str, line: int) -> None:
    if "\0" in text:
        line += text.count("\n", 0, text.index("\0"))
        raise InputError(
            f"{label}, line {line} holds a NUL character. Remove it, or set encoding=utf-16 if the "
            "file has that encoding. A binary file needs its format's suffix."
        )


def _get_quoted_cell_pattern(dialect: Dialect) -> str:
    """A pattern whose group is the closing quote. One within a cell, as in 5" disk, opens none."""
    return rf'(?<![^{re.escape(dialect.delimiter)}\n ])"(?:[^"]++|"")*+(")?'


def _complete_records(text: str, stream: IO[str], label: str, dialect: Dialect) -> str:
    """Append lines from `stream` while `text` ends inside a quoted cell."""
    if not dialect.quotes or '"' not in text or text.count('"') % 2 == 0:
        return text
    start = 0
    for _ in range(_MAX_QUOTED_LINES):
        cells = re.compile(_get_quoted_cell_pattern(dialect)).finditer(text, start)
        start = next((cell.start() for cell in cells if not cell[1]), -1)
        if start < 0 or not (line := _read_line(stream, label)):
            break
        text += line
    return text


def _parse_block(
    text: str, first_line: int, label: str, dialect: Dialect, columns: Sequence[int]
) -> tuple[Batch, int]:
    """Return the rows that are not blank, and the number of lines in the text."""
    data = _normalize_text(text, dialect)
    lines = first_line + np.arange(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
    parser = _parse_with_csv if len(dialect.head[0]) > MAX_ARROW_COLUMNS else _parse_with_arrow
    batch = parser(data, lines, label, dialect, columns)
    is_blank = find_blank_cells(batch.cells[0])
    for column in batch.cells[1:]:
        if not is_blank.any():
            break
        is_blank &= find_blank_cells(column)
    return batch.filter_rows(~is_blank), len(lines)


def _parse_with_arrow(
    data: bytes, lines: np.ndarray, label: str, dialect: Dialect, columns: Sequence[int]
) -> Batch:
    table, invalid_rows = _read_csv(data, dialect, columns)
    has_quotes = dialect.quotes and b'"' in data
    # Arrow joins the lines after a stray quote, and does not count the lines in a cell.
    if has_quotes and not _has_one_record_a_line(data, len(table) + len(invalid_rows), len(lines)):
        lines = np.array([line for line, _ in _parse_records(data, lines[0], label, dialect)])
    for row in invalid_rows:
        _check_invalid_row(
            row.text, row.actual_columns, f"{label}, line {lines[row.number - 1]}", dialect
        )
    cells = [column.combine_chunks() for column in table.columns]
    spaces = {b" ", b"\t"} - {dialect.delimiter.encode()}
    if has_quotes or not data.isascii() or any(space in data for space in spaces):
        cells = [pc.utf8_trim_whitespace(column) for column in cells]
    return Batch(cells, np.delete(lines, [row.number - 1 for row in invalid_rows]))


def _parse_with_csv(
    data: bytes, lines: np.ndarray, label: str, dialect: Dialect, columns: Sequence[int]
) -> Batch:
    width, kept_lines, cells = len(dialect.head[0]), [], []
    for line, row in _parse_records(data, lines[0], label, dialect):
        if len(row) == width:
            kept_lines.append(line)
            cells += row
        elif any(row):
            _check_invalid_row(
                dialect.delimiter.join(row), len(row), f"{label}, line {line}", dialect
            )
    by_column = np.add.outer(columns, width * np.arange(len(kept_lines))).ravel()
    flat = pc.utf8_trim_whitespace(pa.array(cells, TEXT).take(by_column))
    return Batch(
        [flat.slice(j * len(kept_lines), len(kept_lines)) for j in range(len(columns))],
        np.array(kept_lines),
    )


def _check_invalid_row(text: str, field_count: int, location: str, dialect: Dialect) -> None:
    """A row of another width than the table's must be blank or a comment."""
    if text.strip(f' \t"{dialect.delimiter}') and not text.startswith(("#", "%")):
        raise make_field_count_error(location, field_count, len(dialect.head[0]), text)


def _normalize_text(text: str, dialect: Dialect) -> bytes:
    """Encode `text`, with comments as empty lines and runs of white space as one delimiter."""
    if any(mark in text for mark in "#%`"):
        text = re.sub(rf"\n(?:{COMMENT})(?=\n|$)", "\n", f"\n{text}")[1:]
    if dialect.quotes and '"' in text and f'{dialect.delimiter} "' in text:
        # Arrow sees a quote only at the very start of a cell.
        text = re.sub(
            f'(?<={re.escape(dialect.delimiter)}) +(?=")|({_get_quoted_cell_pattern(dialect)})',
            r"\1",
            text,
        )
    data = text.replace("\ufeff", "").encode()
    data = data if data.endswith(b"\n") else data + b"\n"
    if dialect.delimiter == " ":
        codes = np.frombuffer(b"\n" + data.replace(b"\t", b" "), np.uint8)
        space = codes == ord(" ")
        codes = _delete_bytes(
            codes, np.flatnonzero(space[1:] & (space | (codes == ord("\n")))[:-1]) + 1
        )
        codes = _delete_bytes(
            codes, np.flatnonzero((codes[:-1] == ord(" ")) & (codes[1:] == ord("\n")))
        )
        return codes[1:].tobytes()
    return data


def _delete_bytes(codes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.delete(codes, indices) if len(indices) else codes


def _read_csv(data: bytes, dialect: Dialect, columns: Sequence[int]) -> tuple[pa.Table, list[Any]]:
    """The selected columns as text, and the rows that have another number of fields."""
    names = [str(column) for column in range(len(dialect.head[0]))]
    selected = [names[column] for column in columns]
    invalid_rows: list[Any] = []

    def record_invalid_row(row: Any) -> str:
        invalid_rows.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        arrow_csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char='"' if dialect.quotes else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=record_invalid_row,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(selected, TEXT), include_columns=selected, check_utf8=False
        ),
    )
    return table, invalid_rows


def _has_one_record_a_line(data: bytes, record_count: int, line_count: int) -> bool:
    last_line = data[data.rfind(b"\n", 0, -1) + 1 :]
    return record_count == line_count and last_line.count(b'"') % 2 == 0


def _parse_records(
    data: bytes, first_line: int, label: str, dialect: Dialect
) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells."""
    reader = csv.reader(
        (line.decode() for line in io.BytesIO(data)),
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE,
        strict=True,
    )
    line = first_line
    try:
        for row in reader:
            yield line, row
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(
            f"{label}, line {line} has a double quote that is not closed where its cell ends. "
            "Correct it, or set quotes=no if quotes are ordinary characters in this file."
        ) from None
