"""A cluster's workers write arrays, names, tiles and degrees, and the client reads none of them."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from dmca import DamageError
from dmca.resources.cluster import create_scheduler
from dmca.resources.limits import get_current_worker
from dmca.storage import arrays
from dmca.storage.arrays import SealedArrayWriter, StoredArray, write_array, write_names
from dmca.storage.build import build_store
from dmca.storage.names import NodeNames
from dmca.storage.scratch_array import ScratchArray
from dmca.storage.sources import RowBlockSource
from tests.cluster import start_client

VALUES = np.arange(75, dtype=np.float32).reshape(25, 3)


@pytest.fixture(scope="module", autouse=True)
def client():
    """The workers are threads of this process, so patches apply to them."""
    with start_client() as client:
        yield client


@pytest.fixture(autouse=True)
def writers(monkeypatch):
    """Records for each chunk whether "worker" or "client" wrote it. Chunks have 10 rows."""
    writers, write_chunk = [], SealedArrayWriter.write_chunk

    def record_writer(writer, rows, values):
        writers.append("client" if get_current_worker() is None else "worker")
        return write_chunk(writer, rows, values)

    monkeypatch.setattr(SealedArrayWriter, "write_chunk", record_writer)
    monkeypatch.setattr(arrays, "_CHUNK_ELEMENTS", 30)
    return writers


def create_source(source_type, url):
    if source_type == "dask":
        return da.from_array(VALUES, chunks=(7, 2)).persist()
    if source_type == "stored":
        write_array(url, VALUES)
        return StoredArray(url)
    source = ScratchArray(url, VALUES.shape, 13, "float32")
    source[0:13], source[13:25] = VALUES[:13], VALUES[13:]
    return source


@pytest.mark.parametrize("source_type", ["dask", "stored", "scratch"])
def test_workers_write_a_sealed_array(tmp_path, writers, source_type):
    source = create_source(source_type, f"{tmp_path}/source")
    writers.clear()
    with create_scheduler() as scheduler:
        write_array(f"{tmp_path}/copy", source, scheduler)
    assert writers == ["worker"] * 3
    np.testing.assert_array_equal(StoredArray(f"{tmp_path}/copy")[:], VALUES)
    (tmp_path / "copy/c/0/0").replace(tmp_path / "copy/c/1/0")
    with pytest.raises(DamageError, match="misplaced"):
        StoredArray(f"{tmp_path}/copy")[10:20]


def test_workers_write_stored_names(tmp_path, writers, monkeypatch):
    monkeypatch.setattr("dmca.storage.names.MAX_NAMES_PER_CHUNK", 4)
    expected = [f"gène {index}" for index in range(10)]
    write_names(f"{tmp_path}/source", NodeNames.from_array(expected))
    write_names(f"{tmp_path}/copy", NodeNames.from_array(StoredArray(f"{tmp_path}/source")))
    assert writers == ["client"] * 3 + ["worker"] * 3
    assert StoredArray(f"{tmp_path}/copy")[:].tolist() == expected


def test_small_array_is_written_by_the_client(tmp_path, writers):
    write_array(f"{tmp_path}/copy", da.from_array(VALUES[:10], chunks=4))
    assert writers == ["client"]
    np.testing.assert_array_equal(StoredArray(f"{tmp_path}/copy")[:], VALUES[:10])


@pytest.mark.parametrize(
    ("source_type", "hidden_name"), [("dask", "copy"), ("stored", "copy"), ("stored", "source")]
)
def test_client_writes_if_workers_lack_access(
    tmp_path, writers, monkeypatch, source_type, hidden_name
):
    source = create_source(source_type, f"{tmp_path}/source")
    writers.clear()
    monkeypatch.setattr(arrays, "is_accessible", lambda url: f"/{hidden_name}/" not in url)
    write_array(f"{tmp_path}/copy", source)
    assert writers == ["client"] * 3
    np.testing.assert_array_equal(StoredArray(f"{tmp_path}/copy")[:], VALUES)


def read_rows(matrix, start, stop):
    return sparse.csr_array(matrix[start:stop])


@pytest.mark.parametrize("has_access", [True, False])
def test_tiling_tasks_write_the_degrees(tmp_path, writers, monkeypatch, has_access):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 7)
    if not has_access:
        monkeypatch.setattr("dmca.resources.cluster.is_accessible", lambda url: False)
    edges = np.random.default_rng(0).poisson(0.5, (28, 28)).astype(np.float32)
    readers = partial(read_rows, edges), partial(read_rows, edges.T)
    source = RowBlockSource("m", edges.shape, edges.size, *readers, is_portable=True)
    store = build_store({"a": NodeNames.from_count(28)}, {}, {"a": source}, target=tmp_path)
    assert writers[:4] == ["worker" if has_access else "client"] * 4
    expected = np.maximum(edges, edges.T)
    np.testing.assert_array_equal(store.networks["a"].degrees["a"][:], expected.sum(axis=1))
    assert store.networks["a"].total == expected.sum()
    assert not list(tmp_path.rglob(".probe"))
