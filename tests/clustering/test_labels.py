import numpy as np
import pytest

from dmca.array.factor import Factor
from dmca.clustering.labels import (
    compute_cluster_sizes,
    fill_empty_clusters,
    relabel_clusters,
    replace_rows,
    split_largest_clusters,
)


def test_relabelling_preserves_unlabelled_nodes(context):
    labels = Factor("row", np.arange(100) % 4 - 1, 3)
    merged = relabel_clusters(context, labels, np.array([1, 0, 1]))
    np.testing.assert_array_equal(merged.to_numpy(), np.tile([-1, 1, 0, 1], 25))
    assert compute_cluster_sizes(context, merged).tolist() == [25, 50]


def test_empty_cluster_receives_part_of_the_largest_only(context):
    labels = np.repeat([-1, 0, 2], [10, 20, 70])
    split = split_largest_clusters(context, Factor("row", labels, 3), np.array([20, 0, 70]), 0)
    np.testing.assert_array_equal(split.to_numpy()[:30], labels[:30])
    assert compute_cluster_sizes(context, split) == pytest.approx([20, 35, 35], abs=12)


def test_empty_clusters_receive_the_lowest_confidence_nodes_that_are_not_alone(context):
    labels, confidence = np.zeros(100, np.int32), np.ones(100, np.float32)
    nodes = [5, 99, 20, 70, 40]
    labels[nodes], confidence[nodes] = [-1, 1, 2, 2, 0], [0, 0.1, 0.2, 0.2, 0.3]
    factors = Factor("row", labels, 5), Factor("row", confidence)
    filled = fill_empty_clusters(context, *factors, np.array([96, 1, 2, 0, 0])).to_numpy()
    assert np.flatnonzero(filled != labels).tolist() == [20, 40]
    assert filled[[20, 40]].tolist() == [4, 3]


def test_rows_are_replaced_in_every_block(context):
    values, indices = np.arange(100, dtype=np.float32), np.array([99, 0, 16, 15])
    result = replace_rows(context, Factor("row", values.copy()), indices, -values[indices])
    values[indices] *= -1
    np.testing.assert_array_equal(result.to_numpy(), values)
