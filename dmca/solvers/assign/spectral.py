"""Clusters that are drawn from the embedding, for data that no block model describes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dmca.array.factor import Factor
from dmca.clustering import constants
from dmca.clustering.anchors import cluster_rows
from dmca.clustering.embedding import Embedding, build_embedding_terms
from dmca.clustering.preprocessing import ScaledGraph
from dmca.clustering.smoothing import build_smoothed_classifier, smooth_rows
from dmca.clustering.types import Classifier
from dmca.driver.context import FitContext
from dmca.solvers.assign.matrix_weights import MatrixWeights


class EmbeddingClusters(NamedTuple):
    """The clusters of some domains, each with its rule and the rows that it was applied to."""

    labels: dict[str, Factor]
    classifiers: dict[str, Classifier]
    rows: dict[str, Factor]


def cluster_embedding(
    context: FitContext,
    graph: ScaledGraph,
    weights: MatrixWeights,
    embedding: Embedding,
    counts: Mapping[str, int | None],
    seed: int,
    resolution: float = 1.0,
) -> EmbeddingClusters:
    """Smooth the rows of each domain p in `counts`, and divide them into `counts[p]` clusters.

    Where that is None, the clusters are the communities at `resolution`.
    """
    terms = build_embedding_terms(
        context, graph, weights.matrices, embedding.states, list(counts), seed
    )
    smoothed = {
        p: smooth_rows(context, graph, embedding.rows[p], weight)
        for p in counts
        if (weight := weights.smoothing.get(p))
        and embedding.rows[p].width >= constants.MIN_SMOOTHING_WIDTH
    }
    rows = {p: smoothed[p].rows if p in smoothed else embedding.rows[p] for p in counts}
    clusters = cluster_rows(context, rows, counts, seed, resolution)
    result = EmbeddingClusters({}, {}, rows)
    for p in counts:
        result.labels[p], rule = clusters[p]
        result.classifiers[p] = (
            build_smoothed_classifier(terms[p], smoothed[p], rule)
            if p in smoothed
            else Classifier("embedding", terms[p], *rule, np.arange(len(rule.intercepts)))
        )
    return result
