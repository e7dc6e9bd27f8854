"""The memory budget, scratch directory and thread limit that the steps of an eQTL study share."""

from dataclasses import dataclass, replace

from dmca._types import MB, Location, MemorySize
from dmca.resources.memory import PROCESS_BYTES, require_memory, resolve_memory_budget
from dmca.resources.scratch import ScratchDirectory

TASK_BYTES = 120 * MB  # a running task, and its part of the queued blocks and results


@dataclass
class ScanResources:
    """The resources of a scan and of the analyses that follow it.

    Attributes
    ----------
    budget_bytes : int
        The memory budget.
    scratch : ScratchDirectory
        The local directory of the scan's temporary files.
    scratch_parent : path or None
        The `scratch` argument of `scan`.
    n_jobs : int or None
        The limit on local threads.
    progress : bool
        Whether to show the progress.
    reserved_bytes : int
        The part of the budget that the expression and the SNP tables occupy.
    """

    budget_bytes: int
    scratch: ScratchDirectory
    scratch_parent: Location | None
    n_jobs: int | None
    progress: bool
    reserved_bytes: int = 0

    @property
    def available_bytes(self) -> int:
        return self.budget_bytes - self.reserved_bytes

    @property
    def max_task_count(self) -> int:
        """The number of concurrent tasks that the budget allows."""
        return max((self.available_bytes - PROCESS_BYTES) // TASK_BYTES, 1)

    def reserve_memory(self, byte_count: int, purpose: str) -> None:
        """Reserve memory for the rest of the study, or raise BudgetError."""
        self.require_memory(byte_count, purpose)
        self.reserved_bytes += byte_count

    def require_memory(self, byte_count: int, purpose: str) -> None:
        """Raise BudgetError unless `byte_count` fits beside the reserved memory and one task."""
        required_bytes = PROCESS_BYTES + self.reserved_bytes + byte_count + TASK_BYTES
        require_memory(self.budget_bytes, required_bytes, purpose)

    def limit_memory(self, memory: MemorySize) -> ScanResources:
        """Return a copy whose `available_bytes` is at most `memory`."""
        limit = resolve_memory_budget(memory) + self.reserved_bytes
        return replace(self, budget_bytes=min(self.budget_bytes, limit))
