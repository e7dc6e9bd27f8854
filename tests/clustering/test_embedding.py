import numpy as np
import pytest

import dmca
from dmca.clustering.embedding import compute_embedding, is_separated
from dmca.clustering.preprocessing import build_scaled_graph
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed, draw_uniform

LINK = ("row", "column")


def compute_dense_embedding(W, initial, step_count):
    def whiten_columns(U):
        U = U - U.mean(axis=0)
        variances, axes = np.linalg.eigh(U.T @ U)
        return U @ (axes / np.sqrt(variances)) @ axes.T

    def normalize_rows(Y, exponent):
        return Y / np.linalg.norm(Y, axis=1, keepdims=True) ** exponent

    rows, columns = (1 / np.sqrt(d + d.mean()) for d in (W.sum(axis=1), W.sum(axis=0)))
    N, X = rows[:, None] * W * columns, whiten_columns(initial)
    for _ in range(step_count):
        X = whiten_columns(normalize_rows(N.T @ whiten_columns(normalize_rows(N @ X, 0.5)), 0.5))
    return normalize_rows(N @ X, 1)


@pytest.mark.usefixtures("tiling")
def test_embedding_equals_the_dense_reference():
    W = planted((40, 30), 3, degree=15).links[LINK]
    with FitContext(dmca.MultiNetwork({LINK: W}).store) as context:
        embedding = (
            compute_embedding(
                context, build_scaled_graph(context, "none"), {LINK: 1.0}, 5, 0, max_iter=2
            )
            .rows["row"]
            .to_numpy()
        )
    initial = draw_uniform(derive_seed(0, "vectors", "column"), 0, 30, 5)[:, :4].astype(float)
    np.testing.assert_allclose(
        embedding[:, :4], compute_dense_embedding(W.toarray(), initial, 2), atol=1e-3
    )


@pytest.mark.parametrize(("noise", "separated"), [(0.3, True), (1.0, False)])
def test_iteration_stops_early_only_at_a_spectral_gap(noise, separated):
    with FitContext(planted((3000, 2000), 4, noise=noise).build().store) as context:
        _, states, report = compute_embedding(
            context, build_scaled_graph(context), {LINK: 1.0}, 16, 0, leading_count=3, tol=0
        )
    assert is_separated(states, 3) == separated == (report.n_iter <= 5)
