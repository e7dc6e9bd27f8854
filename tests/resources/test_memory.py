import re

import numpy as np
import pytest

import dmca
from dmca._types import MB
from dmca.array.executor import BlockExecutor
from dmca.cli import main
from dmca.driver.context import FitContext
from dmca.driver.planning import require_resources
from dmca.resources.cache import TileCache
from dmca.resources.memory import format_size, resolve_memory_budget
from dmca.resources.memory_plan import MemoryPlan


@pytest.mark.parametrize("budget", [600 * MB, 2000 * MB, 50_000 * MB])
@pytest.mark.parametrize("is_elastic", [False, True])
def test_a_pass_stays_inside_the_budget(budget, is_elastic):
    plan = MemoryPlan(budget, base_bytes=400 * MB, thread_count=16)
    concurrency, task_bytes, cache_bytes = plan.plan_pass(70 * MB, plan.factor_bytes, is_elastic)
    assert 1 <= concurrency <= 16
    assert task_bytes >= 70 * MB
    fixed_bytes = plan.base_bytes + plan.reserved_bytes + plan.factor_bytes
    assert fixed_bytes + concurrency * task_bytes + cache_bytes <= budget


def test_budget_in_the_error_message_suffices():
    data = dmca.datasets.planted().build()
    with pytest.raises(dmca.BudgetError) as exception_info:
        dmca.MCA(4, memory="50MB").fit(data)
    required_budget = re.search(r"at least (\w+)", str(exception_info.value))[1]
    model = dmca.MCA(4, memory=required_budget).fit(data)
    np.testing.assert_array_equal(model.labels_["row"], dmca.MCA(4).fit(data).labels_["row"])


def test_error_with_started_workers_names_the_total_budget(tmp_path, capsys):
    dmca.datasets.planted((3000, 60_000), degree=50).build(tmp_path / "data.zarr")
    fit = ["fit", f"{tmp_path}/data.zarr", "--out", f"{tmp_path}/out", "--workers", "1"]
    assert main([*fit, "-k", "2000", "--memory", "1.1GB"]) == 2
    required_budget = re.search(
        r"1.1GB is .* with --workers 1. It takes at least (\S+):", capsys.readouterr().err
    )
    assert resolve_memory_budget(required_budget[1]) > 1100 * MB


@pytest.mark.slow
def test_the_named_budget_suffices_for_automatic_k_and_the_test(monkeypatch):
    data, executed_passes = dmca.datasets.planted((3000, 600), 12, degree=30).build(), []
    monkeypatch.setattr(BlockExecutor, "_finish_pass", lambda each: executed_passes.append(each))
    with pytest.raises(dmca.BudgetError, match="automatic k") as exception_info:
        dmca.MCA(memory="422MB").fit(data)
    assert executed_passes == []
    model = dmca.MCA(memory=re.search(r"at least (\S+):", str(exception_info.value))[1]).fit(data)
    assert model.n_clusters_["row"] == 12
    assert model.test_associations(data)["significant"].any()

    executed_passes.clear()
    with pytest.raises(dmca.BudgetError, match="test the associations"):
        model.set_params(memory="421MB").test_associations(data)
    assert executed_passes == []


def test_automatic_k_is_planned_at_its_first_resolution():
    store = dmca.datasets.planted((250_000, 250_000), degree=1).build().store
    with FitContext(store, "1GB") as context:
        require_resources(context, dict.fromkeys(store.sizes))
        with pytest.raises(dmca.BudgetError, match="fit these data"):
            require_resources(context, dict.fromkeys(store.sizes, 256))


def test_formatted_sizes_are_rounded_up_and_can_be_parsed():
    assert format_size(1_234_000_001) == "1.24GB"
    assert resolve_memory_budget("1.24GB") == 1_240_000_000
    with pytest.raises(dmca.InputError, match="'lots' is not a size"):
        resolve_memory_budget("lots")


def test_the_default_budget_follows_a_slurm_job(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1500")
    assert resolve_memory_budget(None) < 1500 * 2**20


def test_a_cyclic_scan_larger_than_the_cache_still_hits():
    cache, hit_count = TileCache(), 0
    for pass_index in range(5):
        cache.start_pass(pass_index, capacity=3)
        for key in range(10):
            hit_count += cache.get(key) is not None
            cache.try_insert(key, "tiles", 1)
    assert (hit_count, cache.size) == (12, 3)
