"""The nodes that have equal hashes, found in tasks of bounded memory."""

from math import ceil

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.driver.context import FitContext

_SORT_BYTES_PER_NODE = 96
_MIN_SORT_BYTES = 2**24


def find_first_occurrences(context: FitContext, hashes: Factor) -> Factor:
    """Return for each node the index of the first node with its hash, and its number of copies.

    The result has two columns. The second counts the later nodes with the same hash, and is 0
    except for first occurrences. A node with a negative hash is unique.

    The hashes are partitioned by value, so that one task can sort a partition. Its table of
    duplicates is then applied to every block. Nothing passes through the client.
    """
    domain, node_count = hashes.domain, context.sizes[hashes.domain]
    sort_bytes = max(context.executor.task_plan.working_bytes, _MIN_SORT_BYTES)
    partition_count = ceil(_SORT_BYTES_PER_NODE * node_count / sort_bytes)
    outputs, result = [OutputSpec(np.min_scalar_type(node_count).name, 2)], None
    for partition in range(partition_count):
        operands = hashes, partition, partition_count
        selections = context.map_blocks(domain, _select_partition, *operands, persist_summary=True)
        table = context.executor.persist_call(_tabulate_duplicates, selections)
        del selections
        result, _ = context.map_blocks(
            domain, _apply_duplicates, result, hashes, table, outputs=outputs
        )
    assert result is not None
    return result


def _select_partition(
    nodes: slice, hashes: np.ndarray, partition: int, partition_count: int
) -> list[np.ndarray]:
    """Return rows (hash, node index) for the hashes in `partition`."""
    selected = np.flatnonzero((hashes >= 0) & (hashes % partition_count == partition))
    return [np.column_stack([hashes[selected], nodes.start + selected])]


def _tabulate_duplicates(selections: list[np.ndarray]) -> np.ndarray:
    """Return the sorted hashes that occur more than once, their first nodes and copy counts."""
    hashes, indices = np.concatenate(selections).T
    unique_hashes, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    return np.stack([column[counts > 1] for column in (unique_hashes, indices[first], counts - 1)])


def _apply_duplicates(
    nodes: slice, rows: np.ndarray | None, hashes: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, None]:
    """Return `rows`, which start as (node index, 0), updated for the hashes in `table`."""
    indices, (duplicate_hashes, first_nodes, copy_counts) = (
        np.arange(nodes.start, nodes.stop),
        table,
    )
    rows = np.column_stack([indices, np.zeros_like(indices)]) if rows is None else rows.copy()
    if len(duplicate_hashes):
        positions = np.searchsorted(duplicate_hashes, hashes).clip(max=len(duplicate_hashes) - 1)
        matches = np.flatnonzero(duplicate_hashes[positions] == hashes)
        originals, counts = first_nodes[positions[matches]], copy_counts[positions[matches]]
        rows[matches] = np.column_stack([originals, counts * (indices[matches] == originals)])
    return rows, None
