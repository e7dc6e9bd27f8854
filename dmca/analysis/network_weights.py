"""The weight of each named network of a domain in their sum; see docs/methods/mca.md.

Let θ be a network's leading singular value in units of its noise. The weight of an edge makes that
singular value, in the sum, proportional to θ² / (θ² + c). Weak networks are thereby added as a
matched filter adds them, and strong ones contribute equally however dense they are.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from dmca._types import DomainPair
from dmca.analysis.network_sums import Terms, build_sum_store, sum_networks
from dmca.clustering.agreement import (
    AgreementStats,
    compute_explained_fraction,
    compute_strength,
    embed_matrix,
    probe_matrix,
)
from dmca.clustering.preprocessing import ScaledGraph, ScaleTransform, build_scaled_graph
from dmca.clustering.signs import fit_positive_transforms, split_signs
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed

_MIN_NODE_COUNT = 100  # in a smaller domain, agreement cannot be distinguished from chance
_MIN_AGREEMENT, _FULL_AGREEMENT = 0.02, 0.1  # for a positive weight, and for the full weight
# Noise has a strength of about 0.9, and of up to 1.1 if a few hubs have most of its edges.
_MIN_STRENGTH, _CLEAR_STRENGTH = 1.02, 1.2
_MIN_SIGNAL_RATIO = 0.8  # of two values of θ that cannot be distinguished near the chance level
_SATURATION = 4.0  # c


class _Network(NamedTuple):
    """The measurements of one network."""

    mass: float  # its total weight in the sum, up to a factor common to the domain
    strength: float | None = None
    agreement: float | None = None


def solve_with_networks(
    context: FitContext, settings: Settings, solve: Callable[[FitContext, Settings], Solution]
) -> Solution:
    """Call `solve` with the weighted sum of each domain's named networks as its one network."""
    if not context.store.named_networks:
        return solve(context, settings)
    terms, rows, alpha = {}, {}, dict(settings.alpha)
    for p in context.store.named_networks:
        terms[p], rows[p] = context.run_stage(
            "networks", _choose_network_weights, context, p, settings
        )
        specified = list(settings.network_alpha.get(p, {}).values())
        if any(specified) or (specified and None not in specified):
            alpha[p] = max(row["weight"] for row in rows[p].values())
    solution = solve(sum_networks(context, terms), replace(settings, alpha=alpha))
    diagnostics = {p: _rescale_weights(rows[p], solution.weights[p, p]) for p in rows}
    return replace(
        solution,
        network_terms=terms,
        chosen=solution.chosen | {"networks": diagnostics},
        notes=[*(_describe_shares(p, rows[p]) for p in rows), *solution.notes],
    )


def _choose_network_weights(
    context: FitContext, p: str, settings: Settings
) -> tuple[Terms, dict[str, dict[str, Any]]]:
    """Return the terms of the sum, whose largest coefficient is 1, and each one's diagnostics."""
    transforms = {
        name: fit_positive_transforms(network, settings.scaling)
        for name, network in context.store.named_networks[p].items()
    }
    totals = {
        name: build_sum_store(context, p, {name: each}).networks[p].total
        for name, each in transforms.items()
    }
    specified = settings.network_alpha.get(p, {})
    free_names = [name for name in transforms if specified.get(name) is None]
    networks = _measure_networks(context, p, free_names, settings.seed)
    weights = _divide_by_maximum(
        {name: each.mass / totals[name] for name, each in networks.items()}
    )
    weights = {name: weights.get(name, specified.get(name)) or 0.0 for name in transforms}
    coefficients = _divide_by_maximum(weights)
    total = sum(coefficients[name] * totals[name] for name in totals)
    rows = {
        name: {
            "weight": weights[name],
            "share": coefficient * totals[name] / total,
            "strength": networks.get(name, _Network(0)).strength,
            "agreement": networks.get(name, _Network(0)).agreement,
        }
        for name, coefficient in coefficients.items()
    }
    terms = {
        name: (*transforms[name], ScaleTransform(1 / coefficient))
        for name, coefficient in coefficients.items()
        if coefficient
    }
    return terms, rows


def _divide_by_maximum(values: Mapping[str, float]) -> dict[str, float]:
    """Return `values` over their maximum; if that is 0, all as 1."""
    largest = max(values.values(), default=0)
    return {name: float(value / largest) if largest else 1.0 for name, value in values.items()}


