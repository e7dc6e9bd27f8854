"""Coordinates for the plots of an eQTL study, for matplotlib and for the report."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from dmca.genomics.study import Study

_WINDOW_COUNT = 240  # histogram bins along the genome
_MAX_LABELLED_LOCI = 12


class GenomeAxis:
    """Coordinates along the concatenated chromosomes, or node indices if no position is known."""

    def __init__(self, nodes: pd.DataFrame, node_type: str) -> None:
        lengths = nodes.groupby("chrom", observed=True).position.max().astype(float).dropna()
        self.lengths = lengths + 0.002 * lengths.sum()
        if lengths.empty:
            self.positions, self.length = np.arange(len(nodes)) + 0.5, float(len(nodes))
            self.label = f"{node_type}s in the order of the file (no positions)"
            return
        offsets = (self.lengths.cumsum() - self.lengths).reindex(nodes.chrom).to_numpy()
        self.positions = offsets + nodes.position.to_numpy(float, na_value=np.nan)
        self.length = float(self.lengths.sum())
        self.label = f"{node_type} position, by chromosome"


class HotspotHistogram(NamedTuple):
    """The number of genes whose best SNP of a chromosome is in each window of the genome."""

    axis: GenomeAxis
    edges: np.ndarray
    totals: np.ndarray
    module_totals: np.ndarray  # of the genes in a module
    labels: list[tuple[int, float, int]]  # the SNP cluster, x and y of the largest modules' peaks


def count_hotspot_genes(study: Study) -> HotspotHistogram:
    """Return the histogram of `study.peaks` along the genome."""
    snps, modules = GenomeAxis(study.nodes["snp"], "SNP"), rank_modules(study)
    x, ranks = snps.positions[study.peaks.snp], get_peak_ranks(study, modules)
    edges = np.linspace(0, snps.length, _WINDOW_COUNT + 1)
    totals = np.histogram(x, edges)[0]
    labels: dict[int, tuple[int, float, int]] = {}  # by window
    for rank, cluster in enumerate(modules.cluster_a.head(_MAX_LABELLED_LOCI)):
        counts = np.histogram(x[ranks == rank], edges)[0]
        window = int(counts.argmax())
        if counts.any() and all(abs(window - other) > 4 for other in labels):
            height = totals[max(window - 2, 0) : window + 3].max()
            labels[window] = cluster, edges[window : window + 2].mean(), int(height)
    module_totals = np.histogram(x[ranks >= 0], edges)[0]
    return HotspotHistogram(snps, edges, totals, module_totals, list(labels.values()))


def rank_modules(study: Study) -> pd.DataFrame:
    """Return one association per SNP cluster, by descending number of linked genes."""
    table = _select_significant(study).sort_values("n_linked", ascending=False, kind="stable")
    totals = table.groupby("cluster_a").n_linked.transform("sum")
    return table.iloc[np.argsort(-totals.to_numpy(), kind="stable")].drop_duplicates("cluster_a")


def get_peak_ranks(study: Study, modules: pd.DataFrame) -> np.ndarray:
    """Return each peak's row index in `modules`, or -1 if its clusters are not associated."""
    labels, table = study.model.labels_, _select_significant(study)
    ranks = np.full(np.add(study.model.alignments_["snp", "gene"].shape, 1), -1)
    association_ranks = pd.Index(modules.cluster_a).get_indexer(table.cluster_a)
    ranks[table.cluster_a, table.cluster_b] = association_ranks
    return ranks[labels["snp"][study.peaks.snp], labels["gene"][study.peaks.gene]]


def get_locus(association: Any) -> str:
    """Return the locus of a row of `Study.associations`, or its lead SNP if it has no position."""
    has_locus = isinstance(association.locus, str) and association.locus
    return association.locus if has_locus else association.lead_snp


def _select_significant(study: Study) -> pd.DataFrame:
    """Return the significant associations, or all of them if they were not tested."""
    return study.associations[study.associations.significant.fillna(True)]
