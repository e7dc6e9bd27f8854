from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import dmca
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.driver.context import FitContext
from dmca.kernels.leiden import compute_quality
from dmca.solvers.fnmtf import contraction, neighbors
from dmca.solvers.fnmtf.axes import FNMTFParams, prepare_axes
from dmca.solvers.fnmtf.graph_factor import compute_published_factor, compute_whitening
from dmca.solvers.fnmtf.leiden_graph import build_node_graph
from dmca.solvers.fnmtf.updates import assign_nodes

LINK = ("row", "column")


def create_context(link, **networks):
    return FitContext(dmca.MultiNetwork({LINK: link}, networks).store)


def generate_link(shape=(30, 45), density=0.3):
    generator = np.random.default_rng(0)
    return generator.random(shape) * (generator.random(shape) < density)


def read_matrix(context, operator):
    matrix = contraction.load_matrix(context, operator)
    return context.executor.call_function(sparse.csr_array.toarray, matrix)


def compute_graph_factor(network, k):
    with create_context(generate_link(), row=network) as context:
        axis = replace(prepare_axes(context, published=True)[0], alpha=1.0)
        B, squared_norm = compute_published_factor(context, axis, k, dict, FNMTFParams(), seed=0)
    assert squared_norm == pytest.approx(np.sum(B.to_numpy() ** 2))
    return B.to_numpy()


@pytest.mark.parametrize("rank", [9, 4])
def test_whitening_gives_an_orthonormal_basis_of_the_columns(tiling, rank):
    generator = np.random.default_rng(0)
    U = generator.normal(size=(30, rank)) @ generator.normal(size=(rank, 9))
    degrees = generator.random(30)
    with create_context(generate_link()) as context:
        whitening = compute_whitening(context, Factor("row", U), Factor("row", degrees))
    scaled = np.sqrt(degrees)[:, None] * U
    basis = scaled @ whitening
    np.testing.assert_allclose(basis.T @ basis, np.diag(np.arange(9) < rank), atol=1e-10)
    np.testing.assert_allclose(basis @ (basis.T @ scaled), scaled, atol=1e-10)


@pytest.mark.parametrize("graph", ["random", "star"])  # a star has one positive eigenvalue
def test_graph_factor_matches_a_dense_eigensolver(tiling, graph):
    network = generate_link((30, 30))
    if graph == "star":
        network[1:] = 0
        network[0, 0] = 0
    network = np.maximum(network, network.T)
    scale = (network.sum(axis=1) > 0) / np.sqrt(network.sum(axis=1).clip(1e-9))
    values, vectors = np.linalg.eigh(network * np.outer(scale, scale))
    expected = vectors[:, -4:] * values[-4:].clip(0) @ vectors[:, -4:].T
    B = compute_graph_factor(network, 4)
    np.testing.assert_allclose(B @ B.T, expected, atol=1e-6)


def test_graph_factor_is_constant_on_each_of_many_components():
    B = compute_graph_factor(np.kron(np.eye(10), 1 - np.eye(3)), 4)
    np.testing.assert_allclose(B.T @ B, np.eye(4), atol=1e-6)
    np.testing.assert_allclose(B, np.repeat(B[::3], 3, axis=0), atol=1e-6)


def test_exact_neighbors_break_ties_by_index_and_skip_orthogonal_rows(tiling):
    link = 1.0 * (generate_link(density=0.06) > 0)
    unit_rows = link / np.linalg.norm(link, axis=1, keepdims=True).clip(1e-9)
    cosines = (unit_rows @ unit_rows.T * (1 - np.eye(30))).astype(np.float32)
    order = np.argsort(-cosines, axis=1, kind="stable")[:, :5]
    top_cosines = np.take_along_axis(cosines, order, axis=1)
    with create_context(link) as context:
        axis, params = prepare_axes(context, published=True)[0], FNMTFParams(5, "heat")
        rows = contraction.load_matrix(context, axis.link)
        indices = neighbors.find_exact_neighbors(context, "row", rows, 5).indices.to_numpy()
        graph = read_matrix(context, neighbors.build_neighbor_graph(context, axis, dict, params, 0))
    np.testing.assert_array_equal(indices, np.where(top_cosines > 0, order, -1))
    expected = np.zeros((30, 30))
    np.put_along_axis(expected, order, (top_cosines > 0) * np.exp(2 * top_cosines - 2), axis=1)
    np.testing.assert_allclose(graph, np.maximum(expected, expected.T), rtol=1e-5)


