"""Every feature through every interface, at three sizes, beside its peer or its floor.

    python -m benchmarks.features [features] [shapes] [readers] [--memory 4GB]

"features" times each feature in Python, as a whole command and on two workers. "shapes" times the
fits on awkward shapes. "readers" times each format. Growth is from the usual size to ten times it.
A part takes up to a quarter of an hour on two cores, and prints its progress to stderr.
"""

import argparse
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy import stats

import dmca
from benchmarks import peers
from benchmarks.harness import DMCA, format_table, measure_time, run_measured
from benchmarks.import_speed import measure_readers
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.metrics import nmi
from dmca.report.output_directory import OutputDirectory
from dmca.report.results import build_tables, export_result

SIZES = {"small": 0.03, "usual": 1, "x10": 10}
K, ITERATIONS, LINK = 12, 20, ("row", "column")


def create_shapes(scale):
    """About a million entries at scale 1."""

    def scale_count(count, minimum=60):
        return max(int(count * scale), minimum)

    five = dict(
        zip(
            "abcde",
            (
                scale_count(15_000),
                scale_count(9_000),
                scale_count(6_000),
                scale_count(3_000),
                scale_count(1_000),
            ),
            strict=True,
        )
    )
    side = scale**0.5
    return {
        "tall": planted((scale_count(70_000), 500), 9, degree=15),
        "wide": planted((400, scale_count(60_000)), 7, degree=scale_count(2_500)),
        "very sparse": planted(
            (scale_count(220_000), scale_count(90_000)), 6, degree=4.5, noise=0.2
        ),
        "dense": planted((int(2_500 * side), int(1_500 * side)), 11, dense=True),
        "hub-heavy": planted((scale_count(40_000), scale_count(15_000)), 10, skew=1.8),
        "five domains": planted(five, 8, networks="ac", degree=20),
        "k = 2": planted((scale_count(45_000), scale_count(20_000)), 2, degree=22),
        "k = 200": planted(
            (scale_count(30_000, 1000), scale_count(12_000, 600)), 200, degree=35, noise=0.4
        ),
    }


def measure_shapes(memory):
    results = {}
    for size, scale in SIZES.items():
        for shape, truth in create_shapes(scale).items():
            data = dmca.MultiNetwork(truth.links, truth.networks)
            (p, _), link = next(iter(truth.links.items()))
            k, options = truth.n_clusters[p], {"memory": memory, "progress": False}
            models = {
                "MCA": dmca.MCA(k, **options),
                "MCA, own k": dmca.MCA(**options),
                "multiplicative": dmca.MCA(
                    k, solver="multiplicative", max_iter=ITERATIONS, **options
                ),
            }
            if len(truth.links) == 1:
                models["F-NMTF"] = dmca.FNMTF(k, **options)
            for name, model in models.items():
                if size == "small":
                    model.fit(data)  # compiles the kernels
                seconds = measure_time(model.fit, data).seconds
                results.setdefault((shape, name), []).append(
                    (seconds, nmi(truth.labels[p], model.labels_[p]))
                )
                print(size, shape, name, results[shape, name][-1], file=sys.stderr)
            peer = measure_time(peers.prepare_plm(link))
            score = nmi(truth.labels[p], peer.value[0])
            results.setdefault((shape, "PLM"), []).append((peer.seconds, score))
    rows = [
        [
            *key,
            *(seconds for seconds, _ in runs),
            format_growth(runs[1][0], runs[2][0]),
            runs[1][1],
            runs[2][1],
        ]
        for key, runs in results.items()
    ]
    return format_table(["shape", "fit", *SIZES, "growth", "NMI, usual", "NMI, x10"], rows)


