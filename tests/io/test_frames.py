"""DataFrames of several libraries, and the files that they and R write."""

import csv
import re
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pytest

from dmca import File, InputError, MultiNetwork
from dmca.io.dispatch import read_matrix
from dmca.io.matrices import EdgeList
from dmca.resources.scratch import ScratchDirectory
from tests.stored import read_named_entries

LINK = "user", "item"
EDGES = pd.DataFrame(
    {
        "user": [10, 10, 20, 30, 30, 40],
        "item": [101, 102, 102, 103, 101, 103],
        "weight": range(1, 7),
    }
)
TABLE = EDGES.pivot_table(index="user", columns="item", values="weight", fill_value=0)
EXPECTED = {(str(user), str(item)): weight for user, item, weight in EDGES.to_numpy()}
CONVERTERS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.table,
    "arrow stream": lambda frame: pa.table(frame).to_reader(2),
    "arrow dataset": lambda frame: pyarrow.dataset.dataset(pa.table(frame)),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


@pytest.mark.parametrize("library", CONVERTERS)
def test_frames_of_any_library(library):
    categorical = EDGES.astype({"user": str, "item": str}).astype({"user": "category"})
    for frame in (EDGES, categorical, TABLE.rename(columns=str).reset_index()):
        assert read_named_entries(CONVERTERS[library](frame), *LINK) == EXPECTED


@pytest.mark.parametrize("library", ["arrow", "dask"])
def test_index_and_axis_names_are_used(library):
    assert read_named_entries(CONVERTERS[library](TABLE), *LINK) == EXPECTED
    assert read_named_entries(CONVERTERS[library](TABLE.T.rename_axis(None)), *LINK) == EXPECTED


def test_pivot_table_with_two_header_levels(tmp_path):
    pivot = EDGES.pivot_table(index="user", columns="item", fill_value=0)
    pivot.to_csv(tmp_path / "pivot.csv")
    pivot.to_excel(tmp_path / "pivot.xlsx")
    pivot.to_parquet(tmp_path / "pivot.parquet")
    for source in (pivot, *tmp_path.iterdir()):
        assert read_named_entries(source, *LINK) == EXPECTED


def test_integer_columns_without_names_are_decided_by_their_values():
    assert read_named_entries(pd.DataFrame(EDGES.to_numpy()), *LINK) == EXPECTED
    counts = pd.DataFrame(np.random.default_rng(0).poisson(2, (40, 3)))
    assert MultiNetwork({LINK: counts}).sizes == {"user": 40, "item": 3}


@pytest.mark.parametrize("partition_on", [None, ["user"], ["year", "item"]])
def test_parquet_datasets(tmp_path, partition_on):
    frame = dd.from_pandas(EDGES.assign(year=[2020, 2021] * 3), npartitions=2)
    frame.to_parquet(tmp_path / "edges", partition_on=partition_on, write_metadata_file=True)
    (tmp_path / "edges" / "_SUCCESS").touch()
    (tmp_path / "edges" / "_temporary").mkdir()
    EDGES.to_parquet(tmp_path / "edges" / "_temporary" / "part.0.parquet")
    pattern = tmp_path / "edges" / ("*=*/" * len(partition_on or ()) + "*.parquet")
    assert (
        read_named_entries(tmp_path / "edges", *LINK)
        == read_named_entries(pattern, *LINK)
        == EXPECTED
    )


def test_partition_values_stay_text(tmp_path):
    frame = pd.DataFrame({"user": ["007", "a/b c"], "item": ["x", "y"]})
    frame.to_parquet(tmp_path / "edges", partition_cols=["user"])
    assert read_named_entries(tmp_path / "edges", *LINK) == {("007", "x"): 1, ("a/b c", "y"): 1}


def test_table_in_several_parquet_files_keeps_its_row_order(tmp_path):
    table = pd.DataFrame(np.eye(12, 4) + 1, [f"u{i:02}" for i in range(12)], [*"wxyz"])
    dd.from_pandas(table, npartitions=12).to_parquet(tmp_path / "table")
    assert MultiNetwork({LINK: tmp_path / "table"}).names["user"].tolist() == list(table.index)


