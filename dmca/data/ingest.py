"""Import of matrices and files into a store."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from scipy import sparse

from dmca._types import DomainPair, Location, MemorySize, NamedPair
from dmca.data.distributed_index import open_worker_pool
from dmca.data.indexing import index_nodes, should_use_workers
from dmca.data.run_merge import WorkerPool
from dmca.errors import InputError
from dmca.io.containers import split_container
from dmca.io.dispatch import read_matrix
from dmca.io.file import append_option_usage
from dmca.io.matrices import EdgeList, NamedMatrix, convert_to_names
from dmca.resources.memory import resolve_memory_budget
from dmca.resources.progress import track_step
from dmca.resources.scheduler import get_active_client
from dmca.resources.scratch import ScratchDirectory, create_local_scratch
from dmca.storage.array_file import is_shared_with_workers
from dmca.storage.build import build_store
from dmca.storage.container import check_target
from dmca.storage.matrix import Store
from dmca.storage.names import NodeNames

MAX_DOMAINS = 64
MAX_NAMED_NETWORKS = 32  # of one domain; a fit compares every pair
# A domain name becomes part of file names, and of arguments such as `-k paper=7`.
_DOMAIN_NAME = re.compile(r"\w([\w -]{0,48}\w)?")
# A query may hold the signature of a URL, and notes are saved with the store.
_URL_QUERY = re.compile(r"(://[^\s?]+)\?\S*[^\s:]")


@append_option_usage()
def import_store(
    links: Any,
    networks: Any,
    names: Any,
    *,
    covariates: Any,
    target: Location | None,
    overwrite: bool,
    memory: MemorySize,
    scratch: Location | None,
) -> Store:
    """Read the inputs, align their nodes by name and build a store.

    The parameters are those of `MultiNetwork`; `target` is its `store`.
    """
    networks, names = _check_mapping(networks, "networks"), _check_mapping(names, "names")
    if container := split_container(links):
        if repeated := container.networks.keys() & networks.keys():
            raise InputError(f"networks= repeats the graph's network of {min(repeated)!r}.")
        links = container.links
        networks, names = {**container.networks, **networks}, {**container.names, **names}
    inputs = _merge_inputs(_check_mapping(links, "links"), networks)
    domains = {domain for pair in inputs for domain in pair}
    node_names = _convert_names(names, domains)
    covariate_tables = _open_covariates(_check_mapping(covariates, "covariates"), domains)
    budget, scratch_directory = resolve_memory_budget(memory), create_local_scratch(scratch)
    if target is not None:
        check_target(target, "store", overwrite)
    matrices = {pair: read_matrix(value, pair, scratch_directory) for pair, value in inputs.items()}
    shared_scratch = ScratchDirectory(scratch)  # may be a URL; it must outlive `build_store`
    with track_step("reading"), _open_pool_if_needed(matrices.values(), shared_scratch) as pool:
        indexed = index_nodes(matrices, node_names, budget, scratch_directory, pool=pool)
    designs = _build_designs(covariate_tables, indexed.names, budget)
    notes = [*indexed.notes, *(design.note for design in designs.values())]
    store = build_store(
        indexed.names,
        indexed.sources,
        {},
        target=target,
        overwrite=overwrite,
        memory=memory,
        scratch=scratch,
        notes=[_URL_QUERY.sub(r"\1", note) for note in notes],
        test_statistics=[
            (p, q) for (p, q), each in matrices.items() if p != q and each.has_test_statistics
        ],
        value_rules={pair: matrix.rule for pair, matrix in matrices.items()},
        covariates={p: (design.matrix, design.columns) for p, design in designs.items()},
    )
    if store.url is None:  # names that workers have merged must not depend on `shared_scratch`
        for domain, each in store.names.items():
            store.names[domain] = each.load_into_memory() if each.source_path else each
    return store


def _open_covariates(covariates: Mapping[Any, Any], domains: set[str]) -> dict[str, Any]:
    """Open the tables first, so that a wrong path or domain is reported before a long import."""
    if not covariates:
        return {}
    from dmca.data.covariates import open_covariates  # it imports pandas

    for domain in covariates.keys() - domains:
        raise InputError(
            f"There are covariates of {domain!r}, but the domains are {sorted(domains)}."
        )
    return {domain: open_covariates(source, domain) for domain, source in covariates.items()}


def _build_designs(
    tables: dict[str, Any], names: Mapping[str, NodeNames], budget: int
) -> dict[str, Any]:
    if not tables:
        return {}
    from dmca.data.covariates import build_design

    return {p: build_design(table, p, names[p], budget) for p, table in tables.items()}


def _open_pool_if_needed(
    matrices: Iterable[NamedMatrix | EdgeList], scratch: ScratchDirectory
) -> AbstractContextManager[WorkerPool | None]:
    """Open the active cluster if it has edge lists to read and can access `scratch`."""
    has_work = get_active_client() is not None and any(map(should_use_workers, matrices))
    if has_work and is_shared_with_workers(scratch):
        return open_worker_pool(scratch)
    return nullcontext()


def _check_mapping(value: Any, argument: str) -> Mapping[Any, Any]:
    """Return `value`, or an empty mapping for None."""
    if value is None or isinstance(value, Mapping):
        return value or {}
    example = '{("paper", "word"): matrix}' if argument == "links" else '{"paper": ...}'
    raise InputError(f"{argument}= is a {type(value).__name__}. Give a dict such as {example}.")


def _merge_inputs(links: Mapping[Any, Any], networks: Mapping[Any, Any]) -> dict[DomainPair, Any]:
    """Validate the keys and return all inputs by pair of domains; a network's key is (p, p)."""
    for pair in links:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise InputError(f'A link is keyed by two domains, as ("paper", "word"), not {pair!r}.')
        if pair[0] == pair[1]:
            raise InputError(
                f"The link {pair[0]}-{pair[1]} joins a domain to itself. Give it as a network "
                f"(--network {pair[0]} FILE, or networks= in Python)."
            )
        if pair[::-1] in links:
            raise InputError(
                f"There are two links between {pair[0]} and {pair[1]}. A link has no direction: "
                "give one of them, or their sum."
            )
    inputs = dict(links)
    for domain, value in networks.items():
        inputs |= _key_networks(domain, value)
    if not inputs:
        raise InputError("There is nothing to cluster. Give at least one link or network.")
    _check_domains(dict.fromkeys(domain for pair in inputs for domain in pair))
    return inputs


