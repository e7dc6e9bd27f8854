"""Fisher's exact test of gene sets in clusters, with q-values and calibrated p-values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, stats

from dmca._types import split_range
from dmca.errors import InputError
from dmca.kernels.random import derive_seed

SET_SIZES = (3, 500)  # of the sets that are tested, counted within the universe
RANDOM_SETS = 1000
MAX_LISTED_P = SIGNIFICANT_Q = 0.05
_DRAWS_PER_BATCH = 250
COLUMNS = [
    *("domain", "cluster", "term", "name", "overlap", "cluster_size", "term_size", "universe"),
    *("fold", "p_value", "q_value", "calibrated_p", "genes", "source"),
]


@dataclass(frozen=True, eq=False)
class Annotation:
    """The membership of a study's `genes` in `terms`, which `names` describe."""

    label: str
    genes: np.ndarray
    terms: np.ndarray
    names: np.ndarray
    membership: sparse.csr_array  # genes x terms, 0 or 1

    @property
    def is_annotated(self) -> np.ndarray:
        return np.diff(self.membership.indptr) > 0


def compute_enrichment(
    domain: str,
    members: np.ndarray,
    eligible_genes: np.ndarray,
    annotation: Annotation,
    *,
    is_positional: bool = False,
    set_sizes: tuple[int, int] = SET_SIZES,
    random_sets: int = RANDOM_SETS,
    seed: int = 0,
) -> pd.DataFrame:
    """Run the one-sided test for every cluster and set, and record the settings in `attrs`.

    `members` has the columns gene index and cluster. Those of the indices `eligible_genes` that
    are in a set form the universe. If `is_positional`, they are in genomic order and the clusters
    consist of loci, so the null distribution shifts each cluster along the genome.
    """
    universe = eligible_genes[annotation.is_annotated[eligible_genes]]
    sizes = annotation.membership[universe].sum(axis=0)
    terms = np.flatnonzero((sizes >= set_sizes[0]) & (sizes <= set_sizes[1]))
    if not len(terms):
        raise InputError(
            f"{annotation.label}: none of its {len(sizes)} sets holds from {set_sizes[0]} to "
            f"{set_sizes[1]} of the genes. Test other sizes with dmca enrich --set-sizes."
        )
    sets, sizes = annotation.membership[universe][:, terms], sizes[terms]
    indices = pd.Index(universe).get_indexer(members[:, 0])
    is_member = (indices >= 0) & (members[:, 1] >= 0)
    clusters = pd.Series(indices[is_member]).groupby(members[is_member, 1]).unique()
    nulls = (_shift_clusters if is_positional else _draw_clusters)(
        sets, clusters, random_sets, seed
    )
    tables = [
        _test_cluster(sets, np.empty(0, int), np.empty(0), annotation.genes).assign(cluster=0)
    ]
    for (cluster, genes), null in zip(clusters.items(), nulls, strict=True):
        table = _test_cluster(sets, np.sort(genes), null, annotation.genes[universe])
        tables.append(table.assign(cluster=cluster))
    table = pd.concat(tables, ignore_index=True)
    test_count, term = len(clusters) * len(terms), terms[table.term]
    table = table.assign(term=annotation.terms[term], name=annotation.names[term])
    table["q_value"] = _compute_q_values(table.p_value, test_count)
    correction = f"Benjamini-Hochberg over {test_count} pairs of a cluster and a set"
    if is_positional and random_sets:
        table["q_value"] = np.maximum(table.q_value, _adjust_calibrated(table, len(clusters)))
        correction += ", and at least that of calibrated_p over the clusters"
    table = table[(table.p_value <= MAX_LISTED_P) | ~table.cluster.duplicated()]
    table = table.assign(domain=domain, source=annotation.label)[COLUMNS]
    table.attrs = {
        "domain": domain,
        "source": annotation.label,
        "ids": len(annotation.genes),
        "ids_matched": int(annotation.is_annotated.sum()),
        "universe": len(universe),
        "sets_tested": len(terms),
        "set_sizes": list(set_sizes),
        "correction": correction,
        "random_sets": random_sets,
        "enriched_clusters": table.cluster[table.q_value <= SIGNIFICANT_Q].nunique(),
    }
    return table.reset_index(drop=True)


def _test_cluster(
    sets: sparse.csr_array, genes: np.ndarray, null: np.ndarray, names: np.ndarray
) -> pd.DataFrame:
    """Return the statistics of each set that overlaps `genes`, in order of p-value."""
    memberships = sets[genes].tocsc()
    terms = np.flatnonzero(np.diff(memberships.indptr))
    overlap, sizes = np.diff(memberships.indptr)[terms], sets.sum(axis=0)[terms]
    p_value = _compute_p_values(overlap, sizes, len(genes), sets.shape[0])
    null_count = np.searchsorted(np.sort(null), p_value * (1 + 1e-9), "right")
    shared = np.split(names[genes[memberships.indices]], memberships.indptr[terms + 1])[:-1]
    table = {
        "term": terms,
        "overlap": overlap,
        "cluster_size": len(genes),
        "term_size": sizes,
        "universe": sets.shape[0],
        "fold": overlap / sizes * sets.shape[0] / max(len(genes), 1),
        "p_value": p_value,
        "calibrated_p": (null_count + 1) / (len(null) + 1) if len(null) else np.nan,
        "genes": np.array([",".join(group) for group in shared], object),
    }
    return pd.DataFrame(table).sort_values("p_value", kind="stable")


