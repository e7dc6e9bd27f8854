"""Data for the page's script, as base64 of gzipped JSON, which needs no escaping in HTML."""

import base64
import gzip
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd


def pack_value(value: Any) -> str:
    """Return the packed form of a JSON value, which may contain finite numpy values."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False, default=lambda x: x.tolist())
    return base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()


def pack_table(table: pd.DataFrame, max_bytes: int) -> str:
    """Pack `total`, the row count, and the `columns` of the first rows that fit in `max_bytes`.

    The packed rows are in the order of the index.
    """
    row_count = len(table)
    while True:
        rows = table.head(row_count).sort_index(kind="stable")
        columns = {name: _list_cells(rows[name]) for name in rows}
        text = pack_value({"total": len(table), "columns": columns})
        if len(text) <= max_bytes or row_count == 0:
            return text
        row_count = int(0.9 * row_count * max(max_bytes, 0) / len(text))


def pack_tables(tables: Mapping[str, pd.DataFrame], max_bytes: int) -> dict[str, str]:
    """Pack `tables` in `max_bytes` together. What a short table does not use goes to the others."""
    packed: dict[str, str] = {}
    for name in sorted(tables, key=lambda name: len(tables[name])):
        packed[name] = pack_table(tables[name], max_bytes // (len(tables) - len(packed)))
        max_bytes -= len(packed[name])
    return packed


def take_within(fragments: Iterable[str], max_bytes: int) -> tuple[list[str], int]:
    """Return the fragments that fit in `max_bytes` as UTF-8, in order, and the number omitted."""
    kept, omitted_count = [], 0
    for fragment in fragments:
        if (size := len(fragment.encode())) <= max_bytes:
            kept.append(fragment)
            max_bytes -= size
        else:
            omitted_count += 1
    return kept, omitted_count


def _list_cells(column: pd.Series) -> list[Any]:
    """Return the cells as Python values, with None for missing and infinite ones."""
    if column.dtype.kind == "f":
        column = column.where(np.isfinite(column))
    return (
        column.astype(object).where(column.notna(), None) if column.hasnans else column
    ).tolist()
