"""Inputs that define their own domains: MuData and graphs, as objects or as files."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

from dmca._types import DomainPair
from dmca.errors import InputError
from dmca.io import anndata as annotated
from dmca.io import graphs
from dmca.io.arrays import is_instance_of
from dmca.io.file import File
from dmca.io.hierarchical import open_root
from dmca.io.matrix_inputs import detect_format, load_graph
from dmca.io.opening import get_filesystem


class ContainerInputs(NamedTuple):
    """The arguments of `MultiNetwork` that a container stands for."""

    links: dict[DomainPair, Any]
    networks: dict[str, Any]
    names: dict[str, Any]


def split_container(source: Any) -> ContainerInputs | None:
    """Return the matrices of a MuData or a graph, or None for any other `source`.

    A MuData has one link per modality, between "cell" and a domain named after the modality. A
    graph is a network of "node", or a link of "row" and "column" if it is marked as bipartite.
    `source` is the object, its path, or a `File` of either.
    """
    file = source if isinstance(source, File) else File(source)
    if isinstance(file.source, str | os.PathLike):
        return _split_path(replace(file, source=os.fspath(file.source)))
    if is_instance_of(file.source, "mudata", "MuData"):
        mdata = file.source
        shares_variables = mdata.axis == 1
        modalities = {name: replace(file, source=adata) for name, adata in mdata.mod.items()}
        index = mdata.var_names if shares_variables else mdata.obs_names
        return _link_modalities(modalities, shares_variables, index)
    if graphs.is_graph(file.source):
        return _wrap_graph(graphs.convert_graph(file.source, file.weight, "the graph"), file)
    return None


def _split_path(file: File) -> ContainerInputs | None:
    path = file.source
    filesystem, inner_path = get_filesystem(path)
    format_name = detect_format(path) if filesystem.exists(inner_path) else None
    if graph := load_graph(file, format_name):
        return _wrap_graph(graph, replace(file, encoding=None))
    if format_name not in ("zarr", "HDF5"):
        return None
    with open_root(path) as root:
        if hasattr(root, "shape") or "mod" not in root:
            return None
        shares_variables = root.attrs.get("axis") == 1
        index = annotated.read_index(root["var" if shares_variables else "obs"], path)
        modalities = dict.fromkeys(annotated.list_modalities(root), file)
    return _link_modalities(modalities, shares_variables, index)


def _wrap_graph(graph: graphs.Graph, file: File) -> ContainerInputs:
    file = replace(file, source=graph)
    if graphs.find_bipartition(graph) is None:
        return ContainerInputs({}, {"node": file}, {})
    return ContainerInputs({("row", "column"): file}, {}, {})


def _link_modalities(
    modalities: dict[str, File], shares_variables: bool, shared_index: Any
) -> ContainerInputs:
    """Link each modality to the shared axis, whose nodes keep the order of `shared_index`."""
    domains = [annotated.get_modality_domain(name) for name in modalities]
    if not domains or len(set(domains)) < len(domains):
        raise InputError(
            f"The MuData has the modalities {list(modalities)}. It needs at least one, and their "
            "names must differ in more than punctuation."
        )
    shared = "feature" if shares_variables else "cell"
    while shared in map(str.lower, domains):
        shared = f"shared_{shared}"
    links = {
        (domain, shared) if shares_variables else (shared, domain): replace(file, transpose=False)
        for domain, file in zip(domains, modalities.values(), strict=True)
    }
    return ContainerInputs(links, {}, {shared: shared_index})
