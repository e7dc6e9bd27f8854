import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from dmca import DataWarning, InputError
from dmca.genomics import enrich
from dmca.genomics.enrichment import _test_snp_clusters
from dmca.genomics.fisher import Annotation
from dmca.genomics.genome import Genome, Spans, build_genome
from dmca.genomics.io.positions import read_positions
from dmca.io.identifiers import match_names

CATTLE_AUTOSOMES = " ".join(map(str, range(1, 30)))


def test_p_and_q_values_are_fishers_and_benjamini_hochbergs(cross, study):
    table = enrich(study.model, "gene", cross.gene_sets)
    universe = set().union(*cross.gene_sets.values())
    nodes = study.nodes["gene"].query("cluster >= 0 and node in @universe")
    expected = {}
    for cluster, genes in nodes.groupby("cluster").node.agg(set).items():
        for term, members in cross.gene_sets.items():
            inside = [len(genes.intersection(members)), len(genes.difference(members))]
            outside = [len(members) - inside[0], len(universe - genes - set(members))]
            expected[cluster, term] = stats.fisher_exact([inside, outside], "greater").pvalue
    p = pd.Series(expected)
    q = pd.Series(stats.false_discovery_control(p), p.index)
    table = table.set_index(["cluster", "term"])
    assert set(p.index[p <= 0.05]) <= set(table.index)
    np.testing.assert_allclose(table.p_value, p[table.index], rtol=1e-8)
    np.testing.assert_allclose(table.q_value, q[table.index], rtol=1e-8)
    assert (table.universe == len(universe)).all()
    assert (table.genes.str.count(",") + 1 == table.overlap).all()


def test_calibrated_p_is_the_fraction_of_random_clusters_that_do_as_well(cross, study):
    table = enrich(study.model, "gene", cross.gene_sets)
    row = table.loc[(table.calibrated_p - 0.5).abs().idxmin()]
    universe = sorted(set().union(*cross.gene_sets.values()))
    sets = np.array([np.isin(universe, members) for members in cross.gene_sets.values()]).T
    draws = np.random.default_rng(0).random((600, len(universe))).argsort()[:, : row.cluster_size]
    overlaps = np.arange(row.cluster_size + 1)[:, None]
    tails = stats.hypergeom.sf(overlaps - 1, len(universe), sets.sum(axis=0), row.cluster_size)
    best = np.take_along_axis(tails, sets[draws].sum(axis=1), axis=0).min(axis=1)
    assert row.calibrated_p == pytest.approx(np.mean(best <= row.p_value * 1.000001), abs=0.08)


def test_ids_of_another_kind_need_a_map(cross, study):
    renamed = {term: [f"Y{gene}" for gene in genes] for term, genes in cross.gene_sets.items()}
    with pytest.raises(InputError, match=r"0 of the 400 ids.*id map"):
        enrich(study.model, "gene", renamed)
    id_map = {gene: f"Y{gene}" for gene in cross.expression.index}
    mapped = enrich(study.model, "gene", renamed, id_map=id_map, random_sets=0)
    assert mapped.p_value.tolist() == study.enrichment.query("domain == 'gene'").p_value.tolist()
    with pytest.warns(DataWarning, match="id map"):
        enrich(study.model, "gene", renamed, id_map=dict(list(id_map.items())[:50]))


def test_sets_that_are_all_too_small_or_large_are_refused(study):
    with pytest.raises(InputError, match="none of its 1 sets"):
        enrich(study.model, "gene", {"pair": ["gene001", "gene002"]})


def test_names_match_by_spelling_and_synonym_but_never_by_guess():
    known = ["ENSG00000159640.15", "GTEX.1A", "abc", "ABC", "TP53", "BRCA1"]
    names = ["ENSG00000159640", "GTEX-1A", "ABC", "Abc", "p53", "shared"]
    synonyms = [("TP53", "p53", "shared"), ("BRCA1", "shared")]
    assert match_names(names, known, synonyms).tolist() == [0, 1, 3, -1, 4, -1]


