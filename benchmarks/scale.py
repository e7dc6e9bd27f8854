"""Past RAM and on workers: time, peak memory over all processes, and planted NMI.

    python -m benchmarks.scale DIRECTORY [CASE ...]

DIRECTORY takes the stores, up to 33 GB; those that are there already are used again.
Every figure is of a whole process: start, fit, association test, export and report.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

import dmca
from benchmarks.harness import DMCA, format_table, measure_time, run_measured
from dmca.datasets import planted
from dmca.metrics import nmi

K = 32
DATA = {
    "1e9": {"sizes": (10_000_000, 100_000), "degree": 100.4},
    "1e8": {"sizes": (1_000_000, 100_000), "degree": 100.4},
    "1e8+networks": {
        "sizes": (1_000_000, 100_000),
        "degree": {("row", "column"): 100.4, "row": 5, "column": 10},
        "networks": ["row", "column"],
    },
    "two large sides": {"sizes": (10_000_000, 10_000_000), "degree": 10, "noise": 0.2},
    "dense 2GB": {"sizes": (50_000, 10_000), "dense": True},
    "dense 32GB": {"sizes": (400_000, 20_000), "dense": True},
}
TWO_WORKERS = ["--workers", 2]
TEN_ITERATIONS = ["--max-iter", 10]  # memory does not grow with the iterations
# For each case: the data, then (budget, further options) for each fit.
CASES = {
    "billion": ("1e9", [("2GB", [])]),
    "billion-cached": ("1e9", [("14GB", [])]),
    "threads": ("1e8", [("2GB", []), ("6GB", [])]),
    "workers": ("1e8", [("6GB", ["--workers", 1]), ("6GB", TWO_WORKERS)]),
    "multiplicative": (
        "1e8+networks",
        [
            ("3GB", [*TWO_WORKERS, *TEN_ITERATIONS, "--solver", "multiplicative"]),
            ("3GB", [*TWO_WORKERS, *TEN_ITERATIONS, "--paper"]),
        ],
    ),
    "fnmtf": (
        "1e8",
        [
            ("2GB", [*TWO_WORKERS, "--method", "fnmtf"]),
            ("2GB", [*TWO_WORKERS, *TEN_ITERATIONS, "--method", "fnmtf", "--paper"]),
        ],
    ),
    "wide": ("two large sides", [("3GB", [])]),
    "dense": ("dense 2GB", [("1GB", [])]),
    "past-ram": ("dense 32GB", [("2GB", [])]),
}


def create_dataset(name):
    return planted(n_clusters=K, **{"noise": 0.7} | DATA[name])


def build_store(name, store, memory):
    create_dataset(name).build(store, memory=memory)


def run_svd_and_kmeans(store, out):
    """The peer for a dense store, with the settings that its docs advise."""
    import dask.array as da
    from dask_ml.cluster import KMeans

    values = da.from_zarr(next(Path(store).glob("*/matrix-0-0/values")))
    left, _, _ = da.linalg.svd_compressed(values, K + 1, n_power_iter=1, iterator="QR", seed=0)
    rows = left.compute()
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    np.save(out, KMeans(K, random_state=0).fit(da.from_array(rows)).labels_.compute())


def measure_product(store):
    """Return the best seconds of three dask products of a dense store with 32 columns."""
    import dask.array as da

    values = da.from_zarr(next(Path(store).glob("*/matrix-0-0/values")))
    product = values @ np.ones((values.shape[1], K), np.float32)
    return min(measure_time(product.compute).seconds for _ in range(3))


def run_in_subprocess(function, *args):
    call = f"from benchmarks.scale import {function.__name__} as f; f(*{list(map(str, args))})"
    return run_measured([sys.executable, "-c", call], interval=0.25)


def measure_case(case, directory, is_k_given):
    name, fits = CASES[case]
    store, out, labels = (
        directory / f"{name}.zarr",
        directory / "result",
        create_dataset(name).labels["row"],
    )
    if not store.exists():
        usage = run_in_subprocess(build_store, name, store, fits[0][0])
        yield name, "generate and store", fits[0][0], usage.peak_bytes / 1e9, usage.seconds
    for memory, options in fits:
        command = [*DMCA, "fit", store, "--out", out, "--overwrite", "--quiet", *options]
        command += [
            "--memory",
            memory,
            "--scratch",
            directory,
            *(["-k", K, "--no-test"] if is_k_given else []),
        ]
        usage = run_measured(command, interval=0.25)
        passes = json.loads((out / "summary.json").read_text())["passes"]
        score = nmi(labels, dmca.load(out / "model.zarr").labels_["row"])
        job = " ".join(map(str, ["fit", *options]))
        yield name, job, memory, usage.peak_bytes / 1e9, usage.seconds, passes, score
    if case == "dense":
        yield name, "one dask product", None, None, measure_product(store)
        usage = run_in_subprocess(run_svd_and_kmeans, store, directory / "peer.npy")
        score = nmi(labels, np.load(directory / "peer.npy"))
        yield (
            name,
            "svd_compressed + KMeans",
            None,
            usage.peak_bytes / 1e9,
            usage.seconds,
            None,
            score,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument(
        "--fit-only", action="store_true", help="give k, and leave out the association test"
    )
    args = parser.parse_args()
    args.directory.mkdir(exist_ok=True)
    print(format_table(["data", "job", "budget", "peak GB", "seconds", "passes", "NMI"], []))
    for case in args.cases or CASES:
        for row in measure_case(case, args.directory, args.fit_only):
            print(format_table(row, []).splitlines()[0], flush=True)


if __name__ == "__main__":
    main()
