from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from dmca._types import MB
from dmca.array.calls import LazyCall
from dmca.array.executor import BlockExecutor
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.errors import BudgetError
from dmca.resources.memory import PROCESS_BYTES
from dmca.resources.scheduler import limit_threads
from dmca.storage.arrays import StoredArray
from dmca.storage.build import build_store
from dmca.storage.names import NodeNames
from dmca.storage.partition import choose_block_size
from dmca.storage.sources import ArraySource

SIZES = {"a": 61, "b": 37}


@dataclass(frozen=True)
class ScaleByIndex:
    def __call__(self, values, get_indices):
        rows, columns = get_indices()
        return values * (1 + rows + 2 * columns)


def copy_block(nodes, block):
    return block, block.sum(axis=0, dtype=np.float64)


def build_example(dense, transposed=False, **options):
    generator = np.random.default_rng(0)
    link = generator.random((61, 37)) * (generator.random((61, 37)) < 0.3)
    network = generator.random((61, 61)) * (generator.random((61, 61)) < 0.2)
    convert = np.asarray if dense else sparse.csr_array
    pair, link = (("b", "a"), link.T) if transposed else (("a", "b"), link)
    store = build_store(
        {domain: NodeNames.from_count(size) for domain, size in SIZES.items()},
        {pair: ArraySource("link", convert(link))},
        {"a": ArraySource("network", convert(network))},
        **options,
    )
    return store, {pair: link, ("a", "a"): np.maximum(network, network.T)}


def run_two_passes(store, scratch=None):
    link, network = (MatrixOperator(store.matrices["a", q]) for q in "ba")
    start = Factor("b", np.random.default_rng(1).random((37, 4)))
    with BlockExecutor(store, scratch=scratch) as executor:
        first, _ = executor.map_blocks("a", copy_block, link @ start, outputs=[OutputSpec(width=4)])
        outputs = [OutputSpec(width=4, operators=[link])]
        second, total = executor.map_blocks("a", copy_block, network @ first, outputs=outputs)
        sample = executor.take_rows(second, np.array([60, 2]))
        product = executor.multiply("b", link @ second)
        return second.array, [second.to_numpy(), sample, total, product.to_numpy()]


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_match_numpy(tiling, dense, transposed, tmp_path):
    store, matrices = build_example(
        dense, transposed, target=tmp_path / "s" if transposed else None
    )
    generator = np.random.default_rng(1)
    with BlockExecutor(store) as executor:
        for pair, matrix in matrices.items():
            operator = MatrixOperator(store.matrices[pair]).with_transforms(ScaleByIndex())
            scaled = ScaleByIndex()(matrix, lambda matrix=matrix: np.indices(matrix.shape))
            for (p, q), W in {pair[::-1]: scaled.T, pair: scaled}.items():
                H, vector = generator.random((SIZES[q], 19)), generator.random(SIZES[q])
                labels = generator.integers(-1, 3, SIZES[q])
                for factor, dense_factor in [
                    (Factor(q, H), H),
                    (Factor(q, vector), vector),
                    (Factor(q, labels, clusters=3), np.eye(4)[labels, :3]),
                ]:
                    actual = executor.multiply(p, operator @ factor).array
                    assert isinstance(actual, da.Array)
                    np.testing.assert_allclose(actual.compute(), W @ dense_factor, rtol=1e-5)


def test_transpose_product_needs_no_second_pass():
    store, matrices = build_example(dense=False)
    W, operator = matrices["a", "b"], MatrixOperator(store.matrices["a", "b"])
    H = np.random.default_rng(1).random((37, 4))
    with BlockExecutor(store) as executor:
        outputs = [OutputSpec(width=4, operators=[operator], keep=False)]
        WH, total = executor.map_blocks("a", copy_block, operator @ Factor("b", H), outputs=outputs)
        actual = executor.multiply("b", operator @ WH).to_numpy()
    np.testing.assert_allclose(actual, W.T @ W @ H, rtol=1e-5)
    np.testing.assert_allclose(total, (W @ H).sum(axis=0), rtol=1e-5)
    assert executor.pass_count == 1
    assert WH.array is None


def test_threads_and_spilling_do_not_change_a_bit(tiling, monkeypatch, tmp_path):
    store, _ = build_example(dense=False, target=tmp_path / "s")
    with limit_threads(3):
        array, expected = run_two_passes(store)
    assert isinstance(array, da.Array)
    np.testing.assert_array_equal(expected[1], expected[0][[60, 2]])
    monkeypatch.setattr("dmca.array.spilling.SMALL_FACTOR_BYTES", 0)
    monkeypatch.setattr("dmca.resources.memory_plan._FACTOR_FRACTION", 0)
    with limit_threads(1):
        array, actual = run_two_passes(store, tmp_path)
    assert isinstance(array, StoredArray)
    np.testing.assert_equal(actual, expected)
    del array
    assert not list(tmp_path.glob("dmca-scratch-*"))


