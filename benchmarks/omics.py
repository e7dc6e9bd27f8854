"""Real-valued tables: subtypes of omics studies, gaps, the association test, and a large store.

    python -m benchmarks.omics DATA [CASE ...] [--directory DIRECTORY] [--gigabytes 8]

DATA has a directory for each study, with `matrix.P.Q.tsv.gz` and `labels.P.tsv`. The case `large`
writes two stores to DIRECTORY, and uses those that are there already.
"""

import argparse
import json
import resource
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd

import dmca
from benchmarks.harness import DMCA, format_table, run_measured
from dmca.metrics import nmi

SEEDS = range(3)
STUDIES = ("breast_tcga", "cll", "nutrimouse", "citeseq_cbmc")
LINK = "sample", "feature"
NULL_RUN_COUNT = 20
LARGE_COLUMN_COUNT, LARGE_CLUSTER_COUNT, LARGE_CHUNK_ROWS = 10_000, 8, 500


def read_table(path):
    return pd.read_csv(path, sep="\t", index_col=0)


def load_study(directory):
    """Return the tables by link, the sample domain, and the true labels by sample name."""
    paths = sorted(directory.glob("matrix.*.tsv.gz"))
    links = {tuple(path.name.split(".")[1:3]): read_table(path) for path in paths}
    domain = next(iter(links))[0]
    return links, domain, read_table(directory / f"labels.{domain}.tsv").iloc[:, 0]


def fit_model(data, n_clusters, seed):
    return dmca.MCA(n_clusters, random_state=seed, progress=False).fit(data)


def score_labels(model, domain, truth):
    labels = pd.Series(model.labels_[domain], model.names_[domain]).reindex(truth.index).dropna()
    return nmi(pd.factorize(truth[labels.index])[0], labels.to_numpy(int))


def format_values(values, digits=2):
    return ", ".join(f"{value:.{digits}f}" for value in values)


def iter_variants(data_directory):
    for name in STUDIES:
        links, domain, truth = load_study(data_directory / name)
        yield name, dmca.MultiNetwork(links), domain, truth
        if name == "breast_tcga":
            scaled = {link: (table - table.mean()) / table.std() for link, table in links.items()}
            yield f"{name}, z-scored", dmca.MultiNetwork(scaled), domain, truth
    links, domain, truth = load_study(data_directory / "stemcells")
    study = read_table(data_directory / "stemcells" / "labels.sample.study.tsv")
    yield "stemcells", dmca.MultiNetwork(links), domain, truth
    yield "stemcells, by study", dmca.MultiNetwork(links, covariates={domain: study}), domain, truth


def measure_subtypes(args):
    yield "data", "NMI, true k", "NMI, no k", "chosen k"
    for name, data, domain, truth in iter_variants(args.data):
        given, chosen = ([fit_model(data, k, s) for s in SEEDS] for k in (truth.nunique(), "auto"))
        scores = ([score_labels(m, domain, truth) for m in models] for models in (given, chosen))
        counts = [model.n_clusters_[domain] for model in chosen]
        yield name, *map(format_values, scores), format_values(counts, 0)


def insert_gaps(table, has_gaps, rng):
    """Remove the same 10% of the features from the samples whose `has_gaps` is true."""
    columns = rng.permutation(table.shape[1]) < round(0.1 * table.shape[1])
    return table.astype(float).mask(np.outer(has_gaps[table.index], columns))


def measure_gaps(args):
    yield "data", "NMI without gaps", "NMI with gaps", "NMI against the gaps"
    for name in STUDIES:
        links, domain, truth = load_study(args.data / name)
        samples, rows = sorted({node for table in links.values() for node in table.index}), []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            has_gaps = pd.Series(rng.permutation(len(samples)) < 0.3 * len(samples), samples)
            gapped = {link: insert_gaps(table, has_gaps, rng) for link, table in links.items()}
            complete, model = (
                fit_model(dmca.MultiNetwork(each), truth.nunique(), seed)
                for each in (links, gapped)
            )
            targets = (complete, truth), (model, truth), (model, has_gaps)
            rows.append([score_labels(each, domain, target) for each, target in targets])
        yield name, *(format_values(column, 3) for column in zip(*rows, strict=True))


def create_noisy_data(signal, rng):
    """Add Gaussian noise, three batches and gaps to the matrix `signal`."""
    row_count, column_count = signal.shape
    batches = rng.integers(3, size=row_count)
    values = signal + rng.normal(size=signal.shape) + rng.normal(size=(3, column_count))[batches]
    table = pd.DataFrame(values).rename(index="s{}".format, columns="f{}".format)
    table = insert_gaps(table, pd.Series(rng.random(row_count) < 0.3, table.index), rng)
    covariates = pd.DataFrame({"batch": np.array(list("abc"))[batches]}, table.index)
    return dmca.MultiNetwork({LINK: table}, covariates={LINK[0]: covariates})


