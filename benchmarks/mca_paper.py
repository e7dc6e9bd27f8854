"""The MCA paper's experiments: the toy, and DBLP with shuffled links and with duplicated names.

python -m benchmarks.mca_paper [--dblp DIRECTORY] [--repeats 2] [--plots DIRECTORY]
python -m benchmarks.mca_paper --dblp DIRECTORY --normalize-rows [--repeats 10]
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dmca
from benchmarks import comparison
from benchmarks.comparison import CoClusters
from benchmarks.curves import format_curve_table, plot_curves
from benchmarks.harness import format_table, measure_time
from benchmarks.real_data import DBLP_AREAS, RealData, load_dblp, with_shuffled_links
from dmca import metrics

SHUFFLED = [0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]  # per cent
DUPLICATED = [0, 10, 20, 30]
GRAPH_WEIGHTS = [0.001, 0.01, 0.1, 1, 10, 100, 1000, 10000]
TUNING_LEVEL, TUNING_SEEDS = 30, [1000, 1001]
PENALTY_SETTINGS = {"alpha = eta = 1": {"alpha": 1, "eta": 1}, "default alpha and eta": {}}

Method = Callable[..., CoClusters]


@dataclass(frozen=True)
class Study:
    name: str
    draw: Callable[[int, int], RealData]  # (level of noise, seed) -> data
    true_pairs: list[tuple[int, int]]


def fit_dmca(
    create_model: Callable[..., dmca.MCA], data: RealData, seed: int, **options
) -> CoClusters:
    ((p, q),) = data.links
    model = create_model(
        count_true_clusters(data), random_state=seed, progress=False, **options
    ).fit(data.build())
    return CoClusters(model.labels_[p], model.labels_[q], model.alignments_[p, q])


def fit_published(data: RealData, seed: int, weights: dict[str, float]) -> CoClusters:
    return fit_dmca(dmca.MCA.from_paper, data, seed, alpha=weights, eta=0.1)


def fit_peer(method: Method, data: RealData, seed: int, weights: dict | None = None) -> CoClusters:
    ((domains, X),) = data.links.items()
    graphs = [weights[p] * data.networks[p] for p in domains] if weights else None
    return method(X, [count_true_clusters(data)[p] for p in domains], graphs, seed)


def count_true_clusters(data: RealData) -> dict[str, int]:
    return {p: int(labels.max()) + 1 for p, labels in data.labels.items()}


def create_tuned_methods(study: Study) -> dict[str, Method]:
    """Each published method gets the graph weights that score best against the truth.

    They are searched on draws of their own, first together and then a domain at a time. Our two
    solvers get their defaults.
    """
    draws = {seed: study.draw(TUNING_LEVEL, seed) for seed in TUNING_SEEDS}
    domains = list(draws[TUNING_SEEDS[0]].networks)

    def select_graph_weights(name: str, method: Method) -> Method:
        def score_weights(weights: dict[str, float]) -> float:
            clusters = ((data, method(data, seed, weights)) for seed, data in draws.items())
            return sum(sum(compute_scores(study, *result).values()) for result in clusters)

        best: dict[str, float] = {}
        for varied in domains, domains[1:], domains[:1]:
            best = max((best | dict.fromkeys(varied, w) for w in GRAPH_WEIGHTS), key=score_weights)
        print(f"- graph weights of {name}: {best}")
        return partial(method, weights=best)

    print(f"\n## {study.name}\n")
    return {
        "dmca default": partial(fit_dmca, dmca.MCA),
        "dmca multiplicative": partial(fit_dmca, dmca.MCA, solver="multiplicative"),
        "MCA as published": select_graph_weights("MCA as published", fit_published),
        "NMTF_Chris": partial(fit_peer, comparison.fit_onmtf),
        "DNMTF": select_graph_weights("DNMTF", partial(fit_peer, comparison.fit_dnmtf)),
        "RCC-style": select_graph_weights("RCC-style", partial(fit_peer, comparison.fit_rcc_style)),
    }


def find_strongest_pairs(alignment: np.ndarray, count: int) -> list[tuple[int, int]]:
    pairs = [tuple(pair) for pair in np.argwhere(alignment > 0)]
    return sorted(pairs, key=lambda pair: -alignment[pair])[:count]


def compute_scores(study: Study, data: RealData, clusters: CoClusters) -> dict[str, float]:
    """The paper's NMI for each domain, and CAM of the strongest pairs, as many as are true."""
    (domains,) = data.links
    truth, labels = [data.labels[p] for p in domains], [clusters.rows, clusters.columns]
    pairs = find_strongest_pairs(clusters.alignment, len(study.true_pairs))
    sides = zip(domains, truth, labels, strict=True)
    nmi = {f"NMI, {p}": metrics.nmi(true, assigned, average="max") for p, true, assigned in sides}
    return nmi | {"CAM": metrics.cam(truth, study.true_pairs, labels, pairs)}


def run_noise_sweep(
    study: Study, methods: dict, levels: Sequence[int], repeats: int
) -> pd.DataFrame:
    runs = []
    for level in levels:
        for seed in range(repeats):
            data = study.draw(level, seed)
            for name, method in methods.items():
                clusters, _, seconds = measure_time(method, data, seed)
                run = {"method": name, "level": level, "seconds": seconds, "clusters": clusters}
                runs.append(run | compute_scores(study, data, clusters))
    return pd.DataFrame(runs)


