"""The default solver as a whole, with the numbers of clusters specified."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dmca
from benchmarks.real_data import load_set
from dmca.datasets import planted, toy
from dmca.errors import DataWarning
from dmca.metrics import nmi

pytestmark = pytest.mark.filterwarnings("error")
LINK = ("row", "column")
SIZES = {"a": 300, "b": 250, "c": 200}


def assert_recovered(truth, labels, min_nmi=0.8):
    """The NMI is high, and each true cluster has a cluster in which it is the majority."""
    assert nmi(truth, labels) >= min_nmi
    majorities = {np.bincount(truth[labels == c]).argmax() for c in np.unique(labels[labels >= 0])}
    assert majorities == set(truth)


def fit_and_validate(data, min_nmi=0.8, **options):
    model = dmca.MCA(data.n_clusters, **options).fit(data.build())
    for p, truth in data.labels.items():
        assert_recovered(truth, model.labels_[p], min_nmi)
    return model


def get_associations(model, data):
    """Return the aligned pairs of each link, as indices of the true clusters."""
    true_ids = {
        p: [
            np.bincount(data.labels[p][cluster_ids == c]).argmax()
            for c in range(model.n_clusters_[p])
        ]
        for p, cluster_ids in model.labels_.items()
    }
    return {
        (p, q): sorted((true_ids[p][c], true_ids[q][d]) for c, d in zip(*S.nonzero(), strict=True))
        for (p, q), S in model.alignments_.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_the_toy_gives_its_clusters_and_associations(seed):
    data = toy(seed)
    assert (
        get_associations(fit_and_validate(data, 0.999, random_state=seed), data)
        == data.associations
    )


@pytest.mark.parametrize("networks", ["abc", "b", ""])
@pytest.mark.slow_variants
def test_unaligned_clusters_get_no_association(networks):
    data = planted(
        SIZES, {"a": 4, "b": 5, "c": 4}, networks=networks, unaligned=1, noise=0.3, degree=60
    )
    assert get_associations(fit_and_validate(data), data) == data.associations


@pytest.mark.parametrize(
    "links", [["ab", "bc", "cd"], ["ab", "ac", "ad"], ["ab", "bc", "cd", "da"], ["ab", "cd"]]
)
@pytest.mark.slow_variants
def test_chains_stars_cycles_and_separate_parts(links):
    fit_and_validate(
        planted(SIZES | {"d": 150}, 3, links=list(map(tuple, links)), networks="b"), 0.9
    )


@pytest.mark.slow
def test_dense_links_beside_a_sparse_network():
    fit_and_validate(planted(SIZES, 4, dense=True, networks="c", noise=0.7), 0.9)


def test_a_constant_background_of_seven_deviations():
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(4, size=600), rng.integers(4, size=400)
    W = 7 + rng.standard_normal((600, 400)) + 0.5 * (rows[:, None] == columns)
    labels = dmca.MCA(4).fit(W).labels_
    assert_recovered(rows, labels["row"], 0.9)
    assert_recovered(columns, labels["column"], 0.9)


@pytest.mark.parametrize("is_connected", [False, True])
@pytest.mark.parametrize("size", [3, 8])
@pytest.mark.slow_variants
def test_a_giant_component_beside_thousands_of_bicliques(size, is_connected):
    data, count = planted((2000, 1500), 6, degree=20), 2000
    bicliques = sparse.kron(sparse.eye_array(count), np.ones((size, size)))
    W = sparse.block_diag([data.links[LINK], bicliques], format="csr")
    if is_connected:
        ends = 2000 + size * np.arange(count), np.random.default_rng(0).integers(1500, size=count)
        W = W + sparse.csr_array((np.ones(count), ends), W.shape)
    labels = dmca.MCA(6).fit(W).labels_
    for p, truth in data.labels.items():
        assert_recovered(truth, labels[p][: len(truth)])
        assert labels[p].min() == 0


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 8, "noise": 0.6},
        {"n_clusters": {"row": 4, "column": 12}, "noise": 0.3, "degree": 40},
        {"n_clusters": 5, "noise": 0.3, "imbalance": 100},
        {"n_clusters": 2, "noise": 0.5},
        {"n_clusters": 60, "noise": 0.3},
    ],
    ids=["clean", "low rank", "1 to 100", "two", "many"],
)
@pytest.mark.slow_variants
def test_planted_clusters_are_all_recovered(options):
    assert fit_and_validate(planted((3000, 2000), **options)).solution_.chosen["swept"]


def test_clusters_with_subclusters_are_not_refined():
    parts = planted((1200, 900), 12, noise=0.1, degree=20)
    rows, columns = (cluster_ids // 4 for cluster_ids in parts.labels.values())
    shared = np.random.default_rng(0).random((1200, 900)) < 0.04 * (rows[:, None] == columns)
    model = dmca.MCA(3).fit(parts.links[LINK] + sparse.csr_array(shared))
    assert not model.solution_.chosen["swept"]
    assert_recovered(rows, model.labels_["row"], 0.95)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.slow_variants
def test_units_do_not_matter(unit, dense):
    data = planted(networks=["row"], noise=0.8, dense=dense)
    links, networks = {LINK: data.links[LINK] * unit}, {"row": data.networks["row"] / unit}
    expected = dmca.MCA(4).fit(data.build()).labels_
    np.testing.assert_equal(dmca.MCA(4).fit(dmca.MultiNetwork(links, networks)).labels_, expected)


@pytest.mark.parametrize("alpha", ["auto", 0])
def test_only_nodes_without_any_edge_get_no_cluster(alpha):
    data = planted(networks=["row"], noise=0.2)
    W, A = data.links[LINK].toarray(), data.networks["row"].toarray()
    W[:20] = W[:, :5] = A[:10] = A[:, :10] = 0
    model = dmca.MCA(4, alpha=alpha).fit(dmca.MultiNetwork({LINK: W}, {"row": A}))
    for p, count in ("row", 10), ("column", 5):
        np.testing.assert_array_equal(np.flatnonzero(model.labels_[p] < 0), np.arange(count))
        assert not model.to_frame(p).confidence[:count].any()
    assert_recovered(data.labels["row"][10:], model.labels_["row"][10:], 0.99)


def test_one_cluster():
    model = dmca.MCA(1).fit(planted().build())
    assert not any(labels.any() for labels in model.labels_.values())
    assert model.associations().empty


def test_more_clusters_than_the_data_hold_are_filled_with_a_warning():
    with pytest.warns(DataWarning, match="only 2 of the 4 clusters") as caught:
        model = dmca.MCA(4).fit(np.kron(np.eye(2), np.ones((10, 8))))
    assert len(caught) == 2
    assert all(set(labels) == {0, 1, 2, 3} for labels in model.labels_.values())


def test_more_clusters_than_nodes_with_edges():
    with pytest.warns(DataWarning):
        labels = dmca.MCA(3).fit(sparse.csr_array(([1.0], ([2], [1])), (5, 4))).labels_
    assert labels["row"].tolist() == [-1, -1, 0, -1, -1]


def test_a_specified_init_is_refined_and_keeps_its_cluster_ids():
    data = planted(noise=0.3)
    noisy_labels = {
        p: np.where(np.arange(len(cluster_ids)) % 3, cluster_ids, 0)
        for p, cluster_ids in data.labels.items()
    }
    for init in (
        noisy_labels,
        {p: np.eye(4)[cluster_ids] + 0.1 for p, cluster_ids in noisy_labels.items()},
    ):
        labels = dmca.MCA(4, init=init).fit(data.build()).labels_
        assert np.mean(labels["row"] == data.labels["row"]) > 0.99


def test_random_restarts_and_raw_weights():
    fit_and_validate(planted(noise=0.3), 0.95, init="random", n_init=4, scaling="none")


def test_max_iter_and_tol_stop_the_sweeps():
    data = planted().build()
    with pytest.warns(ConvergenceWarning):
        model = dmca.MCA(4, init="random", max_iter=2).fit(data)
    assert (model.n_iter_, model.stop_reason_) == (2, "max_iter")
    model = dmca.MCA(4, init="random", tol=1).fit(data)
    assert (model.n_iter_, model.stop_reason_) == (1, "converged")


def test_confident_nodes_are_wrong_less_often():
    data = planted((2000, 1500), 4, noise=0.65)
    nodes = dmca.MCA(4, init=data.labels).fit(data.build()).to_frame("row")
    is_incorrect = (nodes.cluster != data.labels["row"]).to_numpy()[np.argsort(nodes.confidence)]
    assert nodes.confidence.between(0, 1).all()
    assert is_incorrect[1000:].sum() < 0.2 * is_incorrect[:1000].sum()


@pytest.mark.slow
def test_a_network_of_hubs_does_no_harm(shared):
    data = load_set(shared / "data" / "wisconsin")
    for seed in range(5):
        model = dmca.MCA(5, random_state=seed).fit(data.build())
        assert nmi(data.labels["page"], model.labels_["page"]) > 0.35


@pytest.mark.parametrize(
    ("name", "baseline_nmi"), [("cora", 0.55), ("cstr", 0.74), ("acm", 0.55), ("acm3025", 0.55)]
)
@pytest.mark.slow
def test_real_sets(shared, name, baseline_nmi):
    data = load_set(shared / "data" / name)
    ((domain, truth),) = data.labels.items()
    assert (
        nmi(truth, dmca.MCA(int(truth.max()) + 1).fit(data.build()).labels_[domain]) > baseline_nmi
    )
