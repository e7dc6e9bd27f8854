"""Every genotype format gives the same allele counts, names and positions."""

import gzip
from functools import partial

import cyvcf2
import numpy as np
import pandas as pd
import pgenlib
import pytest
import zarr
from bed_reader import to_bed

from dmca import InputError
from dmca.genomics import eqtl, scan
from dmca.genomics.io.genotypes import read_genotypes
from dmca.resources.scratch import ScratchDirectory

VCF_HEADER = (
    "##fileformat=VCFv4.3\n"
    + "".join(f"##contig=<ID={number}>\n" for number in range(1, 23))
    + '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
    + '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">\n'
    + "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"
)


def read_frame(source, sample):
    """Return SNPs x samples, from the reading that has `sample`."""
    scratch = ScratchDirectory()
    reading = next(entry for entry in read_genotypes(source, scratch) if sample in entry.samples)
    rows = reading.read_rows(np.arange(len(reading.names)))
    return pd.DataFrame(rows, reading.names, reading.samples, dtype=float)


def encode_calls(calls, codes, missing):
    return calls.map(lambda count: missing if np.isnan(count) else codes[int(count)])


def write_bed(path, calls, positions):
    properties = {"iid": calls.columns, "sid": calls.index, "chromosome": positions.chrom}
    to_bed(path, calls.to_numpy(copy=True).T, properties | {"bp_position": positions.position})


def write_pgen(path, calls, positions):
    with pgenlib.PgenWriter(bytes(path), calls.shape[1], variant_ct=len(calls)) as writer:
        writer.append_biallelic_batch(np.ascontiguousarray(calls.fillna(-9), np.int8))
    rows = (f"{row.chrom}\t{row.position}\t{row.Index}\tA\tG\n" for row in positions.itertuples())
    path.with_suffix(".pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + "".join(rows))
    path.with_suffix(".psam").write_text("\n".join(["#IID", *calls.columns]) + "\n")


def write_vcf(path, calls, positions, mode="wz"):
    text = VCF_HEADER + "\t".join(calls.columns) + "\n"
    cells = encode_calls(calls, ["0/0", "1|0", "1/1"], "./.").to_numpy()
    for row, genotypes in zip(positions.itertuples(), cells, strict=True):
        text += f"{row.chrom}\t{row.position}\t{row.Index}\tA\tG\t.\t.\t.\tGT\t"
        text += "\t".join(genotypes) + "\n"
    (plain := path.with_name("plain.vcf")).write_text(text)
    records = cyvcf2.VCF(str(plain))
    writer = cyvcf2.Writer(str(path), records, mode=mode)
    for record in records:
        writer.write_record(record)
    writer.close()


def write_vcz(path, calls, positions):
    counts = calls.to_numpy()[..., None]
    arrays = {
        "call_genotype": np.where(np.isnan(counts), -1, counts > [0, 1]).astype(np.int8),
        "variant_position": positions.position.to_numpy(),
        "variant_contig": positions.chrom.to_numpy() - 1,
        "contig_id": np.array([f"chr{number}" for number in positions.chrom.unique()], "T"),
        "variant_id": np.array(list(positions.index), "T"),
        "variant_allele": np.array([["A", "G"]] * len(calls), "T"),
        "sample_id": np.array(list(calls.columns), "T"),
    }
    group = zarr.open_group(path, mode="w")
    for name, values in arrays.items():
        group.create_array(name, data=values)


def write_traw(path, calls, positions):
    fields = {"CHR": positions.chrom, "SNP": calls.index, "(C)M": 0, "POS": positions.position}
    fields = pd.DataFrame(fields | {"COUNTED": "G", "ALT": "A"})
    table = pd.concat([fields, calls.add_prefix("0_")], axis=1)
    table.to_csv(path, sep="\t", index=False, na_rep="NA")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.bed", write_bed),
        ("x.pgen", write_pgen),
        ("x.vcf.gz", write_vcf),
        ("x.bcf", partial(write_vcf, mode="wb")),
        ("x.vcz", write_vcz),
        ("x.traw", write_traw),
    ],
)
def test_variant_files_give_the_pairs_of_the_table(cross, inputs, study, tmp_path, name, write):
    write(tmp_path / name, cross.genotype, cross.snp_positions)
    result = scan(**inputs | {"genotype": tmp_path / name, "snp_positions": None})
    pd.testing.assert_frame_equal(result.pairs(), study.scan.pairs())


