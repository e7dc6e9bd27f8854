from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dmca
from dmca import datasets
from dmca.array.factor import Factor
from dmca.clustering.types import Settings
from dmca.driver.context import FitContext
from dmca.estimators.checkpointing import RECORD_TYPES
from dmca.metrics import nmi
from dmca.solvers.multiplicative import solver as multiplicative
from dmca.solvers.multiplicative.solver import fit_multiplicative

SIZES, COUNTS = {"b": 23, "a": 40, "c": 31}, {"b": 3, "a": 4, "c": 2}
ALPHA, ETA = {"b": 0.7, "c": 2.0}, {("b", "a"): 0.3, ("a", "c"): 0.0, ("c", "b"): 1.5}
STEPS = 8


def run_dense_reference(
    links, networks, H, steps, alpha=ALPHA, eta=ETA, normalised=False, normalize_rows=False
):
    """Eq. 4 and 5 as the paper writes them, with Eq. 3 after each step."""
    H, objectives = dict(H), []
    S = {(p, q): H[p].T @ W @ H[q] for (p, q), W in links.items()}
    for _ in range(steps):
        for (p, q), W in links.items():
            denominator = H[p].T @ H[p] @ S[p, q] @ H[q].T @ H[q] + eta[p, q] / 2
            S[p, q] = S[p, q] * np.sqrt(H[p].T @ W @ H[q] / denominator)
        for p in H:
            M = sum(W @ H[q] @ S[r, q].T for (r, q), W in links.items() if r == p)
            M += sum(W.T @ H[q] @ S[q, r] for (q, r), W in links.items() if r == p)
            M += alpha[p] * networks[p] @ H[p] if p in networks else 0
            H[p] = H[p] * np.sqrt(M / (H[p] @ H[p].T @ M))
            if normalize_rows:
                H[p] = H[p] / H[p].sum(axis=1, keepdims=True)
        total = sum(np.sum((W - H[p] @ S[p, q] @ H[q].T) ** 2) for (p, q), W in links.items())
        total += sum(eta[link] * S[link].sum() for link in links)
        for p, A in networks.items():
            laplacian = (np.eye(len(A)) if normalised else np.diag(A.sum(axis=1))) - A
            total += alpha[p] * np.trace(H[p].T @ laplacian @ H[p])
        objectives.append(total)
    return H, S, objectives


def generate_three_domains(dtype=np.float64):
    """A cycle of two sparse links and a dense one, with two networks and starting factors."""
    rng = np.random.default_rng(0)

    def draw_weights(p, q, density):
        values = rng.random((SIZES[p], SIZES[q])).astype(dtype)
        return values * (rng.random(values.shape) < density)

    links = {link: draw_weights(*link, 1 if link == ("c", "b") else 0.3) for link in ETA}
    upper = {p: np.triu(draw_weights(p, p, 0.3), 1) for p in ALPHA}
    initial_H = {p: rng.random((SIZES[p], COUNTS[p])) for p in SIZES}
    return links, {p: A + A.T for p, A in upper.items()}, initial_H


def build_network(links, networks):
    stored = {link: W if W.all() else sparse.csr_array(W) for link, W in links.items()}
    return dmca.MultiNetwork(stored, {p: sparse.csr_array(A) for p, A in networks.items()})


def run_solver(data, settings, checkpoint=None):
    with FitContext(data.store) as context:
        if checkpoint:
            context.resume(checkpoint, {}, RECORD_TYPES)
        return fit_multiplicative(context, settings)


def get_settings_with_init(initial_H, **changes):
    init = {p: Factor(p, H) for p, H in initial_H.items()}
    return replace(Settings(COUNTS, ALPHA, ETA, "none", init, max_iter=STEPS, tol=0), **changes)


def get_default_settings(planted, **changes):
    alpha, eta = dict.fromkeys(planted.network_sources), dict.fromkeys(planted.link_sources)
    return replace(Settings(planted.n_clusters, alpha, eta), **changes)


