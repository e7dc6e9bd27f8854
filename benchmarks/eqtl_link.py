"""Building the association link, against the bare matrix products and MatrixEQTL.

python -m benchmarks.eqtl_link [--rscript PATH]     (an Rscript that has the MatrixEQTL package)

All three have the expression in memory when their clocks start. MatrixEQTL has the genotypes there
too; dmca reads them from PLINK's bed, filters them and finds the repeated ones.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

from benchmarks.harness import format_table, measure_time, run_measured
from dmca.genomics import scan, simulate

MATRIX_EQTL = """
library(MatrixEQTL)
args <- commandArgs(TRUE); n <- as.integer(args[2])
sliced <- function(name) {
  path <- file.path(args[1], name)
  values <- readBin(path, "double", file.size(path) / 8)
  data <- SlicedData$new(matrix(values, ncol = n, byrow = TRUE))
  data$ResliceCombined(1000)
  data
}
snps <- sliced("genotype.raw"); genes <- sliced("expression.raw"); known <- sliced("covariates.raw")
time <- system.time(found <- Matrix_eQTL_engine(
  snps, genes, known, NULL, as.numeric(args[3]), modelLINEAR, verbose = FALSE))
best <- found$all$eqtls
write.csv(data.frame(seconds = time[["elapsed"]], snp = best$snps, gene = best$gene,
  beta = best$beta, t = best$statistic), file.path(args[1], "peer.csv"), row.names = FALSE)
"""


def write_study(directory: Path, n_samples: int, n_snps: int, n_genes: int) -> None:
    study = simulate(n_samples, n_snps, n_genes, n_modules=20)
    calls, positions = study.genotype, study.snp_positions
    properties = {"iid": calls.columns, "sid": calls.index, "chromosome": positions.chrom}
    to_bed(
        directory / "genotype.bed",
        calls.to_numpy(copy=True).T,
        properties | {"bp_position": positions.position},
    )
    study.expression.to_parquet(directory / "expression.parquet")
    covariates = pd.get_dummies(study.covariates, drop_first=True, dtype=float)
    covariates.to_csv(directory / "covariates.csv")
    for name, table in ("genotype", calls), ("expression", study.expression):
        np.ascontiguousarray(table).tofile(directory / f"{name}.raw")
    np.ascontiguousarray(covariates.T, float).tofile(directory / "covariates.raw")


def build_link(directory: Path) -> None:
    """Runs in a process of its own, whose memory is measured."""
    expression = pd.read_parquet(directory / "expression.parquet")
    options = {"covariates": directory / "covariates.csv", "memory": "2GB"}
    small = simulate()
    scan(small.genotype, small.expression).network()  # compiles the kernels, if they are not yet
    link = measure_time(scan, directory / "genotype.bed", expression, **options)
    rest = measure_time(link.value.network, store=directory / "store.zarr")
    link.value.pairs().to_parquet(directory / "pairs.parquet")
    result = {"p": link.value.record["p_threshold"], "link": link[1:], "rest": rest[1:]}
    (directory / "result.json").write_text(json.dumps(result))


def multiply_random_matrices(n_samples: int, n_snps: int, n_genes: int) -> None:
    rng = np.random.default_rng(0)
    snps, genes = (rng.random((n, n_samples), np.float32) for n in (2000, n_genes))
    out = np.empty((2000, n_genes), np.float32)
    for start in range(0, n_snps, 2000):
        height = min(2000, n_snps - start)
        np.matmul(snps[:height], genes.T, out=out[:height])


def compare_with_peer(rscript: str, directory: Path, n_samples: int, result: dict) -> list[list]:
    (directory / "peer.R").write_text(MATRIX_EQTL)
    command = [rscript, directory / "peer.R", directory, str(n_samples), repr(result["p"])]
    subprocess.run(command, check=True, capture_output=True)
    peer_pairs, pairs = (
        pd.read_csv(directory / "peer.csv"),
        pd.read_parquet(directory / "pairs.parquet"),
    )
    for domain in ("snp", "gene"):  # R calls them row1, row2, ...
        peer_pairs[domain] = peer_pairs[domain].str.removeprefix("row").astype(int) - 1
        pairs[domain] = pairs[domain].str.removeprefix(domain).astype(int)
    both = pairs.merge(peer_pairs, on=["snp", "gene"])
    error = max((both[f"{name}_x"] / both[f"{name}_y"] - 1).abs().max() for name in ("beta", "t"))
    seconds = peer_pairs.seconds[0]
    return [
        ["MatrixEQTL, seconds", seconds, None],
        ["Speed against MatrixEQTL", seconds / result["link"][0], "at least 2"],
        [
            "Pairs: dmca, MatrixEQTL, both",
            f"{len(pairs)}, {len(peer_pairs)}, {len(both)}",
            "the same",
        ],
        ["Largest relative difference in beta or t", f"{error:.1e}", "rounding"],
    ]


def _format_times(figures: Sequence[float]) -> str:
    return "{:.2f} ({:.2f})".format(*figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript")
    parser.add_argument("--shape", type=int, nargs=3, default=[500, 200_000, 10_000],
                        metavar=("SAMPLES", "SNPS", "GENES"))  # fmt: skip
    parser.add_argument("--build", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.build:
        return build_link(args.build)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_study(directory, *args.shape)
        bare = measure_time(multiply_random_matrices, *args.shape)
        usage = run_measured([sys.executable, "-m", "benchmarks.eqtl_link", "--build", directory])
        result = json.loads((directory / "result.json").read_text())
        link, total = np.array(result["link"]), np.add(result["link"], result["rest"])
        rows = [
            ["Bare float32 products, seconds (CPU)", _format_times(bare[1:]), None],
            ["The link, seconds (CPU)", _format_times(link), None],
            ["With both networks, in a store", _format_times(total), None],
            ["The link against the bare products", _format_times(link / bare[1:]), "at most 1.5"],
            ["With both networks, in a store", _format_times(total / bare[1:]), None],
            ["Peak memory, GB", usage.peak_bytes / 1e9, "at most 2"],
        ]
        if args.rscript:
            rows += compare_with_peer(args.rscript, directory, args.shape[0], result)
    title = "{:,} samples, {:,} SNPs, {:,} genes".format(*args.shape)
    print(format_table([title, "Measured", "Target"], rows))


if __name__ == "__main__":
    main()
