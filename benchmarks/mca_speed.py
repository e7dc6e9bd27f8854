"""Default fits against NetworKit's parallel Louvain (PLM). All methods choose their own k.

    python -m benchmarks.mca_speed [DATA] [--seeds 3] [--scale 1]

Building PLM's graph and dmca's tiles is left out. Each seed generates a new link of another size.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

import dmca
from benchmarks import peers
from benchmarks.harness import format_table, measure_time
from benchmarks.labelled import compute_nmi, get_labelled_domain
from benchmarks.real_data import load_set
from dmca.datasets import planted

# Degrees are log-normal. PLM's NMI is below 0.9 on the first link if rows have only 30 entries.
PLANTED = {
    "noisy": ((200_000, 60_000), 28, {"noise": 0.7, "skew": 0.8, "degree": 61}),
    "many clusters": ((200_000, 40_000), 200, {"noise": 0.3, "skew": 1.0, "degree": 33}),
}
SIZE_FACTORS = 1.0, 0.75, 1.5  # of successive seeds
METHODS = "PLM", "MCA", "F-NMTF"


def compare_fits(name: str, link: sparse.csr_array, truth: np.ndarray) -> list:
    """Return the median seconds of three runs of each method, and the NMI of rows with an entry."""
    truth, data = (
        np.where(link.sum(axis=1) > 0, truth, -1),
        dmca.MultiNetwork({("row", "column"): link}),
    )
    run_plm = peers.prepare_plm(link)
    fits = [
        lambda: run_plm()[0],
        lambda: dmca.MCA(progress=False).fit(data).labels_["row"],
        lambda: dmca.FNMTF(progress=False).fit(data).labels_["row"],
    ]
    runs = list(zip(*([measure_time(fit) for fit in fits] for _ in range(3)), strict=True))
    seconds = [np.median([run.seconds for run in each]) for each in runs]
    scores = [np.median([compute_nmi(truth, run.value) for run in each]) for each in runs]
    return [name, link.nnz / 1e6, *seconds, *(seconds[0] / s for s in seconds[1:]), *scores]


def iter_links(args: argparse.Namespace) -> Iterator[tuple[str, sparse.csr_array, np.ndarray]]:
    for name, (shape, k, options) in PLANTED.items():
        for seed in range(args.seeds):
            factor = args.scale * SIZE_FACTORS[seed % len(SIZE_FACTORS)]
            sizes = round(factor * shape[0]), round(factor * shape[1])
            data = planted(sizes, k, random_state=100 + seed, **options)
            yield name, data.links["row", "column"], data.labels["row"]
    for name in ("ng20", "tdt2") if args.data else ():
        data = load_set(args.data / name)
        ((pair, link),), (domain, truth, _) = data.links.items(), get_labelled_domain(data)
        yield name, link if pair[0] == domain else link.T.tocsr(), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the directory of ng20 and tdt2")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor on nodes and entries")
    args = parser.parse_args()
    header = ["link", "million entries", *(f"{method}, s" for method in METHODS)]
    header += [*(f"speed-up of {m}" for m in METHODS[1:]), *(f"NMI of {m}" for m in METHODS)]
    print(format_table(header, []))
    for case in iter_links(args):
        print(format_table(compare_fits(*case), []).splitlines()[0], flush=True)


if __name__ == "__main__":
    main()
