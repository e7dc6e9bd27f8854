"""The F-NMTF paper's experiments: the planted sweep, or its real networks.

    python -m benchmarks.fnmtf_paper planted [--repeats 5] [--plots DIRECTORY]
    python -m benchmarks.fnmtf_paper real DIRECTORY ... [--repeats 5]

A directory holds a link.P.Q.tsv.gz, or MovieLens-100k's u.data. Every edge gets the weight 1.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dmca
from benchmarks import comparison
from benchmarks.comparison import CoClusters, build_neighbor_graph, compute_matched_modularity
from benchmarks.curves import compute_mean_curves, format_curve_table, plot_curves
from benchmarks.harness import format_table, measure_time
from benchmarks.real_data import load_movielens, load_set
from dmca.metrics import nmi

P_IN, P_OUT = 0.9, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
NEIGHBOURS, GRAPH_WEIGHT = [2, 5, 10], 0.1
MAX_CLUSTERS = 50  # the comparison methods hold dense n x k factors
MAX_CPU_SECONDS = 10  # CPU seconds after which a setting is not repeated again


def fit_dmca(create_model: Callable, X, k: int | str, seed: int, **options) -> CoClusters:
    model = create_model(n_clusters=k, random_state=seed, **options).fit(X)
    return CoClusters(model.row_labels_, model.column_labels_)


def fit_peer(
    method: Callable, sides: int, X, k: int, seed: int, n_neighbors: int = 0
) -> CoClusters:
    """The time includes the neighbour graphs of the first `sides` sides, as it does for dmca."""
    graphs = [GRAPH_WEIGHT * build_neighbor_graph(rows, n_neighbors) for rows in (X, X.T)[:sides]]
    return method(X, (k, k), graphs, seed)


def list_methods(grid: list[int]) -> list[tuple[str, int | None, Callable]]:
    """(method, neighbours, call). The published methods with a graph get a grid of neighbours."""
    with_graph = {
        "F-NMTF as published": partial(fit_dmca, dmca.FNMTF.from_paper),
        "GNMF": partial(fit_peer, comparison.fit_gnmf, 1),
        "DRCC": partial(fit_peer, comparison.fit_drcc, 2),
    }
    return [
        ("dmca default", None, partial(fit_dmca, dmca.FNMTF)),
        *(
            (name, count, partial(method, n_neighbors=count))
            for name, method in with_graph.items()
            for count in grid
        ),
        ("BNMTF-style", None, partial(fit_peer, comparison.fit_bnmtf_style, 0)),
        ("k-means", None, partial(fit_peer, comparison.fit_kmeans, 0)),
    ]


def select_best_neighbors(runs: pd.DataFrame, score: str) -> pd.DataFrame:
    """Keeps, for each method, the runs with the number of neighbours that scores best."""
    means = runs.groupby(["method", "neighbours"], dropna=False)[score].transform("mean")
    best = means.groupby(runs.method).transform("idxmax")
    counts = runs.neighbours.fillna(0)
    return runs[counts == counts[best].to_numpy()]


def format_grid_table(runs: pd.DataFrame, score: str) -> str:
    means = runs.pivot_table(score, "method", "neighbours", sort=False)
    header = [f"{score} by neighbours", *(f"{count:g}" for count in means.columns)]
    return format_table(header, [[name, *row] for name, row in means.iterrows()])


def run_planted_sweep(grid: list[int], repeats: int, plots: Path | None) -> None:
    records = []
    for p_out in P_OUT:
        for seed in range(repeats):
            data = dmca.datasets.bipartite_modules(P_IN, p_out, random_state=seed)
            X, k = data.links["row", "column"], data.n_clusters["row"]
            for name, neighbours, method in list_methods(grid):
                clusters, _, seconds = measure_time(method, X, k, seed)
                score = nmi(data.labels["row"], clusters.rows) + nmi(
                    data.labels["column"], clusters.columns
                )
                records.append((name, neighbours, p_out, score / 2, seconds))
    runs = pd.DataFrame(records, columns=["method", "neighbours", "level", "NMI", "CPU seconds"])
    best = select_best_neighbors(runs, "NMI")
    seconds = compute_mean_curves(best, "CPU seconds").mean(axis=1)
    times = format_table(["method", "CPU seconds a fit"], seconds.items())
    print(format_curve_table(best, "NMI"), times, format_grid_table(runs, "NMI"), sep="\n\n")
    if plots:
        plot_curves(best, ["NMI", "CPU seconds"], "p_out", plots / "fnmtf-planted.png")


def run_repeats(method: Callable, X, k: int | str, repeats: int) -> list[tuple[float, float, int]]:
    """The modularity, CPU seconds and number of clusters of each repeat."""
    results: list[tuple[float, float, int]] = []
    while len(results) < repeats and sum(result[1] for result in results) < MAX_CPU_SECONDS:
        (rows, columns, _), _, seconds = measure_time(method, X, k, len(results))
        results.append((compute_matched_modularity(X, rows, columns), seconds, rows.max() + 1))
    return results


def run_real_network(directory: Path, grid: list[int], repeats: int) -> None:
    """Every method gets the number of communities that dmca's default chooses."""
    (link,) = (load_movielens if (directory / "u.data").exists() else load_set)(
        directory
    ).links.values()
    X = sparse.csr_array(link > 0, dtype=np.float32)
    results = run_repeats(partial(fit_dmca, dmca.FNMTF), X, "auto", repeats)
    k = min(int(np.median([result[2] for result in results])), MAX_CLUSTERS)
    records = [("dmca default, own k", None, *result) for result in results]
    for name, neighbours, method in list_methods(grid):
        records += [(name, neighbours, *result) for result in run_repeats(method, X, k, repeats)]
    runs = pd.DataFrame(records, columns=["method", "neighbours", "modularity", "seconds", "k"])
    rows = [
        [
            name,
            results.modularity.mean(),
            results.modularity.std(ddof=0),
            results.seconds.mean(),
            len(results),
        ]
        for name, results in select_best_neighbors(runs, "modularity").groupby("method", sort=False)
    ]
    print(f"\n## {directory.name}: {X.shape[0]} x {X.shape[1]}, {X.nnz} edges, k = {k}\n")
    print(format_table(["method", "modularity", "SD", "CPU seconds", "repeats"], rows))
    print(f"\n{format_grid_table(runs, 'modularity')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["planted", "real"])
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--neighbours", type=int, nargs="+", default=NEIGHBOURS)
    parser.add_argument("--plots", type=Path, help="a directory for the plot")
    args = parser.parse_args()
    for category in ConvergenceWarning, dmca.DataWarning:
        warnings.simplefilter("ignore", category)
    warm_up = dmca.datasets.bipartite_modules().links["row", "column"]
    for _, _, method in list_methods(args.neighbours):
        method(warm_up, 5, 0)
    if args.experiment == "planted":
        run_planted_sweep(args.neighbours, args.repeats, args.plots)
    for directory in args.directories:
        run_real_network(directory, args.neighbours, args.repeats)


if __name__ == "__main__":
    main()
