"""The values in a checkpoint, as JSON with their arrays in zarr.

A record (a dataclass or a named tuple) is stored as its type tag and the values of its fields in
order, so the names of modules, classes and fields are not part of a checkpoint.
"""

import base64
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import dask.array as da
import numpy as np

from dmca.array.factor import Factor, FactorArray
from dmca.array.spilling import SMALL_FACTOR_BYTES
from dmca.driver.serialization import decode_json, encode_json, tag_value
from dmca.resources.scheduler import Scheduler
from dmca.storage.arrays import StoredArray, write_array

RecordTypes = Mapping[str, type]  # by type tag
# Copies a factor, which can be larger than memory, out of the checkpoint.
FactorCopier = Callable[[Factor], Factor]

_MAX_INLINE_ELEMENTS = 64  # a zarr array costs milliseconds


class Encoder:
    """Writes arrays under `url`, each once however often it is referred to.

    Arrays of up to `inline_bytes` stay in the JSON. The workers of `scheduler` write large ones.
    """

    def __init__(
        self,
        url: str,
        record_types: RecordTypes,
        inline_bytes: int,
        scheduler: Scheduler | None = None,
    ) -> None:
        self._url, self._inline_bytes, self._scheduler = url, inline_bytes, scheduler
        self._tags = {record_type: tag for tag, record_type in record_types.items()}
        self._written: dict[int, tuple[str, Any]] = {}  # holds each array, so its id stays unique

    def encode(self, value: Any) -> Any:
        return encode_json(value, self._encode_object)

    def _encode_object(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.generic):
            return tag_value("scalar", [value.dtype.str, self.encode(value.item())])
        if isinstance(value, np.ndarray | StoredArray | da.Array):
            return self._encode_array(value)
        if isinstance(value, Factor):
            array = value.array
            if isinstance(array, da.Array) and array.nbytes <= SMALL_FACTOR_BYTES:
                array = value.to_numpy()
            parts = [value.domain, array, value.clusters, value.products]
            return tag_value("factor", self.encode(parts))
        if type(value) not in self._tags:
            raise TypeError(f"{type(value)} has no checkpoint type tag. Add it to RECORD_TYPES.")
        if isinstance(value, tuple):
            parts = list(value)
        else:
            parts = [getattr(value, field.name) for field in fields(value) if field.init]
        return tag_value(self._tags[type(value)], self.encode(parts))

    def _encode_array(self, array: FactorArray) -> dict[str, Any]:
        if isinstance(array, np.ndarray) and (
            array.size <= _MAX_INLINE_ELEMENTS or array.nbytes <= self._inline_bytes
        ):
            data = base64.b64encode(array.tobytes()).decode()
            return tag_value("inline_array", [array.dtype.str, list(array.shape), data])
        if id(array) not in self._written:
            name = f"array-{len(self._written)}"
            self._written[id(array)] = name, array
            write_array(f"{self._url}/{name}", array, self._scheduler)
        return tag_value("array", self._written[id(array)][0])


class Decoder:
    """Inverts `Encoder`. The decoded values do not refer to `url`."""

    def __init__(self, url: str, record_types: RecordTypes, copy_factor: FactorCopier) -> None:
        self._url, self._record_types, self._copy_factor = url, record_types, copy_factor
        self._arrays: dict[str, Any] = {}

    def decode(self, encoded: Any, domain: str | None = None) -> Any:
        """Decode a value. With `domain`, its arrays have a row for each node of that domain."""
        return decode_json(encoded, lambda tag, value: self._decode_object(tag, value, domain))

    def _decode_object(self, tag: str, value: Any, domain: str | None) -> Any:
        match tag, value:
            case "scalar", [dtype, number]:
                return np.dtype(dtype).type(self.decode(number))
            case "inline_array", [dtype, shape, data]:
                return np.frombuffer(bytearray(base64.b64decode(data)), dtype).reshape(shape)
            case "array", name:
                return self._read_array(name, domain)
            case "factor", [domain, rows, cluster_count, products]:
                return Factor(
                    domain,
                    self.decode(rows, domain),
                    self.decode(cluster_count),
                    self.decode(products),
                )
        if tag not in self._record_types:
            raise ValueError(f"the type tag {tag!r} is unknown")
        return self._record_types[tag](*self.decode(value))

    def _read_array(self, name: str, domain: str | None) -> Any:
        if name not in self._arrays:
            stored = StoredArray(f"{self._url}/{name}")
            self._arrays[name] = (
                stored[...] if domain is None else self._copy_factor(Factor(domain, stored)).array
            )
        return self._arrays[name]
