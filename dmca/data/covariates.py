"""Conversion of a table of covariates to the design matrix of a domain."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.arrays import is_instance_of
from dmca.io.covariates import CovariateTable, read_covariate_table
from dmca.io.file import File
from dmca.io.frames import is_frame
from dmca.io.identifiers import format_examples
from dmca.io.raw_tables import Table, open_table
from dmca.resources.memory import PROCESS_BYTES, require_memory
from dmca.storage.matrix import CovariateColumn
from dmca.storage.names import NodeNames

MAX_DESIGN_COLUMNS = 1000
_MAX_UNLISTED_SHARE = 0.1  # of the nodes
_MIN_UNKNOWN_LEVEL_SIZE = 5  # centering a smaller group would remove its own signal
_BYTES_PER_CELL = 150  # of a table whose cells are Python strings
_BATCH_WORDS = frozenset(
    (
        "batch",
        "study",
        "site",
        "center",
        "centre",
        "plate",
        "lane",
        "run",
        "cohort",
        "donor",
        "code",
    )
)


class Design(NamedTuple):
    """A float32 matrix of nodes x columns, the meaning of its columns, and a note for the user."""

    matrix: np.ndarray
    columns: list[CovariateColumn]
    note: str


def open_covariates(source: Any, domain: str) -> Table:
    """Open a path, a `File`, a DataFrame, a dict of columns, or an array with a row per node."""
    label = f"covariates[{domain!r}]"
    file = source if isinstance(source, File) else File(source)
    source = file.source
    if isinstance(source, Mapping | list | tuple | np.ndarray | pd.Categorical | pd.Index):
        try:
            source = pd.DataFrame(source)
        except ValueError as error:
            raise InputError(f"{label} is not a table with a row per node: {error}") from None
    elif is_instance_of(source, "pandas", "Series"):
        source = source.to_frame()
    elif not isinstance(source, str | os.PathLike) and not is_frame(source):
        raise InputError(
            f"{label} is a {type(source).__name__}. Give a path, a DataFrame or an array."
        )
    if isinstance(source, pd.DataFrame):
        source = source.rename(columns=lambda j: f"column {j + 1}" if isinstance(j, int) else j)
    return open_table(replace(file, source=source), label)


def build_design(table: Table, domain: str, names: NodeNames, budget: int) -> Design:
    """Match the rows of `table` to the nodes, and encode its covariates.

    A categorical covariate has an indicator for each level, and a numeric one is standardized. A
    missing value is the column's mean, unless enough nodes lack a level to form one of their own.
    """
    job = f"read the covariates of {domain}"
    require_memory(budget, PROCESS_BYTES + _BYTES_PER_CELL * len(names) * len(table.head[0]), job)
    node_names = names[:]
    covariates = read_covariate_table(table, node_names, domain=domain)
    unlisted_note = _check_unlisted_nodes(table, covariates, domain, node_names)
    encoded = [_convert_codes(table, values) for values in covariates.columns]
    columns = [column for values in encoded for column in _list_columns(values)]
    if len(columns) > min(MAX_DESIGN_COLUMNS, len(names) - 2):
        raise InputError(
            f"{table.label} makes {len(columns):,} covariate columns for {len(names):,} nodes of "
            f"{domain}. The limit is {min(MAX_DESIGN_COLUMNS, max(len(names) - 2, 0)):,}. Leave "
            "some covariates out with drop=."
        )
    require_memory(budget, PROCESS_BYTES + 4 * len(names) * len(columns), job)
    matrix, start = np.zeros((len(names), len(columns)), np.float32), 0
    for values in encoded:
        if values.dtype.kind == "f":
            matrix[:, start] = ((values - values.mean()) / (values.std(ddof=0) or 1)).fillna(0)
        else:
            codes = values.cat.codes.to_numpy(np.int64)
            indicators, is_known = matrix[:, start : start + len(values.cat.categories)], codes >= 0
            indicators[is_known, codes[is_known]] = 1
            indicators[~is_known] = np.bincount(codes[is_known]) / is_known.sum()
        start += len(_list_columns(values))
    described = ", ".join(map(_describe_covariate, encoded[:20]))
    if covariates.is_positional:
        described += "; its rows are matched by position"
    return Design(
        matrix, columns, f"{table.label}: adjusts {domain} for {described}{unlisted_note}."
    )


def _check_unlisted_nodes(
    table: Table, covariates: CovariateTable, domain: str, names: np.ndarray
) -> str:
    """Refuse a table that lacks many nodes, and otherwise return a clause for the note."""
    if not len(unlisted := names[covariates.rows < 0]):
        return ""
    clause = (
        f"no row, or conflicting rows, for {len(unlisted):,} of the {len(names):,} nodes of "
        f"{domain}, such as {format_examples(unlisted)}"
    )
    if len(unlisted) > _MAX_UNLISTED_SHARE * len(names):
        raise InputError(
            f"{table.label} has {clause}. Give each a row, with NA for values that are unknown."
        )
    return f"; it has {clause}, whose covariates count as missing"


def _convert_codes(table: Table, values: pd.Series) -> pd.Series:
    """Return `values` as floats, or as categories among which "" may stand for missing values."""
    if values.isna().all():
        raise InputError(
            f"{table.label}: the covariate {values.name!r} has no values. Set drop={values.name}."
        )
    if values.dtype.kind == "f":
        if not _are_category_codes(table, values.dropna()):
            return values
        values = values.map("{:.15g}".format, na_action="ignore")
    has_level = values.isna().sum() >= _MIN_UNKNOWN_LEVEL_SIZE
    return (values.fillna("") if has_level else values).astype("category")


def _are_category_codes(table: Table, values: pd.Series) -> bool:
    """Whether numbers label groups. In doubt they do, since indicators also remove a trend.

    Raises
    ------
    InputError
        If they seem to identify the rows.
    """
    name, source = str(values.name), table.file.source
    if isinstance(source, pd.DataFrame) and isinstance(
        source.dtypes.get(name), pd.CategoricalDtype
    ):
        return True
    if (values != np.floor(values)).any() or name in (table.file.keep or ()):
        return False
    level_count, row_count = values.nunique(), len(values)
    is_numbering = np.ptp(values) < row_count or vocabulary.is_identifier_name(name)
    if level_count == row_count > 2 and is_numbering:
        raise InputError(
            f"{table.label}: the covariate {name!r} has another integer in each row, like an "
            f"identifier. Set drop={name}, or keep={name} if it is a quantity such as a run order."
        )
    if vocabulary.get_last_word(name) in _BATCH_WORDS or vocabulary.is_identifier_name(name):
        return 2 * level_count <= row_count
    return level_count <= max(min(row_count / 3, 10), min(row_count / 10, 100))


def _list_columns(values: pd.Series) -> list[CovariateColumn]:
    levels = [None] if values.dtype.kind == "f" else values.cat.categories
    return [CovariateColumn(str(values.name), level) for level in levels]


def _describe_covariate(values: pd.Series) -> str:
    if values.dtype.kind == "f":
        return f"{values.name} (numeric)"
    return f"{values.name} ({len(values.cat.categories)} levels)"
