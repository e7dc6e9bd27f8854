"""The default solver with each of its optional steps removed in turn.

    python -m benchmarks.ablation DATA [--steps NAME ...] [--seeds 2]

A step is run on the groups of cases that can reach it. The table gives the change in NMI, as the
mean over those cases and for the case that loses most. The row "another seed" is the noise.
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy import sparse

import dmca
from benchmarks.harness import format_table
from benchmarks.inference import LINK, create_noise_case, create_planted_case, create_rare_case
from benchmarks.labelled import compute_nmi, get_labelled_domain
from benchmarks.real_data import load_set
from dmca.clustering import constants
from dmca.datasets import Dataset, planted
from dmca.solvers.assign import overclustering, search, solver


class Case(NamedTuple):
    data: dmca.MultiNetwork
    n_clusters: Any
    domain: str
    truth: np.ndarray


def convert_dataset(dataset: Dataset) -> Case:
    return Case(dataset.build(), dataset.n_clusters, "row", dataset.labels["row"])


def load_case(directory: Path) -> Case:
    data = load_set(directory)
    domain, truth, k = get_labelled_domain(data)
    return Case(data.build(), k, domain, truth)


def create_biclique_case() -> Case:
    """Planted clusters beside 2,000 isolated bicliques."""
    dataset = planted((2000, 1500), 6, degree=20)
    bicliques = sparse.kron(sparse.eye_array(2000), np.ones((3, 3)))
    link = sparse.block_diag([dataset.links[LINK], bicliques], format="csr")
    truth = np.append(dataset.labels["row"], np.full(bicliques.shape[0], -1))
    return Case(dmca.MultiNetwork({LINK: link}), 6, "row", truth)


def create_group(group: str, directory: Path) -> dict[str, Case]:
    sets = {
        "links": ["cstr", "re1", "tr12", "pbmc68k_reduced", "three_sources", "acm"],
        "networks": [
            "cora",
            "wiki",
            "blogcatalog",
            "lastfm_asia",
            "pubmed",
            "acm3025",
            "wisconsin",
        ],
    }
    if group in sets:
        return {name: load_case(directory / name) for name in sets[group]}
    link, truth = create_rare_case(200_000, 100, 0)
    truth[500:] = -1  # so that the rare cluster is a fifth of the nodes that are scored
    return {
        "k = 12 and 17": convert_dataset(create_planted_case(7)),
        "k = 12 and 19": convert_dataset(create_planted_case(15)),
        "faint": convert_dataset(planted((2000, 1000), 2, noise=0.7)),
        "noisy": convert_dataset(planted((3000, 2000), 8, noise=0.7)),
        "1 to 100": convert_dataset(planted((3000, 2000), 5, noise=0.3, imbalance=100)),
        "rare": Case(dmca.MultiNetwork({LINK: link}), 5, "row", truth),
        "bicliques": create_biclique_case(),
        "skewed noise": Case(create_noise_case("dense", 0), 1, "row", np.zeros(600, int)),
    }


def set_constants(**values: float) -> Callable[[], AbstractContextManager]:
    return partial(patch.multiple, constants, **values)


def replace_function(owner: Any, name: str, function: Callable) -> Callable:
    return partial(patch.object, owner, name, function)


_Search, _Overclusterer = search._PartitionSearch, overclustering.Overclusterer
_REAL = ["links", "networks"]
# By step: its groups of cases, whether k is given, and the context in which the step is removed.
STEPS: dict[str, tuple[list[str], bool, Callable[[], AbstractContextManager]]] = {
    "smoothing": (["networks"], True, set_constants(SMOOTHING_ODDS=0)),
    "whitening before smoothing": (["networks"], True, set_constants(SMOOTHING_WHITENING=0)),
    "matrix weights": (_REAL, True, set_constants(MIN_AGREEMENT_NODES=np.inf)),
    "alpha by link strength": (
        ["networks"],
        True,
        set_constants(UNIT_ALPHA_STRENGTH=1e3, MAX_ALPHA=1),
    ),
    "diffusion of anchors": (_REAL, True, set_constants(ANCHOR_DAMPING=0)),
    "weighting of components": (_REAL, False, set_constants(COMPONENT_POWER=0)),
    "discriminant": (_REAL, True, set_constants(DISCRIMINANT_STEPS=0)),
    "condition on sweeps": (_REAL, True, set_constants(MAX_RELATIVE_GAIN=np.inf)),
    "sweeps": (["planted"], True, set_constants(MAX_RELATIVE_GAIN=-1)),
    "merged start": (
        ["planted"],
        True,
        replace_function(_Search, "_try_merged_start", lambda self, init, best, seed: best),
    ),
    "isolated subgraphs": (
        ["planted"],
        True,
        replace_function(solver, "remove_isolated_subgraphs", lambda _, graph, *__: (graph, {})),
    ),
    "cap on the regulariser": (["planted"], False, set_constants(RELIABLE_DEGREE=np.inf)),
    "eigengap": (["planted"], False, set_constants(MIN_EIGENGAP=np.inf)),
    "degree strata": (["planted"], False, set_constants(MIN_STRATUM_INFORMATION=np.inf)),
    "second over-clustering": (
        ["planted"],
        False,
        replace_function(_Overclusterer, "merge_and_refine", _Overclusterer._merge_clusters),
    ),
}


def score_case(case: Case, is_k_given: bool, seeds: range) -> float:
    k = case.n_clusters if is_k_given else "auto"
    models = (dmca.MCA(k, random_state=seed, progress=False).fit(case.data) for seed in seeds)
    return float(np.mean([compute_nmi(case.truth, each.labels_[case.domain]) for each in models]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the labelled sets")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    get_group = cache(partial(create_group, directory=args.data))

    def score_group(group: str, is_k_given: bool, first_seed: int = 0) -> dict[str, float]:
        seeds = range(first_seed, first_seed + args.seeds)
        return {
            name: score_case(case, is_k_given, seeds) for name, case in get_group(group).items()
        }

    score_default, rows = cache(score_group), []
    steps = {"another seed": (_REAL, True, nullcontext)} | {
        name: STEPS[name] for name in args.steps
    }
    for step, (groups, is_k_given, remove_step) in steps.items():
        changes = {}
        for group in groups:
            defaults = score_default(group, is_k_given)
            with remove_step():
                scores = score_group(group, is_k_given, args.seeds * (remove_step is nullcontext))
            changes |= {name: scores[name] - defaults[name] for name in scores}
        worst = min(changes, key=changes.get)
        rows.append([step, ", ".join(groups), np.mean([*changes.values()]), changes[worst], worst])
    print(format_table(["without", "cases", "mean change", "worst change", "worst case"], rows))


if __name__ == "__main__":
    main()
