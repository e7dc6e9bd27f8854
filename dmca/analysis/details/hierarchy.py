"""Coarser and finer levels around a solution's clusters, from a sample of its embedding.

Each cluster is bisected for as long as its rows are bimodal, which gives the leaves. Average
linkage joins the leaves within each cluster, and then the clusters. The levels are the cuts of
that tree at which the distances between groups clearly exceed those within them.
"""

from collections.abc import Iterator
from math import ceil
from operator import itemgetter

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist

from dmca.analysis.details.stratified_sample import (
    SampleParts,
    StratifiedSampler,
    concatenate_sample,
)
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.rows import normalize_rows
from dmca.driver.context import FitContext
from dmca.kernels.block_sums import sum_rows_by_label
from dmca.kernels.random import derive_seed

# The sample has about this many nodes, unless its rows would have more elements.
_SAMPLE_SIZE, _SAMPLE_SIZE_PER_CLUSTER, _MAX_SAMPLE_ELEMENTS = 2**13, 256, 2**22
_MIN_LEAF_SIZE, _MAX_DEPTH = 16, 5  # in the sample; of the bisections
_AXIS_COUNT, _KMEANS_STEPS = 8, 5
# The fraction of the variance along its axis that a bisection must explain in m held-out rows is
# _MIN_BIMODALITY + _BIMODALITY_MARGIN / sqrt(m). A normal distribution gives 0.64 ± 0.3 / sqrt(m).
_MIN_BIMODALITY, _BIMODALITY_MARGIN = 0.68, 1.0
_MIN_COUNT_RATIO = 1.5  # of the numbers of groups in successive levels
# Of the mean heights of the merges above and below a cut. Leaves have the noisier centers.
_MIN_COARSE_HEIGHT_RATIO, _MIN_FINE_HEIGHT_RATIO = 1.08, 1.3


