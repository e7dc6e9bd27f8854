"""The probability of each cluster for each node, by approximate message passing from the labels.

A node's edges have influenced its neighbours' labels, which therefore agree with it too well. With
P_q the probabilities of the domain q, each iteration computes the profiles

    Y_p = W P_q − diag(degrees) P_p' G,

where P_p' are the probabilities from which P_q was computed, and G is the mean response of a
neighbour to one edge. This second term, the Onsager correction, removes a node's own influence. A
Gaussian mixture on the profiles then gives the next P_p (Lesieur, Krzakala and Zdeborová 2017).

The message of a node is its row of P. If a domain has many clusters, that is projected by a random
matrix, and there is only one iteration. Overdispersed data also get only one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dmca._types import split_range
from dmca.analysis.details.encoding import (
    encode_probabilities,
)
from dmca.analysis.details.mixture import Mixture, Profiles
from dmca.analysis.details.sample_estimates import (
    ByMatrix,
    DomainConstants,
    SampleEstimates,
    fit_embedding_mixture,
    fit_samples,
)
from dmca.analysis.details.stratified_sample import (
    SampleParts,
    StratifiedSampler,
)
from dmca.array.factor import Factor, OutputSpec, get_output_spec
from dmca.array.operator import MatrixOperator
from dmca.clustering.preprocessing import estimate_dispersion, fit_log_transform, normalize_weights
from dmca.clustering.rows import encode_directions
from dmca.clustering.types import TOP_CLUSTER_COUNT, Solution
from dmca.driver.context import FitContext, IterationStats
from dmca.kernels.random import derive_seed

_MAX_ITERATIONS = 6
_TOLERANCE = 0.02  # of the decrease in the labels' mean probability
_MAX_EXACT_WIDTH, _PROJECTED_WIDTH = 256, 128  # of a message
# The sample has about this many nodes, unless their messages would have more elements.
_SAMPLE_SIZE, _MAX_SAMPLE_ELEMENTS = 4096, 2**21
_SAMPLE_SIZE_PER_CLUSTER = 64
_BATCH_ELEMENTS = 2**17  # of the scores that a task holds at once


class DomainPosterior(NamedTuple):
    """The profiles of all nodes of a domain, and the mixture that converts them."""

    profiles: ByMatrix[tuple[Factor, Factor]]  # the fields of `Profiles`
    mixture: Mixture


class PassingState(NamedTuple):
    """The inputs and results of an iteration, by domain."""

    messages: dict[str, Factor]
    profiles: dict[str, ByMatrix[tuple[Factor, Factor]]]
    estimates: SampleEstimates

    def get_posterior(self, p: str) -> DomainPosterior:
        return DomainPosterior(self.profiles[p], self.estimates.mixtures[p])


def estimate_posteriors(
    context: FitContext, solution: Solution, sizes: Mapping[str, np.ndarray], seed: int
) -> dict[str, DomainPosterior]:
    """Iterate until the labels' mean probability stops falling."""
    labels = solution.labels
    operators = {
        key: MatrixOperator(matrix, solution.transforms[key] or (fit_log_transform(matrix),))
        for key, matrix in context.store.matrices.items()
    }
    domains = {p: _describe_domain(p, solution, operators, sizes[p], seed) for p in labels}

    def run_step(old: PassingState | None, _: int) -> tuple[PassingState | None, IterationStats]:
        corrections: dict[str, ByMatrix[Any]] = {p: {} for p in labels}
        if old is None:
            messages = {p: _encode_labels(context, labels[p], domains[p]) for p in labels}
        else:
            messages = {p: _compute_messages(context, p, old.get_posterior(p)) for p in labels}
            for p, responses in old.estimates.responses.items():
                corrections[p] = {key: (old.messages[p], G) for key, G in responses.items()}
        profiles, samples = _compute_profiles(
            context, operators, domains, labels, messages, corrections
        )
        estimates = context.executor.call_function(fit_samples, domains, samples, old is None)
        changes = [
            (old.estimates.certainties[p] if old else 1) - certainty
            for p, certainty in estimates.certainties.items()
        ]
        messages = {p: factor.drop_products() for p, factor in messages.items()}
        return PassingState(messages, profiles, estimates), IterationStats(max(changes, default=0))

    state, _ = context.iterate("messages", run_step, None, max_iter=_MAX_ITERATIONS, tol=_TOLERANCE)
    assert state is not None
    return {p: state.get_posterior(p) for p in labels}


