import numpy as np
import pytest
from scipy.special import xlogy

from dmca.array.factor import Factor
from dmca.clustering.block_model import (
    build_partition,
    compute_partition_objective,
    refine_partition,
)
from dmca.clustering.initialization import initialize_random_labels
from dmca.clustering.preprocessing import build_scaled_graph
from dmca.datasets import planted
from dmca.driver.context import FitContext

LINK, NETWORK = ("row", "column"), ("row", "row")
COUNTS = {"row": 3, "column": 4}


def to_one_hot(partition, p):
    return np.eye(COUNTS[p])[partition.labels[p].to_numpy()]


def run_dense_sweep(W, H_p, H_q):
    B = H_p.T @ W @ H_q
    B += 1e-3 * B.mean()
    scores = W @ H_q @ np.log(B / B.sum(axis=1, keepdims=True)).T + np.log(H_p.sum(axis=0) + 0.5)
    return np.eye(H_p.shape[1])[scores.argmax(axis=1)]


def compute_dense_information(B):
    return xlogy(B, B * B.sum() / np.outer(B.sum(axis=1), B.sum(axis=0))).sum()


@pytest.mark.usefixtures("tiling")
def test_a_sweep_equals_the_dense_rule():
    data = planted((40, 30), COUNTS, degree=25)
    with FitContext(data.build().store) as context:
        graph = build_scaled_graph(context, "none")
        initial = build_partition(
            context, graph, initialize_random_labels(context, graph, COUNTS, 0)
        )
        refined, _ = refine_partition(context, graph, initial, {LINK: 1.0}, seed=0, max_iter=1)
    W = data.links[LINK].toarray()
    rows = run_dense_sweep(W, to_one_hot(initial, "row"), to_one_hot(initial, "column"))
    columns = run_dense_sweep(W.T, to_one_hot(initial, "column"), rows)
    np.testing.assert_array_equal(to_one_hot(refined, "row"), rows)
    np.testing.assert_array_equal(to_one_hot(refined, "column"), columns)
    np.testing.assert_allclose(refined.tables[LINK], rows.T @ W @ columns)


@pytest.mark.usefixtures("tiling")
def test_sweeps_with_a_network_increase_the_objective():
    data = planted((40, 30), COUNTS, degree=25, networks=["row"])
    weights = {LINK: 1.0, NETWORK: 0.6}
    with FitContext(data.build().store) as context:
        graph = build_scaled_graph(context, "none")
        initial = build_partition(
            context, graph, initialize_random_labels(context, graph, COUNTS, 0)
        )
        refined, report = refine_partition(context, graph, initial, weights, seed=0)
    rows, columns = to_one_hot(refined, "row"), to_one_hot(refined, "column")
    expected = compute_dense_information(rows.T @ data.links[LINK] @ columns + 1e-12)
    expected += 0.3 * compute_dense_information(rows.T @ data.networks["row"] @ rows + 1e-12)
    expected += sum(xlogy(H.sum(axis=0), H.mean(axis=0)).sum() for H in (rows, columns))
    assert compute_partition_objective(refined, weights) == pytest.approx(expected)
    assert compute_partition_objective(refined, weights) > compute_partition_objective(
        initial, weights
    )
    assert report.stop_reason == "converged"


def test_nodes_without_a_cluster_join_their_neighbours():
    data = planted((200, 100), 3, noise=0.1, degree=60)
    partial_labels = {
        p: Factor(p, np.where(np.arange(len(truth)) < 30, truth, -1), 3)
        for p, truth in data.labels.items()
    }
    with FitContext(data.build().store) as context:
        graph = build_scaled_graph(context)
        refined, _ = refine_partition(
            context, graph, build_partition(context, graph, partial_labels), {LINK: 1.0}, seed=0
        )
    np.testing.assert_array_equal(refined.labels["row"].to_numpy(), data.labels["row"])
