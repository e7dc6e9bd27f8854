"""Checks of node names: placeholders, totals, numbers in two spellings, and dates."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca.errors import DataWarning, InputError
from dmca.io.cells import has_digit
from dmca.io.matrices import TEXT
from dmca.io.table import get_string_bytes

# What R, pandas, Python, SQL, Excel and bioinformatics formats write for a missing identifier.
PLACEHOLDERS = frozenset((".", "-", "--", "?", "-1", "N/A", "n/a", "#N/A", "<NA>", "\\N")).union(
    ("NA", "nan", "NaN", "None", "null", "NULL")
)
MARGIN_LABELS = frozenset(("All", "Total", "total", "TOTAL", "Sum", "sum", "Grand Total"))
_SPECIAL_NAMES = pa.array(sorted(PLACEHOLDERS | MARGIN_LABELS), TEXT)
_FLOAT_SPELLING = r"-?\d+\.0|[1-9](\.\d+)?e\+(0[5-9]|1[0-4])"  # of pandas and of R
_DATE = r"^(\d{4}-\d\d-\d\d 00:00:00|\d\d?-(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec))$"
_SAMPLE_SIZE = 20_000
_MIN_OTHER_NAMES = 10


def _build_prefilter() -> np.ndarray:
    """A flat table, indexed by length * 256 + first byte, that is true for the special names."""
    table = np.zeros((17, 256), bool)
    for name in _SPECIAL_NAMES.to_pylist():
        table[len(name), ord(name[0])] = True
    table[0] = True
    return table.ravel()


_PREFILTER = _build_prefilter()


def find_special_names(names: pa.Array) -> dict[str, np.ndarray]:
    """Return the indices of each placeholder and margin label in `names`, and of "" for blanks.

    A lookup by length and first byte avoids hashing the other names.
    """
    if names.null_count:
        names = pc.fill_null(names, "")
    offsets = np.frombuffer(names.buffers()[1], np.int64, len(names) + 1, 8 * names.offset)
    characters = np.frombuffer(names.buffers()[2] or b"\0", np.uint8)
    codes = np.minimum(np.diff(offsets), 16) << 8
    codes += characters.take(offsets[:-1], mode="clip")
    if not len(indices := np.flatnonzero(_PREFILTER.take(codes))):
        return {}
    special_names = ["", *_SPECIAL_NAMES.to_pylist()]
    matches = (
        pc.index_in(names.take(indices), pa.array(special_names, TEXT)).fill_null(-1).to_numpy()
    )
    return {special_names[k]: indices[matches == k] for k in np.unique(matches) if k >= 0}


def resembles_other_names(placeholder: str, names: pa.Array) -> bool:
    """Return whether `placeholder` has the form of the other names, as "null" has among words."""
    others = [
        name for name in pc.unique(names)[:10_000].to_pylist() if name and name != placeholder
    ]
    if not any(map(str.isalnum, placeholder)):
        return any(not any(map(str.isalnum, name)) for name in others)
    if placeholder == "-1":
        return any(re.fullmatch(r"-\d+", name) for name in others)
    # A program writes one placeholder, so two different ones are both names.
    if len(others) < 3 or any(name in PLACEHOLDERS and name.isalpha() for name in others):
        return True
    if placeholder == "NA" and all(len(name) == 2 for name in others):  # the code of Namibia
        return any(map(str.isalpha, others))
    words = [name for name in others if name.isalpha() and not name.isupper()]
    has_like_case = any(name[0].isupper() == placeholder[0].isupper() for name in words)
    is_vocabulary = any(map(str.islower, words)) and 2 * len(words) > len(others)
    return placeholder.isalpha() and has_like_case and is_vocabulary


def is_hub(count: int, names: pa.Array) -> bool:
    """Return whether a name that occurs `count` times is among the most frequent 5% of `names`."""
    counts = pc.value_counts(names).field("counts").to_numpy()
    return count > 1 and count >= np.quantile(counts, 0.95, method="lower")


def find_foreign_hub(names: pa.Array) -> str | None:
    """Return the most frequent name if it is a hub whose form no other name has.

    That is a word among identifiers of one pattern, or punctuation among names that have none.
    """
    frequencies = pc.value_counts(names[:: len(names) // _SAMPLE_SIZE + 1])
    counts = frequencies.field("counts").to_numpy()
    if len(counts) < _MIN_OTHER_NAMES or counts.max() <= 2 * np.median(counts):
        return None
    hub = frequencies.field("values")[counts.argmax()].as_py()
    if has_digit(hub) or hub in MARGIN_LABELS:
        return None
    if not any(map(str.isalnum, hub)):
        return None if resembles_other_names(hub, names) else hub
    patterns = pc.replace_substring_regex(frequencies.field("values"), r"\d+", "0")
    return hub if pc.count_distinct(patterns).as_py() == 2 else None


def trim_names(names: pa.Array, kept_names: Collection[str]) -> tuple[pa.Array, str | None]:
    """Remove the spaces around names, as in a text file, unless a kept name has such spaces."""
    if b" " not in get_string_bytes(names) or any(name != name.strip() for name in kept_names):
        return names, None
    trimmed = pc.utf8_trim(names, " ")
    if trimmed.equals(names):
        return names, None
    return pc.if_else(pc.equal(trimmed, ""), names, trimmed), "spaces around names are removed"


def has_only_integers(cells: Sequence[str], kept_names: Collection[str]) -> bool:
    """Return whether all `cells` are integers, perhaps in a floating-point spelling."""
    pattern = re.compile(rf"-?\d*|{_FLOAT_SPELLING}")
    is_disabled = any(re.fullmatch(_FLOAT_SPELLING, name) for name in kept_names)
    return not is_disabled and all(
        pattern.fullmatch(cell) or cell in PLACEHOLDERS for cell in cells
    )


def normalize_integers(names: pa.Array) -> tuple[pa.Array, str | None]:
    """Rewrite "2.0" as "2" and "1e+05" as "100000". Also return a note if a name changed."""
    characters = get_string_bytes(names)
    if b"." not in characters and b"+" not in characters:
        return names, None
    encoded = names.dictionary_encode()
    distinct = encoded.dictionary
    is_float = pc.match_substring_regex(distinct, f"^({_FLOAT_SPELLING})$")
    if not len(floats := distinct.filter(is_float)):
        return names, None
    integers = pc.replace_substring_regex(floats, r"\.0$", "")
    is_scientific = pc.match_substring(integers, "e")
    expanded = [format(float(name), ".15g") for name in integers.filter(is_scientific).to_pylist()]
    integers = pc.replace_with_mask(integers, is_scientific, pa.array(expanded, TEXT))
    note = f"names such as {floats[0].as_py()!r} are read as {integers[0].as_py()!r}"
    return pc.replace_with_mask(distinct, is_float, integers).take(encoded.indices), note


def convert_to_r_names(names: pa.Array) -> pa.Array:
    """Return `names` as R's make.names rewrites column names: "HLA-A" becomes "HLA.A"."""
    prefixed = pc.replace_substring_regex(names, r"^([^\pL.]|\.\d)", r"X\1", max_replacements=1)
    return pc.replace_substring_regex(prefixed, r"[^\pL\d._]", ".")


