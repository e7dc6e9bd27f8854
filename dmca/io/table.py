"""The common form of delimited text, parquet, worksheets and DataFrames: Arrow batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca.errors import InputError
from dmca.io.cells import Locator

PREVIEW_ROWS = 200

# Takes column indices and a maximum row count, and yields one array for each of these columns.
type ColumnReader = Callable[[Sequence[int], int], Iterable[list[pa.Array]]]


class Batch(NamedTuple):
    """Consecutive rows of the requested columns."""

    cells: list[pa.Array]  # one array for each requested column
    lines: np.ndarray  # the 1-based line or row number of each row

    def filter_rows(self, mask: np.ndarray) -> Batch:
        """Return the rows where `mask` is true."""
        if mask.all():
            return self
        arrow_mask = pa.array(mask)
        return Batch([column.filter(arrow_mask) for column in self.cells], self.lines[mask])


# Takes column indices, whether to skip a header, and the number of the first row.
type PartitionReader = Callable[[Sequence[int], bool, int], Iterator[Batch]]


class TablePartitions(NamedTuple):
    """Consecutive parts of a table that tasks can read independently. All fields pickle.

    Attributes
    ----------
    items : sequence
        Descriptions of files or of byte ranges, or dask's `Delayed` objects.
    open_partition : callable
        Takes an item, or a `Delayed` item's value.
    is_speculative : bool
        Whether the table must be read as a whole if a part fails. A range of text does not know
        its line numbers, and may end inside a quoted cell.
    """

    items: Sequence[Any]
    open_partition: Callable[[Any], PartitionReader]
    is_speculative: bool = False


@dataclass(frozen=True)
class TableSource:
    """A table of any origin, whose columns can be read in batches any number of times.

    Parameters
    ----------
    label : str
        The path, or another name for messages.
    kind : str
        The container, for notes, such as "tab-separated text".
    head : list of list of str
        The first rows as text, all of one length. The first may be a header.
    read_batches : callable
        Takes the column indices and whether to skip a header, and yields `Batch` objects.
    has_header : bool, optional
        Whether the first row is a header, if the container determines it.
    has_index : bool
        Whether the container marks the first column as the row labels.
    comments : list of str
        The first three and the last of the comments above the table.
    comment_cells : list of str
        The last comment, split like a row.
    decimal : {".", ","}
        The decimal separator.
    unit : {"line", "row"}
        What `Batch.lines` counts.
    numeric_columns : frozenset of int
        The columns that have a numeric type in the container.
    column_axis_name : str
        The name of the column axis, as in a pandas pivot table.
    has_positional_columns : bool
        Whether the column names are only the default labels 0, 1, 2 of a pandas DataFrame.
    get_array : callable, optional
        Returns the numeric columns with the given indices as an array, if they are in memory.
    partitions : TablePartitions, optional
        The files of a parquet dataset, the partitions of a dask DataFrame, or ranges of text.
    """

    display_name: str
    kind: str
    head: list[list[str]]
    read_batches: Callable[[Sequence[int], bool], Iterator[Batch]]
    has_header: bool | None = None
    has_index: bool = False
    comments: list[str] = field(default_factory=list)
    comment_cells: list[str] = field(default_factory=list)
    decimal: str = "."
    unit: str = "line"
    numeric_columns: frozenset[int] = frozenset()
    column_axis_name: str = ""
    has_positional_columns: bool = False
    get_array: Callable[[Sequence[int]], Any] | None = None
    partitions: TablePartitions | None = None

    def describe_line(self, line: int) -> str:
        """Return the location of a line for messages."""
        return f"{self.display_name}, {self.unit} {line}"

    def describe_column(self, column: int, has_header: bool) -> str:
        """Return a column's name, or else its 1-based number, for messages."""
        name = self.head[0][column] if has_header else ""
        return f"column {name[:60]!r}" if name else f"column {column + 1}"

    def reject_line_breaks(self, names: pa.Array, locate: Locator) -> None:
        """Refuse a name with a line break in text, where two stray quotes produce one."""
        if self.unit != "line" or b"\n" not in get_string_bytes(names):
            return
        if (row := pc.index(pc.match_substring(names, "\n"), True).as_py()) >= 0:
            raise InputError(
                f"{locate(row)}: the name {names[row].as_py()[:60]!r} holds a line break. Remove "
                "it, or set quotes=no if double quotes are ordinary characters in this file."
            )


def get_string_bytes(cells: pa.Array) -> bytes:
    """Return the character buffer of a string array. For a slice, it includes other cells."""
    return (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()


def merge_column_levels(levels: Sequence[Sequence[str]]) -> list[str]:
    """Join the levels of a hierarchical header by "_", without the levels that are constant.

    An empty cell continues the label on its left, as in the merged cells of a worksheet.
    """
    if len(levels) == 1:
        return list(levels[0])
    upper_levels: list[list[str]] = [
        list(accumulate(level, _fill_merged_cell)) for level in levels[:-1]
    ]
    levels = [*upper_levels, levels[-1]]
    varying_levels = [level for level in levels if len(set(level)) > 1] or levels[-1:]
    return ["_".join(filter(None, parts)) for parts in zip(*varying_levels, strict=True)]


def _fill_merged_cell(left: str, cell: str) -> str:
    return cell or left
