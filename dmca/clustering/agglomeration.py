"""Greedy merging of the clusters of a fine partition, from its k x k tables alone.

The information of a partition is Σ_links w I(B) + Σ_networks w I(B) / 2, with
I(B) = Σ B_cd log(B_cd B_·· / (B_c· B_·d)). Its cost is the entropy of the labels, in nats, plus one
nat for each degree of freedom of a table, which is twice what noise adds to the information.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.kernels.merge_entropy import (
    add_merge_entropies,
    compute_merge_entropies,
    find_cheapest_pair,
)


class Merge(NamedTuple):
    """The cluster `source` joins the cluster `target`. Both are labels of the fine partition."""

    domain: str
    target: int
    source: int
    loss: float  # the decrease in information
    saving: float  # the decrease in cost


def iter_merges(
    tables: Mapping[DomainPair, np.ndarray],
    sizes: Mapping[str, np.ndarray],
    weights: Mapping[DomainPair, float],
    counts: Mapping[str, int],
) -> Iterator[Merge]:
    """Yield the merge with the lowest loss / saving until domain p has `counts[p]` clusters."""
    state = _MergeState(tables, sizes, weights)
    while domains := [p for p in sizes if np.count_nonzero(state.sizes[p]) > counts[p]]:
        merge = min(map(state.find_best_merge, domains), key=lambda m: m.loss / m.saving)
        state.apply_merge(merge)
        yield merge


def merge_clusters(
    tables: Mapping[DomainPair, np.ndarray],
    sizes: Mapping[str, np.ndarray],
    weights: Mapping[DomainPair, float],
    counts: Mapping[str, int],
) -> dict[str, np.ndarray]:
    """Return, by domain, the label of every fine cluster after all merges of `iter_merges`."""
    return build_label_maps(list(iter_merges(tables, sizes, weights, counts)), sizes)


def aggregate_block_sums(
    tables: Mapping[DomainPair, np.ndarray],
    sizes: Mapping[str, np.ndarray],
    label_maps: Mapping[str, np.ndarray],
) -> tuple[dict[DomainPair, np.ndarray], dict[str, np.ndarray]]:
    """Return the tables and sizes in which cluster c of domain p has become `label_maps[p][c]`."""
    H = {p: np.eye(label_map.max() + 1)[label_map] for p, label_map in label_maps.items()}
    merged_tables = {(p, q): H[p].T @ table @ H[q] for (p, q), table in tables.items()}
    return merged_tables, {p: sizes[p] @ H[p] for p in sizes}


def build_label_maps(merges: list[Merge], sizes: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Number the fine clusters consecutively after `merges`. Empty ones join the largest."""
    roots = {p: np.where(sizes[p] > 0, np.arange(len(sizes[p])), sizes[p].argmax()) for p in sizes}
    for merge in merges:
        domain_roots = roots[merge.domain]
        domain_roots[domain_roots == merge.source] = merge.target
    return {p: np.unique(roots[p], return_inverse=True)[1].astype(np.int32) for p in roots}


class _MergeState:
    """The weighted tables oriented to each domain, and the effect of every possible merge."""

    def __init__(
        self,
        tables: Mapping[DomainPair, np.ndarray],
        sizes: Mapping[str, np.ndarray],
        weights: Mapping[DomainPair, float],
    ) -> None:
        self.sizes = {p: np.array(sizes[p], float) for p in sizes}
        # By domain: the other domain and the table of each incident matrix.
        self._tables: dict[str, list[tuple[str, np.ndarray]]] = {p: [] for p in sizes}
        for (p, q), table in tables.items():
            if weights[p, q] > 0:
                weighted = np.array(table, float) * weights[p, q]  # I(w B) = w I(B)
                self._tables[p].append((q, weighted))
                if p != q:
                    self._tables[q].append((p, weighted.T))  # a view, so a merge changes both
        self._losses = {p: np.zeros((len(sizes[p]),) * 2) for p in sizes}
        self._entropies = {p: np.zeros((len(sizes[p]),) * 2) for p in sizes}
        for p in sizes:
            add_merge_entropies(self._entropies[p], self.sizes[p], 1.0)
            # For a network, the loss along one axis approximates half the loss along both.
            for _, table in self._tables[p]:
                add_merge_entropies(self._losses[p], table.sum(axis=1), 1.0)
                for column in table.T.copy():
                    add_merge_entropies(self._losses[p], column, -1.0)

    def find_best_merge(self, p: str) -> Merge:
        """Return the merge in the domain `p` with the lowest loss / saving."""
        cell_count = float(sum(np.count_nonzero(self.sizes[q]) - 1 for q, _ in self._tables[p]))
        losses, entropies = self._losses[p], self._entropies[p]
        pair = find_cheapest_pair(losses, entropies, cell_count, np.flatnonzero(self.sizes[p]))
        return Merge(p, pair[0], pair[1], max(losses[pair], 0.0), entropies[pair] + cell_count)

    def apply_merge(self, merge: Merge) -> None:
        """Merge the two clusters in the tables and sizes, and update the losses and entropies."""
        p, target, source = merge.domain, merge.target, merge.source
        for q, table in self._tables[p]:
            first, second = table[[target, source]].copy("C")
            for amounts, sign in (first, 1.0), (second, 1.0), (first + second, -1.0):
                add_merge_entropies(self._losses[q], amounts, sign)
            _merge_rows(table, target, source)
            if q == p:
                _merge_rows(table.T, target, source)
        _merge_rows(self.sizes[p], target, source)
        nonempty = np.flatnonzero(self.sizes[p])
        self._losses[p][target] = self._losses[p][:, target] = sum(
            compute_merge_entropies(table.sum(axis=1, keepdims=True), target, nonempty)
            - compute_merge_entropies(table, target, nonempty)
            for _, table in self._tables[p]
        )
        entropies = compute_merge_entropies(self.sizes[p].reshape(-1, 1), target, nonempty)
        self._entropies[p][target] = self._entropies[p][:, target] = entropies


def _merge_rows(array: np.ndarray, target: int, source: int) -> None:
    array[target] += array[source]
    array[source] = 0
