"""Reads zarr chunks directly, in the calling thread.

Zarr's codec pipeline takes seven times as long for a sparse row block, and twice as long for a
dense one. Only tiles and scratch arrays are read this way.
"""

import fsspec
import google_crc32c
import numpy as np
from numcodecs import blosc

from dmca.storage.arrays import StoredArray

_CRC_BYTES = 4
_CRC_RESIDUE = 0x48674BC7  # the CRC-32C of any bytes that are followed by their own CRC-32C


def read_dense_chunk(array: StoredArray, rows: slice, columns: slice) -> np.ndarray:
    """Return `array[rows, columns]`, which is one uncompressed chunk without its padding.

    The CRC is not verified: nothing is decoded, and the caller verifies the tile's checksum.
    """
    height, width = array.chunks
    (content,) = _fetch_chunks(array.url, [f"c/{rows.start // height}/{columns.start // width}"])
    chunk = np.frombuffer(memoryview(content)[:-_CRC_BYTES], array.dtype).reshape(height, width)
    return np.ascontiguousarray(chunk[: rows.stop - rows.start, : columns.stop - columns.start])


def read_sparse_entries(array: StoredArray, row: int, first: int, last: int) -> np.ndarray:
    """Return `array[row, first:last]` of a compressed array whose chunks have one row."""
    chunk_size, entries = array.chunks[1], np.empty(last - first, array.dtype)
    chunk_indices = range(first // chunk_size, (last - 1) // chunk_size + 1)
    payloads = read_verified_chunks(array.url, [f"c/{row}/{index}" for index in chunk_indices])
    for index, payload in zip(chunk_indices, payloads, strict=True):
        chunk_start = index * chunk_size
        start, stop = max(chunk_start, first), min(chunk_start + chunk_size, last)
        destination = entries[start - first : stop - first]
        if len(destination) == chunk_size:
            blosc.decompress(payload, destination)
        else:
            chunk = np.frombuffer(blosc.decompress(payload), array.dtype)
            destination[:] = chunk[start - chunk_start : stop - chunk_start]
    return entries


def read_verified_chunks(url: str, keys: list[str]) -> list[memoryview]:
    """Return the chunks `keys` without their CRC. Raise ValueError if a CRC does not match."""
    contents = _fetch_chunks(url, keys)
    for key, content in zip(keys, contents, strict=True):
        if len(content) <= _CRC_BYTES or google_crc32c.value(content) != _CRC_RESIDUE:
            raise ValueError(f"{key} is truncated or altered")
    return [memoryview(content)[:-_CRC_BYTES] for content in contents]


def _fetch_chunks(url: str, keys: list[str]) -> list[bytes]:
    filesystem, root = fsspec.url_to_fs(url)
    unbounded = [None] * len(keys)
    contents = filesystem.cat_ranges([f"{root}/{key}" for key in keys], unbounded, unbounded)
    for key, content in zip(keys, contents, strict=True):
        if isinstance(content, FileNotFoundError):
            raise FileNotFoundError(f"{key} is missing")
        if isinstance(content, Exception):
            raise content
    return contents
