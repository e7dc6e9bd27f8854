import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dmca
from dmca.metrics import nmi
from tests.cluster import start_client

LINK = "sample", "feature"
# Each of three modules is high in one cluster and low in another; the fourth is noise.
MEANS = np.array([[1, -1, 0, 0], [0, 1, -1, 0], [-1, 0, 1, 0]])


def create_table(seed=0, shape=(90, 120), signal=1.5):
    """Return a table with feature means and planted blocks, and the labels of both axes."""
    rng, rows, columns = (
        np.random.default_rng(seed),
        np.arange(shape[0]) % 3,
        np.arange(shape[1]) % 4,
    )
    W = signal * MEANS[np.ix_(rows, columns)] + rng.normal(size=shape) + rng.normal(0, 4, shape[1])
    return W, rows, columns


def create_data(W, batches=None):
    covariates = None if batches is None else {"sample": pd.DataFrame({"batch": batches})}
    return dmca.MultiNetwork({LINK: W}, covariates=covariates)


def create_batches(rows):
    """Return two batches, of which the first holds most of the cluster 0."""
    draws = np.random.default_rng(1).random(len(rows))
    return np.where(draws < np.where(rows == 0, 0.8, 0.3), "a", "b")


def test_planted_blocks_give_clusters_modules_and_directions():
    W, rows, columns = create_table()
    model = dmca.MCA(n_init=1).fit(data := create_data(W))
    samples, features = model.labels_["sample"], model.labels_["feature"]
    assert model.n_clusters_ == {"sample": 3, "feature": 3}
    assert nmi(rows, samples) == pytest.approx(1)
    assert nmi(columns[columns < 3], features[columns < 3]) == pytest.approx(1)
    assert np.mean(features[columns == 3] == -1) > 0.85
    table = model.test_associations(data)
    expected = {(samples[c], features[d], MEANS[c, d]) for c, d in np.argwhere(MEANS)}
    assert (
        set(zip(table["cluster_a"], table["cluster_b"], table["direction"], strict=True))
        == expected
    )
    assert table["significant"].all()


def test_features_may_be_the_rows():
    W, rows, columns = create_table()
    model = dmca.MCA(3).fit(dmca.MultiNetwork({LINK[::-1]: W.T + 8}))
    assert nmi(rows, model.labels_["sample"]) == pytest.approx(1)
    assert np.mean(model.labels_["feature"][columns == 3] == -1) > 0.85


def test_a_shift_of_all_features_divides_the_samples():
    rows = np.arange(60) % 2
    W = 3 * rows[:, None] - 1.5 + np.random.default_rng(0).normal(size=(60, 20))
    assert nmi(rows, dmca.MCA().fit(create_data(W)).labels_["sample"]) == pytest.approx(1)


def test_counts_with_gaps_are_fitted_tested_and_predicted():
    _, rows, columns = create_table()
    W = np.random.default_rng(0).poisson(2 * np.exp(MEANS[np.ix_(rows, columns)])) * 1.0
    W[:30, :24] = np.nan
    model = dmca.MCA(3).fit(data := create_data(W))
    labels = model.labels_["sample"]
    assert nmi(rows, labels) == pytest.approx(1)
    assert model.test_associations(data).query("significant")["cluster_a"].nunique() == 3
    for link in W, da.from_array(W):
        np.testing.assert_array_equal(model.predict("sample", {"feature": link}), labels)


@pytest.mark.parametrize(("signal", "cluster_count"), [(0, 1), (0.5, 3)])
@pytest.mark.slow
def test_a_full_table_of_counts_needs_few_samples(signal, cluster_count):
    rng, rows = np.random.default_rng(0), np.arange(15) % 3
    effects = signal * rng.normal(size=(3, 400))[rows] + rng.normal(0, 0.3, (15, 1))
    W = rng.poisson(np.exp(effects + rng.normal(3, 1.5, 400)) * rng.gamma(8, 1 / 8, (15, 400)))
    labels = dmca.MCA(n_init=1).fit(create_data(W)).labels_["sample"]
    assert len(set(labels)) == cluster_count
    assert np.array_equal(labels, labels[rows])


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_labels_do_not_depend_on_units(unit):
    W, rows, _ = create_table()
    assert nmi(rows, dmca.MCA(3).fit(create_data(W * unit)).labels_["sample"]) == pytest.approx(1)


@pytest.mark.slow
def test_gaps_and_absent_samples_form_no_cluster():
    (first, rows, _), (second, *_) = (create_table(seed, signal=5) for seed in (0, 1))
    first[:30, :24] = second[60:] = np.nan
    model = dmca.MCA().fit(dmca.MultiNetwork({LINK: first, ("sample", "protein"): second}))
    assert nmi(rows, model.labels_["sample"]) == pytest.approx(1)


@pytest.mark.slow
def test_noise_with_gaps_and_batches_has_one_cluster_and_no_association():
    W, rows, _ = create_table(signal=0)
    batches = create_batches(rows)
    W[batches == "a"] += np.random.default_rng(2).normal(0, 3, W.shape[1])
    W[:30, :12] = np.nan
    data = create_data(W, batches)
    assert dmca.MCA().fit(data).n_clusters_ == {"sample": 1, "feature": 1}
    assert not dmca.MCA(3, n_init=1).fit(data).test_associations(data)["significant"].any()


