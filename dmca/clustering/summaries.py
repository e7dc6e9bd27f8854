"""Block summaries that are not sums. A pass combines summaries with `+`."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Minimum:
    """The element-wise minimum of `value` over the blocks."""

    value: np.ndarray

    def __add__(self, other: Minimum) -> Minimum:
        return Minimum(np.minimum(self.value, other.value))


class SmallestRows:
    """The `limit` smallest rows of a 2-D array over the blocks, in lexicographic order."""

    def __init__(self, rows: np.ndarray, limit: int) -> None:
        self.rows, self.limit = rows[np.lexsort(rows.T[::-1])[:limit]], limit

    def __add__(self, other: SmallestRows) -> SmallestRows:
        return SmallestRows(np.concatenate([self.rows, other.rows]), self.limit)
