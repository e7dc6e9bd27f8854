"""Probabilities from scores, and the largest of them in each row."""

import numpy as np

from dmca.kernels.jit import compile_kernel

_MIN_SCORE = -16  # relative to the best; below it, a probability is lost in float32 sums


@compile_kernel
def apply_softmax(scores: np.ndarray, intercepts: np.ndarray) -> None:
    """Overwrite each row of `scores` with the softmax of that row plus `intercepts`."""
    for row in scores:
        best, total = row[0] + intercepts[0], np.float32(0)
        for column in range(len(row)):
            row[column] += intercepts[column]
            best = max(best, row[column])
        for column in range(len(row)):
            difference = row[column] - best
            row[column] = np.exp(difference) if difference > _MIN_SCORE else np.float32(0)
            total += row[column]
        scale = np.float32(1) / total
        for column in range(len(row)):
            row[column] *= scale


def select_top_probabilities(
    P: np.ndarray, labels: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's label and `count` - 1 most probable other columns, and their values.

    A value above the label's is averaged with it, which gives the nearest distribution whose mode
    is the label. A row with the label -1 gets columns of -1 and values of 0.
    """
    columns, values = np.full((len(P), count), -1, np.int16), np.zeros((len(P), count), np.float32)
    values[labels >= 0] = -1
    _insert_top_probabilities(P, labels, columns, values)
    return columns, values


@compile_kernel
def _insert_top_probabilities(
    P: np.ndarray, labels: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> None:
    count = values.shape[1]
    for row in range(len(labels)):
        label = labels[row]
        if label < 0:
            continue
        for column in range(P.shape[1]):
            rank, value = count - 1, P[row, column]
            if value > values[row, rank] and column != label:
                while rank > 1 and value > values[row, rank - 1]:
                    columns[row, rank] = columns[row, rank - 1]
                    values[row, rank] = values[row, rank - 1]
                    rank -= 1
                columns[row, rank], values[row, rank] = column, value
        mode = total = P[row, label]
        for rank in range(1, count):
            total += values[row, rank]
            mode = max(mode, total / np.float32(rank + 1))
        columns[row, 0], values[row, 0] = label, mode
        for rank in range(1, count):
            values[row, rank] = min(values[row, rank], mode)
