"""Edge lists that are given as a list of tuples or as an array with one row per edge."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dmca.errors import DataWarning, InputError
from dmca.io.file import File
from dmca.storage.sources import EntrySource

_COLUMNS = "source", "target", "weight"
_MIN_ROWS = 5  # fewer rows have distinct pairs by chance too often
_SAMPLE_ROWS = 10_000


def convert_edge_records(file: File, display_name: str) -> File:
    """Return `file` with a DataFrame as its source if that is a list or array of edges.

    The rows are edges if `format="edges"` says so, if they hold names or a dict of attributes, or
    if they are pairs given as tuples. Any other list or array is a matrix, and `file` is returned.

    Raises
    ------
    InputError
        If a list of numbers could be either edges or a matrix.
    """
    rows = file.source
    if file.format == "table" or not _has_rows(rows):
        return file
    first_row = rows[0]
    has_names = any(isinstance(cell, str) for cell in first_row[:2])
    has_attributes = isinstance(first_row[-1], dict)
    is_record = isinstance(rows, list) and isinstance(first_row, tuple)
    if file.format == "edges" or (len(first_row) <= 3 and (has_names or has_attributes)):
        return _wrap_frame(file, display_name)
    if isinstance(rows, np.ndarray) or len(first_row) > 3:
        return file
    if (pairs := _sample_integer_pairs(rows)) is None:
        return file
    if is_record and len(first_row) == 2:
        return _wrap_frame(file, display_name)
    if is_record or _resembles_edge_list(pairs):
        raise InputError(
            f"{_describe_ambiguity(display_name, pairs)} Specify format=edges or format=table."
        )
    return file


def check_dense_layout(array: Any, file: File, display_name: str) -> None:
    """Warn if a dense `array`, which is read as a matrix, resembles an edge list.

    Both layouts are checked: one edge per row, and two rows with one edge per column.

    Raises
    ------
    InputError
        If `file` has `format="edges"`, which would otherwise have no effect.
    """
    remedy = 'For edges, give a DataFrame, or a numpy array as dmca.File(rows, format="edges").'
    if file.format == "edges":
        raise InputError(f"{display_name} can be read only as a matrix. {remedy}")
    if file.format or isinstance(array, EntrySource) or sparse.issparse(array):
        return
    if array.shape[1] in (2, 3):
        rows = np.asarray(array[:_SAMPLE_ROWS])
    elif array.shape[0] == 2 and array.shape[1] > 3:
        rows = np.asarray(array[:, :_SAMPLE_ROWS]).T
    else:
        return
    if (pairs := _sample_integer_pairs(rows)) is not None and _resembles_edge_list(pairs):
        message = f"{_describe_ambiguity(display_name, pairs)} It is read as a table. {remedy}"
        warnings.warn(message, DataWarning, stacklevel=2)


def _describe_ambiguity(display_name: str, pairs: np.ndarray) -> str:
    return (
        f"{display_name} could be an edge list or a table: it starts with pairs of integers such "
        f"as {pairs[:3].tolist()}."
    )


def _has_rows(source: Any) -> bool:
    """Return whether `source` is a non-empty sequence whose first item has two or more cells."""
    if type(source) is np.ndarray:
        return source.ndim == 2 and len(source) > 0 and source.shape[1] >= 2
    if not isinstance(source, list | tuple) or not source:
        return False
    return isinstance(source[0], list | tuple) and len(source[0]) >= 2


def _sample_integer_pairs(rows: Any) -> np.ndarray | None:
    """Return the first two columns of the leading rows, or None unless they are integers."""
    sample = rows[:_SAMPLE_ROWS]
    if not all(isinstance(row, list | tuple | np.ndarray) for row in sample):
        return None
    try:
        pairs = np.array([(float(row[0]), float(row[1])) for row in sample])
    except ValueError, TypeError, OverflowError, LookupError:
        return None
    is_integer = (np.abs(pairs) < 2**63) & (np.floor(pairs) == pairs)
    return pairs.astype(np.int64) if is_integer.all() else None


def _resembles_edge_list(pairs: np.ndarray) -> bool:
    """Return whether no pair repeats although values do, which is rare in columns of counts."""
    return (
        len(pairs) >= _MIN_ROWS
        and len(np.unique(pairs, axis=0)) == len(pairs)
        and all(len(np.unique(column)) < len(pairs) for column in pairs.T)
    )


def _wrap_frame(file: File, display_name: str) -> File:
    import pandas as pd

    rows, width = file.source, len(file.source[0])
    if not isinstance(rows, np.ndarray):
        for index, row in enumerate(rows):
            if not isinstance(row, list | tuple) or len(row) != width:
                raise InputError(
                    f"{display_name}: edge {index + 1} is {row!r:.80}, but the first edge has "
                    f"{width} fields. Give every edge as (source, target) or with a weight."
                )
        if width == 3 and all(isinstance(row[2], dict) for row in rows):  # networkx's convention
            rows = [(source, target, data.get("weight", 1)) for source, target, data in rows]
    default_columns = (
        [*_COLUMNS[:width]] if width <= 3 else [f"column{j + 1}" for j in range(width)]
    )
    frame = pd.DataFrame(rows, columns=getattr(rows[0], "_fields", default_columns))
    return replace(file, source=frame.infer_objects(), format="edges")
