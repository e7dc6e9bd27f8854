import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import dmca
from benchmarks.real_data import load_set
from dmca import FNMTF
from dmca.datasets import bipartite_modules, planted
from dmca.metrics import nmi

LINK = ("row", "column")


@pytest.fixture(params=["in memory", "in batches"])
def refinement_mode(request, monkeypatch):
    """Refine a small link in batches too, like a large one."""
    if request.param == "in batches":
        monkeypatch.setattr("dmca.solvers.fnmtf.contraction.MAX_IN_MEMORY_ENTRIES", 1000)


def compute_modularity(X, rows, columns):
    X = X.toarray() if sparse.issparse(X) else X
    residuals = X / X.sum() - np.outer(X.sum(axis=1), X.sum(axis=0)) / X.sum() ** 2
    return residuals[rows[:, None] == columns].sum()


def build_neighbor_graph(X, count):
    unit_rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    cosines = unit_rows @ unit_rows.T - 2 * np.eye(len(X))
    A = np.zeros_like(cosines)
    np.put_along_axis(A, np.argsort(-cosines, axis=1)[:, :count], 1, axis=1)
    return np.maximum(A, A.T)


def fit_dense_reference(X, graphs, initial_labels, alpha):
    """The published algorithm on dense matrices: labels, and the objective after each round."""

    def compute_factor(A, k):
        values, vectors = np.linalg.eigh(A / np.sqrt(np.outer(A.sum(axis=1), A.sum(axis=1))))
        return vectors[:, -k:] * np.sqrt(values[-k:])

    def rotate_factor(B, F):
        U, _, Vt = np.linalg.svd(B.T @ F)
        return B @ U @ Vt

    def assign_rows(X, profiles, BQ):
        costs = ((X[:, None] - profiles) ** 2).sum(axis=2) - 2 * alpha * BQ
        return np.eye(len(profiles))[costs.argmin(axis=1)]

    F, G = (np.eye(labels.max() + 1)[labels] for labels in initial_labels)
    Bf, Bg = compute_factor(graphs[0], F.shape[1]), compute_factor(graphs[1], G.shape[1])
    objectives = []
    while len(objectives) < 2 or objectives[-1] != objectives[-2]:
        S = np.linalg.inv(F.T @ F) @ F.T @ X @ G @ np.linalg.inv(G.T @ G)
        BQf, BQg = rotate_factor(Bf, F), rotate_factor(Bg, G)
        graph_terms = np.sum((F - BQf) ** 2) + np.sum((G - BQg) ** 2)
        objectives.append(np.sum((X - F @ S @ G.T) ** 2) + alpha * graph_terms)
        F = assign_rows(X, S @ G.T, BQf)
        G = assign_rows(X.T, S.T @ F.T, BQg)
    return F.argmax(axis=1), G.argmax(axis=1), objectives[1:]


@pytest.mark.parametrize(
    ("alpha", "is_transposed", "has_network"),
    [(0.1, False, False), (5, True, False), (1, False, True)],
)
@pytest.mark.slow_variants
def test_from_paper_matches_the_dense_reference(tiling, alpha, is_transposed, has_network):
    generator = np.random.default_rng(1)
    X = bipartite_modules(0.9, 0.4).links[LINK].toarray() * generator.uniform(0.5, 1.5, (60, 40))
    X = X.T if is_transposed else X
    graphs = [build_neighbor_graph(X, 6), build_neighbor_graph(X.T, 6)]
    if has_network:
        graphs[0] = build_neighbor_graph(generator.random((len(X), 3)), 4)
    initial_labels = [generator.permutation(n) % k for n, k in zip(X.shape, (4, 3), strict=True)]
    rows, columns, objectives = fit_dense_reference(X, graphs, initial_labels, alpha)
    link = X if has_network else sparse.csr_array(X)
    data = dmca.MultiNetwork({LINK: link}, {"row": graphs[0]} if has_network else {})
    model = FNMTF.from_paper((4, 3), alpha=alpha, n_neighbors=6, init=initial_labels).fit(data)
    assert nmi(rows, model.row_labels_) == pytest.approx(1)
    assert nmi(columns, model.column_labels_) == pytest.approx(1)
    np.testing.assert_allclose([entry["objective"] for entry in model.history_], objectives, 1e-7)


@pytest.mark.parametrize(
    "create_estimator", [FNMTF.from_paper, lambda k, **options: FNMTF(k, refine=False, **options)]
)
@pytest.mark.parametrize("alpha", [0.1, 100])
@pytest.mark.slow
def test_objective_is_monotone_and_no_cluster_becomes_empty(create_estimator, alpha):
    initial_labels = np.arange(60) % 25, np.arange(40) % 25
    model = create_estimator(25, alpha=alpha, tol=0, init=initial_labels).fit(
        bipartite_modules(0.9, 0.2).build()
    )
    objectives = [entry["objective"] for entry in model.history_]
    assert len(objectives) > 1
    assert np.diff(objectives).max() <= 1e-6 * abs(objectives[0])
    assert all(sizes.all() and len(sizes) == 25 for sizes in model.cluster_sizes_.values())


