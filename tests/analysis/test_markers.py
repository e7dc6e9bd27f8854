import numpy as np
import pandas as pd
import pytest
from scipy.special import kl_div

import dmca
from dmca.analysis.markers import _rank_by_weight, find_markers, find_markers_with_block_sums
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import compute_block_sums
from dmca.clustering.preprocessing import fit_log_transform
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.storage.matrix import MemoryRowBlock


@pytest.mark.parametrize("mean", [0.1, 1000])
def test_the_bound_on_scores_loses_no_marker_of_a_long_block(mean):
    rng = np.random.default_rng(0)
    weights = rng.poisson(mean * rng.lognormal(size=(20_000, 1)), (20_000, 12)).astype(np.float32)
    degrees, fractions = weights.sum(axis=1, dtype=float), np.full(12, 1 / 12, np.float32)
    expected = np.outer(degrees, fractions)
    scores = np.where(weights > expected, kl_div(weights, expected), 0)
    top = _rank_by_weight(slice(0, 20_000), weights, degrees, fractions, np.zeros(20_000), 15)
    np.testing.assert_allclose(top.records[..., 0], -np.sort(-scores.T)[:, :15], rtol=1e-6)


@pytest.mark.parametrize(("shape", "dense"), [((60, 40), False), ((40, 60), True)])
def test_one_read_gives_the_markers_and_block_sums_of_three(tiling, shape, dense, monkeypatch):
    truth = planted(shape, {"row": 3, "column": 4}, dense=dense)
    store = dmca.MultiNetwork(
        {pair: np.asarray(W) if dense else W for pair, W in truth.links.items()}
    ).store
    matrix = store.matrices["row", "column"]
    labels = {p: Factor(p, truth.labels[p], truth.n_clusters[p]) for p in store.sizes}
    groups = {p: Factor(p, np.arange(n) % 6 - 1, 5) for p, n in store.sizes.items()}
    operator = MatrixOperator(matrix).with_transforms(fit_log_transform(matrix))
    reads, iter_tiles = [], MemoryRowBlock.iter_tiles
    monkeypatch.setattr(
        MemoryRowBlock, "iter_tiles", lambda block: reads.append(id(block)) or iter_tiles(block)
    )
    with FitContext(store) as context:
        markers, sums = find_markers_with_block_sums(context, operator, groups, labels, 5)
        assert len(reads) == len(set(reads)) and len(markers) == 2
        np.testing.assert_array_equal(sums, compute_block_sums(context, (operator, groups))[0])
        for (p, q), table in markers.items():
            expected = find_markers(context, matrix, labels[p], None, labels[q], 5)
            pd.testing.assert_frame_equal(table, expected)
