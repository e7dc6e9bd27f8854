"""Initial labels of an eQTL study, with one cluster for each locus.

Loci differ a hundredfold in their number of genes, so the leading eigenvectors represent the
largest few repeatedly and miss the small ones. A greedy set cover of the genes finds all sizes.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dmca._types import split_range
from dmca.clustering.labels import map_labels
from dmca.genomics.markers import Markers
from dmca.genomics.networks import MIN_LD_R2
from dmca.genomics.pairs import LinkedPairs
from dmca.genomics.regression import Design

SUPPORT_LOD_DROP = 2.0  # the conventional 2-LOD support interval
MIN_LOCUS_GENES = 3
MIN_LOCUS_EVIDENCE = 5  # in multiples of the LOD score at the p-value threshold
MAX_LOCI = 200
MIN_SAME_LOCUS_R2 = 0.5  # between two lead markers
MIN_SAME_PROFILE_COSINE = 0.8  # between the r² of two groups of genes with the lead markers
_BLOCK_SIZE = 2048  # markers


def initialize_locus_labels(
    pairs: LinkedPairs, markers: Markers, design: Design, p_threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels of the markers and of the genes, with -1 for those that have no link.

    Lead markers in strong LD form one SNP cluster, and groups of genes with similar links to the
    leads form one gene cluster, so a locus may have several gene clusters and the reverse. The last
    cluster of each domain has the linked nodes that belong to no locus.
    """
    leads, lead_of_gene = _select_leads(pairs, design, design.compute_critical_r(p_threshold))
    linked = np.flatnonzero(pairs.marker_degrees)
    marker_labels, gene_labels = np.full(len(markers), -1), lead_of_gene
    if len(leads):
        marker_labels[linked] = _assign_loci(markers, linked, leads, design)
        lead_r = pairs.select_correlations(lambda batch: np.isin(batch["marker"], leads))[leads]
        profiles = lead_r**2 @ (lead_of_gene[:, None] == np.arange(len(leads)))
        profiles /= np.linalg.norm(profiles, axis=0)
        is_similar = profiles.T @ profiles > MIN_SAME_PROFILE_COSINE
        _, groups = connected_components(is_similar, directed=False)
        gene_labels = map_labels(lead_of_gene, groups)
    return (
        _add_remainder_cluster(marker_labels, pairs.marker_degrees),
        _add_remainder_cluster(gene_labels, pairs.gene_degrees),
    )


def _select_leads(
    pairs: LinkedPairs, design: Design, min_r: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lead markers, and the index of each gene's lead among them, or -1.

    A marker supports a gene if its LOD score is within SUPPORT_LOD_DROP of the gene's maximum. Each
    step selects the marker with the largest sum of LOD scores over its uncovered supported genes.
    """
    min_lod = design.compute_lod(pairs.max_r) - SUPPORT_LOD_DROP
    support_lod = pairs.select_correlations(
        lambda batch: design.compute_lod(batch["r"]) >= min_lod[batch["gene"]]
    )
    support_lod.data = design.compute_lod(support_lod.data)
    is_supported: sparse.csr_array = support_lod.sign()
    min_evidence = MIN_LOCUS_EVIDENCE * design.compute_lod(min_r)
    leads: list[int] = []
    lead_of_gene = np.full(pairs.shape[1], -1)
    while len(leads) < MAX_LOCI:
        is_uncovered = lead_of_gene < 0
        evidence = (support_lod @ is_uncovered) * (is_supported @ is_uncovered >= MIN_LOCUS_GENES)
        lead = int(evidence.argmax())
        if evidence[lead] <= min_evidence:
            break
        genes = support_lod[[lead]].indices
        lead_of_gene[genes[is_uncovered[genes]]] = len(leads)
        leads.append(lead)
    return np.array(leads, int), lead_of_gene


def _assign_loci(
    markers: Markers, selected: np.ndarray, leads: np.ndarray, design: Design
) -> np.ndarray:
    """Return, for each `selected` marker, the locus of the lead in strongest LD with it, or -1."""
    lead_scores, chrom = design.compute_scores(markers.read_genotypes(leads)), markers.spans.chrom

    def compute_r2(indices: np.ndarray) -> np.ndarray:
        r = design.compute_scores(markers.read_genotypes(indices)) @ lead_scores.T
        return r**2 * (chrom[indices, None] == chrom[leads])

    _, loci = connected_components(compute_r2(leads) > MIN_SAME_LOCUS_R2, directed=False)
    r2_blocks = (compute_r2(selected[block]) for block in split_range(len(selected), _BLOCK_SIZE))
    return np.concatenate(
        [np.where(r2.max(axis=1) > MIN_LD_R2, loci[r2.argmax(axis=1)], -1) for r2 in r2_blocks]
    )


def _add_remainder_cluster(labels: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    return np.where((labels < 0) & (degrees > 0), labels.max() + 1, labels)
