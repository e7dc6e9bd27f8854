"""Detection of isolated subgraphs: small sets of nodes with almost no edges to the other nodes.

Each adds a leading eigenvector, so a few dozen displace the clusters from any embedding. They are
excluded from the search, and `propagate_labels` assigns their nodes afterwards.

Each node gets noise of variance 1 / degree, which is averaged over neighbours a few times. The
remaining variance at a node is 1 / volume, the total degree that its random walks reach.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering import constants
from dmca.clustering.preprocessing import ScaledGraph
from dmca.clustering.types import Classifier, LinearTerm
from dmca.driver.context import FitContext, IterationStats
from dmca.kernels.random import derive_seed, draw_uniform

_PROBE_COUNT, _ROUND_COUNT = 16, 4  # noise vectors, and rounds of averaging
_BINS_PER_OCTAVE, _BIN_COUNT = 2, 256  # of the histogram of variances

type _Degrees = dict[DomainPair, dict[str, Factor]]


class RandomWalkState(NamedTuple):
    """The averaged noise of one domain, and the histogram of its variance."""

    noise: Factor
    bins: Factor  # each node's bin, on a logarithmic scale
    volumes: np.ndarray  # by bin, Σ degree
    subgraph_counts: np.ndarray  # by bin, Σ degree · variance; a connected component adds 1
    inputs: dict[DomainPair, Factor]  # the noise that the last round averaged


type _Walks = dict[str, RandomWalkState]


def remove_isolated_subgraphs(
    context: FitContext, graph: ScaledGraph, max_count: int, seed: int
) -> tuple[ScaledGraph, dict[str, Classifier]]:
    """Set the degrees in isolated subgraphs to zero, if there are more than `max_count` of them.

    In that case, also return a classifier for each domain that gives their nodes the label 1.
    """
    if all(operator.matrix.dense for operator in graph.operators.values()):
        return graph, {}
    result = context.run_stage("subgraphs", _detect_subgraphs, context, graph, max_count, seed)
    if result is None:
        return graph, {}
    degrees, active_counts, detectors = result
    return replace(graph, degrees=degrees, active_counts=active_counts), detectors


def _detect_subgraphs(
    context: FitContext, graph: ScaledGraph, max_count: int, seed: int
) -> tuple[_Degrees, dict[str, int], dict[str, Classifier]] | None:
    """Return the remaining degrees and node counts, and the detectors; None removes nothing."""
    walks, convergence = context.iterate(
        "walks",
        partial(_run_round, context, graph, seed),
        dict[str, RandomWalkState](),
        max_iter=_ROUND_COUNT,
        tol=max_count,
    )
    if convergence.stop_reason == "converged":  # at most `max_count` subgraphs of any size remain
        return None
    volumes = np.sum([walk.volumes for walk in walks.values()], axis=0)
    reference_bin = np.searchsorted(volumes.cumsum(), 0.1 * volumes.sum())
    min_bin = int(reference_bin + _BINS_PER_OCTAVE * np.log2(constants.SUBGRAPH_VOLUME_RATIO)) + 1
    if max(walk.subgraph_counts[min_bin:].sum() for walk in walks.values()) <= max_count:
        return None
    degrees = {pair: dict(by_domain) for pair, by_domain in graph.degrees.items()}
    active_counts = {}
    for p, walk in walks.items():
        pairs, operands = graph.get_incident_pairs(p), (graph.get_degrees(p), walk.bins, min_bin)
        *masked_degrees, active_counts[p] = context.map_blocks(
            p, _mask_degrees, *operands, outputs=[OutputSpec()] * len(pairs)
        )
        for pair, factor in zip(pairs, masked_degrees, strict=True):
            degrees[pair][p] = factor
    if min(active_counts.values()) <= max_count:
        return None
    threshold = 2 ** ((min_bin - _BIN_COUNT // 2) / _BINS_PER_OCTAVE) / sum(graph.totals.values())
    detectors = {p: _build_detector(context, walk, threshold) for p, walk in walks.items()}
    return degrees, active_counts, detectors


def _run_round(
    context: FitContext, graph: ScaledGraph, seed: int, previous: _Walks, iteration: int
) -> tuple[_Walks, IterationStats]:
    """Average the noise of every domain once. The reported change is the number of subgraphs."""
    walks, (first, *others) = dict(previous), graph.domains
    for p in [*others, first] if previous else [first, *others, first]:
        noise_seed = None if p in walks else derive_seed(seed, "pockets", p)
        remaining_rounds = _ROUND_COUNT - 1 - iteration
        walks[p] = _average_noise(context, graph, walks, p, noise_seed, remaining_rounds)
    counts = [min(walks[p].subgraph_counts.sum() for p in pair) for pair in graph.operators]
    return walks, IterationStats(max(counts))


def _average_noise(
    context: FitContext,
    graph: ScaledGraph,
    walks: _Walks,
    p: str,
    noise_seed: np.uint64 | None,
    remaining_rounds: int,
) -> RandomWalkState:
    """Average the neighbours' noise for each node of `p`, and add new noise if there is a seed."""
    operators = [graph.operators[pair] for pair in graph.get_incident_pairs(p)]
    products = [
        operator @ walks[q].noise
        for operator in operators
        if (q := operator.get_other_domain(p)) in walks
    ]
    inputs = {product.operator.domains: product.factor.drop_products() for product in products}
    outputs = [
        OutputSpec(width=_PROBE_COUNT, operators=operators, keep=remaining_rounds <= 1),
        OutputSpec("uint8"),
    ]
    operands = graph.get_degrees(p), products, noise_seed, sum(graph.totals.values())
    noise, bins, (volumes, counts) = context.map_blocks(
        p, _average_block, *operands, outputs=outputs
    )
    return RandomWalkState(noise, bins, volumes, counts, {} if remaining_rounds else inputs)


