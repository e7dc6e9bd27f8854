"""Plots of real-valued links, and of counts with missing cells."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import dmca
from dmca import plot
from dmca.analysis.binning import get_signed_alignments, order_clusters

RNG = np.random.default_rng(0)
ROWS, COLUMNS, BATCHES = np.arange(60) % 3, np.arange(30) % 3, np.arange(60) // 30
VALUES = 3 * (ROWS[:, None] == COLUMNS) + RNG.normal(size=(60, 30)) + 2 * BATCHES[:, None]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_link_shows_standardized_residuals(is_sparse):
    values = VALUES * (RNG.random(VALUES.shape) < 0.4) if is_sparse else VALUES
    link = sparse.csr_array(values) if is_sparse else values
    data = dmca.MultiNetwork({("p", "q"): link}, covariates={"p": BATCHES})
    model = dmca.MCA(3).fit(data)
    expected = values - np.array([values[batch == BATCHES].mean(0) for batch in BATCHES])
    orders = order_clusters(model.n_clusters_, get_signed_alignments(model.solution_))
    for axis, p in enumerate("pq"):
        ranks = np.append(np.argsort(orders[p]), 99)[model.labels_[p]]
        expected = expected.take(np.argsort(ranks, kind="stable"), axis)
    image = plot.link(model, data, ax=Figure().subplots()).images[0]
    np.testing.assert_allclose(image.get_array(), expected / expected.std(), atol=1e-4)
    assert image.norm(0) == 0.5


def test_alignment_and_graph_show_directions():
    model = dmca.MCA(3).fit(VALUES - 2 * BATCHES[:, None])
    image = plot.alignment(model, ("column", "row"), ax=Figure().subplots()).images[0]
    np.testing.assert_array_equal(image.get_array() > 0, np.eye(3))
    assert image.get_array().min() < 0 and image.norm(0) == 0.5
    legend = plot.associations(model, ax=Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["above the mean", "below the mean"]


@pytest.mark.parametrize("is_real", [False, True])
def test_link_with_missing_cells_is_finite(is_real):
    values = VALUES if is_real else RNG.poisson(1 + 5 * (ROWS[:, None] == COLUMNS))
    values = np.where(RNG.random(values.shape) < 0.05, np.nan, values)
    values[7] = np.nan
    ax = plot.link(dmca.MCA(3).fit(values), values, ax=Figure().subplots())
    assert ax.images[0].get_array().shape == (59, 30)
    assert not np.ma.is_masked(ax.images[0].get_array())
