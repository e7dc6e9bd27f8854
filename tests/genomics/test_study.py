"""Modules, their test, and the commands."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dmca
from benchmarks.eqtl_yeast import Cross
from dmca.cli import main
from dmca.driver.context import FitContext
from dmca.genomics import analyse, eqtl, permutation, scan, simulate
from dmca.genomics.permutation import NullDistribution, sample_null_distribution
from dmca.metrics import nmi
from tests.cluster import start_client


def test_planted_modules_are_recovered_with_their_loci_signs_and_terms(cross, study):
    genes, truth = study.nodes["gene"].set_index("node"), cross.modules
    significant = study.associations[study.associations.significant]
    assert len(significant) == 4
    for row in significant.itertuples():
        members = truth[genes.cluster == row.cluster_b]
        module = members.module.mode()[0]
        planted = truth[truth.module == module]
        assert (members.module == module).sum() >= 0.85 * max(len(members), len(planted))
        assert (row.lead_snp, row.top_term) == (planted.snp.iloc[0], f"pathway {module}")
        chrom, position = cross.snp_positions.loc[row.lead_snp]
        start, end = map(int, row.locus.removeprefix(f"chr{chrom}:").split("-"))
        assert start <= position <= end
        assert row.share_up == pytest.approx((planted.sign > 0).mean(), abs=0.1)
    core = (genes.tier == "core") & (truth.module >= 0)
    assert core.sum() > 100 and (genes.sign[core] == truth.sign[core]).all()


def test_only_nodes_without_links_are_unassigned(study):
    for domain, nodes in study.nodes.items():
        assert ((nodes.n_links == 0) == (nodes.cluster == -1)).all()
        assert ((nodes.n_links == 0) == (nodes.tier == "unassigned")).all()
        assert (nodes.cluster == study.model.labels_[domain]).all()
    pairs = study.scan.pairs()
    best = pairs.loc[pairs.r.abs().groupby(pairs.gene).idxmax()]
    assert set(best.r) <= set(study.peaks.r)


def test_identical_snps_are_fitted_once_and_all_reported(cross, inputs, study):
    doubled = {
        name: pd.concat([inputs[name], inputs[name].add_suffix("b", axis=0)])
        for name in ("genotype", "snp_positions")
    }
    duplicated = eqtl(**inputs | doubled, test=False)
    np.testing.assert_array_equal(*duplicated.model.labels_["snp"].reshape(2, -1))
    assert len(duplicated.scan.pairs()) == 2 * len(study.scan.pairs())
    assert duplicated.associations.q_value.isna().all()
    assert_clone_reproduces(duplicated)


def assert_clone_reproduces(study):
    refitted = clone(study.model).fit(study.data)
    np.testing.assert_equal(dict(refitted.labels_), dict(study.model.labels_))
    table = refitted.associations()
    pd.testing.assert_frame_equal(table, study.associations[table.columns])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "options", [{"random_state": None}, {"solver": "multiplicative", "max_iter": 5}]
)
def test_parameters_describe_the_fit(study, options):
    template = dmca.MCA(memory="900MB", **options)
    parameters = template.get_params()
    result = analyse(study.scan, study.data, template, test=False)
    assert template.get_params() == parameters
    assert result.model.memory == "900MB"
    assert result.model.n_clusters == result.model.n_clusters_
    assert_clone_reproduces(result)


def test_the_smaller_memory_limit_applies(inputs):
    scanned = scan(**inputs, memory="900MB")
    model = analyse(scanned, scanned.network(), dmca.MCA(memory="3GB"), test=False).model
    assert model.memory < 900e6


def test_specified_init_is_kept(study):
    init = {p: np.minimum(labels, 1) for p, labels in study.model.labels_.items()}
    model = analyse(study.scan, study.data, dmca.MCA(init=init), test=False).model
    assert model.n_clusters_ == {"snp": 2, "gene": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"representatives": [0]}, "representatives is a list"),
        ({"representatives": {"gene": [0, 1]}}, "must hold 400 integers"),
        ({"representatives": {"gene": np.arange(400) - 1}}, "from 0 to 399"),
        ({"always_aligned": "genes"}, "always_aligned='genes'"),
    ],
)
def test_invalid_constraints_are_refused(study, options, message):
    with pytest.raises(dmca.InputError, match=message):
        dmca.MCA(**options).fit(study.data)


def test_q_values_of_the_wrong_shape_are_refused(study):
    with pytest.raises(dmca.InputError, match=r"q_values has the shapes .*\(1, 1\)"):
        study.model.record_test({("snp", "gene"): [[0.5]]}, 0.05, {})


def test_a_single_hotspot_is_an_association():
    cross = simulate(150, 100, 150, n_modules=1, heritability=0.5)
    study = eqtl(cross.genotype, cross.expression, p_threshold=1e-12, shuffles=20)
    assert_clone_reproduces(study)
    table = study.associations
    assert table.lead_snp[table.significant].tolist() == [cross.modules.snp.dropna().iloc[0]]


@pytest.mark.filterwarnings("ignore:The data hold only")
@pytest.mark.parametrize("n_clusters", [3, {"gene": 12}])
def test_specified_n_clusters_is_used(inputs, n_clusters):
    model = eqtl(**inputs, n_clusters=n_clusters, test=False).model
    assert model.n_clusters_["gene"] == (3 if n_clusters == 3 else 12)
    assert model.cluster_sizes_["gene"].all()


def test_shuffled_samples_give_no_significant_association(cross):
    for seed in range(2):
        names = np.random.default_rng(seed).permutation(cross.expression.columns)
        shuffled = eqtl(cross.genotype, cross.expression.set_axis(names, axis=1), shuffles=20)
        assert not shuffled.associations.significant.any()


def test_null_maxima_are_rarely_significant(study):
    arguments = study.scan.resources, study.scan.traits, study.scan.markers
    with FitContext(study.data.store) as context:
        maxima = sample_null_distribution(context, *arguments, 200, seed=1).maxima
    p_values = [NullDistribution(part).compute_p_values(maxima) for part in np.split(maxima, 10)]
    assert np.mean(np.array(p_values) <= 0.05) <= 0.05
    assert NullDistribution(maxima).compute_p_values(10 * maxima.max(axis=0, keepdims=True)) < 1e-3


def test_interrupted_permutations_resume(study, tmp_path, monkeypatch):
    calls, compute_block_maxima = [], permutation._compute_block_maxima

    def raise_on_third_call(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return compute_block_maxima(*arguments)

    monkeypatch.setattr(permutation, "_MULTIPLICATIONS_PER_STAGE", 5 * 300 * 400 * 150)
    monkeypatch.setattr(permutation, "_compute_block_maxima", raise_on_third_call)
    with pytest.raises(KeyboardInterrupt):
        analyse(study.scan, study.data, dmca.MCA(checkpoint=tmp_path), shuffles=20)
    resumed = analyse(study.scan, study.data, dmca.MCA(checkpoint=tmp_path), shuffles=20)
    assert len(calls) == 5
    np.testing.assert_array_equal(resumed.null_statistics, study.null_statistics)


@pytest.mark.slow
def test_a_cluster_and_a_small_budget_give_the_same_study(cross, inputs, study):
    with start_client():
        distributed = eqtl(**inputs, gene_sets=cross.gene_sets, shuffles=20, memory="900MB")
    pd.testing.assert_frame_equal(distributed.associations, study.associations)
    pd.testing.assert_frame_equal(distributed.nodes["snp"], study.nodes["snp"])


def test_commands(cross, inputs, study, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cross.save(".")
    arguments = [
        "eqtl",
        *(f"--{name.replace('_', '-')}={name}.tsv" for name in inputs),
        "--out=out",
    ]
    arguments += ["--gene-sets=gene_sets.gmt", "--shuffles=20"]
    assert main(arguments) == 0
    genes = dmca.read_tsv("out/clusters.gene.tsv")
    assert nmi(genes.cluster, study.model.labels_["gene"]) == pytest.approx(1)
    assert dmca.read_tsv("out/associations.tsv").significant.sum() == 4
    assert dmca.load("out/model.zarr").associations().significant.sum() == 4
    assert len(dmca.read_tsv("out/pairs.tsv")) == len(study.scan.pairs())
    assert main([*arguments, "--resume"]) == 0
    assert "already holds this result" in capsys.readouterr().err

    before = dmca.read_tsv("out/enrichment.tsv")
    (tmp_path / "mine.gmt").write_text("=odd\t\t" + "\t".join(genes.node[genes.cluster == 0]))
    assert main(["enrich", "out", "--domain=gene", "--gene-sets=mine.gmt"]) == 0
    assert main(["enrich", "out", "--domain=snp", "--gene-sets=gene_sets.gmt"]) == 0
    after = dmca.read_tsv("out/enrichment.tsv")
    assert after.term[after.source == "mine.gmt"].tolist() == ["=odd"]
    kept = after[after.source != "mine.gmt"].reset_index(drop=True)
    pd.testing.assert_frame_equal(kept, before, check_dtype=False)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert not {"init", "representatives"} & summary["parameters"]["given"].keys()
    assert summary["eqtl"]["samples"]["used"] == 150 and len(summary["enrichment"]) == 3
    assert main(["enrich", "out", "--domain=genes", "--gene-sets=mine.gmt"]) == 2
    assert main(["enrich", ".", "--domain=gene", "--gene-sets=mine.gmt"]) == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_published_method_fits_the_dense_matrices(study):
    data = study.scan.network(link="dense", gene_network="pearson")
    model = dmca.MCA.from_paper(5, max_iter=20)
    published = analyse(study.scan, data, model, shuffles=20)
    assert published.model.n_clusters_ == {"snp": 5, "gene": 5}
    assert (published.nodes["gene"].cluster >= 0).all()
    assert published.associations.significant.any()


@pytest.mark.slow
def test_yeast_hotspots(shared):
    yeast = Cross(shared / "data/yeast_eqtl")
    labels = eqtl(
        yeast.genotype, yeast.expression, gene_positions=yeast.genes, test=False
    ).model.labels_
    assert min(yeast.score_hotspots(labels["snp"], labels["gene"]).values()) > 0.3
