"""Evaluation of dask arrays of genotypes in waves, which are groups of blocks that fit the budget.

The client reads each wave and embeds it in the graph, so workers need no access to the files.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed
from dask.task_spec import DataNode, TaskRef

from dmca._types import split_range
from dmca.genomics.budget import ScanResources
from dmca.resources.cluster import create_scheduler
from dmca.resources.progress import ProgressDisplay
from dmca.resources.reduction import TaskGraph
from dmca.resources.runtime import run_task
from dmca.resources.scheduler import Scheduler

_BLOCKS_PER_THREAD = 4


def concatenate_blocks(blocks: Iterable[np.ndarray]) -> da.Array:
    """Concatenate `blocks` along axis 0 as the chunks of a dask array, without copying them."""
    arrays, name = list(blocks), _create_name("input")
    row_shape = arrays[0].shape[1:]
    keys = [(name, index, *[0] * len(row_shape)) for index in range(len(arrays))]
    graph = {key: DataNode(key, array) for key, array in zip(keys, arrays, strict=True)}
    chunks = tuple(map(len, arrays)), *((length,) for length in row_shape)
    return da.Array(graph, name, chunks, meta=arrays[0][:0])


@contextmanager
def open_executor(resources: ScanResources, stage_name: str) -> Iterator[WaveExecutor]:
    """Return an executor on the configured scheduler, whose tasks are named after `stage_name`."""
    with (
        create_scheduler() as scheduler,
        ProgressDisplay(stage_name, resources.progress) as progress,
    ):
        yield WaveExecutor(scheduler, resources, stage_name, progress)


@dataclass(frozen=True)
class WaveExecutor:
    """Builds and computes blockwise operations whose concurrency stays within the budget."""

    scheduler: Scheduler
    resources: ScanResources
    stage_name: str
    progress: ProgressDisplay

    @property
    def max_concurrency(self) -> int:
        return min(self.scheduler.thread_count, self.resources.max_task_count)

    def split_into_waves(self, blocks: Sequence[slice], title: str) -> Iterator[list[slice]]:
        """Yield consecutive groups of `blocks`, and show the fraction done under `title`."""
        for wave in split_range(len(blocks), _BLOCKS_PER_THREAD * self.max_concurrency):
            self.progress.set_status(title, wave.start / len(blocks))
            yield list(blocks[wave])

    def share_data(self, value: Any) -> Delayed:
        """Return an argument for all waves, which a cluster receives once."""
        node = self.scheduler.share_data(value)
        if not isinstance(node, TaskRef):
            node = DataNode(_create_name("data"), value)
        return Delayed(node.key, {node.key: node})

    def apply_blockwise(
        self, function: Callable[..., np.ndarray], output_index: str, *pairs: Any, **options: Any
    ) -> da.Array:
        """Call `dask.array.blockwise`, with single-threaded BLAS and bounded concurrency."""
        task = partial(run_task, self.scheduler.run_id, self.max_concurrency, function)
        name = _create_name(self.stage_name)
        return da.blockwise(
            task, output_index, *pairs, name=name, concatenate=True, align_arrays=False, **options
        )

    def map_row_blocks(
        self, function: Callable[..., np.ndarray], *arguments: Any, dtype: np.dtype
    ) -> da.Array:
        """Map each row block of the dask arrays in `arguments` to any number of records."""
        pairs = (
            (value, "ij"[: value.ndim] if isinstance(value, da.Array) else None)
            for value in arguments
        )
        return self.apply_blockwise(
            function, "i", *chain(*pairs), adjust_chunks={"i": np.nan}, meta=np.empty(0, dtype)
        )

    def compute_chunks(self, array: da.Array) -> list[np.ndarray]:
        """Return the chunks of `array` in row-major order."""
        self.scheduler.refresh_workers()
        keys = list(flatten(array.__dask_keys__()))
        graph = TaskGraph(array.name, dict(array.dask), placement_order=keys, is_sorted=False)
        return self.scheduler.run_graph(graph, keys, [], self.max_concurrency)[0]


def _create_name(role: str) -> str:
    return f"dmca-eqtl-{role}-{uuid.uuid4().hex}"
