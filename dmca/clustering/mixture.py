"""A Gaussian mixture with one covariance, for a sample of principal component scores.

    x_i ~ Σ_c π_c N(μ_c + β' z_i, Σ)

The shared covariance discounts directions in which all clusters vary, which k-means would cut
across. The effect β of the covariates z is estimated together with the clusters, since a batch with
more than its share of a cluster is over-corrected by a regression alone.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from dmca.clustering.kmeans import fit_kmeans
from dmca.kernels.random import derive_seed

MIN_CLUSTER_SIZE = 3
_SHRINKAGE = 0.25  # of Σ towards a multiple of the identity
_MAX_STEPS, _TOLERANCE = 50, 1e-4  # of the log-likelihood per point
_OVERCLUSTERING = 3
_PRIOR_COUNT = 20  # of the Dirichlet prior; a few atypical points are a common local optimum
_RIDGE = 1e-3  # on β, relative to the variance of z, which is 1
_OUTLIER_CANDIDATES, _MIN_OUTLIER_NORM = 100, 2.0  # the second is relative to the median norm


class Mixture(NamedTuple):
    """A fitted mixture. The log posterior of a point is (x − z β) @ coefficients + intercepts."""

    coefficients: np.ndarray  # width x k
    intercepts: np.ndarray  # k; -inf for an empty cluster
    effects: np.ndarray  # β
    precision: np.ndarray  # Σ⁻¹
    labels: np.ndarray  # of the sample
    log_likelihood: float

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.intercepts))


class Sample(NamedTuple):
    """Centred points on their principal axes, with unit mean variance, and their covariates."""

    points: np.ndarray
    covariates: np.ndarray

    def adjust_points(self, mixture: Mixture) -> np.ndarray:
        return self.points - self.covariates @ mixture.effects


def fit_mixture(sample: Sample, labels: np.ndarray, cluster_count: int) -> Mixture:
    """Run expectation-maximisation from `labels`, in which -1 is unknown."""
    X, Z = sample
    (point_count, width), log_likelihood = X.shape, -np.inf
    scatter, joint = X.T @ X, np.hstack([X, Z])
    covariate_gram, covariate_sums = Z.T @ Z, Z.T @ X
    ridge = _RIDGE * point_count * np.eye(Z.shape[1])
    posteriors = (labels[:, None] == np.arange(cluster_count)).astype(np.float64)
    for _ in range(_MAX_STEPS):
        sizes = posteriors.sum(axis=0)
        means, covariate_means = np.hsplit(posteriors.T @ joint / (sizes[:, None] + 1e-30), [width])
        weighted = covariate_means.T * sizes
        effects = np.linalg.solve(
            covariate_gram - weighted @ covariate_means + ridge, covariate_sums - weighted @ means
        )
        means, cross = means - covariate_means @ effects, covariate_sums.T @ effects
        total = scatter - cross - cross.T + effects.T @ covariate_gram @ effects
        covariance = (total - (means.T * sizes) @ means) / point_count
        isotropic = max(np.trace(covariance) / width, 1e-6) * np.eye(width)
        covariance += _SHRINKAGE * (isotropic - covariance)
        precision = np.linalg.inv(covariance)
        coefficients = precision @ means.T
        with np.errstate(divide="ignore"):
            intercepts = np.log(sizes / point_count) - 0.5 * np.sum(means.T * coefficients, axis=0)
        scores = joint @ np.vstack([coefficients, -effects @ coefficients]) + intercepts
        posteriors, log_normalizer = _normalize_scores(scores)
        deviance = np.sum(precision * total) + point_count * np.linalg.slogdet(covariance)[1]
        old, log_likelihood = log_likelihood, log_normalizer - deviance / 2
        if abs(log_likelihood - old) < _TOLERANCE * point_count:
            break
    return Mixture(
        coefficients, intercepts, effects, precision, scores.argmax(axis=1), log_likelihood
    )


def search_mixture(
    sample: Sample, cluster_count: int, restart_count: int, seed: np.uint64, *candidates: Mixture
) -> Mixture:
    """Return the best of `candidates` and of the restarts.

    A restart merges an over-clustering, in turn of the half-whitened points, of the points, of
    their directions, and of the points in the metric of the best mixture so far.
    """
    mixtures = list(candidates)
    half_whitened = sample.points / np.sqrt(sample.points.std(axis=0) + 1e-30)
    for index in range(restart_count):
        points = sample.points if index % 4 == 1 else half_whitened
        if index % 4 == 2:
            points = points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-30)
        elif index % 4 == 3:
            best = max(mixtures, key=rank_mixture)
            points = sample.adjust_points(best) @ np.linalg.cholesky(best.precision)
        fine_count = min(_OVERCLUSTERING * cluster_count, cluster_count + 256)
        labels = assign_kmeans_labels(points, fine_count, derive_seed(seed, cluster_count, index))
        labels = merge_closest_clusters(points, labels, cluster_count)
        mixtures.append(fit_mixture(sample, labels, cluster_count))
    return max(mixtures, key=rank_mixture)


def assign_kmeans_labels(points: np.ndarray, cluster_count: int, seed: np.uint64) -> np.ndarray:
    centers = fit_kmeans(np.random.default_rng(seed).permutation(points), cluster_count, seed)
    return np.argmax(points @ centers.T - 0.5 * np.sum(centers**2, axis=1), axis=1)


def merge_closest_clusters(
    points: np.ndarray, labels: np.ndarray, cluster_count: int
) -> np.ndarray:
    """Return labels with at most `cluster_count` clusters, merged by Ward's criterion."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums = (labels == np.arange(len(sizes))[:, None]) @ points
    while len(sizes) > cluster_count:
        means = sums / sizes[:, None]
        norms = np.sum(means**2, axis=1)
        costs = (norms[:, None] + norms - 2 * means @ means.T) / np.add.outer(1 / sizes, 1 / sizes)
        costs[np.tril_indices(len(sizes))] = np.inf
        target, source = divmod(int(costs.argmin()), len(sizes))
        sums[target] += sums[source]
        sizes[target] += sizes[source]
        sums, sizes = np.delete(sums, source, axis=0), np.delete(sizes, source)
        labels = np.where(labels == source, target, labels - (labels > source))
    return labels


