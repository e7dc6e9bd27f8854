"""Reader selection for any input, and orientation of the resulting matrix."""

import os
from dataclasses import replace
from typing import Any

from scipy import sparse

from dmca._types import DomainPair, Location
from dmca.errors import InputError
from dmca.io import columnar, table_inputs
from dmca.io.dense import read_dense
from dmca.io.edge_records import convert_edge_records
from dmca.io.file import File
from dmca.io.matrices import EdgeList, NamedMatrix, strip_version_suffixes
from dmca.io.matrix_inputs import read_matrix_input
from dmca.io.opening import expand_glob, is_directory
from dmca.io.table import TableSource
from dmca.io.value_options import apply_value_options
from dmca.resources.scratch import ScratchDirectory, create_local_scratch
from dmca.storage.matrix import format_matrix_name
from dmca.storage.sources import EntrySource
from dmca.storage.values import ValueRule


def read_matrix(
    matrix: Any, domains: DomainPair, scratch: ScratchDirectory
) -> NamedMatrix | EdgeList:
    """Read a link or network from any input, with the first of `domains` as its rows."""
    files, label = _expand_sources(matrix), format_matrix_name(domains)
    result = _read_files(files, domains, label, scratch)
    missing = files[0].missing
    declared = (file.values or ("counts" if file.signs else None) for file in files)
    # In networks, test statistics and tables that are read with missing=zero, 0 means no edge.
    has_edges = domains[0] == domains[1] or result.has_test_statistics or missing == "zero"
    rule = ValueRule(
        next(filter(None, declared), None), result.rule.is_table and not has_edges, missing
    )
    return replace(result, rule=rule)


def _read_files(
    files: list[File], domains: DomainPair, label: str, scratch: ScratchDirectory
) -> NamedMatrix | EdgeList:
    if len(files) > 1:
        return table_inputs.read_edge_lists(files, domains, label, scratch)
    file = convert_edge_records(files[0], label)
    if stored := _read_non_table(file, domains, label, scratch):
        return _orient_matrix(apply_value_options(stored[0], file), stored[1], file)
    result = table_inputs.read_table_input(file, domains, label, scratch)
    return result if isinstance(result, EdgeList) else _orient_matrix(*result, file)


def read_table(
    table: Any, scratch: ScratchDirectory | Location | None = None, label: str = "the table"
) -> NamedMatrix:
    """Read a matrix of any numbers as it is stored, with sliceable rows and NaN where missing."""
    scratch = scratch if isinstance(scratch, ScratchDirectory) else create_local_scratch(scratch)
    file, domains = replace(get_single_file(table), format="table"), ("row", "column")
    if result := _read_non_table(file, domains, label, scratch):
        matrix = result[0]
    else:
        preview = table_inputs.open_preview(file, domains, label, scratch)
        matrix = read_dense(preview, scratch, are_weights=False)
    matrix = _orient_matrix(matrix, False, file)
    if isinstance(matrix.array, EntrySource):
        parts = (
            sparse.coo_array((values, (rows, columns)), matrix.shape).tocsr()
            for rows, columns, values in matrix.array.batches
        )
        return replace(matrix, array=sum(parts, sparse.csr_array(matrix.shape)))
    return replace(matrix, array=matrix.array.tocsr()) if sparse.issparse(matrix.array) else matrix


def open_table(table: Any, label: str = "the table") -> TableSource:
    """Open a path, a `File` or a DataFrame as Arrow batches. `label` names a DataFrame."""
    return table_inputs.open_source(get_single_file(table), label, ScratchDirectory())


def get_single_file(table: Any) -> File:
    """Return `table` as a `File`, and refuse a list or pattern of several."""
    first, *others = _expand_sources(table)
    if others:
        raise InputError(
            f"{first.source} is one of {len(others) + 1} files. Give a table as one file."
        )
    return first


def _expand_sources(matrix: Any) -> list[File]:
    """One `File` for each object, parquet dataset or other path, with patterns expanded."""
    file = matrix if isinstance(matrix, File) else File(matrix)
    source = file.source
    is_list = isinstance(source, list | tuple) and len(source) > 0
    if is_list and all(isinstance(part, str | os.PathLike | File) for part in source):
        if not any(isinstance(part, File) for part in source) and (
            dataset := columnar.combine_partitions(list(map(os.fspath, source)))
        ):
            return [replace(file, source=dataset)]
        parts = [part if isinstance(part, File) else replace(file, source=part) for part in source]
        return [expanded for part in parts for expanded in _expand_sources(part)]
    if not isinstance(source, str | os.PathLike):
        return [file]
    paths = expand_glob(source)
    if dataset := columnar.combine_partitions(paths):
        return [replace(file, source=dataset)]
    datasets = (is_directory(path) and columnar.find_parquet_dataset(path) for path in paths)
    return [
        replace(file, source=dataset or path) for path, dataset in zip(paths, datasets, strict=True)
    ]


def _read_non_table(
    file: File, domains: DomainPair, label: str, scratch: ScratchDirectory
) -> tuple[NamedMatrix, bool] | None:
    if table_inputs.is_table_object(file.source):
        return None
    return read_matrix_input(file, domains, label, scratch)


def _orient_matrix(matrix: NamedMatrix, is_swapped: bool, file: File) -> NamedMatrix:
    """Apply `transpose=`, whose default is `is_swapped`, and `versions=`."""
    if is_swapped if file.transpose is None else file.transpose:
        matrix = replace(matrix.transpose(), note=f"{matrix.note}; transposed".lstrip("; "))
    if file.versions:
        rows, columns = (
            None if names is None else strip_version_suffixes(names) for names in matrix.axes
        )
        matrix = replace(matrix, row_names=rows, column_names=columns)
    return matrix
