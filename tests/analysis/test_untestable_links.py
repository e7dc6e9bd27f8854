"""A link of test statistics gets effect sizes, and no q-values."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dmca
from dmca.cli import main
from dmca.datasets import planted
from dmca.errors import DataWarning
from dmca.estimators.summary import format_headline, format_summary_lines


@pytest.fixture
def results_path(tmp_path):
    """MatrixEQTL results for the strongest correlations among 12 samples of noise."""
    rng = np.random.default_rng(0)
    tests = stats.pearsonr(rng.normal(size=(150, 1, 12)), rng.normal(size=(1, 100, 12)), axis=-1)
    snps, genes = np.nonzero(tests.pvalue < 0.1)
    table = pd.DataFrame({"SNP": snps, "gene": genes}).astype(str).radd(["rs", "g"])
    table["p-value"] = tests.pvalue[snps, genes]
    table.to_csv(tmp_path / "results.tsv", sep="\t", index=False)
    return str(tmp_path / "results.tsv")


def test_other_links_are_still_tested(results_path, tmp_path):
    link = planted((100, 90), 3, noise=0.2).links["row", "column"]
    counts = pd.DataFrame(link.toarray(), [f"g{i}" for i in range(100)]).add_prefix("t")
    data = dmca.MultiNetwork({("snp", "gene"): results_path, ("gene", "term"): counts})
    model = dmca.MCA(3).fit(data)
    with pytest.warns(DataWarning, match="snp-gene holds test statistics.*dmca eqtl"):
        table = model.test_associations(data)
    untested, tested = (table[table.domain_a == domain] for domain in ("snp", "gene"))
    assert untested.fold.min() > 1
    assert untested.q_value.isna().all()
    assert not untested.significant.any()
    assert tested.q_value.notna().all()
    assert tested.significant.any()
    model.save(tmp_path / "model.zarr")
    loaded = dmca.load(tmp_path / "model.zarr")
    assert f"{len(untested)} without a test" in format_headline(loaded)
    assert "dmca eqtl" in format_summary_lines(loaded)[-1]


def test_a_fit_of_an_imported_store_reports_the_reason(results_path, tmp_path, capsys):
    store, output_directory = str(tmp_path / "store.zarr"), tmp_path / "result"
    assert not main(["import", store, "--link", "snp", "gene", results_path])
    assert not main(["fit", store, "-k", "4", "--out", str(output_directory)])
    output = capsys.readouterr()
    assert output.err.count("dmca eqtl") == 1
    assert ", untested" in output.out
    table = pd.read_csv(output_directory / "associations.tsv", sep="\t")
    assert table.q_value.isna().all()
    assert table.significant.tolist() == [False] * len(table) != []
    summary = json.loads((output_directory / "summary.json").read_text())
    assert "dmca eqtl" in summary["test"]["warnings"][0]
    page = (output_directory / "report.html").read_text()
    assert "test statistics allow no test" in page
    assert "dmca eqtl" in page
