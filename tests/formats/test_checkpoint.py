import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.base import clone

import dmca
from dmca.array.executor import BlockExecutor
from dmca.array.factor import Factor
from dmca.cli import main
from dmca.datasets import planted
from dmca.driver.checkpoint import CheckpointStore
from dmca.driver.records import Decoder, Encoder
from dmca.estimators.checkpointing import RECORD_TYPES
from dmca.estimators.result import load_factor
from tests.fault_tolerance.cases import write_edges
from tests.formats.headers import edit_header

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Original(NamedTuple):
    labels: Factor
    values: dict


@dataclass
class Renamed:
    assignments: Factor
    statistics: dict


def test_record_survives_renaming_of_its_class_and_fields(tmp_path):
    values = {
        ("row", "column"): np.arange(6.0).reshape(2, 3).T,
        "numbers": [np.float32(0.1), np.float64("nan"), float("-inf"), None, True],
        "mapping": {"$type": "tuple"},
    }
    record = Original(Factor("row", np.arange(100) % 3, 3), values)
    text = json.dumps(Encoder(str(tmp_path), {"tag": Original}, 0).encode(record), allow_nan=False)
    assert not any(name in text for name in ("Original", "labels", "values", __name__))
    decoded = Decoder(str(tmp_path), {"tag": Renamed}, load_factor).decode(json.loads(text))
    np.testing.assert_equal(decoded.statistics, values)
    assert type(decoded.statistics["numbers"][0]) is np.float32
    np.testing.assert_array_equal(decoded.assignments.to_numpy(), np.arange(100) % 3)
    assert decoded.assignments.width == 3


@pytest.mark.parametrize(
    "estimator",
    [
        dmca.MCA(),
        dmca.MCA(solver="multiplicative", max_iter=2),
        dmca.MCA.from_paper(3, max_iter=2),
        dmca.FNMTF(),
        dmca.FNMTF.from_paper(3, max_iter=2),
    ],
    ids=repr,
)
@pytest.mark.slow_variants
def test_every_stage_result_has_a_type_tag(estimator, tmp_path, monkeypatch):
    encoder, paths = Encoder(str(tmp_path), RECORD_TYPES, 2**30), []

    def encode_record(_, path, record):
        json.dumps(encoder.encode(record), allow_nan=False)
        paths.append(path)

    monkeypatch.setattr(CheckpointStore, "put_record", encode_record)
    data = planted((300, 200), 3, networks=["row"], noise=0.5).build()
    clone(estimator).fit(data).test_associations(data)
    assert "/fit-0" in paths
    assert len(set(paths)) > 5


def test_unknown_type_tag_is_reported_as_damage(tmp_path):
    data = planted((60, 40), 2).build()
    model = dmca.MCA(2, checkpoint=tmp_path).fit(data)
    with edit_header(tmp_path / "fit") as header:
        header["content"]["records"]["/fit-0"]["value"][0]["$type"] = "other"
    with pytest.raises(dmca.DamageError, match=r"'other' is unknown.*--overwrite"):
        model.fit(data)


def test_resume_keeps_the_import_of_another_solver_version(tmp_path, monkeypatch, capsys):
    def interrupt_fit(run):
        if run.pass_count == 10:
            raise KeyboardInterrupt

    monkeypatch.setattr("dmca.cli.fit._MIN_KEPT_INPUT_BYTES", 0)
    output_directory = tmp_path / "result"
    command = ["fit", *write_edges(tmp_path), "-k", "4", "--no-test", "--resume"]
    command += ["--out", str(output_directory)]
    with monkeypatch.context() as patch:
        patch.setattr("dmca.driver.checkpoint.SOLVER_VERSION", 1)
        patch.setattr(BlockExecutor, "_finish_pass", interrupt_fit)
        assert main(command) != 0
    monkeypatch.delattr("dmca.data.ingest.import_store")
    assert main(command) == 0
    assert "computed again; the imported data are kept" in capsys.readouterr().err
    assert dmca.load(output_directory / "model.zarr").n_clusters_ == {"row": 4, "column": 4}
