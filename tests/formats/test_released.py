import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import dmca
from dmca.driver.checkpoint import SOLVER_VERSION
from tests.formats.archive import (
    ESTIMATORS,
    LATEST_FORMAT,
    LATEST_RELEASED_FORMAT,
    describe_data,
    describe_model,
)


@pytest.fixture(scope="module", params=range(1, LATEST_FORMAT + 1))
def format_version(request):
    return request.param


@pytest.fixture(scope="module")
def directory(format_version, tmp_path_factory):
    directory = tmp_path_factory.mktemp("format")
    shutil.unpack_archive(Path(__file__).with_name(f"format-{format_version}.zip"), directory)
    return directory


@pytest.fixture(scope="module")
def expected(directory):
    return json.loads((directory / "expected.json").read_text())


def test_store_opens_completely(directory, expected):
    assert describe_data(dmca.MultiNetwork.open(directory / "store.zarr")) == expected["data"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_model_opens_completely_and_is_saved_again(directory, expected, name, tmp_path):
    model = dmca.load(directory / f"{name}.zarr")
    assert describe_model(model) == expected["models"][name]
    assert model.get_params() == ESTIMATORS[name].get_params()
    model.save(tmp_path / "copy.zarr")
    assert describe_model(dmca.load(tmp_path / "copy.zarr")) == expected["models"][name]


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.slow_variants
def test_checkpoint_resumes_only_under_its_solver_version(
    directory, expected, name, format_version, caplog, monkeypatch
):
    """A failure after a change to a solver means that SOLVER_VERSION must be incremented."""
    solver_version = SOLVER_VERSION
    if format_version > LATEST_RELEASED_FORMAT:  # before a release, solvers change freely
        solver_version += 1
        monkeypatch.setattr("dmca.driver.checkpoint.SOLVER_VERSION", solver_version)
    store, checkpoint = directory / "store.zarr", directory / f"{name}.checkpoint"
    resumed = clone(ESTIMATORS[name]).set_params(checkpoint=checkpoint).fit(store)
    fresh = clone(ESTIMATORS[name]).fit(store)
    np.testing.assert_equal(resumed.labels_, fresh.labels_)
    if expected.get("solver_version") == solver_version:
        assert resumed.usage_["passes"] < fresh.usage_["passes"] / 2
        assert "computed again" not in caplog.text
    else:
        assert resumed.usage_["passes"] == fresh.usage_["passes"]
        assert "computed again" in caplog.text
        # The checkpoint has been replaced. An old store takes one pass to find its self-loops.
        assert resumed.fit(store).usage_["passes"] <= 1
