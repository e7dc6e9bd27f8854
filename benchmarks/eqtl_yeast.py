"""The yeast cross: known hotspots recovered, and findings once the samples are shuffled.

python -m benchmarks.eqtl_yeast DIRECTORY [--seeds 3] [--shuffled 20]

A hotspot's targets are the genes over 100 kb from it whose best marker on its chromosome is
within 50 kb of it, at p < 1e-5. It is recovered if a gene cluster has F1 >= 0.3 with them, and
that cluster's top SNP cluster (by mean r²) has a marker within 50 kb and half of its distinct
markers within 150 kb.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.harness import DMCA, format_table, run_measured
from dmca.genomics import eqtl

HOTSPOTS = {
    "AMN1": (2, 557_000),
    "LEU2": (3, 92_000),
    "MAT": (3, 200_000),
    "URA3": (5, 116_000),
    "GPA1": (8, 114_000),
    "HAP1": (12, 649_000),
    "MKT1": (14, 468_000),
    "IRA2": (15, 175_000),
}
FILES = {
    "genotype": "matrix.genotype.tsv.gz",
    "expression": "matrix.expression.tsv.gz",
    "snp-positions": "positions.snp.tsv",
    "gene-positions": "positions.gene.tsv",
    "gene-sets": "go_slim.gmt",
}


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", index_col=0, keep_default_na=False, na_values=[""])


class Cross:
    """The yardstick, which shares no code with dmca."""

    def __init__(self, directory: Path) -> None:
        tables = [read_table(directory / name) for name in list(FILES.values())[:4]]
        self.genotype, self.expression, self.snps, self.genes = tables
        self.distinct = ~self.genotype.duplicated().to_numpy()
        x, y = (stats.zscore(table.to_numpy(float), axis=1) for table in tables[:2])
        self.r2 = (x @ y.T / x.shape[1]) ** 2

    def compute_distances(self, chrom: int, base: int) -> np.ndarray:
        return np.where(self.snps.chrom == chrom, abs(self.snps.position - base), np.inf)

    def find_targets(self, chrom: int, base: int) -> np.ndarray:
        distances, genes = self.compute_distances(chrom, base), self.genes
        r2 = self.r2[np.isfinite(distances)]
        near = distances[np.isfinite(distances)][r2.argmax(axis=0)] <= 50_000
        strong = stats.beta.sf(r2.max(axis=0), 0.5, self.genotype.shape[1] / 2 - 1) < 1e-5
        far = (genes.chrom != chrom) | (np.maximum(genes.start - base, base - genes.end) > 100_000)
        return near & strong & far.to_numpy()

    def score_hotspots(self, snp_labels: np.ndarray, gene_labels: np.ndarray) -> dict[str, float]:
        """Each hotspot's best F1, among gene clusters whose top SNP cluster lies at it."""
        snp_labels = np.where(self.distinct, snp_labels, -1)
        by_snps = pd.DataFrame(self.r2).groupby(snp_labels).mean().drop(index=-1, errors="ignore")
        top = by_snps.T.groupby(gene_labels).mean().drop(index=-1, errors="ignore").idxmax(axis=1)
        best = dict.fromkeys(HOTSPOTS, 0.0)
        for name, locus in HOTSPOTS.items():
            targets, distances = self.find_targets(*locus), self.compute_distances(*locus)
            for genes, snps in top.items():
                near, inside = distances[snp_labels == snps], gene_labels == genes
                if near.min() <= 50_000 and np.mean(near <= 150_000) >= 0.5:
                    f1 = 2 * np.sum(inside & targets) / (inside.sum() + targets.sum())
                    best[name] = max(best[name], float(f1))
        return best


def measure_run(directory: Path, cross: Cross, seed: int) -> list:
    options = [word for option, name in FILES.items() for word in (f"--{option}", directory / name)]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "yeast")
        usage = run_measured([*DMCA, "eqtl", *options, "--seed", seed, "--quiet", "--out", out])
        snps, genes = (read_table(out / f"clusters.{p}.tsv").cluster for p in ("snp", "gene"))
        significant = read_table(out / "associations.tsv").significant.sum()
        terms = read_table(out / "enrichment.tsv").loc["gene"]
    f1 = cross.score_hotspots(
        snps[cross.snps.index].to_numpy(), genes[cross.genes.index].to_numpy()
    )
    recovered = sum(score >= 0.3 for score in f1.values())
    enriched = terms.cluster[terms.calibrated_p <= 0.05].nunique()
    shape = f"{snps.max() + 1} x {genes.max() + 1}"
    return [seed, recovered, min(f1.values()), shape, significant, enriched, usage.seconds]


def has_false_finding(cross: Cross, seed: int) -> bool:
    names = np.random.default_rng(seed).permutation(cross.expression.columns)
    shuffled = cross.expression.set_axis(names, axis=1)
    study = eqtl(cross.genotype, shuffled, snp_positions=cross.snps, gene_positions=cross.genes)
    return bool(study.associations.significant.any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shuffled", type=int, default=20)
    args = parser.parse_args()
    cross = Cross(args.directory)
    header = ["Seed", "Hotspots", "Least F1", "Clusters", "Significant", "GO-enriched", "Seconds"]
    rows = [measure_run(args.directory, cross, seed) for seed in range(args.seeds)]
    print(format_table(header, [*rows, ["Target", 8, 0.3, None, None, None, "about 60"]]))
    clean = sum(not has_false_finding(cross, seed) for seed in range(args.shuffled))
    print(f"\nShuffled samples: no finding in {clean} of {args.shuffled} runs (target: 19 of 20).")


if __name__ == "__main__":
    main()
