"""Connected components by union-find. The root of a component is its lowest node index."""

import numpy as np

from dmca.kernels.jit import compile_kernel


@compile_kernel
def _find_root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compile_kernel
def _merge_components(parents: np.ndarray, first: int, second: int) -> None:
    first, second = _find_root(parents, first), _find_root(parents, second)
    parents[max(first, second)] = min(first, second)


@compile_kernel
def connect_entries(
    parents: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    row_offset: int,
    column_offset: int,
) -> None:
    """Connect `row_offset + row` and `column_offset + column` for each non-zero tile entry."""
    rows, columns, values = entries
    for entry in range(len(values)):
        if values[entry] != 0:
            _merge_components(parents, row_offset + rows[entry], column_offset + columns[entry])


@compile_kernel
def merge_forests(parents: np.ndarray, other_parents: np.ndarray) -> np.ndarray:
    """Return the root of each node in the union of two forests."""
    roots = parents.copy()
    for node, parent in enumerate(other_parents):
        if parent != node:
            _merge_components(roots, node, np.int64(parent))
    for node in range(len(roots)):
        roots[node] = roots[roots[node]]
    return roots
