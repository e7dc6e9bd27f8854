"""Task graphs that add their results along a fixed binary tree.

The tree depends on the number of leaves alone, so rounding does not depend on the scheduler.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from dask.core import flatten
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key


class Branch(NamedTuple):
    left: Tree
    right: Tree


type Tree = Any  # a Branch, or a leaf


def split_into_tree(count: int, depth: int, start: int = 0) -> Tree:
    """Halve `count` indices from `start`, until `depth` is reached or a range has one index."""
    if depth == 0 or count == 1:
        return range(start, start + count)
    half = count // 2
    left = split_into_tree(half, depth - 1, start)
    return Branch(left, split_into_tree(count - half, depth - 1, start + half))


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, Branch):
        return Branch(map_leaves(function, tree.left), map_leaves(function, tree.right))
    return function(tree)


def iter_leaves(tree: Tree) -> Iterator[Any]:
    if isinstance(tree, Branch):
        yield from iter_leaves(tree.left)
        yield from iter_leaves(tree.right)
    else:
        yield tree


def add_summaries(first: Any, second: Any) -> Any:
    """Add tuples and dicts item by item, and anything else with `+`. None is the identity."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return {key: add_summaries(first.get(key), second.get(key)) for key in first | second}
    if isinstance(first, tuple):
        items = [add_summaries(*pair) for pair in zip(first, second, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else tuple(items)
    return first + second


@dataclass
class TaskGraph:
    """A dask graph under construction, whose keys start with `name`.

    On a cluster, the keys in `placement_order` are dealt to the workers in consecutive ranges.
    The same position then meets the same worker in each pass, where its tiles are cached.
    """

    name: str
    tasks: dict[Key, Any] = field(default_factory=dict)
    placement_order: list[Key] = field(default_factory=list)
    is_sorted: bool = True  # whether every task follows its dependencies in `tasks`
    _token: str = field(default_factory=lambda: uuid.uuid4().hex, init=False)

    def add_task(
        self, role: str, function: Callable[..., Any], *arguments: Any, key: Key | None = None
    ) -> TaskRef:
        """Add `function(*arguments)`. Tasks with a `role` are named after it, not after `name`."""
        key = key or self._create_key(role)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def add_data(self, value: Any) -> TaskRef:
        key = self._create_key("data")
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def add_array(self, array: Any) -> TaskRef:
        """Add a task that returns a dask, zarr or numpy array as one numpy array."""
        if not hasattr(array, "__dask_graph__"):
            return self.add_task("read", _read_array, array)
        self.tasks.update(array.__dask_graph__())
        self.is_sorted = False
        keys = array.__dask_keys__()
        if array.npartitions == 1:
            return TaskRef(next(flatten(keys)))
        return self.add_task("concatenate", np.block, _reference_keys(keys))

    def add_sum(self, tree: Tree, levels: int) -> TaskRef:
        """Add the tasks that sum the leaves of `tree`, each covering `levels` of its levels."""
        if not isinstance(tree, Branch):
            return tree
        children = [self.inline_sum(child, levels - 1, levels) for child in tree]
        return self.add_task("sum", add_summaries, *children)

    def inline_sum(self, tree: Tree, inline_levels: int, levels: int) -> Task | TaskRef:
        """Return a task argument that adds the top `inline_levels`; `add_sum` adds those below."""
        # As a recursive closure, this would form a reference cycle that retains the graph's data.
        if not isinstance(tree, Branch) or inline_levels == 0:
            return self.add_sum(tree, levels)
        parts = (self.inline_sum(child, inline_levels - 1, levels) for child in tree)
        return Task(None, add_summaries, *parts)

    def _create_key(self, role: str) -> Key:
        return f"{f'dmca-{role}' if role else self.name}-{self._token}", len(self.tasks)


def pack_list(items: Iterable[Any]) -> Task:
    """Return a task argument that evaluates to a list of `items`, with references resolved."""
    return Task(None, _create_list, *items)


def _create_list(*items: Any) -> list[Any]:
    return list(items)


def _read_array(array: Any) -> np.ndarray:
    return np.asarray(array[:])


def _reference_keys(keys: Any) -> Any:
    return pack_list(map(_reference_keys, keys)) if isinstance(keys, list) else TaskRef(keys)
