from types import SimpleNamespace

import pytest

from dmca.resources.scratch import _choose_default_parent


@pytest.mark.parametrize(
    ("directory", "file_system", "is_writable", "expected"),
    [
        ("/tmp", "tmpfs", True, "/var/tmp"),
        ("/tmp", "tmpfs", False, "/tmp"),
        ("/tmp", "ext4", True, "/tmp"),
        ("/scratch/job", "tmpfs", True, "/scratch/job"),
    ],
)
def test_default_scratch_avoids_a_tmp_in_memory(
    monkeypatch, directory, file_system, is_writable, expected
):
    partitions = [SimpleNamespace(mountpoint="/tmp", fstype=file_system)]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: partitions)
    monkeypatch.setattr("os.access", lambda *_: is_writable)
    assert _choose_default_parent.__wrapped__(directory) == expected
