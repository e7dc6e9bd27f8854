"""Enrichment results in a result directory: enrichment.tsv, and the terms in report.html."""

import io
import logging
import re
from typing import Any

import pandas as pd

from dmca.errors import InputError
from dmca.report.output_directory import ENRICHMENT_FILE, REPORT_FILE, OutputDirectory
from dmca.report.packing import pack_table
from dmca.report.results import to_json_value
from dmca.report.tsv import format_rows, read_tsv
from dmca.resources.filesystem import path_exists, read_file, write_file

log = logging.getLogger(__name__)

_MAX_TERM_BYTES = 350_000  # of the page
_SIGNIFICANCE_LEVEL = 0.05
_TERM_COLUMNS = [
    *("domain", "cluster", "term", "name", "overlap", "cluster_size", "term_size", "fold"),
    *("q_value", "genes"),
]
_TERM_ELEMENT = re.compile(r'(?<=<script type="text/plain" id="terms">)[^<]*')


def add_enrichment(output: OutputDirectory, table: pd.DataFrame) -> None:
    """Add `table` to a published result, and its `attrs` to summary.json.

    It replaces earlier rows of the same domain and gene set file, and keeps all others.
    """
    record = to_json_value(table.attrs)
    url, staged_url = (
        f"{parent}/{ENRICHMENT_FILE}" for parent in (output.url, output.staging_directory)
    )
    with output.acquire(overwrite=True, resume=True):
        summary = output.read_summary() or {}
        cells = _parse_cells(format_rows(table, header=True))
        if path_exists(url):
            if ENRICHMENT_FILE not in summary["files"]:
                raise InputError(
                    f"{url} is not part of the result, and would be replaced. Move it."
                )
            previous = _parse_cells(read_file(url))
            is_replaced = (previous.domain == record["domain"]) & (
                previous.source == record["source"]
            )
            cells = pd.concat([previous[~is_replaced], cells])
        write_file(staged_url, cells.to_csv(sep="\t", index=False, lineterminator="\n"))
        if path_exists(report_url := f"{output.url}/{REPORT_FILE}"):
            page = insert_terms(read_file(report_url).decode(), read_tsv(staged_url))
            write_file(f"{output.staging_directory}/{REPORT_FILE}", page)
        kept = [
            each for each in summary.get("enrichment", []) if _get_key(each) != _get_key(record)
        ]
        output.publish(summary | {"enrichment": [*kept, record]}, is_update=True)


def pack_terms(enrichment: pd.DataFrame) -> str:
    """Pack the significant terms for the page. Each cluster's best are the last to be omitted."""
    table = enrichment[enrichment.q_value <= _SIGNIFICANCE_LEVEL]
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    ranks = table.groupby(["domain", "cluster"]).cumcount()
    table = table.iloc[ranks.argsort(kind="stable")].filter(_TERM_COLUMNS)
    return pack_table(table, _MAX_TERM_BYTES)


def insert_terms(page: str, enrichment: pd.DataFrame) -> str:
    """Return `page` with its enriched terms replaced by those of `enrichment`."""
    page, count = _TERM_ELEMENT.subn(pack_terms(enrichment), page, count=1)
    if not count:
        log.warning("%s is from an earlier release, and does not show the terms.", REPORT_FILE)
    return page


def _get_key(record: dict[str, Any]) -> tuple[str, str]:
    return record["domain"], record["source"]


def _parse_cells(content: bytes) -> pd.DataFrame:
    """Return a TSV file's cells as written, so that escaped formulas are not escaped twice."""
    return pd.read_csv(io.BytesIO(content), sep="\t", dtype=str, keep_default_na=False)
