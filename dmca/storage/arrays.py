"""Zarr arrays that detect missing, altered and misplaced chunks.

Each chunk ends in a CRC-32C. A *sealed* array also lists these checksums in its attributes, with a
digest (the seal) of the list, the metadata and the array's path.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from math import prod
from typing import Any

import numpy as np
import zarr
from dask.base import is_dask_collection
from dask.core import flatten
from dask.local import get_sync
from dask.task_spec import TaskRef
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import Buffer
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from dmca._types import split_range
from dmca.errors import DamageError, InputError
from dmca.resources.cluster import create_scheduler, is_accessible
from dmca.resources.filesystem import get_filesystem, is_local, read_file, write_file
from dmca.resources.reduction import TaskGraph
from dmca.resources.scheduler import Scheduler, get_active_client
from dmca.storage.names import NodeNames

METADATA_FILE = "zarr.json"
_CHUNK_ELEMENTS = 2**20

type Checksums = dict[str, str]  # hexadecimal CRC-32C by chunk key


class _UrlStore(WrapperStore):
    """A zarr store that is pickled as its URL, so that no credentials enter a task graph."""

    _supports_sync_io = False  # otherwise zarr may bypass `get` and `set`

    def __init__(self, url: str, read_only: bool = False) -> None:
        if is_local(url):
            super().__init__(LocalStore(url, read_only=read_only))
        else:
            # fsspec closes its own connection at exit; one that zarr opened would log an error.
            filesystem, path = get_filesystem(url)
            wrapper = AsyncFileSystemWrapper(filesystem, asynchronous=True)
            super().__init__(FsspecStore(wrapper, read_only, path))
        self.url = url
        self.checksums: Checksums = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url, self.read_only), {"checksums": self.checksums}


class _RecordingStore(_UrlStore):
    """Records the checksum of each chunk that is written."""

    async def set(self, key: str, value: Buffer) -> None:
        await self._store.set(key, value)
        if key != METADATA_FILE:
            self.checksums[key] = _get_stored_checksum(value)


class _VerifyingStore(_UrlStore):
    """Rejects a missing chunk, which zarr reads as zeros, and a valid chunk under a wrong key."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Buffer:
        content = await self._store.get(key, prototype, byte_range)
        if content is None:
            raise FileNotFoundError(f"{key} is missing")
        if key == METADATA_FILE:
            self.checksums = _verify_seal(self.url, json.loads(content.to_bytes()))
        elif key in self.checksums and self.checksums[key] != _get_stored_checksum(content):
            raise ValueError(f"{key} is truncated, altered or misplaced")
        return content


def _get_stored_checksum(chunk: Buffer) -> str:
    """Return the CRC-32C at the end of a chunk, against which zarr verifies the other bytes."""
    return chunk[-4:].to_bytes().hex()


def compute_digest(content: Any) -> str:
    """Return the SHA-256 of a JSON value, with its keys sorted."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _compute_seal(url: str, metadata: dict[str, Any], checksums: Checksums) -> str:
    relative_path = "generation-" + url.rpartition("/generation-")[2]
    return compute_digest([relative_path, metadata | {"attributes": checksums}])


def _verify_seal(url: str, metadata: dict[str, Any]) -> Checksums:
    """Return an array's checksums. Arrays of tiles have none; theirs are in the tile index."""
    if not (attributes := metadata.get("attributes")):
        return {}
    if attributes["seal"] != _compute_seal(url, metadata, attributes["checksums"]):
        raise ValueError(f"{METADATA_FILE} is altered or misplaced")
    return attributes["checksums"]


@contextmanager
def report_corruption(part_name: str, url: str) -> Iterator[None]:
    """Convert read and decoding errors to a DamageError that names `url` and `part_name`."""
    try:
        yield
    except (FileNotFoundError, ValueError, RuntimeError, LookupError, TypeError) as error:
        if isinstance(error, InputError):
            raise
        raise DamageError(
            f"{url} is damaged: cannot read {part_name} ({error}). Restore it or create it again."
        ) from None


