import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dmca
from dmca.array.executor import BlockExecutor
from dmca.cli import main
from dmca.report.output_directory import OutputDirectory
from dmca.resources.scratch import ScratchDirectory
from tests.fault_tolerance.cases import THOROUGH, read_files, read_result, write_edges


@pytest.fixture(scope="module")
def fit_arguments(store):
    return ["fit", store, "-k", 4, "--no-test", "--paper", "--max-iter", 2, "--quiet", "--out"]


@pytest.fixture(scope="module")
def reference_result(fit_arguments, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("finished") / "out"
    assert main([*map(str, fit_arguments), str(output_directory)]) == 0
    return output_directory


@pytest.fixture
def output_directory(reference_result, tmp_path):
    return shutil.copytree(reference_result, tmp_path / "out")


@pytest.fixture
def small_disk(get_tmpfs_prefix, tmp_path):
    """A disk in another process's mount namespace, which is reached through that process."""
    (tmp_path / "disk").mkdir()
    arguments = [*get_tmpfs_prefix(tmp_path / "disk", "4m"), "sh", "-c", "echo && cat"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def set_free_space(disk, size):
    (disk / "filler").write_bytes(b"")
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - size))


def test_a_result_is_replaced_only_with_overwrite(fit_arguments, output_directory, run_command):
    before = read_files(output_directory)
    assert "--overwrite" in run_command(*fit_arguments, output_directory).errors
    assert (
        "other data or parameters"
        in run_command(*fit_arguments, output_directory, "--resume", "--seed", 1).errors
    )
    assert (
        run_command(*fit_arguments, output_directory, "--resume").status == 0
    )  # the same job is already complete
    assert run_command(*fit_arguments, output_directory, "--overwrite", "-k", 9999).status == 2
    assert read_files(output_directory) == before


@pytest.mark.slow
def test_overwrite_replaces_the_result_and_nothing_else(output_directory, run_command, tmp_path):
    (output_directory / "notes.txt").write_text("mine")
    write_edges(tmp_path)
    link = ["--link", "left", "right", tmp_path / "link.tsv"]
    assert (
        run_command(
            "fit", *link, "-k", 2, "--no-test", "--out", output_directory, "--overwrite"
        ).status
        == 0
    )
    assert set(read_result(output_directory)) == {
        "associations.tsv",
        "clusters.left.tsv",
        "clusters.right.tsv",
    }
    assert (output_directory / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_renamed_nodes_change_the_data_identity(run_command, tmp_path):
    fit_arguments = [
        "fit",
        *write_edges(tmp_path)[:4],
        "-k",
        2,
        "--no-test",
        "--out",
        tmp_path / "out",
    ]
    assert run_command(*fit_arguments).status == 0
    (tmp_path / "link.tsv").write_text((tmp_path / "link.tsv").read_text().replace("c", "word"))
    assert "other data or parameters" in run_command(*fit_arguments, "--resume").errors


@pytest.mark.parametrize("name", ["summary.json", "clusters.row.tsv", "model.zarr/notes.txt"])
def test_unrelated_files_are_not_modified(fit_arguments, store, run_command, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    assert (
        "is not part of a dmca result"
        in run_command(*fit_arguments, tmp_path, "--overwrite").errors
    )
    assert "is a file" in run_command(*fit_arguments, tmp_path / name, "--overwrite").errors
    for target in tmp_path, tmp_path / name, tmp_path / name / "below":
        with pytest.raises(dmca.InputError, match="Choose another path"):
            dmca.MultiNetwork.open(store).save(target, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / name).read_text() == "mine"


def test_a_store_does_not_replace_a_model(store, output_directory):
    with pytest.raises(dmca.InputError, match="is not a dmca store"):
        dmca.MultiNetwork.open(store).save(output_directory / "model.zarr", overwrite=True)


@pytest.mark.slow
def test_unfinished_run_is_discarded_only_with_overwrite(
    fit_arguments, reference_result, run_command, tmp_path, monkeypatch
):
    def raise_interrupt(executor):
        if executor.pass_count == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(BlockExecutor, "_finish_pass", raise_interrupt)
        assert run_command(*fit_arguments, tmp_path, "--seed", 1).status == 1
    assert "holds an unfinished run" in run_command(*fit_arguments, tmp_path).errors
    assert "differs in: seed" in run_command(*fit_arguments, tmp_path, "--resume").errors
    assert run_command(*fit_arguments, tmp_path, "--overwrite").status == 0
    assert read_result(tmp_path) == read_result(reference_result)


def test_concurrent_run_is_rejected(fit_arguments, reference_result, store, run_command, tmp_path):
    script = """if True:
        import sys
        from dmca.resources.filesystem import lock_directory
        with lock_directory(sys.argv[1]), lock_directory(sys.argv[2]):
            print(flush=True)
            sys.stdin.read()
    """
    directories = tmp_path / "out/.dmca-work", tmp_path / "data.zarr"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, *directories], **pipes) as first:
        first.stdout.readline()
        assert (
            "Another run is writing"
            in run_command(*fit_arguments, tmp_path / "out", "--overwrite").errors
        )
        with pytest.raises(dmca.InputError, match="Another run is writing"):
            dmca.MultiNetwork.open(store).save(directories[1], overwrite=True)
        first.kill()
    assert (
        run_command(*fit_arguments, tmp_path / "out").status == 0
    )  # the lock was released at exit
    assert read_result(tmp_path / "out") == read_result(reference_result)


