"""False and true eQTL modules under population structure and relatedness, with default settings.

python -m benchmarks.eqtl_structure [--null 20] [--planted 10] [--geuvadis DIRECTORY]

Each study has 200 samples, 1,000 SNPs on 10 chromosomes and 300 genes. Genes follow 10 latent
factors, and their means differ between populations or families. A planted module has 30 genes, of
whose variance within groups one SNP explains 20%. It is found if a significant association has that
SNP as its lead and a gene cluster with F1 >= 0.5.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import format_table
from dmca import InputError
from dmca.genomics import Study, eqtl

SAMPLE_COUNT, SNP_COUNT, GENE_COUNT, MODULE_SIZE = 200, 1000, 300, 30
HERITABILITY = 0.2


@dataclass(frozen=True)
class Scenario:
    fst: float = 0.0
    minority_size: int = SAMPLE_COUNT // 2
    sibship_size: int = 1
    deviation_ratio: float = 1.0  # of expression, minority over majority
    declared: bool = False  # whether the population is given as a covariate


SCENARIOS = {
    "Two populations, Fst 0.1": Scenario(fst=0.1),
    "Two populations, Fst 0.02": Scenario(fst=0.02),
    "40 sibships of five": Scenario(sibship_size=5),
    "100 sibling pairs": Scenario(sibship_size=2),
    "Unequal variances, population declared": Scenario(0.15, 30, deviation_ratio=2, declared=True),
    "Unequal variances, population not declared": Scenario(0.15, 30, deviation_ratio=2),
    "Unrelated samples": Scenario(),
}


def simulate_genotypes(
    scenario: Scenario, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return SNPs x samples, and each sample's population or family."""
    frequencies = generator.uniform(0.1, 0.5, (SNP_COUNT, 1))
    if scenario.fst:
        groups = (np.arange(SAMPLE_COUNT) < scenario.minority_size).astype(int)
        shape = (1 - scenario.fst) / scenario.fst  # Balding-Nichols model
        frequencies = generator.beta(frequencies * shape, (1 - frequencies) * shape, (SNP_COUNT, 2))
        return generator.binomial(2, frequencies[:, groups]), groups
    groups = np.arange(SAMPLE_COUNT) // scenario.sibship_size
    parents = generator.binomial(2, frequencies, (2, SNP_COUNT, groups.max() + 1))
    return generator.binomial(1, parents[:, :, groups] / 2).sum(axis=0), groups


def simulate_study(scenario: Scenario, seed: int, planted: bool) -> tuple[dict, str]:
    """Return the arguments of `eqtl`, and the SNP that the first genes follow if `planted`."""
    generator = np.random.default_rng([seed, planted])
    genotype, groups = simulate_genotypes(scenario, generator)
    factor_of_gene = generator.integers(10, size=GENE_COUNT)
    expression = 0.6 * generator.normal(size=(10, SAMPLE_COUNT))[factor_of_gene]
    expression += 0.8 * generator.normal(size=expression.shape)
    if scenario.deviation_ratio != 1:
        expression *= np.where(groups, scenario.deviation_ratio, 1)
    causal = generator.choice(np.flatnonzero(np.abs(genotype.mean(axis=1) - 1) < 0.7))
    if planted:
        effect = np.sqrt(HERITABILITY / (1 - HERITABILITY) * expression.var())
        expression[:MODULE_SIZE] += effect * genotype[causal] / genotype[causal].std()
    group_means = (
        groups[None] if scenario.fst else generator.normal(size=(3, SAMPLE_COUNT))[:, groups]
    )
    loadings = generator.normal(size=(GENE_COUNT, len(group_means))) / np.sqrt(len(group_means))
    expression += loadings @ group_means

    samples = [f"s{index:03}" for index in range(SAMPLE_COUNT)]
    snps = [f"rs{index}" for index in range(SNP_COUNT)]
    chromosomes, offsets = np.divmod(np.arange(SNP_COUNT), SNP_COUNT // 10)
    positions = {"chrom": chromosomes + 1, "position": (offsets + 1) * 10**6}
    inputs = {
        "genotype": pd.DataFrame(genotype, snps, samples),
        "expression": pd.DataFrame(expression, [f"g{i}" for i in range(GENE_COUNT)], samples),
        "snp_positions": pd.DataFrame(positions, snps),
    }
    if scenario.declared:
        inputs["covariates"] = pd.DataFrame({"population": np.where(groups, "A", "B")}, samples)
    return inputs, snps[causal]


def run_study(inputs: dict) -> Study | None:
    """Return None if no pair passes the threshold."""
    try:
        return eqtl(**inputs, progress=False)
    except InputError as error:
        if "nothing to cluster" not in str(error):
            raise
        return None


def has_planted_module(study: Study, causal_snp: str) -> bool:
    table, labels = study.associations, study.model.labels_["gene"]
    clusters = table.cluster_b[table.significant & (table.lead_snp == causal_snp)]
    return any(
        2 * np.sum(labels[:MODULE_SIZE] == cluster) / (np.sum(labels == cluster) + MODULE_SIZE)
        >= 0.5
        for cluster in clusters
    )


def measure_scenario(scenario: Scenario, null_count: int, planted_count: int) -> list[str]:
    pc_counts, false_count, detected_count = [], 0, 0
    for planted, study_count in (False, null_count), (True, planted_count):
        for seed in range(study_count):
            inputs, causal_snp = simulate_study(scenario, seed, planted)
            if (study := run_study(inputs)) is None:
                continue
            pc_counts.append(study.record["genotype_pcs"])
            false_count += not planted and study.associations.significant.any()
            detected_count += planted and has_planted_module(study, causal_snp)
    pc_range = f"{min(pc_counts)} to {max(pc_counts)}" if pc_counts else ""
    return [pc_range, f"{false_count} of {null_count}", f"{detected_count} of {planted_count}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--null", type=int, default=20)
    parser.add_argument("--planted", type=int, default=10)
    parser.add_argument("--geuvadis", type=Path, help="holds genotype.bed and expression.bed.gz")
    args = parser.parse_args()
    rows = [
        [name, *measure_scenario(scenario, args.null, args.planted)]
        for name, scenario in SCENARIOS.items()
    ]
    header = ["Study", "Components", "Null studies with a finding", "Planted module found"]
    print(format_table(header, [*rows, ["Target", None, "at most 2 of 20", "9 of 10"]]))
    if args.geuvadis:
        files = args.geuvadis / "genotype.bed", args.geuvadis / "expression.bed.gz"
        for genotype_pcs in "auto", 0:
            study = eqtl(*files, genotype_pcs=genotype_pcs, progress=False)
            print(
                f"GEUVADIS, genotype_pcs={genotype_pcs}: {study.record['genotype_pcs']} PCs, "
                f"{study.associations.significant.sum()} significant associations."
            )


if __name__ == "__main__":
    main()
