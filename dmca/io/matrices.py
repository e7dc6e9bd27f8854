"""The results of readers: a matrix whose axes may have names, or a stream of named edges."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dmca._types import split_range
from dmca.errors import InputError
from dmca.resources.scheduler import Scheduler
from dmca.storage.array_view import ArrayView
from dmca.storage.sources import EntryBatch, EntrySource
from dmca.storage.values import ValueRule

BATCH_SIZE = 2**19  # entries or cells that a reader holds at once
TEXT = pa.large_string()
TABLE_RULE, EDGE_RULE = ValueRule(), ValueRule(is_table=False)


class Edges(NamedTuple):
    """A batch of edges: the names of both endpoints, and the weights."""

    rows: pa.Array
    columns: pa.Array
    weights: np.ndarray


type EdgeConsumer[Result] = Callable[[Iterable[Edges]], Result]


class EdgePartitions(Protocol):
    """A way of reading an edge list in tasks, in place of iterating over its batches."""

    def should_use_workers(self) -> bool:
        """Return whether the edges are in several files, a large file or a dask DataFrame."""

    def map_partitions[Result](
        self, consume: EdgeConsumer[Result], scheduler: Scheduler, max_concurrency: int
    ) -> list[Result]:
        """Return `consume(batches)` for consecutive parts of the edge list, in order.

        `consume` must be picklable and exhaust its batches. It may run more than once for a part.
        """


@dataclass(frozen=True)
class EdgeList:
    """A stream of named edges. Repeated pairs add up, unless `reduces_by_maximum` is true."""

    display_name: str
    batches: Iterable[Edges]  # read once
    notes: list[str]  # how it was read; complete after the last batch
    has_test_statistics: bool = False  # its weights are results of tests, such as -log10 p
    partitions: EdgePartitions | None = None
    reduces_by_maximum: bool = False
    rule: ValueRule = EDGE_RULE


@dataclass(frozen=True)
class NamedMatrix:
    """A matrix with optional row and column names, and a note on how it was read."""

    display_name: str
    array: Any  # scipy sparse, numpy, zarr, dask, or an EntrySource
    row_names: pa.Array | None = None
    column_names: pa.Array | None = None
    note: str = ""
    scratch: Any = None  # keeps the directory of a temporary array alive
    has_test_statistics: bool = False  # its values are results of tests, such as -log10 p
    rule: ValueRule = TABLE_RULE

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape

    @property
    def axes(self) -> tuple[pa.Array | None, pa.Array | None]:
        return self.row_names, self.column_names

    def get_names(self, axis: int) -> np.ndarray:
        """Return the names of `axis` as an object array, or the indices as text."""
        names = self.axes[axis]
        return (create_default_names(self.shape[axis]) if names is None else names).to_numpy(False)

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        block = self.array[start:stop]
        return block.toarray() if sparse.issparse(block) else np.asarray(block)

    def transpose(self) -> NamedMatrix:
        array = self.array
        if isinstance(array, EntrySource):
            array = replace(
                array,
                shape=array.shape[::-1],
                batches=_transpose_batches(array.batches),
                partitions=[(_read_transposed, *call) for call in array.partitions],
            )
        elif hasattr(array, "T"):
            array = array.T
        else:
            array = ArrayView(array, array.dtype).T
        return replace(self, array=array, row_names=self.column_names, column_names=self.row_names)

    def stream_entries(self) -> EntrySource:
        """Return the nonzero entries as a stream."""
        if isinstance(self.array, EntrySource):
            return self.array
        if sparse.issparse(self.array):
            return EntrySource(
                self.display_name, self.shape, self.array.nnz, _read_sparse_entries(self.array)
            )
        # The density is estimated from evenly spaced blocks.
        slices = list(list_block_slices(self.array))
        sample = [np.asarray(self.array[index]) for index in slices[:: -(-len(slices) // 8)]]
        density = sum(map(np.count_nonzero, sample)) / sum(block.size for block in sample)
        n_entries = int(density * self.shape[0] * self.shape[1]) + 1
        batches = _read_dense_entries(self.array, keeps_missing=self.rule.is_table)
        return EntrySource(self.display_name, self.shape, n_entries, batches)


def _transpose_batches(batches: Iterable[EntryBatch]) -> Iterator[EntryBatch]:
    return (EntryBatch(columns, rows, values) for rows, columns, values in batches)


def _read_transposed(
    read_partition: Callable[..., Iterable[EntryBatch]], *arguments: Any
) -> Iterator[EntryBatch]:
    return _transpose_batches(read_partition(*arguments))


def _read_sparse_entries(array: Any) -> Iterator[EntryBatch]:
    entries = array.tocoo(copy=False)
    for part in split_range(entries.nnz, BATCH_SIZE):
        yield EntryBatch(
            entries.row[part], entries.col[part], entries.data[part].astype(np.float64)
        )


def list_block_slices(array: Any) -> Iterator[tuple[slice, slice]]:
    """Blocks of complete chunks, so that no chunk is read twice."""
    n_rows, n_columns = array.shape
    height, width = getattr(array, "chunksize", None) or getattr(array, "chunks", (1, n_columns))
    height *= max(BATCH_SIZE // (height * width), 1)
    return (
        (rows, columns)
        for rows in split_range(n_rows, height)
        for columns in split_range(n_columns, width)
    )


def _read_dense_entries(array: Any, keeps_missing: bool) -> Iterator[EntryBatch]:
    for rows, columns in list_block_slices(array):
        block = np.asarray(array[rows, columns])
        for part in split_range(len(block), max(BATCH_SIZE // block.shape[1], 1)):
            i, j = np.nonzero(block[part] if keeps_missing else np.nan_to_num(block[part]))
            values = block[part][i, j].astype(np.float64)
            yield EntryBatch(i + rows.start + part.start, j + columns.start, values)


def create_default_names(count: int) -> pa.Array:
    """Return the default names "0" to `count` - 1."""
    return pa.array(np.arange(count)).cast(TEXT)


def convert_to_names(values: Any, label: str) -> pa.Array:
    """Convert `values` to text in NFC with plain spaces. None and NaN become null."""
    if not isinstance(values, pa.Array):
        values = convert_to_arrow(values)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):  # pandas turns integer ids into floats
        numbers = values.to_numpy(False)
        if np.all((np.abs(numbers) < 2**63) & (np.floor(numbers) == numbers)):
            values = pa.array(numbers.astype(np.int64))
    try:
        names = values.cast(TEXT)
    except pa.ArrowException as error:
        raise InputError(f"{label}: names must be text or numbers ({error}).") from None
    if _is_ascii(names):
        return names
    distinct = names.dictionary_encode()
    composed = [unicodedata.normalize("NFC", name) for name in distinct.dictionary.to_pylist()]
    return pc.replace_substring(pa.array(composed, TEXT), "\u00a0", " ").take(distinct.indices)


def _is_ascii(names: pa.Array) -> bool:
    """Test the character buffer of a TEXT array, which is much faster than testing each name."""
    if not len(names):
        return True
    _, offsets, characters = names.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[names.offset, names.offset + len(names)]]
    return bool(np.frombuffer(characters or b"", np.uint8)[start:stop].max(initial=0) < 128)


def strip_version_suffixes(names: pa.Array) -> pa.Array:
    """Remove the version suffix from Ensembl identifiers."""
    return pc.replace_substring_regex(names, r"^(ENS[A-Z]*\d+)\.\d+$", r"\1")


def convert_to_arrow(values: Any) -> pa.Array:
    """Convert a sequence to one Arrow array, as text if its types are mixed or nested."""
    try:
        array = pa.array(values, from_pandas=True)
        if not pa.types.is_nested(array.type):
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    except pa.ArrowException, OverflowError, TypeError:
        pass  # of mixed types, or of one that Arrow lacks
    return pa.array([None if name is None or name != name else str(name) for name in values], TEXT)
