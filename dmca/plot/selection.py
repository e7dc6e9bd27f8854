"""The parts of a model that plots show, for matplotlib and for the report."""

from typing import NamedTuple

import numpy as np

from dmca.estimators.base import Model

MAX_PLOTTED_CLUSTERS = 100  # per domain, in plots that give each cluster the same width


class EvidenceCurve(NamedTuple):
    """The score of each candidate number of clusters, with the score's name and definition."""

    candidates: list[int]
    scores: list[float]
    score_name: str
    definition: str


def get_evidence_curve(model: Model, domain: str) -> EvidenceCurve:
    """Return the curve from which the number of clusters of `domain` was selected."""
    selection = model.chosen_["n_clusters"][domain]
    if len(scores := selection.get("silhouette", [])[1:]) > 1:
        definition = (
            "The silhouette, from -1 to 1, is how much nearer the nodes are to their own cluster "
            "than to the next."
        )
        return EvidenceCurve(list(range(2, len(scores) + 2)), scores, "silhouette", definition)
    definition = (
        "Nats saved are the information that the clusters hold about the edges, minus the cost of "
        "describing the clusters. A nat is 1.44 bits."
    )
    return EvidenceCurve(selection["k"], selection["score"], "nats saved", definition)


def select_largest_clusters(model: Model, domain: str, order: np.ndarray) -> np.ndarray:
    """Return `order` restricted to the domain's `MAX_PLOTTED_CLUSTERS` largest clusters."""
    largest = np.argsort(-model.cluster_sizes_[domain], kind="stable")[:MAX_PLOTTED_CLUSTERS]
    return order[np.isin(order, largest)]


def format_domain_title(model: Model, domain: str) -> str:
    """Return the domain's name, with a note if `select_largest_clusters` omits clusters."""
    k = model.n_clusters_[domain]
    is_truncated = k > MAX_PLOTTED_CLUSTERS
    return f"{domain} (largest {MAX_PLOTTED_CLUSTERS} of {k:,})" if is_truncated else domain
