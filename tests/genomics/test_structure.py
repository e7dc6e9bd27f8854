"""Ancestry, relatedness and unequal variances."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.eqtl_structure import SCENARIOS, has_planted_module, simulate_study
from dmca import BudgetError, InputError
from dmca.cli import main
from dmca.driver.context import FitContext
from dmca.genomics import eqtl, scan
from dmca.genomics.permutation import (
    EVIDENCE_P_THRESHOLD,
    compute_evidence,
    sample_null_distribution,
)

POPULATIONS = SCENARIOS["Two populations, Fst 0.1"]


def count_pcs(genotype, expression, **options):
    return scan(genotype, expression[:3], **options).record["genotype_pcs"]


@pytest.mark.parametrize(
    ("name", "expected_pc_count"),
    [
        ("Two populations, Fst 0.1", 1),
        ("Two populations, Fst 0.02", 1),
        ("40 sibships of five", 39),
        ("Unequal variances, population declared", 0),
        ("Unequal variances, population not declared", 1),
    ],
)
@pytest.mark.slow_variants
def test_only_the_planted_module_is_significant(name, expected_pc_count):
    inputs, causal_snp = simulate_study(SCENARIOS[name], seed=0, planted=True)
    study = eqtl(**inputs, shuffles=20)
    assert study.record["genotype_pcs"] == expected_pc_count
    assert has_planted_module(study, causal_snp)
    assert set(study.associations.lead_snp[study.associations.significant]) == {causal_snp}


def test_uncorrected_ancestry_gives_false_modules():
    inputs, _ = simulate_study(POPULATIONS, seed=0, planted=False)
    study = eqtl(**inputs, genotype_pcs=0, shuffles=20)
    assert study.associations.significant.any()
    assert "genotype_pcs=0" in study.notes[0]


@pytest.mark.parametrize("declared", ["declared", "not declared"])
@pytest.mark.slow_variants
def test_null_distribution_keeps_unequal_variances(declared):
    """Permuting within populations is exact, so its maxima are draws under the null hypothesis."""
    inputs, _ = simulate_study(SCENARIOS[f"Unequal variances, population {declared}"], 0, False)
    inputs["expression"].iloc[:, :30] *= 2
    scanned = scan(**inputs, p_threshold=1e-3)
    traits, markers = scanned.traits, scanned.markers
    with FitContext(scanned.network().store) as context:
        null = sample_null_distribution(context, scanned.resources, traits, markers, 40, seed=0)
    generator, genotypes = np.random.default_rng(0), markers.read_genotypes(slice(None))
    design, maxima = traits.design, []
    for _ in range(40):
        order = np.r_[generator.permutation(30), 30 + generator.permutation(170)]
        scores = design.compute_scores(genotypes[:, order])
        hits = traits.find_hits(
            scores, markers.spans, design.compute_critical_r(EVIDENCE_P_THRESHOLD)
        )[0]
        maxima.append(compute_evidence(hits, len(scores), design).max(axis=0))
    assert np.sum(null.compute_p_values(np.array(maxima)) <= 0.05) <= 2


@pytest.mark.parametrize("layout", ["no positions", "one chromosome", "thinned"])
def test_ancestry_is_detected_in_any_layout(layout, monkeypatch):
    inputs, _ = simulate_study(POPULATIONS, seed=0, planted=False)
    if layout == "one chromosome":
        inputs["snp_positions"] = inputs["snp_positions"].assign(chrom=1, position=range(1, 1001))
    else:
        del inputs["snp_positions"]
    if layout == "thinned":
        monkeypatch.setattr("dmca.genomics.components.MAX_KINSHIP_MARKERS", 600)
        monkeypatch.setattr("dmca.genomics.components.MAX_LINKAGE_MARKERS", 300)
        monkeypatch.setattr("dmca.genomics.components._BLOCK_CELLS", 10_000)
    assert count_pcs(**inputs) == 1


def test_a_cross_is_not_corrected_in_any_layout(cross, study):
    first_chromosome = cross.genotype[cross.snp_positions.chrom == 1]
    assert study.record["genotype_pcs"] == 0
    assert count_pcs(cross.genotype.sample(frac=1, random_state=0), cross.expression) == 0
    assert count_pcs(first_chromosome, cross.expression) == 0
    assert count_pcs(cross.genotype[:1], cross.expression) == 0


def test_specified_pcs_equal_covariates_from_a_dense_svd():
    inputs, _ = simulate_study(POPULATIONS, seed=0, planted=False)
    genotype, expression = inputs["genotype"][:60], inputs["expression"][:20]
    genotype_pcs = np.linalg.svd(stats.zscore(genotype.to_numpy(), axis=1))[2][:2]
    residuals = stats.zscore(expression.to_numpy(), axis=1)
    residuals -= residuals @ genotype_pcs.T @ genotype_pcs
    expression_pcs = np.linalg.svd(stats.zscore(residuals, axis=1))[2][:3]
    covariates = pd.DataFrame(np.vstack([genotype_pcs, expression_pcs]).T, genotype.columns)
    options = {"genotype": genotype, "expression": expression, "p_threshold": 1, "maf": 0}
    expected = scan(**options, covariates=covariates.add_prefix("pc"), genotype_pcs=0)
    actual = scan(**options, genotype_pcs=2, expression_pcs=3)
    assert actual.record["degrees_of_freedom"] == 193
    pd.testing.assert_frame_equal(actual.pairs(), expected.pairs(), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genotype_pcs": -1}, "genotype_pcs=-1"),
        ({"genotype_pcs": "all"}, "genotype_pcs='all'"),
        ({"genotype_pcs": 145}, "genotype_pcs=145.*at most 138"),
        ({"expression_pcs": "auto"}, "expression_pcs='auto'"),
        ({"expression_pcs": 139}, "expression_pcs=139.*at most 138"),
    ],
)
def test_invalid_pc_counts_are_refused(inputs, options, message):
    with pytest.raises(InputError, match=message):
        scan(**inputs, **options)


def test_kinship_beyond_the_budget_is_refused():
    values = np.random.default_rng(0).integers(3, size=(4, 6000))
    table = pd.DataFrame(values).add_prefix("sample").add_prefix("row", axis=0)
    with pytest.raises(BudgetError, match="kinship of 6000 samples"):
        scan(table, table, memory="1GB")
    assert scan(table, table, memory="1GB", genotype_pcs=0).record["samples"]["used"] == 6000


def test_command_reports_the_correction(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    inputs, _ = simulate_study(POPULATIONS, seed=0, planted=True)
    for name in ("genotype", "expression"):
        inputs[name].to_csv(f"{name}.tsv", sep="\t")
    arguments = "eqtl --genotype genotype.tsv --expression expression.tsv --out out --no-test"
    assert main([*arguments.split(), "--genotype-pcs=auto", "--expression-pcs=1"]) == 0
    record = json.loads((tmp_path / "out/summary.json").read_text())["eqtl"]
    assert (record["genotype_pcs"], record["expression_pcs"]) == (1, 1)
    for text in (capsys.readouterr().err, (tmp_path / "out/report.html").read_text()):
        assert "corrected with 1 genotype principal component" in text
        assert "corrected with 1 expression principal component" in text


@pytest.mark.slow
def test_geuvadis_has_no_ancestry_modules(shared):
    directory = shared / "data/geuvadis"
    study = eqtl(directory / "genotype.bed", directory / "expression.bed.gz", shuffles=20)
    assert study.record["genotype_pcs"] == 2
    assert study.associations.significant.sum() <= 1
