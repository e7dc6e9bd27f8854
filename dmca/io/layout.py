"""The rules that decide whether a table is an edge list or a matrix."""

import re
from collections.abc import Sequence

import numpy as np

from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.cells import is_text, mask_digits
from dmca.io.header import is_name_column_label
from dmca.io.preview import TablePreview

_CONCLUSIVE_ROW_COUNT = 30  # so many pairs of small counts would not be distinct by chance
# 1.10 may be a name, but 0.25 and 1.10e+00 are measurements.
_MEASUREMENT = re.compile(r"-?0[.,]\d+|-?\d\.\d+e[-+]\d+")


def is_edge_list(preview: TablePreview) -> bool:
    """Return True for an edge list and False for a matrix.

    Options decide first, then the names of the endpoints, the width, the row labels, and the
    positions of the text columns. Numbers alone are decided by `_classify_numbers`.

    Raises
    ------
    InputError
        If the first rows fit both layouts.
    """
    file, text = preview.file, preview.text_columns
    if file.format or file.nodes or file.weight is not None:
        return file.format != "table"
    if preview.named_endpoints or preview.has_two_index_levels:
        return True
    if preview.is_wide:
        return len(text) > 1 and not any(map(preview.is_distinct, text[:1] + text[-1:]))
    columns = preview.used_columns[preview.has_index :]
    if preview.has_index and 0 in text:
        return len(text) > 1 and text[1] == columns[0] and len(preview.numeric_columns) < 2
    if len(columns) < 2:
        return not preview.has_index
    has_labels = (
        preview.has_text_above_numbers
        or preview.explicit_header
        or preview.has_index
        or (
            preview.has_default_names(columns)
            and (len(columns) > 3 or _has_fractional_endpoint(preview, columns))
        )
    )
    if text:
        decision = _classify_text(preview, columns, bool(has_labels))
    else:
        decision = _classify_numbers(preview, columns, bool(has_labels))
    if decision is None:
        raise InputError(
            f"{preview.source.display_name} could be an edge list or a table: it starts "
            f"{preview.source.head[:2]}. Set format=edges or format=table. For an edge list, it "
            "is enough to name the weight column, as in weight=3."
        )
    return decision


def _classify_text(preview: TablePreview, columns: list[int], has_labels: bool) -> bool | None:
    """Decide for a table with text columns. None means that it is ambiguous."""
    text = preview.text_columns
    numeric = [j for j in columns if j not in text]
    has_row_names = preview.is_distinct(text[0])
    if len(columns) == 2:
        is_one_column = has_labels and has_row_names and preview.has_fractions(columns[1])
        return not is_one_column or _has_edge_names(preview, columns)
    if not has_labels:
        corner = preview.first_row[columns[0]]
        if text == columns[:1] and has_row_names and is_name_column_label(preview, corner):
            is_word_list = all(map(str.isalpha, preview.columns[text[0]]))
            return None if is_word_list and len(columns) == 3 else False
        if len(columns) == 3 or len(text) > 1 or text == [columns[1]]:
            return True
        return False if has_row_names or _has_fractional_endpoint(preview, columns) else None
    is_series = _is_series(preview, numeric[-3:]) and len(numeric) >= max(min(len(text) + 1, 3), 2)
    has_names_first = text[0] == columns[0] or preview.is_row_number_column(columns[0])
    if has_row_names and has_names_first and is_series:
        if preview.has_default_names(columns):
            return None if len(columns) == 3 or len(text) > 1 else False
        return False
    if _has_edge_names(preview, columns) or text == [columns[1]]:
        return True
    if len(text) > 1:  # names in the first column and remarks in the last make a table
        is_annotated = sum(preview.keys[j] in vocabulary.COORDINATES for j in columns) > 2
        is_adjacent = text[1] == text[0] + 1 and not is_annotated
        return is_adjacent or len(numeric) < 2 or not has_row_names
    if _has_fractional_endpoint(preview, columns):
        return False
    if not has_row_names:
        return not _is_series(preview, numeric) or preview.has_default_names(columns)
    return False if len(columns) > 3 or _is_series(preview, numeric) else None


