"""Automatic k and the association test, beside their targets.

python -m benchmarks.inference [--parts k rare network noise found cost] [--runs 40]
"""

import argparse
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

import dmca
from benchmarks.harness import format_table, measure_time
from dmca.datasets import Dataset, planted
from dmca.estimators.base import Model

LINK = ("row", "column")
_FIRST_SEED = 1000
Rows = Iterator[tuple]


def create_planted_case(seed: int) -> Dataset:
    """k from 2 to 50. Half have another k for the columns, and a quarter have a network."""
    rng = np.random.default_rng(seed)
    k = other = int(rng.integers(2, 51) if seed % 4 < 2 else rng.integers(2, 13))
    if seed % 2 and k > 2:  # n clusters on one side can tell 2^n - 2 apart on the other
        other = int(rng.integers(max(k // 2, np.ceil(np.log2(k + 2))), min(2 * k, 50) + 1))
    max_clusters = max(k, other, 10)
    return planted(
        (100 * max_clusters, 60 * max_clusters),
        {"row": k, "column": other},
        networks=["row"] if rng.random() < 0.25 else [],
        degree=rng.choice([30, 50]),
        noise=rng.choice([0.3, 0.5]),
        skew=rng.choice([0.5, 1.0]),
        imbalance=rng.choice([3, 8]),
        random_state=seed,
    )


def create_noise_case(
    kind: str, seed: int, shape: tuple[int, int] = (600, 400)
) -> dmca.MultiNetwork:
    """No clusters: a cell's weight depends on its nodes' skewed degrees alone."""
    rng = np.random.default_rng(seed)
    means = np.outer(*(rng.lognormal(0, 1, size) for size in shape))
    means *= 30 / shape[1] / means.mean()
    weights = NOISE[kind](rng, means)
    return dmca.MultiNetwork({LINK: weights if weights.all() else sparse.csr_array(weights)})


def create_rare_case(
    row_count: int, rare_count: int, seed: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """Rows of 10 edges: four clusters with 500 columns each, and a rare one with 20 columns."""
    rng = np.random.default_rng(seed)
    truth = np.where(np.arange(row_count) < rare_count, 4, rng.integers(0, 4, row_count))
    rows = np.repeat(np.arange(row_count), 10)
    columns = truth[rows] * 500 + rng.integers(0, np.where(truth[rows] == 4, 20, 500))
    columns = np.where(rng.random(len(rows)) < 0.02, rng.integers(0, 2020, len(rows)), columns)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns))), truth


def compute_jaccard_index(is_member: np.ndarray, labels: np.ndarray) -> float:
    """The Jaccard index of the members with the cluster that holds most of them."""
    in_cluster = labels == np.bincount(labels[is_member]).argmax()
    return float((in_cluster & is_member).sum() / (in_cluster | is_member).sum())


def create_network_case(seed: int) -> sparse.csr_array:
    """Four clusters of 50 nodes, with edge probabilities of 0.25 within and 0.02 between them."""
    truth = np.repeat(np.arange(4), 50)
    probabilities = np.where(truth[:, None] == truth, 0.25, 0.02)
    upper = np.triu(np.random.default_rng(seed).random(probabilities.shape) < probabilities, 1)
    return sparse.csr_array(upper + upper.T, dtype=float)


NOISE: dict[str, Callable] = {
    "negative binomial counts": lambda rng, m: rng.poisson(m * rng.gamma(0.3, 1 / 0.3, m.shape)),
    "log-normal weights": lambda rng, m: (rng.random(m.shape) < m) * rng.lognormal(0, 1.5, m.shape),
    "dense": lambda rng, m: m * rng.exponential(1, m.shape),
}


def measure_exact_k(args: argparse.Namespace) -> Rows:
    cases = [create_planted_case(seed) for seed in args.seeds]
    exact = [dmca.MCA().fit(case.build()).n_clusters_ == case.n_clusters for case in cases]
    yield f"Exact k in both domains, {args.runs} planted cases", np.mean(exact), "at least 0.90"
    has_equal_k = np.array([len(set(case.n_clusters.values())) == 1 for case in cases])
    for label, part in ("the same k", has_equal_k), ("different k", ~has_equal_k):
        yield f"The {part.sum()} of them with {label}", np.mean(exact, where=part), ""
    cases = [create_noise_case(kind, seed) for kind in NOISE for seed in args.seeds[::8]]
    single = [max(dmca.MCA().fit(data).n_clusters_.values()) == 1 for data in cases]
    yield f"One cluster, {len(cases)} cases of noise", np.mean(single), ""


def measure_rare_clusters(args: argparse.Namespace) -> Rows:
    for row_count, rare_count in (200_000, 100), (1_000_000, 500):
        scores = []
        for seed in args.seeds[:3]:
            link, truth = create_rare_case(row_count, rare_count, seed)
            for k in "auto", 5:
                labels = dmca.MCA(k, progress=False).fit(link).labels_["row"]
                scores.append(compute_jaccard_index(truth == 4, labels))
        label = f"Lowest Jaccard index of {rare_count} rows among {row_count:,}, with and without k"
        yield label, min(scores), "at least 0.8"


def measure_lone_networks(args: argparse.Namespace) -> Rows:
    networks = [create_network_case(seed) for seed in args.seeds[:10]]
    for loop_weight in 0, 1:
        loops = loop_weight * sparse.eye_array(networks[0].shape[0])
        cases = (dmca.MultiNetwork(networks={"node": A + loops}) for A in networks)
        is_exact = [dmca.MCA(progress=False).fit(data).n_clusters_["node"] == 4 for data in cases]
        yield (
            f"Exact k, 10 networks with self-loops of weight {loop_weight}",
            np.mean(is_exact),
            "at least 0.9",
        )


def measure_false_findings(args: argparse.Namespace) -> Rows:
    for kind in NOISE:
        cases = (create_noise_case(kind, seed) for seed in args.seeds[::2])
        has_finding = [
            dmca.MCA(8).fit(data).test_associations(data).significant.any() for data in cases
        ]
        yield f"Runs with a finding in noise: {kind}", np.mean(has_finding), "at most 0.05"


def count_planted_associations(model: Model, case: Dataset, data: dmca.MultiNetwork) -> list[int]:
    """How many are significant, of how many; and how many significant pairs are false, of all."""
    table = model.test_associations(data).query("significant")
    rows, columns = (_match_true_clusters(model.labels_[p], case.labels[p]) for p in LINK)
    pairs = list(zip(rows[table.cluster_a], columns[table.cluster_b], strict=True))
    truth = set(case.associations[LINK])
    return [len(truth & set(pairs)), len(truth), sum(p not in truth for p in pairs), len(pairs)]


def measure_power(args: argparse.Namespace) -> Rows:
    counts = np.zeros(4, int)
    for seed in args.seeds[: args.runs // 2]:
        case = create_planted_case(seed)
        model = dmca.MCA(case.n_clusters).fit(data := case.build())
        counts += count_planted_associations(model, case, data)
    hits, expected, false, called = counts
    yield f"Found, of {expected} planted associations", hits / expected, "at least 0.95"
    yield f"False, of {called} called significant", false / called, "at most 0.05"


def measure_cost(args: argparse.Namespace) -> Rows:
    for k in (4, 32):
        data = planted((100_000, 20_000), k, noise=0.7).build()
        model, _, fit_seconds = measure_time(dmca.MCA(k).fit, data)
        chosen, _, seconds = measure_time(dmca.MCA().fit, data)
        label = f"3 million entries, k = {k}"
        counts = " x ".join(map(str, chosen.n_clusters_.values()))
        yield f"CPU time to choose {counts} over a fit, {label}", seconds / fit_seconds, "at most 3"
        seconds = measure_time(model.test_associations, data).cpu_seconds
        yield f"CPU time of the test over a fit, {label}", seconds / fit_seconds, "far below 20"


def _match_true_clusters(labels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The planted cluster of most members of each fitted one."""
    clusters = range(labels.max() + 1)
    return np.array([np.bincount(truth[labels == c], minlength=1).argmax() for c in clusters])


PARTS = {
    "k": measure_exact_k,
    "rare": measure_rare_clusters,
    "network": measure_lone_networks,
    "noise": measure_false_findings,
    "found": measure_power,
    "cost": measure_cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", type=int, default=40)
    args = parser.parse_args()
    args.seeds = range(_FIRST_SEED, _FIRST_SEED + args.runs)
    warnings.simplefilter("ignore")
    dmca.MCA().fit(data := planted().build()).test_associations(data)  # loads the kernels
    rows = [row for part in args.parts for row in PARTS[part](args)]
    print(format_table(["", "Measured", "Target"], rows))


if __name__ == "__main__":
    main()
