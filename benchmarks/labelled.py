"""The default MCA solver on the labelled sets, with and without k, beside the best peer."""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import dmca
from benchmarks.harness import format_table
from benchmarks.real_data import RealData, load_set

HELD_OUT_SETS = ["amazon_photo", "polblogs", "tdt2"]  # no constant was chosen on them
TARGET_GAP = 0.05
COLUMNS = ["NMI", "NMI, no k", "ARI, no k", "ARI between seeds", "k", "classes"]


def get_labelled_domain(data: RealData) -> tuple[str, np.ndarray, int]:
    """The domain with classes, its classes, and their number."""
    ((domain, truth),) = data.labels.items()
    return domain, truth, int(truth.max()) + 1


def compute_nmi(truth: np.ndarray, labels: np.ndarray) -> float:
    return normalized_mutual_info_score(truth[truth >= 0], labels[truth >= 0])


def measure_set(data: RealData, seed_count: int) -> list[float]:
    """Return the means of `COLUMNS` over the seeds."""
    network, (domain, truth, k) = data.build(), get_labelled_domain(data)
    with_k, without_k = (
        [
            dmca.MCA(count, random_state=seed, progress=False).fit(network).labels_[domain]
            for seed in range(seed_count)
        ]
        for count in (k, "auto")
    )
    is_known = truth >= 0
    samples = [
        [compute_nmi(truth, labels) for labels in with_k],
        [compute_nmi(truth, labels) for labels in without_k],
        [adjusted_rand_score(truth[is_known], labels[is_known]) for labels in without_k],
        [adjusted_rand_score(*pair) for pair in combinations(without_k, 2)],
        [labels.max() + 1 for labels in without_k],
    ]
    return [*map(np.mean, samples), k]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the sets and of peer_nmi.tsv")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    peers = pd.read_table(args.data / "peer_nmi.tsv", index_col="set").best
    names = [*peers.index, "omics/sc_bladder"]
    rows = {name: measure_set(load_set(args.data / name), args.seeds) for name in names}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=COLUMNS, dtype=float)
    table.insert(1, "best peer", peers)
    listed = table.loc[peers.index]
    table.loc["mean, tuned on"] = listed.drop(HELD_OUT_SETS).mean()
    table.loc["mean, held out"] = listed.loc[HELD_OUT_SETS].mean()
    print(format_table(["set", *table.columns], table.itertuples()), end="\n\n")
    behind_count = int((listed["NMI"] < listed["best peer"] - TARGET_GAP).sum())
    targets = [
        ["mean NMI", listed["NMI"].mean(), "at least 0.65"],
        [f"sets more than {TARGET_GAP} below their best peer", behind_count, "at most 1"],
        ["mean NMI, no k", listed["NMI, no k"].mean(), "at least 0.61"],
        ["mean ARI, no k", listed["ARI, no k"].mean(), "at least 0.52"],
        ["lowest ARI between seeds", listed["ARI between seeds"].min(), "at least 0.8"],
        ["NMI on sc_bladder, no k", table["NMI, no k"][names[-1]], "at least 0.79"],
    ]
    print(format_table(["", "measured", "target"], targets))


if __name__ == "__main__":
    main()