def assert_agrees(solution, expected, tolerance):
    H, S, objectives = expected
    for p in H:
        np.testing.assert_allclose(solution.memberships[p].to_numpy(), H[p], tolerance, 1e-15)
        np.testing.assert_array_equal(solution.labels[p].to_numpy(), H[p].argmax(axis=1))
    for link in S:
        np.testing.assert_allclose(solution.alignments[link], S[link], tolerance, 1e-14)
    actual = [entry["objective"] for entry in solution.history]
    np.testing.assert_allclose(actual, objectives, tolerance)


def test_the_rules_equal_the_dense_reference(tiling):
    links, networks, initial_H = generate_three_domains()
    solution = run_solver(build_network(links, networks), get_settings_with_init(initial_H))
    assert_agrees(solution, run_dense_reference(links, networks, initial_H, STEPS), 1e-10)
    assert (solution.n_iter, solution.stop_reason) == (STEPS, "max_iter")


@pytest.mark.parametrize("unit", [1, 2.0**66])
def test_large_float32_data_agree_in_single_precision(monkeypatch, unit):
    monkeypatch.setattr("dmca.solvers.multiplicative.problem._MAX_FLOAT64_SIZE", 0)
    links, networks, initial_H = generate_three_domains(np.float32)
    links = {link: W * np.float32(unit) for link, W in links.items()}
    solution = run_solver(build_network(links, networks), get_settings_with_init(initial_H))
    assert solution.memberships["a"].to_numpy().dtype == np.float32
    assert_agrees(solution, run_dense_reference(links, networks, initial_H, STEPS), 1e-4)


def test_auto_scaling_runs_the_rules_on_normalised_weights(tiling):
    def normalize_by_degree(W):
        rows, columns = (d + d.mean() for d in (W.sum(axis=1), W.sum(axis=0)))
        return W / np.sqrt(np.outer(rows, columns))

    links, networks, initial_H = generate_three_domains()
    # Equal weights in sparse matrices are not changed by the logarithm.
    links = {link: 1.0 * (0.3 + 0.4 * W.all() < W) for link, W in links.items()}
    networks, eta = {p: 1.0 * (A > 0) for p, A in networks.items()}, dict.fromkeys(ETA, 0.01)
    solution = run_solver(
        build_network(links, networks), get_settings_with_init(initial_H, scaling="auto", eta=eta)
    )
    scaled = [
        {key: normalize_by_degree(W) for key, W in group.items()} for group in (links, networks)
    ]
    assert_agrees(
        solution, run_dense_reference(*scaled, initial_H, STEPS, eta=eta, normalised=True), 1e-4
    )


@pytest.mark.parametrize("as_labels", [True, False])
def test_an_init_from_labels_is_smoothed(as_labels):
    links, networks, initial_H = generate_three_domains()
    labels = {p: H.argmax(axis=1) for p, H in initial_H.items()}
    hard = {
        p: np.eye(COUNTS[p])[cluster_ids] / np.sqrt(np.bincount(cluster_ids))
        for p, cluster_ids in labels.items()
    }
    settings = get_settings_with_init(hard)
    if as_labels:
        settings = replace(settings, init={p: Factor(p, labels[p], COUNTS[p]) for p in labels})
    soft = {p: H + 0.2 * H.max(axis=1, keepdims=True) for p, H in hard.items()}
    solution = run_solver(build_network(links, networks), settings)
    assert_agrees(solution, run_dense_reference(links, networks, soft, STEPS), 1e-10)


@pytest.mark.parametrize("scaling", ["none", "auto"])
def test_an_iteration_reads_each_matrix_once(scaling):
    planted = datasets.planted((60, 40), 2, networks=["row", "column"])
    store, passes = planted.build().store, []
    for steps in 2, 5:
        with FitContext(store) as context:
            fit_multiplicative(
                context,
                get_default_settings(planted, scaling=scaling, init="random", max_iter=steps),
            )
            passes.append(context.executor.pass_count)
    assert passes[1] - passes[0] == 3 * len(store.matrices)


