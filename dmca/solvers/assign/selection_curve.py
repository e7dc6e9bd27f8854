"""Model selection curves for the number of clusters, from the block sums of a fine partition.

A sequence of greedy merges, reversed, is a sequence of splits. The gain ratio of a split is the
information that it gains per nat of description length. For a split of noise it is about 1.
"""

from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.clustering import constants
from dmca.clustering.agglomeration import aggregate_block_sums, build_label_maps, iter_merges
from dmca.clustering.block_sums import compute_expected_weights, orient_table


class WeightedTables(NamedTuple):
    """The block sums and cluster sizes of a partition. `weights` convert information to nats."""

    tables: dict[DomainPair, np.ndarray]
    sizes: dict[str, np.ndarray]
    weights: dict[DomainPair, float]

    def merge_clusters(self, label_maps: dict[str, np.ndarray]) -> WeightedTables:
        tables, sizes = aggregate_block_sums(self.tables, self.sizes, label_maps)
        return WeightedTables(tables, sizes, self.weights)


class SelectionCurve(NamedTuple):
    """The evidence for each number of clusters of one domain."""

    pairs: list[DomainPair]  # the matrices of the domain that have a positive weight
    supported_count: int  # the number of clusters at the best joint score of all domains
    scores: np.ndarray  # the nats that 1, 2, ... clusters save
    gain_ratios: np.ndarray  # of the splits that give 2, 3, ... clusters
    correlations: np.ndarray  # canonical correlations, in descending order
    noise_level: float  # a lower correlation is noise; infinite for a small domain

    @property
    def step(self) -> int | None:
        """The number of clusters after the last split whose gain ratio far exceeds all later ones.

        Later ratios above that of noise show real finer structure, and demand a steeper fall.
        """
        ratios = np.maximum(self.gain_ratios, constants.NOISE_GAIN_RATIO)
        later_maxima = np.maximum.accumulate(ratios[::-1])[::-1][1:]
        thresholds = constants.STEP_FACTOR * later_maxima**constants.STEP_EXPONENT
        steps = np.flatnonzero(ratios[:-1] >= thresholds)
        return int(steps[-1]) + 2 if len(steps) else None

    @property
    def distinct_count(self) -> int:
        """The number of clusters that stand clear of noise, faint ones if there are no others."""
        if self.supported_count == 1:
            return self.eigengap_count
        return self.step or self.supported_count

    @property
    def eigengap_count(self) -> int:
        """The number of clusters that the last gap in the correlations implies, or 1."""
        upper, lower = self.correlations[:-1], self.correlations[1:]
        is_gap = (upper > constants.MIN_EIGENGAP * lower) & (upper > self.noise_level)
        return int(np.flatnonzero(is_gap).max(initial=-1)) + 2

    def is_flat(self, count: int) -> bool:
        """Return whether `count` clusters are all about as strong as the first few."""
        if min(self.supported_count, len(self.correlations) + 1) < count:
            return False
        reference = self.correlations[1]  # the first is often an outlier
        return bool(self.correlations[count - 2] >= constants.FLAT_FRACTION * reference)


def compute_selection_curves(fine: WeightedTables) -> dict[str, SelectionCurve]:
    """Merge all domains jointly to the best score, and from there each one alone to 1 cluster."""
    joint_merges = list(iter_merges(*fine, dict.fromkeys(fine.sizes, 1)))
    improvements = [merge.saving - merge.loss for merge in joint_merges]
    joint_merges = joint_merges[: np.cumsum([0, *improvements]).argmax()]
    best = fine.merge_clusters(build_label_maps(joint_merges, fine.sizes))
    counts = {p: len(sizes) for p, sizes in best.sizes.items()}
    curves = {}
    for p in fine.sizes:
        merges = [merge for merge in joint_merges if merge.domain == p]
        merges += iter_merges(*best, counts | {p: 1})
        splits = [(merge.loss, merge.saving) for merge in reversed(merges)]
        gains, costs = np.reshape(splits, (-1, 2)).T
        scores = np.append(0, np.cumsum(gains - costs))
        curves[p] = SelectionCurve(
            pairs=[pair for pair, weight in fine.weights.items() if p in pair and weight > 0],
            supported_count=counts[p] if scores.max() > 0 else 1,
            scores=scores,
            gain_ratios=gains / costs,
            correlations=compute_canonical_correlations(fine, p),
            noise_level=_estimate_noise_level(fine, p),
        )
    return curves


def compute_canonical_correlations(fine: WeightedTables, p: str) -> np.ndarray:
    """Return the singular values of D_r^-1/2 (B − E) D_c^-1/2, for the tables B of `p` in a row.

    E is the expectation from the margins, and D_r and D_c hold the row and column sums.
    """
    cluster_count = len(fine.sizes[p])
    residuals, row_sums = [np.zeros((cluster_count, 1))], np.full(cluster_count, 1e-300)
    for pair, table in fine.tables.items():
        if p in pair and fine.weights[pair] > 0 and table.any():
            B = fine.weights[pair] * orient_table(table, pair, p)
            residual, column_sums = B - compute_expected_weights(B), B.sum(axis=0)
            residuals.append(residual[:, column_sums > 0] / np.sqrt(column_sums[column_sums > 0]))
            row_sums += B.sum(axis=1)
    values = np.linalg.svd(np.hstack(residuals) / np.sqrt(row_sums)[:, None], compute_uv=False)
    return values[: np.count_nonzero(fine.sizes[p]) - 1]


def _estimate_noise_level(fine: WeightedTables, p: str) -> float:
    """Return a multiple of (√n + √m) / √total weight, for the n x m matrices of `p` in a row."""
    weights = {pair: weight for pair, weight in fine.weights.items() if p in pair and weight > 0}
    total = sum(weight * fine.tables[pair].sum() for pair, weight in weights.items())
    column_count = sum(fine.sizes[pair[1 - pair.index(p)]].sum() for pair in weights)
    shape = np.array([fine.sizes[p].sum(), column_count])
    if not total or shape.min() < constants.MIN_SPECTRUM_NODES:
        return np.inf
    return constants.MIN_NOISE_FRACTION * np.sqrt(shape / total).sum()
