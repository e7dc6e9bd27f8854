"""Builds a store from sources: chooses its partition and location, and tiles each matrix."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from dmca._types import MB, DomainPair, Location, MemorySize
from dmca.errors import InputError
from dmca.kernels.tiling import ENTRY_DTYPE
from dmca.resources.filesystem import require_disk_space, resolve_location
from dmca.resources.memory import PROCESS_BYTES, require_memory, resolve_memory_budget
from dmca.resources.process import release_freed_memory
from dmca.resources.scheduler import LocalScheduler, get_active_client
from dmca.resources.scratch import ScratchDirectory, create_local_scratch
from dmca.storage.array_file import is_shared_with_workers
from dmca.storage.container import write_container
from dmca.storage.matrix import CovariateColumn, Store, TiledMatrix
from dmca.storage.names import NodeNames
from dmca.storage.partition import DENSE_CELLS_PER_ENTRY, choose_block_size, choose_major_axes
from dmca.storage.sorting import InvalidWeightError
from dmca.storage.sources import (
    ArraySource,
    EntrySource,
    MatrixSource,
    count_stored_entries,
    has_partitions,
    is_dense,
)
from dmca.storage.tiling import MatrixTiler, estimate_tiling_bytes
from dmca.storage.values import AmbiguousValuesError, NegativeValueError, ValueRule
from dmca.storage.zarr_format import MatrixUrls, open_store, write_store_metadata

MAX_SPARSE_DENSITY = 0.1  # below this, a numpy array is faster as a sparse matrix
_MAX_CONVERTED_ENTRIES = 2**23
_SMALL_STORE_BYTES = 200 * MB
_DEGREE_BYTES_PER_NODE = 16  # for each matrix: float64 by block, and concatenated
_NAME_COPIES = 4  # of the names of a store in memory, including those of a model and its export


def build_store(
    names: Mapping[str, NodeNames],
    links: Mapping[DomainPair, MatrixSource],
    networks: Mapping[str, MatrixSource],
    *,
    target: Location | None = None,
    overwrite: bool = False,
    memory: MemorySize = None,
    scratch: Location | None = None,
    notes: Iterable[str] = (),
    test_statistics: Iterable[DomainPair] = (),
    block_sizes: dict[str, int] | None = None,
    value_rules: Mapping[DomainPair, ValueRule] | None = None,
    covariates: Mapping[str, tuple[np.ndarray, list[CovariateColumn]]] | None = None,
) -> Store:
    """Tile links and networks, and return them as a store.

    Parameters
    ----------
    names : mapping of str to NodeNames
        The node names by domain.
    links, networks : mapping to MatrixSource
        The links by pair of domains, and the networks by domain.
    target : path or URL, optional
        Where the store is written. By default it stays in memory if small, or goes to `scratch`.
    overwrite : bool
        Whether a store at `target` may be replaced.
    memory : int, str or None
        The memory budget of this process.
    scratch : path or URL, optional
        The parent directory of temporary files.
    notes, test_statistics : iterable
        The attributes of these names of the store.
    block_sizes : dict of str to int, optional
        Nodes per block by domain, to match the partition of another store.
    value_rules : mapping of (str, str) to ValueRule, optional
        What is known about each matrix's values. By default they are counts.
    covariates : mapping of str to (numpy.ndarray, list of CovariateColumn), optional
        By domain, a design matrix and its columns.

    Raises
    ------
    InputError
        If a matrix is empty, has the wrong shape, or has values that its rule does not admit.
    BudgetError
        If the memory budget or the free disk space is insufficient.
    """
    sources = dict(links) | {(domain, domain): source for domain, source in networks.items()}
    for pair, source in sources.items():
        _check_shape(source, pair, names)
    sources = {pair: _convert_if_sparse(source) for pair, source in sources.items()}
    if any(map(has_partitions, sources.values())) and not is_shared_with_workers(
        ScratchDirectory(scratch)
    ):
        sources = {pair: _drop_partitions(source) for pair, source in sources.items()}
    budget = resolve_memory_budget(memory)
    name_bytes = sum(each.resident_bytes for each in names.values())
    degree_bytes = _DEGREE_BYTES_PER_NODE * sum(sum(each.shape) for each in sources.values())
    # Without a cluster, the fit holds the degrees in this process even if the import does not.
    reserved_bytes = name_bytes + (degree_bytes if get_active_client() is None else 0)
    task_bytes = max(map(estimate_tiling_bytes, sources.values()))
    require_memory(budget, PROCESS_BYTES + task_bytes + reserved_bytes, "import these matrices")

    block_sizes = block_sizes or _choose_block_sizes(names, sources)
    test_links = tuple(pair for pair in test_statistics if pair in links)
    store = Store(dict(names), block_sizes, {}, list(notes), test_statistics=test_links)
    for domain, (design, columns) in (covariates or {}).items():
        store.covariates[domain], store.covariate_columns[domain] = design, columns
    rules = {pair: (value_rules or {}).get(pair, ValueRule("counts")) for pair in sources}
    add_matrices = partial(_add_matrices, store, sources, rules, budget - reserved_bytes, scratch)
    tile_bytes = sum(_estimate_tile_bytes(pair, source) for pair, source in sources.items())
    resident_bytes = tile_bytes + degree_bytes + _NAME_COPIES * name_bytes
    if target is None and _should_keep_in_memory(resident_bytes, sources.values(), budget):
        return add_matrices(None)
    directory = None
    if target is None:
        directory = ScratchDirectory(scratch)
        target = directory.allocate_url()
    require_disk_space(resolve_location(target), tile_bytes / 2, "hold the store")
    with write_container(target, "store", overwrite, durable=directory is None) as (url, content):
        content.update(write_store_metadata(url, add_matrices(url)))
    store = open_store(target)
    return store if directory is None else replace(store, path=None, scratch=directory)


def _add_matrices(
    store: Store,
    sources: dict[DomainPair, MatrixSource],
    rules: dict[DomainPair, ValueRule],
    budget: int,
    scratch: Location | None,
    generation_url: str | None,
) -> Store:
    """Return `store` with each source tiled, in memory or under `generation_url`."""
    matrices = {}
    with LocalScheduler(shares_memory=True) as scheduler:
        for index, (pair, source) in enumerate(sources.items()):
            create_scratch = ScratchDirectory if has_partitions(source) else create_local_scratch
            directory = create_scratch(scratch)
            if isinstance(source, EntrySource):
                sort_bytes = ENTRY_DTYPE.itemsize * source.n_entries * _count_copies(pair, source)
                require_disk_space(directory.url, sort_bytes, f"sort {source.display_name}")
            urls = None if generation_url is None else MatrixUrls(generation_url, index)
            tiler = MatrixTiler(
                pair, source, store.block_sizes, urls, budget, directory, scheduler, rules[pair]
            )
            try:
                matrices[pair] = tiler.build_matrix()
            except (InvalidWeightError, AmbiguousValuesError) as error:
                names = [store.names[domain] for domain in pair]
                raise InputError(
                    f"{source.display_name} {_describe_error(error, source, names)}"
                ) from None
    release_freed_memory()
    notes = [*store.notes, *filter(None, map(_describe_values, matrices.values()))]
    return replace(store, matrices=matrices, notes=notes)


def _describe_values(matrix: TiledMatrix) -> str | None:
    """Return a note if the matrix is other than a complete one of counts."""
    if matrix.values == "counts" and not matrix.has_missing:
        return None
    kind = "real values" if matrix.values == "real" else "counts"
    clauses = [f"{matrix.display_name}: read as {kind} (values={matrix.values})"]
    present_counts = [np.count_nonzero(counts) for counts in matrix.observed_counts.values()]
    for (domain, counts), count in zip(matrix.observed_counts.items(), present_counts, strict=True):
        if count < len(counts):
            clauses.append(f"{len(counts) - count:,} nodes of {domain} are absent")
    for counts in list(matrix.observed_counts.values())[:1]:
        if gap_count := int(np.prod(present_counts, dtype=float) - counts.sum()):
            clauses.append(f"{gap_count:,} missing cells are unobserved")
    return f"{'; '.join(clauses)}."


def _check_shape(source: MatrixSource, pair: DomainPair, names: Mapping[str, NodeNames]) -> None:
    expected = tuple(len(names[domain]) for domain in pair)
    if tuple(source.shape) != expected:
        raise InputError(
            f"{source.display_name} has the shape {tuple(source.shape)}, but {pair[0]} and "
            f"{pair[1]} have {expected[0]} and {expected[1]} nodes. Give each domain the same "
            "nodes everywhere."
        )
    if not all(expected):
        raise InputError(f"{source.display_name} is empty: its shape is {expected}. Check it.")


def _describe_error(error: Exception, source: MatrixSource, names: list[NodeNames]) -> str:
    """Return the message that follows the matrix's name."""
    if isinstance(error, NegativeValueError):
        explanation, (value, row, column) = error.args
    elif isinstance(error, InvalidWeightError):
        row, column, value = error.args
        explanation = f"and weights must be finite. Replace it, or set missing={value}."
        if np.isnan(value):
            explanation = (
                "and a sparse matrix has no missing cells. Give it as a dense table if the value "
                "was not measured, or set missing=zero if it means no edge."
            )
    else:
        return str(error)
    row_name, column_name = names[0].take_names([row])[0], names[1].take_names([column])[0]
    position = "" if isinstance(source, EntrySource) else f" (row {row}, column {column})"
    nodes = f"{row_name!r} and {column_name!r}{position}"
    return f"has the weight {value:g} between {nodes}, {explanation}"


