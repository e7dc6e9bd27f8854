"""Over-representation of gene sets in the clusters of a domain."""

import logging
import warnings
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dmca.errors import DataWarning, InputError
from dmca.estimators.base import Model
from dmca.estimators.parameters import validate_integer
from dmca.genomics.fisher import (
    RANDOM_SETS,
    SET_SIZES,
    SIGNIFICANT_Q,
    Annotation,
    compute_enrichment,
)
from dmca.genomics.genome import Genome, build_genome
from dmca.genomics.io.gene_sets import GeneSets, read_gene_sets, read_id_map
from dmca.genomics.io.positions import parse_positions_in_names, read_positions
from dmca.genomics.scanning import Scan
from dmca.io.identifiers import Synonyms, format_examples, match_names

logger = logging.getLogger(__name__)


def enrich(
    model: Model,
    domain: str,
    gene_sets: Any,
    *,
    ontology: Any = None,
    id_map: Any = None,
    snp_positions: Any = None,
    gene_positions: Any = None,
    set_sizes: tuple[int, int] = SET_SIZES,
    random_sets: int = RANDOM_SETS,
    random_state: int = 0,
) -> pd.DataFrame:
    """Test gene sets for over-representation in the clusters of a fitted model.

    Parameters
    ----------
    model : MCA or FNMTF
        A fitted model.
    domain : str
        The domain whose clusters are tested. Its nodes that are in any set form the universe.
    gene_sets : path or mapping of str to list of str
        A GMT or GAF file, or the genes of each term.
    ontology : path, optional
        An OBO file. A term then also contains the genes of its descendants.
    id_map : path, DataFrame or mapping, optional
        The ids of one gene in each row.
    snp_positions, gene_positions : path or DataFrame, optional
        With `gene_positions`, the nodes are SNPs and represent their nearest genes.
        `snp_positions` may be omitted for names such as chr1:358.
    set_sizes : tuple of two ints, default (3, 500)
        The minimum and maximum number of universe genes in a tested set.
    random_sets : int, default 1000
        The number of random clusters for `calibrated_p`. With 0, that column is NaN.
        For SNPs they are shifts along the genome, and `q_value` is at least their result.
    random_state : int, default 0
        The seed of the random clusters.

    Returns
    -------
    DataFrame
        Each pair of a cluster and a set with p <= 0.05, and each cluster's best set. Its `attrs`
        record the universe and the correction.

    Raises
    ------
    InputError
        If no node is in a set, or no set has a size within `set_sizes`.

    Examples
    --------
    >>> from dmca.genomics import enrich, eqtl, simulate
    >>> cross = simulate(100, 60, 150, n_modules=2, heritability=0.5)
    >>> model = eqtl(cross.genotype, cross.expression, test=False).model
    >>> enrich(model, "gene", cross.gene_sets, random_sets=0).term[0]
    'pathway 0'
    """
    nodes, sets = model.to_frame(domain), read_gene_sets(gene_sets, ontology)
    names, labels, id_map = nodes.node.to_numpy(), nodes.cluster.to_numpy(), read_id_map(id_map)
    options = {
        "set_sizes": set_sizes,
        "random_sets": validate_integer("random_sets", random_sets, minimum=0) or 0,
        "seed": random_state,
    }
    if gene_positions is None and snp_positions is None:
        return _test_gene_clusters(
            domain, labels, _build_annotation(names, sets, id_map=id_map), **options
        )
    snps = (
        parse_positions_in_names(names) if snp_positions is None else read_positions(snp_positions)
    )
    if snps is None or gene_positions is None:
        raise InputError("Nearest genes need both --snp-positions and --gene-positions.")
    positions = read_positions(gene_positions)
    genes = positions.table.node.unique()
    annotation = _build_annotation(genes, sets, positions.synonyms, id_map)
    return _test_snp_clusters(
        domain, labels, build_genome(names, genes, snps, positions), annotation, **options
    )


def enrich_study(
    scan: Scan, labels: Mapping[str, np.ndarray], sets: GeneSets, seed: int
) -> tuple[pd.DataFrame, list[dict]]:
    """Test the gene clusters and, given positions, the SNP clusters. Return table and attrs."""
    annotation = _build_annotation(scan.genes, sets, *scan.gene_synonyms)
    tables = [_test_gene_clusters("gene", labels["gene"], annotation, seed=seed)]
    if scan.genome.is_known:
        tables.append(_test_snp_clusters("snp", labels["snp"], scan.genome, annotation, seed=seed))
    return pd.concat(tables, ignore_index=True), [table.attrs for table in tables]


def find_top_terms(table: pd.DataFrame | None, domain: str) -> dict[int, str]:
    """Return the name of each cluster's best set, if that is significant."""
    if table is None:
        return {}
    significant = table[(table.domain == domain) & (table.q_value <= SIGNIFICANT_Q)]
    return significant.groupby("cluster").name.first().to_dict()


def _test_gene_clusters(
    domain: str, labels: np.ndarray, annotation: Annotation, **options: Any
) -> pd.DataFrame:
    members = np.column_stack([np.arange(len(labels)), labels])
    return compute_enrichment(domain, members, np.arange(len(labels)), annotation, **options)


def _test_snp_clusters(
    domain: str, labels: np.ndarray, genome: Genome, annotation: Annotation, **options: Any
) -> pd.DataFrame:
    """Test the SNPs' nearest genes. The universe is the genes that are nearest to any SNP."""
    nearest = genome.find_nearest_genes()
    genes = np.unique(nearest[nearest >= 0])
    genes = genes[np.lexsort((genome.genes.start[genes], genome.genes.chrom[genes]))]
    members = np.column_stack([nearest, labels])[nearest >= 0]
    return compute_enrichment(domain, members, genes, annotation, is_positional=True, **options)


def _build_annotation(
    genes: np.ndarray, sets: GeneSets, synonyms: Synonyms = (), id_map: Synonyms = ()
) -> Annotation:
    """Match the members of `sets` to `genes`, and report how many ids matched."""
    terms = sorted(sets.members)
    members = [sorted(set(sets.members[term])) for term in terms]
    columns = np.repeat(np.arange(len(terms)), [len(group) for group in members])
    codes, ids = pd.factorize(np.array([*chain(*members), *sets.unannotated], object))
    entries = np.ones(len(columns), np.int32), (codes[: len(columns)], columns)
    indices = match_names(genes, ids, sets.synonyms, synonyms, id_map=id_map)
    # The index -1 selects the additional empty row.
    membership = sparse.csr_array(entries, (len(ids) + 1, len(terms)))[indices]
    names = np.array([sets.names.get(term, term) for term in terms], object)
    annotation = Annotation(sets.label, genes, np.array(terms, object), names, membership)
    match_count = int(annotation.is_annotated.sum())
    summary = f"{sets.label}: {match_count} of the {len(genes)} ids are in a set"
    message = (
        f"{summary}. The sets contain {format_examples(ids)} and lack "
        f"{format_examples(genes[~annotation.is_annotated])}. If these are ids of different kinds, "
        "give an id map (--id-map)."
    )
    if not match_count:
        raise InputError(message)
    if (indices >= 0).sum() < min(len(genes), len(ids)) / 2:
        warnings.warn(message, DataWarning, stacklevel=2)
    else:
        logger.info(summary)
    return annotation
