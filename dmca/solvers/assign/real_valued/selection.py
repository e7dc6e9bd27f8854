"""The mixture of one domain, and its number of clusters, from a sample of its embedding.

Real clusters are rarely Gaussian, so the Bayesian information criterion (BIC) only bounds their
number, and the silhouette selects it. That prefers coarse clusters. Finer ones are taken if they
are distinct and describe the data: the variances past their k − 1 contrasts are those of noise.
"""

from typing import Any, NamedTuple

import numpy as np

from dmca.clustering.mixture import (
    MIN_CLUSTER_SIZE,
    Mixture,
    Sample,
    assign_kmeans_labels,
    compute_separation,
    find_outliers,
    fit_mixture,
    merge_closest_clusters,
    rank_mixture,
    search_mixture,
)
from dmca.clustering.residuals import expand_one_hot

_POINTS_PER_AXIS, _MIN_AXIS_COUNT = 5, 4  # a covariance needs several points for each axis
_SELECTION_SAMPLE_SIZE = 2000
_RESTART_WORK, _MIN_RESTARTS, _MAX_RESTARTS = 50_000, 2, 12  # the first is points times clusters
_CANDIDATE_RESTARTS, _MAX_RESTARTED_COUNT = 2, 5  # candidates with more clusters are only merged
_MAX_NOISE_SPREAD = 1.25  # the ratio of the largest trailing variance to their median
_MIN_SEPARATION = 4.5  # standard deviations; the halves of one Gaussian are about 3 apart
_REASONS = {
    "none": "no mixture of several clusters has a higher BIC than one cluster",
    "distinct": "the finest clusters that are well separated and leave only noise",
    "silhouette": "the highest silhouette, up to the number with the highest BIC",
}


class MixtureOptions(NamedTuple):
    """The parameters of `fit_cluster_model`."""

    cluster_count: int | None
    max_cluster_count: int  # if `cluster_count` is None
    resolution: float
    init: str  # "spectral", "random" or "labels"
    n_init: int | None
    seed: np.uint64


class ClusterModel(NamedTuple):
    """A row x with the covariates z has the scores (x − z effects) @ matrix + intercepts."""

    effects: np.ndarray
    matrix: np.ndarray
    intercepts: np.ndarray
    diagnostics: dict[str, Any]  # of the choice of k, as JSON; empty if k was given


def fit_cluster_model(table: np.ndarray, width: int, options: MixtureOptions) -> ClusterModel:
    """Fit the rows of `table`: `width` coordinates, the covariates, and 2 + the initial label."""
    table, k = table.astype(np.float64), options.cluster_count
    if len(table) - len(outliers := find_outliers(table[:, :width])) >= (k or 1):
        table = np.delete(table, outliers, axis=0)
    mean = table[:, :width].mean(axis=0)
    axes = _find_principal_axes(table[:, :width] - mean, k or 1)
    sample = Sample((table[:, :width] - mean) @ axes, table[:, width:-1])
    candidates, diagnostics = list[Mixture](), dict[str, Any]()
    if k is None:
        selected, diagnostics = _select_mixture(sample, options)
        k = diagnostics["chosen"]
        if len(selected.intercepts) == k:
            scores = sample.adjust_points(selected) @ selected.coefficients + selected.intercepts
            candidates.append(fit_mixture(sample, scores.argmax(axis=1), k))
    best = _fit_restarts(sample, k, options, table[:, -1].astype(int) - 2, candidates)
    matrix = axes @ best.coefficients
    effects = best.effects @ np.linalg.pinv(axes)
    return ClusterModel(effects, matrix, best.intercepts - mean @ matrix, diagnostics)


