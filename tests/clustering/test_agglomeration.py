from itertools import combinations

import numpy as np
import pytest
from scipy.special import xlogy

from dmca.clustering.agglomeration import build_label_maps, iter_merges, merge_clusters
from dmca.clustering.block_model import compute_information


def compute_information_and_cost(tables, sizes, weights, label_maps):
    """Evaluate both from their definitions."""
    H = {p: np.eye(label_map.max() + 1)[label_map] for p, label_map in label_maps.items()}
    information = sum(
        weights[p, q] * compute_information(H[p].T @ B @ H[q]) for (p, q), B in tables.items()
    )
    cell_count = sum((H[p].shape[1] - 1) * (H[q].shape[1] - 1) for p, q in tables)
    merged = [sizes[p] @ H[p] for p in sizes]
    return np.array([information, cell_count - sum(xlogy(n, n / n.sum()).sum() for n in merged)])


def test_every_merge_has_the_lowest_ratio_and_exact_loss():
    rng = np.random.default_rng(0)
    sizes = {p: rng.integers(1, 30, k) for p, k in {"a": 6, "b": 5, "c": 4}.items()}
    tables = {("a", "b"): rng.poisson(3, (6, 5)) * 1.0, ("c", "a"): rng.gamma(1, 9, (4, 6))}
    problem = tables, sizes, {("a", "b"): 1.0, ("c", "a"): 0.4}
    path = list(iter_merges(*problem, dict.fromkeys(sizes, 1)))
    assert len(path) == 5 + 4 + 3
    for step, merge in enumerate(path):
        label_maps = build_label_maps(path[:step], sizes)
        before, candidates = compute_information_and_cost(*problem, label_maps), []
        for p, label_map in label_maps.items():
            for a, b in combinations(range(label_map.max() + 1), 2):
                merged_map = np.unique(np.where(label_map == b, a, label_map), return_inverse=True)[
                    1
                ]
                candidates.append(
                    before - compute_information_and_cost(*problem, label_maps | {p: merged_map})
                )
        actual = before - compute_information_and_cost(
            *problem, build_label_maps(path[: step + 1], sizes)
        )
        assert (merge.loss, merge.saving) == pytest.approx(tuple(actual), abs=1e-9)
        min_ratio = min(loss / saving for loss, saving in candidates)
        assert merge.loss / merge.saving == pytest.approx(min_ratio, abs=1e-9)


def test_split_network_clusters_are_merged_and_empty_clusters_removed():
    truth = np.array([0, 1, 0, 2, 1, 2])
    table = np.pad(np.where(truth[:, None] == truth, 90.0, 3.0), (0, 1))
    sizes = {"a": np.append(np.full(6, 10), 0)}
    label_maps = merge_clusters({("a", "a"): table}, sizes, {("a", "a"): 1.0}, {"a": 3})
    assert label_maps["a"].tolist() == [*truth, 0]