@pytest.mark.parametrize("init", ["spectral", "random"])
@pytest.mark.slow_variants
def test_planted_clusters_and_only_their_associations_are_recovered(init):
    planted = datasets.planted({"a": 300, "b": 200, "c": 150}, 3, networks=["b"], noise=0.4)
    solution = run_solver(planted.build(), get_default_settings(planted, init=init))
    assert solution.stop_reason == "converged"
    true_cluster = {}
    for p, truth in planted.labels.items():
        labels, H = solution.labels[p].to_numpy(), solution.memberships[p].to_numpy()
        assert nmi(truth, labels) > 0.9
        np.testing.assert_allclose(H.T @ H, np.eye(3), atol=0.25)
        true_cluster[p] = [np.bincount(truth[labels == c]).argmax() for c in range(3)]
    for (p, q), pairs in planted.associations.items():
        actual = np.argwhere(solution.alignments[p, q])
        assert sorted((true_cluster[p][c], true_cluster[q][d]) for c, d in actual) == pairs


@pytest.mark.slow
def test_the_plateau_after_a_random_init_is_not_taken_for_convergence():
    planted = datasets.planted((3000, 1500), 2, noise=0.55, skew=0)
    solution = run_solver(
        planted.build(), get_default_settings(planted, scaling="none", init="random")
    )
    assert nmi(planted.labels["row"], solution.labels["row"].to_numpy()) > 0.8


@pytest.mark.slow
def test_restarts_keep_the_lowest_objective():
    planted = datasets.planted((80, 60), 4)
    settings = get_default_settings(planted, scaling="none", init="random", max_iter=15)
    data = planted.build()
    objectives = [
        run_solver(data, replace(settings, n_init=n)).history[-1]["objective"] for n in (1, 3, 8)
    ]
    assert objectives[0] >= objectives[1] >= objectives[2]
    assert objectives[0] > objectives[2]


@pytest.mark.parametrize("scaling", ["none", "auto"])
def test_the_default_weights_ignore_units(scaling):
    planted = datasets.planted((80, 60), 3, networks=["row"], degree=10)
    settings, actual = get_default_settings(planted, scaling=scaling, max_iter=20), []
    for unit in 1, 2.0**20:
        links = {link: W * unit for link, W in planted.links.items()}
        data = dmca.MultiNetwork(links, {"row": planted.networks["row"] / unit})
        actual.append(run_solver(data, settings).labels["row"].to_numpy())
    np.testing.assert_array_equal(*actual)


def test_nodes_without_edges_are_in_no_cluster():
    W = np.pad(np.kron(np.eye(2), np.ones((4, 3))), (0, 1))
    data = dmca.MultiNetwork({("a", "b"): sparse.csr_array(W)})
    for k in 1, 2:
        solution = run_solver(data, Settings({"a": k, "b": k}, {}, {("a", "b"): None}))
        labels, confidence = solution.labels["a"].to_numpy(), solution.confidence["a"].to_numpy()
        assert (labels[-1], confidence[-1], solution.stop_reason) == (-1, 0, "converged")
        assert set(labels[:-1]) == set(range(k))
        assert confidence[:-1].min() > 0.5


@pytest.mark.parametrize(("eta", "tol", "kept"), [(20, 0, 3), (20, None, 3), (1000, None, 0)])
def test_eta_clears_the_weak_alignments(eta, tol, kept):
    planted, link = datasets.planted((90, 60), 3, noise=0.2, skew=0), ("row", "column")
    settings = get_default_settings(planted, scaling="none", eta={link: eta}, max_iter=150, tol=tol)
    assert np.count_nonzero(run_solver(planted.build(), settings).alignments[link]) == kept


