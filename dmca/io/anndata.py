"""AnnData and MuData, as objects or as HDF5 or zarr files, read as observations x variables."""

import re
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dmca._types import DomainPair
from dmca.errors import InputError
from dmca.io.arrays import is_instance_of, read_array
from dmca.io.features import select_features
from dmca.io.file import File
from dmca.io.hierarchical import iterate_sparse_group
from dmca.io.matrices import NamedMatrix, convert_to_names
from dmca.resources.extras import import_extra
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.sources import EntrySource

# The axes of each mapping's matrices. If a name is in several mappings, the last one counts.
_MAPPING_AXES = {"varp": ("var", "var"), "obsp": ("obs", "obs"), "layers": ("obs", "var")}
# The columns of `var` in which scanpy and muon record 10x feature types and genomes.
_FEATURE_COLUMNS = "feature_types", "genome"


def read_anndata(
    file: File, domains: DomainPair, display_name: str, scratch: ScratchDirectory
) -> NamedMatrix:
    """Read the AnnData `file.source`, or the modality of a MuData that `domains` name.

    A backed matrix is streamed from its file, and its names are those of the object.
    """
    adata = file.source
    while is_instance_of(adata, "mudata"):
        adata = adata.mod[_select_modality(adata.mod, domains, display_name)]
    if adata.isbacked and adata.is_view:
        adata = adata.to_memory()
    frames = {"obs": adata.obs, "var": adata.var}
    arrays = {
        name: (getattr(adata, mapping), axes)
        for mapping, axes in _MAPPING_AXES.items()
        for name in getattr(adata, mapping)
        if name is not None
    }
    if adata.raw is not None:
        frames["raw/var"] = adata.raw.var
    if file.layer in arrays:
        mapping, axes = arrays[file.layer]
        array = mapping[file.layer]
    elif file.layer == "raw" and adata.raw is not None:
        array, axes = adata.raw.X, ("obs", "raw/var")
    elif file.layer is not None or (array := adata.X) is None:
        layers = [*arrays, *["raw"] * (adata.raw is not None)]
        raise _create_layer_error(display_name, file.layer, layers)
    else:
        axes = "obs", "var"
    row_names, column_names = (convert_to_names(frames[axis].index, display_name) for axis in axes)
    matrix = replace(
        read_array(array, display_name, scratch),
        row_names=row_names,
        column_names=column_names,
        note=f"AnnData, {file.layer or 'X'}",
    )
    columns = {name: frames[axes[1]][name] for name in _FEATURE_COLUMNS if name in frames[axes[1]]}
    return _select_variables(matrix, axes, columns, file, domains)


def read_anndata_group(
    root: Any, file: File, domains: DomainPair, scratch: ScratchDirectory
) -> NamedMatrix:
    """Read the open AnnData file `root`, or the modality of a MuData file that `domains` name."""
    path, group = file.source, root
    if "mod" in root:
        group = root["mod"][_select_modality(list_modalities(root), domains, path)]
    key, axes = _find_layer(group, path, file.layer)
    row_names, column_names = (
        convert_to_names(read_index(group[axis], path), path) for axis in axes
    )
    node, shape = group[key], (len(row_names), len(column_names))
    key = node.name.lstrip("/")
    if tuple(getattr(node, "shape", None) or node.attrs["shape"]) != shape:
        raise ValueError(f"{key} does not have the shape {shape} of its names")
    if 0 in shape:
        raise InputError(f"{path} is empty: its shape is {shape}.")
    if hasattr(node, "shape"):
        matrix = read_array(node, path, scratch)
    else:
        entries = iterate_sparse_group(
            path, key, shape, node.attrs["encoding-type"] == "csr_matrix"
        )
        matrix = NamedMatrix(path, EntrySource(path, shape, node["data"].shape[0], entries))
    note = f"AnnData, {key}, {shape[0]:,} x {shape[1]:,}"
    matrix = replace(matrix, row_names=row_names, column_names=column_names, note=note)
    frame = group[axes[1]]
    columns = {name: _read_element(frame[name], path) for name in _FEATURE_COLUMNS if name in frame}
    return _select_variables(matrix, axes, columns, file, domains)


def list_modalities(root: Any) -> list[str]:
    """Return the modalities of the open MuData file `root`, in the order of the object."""
    order = [str(name) for name in root["mod"].attrs.get("mod-order", [])]
    return order if sorted(order) == sorted(root["mod"]) else sorted(root["mod"])


def get_modality_domain(modality: str) -> str:
    """Return the domain name of `modality`, with underscores for characters it cannot have."""
    return re.sub(r"[^\w -]|^[ -]|[ -]$", "_", modality)


def read_index(frame: Any, path: str) -> Any:
    """Return the index of a stored `obs` or `var` group."""
    return _read_element(frame[frame.attrs["_index"]], path)


def _read_element(node: Any, path: str) -> Any:
    return import_extra("anndata.io", "anndata", path).read_elem(node)


def _select_modality(modalities: Iterable[str], domains: Container[str], display_name: str) -> str:
    names = list(modalities)
    matches = [name for name in names if get_modality_domain(name) in domains]
    if len(matches) != 1:
        example = names[0] if names else "rna"
        raise InputError(
            f"{display_name} is a MuData with the modalities {names}, and a matrix is one of them. "
            f'Give mdata["{example}"], or name one domain after the modality (--link cell '
            f"{example} FILE). For one link per modality, give the MuData itself to fit."
        )
    return matches[0]


def _find_layer(group: Any, path: str, layer: str | None) -> tuple[str, tuple[str, str]]:
    """Return the key of the matrix `layer` in `group`, and the keys of its two axes."""
    layers: dict[str | None, tuple[str, tuple[str, str]]] = {}
    if "X" in group:
        layers[None] = "X", ("obs", "var")
    if "raw/X" in group:
        layers["raw"] = "raw/X", ("obs", "raw/var")
    for mapping, axes in _MAPPING_AXES.items():
        if mapping in group:
            layers |= {name: (f"{mapping}/{name}", axes) for name in group[mapping]}
    if layer not in layers:
        raise _create_layer_error(path, layer, filter(None, layers))
    return layers[layer]


def _create_layer_error(display_name: str, layer: str | None, layers: Iterable[str]) -> InputError:
    return InputError(
        f"{display_name} has no {layer or 'X'}. With layer=, choose from {sorted(layers)}."
    )


def _select_variables(
    matrix: NamedMatrix,
    axes: tuple[str, str],
    columns: dict[str, Any],
    file: File,
    domains: DomainPair,
) -> NamedMatrix:
    """Apply `feature_type` and `genome`, given the annotation `columns` of the second axis."""
    if axes[0] == axes[1]:
        file.reject_options(
            ["feature_type", "genome"], matrix.display_name, f"a graph of {axes[0]}"
        )
        return matrix
    types, genomes = (
        convert_to_names(np.asarray(columns[name], object), matrix.display_name)
        .fill_null("")
        .to_pylist()
        if name in columns
        else None
        for name in _FEATURE_COLUMNS
    )
    return select_features(matrix, types, genomes, file, domains)
