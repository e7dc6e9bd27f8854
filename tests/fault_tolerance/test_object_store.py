"""Tests against a moto S3 server that they start on loopback, with dummy credentials."""

import gc
import gzip
import logging
import os
import pickle

import fsspec
import pandas as pd
import pytest
from scipy import sparse

import dmca
from dmca.array.executor import BlockExecutor
from dmca.report.output_directory import OutputDirectory
from dmca.storage.arrays import create_array
from dmca.storage.container import write_container
from tests.fault_tolerance.cases import assert_same_fit, read_result, thorough_only, write_store
from tests.stored import read_named_entries

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SECRET = "made-up-secret-key"
SMALL = dmca.datasets.planted((120, 60))  # each request to moto takes milliseconds
FIT = ["-k", 4, "--no-test", "--paper", "--max-iter", 2, "--out"]


@pytest.fixture(scope="module")
def s3():
    """The secret is both in the environment and in fsspec's settings, which its objects keep."""
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        settings = {"endpoint_url": endpoint, "key": "made-up", "secret": SECRET}
        patch.setitem(fsspec.config.conf, "s3", settings)
        filesystem = S3FileSystem(use_listings_cache=False)
        filesystem.mkdir("bucket")
        yield filesystem
        gc.collect()  # scratch is deleted when it is collected, which needs the server
    S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("local") / "data.zarr", SMALL).store.path


@pytest.fixture(scope="module")
def remote_store(s3):
    write_store("s3://bucket/data.zarr", SMALL)
    return "s3://bucket/data.zarr"


@pytest.mark.slow
def test_run_is_interrupted_and_resumed_in_s3(
    s3, store, remote_store, run_command, tmp_path, monkeypatch
):
    def raise_interrupt(executor):
        if executor.pass_count == 5:
            raise KeyboardInterrupt

    assert run_command("fit", store, *FIT, tmp_path / "local").status == 0
    with monkeypatch.context() as patch:
        patch.setattr(BlockExecutor, "_finish_pass", raise_interrupt)
        stopped = run_command("fit", remote_store, *FIT, "s3://bucket/out")
    resumed = run_command("fit", remote_store, *FIT, "s3://bucket/out", "--resume")
    assert (stopped.status, resumed.status) == (1, 0), resumed.errors
    assert "Resuming from the checkpoint s3://bucket/out/" in resumed.errors
    s3.get("bucket/out/", f"{tmp_path}/remote/", recursive=True)
    assert read_result(tmp_path / "remote") == read_result(tmp_path / "local")
    assert sorted(os.listdir(tmp_path / "remote")) == sorted(os.listdir(tmp_path / "local"))
    assert SECRET not in stopped.errors + resumed.errors
    assert not any(SECRET.encode() in data for data in s3.cat(s3.find("bucket/out")).values())
    assert "--overwrite" in run_command("fit", remote_store, *FIT, "s3://bucket/out").errors


def test_pickled_arrays_contain_no_credentials(remote_store):
    matrix = dmca.MultiNetwork.open(remote_store).store.matrices["row", "column"]
    array = create_array("s3://bucket/scratch", (4,), (4,), "int32")
    payload = pickle.dumps((matrix, array))
    assert SECRET.encode() not in payload
    assert pickle.loads(payload)[0].degrees["row"][:].sum() == matrix.total


@thorough_only
@pytest.mark.slow
def test_workers_use_s3_for_the_store_and_for_scratch(
    s3, cluster, store, remote_store, monkeypatch
):
    from distributed import Client, SchedulerPlugin

    class TaskRecorder(SchedulerPlugin):
        def update_graph(self, scheduler, **_):
            tasks.extend(pickle.dumps(task.run_spec) for task in scheduler.tasks.values())

    tasks, model = [], dmca.MCA.from_paper(4, max_iter=2, scratch="s3://bucket/factors")
    expected = dmca.MCA.from_paper(4, max_iter=2).fit(store)
    monkeypatch.setattr("dmca.array.spilling.LARGE_FACTOR_BYTES", 0)
    cluster.scheduler.add_plugin(TaskRecorder())
    with Client(cluster) as client:
        assert_same_fit(model.fit(remote_store), expected)
        logs = repr([client.get_worker_logs(), client.get_scheduler_logs()])
    assert any(b"s3://bucket/factors" in task for task in tasks)
    assert not any(SECRET.encode() in text for text in (*tasks, logs.encode()))


