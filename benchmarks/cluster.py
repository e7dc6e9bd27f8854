"""How well a fit uses a cluster: task counts, balance, overhead, traffic and the critical path.

    python -m benchmarks.cluster DIRECTORY [utilization] [traffic] [critical-path] [history]

DIRECTORY takes the stores; those that exist are used again. With fewer cores than workers, these
figures describe the task graphs and are not a speed-up.
"""

import argparse
import logging
import subprocess
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from graphlib import TopologicalSorter
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import psutil
from dask.callbacks import Callback
from dask.local import get_sync
from dask.task_spec import DataNode
from distributed import Client, LocalCluster, get_task_stream
from distributed.comm import tcp

import dmca
from benchmarks.harness import format_table
from benchmarks.scale import DATA
from dmca.array.executor import BlockExecutor
from dmca.clustering import constants
from dmca.datasets import planted
from dmca.metrics import nmi
from dmca.resources.cluster import ClusterScheduler, WorkerInfo
from dmca.resources.scheduler import Scheduler

CLUSTER_COUNT = 32
SHAPES = {
    "square": {"sizes": (250_000, 250_000), "degree": 200},
    "tall": {"sizes": (1_000_000, 20_000), "degree": 50},
    "wide": {"sizes": (20_000, 1_000_000), "degree": 2500},
    "dense": {"sizes": (20_000, 2_500), "dense": True},
}


@contextmanager
def start_cluster(
    worker_count: int, memory_limit: str, nannies_in_client: bool = False
) -> Iterator[Client]:
    """Yield a client whose workers have loaded the kernels. The scheduler runs in this process.

    The workers and their nannies come from `dask worker`. With `nannies_in_client` they come from
    `LocalCluster`, which runs the nannies in this process.
    """
    load_kernels()  # compiles them once for all workers
    with ExitStack() as stack:
        cluster = LocalCluster(
            n_workers=worker_count * nannies_in_client,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        )
        client = stack.enter_context(Client(stack.enter_context(cluster)))
        if not nannies_in_client:
            command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
            command += [
                f"--nworkers={worker_count}",
                "--nthreads=1",
                f"--memory-limit={memory_limit}",
            ]
            command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            workers = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(workers.terminate)
            client.wait_for_workers(worker_count, timeout=600)
        client.gather(
            [client.submit(load_kernels, workers=[name], pure=False) for name in client.nthreads()]
        )
        yield client


def get_child_cpu_seconds() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def load_kernels() -> None:
    for dense in False, True:
        with TemporaryDirectory() as directory:
            data = planted(dense=dense).build(Path(directory) / "data.zarr")
            for min_work in 0, np.inf:  # with and without label propagation
                with patch.object(constants, "MIN_PROPAGATION_WORK", min_work):
                    dmca.MCA(progress=False).fit(data)


def build_store(path: Path, **options) -> Path:
    if not path.exists():
        planted(n_clusters=CLUSTER_COUNT, **options).build(path, memory="2GB")
    return path


def get_compute_intervals(stream) -> dict:
    """Return (worker, start, stop) by task key."""
    return {
        task["key"]: (task["worker"], step["start"], step["stop"])
        for task in stream.data
        for step in task["startstops"]
        if step["action"] == "compute"
    }


def compute_mean_concurrency(starts: np.ndarray, stops: np.ndarray) -> float:
    """Return the mean number of running tasks, over the time in which any is running."""
    times = np.concatenate([starts, stops])
    order = np.argsort(times, kind="stable")
    running_counts = np.cumsum(np.repeat([1, -1], len(starts))[order])[:-1]
    return float((stops - starts).sum() / np.diff(times[order])[running_counts > 0].sum())


def measure_utilization(args: argparse.Namespace) -> str:
    rows = []
    stores = {
        name: build_store(args.directory / f"{name}.zarr", **SHAPES[name]) for name in args.shapes
    }
    with start_cluster(args.workers, "3GB", args.nannies_in_client) as client:
        for name, store in stores.items():
            worker_seconds = -get_child_cpu_seconds()
            client_seconds = -time.process_time()
            with get_task_stream(client) as stream:
                dmca.MCA(progress=False, scratch=args.directory).fit(store)
                client_seconds += time.process_time()
            worker_seconds += get_child_cpu_seconds()
            intervals = get_compute_intervals(stream).values()
            busy_seconds = Counter[str]()
            for worker, start, stop in intervals:
                busy_seconds[worker] += stop - start
            _, starts, stops = map(np.array, zip(*intervals, strict=True))
            balance = busy_seconds.total() / args.workers / max(busy_seconds.values())
            overhead = client_seconds / (client_seconds + worker_seconds)
            rows.append([name, compute_mean_concurrency(starts, stops), balance, overhead])
    header = ["store", "tasks running", "mean worker over busiest", "client and scheduler CPU"]
    return format_table(header, [*rows, ["target", "at least 6", "at least 0.7", "under 0.15"]])