def test_tandem_gene_families_do_not_make_snp_clusters_significant():
    rng = np.random.default_rng(0)
    ranks = rng.permutation(3000)  # of the genes along the genome; each has one SNP
    spans = Spans(ranks // 1000, 100 * ranks, 100 * ranks)
    pathway_ranks = rng.choice(np.arange(1500, 3000), 15, replace=False)
    is_in_pathway = np.isin(ranks, pathway_ranks)
    families = np.eye(300, dtype=np.int32)[ranks // 10]
    terms = np.array([*map(str, range(300)), "pathway"], object)
    membership = sparse.csr_array(np.column_stack([families, is_in_pathway]))
    annotation = Annotation("sets", ranks.astype(str).astype(object), terms, terms, membership)
    labels = np.where((ranks < 1500) & (ranks % 103 < 8), ranks // 103, -1)  # 15 loci
    labels[is_in_pathway] = 15

    table = _test_snp_clusters("snp", labels, Genome(list("123"), spans, spans), annotation)
    assert (table.groupby("cluster").p_value.min() < 1e-6).all()
    assert table.query("q_value <= 0.05")[["cluster", "term"]].values.tolist() == [[15, "pathway"]]


def test_nearest_genes_among_nested_ones():
    rng = np.random.default_rng(0)
    start, position = rng.integers(10_000, size=60), rng.integers(12_000, size=300)
    genes = Spans(rng.integers(-1, 3, 60), start, start + rng.integers(2, size=60) * 900 + 5)
    snps = Spans(rng.integers(-1, 4, 300), position, position)
    nearest = Genome(list("1234"), snps, genes).find_nearest_genes()
    gaps = (
        np.maximum(genes.start - position[:, None], position[:, None] - genes.end)
        .clip(0)
        .astype(float)
    )
    gaps[(snps.chrom[:, None] != genes.chrom) | (genes.chrom < 0)] = np.inf
    nearest_gaps = np.where(nearest >= 0, gaps[np.arange(300), nearest], np.inf)
    np.testing.assert_array_equal(nearest_gaps, gaps.min(axis=1))
    np.testing.assert_array_equal(nearest < 0, np.isinf(gaps.min(axis=1)))


@pytest.mark.parametrize(
    ("snp_chromosomes", "gene_chromosomes", "expected"),
    [
        ("1 2 10", "chrI chrII chrX", "1 2 10"),
        ("I IX X", "chrI chrIX chrX", "1 9 10"),
        ("I V X", "I V X", "1 5 X"),
        ("1 5 X", "I V X", "1 5 X"),
        ("1 5 23", "I V X", "1 5 X"),
        ("Chr01 23 chrM", "1 X MT", "1 X MT"),
        ("1 23 24 25 26", "chr1 chrX chrY chrX chrM", "1 X Y X MT"),
        ("chr1 chrX PAR1", "1 23 23", "1 X X"),
        ("23 25 X", "23 25 X", "23 25 X"),
        (f"{CATTLE_AUTOSOMES} 30", f"{CATTLE_AUTOSOMES} X", f"{CATTLE_AUTOSOMES} X"),
        ("2L 3R X", "chr2L chr3R chrX", "2L 3R X"),
    ],
)
def test_chromosome_names_are_unified(snp_chromosomes, gene_chromosomes, expected):
    names = np.array([f"n{index}" for index in range(len(expected.split()))], object)
    tables = [
        read_positions(pd.DataFrame({"id": names, "chr": chromosomes.split(), "pos": 5}))
        for chromosomes in (snp_chromosomes, gene_chromosomes)
    ]
    genome = build_genome(names, names, *tables)
    for spans in (genome.snps, genome.genes):
        assert [genome.chromosomes[index] for index in spans.chrom] == expected.split()


def test_two_names_share_a_match_only_through_a_version_or_the_id_map():
    names = ["dl", "Dl", "TP53", "p53", "ENSG00000000001.1", "ENSG00000000001.2", "X12"]
    known, synonyms = ["dl", "TP53", "ENSG00000000001", "12"], [("TP53", "p53")]
    assert match_names(names, known, synonyms).tolist() == [0, -1, 1, -1, 2, 2, 3]
    assert match_names(names, known, id_map=synonyms).tolist() == [0, -1, 1, 1, 2, 2, 3]
    assert match_names(["Dl", "DL"], known).tolist() == [-1, -1]


def test_an_unannotated_gene_is_not_a_synonym_of_another(study, tmp_path):
    line = "DB\tP{0}\t{0}\t\tGO:1\tref\t{1}\t\tP\t\t{2}\tprotein\ttaxon:1\t2020\tDB\n"
    rows = [(f"gene00{index}", "IDA", "") for index in range(1, 4)]
    rows += [("A", "IDA", "gene004"), ("gene004", "ND", ""), ("B", "IDA", "gene005")]
    (path := tmp_path / "x.gaf").write_text("".join(line.format(*row) for row in rows))
    assert enrich(study.model, "gene", path, random_sets=0).attrs["ids_matched"] == 4
