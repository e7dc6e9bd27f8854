"""The serial step of message passing: fits each domain's mixture and responses on its sample."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dmca._types import DomainPair
from dmca.analysis.details.mixture import Mixture, Probabilities, Profiles, fit_mixture
from dmca.analysis.details.stratified_sample import (
    SampleParts,
    StratifiedSampler,
    concatenate_sample,
)

_MIN_NOISE_FRACTION = 0.05  # of the mean squared weight; its estimate is no more precise
_VARIANCE_FLOOR = 0.01  # of the mean square of an embedding

type ByMatrix[Value] = dict[DomainPair, Value]


@dataclass(frozen=True)
class DomainConstants:
    """The constants of one domain. `neighbors` and `mean_weights` are by the matrices it uses."""

    sampler: StratifiedSampler
    codes: np.ndarray | None  # k x r; a message is P @ codes, or P if this is None
    neighbors: ByMatrix[str]
    mean_weights: ByMatrix[float]  # Σw² / Σw

    @property
    def message_width(self) -> int:
        return len(self.sampler.rates) if self.codes is None else self.codes.shape[1]


class SampleEstimates(NamedTuple):
    """The result of an iteration on the samples, by domain. The last one may have only mixtures."""

    mixtures: dict[str, Mixture]
    responses: dict[str, ByMatrix[np.ndarray]]  # G for the next iteration
    certainties: dict[str, float]  # the mean probability of the labels


def fit_samples(
    domains: dict[str, DomainConstants],
    samples: dict[str, SampleParts],
    is_first_iteration: bool,
) -> SampleEstimates:
    """Return the estimates from `samples`, which hold each node's message and then its profiles."""
    sample = {p: _Sample(each.sampler, each.neighbors, samples[p]) for p, each in domains.items()}
    old = {p: s.encode_labels() if is_first_iteration else s.messages for p, s in sample.items()}
    dispersions, noise = {}, {p: dict[DomainPair, np.ndarray]() for p in domains}
    for p, domain in domains.items():
        for key, q in domain.neighbors.items():
            mean_weight = domain.mean_weights[key]
            dispersions[key] = _estimate_dispersion(key, mean_weight, sample[p], sample[q])
            messages = old[q] if domains[q].codes is None else sample[q].messages
            noise[p][key] = dispersions[key] * sample[q].compute_covariance(key, messages)
    mixtures = {p: sample[p].fit_mixture(noise[p], old[p]) for p in domains}
    if any(domains[p].codes is not None or mixtures[p].is_overdispersed for p in domains):
        return SampleEstimates(mixtures, {}, {})
    new = {}
    for p, each in sample.items():  # a second step of EM
        mixtures[p] = each.fit_mixture(noise[p], mixtures[p].compute_posterior(each.profiles))
        new[p] = mixtures[p].compute_posterior(each.profiles)
    responses = {
        p: {
            key: dispersions[key]
            * mixtures[q].discriminants[key].coefficients
            @ sample[q].compute_response(key, new[q])
            for key, q in domain.neighbors.items()
            if key in domains[q].neighbors
        }
        for p, domain in domains.items()
    }
    certainties = {p: sample[p].compute_certainty(new[p]) for p in domains}
    return SampleEstimates(mixtures, responses, certainties)


def fit_embedding_mixture(
    parts: SampleParts, sampler: StratifiedSampler, key: DomainPair
) -> Mixture:
    """Return the mixture of a sample whose only profiles are the rows of an embedding."""
    sample = _Sample(sampler, [key], parts)
    rows = sample.profiles[key].sums
    floor = _VARIANCE_FLOOR * np.square(rows).sum() / max(rows.size, 1) * np.eye(rows.shape[1])
    return sample.fit_mixture({key: floor}, sample.encode_labels())


class _Sample:
    """The sampled nodes of one domain. `P` holds their probabilities."""

    def __init__(
        self, sampler: StratifiedSampler, keys: Iterable[DomainPair], parts: SampleParts
    ) -> None:
        self.k = len(sampler.rates)
        self.labels, self.messages, *arrays = concatenate_sample(parts)
        self.node_weights = (1 / sampler.rates[self.labels]).astype(np.float32)
        pairs = map(Profiles, arrays[::2], arrays[1::2], strict=True)
        self.profiles: ByMatrix[Profiles] = dict(zip(keys, pairs, strict=True))

    def encode_labels(self) -> Probabilities:
        return sparse.eye_array(self.k, dtype=np.float32, format="csr")[self.labels]

    def fit_mixture(self, noise: ByMatrix[np.ndarray], P: Probabilities) -> Mixture:
        return fit_mixture(self.profiles, noise, P, self.node_weights)

    def compute_certainty(self, P: np.ndarray) -> float:
        return float(self.get_edge_fractions(None) @ P[np.arange(len(P)), self.labels])

    def compute_covariance(self, key: DomainPair, messages: Any) -> np.ndarray:
        """Return the covariance of the message along a random edge of the matrix `key`."""
        fractions = self.get_edge_fractions(key).astype(np.float64)
        moments, mean = (messages.T * fractions) @ messages, fractions @ messages
        return moments - np.outer(mean, mean)

    def compute_response(self, key: DomainPair, P: np.ndarray) -> np.ndarray:
        """Return the mean derivative of the message along a random edge by its node's scores."""
        fractions = self.get_edge_fractions(key)
        return np.diag(fractions @ P) - (P.T * fractions) @ P

    def get_edge_fractions(self, key: DomainPair | None) -> np.ndarray:
        """Return each node's share of the matrix `key`; without its profiles, of the nodes."""
        weights = self.node_weights * (self.profiles[key].degrees if key in self.profiles else 1)
        return weights / max(weights.sum(), 1e-30)


def _estimate_dispersion(
    key: DomainPair, mean_weight: float, first: _Sample, second: _Sample
) -> float:
    """Return the variance of a matrix's cells over their mean, given the nodes' degrees."""
    explained = 0.0
    if key in second.profiles:  # Σ e² / Σw, for the cells' expectations e = d_i d_j / Σw
        mean_degrees = [
            float(each.get_edge_fractions(key) @ each.profiles[key].degrees)
            for each in (first, second)
        ]
        total = float(first.node_weights @ first.profiles[key].degrees)
        explained = mean_degrees[0] * mean_degrees[1] / max(total, 1e-30)
    return max(mean_weight - explained, _MIN_NOISE_FRACTION * mean_weight)