def test_a_small_budget_splits_a_wide_transpose_product_by_columns(monkeypatch):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 4)
    monkeypatch.setattr("dmca.storage.partition.MAX_TILE_WIDTH", {False: 5, True: 5})
    store, width = build_example(dense=False)[0], 20_000
    operator = MatrixOperator(store.matrices["a", "b"])
    H = Factor("a", np.random.default_rng(1).random((61, width), np.float32))

    def multiply(memory):
        with BlockExecutor(store, memory) as executor:
            outputs = [OutputSpec(width=width, operators=[operator], keep=False)]
            copy, _ = executor.map_blocks("a", copy_block, H, outputs=outputs)
            product = executor.multiply("b", operator @ copy)
            return product.array.npartitions, product.to_numpy()

    whole, split = multiply("2GB"), multiply(PROCESS_BYTES + 10 * MB)
    assert (whole[0], split[0]) == (1, 8)
    np.testing.assert_array_equal(split[1], whole[1])
    with pytest.raises(BudgetError, match="pass over the nodes of a"):
        multiply(PROCESS_BYTES + 3 * MB)


@pytest.mark.parametrize("block_count", [3, 6, 13])
def test_partial_sums_of_single_blocks_do_not_depend_on_the_tasks(block_count, monkeypatch):
    monkeypatch.setattr("dmca.array.block_pass._MIN_ENTRIES_PER_SUM_ROW", 0.01)
    store, _ = build_example(dense=False, block_sizes={"a": -(-61 // block_count), "b": 37})
    with limit_threads(1):
        expected = run_two_passes(store)[1]
    with limit_threads(4):
        np.testing.assert_equal(run_two_passes(store)[1], expected)


@pytest.mark.parametrize(
    ("node_count", "entry_count", "block_count"),
    [(3000, 50_000, 1), (3000, 500_000, 2), (20_000, 12_500_000, 32), (10**6, 10**8, 48)],
)
def test_blocks_become_numerous_before_they_become_large(node_count, entry_count, block_count):
    assert round(node_count / choose_block_size(node_count, entry_count)) == block_count


def test_the_configured_scheduler_runs_every_graph(tiling):
    store, graphs = build_example(dense=False)[0], []

    def record_graph(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys)

    expected = run_two_passes(store)[1]
    with dask.config.set(scheduler=record_graph):
        np.testing.assert_equal(run_two_passes(store)[1], expected)
    assert len(graphs) >= 3


def test_lazy_dask_expressions_and_single_task_calls(tiling):
    store, matrices = build_example(dense=False)
    H = np.random.default_rng(1).random((37, 3))
    expected = matrices["a", "b"] @ H
    with BlockExecutor(store) as executor:
        WH = executor.multiply("a", MatrixOperator(store.matrices["a", "b"]) @ Factor("b", H))
        lazy = WH.to_dask(executor.blocks["a"])
        doubled = executor.persist_array("a", 2 * lazy)
        gram = executor.compute_array(lazy.T @ lazy)
        total = executor.call_function(np.sum, [WH, doubled], 0)
    np.testing.assert_allclose(gram, expected.T @ expected, rtol=1e-5)
    np.testing.assert_allclose(total, 3 * expected, rtol=1e-5)


def test_persisted_values_connect_passes_and_calls(tiling):
    store, _ = build_example(dense=False)
    values = np.arange(61.0)
    with BlockExecutor(store) as executor:
        blocks = executor.map_blocks(
            "a", lambda nodes, block: [block], Factor("a", values), persist_summary=True
        )
        cumulative = executor.persist_call(lambda blocks: np.concatenate(blocks).cumsum(), blocks)
        factor, _ = executor.map_blocks(
            "a", lambda nodes, sums: (sums[nodes], None), cumulative, outputs=[OutputSpec()]
        )
        assert executor.call_function(np.max, cumulative) == values.sum()
    assert cumulative.array.nbytes == values.nbytes
    np.testing.assert_array_equal(factor.to_numpy(), values.cumsum())


def test_a_lazy_call_runs_once_for_all_calls_that_use_it():
    values, arguments = np.arange(61.0), []

    def double_values(rows):
        arguments.append(rows)
        return 2 * rows

    with BlockExecutor(build_example(dense=False)[0]) as executor:
        doubled = LazyCall(double_values, Factor("a", values))
        total = LazyCall(np.sum, [doubled, LazyCall(np.negative, doubled), doubled])
        [result], [persisted] = executor.run_calls([total], [doubled])
        assert executor.call_function(np.sum, persisted) == result == 2 * values.sum()
    assert len(arguments) == 1


@pytest.mark.parametrize("width", [1, 2, 7, 16, 31, 32, 48, 80, 112])
def test_every_width_of_the_sparse_kernel(width):
    store, matrices = build_example(dense=False)
    H = np.random.default_rng(1).random((37, width))
    with BlockExecutor(store) as executor:
        actual = executor.multiply("a", MatrixOperator(store.matrices["a", "b"]) @ Factor("b", H))
    np.testing.assert_allclose(actual.to_numpy(), matrices["a", "b"] @ H, rtol=1e-5)
