"""NMI of the multiplicative solver on the labelled sets, with our start and as published.

python -m benchmarks.multiplicative_quality DATA [--sets cora wiki ...] [--seeds 1]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import dmca
from benchmarks.harness import format_table
from benchmarks.real_data import LABELLED_SETS, load_set


def measure_set(directory: Path, seeds: int) -> list[float]:
    """The mean NMI and iterations of each form, given the true number of clusters."""
    real = load_set(directory)
    ((p, truth),) = real.labels.items()
    data, k, known = real.build(), int(truth.max()) + 1, truth >= 0
    row = []
    for model in dmca.MCA(k, solver="multiplicative"), dmca.MCA.from_paper(k):
        fits = (model.set_params(random_state=seed).fit(data) for seed in range(seeds))
        results = [
            (dmca.metrics.nmi(truth[known], fit.labels_[p][known]), fit.n_iter_) for fit in fits
        ]
        nmi, iterations = np.mean(results, axis=0)
        row += [nmi, round(iterations)]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds the sets")
    parser.add_argument("--sets", nargs="+", default=LABELLED_SETS)
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    for category in ConvergenceWarning, dmca.DataWarning:
        warnings.simplefilter("ignore", category)
    rows = {name: measure_set(args.data / name, args.seeds) for name in args.sets}
    means = np.mean(list(rows.values()), axis=0)
    rows["mean"] = [means[0], round(means[1]), means[2], round(means[3])]
    header = ["set", "NMI", "iterations", "NMI as published", "iterations as published"]
    print(format_table(header, [[name, *row] for name, row in rows.items()]))


if __name__ == "__main__":
    main()