def _find_principal_axes(points: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return as many leading axes as the sample supports, scaled to give a mean variance of 1."""
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    rank = max(int(np.count_nonzero(variances > 1e-9 * variances[-1] + 1e-20)), 1)
    count = min(max(len(points) // _POINTS_PER_AXIS, _MIN_AXIS_COUNT, cluster_count), rank)
    return axes[:, : -count - 1 : -1] / np.sqrt(max(variances[-count:].mean(), 1e-20))


def _count_restarts(sample: Sample, cluster_count: int) -> int:
    count = _RESTART_WORK // (len(sample.points) * cluster_count)
    return 1 if cluster_count == 1 else min(max(count, _MIN_RESTARTS), _MAX_RESTARTS)


def _fit_restarts(
    sample: Sample,
    k: int,
    options: MixtureOptions,
    initial_labels: np.ndarray,
    candidates: list[Mixture],
) -> Mixture:
    count, seed = options.n_init or _count_restarts(sample, k), options.seed
    if options.init == "labels":
        return fit_mixture(sample, initial_labels, k)
    if options.init == "random":
        starts = np.random.default_rng(seed).integers(k, size=(count, len(sample.points)))
        return max((fit_mixture(sample, labels, k) for labels in starts), key=rank_mixture)
    return search_mixture(sample, k, count, seed, *candidates)


def _select_mixture(sample: Sample, options: MixtureOptions) -> tuple[Mixture, dict[str, Any]]:
    """Return the best candidate, which is fitted on a part of `sample`, and the diagnostics."""
    sample = Sample(*(part[:_SELECTION_SAMPLE_SIZE] for part in sample))
    point_count, width = sample.points.shape
    max_count = max(min(options.max_cluster_count, point_count // MIN_CLUSTER_SIZE), 1)
    mixtures = _fit_candidates(sample, max_count, options.seed)
    scores = _compute_bic_gains(mixtures, point_count, width)
    if scores.argmax() == 0 and width > _MIN_AXIS_COUNT:  # noise axes can hide faint clusters
        leading = Sample(sample.points[:, :_MIN_AXIS_COUNT], sample.covariates)
        narrow = _fit_candidates(leading, min(max_count, _MAX_RESTARTED_COUNT), options.seed)
        scores = _compute_bic_gains(narrow, point_count, _MIN_AXIS_COUNT)
    silhouettes = _compute_silhouettes(sample, mixtures, bound := int(scores.argmax()) + 1)
    k, rule = (int(np.argmax(silhouettes[1:])) + 2, "silhouette") if bound > 1 else (1, "none")
    for mixture in mixtures[k:bound]:
        if _is_distinct(sample, mixture):
            k, rule = len(mixture.sizes), "distinct"
    diagnostics = {
        "chosen": k if k == 1 else int(np.clip(round(k * options.resolution), 2, point_count)),
        "rule": rule,
        "reason": _REASONS[rule],
        "k": list(range(1, len(scores) + 1)),
        "score": scores.round(1).tolist(),
        "silhouette": np.round(silhouettes, 3).tolist(),
    }
    return mixtures[k - 1], diagnostics


def _is_distinct(sample: Sample, mixture: Mixture) -> bool:
    trailing = sample.points.var(axis=0)[len(mixture.sizes) - 1 :]
    return bool(
        len(trailing) >= _MIN_AXIS_COUNT
        and trailing[0] <= _MAX_NOISE_SPREAD * np.median(trailing)
        and mixture.sizes.min() >= MIN_CLUSTER_SIZE
        and compute_separation(mixture) >= _MIN_SEPARATION
    )


def _fit_candidates(sample: Sample, max_count: int, seed: np.uint64) -> list[Mixture]:
    """Return a mixture for each k from 1, by merging from an over-clustering and by restarts."""
    points, mixtures = sample.points, list[Mixture]()
    labels = assign_kmeans_labels(points, 2 * max_count, seed)
    for k in range(max_count, 0, -1):
        merged = fit_mixture(sample, merge_closest_clusters(points, labels, k), k)
        restart_count = _CANDIDATE_RESTARTS * (1 < k <= _MAX_RESTARTED_COUNT)
        mixtures.insert(0, best := search_mixture(sample, k, restart_count, seed, merged))
        points, labels = sample.adjust_points(best), best.labels
    return mixtures


def _compute_bic_gains(mixtures: list[Mixture], point_count: int, width: int) -> np.ndarray:
    """Return each mixture's gain over one cluster, in nats; at most 0 if a cluster is too small."""
    gains = np.array([mixture.log_likelihood - mixtures[0].log_likelihood for mixture in mixtures])
    gains -= np.arange(len(mixtures)) * (width + 1) / 2 * np.log(point_count)
    is_valid = [mixture.sizes.min() >= MIN_CLUSTER_SIZE for mixture in mixtures]
    return np.where(is_valid, gains, np.minimum(gains, 0))


def _compute_silhouettes(sample: Sample, mixtures: list[Mixture], max_count: int) -> list[float]:
    """Return the mean silhouette up to `max_count` clusters; 0 if a cluster is too small.

    All candidates share one matrix of distances, which scikit-learn would compute for each.
    """
    from sklearn.metrics import euclidean_distances  # imports scipy.stats

    distances = euclidean_distances(
        sample.adjust_points(mixtures[max_count - 1]).astype(np.float32)
    )
    silhouettes = [0.0] * max_count
    for index, mixture in enumerate(mixtures[1:max_count], 1):
        if (sizes := mixture.sizes).min() >= MIN_CLUSTER_SIZE:
            is_member = expand_one_hot(mixture.labels, index + 1)
            means = distances @ is_member / (sizes - is_member)
            within, nearest = (
                means[is_member > 0],
                means.min(axis=1, where=is_member == 0, initial=np.inf),
            )
            silhouettes[index] = float(
                np.mean((nearest - within) / np.maximum(within, nearest + 1e-30))
            )
    return silhouettes