def _convert_if_sparse(source: MatrixSource) -> MatrixSource:
    """Convert a numpy array with few non-zero values and no missing ones to CSR."""
    if isinstance(source, ArraySource) and type(array := source.array) is np.ndarray:
        is_supported = array.dtype.kind in "biuf" and array.dtype != np.float16
        limit = min(MAX_SPARSE_DENSITY * array.size, _MAX_CONVERTED_ENTRIES)
        if is_supported and np.count_nonzero(array) < limit and not np.isnan(array.min()):
            return replace(source, array=sparse.csr_array(array))
    return source


def _drop_partitions(source: MatrixSource) -> MatrixSource:
    """Return a source that this process reads."""
    return replace(source, partitions=()) if isinstance(source, EntrySource) else source


def _count_copies(pair: DomainPair, source: MatrixSource) -> int:
    """Return how often an entry may be stored. A network's source may have one direction only."""
    if pair[0] == pair[1] and not is_dense(source):
        return 2
    return len(choose_major_axes(pair, source.shape))


def _estimate_tile_bytes(pair: DomainPair, source: MatrixSource) -> int:
    entry_bytes = 4 if is_dense(source) else 8  # float32, with two uint16 offsets if sparse
    return entry_bytes * count_stored_entries(source) * _count_copies(pair, source)


def _choose_block_sizes(
    names: Mapping[str, NodeNames], sources: dict[DomainPair, MatrixSource]
) -> dict[str, int]:
    entry_counts = dict.fromkeys(names, 0.0)
    for pair, source in sources.items():
        relative_cost = 1 / DENSE_CELLS_PER_ENTRY if is_dense(source) else 1
        for axis in choose_major_axes(pair, source.shape):
            entry_counts[pair[axis]] += relative_cost * count_stored_entries(source)
    return {domain: choose_block_size(len(names[domain]), entry_counts[domain]) for domain in names}


def _should_keep_in_memory(byte_count: int, sources: Collection[MatrixSource], budget: int) -> bool:
    """A large store stays in memory only if its sources are there: a fit's budget may be lower."""
    if any(map(has_partitions, sources)):  # workers tile them
        return False
    are_in_memory = all(
        isinstance(source, ArraySource)
        and (type(source.array) is np.ndarray or sparse.issparse(source.array))
        for source in sources
    )
    is_within_budget = byte_count <= (budget - PROCESS_BYTES) / 4
    return is_within_budget and (are_in_memory or byte_count <= _SMALL_STORE_BYTES)
