"""The forms in which a matrix with integer node indices is supplied to `build_store`.

The `display_name` of a source names it in messages: a path, or text such as "the link paper-word".
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dmca.resources.delayed_calls import compute_argument
from dmca.resources.scheduler import Call


class EntryBatch(NamedTuple):
    """Entries by node index, in any order. By default, the values of duplicates are added."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class EntrySource:
    """A sparse matrix as a stream of entries, which is read once and sorted externally.

    Attributes
    ----------
    n_entries : int
        May be an estimate, but must depend on the data alone, since it decides the block sizes.
    batches : iterable of EntryBatch
        Each has at most a few million entries.
    partitions : sequence of Call
        If not empty, calls that return the same batches in turn, for a cluster's workers. Their
        arguments have small pickles, or are `Delayed`.
    reduces_by_maximum : bool
        Whether duplicates are reduced to their maximum and not to their sum.
    """

    display_name: str
    shape: tuple[int, int]
    n_entries: int
    batches: Iterable[EntryBatch]
    partitions: Sequence[Call] = ()
    reduces_by_maximum: bool = False

    @classmethod
    def from_partitions(
        cls, display_name: str, shape: tuple[int, int], n_entries: int, partitions: Sequence[Call]
    ) -> EntrySource:
        """Return a source whose `batches` evaluate `partitions` in this process."""
        return cls(display_name, shape, n_entries, _iter_partitions(partitions), partitions)


def _iter_partitions(partitions: Sequence[Call]) -> Iterator[EntryBatch]:
    for read_partition, *arguments in partitions:
        yield from read_partition(*map(compute_argument, arguments))


@dataclass(frozen=True)
class RowBlockSource:
    """A sparse matrix with thread-safe random access to ranges of rows.

    Attributes
    ----------
    read_rows : callable
        `read_rows(start, stop)` returns a scipy sparse matrix of shape (stop - start, shape[1]).
    read_columns : callable, optional
        The same for the transpose. Without it, the transpose is sorted externally.
    is_portable : bool
        Whether the callables have small pickles, so that a cluster's workers may call them.
    """

    display_name: str
    shape: tuple[int, int]
    n_entries: int
    read_rows: Callable[[int, int], Any]
    read_columns: Callable[[int, int], Any] | None = None
    dtype: str = "float32"
    is_portable: bool = False


@dataclass(frozen=True)
class ArraySource:
    """A scipy sparse matrix, or a dense numpy, zarr or dask array."""

    display_name: str
    array: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape


MatrixSource = EntrySource | RowBlockSource | ArraySource


def has_partitions(source: MatrixSource) -> bool:
    return isinstance(source, EntrySource) and bool(source.partitions)


def is_dense(source: MatrixSource) -> bool:
    return isinstance(source, ArraySource) and not sparse.issparse(source.array)


def count_stored_entries(source: MatrixSource) -> int:
    """Return the number of entries of a sparse source, or of cells of a dense one."""
    if is_dense(source):
        return prod(source.shape)
    return source.array.nnz if isinstance(source, ArraySource) else source.n_entries
