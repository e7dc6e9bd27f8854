"""Validation and hashing of an estimator's parameters. None stands for "auto" in the results."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from math import inf, isfinite, prod
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dmca._types import split_range
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.constants import MAX_CLUSTERS
from dmca.driver.context import FitContext
from dmca.errors import InputError
from dmca.storage.arrays import StoredArray
from dmca.storage.matrix import Store
from dmca.storage.names import NodeNames
from dmca.storage.sorting import find_invalid_weight

_ELEMENTS_PER_READ = 2**20


def is_auto(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")


def validate_choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name}={value!r} is not known. Give {' or '.join(map(repr, options))}.")
    return value


def validate_integer(name: str, value: Any, minimum: int = 1) -> int | None:
    if is_auto(value):
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name}={value!r} is invalid. Give an integer of at least {minimum}.")
    return int(value)


def validate_real(name: str, value: Any) -> float | None:
    if is_auto(value):
        return None
    if not isinstance(value, Real) or not isfinite(value) or value < 0:
        raise InputError(f"{name}={value!r} is invalid. Give a finite, non-negative number.")
    return float(value)


def validate_resolution(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < inf:
        raise InputError(f"resolution={value!r} is invalid. Give a finite, positive number.")
    return float(value)


def validate_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level={level!r} is invalid. Give a number between 0 and 1.")
    return float(level)


def broadcast_parameter(name: str, value: Any, keys: Sequence[Any], kind: str) -> dict[Any, Any]:
    """Return a value for each of `keys`, which are domains or links, as `kind` says.

    `value` applies to all keys, or is a mapping whose missing keys get None. A link may be given
    in either order.
    """
    if not isinstance(value, Mapping):
        return dict.fromkeys(keys, value)
    values = dict.fromkeys(keys)
    for specified_key, item in value.items():
        is_reversed = isinstance(specified_key, tuple) and specified_key not in values
        if (key := specified_key[::-1] if is_reversed else specified_key) not in values:
            known = ", ".join(map(repr, keys)) or "none"
            raise InputError(
                f"{name} names {specified_key!r}, which is no {kind}. There are: {known}."
            )
        values[key] = item
    return values


def validate_alpha(values: Mapping[str, Any], store: Store) -> dict[str, Any]:
    """Return the settings `alpha` and `network_alpha`, from the parameter `alpha` by domain."""
    alpha, network_alpha = dict[str, float | None](), {}
    for p, value in values.items():
        if isinstance(value, Mapping):
            names = list(store.named_networks.get(p, ()))
            by_name = broadcast_parameter(f"alpha[{p!r}]", value, names, "named network")
            network_alpha[p] = {name: validate_real("alpha", by_name[name]) for name in names}
        alpha[p] = None if p in network_alpha else validate_real("alpha", value)
    return {"alpha": alpha, "network_alpha": network_alpha}


def validate_candidates(name: str, values: Any) -> list[Any]:
    """Return the candidates of a parameter search as a list; a single one needs no list."""
    is_single = isinstance(values, str | Mapping) or not isinstance(values, Iterable)
    if not (candidates := [values] if is_single else list(values)):
        raise InputError(f"{name} has no candidates. Give a list such as [0, 1].")
    return candidates


def validate_cluster_counts(value: Any, sizes: dict[str, int]) -> dict[str, int | None]:
    """Return the parameter `n_clusters` for each domain of `sizes`, whose size it may exceed."""
    specified = broadcast_parameter("n_clusters (-k)", value, list(sizes), "domain")
    counts = {p: validate_integer("n_clusters (-k)", k) for p, k in specified.items()}
    for p, k in counts.items():
        if k is not None and k > MAX_CLUSTERS:
            raise InputError(f"k = {k} for {p} is past the limit. Give at most {MAX_CLUSTERS}.")
    return counts


def resolve_seed(random_state: Any) -> int:
    """Return `random_state` if it is an integer, and otherwise a seed that is drawn from it."""
    if random_state is None or isinstance(
        random_state, np.random.RandomState | np.random.Generator
    ):
        return int(np.random.default_rng(random_state).integers(2**31))
    return validate_integer("random_state (--seed)", random_state, minimum=0) or 0


def validate_init(context: FitContext, domain: str, init: Any, k: int | None) -> Factor:
    """Return n labels or an n x k matrix as a factor. `init` is read by ranges of rows."""
    init = init if hasattr(init, "shape") else np.asarray(init)
    if isinstance(init, pd.Series | pd.DataFrame):
        init = np.asarray(init)
    init = init.toarray() if hasattr(init, "toarray") else init
    shape, n, name = tuple(init.shape), context.sizes[domain], f"init[{domain!r}]"
    if len(shape) not in (1, 2) or shape[0] != n or shape[1:] not in ((), (k or shape[-1],)):
        raise InputError(f"{name} has the shape {shape}. Give {n} labels, or {n} x {k or 'k'}.")
    if len(shape) == 1:
        max_label = _find_max_label(name, init, (k or n) - 1)
        output = OutputSpec("int32", clusters=k or max_label + 1)
    else:
        is_single_precision = getattr(init, "dtype", None) == np.float32
        output = OutputSpec("float32" if is_single_precision else "float64", shape[1])

    def read_rows(nodes: slice) -> np.ndarray:
        rows = np.asarray(init[nodes], output.dtype)
        if rows.ndim == 2 and (index := find_invalid_weight(rows)) is not None:
            raise InputError(f"{name} holds {rows.flat[index]}. Give finite, non-negative values.")
        return rows

    return Factor(domain, context.executor.load_array(domain, output, read_rows), output.clusters)


def _find_max_label(name: str, labels: Any, limit: int) -> int:
    """Return the largest label. Raise InputError unless all are integers from -1 to `limit`."""
    max_label, message = -1, f"{name} must hold integers from -1 to {limit}"
    for chunk in _iter_row_chunks(labels):
        if chunk.dtype.kind not in "iu":
            raise InputError(f"{message}, but has the type {chunk.dtype}.")
        if len(invalid := chunk[(chunk < -1) | (chunk > limit)]):
            raise InputError(f"{message}, but holds {invalid[0]}.")
        max_label = max(max_label, int(chunk.max()))
    if max_label < 0:
        raise InputError(f"{message}, and not only -1.")
    return max_label


def validate_representatives(value: Any, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    """Return the parameter `representatives` as an array of node indices for each of its keys."""
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"representatives is a {type(value).__name__}. Give a dict by domain.")
    specified = broadcast_parameter("representatives", value, list(sizes), "domain")
    arrays = {p: np.asarray(indices) for p, indices in specified.items() if indices is not None}
    for p, indices in arrays.items():
        is_integer_vector = indices.shape == (sizes[p],) and indices.dtype.kind in "iu"
        if not (is_integer_vector and 0 <= indices.min() <= indices.max() < sizes[p]):
            raise InputError(
                f"representatives[{p!r}] must hold {sizes[p]} integers from 0 to {sizes[p] - 1}."
            )
    return arrays


def hash_value(value: Any) -> str:
    """Return a SHA-256 digest of all of a value, which is the same in every process.

    Containers, dataclasses, arrays, pandas objects, factors and node names are hashed by content,
    in bounded memory. Any other value is hashed by its `repr`.
    """
    digest = hashlib.sha256()
    for part in _iter_hash_parts(value):
        data = part if isinstance(part, bytes) else part.encode(errors="backslashreplace")
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()


def _iter_hash_parts(value: Any) -> Iterator[str | bytes]:
    if isinstance(value, np.generic):
        yield repr(value.item())
    elif isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        yield from ("unordered", *sorted(map(hash_value, items)))
    elif isinstance(value, list | tuple):
        yield from ("sequence", *map(hash_value, value))
    elif isinstance(value, pd.Series):
        yield hash_value([value.index, value.to_numpy()])
    elif isinstance(value, pd.DataFrame):
        yield hash_value(list(value.items()))
    elif isinstance(value, Factor):
        yield hash_value([value.clusters, value.array])
    elif isinstance(value, NodeNames):
        digest = hashlib.sha256()  # of one stream, since the chunks depend on the location
        for _, names in () if value.has_default_names else value.iter_chunks():
            digest.update("".join(map(repr, names)).encode())
        yield f"{len(value)} names {digest.hexdigest()}"
    elif sparse.issparse(value):
        entries = value.tocoo()
        yield hash_value([entries.shape, entries.coords, entries.data])
    elif isinstance(value, StoredArray) or (hasattr(value, "__array__") and value.shape):
        yield f"array {tuple(value.shape)}"
        for chunk in _iter_row_chunks(value):
            yield str(chunk.dtype)
            yield repr(chunk.tolist()) if chunk.dtype.hasobject else chunk.tobytes()
    elif is_dataclass(value):
        yield hash_value({field.name: getattr(value, field.name) for field in fields(value)})
    else:
        yield repr(value)


def _iter_row_chunks(array: Any) -> Iterator[np.ndarray]:
    row_count = max(_ELEMENTS_PER_READ // max(prod(array.shape[1:]), 1), 1)
    return (np.asarray(array[rows]) for rows in split_range(array.shape[0], row_count))
