"""The cost of streaming and of workers, without a process's start and export.

    python -m benchmarks.passes DIRECTORY [streamed] [workers]

DIRECTORY takes the stores of `benchmarks.scale`. Each time is the best of several.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from distributed import Client, LocalCluster

import dmca
from benchmarks.harness import format_table, measure_time
from benchmarks.scale import K, build_store, create_dataset
from dmca.array.factor import Factor
from dmca.clustering.block_model import build_partition, refine_partition
from dmca.clustering.preprocessing import build_scaled_graph
from dmca.driver.context import FitContext
from dmca.resources.runtime import get_tile_cache
from dmca.resources.scheduler import get_thread_count

LINK = ("row", "column")
LARGE_BUDGET = "10GB"


def open_store(directory, name):
    if not (store := directory / f"{name}.zarr").exists():
        build_store(name, store, "2GB")
    return dmca.MultiNetwork.open(store)


def measure_fastest(function, repeats=5):
    return min(measure_time(function).seconds for _ in range(repeats))


def read_tiles(store):
    with ThreadPoolExecutor(get_thread_count()) as pool:
        list(
            pool.map(
                lambda row_block: sum(1 for _ in row_block.iter_tiles()),
                store.links[LINK].row_blocks["row"],
            )
        )


def measure_sweep(store, labels, cached):
    with FitContext(store, LARGE_BUDGET) as context:
        if not cached:
            get_tile_cache(context.executor.scheduler.run_id).try_insert = lambda *_: None
        graph = build_scaled_graph(context)
        start = build_partition(context, graph, {p: Factor(p, labels[p], K) for p in LINK})
        return measure_fastest(
            lambda: refine_partition(context, graph, start, {LINK: 1.0}, seed=0, max_iter=1)
        )


def measure_streaming(directory):
    rows = []
    for name in "1e8", "dense 4GB":
        store, labels = open_store(directory, name).store, create_dataset(name).labels
        reading = measure_fastest(lambda store=store: read_tiles(store))
        cached, uncached = (measure_sweep(store, labels, cached) for cached in (True, False))
        rows.append([name, reading, cached, uncached, uncached / (reading + cached)])
    header = ["data", "reading the tiles", "cached sweep", "streamed sweep", "over their sum"]
    return format_table(header, rows)


def measure_workers(directory):
    data, model = open_store(directory, "1e8"), dmca.MCA(K, memory="6GB", progress=False)
    rows = [["two threads", measure_fastest(lambda: model.fit(data), 3)]]
    for count in 1, 2:
        options = {"memory_limit": "3GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            LocalCluster(n_workers=count, threads_per_worker=1, **options) as cluster,
            Client(cluster),
        ):
            rows.append(
                [f"{count} x one-thread worker", measure_fastest(lambda: model.fit(data), 3)]
            )
    return format_table(["a fit of 1e8 on", "seconds"], rows)


def main():
    parts = {"streamed": measure_streaming, "workers": measure_workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    args = parser.parse_args()
    args.directory.mkdir(exist_ok=True)
    for part in args.parts or parts:
        print(parts[part](args.directory), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
