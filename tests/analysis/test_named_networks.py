"""Several named networks on one domain: import, weights, all solvers, prediction and the test."""

import json
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import dmca
from dmca.analysis.network_sums import sum_networks
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.cli import main
from dmca.clustering.preprocessing import ScaleTransform
from dmca.clustering.signs import PositivePart
from dmca.driver.context import FitContext
from dmca.metrics import nmi
from dmca.storage.container import read_format_version
from tests.cluster import start_client

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
LINK, GENES, SAMPLES = ("gene", "sample"), np.arange(600) % 4, np.arange(240) % 4


def draw_link(rows, columns, degree, signal, seed=0):
    """Return a binary matrix in which the fraction `signal` of the edges follows the labels."""
    is_inside = rows[:, None] == columns
    rates = degree / len(columns) * (1 - signal + signal * is_inside / is_inside.mean())
    return sparse.csr_array(np.random.default_rng(seed).random(rates.shape) < rates, dtype=float)


def draw_network(labels, degree, signal, seed=1):
    upper = sparse.triu(draw_link(labels, labels, degree, signal, seed), 1)
    return sparse.csr_array(upper + upper.T)


WEAK_LINK = draw_link(GENES, SAMPLES, 10, 0.4)
# The first two each separate one half of the clusters from the other.
NETWORKS = {
    "ppi": draw_network(GENES % 2, 12, 0.8),
    "coexpression": draw_network(GENES // 2, 150, 0.8, seed=2).toarray(),
    "noise": draw_network(GENES, 30, 0, seed=3),
    "unrelated": draw_network(np.arange(600) // 150, 30, 0.9, seed=4),
}


def build_data(*names, link=WEAK_LINK, **options):
    networks = {name: NETWORKS[name] for name in names or NETWORKS}
    return dmca.MultiNetwork(None if link is None else {LINK: link}, {"gene": networks}, **options)


def get_weights(model):
    return {name: row["weight"] for name, row in model.chosen_["networks"]["gene"].items()}


@pytest.fixture(scope="module")
def data():
    return build_data()


@pytest.fixture(scope="module")
def model(data):
    return dmca.MCA(4).fit(data)


def test_sum_equals_dense_sum_of_sparse_and_dense_terms(tiling):
    rng = np.random.default_rng(0)
    signed, counts = rng.normal(size=(30, 30)), draw_network(np.arange(30) % 2, 5, 0.5)
    signed, H = signed + signed.T, rng.random((30, 3))
    store = dmca.MultiNetwork(networks={"p": {"a": signed, "b": counts, "c": counts}}).store
    terms = {"a": (PositivePart(), ScaleTransform(4)), "b": (ScaleTransform(0.5),)}
    expected = signed.clip(0) / 4 + 2 * counts
    with FitContext(store) as context:
        [matrix] = sum_networks(context, {"p": terms}).store.matrices.values()
        product = context.multiply("p", MatrixOperator(matrix) @ Factor("p", H))
        np.testing.assert_allclose(product.to_numpy(), expected @ H, 1e-5)
        np.testing.assert_allclose(matrix.degrees["p"], expected.sum(axis=1), 1e-5)


def test_complementary_networks_count_and_the_others_get_zero_weight(model):
    rows = model.chosen_["networks"]["gene"]
    assert rows["noise"]["weight"] == rows["unrelated"]["weight"] == 0
    assert 0.25 < rows["ppi"]["share"] < 0.75
    assert nmi(GENES, model.labels_["gene"]) > 0.9
    assert "noise, unrelated" in " ".join(model.notes_)


def test_networks_are_weighted_without_a_link():
    model = dmca.MCA(4).fit(build_data("ppi", "coexpression", "noise", link=None))
    assert get_weights(model)["noise"] == 0
    assert nmi(GENES, model.labels_["gene"]) > 0.9


def test_signed_networks_are_weighted_against_a_real_valued_link():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(600, 240)) + 0.3 * (GENES[:, None] == SAMPLES) + 8
    profiles = rng.normal(size=(600, 40)) + (GENES[:, None] == np.arange(40) % 4)
    networks = {"coexpression": np.corrcoef(profiles), "unrelated": NETWORKS["unrelated"]}
    model = dmca.MCA(4).fit(dmca.MultiNetwork({LINK[::-1]: table.T}, {"gene": networks}))
    assert get_weights(model)["unrelated"] == 0 < get_weights(model)["coexpression"]
    assert nmi(GENES, model.labels_["gene"]) > 0.8
    rows = networks["coexpression"][:50]
    labels = model.predict("gene", {"gene": {"coexpression": rows}})
    assert np.mean(labels == model.labels_["gene"][:50]) > 0.8
    lazy_labels = model.predict("gene", {"gene": {"coexpression": da.from_array(rows)}})
    np.testing.assert_array_equal(lazy_labels, labels)


def test_one_named_network_gives_the_labels_of_an_unnamed_one():
    unnamed = dmca.MultiNetwork({LINK: WEAK_LINK}, {"gene": NETWORKS["ppi"]})
    labels = [dmca.MCA(4).fit(each).labels_["gene"] for each in (unnamed, build_data("ppi"))]
    np.testing.assert_array_equal(*labels)


@pytest.mark.parametrize("estimator", [dmca.MCA(4, solver="multiplicative"), dmca.FNMTF(4)])
def test_other_solvers_use_the_weighted_sum(data, estimator):
    assert nmi(GENES, estimator.fit(data).labels_["gene"]) > 0.8
    assert get_weights(estimator)["unrelated"] == 0


def test_alpha_by_name_is_the_coefficient_of_each_network_in_the_published_rule():
    alpha = {"ppi": 3.0, "coexpression": 0.5, "noise": 0.0}
    summed = sum(weight * NETWORKS[name] for name, weight in alpha.items())
    named, expected = (
        dmca.MCA.from_paper(4, alpha={"gene": weights}, max_iter=5).fit(data)
        for weights, data in [
            (alpha, build_data(*alpha)),
            (1, dmca.MultiNetwork({LINK: WEAK_LINK}, {"gene": summed})),
        ]
    )
    assert get_weights(named) == alpha
    np.testing.assert_allclose(named.memberships_["gene"], expected.memberships_["gene"], 1e-6)


def test_alpha_excludes_a_network_or_weights_the_sum():
    data = build_data("ppi", "coexpression")
    weights = get_weights(dmca.MCA(4, alpha={"gene": {"ppi": 0}}).fit(data))
    assert weights["ppi"] == 0 < weights["coexpression"]
    assert max(get_weights(dmca.MCA(4, alpha=2).fit(data)).values()) == 2
    assert get_weights(dmca.FNMTF(4, alpha={"gene": {"ppi": 0}}).fit(data))["ppi"] == 0
    with pytest.raises(dmca.InputError, match=r"'pip'.*'ppi', 'coexpression'"):
        dmca.MCA(4, alpha={"gene": {"pip": 1}}).fit(data)


@pytest.mark.parametrize("convert", [sparse.csr_array, da.from_array])
def test_saved_model_predicts_from_named_networks(model, tmp_path, convert):
    model.save(tmp_path / "model")
    loaded = dmca.load(tmp_path / "model")
    rows = {name: convert(sparse.csr_array(A)[:200].toarray()) for name, A in NETWORKS.items()}
    labels = np.asarray(loaded.predict("gene", {"sample": WEAK_LINK[:200], "gene": rows}))
    assert np.mean(labels == model.labels_["gene"][:200]) > 0.97
    assert loaded.chosen_["networks"] == model.chosen_["networks"]
    assert set(np.asarray(loaded.predict("gene", {"gene": {"noise": rows["noise"]}}))) == {-1}
    for invalid in rows["ppi"], {"pip": rows["ppi"]}:
        with pytest.raises(dmca.InputError, match="'ppi', 'coexpression'"):
            loaded.predict("gene", {"gene": invalid})


def test_stored_networks_give_the_same_weights_and_labels(data, model, tmp_path):
    data.save(tmp_path / "store")
    stored = pickle.loads(pickle.dumps(dmca.MultiNetwork.open(tmp_path / "store")))
    assert read_format_version(tmp_path / "store") == 2
    assert "network coexpression of gene" in repr(stored)
    refitted = dmca.MCA(4, n_jobs=1).fit(stored)
    assert get_weights(refitted) == get_weights(model)
    np.testing.assert_array_equal(refitted.labels_["gene"], model.labels_["gene"])


@pytest.mark.slow
def test_workers_sum_networks_that_are_in_memory():
    data = pickle.loads(pickle.dumps(build_data("ppi", "coexpression", link=None)))
    model = dmca.MCA.from_paper(4, alpha={"gene": {"ppi": 1, "coexpression": 0.1}}, max_iter=1)
    expected = model.fit(data).memberships_["gene"].compute()
    with start_client(n_workers=1):
        np.testing.assert_array_equal(model.fit(data).memberships_["gene"], expected)


def test_checkpoint_restores_the_terms_of_the_sum(tmp_path):
    data = build_data("ppi", "coexpression")
    first, second = (dmca.MCA(4, checkpoint=tmp_path).fit(data) for _ in range(2))
    assert second.usage_["passes"] == 0
    assert second.solution_.network_terms == first.solution_.network_terms


@pytest.mark.filterwarnings("ignore::dmca.errors.DataWarning")
def test_only_the_network_computed_from_the_link_is_left_out_of_the_test():
    link = np.random.default_rng(0).poisson(0.3, (300, 200)).astype(float)
    networks = {"knn": kneighbors_graph(link, 10), "ppi": NETWORKS["ppi"][:300, :300]}
    data = dmca.MultiNetwork({LINK: link}, {"gene": networks})
    model = dmca.MCA(3).fit(data)
    assert not model.test_associations(data)["significant"].any()
    [note] = model.tests_["method"]["notes"]
    assert "leaves out the network knn of gene" in note


@pytest.mark.parametrize(
    ("networks", "message"),
    [
        ({}, "0 named networks"),
        ({f"n{index}": np.eye(3) for index in range(33)}, "33 named networks"),
        ({"a/b": np.eye(3)}, "cannot name a network"),
        ({"a": np.eye(3), "b": np.zeros((3, 3))}, "network b of gene"),
    ],
)
def test_invalid_named_networks_are_rejected(networks, message):
    with pytest.raises(dmca.InputError, match=message):
        dmca.MultiNetwork(networks={"gene": networks})


def test_command_line_aligns_named_networks_by_node_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ["fit", "-k", "4", "--no-test"]
    for name in "ppi", "coexpression":
        edges = pd.DataFrame(np.transpose(NETWORKS[name].nonzero()), columns=["source", "target"])
        edges.sample(frac=1, random_state=0).map("g{}".format).to_csv(f"{name}.csv", index=False)
        arguments += ["--network", "gene", f"{name}.csv", f"name={name}"]
    assert main([*arguments, "--out", "out"]) == 0
    table = pd.read_csv("out/clusters.gene.tsv", sep="\t")
    assert nmi(GENES[table["node"].str[1:].astype(int)], table["cluster"]) > 0.9
    chosen = json.loads((tmp_path / "out/summary.json").read_text())["parameters"]["chosen"]
    assert list(chosen["networks"]["gene"]) == ["ppi", "coexpression"]
    assert "shares of the total weight" in (tmp_path / "out/report.html").read_text()
    assert main([*arguments[:-1], "--out", "other"]) != 0
    assert "name=" in capsys.readouterr().err


def test_plot_draws_the_weighted_sum(model, data):
    assert dmca.plot.link(model, data, ("gene", "gene")).get_ylabel().startswith("gene")