def measure_traffic(args: argparse.Namespace) -> str:
    """Count the bytes that the client and the scheduler send and receive in a default fit."""
    byte_counts, rows = [], []

    def count_frames(function):
        async def call_and_count(*arguments, **options):
            result = await function(*arguments, **options)
            frames = result if isinstance(result, list) else arguments[0]
            byte_counts.append(sum(memoryview(frame).nbytes for frame in frames))
            return result

        return call_and_count

    with start_cluster(2, "3GB"):
        for row_count in 100_000, 400_000, 1_600_000:
            path = args.directory / f"{row_count}-rows.zarr"
            store = build_store(path, sizes=(row_count, 20_000), degree=20, noise=0.3)
            byte_counts.clear()
            with (
                patch.object(tcp, "to_frames", count_frames(tcp.to_frames)),
                patch.object(tcp, "from_frames", count_frames(tcp.from_frames)),
            ):
                model = dmca.MCA(progress=False, scratch=args.directory).fit(store)
            rows.append([f"{row_count:,}", model.usage_["passes"], sum(byte_counts) / 1e6])
    return format_table(["rows", "passes", "MB through the client and the scheduler"], rows)


class SimulatedCluster(ClusterScheduler):
    """Plans for `worker_count` one-thread workers, and times each task in this thread.

    Attributes
    ----------
    graphs : list of (dict, dict)
        For each graph, the dependencies and the CPU seconds of each task.
    """

    def __init__(self, worker_count: int) -> None:
        super().__init__(client=None)
        self.workers = {
            f"tcp://worker-{index}": WorkerInfo(1, 8 * 10**9, True) for index in range(worker_count)
        }
        self.graphs = []

    __enter__, share_data = Scheduler.__enter__, Scheduler.share_data
    refresh_workers, has_lost_workers = Scheduler.refresh_workers, lambda _: False
    can_access_path, can_read_path = Scheduler.can_access_path, Scheduler.can_read_path

    def run_graph(self, graph, computed_keys, persisted_keys, max_concurrency):
        seconds = Counter()
        with Callback(
            pretask=lambda key, *_: seconds.subtract({key: time.thread_time()}),
            posttask=lambda key, *_: seconds.update({key: time.thread_time()}),
        ):
            values, chunks = get_sync(graph.tasks, [computed_keys, persisted_keys])
        self.graphs.append(({key: task.dependencies for key, task in graph.tasks.items()}, seconds))
        pairs = zip(persisted_keys, chunks, strict=True)
        return list(values), {key: DataNode(key, chunk) for key, chunk in pairs}


def measure_critical_path(args: argparse.Namespace) -> str:
    """Run the graphs of the billion-entry fit, as planned for 100 workers, one task at a time."""
    load_kernels()
    rows = []
    for cluster_count, n_init in product(args.k, args.starts):
        truth = planted(n_clusters=cluster_count, noise=0.7, **DATA["1e9"])
        suffix = "" if cluster_count == CLUSTER_COUNT else f"-k{cluster_count}"
        if not (store := args.directory / f"1e9{suffix}.zarr").exists():
            truth.build(store, memory="2GB")
        scheduler = SimulatedCluster(100)
        with patch("dmca.array.pass_planner.create_scheduler", return_value=scheduler):
            model = dmca.MCA(
                cluster_count, n_init=n_init or None, progress=False, scratch=args.directory
            ).fit(store)
        task_count = sum(len(seconds) for _, seconds in scheduler.graphs)
        total = sum(seconds.total() for _, seconds in scheduler.graphs)
        critical = sum(compute_longest_path(*graph) for graph in scheduler.graphs)
        method = "label propagation" if model.chosen_.get("sampled") else "embedding"
        counts = [cluster_count, model.usage_["passes"], len(scheduler.graphs), task_count]
        score = nmi(truth.labels["row"], model.labels_["row"])
        rows.append([method, *counts, total, critical, total / critical, score])
        print(*rows[-1], file=sys.stderr, flush=True)  # as progress, since a row takes minutes
    header = ["method", "k", "passes", "graphs", "tasks", "task seconds", "critical path", "ratio"]
    return format_table([*header, "NMI"], rows)


def compute_longest_path(dependencies: dict, seconds: dict) -> float:
    finish_times = {}
    for key in TopologicalSorter(dependencies).static_order():
        start = max((finish_times[each] for each in dependencies.get(key, ())), default=0.0)
        finish_times[key] = start + (seconds.get(key, 0.0) if key in dependencies else 0.0)
    return max(finish_times.values(), default=0.0)


def measure_history(args: argparse.Namespace) -> str:
    """Count the scheduler's tasks after each pass of 500 multiplicative iterations."""
    task_counts = []
    with start_cluster(2, "2GB") as client:
        tasks = client.cluster.scheduler.tasks
        with patch.object(BlockExecutor, "_finish_pass", lambda _: task_counts.append(len(tasks))):
            model = dmca.MCA.from_paper(4, max_iter=500, tol=0, progress=False)
            model.fit(planted((3000, 1000), 4).build())
    maxima = [int(part.max()) for part in np.array_split(task_counts, 5)]
    return format_table(["iterations", "maximum tasks in each fifth"], [[model.n_iter_, maxima]])


PARTS = {
    "utilization": measure_utilization,
    "traffic": measure_traffic,
    "critical-path": measure_critical_path,
    "history": measure_history,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--workers", type=int, default=12, help="for the utilization")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument(
        "--nannies-in-client",
        action="store_true",
        help="for the utilization: count the workers' nannies as the client, as in a LocalCluster",
    )
    parser.add_argument("-k", type=int, nargs="+", default=[32, 200], help="for the critical path")
    parser.add_argument(
        "--starts",
        type=int,
        nargs="+",
        default=[0, 1],
        help="n_init; 0 is the default solver, and 1 forces the embedding",
    )
    args = parser.parse_args()
    args.directory.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    for part in args.parts or PARTS:
        print(PARTS[part](args), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
