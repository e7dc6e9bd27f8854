import numpy as np
import pytest
from scipy import sparse

import dmca
from dmca.array.factor import Factor
from dmca.clustering import constants
from dmca.clustering.preprocessing import build_scaled_graph
from dmca.clustering.smoothing import smooth_rows
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.metrics import nmi

LINK = ("row", "column")


def normalize(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.usefixtures("tiling")
def test_smoothing_equals_personalised_pagerank(monkeypatch):
    monkeypatch.setattr(constants, "SMOOTHING_STEPS", 40)
    A = planted((40, 30), 3, networks=["row"], degree=4).networks["row"].toarray()
    A[0] = A[:, 0] = 0
    rows = normalize(np.random.default_rng(0).standard_normal((40, 5), np.float32))
    with FitContext(dmca.MultiNetwork(networks={"row": sparse.csr_array(A)}).store) as context:
        smoothed = smooth_rows(
            context, build_scaled_graph(context, "none"), Factor("row", rows), 0.5
        )
        actual = smoothed.rows.to_numpy()
    A = A + A[A > 0].mean() * np.eye(40)
    P = A / np.sqrt(np.outer(A.sum(axis=1), A.sum(axis=1)))
    damping = smoothed.odds / (1 + smoothed.odds)
    expected = np.linalg.solve(np.eye(40) - damping * P, normalize(rows @ smoothed.whitening))
    np.testing.assert_allclose(actual, normalize(expected), atol=1e-3)


def create_features_with_network(shift):
    """A link that mixes 4 classes with stronger subtopics, and edges from class c to c + shift."""
    rng = np.random.default_rng(0)
    classes, subtopics = rng.integers(4, size=800), rng.integers(8, size=800)
    words = np.arange(480)
    rates = (
        0.01 + 0.04 * (classes[:, None] == words % 4) + 0.15 * (subtopics[:, None] == words // 60)
    )
    upper = np.triu(
        rng.random((800, 800)) < 0.001 + 0.025 * ((classes[:, None] ^ shift) == classes), 1
    )
    link, network = sparse.csr_array(rng.poisson(rates)), sparse.csr_array(upper + upper.T)
    return link, network.astype(float), classes


def test_an_informative_network_selects_the_clusters_and_predict_repeats_them():
    link, network, classes = create_features_with_network(shift=0)
    model = dmca.MCA(4).fit(dmca.MultiNetwork({LINK: link}, {"row": network}))
    assert model.solution_.classifiers["row"].kind == "smoothed"
    assert nmi(classes, model.labels_["row"]) > 0.8
    assert nmi(classes, dmca.MCA(4).fit(link).labels_["row"]) < 0.5
    predicted = model.predict("row", {"column": link, "row": network})
    assert np.mean(predicted == model.labels_["row"]) > 0.99


def test_a_network_between_unlike_nodes_does_not_smooth():
    link, network, _ = create_features_with_network(shift=1)
    model = dmca.MCA(4).fit(dmca.MultiNetwork({LINK: link}, {"row": network}))
    assert all(each.kind != "smoothed" for each in model.solution_.classifiers.values())
