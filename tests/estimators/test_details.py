"""embeddings_, probabilities_ and hierarchy_."""

import pickle
import shutil
from pathlib import Path

import anndata
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import dmca
from benchmarks.hierarchy import compute_calibration, generate_nested_link
from dmca.analysis.details.encoding import decode_probabilities, encode_probabilities
from dmca.array.spilling import SpillPolicy
from dmca.cli import main
from dmca.datasets import planted
from dmca.metrics import nmi
from dmca.storage.arrays import StoredArray

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The data hold only"
)
LINK = ("row", "column")


def read_details(model, domain="row"):
    arrays = model.embeddings_[domain].compute(), model.probabilities_[domain].compute()
    return *arrays, model.hierarchy_[domain]


def assert_consistent(model):
    for domain, labels in model.labels_.items():
        embedding, P, levels = read_details(model, domain)
        is_labelled = labels >= 0
        assert P.shape == (len(labels), model.n_clusters_[domain])
        assert P.min() >= 0
        np.testing.assert_allclose(P.sum(axis=1), is_labelled, atol=1e-5)
        np.testing.assert_array_equal(P.argmax(axis=1)[is_labelled], labels[is_labelled])
        np.testing.assert_allclose(np.linalg.norm(embedding, axis=1), is_labelled, atol=1e-5)
        assert sum(np.array_equal(level, labels) for level in levels.T) == 1
        assert ((levels >= 0) == is_labelled[:, None]).all()
        assert len(np.unique(levels, axis=0)) == len(np.unique(levels[:, -1]))
        for coarse, fine in zip(levels.T, levels.T[1:], strict=False):
            assert len(set(zip(coarse, fine, strict=True))) == len(set(fine)) > len(set(coarse))


@pytest.fixture(scope="module")
def nested():
    link, groups, children = generate_nested_link(3, 4, 0.3, size=60)
    link = sparse.vstack([link, sparse.csr_array((1, link.shape[1]))])  # a row without an entry
    return link, groups, children, dmca.MCA(3).fit(link)


@pytest.mark.parametrize(
    "estimator",
    [
        dmca.MCA(),
        dmca.MCA(1),
        dmca.MCA({"row": 7, "column": 2}, init="random"),
        dmca.MCA(3, solver="multiplicative", max_iter=5),
        dmca.MCA.from_paper(3, max_iter=5),
        dmca.FNMTF(),
        dmca.FNMTF.from_paper(3, alpha=0),
    ],
    ids=repr,
)
@pytest.mark.slow_variants
def test_details_agree_with_the_labels(estimator):
    link = planted((200, 120), 3, noise=0.6).links[LINK]
    assert_consistent(clone(estimator).fit(sparse.vstack([link, sparse.csr_array((1, 120))])))


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (dmca.MCA(4), {"noise": 0.74}),
        (dmca.MCA(4), {"noise": 0.72, "degree": 15, "networks": ["row"]}),
        (dmca.MCA(4), {"noise": 0.6, "degree": 15, "imbalance": 20}),
        (dmca.FNMTF(4, alpha=0), {"noise": 0.75}),
    ],
)
@pytest.mark.slow_variants
def test_probabilities_are_calibrated(estimator, options):
    truth = planted((1500, 1000), 4, **options)
    P = estimator.fit(truth.build()).probabilities_["row"].compute()
    accuracy, _, error = compute_calibration(truth.labels["row"], P)
    assert accuracy < 0.98
    assert error < 0.05


def test_messages_of_many_clusters_are_projected(monkeypatch):
    for name in "_MAX_EXACT_WIDTH", "_PROJECTED_WIDTH":
        monkeypatch.setattr(f"dmca.analysis.details.probabilities.{name}", 8)
    model = dmca.MCA(10).fit(planted((600, 400), 10, noise=0.2).build())
    assert_consistent(model)
    assert model.probabilities_["row"].max(axis=1).mean().compute() > 0.9


def test_label_is_averaged_with_more_probable_clusters():
    P = np.array([[0.1, 0.5, 0.2, 0.1, 0.06, 0.04]] * 3, np.float32)
    decoded = decode_probabilities(*encode_probabilities(P, np.array([1, 0, -1])), 6)
    expected = [[0.1, 0.5, 0.2, 0.1, 0.05, 0.05], [0.3, 0.3, 0.2, 0.1, 0.05, 0.05], [0] * 6]
    np.testing.assert_allclose(decoded, expected, atol=1e-3)
    assert decoded[1, 0] > decoded[1, 1]


