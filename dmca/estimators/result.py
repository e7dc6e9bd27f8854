"""The result of a fit, which depends on neither its store, its cluster nor a saved model."""

import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from dmca._types import Location, split_range
from dmca.array.factor import Factor, FactorArray
from dmca.array.spilling import SMALL_FACTOR_BYTES
from dmca.clustering.labels import compute_cluster_sizes, count_cluster_sizes
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext
from dmca.resources.cluster import create_scheduler
from dmca.resources.filesystem import require_disk_space
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.arrays import StoredArray, write_array, write_names
from dmca.storage.names import NodeNames

# Larger arrays stay in scratch files that the result owns, and are read when they are used.
MAX_LOADED_ELEMENTS = 2**23
MAX_LOADED_NAMES = 2**18


class LazyArrays(dict[str, Any]):
    """A dict of numpy arrays by domain. Until one is read, it holds a function for it."""

    def __getitem__(self, domain: str) -> np.ndarray:
        value = super().__getitem__(domain)
        if callable(value):
            value = self[domain] = value()
        return value

    def __iter__(self) -> Iterator[str]:
        """This override makes `dict()`, `copy`, `|` and `**` read through `__getitem__`."""
        return super().__iter__()

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    # The methods of dict would bypass `__getitem__`; these generic ones do not.
    get: Any = Mapping.get
    items: Any = Mapping.items
    values: Any = Mapping.values
    setdefault: Any = MutableMapping.setdefault
    __eq__: Any = Mapping.__eq__
    __ne__: Any = object.__ne__

    def pop(self, domain: str, *default: Any) -> Any:
        self.get(domain)
        return super().pop(domain, *default)

    def popitem(self) -> tuple[str, Any]:
        domain, value = super().popitem()
        return domain, value() if callable(value) else value


@dataclass
class FitResult:
    """The state of a fitted model. Its public attributes are views of this."""

    solution: Solution
    settings: Settings
    names: dict[str, NodeNames]
    cluster_sizes: dict[str, np.ndarray]
    usage: dict[str, float]
    data_fingerprint: str
    tests: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        return self._wrap_factors(self.solution.labels)

    @cached_property
    def confidence(self) -> dict[str, np.ndarray]:
        return self._wrap_factors(self.solution.confidence)

    @cached_property
    def hierarchy(self) -> dict[str, np.ndarray]:
        return LazyArrays({p: self.solution.details[p].read_levels for p in self.names})

    def load_solution(self) -> Solution:
        """Return the solution with its labels in memory, and features that all tasks can read."""
        labels = {p: Factor(p, self.labels[p], self.solution.labels[p].width) for p in self.names}
        return replace(self.solution.map_features(cache(load_if_unreadable)), labels=labels)

    def copy_to_memory(self) -> FitResult:
        """Return a result that needs no scratch file, for pickling."""
        names = {domain: names.load_into_memory() for domain, names in self.names.items()}
        return replace(self, solution=map_factors(self.solution, load_factor), names=names)

    def _wrap_factors(self, factors: Mapping[str, Factor]) -> dict[str, np.ndarray]:
        arrays = LazyArrays({domain: factors[domain].to_numpy for domain in self.names})
        is_loaded = all(isinstance(factor.array, np.ndarray) for factor in factors.values())
        return dict(arrays) if is_loaded else arrays


def detach_solution(
    context: FitContext, solution: Solution, scratch: Location | None
) -> tuple[Solution, dict[str, np.ndarray]]:
    """Return a solution that outlives `context` and its cluster, and the cluster sizes.

    With a cluster, only factors of up to SMALL_FACTOR_BYTES are loaded by the client.
    """
    executor = context.executor

    def detach_factor(factor: Factor) -> Factor:
        rows = factor.array
        element_count = prod(rows.shape)
        if executor.cluster is None:
            is_small = rows.ndim == 1 and element_count <= MAX_LOADED_ELEMENTS
        else:
            is_small = element_count * rows.dtype.itemsize <= SMALL_FACTOR_BYTES
        if is_small:
            return load_factor(factor)
        if executor.cluster is not None and isinstance(rows, da.Array):
            return Factor(factor.domain, _copy_array_to_scratch(rows, scratch), factor.clusters)
        return executor.detach_factor(factor)

    cluster_sizes = {p: compute_cluster_sizes(context, solution.labels[p]) for p in context.sizes}
    return map_factors(solution, detach_factor), cluster_sizes


def detach_names(source: NodeNames, scratch: Location | None) -> NodeNames:
    """Copy names out of a location that may be rewritten, to memory or to scratch."""
    if source.is_in_memory or len(source) <= min(MAX_LOADED_NAMES, 2 * source.chunk_size):
        return source.load_into_memory()
    return NodeNames.from_array(_write_to_scratch(write_names, source, ScratchDirectory(scratch)))


def detach_array(source: StoredArray, scratch: Location | None) -> np.ndarray | StoredArray:
    """Copy an array out of a location that may be rewritten, to memory or to scratch."""
    if prod(source.shape) <= MAX_LOADED_ELEMENTS:
        return source[...]
    return _copy_array_to_scratch(source, scratch)


def count_stored_labels(labels: Factor) -> np.ndarray:
    """Return the cluster sizes of labels in numpy or zarr, in bounded memory."""
    row_ranges = split_range(labels.array.shape[0], MAX_LOADED_ELEMENTS)
    counts = [count_cluster_sizes(labels.array[rows], labels.width) for rows in row_ranges]
    return np.sum(counts, axis=0)


def load_factor(factor: Factor) -> Factor:
    return Factor(factor.domain, factor.to_numpy(), factor.clusters)


def load_if_unreadable(factor: Factor) -> Factor:
    """Load a factor from scratch if the workers of the active cluster cannot read it there."""
    rows = factor.array
    if isinstance(rows, StoredArray) and not create_scheduler().can_read_path(rows.source_path):
        return load_factor(factor)
    return factor


def map_factors(solution: Solution, function: Callable[[Factor], Factor]) -> Solution:
    """Return a copy of `solution` with `function` applied once to each distinct factor."""
    function = cache(function)  # a classifier's features can be the labels or the memberships

    def map_domains(factors: Mapping[str, Factor]) -> dict[str, Factor]:
        return {domain: function(factor) for domain, factor in factors.items()}

    return replace(
        solution.map_features(function),
        labels=map_domains(solution.labels),
        confidence=map_domains(solution.confidence),
        memberships=map_domains(solution.memberships or {}) or None,
        details={p: each.map_factors(function) for p, each in solution.details.items()},
    )


def _copy_array_to_scratch(source: FactorArray, scratch: Location | None) -> StoredArray:
    directory = ScratchDirectory(scratch)
    require_disk_space(directory.url, prod(source.shape) * source.dtype.itemsize, "hold the model")
    return _write_to_scratch(write_array, source, directory)


def _write_to_scratch(
    write_copy: Callable[[str, Any], None], source: Any, directory: ScratchDirectory
) -> StoredArray:
    url = directory.allocate_url()
    write_copy(url, source)
    stored = StoredArray(url)
    # The directory is deleted with its last reference, which this finalizer holds.
    weakref.finalize(stored, lambda _: None, directory)
    return stored
