"""Calls whose arguments may be partitions of dask collections, as `Delayed` objects."""

from collections.abc import Sequence
from typing import Any

from dask.delayed import Delayed
from dask.task_spec import TaskRef

from dmca.resources.reduction import TaskGraph
from dmca.resources.runtime import run_task
from dmca.resources.scheduler import Call, Scheduler


def compute_argument(argument: Any) -> Any:
    """Return the value of a `Delayed`, and any other argument as it is."""
    return argument.compute() if isinstance(argument, Delayed) else argument


def map_delayed_calls(
    scheduler: Scheduler, name: str, calls: Sequence[Call], max_concurrency: int
) -> list[Any]:
    """Like `scheduler.map_calls`, but the same graph also computes the `Delayed` arguments."""
    scheduler.refresh_workers()
    graph, keys = TaskGraph(f"dmca-{name}"), []
    # The partitions of one collection share its graph.
    graphs = {
        id(each.dask): each.dask for call in calls for each in call if isinstance(each, Delayed)
    }
    for dependencies in graphs.values():
        graph.tasks.update(dependencies)
    for call in calls:
        arguments = (TaskRef(each.key) if isinstance(each, Delayed) else each for each in call)
        keys.append(graph.add_task("", run_task, scheduler.run_id, max_concurrency, *arguments).key)
    return scheduler.run_graph(graph, keys, [], max_concurrency)[0]
