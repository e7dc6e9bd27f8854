"""Node ids for edge lists that workers read, equal to those of a read in one process.

Tasks write their edges with sorted runs of their names (`runs`), and other tasks merge the runs of
each domain (`run_merge`). The names of inputs that the client holds become runs too. The edges are
then a source whose partitions translate their endpoints to node ids, which `storage.shuffle` tiles.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from dmca._types import MB, split_range
from dmca.data import name_checks
from dmca.data.node_index import NodeIndex
from dmca.data.run_merge import MergedRuns, RunIdReader, WorkerPool
from dmca.data.runs import ConcatenatedNames, NameFile, NameRun, write_edge_runs, write_name_run
from dmca.io.matrices import EdgePartitions
from dmca.resources.memory import WORKER_BYTES
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.array_file import ArrayFile, create_cluster_scheduler
from dmca.storage.names import NodeNames
from dmca.storage.sources import EntryBatch, EntrySource

_MIN_TASK_BYTES, _MAX_TASK_BYTES = 16 * MB, 160 * MB
_TASK_OVERHEAD_FACTOR = 2  # for the reader's batches, and for memory that is freed but resident
_CLIENT_RUN_NAMES = 2**20


@contextmanager
def open_worker_pool(scratch: ScratchDirectory) -> Iterator[WorkerPool]:
    """Yield the active cluster, with tasks sized to its smallest worker. It must see `scratch`."""
    with create_cluster_scheduler(scratch) as cluster:
        available_bytes = (cluster.min_worker_memory - WORKER_BYTES) // _TASK_OVERHEAD_FACTOR
        task_bytes = min(max(available_bytes, _MIN_TASK_BYTES), _MAX_TASK_BYTES)
        max_concurrency = max(available_bytes // task_bytes, 1)
        yield WorkerPool(cluster, scratch.allocate_url(), task_bytes, max_concurrency)


class DistributedIndex:
    """Completes a `NodeIndex` with the names that workers have read."""

    def __init__(self, index: NodeIndex, pool: WorkerPool) -> None:
        self._index, self._pool = index, pool
        self._runs: list[tuple[str, NameRun]] = []
        self._merged_ids: ArrayFile | None = None

    def add_runs(self, display_name: str, runs: list[NameRun]) -> None:
        self._index.register_input(display_name)
        self._runs += [(display_name, run) for run in runs]

    def assign_ids(self) -> NodeNames:
        """Merge all runs, and return the names by node id."""
        index = self._index
        if not self._runs:
            return index.assign_ids()
        client_names, masks = index.release_names()
        fixed_names = self._add_fixed_runs()
        client_runs = []
        for display_name, mask in masks.items():
            start = index.fixed_count if display_name == index.fixed_input else 0
            provisional_ids = start + np.flatnonzero(mask[start:])
            for chunk in split_range(len(provisional_ids), _CLIENT_RUN_NAMES):
                names = client_names.take(provisional_ids[chunk])
                run, ranks = write_name_run(self._pool.directory_url, names)
                self._runs.append((display_name, run))
                client_runs.append((run, ranks, provisional_ids[chunk]))
        self._merged = MergedRuns(self._runs, index.fixed_count, self._pool)
        all_names = ConcatenatedNames(fixed_names + self._merged.new_names)
        node_names = self._check_names(all_names, list(masks))
        if len(client_names):
            node_ids = np.arange(len(client_names), dtype=np.int32)
            for run, ranks, provisional_ids in client_runs:
                node_ids[provisional_ids] = self.create_id_reader(run).read_ids()[ranks]
            index.set_node_ids(node_ids)
        return node_names

    def create_id_reader(self, run: NameRun) -> RunIdReader:
        """Return the reader of a run's node ids, after `assign_ids`."""
        return self._merged.create_id_reader(run, self._merged_ids)

    def _add_fixed_runs(self) -> list[NameFile]:
        """Add the fixed nodes as runs, and return their names in the order of their ids."""
        directory_url, files = self._pool.directory_url, []
        for nodes in split_range(self._index.fixed_count, _CLIENT_RUN_NAMES):
            names = self._index.read_fixed_names(nodes.start, nodes.stop)
            run, _ = write_name_run(directory_url, names, nodes.start)
            self._runs.append((self._index.fixed_input, run))
            files.append(NameFile.write_names(directory_url, names))
        return files

    def _check_names(self, names: ConcatenatedNames, inputs: list[str]) -> NodeNames:
        """Apply the checks of `NodeIndex`. Those of spellings need a small domain in memory."""
        index = self._index
        index.check_node_count(inputs[-1], names.name_count)
        if not name_checks.should_check_spellings(names.name_count, names.text_bytes):
            node_names = names.to_node_names()
            index.check_unnamed_axes(node_names, inputs)
            read_masks = self._merged.iter_masks
            index.notes += name_checks.check_overlap(index.domain, node_names, inputs, read_masks)
            return node_names
        masks = {display_name: np.zeros(names.name_count, bool) for display_name in inputs}
        for node_ids, range_masks in self._merged.iter_masks():
            for display_name, mask in range_masks.items():
                masks[display_name][node_ids] = mask
        node_names, merged_ids = index.order_names(names.read_range(0, names.name_count), masks)
        if len(node_names) < names.name_count:
            self._merged_ids = ArrayFile.write_array(self._pool.directory_url, merged_ids)
        return node_names


class DistributedEdges:
    """Has workers read an edge list into runs, which wait until both domains have node ids."""

    def __init__(
        self,
        display_name: str,
        partitions: EdgePartitions,
        indexes: list[DistributedIndex],
        pool: WorkerPool,
    ) -> None:
        self._display_name, self._indexes = display_name, indexes
        is_network = indexes[0] is indexes[1]
        consume = partial(write_edge_runs, pool.directory_url, is_network, pool.task_bytes)
        results = partitions.map_partitions(consume, pool.scheduler, pool.max_concurrency)
        self._runs = [run for runs in results for run in runs]
        self.edge_count = sum(run.weights.length for run in self._runs)
        for axis in range(1 if is_network else 2):
            indexes[axis].add_runs(display_name, [run.name_runs[axis] for run in self._runs])

    def create_source(self, shape: tuple[int, int]) -> EntrySource:
        """Return the edges by node id, with one partition for each run."""
        row_index, column_index = self._indexes
        partitions = [
            (
                _read_edge_run,
                [run.rows, run.columns, run.weights],
                row_index.create_id_reader(run.name_runs[0]),
                column_index.create_id_reader(run.name_runs[1]),
            )
            for run in self._runs
        ]
        return EntrySource.from_partitions(self._display_name, shape, self.edge_count, partitions)


def _read_edge_run(
    files: list[ArrayFile], row_reader: RunIdReader, column_reader: RunIdReader
) -> Iterator[EntryBatch]:
    rows, columns, weights = files
    row_ids = row_reader.read_ids()
    column_ids = row_ids if column_reader == row_reader else column_reader.read_ids()
    yield EntryBatch(row_ids[rows.read_all()], column_ids[columns.read_all()], weights.read_all())
