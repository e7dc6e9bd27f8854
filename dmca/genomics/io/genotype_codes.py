"""Genotype tables with codes such as A/H/B (R/qtl), BB/BR/RR, AG or 0/1."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from dmca.errors import InputError
from dmca.genomics.io.measurements import Measurements, list_orientations
from dmca.io.identifiers import format_examples
from dmca.io.raw_tables import Table
from dmca.resources.scratch import ScratchDirectory

_CALL = re.compile(r"([A-Za-z])[/|]?([A-Za-z])?|(\d)[/|](\d)")
_MISSING_CALL = re.compile(r"[-.?0/|]{0,2}|.?[/|][-.?]|[-.?][/|].|NA|N/A|#N/A|[Nn]a[Nn]|[Uu]")
_IUPAC_HETEROZYGOTES = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
_HETEROZYGOTE = "H"
_MAX_CODE_COUNT = 255
_OTHER_ALLELE = "~"  # sorts after every letter and digit


def read_coded_table(table: Table, scratch: ScratchDirectory) -> list[Measurements] | None:
    """Read a table of genotype codes in both orientations, or return None if it has none.

    The header and the names follow R/qtl: an id column or else the first column names the rows,
    and phenotypes and the genetic map are skipped.
    """
    header, *rows = table.head
    name_column = next((i for i, name in enumerate(header) if name.lower() in ("id", "iid")), 0)
    marker_columns, key_column = _find_rqtl_layout(header, rows, name_column)
    rows = [row for row in rows if row[key_column]]
    candidates = [index for index in marker_columns if index != name_column and header[index]]
    columns = [index for index in candidates if _contains_calls([row[index] for row in rows])]
    called = [index for index in columns if any(_is_call(row[index]) for row in rows)]
    if 2 * len(called) <= len(candidates):
        return None
    code_indices: dict[str, int] = {}
    text_columns = list(dict.fromkeys([name_column, key_column]))
    encode = partial(_index_codes, table.label, code_indices)
    text, _, matrix = table.read_matrix(text_columns, columns, scratch, encode, key_column)
    alleles, scheme = _assign_alleles(table.label, list(code_indices))
    names = text[:, 0], np.array([header[index] for index in columns], object)
    note = f"a table of genotype codes, {scheme}"
    return [
        replace(reading, read_rows=partial(_decode_rows, reading.read_rows, alleles))
        for reading in list_orientations(table.label, note, matrix, names, scratch)
    ]


def _find_rqtl_layout(
    header: list[str], rows: list[list[str]], name_column: int
) -> tuple[Sequence[int], int]:
    """Return the columns that may hold calls, and a column that is empty in rows without calls.

    R/qtl leaves the chromosome of a phenotype empty. It is the second row of the format "csv",
    and the second column of the format "csvr".
    """
    if rows and not rows[0][name_column]:
        return [index for index, cell in enumerate(rows[0]) if cell], name_column
    is_rotated = header[1:2] == [""] and any(row[1] for row in rows)
    return range(len(header)), 1 if is_rotated else name_column


def _is_call(cell: str) -> bool:
    return bool(_CALL.fullmatch(cell)) and not _MISSING_CALL.fullmatch(cell)


def _contains_calls(cells: list[str]) -> bool:
    """Whether at least half of the cells that are not missing are calls."""
    present = [cell for cell in cells if not _MISSING_CALL.fullmatch(cell)]
    return 2 * sum(map(_is_call, present)) >= len(present)


def _index_codes(label: str, code_indices: dict[str, int], cells: pa.Array) -> np.ndarray:
    """Return each cell's index in `code_indices`, to which new codes are added."""
    encoded = cells.fill_null("").dictionary_encode()
    codes = encoded.dictionary.to_pylist()
    if invalid := [c for c in codes if not (_CALL.fullmatch(c) or _MISSING_CALL.fullmatch(c))]:
        raise InputError(
            f"{label} has genotype codes such as A, H, B or AG, and also "
            f"{format_examples(invalid)}. Correct these cells, or write NA for a missing call."
        )
    indices = [code_indices.setdefault(code, len(code_indices)) for code in codes]
    if len(code_indices) > _MAX_CODE_COUNT:
        raise InputError(f"{label} has over {_MAX_CODE_COUNT} distinct genotype codes.")
    return np.array(indices, np.uint8)[encoded.indices.to_numpy()]


def _assign_alleles(label: str, codes: list[str]) -> tuple[np.ndarray, str]:
    """Return the two alleles of each code as numbers, NaN if it is missing, and a description.

    With two alleles in the whole table they are 0 and 1. Otherwise they are character codes.
    """
    calls = ["".join(filter(str.isalnum, code)) if _is_call(code) else "" for code in codes]
    calls = [call.upper() if len(call) == 1 else call for call in calls]
    letters = set("".join(call for call in calls if call != _HETEROZYGOTE))
    if len(letters) > 2 or "A" in letters:  # otherwise N is a strain, as in N2 x CB4856
        calls = ["" if "N" in call else call for call in calls]
        letters.discard("N")
    if {"A", "B"} <= letters <= set("ABCD"):  # R/qtl's C (not AA) and D (not BB) give no count
        calls, letters = ["" if call in ("C", "D") else call for call in calls], {"A", "B"}
    if len(letters) <= 2:
        reference = min(letters, default="A")
        calls = [reference + _OTHER_ALLELE if call == _HETEROZYGOTE else call for call in calls]
        scheme = f"counting the alleles other than {reference}"
    else:
        calls, reference = [_IUPAC_HETEROZYGOTES.get(call, call) for call in calls], None
        scheme = "counting the alleles after each marker's alphabetically first"
        if any(len(call) == 1 and call not in "ACGT" for call in calls):
            raise InputError(
                f"{label} has the genotype codes {sorted(filter(_is_call, codes))[:12]}, whose "
                "alleles are unknown. Use A, H and B, two letters for each call, or allele counts."
            )
    alleles = np.full((len(calls), 2), np.nan, np.float32)
    for index, call in enumerate(calls):
        if call:
            pair = call[0], call[-1]
            alleles[index] = [ord(a) if reference is None else a != reference for a in pair]
    return alleles, scheme


def _decode_rows(
    read_codes: Callable[[np.ndarray], np.ndarray], alleles: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the number of non-reference alleles in each call of the markers `rows`."""
    codes = read_codes(rows).astype(np.intp)
    first, second = alleles[:, 0][codes], alleles[:, 1][codes]
    if not np.any(alleles > 1):
        return first + second
    reference = np.fmin.reduce(np.fmin(first, second), axis=1, keepdims=True)
    return np.sign(first - reference) + np.sign(second - reference)
