"""Scratch files that one task writes and other tasks read by range, on disk or in object stores."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dmca.resources.cluster import ClusterScheduler
from dmca.resources.filesystem import get_filesystem, write_file
from dmca.resources.scheduler import get_active_client
from dmca.resources.scratch import ScratchDirectory


@dataclass(frozen=True)
class ArrayFile:
    """A one-dimensional array as the raw bytes of a file."""

    url: str
    dtype: np.dtype
    length: int

    @classmethod
    def write_array(cls, directory_url: str, array: np.ndarray) -> ArrayFile:
        """Write `array` under a unique name, so that a repeated task replaces no file."""
        url = f"{directory_url}/{uuid.uuid4().hex}"
        write_file(url, np.ascontiguousarray(array).view(np.uint8).data)  # type: ignore[arg-type]
        return cls(url, array.dtype, len(array))

    def read_range(self, start: int, stop: int) -> np.ndarray:
        """Return the elements `start` to `stop`, as a read-only array."""
        if start == stop:
            return np.zeros(0, self.dtype)
        filesystem, path = get_filesystem(self.url)
        item_bytes = self.dtype.itemsize
        content = filesystem.cat_file(path, int(start) * item_bytes, int(stop) * item_bytes)
        return np.frombuffer(content, self.dtype, stop - start)  # fails if the file is truncated

    def read_all(self) -> np.ndarray:
        return self.read_range(0, self.length)


def iter_segment_ranges(
    offsets: np.ndarray, start: int, stop: int
) -> Iterator[tuple[int, int, int]]:
    """Split the range `start` to `stop` of a concatenation whose segments begin at `offsets`.

    Yields each overlapping segment's index, and the start and stop within that segment. The last
    offset is the total length.
    """
    for index in range(
        np.searchsorted(offsets, start, "right") - 1, np.searchsorted(offsets, stop)
    ):
        first, last = int(offsets[index]), int(offsets[index + 1])
        yield index, max(start, first) - first, min(stop, last) - first


def is_shared_with_workers(scratch: ScratchDirectory) -> bool:
    """Return whether a cluster is active and all of its workers can access `scratch`."""
    client = get_active_client()
    return client is not None and ClusterScheduler(client).can_access_path(scratch.allocate_url())


def create_cluster_scheduler(scratch: ScratchDirectory) -> ClusterScheduler:
    """Return the active cluster's scheduler, which rejects workers that cannot access `scratch`."""
    write_file(probe_url := scratch.allocate_url())
    return ClusterScheduler(get_active_client(), [probe_url])
