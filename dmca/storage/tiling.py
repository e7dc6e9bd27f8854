"""Converts one source to a tiled matrix, in memory or in zarr, on threads or on workers."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dmca._types import MB, DomainPair, split_range
from dmca.errors import InputError
from dmca.resources.cluster import ClusterScheduler
from dmca.resources.filesystem import remove_path
from dmca.resources.memory import PROCESS_BYTES, format_size, require_memory
from dmca.resources.progress import track_items, track_step
from dmca.resources.scheduler import Call, LocalScheduler, get_active_client, get_thread_count
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.array_view import ArrayView, list_local_paths
from dmca.storage.arrays import METADATA_FILE, SealedArrayWriter, StoredArray
from dmca.storage.buckets import merge_directions
from dmca.storage.matrix import Tile, TiledMatrix
from dmca.storage.partition import ROW_BLOCK_ENTRIES, choose_major_axes
from dmca.storage.shuffle import shuffle_partitions
from dmca.storage.sorting import (
    check_real_dtype,
    create_block_readers,
    find_lossless_dtype,
)
from dmca.storage.sources import (
    ArraySource,
    EntrySource,
    MatrixSource,
    count_stored_entries,
    is_dense,
)
from dmca.storage.tile_io import TileWriter
from dmca.storage.tiling_task import (
    RowBlockStatistics,
    TilingTask,
    iter_dense_tiles,
    iter_sparse_tiles,
)
from dmca.storage.values import Entry, NegativeValueError, ValueRule, ValueSummary, classify_values
from dmca.storage.zarr_format import MatrixUrls

QUANTILE_SAMPLE_SIZE = 2**19  # weights from which the quantiles are estimated
_BYTES_PER_SORTED_ENTRY = 80
_COPIES_PER_DASK_CHUNK = 5  # the chunk, its temporaries, and zarr's copy and encoded form


def estimate_tiling_bytes(source: MatrixSource) -> int:
    """Return the memory of one task that sorts, tiles and writes a row block."""
    entry_count = min(2 * count_stored_entries(source), ROW_BLOCK_ENTRIES)
    return 8 * MB + _BYTES_PER_SORTED_ENTRY * entry_count


@dataclass
class MatrixTiler:
    """Builds the tiled form of one link or network.

    Attributes
    ----------
    domains : tuple of str
        The domains of the rows and of the columns.
    source : MatrixSource
        The entries.
    block_sizes : dict of str to int
        Nodes per block, by domain.
    urls : MatrixUrls or None
        Where tiles and degrees are written; None keeps them in memory.
    budget : int
        The memory of this process in bytes.
    scratch : ScratchDirectory
        For the external sort: a local directory, or a shared one if `source` has partitions.
    scheduler : LocalScheduler
        Runs the tasks that a cluster's workers cannot.
    rule : ValueRule
        What is known about the values.
    """

    domains: DomainPair
    source: MatrixSource
    block_sizes: dict[str, int]
    urls: MatrixUrls | None
    budget: int
    scratch: ScratchDirectory
    scheduler: LocalScheduler
    rule: ValueRule

    def build_matrix(self) -> TiledMatrix:
        """Return the matrix. Its `row_blocks` are empty if the tiles were written to zarr."""
        source, axes = self.source, choose_major_axes(self.domains, self.source.shape)
        if isinstance(source, ArraySource) and is_dense(source):
            dtype = _choose_dense_dtype(source)
            statistics = {axis: self._tile_dense_array(source.array, axis, dtype) for axis in axes}
            return self._assemble_matrix(statistics, dtype)
        block_sizes = {axis: self._get_block_size(axis) for axis in axes}
        with track_step(f"sorting {'-'.join(self.domains)}"):
            if isinstance(source, EntrySource) and source.partitions:
                readers = shuffle_partitions(source, block_sizes, self._is_network, self.scratch)
            else:
                source = _track_batches(source)
                readers = create_block_readers(source, block_sizes, self._is_network, self.scratch)
        dtype, statistics = readers[axes[0]].dtype, {}
        for axis, reader in readers.items():
            iter_tiles = partial(iter_sparse_tiles, reader, source.shape[1 - axis])
            writer = self._create_tile_writer(axis, dtype)
            statistics[axis] = self._tile_axis(axis, iter_tiles, writer, reader.is_portable)
        return self._assemble_matrix(statistics, dtype)

    @property
    def _is_network(self) -> bool:
        return self.domains[0] == self.domains[1]

    def _get_block_size(self, axis: int) -> int:
        return self.block_sizes[self.domains[axis]]

    def _create_tile_writer(self, axis: int, dtype: str) -> TileWriter | None:
        if self.urls is None:
            return None
        source, url = self.source, self.urls.get_tiles_url(axis)
        shape, block_size = (source.shape[axis], source.shape[1 - axis]), self._get_block_size(axis)
        entry_count = count_stored_entries(source)
        return TileWriter(url, shape, block_size, dtype, is_dense(source), entry_count)

    def _tile_dense_array(self, array: Any, axis: int, dtype: str) -> RowBlockStatistics:
        writer = self._create_tile_writer(axis, dtype)
        if writer is None or isinstance(array, np.ndarray):
            oriented = np.asarray(array).T if axis else np.asarray(array)
            iter_tiles = partial(iter_dense_tiles, oriented, dtype, axis, self._is_network)
            return self._tile_axis(axis, iter_tiles, writer, is_portable=False)
        import dask.array as da

        lazy_array = array if isinstance(array, da.Array) else da.from_array(array, array.chunks)
        is_client_local = isinstance(array, ArrayView) and array.is_client_local
        if is_remote := get_active_client() is not None and not is_client_local:
            required_paths = [f"{writer.url}/{METADATA_FILE}", *list_local_paths(array)]
            ClusterScheduler(get_active_client(), required_paths).refresh_workers()
        lazy_array = lazy_array.T if axis else lazy_array
        _store_dask_array(lazy_array, self._is_network, writer, self.budget, is_remote)
        stored = StoredArray(f"{writer.url}/values")
        iter_tiles = partial(iter_dense_tiles, stored, dtype, axis, False)
        return self._tile_axis(axis, iter_tiles, None, is_portable=True)

    def _tile_axis(
        self,
        axis: int,
        iter_tiles: Callable[[slice], Iterator[Tile]],
        tile_writer: TileWriter | None,
        is_portable: bool,
    ) -> RowBlockStatistics:
        """Run a task for each block of `axis`, and complete the arrays that they write."""
        shape, block_size = self.source.shape, self._get_block_size(axis)
        has_one_axis = not self._is_network and len(choose_major_axes(self.domains, shape)) == 1
        minor_size = shape[1 - axis] if has_one_axis else None
        sample_rate = QUANTILE_SAMPLE_SIZE / max(count_stored_entries(self.source), 1)
        degree_writer = None
        if self.urls is not None:
            url = self.urls.get_degrees_url(axis)
            degree_writer = SealedArrayWriter(url, (int(shape[axis]),), block_size, "float64")
        task = TilingTask(iter_tiles, minor_size, sample_rate, tile_writer, degree_writer)
        calls = [(task, *block) for block in enumerate(split_range(shape[axis], block_size))]
        with track_step(f"tiling {'-'.join(self.domains)}"):
            statistics = self._run_tasks(calls, is_portable)
        if tile_writer is not None:
            tile_writer.finalize_shape(np.concatenate(statistics.tile_index))
        if degree_writer is not None:
            degree_writer.seal(statistics.degree_checksums)
        return statistics

    def _run_tasks(self, calls: list[Call], is_portable: bool) -> RowBlockStatistics:
        """Run portable calls on the active cluster if it can see the store, and others here."""
        if is_portable and self.urls is not None and (client := get_active_client()):
            probe_url = f"{self.urls.generation_url}/.probe"
            with ClusterScheduler(client) as cluster:
                try:
                    if cluster.can_access_path(probe_url):
                        concurrency = self._get_max_concurrency(cluster.min_worker_memory)
                        return cluster.sum_calls("tiling", calls, concurrency)
                finally:
                    remove_path(probe_url)
        return self.scheduler.sum_calls("tiling", calls, self._get_max_concurrency(self.budget))

    def _get_max_concurrency(self, budget: int) -> int:
        # The reader behind a stream of entries keeps half of the budget.
        task_budget = (budget - PROCESS_BYTES) // (2 if isinstance(self.source, EntrySource) else 1)
        return max(task_budget // estimate_tiling_bytes(self.source), 1)

    def _get_degrees(self, axis: int, statistics: RowBlockStatistics) -> Any:
        if self.urls is None:
            return np.concatenate(statistics.major_degrees)
        return StoredArray(self.urls.get_degrees_url(axis))

    def _assemble_matrix(
        self, statistics: dict[int, RowBlockStatistics], dtype: str
    ) -> TiledMatrix:
        source, domains = self.source, self.domains
        first_axis, first = next(iter(statistics.items()))
        if not first.n_entries:
            raise InputError(
                f"{source.display_name} is empty: every weight is 0 or missing. Check it, or leave "
                "it out."
            )
        minimum = min(first.minima, default=None)
        extremes = [minimum.value] if minimum else []
        sample = np.sort(np.concatenate([*first.sample, extremes], dtype=np.float64))
        if not np.isfinite(first.sum_of_squares):
            raise InputError(
                f"{source.display_name} has weights too large to add up, such as "
                f"{np.abs(sample).max():g}. Divide them by a constant."
            )
        observed_counts = self._count_observed_cells(statistics)
        try:
            values = classify_values(
                self._summarize_values(first, sample, observed_counts), self.rule
            )
        except NegativeValueError as error:
            value, row, column = min(first.minima)
            entry = Entry(value, column, row) if first_axis else Entry(value, row, column)
            raise NegativeValueError(*error.args, entry) from None
        degrees: dict[str, Any] = {domains[1 - first_axis]: first.minor_degrees}
        tile_index, row_blocks = {}, dict[str, Any]()
        for axis, result in statistics.items():
            degrees[domains[axis]] = self._get_degrees(axis, result)
            tile_index[domains[axis]] = np.concatenate(result.tile_index)
            row_blocks[domains[axis]] = result.row_blocks
        return TiledMatrix(
            domains=domains,
            shape=(int(source.shape[0]), int(source.shape[1])),
            dense=is_dense(source),
            dtype=dtype,
            n_entries=first.n_entries,
            total=first.total,
            norm=float(np.sqrt(first.sum_of_squares)),
            quantiles=np.quantile(sample, np.linspace(0, 1, 101)).tolist(),
            digest=hashlib.sha256(tile_index[domains[first_axis]].tobytes()).hexdigest()[:32],
            row_blocks=row_blocks,
            tile_index=tile_index,
            degrees=degrees,
            values=values,
            observed_counts=observed_counts,
            self_loop_count=first.diagonal_count if self._is_network else None,
        )

    def _count_observed_cells(
        self, statistics: dict[int, RowBlockStatistics]
    ) -> dict[str, np.ndarray]:
        """Return `TiledMatrix.observed_counts`."""
        if not any(result.major_missing_counts for result in statistics.values()):
            return {}
        shape = self.source.shape
        counts = [np.full(shape[axis], shape[1 - axis], np.float64) for axis in (0, 1)]
        for axis, result in statistics.items():
            for nodes, missing_counts in result.major_missing_counts:
                counts[axis][nodes] -= missing_counts
            if result.minor_missing_counts is not None:
                counts[1 - axis] -= result.minor_missing_counts
        return dict(zip(self.domains, counts, strict=True))

    def _summarize_values(
        self, result: RowBlockStatistics, sample: np.ndarray, observed_counts: dict[str, np.ndarray]
    ) -> ValueSummary:
        observed_count = present_count = prod(map(int, self.source.shape))
        if observed_counts:
            observed_count = int(observed_counts[self.domains[0]].sum())
            present_count = prod(int(np.count_nonzero(each)) for each in observed_counts.values())
        counts = result.n_entries, result.negative_count, observed_count
        return ValueSummary(sample, *counts, gap_count=present_count - observed_count)


def _track_batches(source: MatrixSource) -> MatrixSource:
    """Return a source that shows the fraction of its entries that has been read."""
    if not isinstance(source, EntrySource):
        return source
    batches = track_items(source.batches, source.n_entries, lambda batch: len(batch.rows))
    return replace(source, batches=batches)


def _choose_dense_dtype(source: ArraySource) -> str:
    """Return the lossless dtype: from the values of a numpy array, or a lazy array's dtype."""
    check_real_dtype(source)
    if isinstance(source.array, np.ndarray):
        return find_lossless_dtype(source.array)
    return "float32" if np.can_cast(source.array.dtype, np.float32) else "float64"


