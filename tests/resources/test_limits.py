import asyncio

import pytest
from distributed.system import MEMORY_LIMIT

import dmca
from dmca._types import MB
from dmca.resources import limits
from dmca.resources.cluster import ClusterScheduler
from dmca.resources.memory import resolve_memory_budget
from dmca.resources.process import get_resident_bytes
from dmca.resources.scheduler import get_thread_count
from tests.cluster import start_client


@pytest.mark.parametrize(
    ("variables", "expected_mebibytes"),
    [
        ({"MEM_PER_NODE": 300, "CPUS_ON_NODE": 2}, 300),
        ({"MEM_PER_CPU": 100, "CPUS_ON_NODE": 3}, 300),
        ({"MEM_PER_CPU": 100, "CPUS_ON_NODE": 8, "CPUS_PER_TASK": 2}, 200),
    ],
)
def test_slurm_memory_limits_the_default_budget(monkeypatch, variables, expected_mebibytes):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert resolve_memory_budget(None) == expected_mebibytes * 2**20


@pytest.mark.parametrize("variable", ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"])
def test_slurm_limits_the_cpu_count(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert limits.get_process_cpu_count() == 1


@pytest.mark.parametrize(
    ("controllers", "limit_file", "usage_file", "prefix"),
    [
        ("", "memory.max", "memory.current", ""),
        ("", "memory.high", "memory.current", ""),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_cgroup_usage_counts_without_page_cache(
    monkeypatch, tmp_path, controllers, limit_file, usage_file, prefix
):
    (tmp_path / "membership").write_text(f"0:{controllers}:/job/step\n")
    job_directory = tmp_path / controllers / "job"
    (job_directory / "step").mkdir(parents=True)
    (job_directory / "step" / limit_file).write_text("max\n")
    (job_directory / limit_file).write_text(f"{1000 * MB}\n")
    (job_directory / usage_file).write_text(f"{900 * MB}\n")
    (job_directory / "memory.stat").write_text(f"anon 1\n{prefix}inactive_file {200 * MB}\n")
    monkeypatch.setattr(limits, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    assert limits.get_available_memory() - get_resident_bytes() == pytest.approx(300 * MB, rel=0.05)


def test_a_task_uses_the_limits_of_its_worker():
    with start_client(n_workers=1, memory_limit="3GB") as client:
        assert client.submit(resolve_memory_budget, None).result() <= 2100 * MB
        assert client.submit(get_thread_count).result() == 1


def test_workers_without_a_limit_share_their_host():
    with start_client(n_workers=7, memory_limit=0) as client:
        cluster = ClusterScheduler(client)
        cluster.refresh_workers()
        assert 0 < 7 * cluster.min_worker_memory <= MEMORY_LIMIT / 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_asynchronous_client_works_from_a_thread_only():
    matrix = dmca.datasets.planted((60, 40), 2).links["row", "column"]
    model = dmca.MCA.from_paper(2, max_iter=1)

    async def fit_model():
        async with start_client(asynchronous=True, n_workers=1):
            with pytest.raises(dmca.InputError, match=r"asyncio\.to_thread"):
                model.fit(matrix)
            return await asyncio.to_thread(model.fit, matrix)

    assert asyncio.run(fit_model()).n_clusters_["row"] == 2
