"""Export on workers, and updates of a published result."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import dmca
from dmca.cli import main
from dmca.report import output_directory, results
from dmca.report.enrichment import add_enrichment
from dmca.report.output_directory import OutputDirectory
from tests.report.unpacking import read_terms


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A store with several blocks, and with several chunks of names that need escaping."""
    truth = dmca.datasets.planted((300, 200), 3)
    names = {"row": [f'={index}\t"é"' for index in range(300)]}
    path = tmp_path_factory.mktemp("store") / "data.zarr"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dmca.storage.names.MAX_NAMES_PER_CHUNK", 64)
        patch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 128)
        dmca.MultiNetwork(truth.links, names=names, store=path)
    return str(path)


def run_fit(store, directory, *options):
    options = "-k", "3", "--no-test", "--quiet", *options
    assert main(["fit", store, *options, "--out", str(directory)]) == 0


def read_result_files(directory):
    """Return the tables, and the report without its time and memory."""
    files = {path.name: path.read_bytes() for path in directory.glob("*.[tx][sl]*")}
    page = (directory / "report.html").read_text(encoding="utf-8")
    return files | {"report.html": re.sub("<dt>Cost.*?</dd>", "", page)}


@pytest.mark.slow
def test_workers_write_the_same_files_as_threads(store, tmp_path, monkeypatch):
    def reject_access(_):
        pytest.fail("The command loaded an array with a value for every node.")

    monkeypatch.setattr(dmca.MCA, "labels_", property(reject_access))
    monkeypatch.setattr(dmca.MCA, "confidence_", property(reject_access))
    monkeypatch.setattr(results, "_MIN_REMOTE_ROWS", 100)
    run_fit(store, tmp_path / "threads")
    client_files, write_tsv = [], results.write_tsv

    def record_write(url, frames):
        client_files.append(Path(url).name)
        write_tsv(url, frames)

    monkeypatch.setattr(results, "write_tsv", record_write)
    run_fit(store, tmp_path / "workers", "--workers", "1")
    assert client_files == ["associations.tsv"]
    expected = read_result_files(tmp_path / "threads")
    assert len(expected) == 5
    assert read_result_files(tmp_path / "workers") == expected
    assert not (tmp_path / "workers/.dmca-work").exists()


def test_interrupted_enrichment_is_completed_by_the_next_run(store, tmp_path, monkeypatch):
    def make_table(source):
        row = {"domain": "row", "cluster": 0, "term": f"={source}", "name": "", "source": source}
        statistics = {"overlap": 3, "cluster_size": 9, "p_value": 1e-9, "q_value": 1e-8}
        table = pd.DataFrame([row | statistics])
        table.attrs = {"domain": "row", "source": source}
        return table

    def move_unless_report(source, target):
        if target.endswith("report.html"):
            raise KeyboardInterrupt
        move_path(source, target)

    run_fit(store, tmp_path)
    move_path, output = output_directory.move_path, OutputDirectory(tmp_path)
    checkpoint_marker = Path(output.checkpoint, "fit/zarr.json")
    checkpoint_marker.parent.mkdir(parents=True)
    checkpoint_marker.touch()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output_directory, "move_path", move_unless_report)
        add_enrichment(output, make_table("a.gmt"))
    add_enrichment(OutputDirectory(tmp_path), make_table("b.gmt"))
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [record["source"] for record in summary["enrichment"]] == ["a.gmt", "b.gmt"]
    assert {"enrichment.tsv", "model.zarr"} <= set(summary["files"])
    assert dmca.read_tsv(tmp_path / "enrichment.tsv").term.tolist() == ["=a.gmt", "=b.gmt"]
    assert read_terms((tmp_path / "report.html").read_text(encoding="utf-8")) == [
        "=a.gmt",
        "=b.gmt",
    ]
    assert checkpoint_marker.exists()
