"""Execution of the scan and the permutation test on dask's schedulers."""

import threading

import dask
import numpy as np
import pandas as pd
import pytest

from dmca import InputError
from dmca.genomics import eqtl, scan
from dmca.genomics.pairs import Traits


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(Traits, "choose_block_size", lambda *_: 16)
    monkeypatch.setattr("dmca.genomics.markers._BLOCK_CELLS", 3000)


def test_configured_scheduler_runs_bounded_waves(inputs, study, small_blocks):
    task_names = []

    def record_graph(graph, keys):
        task_names.append([key[0] for key in keys[0]])
        return dask.get(graph, keys)

    with dask.config.set(scheduler=record_graph):
        result = eqtl(**inputs, shuffles=20, n_jobs=1)
    assert result.model.n_jobs == 1
    marker_count = result.record["snps"]["distinct"]
    for stage, tasks_per_block in (("link", 1), ("shuffles", 2)):
        sizes = [len(names) for names in task_names if f"dmca-eqtl-{stage}" in str(names)]
        assert max(sizes) == 4 * tasks_per_block
        assert sum(sizes) == -(-marker_count // 16) * tasks_per_block
    pd.testing.assert_frame_equal(result.scan.pairs(), study.scan.pairs())
    assert result.record["pairs"] == study.record["pairs"]
    np.testing.assert_allclose(result.null_statistics, study.null_statistics, atol=1e-4)


@pytest.mark.parametrize("options", [{"n_jobs": 1}, {"n_jobs": 4, "memory": "600MB"}])
def test_n_jobs_and_memory_limit_the_threads(inputs, small_blocks, monkeypatch, options):
    expected = scan(**inputs, n_jobs=3).pairs()
    threads, find_hits = set(), Traits.find_hits

    def record_thread(*arguments):
        threads.add(threading.current_thread())
        return find_hits(*arguments)

    monkeypatch.setattr(Traits, "find_hits", record_thread)
    pd.testing.assert_frame_equal(scan(**inputs, **options).pairs(), expected, check_exact=True)
    assert threads == {threading.current_thread()}


def test_invalid_n_jobs_is_rejected(inputs):
    with pytest.raises(InputError, match="n_jobs=0"):
        eqtl(**inputs, n_jobs=0)