@pytest.mark.slow
def test_geuvadis_gives_the_same_modules_in_every_format(shared):
    directory = shared / "data/geuvadis"
    expression = pd.read_csv(directory / "expression.bed.gz", sep="\t").iloc[::4]
    options = {"covariates": directory / "covariates.txt", "p_threshold": 1e-3, "test": False}
    first, *others = (
        eqtl(directory / f"genotype.{suffix}", expression, **options)
        for suffix in ("bed", "pgen", "vcf.gz")
    )
    assert len(first.scan.pairs()) > 100
    for other in others:
        pd.testing.assert_frame_equal(other.scan.pairs(), first.scan.pairs())
        pd.testing.assert_frame_equal(other.nodes["gene"], first.nodes["gene"])


def test_vcf_ploidy_alleles_and_dosages(tmp_path):
    records = [
        "1 5 . A G,T . . . GT 0/2 ./1 1 1/2",
        "1 6 rs2 A G . . . GT:DS 0/0/0/1:1 .:1 0:1 1|1:1",
        "1 7 rs3 A G . . . DS 0.25 . 2 0",
    ]
    text = VCF_HEADER + "\n".join(["a b c d", *records, ""]).replace(" ", "\t")
    (path := tmp_path / "x.vcf.gz").write_bytes(gzip.compress(text.encode()))
    calls = read_frame(path, "a")
    assert calls.index.tolist() == ["1:5:A:G:T", "rs2", "rs3"]
    expected = [[1, np.nan, 2, 2], [0.5, np.nan, 0, 2], [0.25, np.nan, 2, 0]]
    np.testing.assert_array_equal(calls, expected)


@pytest.mark.parametrize(("name", "mode"), [("x.vcf.gz", "wz"), ("x.bcf", "wb"), ("x.vcf", "w")])
@pytest.mark.parametrize("removed_bytes", [100, 2000])
def test_a_truncated_vcf_is_refused(cross, tmp_path, name, mode, removed_bytes):
    write_vcf(path := tmp_path / name, cross.genotype[:150], cross.snp_positions[:150], mode)
    path.write_bytes(path.read_bytes()[:-removed_bytes])
    with pytest.raises(InputError, match=name):
        read_genotypes(path, ScratchDirectory())


def test_pgen_counts_all_alternative_alleles(tmp_path):
    path = tmp_path / "x.pgen"
    with pgenlib.PgenWriter(bytes(path), 4, variant_ct=1, allele_ct_limit=3) as writer:
        writer.append_alleles(np.array([0, 2, 1, 2, 0, 0, -9, -9], np.int32), allele_ct=3)
    path.with_suffix(".pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t5\t.\tA\tG,T\n")
    path.with_suffix(".psam").write_text("#FID IID SEX\nf 1 1\nf 2 1\ng 1 2\ng 2 2\n")
    np.testing.assert_array_equal(read_frame(path, "g_1").loc["1:5:A:G:T"], [1, 2, 0, np.nan])


def test_bim_and_fam_as_plink_accepts_them(tmp_path):
    to_bed(path := tmp_path / "x.bed", np.ones((9, 4)))
    path.with_suffix(".bim").write_text("2 . 0 5 G A\n2  rs1 0 6 G A\n2 . 0 7 G A\n2 . 0 7 G A\n")
    path.with_suffix(".fam").write_text("".join(f"0 run#{i} 0 0 0 -9\n" for i in range(9)))
    names = read_frame(tmp_path / "x", "run#8").index.tolist()
    assert names == ["2:5:A:G", "rs1", "2:7:A:G", "2:7:A:G.2"]
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(InputError, match=r"x\.bed"):
        read_genotypes(path, ScratchDirectory())
    (tmp_path / "x.fam").unlink()
    with pytest.raises(InputError, match=r"x\.fam: no such file"):
        read_genotypes(path, ScratchDirectory())
    with pytest.raises(InputError, match="--make-pgen"):
        read_genotypes("calls.bgen", ScratchDirectory())


