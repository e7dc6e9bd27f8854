"""Checks of an edge list's content that run while its batches are read."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.matrices import convert_to_names

_SAMPLED_NODE_COUNT = 100
_MAX_SAMPLED_ROWS = 200_000
_MIN_REPEAT_FRACTION = 0.1


class GroupingCheck:
    """Detects further columns, such as a tissue, that separate the repeats of a pair.

    It samples all rows of the first nodes, so that repeats are found however far apart they are.

    Parameters
    ----------
    label : str
        The name of the input, for messages.
    column_names : sequence of str
        The names, or 1-based numbers, of the further columns.
    """

    def __init__(self, label: str, column_names: Sequence[str]) -> None:
        self._label, self._column_names = label, column_names
        self._sampled_nodes: pa.Array | None = None
        self._rows: list[tuple[str, ...]] = []
        self._max_row_count = _MAX_SAMPLED_ROWS if column_names else 0

    @property
    def remaining_row_count(self) -> int:
        """The number of rows that can still be added to the sample."""
        return self._max_row_count - len(self._rows)

    def create_fork(self) -> GroupingCheck:
        """Return an empty check that samples the same nodes in later rows."""
        fork = GroupingCheck(self._label, self._column_names)
        fork._sampled_nodes, fork._max_row_count = self._sampled_nodes, self.remaining_row_count
        return fork

    def merge_fork(self, fork: GroupingCheck) -> None:
        """Append the sample of a fork that has read the next rows."""
        if self._sampled_nodes is None:
            self._sampled_nodes = fork._sampled_nodes
        self._rows += fork._rows[: self.remaining_row_count]

    def add_batch(self, endpoints: Sequence[pa.Array], cells: Sequence[pa.Array]) -> None:
        """Sample rows from the two endpoint columns and the further columns' `cells`."""
        if not (row_count := self.remaining_row_count) or not len(cells[0]):
            return
        if self._sampled_nodes is None:
            self._sampled_nodes = pc.unique(endpoints[0][:_SAMPLED_NODE_COUNT])
        mask = pc.is_in(endpoints[0], self._sampled_nodes)
        columns = (column.filter(mask)[:row_count] for column in (*endpoints, *cells))
        values = (convert_to_names(column, self._label).to_pylist() for column in columns)
        self._rows += zip(*values, strict=True)

    def check_repeats(self, are_p_values: bool) -> str | None:
        """Refuse repeats that a column separates. Return a note if they are summed over times."""
        pair_counts = Counter(row[:2] for row in self._rows)
        repeat_count = len(self._rows) - len(pair_counts)
        unexplained_count = len(self._rows) - len(set(self._rows))
        if (
            repeat_count <= _MIN_REPEAT_FRACTION * len(self._rows)
            or 20 * unexplained_count > repeat_count
        ):
            return None
        indices = self._find_separating_columns()
        names = [self._column_names[index] for index in indices]
        if not are_p_values and any(map(vocabulary.is_time_name, names)):
            return f"the weights of a pair are summed over {', '.join(map(repr, names))}"
        pair = pair_counts.most_common(1)[0][0]
        levels = [row[2 + indices[0]] for row in self._rows if row[:2] == pair]
        raise InputError(
            f"{self._label}: the pair {pair} has {len(levels)} rows that column {names[0]!r} tells "
            f"apart, with the values {levels[:4]}. Select the rows of one value, or set "
            f"drop={','.join(names)} to combine them."
        )

    def _find_separating_columns(self) -> list[int]:
        """A minimal set of the further columns that tells as many rows apart as all of them."""
        indices, distinct_count = list(range(len(self._column_names))), len(set(self._rows))
        for candidate in indices[::-1]:
            remaining = [index for index in indices if index != candidate]
            rows = {(*row[:2], *(row[2 + index] for index in remaining)) for row in self._rows}
            if len(rows) == distinct_count:
                indices = remaining
        return indices


class MarginCheck:
    """Detects a node such as "Total" whose weight is the sum of all other nodes' weights."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._total, self._row_count = 0.0, 0
        self._sums: dict[tuple[int, str], float] = {}

    def add_batch(self, weights: np.ndarray, margins: Sequence[dict[str, np.ndarray]]) -> None:
        """Add `weights`, and for each endpoint the indices of the rows with each margin label."""
        with np.errstate(over="ignore"):
            self._total += float(weights.sum(dtype=np.float64))
        self._row_count += len(weights)
        for endpoint, indices_by_name in enumerate(margins):
            for name, indices in indices_by_name.items():
                previous = self._sums.get((endpoint, name), 0.0)
                self._sums[endpoint, name] = previous + float(weights[indices].sum())

    def merge_fork(self, fork: MarginCheck) -> None:
        """Add the sums of a check that has read other rows."""
        self._total += fork._total
        self._row_count += fork._row_count
        for key, weight in fork._sums.items():
            self._sums[key] = self._sums.get(key, 0.0) + weight

    def check_margins(self) -> None:
        """Refuse a margin label that has half of the total weight."""
        for (_, name), weight in self._sums.items():
            if self._row_count > 2 and weight and np.isclose(2 * weight, self._total, 1e-3, 0):
                raise InputError(
                    f"{self._label}: the node {name!r} holds the totals of the others "
                    f"({weight:g}). Set drop={name} to leave it out, or keep={name}."
                )
