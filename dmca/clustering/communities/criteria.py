"""The criteria by which communities are merged, accepted or rejected.

A division of a community into two is judged by its gain ratio: the information of the 2 x 2 table
between the parts, per nat that their labels cost. No division of noise has a ratio above 1.
"""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from dmca._types import split_range
from dmca.clustering import constants
from dmca.clustering.communities.bipartite_graph import BipartiteGraph, LabelMoments, Labels

_BATCH_PAIRS = 2**14  # bounds the temporary arrays


def compute_division_terms(cells: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the information and the cost of divisions into two parts, in nats.

    `cells` has the weights between the parts, and `sizes` each side's number of nodes in each
    part. Both have the shape (2, 2, ...). A table costs one more nat.
    """

    def compute_entropy(amounts: np.ndarray) -> np.ndarray:
        return xlogy(total := amounts.sum(axis=0), total) - xlogy(amounts, amounts).sum(axis=0)

    information = compute_entropy(cells.sum(axis=1)) - compute_entropy(cells).sum(axis=0)
    return information, compute_entropy(sizes.swapaxes(0, 1)).sum(axis=0) + 1


def find_merges(graph: BipartiteGraph, labels: Labels, moments: LabelMoments) -> np.ndarray | None:
    """Return each community's label after merging, or None if communities misdescribe the rows."""
    sizes = graph.count_members(labels, len(moments.table))
    if _is_overdispersed(moments, sizes[0], is_pooled=True):
        return None
    return _merge_communities(moments.table, sizes)


def are_acceptable(graph: BipartiteGraph, labels: Labels, moments: list[LabelMoments]) -> bool:
    """Return whether all pairs of communities stand clear of noise, and each has uniform members.

    Many tiny ones are isolated subgraphs, which the spectral solver does not count as clusters.
    """
    table = moments[0].table
    volumes, sizes = table.sum(axis=1), graph.count_members(labels, len(table))
    is_tiny = volumes * constants.SUBGRAPH_VOLUME_RATIO < volumes @ volumes / volumes.sum()
    min_ratio = constants.STEP_FACTOR * constants.NOISE_GAIN_RATIO**constants.STEP_EXPONENT
    return not (
        np.count_nonzero(is_tiny) > constants.MAX_SUBGRAPH_CLUSTERS
        or _compute_pair_ratios(table, sizes).min() < min_ratio
        or any(map(_is_overdispersed, moments, sizes, strict=True))
        or any(map(_has_outsiders, moments, labels, strict=True))
    )


def _compute_pair_ratios(table: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the gain ratio of keeping each pair of communities apart; infinity on the diagonal."""
    pairs, ratios = np.triu_indices(len(table), 1), np.full(table.shape, np.inf)
    for batch in split_range(len(pairs[0]), _BATCH_PAIRS):
        first, second = pairs[0][batch], pairs[1][batch]
        cells = np.array([[table[a, b] for b in (first, second)] for a in (first, second)])
        information, cost = compute_division_terms(cells, sizes[:, [first, second]])
        ratios[first, second] = ratios[second, first] = information / cost
    return ratios


def _merge_communities(table: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Merge each community into its least distinct heavier one, while their ratio is below 1."""
    label_map = np.arange(len(table), dtype=np.int32)
    while True:
        ranks = np.argsort(np.argsort(table.diagonal(), kind="stable"))
        ratios = np.where(ranks > ranks[:, None], _compute_pair_ratios(table, sizes), np.inf)
        targets, is_merged = ratios.argmin(axis=1), ratios.min(axis=1) < 1
        if not is_merged.any():
            return label_map
        is_merged &= ~is_merged[targets]  # the others wait until their target is final
        targets = np.where(is_merged, targets, np.arange(len(table)))
        step = np.unique(targets, return_inverse=True)[1].astype(np.int32)
        H = sparse.eye_array(step.max() + 1, format="csr")[step]
        label_map, table, sizes = step[label_map], H.T @ table @ H, sizes @ H


def _is_overdispersed(moments: LabelMoments, sizes: np.ndarray, is_pooled: bool = False) -> bool:
    """Return whether the members of a community differ in their shares of weight in some other.

    Two entries of one node then lead to the same community more often than the table predicts.
    The excess must be that of several nodes. If `is_pooled`, it is summed over all pairs of
    different communities, where a few wrong labels cannot cause it.
    """
    table, observed, all_pairs, *_ = moments
    volumes = np.maximum(table.sum(axis=1, keepdims=True), 1e-30)
    expected = (table / volumes) ** 2 * all_pairs[:, None]
    excess = observed - (1 + constants.MAX_PROFILE_VARIANCE) * expected
    pair_weights = sizes[:, None] / volumes  # the reciprocal of the mean degree
    variances = (observed + pair_weights) * pair_weights
    if is_pooled:
        excess, variances = (each.sum() - each.trace() for each in (excess, variances))
    else:  # a node that is divided between two communities has a quarter of a member's pairs
        excess -= (constants.MIN_COMMUNITY_SIZE / 4 * expected.diagonal() / sizes.clip(1))[:, None]
    return bool(np.any(excess > constants.DISPERSION_Z_SCORE * np.sqrt(np.maximum(variances, 0))))


def _has_outsiders(moments: LabelMoments, labels: np.ndarray) -> bool:
    """Return whether a cluster of nodes that prefer no community would raise the likelihood."""
    table, y, d = moments.table, moments.internal_degrees, moments.degrees
    shares = (table.diagonal() + 0.5) / (table.sum(axis=1) + 1)
    chance_shares = (table.sum(axis=0) + 0.5) / (table.sum() + 1)
    log_ratios = y * np.log(chance_shares / shares)[labels]
    log_ratios += (d - y) * np.log((1 - chance_shares) / (1 - shares))[labels]
    fraction = constants.OUTSIDER_FRACTION
    gain = np.logaddexp(np.log1p(-fraction), np.log(fraction) + log_ratios).sum()
    return bool(gain > constants.DISPERSION_Z_SCORE**2)