def _measure_networks(
    context: FitContext, p: str, names: list[str], seed: int
) -> dict[str, _Network]:
    """Compare the networks `names` with each other and with the links of `p`."""
    if len(names) < 2 or context.sizes[p] < _MIN_NODE_COUNT:
        return dict.fromkeys(names, _Network(1.0))
    store = context.store
    stores = [
        build_sum_store(context, p, {name: fit_positive_transforms(network, "auto")})
        for name, network in store.named_networks[p].items()
        if name in names
    ]
    graphs = [build_scaled_graph(context.with_store(each)) for each in stores]
    graphs += [split_signs(context, [link], "auto").positive for link in store.links if p in link]
    stats = _probe_matrices(context, graphs, p, len(names), seed)
    strengths = np.array(
        [compute_strength(graphs[m], (p, p), p, stats[m, m]) for m in range(len(names))]
    )
    agreements = _compute_agreements(stats, len(names), len(graphs))
    signals = np.array([_estimate_signal(stats, m, each) for m, each in enumerate(strengths)])
    noise = np.sqrt([stats[m, m].noise for m in range(len(names))])
    reliability = _compute_reliability(agreements, strengths, signals)
    masses = reliability * signals / (signals**2 + _SATURATION) / noise
    columns = masses if masses.any() else masses + 1, strengths, agreements
    return dict(zip(names, map(_Network._make, np.transpose(columns).tolist()), strict=True))


type _Stats = dict[tuple[int, int], AgreementStats]  # by index of the embedded and probed matrix


def _probe_matrices(
    context: FitContext, graphs: list[ScaledGraph], p: str, network_count: int, seed: int
) -> _Stats:
    """Probe each network with every embedding, and each link with its own and the networks'."""
    stats = {}
    for source, source_graph in enumerate(graphs):
        rows = embed_matrix(context, source_graph, _get_pair(source_graph), seed)[p]
        for target, graph in enumerate(graphs):
            if source == target or min(source, target) < network_count:
                stats[source, target] = probe_matrix(
                    context, graph, _get_pair(graph), rows, derive_seed(seed, "signs", p)
                )
    return stats


def _get_pair(graph: ScaledGraph) -> DomainPair:
    [pair] = graph.operators
    return pair


def _compute_agreements(stats: _Stats, network_count: int, matrix_count: int) -> np.ndarray:
    """Return each network's best agreement with the reference matrices, or 0 if it is none of them.

    These are the links and what agrees with them, directly or not. If no network does, they are
    the networks that agree with another.
    """
    explained = np.zeros((matrix_count, matrix_count))
    for (source, target), each in stats.items():
        if source != target:
            explained[source, target] = compute_explained_fraction(each, stats[target, target])
    mutual = np.maximum(explained, explained.T)
    mutual[mutual < _MIN_AGREEMENT] = 0
    _, components = connected_components(mutual, directed=False)
    is_linked = np.isin(components[:network_count], components[network_count:])
    best = mutual[:network_count].max(axis=1)
    return best * is_linked if is_linked.any() else best


def _compute_reliability(
    agreements: np.ndarray, strengths: np.ndarray, signals: np.ndarray
) -> np.ndarray:
    """Return a factor from 0 to 1 for each network's weight, from the evidence that it is relevant.

    Of equally weak networks, chance decides which reach the threshold of agreement. The others are
    kept too, unless they have clusters of their own, which would be unrelated.
    """
    if not agreements.any():
        return np.interp(strengths, [_MIN_STRENGTH, _CLEAR_STRENGTH], [0, 1]) ** 2
    reliability = np.interp(agreements, [0, _FULL_AGREEMENT], [0, 1])
    is_comparable = signals >= _MIN_SIGNAL_RATIO * signals[agreements > 0].max()
    return np.where(is_comparable & (strengths <= _MIN_STRENGTH), reliability.max(), reliability)


def _estimate_signal(stats: _Stats, index: int, strength: float) -> float:
    """Return θ from the network's response to other embeddings, or from its own if that is clear.

    A spike θ in noise gives the strength (θ + 1 / θ) / 2.
    """
    squares = [
        each.excess / each.noise
        for (source, target), each in stats.items()
        if source != target == index
    ]
    signal = strength + np.sqrt(strength**2 - 1) if strength > _MIN_STRENGTH else 0.0
    return float(max(np.sqrt(max(0.0, *squares)), signal))


def _rescale_weights(rows: dict[str, dict[str, Any]], alpha: float) -> dict[str, dict[str, Any]]:
    """Return `rows` with weights whose maximum is `alpha`, the weight of the sum."""
    weights = _divide_by_maximum({name: row["weight"] for name, row in rows.items()})
    return {name: row | {"weight": float(alpha) * weights[name]} for name, row in rows.items()}


def _describe_shares(p: str, rows: dict[str, dict[str, Any]]) -> str:
    shares = ", ".join(f"{name} {row['share']:.0%}" for name, row in rows.items())
    unused = [name for name, row in rows.items() if row["agreement"] == row["share"] == 0]
    note = f"The networks of {p} are added up with these shares of the total weight: {shares}."
    if unused:
        note += f" Left out as noise or as unrelated to the other matrices: {', '.join(unused)}."
    return note
