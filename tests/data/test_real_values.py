"""Signed values and missing cells, from each kind of input to the store."""

import pickle

import anndata
import dask.array as da
import mudata
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import zarr
from scipy import sparse

import dmca
from dmca import File, InputError, MultiNetwork
from dmca.data import dense_alignment
from dmca.io import dense
from dmca.storage import partition
from tests.stored import read_named_entries, to_dense

PAIR = "patient", "gene"
RNG = np.random.default_rng(0)
SIGNED = RNG.normal(size=(30, 16)).round(3)
COUNTS = RNG.poisson(2, SIGNED.shape).astype(float)
IS_GAP = RNG.random(SIGNED.shape) < 0.05
GAPPED = np.where(IS_GAP, np.nan, SIGNED)


def to_frame(values):
    rows, columns = (range(size) for size in values.shape)
    index = pd.Index([f"p{i:02}" for i in rows], name="patient")
    return pd.DataFrame(values, index, [f"g{j:02}" for j in columns])


def to_edges(values):
    return to_frame(values).reset_index().melt("patient", var_name="gene", value_name="weight")


def import_link(source, **options):
    return MultiNetwork({PAIR: source}, **options)


def write_with(write, suffix):
    def write_file(values, directory):
        write(values, path := directory / f"table.{suffix}")
        return path

    return write_file


def to_anndata(values, convert=np.asarray):
    adata = anndata.AnnData(to_frame(values))
    adata.X = convert(values)
    return adata


CONTAINERS = {
    "numpy": lambda values, _: values,
    "masked": lambda values, _: np.ma.masked_invalid(values),
    "scipy": lambda values, _: sparse.csr_array(values),
    "dask": lambda values, _: da.from_array(values, 7),
    "zarr": lambda values, _: zarr.array(values, chunks=(7, 7)),
    "frame": lambda values, _: to_frame(values),
    "nullable": lambda values, _: to_frame(values).astype("Float64"),
    "anndata": lambda values, _: to_anndata(values),
    "npy": write_with(lambda values, path: np.save(path, values), "npy"),
    "mtx": write_with(lambda values, path: scipy.io.mmwrite(path, sparse.coo_array(values)), "mtx"),
    "tsv": write_with(lambda values, path: to_frame(values).to_csv(path, sep="\t"), "tsv"),
    "transposed": write_with(
        lambda values, path: to_frame(values).T.rename_axis("gene").to_csv(path), "csv"
    ),
    "xlsx": write_with(lambda values, path: to_frame(values).to_excel(path), "xlsx"),
    "parquet": write_with(lambda values, path: to_frame(values).to_parquet(path), "parquet"),
    "h5ad": write_with(
        lambda values, path: to_anndata(values, sparse.csr_matrix).write_h5ad(path), "h5ad"
    ),
    "edges": lambda values, _: to_edges(values).dropna(),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_signed_values_and_gaps_are_stored(container, tmp_path):
    data = import_link(CONTAINERS[container](GAPPED, tmp_path))
    matrix = data.store.matrices[PAIR]
    assert (matrix.values, matrix.has_negative, matrix.dense) == ("real", True, True)
    np.testing.assert_array_equal(to_dense(data, PAIR), GAPPED)
    for axis, domain in enumerate(PAIR):
        np.testing.assert_array_equal(matrix.observed_counts[domain][:], (~IS_GAP).sum(1 - axis))
        np.testing.assert_allclose(matrix.degrees[domain][:], np.nansum(abs(GAPPED), 1 - axis))
    assert (matrix.quantiles[0], matrix.quantiles[-1]) == (np.nanmin(GAPPED), np.nanmax(GAPPED))
    assert f"{IS_GAP.sum()} missing cells are unobserved" in data.notes[-1]


@pytest.mark.parametrize("container", ["numpy", "scipy", "dask", "zarr", "tsv", "anndata"])
def test_negative_codes_need_an_option(container, tmp_path):
    coded = np.where(IS_GAP, np.where(SIGNED > 0, -1, -9), COUNTS)
    source = CONTAINERS[container](coded, tmp_path)
    with pytest.raises(InputError, match=r"weight -9 between.*missing=-1,-9.*values=real"):
        import_link(source)
    data = import_link(File(source, missing="-1,-9"))
    assert data.store.matrices[PAIR].values == "counts"
    np.testing.assert_array_equal(to_dense(data, PAIR), np.where(IS_GAP, np.nan, COUNTS))
    np.testing.assert_array_equal(to_dense(import_link(File(source, values="real")), PAIR), coded)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (COUNTS, "counts"),
        (np.where(IS_GAP, np.nan, COUNTS), "counts"),
        (np.where(IS_GAP, np.nan, COUNTS + 50), "counts"),
        (abs(SIGNED) * (COUNTS > 2), "counts"),  # tf-idf
        (to_edges(SIGNED + 8), "counts"),
        (File(SIGNED, signs="drop"), "counts"),
        (File(GAPPED + 8, missing="zero"), "counts"),
        (File(SIGNED + 8, values="counts"), "counts"),
        (SIGNED + 8, "real"),
        (sparse.csr_array(SIGNED + 8), "real"),
        (SIGNED * (COUNTS > 3), "real"),
        (np.sign(SIGNED), "real"),
        (np.clip(SIGNED.round(), -2, 2), "real"),  # copy number calls
        (File(COUNTS, values="real"), "real"),
    ],
)
def test_values_are_classified(source, expected):
    assert import_link(source).store.matrices[PAIR].values == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.where(IS_GAP, -999, SIGNED), "missing=-999 "),
        (np.where(IS_GAP, -1, COUNTS > 1), "missing=-1 "),
        (np.where(IS_GAP, -9, SIGNED + 8), "missing=-9 "),
        (np.where(SIGNED.min() == SIGNED, -1e-17, COUNTS), "only 1 of its.*values=real"),
        (File(SIGNED, values="counts"), "counts cannot be negative"),
        (np.where(IS_GAP, -np.inf, SIGNED), "missing=-inf"),
        (np.where(SIGNED > 1, np.nan, COUNTS + 50), "pivot table"),
        (to_edges(GAPPED), "row .*the weight is missing"),
    ],
)
def test_ambiguous_values_are_refused(source, message):
    with pytest.raises(InputError, match=message) as error:
        import_link(source)
    assert "signs=" not in str(error.value)


