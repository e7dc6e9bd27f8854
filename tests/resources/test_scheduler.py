import threading
import time
from concurrent.futures import ThreadPoolExecutor

from dmca.resources.cluster import ClusterScheduler
from dmca.resources.reduction import TaskGraph
from dmca.resources.scheduler import LocalScheduler, limit_threads
from tests.cluster import start_client


def test_threads_end_with_the_run():
    """A pool that outlives its run would deadlock in a forked process."""
    with limit_threads(2), LocalScheduler() as scheduler:
        threads = scheduler.map_calls("test", [(threading.current_thread,)] * 4, 2)
    assert len(threads) == 4
    assert not any(thread.is_alive() for thread in threads)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_tasks_of_a_lost_last_worker_run_on_its_replacement():
    graph = TaskGraph("test")
    graph.placement_order = keys = [graph.add_task("", abs, -1).key]
    with (
        ThreadPoolExecutor(1) as pool,
        start_client(n_workers=1) as client,
        ClusterScheduler(client) as scheduler,
    ):
        cluster = client.cluster
        cluster.scale(0)
        wait_until(lambda: not cluster.workers and not cluster.scheduler.workers)
        result = pool.submit(scheduler.run_graph, graph, keys, [], 1)
        wait_until(lambda: cluster.scheduler.unrunnable)
        cluster.scale(1)
        assert result.result(timeout=30)[0] == [1]
