"""`scan`: from the inputs of an eQTL study to its link and networks."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dmca._types import Location, MemorySize
from dmca.data.multinetwork import MultiNetwork
from dmca.errors import InputError
from dmca.estimators.parameters import validate_choice, validate_integer
from dmca.genomics import networks
from dmca.genomics.budget import ScanResources
from dmca.genomics.cohort import NORMALIZATIONS, Cohort, match_samples, select_readings
from dmca.genomics.components import compute_expression_pcs, compute_genotype_pcs
from dmca.genomics.genome import Genome, build_genome
from dmca.genomics.io.covariates import read_covariates
from dmca.genomics.io.expression import read_expression
from dmca.genomics.io.gene_sets import read_id_map
from dmca.genomics.io.genotypes import read_genotypes
from dmca.genomics.io.positions import parse_positions_in_names, read_positions
from dmca.genomics.markers import Markers, select_markers
from dmca.genomics.pairs import LinkedPairs, Traits, find_pairs
from dmca.genomics.regression import Design
from dmca.genomics.scan_summary import (
    ScanRecord,
    count_scan_items,
    describe_correction,
    describe_scan,
)
from dmca.io.identifiers import Synonyms, format_examples
from dmca.resources.memory import resolve_memory_budget
from dmca.resources.scheduler import limit_threads
from dmca.resources.scratch import create_local_scratch
from dmca.storage.build import build_store
from dmca.storage.names import NodeNames
from dmca.storage.sources import MatrixSource

logger = logging.getLogger(__name__)

LINK = "snp", "gene"
FALSE_LINKS_PER_GENE = 0.1  # expected under the null hypothesis at the default threshold
_MAX_DEFAULT_P_THRESHOLD = 1e-3
_BYTES_PER_SNP = 400  # its name, position and frequency, and its rows in the result tables
_BYTES_PER_EXPRESSION_VALUE = 28  # the input, the residual, the score, and one temporary copy


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """The regressions of every gene on every SNP, as `scan` returns them.

    Attributes
    ----------
    snps, genes : ndarray of str
        The names, in the order of the inputs.
    record : dict
        The thresholds, and the counts of what was used and dropped.
    notes : list of str
        The same in sentences, and how each input was read.

    Examples
    --------
    >>> from dmca.genomics import scan, simulate
    >>> cross = simulate(100, 60, 60, n_modules=2)
    >>> scan(cross.genotype, cross.expression).record["samples"]["used"]
    100
    """

    snps: np.ndarray
    genes: np.ndarray
    genome: Genome
    markers: Markers
    traits: Traits
    linked_pairs: LinkedPairs
    gene_synonyms: tuple[Synonyms, Synonyms]  # from the gene positions and from the id map
    record: ScanRecord
    notes: list[str]
    resources: ScanResources

    def pairs(self) -> pd.DataFrame:
        """Return the pairs of a SNP and a gene that pass the threshold.

        Returns
        -------
        DataFrame
            The columns snp, gene, beta, t, p_value, and the partial correlation r.

        Examples
        --------
        >>> from dmca.genomics import scan, simulate
        >>> cross = simulate(100, 60, 60, n_modules=2)
        >>> list(scan(cross.genotype, cross.expression).pairs().columns)
        ['snp', 'gene', 'beta', 't', 'p_value', 'r']
        """
        return pd.concat(self.pair_batches(), ignore_index=True)

    def pair_batches(self) -> Iterator[pd.DataFrame]:
        """Iterate over the rows of `pairs` without loading all of them.

        Yields
        ------
        DataFrame
            Consecutive rows. There is at least one batch, which may be empty.

        Examples
        --------
        >>> from dmca.genomics import scan, simulate
        >>> cross = simulate(100, 60, 60, n_modules=2)
        >>> scanned = scan(cross.genotype, cross.expression, p_threshold=1)
        >>> sum(len(batch) for batch in scanned.pair_batches())
        3600
        """
        design = self.traits.design
        snps_by_marker = pd.Series(self.snps, self.markers.marker_of_snp, name="snp")
        snps_by_marker = snps_by_marker.sort_index(kind="stable")
        for batch in self.linked_pairs.iter_batches(2**15):
            markers, r = batch["marker"], batch["r"]
            snps = snps_by_marker.loc[markers[0] : markers[-1]] if len(batch) else snps_by_marker
            table = pd.DataFrame(batch).assign(
                gene=self.genes[batch["gene"]],
                t=design.compute_t(r),
                p_value=design.compute_p_values(r),
            )
            yield table.join(snps, on="marker")[["snp", "gene", "beta", "t", "p_value", "r"]]

    def network(
        self,
        *,
        link: str = "thresholded",
        gene_network: str = "neighbours",
        store: Location | None = None,
        overwrite: bool = False,
    ) -> MultiNetwork:
        """Build the link, the LD network and the co-expression network.

        Parameters
        ----------
        link : {"thresholded", "dense"}, default "thresholded"
            Whether the link has r² of the pairs that pass or, as in the MCA paper, of all pairs.
        gene_network : {"neighbours", "pearson"}, default "neighbours"
            Whether a gene is joined to its 10 most correlated genes or, as in the MCA paper, to
            all genes by the absolute correlation.
        store : path, optional
            The location of a persistent store.
        overwrite : bool, default False
            Whether to replace an existing store.

        Returns
        -------
        MultiNetwork
            The domains are "snp" and "gene".

        Raises
        ------
        InputError
            If no pair passes the threshold.

        Examples
        --------
        >>> from dmca.genomics import scan, simulate
        >>> cross = simulate(100, 60, 60, n_modules=2)
        >>> scan(cross.genotype, cross.expression).network().sizes
        {'snp': 60, 'gene': 60}
        """
        validate_choice("link", link, ("thresholded", "dense"))
        validate_choice("gene_network", gene_network, ("neighbours", "pearson"))
        if not len(self.linked_pairs):
            raise InputError(
                f"No SNP is linked to any gene at p < {self.record['p_threshold']:.3g} outside the "
                "cis window, so there is nothing to cluster. Raise --p-threshold, or check the "
                f"sample names. {describe_correction(self.record)}"
            )
        with limit_threads(self.resources.n_jobs):
            link_source, network_sources = self._build_sources(link, gene_network)
            result = build_store(
                {"snp": NodeNames.from_array(self.snps), "gene": NodeNames.from_array(self.genes)},
                {LINK: link_source},
                network_sources,
                target=store,
                overwrite=overwrite,
                memory=self.resources.available_bytes,
                scratch=self.resources.scratch_parent,
                notes=self.notes,
                test_statistics=[LINK],
            )
        return MultiNetwork.from_store(result)

    def _build_sources(
        self, link: str, gene_network: str
    ) -> tuple[MatrixSource, dict[str, MatrixSource]]:
        """Return the link, and the networks among its non-isolated nodes that have an edge."""
        traits, markers, pairs = self.traits, self.markers, self.linked_pairs
        link_source: MatrixSource
        if link == "dense":
            link_source = networks.build_dense_link(traits, markers)
            selected_markers, selected_genes = map(np.arange, pairs.shape)
        else:
            link_source = pairs.to_source(markers)
            selected_markers = np.flatnonzero(pairs.marker_degrees)
            selected_genes = np.flatnonzero(pairs.gene_degrees)
        sources: dict[str, MatrixSource | None] = {
            "snp": networks.build_ld_network(
                self.resources, traits.design, markers, selected_markers
            ),
            "gene": networks.build_pearson_network(traits)
            if gene_network == "pearson"
            else networks.build_coexpression_network(self.resources, traits, selected_genes),
        }
        return link_source, {p: source for p, source in sources.items() if source is not None}


def scan(
    genotype: Any,
    expression: Any,
    *,
    covariates: Any = None,
    genotype_pcs: int | str = "auto",
    expression_pcs: int = 0,
    snp_positions: Any = None,
    gene_positions: Any = None,
    id_map: Any = None,
    maf: float = 0.05,
    missing: float | None = None,
    normalize: str = "auto",
    p_threshold: float | None = None,
    cis_window: int | None = None,
    n_jobs: int | None = None,
    memory: MemorySize = None,
    scratch: Location | None = None,
    progress: bool = True,
) -> Scan:
    """Regress every gene on every SNP and the covariates, and keep the pairs that pass.

    The input formats are listed in the manual, under Genomics inputs.

    Parameters
    ----------
    genotype : path or DataFrame
        The allele counts of SNPs by samples, in either orientation.
    expression : path or DataFrame
        The expression of genes by samples, in either orientation.
    covariates : path or DataFrame, optional
        The numeric or categorical covariates of the samples.
    genotype_pcs : "auto" or int, default "auto"
        The number of genotype principal components to add to the covariates. "auto" takes those
        that replicate between two halves of the genome, as ancestry and relatedness do.
    expression_pcs : int, default 0
        The number of expression principal components to add. They remove hidden batch effects,
        but can also remove a large module.
    snp_positions, gene_positions : path or DataFrame, optional
        The genomic positions, if `genotype` and `expression` do not contain them.
    id_map : path, DataFrame or mapping, optional
        The ids of one gene in each row.
    maf : float, default 0.05
        The minimum minor allele frequency.
    missing : float, optional
        The code of a missing genotype, in addition to NaN.
    normalize : {"auto", "none", "log-cpm", "rank"}, default "auto"
        The transformation of expression. "auto" is "log-cpm" for raw counts, otherwise "none".
    p_threshold : float, optional
        By default 0.1 over the number of distinct SNPs, and at most 0.001.
    cis_window : int, optional
        Pairs within this many bases are masked; 0 keeps them. By default 1 Mb, or 100 kb if no
        chromosome is longer than 20 Mb.
    n_jobs : int, optional
        The number of local threads; -1 is all cores. By default dask's `num_workers`, or all cores.
    memory : str or int, optional
        The memory budget, as in `dmca.MCA`.
    scratch : path, optional
        The parent directory of temporary files.
    progress : bool, default True
        Whether to show the progress.

    Returns
    -------
    Scan
        The pairs that pass, from which `Scan.network` builds the data to fit.

    Raises
    ------
    InputError
        If an input or an option is invalid, or too few samples are shared.
    BudgetError
        If `memory` cannot hold the expression.

    Examples
    --------
    >>> from dmca.genomics import scan, simulate
    >>> cross = simulate(100, 60, 60, n_modules=2)
    >>> scanned = scan(cross.genotype, cross.expression, p_threshold=1e-4)
    >>> bool(scanned.pairs().p_value.max() < 1e-4)
    True
    """
    pc_counts = _validate_pc_counts(genotype_pcs, expression_pcs)
    _validate_options(maf, normalize, p_threshold, cis_window)
    with limit_threads(n_jobs):
        budget_bytes, id_synonyms = resolve_memory_budget(memory), read_id_map(id_map)
        resources = ScanResources(
            budget_bytes, create_local_scratch(scratch), scratch, n_jobs, progress
        )
        cohort, notes = _read_cohort(genotype, expression, covariates, missing, resources)
        genome, synonyms = _read_genome(cohort, snp_positions, gene_positions, id_synonyms, notes)
        cis_window = _resolve_cis_window(cis_window, genome, notes)
        values, normalize = cohort.read_expression(normalize)
        markers = select_markers(resources, cohort, genome.snps, maf)
        design, pc_record = _build_design(resources, cohort.design, markers, values, *pc_counts)
        traits = Traits.from_expression(values, design, genome.genes, cis_window)
        del values
        if p_threshold is None:
            p_threshold = min(FALSE_LINKS_PER_GENE / len(markers), _MAX_DEFAULT_P_THRESHOLD)
        pairs = find_pairs(resources, traits, markers, p_threshold)
    record = {"maf": maf, "normalize": normalize, "p_threshold": p_threshold} | pc_record
    record |= count_scan_items(cohort, genome, markers, traits, pairs)
    notes += describe_scan(record)
    for note in notes:
        logger.info(note)
    names, gene_synonyms = (cohort.genotype.names, cohort.expression.names), (synonyms, id_synonyms)
    return Scan(*names, genome, markers, traits, pairs, gene_synonyms, record, notes, resources)


def _validate_options(
    maf: float, normalize: str, p_threshold: float | None, cis_window: int | None
) -> None:
    validate_choice("normalize", normalize, NORMALIZATIONS)
    if not 0 <= maf <= 0.5:
        raise InputError(f"maf must be in [0, 0.5], got maf={maf}.")
    if p_threshold is not None and not 0 < p_threshold <= 1:
        raise InputError(f"p_threshold must be in (0, 1], got p_threshold={p_threshold}.")
    if cis_window is not None and not cis_window >= 0:
        raise InputError(
            f"cis_window must be a number of bases, or 0 for no mask, got cis_window={cis_window}."
        )


def _validate_pc_counts(genotype_pcs: int | str, expression_pcs: int) -> tuple[int | None, int]:
    """Return both counts, with None for genotype_pcs="auto"."""
    expression_pc_count = validate_integer("expression_pcs", expression_pcs, 0)
    if expression_pc_count is None:
        raise InputError(f"expression_pcs={expression_pcs!r} is not supported. Give an integer.")
    return validate_integer("genotype_pcs", genotype_pcs, 0), expression_pc_count


def _read_cohort(
    genotype: Any, expression: Any, covariates: Any, missing: float | None, resources: ScanResources
) -> tuple[Cohort, list[str]]:
    """Return the matched samples, and notes on how the inputs were read."""
    snps, genes = select_readings(
        read_genotypes(genotype, resources.scratch), read_expression(expression, resources.scratch)
    )
    value_count = len(genes.names) * len(genes.samples)
    resources.reserve_memory(
        _BYTES_PER_EXPRESSION_VALUE * value_count + _BYTES_PER_SNP * len(snps.names),
        f"hold the expression of {len(genes.names)} genes and the list of SNPs",
    )
    table = None if covariates is None else read_covariates(covariates, snps.samples, missing)
    notes = [f"{source.label}: {source.note}." for source in (snps, genes)]
    return match_samples(snps, genes, table, missing), notes


def _read_genome(
    cohort: Cohort, snp_source: Any, gene_source: Any, id_map: Synonyms, notes: list[str]
) -> tuple[Genome, Synonyms]:
    """Return the genome and the synonyms in the gene positions, and append to `notes`."""
    snps = cohort.genotype.positions if snp_source is None else read_positions(snp_source)
    genes = cohort.expression.positions if gene_source is None else read_positions(gene_source)
    snps = snps or parse_positions_in_names(cohort.genotype.names)
    notes += [f"Positions from {table.label}: {table.note}." for table in (snps, genes) if table]
    genome = build_genome(cohort.genotype.names, cohort.expression.names, snps, genes, id_map)
    return genome, genes.synonyms if genes else ()


def _resolve_cis_window(cis_window: int | None, genome: Genome, notes: list[str]) -> int:
    """Return the window in bases, which is 0 without positions, and append to `notes`."""
    if genome.is_known:
        if unshared := genome.list_unshared_chromosomes():
            examples = format_examples(unshared)
            notes.append(f"Chromosomes with only SNPs or only genes: {len(unshared)} ({examples}).")
        return genome.default_cis_window if cis_window is None else int(cis_window)
    if cis_window:
        raise InputError(f"cis_window={cis_window} needs --snp-positions and --gene-positions.")
    notes.append("Without the positions of both SNPs and genes, local (cis) pairs are not masked.")
    return 0


def _build_design(
    resources: ScanResources,
    design: Design,
    markers: Markers,
    expression: np.ndarray,
    genotype_pc_count: int | None,
    expression_pc_count: int,
) -> tuple[Design, ScanRecord]:
    """Return `design` with the principal components, and their entries of the record."""
    genotype_pcs = compute_genotype_pcs(resources, markers, design, genotype_pc_count)
    design = design.add_components(genotype_pcs)
    expression_pcs = compute_expression_pcs(resources, expression, design, expression_pc_count)
    return design.add_components(expression_pcs), {
        "genotype_pcs": genotype_pcs.shape[1],
        "genotype_pcs_automatic": genotype_pc_count is None,
        "expression_pcs": expression_pcs.shape[1],
    }
