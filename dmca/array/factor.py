"""Factors: dask arrays with a row for each node of a domain, or zarr arrays once spilled."""

import uuid
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task
from dask.typing import Key
from numpy.typing import DTypeLike

from dmca._types import split_range
from dmca.storage.arrays import StoredArray
from dmca.storage.partition import MAX_BLOCK_SIZE

type FactorArray = da.Array | np.ndarray | StoredArray


@dataclass(frozen=True)
class Lineage:
    """What a cluster needs to recompute a factor after it loses a worker.

    Attributes
    ----------
    depth : int
        Length of the longest chain of passes that the scheduler keeps for the factor.
    stored_arrays : frozenset of StoredArray
        Arrays that those passes read. A reference keeps their scratch files from being deleted.
    """

    depth: int = 0
    stored_arrays: frozenset[StoredArray] = frozenset()


class FactorLayer(MaterializedLayer):
    """The graph layer of a factor's chunks, with their lineage."""

    def __init__(self, mapping: Mapping[Key, Any], lineage: Lineage) -> None:
        super().__init__(mapping)
        self.lineage = lineage


@dataclass(frozen=True, eq=False)
class Factor:
    """An n x k matrix H or an n-vector, with a row for each node of `domain`.

    Attributes
    ----------
    domain : str
        Name of the domain.
    array : dask.array.Array, StoredArray, numpy.ndarray or None
        The rows. A pass returns a persisted dask array, or a zarr array in scratch if the budget
        has no room. None if only `products` were kept.
    clusters : int, optional
        If set, H is one-hot with this many columns and `array` holds labels; -1 is a row of zeros.
    products : dict
        The products W' H that are already computed, by the key of the operator W.
    """

    domain: str
    array: Any
    clusters: int | None = None
    products: dict[Hashable, Factor] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.clusters is not None and isinstance(self.array, np.ndarray):
            object.__setattr__(self, "array", self.array.astype(np.int32, copy=False))

    @property
    def width(self) -> int:
        """The number of columns of H."""
        if self.clusters is not None:
            return self.clusters
        if self.array is None:
            return next(iter(self.products.values())).width
        return prod(self.array.shape[1:])

    @property
    def is_vector(self) -> bool:
        return self.clusters is None and self.array.ndim == 1

    def drop_products(self) -> Factor:
        return replace(self, products={})

    def to_numpy(self) -> np.ndarray:
        """Return all rows in this process. The result may share memory with the factor."""
        if not isinstance(self.array, da.Array):
            return np.asarray(self.array[:])
        chunks = _fetch_chunks(list(self.array.dask.values()))
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    def to_dask(self, blocks: Sequence[slice] | None = None) -> da.Array:
        """Return a lazy dask array with a chunk for each range of rows in `blocks`."""
        array = self.array
        blocks = blocks or split_range(array.shape[0], MAX_BLOCK_SIZE)
        if isinstance(array, da.Array):
            sizes = tuple(rows.stop - rows.start for rows in blocks)
            return array.rechunk({0: sizes}, method="tasks")  # the default imports distributed
        name = f"factor-{uuid.uuid4().hex}"
        keys = get_chunk_keys(name, len(blocks), array.ndim)
        nodes = [
            DataNode(key, array[rows])
            if isinstance(array, np.ndarray)
            else Task(key, array.__getitem__, rows)
            for key, rows in zip(keys, blocks, strict=True)
        ]
        layer = FactorLayer(dict(zip(keys, nodes, strict=True)), merge_lineages([array]))
        return build_dask_array(name, layer, blocks, array.shape[1:], array.dtype)


@dataclass(frozen=True, eq=False)
class PersistedValue:
    """An object of any type that stays on the workers. Tasks receive the complete object.

    Attributes
    ----------
    array : dask.array.Array
        A handle that is never computed. Its only chunk is the object, and its `nbytes` is the
        object's size according to `dask.sizeof`.
    """

    array: da.Array


@dataclass(frozen=True)
class OutputSpec:
    """The specification of a factor H that a pass produces.

    Attributes
    ----------
    dtype : str
        Data type of the rows.
    width : int, optional
        Number of columns; None for a vector or for labels.
    clusters : int, optional
        Number of clusters, if the rows are labels.
    operators : sequence of MatrixOperator
        Matrices W whose product W' H is needed next. It is computed in the same pass if possible.
    keep : bool
        If false, only those products are needed, and the rows may be discarded.
    is_final : bool
        Whether the rows are only for the fitted model. A cluster's workers then write large ones
        straight to scratch, where the model would copy them anyway.
    """

    dtype: str = "float32"
    width: int | None = None
    clusters: int | None = None
    operators: Sequence[Any] = ()
    keep: bool = True
    is_final: bool = False

    @property
    def row_shape(self) -> tuple[int, ...]:
        return () if self.width is None else (self.width,)

    @property
    def row_bytes(self) -> int:
        return (self.width or 1) * np.dtype(self.dtype).itemsize


def get_output_spec(array: FactorArray, clusters: int | None = None) -> OutputSpec:
    """Return the specification of a copy of `array`."""
    return OutputSpec(str(array.dtype), array.shape[1] if array.ndim > 1 else None, clusters)


def get_chunk_keys(name: str, chunk_count: int, ndim: int) -> list[Key]:
    return [(name, index, *(0,) * (ndim - 1)) for index in range(chunk_count)]


def build_dask_array(
    name: str,
    layer: FactorLayer,
    row_ranges: Sequence[slice],
    row_shape: tuple[int, ...],
    dtype: DTypeLike,
) -> da.Array:
    """Return the dask array whose chunk i, in `layer`, holds the rows `row_ranges[i]`."""
    chunks = (tuple(rows.stop - rows.start for rows in row_ranges), *((n,) for n in row_shape))
    meta = np.empty((0,) * len(chunks), dtype)
    return da.Array(HighLevelGraph({name: layer}, {name: set()}), name, chunks, meta=meta)


def merge_lineages(arrays: Iterable[FactorArray]) -> Lineage:
    """Return the combined lineage of the inputs of a computation."""
    lineages = []
    for array in arrays:
        if isinstance(array, da.Array):
            layers = array.dask.layers.values()
            lineages += [layer.lineage for layer in layers if isinstance(layer, FactorLayer)]
        elif isinstance(array, StoredArray):
            lineages.append(Lineage(0, frozenset([array])))
    return Lineage(
        max((lineage.depth for lineage in lineages), default=0),
        frozenset().union(*(lineage.stored_arrays for lineage in lineages)),
    )


def _fetch_chunks(nodes: list[Any]) -> list[np.ndarray]:
    """Return the values of persisted chunks: distributed futures, or local data nodes."""
    if isinstance(nodes[0], DataNode):
        return [node.value for node in nodes]
    return nodes[0].client.gather(nodes)
