"""The default command on a CSV of 12 million named edges, against a script of pyarrow and PLM.

python -m benchmarks.csv_command [--scale 1] [--seed 0] [--shuffle]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from subprocess import check_call

import numpy as np
import pyarrow as pa
from pyarrow import csv

import dmca
from benchmarks.harness import DMCA, format_table, measure_time
from benchmarks.labelled import compute_nmi
from dmca.datasets import planted

# With 400,000 x 80,000 nodes and half this degree, PLM's NMI is below 0.8.
SHAPE, CLUSTER_COUNT = (200_000, 60_000), 28
MODEL = {"noise": 0.7, "skew": 0.8, "degree": 61}
SCRIPT = [sys.executable, Path(__file__).with_name("plm_script.py")]


def write_edges(path: Path, scale: float, seed: int, shuffle: bool) -> np.ndarray:
    """Write a planted link, by row unless `shuffle`, and return the true labels of its rows."""
    shape = round(scale * SHAPE[0]), round(scale * SHAPE[1])
    data = planted(shape, CLUSTER_COUNT, random_state=seed, **MODEL)
    link = data.links["row", "column"].tocoo()
    table = pa.table(
        {
            "user": pa.array([f"user{i}" for i in range(shape[0])]).take(link.row),
            "item": pa.array([f"item{i}" for i in range(shape[1])]).take(link.col),
            "weight": link.data,
        }
    )
    if shuffle:
        table = table.take(np.random.default_rng(seed).permutation(len(table)))
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="none", quoting_header="none"))
    return data.labels["row"]


def run_dmca(edges: Path, output_directory: Path) -> None:
    options = "--out", output_directory, "--overwrite", "--quiet"
    check_call([*DMCA, "fit", "--link", "user", "item", edges, *options])


def run_script(edges: Path, output_directory: Path) -> None:
    check_call([*SCRIPT, edges, output_directory])


def score_result(output_directory: Path, truth: np.ndarray) -> tuple[float, int]:
    """Return the NMI of the rows, and their number of clusters."""
    table = dmca.read_tsv(output_directory / "clusters.user.tsv")
    nodes = table.node.str.removeprefix("user").astype(int)
    return compute_nmi(truth[nodes], table.cluster.to_numpy()), table.cluster.nunique()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on nodes and edges")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shuffle", action="store_true", help="write the edges in random order")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        edges, small_edges = Path(name, "edges.csv"), Path(name, "small.csv")
        truth = write_edges(edges, args.scale, args.seed, args.shuffle)
        write_edges(small_edges, 0.02, args.seed, args.shuffle)
        for method, run in ("dmca fit", run_dmca), ("pyarrow, PLM and to_csv", run_script):
            output_directory = Path(name, run.__name__)
            run(small_edges, output_directory)  # compiles kernels, and caches the libraries' files
            seconds = measure_time(run, edges, output_directory).seconds
            rows.append([method, seconds, *score_result(output_directory, truth)])
    print(format_table(["method", "seconds", "NMI", "clusters"], rows))
    print(f"\ndmca is {rows[1][1] / rows[0][1]:.2f} times as fast; the target is 2.")


if __name__ == "__main__":
    main()
