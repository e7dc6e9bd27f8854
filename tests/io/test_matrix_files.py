import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import zarr
from scipy import sparse
from scipy.io import mmwrite

from dmca import File, InputError, MultiNetwork
from dmca.io.dispatch import read_table
from tests.stored import get_named_entries, read_named_entries, to_dense

PAIR = "cell", "gene"
X = np.random.default_rng(0).poisson(0.8, (7, 5)).astype(float)
CELLS, GENES = [f"c{9 - i}" for i in range(7)], [f"g{9 - j}" for j in range(5)]
NAMED = {(CELLS[i], GENES[j]): X[i, j] for i, j in np.argwhere(X)}
LONG = pd.DataFrame([(*edge, weight) for edge, weight in NAMED.items()], columns=[*PAIR, "count"])
WIDE = pd.DataFrame(X, CELLS, GENES)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module in ("arrays", "numpy_files", "matrices"):
        monkeypatch.setattr(f"dmca.io.{module}.BATCH_SIZE", 6)


WRITERS = {
    "csr.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X)),
    "csc.npz": lambda path: sparse.save_npz(path, sparse.csc_matrix(X), compressed=False),
    "coo.npz": lambda path: sparse.save_npz(path, sparse.coo_array(X)),
    "bsr.npz": lambda path: sparse.save_npz(path, sparse.bsr_array(X)),
    "rows.npy": lambda path: np.save(path, X),
    "columns.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "sparse.mtx": lambda path: mmwrite(path, sparse.coo_array(X)),
    "dense.mtx": lambda path: mmwrite(path, X),
    "array.zarr": lambda path: zarr.save_array(path, X),
    "array.txt": lambda path: np.savetxt(path, X),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_without_names_keep_their_order(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(to_dense(MultiNetwork({PAIR: tmp_path / name}), PAIR), X)


@pytest.mark.parametrize("name", ["csr.npz", "coo.npz", "rows.npy", "sparse.mtx"])
def test_corrupted_files_are_read_or_refused(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    WRITERS[name](path)
    original = np.frombuffer(path.read_bytes(), np.uint8)
    path.write_bytes(original[: len(original) * 3 // 4])
    with pytest.raises(InputError, match=name):
        read_named_entries(path)
    for _ in range(50):
        corrupted = original.copy()
        corrupted[rng.integers(len(original), size=2)] = rng.choice(list(b"0 9-.\n\xff"), 2)
        path.write_bytes(corrupted)
        try:
            assert all(0 < weight < np.inf for weight in read_named_entries(path).values())
        except InputError as error:
            assert name in str(error)


def test_matrix_market_symmetry_and_range(tmp_path):
    path = tmp_path / "a.mtx"
    path.write_text("%%MatrixMarket matrix coordinate pattern symmetric\n%\n3 3 2\n2 1\n3 3\n")
    assert read_named_entries(path) == {("0", "1"): 1, ("1", "0"): 1, ("2", "2"): 1}
    path.write_text("%%MatrixMarket matrix coordinate real general\n3 3 1\n0 1 2\n")
    with pytest.raises(InputError, match="line 3: 0 is not an index"):
        read_named_entries(path)


@pytest.mark.parametrize(
    "text",
    [
        "%MatrixMarket matrix coordinate real symmetric\n2 2 2\n2 1 1.5\n2 2 3",
        "\n%%matrixmarket MATRIX coordinate real symmetric\r\n 2 2 2\n2\t1  1.5 \n% x\n\n2 2 3e0\n",
        "%%MatrixMarket matrix array real symmetric\n2 2\n0\n1.5\n3\n",
    ],
)
def test_matrix_market_variants_under_any_suffix(tmp_path, monkeypatch, text):
    monkeypatch.setattr("dmca.io.matrix_market.BLOCK_CHARACTERS", 3)
    (tmp_path / "a.txt").write_text(text)
    assert read_named_entries(tmp_path / "a.txt") == {
        ("0", "1"): 1.5,
        ("1", "0"): 1.5,
        ("1", "1"): 3,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("coordinate real general\n2 2 3\n1 1 1\n\n2 1 1,5\n2 2 1\n", "line 5: .*'2 1 1,5'"),
        ("coordinate real general\n300000000 5 1\n1 1 1\n", "limit for an axis"),
        ("array real general\n900000 900000\n1\n", "has 1 entries"),
    ],
)
def test_invalid_matrix_market(tmp_path, text, message):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix {text}")
    with pytest.raises(InputError, match=message):
        read_named_entries(tmp_path / "a.mtx")


def test_npy_header_that_overstates_the_shape(tmp_path):
    with (tmp_path / "a.npy").open("wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**12)}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(InputError, match="ends before"):
        read_named_entries(tmp_path / "a.npy")


def test_10x_as_a_directory_as_files_with_a_prefix_and_as_hdf5(tmp_path):
    for prefix in ("", "GSM1_"):
        mmwrite(tmp_path / f"{prefix}matrix.mtx", sparse.coo_array(X.T))
        (tmp_path / f"{prefix}barcodes.tsv").write_text("\n".join(CELLS))
        (tmp_path / f"{prefix}features.tsv").write_text("".join(f"{g}\tsymbol\n" for g in GENES))
    with h5py.File(tmp_path / "counts.h5", "w") as root:
        for part in ("data", "indices", "indptr"):
            root[f"matrix/{part}"] = getattr(sparse.csc_array(X.T), part)
        root["matrix/barcodes"], root["matrix/features/id"] = np.bytes_(CELLS), np.bytes_(GENES)
    for name in ("", "GSM1_matrix.mtx", "counts.h5"):
        assert read_named_entries(tmp_path / name, *PAIR) == NAMED
    assert read_named_entries(tmp_path, "gene", "cell") == {
        edge[::-1]: w for edge, w in NAMED.items()
    }
    (tmp_path / "barcodes.tsv").write_text("c1\n")
    with pytest.raises(InputError, match="1 barcodes"):
        read_named_entries(tmp_path)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_in_memory_and_in_files(tmp_path, form):
    data = anndata.AnnData(form(X), pd.DataFrame(index=CELLS), pd.DataFrame(index=GENES))
    data.layers["twice"], data.obsp["near"], data.raw = (
        form(2 * X),
        sparse.csr_matrix(X @ X.T),
        data,
    )
    data.write_h5ad(tmp_path / "a.h5ad")
    data.write_zarr(tmp_path / "a.zarr")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for source in (data, backed, tmp_path / "a.h5ad", tmp_path / "a.zarr"):
        assert (
            read_named_entries(source, *PAIR)
            == read_named_entries(File(source, layer="raw"), *PAIR)
            == NAMED
        )
        both = MultiNetwork(
            {PAIR[::-1]: File(source, layer="twice")}, {"cell": File(source, layer="near")}
        )
        np.testing.assert_array_equal(to_dense(both, PAIR[::-1]), 2 * X.T)
        np.testing.assert_array_equal(to_dense(both, ("cell", "cell")), X @ X.T)
        np.testing.assert_array_equal(read_table(source).read_rows(2, 5), X[2:5])
        with pytest.raises(InputError, match="'near', 'raw', 'twice'"):
            read_named_entries(File(source, layer="counts"))


@pytest.mark.parametrize(
    "frame",
    [
        LONG,
        LONG.iloc[::-1, ::-1].astype({"gene": "category"}),
        LONG.set_axis(["a", "b", "c"], axis=1).sample(frac=1, random_state=0),
        LONG.set_index(list(PAIR)),
        LONG.convert_dtypes(dtype_backend="pyarrow"),
        WIDE,
        WIDE.rename_axis("barcode").reset_index(),
        WIDE.T.rename_axis("gene"),
        WIDE.astype({"g9": "Int64"}),
    ],
)
def test_frames_and_their_parquet_files(tmp_path, frame):
    frame.to_parquet(tmp_path / "a.parquet")
    assert (
        read_named_entries(frame, *PAIR)
        == read_named_entries(tmp_path / "a.parquet", *PAIR)
        == NAMED
    )


def test_other_shapes_of_pandas_data(tmp_path):
    assert read_named_entries(LONG.groupby(list(PAIR))["count"].sum(), *PAIR) == NAMED
    assert read_named_entries(WIDE.astype(pd.SparseDtype(float, 0)), *PAIR) == NAMED
    assert read_named_entries(pd.DataFrame({"user": [7.0, 8.0], "film": [1, "x"]})) == {
        ("7", "1"): 1,
        ("8", "x"): 1,
    }
    assert read_named_entries(pd.DataFrame({"x": [0.5, 0], "y": [0, 2]})) == {
        ("0", "x"): 0.5,
        ("1", "y"): 2,
    }
    with pytest.raises(InputError, match="row 2, column 'word'"):
        read_named_entries(pd.DataFrame({"paper": ["a", "b"], "word": ["x", None]}))
    with pytest.raises(InputError, match="edge list or a table"):
        read_named_entries(pd.DataFrame({"red": [1, 1], "green": [0, 2], "blue": [3, 1]}))
    (tmp_path / "parts.parquet").mkdir()
    LONG[:4].to_parquet(tmp_path / "parts.parquet/0.parquet")
    LONG[4:].to_parquet(tmp_path / "parts.parquet/1.parquet")
    assert read_named_entries(tmp_path / "parts.parquet", *PAIR) == NAMED


def test_workbooks(tmp_path):
    path, book = tmp_path / "a.xlsx", openpyxl.Workbook()
    book.active.append(["A note on the data"])
    sheet = book.create_sheet("edges")
    for row in (["Title"], [], list(LONG), *LONG.to_numpy().tolist()):
        sheet.append(row)
    book.save(path)
    data = MultiNetwork({PAIR: path})
    assert get_named_entries(data, PAIR) == NAMED and "worksheet 'edges'" in data.notes[0]
    with pd.ExcelWriter(path, mode="a") as writer:
        WIDE.to_excel(writer, sheet_name="table")
    assert read_named_entries(File(path, sheet="table"), *PAIR) == NAMED
    with pytest.raises(InputError, match="'edges', 'table'"):
        read_named_entries(path)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "h5ad", "npz", "mtx", "xls"])
def test_a_file_of_another_format(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_text("a,b\n")
    with pytest.raises(InputError, match=f"a.{suffix}"):
        read_named_entries(tmp_path / f"a.{suffix}")
