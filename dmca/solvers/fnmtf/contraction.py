"""Passes that reduce a tiled matrix to an in-memory graph on a worker, for serial algorithms.

A *joint* array has an element for each row of the link and then one for each column. It is a
`PersistedValue` between tasks, so that it never reaches the client of a cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from dask.sizeof import sizeof
from scipy import sparse

from dmca.array.factor import Factor, OutputSpec, PersistedValue
from dmca.array.operator import MatrixOperator, Tile
from dmca.driver.context import FitContext
from dmca.kernels.block_sums import TileEntries, relabel_entries
from dmca.kernels.union_find import connect_entries, merge_forests

# One task may load a matrix with this many entries. The limit does not follow from the memory
# budget, since the result must not depend on the budget.
MAX_IN_MEMORY_ENTRIES = 2**20


class NodeGroups(NamedTuple):
    """The index of each node in a contracted matrix of `shape`, by domain; -1 omits the node."""

    indices: dict[str, np.ndarray]
    shape: tuple[int, int]


@dataclass(frozen=True)
class _BoundedSum:
    """A sparse sum that keeps only its 2 · `MAX_IN_MEMORY_ENTRIES` largest entries."""

    matrix: sparse.csr_array

    def __add__(self, other: _BoundedSum) -> _BoundedSum:
        matrix = self.matrix + other.matrix
        if (excess := matrix.nnz - 2 * MAX_IN_MEMORY_ENTRIES) > 0:
            matrix.data[np.argpartition(matrix.data, excess)[:excess]] = 0
            matrix.eliminate_zeros()
        return _BoundedSum(matrix)

    def __sizeof__(self) -> int:
        return sizeof(self.matrix)


@dataclass(frozen=True)
class _Forest:
    """A union-find forest. The sum of two has the edges of both."""

    parents: np.ndarray

    def __add__(self, other: _Forest) -> _Forest:
        return _Forest(merge_forests(self.parents, other.parents))

    def __sizeof__(self) -> int:
        return self.parents.nbytes

    def find_roots(self) -> np.ndarray:
        return merge_forests(self.parents, self.parents)


def contract_matrix(
    context: FitContext, operator: MatrixOperator, groups: PersistedValue
) -> PersistedValue:
    """Return the weights between the `NodeGroups` in `groups`, as a CSR array."""
    major, minor = operator.get_stored_orientation()
    is_transposed = major != operator.domains[0]
    operands = operator.select_tiles(), groups, major, minor, is_transposed
    total = context.map_blocks(major, _contract_block, *operands, persist_summary=True)
    return context.executor.persist_call(_orient_sum, total, is_transposed)


def load_matrix(context: FitContext, operator: MatrixOperator) -> PersistedValue:
    """Return a matrix of at most `MAX_IN_MEMORY_ENTRIES` entries as a CSR array."""
    groups = context.executor.persist_call(
        _create_singleton_groups, operator.domains, operator.matrix.shape
    )
    return contract_matrix(context, operator, groups)


def find_components(context: FitContext, link: MatrixOperator) -> PersistedValue:
    """Return a joint array with the lowest joint index in each node's connected component."""
    major, minor = link.get_stored_orientation()
    offsets = dict(zip(link.domains, (0, link.matrix.shape[0]), strict=True))
    operands = link.select_tiles(), offsets[major], offsets[minor], sum(link.matrix.shape)
    forest = context.map_blocks(major, _connect_block, *operands, persist_summary=True)
    return context.executor.persist_call(_Forest.find_roots, forest)


def distribute_labels(
    context: FitContext, domains: list[str], labels: PersistedValue, cluster_count: int
) -> list[Factor]:
    """Split an array with the `labels` of consecutive `domains` into a one-hot factor for each."""
    factors, offset, outputs = [], 0, [OutputSpec("int32", clusters=cluster_count)]
    for domain in domains:
        factors.append(context.map_blocks(domain, _slice_block, labels, offset, outputs=outputs)[0])
        offset += context.sizes[domain]
    return factors


def get_tile_entries(tile: Tile) -> TileEntries:
    """Return the indices and values of a sparse tile's entries, or of all cells of a dense one."""
    if tile.major is not None and tile.minor is not None:
        return tile.major, tile.minor, tile.values
    major, minor = np.indices(tile.values.shape, np.uint16)
    return major.ravel(), minor.ravel(), tile.values.ravel()


def _create_singleton_groups(domains: tuple[str, str], shape: tuple[int, int]) -> NodeGroups:
    pairs = zip(domains, shape, strict=True)
    return NodeGroups({domain: np.arange(size, dtype=np.int32) for domain, size in pairs}, shape)


def _contract_block(
    nodes: slice,
    tiles: Iterator[tuple[Tile]],
    groups: NodeGroups,
    major: str,
    minor: str,
    is_transposed: bool,
) -> _BoundedSum:
    shape = groups.shape[::-1] if is_transposed else groups.shape
    total = _BoundedSum(sparse.csr_array(shape))
    # Copies are int32 and writable, so the kernel is compiled for one signature only.
    major_indices = groups.indices[major][nodes].astype(np.int32)
    for (tile,) in tiles:
        minor_indices = groups.indices[minor][tile.start : tile.stop].astype(np.int32)
        *indices, values = relabel_entries(get_tile_entries(tile), (major_indices, minor_indices))
        total += _BoundedSum(sparse.csr_array((values, tuple(indices)), shape))
    return total


def _orient_sum(total: _BoundedSum, is_transposed: bool) -> sparse.csr_array:
    return total.matrix.T.tocsr() if is_transposed else total.matrix


def _connect_block(
    nodes: slice, tiles: Iterator[tuple[Tile]], major_offset: int, minor_offset: int, size: int
) -> _Forest:
    parents = np.arange(size, dtype=np.int32)
    for (tile,) in tiles:
        offsets = major_offset + nodes.start, minor_offset + tile.start
        connect_entries(parents, get_tile_entries(tile), *offsets)
    return _Forest(parents)


def _slice_block(nodes: slice, values: np.ndarray, offset: int) -> tuple[np.ndarray, None]:
    return values[offset + nodes.start : offset + nodes.stop], None
