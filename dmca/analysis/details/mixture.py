"""A Gaussian mixture for the profiles of one domain's nodes, fitted on a sample.

A node's profile y in a matrix is the weighted sum of its neighbours' messages. In cluster c, with
the degree d, it is taken to have the mean d μ_c and the covariance d Σ. Matrices are independent.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dmca._types import DomainPair
from dmca.kernels.probabilities import apply_softmax

type Probabilities = np.ndarray | sparse.csr_array  # n x k; sparse if they are labels

# Of the cluster sizes in the prior. At 1, one large cluster that was fitted to noise would stay
# certain; at 0, the mean of a small cluster would drift towards those of the large ones.
_PRIOR_EXPONENT = 0.5
_MAX_OVERDISPERSION = 2.0  # planted data give at most 1.2, and real data from 3 to 8
_RANK_TOLERANCE = 1e-5  # relative to the largest variance


class Profiles(NamedTuple):
    """The profiles of some nodes in one matrix."""

    sums: np.ndarray  # n x r
    degrees: np.ndarray  # n


class Discriminant(NamedTuple):
    """The log-likelihood of each cluster in one matrix: y @ coefficients − d offsets."""

    coefficients: np.ndarray  # r x k
    offsets: np.ndarray  # k
    center: np.ndarray  # r; the mean of y / d
    overdispersion: float  # Σ over its value for independent entries


class Mixture(NamedTuple):
    discriminants: dict[DomainPair, Discriminant]  # by matrix
    log_prior: np.ndarray

    @property
    def is_overdispersed(self) -> bool:
        """Whether clusters vary far more than noise explains. Iterating would then change them."""
        return any(
            each.overdispersion > _MAX_OVERDISPERSION for each in self.discriminants.values()
        )

    def compute_posterior(
        self, profiles: Mapping[DomainPair, Profiles], rows: slice = slice(None)
    ) -> np.ndarray:
        """Return the float32 probability of each cluster for the nodes `rows` of `profiles`."""
        features, coefficients = [], []
        for key, discriminant in self.discriminants.items():
            features += [profiles[key].sums[rows], profiles[key].degrees[rows, None]]
            coefficients += [discriminant.coefficients, -discriminant.offsets]
        scores = np.hstack(features, dtype=np.float32) @ np.vstack(coefficients, dtype=np.float32)
        apply_softmax(scores, self.log_prior)
        return scores


def fit_mixture(
    profiles: Mapping[DomainPair, Profiles],
    noise_covariances: Mapping[DomainPair, np.ndarray],
    P: Probabilities,
    node_weights: np.ndarray,
) -> Mixture:
    """Return the mixture for the probabilities `P`, which is the M step of EM.

    `noise_covariances` holds each matrix's Σ for independent entries, which is a lower bound.
    `node_weights` is the number of nodes that each row of the sample represents.
    """
    weighted = sparse.diags_array(node_weights) @ P
    discriminants = {
        key: _fit_discriminant(each, noise_covariances[key], weighted, node_weights)
        for key, each in profiles.items()
    }
    log_sizes = np.log(weighted.sum(axis=0) + 0.5, dtype=np.float32)
    return Mixture(discriminants, _PRIOR_EXPONENT * log_sizes)


def _fit_discriminant(
    profiles: Profiles, noise_covariance: np.ndarray, weighted: Any, node_weights: np.ndarray
) -> Discriminant:
    """Estimate μ and Σ from `weighted`, the probabilities times `node_weights`."""
    sums, degrees = profiles
    center = node_weights @ sums / max(node_weights @ degrees, 1e-30)
    Y = sums - degrees[:, None] * center
    inverse_degrees = (degrees > 0) / np.maximum(degrees, 1e-30)
    masses = degrees @ weighted + 1e-30
    means = weighted.T @ Y / masses[:, None]
    node_count = max(node_weights @ (degrees > 0), 1)
    between = (means.T * masses) @ means / node_count
    within = (Y.T * (node_weights * inverse_degrees)) @ Y / node_count - between
    means, coefficients, overdispersion = _solve_coefficients(
        means, between, within, noise_covariance
    )
    separations = np.einsum("cr,rc->c", means, coefficients)
    # Counts vary more within the cluster that they indicate than Σ says. The slope of a score is
    # therefore set by the mean of its variance inside that cluster and the pooled one, unless
    # the variance has other causes.
    variances = inverse_degrees @ _square_residuals(Y, degrees, coefficients, separations, weighted)
    variances /= np.maximum(weighted.sum(axis=0) * separations, 1e-12)
    temperatures = 1 + np.maximum(variances - 1, 0) / (2 * overdispersion**2)
    offsets = separations / 2 + center @ coefficients
    return Discriminant(coefficients / temperatures, offsets / temperatures, center, overdispersion)


def _square_residuals(
    Y: np.ndarray, degrees: np.ndarray, coefficients: np.ndarray, slopes: np.ndarray, weighted: Any
) -> Any:
    """Return `weighted` times the squared deviation of each score from its mean in its cluster."""
    if not sparse.issparse(weighted):
        return weighted * (Y @ coefficients - degrees[:, None] * slopes) ** 2
    entries = weighted.tocoo(copy=True)
    rows, clusters = entries.coords
    scores = np.einsum("ij,ij->i", Y[rows], coefficients.T[clusters])
    entries.data *= (scores - degrees[rows] * slopes[clusters]) ** 2
    return entries.tocsr()


def _solve_coefficients(
    means: np.ndarray, between: np.ndarray, within: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return μ, Σ⁻¹ μ' and the overdispersion, from the covariances between and within clusters.

    Clusters that were fitted to noise vary less than `noise` within. In such a direction Σ is
    raised to `noise`, and μ is shrunk by as much, which preserves the total variance.
    """
    variances, axes = np.linalg.eigh(noise)
    is_kept = variances > _RANK_TOLERANCE * max(variances[-1], 1e-20)
    whitening = axes[:, is_kept] / np.sqrt(variances[is_kept])
    ratios, axes = np.linalg.eigh(whitening.T @ within @ whitening)
    whitening = whitening @ axes
    signals = np.einsum("ij,ij->j", whitening, between @ whitening)
    shrinkage = np.sqrt((1 + (ratios - 1) / np.maximum(signals, 1e-12)).clip(0, 1))
    whitened_means, ratios = means @ whitening * shrinkage, np.maximum(ratios, 1)
    means = whitened_means @ (noise @ whitening).T
    coefficients = whitening @ (whitened_means / ratios).T
    overdispersion = float(ratios.mean()) if len(ratios) else 1.0
    return means.astype(np.float32), coefficients.astype(np.float32), overdispersion
