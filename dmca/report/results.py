"""The files of a result: its tables, its model and the content of summary.json."""

import math
import platform
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from dmca._types import MB
from dmca.array.executor import BlockExecutor
from dmca.driver.context import FitContext
from dmca.estimators.base import Model, describe_parameters
from dmca.report.cluster_table import ClusterTable, concatenate_parts, write_part
from dmca.report.output_directory import (
    ASSOCIATIONS_FILE,
    CLUSTERS_FILE,
    MODEL_FILE,
    WORKBOOK_FILE,
    OutputDirectory,
)
from dmca.report.tsv import write_tsv
from dmca.report.xlsx import MAX_SHEET_ROWS, write_workbook
from dmca.resources.progress import track_step
from dmca.resources.scheduler import Call
from dmca.storage.matrix import Store
from dmca.version import __version__

type Tables = Mapping[str, Iterable[pd.DataFrame]]  # the frames of each table, by file name

_ASSOCIATION_COLUMNS = [
    *("domain_a", "cluster_a", "domain_b", "cluster_b"),
    *("strength", "fold", "direction", "q_value", "significant"),
]
_LIBRARIES = ("dask", "distributed", "numba", "numpy", "scipy", "zarr")
_TASK_BYTES = 64 * MB  # one chunk of names as Python strings, Arrow arrays and text
_MIN_REMOTE_ROWS = 2**15  # the client formats a smaller table faster than it can schedule tasks


def build_tables(model: Model, store: Store) -> Tables:
    """Return the tables of a model that was fitted to `store`."""
    solution = model.solution_
    tables: dict[str, Iterable[pd.DataFrame]] = {
        CLUSTERS_FILE.format(p): ClusterTable(
            names,
            solution.labels[p].array,
            solution.confidence[p].array,
            solution.details[p].leaves.array,
            solution.details[p].levels,
        )
        for p, names in store.names.items()
    }
    return tables | {
        ASSOCIATIONS_FILE: [model.associations().reindex(columns=_ASSOCIATION_COLUMNS)]
    }


@contextmanager
def export_result(
    output: OutputDirectory, context: FitContext, model: Model, tables: Tables
) -> Iterator[None]:
    """Write `model`, `tables` and the workbook to the staging directory before the context exits.

    If a cluster can access that directory, its workers write the large tables while the body of
    the context runs. The client writes the other tables, one range of rows at a time, and the
    workbook in a second thread if the budget allows.
    """
    directory = output.staging_directory
    with track_step(MODEL_FILE):
        model.save(f"{directory}/{MODEL_FILE}")
    sheet_files = [CLUSTERS_FILE.format(p) for p, n in context.sizes.items() if n <= MAX_SHEET_ROWS]
    sheets = {name.removesuffix(".tsv"): tables[name] for name in [*sheet_files, ASSOCIATIONS_FILE]}
    workbook_call = write_workbook, f"{directory}/{WORKBOOK_FILE}", sheets
    remote_tables = _select_remote_tables(output, context, tables)
    is_workbook_remote = any(name in remote_tables for name in sheet_files) and all(
        _is_readable(tables[name], context) for name in sheet_files
    )
    with ExitStack() as stack:
        if remote_tables:
            other_calls = [workbook_call] if is_workbook_remote else []
            stack.enter_context(
                _run_remote_export(output, context.executor, remote_tables, other_calls)
            )
        if not is_workbook_remote:
            stack.enter_context(_run_workbook_export(context, *workbook_call[1:]))
        for name, frames in tables.items():
            if name not in remote_tables:
                with track_step(name):
                    write_tsv(f"{directory}/{name}", frames)
        yield


@contextmanager
def _run_remote_export(*arguments: Any) -> Iterator[None]:
    """Run `_write_on_workers`. After an error, closing the fit's context cancels its tasks."""
    pool = ThreadPoolExecutor(1, "dmca-export")
    future = pool.submit(copy_context().run, _write_on_workers, *arguments)
    pool.shutdown(wait=False)
    yield
    future.result()