@pytest.mark.parametrize("values", ["real", "counts"])
@pytest.mark.slow_variants
def test_clusters_and_predictions_do_not_follow_an_unbalanced_batch(values):
    rng, (W, rows, columns) = np.random.default_rng(2), create_table(signal=3)
    batches = create_batches(rows)
    shift = np.outer(batches == "a", rng.normal(size=W.shape[1]))
    W = (
        W + 8 * shift
        if values == "real"
        else rng.poisson(3 * np.exp(0.8 * MEANS[np.ix_(rows, columns)] + 1.5 * shift))
    )
    assert nmi(rows, dmca.MCA(3).fit(create_data(W)).labels_["sample"]) < 0.8
    model = dmca.MCA(3 if values == "counts" else "auto", n_init=1).fit(
        data := create_data(W, batches)
    )
    assert nmi(rows, model.labels_["sample"]) > (0.9 if values == "counts" else 0.99)
    assert np.mean(model.predict("sample", {"feature": W}) == model.labels_["sample"]) > 0.97
    assert model.test_associations(data).query("significant")["cluster_a"].nunique() == 3


@pytest.mark.slow
def test_an_outlier_gets_no_cluster_of_its_own():
    W, rows, _ = create_table()
    W[0] += np.random.default_rng(1).normal(0, 30, W.shape[1])
    assert nmi(rows[1:], dmca.MCA().fit(create_data(W)).labels_["sample"][1:]) == pytest.approx(1)


def test_a_table_of_noise_gets_a_low_weight_beside_counts():
    truth = dmca.datasets.planted((150, 100), 3)
    noise = np.random.default_rng(0).normal(size=(150, 300))
    model = dmca.MCA(3).fit(dmca.MultiNetwork(truth.links | {("row", "noise"): noise}))
    assert model.solution_.weights["row", "noise"] < 0.3
    assert nmi(truth.labels["row"], model.labels_["row"]) > 0.9


def test_a_sparse_signed_network_is_divided_by_its_signs():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    upper = np.triu(rng.random((300, 300)) < 0.1, 1) * np.where(
        labels[:, None] == labels, 1.0, -1.0
    )
    model = dmca.MCA().fit(dmca.MultiNetwork(networks={"node": sparse.csr_array(upper + upper.T)}))
    assert nmi(labels, model.labels_["node"]) > 0.95


def test_a_saved_model_predicts_samples_and_features_with_gaps(tmp_path):
    (W, rows, columns), (proteins, *_) = create_table(), create_table(1)
    fitted = dmca.MCA(3).fit(
        dmca.MultiNetwork({LINK: W[:60], ("sample", "protein"): proteins[:60]})
    )
    fitted.save(tmp_path / "model.zarr")
    model = dmca.load(tmp_path / "model.zarr")
    pd.testing.assert_frame_equal(model.associations(), fitted.associations())
    W[np.random.default_rng(2).random(W.shape) < 0.3] = W[60] = np.nan
    expected = np.append(-1, model.labels_["sample"][rows[61:]])
    np.testing.assert_array_equal(model.predict("sample", {"feature": W[60:]}), expected)
    lazy = model.predict("sample", {"feature": da.from_array(W[60:], chunks=50)})
    np.testing.assert_array_equal(lazy.compute(), expected)
    features = model.predict("feature", {"sample": W[:60, columns < 3].T})
    np.testing.assert_array_equal(features, model.labels_["feature"][columns < 3])


@pytest.mark.slow
def test_workers_and_a_checkpoint_give_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 16)
    monkeypatch.setattr("dmca.array.executor.SMALL_FACTOR_BYTES", 1000)
    W, rows, _ = create_table(shape=(30, 24), signal=2)
    W[:9, :3] = np.nan
    data = create_data(W, create_batches(rows))
    model = dmca.MCA(3, n_init=1, tol=0.2)
    expected = model.fit(data).confidence_
    model.set_params(checkpoint=tmp_path)
    with start_client():
        np.testing.assert_equal(model.fit(data).confidence_, expected)
    np.testing.assert_equal(model.fit(data).confidence_, expected)
    assert model.usage_["passes"] == 0


@pytest.mark.slow
def test_contributions_and_cross_validation_follow_the_direction():
    W, _, _ = create_table()
    model = dmca.MCA(3, n_init=1).fit(data := create_data(W))
    for table in model.contributions(data, top=2):
        merged = table.merge(model.associations())
        assert len(merged.groupby(["cluster_a", "cluster_b"])) == 6
        np.testing.assert_allclose(merged["excess"], merged["weight"] * merged["direction"], 1e-3)
    scores = model.cross_validate(data, eta=["auto", 1e6], n_folds=2)
    assert scores["eta"].tolist() == ["auto", 1e6]
    assert scores["score"][0] > 0.1 and scores["score"][1] == 0
