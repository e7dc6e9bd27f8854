"""Assigns a domain's node ids by merging its sorted runs of names, one key range in each task.

A task knows the ids of its range only relative to the range, so it writes *codes*: ~id for a fixed
node, and otherwise the name's rank among the range's other names. Adding the first id of the range
to a rank gives the node id.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from dmca.data.name_checks import NodeMasks
from dmca.data.name_table import NameTable, sort_names
from dmca.data.runs import NameFile, NameRun
from dmca.resources.scheduler import Scheduler
from dmca.storage.array_file import ArrayFile

_MIN_RANGE_BYTES = 2**23  # smaller ranges are not worth a task


class WorkerPool(NamedTuple):
    """Where the tasks of an import run, and how much memory each may use."""

    scheduler: Scheduler
    directory_url: str  # of their scratch files
    task_bytes: int
    max_concurrency: int  # in each worker


class _MergedRange(NamedTuple):
    new_names: NameFile  # those that are not fixed, sorted
    codes: ArrayFile  # of the distinct names
    masks: ArrayFile  # for each input, a bit for each distinct name
    run_codes: ArrayFile  # of the names of each run in turn


@dataclass(frozen=True)
class RunIdReader:
    """Reads the node id of each name of one run, in any process."""

    fragments: list[tuple[ArrayFile, int, int, int]]  # codes, start, stop, first id of the range
    merged_ids: ArrayFile | None  # maps the ids if aliases were merged afterwards

    def read_ids(self) -> np.ndarray:
        node_ids = np.concatenate(
            [
                _decode_ids(codes.read_range(*bounds), first_id)
                for codes, *bounds, first_id in self.fragments
            ]
        )
        return node_ids if self.merged_ids is None else self.merged_ids.read_all()[node_ids]


class MergedRuns:
    """The union of the runs of one domain.

    Parameters
    ----------
    runs : sequence of (str, NameRun)
        Each run, with the display name of its input.
    fixed_count : int
        The number of fixed nodes, which precede all other names.
    pool : WorkerPool
        Runs the tasks.

    Attributes
    ----------
    new_names : list of NameFile
        The names that are not fixed, in the order of their node ids.
    """

    def __init__(
        self, runs: Sequence[tuple[str, NameRun]], fixed_count: int, pool: WorkerPool
    ) -> None:
        name_runs = [run for _, run in runs]
        self._inputs = list(dict.fromkeys(display_name for display_name, _ in runs))
        self._run_indices = {run: index for index, run in enumerate(name_runs)}
        bounds = _split_runs(name_runs, pool)
        input_indices = [self._inputs.index(display_name) for display_name, _ in runs]
        shared = pool.scheduler.share_data((name_runs, input_indices))
        calls = [
            (_merge_range, pool.directory_url, shared, bounds[:, index : index + 2].copy())
            for index in range(bounds.shape[1] - 1)
        ]
        self._ranges = pool.scheduler.map_calls("merge-names", calls, pool.max_concurrency)
        self.new_names = [each.new_names for each in self._ranges]
        self._first_ids = np.cumsum([fixed_count, *map(len, self.new_names)])[:-1].tolist()
        # Entry (r, b) is the offset of run r in the `run_codes` of range b.
        self._code_offsets = np.pad(np.diff(bounds).cumsum(axis=0), ((1, 0), (0, 0)))

    def iter_masks(self) -> Iterator[NodeMasks]:
        """Yield each range's nodes, and which of them each input contains."""
        for merged, first_id in zip(self._ranges, self._first_ids, strict=True):
            node_ids = _decode_ids(merged.codes.read_all(), first_id)
            bits = merged.masks.read_all().reshape(len(self._inputs), ceil(len(node_ids) / 8))
            masks = np.unpackbits(bits, axis=1, count=len(node_ids)).view(bool)
            yield NodeMasks(node_ids, dict(zip(self._inputs, masks, strict=True)))

    def create_id_reader(self, run: NameRun, merged_ids: ArrayFile | None) -> RunIdReader:
        index = self._run_indices[run]
        starts, stops = self._code_offsets[index : index + 2].tolist()
        codes = (each.run_codes for each in self._ranges)
        return RunIdReader(
            list(zip(codes, starts, stops, self._first_ids, strict=True)), merged_ids
        )


def _decode_ids(codes: np.ndarray, first_id: int) -> np.ndarray:
    return np.where(codes < 0, ~codes, codes + first_id)


def _split_runs(runs: list[NameRun], pool: WorkerPool) -> np.ndarray:
    """Return an array (runs, ranges + 1) of the positions at which each run enters each range."""
    splitters = _choose_splitters(runs, pool)
    bounds = np.zeros((len(runs), len(splitters) + 2), np.int64)
    bounds[:, -1] = [len(run.names) for run in runs]
    if splitters:
        shared = pool.scheduler.share_data(splitters)
        calls = [(_locate_splitters, run.names, shared) for run in runs]
        bounds[:, 1:-1] = pool.scheduler.map_calls("split-names", calls, pool.max_concurrency)
    return bounds


def _choose_splitters(runs: list[NameRun], pool: WorkerPool) -> list[str]:
    """Return ascending names that divide the runs into ranges of about equal memory."""
    total_bytes = sum(run.merge_bytes for run in runs)
    parallel_count = min(pool.scheduler.thread_count, total_bytes // _MIN_RANGE_BYTES)
    range_count = max(ceil(total_bytes / pool.task_bytes), parallel_count)
    # Python orders strings by code point, which agrees with the order of their UTF-8 bytes.
    sample = sorted(
        (name, run.merge_bytes / len(run.sample)) for run in runs for name in run.sample
    )
    cumulative_bytes = np.cumsum([weight for _, weight in sample])
    quantiles = np.arange(1, range_count) * total_bytes / range_count
    return sorted({sample[index][0] for index in np.searchsorted(cumulative_bytes, quantiles)})


def _locate_splitters(file: NameFile, splitters: list[str]) -> list[int]:
    names = file.read_range(0, len(file))
    return [bisect_left(names, splitter, key=lambda name: name.as_py()) for splitter in splitters]


def _merge_range(
    directory_url: str, runs_and_inputs: tuple[list[NameRun], list[int]], bounds: np.ndarray
) -> _MergedRange:
    """Merge the names of each run r from `bounds[r, 0]` to `bounds[r, 1]`."""
    runs, input_indices = runs_and_inputs
    table, run_bounds = NameTable(), bounds.tolist()
    table_ids = [
        table.add_names(run.names.read_range(start, stop))
        for run, (start, stop) in zip(runs, run_bounds, strict=True)
    ]
    names = table.names
    del table  # frees its slots before the sort
    names, ranks = sort_names(names)
    positions = [ranks[ids] for ids in table_ids]
    codes, masks = (
        np.zeros(len(names), np.int32),
        np.zeros((max(input_indices) + 1, len(names)), bool),
    )
    for index, run in enumerate(runs):
        masks[input_indices[index], positions[index]] = True
        if run.fixed_ids is not None:
            codes[positions[index]] = ~run.fixed_ids.read_range(*run_bounds[index])
    is_new = codes >= 0
    codes[is_new] = np.arange(np.count_nonzero(is_new))
    return _MergedRange(
        NameFile.write_names(directory_url, names if is_new.all() else names.filter(is_new)),
        ArrayFile.write_array(directory_url, codes),
        ArrayFile.write_array(directory_url, np.packbits(masks, axis=1).ravel()),
        ArrayFile.write_array(directory_url, codes[np.concatenate(positions)]),
    )
