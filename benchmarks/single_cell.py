"""The default fit of single-cell counts, against scanpy from counts to Leiden clusters.

    python -m benchmarks.single_cell [DATA] [--cells 100000]

Both start from a matrix in memory, after a smaller run has compiled their kernels.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import scanpy
from scipy import sparse

import dmca
from benchmarks.harness import format_table, measure_time
from benchmarks.labelled import compute_nmi, get_labelled_domain
from benchmarks.real_data import load_set

GENE_COUNT, TYPE_COUNT, MEAN_DEPTH, BATCH_SIZE = 5000, 15, 600, 5000
WARM_UP_CELLS = 10_000  # enough for scanpy to use its approximate neighbour search


def generate_cells(cell_count: int, seed: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return negative binomial counts of types that differ in a tenth of the genes, and the types.

    Gene means, fold changes and depths are log-normal, and the types' sizes differ tenfold.
    """
    rng, shape = np.random.default_rng(seed), (TYPE_COUNT, GENE_COUNT)
    log_folds = rng.normal(0, 1.2, shape) * (rng.random(shape) < 0.1)
    profiles = np.exp(rng.normal(0, 1.5, GENE_COUNT) + log_folds)
    profiles /= profiles.sum(axis=1, keepdims=True)
    shares = np.geomspace(10, 1, TYPE_COUNT)
    types, parts = rng.choice(TYPE_COUNT, cell_count, p=shares / shares.sum()), []
    for batch in np.array_split(types, -(-cell_count // BATCH_SIZE)):
        depths = MEAN_DEPTH * rng.lognormal(-0.08, 0.4, (len(batch), 1))
        # Geometric counts are negative binomial with a dispersion of 1, and most are zero.
        means = (profiles[batch] * depths).astype(np.float32)
        is_zero = rng.random(means.shape, np.float32) < 1 / (1 + means)
        values = rng.geometric(1 / (1 + means[~is_zero]))
        parts.append(
            sparse.csr_array((values.astype(np.float32), np.nonzero(~is_zero)), means.shape)
        )
    return sparse.vstack(parts, format="csr"), types


def run_scanpy(counts: sparse.csr_array) -> np.ndarray:
    """The steps of scanpy's tutorial, at the better of the resolutions 1 and 0.5 on sc_bladder."""
    cells = scanpy.AnnData(sparse.csr_matrix(counts, dtype=np.float32, copy=True))
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000)
    scanpy.pp.pca(cells, 30)
    scanpy.pp.neighbors(cells)
    scanpy.tl.leiden(cells, 0.5, flavor="igraph", n_iterations=2)
    return cells.obs["leiden"].cat.codes.to_numpy()


def run_dmca(counts: sparse.csr_array) -> np.ndarray:
    return dmca.MCA(progress=False).fit(counts).labels_["row"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the directory of omics/sc_bladder")
    parser.add_argument("--cells", type=int, default=100_000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    scanpy.settings.n_jobs, cases, rows = -1, {}, []
    if args.data:
        data = load_set(args.data / "omics" / "sc_bladder")
        ((pair, link),), (domain, truth, _) = data.links.items(), get_labelled_domain(data)
        cases["sc_bladder"] = link if pair[0] == domain else link.T.tocsr(), truth
    cases["generated"] = generate_cells(args.cells, 0)
    for counts in generate_cells(WARM_UP_CELLS, 1)[0], generate_cells(1000, 1)[0]:
        run_scanpy(counts), run_dmca(counts)
    for name, (counts, truth) in cases.items():
        peer, own = (measure_time(run, counts) for run in (run_scanpy, run_dmca))
        row = [name, len(truth), counts.nnz / 1e6, peer.seconds, own.seconds]
        rows.append(
            [*row, peer.seconds / own.seconds, *(compute_nmi(truth, r.value) for r in (peer, own))]
        )
    header = ["data", "cells", "million entries", "scanpy, s", "dmca, s", "speed-up"]
    print(format_table([*header, "NMI of scanpy", "NMI of dmca"], rows))


if __name__ == "__main__":
    main()