@thorough_only
def test_overwrite_in_s3_leaves_only_the_new_result(s3, store, run_command, tmp_path):
    for output_url in "s3://bucket/twice", tmp_path / "local":
        assert run_command("fit", store, *FIT, output_url).status == 0
        assert run_command("fit", store, *FIT, output_url, "--overwrite", "--seed", 1).status == 0
    s3.get("bucket/twice/", f"{tmp_path}/remote/", recursive=True)
    assert read_result(tmp_path / "remote") == read_result(tmp_path / "local")
    assert len(s3.glob("bucket/twice/model.zarr/generation-*")) == 1
    assert dmca.load("s3://bucket/twice/model.zarr").random_state == 1


def test_a_missing_object_is_an_error(s3, remote_store):
    (chunk,) = s3.glob(f"{remote_store}/*/matrix-0-0/values/c/1/0")
    s3.mv(chunk, "bucket/temporary")
    with pytest.raises(dmca.DamageError, match="the link row-column, the tile of block 1"):
        dmca.MCA(4).fit(remote_store)
    s3.mv("bucket/temporary", chunk)


def test_later_writer_succeeds_and_earlier_writer_raises(s3):
    summary = {"versions": {}, "n_clusters": {}}
    with OutputDirectory("s3://bucket/both").acquire(False, False) as earlier:
        with OutputDirectory("s3://bucket/both").acquire(False, False) as later:
            s3.pipe(
                {
                    f"{earlier.staging_directory}/a.tsv": b"earlier",
                    f"{later.staging_directory}/a.tsv": b"later",
                }
            )
            later.publish(summary)
        with pytest.raises(dmca.InputError, match="Another run has taken over"):
            earlier.publish(summary)
    assert s3.find("bucket/both") == ["bucket/both/a.tsv", "bucket/both/summary.json"]
    assert s3.cat("bucket/both/a.tsv") == b"later"

    with (
        pytest.raises(dmca.InputError, match="Another run wrote"),
        write_container("s3://bucket/both.zarr", "model") as (url, _),
    ):
        with write_container("s3://bucket/both.zarr", "model") as (later_url, _):
            pass
        s3.pipe(f"{url}/late", b"")
    assert [f"s3://{path}" for path in s3.glob("bucket/both.zarr/generation-*")] == [later_url]


def test_a_writer_whose_objects_were_deleted_gets_an_input_error(s3):
    url = "s3://bucket/race.zarr"
    with (
        pytest.raises(dmca.InputError, match="Another run wrote"),
        write_container(url, "model") as (generation_url, _),
    ):
        with write_container(url, "model"):
            pass
        s3.cat_file(f"{generation_url}/zarr.json")

    with (
        pytest.raises(dmca.InputError, match="Another run has taken over"),
        OutputDirectory("s3://bucket/race").acquire(False, False) as earlier,
    ):
        s3.pipe(f"{earlier.staging_directory}/a.tsv", b"earlier")
        with OutputDirectory("s3://bucket/race").acquire(False, False):
            pass
        s3.cat_file(f"{earlier.staging_directory}/a.tsv")


@pytest.mark.parametrize(
    ("output_url", "message"),
    [
        ("s3://misspelt/out", "bucket"),
        (f"s3://key:{SECRET}/1@bucket/out", "holds credentials"),
        ("s3://bucket/out[1]", "pattern"),
    ],
)
def test_invalid_url_is_rejected(s3, store, run_command, output_url, message):
    status, errors = run_command("fit", store, *FIT, output_url)
    assert status == 2
    assert message in errors
    assert SECRET not in errors
    assert s3.ls("") == ["bucket"]


def test_input_files_are_read_from_s3(s3):
    frame = pd.DataFrame({"paper": [0], "word": [1], "weight": [2]})
    s3.pipe("bucket/inputs/a.parquet", frame.to_parquet())
    for part in "12":
        s3.pipe(f"bucket/inputs/{part}.tsv.gz", gzip.compress(b"0\t1\t2\n"))
    with s3.open("bucket/inputs/a.npz", "wb") as stream:
        sparse.save_npz(stream, sparse.csr_array([[0, 2]]))
    for name, weight in {"a.parquet": 2, "a.npz": 2, "*.tsv.gz": 4}.items():
        assert read_named_entries(f"s3://bucket/inputs/{name}") == {("0", "1"): weight}
    with pytest.raises(dmca.InputError, match="no such file"):
        read_named_entries("s3://bucket/inputs/absent.tsv")
    s3.pipe("bucket/inputs/3.tsv.gz", gzip.compress(b"0\t1\t3\n"))  # after the prefix was listed
    assert read_named_entries("s3://bucket/inputs/*.tsv.gz") == {("0", "1"): 7}
