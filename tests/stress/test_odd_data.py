"""Degenerate and randomly generated inputs give valid models."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

import dmca
from dmca.datasets import planted
from dmca.metrics import nmi

pytestmark = [
    pytest.mark.filterwarnings("ignore::dmca.DataWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
METHODS = {
    "assign": dmca.MCA,
    "multiplicative": lambda k: dmca.MCA(k, solver="multiplicative", max_iter=15),
    "mca paper": lambda k: dmca.MCA.from_paper(k, max_iter=15),
    "fnmtf": dmca.FNMTF,
    "fnmtf paper": dmca.FNMTF.from_paper,
}
DEGENERATE_MATRICES = {
    "one node": np.ones((1, 1)),
    "one row": np.arange(1.0, 8)[None],
    "one edge": sparse.coo_array(([3.0], ([4], [2])), (9, 6)),
    "identical rows": np.tile([0.0, 1, 2, 0, 5], (12, 1)),
    "constant": np.full((8, 7), 2.5),
    "matching": sparse.eye_array(25),
    "star": sparse.coo_array((np.ones(30), (np.zeros(30, int), np.arange(30))), (5, 30)),
    "wide range": np.random.default_rng(0).random((14, 9)) ** 40 * 1e12,
}


def assert_valid_model(model, data):
    for p, n in data.sizes.items():
        labels, k = model.labels_[p], model.n_clusters_[p]
        matrices = [m for pair, m in data.store.matrices.items() if p in pair]
        has_edges = sum(m.degrees[p][:] for m in matrices) > 0
        assert labels.shape == (n,)
        assert labels.max() < k
        np.testing.assert_array_equal(labels >= 0, has_edges)
        assert ((model.confidence_[p] >= 0) & (model.confidence_[p] <= 1)).all()
        H = model.memberships_[p].compute()
        assert H.shape == (n, k)
        assert (np.isfinite(H) & (H >= 0)).all()
    for (p, q), S in model.alignments_.items():
        assert S.shape == (model.n_clusters_[p], model.n_clusters_[q])
        assert (np.isfinite(S) & (S >= 0)).all()


@pytest.mark.parametrize("name", DEGENERATE_MATRICES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow_variants
def test_degenerate_matrices(name, method):
    data = dmca.MultiNetwork({("a", "b"): DEGENERATE_MATRICES[name]})
    for k in (1, min(3, *data.sizes.values()), *([] if "paper" in method else ["auto"])):
        assert_valid_model(model := METHODS[method](k).fit(data), data)
    if method in ("assign", "fnmtf"):
        table = model.test_associations(data)
        [q_values] = model.tests_["q_value"].values()
        assert q_values.shape == (model.n_clusters_["a"], model.n_clusters_["b"])
        assert ((q_values > 0.05) & (q_values <= 1)).all()  # no matrix has replicable blocks
        assert len(table) == np.count_nonzero(model.alignments_["a", "b"])


@st.composite
def draw_problem(draw):
    sizes = dict(
        zip("abcd", draw(st.lists(st.integers(1, 24), min_size=2, max_size=4)), strict=False)
    )
    rng = np.random.default_rng(draw(st.integers(0, 99)))

    def draw_matrix(p, q):
        shape, density = (sizes[p], sizes[q]), draw(st.sampled_from([0.03, 0.3, 1]))
        cells = rng.integers(1, 9, shape) * (rng.random(shape) < density)
        cells[0, -1] = 1
        cells = cells.astype(
            draw(st.sampled_from(["bool", "uint8", "int64", "float32", "float64"]))
        )
        return draw(st.sampled_from([np.asfortranarray, sparse.csc_matrix, sparse.coo_array]))(
            cells
        )

    domains = st.sampled_from(list(sizes))
    pairs = draw(st.lists(st.tuples(domains, domains), unique_by=frozenset, max_size=5))
    pairs = {frozenset(pair): pair for pair in [("a", "b"), *pairs]}.values()
    links = {(p, q): draw_matrix(p, q) for p, q in pairs if p != q}
    used = {p for pair in links for p in pair}
    networks = {p: draw_matrix(p, p) for p, q in pairs if p == q and p in used}
    counts = {p: draw(st.just("auto") | st.integers(1, min(sizes[p], 5))) for p in sorted(used)}
    return links, networks, counts, draw(st.sampled_from(["assign", "multiplicative"]))


@given(draw_problem())
@settings(
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@pytest.mark.slow
def test_random_graphs_of_domains(tiling, problem):
    links, networks, counts, method = problem
    data = dmca.MultiNetwork(links, networks)
    model = METHODS[method](counts).fit(data)
    assert_valid_model(model, data)
    assert all(k in ("auto", model.n_clusters_[p]) for p, k in counts.items())


@pytest.mark.parametrize("method", ["assign", "fnmtf"])
@pytest.mark.slow_variants
def test_a_hub_with_half_the_entries(method):
    small = planted((600, 400), 4, noise=0.3)
    link = small.links["row", "column"]
    hub = sparse.csr_array(np.ones((1, link.nnz)))
    padded = sparse.hstack([link, sparse.csr_array((600, hub.shape[1] - 400))])
    model = METHODS[method](4).fit(sparse.vstack([padded, hub]))
    assert nmi(small.labels["row"], model.labels_["row"][:600]) > 0.7


@pytest.mark.parametrize("method", ["assign", "fnmtf"])
@pytest.mark.parametrize("k", [5, "auto"])
@pytest.mark.slow_variants
def test_thousands_of_components(method, k):
    data = dmca.MultiNetwork(
        {("a", "b"): sparse.block_diag([sparse.coo_array(np.ones((2, 3)))] * 3000)}
    )
    model = METHODS[method](k).fit(data)
    assert_valid_model(model, data)
    assert np.mean(model.labels_["a"][::2] == model.labels_["a"][1::2]) > 0.99
