"""A link in memory, with the operations on its communities that read the entries of one shard.

Lists of labels and of degrees hold the rows first and the columns second. No result depends on the
number of shards.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from dmca.kernels.neighbor_labels import (
    MOMENT_UNIT,
    add_label_moments,
    choose_neighbor_labels,
    select_internal_entries,
)

type Labels = list[np.ndarray]


class LabelMoments(NamedTuple):
    """The sums of `add_label_moments` for one side, in units of one observation."""

    table: np.ndarray  # k x k
    matching_pairs: np.ndarray  # k x k
    all_pairs: np.ndarray  # k
    degrees: np.ndarray  # by node
    internal_degrees: np.ndarray  # by node, its weight within its community


class Shard(NamedTuple):
    """One of several ranges of the rows, and one of the columns, with equal shares of weight."""

    rank: int  # its index among the shards
    shard_count: int
    nodes: list[slice]  # by side
    transpose: sparse.csr_array  # of those columns


class BipartiteGraph(NamedTuple):
    """A float32 CSR matrix and its degrees."""

    W: sparse.csr_array
    degrees: list[np.ndarray]
    dispersion: float  # the weight of one observation

    @classmethod
    def from_matrix(cls, W: sparse.csr_array) -> Self:
        degrees = [side @ np.ones(side.shape[1], np.float32) for side in (W, W.T)]
        return cls(W, degrees, float(W.data @ W.data / W.data.sum()) if W.nnz else 1.0)

    def create_shard(self, rank: int, shard_count: int) -> Shard:
        nodes = []
        for degrees in self.degrees:
            totals = np.cumsum(degrees, dtype=np.float64)
            bounds = np.searchsorted(totals, totals[-1] * np.arange(shard_count) / shard_count)
            nodes.append(slice(*[*bounds.tolist(), len(degrees)][rank : rank + 2]))
        columns = self.W if shard_count == 1 else self.W[:, nodes[1]]
        return Shard(rank, shard_count, nodes, columns.T.tocsr())

    def choose_labels(self, shard: Shard, side: int, neighbor_labels: np.ndarray) -> np.ndarray:
        """Give each node of `side` in `shard` its neighbours' label of the highest modularity.

        Larger labels get a bonus of up to one entry. Ties would otherwise go to the smallest
        label, and thousands of labels would remain.
        """
        volumes = np.bincount(neighbor_labels, self.degrees[1 - side])
        sums = np.zeros((len(volumes), 2), np.float32)
        bonuses = np.log1p(volumes) / np.log1p(volumes.max()) * len(self.degrees[side])
        sums[:, 1] = (volumes - bonuses) / volumes.sum()
        degrees = self.degrees[side][shard.nodes[side]]
        visited, labels = (np.empty(len(each), np.int32) for each in (neighbor_labels, degrees))
        operands = neighbor_labels, degrees, sums, visited, labels
        choose_neighbor_labels(*self._get_arrays(shard, side), *operands)
        return labels

    def sum_moments(
        self, shard: Shard, side: int, labels: Labels, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs of `add_label_moments` for the nodes of `side` in `shard`."""
        node_labels, degrees = (each[side][shard.nodes[side]] for each in (labels, self.degrees))
        scratch = np.zeros(k, np.float32), np.empty(len(labels[1 - side]), np.int32)
        outputs = np.zeros((k, k + 1, 2), np.int64), np.empty_like(degrees)
        operands = labels[1 - side], node_labels, degrees, *scratch, *outputs
        add_label_moments(*self._get_arrays(shard, side), *operands)
        return outputs

    def merge_moments(self, side: int, parts: list[tuple[np.ndarray, np.ndarray]]) -> LabelMoments:
        """Return the sums over all nodes of `side`, from the `sum_moments` of all shards."""
        shard_tables, internal_degrees = zip(*parts, strict=True)
        tables = sum(shard_tables[1:], shard_tables[0]) * MOMENT_UNIT
        arrays = tables[:, :-1, 0], tables[:, :-1, 1], tables[:, -1, 1]
        by_node = self.degrees[side], np.concatenate(internal_degrees)
        return LabelMoments(*(array / self.dispersion for array in (*arrays, *by_node)))

    def count_members(self, labels: Labels, k: int) -> np.ndarray:
        """Return the 2 x k numbers of the nodes with an entry."""
        pairs = zip(labels, self.degrees, strict=True)
        return np.array([np.bincount(each, degrees > 0, k) for each, degrees in pairs])

    def select_communities(
        self, labels: Labels, is_selected: np.ndarray
    ) -> tuple[sparse.csr_array, list[np.ndarray]]:
        """Return the entries within the selected communities, and each side's indices of nodes.

        The matrix has only those nodes. Nodes without any entry are left out.
        """
        pairs, W = zip(labels, self.degrees, strict=True), self.W
        rows, columns = (np.flatnonzero(is_selected[each] & (d > 0)) for each, d in pairs)
        offsets = np.zeros(len(rows) + 1, W.indptr.dtype)
        indices, weights = np.empty_like(W.indices), np.empty_like(W.data)
        operands = labels[1], rows, labels[0], offsets, indices, weights
        select_internal_entries(W.indptr, W.indices, W.data, *operands)
        ranks = np.empty(W.shape[1], W.indices.dtype)
        ranks[columns] = np.arange(len(columns))
        arrays = weights[: offsets[-1]], ranks[indices[: offsets[-1]]], offsets
        return sparse.csr_array(arrays, (len(rows), len(columns))), [rows, columns]

    def _get_arrays(self, shard: Shard, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        W, start = (shard.transpose, 0) if side else (self.W, shard.nodes[0].start)
        return W.indptr[start:], W.indices, W.data
