import shutil
import subprocess
from typing import NamedTuple

import pytest

from dmca.cli import main
from tests.cluster import start_cluster
from tests.fault_tolerance import cases


class CommandResult(NamedTuple):
    status: int
    errors: str


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "data.zarr"
    cases.write_store(path)
    return path


@pytest.fixture
def run_command(capsys):
    def run_main(*arguments):
        return CommandResult(
            main([str(argument) for argument in arguments]), capsys.readouterr().err
        )

    return run_main


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes, which their nannies restart when they die."""
    with start_cluster(processes=True, memory_limit="2GB") as local_cluster:
        yield local_cluster


@pytest.fixture(scope="session")
def get_tmpfs_prefix():
    """A command prefix that mounts an empty tmpfs on a directory, in a new mount namespace."""

    def build_prefix(directory, size="1m"):
        script = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
        return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(directory)]

    if not shutil.which("unshare") or subprocess.run([*build_prefix("/tmp"), "true"]).returncode:
        pytest.skip("mount namespaces are not available")
    return build_prefix
