"""Edge lists of one or more tables, read in this process or in tasks."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from dmca.errors import InputError
from dmca.io.association_results import derive_trait_names
from dmca.io.columnar import ParquetDataset
from dmca.io.edge_columns import select_columns
from dmca.io.edges import EdgeReader
from dmca.io.file import File
from dmca.io.formats import match_known_format
from dmca.io.layout import is_edge_list
from dmca.io.matrices import EdgeConsumer, EdgeList, Edges
from dmca.io.names import issue_date_warning
from dmca.io.opening import get_filesystem, use_working_directory
from dmca.io.preview import TablePreview
from dmca.io.table import TablePartitions
from dmca.resources.delayed_calls import compute_argument, map_delayed_calls
from dmca.resources.scheduler import Call, Scheduler
from dmca.resources.scratch import ScratchDirectory

log = logging.getLogger(__name__)

_MAX_CLIENT_FILE_BYTES = 2**25  # a larger single file is read by workers
_TASKS_PER_THREAD = 4
_SAMPLING_ROUND_GROWTH = 8

type PreviewOpener = Callable[[File, ScratchDirectory], TablePreview]


class _TableSummary(NamedTuple):
    display_name: str
    schema: str
    edge_count: int
    row_count: int
    date_note: str | None


def create_edge_list(
    display_name: str,
    files: Sequence[File],
    first_preview: TablePreview,
    open_preview: PreviewOpener,
    scratch: ScratchDirectory,
) -> EdgeList:
    """Return the sum of the edge lists in `files`.

    The first table is inspected now, so that an ambiguity in it stops the import at once.
    """
    tables = _EdgeTables(display_name, _FileSet(files, open_preview), first_preview, scratch)
    reader = tables.first_reader
    return EdgeList(
        display_name,
        tables.iter_edges(),
        tables.notes,
        reader.has_test_statistics,
        tables,
        reader.reduces_by_maximum,
    )


@dataclass
class _FileSet:
    """Tables that each have their own schema, and so can be read independently."""

    files: Sequence[File]
    open_preview: PreviewOpener

    @cached_property
    def paths(self) -> list[str]:
        return [file.source for file in self.files if isinstance(file.source, str)]

    @cached_property
    def traits(self) -> dict[str, str]:
        return derive_trait_names(self.paths)

    def create_reader(self, preview: TablePreview) -> EdgeReader:
        columns = match_known_format(preview, {})
        if columns and isinstance(columns.nodes[1], str):  # the trait is in the file name
            columns = match_known_format(preview, self.traits)
        if columns is None and not is_edge_list(preview):
            raise InputError(
                f"{preview.source.display_name} is a table, and only edge lists add up. Give it "
                "alone."
            )
        return EdgeReader(preview, columns or select_columns(preview))

    def iter_edges(
        self, indices: Iterable[int], scratch: ScratchDirectory, summaries: list[_TableSummary]
    ) -> Iterator[Edges]:
        """Yield the edges of the files at `indices`, and append each one's summary."""
        for index in indices:
            reader = self.create_reader(self.open_preview(self.files[index], scratch))
            yield from reader.iter_edges()
            summaries.append(self.finish_table(reader))

    def finish_table(self, reader: EdgeReader) -> _TableSummary:
        reader.check_totals()
        schema = reader.describe_schema(is_only_file=len(self.paths) < 2)
        counts = reader.edge_count, reader.row_count
        return _TableSummary(reader.display_name, schema, *counts, reader.date_note)


class _EdgeTables:
    """The state of reading one edge list, by `iter_edges` or by `map_partitions`."""

    def __init__(
        self,
        display_name: str,
        file_set: _FileSet,
        first_preview: TablePreview,
        scratch: ScratchDirectory,
    ) -> None:
        self.notes: list[str] = []
        self.first_reader = file_set.create_reader(first_preview)
        self._display_name, self._file_set, self._scratch = display_name, file_set, scratch
        self._partitions = first_preview.source.partitions if len(file_set.files) == 1 else None

    def iter_edges(self) -> Iterator[Edges]:
        yield from self.first_reader.iter_edges()
        summaries = [self._file_set.finish_table(self.first_reader)]
        other_indices = range(1, len(self._file_set.files))
        yield from self._file_set.iter_edges(other_indices, self._scratch, summaries)
        self._add_notes(summaries)

    def should_use_workers(self) -> bool:
        sources = [file.source for file in self._file_set.files]
        if len(sources) > 1:
            return all(isinstance(source, str | ParquetDataset) for source in sources)
        if not isinstance(sources[0], str):
            return self._partitions is not None
        filesystem, path = get_filesystem(sources[0])
        return (filesystem.size(path) or 0) > _MAX_CLIENT_FILE_BYTES

    def map_partitions[Result](
        self, consume: EdgeConsumer[Result], scheduler: Scheduler, max_concurrency: int
    ) -> list[Result]:
        tasks = _ReadTasks(scheduler, max_concurrency)
        table = self._partitions
        results = _map_table(self.first_reader, table, consume, tasks) if table else None
        if results is None:
            results, summaries = self._map_files(consume, tasks)
        else:
            summaries = [self._file_set.finish_table(self.first_reader)]
        self._add_notes(summaries)
        return results

    def _map_files[Result](
        self, consume: EdgeConsumer[Result], tasks: _ReadTasks
    ) -> tuple[list[Result], list[_TableSummary]]:
        groups = tasks.group_items(range(len(self._file_set.files)))
        shared_files = tasks.scheduler.share_data(self._file_set)
        calls = [(_read_files, shared_files, indices, consume) for indices in groups]
        results: list[Result] = []
        summaries: list[_TableSummary] = []
        for indices, outcome in zip(groups, tasks.try_calls(calls), strict=True):
            outcome = outcome or _read_files(self._file_set, indices, consume, self._scratch)
            results.append(outcome[0])
            summaries += outcome[1]
        return results, summaries

    def _add_notes(self, summaries: list[_TableSummary]) -> None:
        counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2, np.int64))
        for summary in summaries:
            issue_date_warning(summary.date_note, summary.display_name)
            counts[summary.schema] += summary.edge_count, summary.row_count
        for schema, (edge_count, row_count) in counts.items():
            total = "" if edge_count == row_count else f" of {row_count:,}"
            self.notes.append(f"{self._display_name}: {schema}; rows used: {edge_count:,}{total}.")


