"""`missing=` and `signs=` for arrays of any kind, without loading a lazy one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dmca.io.file import File
from dmca.io.matrices import NamedMatrix
from dmca.io.weights import convert_values
from dmca.storage.array_view import ArrayView
from dmca.storage.sources import EntryBatch, EntrySource

type Converter = Callable[[np.ndarray], np.ndarray]


def apply_value_options(matrix: NamedMatrix, file: File) -> NamedMatrix:
    """Return `matrix` with converted values. The user's array is not modified."""
    if not file.signs and file.missing in (None, "unobserved"):
        return matrix
    array = matrix.array
    options = File(None, missing=file.missing, signs=file.signs)  # workers need no source
    convert = partial(convert_values, file=options, has_gaps=not isinstance(array, EntrySource))
    if isinstance(array, EntrySource):
        partitions = [(_read_converted, convert, *call) for call in array.partitions]
        batches = _convert_batches(convert, array.batches)
        return replace(matrix, array=replace(array, batches=batches, partitions=partitions))
    if sparse.issparse(array):
        entries = array.tocoo()
        array = sparse.coo_array((convert(entries.data), entries.coords), array.shape)
    elif isinstance(array, np.ndarray):
        array = convert(array)
    elif hasattr(array, "map_blocks"):
        array = array.map_blocks(convert, dtype=convert(np.zeros(1, array.dtype)).dtype)
    else:
        view = array if isinstance(array, ArrayView) else ArrayView(array, array.dtype)
        array = replace(view, convert=convert, dtype=convert(np.zeros(1, view.dtype)).dtype)
    return replace(matrix, array=array)


def _convert_batches(convert: Converter, batches: Iterable[EntryBatch]) -> Iterator[EntryBatch]:
    return (batch._replace(values=convert(batch.values)) for batch in batches)


def _read_converted(
    convert: Converter, read_partition: Callable[..., Iterable[EntryBatch]], *arguments: Any
) -> Iterator[EntryBatch]:
    return _convert_batches(convert, read_partition(*arguments))
