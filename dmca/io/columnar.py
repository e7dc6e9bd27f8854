"""Table sources over typed Arrow columns: parquet files and datasets, and Arrow tables."""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dmca.errors import InputError
from dmca.io.matrices import BATCH_SIZE
from dmca.io.opening import get_filesystem, get_suffix, open_binary, translate_parse_errors
from dmca.io.table import (
    PREVIEW_ROWS,
    Batch,
    ColumnReader,
    PartitionReader,
    TablePartitions,
    TableSource,
    merge_column_levels,
)
from dmca.resources.filesystem import is_local

PARQUET_SUFFIXES = ("parquet", "pq", "parq")
_PREVIEW_CELLS = 2**15
_MIN_PREVIEW_ROWS = 13
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

# Takes field names and a maximum row count.
type RecordBatchReader = Callable[[list[str], int], Iterable[pa.RecordBatch]]
type _ParquetPart = tuple[str, dict[str, str | None]]  # a path, and its partition columns


@dataclass(frozen=True)
class ParquetDataset:
    """Parquet files that form one table. Directories called key=value add a column each."""

    display_name: str
    paths: list[str]
    partitions: list[dict[str, str | None]]  # for each path


def count_preview_rows(column_count: int) -> int:
    """Return the number of rows in the preview of a typed table."""
    return min(max(_PREVIEW_CELLS // max(column_count, 1), _MIN_PREVIEW_ROWS), PREVIEW_ROWS)


def make_typed_source(
    label: str, kind: str, names: list[str], read_columns: ColumnReader, index_count: int
) -> TableSource:
    """Return the source of the columns `names`, whose first `index_count` are row labels."""
    row_count, rows, types = count_preview_rows(len(names)), [names], []
    for arrays in read_columns(range(len(names)), row_count) if names else ():
        cells = (array[: row_count + 1 - len(rows)].to_pylist() for array in arrays)
        rows += (list(map(format_cell, row)) for row in zip(*cells, strict=True))
        types = [array.type for array in arrays]
        if len(rows) > row_count:
            break
    if len(rows) == 1:
        raise InputError(f"{label} is empty: it has no rows of data.")
    return TableSource(
        label,
        kind,
        rows,
        partial(read_typed_batches, read_columns),
        has_header=True,
        has_index=index_count == 1,
        unit="row",
        numeric_columns=frozenset(j for j, dtype in enumerate(types) if _is_number_type(dtype)),
    )


def read_typed_batches(
    read_columns: ColumnReader, columns: Sequence[int], _: bool, first_row: int = 1
) -> Iterator[Batch]:
    """Yield the numbered batches of `columns`. The header is not among a typed table's rows."""
    for arrays in read_columns(columns, max(BATCH_SIZE // len(columns), 64)):
        if row_count := len(arrays[0]):
            yield Batch(arrays, np.arange(first_row, first_row + row_count))
            first_row += row_count


def format_cell(cell: object) -> str:
    """Return a typed cell as it would stand in a text file."""
    return "" if cell is None or cell != cell else str(cell)


def open_arrow_table(
    label: str,
    kind: str,
    schema: pa.Schema,
    read_batches: RecordBatchReader,
) -> TableSource:
    """Return the source of record batches, with any pandas index in `schema` as first columns."""
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{label} repeats a column name in {schema.names[:40]}. Rename one.")
    index, data_fields = _split_fields(schema)
    index_names = [name if isinstance(name, str) else str(name["name"] or "") for name in index]
    names = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in index_names]
    axes = (schema.pandas_metadata or {}).get("column_indexes") or [{"name": None}]
    if len(axes) > 1:
        levels = zip(*map(ast.literal_eval, data_fields), strict=True)
        names += merge_column_levels([list(map(str, level)) for level in levels])
    else:
        names += data_fields
    read_columns = partial(_read_arrow_columns, schema, read_batches)
    source = make_typed_source(label, kind, names, read_columns, len(index))
    return replace(source, column_axis_name=str(axes[-1]["name"] or ""))


def open_parquet(dataset: ParquetDataset) -> TableSource:
    """Return the source of a parquet dataset. Its partition columns are text, and come last."""
    with _open_parquet_file(dataset.paths[0]) as file:
        schema = file.schema_arrow
    keys = [key for key in dataset.partitions[0] if key not in schema.names]
    if len(dataset.paths) > 1 and schema.pandas_metadata:
        schema = _remove_range_index(schema)
    for key in keys:
        schema = schema.append(pa.field(key, pa.string()))
    files = list(zip(dataset.paths, dataset.partitions, strict=True))
    reader = _ParquetReader(schema, keys, dataset.paths[0])
    with translate_parse_errors(dataset.display_name, "parquet"):
        read_batches = partial(reader.read_batches, files)
        source = open_arrow_table(dataset.display_name, "parquet", schema, read_batches)
    return replace(source, partitions=TablePartitions(files, reader.open_partition))


@dataclass(frozen=True)
class _ParquetReader:
    """Reads the files of a dataset by the schema of its first, whose `keys` are directory names."""

    schema: pa.Schema
    keys: list[str]
    first_path: str

    def open_partition(self, file: _ParquetPart) -> PartitionReader:
        read_columns = partial(_read_arrow_columns, self.schema, partial(self.read_batches, [file]))
        return partial(read_typed_batches, read_columns)

    def read_batches(
        self, files: list[_ParquetPart], fields: list[str], row_count: int
    ) -> Iterator[pa.RecordBatch]:
        stored = [field for field in fields if field not in self.keys] or self.schema.names[:1]
        for path, partition in files:
            with _open_parquet_file(path) as file:
                if missing := sorted(set(fields) - {*file.schema_arrow.names, *partition}):
                    raise InputError(
                        f"{path} lacks the column {missing[0]!r} of {self.first_path}."
                    )
                for batch in file.iter_batches(row_count, columns=stored, use_threads=False):
                    for key in set(self.keys).intersection(fields):
                        value = pa.scalar(partition[key], pa.string())
                        batch = batch.append_column(key, pa.repeat(value, len(batch)))
                    yield batch


def _split_fields(schema: pa.Schema) -> tuple[list[Any], list[str]]:
    """Return the levels of the pandas index, as field names or ranges, and the other fields."""
    entries = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [entry for entry in entries if _is_index(entry, schema)]
    return index, [name for name in schema.names if name not in index]


def _read_arrow_columns(
    schema: pa.Schema, read_batches: RecordBatchReader, columns: Sequence[int], row_count: int
) -> Iterator[list[pa.Array]]:
    index, data_fields = _split_fields(schema)
    fields = index + data_fields
    selected, start = [fields[j] for j in columns], 0
    stored = [field for field in selected if isinstance(field, str)]
    for batch in read_batches(stored or data_fields[:1], row_count):
        positions = np.arange(start, start := start + len(batch))
        yield [
            _decode(batch[field])
            if isinstance(field, str)
            else pa.array(field["start"] + field["step"] * positions)
            for field in selected
        ]


def find_parquet_dataset(directory: str) -> ParquetDataset | None:
    """Return the parquet files below `directory`, without those hidden by a leading "_" or "."."""
    filesystem, root = get_filesystem(directory)
    if any(filesystem.exists(f"{root}/{name}") for name in ("zarr.json", ".zarray", ".zgroup")):
        return None
    relative_paths = [path.removeprefix(root).lstrip("/") for path in filesystem.find(root)]
    suffixes = (*PARQUET_SUFFIXES, *[""] * (get_suffix(directory) in PARQUET_SUFFIXES))
    relative_paths = [
        path
        for path in sorted(relative_paths, key=_get_natural_sort_key)
        if get_suffix(path) in suffixes and not re.search(r"(^|/)[_.][^/=]*(/|$)", path)
    ]
    if not relative_paths:
        return None
    prefix = directory.rstrip("/") if is_local(directory) else filesystem.unstrip_protocol(root)
    paths = [f"{prefix}/{path}" for path in relative_paths]
    return ParquetDataset(directory, paths, list(map(_parse_partition, relative_paths)))


def combine_partitions(paths: Sequence[str]) -> ParquetDataset | None:
    """Return the dataset of parquet `paths` if their directories differ in a key=value part."""
    if len(paths) < 2 or any(get_suffix(path) not in PARQUET_SUFFIXES for path in paths):
        return None
    normalized = [path.replace(os.sep, "/") for path in paths]
    root = "/".join(os.path.commonprefix([path.split("/") for path in normalized]))  # noqa: RUF071
    partitions = [_parse_partition(path.removeprefix(root)) for path in normalized]
    return ParquetDataset(root or ".", list(paths), partitions) if all(partitions) else None


def _parse_partition(relative_path: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in relative_path.split("/")[:-1] if "=" in part)
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs
    }


def _get_natural_sort_key(path: str) -> str:
    """Sorts part.10 after part.9, so that the rows keep the order in which they were written."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)


def _is_index(entry: str | dict[str, Any], schema: pa.Schema) -> bool:
    """Whether an entry of pandas' `index_columns` is a stored column or a range of labels."""
    if isinstance(entry, str):
        return entry in schema.names
    return (entry["start"], entry["step"], entry["name"]) != (0, 1, None)


def _remove_range_index(schema: pa.Schema) -> pa.Schema:
    """The range in the metadata of one file does not describe the rows of the others."""
    is_stored = all(isinstance(entry, str) for entry in schema.pandas_metadata["index_columns"])
    return schema if is_stored else schema.remove_metadata()


def _is_number_type(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_boolean(dtype)


def _decode(array: pa.Array) -> pa.Array:
    """Convert the string views of polars, which few Arrow kernels accept."""
    if pa.types.is_dictionary(array.type) and array.type.value_type == pa.string_view():
        return array.dictionary.cast(pa.large_string()).take(array.indices)
    return array.cast(pa.large_string()) if array.type == pa.string_view() else array


@contextmanager
def _open_parquet_file(path: str) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with open_binary(path) as stream, translate_parse_errors(path, "parquet"):
        yield ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
