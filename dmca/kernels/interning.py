"""A hash table that assigns ids to byte strings in order of first appearance.

A slot holds a string's 32-bit hash in its upper half and its id + 1 in its lower half, or 0 if it
is empty. The hash also determines the slot, so the table grows without reading the strings again.
"""

from typing import Any

import numpy as np

from dmca.kernels.jit import compile_kernel, inline_kernel

_BATCH_SIZE = 128
_HASH_SHIFT = np.uint64(32)
_ID_MASK = np.uint64(2**32 - 1)


@inline_kernel
def _hash_string(text: np.ndarray, start: int, stop: int) -> np.uint64:
    """Return the FNV-1a hash of `text[start:stop]`, reduced to 32 bits by Fibonacci hashing."""
    state = np.uint64(0xCBF29CE484222325)
    for index in range(start, stop):
        state = (state ^ text[np.uint64(index)]) * np.uint64(0x100000001B3)
    return ((state ^ (state >> _HASH_SHIFT)) * np.uint64(0x9E3779B97F4A7C15)) >> _HASH_SHIFT


@inline_kernel
def _are_equal(
    text: np.ndarray, start: int, pool: np.ndarray, pool_start: int, length: int
) -> bool:
    for index in range(length):
        if text[np.uint64(start + index)] != pool[np.uint64(pool_start + index)]:
            return False
    return True


@compile_kernel
def intern_strings(
    text: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    pool: np.ndarray,
    pool_offsets: np.ndarray,
    count: int,
    ids: np.ndarray,
) -> int:
    """Write the id of each string `text[offsets[i]:offsets[i + 1]]` to `ids[i]`.

    New strings are appended to the `count` strings in `pool`, and the new count is returned.
    `slots`, whose length is a power of two, `pool` and `pool_offsets` must have the capacity for
    all strings to be new.
    """
    mask = np.uint64(len(slots) - 1)
    hashes, prefetched = np.empty(_BATCH_SIZE, np.uint64), np.empty(_BATCH_SIZE, np.int64)
    for first in range(0, len(ids), _BATCH_SIZE):
        size = min(_BATCH_SIZE, len(ids) - first)
        for i in range(size):
            hashes[i] = _hash_string(text, offsets[first + i], offsets[first + i + 1])
        # A lookup has three dependent cache misses. Loading a batch's cache lines in three loops
        # lets the misses of different strings overlap.
        for i in range(size):
            prefetched[i] = slots[hashes[i] & mask] & _ID_MASK
        for i in range(size):
            prefetched[i] = pool_offsets[max(prefetched[i] - 1, 0)]
        for i in range(size):
            ids[first + i] = pool[prefetched[i]]
        for i in range(size):
            start, slot = offsets[first + i], hashes[i] & mask
            length = offsets[first + i + 1] - start
            while slots[slot]:
                string_id: Any = np.int64(slots[slot] & _ID_MASK) - 1
                if (
                    slots[slot] >> _HASH_SHIFT == hashes[i]
                    and pool_offsets[string_id + 1] - pool_offsets[string_id] == length
                    and _are_equal(text, start, pool, pool_offsets[string_id], length)
                ):
                    break
                slot = (slot + np.uint64(1)) & mask
            else:
                string_id, count = count, count + 1
                slots[slot] = hashes[i] << _HASH_SHIFT | np.uint64(count)
                pool_offsets[count] = pool_offsets[string_id] + length
                for index in range(length):
                    pool[pool_offsets[string_id] + index] = text[start + index]
            ids[first + i] = string_id
    return count


@compile_kernel
def resize_hash_table(old_slots: np.ndarray, new_slots: np.ndarray) -> None:
    """Insert the entries of `old_slots` into the larger, empty table `new_slots`."""
    mask = np.uint64(len(new_slots) - 1)
    for entry in old_slots:
        if entry:
            slot = (entry >> _HASH_SHIFT) & mask
            while new_slots[slot]:
                slot = (slot + np.uint64(1)) & mask
            new_slots[slot] = entry
