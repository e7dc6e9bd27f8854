"""Bounded lists that are sorted by descending score.

A `neighbors` parameter is a pair (indices, cosines) of n x k arrays, with a list in each row. Ties
are ordered by ascending index, and unused positions have the index -1.
"""

import numpy as np

from dmca.kernels.jit import compile_kernel, inline_kernel

type NeighborLists = tuple[np.ndarray, np.ndarray]
type CompressedMatrix = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, indices, data


@compile_kernel
def insert_top_records(groups: np.ndarray, records: np.ndarray, top: np.ndarray) -> None:
    """Insert each `records[i]` into `top[groups[i]]`, by the score in its first column.

    `top` has the shape (groups, k, record width). Of equal scores, the earlier ranks higher.
    """
    last = top.shape[1] - 1
    for record in range(len(groups)):
        group, score, rank = groups[record], records[record, 0], last
        if score <= top[group, last, 0]:
            continue
        while rank > 0 and score > top[group, rank - 1, 0]:
            for column in range(top.shape[2]):
                top[group, rank, column] = top[group, rank - 1, column]
            rank -= 1
        for column in range(top.shape[2]):
            top[group, rank, column] = records[record, column]


@inline_kernel
def _insert_neighbor(
    indices: np.ndarray, cosines: np.ndarray, row: int, index: int, cosine: np.float32
) -> None:
    """Insert the candidate `index` into the list of `row`, if it ranks among the first k."""
    rank = length = indices.shape[1]
    while rank and (
        cosine > cosines[row, rank - 1]
        or (cosine == cosines[row, rank - 1] and index < indices[row, rank - 1])
    ):
        rank -= 1
        if rank + 1 < length:
            indices[row, rank + 1], cosines[row, rank + 1] = indices[row, rank], cosines[row, rank]
    if rank < length:
        indices[row, rank], cosines[row, rank] = index, cosine


@compile_kernel
def insert_dense_neighbors(
    table: np.ndarray,
    rows: np.ndarray,
    first_node: int,
    candidates: np.ndarray,
    neighbors: NeighborLists,
) -> None:
    """Insert a float32 `table` of cosines, `rows` x `candidates`, into those rows of `neighbors`.

    Row r belongs to the node `first_node + r`, which is excluded from its candidates.
    """
    indices, cosines = neighbors
    for table_row, row in enumerate(rows):
        min_cosine = cosines[row, -1]
        for column in range(len(candidates)):
            if table[table_row, column] >= min_cosine and candidates[column] != first_node + row:
                _insert_neighbor(
                    indices, cosines, row, candidates[column], table[table_row, column]
                )
                min_cosine = cosines[row, -1]


@compile_kernel
def insert_sparse_neighbors(
    csr: CompressedMatrix, csc: CompressedMatrix, first_node: int, neighbors: NeighborLists
) -> None:
    """Fill `neighbors` for the nodes from `first_node` on, from a sparse matrix with unit rows."""
    (row_offsets, row_columns, row_values), (column_offsets, column_rows, column_values) = csr, csc
    indices, cosines = neighbors
    dots, visited = np.zeros(len(row_offsets)), np.empty(len(row_offsets), np.int32)
    for row in range(len(indices)):
        query, visited_count = first_node + row, 0
        for entry in range(row_offsets[query], row_offsets[query + 1]):
            column, value = row_columns[entry], row_values[entry]
            for column_entry in range(column_offsets[column], column_offsets[column + 1]):
                candidate = column_rows[column_entry]
                visited[visited_count] = candidate
                previous = dots[candidate]
                dots[candidate] = previous + value * column_values[column_entry]
                visited_count += previous == 0 and dots[candidate] > 0
        for candidate in visited[:visited_count]:
            cosine = np.float32(dots[candidate])  # so that rounding errors break no ties
            if cosine >= cosines[row, -1] and candidate != query:
                _insert_neighbor(indices, cosines, row, candidate, cosine)
            dots[candidate] = 0