def _store_dask_array(
    array: Any, is_symmetric: bool, writer: TileWriter, budget: int, is_remote: bool
) -> None:
    """Write a dask array as dense tiles, by its own chunks so that each is computed once."""
    import dask.array as da

    target: Any = writer.arrays["values"]
    # Small chunks are merged, since each of them would rewrite a stored chunk.
    sizes = zip(array.chunksize, target.chunks, strict=True)
    array = array.rechunk(tuple(size * max(stored_size // size, 1) for size, stored_size in sizes))
    if is_symmetric:  # an infinite weight stays infinite, and is rejected later
        array = array.astype(target.dtype)
        array = da.where(da.isinf(array), array, merge_directions(array, array.T))
    options: dict[str, Any] = {}
    if not is_remote:
        chunk_bytes = prod(array.chunksize) * max(array.dtype.itemsize, target.dtype.itemsize)
        task_bytes = _COPIES_PER_DASK_CHUNK * chunk_bytes * (1 + is_symmetric)
        job = f"read an array with chunks of {format_size(chunk_bytes)}"
        require_memory(budget, PROCESS_BYTES + task_bytes, job)
        thread_count = min((budget - PROCESS_BYTES) // task_bytes, get_thread_count())
        options = {"scheduler": "threads", "num_workers": thread_count}
    da.store(array.astype(target.dtype), target, lock=True, **options)
