"""Long node names are read, written and exported in chunks of bounded size."""

import numpy as np
import pandas as pd
import pytest

import dmca
from dmca.cli import main
from dmca.storage import arrays, names

CHUNK_BYTES = 2**12


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(names, "_CHUNK_TEXT_BYTES", CHUNK_BYTES)


def test_chunks_are_bounded_when_lengths_vary():
    values = np.array([f"{index}" + "x" * 500 * (index > 900) for index in range(1000)], object)
    source = names.NodeNames.from_array(values)
    assert source.chunk_size == 8
    assert max(len("".join(chunk)) for _, chunk in source.iter_chunks()) <= CHUNK_BYTES
    indices = [999, 0, 8, 7, 999]
    assert source.take_names(indices).tolist() == values[indices].tolist()
    assert source.take_names([]).tolist() == []


def test_no_stage_reads_all_long_names_at_once(tmp_path, monkeypatch):
    nodes = [f"{index:03}".ljust(100, "A") for index in range(200)]
    edges = [(node, f"s{i % 2}_{(i + j) % 5}") for i, node in enumerate(nodes) for j in range(3)]
    frame = pd.DataFrame(edges, columns=["source", "target"])
    dmca.MultiNetwork({("sequence", "sample"): frame}, store=tmp_path / "data.zarr")
    read_sizes, read_array = [], arrays.StoredArray.__getitem__

    def record_read(array, index):
        values = read_array(array, index)
        if values.dtype.kind in "OT":
            read_sizes.append(len("".join(values)))
        return values

    monkeypatch.setattr(arrays.StoredArray, "__getitem__", record_read)
    arguments = ["-k", "2", "--no-test", "--quiet", "--out", f"{tmp_path}/result"]
    assert main(["fit", f"{tmp_path}/data.zarr", *arguments]) == 0
    assert 0 < max(read_sizes) <= CHUNK_BYTES
    assert dmca.read_tsv(tmp_path / "result/clusters.sequence.tsv")["node"].tolist() == nodes
