"""The locus and effect of each association, and the role of each node in it."""

import numpy as np
import pandas as pd
from scipy import sparse

from dmca.genomics.permutation import EVIDENCE_P_THRESHOLD, GENE_SET_SIZES, compute_evidence
from dmca.genomics.scanning import Scan
from dmca.storage.sources import EntryBatch

TIERS = ["core", "network-only", "unassigned"]
EFFECT_COLUMNS = ["locus", "lead_snp", "n_snps", "n_genes", "n_linked", "mean_r2", "share_up"]


class ModuleSummary:
    """The linked pairs of a scan, summed by the clusters in `labels`."""

    def __init__(self, scan: Scan, labels: dict[str, np.ndarray]) -> None:
        self._scan, self._snp_labels, self._gene_labels = scan, labels["snp"], labels["gene"]
        self._marker_labels = labels["snp"][scan.markers.first_snps]
        self._min_r = scan.traits.design.compute_critical_r(EVIDENCE_P_THRESHOLD)
        # The sums of r²: markers x gene clusters, and genes x SNP clusters.
        marker_count, gene_count = scan.linked_pairs.shape
        self._marker_weights = sparse.csc_array((marker_count, self._gene_labels.max() + 1))
        self._gene_weights = sparse.csc_array((gene_count, self._marker_labels.max() + 1))
        for batch in scan.linked_pairs.iter_batches():
            markers, genes, r2 = batch["marker"], batch["gene"], batch["r"] ** 2
            self._marker_weights = _add_entries(
                self._marker_weights, markers, self._gene_labels[genes], r2
            )
            self._gene_weights = _add_entries(
                self._gene_weights, genes, self._marker_labels[markers], r2
            )

    def compute_effects(self, associations: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the EFFECT_COLUMNS of each association, and its evidence for the test."""
        rows, evidence = [], np.zeros((len(associations), len(GENE_SET_SIZES)))
        traits, markers = self._scan.traits, self._scan.markers
        cluster_pairs = associations[["cluster_a", "cluster_b"]].to_numpy()
        for index, (snp_cluster, gene_cluster) in enumerate(cluster_pairs):
            lead, locus = self._find_lead(snp_cluster, gene_cluster)
            genes = np.flatnonzero(self._gene_labels == gene_cluster)
            r = self._compute_correlations(lead, genes)
            is_cis = markers.spans.take(lead).is_within(traits.cis_window, traits.spans.take(genes))
            hit_r = r[~is_cis & (np.abs(r) > self._min_r)]
            zeros = np.zeros(len(hit_r), int)
            evidence[index] = compute_evidence(EntryBatch(zeros, zeros, hit_r), 1, traits.design)
            linked_r = r[_get_column(self._gene_weights, snp_cluster)[genes] > 0]
            means = [np.mean(x) if len(x) else np.nan for x in (linked_r**2, linked_r > 0)]
            sizes = np.sum(self._snp_labels == snp_cluster), len(genes), len(linked_r)
            rows.append((locus, self._scan.snps[markers.first_snps[lead]], *sizes, *means))
        return pd.DataFrame(rows, associations.index, EFFECT_COLUMNS), evidence

    def assign_roles(self, associations: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Return each node's tier, sign and number of links, by domain.

        `associations` is sorted by descending strength. A cluster's partners are those of its
        strongest association and of all its significant ones.
        """
        table = associations[["cluster_a", "cluster_b"]]
        is_strongest = ~table.cluster_a.duplicated() | ~table.cluster_b.duplicated()
        partners = table[associations.significant.fillna(False) | is_strongest].to_numpy()
        gene_signs = self._compute_gene_signs(partners)
        marker_signs = self._compute_marker_signs(partners, gene_signs)
        pairs, marker_of_snp = self._scan.linked_pairs, self._scan.markers.marker_of_snp
        snp_signs, snp_degrees = (
            np.append(values, 0)[marker_of_snp] for values in (marker_signs, pairs.marker_degrees)
        )
        return {
            "snp": _build_role_table(self._snp_labels, snp_signs, snp_degrees),
            "gene": _build_role_table(self._gene_labels, gene_signs, pairs.gene_degrees),
        }

    def _compute_gene_signs(self, partners: np.ndarray) -> np.ndarray:
        """Return the sign of r with the lead of the first linked partner that passes, or 0."""
        signs = np.zeros(len(self._gene_labels))
        for snp_cluster, gene_cluster in partners:
            is_linked = _get_column(self._gene_weights, snp_cluster) > 0
            genes = np.flatnonzero((self._gene_labels == gene_cluster) & is_linked & (signs == 0))
            r = self._compute_correlations(self._find_lead(snp_cluster, gene_cluster)[0], genes)
            signs[genes] = np.sign(r) * (np.abs(r) > self._min_r)
        return signs

    def _compute_marker_signs(self, partners: np.ndarray, gene_signs: np.ndarray) -> np.ndarray:
        """Return the sign of the sum of r * `gene_signs` over a marker's links to its partners."""
        # The label -1 selects the additional row or column of zeros.
        is_partner = np.zeros((self._gene_weights.shape[1] + 1, self._marker_weights.shape[1] + 1))
        is_partner[partners[:, 0], partners[:, 1]] = 1
        sums = np.zeros(len(self._marker_labels))
        for batch in self._scan.linked_pairs.iter_batches():
            markers, genes = batch["marker"], batch["gene"]
            mask = is_partner[self._marker_labels[markers], self._gene_labels[genes]]
            np.add.at(sums, markers, batch["r"] * gene_signs[genes] * mask)
        return np.sign(sums)

    def _find_lead(self, snp_cluster: int, gene_cluster: int) -> tuple[int, str]:
        """Return the marker with the largest sum of r², and the span of those with half of it."""
        spans, members = (
            self._scan.markers.spans,
            np.flatnonzero(self._marker_labels == snp_cluster),
        )
        weights = _get_column(self._marker_weights, gene_cluster)[members]
        lead = int(members[weights.argmax()])
        if (chrom := spans.chrom[lead]) < 0:
            return lead, ""
        locus = spans.take(
            members[(weights >= weights.max() / 2) & (spans.chrom[members] == chrom)]
        )
        name = self._scan.genome.chromosomes[chrom]
        return lead, f"chr{name}:{locus.start.min()}-{locus.end.max()}"

    def _compute_correlations(self, marker: int, genes: np.ndarray) -> np.ndarray:
        traits, genotypes = self._scan.traits, self._scan.markers.read_genotypes(np.array([marker]))
        return traits.scores[genes] @ traits.design.compute_scores(genotypes)[0]


def find_peaks(scan: Scan) -> pd.DataFrame:
    """Return each gene's best linked SNP on each chromosome: the indices snp and gene, and r."""

    def select_peaks(table: pd.DataFrame) -> pd.DataFrame:
        ranked = table.sort_values("r", key=np.abs, ascending=False, kind="stable")
        return ranked.drop_duplicates(["gene", "chrom"])

    tables = (
        pd.DataFrame(batch).assign(chrom=scan.markers.spans.chrom[batch["marker"]])
        for batch in scan.linked_pairs.iter_batches()
    )
    peaks = select_peaks(pd.concat(map(select_peaks, tables)))
    peaks["snp"] = scan.markers.first_snps[peaks.marker]
    return peaks[["snp", "gene", "r"]].reset_index(drop=True)


def _add_entries(
    total: sparse.csc_array, nodes: np.ndarray, clusters: np.ndarray, weights: np.ndarray
) -> sparse.csc_array:
    is_assigned = clusters >= 0
    entries = weights[is_assigned], (nodes[is_assigned], clusters[is_assigned])
    return total + sparse.csc_array(entries, total.shape)


def _get_column(matrix: sparse.csc_array, column: int) -> np.ndarray:
    return matrix[:, [column]].toarray()[:, 0]


def _build_role_table(labels: np.ndarray, signs: np.ndarray, degrees: np.ndarray) -> pd.DataFrame:
    tiers = pd.Categorical.from_codes(np.where(labels < 0, 2, signs == 0), TIERS)
    return pd.DataFrame({"tier": tiers, "sign": signs.astype(int), "n_links": degrees})