def fit_embedding_posterior(
    context: FitContext, labels: Factor, sizes: np.ndarray, rows: Factor, seed: int
) -> DomainPosterior:
    """Fit the mixture to `rows` in place of profiles, for data that are not counts."""
    p = labels.domain
    sampler, outputs = _create_sampler(p, sizes, seed), [OutputSpec(width=rows.width), OutputSpec()]
    *profiles, sample = context.map_blocks(
        p, _copy_rows_block, labels, rows, sampler, outputs=outputs, persist_summary=True
    )
    mixture = context.executor.call_function(fit_embedding_mixture, sample, sampler, (p, p))
    return DomainPosterior({(p, p): (profiles[0], profiles[1])}, mixture)


def compute_top_probabilities(
    context: FitContext, labels: Factor, posterior: DomainPosterior
) -> list[Factor]:
    """Return the two results of `encode_probabilities` for every node."""
    count = min(labels.width, TOP_CLUSTER_COUNT)
    outputs = [OutputSpec(dtype, count, is_final=True) for dtype in ("int16", "float16")]
    operands = labels, posterior.profiles, posterior.mixture
    return list(context.map_blocks(labels.domain, _encode_block, *operands, outputs=outputs)[:2])


def embed_profiles(context: FitContext, domain: str, posterior: DomainPosterior) -> Factor:
    """Return the encoded directions of the centred profiles, with the matrices side by side."""
    centers = {key: each.center for key, each in posterior.mixture.discriminants.items()}
    outputs = [OutputSpec("int8", sum(map(len, centers.values())), is_final=True)]
    return context.map_blocks(domain, _embed_block, posterior.profiles, centers, outputs=outputs)[0]


