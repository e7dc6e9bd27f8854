"""A graph on the workers, whose operations are lazy calls with one task for each shard."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dmca.array.calls import LazyCall
from dmca.array.executor import BlockExecutor
from dmca.array.factor import PersistedValue
from dmca.clustering import constants
from dmca.clustering.communities.bipartite_graph import BipartiteGraph

type LazyValue = LazyCall | PersistedValue

_MIN_SHARD_ENTRIES = 2**19  # a step on fewer takes less time than its scheduling
_MAX_TABLE_BYTES = 16 * constants.MAX_CLUSTERS**2  # of one shard's moments


class ShardedGraph:
    """A `BipartiteGraph`, with a shard for each thread as far as its size and the budget allow.

    Attributes
    ----------
    graph : PersistedValue
        The `BipartiteGraph`, which every worker with a shard holds.
    entry_count : int
    shards : list of PersistedValue
    """

    def __init__(self, executor: BlockExecutor, matrix: LazyCall) -> None:
        graph = LazyCall(BipartiteGraph.from_matrix, matrix)
        [self.entry_count], [self.graph] = executor.run_calls(
            [LazyCall(_count_entries, graph)], [graph]
        )
        limits = (
            executor.scheduler.thread_count,
            self.entry_count // _MIN_SHARD_ENTRIES,
            executor.task_plan.working_bytes // _MAX_TABLE_BYTES,
        )
        self._executor, count = executor, max(min(limits), 1)
        calls = [self.create_call(BipartiteGraph.create_shard, i, count) for i in range(count)]
        self.shards = executor.run_calls((), calls, count, distribute=True)[1]

    def create_call(self, function: Callable[..., Any], *arguments: Any) -> LazyCall:
        """Return the lazy `function(graph, *arguments)`."""
        return LazyCall(function, self.graph, *arguments)

    def compute_call(
        self, call: LazyCall, persisted: Sequence[LazyValue] = ()
    ) -> tuple[Any, list[LazyValue]]:
        """Return the result of `call`, and `persisted` with its lazy values kept on the workers."""
        pending = [each for each in persisted if isinstance(each, LazyCall)]
        [result], values = self._executor.run_calls([call], pending, len(self.shards))
        by_call: dict[LazyValue, LazyValue] = dict(zip(pending, values, strict=True))
        return result, [by_call.get(each, each) for each in persisted]

    def move_nodes(self, column_labels: LazyValue) -> list[LazyValue]:
        """Return the labels of `choose_labels` for the rows, and then those for the columns."""
        labels = [column_labels]
        for side in 0, 1:
            parts = self.map_shards(BipartiteGraph.choose_labels, side, labels[-1])
            labels.append(LazyCall(np.concatenate, parts))
        return labels[1:]

    def compute_moments(self, labels: Any, k: int, side: int) -> LazyCall:
        """Return the `LabelMoments` of `side`, by its label and its neighbours' label."""
        parts = self.map_shards(BipartiteGraph.sum_moments, side, labels, k)
        return self.create_call(BipartiteGraph.merge_moments, side, parts)

    def map_shards(self, function: Callable[..., Any], *arguments: Any) -> list[LazyCall]:
        """Return the lazy `function(graph, shard, *arguments)` for each shard."""
        return [self.create_call(function, shard, *arguments) for shard in self.shards]


def _count_entries(graph: BipartiteGraph) -> int:
    return graph.W.nnz