@pytest.mark.parametrize("offset", [0, 2])
def test_pivot_table_of_counts_needs_an_option(offset):
    counts = np.where(offset < COUNTS, COUNTS, 0)
    pivot = to_frame(np.where(counts, counts, np.nan))
    with pytest.raises(InputError, match=r"pivot table.*missing=unobserved.*missing=zero"):
        import_link(pivot)
    np.testing.assert_array_equal(to_dense(import_link(File(pivot, missing="zero")), PAIR), counts)
    np.testing.assert_array_equal(
        to_dense(import_link(File(pivot, missing="unobserved")), PAIR), pivot
    )


def test_edge_list_may_declare_unobserved_cells():
    expected = np.where(SIGNED > 0.3, COUNTS, np.nan)
    data = import_link(File(to_edges(expected), missing="unobserved"))
    np.testing.assert_array_equal(to_dense(data, PAIR), expected)


def test_spellings_of_missing_values(tmp_path):
    spellings = ["", "NA", "NaN", "n/a", "N.A.", "#N/A", "#DIV/0!", "NULL", "\\N", "?", "--", "."]
    frame = to_frame(SIGNED).astype(object)
    for index, spelling in enumerate(spellings):
        frame.iloc[index, index] = spelling
    frame.to_csv(path := tmp_path / "table.csv")
    gaps = np.argwhere(np.isnan(to_dense(import_link(path), PAIR)))
    assert gaps.tolist() == [[index, index] for index in range(len(spellings))]


def test_typographic_minus_sign(tmp_path):
    text = to_frame(GAPPED).to_csv().replace("-", "\N{MINUS SIGN}")
    (path := tmp_path / "table.csv").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(to_dense(import_link(path), PAIR), GAPPED)