@pytest.mark.parametrize(("name", "delimiter"), [("x.raw", " "), ("x.raw", "\t"), ("x.csv", ",")])
def test_raw_sample_columns_are_not_snps(tmp_path, name, delimiter):
    text = (
        "FID IID PAT MAT SEX PHENOTYPE rs1_G rs1_HET 1_5_A_T_T(/A)\n"
        "1 11 0 0 1 -9 0 0 NA\n1 12 0 0 2 3.5 1 1 2\n"
    )
    (path := tmp_path / name).write_text(text.replace(" ", delimiter))
    expected = pd.DataFrame({"11": [0, np.nan], "12": [1.0, 2]}, ["rs1", "1_5_A_T"])
    pd.testing.assert_frame_equal(read_frame(path, "11"), expected)


def format_rqtl(calls):
    """Return R/qtl's cells: two phenotypes, the id, and rows of chromosomes and centimorgans."""
    header = [["weight", "sex", "id", *calls.index]]
    header += [["", "", "", *[value] * len(calls)] for value in ("X", "1.5")]
    return pd.DataFrame(header + [["2.5", "m", sample, *calls[sample]] for sample in calls])


@pytest.mark.parametrize(
    ("codes", "missing"),
    [
        ("A H B", "-"),
        ("A H B", "D"),
        ("B H D", "U"),
        ("AA AB BB", "NA"),
        ("CC CN NN", ""),
        ("A/A G/A G/G", "./."),
        ("0/0 0|1 1/1", "./."),
    ],
)
@pytest.mark.parametrize(
    "format_table",
    [
        lambda calls: calls.to_csv(),
        lambda calls: calls.T.rename_axis("id").to_csv(sep="\t"),
        lambda calls: format_rqtl(calls).to_csv(index=False, header=False),
        lambda calls: (
            format_rqtl(calls).iloc[:, [2, 0, 1, *range(3, 33)]].T.to_csv(index=False, header=False)
        ),
    ],
    ids=["samples in columns", "samples in rows", "csv of R/qtl", "csvr of R/qtl"],
)
def test_genotype_codes(cross, tmp_path, codes, missing, format_table):
    expected = cross.genotype.iloc[:30, :20].astype(float)
    expected.iloc[2, 3] = np.nan
    (path := tmp_path / "x.txt").write_text(
        format_table(encode_calls(expected, codes.split(), missing))
    )
    calls = read_frame(path, expected.columns[0])
    pd.testing.assert_frame_equal(calls, expected, check_names=False)


def test_nucleotide_calls_have_alleles_by_marker():
    calls = pd.DataFrame(
        [["AA", "AG", "GG", "NN"], ["T", "Y", "C", "T"]], ["rs1", "rs2"], list("wxyz")
    )
    np.testing.assert_array_equal(read_frame(calls, "w"), [[0, 1, 2, np.nan], [2, 1, 0, 2]])
    with pytest.raises(InputError, match="'AGG'"):
        read_frame(calls.replace("GG", "AGG"), "w")
    with pytest.raises(InputError, match="alleles are unknown"):
        read_frame(calls.replace("Y", "Q"), "w")


@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_table_in_any_order_uses_scratch(
    cross, inputs, study, tmp_path, monkeypatch, transposed
):
    monkeypatch.setattr("dmca.io.dense.MAX_IN_MEMORY_CELLS", 1000)
    monkeypatch.setattr("dmca.io.dense.BATCH_SIZE", 5000)
    monkeypatch.setattr("dmca.genomics.io.measurements._BLOCK_CELLS", 20_000)
    calls = cross.genotype.sample(frac=1, random_state=0)
    (calls.T if transposed else calls).to_csv(path := tmp_path / "calls.csv")
    result = scan(**inputs | {"genotype": path}, scratch=tmp_path)
    assert calls.size * 4 <= max(file.stat().st_size for file in tmp_path.glob("*/*"))
    pd.testing.assert_frame_equal(result.pairs(), study.scan.pairs())
