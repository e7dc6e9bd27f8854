"""What the weights chosen from the data do with useless, misleading and helpful matrices."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

import dmca
from benchmarks.harness import format_table, measure_time
from benchmarks.labelled import compute_nmi, get_labelled_domain
from benchmarks.real_data import RealData, load_dblp, load_set, with_shuffled_links
from dmca.datasets import planted
from dmca.metrics import composition


def fit_model(data, k: int, seed: int = 0, **options) -> dmca.MCA:
    return dmca.MCA(k, random_state=seed, progress=False, **options).fit(data)


def draw_noise(n_rows: int, n_columns: int, degree: int) -> sparse.csr_array:
    """Random edges between nodes of skewed degrees."""
    sizes = n_rows, n_columns
    return planted(sizes, 1, degree=degree, noise=1, skew=1).links["row", "column"]


def measure_added_noise(name: str, data: RealData) -> Iterator[list]:
    """A random network takes the place of the set's own, if it has one."""
    domain, truth, k = get_labelled_domain(data)
    link, network = (
        {(domain, "noise"): draw_noise(len(truth), 1000, 20)},
        draw_noise(*[len(truth)] * 2, 5),
    )
    cases = {
        "a random link": (data, replace(data, links=data.links | link)),
        "a random network": (replace(data, networks={}), replace(data, networks={domain: network})),
    }
    for added, both in cases.items():
        before, after = (
            compute_nmi(truth, fit_model(each.build(), k).labels_[domain]) for each in both
        )
        yield [f"{name} with {added}: NMI falls from {before:.3f} by", before - after, "≤ 0.02"]


def measure_planted_cases() -> Iterator[list]:
    data = planted((3000, 2000), 6, degree=20)
    other = planted((3000, 2000), 6, networks=["row"], degree=20, noise=0.1, random_state=1)
    alone, model = (
        fit_model(data.build(), 6),
        fit_model(dmca.MultiNetwork(data.links, other.networks), 6),
    )
    before, after = (
        compute_nmi(data.labels["row"], each.labels_["row"]) for each in (alone, model)
    )
    yield ["an unrelated network: NMI", after, f"{before:.3f} without it"]
    has_note = any("disagree" in note for note in model.solution_.notes)
    yield ["an unrelated network: the result says so", str(has_note), "True"]
    data = planted((3000, 2000), 6, networks=["row"], degree=10, noise={("row", "column"): 0.8})
    alone, model = fit_model(data.build(), 6, alpha=0), fit_model(data.build(), 6)
    before, after = (
        compute_nmi(data.labels["row"], each.labels_["row"]) for each in (alone, model)
    )
    yield ["noisy links and a good network: NMI", after, f"{before:.3f} without it"]


def measure_cost(name: str, data: RealData) -> list:
    network, k = data.build(), get_labelled_domain(data)[2]
    chosen, fixed = (
        min(measure_time(fit_model, network, k, alpha=alpha).seconds for _ in range(3))
        for alpha in ("auto", 1)
    )
    return [
        f"{name}: time with the weights chosen, over that with them given",
        chosen / fixed,
        "≤ 3",
    ]


def measure_dblp(data: RealData, seeds: int) -> Iterator[list]:
    def compute_scores(fraction: float, seed: int) -> list[float]:
        labels = fit_model(with_shuffled_links(data, fraction, seed).build(), 4, seed).labels_
        purity = composition(data.labels["author"], labels["author"]).max(axis=1).mean()
        return [purity, *(compute_nmi(data.labels[p], labels[p]) for p in ("author", "conference"))]

    clean, noisy = (
        np.mean([compute_scores(s, seed) for seed in range(seeds)], axis=0) for s in (0, 0.3)
    )
    yield ["DBLP: NMI of authors", clean[1], "≥ 0.79"]
    yield ["DBLP: NMI of conferences", clean[2], "1"]
    yield ["DBLP, 30% shuffled: purity of authors", noisy[0], "≥ 0.80"]
    yield ["DBLP, 30% shuffled: NMI of conferences", noisy[2], "≥ 0.8, aim 1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds cora, wiki and ng20")
    parser.add_argument("--dblp", type=Path, help="the directory of DBLP four-area")
    parser.add_argument("--seeds", type=int, default=10, help="for DBLP")
    args = parser.parse_args()
    rows = list(measure_planted_cases())
    for name in "cora", "wiki", "ng20":
        data = load_set(args.data / name)
        rows += [
            *measure_added_noise(name, data),
            *([measure_cost(name, data)] if data.networks else []),
        ]
    if args.dblp:
        rows += measure_dblp(load_dblp(args.dblp), args.seeds)
    print(format_table(["", "measured", "target"], rows))


if __name__ == "__main__":
    main()