def restore_r_names(row_names: pa.Array, column_names: pa.Array) -> tuple[pa.Array, str | None]:
    """Replace the column names of a network that R derived from its row names, with a note."""
    if row_names.equals(column_names):
        return column_names, None
    rows, columns = row_names.to_pylist(), column_names.to_pylist()
    unmatched = sorted(set(rows) - set(columns))
    converted = convert_to_r_names(pa.array(unmatched, TEXT)).to_pylist()
    counts = Counter(converted + rows)
    originals = {
        new: old for new, old in zip(converted, unmatched, strict=True) if counts[new] == 1
    }
    if (example := next((name for name in columns if name in originals), None)) is None:
        return column_names, None
    note = f"column names such as {example!r} are read as the row names ({originals[example]!r})"
    return pa.array([originals.get(name, name) for name in columns], TEXT), note


def describe_dates(names: pa.Array) -> str | None:
    """Return a note if some names are dates and others are not."""
    names = names[:_SAMPLE_SIZE]
    characters = get_string_bytes(pa.concat_arrays([names]))
    if not re.search(rb"-[A-Z]", characters) and b" 00:" not in characters:
        return None
    dates = names.filter(pc.match_substring_regex(names, _DATE))
    if len(dates) in (0, len(names)):
        return None
    return f"some names are dates, such as {dates[0].as_py()!r}"


def warn_about_dates(names: pa.Array, display_name: str) -> str | None:
    """Warn if some names are dates and others are not, and return a note that says so."""
    issue_date_warning(note := describe_dates(names), display_name)
    return note


def issue_date_warning(note: str | None, display_name: str) -> None:
    """Issue a `DataWarning` for a `note` from `describe_dates`, if there is one."""
    if note:
        warnings.warn(
            f"{display_name}: {note}. Spreadsheets turn names such as MARCH1 and SEPT2 into dates. "
            "Restore them from the original data.",
            DataWarning,
            stacklevel=2,
        )


class NameFilter:
    """Removes the rows whose name is listed in `drop=`, and detects items that match nothing."""

    def __init__(self, names: Collection[str], optional_names: Collection[str] = ()) -> None:
        self._names = pa.array([*names, *optional_names], TEXT)
        self._unmatched = set(names)

    def find_dropped(self, names: pa.Array) -> np.ndarray:
        """Return the mask of the dropped names. A null name is matched by ""."""
        if not len(self._names):
            return np.zeros(len(names), bool)
        names = pc.fill_null(names, "")
        is_dropped = pc.is_in(names, self._names)
        self._unmatched -= set(pc.unique(names.filter(is_dropped)).to_pylist())
        return is_dropped.to_numpy(False)

    def merge_fork(self, fork: NameFilter) -> None:
        """Record the matches of a copy that has read other rows."""
        self._unmatched &= fork._unmatched

    def check_all_matched(self, label: str) -> None:
        """Refuse a name that did not occur, unless it is a placeholder."""
        if unmatched := sorted(self._unmatched - PLACEHOLDERS - {""}):
            raise InputError(
                f"{label} has no column or node called {unmatched[0]!r}. Correct it in drop=."
            )
