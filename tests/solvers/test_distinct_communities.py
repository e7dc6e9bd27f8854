"""Fits by label propagation on a sample, with thresholds that are lowered to small data."""

import numpy as np
import pytest
from scipy import sparse

import dmca
from dmca.clustering import constants
from dmca.clustering.communities import detection, sharded_graph
from dmca.clustering.communities.start import find_distinct_communities
from dmca.clustering.types import Settings
from dmca.datasets import planted
from dmca.driver.context import FitContext
from dmca.metrics import nmi
from tests.cluster import start_client
from tests.fault_tolerance.cases import interrupt_fit

LINK = "row", "column"
ESTIMATORS = pytest.mark.parametrize("estimator", [dmca.MCA, dmca.FNMTF])


@pytest.fixture(autouse=True)
def lower_thresholds(monkeypatch):
    monkeypatch.setattr(constants, "MIN_PROPAGATION_WORK", 0)
    for name in "_MIN_SAMPLE_ENTRIES", "_TARGET_SAMPLE_ENTRIES":
        monkeypatch.setattr(f"dmca.driver.planning.{name}", 0)
    monkeypatch.setattr(sharded_graph, "_MIN_SHARD_ENTRIES", 1000)


@pytest.fixture(scope="module")
def truth():
    return planted((4000, 1000), 10, noise=0.5, skew=0.8)


@ESTIMATORS
@pytest.mark.parametrize(
    ("sizes", "k", "options"),
    [
        ((4000, 1000), 2, {}),
        ((1000, 4000), 10, {"degree": 100}),
        ((2000, 2000), 10, {"imbalance": 10, "noise": 0.3}),
        ((6000, 3000), 80, {"noise": 0.3}),
        ((1500, 400), 5, {"dense": True}),
    ],
)
@pytest.mark.slow_variants
def test_planted_communities_are_found_in_few_passes(estimator, sizes, k, options):
    truth = planted(sizes, k, **options)
    model = estimator().fit(truth.build())
    assert model.chosen_["sampled"]
    assert model.n_clusters_ == {"row": k, "column": k}
    assert min(nmi(truth.labels[p], model.labels_[p]) for p in LINK) > 0.9
    assert model.usage_["passes"] <= 4


@pytest.mark.parametrize(
    ("k", "options"),
    [({"row": 7, "column": 6}, {}), (6, {"unaligned": {"row": 1}}), (1, {"noise": 1.0})],
)
@pytest.mark.slow_variants
def test_other_structure_is_left_to_the_embedding(k, options):
    truth = planted((3000, 1000), k, degree=50, **{"noise": 0.3} | options)
    model = dmca.MCA().fit(truth.build())
    assert "sampled" not in model.chosen_
    assert model.n_clusters_["row"] == truth.n_clusters["row"]


def test_small_cluster_between_two_of_many_communities_is_not_absorbed():
    truth = planted((12000, 6000), {"row": 31, "column": 30}, imbalance=4, noise=0.3)
    settings = Settings(dict.fromkeys(LINK), {}, {})
    with FitContext(truth.build().store) as context:
        assert find_distinct_communities(context, settings) is None


def test_many_isolated_subgraphs_are_left_to_the_embedding(truth):
    link = sparse.block_diag([truth.links[LINK], *[np.ones((5, 5))] * 30], format="csr")
    assert "sampled" not in dmca.MCA().fit(link).chosen_


def test_rare_community_and_empty_nodes(truth):
    link = sparse.block_diag([truth.links[LINK], np.ones((8, 6)), np.zeros((2, 2))], format="csr")
    model = dmca.MCA().fit(link)
    assert model.chosen_["sampled"]
    assert model.labels_["row"][-10:].tolist() == [10] * 8 + [-1] * 2
    assert model.labels_["column"][-8:].tolist() == [10] * 6 + [-1] * 2
    assert not model.probabilities_["row"][-2:].compute().any()


@ESTIMATORS
@pytest.mark.slow_variants
def test_specified_k_is_kept(estimator, truth):
    data = truth.build()
    assert estimator(10).fit(data).chosen_["sampled"]
    assert estimator(4).fit(data).n_clusters_ == {"row": 4, "column": 4}


