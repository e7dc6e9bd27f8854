"""The outputs of other programs, against a plain reading of each."""

import gzip
from collections import Counter
from math import log10

import numpy as np
import pytest
from scipy.io import mmread

from dmca import File, InputError, MultiNetwork
from tests.stored import read_named_entries, to_dense


def read_records(path, delimiter=None):
    header, *rows = (line.split(delimiter) for line in path.read_text().splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def symmetrize_weights(weights):
    transposed = {(b, a): weight for (a, b), weight in weights.items()}
    return {
        edge: max(weights.get(edge, 0), transposed.get(edge, 0)) for edge in weights | transposed
    }


@pytest.mark.parametrize(
    "text",
    [
        "SNP\tgene\tbeta\tt-stat\tp-value\nrs1\tA\t-2\t-9\t1e-5\nrs2\tA\t1\t1\t0.1\n",
        "gene_id\tvariant_id\ttss_distance\tpval_nominal\nA\trs1\t-4\t1e-5\nA\trs2\t7\t0.1\n",
        "variant_id\tphenotype_id\tpval\tb\nrs1\tA\t1e-5\t-1\nrs2\tA\t0.1\t2\n",
        " CHR  SNP BP TEST    P \n 1 rs1 5 ADD 1e-5\n 1 rs1 5 AGE 0.01\n"
        " 1 rs2 9 ADD 0.1\n 1 rs3 9 ADD NA\n",
        "#CHROM\tPOS\tID\tTEST\tLOG10_P\n1\t5\trs1\tDOM\t5\n1\t5\trs1\tAGE\t2\n1\t9\trs2\tDOM\t1\n",
    ],
)
def test_association_results_in_either_order_of_domains(tmp_path, text):
    path = tmp_path / "study.A.glm.linear"
    path.write_text(text)
    assert read_named_entries(path, "snp", "gene") == pytest.approx(
        {("rs1", "A"): 5, ("rs2", "A"): 1}
    )
    assert read_named_entries(File(path, max_p=0.01), "genes", "SNPs") == pytest.approx(
        {("A", "rs1"): 5}
    )


def test_p_values_at_the_ends_of_their_range(tmp_path):
    path = tmp_path / "eqtl.txt"
    path.write_text("SNP gene beta p-value\na g -2 0\nb g 3 1.2e-400\n")
    assert list(read_named_entries(path).values()) == pytest.approx([323.3, 323.3], abs=0.1)
    assert read_named_entries(File(path, weight="beta", signs="drop")) == {
        ("a", "g"): 2,
        ("b", "g"): 3,
    }
    path.write_text("SNP gene p-value\na g 7.5\n")
    with pytest.raises(InputError, match=r"line 2.*not a p-value"):
        read_named_entries(path)


def test_plink_traits_come_from_file_names(tmp_path):
    for trait in ("ENSG1.5", "B"):
        (tmp_path / f"run.v2.{trait}.qassoc").write_text("CHR SNP BP P\n1 rs1 5 0.1\n")
    assert set(read_named_entries(tmp_path / "*.qassoc")) == {("rs1", "ENSG1.5"), ("rs1", "B")}


def test_network_database_formats(tmp_path):
    path = tmp_path / "network"
    path.write_text("protein1 protein2 fusion combined_score\na b 0 700\nb a 0 700\n")
    assert read_named_entries(path, "p", "p") == symmetrize_weights({("a", "b"): 700})
    symbols = "Official Symbol Interactor A\tOfficial Symbol Interactor B"
    path.write_text(f"#BioGRID Interaction ID\t{symbols}\tScore\n1\ta\tb\t-\n2\tb\ta\t-0.3\n")
    assert read_named_entries(path, "p", "p") == symmetrize_weights({("a", "b"): 2})
    path.write_text("% bip weighted\n% 2 2 1\n1 1 4 1200\n2 1 5 1300\n")
    assert read_named_entries(path) == {("1", "1"): 4, ("2", "1"): 5}
    with pytest.raises(InputError, match="bipartite"):
        read_named_entries(path, "p", "p")


@pytest.mark.parametrize(
    ("pattern", "variant", "gene", "p"),
    [
        ("matrixeqtl/eqtl*.txt", "SNP", "gene", "p-value"),
        ("gtex/Adipose*", "variant_id", "gene_id", "pval_nominal"),
        ("gtex/Kidney*", "variant_id", "phenotype_id", "pval_nominal"),
        ("tensorqtl/*.tsv", "variant_id", "phenotype_id", "pval_nominal"),
        ("plink1/*assoc*", "SNP", None, "P"),
        ("plink2/*.glm.*", "ID", None, "P"),
    ],
)
def test_real_association_results(shared, pattern, variant, gene, p):
    paths = list((shared / "formats").glob(pattern))
    assert paths
    for path in paths:
        trait = path.name.split(".")[1].replace("assoc", "yeast")
        expected = {
            (row[variant], row.get(gene, trait)): -log10(float(row[p]))
            for row in read_records(path)
            if row.get("TEST", "ADD") == "ADD" and row[p] != "NA" and float(row[p]) < 1
        }
        assert read_named_entries(path, "snp", "gene") == pytest.approx(expected)


def test_real_protein_networks(shared):
    for version in ("detailed.v12.0", "v12.0"):
        path = shared / f"formats/string/9606.protein.links.{version}.txt"
        scores = {
            (r["protein1"], r["protein2"]): int(r["combined_score"]) for r in read_records(path)
        }
        assert read_named_entries(path, "gene", "gene") == symmetrize_weights(scores)
    path = shared / "formats/biogrid/biogrid.tab3.txt"
    ends = (
        [row[f"Official Symbol Interactor {end}"] for end in "AB"]
        for row in read_records(path, "\t")
    )
    assert read_named_entries(path, "gene", "gene") == symmetrize_weights(
        Counter(tuple(sorted(pair)) for pair in ends)
    )


@pytest.mark.parametrize(
    ("name", "q"),
    [
        ("konect/out.moreno_crime_crime", "q"),
        ("konect/out.opsahl-collaboration", "q"),
        ("konect/out.foodweb-baydry", "p"),
        ("snap/wiki-Vote.txt", "p"),
    ],
)
def test_real_konect_and_snap(shared, name, q):
    path = shared / "formats" / name
    rows = (line.split() for line in path.read_text().splitlines() if line[0] not in "#%")
    weights = {(a, b): float(rest[0]) if rest else 1 for a, b, *rest in rows}
    assert read_named_entries(path, "p", q) == (
        symmetrize_weights(weights) if q == "p" else weights
    )


@pytest.mark.parametrize(
    ("version", "genes", "suffix"), [("v1", "genes", ""), ("v3", "features", ".gz")]
)
def test_real_10x_directories(shared, version, genes, suffix):
    directory = shared / "formats/10x" / version
    data = MultiNetwork({("gene", "cell"): directory})
    np.testing.assert_array_equal(
        to_dense(data, ("gene", "cell")),
        mmread(directory / f"matrix.mtx{suffix}", spmatrix=False).toarray(),
    )
    for domain, name in (("gene", genes), ("cell", "barcodes")):
        with (gzip.open if suffix else open)(directory / f"{name}.tsv{suffix}", "rt") as lines:
            assert data.names[domain].tolist() == [line.split()[0] for line in lines]
