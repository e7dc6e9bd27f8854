"""A study gives the same pairs from the DataFrames of every library."""

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dmca.genomics import scan
from dmca.io.cells import parse_numbers


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.reset_index(),
        lambda frame: pl.from_pandas(frame.reset_index()),
        lambda frame: pl.from_pandas(frame.reset_index()).lazy(),
        pa.Table.from_pandas,
        lambda frame: dd.from_pandas(frame, npartitions=2),
    ],
    ids=["pandas without an index", "polars", "lazy polars", "Arrow", "dask"],
)
def test_frames_give_the_pairs_of_pandas(inputs, study, convert):
    result = scan(**{name: convert(frame) for name, frame in inputs.items()})
    pd.testing.assert_frame_equal(result.pairs(), study.scan.pairs())


def test_missing_values_in_a_sliced_arrow_column():
    values = parse_numbers(pa.array(["x", "y", "1", "NA"])[2:], ".", str)
    assert values.tolist() == pytest.approx([1, float("nan")], nan_ok=True)