def _classify_numbers(preview: TablePreview, columns: list[int], has_labels: bool) -> bool | None:
    """Decide for a table without text columns. None means that it is ambiguous."""
    if len(columns) > 2 and _is_symmetric(preview, columns, has_labels):
        return False
    has_fractional_endpoint = _has_fractional_endpoint(preview, columns)
    if not has_labels:
        if len(columns) > 3:
            return False if has_fractional_endpoint else None
        cells = (row[j] for row in preview.source.head for j in columns[:2])
        return None if has_fractional_endpoint and any(map(_MEASUREMENT.fullmatch, cells)) else True
    has_default_names = preview.has_default_names(columns)
    if not has_default_names and _has_edge_names(preview, columns):
        return True
    if has_fractional_endpoint or len(columns) > 3:
        return False
    if preview.has_index and has_default_names and not _is_row_order(preview):
        return False
    if preview.has_index and not preview.has_unnamed_index:
        return False if has_default_names or _is_series(preview, columns) else None
    if len(columns) == 2:
        return _classify_integer_pairs(preview, columns)
    if not has_default_names and _is_series(preview, columns):
        return False
    return _classify_integer_triples(preview, columns, has_default_names)


def _classify_integer_pairs(preview: TablePreview, columns: list[int]) -> bool | None:
    if preview.has_default_names(columns) and (
        preview.has_index or preview.source.has_positional_columns
    ):
        has_repeated_node = not all(map(preview.is_distinct, columns))
        return True if has_repeated_node and preview.is_distinct(*columns) else None
    if preview.has_index:
        return False if _is_series(preview, columns) else None
    return True


def _classify_integer_triples(
    preview: TablePreview, columns: list[int], has_default_names: bool
) -> bool | None:
    """An edge list repeats nodes but not pairs. The columns of a matrix have similar ranges."""
    row_count = len(preview.columns[0])
    maxima = [preview.get_numbers(j).max(initial=0) + 2 for j in columns]
    are_ranges_similar = max(maxima) <= 4 * min(maxima) and not preview.has_fractions(columns[2])
    has_zero = "0" in preview.columns[columns[2]]
    are_pairs_distinct = preview.is_distinct(*columns[:2])
    if not preview.is_distinct(columns[0]):
        is_sorted = (np.diff(preview.get_numbers(columns[0])) >= 0).all()
        is_listing = row_count > 2 and is_sorted and not has_zero
        is_conclusive = row_count >= _CONCLUSIVE_ROW_COUNT or is_listing or not are_ranges_similar
        if are_pairs_distinct and is_conclusive:
            return True
        if not has_default_names:
            return None if are_ranges_similar else True
        return False if are_ranges_similar and not are_pairs_distinct else None
    is_conclusive = row_count >= _CONCLUSIVE_ROW_COUNT or has_zero
    return False if has_default_names and are_ranges_similar and is_conclusive else None


def _is_row_order(preview: TablePreview) -> bool:
    """Whether the index could be what is left of row numbers after filtering or sorting."""
    numbers = preview.get_numbers(0)
    return preview.is_row_number_column(0) or bool((numbers[1:] > numbers[:-1]).all())


def _has_fractional_endpoint(preview: TablePreview, columns: list[int]) -> bool:
    return any(map(preview.has_fractions, columns[:2]))


def _is_symmetric(preview: TablePreview, columns: list[int], has_labels: bool) -> bool:
    """Whether the values form a symmetric square, as a small adjacency matrix does."""
    rows = [tuple(row[j] for j in columns) for row in preview.source.head[has_labels:]]
    return rows == list(zip(*rows, strict=True))


def _has_edge_names(preview: TablePreview, columns: list[int]) -> bool:
    """Whether the column names are like "rating", or "user" and "item", and not like "sample3"."""
    names = [preview.first_row[j] for j in columns]
    if any(preview.keys[j] in vocabulary.WEIGHTS | {"timestamp"} for j in columns):
        return True
    is_node = [vocabulary.is_node_name(name, preview.domains) for name in names[:3]]
    if is_node[:2] == [True, True] and not any(is_node[2:]):
        are_words = min(map(len, names[:2])) > 1  # x and y may be coordinates
        return not _has_fractional_endpoint(preview, columns) or (len(columns) == 2 and are_words)
    is_dated = len(columns) <= 4 and any(map(vocabulary.is_time_name, names[2:]))
    return is_dated and not preview.is_distinct(columns[0])


def _is_series(preview: TablePreview, columns: Sequence[int]) -> bool:
    """Whether the column names differ only in their digits, or are all numbers."""
    names = [preview.first_row[j] for j in columns]
    return len(names) > 1 and (
        len(set(map(mask_digits, names))) == 1 or not any(map(is_text, names))
    )
