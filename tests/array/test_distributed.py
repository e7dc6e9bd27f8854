import numpy as np
import pytest
import scipy.linalg  # noqa: F401
from dask.utils import key_split
from distributed import Client, get_task_stream
from threadpoolctl import threadpool_info, threadpool_limits

import dmca
from dmca.array.executor import BlockExecutor
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.resources.cluster import ClusterScheduler
from dmca.resources.scheduler import LocalScheduler
from dmca.storage.arrays import StoredArray
from tests.array.test_executor import build_example, run_two_passes
from tests.cluster import start_client, start_cluster


@pytest.fixture
def task_counts(monkeypatch):
    """The number of fused tasks in each graph that a cluster runs."""
    counts, run_graph = [], ClusterScheduler.run_graph

    def record_task_count(scheduler, graph, *arguments):
        counts.append(len(graph.placement_order))
        return run_graph(scheduler, graph, *arguments)

    monkeypatch.setattr(ClusterScheduler, "run_graph", record_task_count)
    return counts


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.slow_variants
def test_a_two_dimensional_grid_feeds_more_workers_with_equal_results(
    dense, is_stored, monkeypatch, task_counts, tmp_path
):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 8)
    monkeypatch.setattr("dmca.storage.partition.MAX_TILE_WIDTH", {False: 10, True: 10})
    store, _ = build_example(dense, target=tmp_path / "store" if is_stored else None)
    expected = run_two_passes(store)[1]
    with start_client(n_workers=8) as client:
        np.testing.assert_equal(run_two_passes(store)[1], expected)
        plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
        assert "dmca" not in str(plugins.values())
    assert [count >= 8 for count in task_counts] == [True, True, False, True]  # one reads no tile


def test_tasks_grow_with_the_data_once_each_thread_has_eight(monkeypatch, task_counts):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 1)
    monkeypatch.setattr("dmca.array.pass_planner._TASK_WORK", 1)
    store, _ = build_example(dense=False)
    with start_client(n_workers=2):
        run_two_passes(store)
    assert max(task_counts) == 16


@pytest.mark.slow
def test_an_adaptive_cluster_grows_and_tasks_are_named_after_stages(monkeypatch):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 100)
    data, worker_counts = dmca.datasets.planted((800, 100), 3).build(), []
    expected = dmca.MCA(3).fit(data).labels_
    with start_cluster(n_workers=1) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=1, maximum=3, target_duration="1ms", interval="20ms")
        monkeypatch.setattr(
            BlockExecutor, "_finish_pass", lambda _: worker_counts.append(len(cluster.worker_spec))
        )
        with get_task_stream(client) as stream:
            model = dmca.MCA(3).fit(data)
    np.testing.assert_equal(model.labels_, expected)
    assert max(worker_counts) > 1
    assert any(task["key"][0].startswith("dmca-embedding-") for task in stream.data)


def test_workers_write_a_large_final_factor_straight_to_scratch(monkeypatch, tmp_path):
    monkeypatch.setattr("dmca.array.spilling.SMALL_FACTOR_BYTES", 100)
    store, values = planted((60, 40), 2).build().store, np.arange(60.0)
    outputs = [OutputSpec(is_final=True), OutputSpec(), OutputSpec("int8", is_final=True)]
    with start_client(), FitContext(store, scratch=tmp_path) as context:
        *factors, _ = context.map_blocks(
            "row", lambda _, x: (x, x, x, None), Factor("row", values), outputs=outputs
        )
        assert [isinstance(each.array, StoredArray) for each in factors] == [True, False, False]
        np.testing.assert_array_equal(factors[0].to_numpy(), values)


def test_a_small_output_is_one_chunk_and_tasks_have_the_whole_name_of_their_stage(monkeypatch):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 8)
    monkeypatch.setattr("dmca.array.graph.SMALL_RESULT_BYTES", 300)
    store, matrices = build_example(dense=False)
    product = MatrixOperator(store.matrices["a", "b"]) @ Factor("b", np.ones(37))
    outputs = [OutputSpec("float64"), OutputSpec("float32")]
    with start_client() as client, get_task_stream(client) as stream, FitContext(store) as context:
        *factors, _ = context.run_stage(
            "choose k", context.map_blocks, "a", lambda _, x: (x, x, None), product, outputs=outputs
        )
        assert [each.array.npartitions for each in factors] == [4, 1]
        for each in factors:
            np.testing.assert_allclose(each.to_numpy(), matrices["a", "b"].sum(axis=1), rtol=1e-5)
    assert "dmca-choose-k" in {key_split(task["key"]) for task in stream.data}


def test_overlapping_runs_restore_the_blas_threads():
    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first = LocalScheduler().__enter__()
        with LocalScheduler():
            first.__exit__()
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}
