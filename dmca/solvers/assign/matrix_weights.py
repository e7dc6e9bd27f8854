"""The weight of each link and network, from its agreement with the other matrices of a domain."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.clustering import constants
from dmca.clustering.agreement import (
    Agreements,
    compute_explained_fraction,
    compute_strength,
    measure_agreements,
)
from dmca.clustering.preprocessing import ScaledGraph
from dmca.driver.context import FitContext


class MatrixWeights(NamedTuple):
    """The weights of all matrices, and the weight with which each network smooths its domain."""

    matrices: dict[DomainPair, float]  # alpha for a network
    smoothing: dict[str, float]  # from 0 to 1


class WeightSelection(NamedTuple):
    """The chosen weights, with JSON diagnostics and notes on disagreements."""

    weights: MatrixWeights
    norms: dict[DomainPair, float]  # those of a `ScaledGraph`
    diagnostics: list[dict[str, Any]]
    notes: list[str]


class WeightDiagnostics(NamedTuple):
    """The weight of a matrix for one of its domains. The fields are keys of `chosen_`."""

    domain: str
    matrix: DomainPair
    reference: DomainPair
    strength: float
    agreement: float
    weight: float


def choose_weights(
    context: FitContext, graph: ScaledGraph, specified: Mapping[DomainPair, float], seed: int
) -> WeightSelection:
    """Choose a weight for each matrix of `graph` that has none in `specified`."""
    free_graph = graph.select_matrices(*(m for m in graph.operators if m not in specified))
    shared_domains = [
        p
        for p in free_graph.domains
        if len(free_graph.get_incident_pairs(p)) > 1
        and graph.active_counts[p] >= constants.MIN_AGREEMENT_NODES
    ]
    agreements = _compare_matrices(context, free_graph, shared_domains, seed)
    rows = [row for p in shared_domains for row in _iter_diagnostics(free_graph, p, agreements)]
    weights = {
        pair: max(
            (row.weight for row in rows if row.matrix == pair),
            default=_get_default_weight(graph, pair),
        )
        for pair in graph.operators
    }
    notes = [
        _describe_disagreement(graph, row, weights[row.matrix])
        for row in rows
        if row.agreement < constants.MIN_AGREEMENT or not row.weight
    ]
    weights = {pair: specified.get(pair, weight) for pair, weight in weights.items()}
    smoothing = {p: min(weight, 1.0) for (p, q), weight in weights.items() if p == q} | {
        row.domain: _compute_smoothing_weight(row, agreements)
        for row in rows
        if row.matrix == (row.domain, row.domain)
    }
    norms = {
        pair: max(stats.gain * stats.noise / graph.get_node_count(p), 1e-12) ** 0.5
        for (p, source, pair), stats in agreements.items()
        if source == pair
    }
    diagnostics = [row._asdict() for row in rows]
    return WeightSelection(MatrixWeights(weights, smoothing), norms, diagnostics, notes)


def _compare_matrices(
    context: FitContext, graph: ScaledGraph, domains: list[str], seed: int
) -> Agreements:
    """Compare each matrix of `domains` with the next few, and with the domain's strongest one.

    That covers all pairs unless a domain has many matrices, for which the cost is then linear.
    """
    incident = {p: graph.get_incident_pairs(p) for p in domains}
    agreements: Agreements = {}
    measure = partial(context.run_stage, "agreement", measure_agreements, context, graph)
    for source in graph.operators:
        if probed := {
            p: [*pairs[(index := pairs.index(source)) :], *pairs[:index]][
                : constants.PROBED_MATRICES
            ]
            for p, pairs in incident.items()
            if p in source
        }:
            agreements |= measure(source, probed, seed)
    for p, pairs in incident.items():
        source = max(pairs, key=lambda m: compute_strength(graph, m, p, agreements[p, m, m]))
        if remaining := [pair for pair in pairs if (p, source, pair) not in agreements]:
            agreements |= measure(source, {p: remaining}, seed)
    return agreements


def _compute_smoothing_weight(row: WeightDiagnostics, agreements: Agreements) -> float:
    """Return a network's agreement times its homophily in the links, scaled to at most 1.

    Agreement alone is also high if the network joins unlike nodes, which smoothing would blur.
    """
    homophily = max(
        stats.homophily
        for (p, source, pair), stats in agreements.items()
        if pair == row.matrix != source
    )
    evidence = row.agreement * homophily / constants.FULL_SMOOTHING_EVIDENCE
    return float(np.clip(evidence, 0, 1)) if row.weight else 0.0


def _get_default_weight(graph: ScaledGraph, pair: DomainPair) -> float:
    """Return 1, or down to 0.5 for a network with much less total weight than its links."""
    link_totals = [graph.totals[m] for m in graph.get_incident_pairs(pair[0]) if m != pair]
    if pair[0] != pair[1] or not any(link_totals):
        return 1.0
    return float(np.clip(2 * np.sqrt(graph.totals[pair] / max(link_totals)), 0.5, 1))


def _iter_diagnostics(
    graph: ScaledGraph, p: str, agreements: Agreements
) -> Iterator[WeightDiagnostics]:
    """Yield the weight of each matrix of `p`, from its agreement with the consensus group."""
    pairs = graph.get_incident_pairs(p)
    strengths = {m: compute_strength(graph, m, p, agreements[p, m, m]) for m in pairs}
    explained = np.array(
        [
            [
                compute_explained_fraction(agreements[p, a, b], agreements[p, b, b])
                if (p, a, b) in agreements
                else 0.0
                for b in pairs
            ]
            for a in pairs
        ]
    )
    mutual = np.maximum(explained, explained.T) * (1 - np.eye(len(pairs)))
    in_consensus, reference = _find_consensus_group(pairs, mutual, strengths)
    link_strength = max(strengths[m] for m in pairs if m != (p, p))
    is_consensus_clear = (
        mutual[in_consensus].max() > constants.CLEAR_AGREEMENT
        and strengths[reference] > constants.CLEAR_STRENGTH
    )
    for pair, is_member, pair_agreements in zip(pairs, in_consensus, mutual, strict=True):
        agreement = 1.0 if pair == reference else float(pair_agreements[in_consensus].max())
        weight = min(agreement / constants.FULL_AGREEMENT, 1.0) if is_member else 0.0
        if pair == (p, p):  # noisier links need a larger weight on the network
            # Even at a low weight, the stars around the hubs of a sparse network can take over.
            weight *= weight == 1 or strengths[pair] > constants.CLEAR_STRENGTH
            weight *= min(
                (constants.UNIT_ALPHA_STRENGTH / link_strength) ** 1.5, constants.MAX_ALPHA
            )
        elif strengths[pair] > constants.CLEAR_STRENGTH and (is_member or not is_consensus_clear):
            weight = 1.0  # two links may separate different clusters
        yield WeightDiagnostics(p, pair, reference, strengths[pair], agreement, weight)


def _find_consensus_group(
    pairs: list[DomainPair], mutual: np.ndarray, strengths: dict[DomainPair, float]
) -> tuple[np.ndarray, DomainPair]:
    """Return a mask of the largest component of the agreement graph, and its reference matrix.

    The reference is the strongest link, unless the links are noise.
    """
    adjacency = (mutual >= constants.MIN_AGREEMENT) | np.eye(len(pairs), dtype=bool)
    components = np.linalg.matrix_power(adjacency, len(pairs))

    def get_priority(index: int) -> tuple[int, bool, bool, float]:
        (p, q), strength = pairs[index], strengths[pairs[index]]
        return components[index].sum(), strength > constants.MIN_STRENGTH, p != q, strength

    reference_index = max(range(len(pairs)), key=get_priority)
    return components[reference_index], pairs[reference_index]


def _describe_disagreement(graph: ScaledGraph, row: WeightDiagnostics, weight: float) -> str:
    name, reference = (graph.operators[m].matrix.display_name for m in (row.matrix, row.reference))
    cause = (
        "has unrelated clusters" if row.strength > constants.CLEAR_STRENGTH else "looks like noise"
    )
    outcome = "use both" if weight else "follow the second"
    return (
        f"T{name[1:]} and {reference} disagree: the first {cause}. "
        f"The clusters of {row.domain!r} {outcome}."
    )
