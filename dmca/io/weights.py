"""Validation of weights, and detection of numbers that are not strengths."""

import numpy as np

from dmca.errors import InputError
from dmca.io.cells import Locator
from dmca.io.file import File

_UNIX_SECONDS = 3e8, 4.2e9  # 1979 to 2103
_EXCEL_SERIAL_DAYS = 25_569, 51_136  # 1970 to 2039
_SAMPLE_SIZE = 10_000
_MIN_EXPECTED_REPEATS = 10  # among as many random integers of the same range


def convert_values(values: np.ndarray, file: File, has_gaps: bool) -> np.ndarray:
    """Apply `missing=` and `signs=`. A code becomes NaN in a table that `has_gaps`, or else 0."""
    if isinstance(file.missing, tuple):
        codes = np.array(file.missing, values.dtype if values.dtype.kind == "f" else None)
        dtype = np.result_type(values.dtype, np.float32)
        values = np.where(np.isin(values, codes), dtype.type(np.nan if has_gaps else 0), values)
    elif file.missing == "zero" and values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
    return np.abs(values) if file.signs else values


def validate_weights(
    weights: np.ndarray, file: File, locate: Locator, has_gaps: bool = False
) -> np.ndarray:
    """Return `convert_values`, and refuse infinite weights and, unless `has_gaps`, missing ones."""
    weights = convert_values(weights, file, has_gaps)
    is_invalid = np.isinf(weights) if has_gaps else ~np.isfinite(weights)
    if not is_invalid.any():
        return weights
    index = int(is_invalid.argmax())
    if np.isnan(weights.flat[index]):
        problem = (
            "is missing (NaN). Fill it in, or set missing=zero if it means no edge, or "
            "missing=unobserved if the rows list the cells of a table of measurements"
        )
    else:
        problem = f"is infinite. Replace it, or set missing={weights.flat[index]}"
    raise InputError(f"{locate(index)}: the weight {problem}.")


def convert_p_values(p_values: np.ndarray, locate: Locator) -> np.ndarray:
    """Return -log10 p. A p-value that was printed as 0 counts as the smallest positive float."""
    if len(invalid := np.flatnonzero((p_values < 0) | (p_values > 1))):
        raise InputError(
            f"{locate(invalid[0])}: {p_values[invalid[0]]:g} is not a p-value. To use the numbers "
            "as weights, set p_values=no."
        )
    return np.abs(np.log10(np.maximum(p_values, np.finfo(float).smallest_subnormal)))


def resembles_significant_p_values(values: np.ndarray) -> bool:
    """Return whether `values` lie in [0, 1] and a tenth are tiny, over many orders of magnitude."""
    if not values.size or not values.max() <= 1 or not (values := values[values > 0]).size:
        return False
    decile = np.quantile(values, 0.1, method="lower")
    return bool(decile < 1e-6 and values.max() > 1e3 * decile)


def resembles_unfiltered_p_values(values: np.ndarray) -> bool:
    """Return whether `values` are a mixture of uniform null p-values and tiny significant ones."""
    if values.size < 20 or not (values.max() <= 1 and values.min() >= 0):
        return False
    null_values = values[values > 0.01]
    if len(null_values) < 0.3 * values.size or np.mean((values > 0) & (values < 1e-6)) < 0.01:
        return False
    return _is_uniform(null_values)


def resembles_thresholded_p_values(values: np.ndarray) -> bool:
    """Return whether `values` are cut off at a significance level such as 0.05 or 1e-5.

    They are then uniform below it, or span orders of magnitude without an upper tail. Small
    weights, such as normalised counts, have such a tail.
    """
    if values.size < 20 or not 0 < values.max() <= 0.05:
        return False
    low, high, top = np.quantile(np.log10(values[values > 0]), [0.1, 0.9, 1])
    if top - low > 2 and top - high < 0.2 * (top - low):
        return True
    level = 0.05 if values.max() > 0.01 else 10 ** np.ceil(np.log10(values.max()))
    return values.size >= 50 and bool(values.max() > 0.9 * level) and _is_uniform(values / level)


def classify_integers(values: np.ndarray) -> str | None:
    """Return what `values` resemble if they are times or identifiers, and otherwise None."""
    if len(values) < 2 or (low := values.min()) == (high := values.max()):
        return None
    earliest, latest = _UNIX_SECONDS
    if any(earliest < low / unit and high / unit < latest for unit in (1, 1e3, 1e6, 1e9)):
        return "Unix times"
    sample = values[:_SAMPLE_SIZE]
    if _EXCEL_SERIAL_DAYS[0] <= low and high < _EXCEL_SERIAL_DAYS[1] and (sample % 100).any():
        return "Excel serial dates"
    if (sample != np.floor(sample)).any():
        return None
    if low >= 1900 and high <= 2100:
        return "years"
    if low >= 1e5 and high < 4 * low and (sample % 100).any():
        return "identifiers or dates"
    expected_repeats = len(sample) ** 2 / (2 * (np.ptp(sample) + 1))
    is_distinct = expected_repeats >= _MIN_EXPECTED_REPEATS and len(np.unique(sample)) == len(
        sample
    )
    return "row numbers or identifiers" if is_distinct else None


def _is_uniform(values: np.ndarray) -> bool:
    """Whether the quartiles of `values` are those of the uniform distribution on [0, 1]."""
    levels = [0.25, 0.5, 0.75]
    return bool(np.abs(np.quantile(values, levels) - levels).max() < 0.05 + len(values) ** -0.5)