def _key_networks(domain: str, value: Any) -> dict[DomainPair, Any]:
    """Return the one network of a domain, or each of a dict of named networks, by its key."""
    if not isinstance(value, Mapping) or sparse.issparse(value):  # a DOK matrix is a dict
        return {(domain, domain): value}
    if not 0 < len(value) <= MAX_NAMED_NETWORKS:
        raise InputError(
            f"{domain} has {len(value):,} named networks. Give 1 to {MAX_NAMED_NETWORKS}, as in "
            f'networks={{"{domain}": {{"ppi": matrix}}}}.'
        )
    for name in value:
        if not isinstance(name, str) or not _DOMAIN_NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a network of {domain}. Use up to 50 letters, digits and "
                "underscores, with hyphens or spaces between them."
            )
    return {NamedPair((domain, domain), name): matrix for name, matrix in value.items()}


def _check_domains(domains: Iterable[Any]) -> None:
    by_lower_case: dict[str, str] = {}
    for domain in domains:
        if not isinstance(domain, str) or not _DOMAIN_NAME.fullmatch(domain):
            raise InputError(
                f"{domain!r} cannot name a domain, as it becomes part of file names. Use up to 50 "
                "letters, digits and underscores, with hyphens or spaces between them."
            )
        if (previous := by_lower_case.setdefault(domain.casefold(), domain)) != domain:
            raise InputError(
                f"The domains {previous!r} and {domain!r} differ only in letter case. "
                "Spell them alike if they are one, and rename one if they are two."
            )
    if len(by_lower_case) > MAX_DOMAINS:
        raise InputError(f"There are {len(by_lower_case)} domains. The limit is {MAX_DOMAINS}.")


def _convert_names(names: Mapping[Any, Any], domains: set[str]) -> dict[str, Any]:
    """Validate the argument `names` and return its sequences as Arrow string arrays."""
    for domain, values in names.items():
        if domain not in domains:
            raise InputError(f"names= has {domain!r}, but the domains are {sorted(domains)}.")
        is_sequence = hasattr(values, "__len__") and not isinstance(values, str | set | Mapping)
        if not is_sequence or getattr(values, "ndim", 1) != 1:
            raise InputError(
                f"names[{domain!r}] is a {type(values).__name__}. Give a list, with a name for "
                "each node in the order of the matrices."
            )
    return {
        domain: convert_to_names(values, f"names[{domain!r}]") for domain, values in names.items()
    }
