"""The phases of a distributed import, on threads and with many small runs and key ranges."""

import numpy as np
import pyarrow as pa
import pytest

from dmca.data.distributed_index import DistributedEdges, DistributedIndex
from dmca.data.node_index import NodeIndex
from dmca.data.run_merge import WorkerPool
from dmca.io.matrices import TEXT, Edges
from dmca.resources.scheduler import LocalScheduler
from dmca.resources.scratch import ScratchDirectory
from dmca.storage import shuffle
from dmca.storage.buckets import BucketSorter
from dmca.storage.names import choose_chunk_size
from dmca.storage.sources import EntryBatch


class BatchPartitions:
    def __init__(self, batches):
        self.batches = batches

    def map_partitions(self, consume, scheduler, max_concurrency):
        return [consume(self.batches[:5]), consume([]), consume(self.batches[5:])]


@pytest.mark.parametrize("fixed_count", [0, 40])
def test_merged_runs_give_fixed_then_sorted_ids(tmp_path, monkeypatch, fixed_count):
    monkeypatch.setattr("dmca.data.name_checks._MAX_SPELLING_CHECK_NODES", 0)
    monkeypatch.setattr("dmca.storage.names._CHUNK_TEXT_BYTES", 100)
    rng = np.random.default_rng(0)
    # UTF-16 would order the last two characters differently.
    names = np.array(
        [f"{prefix}{i}" for prefix in ("", "a", "Z", "\uff21", "𝒜") for i in range(60)]
    )
    endpoints = rng.choice(names, (9, 2, 50))
    batches = [Edges(*(pa.array(x, TEXT) for x in pair), rng.random(50)) for pair in endpoints]
    fixed_names = rng.permutation(names)[:fixed_count].tolist()
    node_index = NodeIndex("paper", lambda *_: None)
    if fixed_count:
        node_index.add_axis("names=", fixed_count, pa.array(fixed_names, TEXT))
    with LocalScheduler() as scheduler:
        pool = WorkerPool(scheduler, str(tmp_path), 8000, 2)
        index = DistributedIndex(node_index, pool)
        edges = DistributedEdges("edges", BatchPartitions(batches), [index, index], pool)
        node_names = index.assign_ids()

    expected = fixed_names + sorted(set(endpoints.ravel()) - set(fixed_names))
    assert node_names.read_all().tolist() == expected
    assert node_names.chunk_size == choose_chunk_size([len(name.encode()) for name in expected])
    source = edges.create_source((len(expected), len(expected)))
    rows, columns, weights = map(np.concatenate, zip(*source.batches, strict=True))
    assert len(source.partitions) > 2
    np.testing.assert_array_equal(node_names.take_names(rows), endpoints[:, 0].ravel())
    np.testing.assert_array_equal(node_names.take_names(columns), endpoints[:, 1].ravel())
    np.testing.assert_array_equal(weights, np.concatenate([batch.weights for batch in batches]))


def test_shuffled_buckets_hold_the_records_of_a_local_sort(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "MAX_SORT_ENTRIES", 7)
    monkeypatch.setattr(shuffle, "_MAX_FILE_ENTRIES", 30)
    rng, shape, block_size = np.random.default_rng(0), (30, 5), 8
    sorter, fragments = BucketSorter(shape, block_size, ScratchDirectory(tmp_path)), []
    for size in 70, 0, 3, 45:
        rows = rng.choice([0, 1, 9, 29], size)  # the third block is empty
        batch = EntryBatch(rows, rng.integers(5, size=size), rng.random(size))
        sorter.add_entries(*batch)
        result = shuffle._sort_partition(str(tmp_path), shape, {0: block_size}, iter, [batch])
        fragments += result.fragments[0]
    buckets = shuffle.ShuffledBuckets(shape, block_size, str(tmp_path), np.concatenate(fragments))

    np.testing.assert_array_equal(buckets.counts, sorter.counts)
    for block_index in range(4):
        records = [row for part in sorter.iter_records(block_index) for row in part.tolist()]
        expected = [records[start : start + 7] for start in range(0, len(records), 7)]
        assert [part.tolist() for part in buckets.iter_records(block_index)] == expected
