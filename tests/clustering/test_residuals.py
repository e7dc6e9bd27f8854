import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dmca
from dmca.array.factor import Factor
from dmca.clustering.degrees import compute_degrees
from dmca.clustering.preprocessing import build_scaled_graph
from dmca.clustering.principal_components import compute_principal_components
from dmca.clustering.residuals import build_residual_matrix, multiply_transposed
from dmca.driver.context import FitContext

LINK = "sample", "feature"


def create_context(W, covariates=None):
    tables = None if covariates is None else {"sample": pd.DataFrame(covariates)}
    return FitContext(dmca.MultiNetwork({LINK: W}, covariates=tables).store)


def create_covariates(rng, row_count):
    """Return a table of covariates and its design matrix."""
    batches, age = np.arange(row_count) % 2, rng.normal(50, 10, row_count)
    table = {"batch": np.array(["a", "b"])[batches], "age": age}
    return table, np.column_stack([np.ones(row_count), batches, age])


def get_residuals(context, matrix):
    identity = Factor(matrix.row_domain, np.eye(context.sizes[matrix.row_domain], dtype="float32"))
    return multiply_transposed(context, matrix, identity)[0].to_numpy().T


def regress_observed(W, design):
    R = np.zeros(W.shape)
    for column, values in enumerate(W.T):
        rows = ~np.isnan(values)
        fit = design[rows] @ np.linalg.lstsq(design[rows], values[rows])[0]
        R[rows, column] = values[rows] - fit
    return R


@pytest.mark.parametrize("shape", [(40, 24), (24, 40)])
def test_residuals_of_a_table_with_gaps_equal_a_regression_on_observed_cells(tiling, shape):
    rng = np.random.default_rng(0)
    covariates, design = create_covariates(rng, shape[0])
    W = rng.normal(size=shape) + design @ rng.normal(size=(3, shape[1])) / 10 + 1000
    W[rng.random(shape) < 0.05] = W[3] = np.nan
    with create_context(W, covariates) as context:
        matrix = build_residual_matrix(context, LINK, "none")
        expected = regress_observed(W, design)
        np.testing.assert_allclose(get_residuals(context, matrix), expected, atol=0.05)
        np.testing.assert_allclose(matrix.columns.squares.to_numpy(), (expected**2).sum(0), 1e-3)


def test_residuals_of_a_sparse_signed_link_equal_a_regression(tiling):
    rng = np.random.default_rng(0)
    covariates, design = create_covariates(rng, 30)
    W = sparse.random_array((30, 90), density=0.1, rng=0, data_sampler=rng.standard_normal)
    with create_context(W, covariates) as context:
        matrix = build_residual_matrix(context, LINK, "none")
        assert not matrix.operator.matrix.dense
        expected = regress_observed(W.toarray(), design)
        np.testing.assert_allclose(get_residuals(context, matrix), expected, atol=1e-5)


def test_residuals_of_counts_are_degree_scaled_and_adjusted(tiling):
    rng = np.random.default_rng(0)
    covariates, design = create_covariates(rng, 30)
    W = rng.poisson(2, (30, 20)) * 1.0
    a, b = ((degrees + degrees.mean()) ** -0.5 for degrees in (W.sum(1), W.sum(0)))
    design = np.column_stack([design, np.log(W.sum(1)), np.log(W.sum(1)) ** 2])
    expected = regress_observed(a[:, None] * W * b, (a * W.sum(1))[:, None] * design)
    with create_context(W, covariates) as context:
        actual = get_residuals(context, build_residual_matrix(context, LINK, "none"))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(40, 24), (24, 40)])
def test_principal_components_equal_the_singular_value_decomposition(tiling, shape):
    rng = np.random.default_rng(0)
    W = rng.normal(size=shape) + rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    left, values, _ = np.linalg.svd(W - W.mean(axis=0))
    with create_context(W) as context:
        matrices = [build_residual_matrix(context, LINK, "none")]
        components = compute_principal_components(context, matrices, {LINK: 1.0}, 6, 0)
        scores = components.scores.to_numpy()[:, :2]
    np.testing.assert_allclose(components.variances[:2], values[:2] ** 2, rtol=1e-3)
    np.testing.assert_allclose(np.abs(scores), np.abs(left[:, :2] * values[:2]), atol=0.03)


def test_missing_counts_get_their_expectation_from_the_degrees(tiling):
    rng = np.random.default_rng(0)
    complete = np.outer(rng.integers(0, 9, 30), rng.integers(1, 9, 20)) * 1.0
    W = np.where(rng.random(complete.shape) < 0.1, np.nan, complete)
    with create_context(W) as context:
        degrees, _ = compute_degrees(context, build_scaled_graph(context, "none").operators[LINK])
        np.testing.assert_allclose(degrees["sample"].to_numpy(), complete.sum(axis=1), rtol=0.01)