def _create_sampler(p: str, sizes: np.ndarray, seed: int) -> StratifiedSampler:
    k = len(sizes)
    width = k if k <= _MAX_EXACT_WIDTH else _PROJECTED_WIDTH
    count = max(_SAMPLE_SIZE // k, _SAMPLE_SIZE_PER_CLUSTER)
    count = min(count, _MAX_SAMPLE_ELEMENTS // (k * width))
    return StratifiedSampler.from_sizes(sizes, count, derive_seed(seed, "probabilities", p))


def _describe_domain(
    p: str, solution: Solution, operators: ByMatrix[MatrixOperator], sizes: np.ndarray, seed: int
) -> DomainConstants:
    k, codes = len(sizes), None
    if k > _MAX_EXACT_WIDTH:
        rng = np.random.default_rng(derive_seed(seed, "codes", p))
        codes = rng.standard_normal((k, _PROJECTED_WIDTH), np.float32) / _PROJECTED_WIDTH**0.5
        codes += 1 / _PROJECTED_WIDTH - codes.mean(axis=1, keepdims=True)  # rows sum to 1
    weights = {
        key: solution.weights.get(key, 1.0) for key, W in operators.items() if p in W.domains
    }
    used = {key: operators[key] for key in normalize_weights(weights)}
    return DomainConstants(
        _create_sampler(p, sizes, seed),
        codes,
        {key: W.get_other_domain(p) for key, W in used.items()},
        {key: estimate_dispersion(W) for key, W in used.items()},
    )


def _encode_labels(context: FitContext, labels: Factor, domain: DomainConstants) -> Factor:
    """Return the messages of nodes that are certain of their labels."""
    if domain.codes is None:
        return labels.drop_products()
    outputs = [OutputSpec(width=domain.message_width)]
    operands = labels, domain.codes
    return context.map_blocks(labels.domain, _look_up_block, *operands, outputs=outputs)[0]


def _compute_messages(context: FitContext, p: str, posterior: DomainPosterior) -> Factor:
    outputs = [OutputSpec(width=len(posterior.mixture.log_prior))]
    return context.map_blocks(p, _compute_messages_block, *posterior, outputs=outputs)[0]


def _compute_profiles(
    context: FitContext,
    operators: ByMatrix[MatrixOperator],
    domains: dict[str, DomainConstants],
    labels: Mapping[str, Factor],
    messages: dict[str, Factor],
    corrections: dict[str, ByMatrix[tuple[Factor, np.ndarray]]],
) -> tuple[dict[str, ByMatrix[tuple[Factor, Factor]]], dict[str, Any]]:
    """Return each domain's profiles and a sample of them, from one read of each matrix."""
    profiles, samples, sources = {}, {}, dict[Any, Factor]()
    # The pass over a large domain also multiplies its messages for the small side of a link.
    for p in sorted(domains, key=lambda p: (-context.sizes[p], p)):
        neighbors, message = domains[p].neighbors, messages[p]
        products = {
            key: operators[key] @ sources.get((key, q), messages[q]) for key, q in neighbors.items()
        }
        outputs = []
        for q in neighbors.values():
            outputs += [OutputSpec(width=domains[q].message_width), OutputSpec()]
        fused = [key for key, q in neighbors.items() if not operators[key].has_row_blocks(q)]
        if fused:
            spec = get_output_spec(message.array, message.clusters)
            outputs.append(replace(spec, operators=[operators[key] for key in fused], keep=False))
        operands = products, corrections[p], labels[p], domains[p].sampler
        *factors, samples[p] = context.map_blocks(
            p,
            _sum_messages_block,
            *operands,
            message,
            bool(fused),
            outputs=outputs,
            persist_summary=True,
        )
        sources |= {(key, p): factors[-1] for key in fused}
        profiles[p] = dict(
            zip(neighbors, zip(factors[::2], factors[1::2], strict=False), strict=True)
        )
    return profiles, samples


def _iter_posteriors(
    nodes: slice, arrays: ByMatrix[tuple[np.ndarray, np.ndarray]], mixture: Mixture
) -> Iterator[tuple[slice, np.ndarray]]:
    profiles = {key: Profiles(*pair) for key, pair in arrays.items()}
    for rows in split_range(nodes.stop - nodes.start, _BATCH_ELEMENTS // len(mixture.log_prior)):
        yield rows, mixture.compute_posterior(profiles, rows)


def _copy_rows_block(
    nodes: slice, labels: np.ndarray, rows: np.ndarray, sampler: StratifiedSampler
) -> tuple[np.ndarray, np.ndarray, SampleParts]:
    rows, degrees = rows.astype(np.float32), rows.any(axis=1).astype(np.float32)
    return rows, degrees, sampler.take_rows(nodes, labels, labels, rows, degrees)


def _look_up_block(nodes: slice, labels: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, None]:
    return codes[labels] * (labels >= 0)[:, None], None


def _sum_messages_block(
    nodes: slice,
    products: ByMatrix[np.ndarray],
    corrections: ByMatrix[tuple[np.ndarray, np.ndarray]],
    labels: np.ndarray,
    sampler: StratifiedSampler,
    messages: np.ndarray,
    returns_messages: bool,
) -> tuple[Any, ...]:
    """Return the fields of each matrix's `Profiles`, `messages` if requested, and the sample."""
    arrays = []
    for key, sums in products.items():
        sums = sums.reshape(len(labels), -1)
        degrees = (sums @ np.ones(sums.shape[1], np.float32)).clip(0)  # a message sums to 1
        if key in corrections:
            sent, G = corrections[key]
            sums = sums - degrees[:, None] * (G[sent] if sent.ndim == 1 else sent @ G)
        arrays += [sums, degrees]
    sample = sampler.take_rows(nodes, labels, messages, *arrays)
    return (*arrays, messages, sample) if returns_messages else (*arrays, sample)


def _compute_messages_block(
    nodes: slice, profiles: ByMatrix[Any], mixture: Mixture
) -> tuple[np.ndarray, None]:
    return np.concatenate([P for _, P in _iter_posteriors(nodes, profiles, mixture)]), None


def _encode_block(
    nodes: slice, labels: np.ndarray, profiles: ByMatrix[Any], mixture: Mixture
) -> tuple[Any, ...]:
    batches = _iter_posteriors(nodes, profiles, mixture)
    parts = [encode_probabilities(P, labels[rows]) for rows, P in batches]
    return *map(np.concatenate, zip(*parts, strict=True)), None


def _embed_block(
    nodes: slice, profiles: ByMatrix[Any], centers: ByMatrix[np.ndarray]
) -> tuple[np.ndarray, None]:
    parts = [sums - degrees[:, None] * centers[key] for key, (sums, degrees) in profiles.items()]
    return encode_directions(np.hstack(parts)), None
