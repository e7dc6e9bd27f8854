"""Streaming reader for Matrix Market files."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from dmca.errors import InputError
from dmca.io.arrays import check_declared_shape
from dmca.io.matrices import NamedMatrix
from dmca.io.opening import open_text, translate_parse_errors
from dmca.io.text import read_numbered_lines
from dmca.storage.sources import EntryBatch, EntrySource

BANNER = re.compile(r"\s*%%?MatrixMarket\s", re.IGNORECASE)
BLOCK_CHARACTERS = 2**22


class _Header(NamedTuple):
    shape: tuple[int, int]
    record_count: int  # the number of data lines
    field_count: int  # per data line: 1 for an array, 2 for a pattern and 3 otherwise
    is_symmetric: bool
    line_count: int  # including the comments and the size line


def read_matrix_market(path: str) -> NamedMatrix:
    """Read a real, integer or pattern matrix. The array layout is loaded; coordinates stream."""
    with open_text(path) as stream, translate_parse_errors(path, "Matrix Market"):
        header = _read_header(stream, path)
    symmetry = "symmetric" if header.is_symmetric else "general"
    note = f"Matrix Market, {header.shape[0]:,} x {header.shape[1]:,}, {symmetry}, without names"
    if header.field_count == 1:
        return NamedMatrix(path, _read_dense(path, header), note=note)
    check_declared_shape(header.shape, header.record_count, path)
    source = EntrySource(path, header.shape, header.record_count, _iterate_entries(path, header))
    return NamedMatrix(path, source, note=note)


def _read_header(stream: IO[str], path: str) -> _Header:
    lines = (
        (number, line.strip()) for number, line in read_numbered_lines(stream, path) if line.strip()
    )
    banner = next(lines, (0, ""))[1]
    if not BANNER.match(banner) or len(banner.split()) != 5:
        raise ValueError(f"its first line, {banner[:60]!r}, is not a banner of five words")
    layout, field, symmetry = banner.lower().split()[2:]
    if field == "complex" or symmetry not in ("general", "symmetric"):
        raise InputError(
            f"{path} is {field} and {symmetry}. Weights must be real and not negative."
        )
    number, size_line = next((entry for entry in lines if entry[1][0] != "%"), (0, ""))
    sizes = size_line.split()
    if len(sizes) != (2 if layout == "array" else 3) or not all(map(str.isdecimal, sizes)):
        raise ValueError(f"its size line, {size_line[:60]!r}, does not fit the layout {layout!r}")
    row_count, column_count = int(sizes[0]), int(sizes[1])
    is_symmetric = symmetry == "symmetric"
    if is_symmetric and row_count != column_count:
        raise InputError(f"{path} says that it is symmetric, but is {row_count} x {column_count}.")
    if layout == "array":
        record_count = (
            row_count * (row_count + 1) // 2 if is_symmetric else row_count * column_count
        )
        field_count = 1
    else:
        record_count, field_count = int(sizes[2]), 2 if field == "pattern" else 3
    return _Header((row_count, column_count), record_count, field_count, is_symmetric, number)


def _read_dense(path: str, header: _Header) -> np.ndarray:
    """Load the array layout: column-major values, of the lower triangle if it is symmetric."""
    blocks = [fields[0] for fields, _, _ in _iterate_blocks(path, header)]
    if not blocks:
        raise InputError(f"{path} is empty: its shape is {header.shape}.")
    if not header.is_symmetric:
        return np.concatenate(blocks).reshape(header.shape, order="F")
    matrix, upper = np.zeros(header.shape), np.triu(np.ones(header.shape, bool))
    matrix[upper] = matrix.T[upper] = np.concatenate(blocks)
    return matrix


def _iterate_entries(path: str, header: _Header) -> Iterator[EntryBatch]:
    for fields, text, first_line in _iterate_blocks(path, header):
        for indices, size in zip(fields[:2], header.shape, strict=True):
            is_valid = (indices >= 1) & (indices <= size) & (indices == np.floor(indices))
            if not is_valid.all():
                record = int(is_valid.argmin())
                raise InputError(
                    f"{path}, line {_split_records(text, first_line)[record][0]}: "
                    f"{indices[record]:g} is not an index from 1 to {size}."
                )
        rows, columns = ((indices - 1).astype(np.int32) for indices in fields[:2])
        values = fields[2] if header.field_count == 3 else np.ones(len(rows))
        yield EntryBatch(rows, columns, values)
        if header.is_symmetric:
            off_diagonal = rows != columns
            yield EntryBatch(columns[off_diagonal], rows[off_diagonal], values[off_diagonal])


def _iterate_blocks(path: str, header: _Header) -> Iterator[tuple[list[np.ndarray], str, int]]:
    """Yield the fields of each block of data lines, its text and its first line number."""
    record_count, first_line = 0, header.line_count + 1
    with open_text(path) as stream:
        _read_header(stream, path)
        while text := stream.read(BLOCK_CHARACTERS):
            text += (
                next(read_numbered_lines(stream, path), (0, ""))[1] + "\n"
            )  # completes the last line
            if fields := _parse_block(text, header.field_count, path, first_line):
                record_count += len(fields[0])
                yield fields, text, first_line
            first_line += text.count("\n")
    if record_count != header.record_count:
        raise InputError(
            f"{path} has {record_count:,} entries, and its header says {header.record_count:,}. "
            "It may be truncated."
        )


def _parse_block(text: str, field_count: int, path: str, first_line: int) -> list[np.ndarray]:
    """Return one float64 array per field, or an empty list if `text` has no data line."""
    if fields := _parse_numbers(text, field_count):
        return fields
    normalized = re.sub(r"(?m)^ ?%.*|^ | $", "", re.sub(r"[^\S\n]+", " ", text))
    if not normalized.strip() or (fields := _parse_numbers(normalized, field_count)):
        return fields
    records = _split_records(text, first_line)
    while len(records) > 1:  # bisect for the first invalid line
        half = records[: len(records) // 2]
        is_valid = _parse_numbers("".join(f"{line}\n" for _, line in half), field_count)
        records = records[len(half) :] if is_valid else half
    number, line = records[0]
    raise InputError(
        f"{path}, line {number}: expected {field_count} numbers separated by spaces, got "
        f"{line[:60]!r}. Correct the line."
    )


def _parse_numbers(text: str, field_count: int) -> list[np.ndarray]:
    """Parse lines of numbers separated by single spaces; return an empty list on failure."""
    names = list("ijv"[:field_count])
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(text.encode()),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=" ", quote_char=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.float64()), null_values=[]
            ),
        )
    except pa.ArrowInvalid:
        return []
    return [column.to_numpy() for column in table.columns] if len(table) else []


def _split_records(text: str, first_line: int) -> list[tuple[int, str]]:
    """Return the line number and normalized text of each data line."""
    lines = enumerate((" ".join(line.split()) for line in text.split("\n")), first_line)
    return [(number, line) for number, line in lines if line and line[0] != "%"]