def print_curves(runs: pd.DataFrame, level_name: str, plots: Path | None, file: str) -> None:
    names = [name for name in runs.columns if name.startswith(("NMI", "CAM"))]
    print(f"\nAgainst the {level_name}:")
    for name in names:
        print(f"\n{format_curve_table(runs, name)}", flush=True)
    if plots:
        plot_curves(runs, names, level_name, plots / file)


def show_clusters(runs: pd.DataFrame, data: RealData) -> None:
    """The paper's Table V and Fig. 7: means over the repeats, then the first repeat in full."""
    truth, summary = data.labels["author"], []
    for name, group in runs.groupby("method", sort=False):
        labels = [clusters.rows for clusters in group.clusters]
        purity = [metrics.composition(truth, rows).max(axis=1).mean() for rows in labels]
        divergences = [metrics.kl_between_clusters(truth, rows) for rows in labels]
        min_divergences = [np.nanmin(np.where(np.eye(len(kl)), 1, kl)) for kl in divergences]
        exact = f"{(group['NMI, conference'] > 0.999).sum()} of {len(group)}"
        summary.append(
            [name, np.mean(purity), np.mean(min_divergences), exact, group.seconds.mean()]
        )
    header = ["method", "author purity", "least divergence", "exact conferences", "CPU seconds"]
    print(f"\nAt {TUNING_LEVEL}%:\n\n{format_table(header, summary)}")
    for name, clusters in runs.groupby("method", sort=False).clusters.first().items():
        fractions = metrics.composition(truth, clusters.rows)
        divergences = metrics.kl_between_clusters(truth, clusters.rows)
        pairs = find_strongest_pairs(clusters.alignment[: len(fractions)], len(DBLP_AREAS))
        rows = []
        for c, d in pairs:
            conferences = " ".join(data.names["conference"][clusters.columns == d])
            rows.append(
                [conferences, *fractions[c], " ".join(f"{divergences[c, e]:.2f}" for e, _ in pairs)]
            )
        print(f"\n{format_table([name, *DBLP_AREAS, 'divergence from each row'], rows)}")


def create_noisy_toy(level: int, seed: int) -> RealData:
    toy = dmca.datasets.toy(seed)
    data = RealData(toy.names, toy.links, toy.networks, toy.labels)
    return with_shuffled_links(data, level / 100, seed)


def with_duplicated_names(data: RealData, fraction: float, seed: int) -> RealData:
    """Pairs off a fraction of the rows at random; both rows of a pair become their mean."""
    ((link, X),) = data.links.items()
    partners = np.arange(X.shape[0])
    pairs = np.random.default_rng(seed).choice(
        partners, (round(fraction * len(partners) / 2), 2), False
    )
    partners[pairs] = pairs[:, ::-1]
    return replace(data, links={link: sparse.csr_array((X + X[partners]) / 2)})


def create_dblp_study(data: RealData) -> Study:
    return Study(
        "DBLP",
        lambda level, seed: with_shuffled_links(data, level / 100, seed),
        [(area, area) for area in range(len(DBLP_AREAS))],
    )


def run_dblp_experiments(data: RealData, repeats: int, plots: Path | None) -> None:
    study = create_dblp_study(data)
    methods = create_tuned_methods(study)
    runs = run_noise_sweep(study, methods, SHUFFLED, repeats)
    print_curves(runs, "% of entries shuffled", plots, "dblp-shuffled.png")
    show_clusters(runs[runs.level == TUNING_LEVEL], data)
    study = replace(study, draw=lambda level, seed: with_duplicated_names(data, level / 100, seed))
    runs = run_noise_sweep(study, methods, DUPLICATED, repeats)
    print_curves(runs, "% of names duplicated", plots, "dblp-duplicated.png")


def compare_row_normalization(data: RealData, repeats: int) -> None:
    """The paper's Table V with and without `normalize_rows`, for each of PENALTY_SETTINGS."""
    methods = {
        f"{name}, normalize_rows={normalize_rows}": partial(
            fit_dmca, dmca.MCA.from_paper, normalize_rows=normalize_rows, **penalties
        )
        for name, penalties in PENALTY_SETTINGS.items()
        for normalize_rows in (False, True)
    }
    runs = run_noise_sweep(create_dblp_study(data), methods, [TUNING_LEVEL], repeats)
    means = runs.groupby("method", sort=False)[["NMI, author", "NMI, conference", "CAM"]].mean()
    print(format_table(["method", *means], means.reset_index().to_numpy().tolist()))
    show_clusters(runs, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dblp", type=Path, help="DBLP four-area; left out, the toy is run")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--plots", type=Path, help="a directory for the plots")
    parser.add_argument(
        "--normalize-rows", action="store_true", help="only compare that parameter on DBLP"
    )
    args = parser.parse_args()
    if args.normalize_rows and not args.dblp:
        parser.error("--normalize-rows needs --dblp")
    for category in ConvergenceWarning, dmca.DataWarning:
        warnings.simplefilter("ignore", category)
    if args.normalize_rows:
        compare_row_normalization(load_dblp(args.dblp), args.repeats)
        return
    if args.dblp:
        run_dblp_experiments(load_dblp(args.dblp), args.repeats, args.plots)
        return
    study = Study("The toy", create_noisy_toy, dmca.datasets.toy().associations["snp", "gene"])
    runs = run_noise_sweep(study, create_tuned_methods(study), SHUFFLED, args.repeats)
    print_curves(runs, "% of entries shuffled", args.plots, "toy-shuffled.png")


if __name__ == "__main__":
    main()
