"""The link and the networks, against regressions and correlations computed pair by pair."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from scipy import stats

from dmca import BudgetError, DataWarning, InputError
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.driver.context import FitContext
from dmca.genomics import scan


def read_dense(data, p, q):
    with FitContext(data.store) as context:
        identity = Factor(q, np.eye(data.sizes[q], dtype=np.float32))
        return context.multiply(p, MatrixOperator(data.store.matrices[p, q]) @ identity).to_numpy()


def compute_correlations(first, second):
    filled = [table.T.fillna(table.mean(axis=1)).T for table in (first, second)]
    return np.corrcoef(*filled)[: len(first), len(first) :]


def test_statistics_equal_least_squares(cross, inputs, monkeypatch):
    monkeypatch.setattr("dmca.genomics.pairs._GENE_BLOCK_SIZE", 7)
    subset = {"genotype": cross.genotype[:40], "expression": cross.expression[:20]}
    pairs = scan(**inputs | subset, p_threshold=1, cis_window=0).pairs()
    assert len(pairs) == 800
    covariates = np.column_stack(
        [cross.covariates.batch == "B", cross.covariates.age, np.ones(150)]
    )
    for snp, gene, beta, t, p_value, _ in pairs[::37].itertuples(index=False):
        calls = cross.genotype.loc[snp]
        X = np.column_stack([calls.fillna(calls.mean()), covariates])
        coefficients, (residual,), *_ = np.linalg.lstsq(X, cross.expression.loc[gene])
        expected_t = coefficients[0] / np.sqrt(residual / 146 * np.linalg.inv(X.T @ X)[0, 0])
        expected = coefficients[0], expected_t, 2 * stats.t.sf(abs(expected_t), 146)
        assert (beta, t, p_value) == pytest.approx(expected, rel=1e-9)


@pytest.mark.skipif(not shutil.which("plink2"), reason="PLINK 2 is not installed")
def test_statistics_equal_plink_to_its_printed_precision(cross, tmp_path):
    calls, genes = cross.genotype.fillna(1), cross.expression.index[cross.modules.module >= 0][:3]
    ids = {"fid": calls.columns, "iid": calls.columns, "sid": calls.index}
    to_bed(
        tmp_path / "x.bed", calls.to_numpy(copy=True).T, ids | {"chromosome": ["1"] * len(calls)}
    )
    for name, table in ("genes", cross.expression.loc[genes].T), ("covariates", cross.covariates):
        named = table.set_axis(
            pd.MultiIndex.from_arrays([calls.columns] * 2, names=["#FID", "IID"])
        )
        named.to_csv(tmp_path / name, sep="\t")
    options = "--bfile x --pheno genes --covar covariates --glm hide-covar omit-ref --threads 1"
    subprocess.run(["plink2", *options.split(), "--memory", "1000"], cwd=tmp_path, check=True)
    options = {"covariates": tmp_path / "covariates", "p_threshold": 1}
    pairs = scan(tmp_path / "x.bed", cross.expression.loc[genes], **options).pairs()
    for gene in genes:
        expected = pd.read_csv(tmp_path / f"plink2.{gene}.glm.linear", sep="\t", index_col="ID")
        actual = (
            pairs[pairs.gene == gene].set_index("snp").loc[expected.index, ["beta", "t", "p_value"]]
        )
        np.testing.assert_allclose(actual, expected[["BETA", "T_STAT", "P"]], rtol=5.1e-6)


def test_link_is_r2_of_significant_trans_pairs(cross, inputs):
    scanned = scan(**inputs | {"covariates": None}, p_threshold=1e-3, cis_window=50_000)
    r = compute_correlations(cross.genotype, cross.expression)
    passes = stats.beta.sf(r**2, 0.5, 74) < 1e-3
    snps, genes = cross.snp_positions.to_numpy(), cross.gene_positions.to_numpy().T
    gap = np.maximum(genes[1] - snps[:, 1:], snps[:, 1:] - genes[2])
    cis = (snps[:, :1] == genes[0]) & (gap <= 50_000)
    assert scanned.record["pairs"]["linked"] == (passes & ~cis).sum()
    assert (passes & cis).any()
    link = read_dense(scanned.network(), "snp", "gene")
    np.testing.assert_allclose(link, r**2 * (passes & ~cis), atol=1e-6)
    paper = scanned.network(link="dense", gene_network="pearson")
    np.testing.assert_allclose(read_dense(paper, "snp", "gene"), r**2 * ~cis, atol=1e-5)
    pearson = np.abs(np.corrcoef(cross.expression)) - np.eye(400)
    np.testing.assert_allclose(read_dense(paper, "gene", "gene"), pearson, atol=1e-5)


def test_networks_join_linked_nodes_by_highest_correlation(cross, inputs, monkeypatch):
    monkeypatch.setattr("dmca.genomics.networks._LD_WINDOW", 40)
    monkeypatch.setattr("dmca.genomics.networks._BLOCK_CELLS", 2000)
    data = scan(**inputs | {"covariates": None}).network()
    link, chrom = read_dense(data, "snp", "gene"), cross.snp_positions.chrom.to_numpy()
    snps, genes = link.any(axis=1), link.any(axis=0)
    r2 = compute_correlations(cross.genotype, cross.genotype) ** 2 - np.eye(300)
    ld = r2 * (r2 > 0.2) * (chrom[:, None] == chrom) * np.outer(snps, snps)
    np.testing.assert_allclose(read_dense(data, "snp", "snp"), ld, atol=1e-5)
    r = (np.corrcoef(cross.expression) - np.eye(400)) * np.outer(genes, genes)
    best = r * (r >= np.sort(r, axis=1)[:, [-10]])
    np.testing.assert_allclose(
        read_dense(data, "gene", "gene"), np.maximum(best, best.T), atol=1e-5
    )


def test_order_and_orientation_of_the_inputs_do_not_affect_pairs(cross, inputs, study):
    reordered = {
        "genotype": cross.genotype.sample(frac=1, random_state=0).T,
        "expression": cross.expression.sample(frac=1, axis=1, random_state=1),
        "covariates": cross.covariates[::-1].T,
        "snp_positions": cross.snp_positions.assign(chrom=lambda t: "chr" + t.chrom.astype(str)),
    }
    pd.testing.assert_frame_equal(scan(**inputs | reordered).pairs(), study.scan.pairs())


def test_unmatched_samples_are_reported(cross, inputs):
    changed = {
        "genotype": cross.genotype.iloc[:, 1:],
        "expression": cross.expression.drop(columns="sample001"),
        "covariates": cross.covariates.drop(index="sample002"),
    }
    with pytest.warns(DataWarning, match="147 samples are used.*'sample001'"):
        record = scan(**inputs | changed).record
    assert record["samples"]["left_out"] == {
        "no genotypes": ["sample000"],
        "no expression": ["sample001"],
        "a missing covariate": ["sample002"],
    }


@pytest.mark.parametrize(("low", "high"), [(0, 2), (1, 2), (-1, 1), (0, 4)])
def test_rare_and_missing_snps_are_dropped_in_any_coding(cross, low, high):
    calls = cross.genotype[:20].copy()
    calls.iloc[0] = np.r_[[2] * 7, [0] * 143]
    calls.iloc[1] = np.r_[[0] * 8, [2] * 142]
    calls.iloc[2, 70:] = np.nan
    calls.iloc[3] = calls.iloc[4]
    coded = (low + calls / 2 * (high - low)).fillna(-9)
    counts = scan(coded, cross.expression, missing=-9).record["snps"]
    assert (counts["rare"], counts["mostly_missing"], counts["distinct"]) == (1, 1, 17)


def test_log_cpm_and_rank_transforms(cross):
    def compute_r(expression, **options):
        return scan(cross.genotype[:9], expression[:30], p_threshold=1, **options).pairs().r

    counts = np.rint(2**cross.expression)[:30]
    np.testing.assert_allclose(
        compute_r(counts), compute_r(np.log2(1 + 1e6 * counts / counts.sum())), atol=1e-9
    )
    ranked = [
        compute_r(table, normalize="rank") for table in (cross.expression, 2**cross.expression)
    ]
    np.testing.assert_allclose(*ranked)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("genotype", lambda t: t.fillna(-1), "--missing=-1"),
        ("genotype", lambda t: t * 0, "no SNP has a minor allele frequency"),
        ("expression", lambda t: t.add_prefix("rna_"), "No sample is named alike.*rna_sample000"),
        ("expression", lambda t: t.iloc[:, :9], "9 samples are too few"),
        ("expression", lambda t: t.where(t < 12, np.inf), "is inf in 'sample"),
        ("expression", lambda t: t.rename(index={"gene001": "gene000"}), "repeats 'gene000'"),
        ("covariates", lambda t: t.assign(age=["4o", *t.age[1:]]), "'age' contains '4o'"),
        ("covariates", lambda t: t.add_prefix("x", axis=0), "names none of the samples"),
        ("gene_positions", lambda t: t.assign(chrom="NC_1"), "no chromosome is shared"),
        ("snp_positions", lambda t: t.add_prefix("rs", axis=0), "locates 0 of the 300 SNPs"),
    ],
)
def test_invalid_input_raises_a_specific_error(inputs, name, change, message):
    with pytest.raises(InputError, match=message):
        scan(**inputs | {name: change(inputs[name])})


def test_unsatisfiable_options_are_rejected(cross, inputs):
    with pytest.raises(BudgetError, match="at least"):
        scan(**inputs, memory="100MB")
    with pytest.raises(InputError, match="needs --snp-positions"):
        scan(cross.genotype, cross.expression, cis_window=1000)
    with pytest.raises(InputError, match="nothing to cluster"):
        scan(**inputs, p_threshold=1e-99).network()
