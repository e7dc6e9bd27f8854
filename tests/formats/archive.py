"""Writes format-N.zip: a store, models and checkpoints, with what later releases must find in them.

Run `python -m tests.formats.archive` before the first release of a new format. The archives of
released formats never change.
"""

import json
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.base import clone

import dmca
from dmca.datasets import planted
from dmca.driver.checkpoint import SOLVER_VERSION
from dmca.storage.container import FORMAT_VERSIONS
from tests.fault_tolerance.cases import interrupt_fit
from tests.stored import to_dense

LATEST_FORMAT = max(FORMAT_VERSIONS.values())
LATEST_RELEASED_FORMAT = 1
LINK = ("paper", "word")
ESTIMATORS = {
    "assign": dmca.MCA(),
    "multiplicative": dmca.MCA(3, solver="multiplicative"),
    "fnmtf": dmca.FNMTF(),
}


def describe_data(data):
    return {
        "names": {domain: list(names) for domain, names in data.names.items()},
        "weights": {" ".join(pair): to_dense(data, pair).tolist() for pair in data.store.matrices},
    }


def describe_model(model):
    return {
        "nodes": {domain: model.to_frame(domain).to_dict("list") for domain in model.labels_},
        "associations": model.associations().drop(columns="direction").to_dict("list"),
        "stability": {domain: list(values) for domain, values in model.stability_.items()},
    }


def write_fixtures(directory):
    truth = planted({"paper": 90, "word": 70}, 3, networks=["paper"], noise=0.3)
    table = pd.DataFrame(truth.links[LINK].toarray()).add_prefix("wörd ")
    data = dmca.MultiNetwork({LINK: table}, truth.networks, store=directory / "store.zarr")
    expected = {"data": describe_data(data), "models": {}, "solver_version": SOLVER_VERSION}
    for name, estimator in ESTIMATORS.items():
        model = clone(estimator).fit(data)
        last_pass = model.usage_["passes"]
        model.test_associations(data)
        model.save(directory / f"{name}.zarr")
        expected["models"][name] = describe_model(model)
        checkpointed = clone(estimator).set_params(checkpoint=directory / f"{name}.checkpoint")
        interrupt_fit(checkpointed, data, last_pass)
    (directory / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    if LATEST_FORMAT <= LATEST_RELEASED_FORMAT:
        raise SystemExit(f"Format {LATEST_FORMAT} is released, and its archive must not change.")
    archive = Path(__file__).with_name(f"format-{LATEST_FORMAT}.zip")
    with tempfile.TemporaryDirectory() as directory:
        write_fixtures(Path(directory))
        shutil.make_archive(archive.with_suffix(""), "zip", directory)
