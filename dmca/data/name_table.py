"""A hash table that assigns consecutive ids to names, in about 30 bytes each besides their text."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca._types import split_range
from dmca.io.matrices import TEXT
from dmca.kernels.interning import intern_strings, resize_hash_table

_NAMES_PER_STEP = 2**16  # for which capacity is reserved at once
_BYTES_PER_NAME = 44  # its slots while the table grows, its offset, and its index in a sort


def estimate_table_bytes(name_count: int, text_bytes: int) -> int:
    """Return the peak memory of collecting and sorting `name_count` distinct names."""
    return name_count * _BYTES_PER_NAME + 2 * text_bytes


class NameTable:
    """Assigns the ids 0, 1, 2, ... to distinct names in order of first appearance.

    Parameters
    ----------
    reserve_memory : callable, optional
        Called with the number of names and of text bytes before the table grows to hold them.
        It may raise an error.
    """

    def __init__(self, reserve_memory: Callable[[int, int], None] | None = None) -> None:
        self._reserve_memory = reserve_memory
        self._slots = np.zeros(16, np.uint64)
        self._text = np.zeros(16, np.uint8)
        self._offsets = np.zeros(16, np.int64)
        self._name_count = 0

    def __len__(self) -> int:
        return self._name_count

    @property
    def text_bytes(self) -> int:
        """The total length of the distinct names."""
        return int(self._offsets[self._name_count])

    @property
    def names(self) -> pa.Array:
        """The distinct names by id. They share the table's text buffer, but not its slots."""
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._text)]
        return pa.Array.from_buffers(TEXT, self._name_count, buffers)

    def add_names(self, names: pa.Array) -> np.ndarray:
        """Insert the new ones among `names`, and return the int32 id of each."""
        _, offset_buffer, text_buffer = names.buffers()
        offsets = _wrap_buffer(offset_buffer, np.int64)[names.offset :]
        text = _wrap_buffer(text_buffer, np.uint8)
        ids = np.empty(len(names), np.int32)
        for step in split_range(len(names), _NAMES_PER_STEP):
            step_bytes = int(offsets[step.stop] - offsets[step.start])
            self._ensure_capacity(len(self) + step.stop - step.start, self.text_bytes + step_bytes)
            table = self._slots, self._text, self._offsets, self._name_count
            self._name_count = intern_strings(text, offsets[step.start :], *table, ids[step])
        return ids

    def _ensure_capacity(self, name_count: int, text_bytes: int) -> None:
        if self._reserve_memory:
            self._reserve_memory(name_count, text_bytes)
        if 3 * name_count > 2 * len(self._slots):
            slots = np.zeros(1 << (3 * name_count // 2).bit_length(), np.uint64)
            resize_hash_table(self._slots, slots)
            self._slots = slots
        self._offsets = _extend_array(self._offsets, name_count + 1)
        self._text = _extend_array(self._text, text_bytes + 1)


def sort_names(names: pa.Array, fixed_count: int = 0) -> tuple[pa.Array, np.ndarray]:
    """Sort all but the first `fixed_count` of the distinct `names` by their UTF-8 bytes.

    Returns
    -------
    sorted_names : pyarrow.Array
    ranks : ndarray of int32
        The index of each of `names` in `sorted_names`.
    """
    order = np.arange(len(names), dtype=np.int32)
    order[fixed_count:] = pc.sort_indices(names[fixed_count:]).to_numpy()
    order[fixed_count:] += fixed_count
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return names.take(order), ranks


def _extend_array(array: np.ndarray, min_length: int) -> np.ndarray:
    if len(array) >= min_length:
        return array
    extended = np.zeros(2 * min_length, array.dtype)  # untouched pages are not resident
    extended[: len(array)] = array
    return extended


def _wrap_buffer(buffer: pa.Buffer | None, dtype: type) -> np.ndarray:
    """Return a read-only view, so that the kernel is compiled for one signature."""
    array: np.ndarray = np.frombuffer(buffer or b"", dtype)
    array.flags.writeable = False
    return array
