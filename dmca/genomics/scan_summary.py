"""The record of what a scan used and dropped, and its description in sentences."""

from typing import Any

from dmca.genomics.cohort import Cohort
from dmca.genomics.genome import Genome
from dmca.genomics.markers import Markers
from dmca.genomics.pairs import LinkedPairs, Traits

type ScanRecord = dict[str, Any]  # stored under "eqtl" in summary.json

_TRANSFORM_PHRASES = {
    "log-cpm": " as log2(1 + counts per million)",
    "rank": " as normal scores of ranks",
}


def count_scan_items(
    cohort: Cohort, genome: Genome, markers: Markers, traits: Traits, pairs: LinkedPairs
) -> ScanRecord:
    """Return the entries of the record that count samples, SNPs, genes and pairs."""
    return {
        "cis_window": traits.cis_window,
        "samples": {"used": len(cohort.samples), "left_out": cohort.unmatched},
        "covariates": list(cohort.covariates.columns),
        "degrees_of_freedom": traits.design.degrees_of_freedom,
        "snps": {
            "given": markers.snp_count,
            **markers.dropped_counts,
            "distinct": len(markers),
            "no_position": int((genome.snps.chrom < 0).sum()),
        },
        "genes": {
            "given": traits.gene_count,
            "constant": int((~traits.scores.any(axis=1)).sum()),
            "no_position": int((genome.genes.chrom < 0).sum()),
        },
        "pairs": {"linked": len(pairs), "masked_as_cis": pairs.masked_count},
    }


def describe_scan(record: ScanRecord) -> list[str]:
    """Return the notes on the inputs, the principal components and the pairs."""
    snps, genes, pairs = record["snps"], record["genes"], record["pairs"]
    notes = [
        f"{record['samples']['used']} samples, {len(record['covariates'])} covariates, and "
        f"{genes['given']} genes{_TRANSFORM_PHRASES.get(record['normalize'], '')}. Of "
        f"{snps['given']} SNPs, {snps['rare']} are too rare and {snps['mostly_missing']} mostly "
        f"missing; the rest have {snps['distinct']} distinct patterns.",
        describe_correction(record),
        f"{pairs['linked']} pairs of a pattern and a gene have p < {record['p_threshold']:.3g}.",
    ]
    if record["cis_window"]:
        notes[-1] += (
            f" Another {pairs['masked_as_cis']} lie within {record['cis_window'] / 1000:g} kb and "
            f"are masked; {snps['no_position']} SNPs and {genes['no_position']} genes have no "
            "position."
        )
    return notes


def describe_correction(record: ScanRecord) -> str:
    """Return a note on the principal components that the scan added to the covariates."""

    def format_count(kind: str) -> str:
        pc_count = record[f"{kind}_pcs"]
        return f"{pc_count} {kind} principal component{'s' * (pc_count != 1)}"

    if record["genotype_pcs"]:
        text = f"Ancestry and relatedness are corrected with {format_count('genotype')}."
    elif record["genotype_pcs_automatic"]:
        text = "No genotype principal component replicates across the genome, so none is used."
    else:
        text = "No genotype principal component is used (genotype_pcs=0)."
    if record["expression_pcs"]:
        text += f" Hidden factors are corrected with {format_count('expression')}."
    return text