def test_hierarchy_recovers_both_levels_from_either(nested):
    link, groups, children, coarse_model = nested
    for model in coarse_model, dmca.MCA(12).fit(link):
        assert_consistent(model)
        levels = model.hierarchy_["row"][:-1]
        assert levels.shape[1] == 2
        assert min(nmi(groups, levels[:, 0]), nmi(children, levels[:, 1])) > 0.9


@pytest.mark.parametrize(("k", "noise"), [(4, 0.3), (4, 0.7), (1, 1.0)])
def test_no_finer_level_is_invented(k, noise):
    model = dmca.MCA(k).fit(planted((1500, 1000), 4, noise=noise).build())
    for domain, labels in model.labels_.items():
        np.testing.assert_array_equal(model.hierarchy_[domain][:, -1], labels)


def test_details_survive_saving_and_pickling(nested, tmp_path):
    model = nested[-1]
    model.save(tmp_path / "model")
    loaded = dmca.load(tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    for copy in loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_equal(read_details(copy), read_details(model))


def test_model_of_format_1_asks_for_a_new_fit(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats/format-1.zip", tmp_path)
    model = dmca.load(tmp_path / "assign.zarr")
    for name in "embeddings_", "probabilities_", "hierarchy_":
        with pytest.raises(AttributeError, match=f"{name}. Fit it again"):
            getattr(model, name)


def test_duplicate_takes_the_details_of_its_representative(nested):
    link = nested[0]
    sources = np.append(np.arange(link.shape[0] - 1), 100)
    model = dmca.MCA(3, representatives={"row": sources}).fit(link)
    assert_consistent(model)
    for array in read_details(model):
        np.testing.assert_array_equal(array[-1], array[100])


def test_annotate_writes_the_embedding_in_the_order_of_the_object():
    adata = anndata.AnnData(planted((60, 40), 2).links[LINK])
    adata.obs_names = [f"cell {index}" for index in range(60)]
    model, reversed_copy = dmca.MCA(2).fit(adata), adata[::-1].copy()
    model.annotate(reversed_copy)
    embedding = next(iter(model.embeddings_.values())).compute()
    np.testing.assert_array_equal(reversed_copy.obsm["X_dmca"], embedding[::-1])


def test_cluster_table_has_the_levels(nested, tmp_path):
    sparse.save_npz(tmp_path / "link.npz", nested[0])
    command = ["fit", "--link", *LINK, str(tmp_path / "link.npz"), "-k", "3", "--no-test"]
    assert main([*command, "--resolution", "2", "--out", str(tmp_path / "result")]) == 0
    table = dmca.read_tsv(tmp_path / "result/clusters.row.tsv")
    assert list(table) == ["node", "cluster", "confidence", "level_0", "level_1"]
    np.testing.assert_array_equal(table.iloc[:, 3:], nested[-1].hierarchy_["row"])


def test_fnmtf_resolution_selects_the_level(nested):
    link, groups, children, _ = nested
    for resolution, truth in (0.5, groups), (3, children):
        labels = dmca.FNMTF(resolution=resolution, alpha=0).fit(link).row_labels_[:-1]
        assert nmi(truth, labels) > 0.9


@pytest.mark.slow
def test_details_are_equal_in_scratch_and_on_any_number_of_threads(nested, monkeypatch):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 200)
    expected = dmca.MCA(3, n_jobs=1).fit(nested[0])
    monkeypatch.setattr(SpillPolicy, "should_spill", lambda *_: True)
    model = dmca.MCA(3, n_jobs=2).fit(nested[0])
    assert isinstance(model.solution_.details["row"].embedding.array, StoredArray)
    np.testing.assert_equal(read_details(model), read_details(expected))


def test_probabilities_of_real_values_are_calibrated():
    rng, classes = np.random.default_rng(0), np.arange(900) % 3
    table = 0.55 * (classes[:, None] == np.arange(60) % 3) + rng.standard_normal((900, 60))
    P = dmca.MCA(3).fit(table).probabilities_["row"].compute()
    accuracy, _, error = compute_calibration(classes, P)
    assert 0.8 < accuracy < 0.98
    assert error < 0.05
