"""The division of a memory budget among running tasks, factors and cached tiles."""

from dataclasses import dataclass
from typing import NamedTuple

# Fractions of the budget above `base_bytes`.
_ALLOCATOR_FRACTION = 0.12  # freed memory that the allocator retains
_RESERVED_FRACTION = 0.15
_FACTOR_FRACTION = 0.25
_TASK_FRACTION = 1 - _ALLOCATOR_FRACTION - _RESERVED_FRACTION - _FACTOR_FRACTION


class PassPlan(NamedTuple):
    """The limits of one pass in each process."""

    max_concurrency: int
    task_bytes: int  # for each task
    cache_bytes: int


@dataclass(frozen=True)
class MemoryPlan:
    """The division of one process's budget.

    Attributes
    ----------
    budget : int
        The memory limit of the process in bytes.
    base_bytes : int
        The interpreter, its libraries, and arrays that stay in memory throughout.
    thread_count : int
        The maximum number of concurrent tasks.
    is_client : bool
        Whether the process also runs the driver. A worker reserves no memory for it.
    """

    budget: int
    base_bytes: int
    thread_count: int
    is_client: bool = True

    @property
    def reserved_bytes(self) -> int:
        """The memory for the driver's work between passes."""
        return self._get_bytes(_RESERVED_FRACTION * self.is_client)

    @property
    def factor_bytes(self) -> int:
        """The memory for factors."""
        return self._get_bytes(_FACTOR_FRACTION)

    @property
    def working_bytes(self) -> int:
        """The memory for all running tasks together."""
        return self._get_bytes(self._task_fraction)

    def get_required_budget(self, task_bytes: int) -> int:
        """Return the budget at which `working_bytes` holds one task of `task_bytes`."""
        return self.base_bytes + int(task_bytes / self._task_fraction) + 1

    def get_minimum_budget(self, task_bytes: int) -> int:
        """Return the budget at which one task fits beside the factors, with no tile cache."""
        return self.base_bytes + int(task_bytes / (1 - _FACTOR_FRACTION * self.is_client)) + 1

    def plan_pass(
        self, task_bytes: int, allocated_bytes: int = 0, is_elastic: bool = False
    ) -> PassPlan:
        """Divide the budget for one pass. Tasks have priority, and the cache gets the remainder.

        Parameters
        ----------
        task_bytes : int
            The minimum memory of one task.
        allocated_bytes : int
            Memory that factors and resident tiles already occupy.
        is_elastic : bool
            Whether tasks are faster with more memory. If so, they divide all of `working_bytes`.
        """
        max_concurrency = max(min(self.working_bytes // task_bytes, self.thread_count), 1)
        if is_elastic:
            task_bytes = self.working_bytes // max_concurrency
        used_bytes = self.reserved_bytes + max_concurrency * task_bytes + allocated_bytes
        cache_bytes = self._get_bytes(1 - _ALLOCATOR_FRACTION) - used_bytes
        return PassPlan(max_concurrency, task_bytes, max(cache_bytes, 0))

    @property
    def _task_fraction(self) -> float:
        return _TASK_FRACTION if self.is_client else 1 - _ALLOCATOR_FRACTION

    def _get_bytes(self, fraction: float) -> int:
        return int(fraction * max(self.budget - self.base_bytes, 0))
