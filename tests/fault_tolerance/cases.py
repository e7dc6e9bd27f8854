"""Data and comparisons that the tests of clusters, interruptions and corruption share."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import dmca
from dmca.array.executor import BlockExecutor
from dmca.datasets import planted

THOROUGH = bool(os.environ.get("DMCA_THOROUGH"))
thorough_only = pytest.mark.skipif(not THOROUGH, reason="slow; set DMCA_THOROUGH=1")

# Noisy enough that the labels depend on every step of a fit.
TRUTH = planted((400, 240), 4, networks=["row"], degree=10, noise=0.55)


def write_store(location, truth=TRUTH):
    """Build a store with several blocks and tiles, like a large one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 100)
        patch.setattr("dmca.storage.partition.MAX_TILE_WIDTH", {False: 128, True: 128})
        return truth.build(location)


def write_edges(directory):
    """Write TRUTH as edge lists, and return the command-line options that name them."""
    for name, matrix, column_prefix in (
        ("link", TRUTH.links["row", "column"], "c"),
        ("network", TRUTH.networks["row"], "r"),
    ):
        edges = sparse.coo_array(matrix)
        lines = (
            f"r{i}\t{column_prefix}{j}\t{w}\n"
            for i, j, w in zip(*edges.coords, edges.data, strict=True)
        )
        (directory / f"{name}.tsv").write_text("".join(lines))
    link = ["--link", "row", "column", str(directory / "link.tsv")]
    return [*link, "--network", "row", str(directory / "network.tsv")]


def interrupt_fit(model, data, pass_count):
    def raise_interrupt(executor):
        if executor.pass_count == pass_count:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BlockExecutor, "_finish_pass", raise_interrupt)
        model.fit(data)


def assert_same_fit(model, expected):
    for domain, labels in expected.labels_.items():
        np.testing.assert_array_equal(model.labels_[domain], labels)
        np.testing.assert_array_equal(model.confidence_[domain], expected.confidence_[domain])
    assert model.history_ == expected.history_
    assert model.associations().equals(expected.associations())


def read_result(directory):
    """Return the tables of a result, after checking them against its model."""
    result = {path.name: path.read_text() for path in Path(directory).glob("*.tsv")}
    for domain, labels in dmca.load(Path(directory) / "model.zarr").labels_.items():
        rows = result[f"clusters.{domain}.tsv"].splitlines()[1:]
        assert [int(row.split("\t")[1]) for row in rows] == labels.tolist()
    return result


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}