class StoredArray:
    """A read-only zarr array whose slices are numpy arrays.

    Raises
    ------
    DamageError
        If the metadata or, on reading, a chunk is missing, truncated, altered or misplaced.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        with report_corruption("its metadata", url):
            store = _VerifyingStore(url, read_only=True)
            self.zarr = zarr.open_array(store, mode="r", zarr_format=3)
        self.shape, self.dtype, self.ndim = self.zarr.shape, self.zarr.dtype, self.zarr.ndim
        self.chunks = self.zarr.chunks

    @property
    def source_path(self) -> str:
        """A file that a process must see in order to read the array."""
        return f"{self.url}/{METADATA_FILE}"

    def __getitem__(self, index: Any) -> np.ndarray:
        with report_corruption("a chunk", self.url):
            return np.asarray(self.zarr[index])


def create_group(url: str, attributes: dict[str, Any] | None = None, durable: bool = False) -> None:
    """Write the metadata of a zarr group atomically."""
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    write_file(f"{url}/{METADATA_FILE}", json.dumps(metadata), durable=durable)


def create_array(
    url: str,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: DTypeLike,
    compress: bool = True,
    store_class: type[_UrlStore] = _UrlStore,
) -> zarr.Array:
    """Create a writable zarr array with a CRC-32C in each chunk, and no seal."""
    codecs: list[Any] = [BloscCodec(cname="lz4", shuffle="shuffle")] if compress else []
    return zarr.create_array(
        store_class(url),
        shape=shape,
        chunks=tuple(max(size, 1) for size in chunks),
        dtype=dtype,
        compressors=[*codecs, Crc32cCodec()],
        config={"write_empty_chunks": True},
    )


class SealedArrayWriter:
    """Creates a sealed array, whose chunks any thread or worker can write.

    Parameters
    ----------
    url : str
        Location of the array.
    shape : tuple of int
        Shape of the array, which is chunked along its first axis only.
    chunk_rows : int
        Number of rows in a chunk.
    dtype : dtype
        Data type; `str` for text.
    """

    def __init__(self, url: str, shape: tuple[int, ...], chunk_rows: int, dtype: DTypeLike) -> None:
        self.url, self.shape, self.chunk_rows = url, shape, chunk_rows
        chunks = min(chunk_rows, shape[0]), *shape[1:]
        self._array: Any = create_array(url, shape, chunks, dtype, store_class=_RecordingStore)

    def write_chunk(self, rows: slice, values: np.ndarray) -> Checksums:
        """Write the complete chunk `rows`, and return its checksum."""
        self._array[rows] = values
        key = f"c/{rows.start // self.chunk_rows}" + "/0" * (len(self.shape) - 1)
        return {key: self._array.store.checksums[key]} if prod(self.shape) else {}

    def seal(self, checksums: Checksums) -> None:
        """Complete the array, given the checksums of all its chunks."""
        metadata_url = f"{self.url}/{METADATA_FILE}"
        metadata = json.loads(read_file(metadata_url))
        attributes = {"checksums": checksums, "seal": _compute_seal(self.url, metadata, checksums)}
        write_file(metadata_url, json.dumps(metadata | {"attributes": attributes}))


def write_array(
    url: str, source: Any, scheduler: Scheduler | None = None, *, chunk_rows: int | None = None
) -> None:
    """Copy `source` to a sealed array, one chunk at a time.

    On a cluster, the workers write the chunks of a dask array or a StoredArray, and return only
    checksums. This process writes those for which a worker cannot access the source or `url`.

    Parameters
    ----------
    url : str
        Location of the new array.
    source : array-like
        Has `shape` and `dtype`, and can be sliced by rows.
    scheduler : Scheduler, optional
        An open scheduler. By default, one is opened if there is a cluster and `source` is large.
    chunk_rows : int, optional
        Number of rows in a chunk. By default, a chunk has about a million elements.
    """
    default_rows = max(_CHUNK_ELEMENTS // max(prod(source.shape[1:]), 1), 1)
    writer = SealedArrayWriter(url, source.shape, chunk_rows or default_rows, source.dtype)
    _copy_chunks(source, writer, scheduler, is_small=source.shape[0] <= default_rows)


def write_names(url: str, names: NodeNames, scheduler: Scheduler | None = None) -> None:
    """Copy node names to a sealed array. Workers copy names that have a `source_path`."""
    writer = SealedArrayWriter(url, (len(names),), names.chunk_size, str)
    _copy_chunks(names, writer, scheduler, is_small=len(names) <= names.chunk_size)


def _copy_chunks(
    source: Any, writer: SealedArrayWriter, scheduler: Scheduler | None, is_small: bool
) -> None:
    row_ranges = split_range(writer.shape[0], writer.chunk_rows)
    results: Sequence[Checksums | None] = [None] * len(row_ranges)
    is_portable = getattr(source, "source_path", None) or is_dask_collection(source)
    has_cluster = is_portable and _has_cluster(scheduler)
    if has_cluster and not is_small:
        with nullcontext(scheduler) if scheduler else create_scheduler() as cluster:
            results = _copy_on_workers(source, writer, row_ranges, cluster)
    checksums: Checksums = {}
    for rows, result in zip(row_ranges, results, strict=True):
        checksums |= result or writer.write_chunk(rows, _read_rows(source, rows, has_cluster))
    writer.seal(checksums)


def _read_rows(source: Any, rows: slice, has_cluster: bool) -> np.ndarray:
    values = source[rows]
    if is_dask_collection(values) and not has_cluster:  # threads gain nothing for one chunk
        return values.compute(scheduler=get_sync)  # given a name, dask imports distributed
    return np.asarray(values)


def _has_cluster(scheduler: Scheduler | None) -> bool:
    return get_active_client() is not None if scheduler is None else scheduler.is_remote


def _copy_on_workers(
    source: Any, writer: SealedArrayWriter, row_ranges: list[slice], cluster: Scheduler
) -> list[Checksums | None]:
    """Return the result of `_try_copy_chunk` for each range of rows."""
    graph = TaskGraph("dmca-write")
    chunks = [source] * len(row_ranges)
    if is_dask_collection(source):
        source = source.rechunk((writer.chunk_rows, *source.shape[1:]), method="tasks")
        graph.tasks.update(source.__dask_graph__())
        chunks = [TaskRef(key) for key in flatten(source.__dask_keys__())]
    keys = [
        graph.add_task("", _try_copy_chunk, chunk, writer, rows).key
        for chunk, rows in zip(chunks, row_ranges, strict=True)
    ]
    return cluster.run_graph(graph, keys, [], cluster.thread_count)[0]


def _try_copy_chunk(
    source: StoredArray | NodeNames | np.ndarray, writer: SealedArrayWriter, rows: slice
) -> Checksums | None:
    """Write one chunk, or return None if this process cannot access the source or the target.

    `source` is either the values of this chunk, or all rows in stored form.
    """
    if not is_accessible(f"{writer.url}/{METADATA_FILE}"):
        return None
    if isinstance(source, np.ndarray):
        return writer.write_chunk(rows, source)
    if source.source_path is None or not is_accessible(source.source_path):
        return None
    return writer.write_chunk(rows, source[rows])