def _average_block(
    nodes: slice,
    degrees: list[Any],
    products: list[Any],
    seed: np.uint64 | None,
    total_volume: float,
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
    degree = sum(degrees)
    inverse = np.divide(1, degree, out=np.zeros_like(degree), where=degree > 1e-30)[:, None]
    noise = sum(products) * inverse
    if seed is not None:
        draws = draw_uniform(seed, nodes.start, nodes.stop, _PROBE_COUNT)
        noise = noise + (draws - 0.5) * np.sqrt(12 * inverse)
    variance = np.einsum("ij,ij->i", noise, noise).astype(np.float64) / _PROBE_COUNT
    levels = _BIN_COUNT // 2 + _BINS_PER_OCTAVE * np.log2(variance * total_volume + 1e-300)
    bins = np.clip(levels, 0, _BIN_COUNT - 1).astype(np.uint8)
    histograms = (np.bincount(bins, weights, _BIN_COUNT) for weights in (degree, degree * variance))
    return noise, bins, tuple(histograms)


def _mask_degrees(
    nodes: slice, degrees: list[np.ndarray], bins: np.ndarray, min_bin: int
) -> tuple[Any, ...]:
    """Return the degrees with zeros from `min_bin` on, and the number of nodes that remain."""
    masked = [block * (bins < min_bin) for block in degrees]
    return *masked, int(np.count_nonzero(sum(masked)))


def _build_detector(context: FitContext, walk: RandomWalkState, threshold: float) -> Classifier:
    """Label a node 1 if the variance of its neighbours' mean noise exceeds `threshold`.

    The classifier's Y holds the sums of the noise, and then the degree.
    """
    identity, terms = np.eye(_PROBE_COUNT + 1), []
    for pair, noise in walk.inputs.items():
        outputs = [OutputSpec("int32", clusters=1)]
        ones, _ = context.map_blocks(noise.domain, _create_zero_labels, outputs=outputs)
        terms += [LinearTerm(pair, noise, identity[:-1]), LinearTerm(pair, ones, identity[-1:])]
    matrix = np.outer([1 / _PROBE_COUNT] * _PROBE_COUNT + [-threshold], [0, 1])
    return Classifier("quadratic", terms, matrix, np.zeros(2), np.arange(2))


def _create_zero_labels(nodes: slice) -> tuple[np.ndarray, None]:
    return np.zeros(nodes.stop - nodes.start, np.int32), None
