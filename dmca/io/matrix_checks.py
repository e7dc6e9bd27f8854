"""Detection of the rows and columns of a matrix that are totals, row numbers or annotations."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.cells import has_digit
from dmca.io.file import MatchedColumnsFile
from dmca.io.preview import TablePreview

# The summary rows of HTSeq and STAR, which count the reads that belong to no gene.
SUMMARY_ROW = r"^(__[a-z]+(_[a-zA-Z]+)*|N_(unmapped|multimapping|noFeature|ambiguous))$"
_MAX_ANNOTATIONS = 8  # at either end of an axis
_OUTLIER_FACTOR = 5
_MIN_EXTRA_ADDENDS = 6  # an unnamed sum of fewer values may be a coincidence
_MAX_SAMPLED_COLUMNS = 128


def find_annotation_columns(
    preview: TablePreview, columns: list[int], has_header: bool
) -> list[int]:
    """Return the numeric `columns` that clearly hold row numbers, coordinates or identifiers.

    The candidates are the columns at either end whose names lack the digits that all others have,
    as "Length" before "sample1". A name such as "start" may also be a word in a table of counts.

    Raises
    ------
    InputError
        If a candidate's values differ in scale or type from the others, and its name is unknown.
    """
    names, kept = preview.first_row, preview.file.keep or ()
    if has_header and _has_matched_columns(preview):
        return []
    annotations = [j for j in _find_row_numbers(preview, columns) if names[j] not in kept]
    if not has_header:
        return annotations
    columns = [j for j in columns if j not in annotations]
    candidates = [columns[i] for i in _find_unnumbered_ends([names[j] for j in columns])]
    leading = preview.used_columns[: _MAX_ANNOTATIONS + 1]
    coordinates = [
        j for j in leading if vocabulary.normalize_name(names[j]) in vocabulary.COORDINATES
    ]
    if len(coordinates) > 2 and len(coordinates) < len(columns):
        annotations += [j for j in coordinates if j in columns and names[j] not in kept]
    suspects = candidates or [
        j for j in columns[:1] + columns[-1:] if _is_annotation_name(names[j])
    ]
    others = [j for j in columns if j not in suspects and j not in annotations]
    for j in suspects:
        if j in annotations or names[j] in kept or len(others) < 2:
            continue
        if candidates and _is_annotation_name(names[j]):
            annotations.append(j)
        elif vocabulary.normalize_name(names[j]) not in vocabulary.TOTALS and _is_outlier(
            preview, j, others
        ):
            raise InputError(
                f"{preview.source.display_name}: column {names[j]!r}, with values such as "
                f"{list(preview.columns[j][:3])}, is unlike columns such as {names[others[0]]!r}, "
                f"with {list(preview.columns[others[0]][:3])}. Set drop={names[j]} if it is an "
                f"annotation, or keep={names[j]}."
            )
    return sorted(annotations)


def _has_matched_columns(preview: TablePreview) -> bool:
    return isinstance(preview.file, MatchedColumnsFile) and not preview.file.transpose


def _find_row_numbers(preview: TablePreview, columns: list[int]) -> list[int]:
    """A first or last column that counts the rows, unless it is named like a sample."""
    row_count = len(preview.columns[0])
    return [
        j
        for j in (columns[:1] + columns[-1:] if len(columns) > 2 else [])
        if row_count >= (3 if j == 0 and preview.text_columns else 10)
        and preview.is_row_number_column(j)
        and not has_digit(preview.first_row[j])
    ]


def _find_unnumbered_ends(names: Sequence[str]) -> list[int]:
    """The indices of the names without digits at either end, if all other names have digits."""
    leading = list(takewhile(lambda i: not has_digit(names[i]), range(len(names))))
    trailing = list(takewhile(lambda i: not has_digit(names[i]), reversed(range(len(names)))))
    if not 0 < len(leading) + len(trailing) <= min(_MAX_ANNOTATIONS, len(names) - 2):
        return []
    is_numbered = all(map(has_digit, names[len(leading) : len(names) - len(trailing)]))
    return leading + trailing if is_numbered else []


def _is_annotation_name(name: str) -> bool:
    is_coordinate = vocabulary.get_last_word(name) in vocabulary.COORDINATES
    return is_coordinate or vocabulary.is_identifier_name(name)


def _is_outlier(preview: TablePreview, column: int, others: list[int]) -> bool:
    """Whether a column is much larger than all `others`, or alone in holding fractions."""
    others = others[:: len(others) // _MAX_SAMPLED_COLUMNS + 1]
    is_conclusive = len(others) > 2 and len(preview.columns[0]) > 3
    if is_conclusive and [j for j in (column, *others) if preview.has_fractions(j)] == [column]:
        return True
    size, *other_sizes = (np.abs(preview.get_numbers(j)).sum() for j in (column, *others))
    return len(preview.columns[0]) > 2 and size > _OUTLIER_FACTOR * max(other_sizes) > 0


class SummaryCheck:
    """Detects a row or column that is the sum or mean of the others, or a row of annotations.

    Columns are judged by the first block of rows, and rows by a sample of the columns.

    Parameters
    ----------
    preview : TablePreview
        The table.
    column_names : sequence of str
        The name of each column of the matrix, or else its 1-based number in the table.
    """

    def __init__(self, preview: TablePreview, column_names: Sequence[str]) -> None:
        self._label, self._kept = preview.source.display_name, preview.file.keep or ()
        self._column_names, self._has_matched_columns = column_names, _has_matched_columns(preview)
        self.column_step = len(column_names) // _MAX_SAMPLED_COLUMNS + 1
        self._row_sums: list[np.ndarray] = []
        self._candidates: dict[int, np.ndarray] = {}
        sampled_count = len(column_names[:: self.column_step])
        self._sums, self._squares = np.zeros(sampled_count), np.zeros(sampled_count)
        self._nonzero_count = self._row_count = 0

    def check_columns(self, block: np.ndarray) -> None:
        """Check the columns of the first rows of the matrix."""
        if self._has_matched_columns:
            return
        block = np.nan_to_num(block[:200].astype(np.float64), posinf=0, neginf=0)
        with np.errstate(all="ignore"):
            nonzero_count = int(np.count_nonzero(block))
            moments = block.sum(1), (block**2).sum(1), nonzero_count, block.shape[1]
            for index in {0, block.shape[1] - 1, int(block.sum(0).argmax())}:
                self._check_vector("column", self._column_names[index], block[:, index], *moments)
            self._check_dominant_column(block)

    def add_rows(self, sample: np.ndarray) -> None:
        """Add the next rows, restricted to every `column_step`-th column."""
        if not len(sample):
            return
        sample = np.where(np.isfinite(sample), sample, 0).astype(np.float64, copy=False)
        with np.errstate(all="ignore"):
            self._row_sums.append(sample.sum(1))
            self._sums += sample.sum(0)
            self._squares += np.einsum("ij,ij->j", sample, sample)
        self._nonzero_count += int(np.count_nonzero(sample))
        for index in (0, int(self._row_sums[-1].argmax()), len(sample) - 1):
            self._candidates[self._row_count + index] = sample[index].copy()
        self._row_count += len(sample)

    def check_rows(self, names: pa.Array, are_weights: bool) -> None:
        """Check the rows after all have been added. Only weights are expected on one scale."""
        row_sums = np.concatenate(self._row_sums)
        moments = self._sums, self._squares, self._nonzero_count, self._row_count
        with np.errstate(all="ignore"):
            for index in {0, len(names) - 1, int(row_sums.argmax())}:
                self._check_vector("row", names[index].as_py(), self._candidates[index], *moments)
        if not are_weights or all(has_digit(names[index].as_py()) for index in (0, -1)):
            return
        indices = np.flatnonzero(~pc.match_substring_regex(names, r"\d").to_numpy(False))
        is_at_end = (indices < len(indices)) | (indices >= len(names) - len(indices))
        if len(indices) > min(_MAX_ANNOTATIONS, len(names) - 3) or not is_at_end.all():
            return
        limit = _OUTLIER_FACTOR * np.delete(row_sums, indices).max()
        outliers = [names[index].as_py() for index in indices if row_sums[index] > limit > 0]
        if listed := ",".join(name for name in outliers if name not in self._kept):
            raise InputError(
                f"{self._label}: the rows {listed!r} are named unlike the others and have over "
                f"{_OUTLIER_FACTOR} times the sum of any of them. Set drop={listed} if they are "
                f"annotations, or keep={listed}."
            )

    def _check_dominant_column(self, block: np.ndarray) -> None:
        """Refuse a column of any name whose median exceeds every other value by far."""
        index = int(block.sum(0).argmax())
        name, others = self._column_names[index], np.abs(np.delete(block, index, 1))
        if name in self._kept or len(block) < 5 or others.shape[1] < 3:
            return
        if (median := np.median(block[:, index])) > _OUTLIER_FACTOR * others.max() > 0:
            raise InputError(
                f"{self._label}: column {name!r} has the median {median:g}, and the largest value "
                f"of the other columns is {others.max():g}. Set drop={name} if it is an "
                f"annotation, or keep={name}."
            )

    def _check_vector(
        self,
        axis: str,
        name: str,
        vector: np.ndarray,
        sums: np.ndarray,
        squares: np.ndarray,
        nonzero_count: int,
        count: int,
    ) -> None:
        """Compare a row or column with the moments of all `count` of them, including itself."""
        if name in self._kept or count < 2 or not vector.any():
            return
        is_conclusive = nonzero_count - 2 * np.count_nonzero(vector) >= _MIN_EXTRA_ADDENDS
        is_named = vocabulary.normalize_name(name) in vocabulary.TOTALS
        deviation = np.sqrt(np.maximum(squares / count - (sums / count) ** 2, 0))
        is_mean = (np.abs(vector - sums / count) <= 0.02 * deviation).all()
        varying_count = np.count_nonzero(deviation > 1e-6 * np.abs(vector))
        if (is_named or is_conclusive) and np.allclose(2 * vector, sums, 1e-3, 0):
            meaning = "totals"
        elif (
            is_mean and count > 2 and varying_count >= (2 if re.search("(?i)mean|av", name) else 8)
        ):
            meaning = "means"
        else:
            return
        raise InputError(
            f"{self._label}: the {axis} {name!r} holds the {meaning} of the others. Set "
            f"drop={name} to leave it out, or keep={name}."
        )