@pytest.mark.parametrize(("scaling", "size"), [("none", 0), ("auto", 1)])
def test_a_cluster_without_nodes_is_reported(scaling, size):
    links, networks, initial_H = generate_three_domains()
    initial_H["a"][:, 0] = 0
    solution = run_solver(
        build_network(links, networks), get_settings_with_init(initial_H, scaling=scaling)
    )
    assert np.sum(solution.labels["a"].to_numpy() == 0) == size
    assert np.isfinite(solution.memberships["b"].to_numpy()).all()
    assert any("of the 4 clusters of a" in warning for warning in solution.warnings)


@pytest.mark.parametrize("scaling", ["none", "auto"])
def test_an_interrupted_run_resumes_to_the_same_factors(monkeypatch, tmp_path, scaling):
    links, networks, initial_H = generate_three_domains()
    data, settings = (
        build_network(links, networks),
        get_settings_with_init(initial_H, scaling=scaling, init="random"),
    )
    expected, iterate, calls = run_solver(data, settings), multiplicative.run_iteration, []

    def run_interrupted_iteration(*args):
        calls.append(args)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return iterate(*args)

    monkeypatch.setattr(multiplicative, "run_iteration", run_interrupted_iteration)
    with pytest.raises(KeyboardInterrupt):
        run_solver(data, settings, checkpoint=tmp_path / "checkpoint")
    resumed = run_solver(data, settings, checkpoint=tmp_path / "checkpoint")
    assert len(calls) == STEPS + 1
    for p in SIZES:
        np.testing.assert_array_equal(
            resumed.memberships[p].to_numpy(), expected.memberships[p].to_numpy()
        )


@pytest.mark.parametrize("options", [{}, {"normalize_rows": True}])
def test_from_paper_runs_the_rules_from_the_users_factors(options):
    links, networks, initial_H = generate_three_domains()
    model = dmca.MCA.from_paper(
        COUNTS, alpha=ALPHA, eta=ETA, init=initial_H, max_iter=STEPS, tol=0, **options
    )
    with pytest.warns(ConvergenceWarning):
        model.fit(build_network(links, networks))
    H, S, _ = run_dense_reference(links, networks, initial_H, STEPS, **options)
    for p in H:
        np.testing.assert_allclose(model.memberships_[p].compute(), H[p], 1e-10)
    for link in S:
        np.testing.assert_allclose(model.alignments_[link], S[link], 1e-10)


def test_normalize_rows_recovers_planted_clusters_and_keeps_empty_rows_at_zero(tmp_path):
    planted = datasets.planted((150, 90), 3, networks=["column"], noise=0.3)
    link = sparse.vstack([planted.links["row", "column"], sparse.csr_array((1, 90))], "csr")
    data = dmca.MultiNetwork({("row", "column"): link}, planted.networks)
    dmca.MCA.from_paper(3, normalize_rows=True).fit(data).save(tmp_path / "model")
    model = dmca.load(tmp_path / "model")
    assert (model.normalize_rows, model.stop_reason_) == (True, "converged")
    np.testing.assert_allclose(model.memberships_["row"].sum(axis=1), [1] * 150 + [0])
    assert nmi(planted.labels["row"], model.labels_["row"][:-1]) > 0.9
    np.testing.assert_array_equal(model.predict("row", {"column": link}), model.labels_["row"])


@pytest.mark.parametrize(("solver", "value"), [("assign", True), ("multiplicative", "no")])
def test_invalid_normalize_rows_is_rejected(solver, value):
    with pytest.raises(dmca.InputError, match="normalize_rows"):
        dmca.MCA(2, solver=solver, normalize_rows=value).fit(np.eye(4))


def test_a_rise_in_the_objective_does_not_stop_the_run():
    toy = datasets.toy()
    settings = get_default_settings(
        toy, scaling="none", init="random", alpha={"snp": 100, "gene": 100}
    )
    solution = run_solver(toy.build(), settings)
    rises = np.diff([entry["objective"] for entry in solution.history]) > 0
    assert rises[:-10].any()
    assert solution.stop_reason == "converged"
