import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

import dmca
from dmca.datasets import planted
from tests.fault_tolerance.cases import THOROUGH, write_store

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def flip_bit(data, _):
    return bytes([*data[: len(data) // 2], data[len(data) // 2] ^ 1, *data[len(data) // 2 + 1 :]])


CORRUPTIONS = {
    "missing": lambda data, other: None,
    "empty": lambda data, other: b"",
    "truncated": lambda data, other: data[:-1],
    "altered": flip_bit,
    "swapped": lambda data, other: other,
}
parametrize_corruption = pytest.mark.parametrize("corruption", CORRUPTIONS)


@contextmanager
def corrupt_file(path, corruption, others=()):
    """Corrupt `path` temporarily. A swap substitutes the valid chunk with the closest size."""
    data = path.read_bytes()
    different = [content for other in others if (content := other.read_bytes()) != data]
    corrupted = CORRUPTIONS[corruption](
        data, min(different, key=lambda each: abs(len(each) - len(data)), default=b"")
    )
    path.unlink() if corrupted is None else path.write_bytes(corrupted)
    yield
    path.write_bytes(data)


def list_chunks(directory, pattern="*"):
    paths = sorted(path for path in directory.glob(f"*/{pattern}/c/**/*") if path.is_file())
    assert paths
    return paths


def select_paths(paths):
    return paths if THOROUGH else [paths[0], paths[-1]]


def read_store(path):
    store = dmca.MultiNetwork.open(path).store
    for names in store.names.values():
        names.read_all()
    for matrix in store.matrices.values():
        matrix.load_into_memory()


@pytest.fixture(scope="module", params=["sparse", "dense"])
def named_store(request, tmp_path_factory):
    truth = planted((200, 150), dense=request.param == "dense")
    truth.names |= {p: [f"{p}{n:03}" for n in range(len(truth.labels[p]))] for p in truth.labels}
    path = tmp_path_factory.mktemp("corruption") / "data.zarr"
    write_store(path, truth)
    return path


@pytest.fixture(scope="module")
def fitted(store, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fitted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dmca.driver.checkpoint._MAX_INLINE_BYTES", 0)
        model = dmca.MCA.from_paper(4, max_iter=2, checkpoint=directory / "checkpoint").fit(store)
    model.save(directory / "model.zarr")
    return model, directory


@parametrize_corruption
def test_corrupt_tile_is_reported_with_its_matrix_and_block(named_store, corruption):
    parts = [path.name for path in named_store.glob("*/matrix-0-0/*/") if path.name != "index"]
    for part in parts:
        siblings = list_chunks(named_store, f"matrix-0-0/{part}")
        for chunk in siblings if THOROUGH else siblings[2:3]:
            message = f"the link row-column, the tile of block {chunk.parent.name} and columns"
            with (
                corrupt_file(chunk, corruption, siblings),
                pytest.raises(dmca.DamageError, match=message),
            ):
                read_store(named_store)
    assert "values" in parts


@parametrize_corruption
def test_corrupt_names_degrees_and_indexes_raise(named_store, corruption):
    for pattern in "names-*", "degrees-0/*", "matrix-0-0/index":
        siblings = list_chunks(named_store, pattern)
        array = re.escape(str(siblings[0]).split("/c/")[0])
        with (
            corrupt_file(siblings[0], corruption, siblings),
            pytest.raises(dmca.DamageError, match=array),
        ):
            read_store(named_store)


@parametrize_corruption
def test_corrupt_model_or_checkpoint_raises(fitted, store, corruption):
    model, directory = fitted
    for path, read_path in (
        (directory / "model.zarr", dmca.load),
        (directory / "checkpoint/fit", lambda _: model.fit(store)),
    ):
        siblings = list_chunks(path, "**")
        for chunk in select_paths(siblings):
            array = re.escape(str(chunk).split("/c/")[0])
            with (
                corrupt_file(chunk, corruption, siblings),
                pytest.raises(dmca.DamageError, match=array),
            ):
                read_path(path)


def test_swapped_arrays_raise(fitted, tmp_path):
    copy = shutil.copytree(fitted[1] / "model.zarr", tmp_path / "model.zarr")
    np.testing.assert_array_equal(dmca.load(copy).labels_["row"], fitted[0].labels_["row"])
    first, second = sorted(copy.glob("*/labels/*/"))[:2]
    (
        first.rename(tmp_path / "temporary"),
        second.rename(first),
        (tmp_path / "temporary").rename(second),
    )
    with pytest.raises(dmca.DamageError, match="misplaced"):
        dmca.load(copy)


@pytest.mark.parametrize("corruption", ["missing", "empty", "truncated", "altered"])
def test_corrupt_metadata_raises(fitted, corruption):
    path = fitted[1] / "model.zarr"
    for metadata_path in (
        path / "zarr.json",
        *select_paths(sorted(path.glob("*/labels/*/zarr.json"))),
    ):
        with corrupt_file(metadata_path, corruption), pytest.raises(dmca.DamageError):
            dmca.load(path)


def test_corrupt_store_can_be_replaced(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    (copy / "zarr.json").write_text("{")
    data = dmca.MultiNetwork.open(store)
    with pytest.raises(dmca.InputError, match="--overwrite"):
        data.save(copy)
    data.save(copy, overwrite=True)
    read_store(copy)


def test_command_reports_corruption_and_writes_nothing(store, run_command, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    list_chunks(copy, "matrix-1-0/values")[-1].unlink()
    status, errors = run_command("fit", copy, "-k", 4, "--out", tmp_path / "out")
    assert status == 2
    assert "the network of row, the tile of block 3" in errors
    assert not list(tmp_path.glob("out/*.tsv"))
