"""Decides whether a matrix holds counts or real values; see docs/reference/inputs.md."""

from typing import Any, NamedTuple

import numpy as np

_MAX_CODE_COUNT = 3  # distinct negative integers that may all stand for "missing"
_MIN_NEGATIVE_SHARE = 0.01  # of the non-zero values of a sparse signed matrix
_MIN_SYMMETRIC_SHARE = 0.2  # of negative values in a table of -1, 0 and 1
_SENTINEL_FACTOR = 5
_MAX_TAIL_RATIO = 5  # the 99th percentile over the median; 6.6 for an exponential distribution
# The share of empty cells above which a table with hardly any zeros may be a pivot table.
_PIVOT_GAP_SHARES = {"fractions": 0.5, "integers": 0.25, "positive integers": 0.1}


class Entry(NamedTuple):
    """One value with its node indices."""

    value: float
    row: int
    column: int


class ValueSummary(NamedTuple):
    """What tiling has found out about the values of a matrix.

    Attributes
    ----------
    sample : numpy.ndarray
        A sorted sample of the non-zero observed values, which includes a negative minimum.
    nonzero_count, negative_count, observed_count : int
        Numbers of cells.
    gap_count : int
        The number of missing cells outside the rows and columns that are wholly missing.
    """

    sample: np.ndarray
    nonzero_count: int
    negative_count: int
    observed_count: int
    gap_count: int


class ValueRule(NamedTuple):
    """What the caller of `build_store` knows about the values of one matrix.

    Attributes
    ----------
    values : {"counts", "real"} or None
        None selects by the values.
    is_table : bool
        False if 0 means no edge, as in an edge list or a network. Non-negative values are then
        counts.
    missing : str, tuple of float, or None
        The file option, which settles the meaning of missing cells.
    """

    values: str | None = None
    is_table: bool = True
    missing: Any = None


class AmbiguousValuesError(Exception):
    """Has the explanation and remedy, for the caller that knows the matrix's name."""


class NegativeValueError(AmbiguousValuesError):
    """The explanation continues a sentence that locates the smallest value."""


def classify_values(summary: ValueSummary, rule: ValueRule) -> str:
    """Return "counts" or "real".

    Raises
    ------
    AmbiguousValuesError
        If negative values may be codes, or missing cells may be zeros.
    """
    if summary.negative_count:
        _check_negative_values(summary, rule)
        return "real"
    if rule.missing is None and rule.values != "real" and _resembles_pivot_table(summary):
        share = summary.gap_count / (summary.gap_count + summary.observed_count)
        raise AmbiguousValuesError(
            f"has {summary.gap_count:,} empty cells ({100 * share:.2g}%) and hardly any zeros, "
            "like a pivot table. Set missing=unobserved if they were not measured, or "
            "missing=zero if they mean none."
        )
    density = summary.nonzero_count / summary.observed_count
    is_real = rule.is_table and resembles_measurements(summary.sample, density)
    return rule.values or ("real" if is_real and not _is_skewed(summary.sample) else "counts")


def resembles_measurements(nonzero_values: np.ndarray, density: float) -> bool:
    """Return whether most cells are not zero, and most of those are not integers."""
    return density > 0.5 and _compute_fractional_share(nonzero_values) > 0.5


def _is_skewed(positive_values: np.ndarray) -> bool:
    """Return whether the values have the long tail of abundances, whose effects multiply."""
    median, tail = np.percentile(positive_values, [50, 99])
    return bool(tail > _MAX_TAIL_RATIO * median)


def _compute_fractional_share(values: np.ndarray) -> float:
    return np.count_nonzero(values != np.floor(values)) / max(len(values), 1)


def _check_negative_values(summary: ValueSummary, rule: ValueRule) -> None:
    if rule.values == "real":
        return
    if rule.values == "counts":
        raise NegativeValueError("and counts cannot be negative. Correct it, or set values=real.")
    if codes := _find_missing_codes(summary, rule):
        listed = ",".join(f"{code:.10g}" for code in codes)
        raise NegativeValueError(
            f"which may be a code. Set missing={listed} to read it as missing, or values=real if "
            "the values are signed measurements."
        )
    is_rare = summary.negative_count < _MIN_NEGATIVE_SHARE * summary.nonzero_count
    if is_rare and not resembles_measurements(
        summary.sample, summary.nonzero_count / summary.observed_count
    ):
        raise NegativeValueError(
            f"and only {summary.negative_count:,} of its {summary.nonzero_count:,} weights are "
            "negative. Correct them, list the codes of missing values in missing=, or set "
            "values=real if the values are signed measurements."
        )


def _find_missing_codes(summary: ValueSummary, rule: ValueRule) -> list[float]:
    """Return the negative integers that stand apart from the other values."""
    sample = summary.sample
    negatives, largest = np.unique(sample[sample < 0]), sample[-1]
    others = sample[sample > sample[0]]
    if not len(others):
        return []
    if len(negatives) > _MAX_CODE_COUNT or _compute_fractional_share(negatives):
        is_integer = sample[0] == np.floor(sample[0]) <= -9
        is_apart = -sample[0] > _SENTINEL_FACTOR * np.abs(others[[0, -1]]).max()
        return [sample[0]] if is_integer and is_apart and len(negatives) > 1 else []
    # A scale such as -1 and 1, or -2 to 2, mirrors its positive values.
    is_mirrored = largest < 0 or np.array_equal(-negatives[::-1], np.unique(sample[sample > 0]))
    is_common = summary.negative_count >= _MIN_SYMMETRIC_SHARE * summary.nonzero_count
    return [] if is_mirrored and (is_common or not rule.is_table) else negatives[::-1].tolist()


def _resembles_pivot_table(summary: ValueSummary) -> bool:
    """Whether the missing cells of a non-negative table seem to stand for its zeros."""
    zero_count = summary.observed_count - summary.nonzero_count
    if 10 * zero_count >= summary.gap_count:
        return False
    share = summary.gap_count / (summary.gap_count + summary.observed_count)
    if _compute_fractional_share(summary.sample) > 0.5:
        return share > _PIVOT_GAP_SHARES["fractions"]
    if zero_count:
        return share > _PIVOT_GAP_SHARES["integers"]
    # Counts that are often 1 would sometimes be 0.
    return share > _PIVOT_GAP_SHARES["positive integers"] or np.mean(summary.sample == 1) > 0.01
