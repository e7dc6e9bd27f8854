"""Named networks on one domain, against the best of them alone and against their plain sum.

python -m benchmarks.named_networks [--repeats 3]
"""

import argparse
import warnings

import numpy as np
from scipy import sparse

import dmca
from benchmarks.harness import format_table
from dmca.metrics import nmi

GENES, SAMPLES = np.arange(1000) % 4, np.arange(400) % 4
UNRELATED = np.arange(1000) // 250
# For each network: its labels, its mean degree, and the fraction of its edges that follow them.
CASES = {
    "Informative, and noise": [(GENES, 10, 0.6), (GENES, 30, 0.0)],
    "Informative, and unrelated clusters": [(GENES, 10, 0.6), (UNRELATED, 30, 0.9)],
    "Complementary, one 20 times as dense": [(GENES % 2, 10, 0.8), (GENES // 2, 200, 0.8)],
    "Sparse and clear, and dense and weak": [(GENES, 5, 0.7), (GENES, 200, 0.15)],
    "Three weak ones": [(GENES, 6, 0.4)] * 3,
}


def draw_link(rows, columns, degree, signal, rng) -> sparse.csr_array:
    is_inside = rows[:, None] == columns
    rates = degree / len(columns) * (1 - signal + signal * is_inside / is_inside.mean())
    return sparse.csr_array(rng.random(rates.shape) < rates, dtype=float)


def draw_network(labels, degree, signal, rng) -> sparse.csr_array:
    upper = sparse.triu(draw_link(labels, labels, degree, signal, rng), 1)
    return sparse.csr_array(upper + upper.T)


def score_case(specifications: list, has_link: bool, seed: int) -> list[float]:
    """Return the NMI with the networks named, with the best one alone, and with their sum."""
    rng = np.random.default_rng(seed)
    links = {("gene", "sample"): draw_link(GENES, SAMPLES, 10, 0.35, rng)} if has_link else {}
    networks = {f"n{index}": draw_network(*each, rng) for index, each in enumerate(specifications)}

    def score_fit(network) -> float:
        data = dmca.MultiNetwork(links, {"gene": network})
        return nmi(GENES, dmca.MCA(4, progress=False).fit(data).labels_["gene"])

    best = max(map(score_fit, networks.values()))
    return [score_fit(networks), best, score_fit(sum(networks.values()))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    seeds = range(100, 100 + parser.parse_args().repeats)
    warnings.simplefilter("ignore")
    rows = [
        [name, has_link, *np.mean([score_case(case, has_link, seed) for seed in seeds], axis=0)]
        for has_link in (True, False)
        for name, case in CASES.items()
    ]
    print(format_table(["Networks", "Link", "Named", "Best alone", "Sum"], rows))


if __name__ == "__main__":
    main()
