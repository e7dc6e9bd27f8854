"""Statistics of the first rows of a table, from which its header and layout are decided."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmca._types import DomainPair
from dmca.io import vocabulary
from dmca.io.cells import MISSING_VALUES, is_numeric, is_text
from dmca.io.file import File
from dmca.io.table import TableSource

MAX_EDGE_COLUMNS = 12  # a table with more numeric columns is wide
_INTEGER = re.compile(r"-?\d+(\.0*)?|\d(\.\d+)?e\+0[5-9]")  # R writes 100000 as 1e+05
_PLAIN_NUMBERS = re.compile(r"(?:-?\d++\.?\d*+(?:e[-+]?\d++)?\0)*+")
_UNNAMED = ("", "Unnamed: 0", "...1")  # an index column as pandas and R write and reread it
_DEFAULT_NAME = re.compile(r"(|V|X|f|_c?|column_?|Column)(\d+)")


@dataclass(frozen=True)
class TablePreview:
    """The first rows of `source`, with the user's options and domains."""

    source: TableSource
    file: File
    domains: DomainPair

    @cached_property
    def first_row(self) -> list[str]:
        return self.source.head[0]

    @property
    def explicit_header(self) -> bool | None:
        """Whether the first row is a header, if the user or the container says."""
        return self.source.has_header if self.file.header is None else self.file.header

    @cached_property
    def keys(self) -> list[str]:
        """The cells of the first row, normalised by `vocabulary.key`."""
        return [vocabulary.normalize_name(cell) for cell in self.first_row]

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        """Each column's cells below the first row, or in the first row if there is no other."""
        return list(zip(*(self.source.head[1:] or self.source.head), strict=True))

    @cached_property
    def dropped_columns(self) -> dict[str, list[int]]:
        """The columns that each item of `drop=` selects, by name or else by 1-based number."""
        selected = {}
        for name in self.file.drop or ():
            can_be_name = self.explicit_header is not False and name.lower() not in MISSING_VALUES
            matches = [j for j, cell in enumerate(self.first_row) if can_be_name and cell == name]
            if name.isdecimal() and not matches and 1 <= int(name) <= len(self.first_row):
                matches = [int(name) - 1]
            if matches:
                selected[name] = matches
        return selected

    @cached_property
    def used_columns(self) -> list[int]:
        """The columns that are neither empty nor dropped."""
        dropped = {j for columns in self.dropped_columns.values() for j in columns}
        return [
            j
            for j, cells in enumerate(self.columns)
            if (self.first_row[j] or any(cells)) and j not in dropped
        ]

    @cached_property
    def text_columns(self) -> list[int]:
        """The used columns in which most values are not numbers."""
        typed = self.source.numeric_columns
        return [j for j in self.used_columns if j not in typed and _is_mostly_text(self.columns[j])]

    @cached_property
    def numeric_columns(self) -> list[int]:
        """The other used columns."""
        text_columns = set(self.text_columns)
        return [j for j in self.used_columns if j not in text_columns]

    @property
    def is_wide(self) -> bool:
        return len(self.numeric_columns) > MAX_EDGE_COLUMNS

    @cached_property
    def has_text_above_numbers(self) -> bool:
        return any(
            is_text(self.first_row[j]) and any(self.columns[j]) for j in self.numeric_columns
        )

    @cached_property
    def has_index(self) -> bool:
        """Whether the first column holds row labels, as pandas and R write them."""
        if self.used_columns[:1] != [0] or self.has_two_index_levels:
            return False
        if self.source.has_index:
            return self.first_row[0] in _UNNAMED or self.is_distinct(0)
        is_unnamed = self.first_row[0] in _UNNAMED and self.explicit_header is not False
        return is_unnamed and (self.is_distinct(0) or self._has_text_header)

    @property
    def has_two_index_levels(self) -> bool:
        """Whether two unnamed columns precede the values, as in a stacked pandas DataFrame."""
        return self.used_columns == [0, 1, 2] and self.first_row[:2] == ["", ""]

    @property
    def has_unnamed_index(self) -> bool:
        return self.has_index and self.first_row[0] in _UNNAMED

    @cached_property
    def named_endpoints(self) -> tuple[int, int] | None:
        """The columns that are named after the two domains, or by a pair like source and target.

        A wide table of word counts may have such columns, so there they must hold text.
        """
        if self.explicit_header is False:
            return None
        candidates = self.text_columns if self.is_wide else self.used_columns
        keys = [vocabulary.normalize_name(self.first_row[j]) for j in candidates]
        for first, second in (
            map(vocabulary.normalize_name, self.domains),
            *vocabulary.ENDPOINT_NAMES,
        ):
            if first != second and keys.count(first) == keys.count(second) == 1:
                return candidates[keys.index(first)], candidates[keys.index(second)]
        return None

    def has_fractions(self, column: int) -> bool:
        """Return whether a column holds only numbers, not all of which are integers."""
        cells = self.columns[column]
        if is_numeric(self.first_row[column]) and not self.explicit_header:
            cells += (self.first_row[column],)
        has_fraction = any(is_numeric(cell) and not _INTEGER.fullmatch(cell) for cell in cells)
        return has_fraction and not any(map(is_text, cells))

    def is_distinct(self, *columns: int) -> bool:
        """Return whether over 90% of the rows differ in `columns`; a table may repeat a name."""
        rows = list(zip(*(self.columns[j] for j in columns), strict=True))
        return len(set(rows)) > 0.9 * len(rows)

    def get_numbers(self, column: int) -> np.ndarray:
        """Return the cells of a column that are plain finite numbers, as float64."""
        cells = (cell.replace(self.source.decimal, ".") for cell in self.columns[column])
        pattern = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.I | re.A)
        numbers = np.array([float(cell) for cell in cells if pattern.fullmatch(cell)])
        return numbers[np.isfinite(numbers)]

    def is_row_number_column(self, column: int) -> bool:
        """Return whether a column holds the row numbers from 0 or 1, in any order."""
        cells = self.columns[column]
        return any(
            set(cells) == set(map(str, range(start, start + len(cells)))) for start in (0, 1)
        )

    def has_default_names(self, columns: Sequence[int]) -> bool:
        """Return whether `columns` have a library's default names, such as V1, V2, V3."""
        matches = [_DEFAULT_NAME.fullmatch(self.first_row[j]) for j in columns]
        names = [(match[1], match[2]) for match in matches if match]
        return len(names) == len(columns) > 1 and any(
            names == [(names[0][0], str(start + i)) for i in range(len(names))] for start in (0, 1)
        )

    @property
    def _has_text_header(self) -> bool:
        """Whether names follow an empty cell above integers, as after pandas.concat."""
        has_integers = all(cell.isdecimal() for cell in self.columns[0])
        return has_integers and len(self.first_row) > 2 and all(map(is_text, self.first_row[1:]))


def _is_mostly_text(cells: tuple[str, ...]) -> bool:
    if _PLAIN_NUMBERS.fullmatch("\0".join(cells) + "\0"):  # one call for most columns
        return False
    text_cells = set(filter(is_text, set(cells)))
    if not text_cells:
        return False
    present_count = sum(cell.lower() not in MISSING_VALUES for cell in cells)
    return 2 * sum(map(text_cells.__contains__, cells)) > present_count
