import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr

from dmca import DataWarning, File, InputError, MultiNetwork
from tests.stored import read_named_entries, to_dense

DOMAINS = "user", "item"
EDGES = [(10, 101, 1), (10, 102, 2), (20, 102, 3), (30, 103, 4), (30, 101, 5), (40, 103, 6)]
WEIGHTS = {(str(user), str(item)): weight for user, item, weight in EDGES}
SERIES = pd.DataFrame(EDGES, columns=[*DOMAINS, "weight"]).set_index(list(DOMAINS))["weight"]
ARRAY = SERIES.to_xarray().fillna(0)


@pytest.mark.parametrize(
    "source",
    [
        ARRAY,
        ARRAY.T,
        ARRAY.isel(user=[2, 0, 3, 1]).chunk(2),
        ARRAY.to_dataset(),
        xr.DataArray.from_series(SERIES, sparse=True).fillna(0),
        File(SERIES.to_xarray(), missing="zero"),
        File(xr.Dataset({"a": -ARRAY, "b": ARRAY.T}), layer="b"),
    ],
)
def test_xarray_is_read_by_its_coordinates(source):
    assert read_named_entries(source, *DOMAINS) == WEIGHTS


def test_invalid_xarray():
    with pytest.raises(InputError, match=r"\['a', 'b'\].*layer="):
        read_named_entries(xr.Dataset({"a": ARRAY, "b": ARRAY}))
    with pytest.raises(InputError, match="'time', 'user', 'item'"):
        read_named_entries(ARRAY.expand_dims("time"))


def test_pydata_sparse_arrays():
    values = ARRAY.to_numpy()
    chunked = da.from_array(values, chunks=2).map_blocks(sparse.COO.from_numpy)
    for source in (sparse.COO.from_numpy(values), sparse.GCXS.from_numpy(values), chunked):
        np.testing.assert_array_equal(to_dense(MultiNetwork({DOMAINS: source}), DOMAINS), values)
    with pytest.raises(InputError, match="fill_value=1"):
        read_named_entries(sparse.COO.from_numpy(values, fill_value=1))


def test_lists_of_edges():
    assert read_named_entries([(str(u), str(i), w) for u, i, w in EDGES]) == WEIGHTS
    assert read_named_entries([(u, i, {"weight": w}) for u, i, w in EDGES], *DOMAINS) == WEIGHTS
    assert read_named_entries([edge[:2] for edge in EDGES]) == dict.fromkeys(WEIGHTS, 1)
    with pytest.raises(InputError, match="edge 2 is"):
        read_named_entries([("a", "b"), ("c",)])


@pytest.mark.parametrize("rows", [EDGES, [list(edge) for edge in EDGES], np.array(EDGES)])
def test_ambiguous_integer_rows_need_a_format(rows):
    expectation = (
        (pytest.warns, DataWarning) if hasattr(rows, "shape") else (pytest.raises, InputError)
    )
    with expectation[0](expectation[1], match="edge list or a table"):
        read_named_entries(rows)
    assert read_named_entries(File(rows, format="edges")) == WEIGHTS
    table = MultiNetwork({DOMAINS: File(rows, format="table")})
    np.testing.assert_array_equal(to_dense(table, DOMAINS), EDGES)


def test_other_arrays_that_resemble_edges_get_a_warning(tmp_path):
    np.save(tmp_path / "a.npy", EDGES)
    for source in (tmp_path / "a.npy", da.from_array(np.array(EDGES))):
        with pytest.warns(DataWarning, match="edge list or a table"):
            read_named_entries(source)
        with pytest.raises(InputError, match="only as a matrix"):
            read_named_entries(File(source, format="edges"))
    with pytest.warns(DataWarning, match="edge list or a table"):
        read_named_entries(np.array(EDGES).T[:2])


class UnknownSequence:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        pytest.fail("An unknown object must not be indexed.")


@pytest.mark.parametrize(
    "source",
    [
        UnknownSequence(),
        [UnknownSequence()],
        [[UnknownSequence()] * 2],
        object(),
        None,
        iter(EDGES),
    ],
)
def test_unknown_object_is_rejected_without_iterating_over_it(source):
    with pytest.raises(InputError, match=r"UnknownSequence|cannot read"):
        read_named_entries(source)


@pytest.mark.slow
def test_optional_libraries_are_not_imported():
    script = (
        "import sys, numpy, dmca; dmca.MultiNetwork({('a', 'b'): numpy.eye(4)});"
        "print(sorted({'anndata', 'h5py', 'igraph', 'mudata', 'networkx'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_missing_extra_names_a_command_that_works_in_a_clone(tmp_path, monkeypatch):
    (tmp_path / "a.h5mu").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r'python -m pip install "\.\[anndata\]"'):
        read_named_entries(tmp_path / "a.h5mu")