@pytest.mark.parametrize("max_candidates", [2**18, 2000])
def test_approximate_neighbors_have_high_recall(monkeypatch, max_candidates):
    monkeypatch.setattr(neighbors, "_MAX_CANDIDATES", max_candidates)
    points = np.random.default_rng(0).normal(size=(4000, 6)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points[7] = 0
    with create_context(sparse.eye_array(4000, format="csr")) as context:
        result = neighbors.find_approximate_neighbors(context, Factor("row", points), 10, seed=0)
    indices, cosines = result.indices.to_numpy(), points[8:208] @ points.T
    assert (indices[7] == -1).all()
    assert not (indices == 7).any()
    assert not (indices == np.arange(4000)[:, None]).any()
    ranks = np.take_along_axis(np.argsort(np.argsort(-cosines)), indices[8:208], axis=1)
    assert np.mean(ranks <= 10 * max(4000 / max_candidates, 1)) > 0.85


def test_an_emptied_cluster_keeps_the_member_with_the_smallest_gain(tiling):
    scores = np.zeros((30, 3))
    scores[:, 0] = 1 + np.arange(30.0)[::-1]
    scores[29, 1] = 9  # its move would refill cluster 1, but it must return to cluster 2
    labels = Factor("row", np.array([0] * 27 + [1, 1, 2]), 3)
    features, is_active = {"link": Factor("row", scores)}, Factor("row", np.ones(30, bool))
    with create_context(generate_link()) as context:
        state = assign_nodes(context, labels, features, {"link": np.eye(3)}, is_active)
    assert state.labels.to_numpy().tolist() == [0] * 28 + [1, 2]
    assert state.moved_count == 1
    np.testing.assert_allclose(state.sums["link"], np.eye(3)[state.labels.to_numpy()].T @ scores)


def test_contraction_beyond_the_limit_keeps_the_largest_entries(monkeypatch):
    monkeypatch.setattr(contraction, "MAX_IN_MEMORY_ENTRIES", 25)
    link = generate_link()
    with create_context(link) as context:
        actual = read_matrix(context, MatrixOperator(context.store.links[LINK], dtype="float64"))
    np.testing.assert_array_equal(actual, link * (link >= np.sort(link.ravel())[-50]))


def test_contracted_graph_has_the_modularity_gains_of_the_nodes(tiling):
    X, A, alpha = generate_link(), generate_link((30, 30)), 0.6
    A = np.maximum(A, A.T)
    generator = np.random.default_rng(1)
    vertices = generator.permutation(75) % 13 - 1
    partitions = generator.integers(4, size=(2, 12), dtype=np.int32)

    def compute_modularity(vertex_labels):
        rows, columns = np.split(np.append(vertex_labels, -1)[vertices], [30])
        barber, newman = (
            (W - np.outer(W.sum(axis=1), W.sum(axis=0)))[rows[:, None] == labels].sum()
            for W, labels in ((X / X.sum(), columns), (A / A.sum(), rows))
        )
        return barber + alpha / 2 * newman

    with create_context(X, row=A) as context:
        axes, executor = prepare_axes(context, published=False), context.executor
        persisted_vertices = executor.persist_call(np.copy, vertices)
        graph = build_node_graph(context, axes, {"row": alpha}, persisted_vertices)
        actual = [executor.call_function(compute_quality, graph, each) for each in partitions]
    expected = [compute_modularity(each) for each in partitions]
    assert np.diff(actual) == pytest.approx(np.diff(expected), abs=1e-7)