def _compute_p_values(
    overlap: np.ndarray, sizes: np.ndarray, cluster_size: int, universe: int
) -> np.ndarray:
    """Return the hypergeometric upper tail, computed once for each overlap and set size."""
    indices, keys = pd.factorize(overlap.astype(np.int64) * (universe + 1) + sizes)
    overlap, sizes = np.divmod(keys, universe + 1)
    return stats.hypergeom.sf(overlap - 1, universe, sizes, cluster_size)[indices]


class _MinPValue:
    """Computes the minimum p-value over all sets, for many clusters of one size.

    Of sets of equal size, the one with the largest overlap has the minimum p-value.
    """

    def __init__(self, sets: sparse.csr_array) -> None:
        sizes = sets.sum(axis=0)
        by_size = np.argsort(sizes)
        self._sets = sets[:, by_size]
        self._sizes, self._starts = np.unique(sizes[by_size], return_index=True)

    def count_overlaps(self, clusters: np.ndarray) -> np.ndarray:
        """Return the overlap of each set with each row of gene indices."""
        offsets = np.arange(len(clusters) + 1) * clusters.shape[1]
        entries = (np.ones(clusters.size, np.int32), clusters.ravel(), offsets)
        indicators = sparse.csr_array(entries, (len(clusters), self._sets.shape[0]))
        return (indicators @ self._sets).toarray()

    def compute_minima(self, overlaps: np.ndarray, cluster_size: int) -> np.ndarray:
        maxima = np.maximum.reduceat(overlaps, self._starts, axis=1)
        sizes, universe = np.tile(self._sizes, len(maxima)), self._sets.shape[0]
        p_values = _compute_p_values(maxima.ravel(), sizes, cluster_size, universe)
        return p_values.reshape(maxima.shape).min(axis=1)


def _draw_clusters(
    sets: sparse.csr_array, clusters: pd.Series, draw_count: int, seed: int
) -> list[np.ndarray]:
    """Return for each cluster the minimum p-values of `draw_count` random clusters of its size.

    The clusters of one draw are nested.
    """
    statistic, rng = _MinPValue(sets), np.random.default_rng(derive_seed(seed, "random sets"))
    minima = {size: np.ones(draw_count) for size in sorted(set(map(len, clusters)))}
    max_size = max(minima, default=0)
    for draws in split_range(draw_count, _DRAWS_PER_BATCH):
        orders = np.array(
            [rng.choice(sets.shape[0], max_size, False) for _ in range(draws.start, draws.stop)]
        )
        overlaps, previous_size = np.zeros((len(orders), sets.shape[1]), np.int32), 0
        for size, values in minima.items():
            overlaps += statistic.count_overlaps(orders[:, previous_size:size])
            values[draws], previous_size = statistic.compute_minima(overlaps, size), size
    return [minima[len(genes)] for genes in clusters]


def _shift_clusters(
    sets: sparse.csr_array, clusters: pd.Series, draw_count: int, seed: int
) -> list[np.ndarray]:
    """Return for each cluster the minimum p-values of `draw_count` circular shifts of it.

    A shift keeps adjacent genes together, which often belong to one family and so to the same sets.
    """
    statistic, rng = _MinPValue(sets), np.random.default_rng(derive_seed(seed, "shifts"))
    minima = [np.ones(draw_count) for _ in clusters]
    for genes, values in zip(clusters, minima, strict=True):
        shifts = rng.integers(sets.shape[0], size=(draw_count, 1))
        for draws in split_range(draw_count, _DRAWS_PER_BATCH):
            overlaps = statistic.count_overlaps((genes + shifts[draws]) % sets.shape[0])
            values[draws] = statistic.compute_minima(overlaps, len(genes))
    return minima


def _adjust_calibrated(table: pd.DataFrame, cluster_count: int) -> np.ndarray:
    """Return each row's calibrated_p, or its cluster's Benjamini-Hochberg value if larger."""
    minima = table.groupby("cluster").calibrated_p.min()
    q_values = pd.Series(_compute_q_values(minima, cluster_count), minima.index)
    return np.maximum(table.calibrated_p, table.cluster.map(q_values))


def _compute_q_values(p_values: pd.Series, test_count: int) -> np.ndarray:
    """Apply Benjamini-Hochberg to `test_count` tests, of which the unlisted have p = 1."""
    if p_values.empty:
        return np.empty(0)
    return np.minimum(stats.false_discovery_control(p_values) * test_count / len(p_values), 1)
