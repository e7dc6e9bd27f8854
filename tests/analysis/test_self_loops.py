"""Self-loops change no result, except in the published algorithms."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dmca
from dmca.analysis.self_loops import remove_self_loops
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.datasets import planted
from dmca.driver.context import FitContext

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::dmca.errors.DataWarning"
)
TRUTH = planted((200, 120), 3, networks=["row"], degree=12, noise=0.55)
NETWORK = sparse.triu(TRUTH.networks["row"], 1).toarray()
NETWORK = NETWORK + NETWORK.T


def add_loops(network, weight):
    return network + weight * np.eye(len(network))


def assert_equal_models(first, second):
    assert first.n_clusters_ == second.n_clusters_
    for p, labels in first.labels_.items():
        np.testing.assert_array_equal(labels, second.labels_[p])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_entries_and_statistics_equal_those_without_loops(tiling, form):
    upper = np.triu(np.random.default_rng(0).normal(size=(40, 40)), 1)
    expected, stored = (
        dmca.MultiNetwork(networks={"p": form(add_loops(upper + upper.T, weight))}).store
        for weight in (0, 30)
    )
    assert [each.networks["p"].self_loop_count for each in (expected, stored)] == [0, 40]
    with FitContext(stored) as context:
        actual = remove_self_loops(context).networks["p"]
        product = context.multiply("p", MatrixOperator(actual) @ Factor("p", np.eye(40)))
        np.testing.assert_allclose(product.to_numpy(), upper + upper.T, 1e-6)
        np.testing.assert_allclose(actual.degrees["p"], expected.networks["p"].degrees["p"])
    for name in "n_entries", "total", "norm", "quantiles":
        assert getattr(actual, name) == pytest.approx(getattr(expected.networks["p"], name))


@pytest.mark.parametrize("weight", [1, 30])
@pytest.mark.parametrize("network", [NETWORK, add_loops(NETWORK + 0.25, -0.25)])
def test_loops_do_not_change_the_clusters_of_a_network(network, weight):
    data = (dmca.MultiNetwork(networks={"p": add_loops(network, each)}) for each in (0, weight))
    assert_equal_models(*(dmca.MCA().fit(each) for each in data))


@pytest.mark.parametrize(
    ("estimator", "is_named"),
    [
        (lambda: dmca.MCA(3), True),
        (lambda: dmca.MCA(3, solver="multiplicative", max_iter=10), False),
        (dmca.FNMTF, False),
    ],
)
@pytest.mark.slow_variants
def test_loops_beside_a_link_change_no_solver(estimator, is_named):
    networks = [add_loops(NETWORK, weight) for weight in (0, 30)]
    networks = [{"a": each, "b": each**2} for each in networks] if is_named else networks
    data = [dmca.MultiNetwork(TRUTH.links, {"row": each}) for each in networks]
    first, second = (estimator().fit(each) for each in data)
    assert_equal_models(first, second)
    assert first.solution_.weights == pytest.approx(second.solution_.weights)


def test_loops_change_neither_q_values_nor_cross_validation():
    results = []
    for weight in 0, 30:
        data = dmca.MultiNetwork(TRUTH.links, {"row": add_loops(NETWORK, weight)})
        model = dmca.MCA(3).fit(data)
        results.append([model.test_associations(data), model.cross_validate(data, 1, 0, 2)])
    for first, second in zip(*results, strict=True):
        pd.testing.assert_frame_equal(first, second)


def test_published_algorithm_keeps_the_loops():
    first, second = (
        dmca.MCA.from_paper(3, alpha=1, max_iter=2)
        .fit(dmca.MultiNetwork(TRUTH.links, {"row": add_loops(NETWORK, weight)}))
        .memberships_["row"]
        for weight in (0, 30)
    )
    assert not np.allclose(first, second)


def test_network_of_loops_alone_is_ignored_or_rejected():
    data = dmca.MultiNetwork(TRUTH.links, {"row": sparse.eye_array(200)})
    model = dmca.MCA(3).fit(data)
    assert len(model.contributions(data).edges)
    assert_equal_models(model, dmca.MCA(3).fit(dmca.MultiNetwork(TRUTH.links)))
    with pytest.raises(dmca.InputError, match="only self-loops"):
        dmca.MCA().fit(dmca.MultiNetwork(networks={"p": np.eye(5)}))
