"""The node names of a domain, which are read by range."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dmca._types import split_range

MAX_NAMES_PER_CHUNK = 2**17
_CHUNK_TEXT_BYTES = 2**22  # a chunk is copied several times while it is encoded or exported


@dataclass(frozen=True)
class NodeNames:
    """A sequence of node names that need not be in memory.

    Attributes
    ----------
    count : int
        Number of nodes.
    read_range : callable
        `read_range(start, stop)` returns those nodes' names as an object array of str.
    chunk_size : int
        Number of names to read at once; smaller if the names are long.
    resident_bytes : int
        Size of the text that an import holds in memory.
    source_path : str or None
        If set, `read_range` has a small pickle and works in any process that can see this file.
    has_numpy_source : bool
        Whether `read_range` slices a numpy array.
    """

    count: int
    read_range: Callable[[int, int], np.ndarray]
    chunk_size: int = MAX_NAMES_PER_CHUNK
    resident_bytes: int = 0
    source_path: str | None = None
    has_numpy_source: bool = False

    @classmethod
    def from_array(cls, names: Any) -> NodeNames:
        """Wrap a list, or a numpy or zarr array of text."""
        if not hasattr(names, "shape"):
            names = np.array(names, dtype=object)
        count, read_range = names.shape[0], partial(_slice_array, names)
        if isinstance(names, np.ndarray):
            lengths = np.fromiter(map(len, map(str, names)), np.int64, count)
            return cls(count, read_range, choose_chunk_size(lengths), has_numpy_source=True)
        source_path = getattr(names, "source_path", None)  # of a StoredArray
        return cls(count, read_range, names.chunks[0], source_path=source_path)

    @classmethod
    def from_count(cls, count: int) -> NodeNames:
        """Return the default names of `count` nodes: "0", "1" and so on."""
        return cls(count, _format_indices)

    @property
    def has_default_names(self) -> bool:
        return self.read_range is _format_indices

    @property
    def is_in_memory(self) -> bool:
        return self.has_default_names or self.has_numpy_source

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, nodes: slice) -> np.ndarray:
        start, stop, _ = nodes.indices(self.count)
        return self.read_range(start, stop)

    def load_into_memory(self) -> NodeNames:
        """Return names that do not depend on any file."""
        return self if self.is_in_memory else NodeNames.from_array(self.read_all())

    def read_all(self) -> np.ndarray:
        return self.read_range(0, self.count)

    def iter_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each chunk's range of nodes and their names."""
        for nodes in split_range(self.count, self.chunk_size):
            yield nodes, self[nodes]

    def take_names(self, nodes: ArrayLike) -> np.ndarray:
        """Return the names at the indices `nodes`, reading only the chunks that contain them."""
        indices = np.asarray(nodes, np.int64)
        names = np.empty(len(indices), object)
        order = np.argsort(indices)
        boundaries = np.flatnonzero(np.diff(indices[order] // self.chunk_size)) + 1
        for positions in filter(len, np.split(order, boundaries)):
            start, stop = int(indices[positions[0]]), int(indices[positions[-1]]) + 1
            names[positions] = self.read_range(start, stop)[indices[positions] - start]
        return names


class NamesByDomain(Mapping[str, np.ndarray]):
    """A mapping that reads a domain's names on access."""

    def __init__(self, names: Mapping[str, NodeNames]) -> None:
        self._names = names

    def __getitem__(self, domain: str) -> np.ndarray:
        return self._names[domain].read_all()

    def get_chunk_size(self, domain: str) -> int:
        """Return the number of the domain's names to read at once."""
        return self._names[domain].chunk_size

    def __contains__(self, domain: object) -> bool:
        return domain in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr({domain: f"{len(names):,} names" for domain, names in self._names.items()})


def choose_chunk_size(lengths: np.ndarray) -> int:
    """Return the chunk size for names whose texts have these `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return search_chunk_size(len(lengths), offsets.take)


def search_chunk_size(count: int, read_offsets: Callable[[np.ndarray], np.ndarray]) -> int:
    """Return the largest permitted power of two at which no chunk exceeds 4 MiB of text.

    `read_offsets(indices)` returns the total length of the names before each index up to `count`.
    """
    chunk_size, starts = MAX_NAMES_PER_CHUNK, np.arange(0, count, MAX_NAMES_PER_CHUNK)
    while chunk_size > 1:
        text_bytes = read_offsets(np.minimum(starts + chunk_size, count)) - read_offsets(starts)
        if not len(starts := starts[text_bytes > _CHUNK_TEXT_BYTES]):
            break
        chunk_size //= 2  # only the halves of an oversized chunk can be oversized
        starts = np.append(starts, np.minimum(starts + chunk_size, count))
    return chunk_size


def _slice_array(names: Any, start: int, stop: int) -> np.ndarray:
    return np.asarray(names[start:stop]).astype(object, copy=False)


def _format_indices(start: int, stop: int) -> np.ndarray:
    return np.array([str(node) for node in range(start, stop)], dtype=object)
