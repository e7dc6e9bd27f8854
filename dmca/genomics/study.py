"""`eqtl` and `analyse`: modules of SNPs and genes, with their test and annotation."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dmca.data.multinetwork import MultiNetwork
from dmca.driver.context import FitContext
from dmca.estimators.base import hash_data
from dmca.estimators.mca import MCA
from dmca.estimators.parameters import hash_value, validate_cluster_counts, validate_integer
from dmca.estimators.summary import format_model_html
from dmca.genomics.enrichment import enrich_study, find_top_terms
from dmca.genomics.fisher import SIGNIFICANT_Q
from dmca.genomics.fitting import configure_model
from dmca.genomics.io.gene_sets import read_gene_sets
from dmca.genomics.modules import ModuleSummary, find_peaks
from dmca.genomics.permutation import (
    MIN_PERMUTATIONS,
    NULL_HYPOTHESIS,
    NullDistribution,
    choose_permutation_count,
    sample_null_distribution,
)
from dmca.genomics.scan_summary import ScanRecord, describe_correction
from dmca.genomics.scanning import LINK, Scan, scan
from dmca.resources.filesystem import resolve_location
from dmca.resources.scheduler import limit_threads

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Study:
    """The result of `eqtl` or `analyse`; the manual's page on results defines its columns.

    Attributes
    ----------
    model : MCA
        The fitted model.
    data : MultiNetwork
        The link and the networks.
    scan : Scan
        The regressions.
    nodes : dict of str to DataFrame
        The cluster, role and position of each node of "snp" and of "gene", in node order.
    associations : DataFrame
        The pairs of a SNP cluster and a gene cluster, with their loci, effects and q-values.
    null_statistics : ndarray of shape (shuffles,)
        The maximum of `associations.statistic` under each shuffle of the samples.
    peaks : DataFrame
        Each gene's best SNP on each chromosome: the node indices snp and gene, and r.
    enrichment : DataFrame or None
        The result of `enrich`, if there were gene sets.
    record : dict
        The thresholds, the seed, and the counts of what was used and dropped.
    notes : list of str
        The outcome of the test, followed by the notes of the scan.

    Examples
    --------
    >>> from dmca.genomics import eqtl, simulate
    >>> cross = simulate(100, 60, 60, n_modules=2)
    >>> sorted(eqtl(cross.genotype, cross.expression, test=False).nodes)
    ['gene', 'snp']
    """

    model: MCA
    data: MultiNetwork
    scan: Scan
    nodes: dict[str, pd.DataFrame]
    associations: pd.DataFrame
    null_statistics: np.ndarray
    peaks: pd.DataFrame
    enrichment: pd.DataFrame | None
    record: ScanRecord
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join(["Study", *(f"  {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return format_model_html(self.model, self.associations, self.notes)


def eqtl(
    genotype: Any,
    expression: Any,
    *,
    gene_sets: Any = None,
    ontology: Any = None,
    n_clusters: Any = "auto",
    test: bool = True,
    shuffles: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    **scan_options: Any,
) -> Study:
    """Find, test and annotate modules of SNPs and genes.

    Parameters
    ----------
    genotype : path or DataFrame
        The allele counts of SNPs by samples, in either orientation.
    expression : path or DataFrame
        The expression of genes by samples, in either orientation.
    gene_sets : path or mapping of str to list of str, optional
        A GMT or GAF file, or the genes of each term, for the enrichment analysis.
    ontology : path, optional
        An OBO file. A term then also contains the genes of its descendants.
    n_clusters : "auto", int or mapping of str to int, default "auto"
        The number of clusters of "snp" and of "gene". By default it follows the number of loci.
    test : bool, default True
        Whether to test the associations by shuffling the samples.
    shuffles : int, optional
        The number of shuffles, at least 20. By default from 20 on large data to 200 on small data.
    random_state : int, default 0
        The seed of the fit, the shuffles and the enrichment analysis.
    n_jobs : int, optional
        The number of local threads; -1 is all cores. By default dask's `num_workers`, or all cores.
    **scan_options : dict
        The other options of `scan`, such as `covariates`, `snp_positions` and `memory`.

    Returns
    -------
    Study
        The modules and their statistics.

    Raises
    ------
    InputError
        If an input or an option is invalid, or no pair passes the threshold.
    BudgetError
        If the memory budget cannot hold the expression.

    Examples
    --------
    >>> from dmca.genomics import eqtl, simulate
    >>> cross = simulate(100, 60, 60, n_modules=2, heritability=0.5)
    >>> study = eqtl(cross.genotype, cross.expression, shuffles=20)
    >>> int(study.associations.significant.sum())
    2
    """
    sets = None if gene_sets is None else read_gene_sets(gene_sets, ontology)
    scanned = scan(genotype, expression, n_jobs=n_jobs, **scan_options)
    model = MCA(n_clusters, random_state=random_state, progress=scanned.resources.progress)
    return analyse(scanned, scanned.network(), model, sets, test=test, shuffles=shuffles)


def analyse(
    scanned: Scan,
    data: MultiNetwork,
    model: MCA,
    gene_sets: Any = None,
    *,
    test: bool = True,
    shuffles: int | None = None,
) -> Study:
    """Fit, test and annotate the modules of a scan.

    Parameters
    ----------
    scanned : Scan
        The result of `scan`.
    data : MultiNetwork
        The result of `scanned.network()`.
    model : MCA
        A template, which is not modified. `Study.model` is a fitted clone, in which the study has
        set the parameters that were left at their defaults.
    gene_sets : path or mapping of str to list of str, optional
        A GMT or GAF file, or the genes of each term, for the enrichment analysis.
    test : bool, default True
        Whether to test the associations by shuffling the samples.
    shuffles : int, optional
        The number of shuffles, at least 20. By default from 20 on large data to 200 on small data.

    Returns
    -------
    Study
        The modules and their statistics.

    Raises
    ------
    InputError
        If `shuffles`, `gene_sets` or a parameter of `model` is invalid.

    Examples
    --------
    >>> from dmca import MCA
    >>> from dmca.genomics import analyse, scan, simulate
    >>> cross = simulate(100, 60, 60, n_modules=2, heritability=0.5)
    >>> scanned = scan(cross.genotype, cross.expression)
    >>> analyse(scanned, scanned.network(), MCA(2), test=False).model.n_clusters_
    {'snp': 2, 'gene': 2}
    """
    default_count = choose_permutation_count(scanned.markers, scanned.traits)
    permutation_count = validate_integer("shuffles", shuffles, MIN_PERMUTATIONS) or default_count
    template, model = model, configure_model(scanned, data, model).fit(data)
    seed, enrichment = model.random_state, None
    record = scanned.record | {"seed": seed, "shuffles": permutation_count if test else 0}
    record["from_loci"] = _describe_use_of_loci(template, model)
    if gene_sets is not None:
        sets = read_gene_sets(gene_sets)
        enrichment, record["enrichment"] = enrich_study(scanned, model.labels_, sets, seed)
    null = _run_permutations(scanned, data, model, permutation_count) if test else None
    modules = ModuleSummary(scanned, model.labels_)
    table = _test_associations(model, modules, null)
    table["top_term"] = table.cluster_b.map(find_top_terms(enrichment, "gene")).astype("string")
    nodes = _build_node_tables(scanned, model, modules.assign_roles(table))
    logger.info(outcome := _describe_outcome(table, record["shuffles"]))
    statistics = np.empty(0) if null is None else null.compute_statistics(null.maxima)
    correction, peaks = describe_correction(record), find_peaks(scanned)
    notes = [f"{outcome} {correction}", *(note for note in scanned.notes if note != correction)]
    return Study(model, data, scanned, nodes, table, statistics, peaks, enrichment, record, notes)


def _describe_use_of_loci(template: MCA, model: MCA) -> dict[str, Any]:
    """Return the domains whose k, and whether the initial labels, came from the loci."""
    requested, used = (
        validate_cluster_counts(each.n_clusters, model.n_clusters_) for each in (template, model)
    )
    return {
        "n_clusters": [p for p in LINK if requested[p] != used[p]],
        "init": isinstance(template.init, str) and not isinstance(model.init, str),
    }


def _run_permutations(
    scanned: Scan, data: MultiNetwork, model: MCA, permutation_count: int
) -> NullDistribution:
    """Sample the null distribution, with the seed and the resources of `model`."""
    resources, seed = scanned.resources.limit_memory(model.memory), model.random_state
    with (
        limit_threads(model.n_jobs),
        FitContext(data.store, model.memory, model.scratch) as context,
    ):
        if model.checkpoint is not None:
            identity = {
                "data": hash_data(data.store),
                "scan": hash_value(scanned.record),
                "shuffles": str(permutation_count),
                "seed": str(seed),
            }
            context.resume(f"{resolve_location(model.checkpoint)}/test", identity)
        return sample_null_distribution(
            context, resources, scanned.traits, scanned.markers, permutation_count, seed
        )


def _test_associations(
    model: MCA, modules: ModuleSummary, null: NullDistribution | None
) -> pd.DataFrame:
    """Return the associations with their effects and q-values, and record the test in `model`."""
    table = model.associations()
    effects, evidence = modules.compute_effects(table)
    table = pd.concat([table, effects], axis=1)
    q_values = np.nan if null is None else null.compute_p_values(evidence)
    is_significant = pd.NA if null is None else q_values <= SIGNIFICANT_Q
    column_index = table.columns.get_loc("fold") + 1
    table.insert(column_index, "significant", pd.Series(is_significant, table.index, "boolean"))
    table.insert(column_index, "q_value", q_values)
    if null is None:
        return table.assign(statistic=np.nan)
    q_matrix = np.ones(model.alignments_[LINK].shape)
    q_matrix[table.cluster_a, table.cluster_b] = q_values
    method = {"null_hypothesis": NULL_HYPOTHESIS, "shuffles": len(null.maxima)}
    model.record_test({LINK: q_matrix}, SIGNIFICANT_Q, method)
    return table.assign(statistic=null.compute_statistics(evidence))


def _build_node_tables(
    scanned: Scan, model: MCA, roles: dict[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    genome = scanned.genome
    positions = {
        "snp": genome.to_frame(genome.snps).drop(columns="end"),
        "gene": genome.to_frame(genome.genes),
    }
    return {p: pd.concat([model.to_frame(p), roles[p], positions[p]], axis=1) for p in LINK}


def _describe_outcome(table: pd.DataFrame, permutation_count: int) -> str:
    if not permutation_count:
        return "The associations were not tested, so some of them may be due to chance."
    if not table.significant.any():
        return f"No association is significant against {permutation_count} shuffles of the samples."
    return (
        f"{table.significant.sum()} of {len(table)} associations are significant against "
        f"{permutation_count} shuffles of the samples (q ≤ {SIGNIFICANT_Q})."
    )
