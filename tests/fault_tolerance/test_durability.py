"""Every new file and directory is flushed to disk before the previous version is deleted."""

import os
from pathlib import Path

import numpy as np
import pytest

from dmca.report import output_directory
from dmca.resources import filesystem as files
from dmca.storage import arrays, container


@pytest.fixture
def synced_inodes(monkeypatch):
    inodes, fsync = [], os.fsync

    def record_fsync(descriptor):
        fsync(descriptor)
        inodes.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_fsync)
    return inodes


def check_before_removal(monkeypatch, module, synced_inodes, list_paths):
    """Return a list that receives, at each removal by `module`, the unflushed `list_paths()`."""
    unsynced, remove_path = [], module.remove_path

    def check_and_remove(url):
        unsynced.append([path for path in list_paths() if path.stat().st_ino not in synced_inodes])
        remove_path(url)

    monkeypatch.setattr(module, "remove_path", check_and_remove)
    synced_inodes.clear()
    return unsynced


def test_a_generation_is_synced_before_the_previous_is_deleted(
    tmp_path, monkeypatch, synced_inodes
):
    with container.write_container(tmp_path, "model"):
        pass
    with container.write_container(tmp_path, "model", overwrite=True) as (url, _):
        arrays.write_array(f"{url}/values", np.arange(5))
        paths = [tmp_path, tmp_path / "zarr.json", Path(url), *Path(url).rglob("*")]
        unsynced = check_before_removal(monkeypatch, container, synced_inodes, lambda: paths)
    assert unsynced[0] == []
    assert synced_inodes[-2:] == [(tmp_path / "zarr.json").stat().st_ino, tmp_path.stat().st_ino]


def test_a_result_is_synced_before_the_previous_is_deleted(tmp_path, monkeypatch, synced_inodes):
    summary = {"versions": {}, "n_clusters": {}}
    with output_directory.OutputDirectory(tmp_path).acquire(False, False) as output:
        files.write_file(f"{output.staging_directory}/a.tsv", "old")
        output.publish(summary)
    with output_directory.OutputDirectory(tmp_path).acquire(True, False) as output:
        files.write_file(f"{output.staging_directory}/a.tsv", "new")
        unsynced = check_before_removal(
            monkeypatch,
            output_directory,
            synced_inodes,
            lambda: [
                path for path in Path(output.work_directory).rglob("*") if "draft" in path.parts
            ],
        )
        output.publish(summary)
    assert unsynced[0] == []
    assert synced_inodes[-1] == tmp_path.stat().st_ino
    assert (tmp_path / "a.tsv").read_text() == "new"
