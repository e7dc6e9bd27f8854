"""Which factors stay in memory, on the client or its workers, and which go to scratch zarr."""

import weakref
from collections.abc import Sequence

from dmca._types import MB, Location
from dmca.array.factor import OutputSpec
from dmca.errors import BudgetError
from dmca.resources.filesystem import remove_path, require_disk_space
from dmca.resources.memory import format_size
from dmca.resources.scheduler import Scheduler
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.scratch_array import ScratchArray

SMALL_FACTOR_BYTES = 2 * MB  # up to this size, a factor is never spilled for lack of memory
LARGE_FACTOR_BYTES = 48 * MB  # workers read a larger factor from scratch and do not broadcast it
_WIDE_FACTOR_FRACTION = 0.75  # of the allowance; the rest is reserved for labels and degrees


class SpillPolicy:
    """Counts the bytes of the factors in memory, and creates scratch arrays for the others."""

    def __init__(self, scheduler: Scheduler, scratch: Location | None) -> None:
        self.scratch, self.allocated_bytes = ScratchDirectory(scratch), 0
        self._scheduler = scheduler
        self._is_scratch_shared: bool | None = None

    def should_spill(
        self, output: OutputSpec, row_count: int, allowance: int, is_broadcast: bool
    ) -> bool:
        """Return whether a new factor goes to scratch.

        `allowance` is the number of bytes that all factors together may take. `is_broadcast`
        says that products read the factor whole, for which chunks are concatenated into a copy.
        """
        byte_count = row_count * output.row_bytes
        max_bytes = SMALL_FACTOR_BYTES if output.is_final else LARGE_FACTOR_BYTES
        is_read_from_scratch = (is_broadcast or output.is_final) and byte_count > max_bytes
        if self._scheduler.is_remote and is_read_from_scratch and self.can_spill():
            return True
        copy_count = 2 if is_broadcast and not self._scheduler.shares_memory else 1
        limit = allowance * (1 if output.row_bytes <= 8 else _WIDE_FACTOR_FRACTION)
        required_bytes = self.allocated_bytes + byte_count * copy_count
        return byte_count > SMALL_FACTOR_BYTES and required_bytes > limit

    def track_memory(self, owner: object, byte_count: int) -> None:
        """Count `byte_count` against the allowance for as long as `owner` exists."""
        self.allocated_bytes += byte_count
        weakref.finalize(owner, _release_memory, weakref.ref(self), byte_count)

    def create_array(self, output: OutputSpec, blocks: Sequence[slice]) -> ScratchArray:
        """Return an empty scratch array, which is deleted when nothing refers to it."""
        self.require_scratch(blocks[-1].stop * output.row_bytes)
        shape = blocks[-1].stop, *output.row_shape
        array = ScratchArray(self.scratch.allocate_url(), shape, blocks[0].stop, output.dtype)
        finalizer = weakref.finalize(array, _delete_array, array.url, self.scratch)
        finalizer.atexit = False  # the whole directory is deleted at exit
        return array

    def require_scratch(self, byte_count: int) -> None:
        """Raise BudgetError unless all workers can write `byte_count` bytes to scratch."""
        if not self.can_spill():
            raise BudgetError(
                f"Factors of {format_size(byte_count)} do not fit in the memory budget, and the "
                f"workers cannot see {self.scratch.parent}. Name a directory that all workers "
                "share with --scratch (scratch= in Python), or give the workers more memory."
            )
        require_disk_space(self.scratch.url, byte_count, "hold the factors")

    def can_spill(self) -> bool:
        """Return whether every task can access the scratch directory."""
        if self._is_scratch_shared is None:
            self._is_scratch_shared = self._scheduler.can_access_path(self.scratch.allocate_url())
        return self._is_scratch_shared


def _release_memory(reference: weakref.ref[SpillPolicy], byte_count: int) -> None:
    """The reference is weak, so that a factor that outlives its run does not retain scratch."""
    if (policy := reference()) is not None:
        policy.allocated_bytes -= byte_count


def _delete_array(url: str, scratch: ScratchDirectory) -> None:
    """`scratch` is an argument so that the directory outlives the arrays in it."""
    remove_path(url)