def build_hierarchy(
    context: FitContext,
    labels: Factor,
    sizes: np.ndarray,
    embedding: Factor,
    seed: int,
    can_split: bool,
) -> tuple[Factor, np.ndarray, int]:
    """Return the fields `leaves`, `levels` and `label_level` of `ClusterDetails`.

    `embedding` holds encoded directions. Unless `can_split` is true, the leaves are the clusters.
    """
    p, k = labels.domain, len(sizes)
    count = max(_SAMPLE_SIZE // k, _SAMPLE_SIZE_PER_CLUSTER)
    count = max(min(count, _MAX_SAMPLE_ELEMENTS // (k * embedding.width)), 2)
    sampler = StratifiedSampler.from_sizes(sizes, count, derive_seed(seed, "hierarchy", p))
    sample = context.map_blocks(p, sampler.take_rows, labels, embedding, persist_summary=True)
    result = context.executor.persist_call(_fit_hierarchy, sample, k, can_split)
    levels = context.executor.call_function(itemgetter(0), result)
    label_level = find_label_level(levels, k)
    if len(levels) == k:
        return labels, levels, label_level
    outputs = [OutputSpec("int32", clusters=len(levels))]
    leaves, _ = context.map_blocks(p, _assign_leaves, labels, embedding, result, outputs=outputs)
    return leaves, levels, label_level


def build_coarse_levels(centers: np.ndarray) -> np.ndarray:
    """Return the table of levels for clusters with unit `centers`. The last is the clusters."""
    levels = _select_levels(centers, np.zeros(len(centers), int), _MIN_COARSE_HEIGHT_RATIO)
    return np.column_stack([*levels, np.arange(len(centers))]).astype(np.int32)


def find_label_level(levels: np.ndarray, k: int) -> int:
    """Return the index of the level with `k` groups. No two levels have the same number."""
    return levels.max(axis=0).tolist().index(k - 1)


def _fit_hierarchy(
    parts: SampleParts, k: int, can_split: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the table of levels, and the centers of each cluster's leaves."""
    labels, rows = concatenate_sample(parts)
    is_embedded = rows.any(axis=1)
    labels, points = labels[is_embedded], normalize_rows(rows[is_embedded])
    centers = normalize_rows(sum_rows_by_label(points, labels, k))
    members = _group_indices(labels, k)
    leaf_centers = [
        _find_leaf_centers(points[members[c]]) if can_split else centers[[c]] for c in range(k)
    ]
    parents = np.repeat(np.arange(k), [len(each) for each in leaf_centers])
    levels = [*build_coarse_levels(centers)[parents].T]
    if len(parents) > k:
        directions = normalize_rows(np.vstack(leaf_centers))
        fine_levels = _select_levels(directions, parents, _MIN_FINE_HEIGHT_RATIO)
        levels += [*fine_levels, np.arange(len(parents))]
    return np.column_stack(levels).astype(np.int32), leaf_centers


def _group_indices(labels: np.ndarray, k: int) -> list[np.ndarray]:
    """Return the indices of the members of each of `k` clusters."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(k)))[1:]


def _find_leaf_centers(points: np.ndarray) -> np.ndarray:
    """Return the centers of the groups that recursive bisection finds, the largest first."""
    groups = sorted(_iter_leaves(points, _MAX_DEPTH), key=len, reverse=True)
    return np.array([group.sum(axis=0) / max(len(group), 1) for group in groups])


def _iter_leaves(points: np.ndarray, depth: int) -> Iterator[np.ndarray]:
    side = _bisect_points(points) if depth and len(points) >= 2 * _MIN_LEAF_SIZE else None
    if side is None:
        yield points
    else:
        yield from _iter_leaves(points[side], depth - 1)
        yield from _iter_leaves(points[~side], depth - 1)


def _bisect_points(points: np.ndarray) -> np.ndarray | None:
    """Return a mask of one of two groups, or None if held-out points are not bimodal.

    2-means runs on every other point from several axes at once, and the most bimodal one is tested.
    """
    points = points - points[::2].mean(axis=0)
    training = np.ascontiguousarray(points[::2])
    seeds = training[:: ceil(len(training) / _AXIS_COUNT)]
    axes, thresholds = seeds @ training.T @ training, 0.0  # one step of the power method
    for _ in range(_KMEANS_STEPS):
        sides = (axes @ training.T > thresholds).astype(np.float32)
        totals, counts = sides @ training, sides.sum(axis=1, keepdims=True)
        first, second = totals / counts.clip(1), -totals / (len(training) - counts).clip(1)
        axes = first - second
        thresholds = (first**2 - second**2).sum(axis=1, keepdims=True) / 2
    sides = (positions := axes @ points.T) > thresholds
    best = _compute_bimodality(positions[:, ::2], sides[:, ::2]).argmax()
    if not _MIN_LEAF_SIZE <= np.count_nonzero(sides[best]) <= len(points) - _MIN_LEAF_SIZE:
        return None
    required = _MIN_BIMODALITY + _BIMODALITY_MARGIN / (len(points) / 2) ** 0.5
    is_bimodal = _compute_bimodality(positions[:, 1::2], sides[:, 1::2])[best] > required
    return sides[best] if is_bimodal else None


def _compute_bimodality(positions: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the fraction of the variance of each row of `positions` that `sides` explains."""
    centered, fractions = positions - positions.mean(axis=1, keepdims=True), sides.mean(axis=1)
    variances = np.vecdot(centered, centered) * fractions * (1 - fractions) * sides.shape[1]
    return np.vecdot(centered, sides) ** 2 / np.maximum(variances, 1e-12)


def _select_levels(centers: np.ndarray, parents: np.ndarray, min_ratio: float) -> list[np.ndarray]:
    """Return the groups of `centers` in each level between `parents` and the single centers."""
    merges = []  # the height, and a center of either group
    for members in _group_indices(parents, parents.max() + 1):
        if len(members) > 1:
            representatives = list(members)
            for first, second, height, _ in linkage(pdist(centers[members]), "average"):
                representatives.append(representatives[int(first)])
                merges.append((height, representatives[-1], representatives[int(second)]))
    merges.sort(key=itemgetter(0))
    heights = np.array([merge[0] for merge in merges])
    cuts = set(_iter_cuts(heights, len(centers), min_ratio, 0, len(merges)))
    groups, levels = np.arange(len(centers)), []
    for count, (_, first, second) in enumerate(merges[: max(cuts, default=0)], start=1):
        groups[groups == groups[second]] = groups[[first, second]].min()
        groups[groups == groups[first]] = groups[second]
        if count in cuts:
            levels.append(np.unique(groups, return_inverse=True)[1])
    return levels[::-1]


def _iter_cuts(
    heights: np.ndarray, leaf_count: int, min_ratio: float, start: int, stop: int
) -> Iterator[int]:
    """Yield the numbers of merges, between `start` and `stop`, after which there is a level."""
    cuts = np.arange(start + 1, stop)
    counts = leaf_count - cuts
    cuts = cuts[
        (counts * _MIN_COUNT_RATIO <= leaf_count - start)
        & (counts >= _MIN_COUNT_RATIO * (leaf_count - stop))
    ]
    if len(cuts):
        cut = int(cuts[np.argmax(heights[cuts] - heights[cuts - 1])])
        if heights[cut:stop].mean() > min_ratio * heights[start:cut].mean():
            yield cut
            yield from _iter_cuts(heights, leaf_count, min_ratio, start, cut)
            yield from _iter_cuts(heights, leaf_count, min_ratio, cut, stop)


def _assign_leaves(
    nodes: slice, labels: np.ndarray, rows: np.ndarray, fit: tuple[np.ndarray, list[np.ndarray]]
) -> tuple[np.ndarray, None]:
    """Return the nearest leaf in each node's cluster; for a row of zeros, the largest."""
    leaves, offset = np.full(len(labels), -1, np.int32), 0
    for centers, members in zip(fit[1], _group_indices(labels, len(fit[1])), strict=True):
        leaves[members] = offset
        if len(centers) > 1:
            points = normalize_rows(rows[members])
            scores = points @ centers.T - np.einsum("ij,ij->i", centers, centers) / 2
            leaves[members] += scores.argmax(axis=1) * points.any(axis=1)
        offset += len(centers)
    return leaves, None
