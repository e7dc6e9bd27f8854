"""Sorts the partitions of a source by row block, in tasks and through shared scratch files.

One task for each partition writes its entries, grouped by row block, to files. A row block's
*fragments* are its ranges in these files. Reading them in the order of the partitions gives the
order in which `BucketSorter` holds the same entries, so sums of duplicates round alike.
"""

from collections.abc import Callable, Iterable, Iterator
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from dmca._types import split_range
from dmca.kernels.tiling import ENTRY_DTYPE, sort_by_row_block
from dmca.resources.delayed_calls import map_delayed_calls
from dmca.resources.memory import WORKER_BYTES
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.array_file import ArrayFile, create_cluster_scheduler, iter_segment_ranges
from dmca.storage.buckets import MAX_SORT_ENTRIES, EntryBuckets
from dmca.storage.sorting import (
    CsrBlockReader,
    InvalidWeightError,
    check_weights,
    create_bucket_readers,
    find_lossless_dtype,
)
from dmca.storage.sources import EntryBatch, EntrySource

_MAX_FILE_ENTRIES = 2**21
_TASK_BYTES = 100 * _MAX_FILE_ENTRIES
_FRAGMENT_DTYPE = np.dtype(
    [("block", np.int32), ("file_name", "S32"), ("start", np.int32), ("stop", np.int32)]
)


class _PartitionResult(NamedTuple):
    fragments: dict[int, list[np.ndarray]]  # by axis
    dtypes: set[str]
    error: InvalidWeightError | None


class ShuffledBuckets(EntryBuckets):
    """Buckets in scratch files that any worker can read.

    Parameters
    ----------
    shape, block_size
        As for `EntryBuckets`.
    directory_url : str
        The directory of the files.
    fragments : ndarray of _FRAGMENT_DTYPE
        The fragments of all blocks, in the order of the partitions.
    """

    def __init__(
        self, shape: tuple[int, int], block_size: int, directory_url: str, fragments: np.ndarray
    ) -> None:
        block_count = ceil(shape[0] / block_size)
        counts = np.bincount(
            fragments["block"], fragments["stop"] - fragments["start"], block_count
        )
        super().__init__(shape, block_size, counts.astype(np.int64))
        fragments = fragments[np.argsort(fragments["block"], kind="stable")]
        block_offsets = np.searchsorted(fragments["block"], np.arange(block_count + 1))
        self._directory_url = directory_url
        self._fragments = ArrayFile.write_array(directory_url, fragments)
        self._block_offsets = ArrayFile.write_array(directory_url, block_offsets)

    def iter_records(self, block_index: int) -> Iterator[np.ndarray]:
        first, last = self._block_offsets.read_range(block_index, block_index + 2)
        fragments = self._fragments.read_range(first, last)
        offsets = np.cumsum([0, *(fragments["stop"] - fragments["start"])], dtype=np.int64)
        for entries in split_range(int(offsets[-1]), MAX_SORT_ENTRIES):
            ranges = iter_segment_ranges(offsets, entries.start, entries.stop)
            yield np.concatenate([self._read_fragment(fragments[i], *rest) for i, *rest in ranges])

    def _read_fragment(self, fragment: np.void, start: int, stop: int) -> np.ndarray:
        url = f"{self._directory_url}/{fragment['file_name'].decode()}"
        file = ArrayFile(url, ENTRY_DTYPE, int(fragment["stop"]))
        return file.read_range(fragment["start"] + start, fragment["start"] + stop)


def shuffle_partitions(
    source: EntrySource, block_sizes: dict[int, int], is_symmetric: bool, scratch: ScratchDirectory
) -> dict[int, CsrBlockReader]:
    """Return a portable reader for each axis in `block_sizes`, which gives its nodes per block.

    The tasks run on the active cluster, whose workers must be able to access `scratch`.

    Raises
    ------
    InvalidWeightError
        For the first NaN or infinite weight.
    """
    directory_url = scratch.allocate_url()
    sort_sizes = block_sizes | {1: block_sizes[0]} if is_symmetric else block_sizes
    arguments = directory_url, source.shape, sort_sizes
    calls = [(_sort_partition, *arguments, *call) for call in source.partitions]
    with create_cluster_scheduler(scratch) as cluster:
        max_concurrency = max((cluster.min_worker_memory - WORKER_BYTES) // _TASK_BYTES, 1)
        results = map_delayed_calls(cluster, "shuffle", calls, max_concurrency)
    if error := next((result.error for result in results if result.error), None):
        raise error
    buckets = {}
    for axis, block_size in sort_sizes.items():
        parts = [part for result in results for part in result.fragments[axis]]
        fragments = np.concatenate([np.zeros(0, _FRAGMENT_DTYPE), *parts])
        shape = source.shape[axis], source.shape[1 - axis]
        buckets[axis] = ShuffledBuckets(shape, block_size, directory_url, fragments)
        buckets[axis].reduces_by_maximum = source.reduces_by_maximum
    dtype = "float64" if any("float64" in result.dtypes for result in results) else "float32"
    return create_bucket_readers(buckets, block_sizes, is_symmetric, dtype, is_portable=True)


def _sort_partition(
    directory_url: str,
    shape: tuple[int, int],
    block_sizes: dict[int, int],
    read_partition: Callable[..., Iterable[EntryBatch]],
    *arguments: Any,
) -> _PartitionResult:
    """An invalid weight is returned, so that the client can report the first of all partitions."""
    result = _PartitionResult({axis: [] for axis in block_sizes}, set(), None)
    for batch in read_partition(*arguments):
        try:
            check_weights(batch)
        except InvalidWeightError as error:
            return result._replace(error=error.with_traceback(None))
        result.dtypes.add(find_lossless_dtype(batch.values))
        for entries in split_range(len(batch.rows), _MAX_FILE_ENTRIES):
            for axis, block_size in block_sizes.items():
                oriented = (
                    array[entries] for array in (batch[axis], batch[1 - axis], batch.values)
                )
                block_count = ceil(shape[axis] / block_size)
                result.fragments[axis].append(
                    _write_fragments(directory_url, EntryBatch(*oriented), block_size, block_count)
                )
    return result


def _write_fragments(
    directory_url: str, batch: EntryBatch, block_size: int, block_count: int
) -> np.ndarray:
    """Write `batch` grouped by row block, and return its non-empty fragments."""
    records, offsets = sort_by_row_block(*batch, block_size, block_count)
    blocks = np.flatnonzero(np.diff(offsets))
    fragments = np.empty(len(blocks), _FRAGMENT_DTYPE)
    fragments["file_name"] = ArrayFile.write_array(directory_url, records).url.rpartition("/")[2]
    fragments["block"] = blocks
    fragments["start"], fragments["stop"] = offsets[blocks], offsets[blocks + 1]
    return fragments
