"""F-NMTF against Leiden and Louvain: modularity on real networks, and speed on a planted one.

    python -m benchmarks.communities [DATA] [--parts real graph-term speed] [--seeds 3]

DATA holds southern_women, scotland, irvine_forum, condmat and pollination. Edges get the weight 1.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import dmca
from benchmarks import peers
from benchmarks.harness import format_table, measure_time
from benchmarks.real_data import load_set
from dmca.datasets import planted
from dmca.metrics import modularity, nmi

LINK = ("row", "column")
# The minimum modularity to reach, and a number of communities for methods that need one.
NETWORKS = {
    "southern_women": (0.3455, 4),
    "scotland": (0.99 * 0.720, 14),
    "irvine_forum": (0.99 * 0.338, 10),
    "condmat": (0.97 * 0.932, 50),
}


def load_binary_link(directory: Path):
    (link,) = load_set(directory).links.values()
    return (link > 0).astype(np.float32)


def measure_modularities(X, seeds: int, *args, **options) -> list[float]:
    models = (dmca.FNMTF(*args, random_state=seed, **options) for seed in range(seeds))
    return [model.fit(X).modularity_ for model in models]


def measure_real_networks(data: Path, seeds: int) -> str:
    rows = []
    for name, (target, _) in NETWORKS.items():
        X = load_binary_link(data / name)
        scores = measure_modularities(X, seeds)
        leiden = max(modularity(X, *peers.fit_leiden(X, seed)) for seed in range(seeds))
        rows.append([name, np.mean(scores), min(scores), leiden, target])
    webs = pd.read_csv(data / "pollination" / "web_scores.tsv", sep="\t")
    modularities = [
        measure_modularities(load_binary_link(data / "pollination" / f"web_{web.lower()}"), seeds)
        for web in webs.web
    ]
    fractions = np.array(modularities) / webs[["binary_best"]].to_numpy()
    rows.append(
        [
            f"{len(webs)} webs, over the best published",
            fractions.mean(),
            fractions.min(),
            None,
            0.99,
        ]
    )
    rows = [[name, *(value and f"{value:.4f}" for value in values)] for name, *values in rows]
    return format_table(["modularity", "mean", "lowest", "Leiden, best seed", "target"], rows)


def measure_graph_term(data: Path, seeds: int) -> str:
    variants = {
        "as published": {"published": True, "refine": False},
        "as published, α = 0": {"published": True, "refine": False, "alpha": 0},
        "steps": {"refine": False},
        "steps, α = 0": {"refine": False, "alpha": 0},
        "refined": {},
        "refined, α = 0": {"alpha": 0},
    }
    links = {
        f"{name}, k = {k}": (load_binary_link(data / name), k) for name, (_, k) in NETWORKS.items()
    }
    rows = [
        [
            name,
            *(
                np.mean(measure_modularities(X, seeds, k, **options))
                for options in variants.values()
            ),
        ]
        for name, (X, k) in links.items()
    ]
    return format_table(["modularity", *variants], rows)


def measure_speed(*_) -> str:
    """What independent networks add to a noisy link. Times include the tiling."""
    degree = {LINK: 30, "row": 5, "column": 5}
    truth = planted((400_000, 80_000), 32, noise=0.7, networks=LINK, degree=degree)
    X, networks = truth.links[LINK], truth.networks

    def fit_dmca(link, networks):
        model = dmca.FNMTF(32, progress=False).fit(dmca.MultiNetwork({LINK: link}, networks))
        return model.row_labels_, model.column_labels_

    warm = planted((40_000, 8_000), 32, networks=LINK)
    for networks_or_none in warm.networks, {}:  # so that no kernel is compiled on the clock
        fit_dmca(warm.links[LINK], networks_or_none)
    runs = [
        ("networks given", measure_time(fit_dmca, X, networks)),
        ("link alone", measure_time(fit_dmca, X, {})),
    ]
    rows = [
        [
            name,
            *(nmi(truth.labels[p], labels) for p, labels in zip(LINK, run.value, strict=True)),
            modularity(X, *run.value),
            run.seconds,
        ]
        for name, run in runs
    ]
    header = ["row NMI", "column NMI", "modularity", "seconds"]
    return format_table([f"{X.nnz:,} entries", *header], rows)


PARTS = {"real": measure_real_networks, "graph-term": measure_graph_term, "speed": measure_speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    parts = args.parts or (["real", "speed"] if args.data else ["speed"])
    if args.data is None and parts != ["speed"]:
        parser.error("only the part speed runs without DATA")
    for part in parts:
        print(PARTS[part](args.data, args.seeds), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
