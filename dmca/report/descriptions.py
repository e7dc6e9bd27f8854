"""The report's sentences: the findings, the meaning of significance, and the run's details."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dmca.data.notebook import tabulate_matrices
from dmca.estimators.summary import format_count, format_headline, format_summary_lines
from dmca.report.content import ReportContent, get_block_values
from dmca.report.results import to_json_value
from dmca.resources.memory import format_size

_MAX_LIST_ITEMS = 20


def describe_findings(content: ReportContent) -> list[str]:
    """Return the page's headline, and then the sentences that follow it."""
    model = content.model
    lines = [format_headline(model), *format_summary_lines(model)]
    if content.study is not None:
        lines.append(content.study.notes[0])
    if count := content.community_count:
        noun = "community" if count == 1 else "communities"
        lines.insert(0, f"The fit found {count:,} {noun} of {' and '.join(model.n_clusters_)}.")
    return lines


def describe_significance(content: ReportContent) -> list[str]:
    """Return paragraphs on what "significant" means for this run, and what was corrected for."""
    method = content.model.tests_.get("method")
    if method is None:
        return [
            "No test was made, so no association is marked significant. Clusters that are fitted "
            "to pure noise also have strong associations with large effects.",
            *_describe_corrections(content),
        ]
    definition = f"An association is significant if its q-value is at most {method['level']:g}."
    if "null_hypothesis" in method:
        definition += f" The null hypothesis: {method['null_hypothesis']}"
    if "shuffles" in method:
        procedure = (
            f"Each association is compared with the best that each of {method['shuffles']} "
            "shuffles of the samples gives. The q-value thus corrects for the search over all SNPs "
            "and genes, and bounds the chance of any false association. A significant association "
            "shows that the genes depend on the locus, and not that the lead SNP is causal."
        )
    elif "refits" in method:
        procedure = (
            f"The clusters were fitted again ({format_count(method['refits'], 'refit')}) without "
            f"{method['held_out']:.0%} of each link's cells, and were tested on those cells. The "
            "q-value corrects for the number of pairs tested (Benjamini and Hochberg) "
            "and for the number of refits. The test is conservative: on small data, "
            "a real association that a refit does not find again is not significant."
        )
    else:
        procedure = f"The q-values come from an external test: {_format_value(method)}."
    return [definition, procedure, *_describe_corrections(content)]


def iter_run_details(
    content: ReportContent, summary: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each entry of the page's last section."""
    study = content.study
    yield "Method", f"{summary['method']}: {_format_value(summary['parameters']['given'])}"
    if selections := _describe_selections(content):
        yield "From the data", "; ".join(selections)
    yield "Matrix weights", _format_value(to_json_value(content.model.solution_.weights))
    yield "Stop reason", f"{summary['stop_reason']}; iterations: {summary['n_iter']}"
    if study is not None:
        yield from (("Study", note) for note in study.notes[1:])
    usage = f"{summary['seconds']:,} s, {summary['passes']} passes in the fit"
    peak_bytes = summary.get("peak_memory_bytes")
    yield "Cost", usage + (f", peak memory {format_size(peak_bytes)}" if peak_bytes else "")
    yield "Versions", _format_value(summary["versions"])
    for row in tabulate_matrices(content.store).to_dict("records"):
        yield "Data", "{matrix}: {shape}, {entries} entries, weights {weights}".format(**row)
    if study is None:
        yield from (("Input", note) for note in summary["inputs"])


def select_largest_associations(content: ReportContent) -> pd.DataFrame:
    """Return the 3 of largest residual weight, round-robin over links, whose scales differ.

    After a test, they are selected from the significant associations.
    """
    rows = content.associations
    rows = rows[rows.significant.astype(bool)] if "significant" in rows else rows
    # A real-valued link has no fold, and its block sums are already residuals.
    folds = rows.reindex(columns=["fold"]).fold.astype(float).fillna(np.inf).to_numpy()
    weights = get_block_values(content.model.solution_.tables, rows)
    residuals = np.abs(weights) * (1 - 1 / np.maximum(folds, 1))
    rows = rows.iloc[np.argsort(-residuals, kind="stable")]
    ranks_in_link = rows.groupby(["domain_a", "domain_b"]).cumcount()
    return rows.iloc[ranks_in_link.argsort(kind="stable")].head(3)


def _describe_corrections(content: ReportContent) -> list[str]:
    if content.study is None:
        return [
            f"The clusters and the test are corrected for these covariates of {domain}: "
            + _format_list(list(dict.fromkeys(column.name for column in columns)))
            + "."
            for domain, columns in content.store.covariate_columns.items()
        ] or ["No covariates were given, so batches and other such factors are not corrected."]
    from dmca.genomics.scan_summary import describe_correction  # slow to import

    record = content.study.record
    covariates = _format_list(record["covariates"])
    text = f"The covariates are {covariates}." if covariates else "No covariates were given."
    text += f" {describe_correction(record)}"
    if record["cis_window"]:
        text += f" Pairs within {record['cis_window'] / 1000:g} kb of each other (cis) are masked."
    return [text]


def _describe_selections(content: ReportContent) -> list[str]:
    """Return a phrase for each parameter that was selected from the data."""
    model = content.model
    from_loci = {} if content.study is None else content.study.record["from_loci"]
    phrases = [
        f"the number of clusters of {domain}, {count}"
        for domain, count in model.n_clusters_.items()
        if model.settings_.n_clusters[domain] is None or domain in from_loci.get("n_clusters", ())
    ]
    return phrases + ["the initial clusters, which are the loci"] * from_loci.get("init", False)


def _format_list(values: list[Any]) -> str:
    items = [_format_value(item) for item in values[:_MAX_LIST_ITEMS]]
    if (omitted_count := len(values) - len(items)) > 0:
        items.append(f"and {omitted_count:,} more (see summary.json)")
    return ", ".join(items)


def _format_value(value: Any) -> str:
    """Return a JSON value as short text, without its empty entries."""
    if isinstance(value, dict):
        return ", ".join(
            f"{name} = " + ("({})" if isinstance(item, dict) else "{}").format(_format_value(item))
            for name, item in value.items()
            if item not in (None, {}, [])
        )
    if isinstance(value, list):
        return f"[{_format_list(value)}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)
