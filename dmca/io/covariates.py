"""Covariate tables, with samples in the rows (as in PLINK) or the columns (as in tensorQTL)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.cells import is_numeric, is_text
from dmca.io.identifiers import format_examples, match_names
from dmca.io.raw_tables import Table

PLINK_MISSING_VALUE = -9
_PLINK_MISSING_LEVEL = "NONE"
_PLINK_ID_COLUMNS = ("fid", "iid", "sid", "pat", "mat")
_SAMPLE_COLUMNS = ("iid", "id", "sample", "individual", "subject", "donor", "strain")
_ROW_INDEX_COLUMNS = ("", "Unnamed: 0")
_ORDINARY_LEVELS = ("none", "-")  # missing values among numbers, but levels of a category


class _SampleKey(NamedTuple):
    """The columns that name the samples, and each sample's row, which is -1 if it has none."""

    columns: tuple[int, ...]
    rows: np.ndarray

    @property
    def match_count(self) -> int:
        return int((self.rows >= 0).sum())


class CovariateTable(NamedTuple):
    """Covariates by sample."""

    columns: list[pd.Series]  # of floats or of level names, with NaN for missing values
    rows: np.ndarray  # each sample's row, or -1
    is_positional: bool  # whether the table has no names


def read_covariate_table(
    table: Table, samples: np.ndarray, missing: float | None = None, domain: str | None = None
) -> CovariateTable:
    """Read the covariates of `samples`.

    Parameters
    ----------
    table : Table
        Names the samples in its header or in a column.
    samples : ndarray of str
        The names to look up.
    missing : float, optional
        A code that marks missing covariates if it is -9 or less.
    domain : str, optional
        The domain of `samples`, which may head their column. If it is given, a table that has a
        row for each sample and does not name them is matched by position.
    """
    cells, key, has_header = _orient_table(table, samples, domain)
    headings = [vocabulary.normalize_name(name) if has_header else "" for name in cells[0]]
    is_plink = "iid" in headings if has_header else key.columns[-1:] == (1,)
    ignored = {*key.columns, *([0] if is_plink and not has_header else [])}
    ignored |= {i for i, name in enumerate(headings) if is_plink and name in _PLINK_ID_COLUMNS}
    if has_header and cells[0, 0] in _ROW_INDEX_COLUMNS:
        ignored.add(0)
    ignored |= {_find_dropped_column(table, cells[0], name) for name in table.file.drop or ()}
    covariates = []
    for index in sorted(set(range(cells.shape[1])) - ignored):
        values = pd.Series(np.append(cells[:, index], "")[key.rows], dtype=object)
        if values.any():
            name = cells[0, index] if has_header else f"column {index + 1}"
            covariates.append(_encode_covariate(table, name, values, is_plink, missing))
    if not covariates:
        raise InputError(f"{table.label} contains sample names, but no covariate.")
    return CovariateTable(covariates, key.rows, not key.columns)


def _find_dropped_column(table: Table, names: np.ndarray, name: str) -> int:
    """Return the index of the covariate that `drop=` specifies by name or by 1-based number."""
    if name in names:
        return names.tolist().index(name)
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    raise InputError(
        f"{table.label}: drop={name} is none of its covariates, {names[:20].tolist()}."
    )


def _orient_table(
    table: Table, samples: np.ndarray, domain: str | None
) -> tuple[np.ndarray, _SampleKey, bool]:
    """Return the cells with a sample in each row, their key, and whether row 0 is a header."""
    cells, _ = table.read_all_text()
    cells = cells if domain is None else _drop_repeated_rows(table, cells, len(samples))
    sample_headings = {*_SAMPLE_COLUMNS, *([vocabulary.normalize_name(domain)] if domain else [])}
    by_column = _select_sample_key(table, cells, samples, sample_headings)
    can_header_win = 2 * cells.shape[1] > by_column.match_count
    by_header = _SampleKey((0,), _match_rows(samples, cells[0, : None if can_header_win else 0]))
    if domain and _is_positional(table, cells, by_column, by_header, sample_headings):
        return cells, _SampleKey((), np.arange(len(samples)) + table.has_header), table.has_header
    if not (by_column.match_count or by_header.match_count):
        subject = f"{len(samples):,} nodes of {domain}" if domain else "samples"
        hint = " If these are not the nodes, a matrix needs transpose=yes." if domain else ""
        raise InputError(
            f"{table.label} names none of the {subject}, "
            f"such as {format_examples(samples)}, in its header or in any column.{hint}"
        )
    if by_header.match_count > by_column.match_count:
        return cells.T, by_header, 0 not in by_header.rows
    return cells, by_column, 0 not in by_column.rows and table.has_header


def _drop_repeated_rows(table: Table, cells: np.ndarray, sample_count: int) -> np.ndarray:
    """Keep one of equal rows, unless the rows may correspond to the samples by position."""
    if len(cells) - table.has_header == sample_count:
        return cells
    return cells[~pd.DataFrame(cells, dtype=object).duplicated().to_numpy()]