def measure_noise(args):
    yield "shape", "runs with one cluster", "runs with a significant pair, k = 3"
    for shape in (40, 200), (150, 500):
        single_count = significant_count = 0
        for seed in range(NULL_RUN_COUNT):
            data = create_noisy_data(np.zeros(shape), np.random.default_rng(seed))
            single_count += set(fit_model(data, "auto", seed).n_clusters_.values()) == {1}
            significant_count += (
                fit_model(data, 3, seed).test_associations(data)["significant"].any()
            )
        yield (
            shape,
            *(f"{count} of {NULL_RUN_COUNT}" for count in (single_count, significant_count)),
        )


def count_detected_blocks(seed):
    """Return how many of 8 planted blocks, 4 of each sign, are significant in their direction."""
    rng = np.random.default_rng(seed)
    means = np.eye(4) - np.roll(np.eye(4), 1, axis=1)
    truth = rng.integers(4, size=120), rng.integers(8, size=400)  # half of the features are noise
    data = create_noisy_data(np.pad(means, (0, 4))[np.ix_(*truth)], rng)
    model = fit_model(data, 4, seed)
    table = model.test_associations(data).query("significant")
    found = set(table[["cluster_a", "cluster_b", "direction"]].itertuples(index=False, name=None))
    rows, columns = (
        pd.Series(model.labels_[p]).groupby(labels).agg(lambda group: group.mode()[0])
        for p, labels in zip(LINK, truth, strict=True)
    )
    return sum((rows[c], columns[d], means[c, d]) in found for c, d in np.argwhere(means))


def measure_associations(args):
    yield "data", "measure", "value"
    counts = [count_detected_blocks(seed) for seed in range(10)]
    yield "planted", "blocks significant in their direction", f"{sum(counts)} of {8 * len(counts)}"
    data = dmca.MultiNetwork(load_study(args.data / "breast_tcga")[0])
    tables = (fit_model(data, 3, seed).test_associations(data) for seed in SEEDS)
    counts = [table.query("significant")["cluster_a"].nunique() for table in tables]
    yield "breast_tcga", "subtypes, of 3, with a significant module", format_values(counts, 0)


def create_large_chunk(is_signed, block_id):
    """Return counts, or Gaussian values with 5% missing, around the same planted blocks."""
    rng, k = np.random.default_rng(block_id[0]), LARGE_CLUSTER_COUNT
    rows = np.arange(LARGE_CHUNK_ROWS) + block_id[0] * LARGE_CHUNK_ROWS
    is_raised = rows[:, None] % k == np.arange(LARGE_COLUMN_COUNT) % k
    values = rng.standard_normal(is_raised.shape, np.float32) + np.float32(0.5) * is_raised
    if is_signed:
        return np.where(rng.random(values.shape, np.float32) < 0.05, np.nan, values)
    return np.rint(np.maximum(4 * values + 16, 0))


def build_large_store(path, row_count, is_signed):
    chunks = (LARGE_CHUNK_ROWS,) * (row_count // LARGE_CHUNK_ROWS), (LARGE_COLUMN_COUNT,)
    meta = np.empty((0, 0), np.float32)
    array = da.map_blocks(create_large_chunk, is_signed, chunks=chunks, meta=meta)
    dmca.MultiNetwork({LINK: array}, store=path, memory="1GB")


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_large(args):
    yield "store", "peak GB", "seconds", "CPU seconds", "passes", "NMI"
    chunk_count = round(args.gigabytes * 1e9 / (4 * LARGE_COLUMN_COUNT * LARGE_CHUNK_ROWS))
    row_count, output = chunk_count * LARGE_CHUNK_ROWS, args.directory / "result"
    args.directory.mkdir(exist_ok=True)
    for name in "counts", "signed":
        store = args.directory / f"{name} {args.gigabytes:g}GB.zarr"
        if not store.exists():
            build_large_store(store, row_count, name == "signed")
        command = [*DMCA, "fit", store, "--out", output, "--overwrite", "--quiet", "--no-test"]
        start = get_child_cpu_seconds()
        usage = run_measured([*command, "--memory", "1GB", "-k", LARGE_CLUSTER_COUNT])
        cpu_seconds = get_child_cpu_seconds() - start
        passes = json.loads((output / "summary.json").read_text())["passes"]
        labels = dmca.load(output / "model.zarr").labels_[LINK[0]]
        score = nmi(np.arange(row_count) % LARGE_CLUSTER_COUNT, labels)
        yield store.stem, usage.peak_bytes / 1e9, usage.seconds, cpu_seconds, passes, score


CASES = {
    "subtypes": measure_subtypes,
    "gaps": measure_gaps,
    "noise": measure_noise,
    "associations": measure_associations,
    "large": measure_large,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--directory", type=Path, default=Path("omics-stores"))
    parser.add_argument("--gigabytes", type=float, default=8)
    args = parser.parse_args()
    warnings.simplefilter("ignore", dmca.DataWarning)
    for case in args.cases or CASES:
        header, *rows = CASES[case](args)
        print(format_table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