def test_rejected_run_does_not_modify_the_first(fit_arguments, run_command, tmp_path):
    with OutputDirectory(tmp_path).acquire(overwrite=False, resume=False):
        before = read_files(tmp_path)
        assert run_command(*fit_arguments, tmp_path, "--overwrite").status == 2
        assert read_files(tmp_path) == before


@pytest.mark.slow
def test_a_full_disk_loses_no_result(
    fit_arguments, reference_result, small_disk, run_command, tmp_path
):
    other_arguments = [*fit_arguments[:-1], "--seed", 1, "--out"]
    assert run_command(*other_arguments, tmp_path / "expected").status == 0
    output_directory, failure_count = shutil.copytree(reference_result, small_disk / "out"), 0
    for free_bytes in range(0, 2**21, 2**12 if THOROUGH else 2**17):
        set_free_space(small_disk, free_bytes)
        status, errors = run_command(*other_arguments, output_directory, "--overwrite", "--resume")
        if status == 0:
            break
        assert "Free some space" in errors
        assert read_result(output_directory) == read_result(reference_result)
        failure_count += 1
    assert failure_count >= 2
    assert read_result(output_directory) == read_result(tmp_path / "expected")


@pytest.mark.slow
def test_a_full_disk_loses_no_store_or_model(store, reference_result, small_disk):
    for source, open_copy in (
        (store, dmca.MultiNetwork.open),
        (reference_result / "model.zarr", dmca.load),
    ):
        set_free_space(small_disk, 2**20)
        copy = shutil.copytree(source, small_disk / source.name)
        before = read_files(copy)
        set_free_space(small_disk, 2**15)
        with pytest.raises((OSError, dmca.BudgetError), match="space"):
            open_copy(source).save(copy, overwrite=True)
        assert read_files(copy) == before


def test_scratch_is_deleted_only_when_its_lock_is_free(tmp_path):
    script = (
        "import sys; from dmca.resources.scratch import ScratchDirectory; "
        "scratch = ScratchDirectory(sys.argv[1]); "
        "scratch.allocate_url(); print(scratch.url, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as owner:
        url = owner.stdout.readline().strip()
        prefix = url.rsplit("-", 2)[0]
        # The name holds a PID that does not exist here, as for a run in another PID namespace.
        os.rename(url, locked := f"{prefix}-{2**30}-{'0' * 12}")
        shutil.copytree(locked, other_host := f"{prefix}-2-7-{'0' * 12}")
        live = ScratchDirectory(tmp_path)
        live.allocate_url()
        assert os.path.exists(locked)
        owner.kill()
    ScratchDirectory(tmp_path).allocate_url()
    assert {str(path) for path in tmp_path.iterdir()} == {live.url, other_host}