@contextmanager
def _run_workbook_export(context: FitContext, url: str, sheets: Tables) -> Iterator[None]:
    """Write the workbook during the body of the context or, if the budget is short, after it."""
    row_counts, total = [], max(sum(n for n in context.sizes.values() if n <= MAX_SHEET_ROWS), 1)

    def count_rows(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for frame in frames:
            yield frame
            row_counts.append(len(frame))

    call = partial(write_workbook, url, {name: count_rows(each) for name, each in sheets.items()})
    is_concurrent = context.executor.plan.plan_pass(_TASK_BYTES).max_concurrency > 1
    with ThreadPoolExecutor(1, "dmca-workbook") as pool:
        finish_workbook = pool.submit(call).result if is_concurrent else call
        yield
        with track_step(WORKBOOK_FILE, lambda: min(sum(row_counts) / total, 1)):
            finish_workbook()


def build_summary(model: Model, store: Store) -> dict[str, Any]:
    """Return the content of summary.json, without the entries that only the command knows."""
    solution = model.solution_
    summary = {
        "method": type(model).__name__,
        "n_clusters": model.n_clusters_,
        "stop_reason": model.stop_reason_,
        "n_iter": model.n_iter_,
        "notes": [*model.notes_, *solution.warnings],
        "nodes": store.sizes,
        "cluster_sizes": model.cluster_sizes_,
        "inputs": store.notes,
        "parameters": {
            "given": describe_parameters(model),
            "chosen": {"weights": solution.weights} | model.chosen_,
        },
        "test": model.tests_.get("method"),
        "stability": model.tests_.get("stability"),
        "passes": model.usage_["passes"],
        "versions": {"dmca": __version__, "python": platform.python_version()}
        | {library: version(library) for library in _LIBRARIES},
    }
    return to_json_value(summary)


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. A key (p, q) becomes "p-q", and NaN or infinity null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        keys = ("-".join(key) if isinstance(key, tuple) else str(key) for key in value)
        return dict(zip(keys, map(to_json_value, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else type(value).__name__


def _select_remote_tables(
    output: OutputDirectory, context: FitContext, tables: Tables
) -> dict[str, ClusterTable]:
    """Return the large cluster tables that a cluster's workers can both read and write."""
    candidates = {
        name: table
        for name, table in tables.items()
        if isinstance(table, ClusterTable)
        and len(table.names) >= _MIN_REMOTE_ROWS
        and not table.names.has_numpy_source  # pickling them would take as long as formatting
        and _is_readable(table, context)
    }
    probe_url = f"{output.parts_directory}/probe"
    return (
        candidates if candidates and context.executor.scheduler.can_access_path(probe_url) else {}
    )


def _is_readable(table: Iterable[pd.DataFrame], context: FitContext) -> bool:
    """Return whether `table` is a cluster table that the workers of a cluster can read."""
    cluster = context.executor.cluster
    return cluster is not None and isinstance(table, ClusterTable) and table.is_readable_on(cluster)


def _write_on_workers(
    output: OutputDirectory,
    executor: BlockExecutor,
    tables: Mapping[str, ClusterTable],
    other_calls: list[Call],
) -> None:
    """Write each table as parts, concurrently with `other_calls`, and then concatenate them."""
    cluster = executor.scheduler
    max_concurrency = executor.get_worker_plan().plan_pass(_TASK_BYTES).max_concurrency
    part_calls: list[Call] = []
    concatenation_calls: list[Call] = []
    for name, table in tables.items():
        shared_table = cluster.share_data(table)
        parts = {
            f"{output.parts_directory}/{name}-{nodes.start}": nodes for nodes in table.row_ranges
        }
        part_calls += [(write_part, url, shared_table, nodes) for url, nodes in parts.items()]
        concatenation_calls.append(
            (concatenate_parts, f"{output.staging_directory}/{name}", list(parts))
        )
    for calls in [*other_calls, *part_calls], concatenation_calls:
        with track_step("tables"):
            cluster.map_calls("export", calls, max_concurrency)
