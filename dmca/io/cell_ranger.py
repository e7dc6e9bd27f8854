"""Cell Ranger (10x Genomics) matrices, as Matrix Market files or HDF5, read as cells x features."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca._types import DomainPair
from dmca.errors import InputError
from dmca.io.features import match_values, select_features
from dmca.io.file import File
from dmca.io.hierarchical import iterate_sparse_group
from dmca.io.matrices import NamedMatrix, convert_to_names
from dmca.io.matrix_market import read_matrix_market
from dmca.io.opening import get_base_name, get_filesystem, open_text
from dmca.io.text import read_numbered_lines
from dmca.storage.sources import EntryBatch, EntrySource


class CellRangerFiles(NamedTuple):
    matrix: str
    barcodes: str
    features: str


def find_cell_ranger_files(path: str) -> CellRangerFiles | None:
    """Return the three files in the directory `path`, or beside the file `*matrix.mtx`."""
    filesystem, inner_path = get_filesystem(path)
    directory, prefix = path.rstrip("/"), ""
    if not filesystem.isdir(inner_path):
        name = get_base_name(path)
        if not name.lower().endswith("matrix.mtx") or not filesystem.exists(inner_path):
            return None
        directory, prefix = path.rpartition("/")[0] or ".", name[: -len("matrix.mtx")]
        inner_path = get_filesystem(directory)[1]
    try:
        entries = sorted(filesystem.ls(inner_path, detail=False))
    except OSError:  # a web server need not list directories
        return None
    paths = {
        get_base_name(entry).lower(): f"{directory}/{entry.rsplit('/', 1)[-1]}" for entry in entries
    }
    matrix, barcodes, features, genes = (
        paths.get(f"{prefix}{name}".lower())
        for name in ("matrix.mtx", "barcodes.tsv", "features.tsv", "genes.tsv")
    )
    features = features or genes
    return CellRangerFiles(matrix, barcodes, features) if matrix and barcodes and features else None


def read_cell_ranger_files(files: CellRangerFiles, file: File, domains: DomainPair) -> NamedMatrix:
    """Read the matrix, which is stored as features x cells, with its barcodes and feature ids."""
    matrix = read_matrix_market(files.matrix).transpose()
    barcodes, features = _read_fields(files.barcodes), _read_fields(files.features)
    if matrix.shape != (len(barcodes), len(features)):
        raise InputError(
            f"{files.matrix} has {matrix.shape[1]:,} genes and {matrix.shape[0]:,} cells, but "
            f"beside it are {len(features):,} features and {len(barcodes):,} barcodes. Use the "
            "files of one run."
        )
    ids = [fields[0] for fields in features]
    types = [fields[2] if len(fields) > 2 else "" for fields in features]
    # These files record the genome only in a mixed-species run, as a prefix such as "mm10_".
    genomes = [name.partition("_")[0] if "_" in name else "" for name in ids]
    matrix = replace(
        matrix,
        display_name=file.source,
        row_names=convert_to_names([fields[0] for fields in barcodes], files.barcodes),
        column_names=convert_to_names(ids, files.features),
        note=_format_note(matrix.shape),
    )
    return select_features(matrix, types, genomes if file.genome else None, file, domains)


def _read_fields(path: str) -> list[list[str]]:
    with open_text(path) as stream:
        lines = (line for _, line in read_numbered_lines(stream, path) if line.strip())
        return [[field.strip() for field in line.split("\t")[:3]] for line in lines]


def read_cell_ranger_hdf5(root: Any, file: File, domains: DomainPair) -> NamedMatrix:
    """Read the open HDF5 file `root`.

    Cell Ranger 3 and later write one group, "matrix". Earlier versions write one per genome.
    """
    path = file.source
    keys = [key for key in root if f"{key}/barcodes" in root]
    if not keys:
        raise ValueError(f"it holds {sorted(root)[:9]}")
    if "features" in root[keys[0]]:
        features = root[keys[0]]["features"]
        types, genomes = (
            _decode_strings(features[name]) if name in features else None
            for name in ("feature_type", "genome")
        )
        return select_features(_read_groups(root, keys[:1], path), types, genomes, file, domains)
    if file.genome is not None:
        keys = match_values("genome", file.genome, keys, path)
    elif len(keys) > 1:
        raise InputError(f"{path} has the genomes {keys}. Select one with genome=, or genome=all.")
    matrix = _read_groups(root, keys, path)
    matrix = replace(matrix, note=f"{matrix.note}; genome={','.join(keys)}")
    return select_features(matrix, None, None, replace(file, genome=None), domains)


def _read_groups(root: Any, keys: list[str], path: str) -> NamedMatrix:
    """Concatenate the features of the groups `keys`, over the union of their barcodes."""
    groups = [root[key] for key in keys]
    barcodes = [convert_to_names(_decode_strings(group["barcodes"]), path) for group in groups]
    ids = [
        convert_to_names(
            _decode_strings(group["features/id" if "features" in group else "genes"]), path
        )
        for group in groups
    ]
    cells = barcodes[0] if len(keys) == 1 else pc.unique(pa.concat_arrays(barcodes))

    def iterate_entries() -> Iterator[EntryBatch]:
        offset = 0
        for key, group_barcodes, group_ids in zip(keys, barcodes, ids, strict=True):
            cell_indices = pc.index_in(group_barcodes, cells).to_numpy()
            group_shape = len(group_barcodes), len(group_ids)
            for rows, columns, values in iterate_sparse_group(path, key, group_shape, True):
                yield EntryBatch(cell_indices[rows], columns + offset, values)
            offset += len(group_ids)

    shape = len(cells), sum(map(len, ids))
    source = EntrySource(
        path, shape, sum(len(group["data"]) for group in groups), iterate_entries()
    )
    return NamedMatrix(path, source, cells, pa.concat_arrays(ids), _format_note(shape))


def _decode_strings(dataset: Any) -> list[str]:
    return np.char.decode(dataset[:].astype(bytes)).tolist()


def _format_note(shape: tuple[int, int]) -> str:
    return f"a 10x matrix of {shape[0]:,} cells (by barcode) and {shape[1]:,} features (by id)"