def test_many_clusters_replace_the_wider_embedding_of_a_small_link(monkeypatch):
    data = planted((4000, 2000), 60, noise=0.3).build()
    work = data.store.links[LINK].n_entries * (constants.FIRST_WIDTH + 1)
    monkeypatch.setattr(constants, "MIN_PROPAGATION_WORK", work)
    model = dmca.MCA().fit(data)
    assert (model.chosen_["sampled"], model.n_clusters_["row"]) == (True, 60)


@ESTIMATORS
def test_details_agree_with_the_labels_and_are_calibrated(estimator, tmp_path):
    truth = planted((8000, 1000), 10, noise=0.6, degree=15, skew=0.8)
    data = truth.build()
    estimator().fit(data).save(tmp_path / "model")
    model = dmca.load(tmp_path / "model")
    assert model.chosen_["sampled"]
    is_active = model.labels_["row"] >= 0
    labels, P = model.labels_["row"][is_active], model.probabilities_["row"].compute()[is_active]
    np.testing.assert_array_equal(P.argmax(axis=1), labels)
    np.testing.assert_array_equal(model.hierarchy_["row"][is_active], labels[:, None])
    assert model.embeddings_["row"].shape == (8000, 10)
    table = np.zeros((10, 10))
    np.add.at(table, (labels, truth.labels["row"][is_active]), 1)
    assert P.max(axis=1).mean() == pytest.approx(table.max(axis=1).sum() / table.sum(), abs=0.05)
    predicted = model.predict("row", {"column": truth.links[LINK]})
    assert np.mean(np.asarray(predicted) == model.labels_["row"]) > 0.98


def test_nested_communities_get_a_coarser_level():
    parts = [planted((1500, 500), 3, noise=0.2, random_state=seed).links[LINK] for seed in (0, 1)]
    model = dmca.MCA().fit(sparse.block_diag(parts, format="csr"))
    assert model.chosen_["sampled"]
    assert (model.hierarchy_["row"].max(axis=0) + 1).tolist() == [2, 6]


@ESTIMATORS
def test_every_community_is_significant(estimator, truth):
    data = truth.build()
    assert estimator().fit(data).test_associations(data)["significant"].sum() == 10


@pytest.mark.slow
def test_search_uses_every_worker_and_survives_the_loss_of_one(truth, tmp_path, monkeypatch):
    data, holders = truth.build(tmp_path / "store.zarr"), []
    expected = dmca.MCA(n_jobs=1).fit(data)
    pool_communities = detection._pool_small_communities

    def close_worker_and_pool(graph, labels):
        keys = [(shard.array.name, 0) for shard in graph.shards]
        tasks = client.cluster.scheduler.tasks
        holders.extend(worker.address for key in keys for worker in tasks[key].who_has)
        client.sync(client.cluster.workers[0].close)
        return pool_communities(graph, labels)

    monkeypatch.setattr(detection, "_pool_small_communities", close_worker_and_pool)
    with start_client(n_workers=3) as client:
        model = dmca.MCA().fit(data)
    assert len(set(holders)) == 3
    np.testing.assert_equal(model.labels_, expected.labels_)


@ESTIMATORS
@pytest.mark.slow
def test_labels_are_the_same_on_a_cluster_and_after_resuming(
    estimator, truth, tmp_path, monkeypatch
):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 700)
    monkeypatch.setattr("dmca.storage.partition.MAX_TILE_WIDTH", {False: 400, True: 400})
    data = truth.build(tmp_path / "store.zarr")
    expected = estimator(n_jobs=1).fit(data)
    assert expected.chosen_["sampled"]
    with start_client():
        models = [estimator().fit(data)]
    for pass_count in 2, 3:
        models.append(estimator(checkpoint=tmp_path / f"checkpoint-{pass_count}"))
        interrupt_fit(models[-1], data, pass_count)
        models[-1].fit(data)
    for model in models:
        for p in LINK:
            np.testing.assert_array_equal(model.labels_[p], expected.labels_[p])
            np.testing.assert_array_equal(model.probabilities_[p], expected.probabilities_[p])
