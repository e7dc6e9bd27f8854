"""Networks that reveal a link's cells, as a nearest-neighbour graph computed from it does.

Two checks compare the profiles x (rows over their degrees) of nodes that an edge joins.

- For edges (i, j) and (k, l) inside one cluster, j and l are exchangeable if the network says
  nothing about the link beyond the clusters. The cosine between x_i − x_k and x_j − x_l is then
  symmetric about zero. Neighbours in many dimensions make it positive.
- Neighbours in few dimensions are little more alike than the rest of their cluster. But along the
  contrasts between clusters they differ by less than the noise of their own cells. A network that
  is independent of that noise cannot select such pairs.

Each check runs with and without standardised columns, since neighbours are computed in both ways.
"""

from math import ceil
from typing import Any

import numpy as np

from dmca.analysis.edge_samples import sample_edge_pairs, sum_over_columns
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator, TiledMatrix
from dmca.clustering.preprocessing import ScaledGraph
from dmca.driver.context import FitContext

_MIN_Z_SCORE = 4.0
_MIN_STRENGTH_PER_CLUSTER = 0.25
_MAX_VARIANCE_RATIO = 0.85
_CONTRAST_COUNT = 4
_VARIANCE_PAIR_COUNT = 2_000


def is_network_dependent(
    context: FitContext, network: TiledMatrix, link_graph: ScaledGraph, labels: Factor
) -> bool:
    """Return whether a network of `labels.domain` depends on a link's cells, given the labels.

    `link_graph` holds that link alone.
    """
    [(pair, link)], p = link_graph.operators.items(), labels.domain
    degrees, column_degrees = (link_graph.degrees[pair][d] for d in (p, link.get_other_domain(p)))
    edge_pairs = sample_edge_pairs(context, network, link, degrees, labels)
    if len(edge_pairs) < _MIN_Z_SCORE**2:
        return False
    sums = sum_over_columns(context, link, degrees, column_degrees, edge_pairs, _sum_cosine_terms)
    if _has_excess_similarity(sums, link_graph.active_counts[p], labels.width):
        return True
    edges = edge_pairs[:: ceil(len(edge_pairs) / _VARIANCE_PAIR_COUNT)].reshape(-1, 2)
    contrasts = _compute_contrasts(context, link, column_degrees, labels)
    sums = sum_over_columns(context, link, degrees, contrasts, edges, _sum_variance_terms)
    return _has_low_variance(sums)


def _compute_column_weights(degrees: np.ndarray) -> np.ndarray:
    """Return the weights of the link's columns in an inner product: plain, and standardised."""
    return np.where(degrees > 0, degrees, 1).astype(np.float64)[:, None] ** [0, -1]


def _sum_cosine_terms(profiles: list[Any], column_degrees: np.ndarray) -> np.ndarray:
    first, second = profiles[0] - profiles[2], profiles[1] - profiles[3]
    weights = _compute_column_weights(column_degrees)
    return np.stack([term @ weights for term in (first * second, first**2, second**2)], axis=1)


def _has_excess_similarity(sums: np.ndarray, node_count: int, cluster_count: int) -> bool:
    """Return whether the cosines are positive, both significantly and strongly.

    Errors in the labels leave a weak similarity along an independent network's edges too. A
    dimension at the link's spectral detection threshold that the labels miss has a strength near 1.
    """
    products, first_squares, second_squares = sums.transpose(1, 0, 2)
    cosines = products / np.sqrt(np.maximum(first_squares * second_squares, 1e-300))
    z_scores = cosines.sum(axis=0) / np.maximum(np.linalg.norm(cosines, axis=0), 1e-300)
    strengths = z_scores * np.sqrt(node_count / len(cosines))
    is_strong = strengths > _MIN_STRENGTH_PER_CLUSTER * cluster_count
    return bool(np.any(is_strong & (z_scores > _MIN_Z_SCORE)))


def _compute_contrasts(
    context: FitContext, link: MatrixOperator, column_degrees: Factor, labels: Factor
) -> Factor:
    """Return the leading principal axes of the clusters' profiles, for each column weighting."""
    operands = link @ labels.drop_products(), column_degrees
    volumes, grams = context.map_blocks(column_degrees.domain, _sum_grams_block, *operands)
    centring = (np.eye(labels.width) - volumes / volumes.sum()) / np.sqrt(volumes + 1)
    axes = centring @ np.linalg.eigh(centring.T @ grams @ centring)[1][..., -_CONTRAST_COUNT:]
    outputs = [OutputSpec(width=2 * axes.shape[-1])]
    contrasts, _ = context.map_blocks(
        column_degrees.domain, _project_block, *operands, axes, outputs=outputs
    )
    return contrasts


def _sum_grams_block(
    nodes: slice, cluster_sums: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    grams = [(cluster_sums.T * w) @ cluster_sums for w in _compute_column_weights(degrees).T]
    return cluster_sums.sum(axis=0, dtype=np.float64), np.array(grams)


def _project_block(
    nodes: slice, cluster_sums: np.ndarray, degrees: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, None]:
    return np.hstack(cluster_sums @ axes * _compute_column_weights(degrees).T[..., None]), None


def _sum_variance_terms(profiles: list[Any], contrasts: np.ndarray) -> np.ndarray:
    difference, mean = profiles[0] - profiles[1], (profiles[0] + profiles[1]) / 2
    squares, contrasts = difference**2, contrasts.astype(np.float64)
    moments = (squares @ contrasts**power for power in range(3))
    return np.stack([difference @ contrasts, mean @ contrasts, *moments], axis=1)


def _has_low_variance(sums: np.ndarray) -> bool:
    """Return whether neighbours' squared distance along the contrasts is below that of noise.

    With independent cells it is at least the sum of the columns' squared terms. A profile sums to
    1, so each contrast is centred on the mean of the two profiles.
    """
    terms = sums.reshape(len(sums), 5, 2, -1).transpose(1, 0, 2, 3)
    differences, means, zeroth, first, second = terms
    noise = (second - 2 * means * first + means**2 * zeroth).sum(axis=-1)
    distances = (differences**2).sum(axis=-1)
    ratios = np.divide(distances, noise, out=np.ones_like(noise), where=noise > 0)
    mean, error = ratios.mean(axis=0), ratios.std(axis=0) / np.sqrt(len(ratios))
    return bool(np.any((mean < _MAX_VARIANCE_RATIO) & (mean + _MIN_Z_SCORE * error < 1)))
