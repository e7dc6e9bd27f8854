"""Trait names, variant names and repeated tests in association results."""

import pytest

from dmca import DataWarning
from dmca.io.association_results import derive_trait_names
from tests.stored import read_named_entries

PLINK2_HEADER = "#CHROM\tPOS\tID\tREF\tALT\tA1\tTEST\tP\n"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("chr1.TP53 chr2.TP53 chrX.EGFR", "TP53 TP53 EGFR"),
        ("run_chr1.v2.TP53 run_chr22.v2.TP53", "TP53 TP53"),
        ("run.1.TP53 run.X.TP53 run.1.EGFR", "TP53 TP53 EGFR"),
        ("TP53.chr1 TP53.chr2 EGFR.chr1", "TP53 TP53 EGFR"),
        ("r.G2.1 r.G2.2", "G2.1 G2.2"),
        ("r.chr1_5_9 r.chr2_5_9", "chr1_5_9 chr2_5_9"),
        ("r.101 r.102", "101 102"),
        ("chr1/r.TP53 chr2/r.TP53", "TP53 TP53"),
    ],
)
def test_traits_exclude_the_prefix(names, expected):
    paths = [f"{name}.glm.linear" for name in names.split()]
    assert list(derive_trait_names(paths).values()) == expected.split()


@pytest.mark.parametrize("names", ["liver.TP53 lung.TP53", "TP53/plink EGFR/plink"])
def test_other_prefixes_separate_traits_with_a_warning(names):
    with pytest.warns(DataWarning, match="separate traits"):
        traits = derive_trait_names([f"{name}.qassoc" for name in names.split()])
    assert list(traits.values()) == names.replace("/", ".").split()


@pytest.mark.parametrize("block_characters", [1, 60, 2**22])
def test_a_multiallelic_variant_keeps_its_smallest_p_value(tmp_path, monkeypatch, block_characters):
    monkeypatch.setattr("dmca.io.text.BLOCK_CHARACTERS", block_characters)
    monkeypatch.setattr("dmca.storage.buckets._MAX_BUFFERED_ENTRIES", block_characters)
    monkeypatch.setattr("dmca.storage.buckets.MAX_SORT_ENTRIES", block_characters)
    rows = [("rs1", 0.1), ("rs2", 0.01), ("rs2", 0.001), ("rs3", 0.1), ("rs2", 0.5)]
    lines = (f"1\t5\t{name}\tA\tG,T,C\tG\tADD\t{p_value}\n" for name, p_value in rows)
    (path := tmp_path / "r.G.glm.linear").write_text(PLINK2_HEADER + "".join(lines))
    assert read_named_entries(path) == pytest.approx(
        {("rs1", "G"): 1, ("rs2", "G"): 3, ("rs3", "G"): 1}
    )


def test_overlapping_result_files_keep_the_smallest_p_value(tmp_path):
    for name, p_value in (("first", 0.001), ("second", 0.01)):
        (tmp_path / f"{name}.tsv").write_text(f"snp\tgene\tpvalue\nrs1\tG\t{p_value}\n")
    assert read_named_entries(tmp_path / "*.tsv", "snp", "gene") == pytest.approx({("rs1", "G"): 3})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PLINK2_HEADER + "1\t100\t.\tA\tG,T\tG\tADD\t0.01\n", "1:100:A:G:T"),
        (" CHR SNP BP NMISS P\n 1 . 100 90 0.01\n", "1:100"),
        ("X.CHROM\tPOS\tID\tP\n1\t100\trs1\t0.01\n", "rs1"),
        ("SNP\tgene\tbeta\tt.stat\tp.value\tFDR\nrs1\tG\t-1\t-3\t0.01\t0.1\n", "rs1"),
    ],
)
def test_missing_ids_and_column_names_that_r_rewrote(tmp_path, text, expected):
    (path := tmp_path / "r.G.glm.linear").write_text(text)
    assert read_named_entries(path) == pytest.approx({(expected, "G"): 2})
