"""F-NMTF keeps all data that has a row for each node on the workers."""

import numpy as np
import pytest
from scipy import sparse

from dmca.array.factor import Factor
from dmca.clustering.types import Settings
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.resources.scheduler import LocalScheduler
from dmca.solvers.fnmtf.axes import FNMTFParams
from dmca.solvers.fnmtf.solver import fit_fnmtf
from tests.cluster import start_client

LINK = ("row", "column")
SIZES = (500, 400)


def count_rows(value):
    """Return the largest number of rows of an array, or of a list of arrays, within `value`."""
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        return max(value.shape, default=0)
    if isinstance(value, list):
        return sum(map(count_rows, value))
    if isinstance(value, dict) or hasattr(value, "__dataclass_fields__"):
        value = tuple(getattr(value, "__dict__", value).values())
    return max(map(count_rows, value), default=0) if isinstance(value, tuple) else 0


@pytest.fixture
def record_row_counts(monkeypatch):
    """Return a function that starts a list of the row counts of the values that graphs return."""

    def start_recording(scheduler_type):
        row_counts, run_graph = [], scheduler_type.run_graph

        def run_and_record(scheduler, graph, *arguments):
            values, nodes = run_graph(scheduler, graph, *arguments)
            if graph.name != "dmca-tiling":  # which returns a bounded sample of the weights
                row_counts.extend(map(count_rows, values))
            return values, nodes

        monkeypatch.setattr(scheduler_type, "run_graph", run_and_record)
        return row_counts

    return start_recording


@pytest.mark.parametrize("mode", ["in memory", "in batches", "no refinement"])
@pytest.mark.slow
def test_tasks_return_no_node_data(mode, record_row_counts, monkeypatch):
    if mode == "in batches":
        monkeypatch.setattr("dmca.solvers.fnmtf.contraction.MAX_IN_MEMORY_ENTRIES", 1000)
    store = planted(SIZES, 50, networks=LINK, degree=3, noise=0.1).build().store
    row_counts = record_row_counts(LocalScheduler)
    monkeypatch.delattr(Factor, "to_numpy")
    settings = Settings(dict.fromkeys(LINK), {}, {}, max_iter=1)
    with FitContext(store) as context:
        fit_fnmtf(context, settings, FNMTFParams(refine=mode != "no refinement"))
    assert 0 < max(row_counts) < min(SIZES)


@pytest.mark.slow
def test_workers_compute_the_same_fit_and_tile_the_neighbor_graph(
    record_row_counts, monkeypatch, tmp_path
):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 256)
    monkeypatch.setattr("dmca.solvers.fnmtf.leiden._MAX_ITERATIONS", 4)
    store = planted(SIZES, 3, degree=6).build(tmp_path / "store.zarr").store
    alpha = {"row": 0.1, "column": 0}
    settings = Settings(dict.fromkeys(LINK, 3), alpha, {}, init="random", max_iter=1)
    monkeypatch.setattr("dmca.solvers.fnmtf.graph_factor._MAX_PRODUCTS", 1)
    monkeypatch.setattr("dmca.solvers.fnmtf.graph_factor._MAX_FLOAT64_NODES", 0)
    params = FNMTFParams(published=True)
    with FitContext(store) as context:
        expected = fit_fnmtf(context, settings, params)
    with start_client(), FitContext(store) as context:
        row_counts = record_row_counts(type(context.executor.scheduler))
        actual = fit_fnmtf(context, settings, params)
        for name in "labels", "confidence":
            for domain, factor in getattr(actual, name).items():
                expected_rows = getattr(expected, name)[domain].to_numpy()
                np.testing.assert_array_equal(factor.to_numpy(), expected_rows)
    assert actual.history == expected.history
    assert 0 < max(row_counts) < 256
