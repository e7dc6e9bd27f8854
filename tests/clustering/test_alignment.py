import numpy as np

from dmca.clustering.alignment import compute_alignment


def test_explicit_eta_yields_the_minimizer_for_unit_columns():
    rng = np.random.default_rng(0)
    W, rows, columns = (
        rng.random((12, 9)),
        np.eye(3)[np.arange(12) % 3],
        np.eye(2)[np.arange(9) % 2],
    )
    S = compute_alignment(rows.T @ W @ columns, rows.sum(axis=0), columns.sum(axis=0), eta=4.4)
    rows, columns = (H / np.linalg.norm(H, axis=0) for H in (rows, columns))
    np.testing.assert_allclose(S, np.maximum(rows.T @ W @ columns - 2.2, 0))
    assert 0 < np.count_nonzero(S) < S.size


def test_two_clusters_that_are_aligned_with_nothing_are_not_aligned_with_each_other():
    table, sizes = np.diag([900.0, 900, 0]) + 20, np.full(3, 10)
    np.testing.assert_array_equal(compute_alignment(table, sizes, sizes) > 0, np.diag([1, 1, 0]))
