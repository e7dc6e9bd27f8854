import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, SchedulerPlugin, Status

import dmca
from dmca.array.executor import BlockExecutor
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.array.spilling import SpillPolicy
from dmca.driver.context import FitContext, IterationStats
from tests.fault_tolerance.cases import (
    THOROUGH,
    TRUTH,
    assert_same_fit,
    read_result,
    thorough_only,
    write_store,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

SOLVERS = {
    "assign": partial(dmca.MCA, 4),
    "short assign": partial(dmca.MCA, 4, alpha=1.0, max_iter=2, n_init=1),
    "automatic k": dmca.MCA,
    "multiplicative": partial(dmca.MCA, 4, solver="multiplicative", max_iter=5),
    "paper": partial(dmca.MCA.from_paper, 4, max_iter=2),
    "fnmtf": partial(dmca.FNMTF, 4),
    "fnmtf, automatic k": dmca.FNMTF,
    "fnmtf paper": partial(dmca.FNMTF.from_paper, 4, max_iter=5),
}
DEFAULT_CASES = {("short assign", "store"), ("paper", "scratch"), ("fnmtf", "memory")}


def run_short_fit(data):
    """Each graph costs tens of milliseconds on a cluster, and the paper's solver has the fewest."""
    if THOROUGH:
        return dmca.MCA(4, alpha=1.0, init="random", max_iter=6, tol=0).fit(data)
    return dmca.MCA.from_paper(4, max_iter=2).fit(data)


@pytest.fixture(scope="module")
def expected(store):
    return run_short_fit(store)


@pytest.fixture(autouse=True)
def wait_for_both_workers(cluster):
    """A worker that is killed while it starts would not be started again."""
    cluster.wait_for_workers(2, timeout=120)
    nannies = cluster.workers.values()
    wait_until(lambda: all(nanny.process.status == Status.running for nanny in nannies))


@contextmanager
def run_at_tasks(cluster, actions):
    """Call `actions[n](worker)` as the scheduler assigns the nth task of the passes."""

    class TaskCounter(SchedulerPlugin):
        name, count = "counter", 0

        def transition(self, key, start, finish, *_, **__):
            if finish == "processing" and cluster.scheduler.tasks[key].worker_restrictions:
                self.count += 1
                if action := actions.pop(self.count, None):
                    action(cluster.scheduler.tasks[key].processing_on)

    cluster.scheduler.add_plugin(TaskCounter())
    try:
        yield
    finally:
        cluster.scheduler.remove_plugin("counter")
    assert not actions


def kill_worker(worker):
    os.kill(worker.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def get_cache_sizes(client):
    def list_sizes():
        from dmca.resources.runtime import _open_runs

        return [state.cache.size for state in _open_runs.values()]

    return [size for each in client.run(list_sizes).values() for size in each]


@contextmanager
def start_external_worker(cluster, client, *wrapper, **environment):
    """A third worker, started as a batch job starts one."""
    arguments = ["worker", cluster.scheduler_address, "--no-nanny", "--nthreads", "1"]
    arguments += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    with subprocess.Popen(
        [*wrapper, sys.executable, "-P", "-m", "dask", *arguments],
        env=os.environ | environment,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            wait_until(lambda: len(client.nthreads()) == 3)
            yield
        finally:
            process.kill()
    wait_until(lambda: len(client.nthreads()) == 2)


@pytest.mark.parametrize(
    ("solver", "storage"),
    [
        pytest.param(
            solver, storage, marks=() if (solver, storage) in DEFAULT_CASES else thorough_only
        )
        for solver in SOLVERS
        for storage in ("memory", "store", "scratch")
    ],
)
def test_cluster_and_threads_give_the_same_fit(
    cluster, store, solver, storage, monkeypatch, tmp_path
):
    data = write_store(None) if storage == "memory" else store
    expected = SOLVERS[solver]().fit(data)
    if storage == "scratch":
        monkeypatch.setattr("dmca.array.spilling.LARGE_FACTOR_BYTES", 0)
    with Client(cluster) as client:
        before = cluster.scheduler.n_tasks
        model = SOLVERS[solver](scratch=tmp_path).fit(data)
        assert cluster.scheduler.n_tasks - before >= model.usage_["passes"] > 0
        assert not get_cache_sizes(client)
    assert_same_fit(model, expected)


@thorough_only
def test_cluster_and_threads_give_the_same_inference(cluster, store):
    def run_inference():
        model = dmca.MCA(4).fit(store)
        predictions = model.predict("row", {"column": TRUTH.links["row", "column"]})
        return model.test_associations(store), model.contributions(store).edges, predictions

    tests, edges, predictions = run_inference()
    with Client(cluster):
        remote = run_inference()
    assert remote[0].equals(tests)
    assert remote[1].equals(edges)
    np.testing.assert_array_equal(remote[2], predictions)


def test_cluster_and_threads_write_the_same_store(cluster, tmp_path):
    truth = dmca.datasets.planted((300, 100), dense=True)
    local = write_store(tmp_path / "local.zarr", truth).store.matrices["row", "column"]
    with Client(cluster):
        remote = write_store(tmp_path / "remote.zarr", truth).store.matrices["row", "column"]
    assert (remote.digest, remote.total) == (local.digest, local.total)


@pytest.mark.parametrize("storage", ["memory", pytest.param("store", marks=thorough_only)])
@pytest.mark.parametrize(
    "task", [5, *(pytest.param(n, marks=thorough_only) for n in (1, 2, 8, 11))]
)
def test_killed_worker_does_not_change_the_fit(cluster, store, expected, storage, task):
    """The cluster recomputes the factors and the tiles from the client that the worker held."""
    data = write_store(None) if storage == "memory" else store
    with Client(cluster), run_at_tasks(cluster, {task: kill_worker}):
        assert_same_fit(run_short_fit(data), expected)


def test_workers_may_leave_and_join(cluster, store, expected, monkeypatch):
    sizes, worker_counts = {2: 1, 5: 2}, []

    def resize_cluster(executor):
        worker_counts.append(len(executor.cluster.workers))
        if executor.pass_count in sizes:
            cluster.scale(sizes[executor.pass_count])
            wait_until(lambda: len(client.nthreads()) == sizes[executor.pass_count])

    monkeypatch.setattr(BlockExecutor, "_finish_pass", resize_cluster)
    with Client(cluster) as client:
        assert_same_fit(run_short_fit(store), expected)
    assert worker_counts[:6] == [2, 2, 1, 1, 1, 2]


@thorough_only
def test_a_fit_waits_while_all_workers_are_dead(cluster, store, expected):
    def kill_all(_):
        for worker in cluster.scheduler.workers.values():
            kill_worker(worker)

    data = write_store(None)
    with Client(cluster), run_at_tasks(cluster, {6: kill_all}):
        assert_same_fit(run_short_fit(data), expected)


def compute_degrees(context):
    operator = MatrixOperator(context.store.matrices["row", "row"])
    return context.multiply("row", operator @ Factor("row", np.ones(400, np.float32))).to_numpy()


def test_tiles_stay_cached_on_their_workers(cluster, store, tmp_path):
    """Once each worker has read its tiles, the files are not needed again."""
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    with Client(cluster) as client, FitContext(dmca.MultiNetwork.open(copy).store) as context:
        first = compute_degrees(context)
        shutil.rmtree(next(copy.glob("*/matrix-1-0/values/c")))
        for _ in range(5):
            np.testing.assert_array_equal(compute_degrees(context), first)
        assert len(get_cache_sizes(client)) == 2


@pytest.mark.parametrize("iteration_count", [14, pytest.param(500, marks=thorough_only)])
@pytest.mark.parametrize("is_scratch_shared", [True, False])
def test_scheduler_task_count_is_bounded(
    cluster, store, iteration_count, is_scratch_shared, monkeypatch
):
    data, task_counts = dmca.MultiNetwork.open(store).store, []
    operator = MatrixOperator(data.matrices["row", "row"])
    monkeypatch.setattr(SpillPolicy, "can_spill", lambda _: is_scratch_shared)
    monkeypatch.setattr("dmca.array.pass_runner._MAX_LINEAGE_DEPTH", 5)

    def update_factor(factor, _):
        normalize = lambda nodes, product: (product / product.max(), None)  # noqa: E731
        factor, _ = context.map_blocks(
            "row", normalize, operator @ factor, outputs=[OutputSpec(width=8)]
        )
        task_counts.append(len(cluster.scheduler.tasks))
        return factor, IterationStats(1.0)

    with Client(cluster), FitContext(data) as context:
        start = Factor("row", np.ones((400, 8), np.float32))
        context.iterate("steps", update_factor, start, max_iter=iteration_count)
    assert len(task_counts) == iteration_count
    assert max(task_counts) <= 2 * max(task_counts[:6])
    wait_until(lambda: not cluster.scheduler.tasks)


def test_an_interrupt_leaves_the_cluster_usable(cluster, store, expected):
    def send_interrupt(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    data, previous = write_store(None), signal.signal(signal.SIGINT, signal.default_int_handler)
    with Client(cluster) as client:
        # The exception is kept, with its frames, as a notebook keeps it.
        with (
            run_at_tasks(cluster, {7: send_interrupt}),
            pytest.raises(KeyboardInterrupt) as exception_info,
        ):
            run_short_fit(data)
        signal.signal(signal.SIGINT, previous)
        wait_until(lambda: not cluster.scheduler.tasks)
        assert_same_fit(run_short_fit(data), expected)
        assert not get_cache_sizes(client)
    assert exception_info.traceback


def test_a_client_that_disconnects_leaves_no_state_on_the_cluster(cluster, store):
    with Client(cluster) as observer:
        client = Client(cluster)
        with client.as_current(), FitContext(dmca.MultiNetwork.open(store).store) as context:
            compute_degrees(context)
            assert sum(get_cache_sizes(observer)) > 0
            client.close()
            wait_until(lambda: not get_cache_sizes(observer))
    names = [*cluster.scheduler.plugins, *cluster.scheduler.worker_plugins]
    assert not [name for name in names if name.startswith("dmca")]


@thorough_only
def test_pass_that_kills_its_workers_raises(cluster, store, monkeypatch):
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    operator = MatrixOperator((data := dmca.MultiNetwork.open(store).store).matrices["row", "row"])
    with (
        Client(cluster),
        FitContext(data) as context,
        pytest.raises(dmca.BudgetError, match="Workers died again"),
    ):
        context.map_blocks(
            "row", lambda nodes, tiles: nodes.start or os._exit(1), operator.select_tiles()
        )


@thorough_only
def test_a_lost_scheduler_leaves_a_checkpoint(store, run_command, tmp_path, monkeypatch):
    fit = ["fit", store, "-k", 4, "--no-test", "--paper", "--max-iter", 9, "--out"]
    scheduler_file = tmp_path / "scheduler.json"
    options = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    scheduler, worker = (
        subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *options, "--scheduler-file", scheduler_file]
        )
        for arguments in (["scheduler", "--port", "0"], ["worker", "--no-nanny"])
    )
    try:
        wait_until(scheduler_file.exists)
        with monkeypatch.context() as patch:
            patch.setattr("dmca.driver.checkpoint.MIN_SAVE_INTERVAL", 0)
            patch.setattr(
                BlockExecutor,
                "_finish_pass",
                lambda executor: executor.pass_count == 9 and scheduler.kill(),
            )
            status, errors = run_command(*fit, tmp_path / "out", "--scheduler", scheduler_file)
    finally:
        for process in scheduler, worker:
            process.kill(), process.wait()
    assert status == 1
    assert "connection to the dask scheduler was lost" in errors
    assert "Resuming" in run_command(*fit, tmp_path / "out", "--resume").errors
    assert run_command(*fit, tmp_path / "uninterrupted").status == 0
    assert read_result(tmp_path / "out") == read_result(tmp_path / "uninterrupted")


def test_worker_with_another_version_is_rejected(cluster, store):
    def set_version(version):
        import dmca.version

        dmca.version.__version__ = version

    with Client(cluster) as client:
        address, before = min(client.nthreads()), cluster.scheduler.n_tasks
        client.run(set_version, "0.0.1", workers=[address])
        try:
            with pytest.raises(dmca.InputError, match=f"worker {address} has dmca 0.0.1"):
                run_short_fit(store)
        finally:
            client.run(set_version, dmca.__version__)
    assert cluster.scheduler.n_tasks == before


@thorough_only
def test_worker_without_dmca_is_rejected(cluster, store, tmp_path):
    (tmp_path / "dmca.py").write_text("raise ModuleNotFoundError('dmca')")
    with (
        Client(cluster) as client,
        start_external_worker(cluster, client, PYTHONPATH=str(tmp_path)),
        pytest.raises(dmca.InputError, match=r"worker .* has no dmca"),
    ):
        run_short_fit(store)


def test_worker_without_file_access_is_rejected(cluster, store, get_tmpfs_prefix, monkeypatch):
    hidden_directory = store.parent
    with (
        Client(cluster) as client,
        start_external_worker(cluster, client, *get_tmpfs_prefix(hidden_directory)),
    ):
        before = cluster.scheduler.n_tasks
        with pytest.raises(dmca.InputError, match=f"worker .* cannot see {store}"):
            run_short_fit(store)
        monkeypatch.setattr("dmca.array.spilling.SMALL_FACTOR_BYTES", 0)
        monkeypatch.setattr("dmca.resources.memory_plan._FACTOR_FRACTION", 0)
        data = write_store(None)
        assert cluster.scheduler.n_tasks == before
        with pytest.raises(dmca.BudgetError, match=f"workers cannot see {hidden_directory}"):
            dmca.MCA(4, scratch=hidden_directory).fit(data)


def test_corruption_on_a_worker_is_reported(cluster, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    next(copy.glob("*/matrix-0-0/far/c/2/0")).unlink()
    with Client(cluster), pytest.raises(dmca.DamageError, match="row-column, the tile of block 2"):
        run_short_fit(copy)


@thorough_only
def test_the_command_uses_a_scheduler(cluster, store, run_command, tmp_path):
    fit = ["fit", store, "-k", 4, "--no-test", "--paper", "--max-iter", 3, "--out"]
    assert run_command(*fit, tmp_path / "threads").status == 0
    assert (
        run_command(*fit, tmp_path / "remote", "--scheduler", cluster.scheduler_address).status == 0
    )
    assert read_result(tmp_path / "remote") == read_result(tmp_path / "threads")
    status, errors = run_command(*fit, tmp_path / "none", "--scheduler", tmp_path / "absent.json")
    assert status == 2
    assert "no such file" in errors
    assert {path.name for path in tmp_path.iterdir()} == {"threads", "remote"}


@thorough_only
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_started_workers_exit_with_the_command(store, tmp_path, signal_number):
    """Ctrl-C reaches the whole process group; a killed command cannot stop its workers."""
    fit = ["fit", store, "-k", "4", "--paper", "--max-iter", "100000", "--out", tmp_path / "out"]
    script = "import sys, dmca.cli, dmca.driver.checkpoint as c; c.MIN_SAVE_INTERVAL = 0; "
    process = subprocess.Popen(
        [sys.executable, "-c", script + "sys.exit(dmca.cli.main())", *fit, "--workers", "1"],
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        checkpoint = Path(tmp_path, "out/.dmca-work/checkpoint/fit/zarr.json")
        wait_until(lambda: checkpoint.exists() or process.poll() is not None)
        (
            process.send_signal
            if signal_number == signal.SIGKILL
            else partial(os.killpg, process.pid)
        )(signal_number)
        errors = process.communicate(timeout=120)[1].decode()  # until all have closed the pipe
    finally:
        if process.poll() is None:
            process.kill()
    assert checkpoint.exists()
    if signal_number != signal.SIGKILL:
        assert process.returncode == 1
        assert "Give --resume" in errors
        assert "Traceback" not in errors
