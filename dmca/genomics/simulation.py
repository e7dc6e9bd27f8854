"""A simulated eQTL study with known modules."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from dmca.errors import InputError

_SNP_SPACING = 10_000  # bases
_RECOMBINATION_RATE = 0.04  # between adjacent SNPs
_CIS_GENE_FRACTION = 0.1  # of genes that also depend on their nearest SNP
_MIN_NODES_PER_MODULE = 15


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """The inputs of an eQTL study and its true modules, as `simulate` returns them.

    Attributes
    ----------
    genotype : DataFrame
        SNPs x samples: 0, 1, 2 or NaN.
    expression : DataFrame
        Genes x samples.
    covariates : DataFrame
        The batch and age of each sample.
    snp_positions, gene_positions : DataFrame
        The chromosome and coordinates of each SNP and each gene.
    gene_sets : dict of str to list of str
        The set "pathway i" contains most genes of module i.
    modules : DataFrame
        The true module (-1 for none), snp and sign of each gene.

    Examples
    --------
    >>> from dmca.genomics import simulate
    >>> list(simulate(50, 30, 30, n_modules=2).modules.columns)
    ['module', 'snp', 'sign']
    """

    genotype: pd.DataFrame
    expression: pd.DataFrame
    covariates: pd.DataFrame
    snp_positions: pd.DataFrame
    gene_positions: pd.DataFrame
    gene_sets: dict[str, list[str]]
    modules: pd.DataFrame

    def save(self, folder: str | PathLike) -> None:
        """Write the input files of `dmca eqtl`, named after the attributes.

        Parameters
        ----------
        folder : path
            The output directory. It is created if necessary.

        Examples
        --------
        >>> import os, tempfile
        >>> from dmca.genomics import simulate
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     simulate(50, 30, 30, n_modules=2).save(directory)
        ...     sorted(os.listdir(directory))[:2]
        ['covariates.tsv', 'expression.tsv']
        """
        directory = Path(folder)
        directory.mkdir(parents=True, exist_ok=True)
        for name in ("genotype", "expression", "covariates", "snp_positions", "gene_positions"):
            table = getattr(self, name)
            table.to_csv(directory / f"{name}.tsv", sep="\t", na_rep="NA", float_format="%.6g")
        lines = ("\t".join([term, "", *genes]) + "\n" for term, genes in self.gene_sets.items())
        (directory / "gene_sets.gmt").write_text("".join(lines))


def simulate(
    n_samples: int = 200,
    n_snps: int = 800,
    n_genes: int = 1000,
    n_modules: int = 6,
    *,
    heritability: float = 0.3,
    random_state: int = 0,
) -> Simulation:
    """Simulate an F2 cross in which each module of genes depends on one SNP.

    The causal SNPs are on different chromosomes. There are also cis effects, hidden factors,
    effects of batch and age, and 1% of missing genotypes.

    Parameters
    ----------
    n_samples : int, default 200
        The number of samples.
    n_snps, n_genes : int, default 800 and 1000
        The numbers of SNPs and genes, each at least 15 * `n_modules`.
    n_modules : int, default 6
        The number of modules. Together they contain a third of the genes.
    heritability : float, default 0.3
        The mean fraction of a gene's variance that its module's SNP explains, in [0, 1).
    random_state : int, default 0
        The seed.

    Returns
    -------
    Simulation
        The inputs of `eqtl`, and the true modules.

    Raises
    ------
    InputError
        If `heritability`, `n_snps` or `n_genes` is out of range.

    Examples
    --------
    >>> from dmca.genomics import simulate
    >>> simulate(50, 30, 40, n_modules=2).expression.shape
    (40, 50)
    """
    _validate_parameters(n_snps, n_genes, n_modules, heritability)
    rng = np.random.default_rng(random_state)
    snps, genes = _create_names("snp", n_snps), _create_names("gene", n_genes)
    chrom = np.arange(n_snps) * (n_modules + 2) // n_snps
    positions = (np.arange(n_snps) - np.searchsorted(chrom, chrom) + 1) * _SNP_SPACING
    switch_probability = np.where(positions == _SNP_SPACING, 0.5, _RECOMBINATION_RATE)[:, None]
    crossovers = rng.random((2, n_snps, n_samples), np.float32) < switch_probability
    genotype = np.logical_xor.accumulate(crossovers, axis=1).sum(axis=0, dtype=float)
    standardized = (genotype - 1) * np.sqrt(2)

    proportions = np.geomspace(4, 1, n_modules)
    sizes = (proportions / proportions.sum() * n_genes / 3).astype(int)
    module = rng.permutation(np.repeat(np.arange(-1, n_modules), [n_genes - sizes.sum(), *sizes]))
    causal = np.array([*(rng.choice(np.flatnonzero(chrom == m)) for m in range(n_modules)), 0])
    sign = np.where(rng.random(n_genes) < np.where(module % 2, 0.1, 0.9), 1, -1) * (module >= 0)
    beta = sign * np.sqrt(heritability / (1 - heritability) * rng.uniform(0.5, 1.5, n_genes))
    cis_snp = np.sort(rng.integers(n_snps, size=n_genes))
    batch, age = rng.integers(2, size=n_samples), rng.integers(20, 70, n_samples)
    factors = np.vstack([2 * batch - 1, (age - 45) / 15, rng.normal(size=(3, n_samples))])
    expression = beta[:, None] * standardized[causal[module]]
    expression += rng.normal(8, 1, (n_genes, n_samples))
    expression += (rng.random(n_genes) < _CIS_GENE_FRACTION)[:, None] * 0.5 * standardized[cis_snp]
    expression += rng.normal(0, 0.2, (n_genes, len(factors))) @ factors
    genotype[rng.random(genotype.shape) < 0.01] = np.nan

    samples = _create_names("sample", n_samples)
    start = positions[cis_snp] + rng.integers(5000, size=n_genes)
    causal_names = np.where(module >= 0, snps[causal[module]], None)
    return Simulation(
        pd.DataFrame(genotype, snps, samples),
        pd.DataFrame(expression, genes, samples),
        pd.DataFrame({"batch": np.array(["A", "B"])[batch], "age": age}, samples),
        pd.DataFrame({"chrom": chrom + 1, "position": positions}, snps),
        pd.DataFrame({"chrom": chrom[cis_snp] + 1, "start": start, "end": start + 1500}, genes),
        _sample_gene_sets(genes, module, n_modules + 30, rng),
        pd.DataFrame({"module": module, "snp": causal_names, "sign": sign}, genes),
    )


def _validate_parameters(n_snps: int, n_genes: int, n_modules: int, heritability: float) -> None:
    if not 0 <= heritability < 1:
        raise InputError(f"heritability must be in [0, 1), got heritability={heritability}.")
    if min(n_snps, n_genes) < (min_count := _MIN_NODES_PER_MODULE * n_modules):
        raise InputError(
            f"n_modules={n_modules} needs at least {min_count} SNPs and genes, got "
            f"n_snps={n_snps} and n_genes={n_genes}."
        )


def _create_names(kind: str, count: int) -> pd.Index:
    return pd.Index([f"{kind}{index:0{len(str(count))}}" for index in range(count)], name=kind)


def _sample_gene_sets(
    genes: pd.Index, module: np.ndarray, set_count: int, rng: np.random.Generator
) -> dict[str, list[str]]:
    """Return sets of which the i-th has about 60% of module i and 4% of the other genes."""
    probability = np.where(module == np.arange(set_count)[:, None], 0.6, 0.04)
    is_member = rng.random(probability.shape) < probability
    return {f"pathway {index}": genes[row].tolist() for index, row in enumerate(is_member)}