def _is_positional(
    table: Table,
    cells: np.ndarray,
    by_column: _SampleKey,
    by_header: _SampleKey,
    sample_headings: set[str],
) -> bool:
    """Whether the table has a row for each sample, and nothing in it looks like their names.

    Numbers may match numbered samples by chance, so they need a heading or to be the index.
    """
    rows, sample_count = cells[table.has_header :], len(by_column.rows)
    if len(rows) != sample_count or 2 * by_header.match_count > sample_count:
        return False
    if table.source.has_index or vocabulary.normalize_name(cells[0, 0]) in sample_headings:
        return False
    key_column = by_column.columns[-1]
    if by_column.match_count and (
        vocabulary.normalize_name(cells[0, key_column]) in sample_headings
        or is_text(rows[0, key_column])
    ):
        return False
    distinct = set(rows[:, 0])
    are_names = is_text(rows[0, 0]) or all(map(str.isdecimal, distinct))
    return not are_names or len(distinct) < 0.9 * sample_count


def _select_sample_key(
    table: Table, cells: np.ndarray, samples: np.ndarray, sample_headings: set[str]
) -> _SampleKey:
    """Select the column of sample names, or PLINK's pair FID and IID.

    If samples are numbered, a covariate such as the run order matches them too. So a column
    headed IID takes priority, then one with another heading for samples, then the most matches.
    """
    headings = [vocabulary.normalize_name(name) for name in cells[0]]
    keys = [_SampleKey((0,), _match_rows(samples, cells[:, 0]))]
    is_headed = table.has_header and "iid" not in headings
    if is_headed and keys[0].match_count == len(samples) and is_text(cells[-1, 0]):
        return keys[0]
    keys += [_SampleKey((i,), _match_rows(samples, cells[:, i])) for i in range(1, len(headings))]
    family_column = headings.index("fid") if "fid" in headings else 0
    if family_column + 1 < len(headings):
        names = cells[:, family_column] + "_" + cells[:, family_column + 1]
        keys.append(_SampleKey((family_column, family_column + 1), _match_rows(samples, names)))
    max_count = max(key.match_count for key in keys)

    def rank_key(key: _SampleKey) -> tuple[int, ...]:
        column = key.columns[-1]
        is_iid = headings[column] == "iid" and key.match_count > 0
        is_named = headings[column] in sample_headings and 2 * key.match_count > max_count
        is_headerless_iid = column == 1 and (0 in key.rows or not is_text(cells[0, 1]))
        return is_iid, is_named, key.match_count, is_headerless_iid

    best = max(keys, key=rank_key)
    is_unnamed = best.columns == (0,) and cells[0, 0] in _ROW_INDEX_COLUMNS
    if is_unnamed and best.match_count and isinstance(table.file.source, str):
        for key in keys:  # the first column of a file may only count the rows
            if rank_key(key) == rank_key(best) and not np.array_equal(key.rows, best.rows):
                raise InputError(
                    f"{table.label}: the first column and the column {cells[0, key.columns[0]]!r} "
                    "both match the sample names. Name the column of samples IID."
                )
    return best


def _match_rows(samples: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Return each sample's index in `names`, or -1 if it is absent or repeated."""
    unique = pd.Series(names, dtype=object).drop_duplicates(keep=False)
    if unique.empty:
        return np.full(len(samples), -1)
    return np.append(unique.index, -1)[match_names(samples, unique.to_numpy())]


def _encode_covariate(
    table: Table, name: str, cells: pd.Series, is_plink: bool, missing: float | None
) -> pd.Series:
    """Return the numbers of a numeric covariate, or the level names of a categorical one."""
    codes, distinct = cells.factorize()
    text, numbers = (
        cells[distinct.map(test).to_numpy(bool)[codes]] for test in (is_text, is_numeric)
    )
    if text.empty:
        values = table.parse_numbers(cells, lambda _: f"{table.label}, covariate {name!r}")
        return pd.Series(_mask_missing_codes(table, name, values, is_plink, missing), name=name)
    keys = pd.Series(distinct.str.normalize("NFKC").str.lower().str.rstrip(".")[codes])
    level_count = keys[text.index].nunique()
    if numbers.nunique() > 2 * level_count or level_count > len(cells) / 2:
        raise InputError(
            f"{table.label}: the covariate {name!r} contains {text.iloc[0]!r}, so it is not "
            "numeric, and it has too many values to be categorical. Correct it, or set "
            f"drop={name}."
        )
    is_present = cells.isin([*text, *numbers]) | cells.str.lower().isin(_ORDINARY_LEVELS)
    is_present &= cells != str(PLINK_MISSING_VALUE)
    if is_plink:
        is_present &= cells != _PLINK_MISSING_LEVEL
    # Male, male and Male. are one level. Two-letter levels such as Aa and aa may be genotypes.
    levels = cells.groupby(cells.where(cells.str.len() == 2, keys)).transform("first")
    return levels.where(is_present).rename(name)


def _mask_missing_codes(
    table: Table, name: str, values: np.ndarray, is_plink: bool, missing: float | None
) -> np.ndarray:
    """Replace -9 by NaN in PLINK's layout, and elsewhere if it is the only negative value."""
    if np.isinf(values).any():
        raise InputError(f"{table.label}: the covariate {name!r} is infinite for some sample.")
    codes = [missing] if missing is not None and missing <= PLINK_MISSING_VALUE else []
    codes += table.file.missing if isinstance(table.file.missing, tuple) else ()
    if is_plink or np.all(values[values < 0] == PLINK_MISSING_VALUE):
        codes.append(PLINK_MISSING_VALUE)
    return np.where(np.isin(values, codes), np.nan, values)
