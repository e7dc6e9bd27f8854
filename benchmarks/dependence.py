"""The association test under repeated nodes and networks computed from the link.

python -m benchmarks.dependence [--parts noise power] [--runs 20] [--models NAME ...]
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale

import dmca
from benchmarks.harness import format_table
from benchmarks.inference import LINK, count_planted_associations
from dmca.datasets import Dataset, planted

_FIRST_SEED = 2000  # the thresholds were set on lower ones
MODELS: dict[str, Callable] = {
    "MCA": dmca.MCA,
    "MCA-8": partial(dmca.MCA, 8),
    "multiplicative-8": partial(dmca.MCA, 8, solver="multiplicative"),
    "FNMTF": dmca.FNMTF,
    "FNMTF-8": partial(dmca.FNMTF, 8),
}


def draw_counts(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Poisson noise with about 25 entries in a row, and log-normal degrees of a random skew."""
    skew = rng.choice([0, 0.5, 1])
    means = np.outer(rng.lognormal(0, skew / 2, shape[0]), rng.lognormal(0, skew, shape[1]))
    return rng.poisson(25 / shape[1] * means / means.mean()).astype(float)


def build_repeated_noise(
    rng: np.random.Generator, copy_counts: tuple[int, int], scaled: bool = False
) -> dmca.MultiNetwork:
    counts = np.kron(draw_counts(rng, (300, 300)), np.ones(copy_counts))
    if scaled:
        counts *= rng.lognormal(0, 0.5, (len(counts), 1))
    return dmca.MultiNetwork({LINK: sparse.csr_array(rng.permutation(counts))})


def compute_neighbor_graph(
    counts: np.ndarray, component_count: int | None = None, standardise: bool = False
) -> Any:
    """15 neighbours by cosine or, weighted by a Gaussian kernel, in the PCA space of log counts."""
    if component_count is None:
        return kneighbors_graph(counts, 15, metric="cosine")
    totals = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    logs = np.log1p(counts / totals * np.median(totals))
    points = PCA(component_count, random_state=0).fit_transform(
        scale(logs) if standardise else logs
    )
    graph = kneighbors_graph(points, 15, mode="distance")
    graph.data = np.exp(-((graph.data / np.median(graph.data)) ** 2))
    return graph


def build_noise_with_graph(rng: np.random.Generator, **options: Any) -> dmca.MultiNetwork:
    counts = draw_counts(rng, (1000, 300))
    graph = compute_neighbor_graph(counts, **options)
    return dmca.MultiNetwork({LINK: sparse.csr_array(counts)}, {"row": graph})


NOISE_CASES: dict[str, Callable] = {
    "rows repeated 5 times": partial(build_repeated_noise, copy_counts=(5, 1)),
    "columns repeated 5 times": partial(build_repeated_noise, copy_counts=(1, 5)),
    "both repeated 3 times": partial(build_repeated_noise, copy_counts=(3, 3)),
    "scaled repeats": partial(build_repeated_noise, copy_counts=(5, 1), scaled=True),
    "neighbours by cosine": build_noise_with_graph,
    "neighbours in 30 scaled PCs": partial(
        build_noise_with_graph, component_count=30, standardise=True
    ),
    "neighbours in 10 PCs": partial(build_noise_with_graph, component_count=10),
    "neighbours in 2 PCs": partial(build_noise_with_graph, component_count=2),
}


def build_noisy_link(seed: int) -> tuple[Dataset, dmca.MultiNetwork]:
    """A link in which a fit alone finds nothing, with an independent network on each side."""
    degree = {LINK: 10, "row": 10, "column": 10}
    noise = {LINK: 0.8, "row": 0.3, "column": 0.3}
    case = planted(
        (1500, 1000), 4 + seed % 3, networks=LINK, degree=degree, noise=noise, random_state=seed
    )
    return case, case.build()


def build_clusters_with_graph(seed: int) -> tuple[Dataset, dmca.MultiNetwork]:
    case = planted((1000, 300), 4 + seed % 3, random_state=seed)
    graph = compute_neighbor_graph(case.links[LINK].toarray(), 30)
    return case, dmca.MultiNetwork(case.links, {"row": graph})


POWER_CASES = {
    "a noisy link with independent networks": build_noisy_link,
    "clusters with their own neighbour graph": build_clusters_with_graph,
}


def measure_false_findings(seeds: range, models: list[Callable]) -> Iterator[list[str]]:
    for name, build_data in NOISE_CASES.items():
        counts = np.zeros(len(models), int)
        for seed in seeds:
            data = build_data(np.random.default_rng(seed))
            counts += [
                model().fit(data).test_associations(data).significant.any() for model in models
            ]
        yield [f"Runs with a finding: {name}", *(f"{count} of {len(seeds)}" for count in counts)]


def measure_power(seeds: range, models: list[Callable]) -> Iterator[list[str]]:
    """A model with a forced k gets the planted one."""
    for name, build_case in POWER_CASES.items():
        counts = np.zeros((len(models), 4), int)
        for case, data in map(build_case, seeds):
            for index, model in enumerate(create_model() for create_model in models):
                if model.n_clusters != "auto":
                    model.set_params(n_clusters=case.n_clusters)
                counts[index] += count_planted_associations(model.fit(data), case, data)
        yield [
            f"Found: {name}",
            *(f"{significant_count} of {total}" for significant_count, total, _, _ in counts),
        ]
        yield [f"False: {name}", *(f"{false} of {total}" for _, _, false, total in counts)]


PARTS = {"noise": measure_false_findings, "power": measure_power}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(_FIRST_SEED, _FIRST_SEED + args.runs)
    models = [partial(MODELS[name], progress=False) for name in args.models]
    rows = [row for part in args.parts for row in PARTS[part](seeds, models)]
    print(format_table(["", *args.models], rows))


if __name__ == "__main__":
    main()