def rank_mixture(mixture: Mixture) -> float:
    """Return the log-likelihood with a Dirichlet prior on π, by which restarts are compared."""
    return mixture.log_likelihood + _PRIOR_COUNT * float(np.log(mixture.sizes + 1e-3).sum())


def compute_separation(mixture: Mixture) -> float:
    """Return the smallest Mahalanobis distance between the means of two clusters."""
    means = np.linalg.solve(np.linalg.cholesky(mixture.precision), mixture.coefficients)
    return float(pdist(means.T).min(initial=np.inf))


def find_outliers(points: np.ndarray) -> np.ndarray:
    """Return the indices of the far points that have too few neighbours to form a cluster.

    The squared distance of a neighbour is less than half that of the mean.
    """
    points = points - points.mean(axis=0)
    squared_norms = np.sum(points**2, axis=1)
    far = np.argsort(-squared_norms, kind="stable")[:_OUTLIER_CANDIDATES]
    far = far[squared_norms[far] > _MIN_OUTLIER_NORM**2 * np.median(squared_norms)]
    distances = squared_norms[far, None] + squared_norms - 2 * points[far] @ points.T
    return far[np.sum(distances < squared_norms[far, None] / 2, axis=1) < MIN_CLUSTER_SIZE]


def _normalize_scores(scores: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the softmax of each row, and the sum of the logarithms of their normalisers."""
    maxima = scores.max(axis=1, keepdims=True)
    weights = np.exp(np.maximum(scores - maxima, -200)) * np.isfinite(scores[0])
    totals = weights.sum(axis=1, keepdims=True)
    return weights / totals, float(np.sum(maxima + np.log(totals)))
