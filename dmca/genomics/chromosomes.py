"""One spelling for the chromosomes of two position tables."""

import re
from collections.abc import Iterable

_INTEGER = re.compile(r"\d{1,9}(\.0*)?|\d(\.\d+)?E\+?0*\d")  # as spreadsheets write it
_ROMAN_UNITS = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"]
_ROMAN_NUMERALS = {"X" * (n // 10) + _ROMAN_UNITS[n % 10]: str(n) for n in range(1, 40) if n != 10}
_ALIASES = {"M": "MT", "MITO": "MT", "MTDNA": "MT", "XY": "X", "PAR1": "X", "PAR2": "X"}
# PLINK numbers X, Y, the pseudo-autosomal region of X, and MT after the autosomes.
_PLINK_NON_AUTOSOMES = ("X", "Y", "X", "MT")
_HUMAN_AUTOSOME_COUNT = 22
_OTHER_AUTOSOME_COUNTS = (19, 26, 29, 31, 38)  # PLINK's mouse, sheep, cow, horse and dog


def unify_chromosome_names(first: Iterable[str], second: Iterable[str]) -> list[dict[str, str]]:
    """Return, for each of two tables, a mapping of its chromosome names to common names.

    chr01, Chr1 and chrI become 1. X becomes 10 only in a genome that is numbered with Roman
    numerals and has nine chromosomes or more. PLINK's numeric codes for X, Y and MT are
    translated if the other table has an X.
    """
    tables = [{name: _strip_chromosome_name(name) for name in names} for names in (first, second)]
    uses_roman = any(name in _ROMAN_NUMERALS for table in tables for name in table.values())
    uses_arabic = [any(name.isdecimal() for name in table.values()) for table in tables]
    tables = [_rename_values(table, _ROMAN_NUMERALS) for table in tables]
    numbers = _collect_numbers(name for table in tables for name in table.values())
    if uses_roman and any(9 <= number <= _HUMAN_AUTOSOME_COUNT for number in numbers):
        tables = [
            table if is_arabic else _rename_values(table, {"X": "10"})
            for table, is_arabic in zip(tables, uses_arabic, strict=True)
        ]
    return [
        _rename_values(table, _infer_plink_codes(set(table.values()), set(other.values())))
        for table, other in (tables, tables[::-1])
    ]


def _strip_chromosome_name(name: str) -> str:
    name = re.sub(r"^(CHROMOSOME|CHROM|CHR)[_ ]?(?=.)", "", name.upper())
    return f"{float(name):.0f}" if _INTEGER.fullmatch(name) else _ALIASES.get(name, name)


def _rename_values(table: dict[str, str], new_names: dict[str, str]) -> dict[str, str]:
    return {key: new_names.get(name, name) for key, name in table.items()}


def _collect_numbers(names: Iterable[str]) -> set[int]:
    return {int(name) for name in names if name.isdecimal() and len(name) < 10}


def _infer_plink_codes(coded: set[str], named: set[str]) -> dict[str, str]:
    """Return the names of the codes in `coded` that follow the autosomes of `named`."""
    if "X" in coded or "X" not in named:
        return {}
    autosomes = _collect_numbers(named)
    last = max(autosomes, default=0)
    highest_code = max(_collect_numbers(coded), default=0)
    candidates = [last] if last in _OTHER_AUTOSOME_COUNTS and len(autosomes) >= last else []
    for count in (*candidates, _HUMAN_AUTOSOME_COUNT):
        if last <= count and highest_code <= count + len(_PLINK_NON_AUTOSOMES):
            return {str(count + 1 + i): name for i, name in enumerate(_PLINK_NON_AUTOSOMES)}
    return {}
