"""The cache of tiles that a process keeps between passes."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from dmca.resources.process import measure_excess_bytes

_MAX_IDLE_PASSES = 12
_UNLIMITED = 2**62


@dataclass
class _CacheEntry:
    value: Any
    size: int
    last_pass_index: int


class TileCache:
    """A scan-resistant cache: it admits values until it is full, and evicts only idle ones.

    Passes scan the tiles cyclically, so least-recently-used eviction would never produce a hit.

    Attributes
    ----------
    size : int
        The total size of the cached values in bytes.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._lock = threading.Lock()
        self._pass_index = self._capacity = self.size = 0
        self._max_capacity = _UNLIMITED

    def start_pass(self, pass_index: int, capacity: int, memory_limit: int = _UNLIMITED) -> None:
        """Set the capacity in bytes for a pass, and evict the newest values that exceed it.

        If the process is close to `memory_limit`, the capacity is reduced permanently.
        """
        with self._lock:
            if excess_bytes := measure_excess_bytes(memory_limit):
                self._max_capacity = min(self._max_capacity, max(self.size - excess_bytes, 0))
            self._pass_index, self._capacity = pass_index, min(capacity, self._max_capacity)
            while self.size > self._capacity:
                self.size -= self._entries.popitem()[1].size

    def get(self, key: Hashable) -> Any:
        """Return the value of `key`, or None if it is not cached."""
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.last_pass_index = self._pass_index
        return entry.value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.size = 0

    def has_capacity(self, size: int) -> bool:
        return self.size + size <= self._capacity

    def try_insert(self, key: Hashable, value: Any, size: int) -> None:
        """Cache a value of `size` bytes if it fits, if necessary after evicting idle values."""
        with self._lock:
            if not self.has_capacity(size):
                for cached_key, entry in list(self._entries.items()):
                    if entry.last_pass_index < self._pass_index - _MAX_IDLE_PASSES:
                        self.size -= self._entries.pop(cached_key).size
            if self.has_capacity(size) and key not in self._entries:
                self._entries[key] = _CacheEntry(value, size, self._pass_index)
                self.size += size