class Features:
    """For each feature at one size: a call, a command, and its peer or floor with its name."""

    def __init__(self, scale, directory, memory):
        self.directory, self.options = directory, {"memory": memory, "progress": False}
        self.memory = memory
        truth = planted((int(50_000 * scale), int(14_000 * scale)), K, degree=22, networks=LINK)
        self.link = truth.links[LINK]
        self.store, self.edges = directory / "link.zarr", directory / "edges.tsv"
        self.data = dmca.MultiNetwork({LINK: self.link}, store=self.store)
        self.with_networks = truth.build(directory / "networks.zarr")
        entries = self.link.tocoo()
        columns = {"row": entries.row, "column": entries.col, "weight": entries.data.astype(int)}
        pd.DataFrame(columns).to_csv(self.edges, sep="\t", index=False)
        self.model = dmca.MCA(K, **self.options).fit(self.data)
        self.study = dmca.genomics.simulate(200, max(int(3000 * scale), 200), 2000)
        self.study.save(directory)
        rng, node_count = np.random.default_rng(0), self.link.shape[1]
        self.sets = {
            f"set{i}": list(map(str, rng.choice(node_count, 60, replace=False)))
            for i in range(int(500 * scale))
        }
        lines = ("\t".join([term, "", *nodes]) + "\n" for term, nodes in self.sets.items())
        (directory / "sets.gmt").write_text("".join(lines))

    def __iter__(self):
        directory, data, model, link = self.directory, self.data, self.model, self.link
        out = ["--out", directory / "out", "--overwrite"]
        fit, k_option = ["fit", self.store, *out, "--no-test"], ["-k", K]
        louvain = "PLM", peers.prepare_plm(link)
        plain_fit = "a fit with k given", partial(dmca.MCA(K, **self.options).fit, data)
        yield (
            "import",
            partial(dmca.MultiNetwork, {LINK: self.edges}, memory=self.memory),
            ["import", directory / "new.zarr", "--overwrite", "--link", *LINK, self.edges],
            (
                "pandas.read_csv",
                partial(pd.read_csv, self.edges, sep="\t", dtype=dict.fromkeys(LINK, str)),
            ),
        )
        yield "MCA", plain_fit[1], [*fit, *k_option], louvain
        yield "MCA, own k", partial(dmca.MCA(**self.options).fit, data), fit, plain_fit
        yield (
            "multiplicative",
            partial(dmca.MCA.from_paper(K, max_iter=ITERATIONS, **self.options).fit, data),
            [*fit, *k_option, "--paper", "--max-iter", ITERATIONS],
            ("scipy's products", partial(multiply_with_scipy, link, ITERATIONS)),
        )
        communities, method = dmca.FNMTF(K, **self.options), [*k_option, "--method", "fnmtf"]
        networks = ["fit", self.with_networks.store.path, *fit[2:], *method]
        yield (
            "F-NMTF, networks given",
            partial(communities.fit, self.with_networks),
            networks,
            louvain,
        )
        yield "F-NMTF, neighbour graphs", partial(communities.fit, data), [*fit, *method], louvain
        yield (
            "associations",
            partial(model.test_associations, data),
            [*fit[:-1], *k_option],
            plain_fit,
        )
        yield (
            "new nodes",
            partial(model.predict, "row", {"column": link}),
            None,
            ("scipy's products", partial(multiply_with_scipy, link, 1)),
        )
        yield (
            "enrichment",
            partial(dmca.genomics.enrich, model, "column", self.sets),
            [
                "enrich",
                directory / "out",
                "--domain",
                "column",
                "--gene-sets",
                directory / "sets.gmt",
            ],
            (
                "scipy's p-values",
                partial(
                    stats.hypergeom.sf,
                    np.full(K * len(self.sets), 5),
                    link.shape[1],
                    60,
                    link.shape[1] // K,
                ),
            ),
        )
        genotype, expression = (
            np.nan_to_num(m).astype("f4") for m in (self.study.genotype, self.study.expression)
        )
        yield (
            "eQTL",
            partial(
                dmca.genomics.eqtl, self.study.genotype, self.study.expression, memory=self.memory
            ),
            [
                "eqtl",
                *out,
                "--genotype",
                directory / "genotype.tsv",
                "--expression",
                directory / "expression.tsv",
            ],
            ("one bare product", partial(np.matmul, genotype, expression.T)),
        )
        yield "export", self._export_results, None, ("pandas.to_csv", self._export_with_pandas)
        yield (
            "report",
            partial(dmca.write_report, directory / "report.html", model, data),
            None,
            plain_fit,
        )

    def _export_results(self):
        output, store = OutputDirectory(tempfile.mkdtemp(dir=self.directory)), self.data.store
        tables = build_tables(self.model, store)
        with FitContext(store) as context, export_result(output, context, self.model, tables):
            pass

    def _export_with_pandas(self):
        for domain in LINK:
            self.model.to_frame(domain).to_csv(self.directory / "plain.tsv", sep="\t")


def multiply_with_scipy(link, times):
    rows, columns = (np.ones((scale_count, K), np.float32) for scale_count in link.shape)
    for _ in range(times):
        link @ columns, link.T @ rows


def measure_features(memory):
    seconds, peaks = {}, {}
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**local) as cluster:
        for size, scale in SIZES.items():
            with tempfile.TemporaryDirectory() as directory:
                for name, call, command, (peer, run_peer) in Features(
                    scale, Path(directory), memory
                ):
                    repeats = 2 if size == "small" else 1  # the first compiles the kernels
                    record = {"Python": min(measure_time(call).seconds for _ in range(repeats))}
                    with Client(cluster):
                        record["two workers"] = min(
                            measure_time(call).seconds for _ in range(repeats)
                        )
                    if command:
                        limit = [] if command[0] == "enrich" else ["--memory", memory, "--quiet"]
                        record["command"], peaks[name, "command"] = run_measured(
                            [*DMCA, *command, *limit]
                        )
                    record[f"*{peer}*"] = measure_time(run_peer).seconds
                    print(size, name, record, file=sys.stderr)
                    for interface, value in record.items():
                        seconds.setdefault((name, interface), []).append(value)
    rows = [
        [*key, *runs, format_growth(*runs[1:]), peaks[key] / 1e9 if key in peaks else None]
        for key, runs in seconds.items()
    ]
    return format_table(["feature", "through", *SIZES, "growth", "peak GB, x10"], rows)


def measure_all_readers(memory):
    tables = []
    for scale in SIZES.values():
        with tempfile.TemporaryDirectory() as directory:
            tables.append(measure_readers(Path(directory), int(1_000_000 * scale)))
    return "\n\n".join(tables)


def format_growth(usual, large):
    return f"{large / usual:.1f}x" if usual and large else None


def main():
    parts = {"features": measure_features, "shapes": measure_shapes, "readers": measure_all_readers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--memory", default="4GB")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # fits that are cut short on purpose
    for part in args.parts or parts:
        print(parts[part](args.memory), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
