import shutil
from pathlib import Path

import numpy as np
import pytest

import dmca
from tests.formats.headers import edit_header


@pytest.fixture
def directory(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_format_1_model_keeps_its_diagnostics_and_accepts_its_data(directory):
    model = dmca.load(directory / "assign.zarr")
    assert model.solution_.weights == {("paper", "word"): 1.0, ("paper", "paper"): 1.0}
    assert model.chosen_["n_clusters"]["word"]["score"][:3] == [0.0, 362.4, 620.0]
    assert (model.n_iter_, model.stop_reason_, model.usage_["passes"]) == (1, "converged", 33)
    assert model.tests_["method"]["refits"] == 5
    assert len(model.contributions(directory / "store.zarr", top=2).edges) == 6
    memberships = dmca.load(directory / "multiplicative.zarr").memberships_["word"]
    assert memberships.shape == (70, 3)
    assert np.count_nonzero(memberships.compute()) > 70


def test_format_1_model_initialized_from_model_opens(directory):
    with edit_header(directory / "assign.zarr") as header:
        parameters = header["content"]["parameters"]["dict"]
        parameters.remove(["init", "spectral"])
        parameters += [["init__alpha", "auto"], ["init__init__n_clusters", 3]]
    assert dmca.load(directory / "assign.zarr").get_params() == dmca.MCA().get_params()


@pytest.mark.parametrize("tag", ["dmca.missing:Fitted", "os:system"])
def test_unknown_type_tag_is_named_in_the_error(directory, tag):
    with edit_header(directory / "assign.zarr") as header:
        header["content"]["fitted"]["record"] = tag
    with pytest.raises(dmca.DamageError, match=f"assign.zarr.*'{tag}' is unknown"):
        dmca.load(directory / "assign.zarr")


@pytest.mark.parametrize("change", ["format", "method", "parameter"])
def test_model_of_later_release_asks_for_upgrade(directory, change):
    dmca.load(directory / "assign.zarr").save(directory / "later.zarr")
    with edit_header(directory / "later.zarr") as header:
        if change == "format":
            header["format"] += 1
        elif change == "method":
            header["content"]["method"] = "other"
        else:
            header["content"]["parameters"]["other"] = 1
    with pytest.raises(dmca.InputError, match=r"[Uu]pgrade"):
        dmca.load(directory / "later.zarr")
