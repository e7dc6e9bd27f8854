"""Time and peak memory of the default command on partitioned parquet, with two workers.

    python -m benchmarks.distributed_import DIRECTORY [--nodes 500000 2000000] [--import-only]

DIRECTORY takes the parquet files, which are used again, the scratch files and the result. The
scheduler runs in this process, and the command in another. A peak is the kernel's high-water mark
of resident memory (Linux only), which is reset after each phase.
"""

import argparse
import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness import format_table

CLUSTER_COUNT = 8
EDGES_PER_FILE = 10**6
NOISE_FRACTION = 0.1
NAME_MULTIPLIER = 2_147_483_647  # a prime, so that the order of the names is unrelated to the files


def write_edges(directory: Path, node_count: int, degree: int) -> None:
    """Write a planted link of 90% users and 10% items. Each user is in `degree` files."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import parquet

    def format_names(prefix, indices, size):
        numbers = pc.cast(indices * NAME_MULTIPLIER % size, "string")
        return pc.binary_join_element_wise(prefix, numbers, "")

    items_per_cluster = node_count // 10 // CLUSTER_COUNT
    item_count = items_per_cluster * CLUSTER_COUNT
    user_count, rng = node_count - item_count, np.random.default_rng(0)
    staging_directory = directory.with_suffix(".partial")
    staging_directory.mkdir(parents=True, exist_ok=True)
    parts = product(range(degree), range(0, user_count, EDGES_PER_FILE))
    for index, (edge_index, start) in enumerate(parts):
        users = np.arange(start, min(start + EDGES_PER_FILE, user_count))
        items = users % item_count  # a node's cluster is its index modulo CLUSTER_COUNT
        if edge_index:
            offsets = CLUSTER_COUNT * rng.integers(items_per_cluster, size=len(users))
            is_noise = rng.random(len(users)) < NOISE_FRACTION
            noise = rng.integers(item_count, size=len(users))
            items = np.where(is_noise, noise, offsets + users % CLUSTER_COUNT)
        columns = {
            "user": format_names("user-", users, user_count),
            "item": format_names("item-", items, item_count),
            "weight": rng.integers(1, 4, len(users)),
        }
        parquet.write_table(pa.table(columns), staging_directory / f"part.{index}.parquet")
    staging_directory.rename(directory)


def reset_peak_memory(process_id: int) -> int:
    """Return the peak resident megabytes of a process since the previous call."""
    status = Path(f"/proc/{process_id}/status").read_text()
    Path(f"/proc/{process_id}/clear_refs").write_text("5")
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 // 10**6


def run_command(arguments: list[str], process_ids: list[int]) -> list[list]:
    """Run the command here, and return each phase's seconds and the peak of each process."""
    import dmca
    from dmca.cli import main

    rows, process_ids = [], [os.getpid(), *process_ids]
    start = time.perf_counter()

    def finish_phase(phase):
        nonlocal start
        seconds, start = time.perf_counter() - start, time.perf_counter()
        rows.append([phase, round(seconds), *map(reset_peak_memory, process_ids)])
        print(*rows[-1], file=sys.stderr, flush=True)  # as progress, since a phase can take long

    def wrap_method(method, phase):
        def call_method(*args, **options):
            result = method(*args, **options)
            finish_phase(phase)
            return result

        return call_method

    methods = {"import": (dmca.MultiNetwork, "__init__")}
    if arguments[0] == "fit":
        methods |= {"fit": (dmca.MCA, "fit"), "test": (dmca.MCA, "test_associations")}
    with ExitStack() as patches:
        for phase, (owner, name) in methods.items():
            method = wrap_method(getattr(owner, name), phase)
            patches.enter_context(patch.object(owner, name, method))
        if status := main(arguments):
            raise RuntimeError(f"dmca exited with status {status}.")
    if arguments[0] == "fit":
        finish_phase("export")
    return rows


def measure_command(args: argparse.Namespace, node_count: int, client) -> list[list]:
    edges = args.directory / f"edges-{node_count}-{args.degree}"
    if not edges.exists():
        write_edges(edges, node_count, args.degree)
    command = ["fit", "--out", args.directory / "result"]
    if args.import_only:
        command = ["import", args.directory / "data.zarr"]
    command += ["--link", "user", "item", edges, "--overwrite", "--quiet"]
    command += ["--scheduler", client.scheduler.address, "--scratch", args.directory]
    process_ids = [*client.run(os.getpid).values(), os.getpid()]
    for process_id in process_ids:
        reset_peak_memory(process_id)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        rows = pool.submit(run_command, list(map(str, command)), process_ids).result()
    return [[f"{node_count:,}", *row] for row in rows]


def main() -> None:
    from benchmarks.cluster import start_cluster  # the command's process must not import it

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500_000, 2_000_000])
    parser.add_argument("--degree", type=int, default=4, help="edges of each user")
    parser.add_argument("--worker-memory", default="2GB", help="the limit of each worker")
    parser.add_argument("--import-only", action="store_true")
    args = parser.parse_args()
    processes = "client", "worker 1", "worker 2", "scheduler"
    header = ["nodes", "phase", "seconds", *(f"{process}, MB" for process in processes)]
    with start_cluster(2, args.worker_memory) as client:
        for node_count in args.nodes:
            print(format_table(header, measure_command(args, node_count, client)), flush=True)
    print(f"Targets: the client under 750 MB, and each worker under {args.worker_memory}.")


if __name__ == "__main__":
    main()
