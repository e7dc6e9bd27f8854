"""The rule that decides whether the first row of a table is a header."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.cells import has_digit, is_numeric, is_text, mask_digits
from dmca.io.file import File
from dmca.io.preview import TablePreview
from dmca.io.table import TableSource


def detect_header(table: TableSource, known_names: Collection[str] = ()) -> bool:
    """Apply `has_header` to a table of records, such as positions or covariates."""
    return has_header(TablePreview(table, File(None), ("", "")), known_names=known_names)


def has_header(
    preview: TablePreview, is_matrix: bool = False, known_names: Collection[str] = ()
) -> bool:
    """Return whether the first row names the columns.

    The first of these that applies decides:

    1. The user or the container says so, or the first cell is empty above row labels.
    2. The row holds a name that an option requests, or text above a column of values: a header.
    3. It holds numbers: a header only if they are labels, see `_has_numeric_labels`.
    4. One of its cells recurs below, perhaps with other digits: data.
    5. It holds a conventional column name, or words above numbers or identifiers: a header.

    Parameters
    ----------
    preview : TablePreview
        The first rows.
    is_matrix : bool
        Whether the table is a matrix. Otherwise its first two columns may hold any names.
    known_names : collection of str
        Further conventional column names.

    Raises
    ------
    InputError
        If the row is as plausible as a header as it is as data.
    """
    if preview.explicit_header is not None:
        return preview.explicit_header
    if preview.has_index or preview.has_two_index_levels:
        return True
    file, first_row, used = preview.file, preview.first_row, preview.used_columns
    requested = {str(name).casefold() for name in (*(file.nodes or ()), file.weight or "none")}
    if any(cell.casefold() in requested and is_text(cell) for cell in first_row):
        return True
    value_columns = [j for j in preview.numeric_columns if is_matrix or j not in used[:2]]
    if any(is_text(first_row[j]) for j in value_columns):
        return True
    if is_matrix and all(is_text(first_row[j]) for j in used[1:]):
        return True
    if is_matrix or any(_is_value(preview, j) for j in used):
        return _has_numeric_labels(preview, is_matrix)
    if not preview.named_endpoints and any(_is_repeated_below(preview, j) for j in used):
        return False
    names = [*filter(None, preview.domains), *known_names]
    candidates = [j for j in used if preview.named_endpoints or not _is_letter_node(preview, j)]
    if any(vocabulary.is_node_name(first_row[j], names) for j in candidates):
        return True
    are_words = not any(has_digit(first_row[j]) for j in used[:2])
    are_ids = all(has_digit(cell) for j in used[:2] for cell in preview.columns[j])
    return are_words and (are_ids or any(_has_one_id_pattern(preview, j) for j in used[:2]))


def use_commented_header(preview: TablePreview) -> TablePreview:
    """Use a last comment such as "# paper word count" as the header, as numpy writes it."""
    source, cells = preview.source, preview.source.comment_cells
    if preview.explicit_header is not None or len(cells) != len(preview.first_row):
        return preview
    with_header = replace(
        source,
        head=[cells, *source.head],
        has_header=True,
        kind=f"{source.kind}, its header in a comment",
        read_batches=lambda columns, _: source.read_batches(columns, False),
        partitions=None,
    )
    candidate = replace(preview, source=with_header)
    return candidate if candidate.named_endpoints and not has_header(preview) else preview


def is_name_column_label(preview: TablePreview, cell: str) -> bool:
    """Return whether `cell` labels a column of names, as "gene" does and "x" and "gene1" do not."""
    is_word = re.fullmatch(r"\D{2,}", cell) is not None
    return is_word and vocabulary.is_node_name(cell, preview.domains)


def _is_value(preview: TablePreview, column: int) -> bool:
    """Whether the first cell is a number, or a missing value above numbers."""
    cell = preview.first_row[column]
    is_missing = bool(cell) and not is_text(cell)
    return is_numeric(cell) or (is_missing and column not in preview.text_columns)


def _is_letter_node(preview: TablePreview, column: int) -> bool:
    """Whether the first cell is a single letter, such as x, above another single letter."""
    has_letter = any(len(cell) == 1 and cell.isalpha() for cell in preview.columns[column])
    return len(preview.first_row[column]) == 1 and has_letter


def _has_one_id_pattern(preview: TablePreview, column: int) -> bool:
    """Whether the cells are all numbers, or are several names that differ only in their digits."""
    cells = set(preview.columns[column])
    return all(map(is_numeric, cells)) or len(set(map(mask_digits, cells))) == 1 < len(cells)


def _is_repeated_below(preview: TablePreview, column: int) -> bool:
    if len(preview.source.head) == 1:
        return False
    pattern = mask_digits(preview.first_row[column].casefold())
    return any(mask_digits(cell.casefold()) == pattern for cell in preview.columns[column])


def _has_numeric_labels(preview: TablePreview, is_matrix: bool) -> bool:
    """Whether the numbers in the first row are column labels and not data."""
    used = preview.used_columns
    corner, *cells = (preview.first_row[j] for j in used)
    if len(preview.source.head) == 1 or not cells:
        return False
    if [corner, *cells] == [str(j) for j in range(len(used))]:
        return _are_default_labels(preview, is_matrix)
    if not is_matrix:
        return _is_unnamed_series(preview)
    are_integers = all(re.fullmatch(r"\d{1,18}", cell) for cell in cells)
    if not is_text(corner) or not are_integers or len(set(cells)) < len(cells):
        return False
    is_increasing = all(int(left) < int(right) for left, right in pairwise(cells))
    if (is_increasing and len(cells) > 5) or is_name_column_label(preview, corner):
        return True
    raise _make_ambiguity_error(preview)


def _are_default_labels(preview: TablePreview, is_matrix: bool) -> bool:
    """Whether the row 0, 1, 2 is the default header of pandas, and not the edge from 0 to 1."""
    used = preview.used_columns
    if preview.text_columns or len(used) > 3:
        return True
    if all("." in cell for cell in preview.columns[used[-1]]):
        return True
    pairs = list(zip(*(preview.columns[j] for j in used[:2]), strict=True))
    is_only_repeat = ("0", "1") in pairs and len(set(pairs)) == len(pairs) > 3
    continues_sequence = pairs[0] != ("0", "0") and (
        pairs[0][0] in ("0", "1", "2") or max(map(len, pairs[0])) == 1
    )
    if preview.source.comments or (continues_sequence and not is_only_repeat and not is_matrix):
        return False
    raise _make_ambiguity_error(preview)


def _is_unnamed_series(preview: TablePreview) -> bool:
    """Whether names precede a numeric label, as in "user,item,0" from a pandas Series."""
    *name_columns, last = preview.used_columns
    if len(name_columns) < 2 or not all(is_text(preview.first_row[j]) for j in name_columns):
        return False
    rows = [row for row in preview.source.head[1:] if row != preview.first_row]
    if any(row[j] == preview.first_row[j] for row in rows for j in name_columns):
        return False
    if preview.first_row[last] == "0":
        is_only_zero = all(row[last] != "0" for row in rows)
        recurs = any(_is_repeated_below(preview, j) for j in name_columns)
        return bool(preview.named_endpoints) or (is_only_zero and not recurs)
    if preview.named_endpoints:
        raise _make_ambiguity_error(preview)
    return False


def _make_ambiguity_error(preview: TablePreview) -> InputError:
    return InputError(
        f"{preview.source.display_name}: the first row, {preview.first_row[:6]}, could be a "
        "header or data. Set header=yes or header=no."
    )
