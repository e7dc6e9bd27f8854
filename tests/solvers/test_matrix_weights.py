import numpy as np
import pytest

import dmca
from dmca.clustering import agreement
from dmca.datasets import planted
from dmca.metrics import nmi

pytestmark = pytest.mark.filterwarnings("ignore::dmca.errors.DataWarning")
LINK, NETWORK, SIZES = ("row", "column"), ("row", "row"), (1200, 900)


def fit_weights(links, networks=None, **options):
    model = dmca.MCA(**{"n_clusters": 4} | options).fit(dmca.MultiNetwork(links, networks or {}))
    return model.labels_["row"], model.solution_.weights, " ".join(model.solution_.notes)


@pytest.fixture(scope="module")
def data():
    return planted(SIZES, 4, degree=20)


@pytest.mark.parametrize(("noise", "message"), [(0.1, "unrelated clusters"), (1, "like noise")])
def test_a_network_that_disagrees_leaves_the_clusters_of_the_link(data, noise, message):
    other = planted(SIZES, 4, networks=["row"], noise=noise, random_state=1)
    labels, weights, notes = fit_weights(data.links, other.networks)
    np.testing.assert_array_equal(labels, fit_weights(data.links)[0])
    assert weights == {LINK: 1, NETWORK: 0}
    assert "disagree" in notes
    assert message in notes


@pytest.mark.parametrize(("columns", "degree"), [(30, 2), (2000, 10), (500, 200)])
@pytest.mark.slow_variants
def test_a_random_link_gets_zero_weight(data, columns, degree):
    noise = planted((SIZES[0], columns), 1, noise=1, degree=degree, skew=1).links[LINK]
    labels, weights, _ = fit_weights(data.links | {("row", "other"): noise})
    assert weights == {LINK: 1, ("row", "other"): 0}
    assert nmi(labels, fit_weights(data.links)[0]) > 0.98


@pytest.mark.parametrize("noise", [0.75, 1.0])
@pytest.mark.slow
def test_an_informative_network_compensates_for_noisy_links(noise):
    data = planted(SIZES, 4, networks=["row"], degree=10, noise={LINK: noise, "row": 0.4})
    labels, weights, _ = fit_weights(data.links, data.networks)
    assert weights[NETWORK] > 1
    assert nmi(data.labels["row"], labels) > 0.9
    assert nmi(data.labels["row"], fit_weights(data.links, data.networks, alpha=0)[0]) < 0.3


@pytest.mark.slow
def test_two_links_that_separate_different_clusters_are_both_used():
    first, second = (planted(SIZES, k, noise=0.2, random_state=k) for k in (2, 3))
    links = first.links | {("row", "other"): second.links[LINK]}
    labels, weights, _ = fit_weights(links, n_clusters={"row": 6, "column": 2, "other": 3})
    assert set(weights.values()) == {1}
    assert nmi(3 * first.labels["row"] + second.labels["row"], labels) > 0.95


@pytest.mark.slow
def test_a_link_with_unrelated_clusters_gets_zero_weight_beside_two_matrices_that_agree():
    data, other = planted(SIZES, 4, networks=["row"]), planted(SIZES, 4, noise=0.1, random_state=1)
    links = data.links | {("row", "other"): other.links[LINK]}
    labels, weights, notes = fit_weights(links, data.networks)
    assert weights["row", "other"] == 0
    assert "unrelated clusters" in notes
    assert nmi(data.labels["row"], labels) > 0.95


def test_many_links_are_compared_in_linear_time_and_noise_among_them_is_dropped(monkeypatch):
    names = [f"feature {index}" for index in range(12)]
    noise = {("row", q): 0.3 if index % 6 == 0 else 1.0 for index, q in enumerate(names)}
    truth = planted({"row": 400} | dict.fromkeys(names, 200), 4, links=noise, noise=noise)
    probe_matrix, probes = agreement.probe_matrix, []
    monkeypatch.setattr(agreement, "probe_matrix", lambda *a: probes.append(a) or probe_matrix(*a))
    _, weights, _ = fit_weights(truth.links)
    assert weights == {pair: float(fraction < 1) for pair, fraction in noise.items()}
    assert len(probes) <= 6 * len(names)


def test_a_specified_alpha_is_used(data):
    other = planted(SIZES, 4, networks=["row"], noise=0.1, random_state=1)
    labels, weights, notes = fit_weights(data.links, other.networks, alpha=5)
    assert (weights[NETWORK], notes) == (5, "")
    assert nmi(other.labels["row"], labels) > 0.95