@pytest.mark.parametrize("k", ["auto", 6])
@pytest.mark.slow_variants
def test_planted_communities_are_recovered_with_matched_labels(refinement_mode, k):
    truth = planted((500, 300), 6, degree=20, noise=0.4, imbalance=3)
    model = FNMTF(k).fit(truth.build())
    labels = np.concatenate([model.row_labels_, model.column_labels_])
    assert nmi(np.concatenate(list(truth.labels.values())), labels) > 0.95
    assert model.n_clusters_ == {"row": 6, "column": 6}
    assert (np.diff(np.bincount(labels)) <= 0).all()
    expected = compute_modularity(truth.links[LINK], model.row_labels_, model.column_labels_)
    assert model.modularity_ == pytest.approx(expected)


@pytest.mark.slow
def test_refinement_reaches_the_global_optimum(tiling):
    generator = np.random.default_rng(3)
    X = (
        generator.random((9, 5)) * (generator.random((9, 5)) < 0.5)
        + np.eye(9, 5)
        + np.eye(9, 5, -4)
    )
    residuals = X / X.sum() - np.outer(X.sum(axis=1), X.sum(axis=0)) / X.sum() ** 2
    best = max(
        (residuals @ np.eye(5)[list(columns)]).max(axis=1).sum()
        for columns in product(range(5), repeat=5)
    )
    assert FNMTF().fit(X).modularity_ == pytest.approx(best)


@pytest.mark.slow
def test_each_of_many_components_is_a_community(refinement_mode):
    X = sparse.block_diag([sparse.coo_array(np.ones((3, 2)))] * 400, format="csr")
    model = FNMTF().fit(X)
    np.testing.assert_array_equal(model.row_labels_, np.arange(1200) // 3)
    np.testing.assert_array_equal(model.column_labels_, np.arange(800) // 2)


@pytest.mark.slow
def test_small_components_are_separated_from_dense_communities(refinement_mode):
    dense = bipartite_modules(0.9, 0.05, n_modules=4, module_shape=(24, 16))
    model = FNMTF().fit(sparse.block_diag([dense.links[LINK], sparse.eye_array(100)]))
    assert nmi(np.r_[dense.labels["row"], 4 + np.arange(100)], model.row_labels_) > 0.9999


@pytest.mark.slow
def test_communities_beyond_the_limit_are_merged(monkeypatch):
    monkeypatch.setattr("dmca.solvers.fnmtf.leiden.MAX_COMMUNITIES", 8)
    with pytest.warns(dmca.DataWarning, match="lowest degrees were merged"):
        model = FNMTF().fit(np.diag(np.arange(30.0, 10, -1)))
    assert model.n_clusters_["row"] == 8
    assert (model.cluster_sizes_["row"][model.row_labels_[:4]] == 1).all()


@pytest.mark.slow_variants
def test_an_informative_network_raises_nmi_and_an_unrelated_one_does_not_lower_it(refinement_mode):
    noise = {LINK: 0.6, "row": 0.1}
    truth = planted((600, 200), 4, networks=["row"], degree={LINK: 10, "row": 4}, noise=noise)
    order = np.random.default_rng(0).permutation(600)
    informative, unrelated, baseline = (
        FNMTF(4).fit(dmca.MultiNetwork(truth.links, networks))
        for networks in (truth.networks, {"row": truth.networks["row"][order][:, order]}, {})
    )
    scores = [
        nmi(truth.labels["row"], model.row_labels_) for model in (informative, unrelated, baseline)
    ]
    assert scores[0] > scores[2] + 0.2
    assert scores[1] > scores[2] - 0.02
    assert unrelated.chosen_["alpha"]["row"] < 0.05 < 0.5 < informative.chosen_["alpha"]["row"]


def test_axes_may_have_different_cluster_counts():
    truth = planted((400, 300), {"row": 3, "column": 5}, noise=0.2, degree=60)
    model = FNMTF((3, 5)).fit(truth.build())
    assert all(nmi(truth.labels[p], model.labels_[p]) > 0.9 for p in LINK)
    expected = compute_modularity(truth.links[LINK], model.row_labels_, model.column_labels_)
    assert model.modularity_ == pytest.approx(expected)
    assert expected > 0.2


@pytest.mark.parametrize("create_estimator", [FNMTF, FNMTF.from_paper])
@pytest.mark.parametrize(
    ("X", "k"),
    [
        (np.ones((1, 1)), 1),
        (np.ones((1, 5)), "auto"),
        (np.ones((6, 4)), 3),
        (np.ones((6, 4)), "auto"),
        (np.eye(5), 5),
        (np.pad(np.eye(4) + np.eye(4, k=1), (1, 2)), 2),
    ],
)
@pytest.mark.slow_variants
def test_degenerate_links(create_estimator, X, k):
    model = create_estimator(k).fit(X)
    for labels, degrees in (
        (model.row_labels_, X.sum(axis=1)),
        (model.column_labels_, X.sum(axis=0)),
    ):
        np.testing.assert_array_equal(labels < 0, degrees == 0)
        assert len(set(labels[labels >= 0])) == (1 if k == "auto" else k)
    assert model.modularity_ == pytest.approx(
        compute_modularity(X, model.row_labels_, model.column_labels_)
    )


def test_more_clusters_than_active_nodes_give_a_warning():
    with pytest.warns(dmca.DataWarning, match="only 2 clusters"):
        assert FNMTF(3).fit(np.diag([1.0, 1, 0])).n_clusters_ == {"row": 2, "column": 2}


@pytest.mark.slow
def test_units_do_not_change_the_result(refinement_mode):
    X = planted((200, 120), 3, degree=15).links[LINK]
    small, large = (FNMTF(affinity="heat").fit(X * unit) for unit in (1e-6, 1e6))
    np.testing.assert_array_equal(small.row_labels_, large.row_labels_)
    np.testing.assert_allclose(small.confidence_["row"], large.confidence_["row"], rtol=1e-4)


def test_saving_pickling_and_cloning_preserve_the_result(tmp_path):
    data = bipartite_modules(0.9, 0.3).build()
    model = FNMTF.from_paper((5, 4), random_state=3).fit(data)
    model.save(tmp_path / "model.zarr")
    loaded = dmca.load(tmp_path / "model.zarr")
    for copy in loaded, pickle.loads(pickle.dumps(model)), clone(loaded).fit(data):
        np.testing.assert_array_equal(copy.column_labels_, model.column_labels_)
        assert copy.modularity_ == model.modularity_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": (2, 2, 2)}, "3 parts"),
        ({"alpha": -1}, "alpha=-1"),
        ({"n_neighbors": 0}, "n_neighbors=0"),
        ({"n_neighbors": 999}, "at most 256"),
        ({"affinity": "cosine"}, "'binary' or 'heat'"),
        ({"init": "random"}, "labels for both domains"),
    ],
)
def test_invalid_parameters_are_named(options, message):
    with pytest.raises(dmca.InputError, match=message):
        FNMTF(**options).fit(np.eye(4))


