"""Classification of single cells, and the number parser of every table reader."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca.errors import InputError
from dmca.io.matrices import TEXT

MISSING_VALUES = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "null", "none", "\\n", "-", "--", "–", "—", ".", "?"),
    *("#n/a", "#div/0!", "#num!", "#value!"),  # the results of spreadsheet formulas
)
# Wider than `parse_numbers`, so that a column of "1,200" or "5%" is refused and not read as names.
_NUMERIC = re.compile(
    r"[-+−$€£(]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s?[%€)]?|[-+]?inf(inity)?|true|false", re.I
)
_GROUP_SEPARATORS = "[,' \u00a0\u202f]"

Locator = Callable[[int], str]  # maps the index of a cell to its file, line and column


def is_numeric(cell: str) -> bool:
    """Return whether `cell` is written like a number or a boolean, in any locale."""
    return _NUMERIC.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither numeric nor one of `MISSING_VALUES`."""
    return cell.lower() not in MISSING_VALUES and not is_numeric(cell)


def has_digit(cell: str) -> bool:
    """Return whether `cell` contains a digit, as most identifiers do."""
    return re.search(r"\d", cell) is not None


def mask_digits(cell: str) -> str:
    """Replace each run of digits by 0, so that "gene1" and "gene27" compare equal."""
    return re.sub(r"\d+", "0", cell)


def find_blank_cells(cells: pa.Array) -> np.ndarray:
    """Return the mask of the null or empty cells of a string array."""
    return pc.binary_length(cells).fill_null(0).to_numpy() == 0


def parse_numbers(
    cells: pa.Array, decimal: str, locate: Locator, is_decimal_explicit: bool = False
) -> np.ndarray:
    """Convert text or typed cells to float64, with NaN for `MISSING_VALUES`.

    Parameters
    ----------
    cells : pyarrow.Array
        The cells. TRUE and FALSE count 1 and 0.
    decimal : {".", ","}
        The decimal separator.
    locate : callable
        Maps the index of a cell to its location, for error messages.
    is_decimal_explicit : bool
        Whether the user specified `decimal`. Otherwise "1,234" is ambiguous and is refused.

    Raises
    ------
    InputError
        At the first cell that is not a number.
    """
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    original, is_string = cells, cells.type in (pa.string(), pa.string_view(), TEXT)
    if is_string:
        # In pyarrow 27, ascii_lower corrupts an array that was sliced and then cast.
        original = cells = (pa.concat_arrays([cells]) if cells.offset else cells).cast(TEXT)
        if decimal == ",":
            for old, new in ((".", "\0"), (",", "."), ("\0", ",")):
                cells = pc.replace_substring(cells, old, new)
    if (numbers := _cast_to_float(cells)) is not None:
        return numbers
    if is_string:
        lower_case = pc.ascii_lower(original)
        is_missing = pc.is_in(lower_case, pa.array(MISSING_VALUES, TEXT))
        cells = pc.if_else(is_missing, pa.scalar(None, TEXT), cells)
        if (numbers := _cast_to_float(cells)) is not None:
            return numbers
        booleans = pc.index_in(lower_case, pa.array(["false", "true"], TEXT)).cast(TEXT)
        cells = pc.replace_substring(cells, "−", "-")  # the typographic minus sign
        cells = pc.coalesce(booleans, _remove_group_separators(cells, is_decimal_explicit))
        if (numbers := _cast_to_float(cells)) is not None:
            return numbers
    index = _find_first_invalid(cells)
    raise InputError(f"{locate(index)}: {_describe_invalid_number(str(original[index].as_py()))}")


def _cast_to_float(cells: pa.Array) -> np.ndarray | None:
    # Arrow is slow to fail on many cells, so the first few are tried alone.
    try:
        cells[:256].cast(pa.float64(), safe=False)
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def _find_first_invalid(cells: pa.Array) -> int:
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _cast_to_float(cells[low:middle]) is None else (middle, high)
    return low


def _remove_group_separators(cells: pa.Array, is_decimal_explicit: bool) -> pa.Array:
    """Remove thousands separators that cannot be decimal separators."""
    pattern = rf"^[-+]?[1-9]\d{{0,2}}({_GROUP_SEPARATORS}\d{{3}})+(\.\d*)?$"
    is_grouped = pc.match_substring_regex(cells, pattern)
    if not is_decimal_explicit:
        is_grouped = pc.and_not(is_grouped, pc.match_substring_regex(cells, r"^[-+]?\d+,\d+$"))
    return pc.if_else(is_grouped, pc.replace_substring_regex(cells, _GROUP_SEPARATORS, ""), cells)


def _describe_invalid_number(cell: str) -> str:
    if re.fullmatch(r"[-+]?\d*[.,]\d+", cell):
        return (
            f"the decimal separator of {cell!r} is ambiguous. Set decimal=point or decimal=comma."
        )
    return f"{cell[:60]!r} is not a number. Correct the cell, or remove a row that holds no data."
