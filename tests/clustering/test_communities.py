"""The steps of label propagation against dense references."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

import dmca
from dmca.array.calls import LazyCall
from dmca.clustering.block_model import compute_information
from dmca.clustering.communities import detection, extension, sharded_graph
from dmca.clustering.communities.bipartite_graph import BipartiteGraph
from dmca.clustering.communities.criteria import compute_division_terms
from dmca.clustering.communities.link_sample import sample_link
from dmca.clustering.communities.start import _find_partition
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.metrics import nmi
from dmca.resources.scheduler import limit_threads


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def W(rng):
    return (rng.random((40, 30)) * (rng.random((40, 30)) < 0.3)).astype(np.float32)


@pytest.fixture
def labels(rng):
    return [rng.integers(4, size=size, dtype=np.int32) for size in (40, 30)]


@pytest.fixture(params=[1, 3, 50])
def shard_matrix(request, monkeypatch):
    """Return a function from a matrix to its graph, with up to `request.param` shards."""
    monkeypatch.setattr(sharded_graph, "_MIN_SHARD_ENTRIES", 1)
    monkeypatch.setattr(sharded_graph, "_MAX_TABLE_BYTES", 1)
    with limit_threads(request.param), FitContext(planted((60, 40), 2).build().store) as context:
        yield lambda W: sharded_graph.ShardedGraph(context.executor, LazyCall(sparse.csr_array, W))


def test_rows_move_to_the_neighboring_label_of_the_highest_gain(W, labels, shard_matrix):
    profiles = W @ np.eye(4)[labels[1]]
    volumes = profiles.sum(axis=0)
    bonuses = np.log1p(volumes) / np.log1p(volumes.max()) * len(W)
    gains = profiles - np.outer(W.sum(axis=1), volumes - bonuses) / W.sum()
    graph = shard_matrix(W)
    rows, _ = graph.compute_call(graph.move_nodes(labels[1])[0])
    np.testing.assert_array_equal(rows, np.where(profiles > 0, gains, -np.inf).argmax(axis=1))


@pytest.mark.parametrize("side", [0, 1])
def test_moments_equal_the_dense_sums(W, labels, shard_matrix, side):
    graph, X = shard_matrix(W), W.T if side else W
    F, G, degrees = np.eye(4)[labels[side]], np.eye(4)[labels[1 - side]], X.sum(axis=1)
    expected = (
        F.T @ X @ G,
        F.T @ (((X @ G) ** 2 - X**2 @ G) / degrees[:, None]) / 2,
        F.T @ ((degrees**2 - (X**2).sum(axis=1)) / degrees) / 2,
        degrees,
        (X @ G * F).sum(axis=1),
    )
    moments, _ = graph.compute_call(graph.compute_moments(labels, 4, side))
    for actual, values in zip(moments, expected, strict=True):
        np.testing.assert_allclose(actual * (W**2).sum() / W.sum(), values, rtol=1e-4, atol=1e-5)


def test_selected_communities_keep_the_entries_that_join_equal_labels(W, labels):
    graph = BipartiteGraph.from_matrix(sparse.csr_array(W))
    internal, nodes = graph.select_communities(labels, np.array([True, False, True, False]))
    for indices, each in zip(nodes, labels, strict=True):
        np.testing.assert_array_equal(indices, np.flatnonzero(each % 2 == 0))
    np.testing.assert_array_equal(internal.toarray(), (W * np.equal.outer(*labels))[np.ix_(*nodes)])


def test_division_terms_are_the_information_and_the_label_entropy():
    cells, sizes = np.array([[30.0, 2.0], [5.0, 20.0]]), np.array([[4.0, 4.0], [3.0, 0.0]])
    terms = compute_division_terms(cells, sizes)
    assert terms == pytest.approx((compute_information(cells), 8 * np.log(2) + 1))


@pytest.mark.parametrize("k", [2, 31, 32, 70])
def test_ranking_equals_the_dense_scores(rng, k):
    profiles = (rng.random((50, k)) * (rng.random((50, k)) < 0.2)).astype(np.float32)
    scoring = extension._Scoring(rng.normal(0, 4, (k, k + 3)), rng.normal(size=k), 1.0)
    values = profiles @ scoring.coefficients
    scores, count = values[:, :k] + scoring.intercepts, min(k, 4)
    ranking = extension._rank_clusters(profiles, scoring, count, 3)
    np.testing.assert_array_equal(ranking.clusters, np.argsort(-scores)[:, :count])
    np.testing.assert_allclose(ranking.scores, -np.sort(-scores)[:, :count], atol=1e-4)
    np.testing.assert_allclose(ranking.extras, values[:, k:], atol=1e-4)
    np.testing.assert_allclose(1 / ranking.normalizers, softmax(scores, 1).max(axis=1), atol=1e-3)
    np.testing.assert_allclose(ranking.table, np.eye(k)[scores.argmax(axis=1)].T @ profiles)


@pytest.mark.parametrize("fault", ["merged", "divided"])
def test_errors_of_label_propagation_are_repaired(monkeypatch, rng, shard_matrix, fault):
    truth = planted((1500, 600), 6, noise=0.3)
    labels = [truth.labels[p].copy() for p in ("row", "column")]
    for each in labels:
        if fault == "merged":
            each[each < 3] = 0
        else:
            each[(each == 0) & (rng.random(len(each)) < 0.5)] = 6
    monkeypatch.setattr(detection, "_propagate_labels", lambda _: labels)
    graph = shard_matrix(truth.links["row", "column"])
    result = detection.detect_communities(graph, 0)
    assert result.table.shape == (6, 6)
    rows, _ = graph.compute_call(LazyCall(np.asarray, result.labels[0]))
    assert nmi(truth.labels["row"], rows) > 0.99


def test_communities_do_not_depend_on_the_number_of_shards(monkeypatch):
    data, results = planted((3000, 1000), 12, noise=0.5, skew=1).build(), []
    monkeypatch.setattr(sharded_graph, "_MIN_SHARD_ENTRIES", 1)
    monkeypatch.setattr(sharded_graph, "_MAX_TABLE_BYTES", 1)
    for thread_count in 1, 5:
        with limit_threads(thread_count), FitContext(data.store) as context:
            labels, tables, _ = _find_partition(context, 0)
            results.append([*(each.to_numpy() for each in labels.values()), *tables.values()])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("dense", [False, True])
def test_sample_gives_light_columns_as_many_entries_as_heavy_ones(monkeypatch, rng, dense):
    for name in "_MIN_SAMPLE_ENTRIES", "_TARGET_SAMPLE_ENTRIES":
        monkeypatch.setattr(f"dmca.driver.planning.{name}", 0)
    X = np.zeros((4000, 210), np.float32)
    X[:3900, :200], X[3900:, 200:] = rng.random((3900, 200)) < (0.9 if dense else 0.05), 1
    data = dmca.MultiNetwork({("row", "column"): X if dense else sparse.csr_array(X)})
    with FitContext(data.store) as context:
        parts = sample_link(context, data.store.links["row", "column"], 0)
        parts = context.executor.call_function(list, parts)
    nodes, sample = np.concatenate([p[0] for p in parts]), sparse.vstack([p[1] for p in parts])
    assert np.all(sample.toarray() <= X[nodes])
    counts = sample.count_nonzero(axis=0)
    assert 32 < counts[:200].mean() < 64
    assert 32 < counts[200:].mean() < 64
