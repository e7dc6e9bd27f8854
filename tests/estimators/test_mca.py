import pickle
import shutil

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import dmca
from dmca.array.executor import BlockExecutor
from dmca.datasets import planted


@pytest.fixture(scope="module")
def data():
    return planted({"a": 200, "b": 120}, 3, networks=["a"], imbalance=3, noise=0.3).build()


@pytest.fixture(scope="module", params=["assign", "multiplicative"])
def model(request, data):
    return dmca.MCA(3, solver=request.param).fit(data)


def test_fitted_attributes_are_consistent(model, data):
    H, labels = model.memberships_["a"], model.labels_["a"]
    assert isinstance(H, da.Array)
    np.testing.assert_array_equal(H.compute().argmax(axis=1), labels)
    assert np.bincount(labels).tolist() == sorted(model.cluster_sizes_["a"], reverse=True)
    frame = model.to_frame("a")
    assert list(frame) == ["node", "cluster", "confidence"]
    assert frame["node"].tolist() == data.names["a"].tolist() == model.names_["a"].tolist()
    assert frame["confidence"].between(0, 1).all()
    np.testing.assert_array_equal(model.alignments_["b", "a"], model.alignments_["a", "b"].T)
    strongest = model.associations().iloc[0]
    assert strongest["strength"] == model.alignments_["a", "b"].max()
    assert strongest["fold"] > 1


def test_equal_partitions_get_equal_labels(data):
    first, second = (dmca.MCA(3, random_state=seed).fit(data) for seed in (1, 2))
    np.testing.assert_array_equal(first.labels_["b"], second.labels_["b"])


@pytest.mark.slow_variants
def test_save_and_pickle_preserve_the_model(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    loaded = dmca.load(tmp_path / "model.zarr")
    loaded.save(tmp_path / "model.zarr", overwrite=True)
    pickled = pickle.dumps(loaded)
    shutil.rmtree(tmp_path / "model.zarr")
    for copy in (loaded, pickle.loads(pickled)):
        assert copy.get_params() == model.get_params()
        assert (copy.history_, copy.stop_reason_) == (model.history_, model.stop_reason_)
        pd.testing.assert_frame_equal(copy.to_frame("a"), model.to_frame("a"))
        pd.testing.assert_frame_equal(copy.associations(), model.associations())
        np.testing.assert_array_equal(copy.memberships_["b"], model.memberships_["b"])


def test_custom_init_keeps_its_labels(model, data):
    permuted = {p: (labels + 1) % 3 for p, labels in model.labels_.items()}
    for init, expected in ((permuted, permuted), (model, model.labels_)):
        warm = dmca.MCA(solver=model.solver, init=init).fit(data)
        assert np.mean(warm.labels_["a"] == expected["a"]) > 0.98


def test_clone_is_unfitted_and_warns_at_max_iter(model, data):
    cloned = clone(model)
    assert cloned.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        cloned.to_frame("a")
    with pytest.warns(ConvergenceWarning):
        assert cloned.set_params(max_iter=1, init="random").fit(data).stop_reason_ == "max_iter"


def test_fit_accepts_a_matrix_and_a_store_path(data, tmp_path):
    assert set(dmca.MCA(2).fit(planted((40, 30), 2).links["row", "column"]).labels_) == {
        "row",
        "column",
    }
    data.save(tmp_path / "data.zarr")
    stored, in_memory = (dmca.MCA(3).fit(source) for source in (tmp_path / "data.zarr", data))
    pd.testing.assert_frame_equal(stored.to_frame("a"), in_memory.to_frame("a"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resolution": 0}, "resolution=0 is invalid"),
        ({"resolution": "auto"}, "Give a finite, positive number"),
        ({"n_clusters": 0}, "integer of at least 1"),
        ({"n_clusters": 2.5}, "2.5 is invalid"),
        ({"n_clusters": {"c": 2}}, "'c', which is no domain. There are: 'a', 'b'"),
        ({"alpha": -1}, "alpha=-1"),
        ({"eta": {("a", "c"): 1}}, "no link"),
        ({"solver": "best"}, "'assign' or 'multiplicative'"),
        ({"init": {"a": np.zeros(200, int)}}, "no entry for 'b'"),
        ({"init": {"a": np.ones((200, 4)), "b": np.ones((120, 3))}}, r"shape \(200, 4\)"),
        ({"init": {"a": -np.ones((200, 3)), "b": np.ones((120, 3))}}, "holds -1"),
        ({"init": {"a": np.full(200, 3), "b": np.zeros(120, int)}}, "-1 to 2, but holds 3"),
        ({"init": {"a": np.zeros(200), "b": np.zeros(120, int)}}, "has the type float64"),
        ({"n_jobs": 0}, "n_jobs=0"),
    ],
)
def test_invalid_parameter_is_named_in_the_error(data, options, message):
    with pytest.raises(dmca.InputError, match=message):
        dmca.MCA(**{"n_clusters": 3} | options).fit(data)


@pytest.mark.parametrize(
    "nodes", [slice(5, 50, 7), slice(None, None, -3), slice(-4, None), slice(9, 2)]
)
def test_to_frame_follows_slice_semantics(model, nodes):
    frame, expected = model.to_frame("a", nodes), model.to_frame("a").iloc[nodes]
    assert frame.to_dict() == expected.to_dict()
    assert frame.index.tolist() == expected.index.tolist()


def test_n_jobs_limits_every_method(data, monkeypatch):
    thread_counts = set()
    monkeypatch.setattr(
        BlockExecutor,
        "_finish_pass",
        lambda executor: thread_counts.add(executor.plan.thread_count),
    )
    model = dmca.MCA(3, n_jobs=5)
    for method, arguments in [
        (model.fit, [data]),
        (model.test_associations, [data]),
        (model.contributions, [data]),
        (model.predict, ["a", {"b": np.ones((2, 120))}]),
        (model.cross_validate, [data, [0.0], [0.0], 2]),
    ]:
        thread_counts.clear()
        method(*arguments)
        assert thread_counts == {5}, method


@pytest.mark.parametrize("estimator", [dmca.MCA(6), dmca.MCA(6, solver="multiplicative", tol=0.1)])
def test_cluster_count_is_capped_in_a_small_domain(estimator):
    data = dmca.datasets.planted((200, 4), {"row": 4, "column": 4}, degree=10).build()
    with pytest.warns(dmca.DataWarning) as records:
        estimator.fit(data)
    assert "n_clusters=6 exceeds the 4 nodes of 'column'" in str(records[0].message)
    assert estimator.n_clusters_ == {"row": 6, "column": 4}


def test_resolution_is_saved_and_identifies_a_checkpoint(tmp_path):
    data = dmca.datasets.planted((60, 40), 2).build()
    model = dmca.MCA(resolution=2, checkpoint=tmp_path / "checkpoint").fit(data)
    model.save(tmp_path / "model")
    loaded = dmca.load(tmp_path / "model")
    assert loaded.resolution == loaded.settings_.resolution == 2
    with pytest.raises(dmca.InputError, match="differs in: resolution"):
        model.set_params(resolution=1).fit(data)
