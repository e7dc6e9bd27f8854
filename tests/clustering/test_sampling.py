import dask.array as da
import numpy as np
import pytest
from distributed import get_worker

from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.assignment import LinearRule
from dmca.clustering.labels import compute_cluster_sizes
from dmca.clustering.sampling import (
    draw_leverage_sample,
    draw_uniform_sample,
    fit_on_samples,
    label_rows,
)
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed
from tests.cluster import start_client


@pytest.fixture
def client():
    with start_client() as client:
        yield client


@pytest.mark.parametrize(("nonzero_count", "expected_size"), [(100, 20), (7, 7)])
def test_sample_has_distinct_nonzero_rows(context, nonzero_count, expected_size):
    rows = np.zeros((100, 1), np.float32)
    rows[-nonzero_count:, 0] = 1 + np.arange(nonzero_count)
    drawn = draw_uniform_sample(context, Factor("row", rows), 20, derive_seed(0))
    [sample] = fit_on_samples(context, [(drawn, (np.ravel,))])
    assert len(sample) == len(set(sample) - {0}) == expected_size
    assert (np.diff(sample) < 0).any()


def test_leverage_sample_includes_a_rare_direction(context):
    rows = np.zeros((100, 2), np.float32)
    rows[10:99, 0] = rows[99, 1] = 1
    drawn = draw_leverage_sample(context, Factor("row", rows), 10, derive_seed(0))
    [sample] = fit_on_samples(context, [(drawn, (np.array,))])
    assert len(sample) <= 10
    assert sample[:, 1].sum() == 1
    assert sample.any(axis=1).all()


def test_sample_is_fitted_on_a_worker(client):
    with FitContext(planted().build().store) as context:
        rows = Factor("row", np.ones((context.sizes["row"], 2), np.float32))
        drawn = draw_uniform_sample(context, rows, 20, derive_seed(0))
        [address] = fit_on_samples(context, [(drawn, (lambda _: get_worker().address,))])
    assert address in client.nthreads()


@pytest.mark.parametrize("mode", ["threads", "spilled", "cluster"])
def test_dask_ml_applies_the_rule_to_every_row(mode, monkeypatch, request):
    for name, value in {"_MIN_DASK_ML_ROWS": 1, "_LABEL_CHUNK_ROWS": 40}.items():
        monkeypatch.setattr(f"dmca.clustering.sampling.{name}", value)
    if mode == "spilled":
        monkeypatch.setattr("dmca.resources.memory_plan._FACTOR_FRACTION", 0)
        monkeypatch.setattr("dmca.array.spilling.SMALL_FACTOR_BYTES", 0)
    elif mode == "cluster":
        request.getfixturevalue("client")
    context, rng = request.getfixturevalue("context"), np.random.default_rng(0)
    points = rng.standard_normal((100, 4), np.float32) * (np.arange(100)[:, None] % 9 > 0)
    rule = LinearRule(rng.standard_normal((4, 3), np.float32), rng.random(3, np.float32))
    rows, _ = context.map_blocks(
        "row", lambda nodes: (points[nodes], None), outputs=[OutputSpec(width=4)]
    )
    assert isinstance(rows.array, da.Array) == (mode != "spilled")

    labels = label_rows(context, rows, rule, 3)

    expected = (points @ rule.coefficients + rule.intercepts).argmax(axis=1)
    expected[::9] = -1
    assert labels.array.chunks == ((40, 40, 20),)
    np.testing.assert_array_equal(labels.to_numpy(), expected)
    np.testing.assert_array_equal(
        compute_cluster_sizes(context, labels), np.bincount(expected + 1)[1:]
    )
