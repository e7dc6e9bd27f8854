"""Import of named text edges against pandas and scipy, and each reader beside its floor.

python -m benchmarks.import_speed [--edges 40000000] [--nodes 1000000] [--entries 2000000]
"""

import argparse
import gzip
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from scipy import io, sparse

import dmca
from benchmarks.harness import DMCA, format_table, measure_time, run_measured

# The peer stops at a matrix in memory. dmca goes on to write a store.
PEER = """
import sys, pandas, scipy.sparse
edges = pandas.read_csv(sys.argv[1], sep="\\t", dtype={"user": str, "item": str}, na_filter=False)
(rows, users), (columns, items) = (pandas.factorize(edges[end]) for end in ("user", "item"))
scipy.sparse.csr_array((edges["weight"], (rows, columns)))
"""
PAIR = "user", "item"


def write_edges(path: Path, n_edges: int, n_users: int) -> None:
    """In random order, which is the worst for numbering the names."""
    rng = np.random.default_rng(0)
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with open(path, "wb") as stream:
        stream.write(b"user\titem\tweight\n")
        for start in range(0, n_edges, 10**6):
            size = min(n_edges - start, 10**6)
            columns = {
                end: pc.binary_join_element_wise(
                    end, pc.cast(rng.integers(count, size=size), "string"), ""
                )
                for end, count in zip(PAIR, (n_users, n_users // 10), strict=True)
            }
            csv.write_csv(pa.table(columns | {"weight": rng.integers(1, 6, size)}), stream, options)


def measure_large_import(directory: Path, n_edges: int, n_users: int) -> str:
    edges, store = directory / "edges.tsv", directory / "store.zarr"
    command = [
        *DMCA,
        "import",
        store,
        "--link",
        *PAIR,
        edges,
        "--memory",
        "2GB",
        "--overwrite",
        "--quiet",
    ]
    write_edges(edges, 10**5, 10**4)
    run_measured(command)  # compiles the kernels
    write_edges(edges, n_edges, n_users)
    usage, peer = run_measured(command), run_measured([sys.executable, "-c", PEER, edges])
    edges.unlink()
    shutil.rmtree(store)
    speed_up = f"{peer.seconds / usage.seconds:.1f}x"
    return format_table(
        [f"{n_edges:,} edges of {n_users:,} users", "seconds", "peak GB", "speed-up", "target"],
        [
            ["pandas + scipy", peer.seconds, peer.peak_bytes / 1e9, None, None],
            ["dmca import", usage.seconds, usage.peak_bytes / 1e9, speed_up, "1.5x, inside 2 GB"],
        ],
    )


def write_sample_files(
    directory: Path, n_entries: int
) -> Iterator[tuple[str, Path, int, Callable[..., Any]]]:
    """Each format's name, a file, its entries, and the field's own way to load it."""
    text = directory / "edges.tsv"
    write_edges(text, n_entries, n_entries // 20)
    read_text = partial(pd.read_csv, sep="\t")
    frame = read_text(text)
    yield "text edges", text, n_entries, read_text
    (path := directory / "edges.tsv.gz").write_bytes(gzip.compress(text.read_bytes(), 1))
    yield "gzip edges", path, n_entries, read_text
    (path := directory / "padded.txt").write_bytes(text.read_bytes().replace(b"\t", b"    "))
    yield "space-padded edges", path, n_entries, partial(pd.read_csv, sep=r"\s+")
    frame.to_parquet(path := directory / "edges.parquet")
    yield "parquet edges", path, n_entries, pd.read_parquet
    frame[: n_entries // 100].to_excel(path := directory / "edges.xlsx", index=False)
    yield "xlsx edges", path, n_entries // 100, pd.read_excel
    matrix = sparse.csr_matrix((frame["weight"], [pd.factorize(frame[end])[0] for end in PAIR]))
    io.mmwrite(path := directory / "matrix.mtx", matrix)
    yield "Matrix Market", path, matrix.nnz, partial(io.mmread, spmatrix=False)
    sparse.save_npz(path := directory / "matrix.npz", matrix, compressed=False)
    yield "scipy npz", path, matrix.nnz, sparse.load_npz
    anndata.AnnData(matrix).write_h5ad(path := directory / "matrix.h5ad")
    yield "h5ad", path, matrix.nnz, anndata.read_h5ad
    for shape, width in (("tall", 100), ("wide", 10_000)):
        values = np.random.default_rng(0).integers(1000, size=(n_entries // width, width)) / 100
        pd.DataFrame(values).add_prefix("s").to_csv(path := directory / f"{shape}.csv")
        yield f"{shape} text table", path, values.size, pd.read_csv


def measure_readers(directory: Path, n_entries: int) -> str:
    rows = []
    for name, path, count, load in write_sample_files(directory, n_entries):
        runs = Path.read_bytes, load, lambda file: dmca.MultiNetwork({PAIR: file})
        seconds = [min(measure_time(run, path).seconds for _ in range(2)) for run in runs]
        rows.append([name, f"{count:,}", *seconds])
    header = [
        "format",
        "entries",
        "reading the bytes, s",
        "its library's load, s",
        "dmca, to tiles, s",
    ]
    return format_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--edges", type=int, default=40_000_000, help="of the large import; 0: skip"
    )
    parser.add_argument("--nodes", type=int, default=1_000_000, help="on its larger side")
    parser.add_argument("--entries", type=int, default=2_000_000, help="for each reader; 0: skip")
    parser.add_argument("--scratch", help="directory for the files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as directory:
        if options.edges:
            print(
                measure_large_import(Path(directory), options.edges, options.nodes),
                end="\n\n",
                flush=True,
            )
        if options.entries:
            print(measure_readers(Path(directory), options.entries))


if __name__ == "__main__":
    main()
