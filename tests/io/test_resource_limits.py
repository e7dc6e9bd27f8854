"""Tables in the client's scratch directory, and inputs that must not exhaust memory or disk."""

import gzip
import tracemalloc

import dask
import numpy as np
import openpyxl
import pandas as pd
import pytest
import zarr

from dmca import DamageError, File, InputError, MultiNetwork
from dmca.genomics.io.expression import read_expression
from dmca.io.dispatch import read_matrix, read_table
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.array_view import ArrayView, list_local_paths
from tests.stored import read_named_entries, to_dense

COUNTS = np.random.default_rng(0).poisson(5, (40, 6))


@pytest.fixture
def spilled_table(tmp_path, monkeypatch):
    monkeypatch.setattr("dmca.io.dense.MAX_IN_MEMORY_CELLS", 50)
    monkeypatch.setattr("dmca.io.dense.BATCH_SIZE", 30)
    genes, samples = [f"g{i}" for i in range(40)], [f"s{i}" for i in range(6)]
    pd.DataFrame(COUNTS, genes, samples).to_csv(tmp_path / "counts.csv")
    return tmp_path / "counts.csv"


@pytest.mark.parametrize("transpose", [False, True])
def test_spilled_table_is_never_read_by_the_default_scheduler(spilled_table, tmp_path, transpose):
    def reject_graph(*arguments, **options):
        raise AssertionError("The default scheduler may run on another host.")

    file, expected = File(spilled_table, transpose=transpose), COUNTS.T if transpose else COUNTS
    reversed_names = {"a": [f"{'gs'[transpose]}{i}" for i in range(len(expected))][::-1]}
    with dask.config.set(scheduler=reject_graph):
        in_memory = MultiNetwork({("a", "b"): file})
        on_disk = MultiNetwork({("a", "b"): file}, store=tmp_path / "store.zarr")
        reordered = MultiNetwork({("a", "b"): file}, names=reversed_names)
        by_row, by_column = read_expression(file, ScratchDirectory())
        np.testing.assert_array_equal(by_row.read_rows(np.arange(3)), expected[:3])
        np.testing.assert_array_equal(by_column.read_rows(np.arange(3)), expected.T[:3])
    np.testing.assert_array_equal(to_dense(in_memory, ("a", "b")), expected)
    np.testing.assert_array_equal(to_dense(on_disk, ("a", "b")), expected)
    np.testing.assert_array_equal(to_dense(reordered, ("a", "b")), expected[::-1])


def test_missing_chunk_of_a_spilled_table_is_an_error(spilled_table, tmp_path):
    table = read_table(spilled_table, tmp_path / "scratch")
    next((tmp_path / "scratch").glob("**/c/0/0")).unlink()
    with pytest.raises(DamageError):
        np.asarray(table.array)


def test_workers_must_have_access_to_a_local_zarr_array(tmp_path):
    array = zarr.create_array(tmp_path / "counts.zarr", data=COUNTS)
    expected = [str(tmp_path / "counts.zarr" / "zarr.json")]
    assert list_local_paths(array) == list_local_paths(ArrayView(array, array.dtype).T) == expected


def test_too_many_columns_are_refused_before_the_lines_are_split(tmp_path):
    line = b"sample" + b"\t0.5" * 2**18 + b"\n"
    (tmp_path / "wide.tsv.gz").write_bytes(gzip.compress(line * 14, 1))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="more than 131,072 columns"):
            read_named_entries(tmp_path / "wide.tsv.gz")
        assert tracemalloc.get_traced_memory()[1] < 80 * len(line)
    finally:
        tracemalloc.stop()


def test_formatted_empty_cell_does_not_widen_a_worksheet(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["source", "target", "weight"], ["a", "b", 2]):
        workbook.active.append(row)
    workbook.active["XFD20000"].font = openpyxl.styles.Font(bold=True)
    workbook.save(tmp_path / "edges.xlsx")
    scratch = ScratchDirectory(tmp_path / "scratch")
    edges = read_matrix(tmp_path / "edges.xlsx", ("p", "q"), scratch)
    assert [batch.weights.tolist() for batch in edges.batches] == [[2]]
    assert sum(path.stat().st_size for path in tmp_path.glob("scratch/**/*")) < 10**6