@pytest.mark.parametrize("container", ["tsv", "transposed", "h5ad"])
@pytest.mark.parametrize("is_large", [False, True])
def test_absent_nodes_are_unobserved(container, is_large, tmp_path, monkeypatch):
    if is_large:
        for module in dense, dense_alignment:
            monkeypatch.setattr(module, "MAX_IN_MEMORY_CELLS", 50)
            monkeypatch.setattr(module, "BATCH_SIZE", 50)
    order = np.random.default_rng(1).permutation(40)
    values = SIGNED + 8
    values[3] = 0
    names = {"patient": [f"p{i:02}" for i in order]}
    data = import_link(CONTAINERS[container](values, tmp_path), names=names)
    expected = np.vstack([values, np.full((10, 16), np.nan)])[order]
    np.testing.assert_array_equal(to_dense(data, PAIR), expected)
    counts = data.store.matrices[PAIR].observed_counts["patient"][:]
    np.testing.assert_array_equal(counts, np.where(order < 30, 16, 0))


def test_modalities_may_lack_samples():
    modalities = {"rna": to_anndata(COUNTS), "protein": to_anndata(SIGNED[:, :9])[10:].copy()}
    modalities["protein"].var_names = [f"protein{j}" for j in range(9)]
    data = MultiNetwork(mudata.MuData(modalities))
    assert [matrix.values for matrix in data.store.links.values()] == ["counts", "real"]
    assert np.isnan(to_dense(data, ("cell", "protein"))).all(1).tolist() == [1] * 10 + [0] * 20


def test_store_keeps_values_and_gaps(tmp_path, monkeypatch):
    monkeypatch.setitem(partition.MAX_TILE_WIDTH, True, 5)
    data = import_link(da.from_array(GAPPED, 7), store=tmp_path / "first")
    data.save(tmp_path / "second")
    in_memory = pickle.loads(pickle.dumps(import_link(GAPPED)))
    for copy in data, MultiNetwork.open(tmp_path / "second"), in_memory:
        matrix = copy.store.matrices[PAIR]
        assert (matrix.values, matrix.digest) == ("real", data.store.matrices[PAIR].digest)
        np.testing.assert_array_equal(matrix.observed_counts["gene"][:], (~IS_GAP).sum(0))


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        sparse.csr_array,
        lambda A: np.where(A, A, np.nan),
        lambda A: da.from_array(np.where(A, A, np.nan), 2),
        lambda A: nx.from_numpy_array(A, create_using=nx.DiGraph),
    ],
)
def test_signed_network_keeps_the_stronger_direction(convert, tmp_path):
    A = np.array([[0, -0.5, 0.25, 0], [0, 0, -0.75, 0], [0.5, -0.25, 0, 1], [0, 0, -0.25, 0]])
    expected = [[0, -0.5, 0.5, 0], [-0.5, 0, -0.75, 0], [0.5, -0.75, 0, 0.75], [0, 0, 0.75, 0]]
    data = MultiNetwork(networks={"gene": convert(A)}, store=tmp_path / "store")
    (matrix,) = data.store.matrices.values()
    assert (matrix.values, matrix.has_missing) == ("real", False)
    np.testing.assert_array_equal(to_dense(data, matrix.domains), expected)


def test_edge_list_of_signs_is_real():
    edges = pd.DataFrame({"source": list("aabcde"), "target": list("bccdef"), "weight": 1})
    edges.loc[0, "weight"] = -1
    assert read_named_entries(edges, "user", "user")["b", "a"] == -1


def test_fnmtf_refuses_what_it_cannot_model():
    for data, message in (
        (import_link(SIGNED), "non-negative weights.*MCA"),
        (import_link(np.where(IS_GAP, np.nan, COUNTS)), "missing cells.*MCA"),
        (import_link(COUNTS, covariates={"patient": np.arange(30) % 2}), "covariates.*MCA"),
    ):
        with pytest.raises(InputError, match=message):
            dmca.FNMTF(2).fit(data)
