"""Estimates the memory of a run before its first pass, and refuses a budget that is too small."""

from typing import NamedTuple

import numpy as np

from dmca._types import MB
from dmca.array.block_pass import BlockPass
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.driver.context import FitContext
from dmca.resources.memory import format_size, require_memory, require_worker_memory
from dmca.storage.matrix import Store, TiledMatrix

DEFAULT_PLANNED_CLUSTERS = 16  # planned for while the number is still to be chosen
_FIRST_AUTOMATIC_CLUSTERS = 32  # the choice starts with an embedding of up to twice this width
_MAX_EXTRA_FINE_CLUSTERS = 256  # of an over-clustering, beyond k
_LIVE_FACTOR_COUNT = 3
_MAX_BROADCAST_BYTES = 96 * MB  # of the factors that one pass sends to a worker
# The entries of a column in a link's sample. The fewer let communities form among 70% of noise.
_MIN_COLUMN_ENTRIES, _MAX_COLUMN_ENTRIES = 48, 128
_MIN_SAMPLE_ENTRIES, _TARGET_SAMPLE_ENTRIES, _MAX_SAMPLE_ENTRIES = 2**18, 2**21, 6 * 2**20
_SAMPLE_BYTES_PER_ENTRY = 32  # its parts, their union, its transpose and a subgraph


class MemoryEstimate(NamedTuple):
    task_bytes: int  # the peak of one task
    factor_bytes: int  # all factors that exist at the same time


class MemoryRequirements(NamedTuple):
    client_bytes: int
    worker_bytes: int  # 0 without a cluster


def get_planned_cluster_count(n_clusters: dict[str, int | None]) -> int:
    return max(k or DEFAULT_PLANNED_CLUSTERS for k in n_clusters.values())


def get_sampled_link(store: Store) -> TiledMatrix | None:
    """Return the only matrix if it is a complete link whose smaller domain one task can hold."""
    if len(store.matrices) > 1 or not store.links:
        return None
    [link] = store.links.values()
    return None if len(link.row_blocks) > 1 or link.has_missing else link


def get_link_sample_size(link: TiledMatrix) -> int:
    """Return the number of entries in the sample for label propagation, apart from chance."""
    bounds = np.array([_MIN_COLUMN_ENTRIES, _MAX_COLUMN_ENTRIES]) * min(link.shape)
    size = np.clip(
        np.clip(_TARGET_SAMPLE_ENTRIES, *bounds), _MIN_SAMPLE_ENTRIES, _MAX_SAMPLE_ENTRIES
    )
    return min(int(size), link.n_entries)


def estimate_memory(context: FitContext, n_clusters: int) -> MemoryEstimate:
    """Estimate the memory of a typical pass: each matrix times a dense factor of 2k columns."""
    width, task_bytes = max(2 * n_clusters, DEFAULT_PLANNED_CLUSTERS), []

    def create_placeholder(domain: str) -> Factor:
        return Factor(domain, np.broadcast_to(np.float32(0), (context.sizes[domain], width)))

    for domain in context.sizes:
        block_pass = BlockPass(domain, context.executor.blocks[domain])
        operators = [
            MatrixOperator(matrix)
            for matrix in context.store.matrices.values()
            if domain in matrix.row_blocks
        ]
        for operator in operators:
            block_pass.add_operand(operator @ create_placeholder(operator.get_other_domain(domain)))
        block_pass.add_output(OutputSpec(width=width, operators=operators))
        task_bytes.append(block_pass.min_task_bytes)
    return MemoryEstimate(
        max(task_bytes), _LIVE_FACTOR_COUNT * 4 * width * sum(context.sizes.values())
    )


def require_resources(context: FitContext, n_clusters: dict[str, int | None]) -> None:
    """Refuse a budget or a scratch disk that cannot suffice for a fit and its association test.

    A number of clusters that is None is planned at the first resolution of its selection. If the
    data need a finer one, each wider pass is checked when it is reached.
    """
    estimate, operation = (
        estimate_memory(context, get_planned_cluster_count(n_clusters)),
        "fit these data",
    )
    if None in n_clusters.values():
        operation += " with automatic k"
    _require_memory(context, _get_memory_requirements(context, n_clusters), operation)
    if estimate.factor_bytes > context.executor.plan.budget:
        context.executor.spill_policy.require_scratch(estimate.factor_bytes)