class _ReadTasks(NamedTuple):
    """Runs reads speculatively: the caller repeats a failed one itself, in the order of the rows.

    The first error is then the one that a sequential read raises, with the same row number, and
    the client reads whatever the workers cannot access.
    """

    scheduler: Scheduler
    max_concurrency: int

    def group_items[Item](self, items: Sequence[Item]) -> list[tuple[Item, ...]]:
        """Split `items` into consecutive groups, one for each task."""
        size = ceil(len(items) / (_TASKS_PER_THREAD * self.scheduler.thread_count))
        # A task holds all of its dask partitions in memory at once.
        return list(batched(items, 1 if isinstance(items[0], Delayed) else size, strict=False))

    def try_calls(self, calls: Sequence[Call]) -> list[Any]:
        """Return the result of each call, or None if it fails."""
        calls = [(_try_call, os.getcwd(), *call) for call in calls]
        return map_delayed_calls(self.scheduler, "read-edges", calls, self.max_concurrency)


def _map_table[Result](
    reader: EdgeReader, table: TablePartitions, consume: EdgeConsumer[Result], tasks: _ReadTasks
) -> list[Result] | None:
    """Read groups of partitions with forks of `reader`, and merge the forks into it in order.

    Returns None if a speculative partition fails.
    """

    def create_call(group: Sequence[Any], is_first: bool) -> Call:
        return _read_partitions, reader.create_fork(is_first), table.open_partition, consume, *group

    def consume_locally(group: Sequence[Any]) -> Result:
        columns = (table.open_partition(compute_argument(item)) for item in group)
        return consume(reader.iter_partition_edges(columns))

    groups = tasks.group_items(table.items)
    results: list[Result] = []
    while pending := groups[len(results) :]:
        if reader.is_sampling_rows:  # the sample depends on the first edges, and has a size limit
            pending = pending[: _SAMPLING_ROUND_GROWTH * len(results) if reader.edge_count else 1]
        calls = [
            create_call(group, not reader.edge_count and not i) for i, group in enumerate(pending)
        ]
        for index, outcome in enumerate(tasks.try_calls(calls)):
            if index and outcome and outcome[1].edge_count and not reader.edge_count:
                # The earlier groups had no edges, so the checks of the first edges apply here.
                [outcome] = tasks.try_calls([create_call(pending[index], True)])
            if outcome:
                reader.merge_fork(outcome[1])
            elif table.is_speculative:
                return None
            results.append(outcome[0] if outcome else consume_locally(pending[index]))
    return results


def _try_call(working_directory: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with use_working_directory(working_directory):
            return function(*arguments)
    except Exception as error:  # each file system has its own errors for a denied access
        log.info("The client will repeat a read that failed on this worker: %s", type(error))
        return None


def _read_files[Result](
    file_set: _FileSet,
    indices: Sequence[int],
    consume: EdgeConsumer[Result],
    scratch: ScratchDirectory | None = None,
) -> tuple[Result, list[_TableSummary]]:
    summaries: list[_TableSummary] = []
    result = consume(file_set.iter_edges(indices, scratch or ScratchDirectory(), summaries))
    return result, summaries


def _read_partitions[Result](
    fork: EdgeReader,
    open_partition: Callable[[Any], Any],
    consume: EdgeConsumer[Result],
    *items: Any,
) -> tuple[Result, EdgeReader]:
    fork = deepcopy(fork)  # a task may run twice with the same arguments
    return consume(fork.iter_partition_edges(map(open_partition, items))), fork
