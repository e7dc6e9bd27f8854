import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

from dmca import MCA, File, InputError, MultiNetwork
from dmca.cli import main
from dmca.datasets import planted
from dmca.metrics import nmi
from tests.stored import get_named_entries, read_named_entries, to_dense

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Writing zarr v2")
DOMAINS = "cell", "gene"
BARCODES = ["CCC-1", "AAA-1", "GGG-1"]
FEATURES = pd.DataFrame(
    {
        "feature_types": ["Gene Expression", "Antibody Capture", "Gene Expression", "Peaks"],
        "genome": ["hg19", "", "mm10", "hg19"],
    },
    ["hg19_E1", "CD3", "mm10_E2", "hg19_chr1:5-900"],
)
COUNTS = np.arange(1.0, 13).reshape(3, 4)


def get_expected(*columns):
    return {(BARCODES[i], FEATURES.index[j]): COUNTS[i, j] for i in range(3) for j in columns}


def write_group(root, key, counts, barcodes):
    for name in ("data", "indices", "indptr"):
        root[f"{key}/{name}"] = getattr(sparse.csr_array(counts), name)
    root[f"{key}/barcodes"] = np.bytes_(barcodes)


@pytest.fixture(params=["mtx", "h5", "anndata", "h5ad"])
def multiome(request, tmp_path):
    if request.param == "mtx":
        mmwrite(tmp_path / "matrix.mtx", sparse.coo_array(COUNTS.T))
        (tmp_path / "barcodes.tsv").write_text("\n".join(BARCODES))
        columns = FEATURES[["genome", "feature_types"]]
        columns.to_csv(tmp_path / "features.tsv", sep="\t", header=False)
        return tmp_path
    path = tmp_path / f"counts.{request.param}"
    if request.param == "h5":
        with h5py.File(path, "w") as root:
            write_group(root, "matrix", COUNTS, BARCODES)
            root["matrix/features/id"] = np.bytes_(FEATURES.index.tolist())
            root["matrix/features/feature_type"] = np.bytes_(FEATURES.feature_types.tolist())
            root["matrix/features/genome"] = np.bytes_(FEATURES.genome.tolist())
        return path
    adata = anndata.AnnData(COUNTS, pd.DataFrame(index=BARCODES), FEATURES.copy())
    adata.write_h5ad(path)
    return path if request.param == "h5ad" else adata


def test_feature_types_and_genomes(multiome):
    data = MultiNetwork({DOMAINS: multiome})
    assert get_named_entries(data, DOMAINS) == get_expected(0, 2)
    assert "left out Antibody Capture (1), Peaks (1)" in data.notes[0]
    assert read_named_entries(multiome, "cell", "peak") == get_expected(3)
    for options, columns in [
        ({"feature_type": "antibody capture"}, [1]),
        ({"feature_type": "Antibody,Peaks"}, [1, 3]),
        ({"feature_type": "all"}, [0, 1, 2, 3]),
        ({"genome": "mm10"}, [2]),
        ({"genome": "mm10", "feature_type": "all"}, [1, 2]),
    ]:
        assert read_named_entries(File(multiome, **options), *DOMAINS) == get_expected(*columns)
    with pytest.raises(InputError, match=r"GRCh38 .*\['hg19', 'mm10'\]"):
        read_named_entries(File(multiome, genome="GRCh38"))


def test_cell_ranger_2_has_one_group_per_genome(tmp_path):
    path = tmp_path / "counts.h5"
    with h5py.File(path, "w") as root:
        for genome, column, step in (("hg19", 0, 1), ("mm10", 2, -1)):
            write_group(root, genome, COUNTS[::step, [column]], BARCODES[::step])
            root[f"{genome}/genes"] = np.bytes_([FEATURES.index[column]])
    with pytest.raises(InputError, match=r"\['hg19', 'mm10'\].*genome="):
        read_named_entries(path)
    assert read_named_entries(
        File.from_words([str(path), "genome=mm10"]), *DOMAINS
    ) == get_expected(2)
    assert read_named_entries(File(path, genome="all"), *DOMAINS) == get_expected(0, 2)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_backed_anndata_has_the_names_of_the_object(tmp_path, convert):
    anndata.AnnData(convert(COUNTS)).write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    adata.obs_names, adata.var_names = BARCODES, FEATURES.index
    assert read_named_entries(adata, *DOMAINS) == get_expected(0, 1, 2, 3)
    assert read_named_entries(adata[:, [0, 2]], *DOMAINS) == get_expected(0, 2)


TRUTH = planted({"cell": 90, "rna": 45, "prot": 30}, 3, links=[("cell", "rna"), ("cell", "prot")])


@pytest.fixture
def mdata():
    """Two modalities with different cell orders, of which "prot" lacks five cells."""
    modalities = {}
    for name in ("rna", "prot"):
        adata = anndata.AnnData(sparse.csr_matrix(TRUTH.links["cell", name]))
        adata.obs_names, adata.var_names = "c" + adata.obs_names, name + adata.var_names
        modalities[name] = adata if name == "rna" else adata[:4:-1].copy()
    return mudata.MuData(modalities)


def test_mudata_has_one_link_per_modality(tmp_path, mdata):
    mdata.write(tmp_path / "a.h5mu")
    mdata.write_zarr(tmp_path / "a.zarr")
    backed = mudata.read_h5mu(tmp_path / "a.h5mu", backed=True)
    expected = TRUTH.links["cell", "prot"].toarray() * (np.arange(90) >= 5)[:, None]
    for source in (mdata, backed, tmp_path / "a.h5mu", tmp_path / "a.zarr"):
        data = MultiNetwork(source)
        assert list(data.sizes.items()) == [("cell", 90), ("rna", 45), ("prot", 30)]
        assert data.names["cell"].tolist() == mdata.obs_names.tolist()
        np.testing.assert_array_equal(to_dense(data, ("cell", "prot")), expected)
        assert read_named_entries(source, "cell", "prot") == read_named_entries(
            mdata["prot"], *DOMAINS
        )
        with pytest.raises(InputError, match=r'mdata\["rna"\]'):
            read_named_entries(source, *DOMAINS)


def test_mudata_with_shared_variables(mdata):
    batches = {"day.1": mdata["rna"][:40].copy(), "day.2": mdata["rna"][40:].copy()}
    data = MultiNetwork(mudata.MuData(batches, axis=1))
    assert data.sizes == {"day_1": 40, "feature": 45, "day_2": 50}


def test_fit_and_annotate_mudata(mdata):
    model = MCA(3, progress=False).fit(mdata)
    model.annotate(mdata)
    assert nmi(TRUTH.labels["cell"], mdata.obs["dmca_cluster"].cat.codes) > 0.9
    for name, adata in mdata.mod.items():
        np.testing.assert_array_equal(adata.var["dmca_cluster"].cat.codes, model.labels_[name])
        assert adata.obs["dmca_cluster"].equals(mdata.obs["dmca_cluster"][adata.obs_names])


def test_command_line_takes_h5mu(tmp_path, monkeypatch, mdata):
    monkeypatch.chdir(tmp_path)
    mdata.write("a.h5mu")
    assert main(["import", "a.zarr", "a.h5mu", "--quiet"]) == 0
    assert MultiNetwork.open("a.zarr").sizes == {"cell": 90, "rna": 45, "prot": 30}
    assert main(["import", "b.zarr", "a.h5mu", "layer=counts", "--quiet"]) == 2
    assert main(["fit", "a.h5mu", "-k", "3", "--no-test", "--out", "result", "--quiet"]) == 0
    assert len(pd.read_csv("result/clusters.prot.tsv", sep="\t")) == 30
