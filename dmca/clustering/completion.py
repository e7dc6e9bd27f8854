"""Labels for the nodes that a fit excluded, and the confidence of the block model's labels."""

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.assignment import select_best_clusters
from dmca.clustering.block_model import (
    Partition,
    ScoreTerms,
    build_partition,
    build_score_terms,
    sum_score_terms,
)
from dmca.clustering.classification import build_sweep_classifier, convert_margin_to_confidence
from dmca.clustering.preprocessing import ScaledGraph, Weights
from dmca.clustering.types import Classifier
from dmca.driver.context import FitContext

_PROPAGATION_ROUNDS = 3


def propagate_labels(
    context: FitContext, graph: ScaledGraph, partition: Partition
) -> tuple[Partition, dict[str, Classifier]]:
    """Label every unlabelled node that has an edge, by the sweep score with unit weights.

    A node that no round reaches from a labelled node joins the largest cluster.

    Returns
    -------
    partition : Partition
        The completed partition.
    classifiers : dict of str to Classifier
        The rule of the first round, by domain. It is empty if no node needed a label.
    """
    if all(partition.sizes[p].sum() >= graph.active_counts[p] for p in graph.domains):
        return partition, {}
    labels, classifiers = dict(partition.labels), {}
    current = partition._replace(labels=labels)  # the rounds update its labels, not its tables
    for round_index in range(_PROPAGATION_ROUNDS):
        is_last_round = round_index == _PROPAGATION_ROUNDS - 1
        for p in graph.domains:
            weights = dict.fromkeys(graph.get_incident_pairs(p), 1.0)
            if round_index == 0:
                classifiers[p] = build_sweep_classifier(p, current, weights)
            operands = labels[p], *build_score_terms(graph, current, weights, p), is_last_round
            outputs = [OutputSpec("int32", clusters=labels[p].width)]
            labels[p], _ = context.map_blocks(p, _propagate_block, *operands, outputs=outputs)
    return build_partition(context, graph, labels), classifiers


def compute_sweep_confidence(
    context: FitContext, graph: ScaledGraph, partition: Partition, weights: Weights, p: str
) -> Factor:
    """Compute the confidence of each node of `p` from its margin in the sweep score."""
    terms = build_score_terms(graph, partition, graph.get_effective_weights(p, weights), p)
    operands = partition.labels[p], *terms
    return context.map_blocks(p, _compute_confidence_block, *operands, outputs=[OutputSpec()])[0]


def _propagate_block(
    nodes: slice, labels: np.ndarray, terms: ScoreTerms, log_prior: np.ndarray, is_last_round: bool
) -> tuple[np.ndarray, None]:
    edge_weight = sum(
        degrees if is_last_round else product.sum(axis=1) for product, _, degrees in terms.values()
    )
    best_clusters = select_best_clusters(sum_score_terms(terms), log_prior)
    return np.where((labels < 0) & (edge_weight > 0), best_clusters, labels), None


def _compute_confidence_block(
    nodes: slice, labels: np.ndarray, terms: ScoreTerms, log_prior: np.ndarray
) -> tuple[np.ndarray, None]:
    scores, rows = sum_score_terms(terms), np.arange(len(labels))
    assigned_scores = scores[rows, labels] + log_prior[labels]
    scores[rows, labels] = -np.inf
    second_best = select_best_clusters(scores, log_prior)
    degrees = sum(degrees for _, _, degrees in terms.values())
    with np.errstate(invalid="ignore"):  # both scores of an unlabelled node can be -inf
        margin = assigned_scores - scores[rows, second_best] - log_prior[second_best]
    return np.where(labels >= 0, convert_margin_to_confidence(margin, degrees), 0), None
