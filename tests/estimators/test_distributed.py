"""With a cluster, the client loads no array that has a row for each node."""

import threading

import numpy as np
import pytest

import dmca
from dmca.array.executor import BlockExecutor
from dmca.array.factor import Factor
from dmca.array.pass_planner import create_plan
from dmca.datasets import planted
from dmca.resources.cluster import is_accessible
from dmca.resources.memory import PROCESS_BYTES
from dmca.storage.arrays import SealedArrayWriter, StoredArray
from tests.cluster import start_client

TRUTH = planted((150, 130), 2, noise=0.2)
NEW_LINKS = {"column": TRUTH.links["row", "column"][:9]}


def is_client():
    return threading.current_thread() is threading.main_thread()


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Return a store of several blocks, all of whose factors count as large."""
    for module in "array.executor", "driver.records", "estimators.result":
        monkeypatch.setattr(f"dmca.{module}.SMALL_FACTOR_BYTES", 100)
    monkeypatch.setattr("dmca.storage.arrays._CHUNK_ELEMENTS", 64)
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 64)
    return TRUTH.build(tmp_path / "store.zarr")


@pytest.fixture
def client_operations(monkeypatch):
    """Return a list of the names of the client's operations on a row for each node."""
    operations = []

    def record_calls(owner, name, has_node_rows):
        method = getattr(owner, name)

        def call_method(self, *arguments):
            if is_client() and has_node_rows(self):
                operations.append(name)
            return method(self, *arguments)

        monkeypatch.setattr(owner, name, call_method)

    record_calls(Factor, "to_numpy", lambda factor: True)
    record_calls(BlockExecutor, "load_array", lambda executor: True)
    record_calls(SealedArrayWriter, "write_chunk", lambda writer: writer.shape[0] >= 130)
    return operations


def test_workers_write_and_restore_the_model_and_its_checkpoint(data, client_operations, tmp_path):
    expected = dmca.MCA(2, n_init=1).fit(data)
    expected_nodes = expected.contributions(data).nodes
    model = dmca.MCA(2, n_init=1, checkpoint=tmp_path / "checkpoint")
    with start_client():
        client_operations.clear()
        assert create_plan(data.store, None, 1).base_bytes == PROCESS_BYTES
        assert model.fit(data).usage_["passes"] > 0
        assert model.fit(data).usage_["passes"] == 0
        np.testing.assert_equal(model.cluster_sizes_, expected.cluster_sizes_)
        assert model.contributions(data).nodes.equals(expected_nodes)
        model.save(tmp_path / "model.zarr")
        assert client_operations == []
    assert isinstance(model.labels_["row"], np.ndarray)
    assert client_operations == ["to_numpy"]  # the other domain is not loaded
    for result in model, dmca.load(tmp_path / "model.zarr"):
        np.testing.assert_equal(result.labels_, expected.labels_)
        np.testing.assert_equal(result.confidence_, expected.confidence_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_model_works_with_workers_that_cannot_access_its_scratch(data, tmp_path, monkeypatch):
    def is_visible(url):
        return is_client() or "/private/" not in url

    def read_rows(array, index):
        assert is_visible(array.url)
        return original_read_rows(array, index)

    original_read_rows = StoredArray.__getitem__
    monkeypatch.setattr(StoredArray, "__getitem__", read_rows)
    for module in "resources.cluster", "storage.arrays":
        monkeypatch.setattr(
            f"dmca.{module}.is_accessible", lambda url: is_visible(url) and is_accessible(url)
        )
    expected = dmca.MCA(init=TRUTH.labels, solver="multiplicative", max_iter=2).fit(data)
    expected_nodes, expected_labels = (
        expected.contributions(data).nodes,
        expected.predict("row", NEW_LINKS),
    )
    model = dmca.MCA(
        init=TRUTH.labels, solver="multiplicative", max_iter=2, scratch=tmp_path / "private"
    )
    with start_client():
        assert isinstance(model.fit(data).solution_.labels["row"].array, StoredArray)
        assert model.contributions(data).nodes.equals(expected_nodes)
        np.testing.assert_array_equal(model.predict("row", NEW_LINKS), expected_labels)
        np.testing.assert_array_equal(
            model.memberships_["row"].argmax(axis=1), expected.labels_["row"]
        )
        model.save(tmp_path / "model.zarr")
    np.testing.assert_equal(dmca.load(tmp_path / "model.zarr").labels_, expected.labels_)
