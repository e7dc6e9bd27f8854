"""Table sources over the DataFrames of pandas, dask and any library with the Arrow interface."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
from dask import delayed

from dmca._types import split_range
from dmca.errors import InputError
from dmca.io import columnar
from dmca.io.arrays import is_instance_of
from dmca.io.matrices import convert_to_arrow, convert_to_names
from dmca.io.opening import translate_parse_errors
from dmca.io.table import (
    PREVIEW_ROWS,
    ColumnReader,
    PartitionReader,
    TablePartitions,
    TableSource,
    merge_column_levels,
)
from dmca.resources.delayed_calls import compute_argument
from dmca.resources.scheduler import get_active_client

_KIND = "a DataFrame"
_MAX_PREVIEWED_COLUMNS = 2000


def is_frame(value: object) -> bool:
    """Return whether `value` is a DataFrame, a pandas or dask Series, or an Arrow table."""
    if _is_pandas_frame(value) or _is_dask_frame(value):
        return True
    if is_instance_of(value, "xarray"):  # a matrix, although it also exports an Arrow stream
        return False
    return hasattr(type(value), "__arrow_c_stream__") or _is_lazy_arrow_source(value)


def open_frame(frame: Any, label: str) -> TableSource:
    """Return the source of an object that `is_frame` accepts. Its index comes first."""
    if _is_dask_frame(frame):
        return _open_dask(frame.to_frame() if frame.ndim == 1 else frame, label)
    if _is_pandas_frame(frame):
        return _open_pandas(frame.to_frame() if frame.ndim == 1 else frame, label)
    with translate_parse_errors(label, "an Arrow table"):
        if is_instance_of(frame, "polars", "LazyFrame"):
            schema = pa.table(frame.clear().collect()).schema
            read_batches = partial(_collect_polars_batches, frame)
        elif is_instance_of(frame, "pyarrow", "Dataset"):
            schema, read_batches = frame.schema, partial(_scan_dataset, frame)
        else:
            table = pa.table(frame)
            schema, read_batches = table.schema, partial(_slice_table, table)
        return columnar.open_arrow_table(label, _KIND, schema, read_batches)


def _is_pandas_frame(value: object) -> bool:
    return any(is_instance_of(value, "pandas", name) for name in ("DataFrame", "Series"))


def _is_dask_frame(value: object) -> bool:
    return any(is_instance_of(value, "dask", name) for name in ("DataFrame", "Series"))


def _is_lazy_arrow_source(value: object) -> bool:
    return is_instance_of(value, "polars", "LazyFrame") or is_instance_of(
        value, "pyarrow", "Dataset"
    )


def _slice_table(table: pa.Table, fields: list[str], row_count: int) -> Iterable[pa.RecordBatch]:
    selected = table.select(fields)
    for rows in split_range(len(table), row_count):
        yield from selected[rows].combine_chunks().to_batches()


def _scan_dataset(dataset: Any, fields: list[str], row_count: int) -> Iterable[pa.RecordBatch]:
    return dataset.to_batches(
        columns=fields, batch_size=row_count, batch_readahead=1, fragment_readahead=1
    )


def _collect_polars_batches(
    frame: Any, fields: list[str], row_count: int
) -> Iterable[pa.RecordBatch]:
    for part in frame.select(fields).collect_batches(chunk_size=row_count):
        yield from _slice_table(pa.table(part), fields, row_count)


def _open_pandas(frame: Any, label: str) -> TableSource:
    if frame.empty:
        raise InputError(f"{label} is empty: its shape is {frame.shape}.")
    level_count = _count_index_levels(frame.index)
    names = _get_column_names(frame, level_count, label)
    read_columns = partial(_read_pandas_columns, lambda: [frame], level_count)
    if all(dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        source = _open_numeric_pandas(frame, label, names, read_columns)
    else:
        source = columnar.make_typed_source(label, _KIND, names, read_columns, level_count)
    return replace(
        _add_column_axis(source, frame),
        get_array=lambda columns: _get_values(frame, [j - level_count for j in columns]),
    )


def _open_numeric_pandas(
    frame: Any, label: str, names: list[str], read_columns: ColumnReader
) -> TableSource:
    """Build the preview from one array, since a matrix may have very many columns."""
    level_count = len(names) - frame.shape[1]
    # With row labels, the values of a very wide matrix decide nothing.
    is_decided = level_count == 1 and len(names) > _MAX_PREVIEWED_COLUMNS
    first_rows = frame.iloc[: 3 if is_decided else columnar.count_preview_rows(len(names))]
    levels = (first_rows.index.get_level_values(j) for j in range(level_count))
    labels = [convert_to_arrow(level).to_pylist() for level in levels]
    values = first_rows.to_numpy(object, na_value=None).tolist()
    head = [
        [columnar.format_cell(level[i]) for level in labels]
        + ["" if x is None else str(x) for x in row]
        for i, row in enumerate(values)
    ]
    return TableSource(
        label,
        _KIND,
        [names, *head],
        partial(columnar.read_typed_batches, read_columns),
        has_header=True,
        has_index=level_count == 1,
        unit="row",
        numeric_columns=frozenset(range(level_count, len(names))),
    )


def _open_dask(frame: Any, label: str) -> TableSource:
    """Partitions are computed one at a time. The first is kept, because it is read twice.

    From a cluster, the preview fetches only the first rows of a partition.
    """
    partitions, is_remote = frame.to_delayed(), get_active_client() is not None
    take_head = delayed(methodcaller("head", PREVIEW_ROWS))
    heads = list(map(take_head, partitions)) if is_remote else partitions
    first = heads[0].compute()
    level_count = _count_index_levels(first.index)

    def create_reader(frames: Sequence[Any]) -> ColumnReader:
        return partial(_read_pandas_columns, lambda: map(compute_argument, frames), level_count)

    names = _get_column_names(first, level_count, label)
    read_heads = create_reader([first, *heads[1:]])
    source = columnar.make_typed_source(label, _KIND, names, read_heads, level_count)
    read_columns = create_reader(partitions) if is_remote else read_heads
    return replace(
        _add_column_axis(source, first),
        read_batches=partial(columnar.read_typed_batches, read_columns),
        partitions=TablePartitions(partitions, partial(_open_pandas_partition, level_count)),
    )


def _open_pandas_partition(level_count: int, frame: Any) -> PartitionReader:
    read_columns = partial(_read_pandas_columns, lambda: [frame], level_count)
    return partial(columnar.read_typed_batches, read_columns)


def _read_pandas_columns(
    list_frames: Callable[[], Iterable[Any]],
    level_count: int,
    columns: Sequence[int],
    row_count: int,
) -> Iterator[list[pa.Array]]:
    for frame in list_frames():
        arrays = [
            frame.index.get_level_values(j)
            if j < level_count
            else frame.iloc[:, j - level_count].array
            for j in columns
        ]
        for start in range(0, len(frame), row_count):
            yield [convert_to_arrow(array[start : start + row_count]) for array in arrays]


def _is_default_axis(axis: Any) -> bool:
    """Whether a pandas axis is the default range, which names nothing."""
    return type(axis).__name__ == "RangeIndex" and (axis.start, axis.step, axis.name) == (
        0,
        1,
        None,
    )


def _count_index_levels(index: Any) -> int:
    return 0 if _is_default_axis(index) else index.nlevels


def _get_column_names(frame: Any, level_count: int, label: str) -> list[str]:
    levels = [
        convert_to_names(frame.columns.get_level_values(j), label).fill_null("").to_pylist()
        for j in range(frame.columns.nlevels)
    ]
    index_names = ["" if name is None else str(name) for name in frame.index.names[:level_count]]
    return index_names + merge_column_levels(levels)


def _add_column_axis(source: TableSource, frame: Any) -> TableSource:
    name, is_default = str(frame.columns.names[-1] or ""), _is_default_axis(frame.columns)
    return replace(source, column_axis_name=name, has_positional_columns=is_default)


def _get_values(frame: Any, columns: list[int]) -> Any:
    """Return numeric columns as a numpy or scipy array, without a copy if they have one dtype."""
    if len(columns) < frame.shape[1]:
        frame = frame.iloc[:, columns]
    dtypes = set(frame.dtypes)
    if all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
        return frame.to_numpy()
    return frame.to_numpy(np.float64, na_value=np.nan)
