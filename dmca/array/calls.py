"""Graphs of calls on complete factors and values, for work that cannot be split by blocks."""

import uuid
from collections.abc import Callable
from typing import Any

from dask.sizeof import sizeof
from dask.task_spec import DataNode, TaskRef
from dask.typing import Key

from dmca.array.factor import Factor, PersistedValue
from dmca.array.task import map_nested
from dmca.resources.reduction import TaskGraph
from dmca.resources.runtime import run_task

type ValueKey = tuple[str, int]


class LazyCall:
    """The task `function(*arguments)`, which runs when `BlockExecutor.run_calls` needs it.

    Among the arguments, also inside lists, tuples and dicts, a factor becomes a numpy array, a
    `PersistedValue` its object, and another `LazyCall` its result.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


class CallGraph:
    """The tasks of some calls and of those on which they depend, each added once.

    Attributes
    ----------
    graph : TaskGraph
    inputs : list of arrays
        The existing arrays that the tasks read.
    """

    def __init__(self, name: str, run_id: str, max_concurrency: int) -> None:
        self.graph, self.inputs = TaskGraph(name), list[Any]()
        self._task_options = run_id, max_concurrency
        self._keys: dict[LazyCall, ValueKey] = {}

    def add_call(self, call: LazyCall) -> ValueKey:
        """Return the key of the result of `call`."""
        if call not in self._keys:
            dependencies = list[TaskRef]()

            def replace_dependency(leaf: Any) -> Any:
                if isinstance(leaf, LazyCall):
                    dependencies.append(TaskRef(self.add_call(leaf)))
                elif isinstance(leaf, Factor | PersistedValue):
                    self.inputs.append(leaf.array)
                    dependencies.append(self.graph.add_array(leaf.array))
                else:
                    return leaf
                return _DependencySlot

            template = DataNode(None, map_nested(replace_dependency, call.arguments))
            task = *self._task_options, _call_with_values, call.function, template, *dependencies
            self._keys[call] = key = create_value_key(self.graph.name)
            self.graph.add_task("", run_task, *task, key=key)
        return self._keys[call]


def add_size_task(graph: TaskGraph, source: Key) -> Key:
    """Return the key of the number of bytes in the result of `source`."""
    return graph.add_task("size", _measure_bytes, TaskRef(source)).key


def create_value_key(name: str) -> ValueKey:
    """Return a new key in the form that a `PersistedValue` needs: an array's only chunk."""
    return f"{name}-{uuid.uuid4().hex}", 0


def _measure_bytes(value: Any) -> int:
    return sizeof(value)  # the dispatcher itself is not sent, since its registry is large


class _DependencySlot:
    """Marks the position of another task's result among the arguments of a call."""


def _call_with_values(function: Callable[..., Any], template: Any, *values: Any) -> Any:
    remaining = iter(values)
    return function(*map_nested(lambda x: next(remaining) if x is _DependencySlot else x, template))