def test_a_budget_too_small_for_the_refinement_is_refused(monkeypatch):
    monkeypatch.setattr("dmca.solvers.fnmtf.solver._TASK_BYTES_PER_ENTRY", 10**9)
    with pytest.raises(dmca.BudgetError, match="find the communities"):
        FNMTF(memory="2GB").fit(np.eye(4))


def test_more_than_one_link_is_refused():
    with pytest.raises(dmca.InputError, match="one link"):
        FNMTF().fit(planted({"a": 20, "b": 20, "c": 20}).build())


def fit_binary_link(directory):
    (link,) = load_set(directory).links.values()
    return FNMTF().fit(link > 0).modularity_


@pytest.mark.parametrize(
    ("name", "min_modularity"),
    [("southern_women", 0.3455), ("scotland", 0.713), ("irvine_forum", 0.335)],
)
@pytest.mark.slow_variants
def test_modularity_of_the_papers_networks(shared, name, min_modularity):
    assert fit_binary_link(shared / "data" / name) >= min_modularity


@pytest.mark.slow
def test_modularity_of_pollination_webs(shared):
    directory = shared / "data" / "pollination"
    webs = pd.read_csv(directory / "web_scores.tsv", sep="\t")[::4]
    modularities = [fit_binary_link(directory / f"web_{name.lower()}") for name in webs["web"]]
    assert np.mean(modularities / webs["binary_best"]) >= 0.99


@pytest.mark.slow
def test_a_community_that_is_sparser_than_the_link_is_an_association():
    heavy, light = np.full((8, 8), 50.0), sparse.coo_array(np.ones((10, 10)))
    link = sparse.block_diag([heavy, heavy, light])
    table = dmca.FNMTF(3).fit(link).associations()
    assert sorted(zip(table.cluster_a, table.cluster_b, strict=True)) == [(0, 0), (1, 1), (2, 2)]
    assert table.strength.min() == pytest.approx(10)
