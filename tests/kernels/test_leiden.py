from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dmca.kernels.leiden import LeidenGraph, compute_quality, run_leiden_iteration
from dmca.kernels.random import derive_seed

ROW_COUNT, COLUMN_COUNT = 14, 10
VERTEX_COUNT = ROW_COUNT + COLUMN_COUNT


def build_example(alpha):
    """Return a graph of a link and a network of its rows, and its dense modularity function."""
    generator = np.random.default_rng(0)
    X = generator.random((ROW_COUNT, COLUMN_COUNT))
    X *= (generator.random(X.shape) < 0.2) | np.eye(*X.shape, dtype=bool)
    X[COLUMN_COUNT:, 0] = 1
    X /= X.sum()
    A = np.triu(generator.random((ROW_COUNT, ROW_COUNT)) < 0.2, 1)
    A = (A + A.T) / (2 * A.sum())

    def compute_modularity(labels):
        rows, columns = np.split(labels, [ROW_COUNT])
        barber = (X - np.outer(X.sum(axis=1), X.sum(axis=0)))[rows[:, None] == columns].sum()
        newman = (A - np.outer(A.sum(axis=1), A.sum(axis=0)))[rows[:, None] == rows].sum()
        return barber + alpha / 2 * newman

    masses = np.zeros((VERTEX_COUNT, 5))
    masses[:ROW_COUNT, 0], masses[ROW_COUNT:, 1] = 1, 1
    masses[:ROW_COUNT, 2], masses[ROW_COUNT:, 3] = X.sum(axis=1), X.sum(axis=0)
    masses[:ROW_COUNT, 4] = alpha**0.5 * A.sum(axis=1)
    edges = sparse.csr_array(np.block([[alpha * A, X], [X.T, np.zeros((COLUMN_COUNT,) * 2)]]))
    return LeidenGraph(edges.indptr, edges.indices, edges.data, masses), compute_modularity


def run_iterations(graph, labels, community_count):
    """Return the labels before the first of ten iterations and after each."""
    history = [labels.astype(np.int32)]
    for iteration in range(10):
        seed = derive_seed(iteration)
        history.append(run_leiden_iteration(graph, history[-1], community_count, seed))
    return history


@pytest.mark.parametrize("alpha", [0, 0.7])
@pytest.mark.parametrize("label_count", [1, 3, VERTEX_COUNT])
def test_quality_equals_dense_modularity(alpha, label_count):
    graph, compute_modularity = build_example(alpha)
    labels = np.random.default_rng(1).integers(label_count, size=VERTEX_COUNT, dtype=np.int32)
    assert compute_quality(graph, labels) == pytest.approx(compute_modularity(labels), abs=1e-12)


@pytest.mark.parametrize("alpha", [0, 0.7])
def test_iterations_reach_a_local_optimum_with_connected_communities(alpha):
    graph, compute_modularity = build_example(alpha)
    history = run_iterations(graph, np.arange(VERTEX_COUNT), 0)
    modularities, labels = [compute_modularity(each) for each in history], history[-1]
    assert np.diff(modularities).min() > -1e-12
    for vertex, label in product(range(VERTEX_COUNT), range(labels.max() + 2)):
        moved = np.where(np.arange(VERTEX_COUNT) == vertex, label, labels)
        assert compute_modularity(moved) < modularities[-1] + 1e-12
    edges = sparse.csr_array((graph.weights, graph.targets, graph.offsets)).toarray()
    assert connected_components(edges * (labels[:, None] == labels))[0] == len(set(labels))


@pytest.mark.parametrize("community_count", [2, 9])
def test_each_of_a_fixed_number_of_communities_keeps_rows_and_columns(community_count):
    graph, compute_modularity = build_example(0.7)
    history = run_iterations(graph, np.arange(VERTEX_COUNT) % community_count, community_count)
    assert compute_modularity(history[-1]) > compute_modularity(history[0]) + 0.1
    for axis_labels in np.split(history[-1], [ROW_COUNT]):
        assert set(axis_labels) == set(range(community_count))
