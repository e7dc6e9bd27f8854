"""The methods that the two papers compare against, as short in-memory reference code.

X is the n x m link, F (n x k) and G (m x l) are the factors, and S aligns their clusters. A is
a side's graph, already multiplied by its weight, and D its degrees. Every method takes
(X, (k, l), (A_f, A_g), seed). A rule is written for F, and gives G's on the transposes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from dmca.metrics import table_modularity

MAX_STEPS, TOLERANCE, TINY = 300, 1e-4, 1e-12


class CoClusters(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    alignment: np.ndarray | None = None  # S, for unit columns in F and G


def fit_kmeans(X, k, graphs, seed) -> CoClusters:
    """scikit-learn's k-means, on the rows and on the columns."""
    return CoClusters(_cluster_points(X, k[0], seed), _cluster_points(X.T, k[1], seed))


def fit_onmtf(X, k, graphs, seed) -> CoClusters:
    """Orthogonal tri-factorisation (Ding et al. 2006), "NMTF_Chris" in the MCA paper."""

    def update_side(X, F, S, G):
        M = X @ G @ S.T
        return F * np.sqrt(M / (F @ (F.T @ M) + TINY))

    def update_factors(F, S, G):
        S = S * np.sqrt(_compute_alignment_ratio(X, F, S, G))
        F = update_side(X, F, S, G)
        return F, S, update_side(X.T, G, S.T, F)

    return _assign_by_argmax(*_iterate_updates(update_factors, _initialize_by_kmeans(X, k, seed)))


def fit_dnmtf(X, k, graphs, seed) -> CoClusters:
    """Tri-factorisation with a graph on each side (Shang et al. 2012)."""

    def update_factors(F, S, G):
        S = S * _compute_alignment_ratio(X, F, S, G)
        F = F * _compute_graph_ratio(X, F, G @ S.T, graphs[0])
        G = G * _compute_graph_ratio(X.T, G, F @ S, graphs[1])
        return _normalize_columns(F, S, G)

    F, S, G = _iterate_updates(update_factors, _initialize_randomly(X, k, seed))
    rows, columns = _cluster_points(F, k[0], seed), _cluster_points(G, k[1], seed)
    # k-means numbers its clusters anew, so S is carried over to them.
    to_rows, to_columns = (
        normalize(_encode_one_hot(*side), axis=0) for side in ((rows, k[0]), (columns, k[1]))
    )
    return CoClusters(rows, columns, (to_rows.T @ F) @ S @ (G.T @ to_columns))


def fit_drcc(X, k, graphs, seed) -> CoClusters:
    """Dual regularised co-clustering (Gu and Zhou 2009), in which S has either sign."""

    def update_side(X, F, S, G, A):
        P, Q = X @ G @ S.T, S @ (G.T @ G) @ S.T
        numerator = A @ F + P.clip(0) + F @ (-Q).clip(0)
        denominator = A.sum(axis=1)[:, None] * F + (-P).clip(0) + F @ Q.clip(0)
        return F * np.sqrt(numerator / (denominator + TINY))

    def update_factors(F, S, G):
        S = np.linalg.pinv(F.T @ F) @ (F.T @ (X @ G)) @ np.linalg.pinv(G.T @ G)
        F = update_side(X, F, S, G, graphs[0])
        return _normalize_columns(F, S, update_side(X.T, G, S.T, F, graphs[1]))

    return _assign_by_argmax(*_iterate_updates(update_factors, _initialize_by_kmeans(X, k, seed)))


def fit_gnmf(X, k, graphs, seed) -> CoClusters:
    """Graph regularised NMF (Cai et al. 2011): S = I, and only the rows have a graph."""

    def update_factors(F, S, G):
        F = F * _compute_graph_ratio(X, F, G, graphs[0])
        return F, S, G * (X.T @ F) / (G @ (F.T @ F) + TINY)

    F, _, G = _initialize_randomly(X, (k[0], k[0]), seed)
    return _assign_by_argmax(*_iterate_updates(update_factors, (F, np.eye(k[0]), G)))


def fit_rcc_style(X, k, graphs, seed) -> CoClusters:
    """After robust co-clustering (Du and Shen 2013), without its constraint on the row sums."""
    dense, edges = X.toarray(), [A.tocoo() for A in graphs]

    def scale_edges(A, F):
        distances = np.linalg.norm(F[A.row] - F[A.col], axis=1)
        return sparse.csr_array((A.data / (2 * distances + 1e-3), A.coords), A.shape)

    def update_factors(F, S, G):
        fitted = F @ S @ G.T
        limit = np.median(np.abs(dense - fitted))
        clean = fitted + (dense - fitted).clip(-limit, limit)  # X − E, with E soft-thresholded
        S = S * np.sqrt(_compute_alignment_ratio(clean, F, S, G))
        F = F * np.sqrt(_compute_graph_ratio(clean, F, G @ S.T, scale_edges(edges[0], F)))
        G = G * np.sqrt(_compute_graph_ratio(clean.T, G, F @ S, scale_edges(edges[1], G)))
        return F, S, G

    F, S, G = _initialize_by_kmeans(X, k, seed)
    return _assign_by_argmax(
        *_iterate_updates(update_factors, (F, S * _compute_alignment_ratio(X, F, S, G), G))
    )


