"""The calibration of `probabilities_`, the levels of `hierarchy_`, and the cost of both."""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

import dmca
from benchmarks.harness import format_table, measure_time
from benchmarks.labelled import compute_nmi, get_labelled_domain
from benchmarks.real_data import load_set
from dmca.analysis.details.builder import add_details
from dmca.datasets import planted

REAL_SETS = ("classic3", "cora", "cora_full", "ng20", "omics/sc_bladder")
MULTIPLICATIVE = partial(dmca.MCA, solver="multiplicative", max_iter=100)
SHAPE = (3000, 2000)
# By name: the estimator, and the arguments of `planted`.
PLANTED_CASES: dict[str, tuple[Any, Any, int, dict[str, Any]]] = {
    **{f"noise {x}": (dmca.MCA, SHAPE, 4, {"noise": x}) for x in (0.5, 0.7, 0.75, 0.8, 1.0)},
    **{f"degree 6, noise {x}": (dmca.MCA, SHAPE, 4, {"noise": x, "degree": 6}) for x in (0.2, 0.4)},
    **{f"k = 16, noise {x}": (dmca.MCA, SHAPE, 16, {"noise": x}) for x in (0.6, 0.75)},
    "k = 150, noise 0.7": (dmca.MCA, (9000, 6000), 150, {"noise": 0.7}),
    "imbalance 50": (dmca.MCA, SHAPE, 5, {"noise": 0.6, "degree": 15, "imbalance": 50}),
    "200 columns": (dmca.MCA, (8000, 200), 6, {"noise": 0.7, "degree": 10, "skew": 1}),
    "dense": (dmca.MCA, (300, 200), 4, {"noise": 0.85, "dense": True}),
    "link and network": (dmca.MCA, SHAPE, 5, {"noise": 0.72, "degree": 15, "networks": ["row"]}),
    "network": (dmca.MCA, {"row": 3000}, 4, {"degree": 6, "networks": ["row"]}),
    "multiplicative, noise 0.75": (MULTIPLICATIVE, SHAPE, 4, {"noise": 0.75}),
    **{f"F-NMTF, noise {x}": (dmca.FNMTF, SHAPE, 4, {"noise": x}) for x in (0.75, 0.78, 1.0)},
}


def compute_calibration(truth: np.ndarray, P: np.ndarray) -> tuple[float, float, float]:
    """The accuracy after matching clusters to classes, the mean top probability, and the ECE.

    The expected calibration error compares the two in ten bins of equal width.
    """
    is_scored = (truth >= 0) & P.any(axis=1)
    classes = np.unique(truth[is_scored], return_inverse=True)[1]
    labels = np.unique(P.argmax(axis=1)[is_scored], return_inverse=True)[1]
    table = contingency_matrix(labels, classes)
    is_matched = np.zeros(table.shape, bool)
    is_matched[linear_sum_assignment(table, maximize=True)] = True
    is_correct, top = is_matched[labels, classes], P.max(axis=1)[is_scored]
    gaps = np.bincount(np.minimum(10 * top, 9).astype(int), top - is_correct)
    return is_correct.mean(), top.mean(), np.abs(gaps).sum() / len(top)


def generate_nested_link(
    group_count: int, child_count: int, noise: float, seed: int = 0, size: int = 100
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """A square link with `size` rows in each child of each group, and the rows' two labels.

    Of a row's 40 entries, the fraction `noise` go anywhere, and the rest equally often to its
    group and to its child.
    """
    rng, n = np.random.default_rng(seed), group_count * child_count * size
    rows = np.repeat(np.arange(n), 40)
    widths = rng.choice([n, child_count * size, size], len(rows), p=[noise, *[(1 - noise) / 2] * 2])
    columns = rows // widths * widths + rng.integers(widths)
    link = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n, n))
    return link, np.arange(n) // (child_count * size), np.arange(n) // size


def fit_with_cost(model: Any, data: Any) -> float:
    """Fit `model`, and return the CPU time of its details over that of the rest of the fit."""
    seconds = []

    def measure_details(*arguments: Any) -> Any:
        timing = measure_time(add_details, *arguments)
        seconds.append(timing.cpu_seconds)
        return timing.value

    with patch("dmca.estimators.base.add_details", measure_details):
        total = measure_time(model.set_params(progress=False).fit, data).cpu_seconds
    return seconds[0] / (total - seconds[0])


def format_counts(levels: np.ndarray) -> str:
    return ", ".join(map(str, levels.max(axis=0) + 1))


def iter_planted_rows() -> Iterator[list[Any]]:
    for name, (estimator, sizes, k, options) in PLANTED_CASES.items():
        truth, model = planted(sizes, k, random_state=1, **options), estimator(k)
        cost = fit_with_cost(model, truth.build())
        scores = compute_calibration(truth.labels["row"], model.probabilities_["row"].compute())
        yield [name, *scores, format_counts(model.hierarchy_["row"]), cost]


def iter_nested_rows() -> Iterator[list[Any]]:
    for group_count, child_count, noise in (3, 4, 0.3), (2, 8, 0.3), (5, 3, 0.5):
        link, *truths = generate_nested_link(group_count, child_count, noise)
        for k in group_count, group_count * child_count, "auto":
            levels = dmca.MCA(k, progress=False).fit(link).hierarchy_["row"]
            scores = [max(compute_nmi(truth, level) for level in levels.T) for truth in truths]
            yield [f"{group_count} x {child_count}", k, format_counts(levels), *scores]


def iter_real_rows(directory: Path) -> Iterator[list[Any]]:
    for name in REAL_SETS:
        data = load_set(directory / name)
        network, (domain, truth, k) = data.build(), get_labelled_domain(data)
        model = dmca.MCA()
        cost, levels = fit_with_cost(model, network), model.hierarchy_[domain]
        scores = [compute_nmi(truth, labels) for labels in (model.labels_[domain], *levels.T)]
        P = dmca.MCA(k, progress=False).fit(network).probabilities_[domain].compute()
        counts = format_counts(levels)
        yield [name, k, counts, scores[0], max(scores), *compute_calibration(truth, P), cost]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the directory of the real sets")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    dmca.MCA().fit(planted().build())  # loads the kernels
    calibration = ["accuracy", "mean probability", "ECE"]
    header = ["planted", *calibration, "groups by level", "added CPU time"]
    print(format_table(header, iter_planted_rows()), end="\n\n")
    header = ["nested", "k", "groups by level", "best NMI, coarse", "best NMI, fine"]
    print(format_table(header, iter_nested_rows()), end="\n\n")
    if args.data:
        header = ["set", "classes", "groups by level", "NMI", "NMI, best level", *calibration]
        print(format_table([*header, "added CPU time"], iter_real_rows(args.data)))


if __name__ == "__main__":
    main()