def require_test_resources(context: FitContext, n_clusters: int) -> None:
    """Refuse a budget that cannot suffice to test a model with `n_clusters` clusters."""
    _require_memory(context, _get_peak_requirements(context, n_clusters), "test the associations")


def _require_memory(context: FitContext, requirements: MemoryRequirements, operation: str) -> None:
    require_memory(
        context.executor.plan.budget,
        requirements.client_bytes,
        operation,
        requirements.worker_bytes,
    )
    if context.executor.cluster is not None:
        require_worker_memory(
            context.executor.get_worker_plan().budget, requirements.worker_bytes, operation
        )


def _get_memory_requirements(
    context: FitContext, n_clusters: dict[str, int | None]
) -> MemoryRequirements:
    """Return the budgets at which typical tasks run with a cache, and the largest one can run."""
    max_clusters = max(
        count or min(_FIRST_AUTOMATIC_CLUSTERS, context.sizes[domain])
        for domain, count in n_clusters.items()
    )
    peak = _get_peak_requirements(context, max_clusters)
    task_bytes = estimate_memory(context, get_planned_cluster_count(n_clusters)).task_bytes
    typical_bytes = context.executor.plan.get_required_budget(
        task_bytes if context.executor.cluster is None else task_bytes // 4
    )
    return peak._replace(client_bytes=max(peak.client_bytes, typical_bytes))


def _get_peak_requirements(context: FitContext, n_clusters: int) -> MemoryRequirements:
    """Return the budgets at which the largest task runs alone, without a tile cache."""
    estimate = estimate_memory(context, n_clusters)
    # The widest pass computes the block sums of k clusters and of a finer partition together. It
    # holds 4 copies of that many columns, where the typical pass holds 14 copies of k columns.
    column_count = n_clusters + min(4 * n_clusters, n_clusters + _MAX_EXTRA_FINE_CLUSTERS)
    task_bytes = int(max(4 * column_count / (14 * n_clusters), 1) * estimate.task_bytes)
    if (link := get_sampled_link(context.store)) is not None:
        task_bytes = max(task_bytes, _SAMPLE_BYTES_PER_ENTRY * get_link_sample_size(link))
    if context.executor.cluster is None:
        return MemoryRequirements(context.executor.plan.get_minimum_budget(task_bytes), 0)
    broadcast_bytes = min(estimate.factor_bytes // _LIVE_FACTOR_COUNT, _MAX_BROADCAST_BYTES)
    # The largest pass reads only labels. Passes over dense factors, which are broadcast to the
    # workers, take at most half as much.
    worker_bytes = max(
        context.executor.get_worker_plan().get_minimum_budget(task_bytes),
        context.executor.get_worker_plan(broadcast_bytes).get_minimum_budget(task_bytes // 2),
    )
    return MemoryRequirements(context.executor.plan.get_minimum_budget(0), worker_bytes)


def describe_plan(context: FitContext, n_clusters: dict[str, int | None]) -> list[str]:
    """Return the lines of `dmca info` on the budget, concurrency, tile cache and factors."""
    executor, estimate = (
        context.executor,
        estimate_memory(context, get_planned_cluster_count(n_clusters)),
    )
    if executor.cluster is None:
        plan, process_count, processes = executor.plan, 1, "in this process"
    else:
        plan, process_count = executor.get_worker_plan(), len(executor.cluster.workers)
        processes = f"on each of {process_count} workers"
    pass_plan = plan.plan_pass(estimate.task_bytes, min(estimate.factor_bytes, plan.factor_bytes))
    tile_bytes = sum(matrix.tile_bytes for matrix in context.store.matrices.values())
    cached_fraction = min(process_count * pass_plan.cache_bytes / tile_bytes, 1)
    storage = "memory"
    if estimate.factor_bytes > executor.factor_allowance:
        storage = f"scratch zarr in {executor.spill_policy.scratch.parent}"
    requirements = _get_memory_requirements(context, n_clusters)
    minimum = format_size(requirements.worker_bytes or requirements.client_bytes)
    return [
        f"budget: {format_size(plan.budget)} {processes}; the minimum is {minimum}",
        f"concurrency: {pass_plan.max_concurrency} tasks at once {processes}, "
        f"of up to {format_size(estimate.task_bytes)} each",
        f"tile cache: {cached_fraction:.0%} of {format_size(tile_bytes)}; "
        "the rest is read in each pass",
        f"factors: about {format_size(estimate.factor_bytes)}, in {storage}",
    ]
