import gc
import json
import pickle
import shutil
from dataclasses import fields, is_dataclass
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pytest
import zarr
from sklearn.base import clone

import dmca
from dmca.array.factor import Factor
from dmca.datasets import planted
from dmca.storage.names import NodeNames

LINK = ("paper", "word")
NAMES = [f"wörd {index}" for index in range(70)]
TRUTH = planted({"paper": 90, "word": 70}, 3, networks=["paper"], noise=0.3)


def convert_to_builtins(value):
    """Convert results to values that `np.testing.assert_equal` compares exactly."""
    if isinstance(value, Factor):
        return value.domain, value.clusters, convert_to_builtins(value.to_numpy())
    if isinstance(value, NodeNames):
        return value.has_default_names, value.read_all().tolist()
    if isinstance(value, np.ndarray):
        return str(value.dtype), value
    if is_dataclass(value):
        return {each.name: convert_to_builtins(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, dict):
        return {key: convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, [convert_to_builtins(item) for item in value]
    return value


def save_and_load(model, location):
    model.save(location)
    return dmca.load(location)


def open_with_zarr(location):
    root = zarr.open_group(location, mode="r")
    header = root.attrs["dmca"]
    return root[header["generation"]], header


@pytest.fixture(scope="module")
def data():
    return dmca.MultiNetwork(TRUTH.links, TRUTH.networks, names={"word": NAMES})


@pytest.fixture(
    scope="module",
    params=[dmca.MCA(), dmca.MCA(3, solver="multiplicative"), dmca.FNMTF()],
    ids=["assign", "multiplicative", "fnmtf"],
)
def model(request, data):
    fitted = clone(request.param).fit(data)
    fitted.test_associations(data)
    return fitted


@pytest.fixture
def small_memory_limits(monkeypatch):
    monkeypatch.setattr("dmca.estimators.result.MAX_LOADED_ELEMENTS", 16)
    monkeypatch.setattr("dmca.estimators.result.MAX_LOADED_NAMES", 16)


def test_load_restores_every_field_of_the_result(model, tmp_path):
    loaded = save_and_load(model, tmp_path / "model.zarr")
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_equal(convert_to_builtins(loaded._result), convert_to_builtins(model._result))
    assert loaded.associations().equals(model.associations())


def test_plain_zarr_reads_the_documented_schema(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    group, header = open_with_zarr(tmp_path / "model.zarr")
    assert (header["kind"], header["format"]) == ("model", 2)
    content = header["content"]
    sizes = [(entry["name"], entry["size"], entry["n_clusters"]) for entry in content["domains"]]
    assert sizes == [("paper", 90, 3), ("word", 70, 3)]
    assert content["history"] == model.history_
    assert sorted(group["labels"].array_keys()) == ["paper", "word"]
    assert group["names/word"][:].tolist() == NAMES
    for path, expected in {
        "labels/paper": model.labels_["paper"],
        "confidence/word": model.confidence_["word"],
        "stability/word": model.stability_["word"],
        "alignments/paper/word": model.alignments_[LINK],
        "block_sums/paper/paper": model.solution_.tables["paper", "paper"],
        "q_value/paper/word": model.tests_["q_value"][LINK],
    }.items():
        np.testing.assert_array_equal(group[path][:], expected, strict=True)
    text = json.dumps(content, allow_nan=False)
    assert not any(name in text for name in ("dmca.", "Solution", "Factor", "MCA", "FNMTF"))


@pytest.mark.slow
def test_domain_names_are_zarr_keys(tmp_path):
    keys = {name: name for name in ("c", "基因", "Cell type-2", "generation-1", "labels", "0")}
    keys["__private"] = "domain.__private"
    data = dmca.MultiNetwork({("c", domain): TRUTH.links[LINK] for domain in keys if domain != "c"})
    model = dmca.MCA(3, n_init=1).fit(data)
    np.testing.assert_equal(save_and_load(model, tmp_path / "model.zarr").labels_, model.labels_)
    group, _ = open_with_zarr(tmp_path / "model.zarr")
    for domain, key in keys.items():
        np.testing.assert_array_equal(group[f"labels/{key}"][:], model.labels_[domain])


def test_model_initialized_from_model_is_cloned_saved_and_loaded(model, data, tmp_path):
    estimator = dmca.MCA(init=model)
    assert estimator.get_params().keys() == dmca.MCA().get_params().keys()
    fitted = clone(estimator).fit(data)
    np.testing.assert_equal(fitted.labels_, estimator.fit(data).labels_)
    np.testing.assert_equal(save_and_load(fitted, tmp_path / "model.zarr").labels_, fitted.labels_)


def test_unfitted_init_is_rejected(data):
    with pytest.raises(dmca.InputError, match=r"init=MCA\(\) is not fitted"):
        dmca.MCA(init=dmca.MCA()).fit(data)


@pytest.mark.parametrize(
    "estimator",
    [
        dmca.MCA(
            MappingProxyType({"paper": np.int64(3), "word": "auto"}),
            alpha={"paper": np.float32(0.5)},
            eta={LINK: Fraction(1, 4)},
            n_init=np.int8(1),
            random_state=np.random.default_rng(0),
        ),
        dmca.FNMTF((3, 3), alpha=[0, 0], init=tuple(TRUTH.labels.values()), refine=np.True_),
    ],
)
@pytest.mark.slow
def test_every_form_of_parameter_is_cloned_and_saved(estimator, data, tmp_path):
    first, second = (clone(estimator).fit(data) for _ in range(2))
    assert first.settings_ == second.settings_
    expected = estimator.get_params() | {"random_state": first.settings_.seed}
    expected["init"] = type(estimator)().init
    assert save_and_load(first, tmp_path / "model.zarr").get_params() == expected


@pytest.mark.usefixtures("small_memory_limits")
@pytest.mark.slow
def test_fitted_model_does_not_depend_on_its_store(data, tmp_path):
    data.save(tmp_path / "store.zarr")
    model = dmca.MCA(3).fit(tmp_path / "store.zarr")
    shutil.rmtree(tmp_path / "store.zarr")
    assert not model._names["word"].is_in_memory
    loaded = save_and_load(model, tmp_path / "model.zarr")
    for each in model, loaded, pickle.loads(pickle.dumps(model)):
        assert each.to_frame("word").node.tolist() == NAMES


@pytest.mark.usefixtures("small_memory_limits")
@pytest.mark.slow_variants
def test_loaded_model_does_not_depend_on_its_location(model, data, tmp_path):
    location, scratch = tmp_path / "model.zarr", tmp_path / "scratch"
    model.save(location)
    loaded = dmca.load(location, scratch=scratch)
    memberships = loaded.memberships_["word"]
    loaded.save(location, overwrite=True)
    np.testing.assert_equal(dmca.load(location).labels_, model.labels_)
    shutil.rmtree(location)

    assert loaded.to_frame("word", slice(5, 9)).equals(model.to_frame("word", slice(5, 9)))
    np.testing.assert_equal(loaded.cluster_sizes_, model.cluster_sizes_)
    assert isinstance(loaded.labels_["word"], np.ndarray)
    assert callable(dict.get(loaded.labels_, "paper"))  # not loaded yet
    links = {"word": TRUTH.links[LINK]}
    np.testing.assert_array_equal(loaded.predict("paper", links), model.predict("paper", links))
    assert loaded.contributions(data).nodes.equals(model.contributions(data).nodes)

    pickled = pickle.dumps(loaded)
    del loaded
    gc.collect()
    np.testing.assert_array_equal(memberships, model.memberships_["word"])
    del memberships
    gc.collect()
    assert not list(scratch.glob("dmca-scratch-*"))
    unpickled = pickle.loads(pickled)._result
    np.testing.assert_equal(convert_to_builtins(unpickled), convert_to_builtins(model._result))
