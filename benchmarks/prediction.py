"""`predict` on a model's own nodes, and on held-out rows beside tf-idf nearest centroids."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

import dmca
from benchmarks.harness import format_table
from benchmarks.labelled import get_labelled_domain
from benchmarks.real_data import RealData, load_set

TEXT_SETS = ["cstr", "tr12", "re1", "classic3", "la1", "tdt2", "ng20"]
ESTIMATORS: dict[str, Callable] = {
    "default": dmca.MCA,
    "multiplicative": partial(dmca.MCA, solver="multiplicative"),
    "paper": dmca.MCA.from_paper,
    "fnmtf": dmca.FNMTF,
    "fnmtf-unrefined": partial(dmca.FNMTF, refine=False),
    "fnmtf-paper": dmca.FNMTF.from_paper,
}
HELD_OUT_FRACTION = 0.2


def collect_edges(data: RealData, domain: str) -> dict[str, sparse.sparray]:
    """Return every matrix of `domain`, with its nodes as rows, by the other domain."""
    edges = {q: matrix for (p, q), matrix in data.links.items() if p == domain}
    edges |= {p: matrix.T for (p, q), matrix in data.links.items() if q == domain}
    return edges | {p: matrix for p, matrix in data.networks.items() if p == domain}


def measure_agreement(data: RealData, estimator: Callable) -> list[float | str]:
    """Return the fraction of nodes that get their label, in the labelled and the worst domain."""
    domain, _, cluster_count = get_labelled_domain(data)
    model = estimator(cluster_count, progress=False).fit(data.build())
    agreement = {
        p: np.mean(model.predict(p, collect_edges(data, p)) == labels)
        for p, labels in model.labels_.items()
    }
    return [agreement[domain], min(agreement.values()), model.stop_reason_]


def measure_held_out(data: RealData, estimator: Callable, seed: int) -> list[float]:
    """Return the accuracy of `predict` and of the centroids; a cluster counts as its main class."""
    domain, classes, cluster_count = get_labelled_domain(data)
    (link,) = collect_edges(data, domain).values()
    order = np.random.default_rng(seed).permutation(len(classes))
    test, train = np.split(order, [round(HELD_OUT_FRACTION * len(order))])
    model = estimator(cluster_count, random_state=seed, progress=False).fit(link[train])
    members = model.labels_["row"] == np.arange(cluster_count)[:, None]
    main_class = np.array(
        [np.bincount(classes[train][is_member], minlength=1).argmax() for is_member in members]
    )
    tfidf = TfidfTransformer().fit(link[train])
    centroids = normalize(members @ tfidf.transform(link[train]))
    predictions = [
        model.predict("row", {"column": link[test]}),
        (tfidf.transform(link[test]) @ centroids.T).argmax(axis=1),
    ]
    return [np.mean((main_class[each] == classes[test]) & (each >= 0)) for each in predictions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the sets and of peer_nmi.tsv")
    parser.add_argument("part", choices=["own", "held-out"])
    parser.add_argument("--sets", nargs="+", help="by default, all labelled or all text sets")
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=["default"])
    parser.add_argument("--seeds", type=int, default=5, help="the number of held-out splits")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    labelled = np.loadtxt(args.data / "peer_nmi.tsv", str, skiprows=1, usecols=0)
    columns = ["labelled domain", "worst domain", "stop reason"]
    columns = columns if args.part == "own" else ["predict", "tf-idf centroids"]
    print(format_table(["set", "estimator", *columns], []))
    for name in args.sets or (labelled if args.part == "own" else TEXT_SETS):
        data = load_set(args.data / name)
        for key in args.estimators:
            if key.startswith("fnmtf") and len(data.links) != 1:
                continue
            if args.part == "own":
                row = measure_agreement(data, ESTIMATORS[key])
            else:
                splits = [measure_held_out(data, ESTIMATORS[key], s) for s in range(args.seeds)]
                row = list(np.mean(splits, axis=0))
            cells = [cell if isinstance(cell, str) else f"{cell:.3f}" for cell in row]
            print("|", " | ".join([name, key, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