def fit_bnmtf_style(X, k, graphs, seed, sparsity=0.1) -> CoClusters:
    """After bounded tri-factorisation (Zhang and Yeung 2012), by projected gradient.

    It minimises ‖A − U B U'‖² + sparsity ΣU over 0 ≤ U ≤ 1 and B ≥ 0, for A = [[0, X], [X', 0]].
    U has k + l columns, since the two sides of a community never share one.
    """
    A = sparse.block_array([[None, X], [X.T, None]], format="csr")
    rate = 1.0

    def compute_loss(U, B):
        BC = B @ (U.T @ U)
        return np.sum(BC * BC.T) - 2 * np.sum((U.T @ (A @ U)) * B) + sparsity * U.sum()

    def update_factors(U, B):
        nonlocal rate
        AU, C = A @ U, U.T @ U
        B = B * (U.T @ AU) / (C @ B @ C + TINY)
        gradient, previous = 4 * (U @ (B @ C @ B) - AU @ B) + sparsity, compute_loss(U, B)
        rate *= 2
        while compute_loss(moved := (U - rate * gradient).clip(0, 1), B) > previous and rate > TINY:
            rate /= 2
        return moved, B

    F, S, G = _initialize_by_kmeans(X, k, seed)
    U = linalg.block_diag(F, G).clip(0, 1)
    U, B = _iterate_updates(
        update_factors, (U, sparse.block_array([[None, S], [S.T, None]]).toarray())
    )
    n, k = F.shape
    return _assign_by_argmax(U[:n, :k], B[:k, k:], U[n:, k:])


def build_neighbor_graph(X, n_neighbors: int) -> sparse.csr_array:
    """Joins each row to its nearest rows by cosine, with weight 1."""
    graph = kneighbors_graph(X, min(n_neighbors, X.shape[0] - 1), metric="cosine")
    return sparse.csr_array(graph.maximum(graph.T))


def compute_matched_modularity(X, rows: np.ndarray, columns: np.ndarray) -> float:
    """Barber's modularity, once row and column clusters are paired in the best way."""
    k = max(rows.max(), columns.max()) + 1
    edges = X.tocoo()
    table = sparse.coo_array((edges.data, (rows[edges.row], columns[edges.col])), (k, k)).toarray()
    excess = table - np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return table_modularity(table[:, linear_sum_assignment(excess, maximize=True)[1]])


def _iterate_updates(update_factors: Callable, factors: tuple) -> tuple:
    for _ in range(MAX_STEPS):
        previous, factors = factors[0], update_factors(*factors)
        if np.linalg.norm(factors[0] - previous) < TOLERANCE * np.linalg.norm(previous):
            break
    return factors


def _compute_alignment_ratio(X, F, S, G):
    return (F.T @ (X @ G)) / ((F.T @ F) @ S @ (G.T @ G) + TINY)


def _compute_graph_ratio(X, F, basis, A):
    """The multiplier of F for ‖X − F basis'‖² + tr(F' (D − A) F)."""
    return (X @ basis + A @ F) / (F @ (basis.T @ basis) + A.sum(axis=1)[:, None] * F + TINY)


def _initialize_randomly(X, k, seed):
    rng = np.random.default_rng(seed)
    return rng.random((X.shape[0], k[0])), rng.random(k), rng.random((X.shape[1], k[1]))


def _initialize_by_kmeans(X, k, seed):
    start = fit_kmeans(X, k, None, seed)
    F, G = _encode_one_hot(start.rows, k[0]) + 0.2, _encode_one_hot(start.columns, k[1]) + 0.2
    return F, F.T @ (X @ G), G


def _cluster_points(points, k, seed):
    return KMeans(k, n_init=1, random_state=seed).fit_predict(points)


def _encode_one_hot(labels, k):
    return (labels[:, None] == np.arange(k)).astype(float)


def _normalize_columns(F, S, G):
    f, g = np.linalg.norm(F, axis=0) + TINY, np.linalg.norm(G, axis=0) + TINY
    return F / f, S * np.outer(f, g), G / g


def _assign_by_argmax(F, S, G) -> CoClusters:
    F, S, G = _normalize_columns(F, S, G)
    return CoClusters(F.argmax(axis=1), G.argmax(axis=1), S)
