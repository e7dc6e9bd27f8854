"""A factor in scratch: an uncompressed zarr array with one chunk for each block of nodes."""

from typing import Any

import google_crc32c
import numpy as np

from dmca.resources.filesystem import write_file
from dmca.storage.arrays import StoredArray, create_array, report_corruption
from dmca.storage.chunks import read_verified_chunks


class ScratchArray(StoredArray):
    """A new array to which tasks write complete blocks, and from which they read ranges of rows."""

    def __init__(self, url: str, shape: tuple[int, ...], block_size: int, dtype: str) -> None:
        self.url, self.shape, self.dtype, self.ndim = url, shape, np.dtype(dtype), len(shape)
        self.chunks, self._block_size = (block_size, *shape[1:]), block_size
        create_array(url, shape, self.chunks, dtype, compress=False)

    def __setitem__(self, nodes: slice, rows: np.ndarray) -> None:
        chunk = np.asarray(rows, self.dtype).tobytes()
        chunk = chunk.ljust(len(chunk) // len(rows) * self._block_size, b"\0")
        checksum = google_crc32c.value(chunk).to_bytes(4, "little")
        # Atomic, since a cluster may repeat a lost task while another task reads its block.
        write_file(f"{self.url}/{self._get_chunk_key(nodes.start)}", chunk, checksum)

    def __getitem__(self, index: Any) -> np.ndarray:
        nodes, *other_indices = index if isinstance(index, tuple) else (index,)
        start, stop, _ = nodes.indices(self.shape[0])
        rows = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        for chunk_start in range(start - start % self._block_size, stop, self._block_size):
            with report_corruption("a chunk", self.url):
                (payload,) = read_verified_chunks(self.url, [self._get_chunk_key(chunk_start)])
            chunk = np.frombuffer(payload, self.dtype).reshape(-1, *self.shape[1:])
            overlap = chunk[max(start - chunk_start, 0) : stop - chunk_start]
            rows[max(chunk_start - start, 0) :][: len(overlap)] = overlap
        return rows[(slice(None, None, nodes.step), *other_indices)]

    def _get_chunk_key(self, node: int) -> str:
        return f"c/{node // self._block_size}" + "/0" * (self.ndim - 1)