def generate_table(rng):
    def generate_names(count, prefix):
        numbers = rng.choice(10 ** rng.integers(2, 5), count, replace=False)
        style = rng.choice(["{n}", "{p}{n}", "{p}-{n} é", "{w}"])
        words = ["".join(chr(98 + int(digit)) for digit in f"{n:03}") for n in numbers]
        return [style.format(p=prefix, n=n, w=w) for n, w in zip(numbers, words, strict=True)]

    shape = rng.choice([3, 8, 40]), rng.choice([2, 3, 5, 15])
    values = (rng.poisson(3, shape) + 1) * (rng.random(shape) < 0.7) / rng.choice([1, 4])
    values[0] += 1
    values = values.astype(int) if (values % 1 == 0).all() else values
    return pd.DataFrame(values, generate_names(shape[0], "u"), generate_names(shape[1], "i"))


def write_in_all_styles(frame, has_row_names, directory):
    """Yield the frame as objects and as files. `frame` has its row names as a first column."""
    indexed = frame.set_index(frame.columns[0]).rename_axis(None) if has_row_names else frame
    r_frame = indexed if has_row_names else indexed.set_axis(map(str, range(1, len(frame) + 1)))
    writers = {
        "pandas.csv": indexed.to_csv,
        "pandas_columns.tsv": lambda path: frame.to_csv(path, sep="\t", index=False),
        "pandas.parquet": indexed.to_parquet,
        "polars.csv": pl.from_pandas(frame).write_csv,
        "polars.parquet": pl.from_pandas(frame).write_parquet,
        "arrow.csv": lambda path: pyarrow.csv.write_csv(pa.table(frame), path),
        "write_csv.csv": lambda path: r_frame.to_csv(path, quoting=csv.QUOTE_NONNUMERIC),
        "write_csv2.csv": lambda path: r_frame.to_csv(path, sep=";", decimal=","),
        "write_table.txt": lambda path: r_frame.to_csv(
            path, sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
        ),
    }
    yield from {
        "pandas": indexed,
        "polars": pl.from_pandas(frame),
        "arrow": pa.table(indexed),
    }.items()
    for name, write in writers.items():
        write(directory / name)
        yield name, directory / name


def read_entries(file):
    matrix = read_matrix(file, LINK, ScratchDirectory())
    if isinstance(matrix, EdgeList):
        return {
            (row, column): weight
            for rows, columns, weights in matrix.batches
            for row, column, weight in zip(
                rows.to_pylist(), columns.to_pylist(), weights, strict=True
            )
        }
    entries = pd.DataFrame(matrix.array, matrix.get_names(0), matrix.get_names(1)).stack()
    return entries[entries > 0].to_dict()


def read_with_suggested_options(file, correct_options):
    """Follow each refusal with the correct value of an option that it names."""
    try:
        return read_entries(file)
    except InputError as error:
        for option, value in correct_options.items():
            if re.search(rf"\b{option}=", str(error)) and option not in file.options:
                return read_with_suggested_options(
                    replace(file, **{option: value}), correct_options
                )
        raise


@pytest.mark.parametrize("seed", range(25))
def test_random_matrix_is_read_back_exactly(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = generate_table(rng)
    entries = table.stack()[lambda series: series > 0]
    names = [[*LINK, "weight"], ["from", "to", "n"], ["who", "what", "often"], ["V1", "V2", "V3"]]
    edges = entries.reset_index().set_axis(names[seed % 4], axis=1)
    for layout, frame in (("edges", edges), ("table", table.rename_axis("user").reset_index())):
        for style, source in write_in_all_styles(frame, layout == "table", tmp_path):
            result = read_with_suggested_options(File(source), {"format": layout, "header": True})
            assert result == entries.to_dict(), (layout, style)
