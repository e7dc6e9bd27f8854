"""The fit of a large link whose communities label propagation finds distinct.

Nearest neighbors and the factorization add nothing to such communities, so only the moves of single
nodes by modularity follow.
"""

from dataclasses import replace

import numpy as np

from dmca.clustering import constants
from dmca.clustering.communities.extension import extend_communities
from dmca.clustering.communities.start import find_distinct_communities, is_propagation_cheaper
from dmca.clustering.labels import permute_clusters
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext
from dmca.solvers.fnmtf.axes import AxisData, FNMTFParams
from dmca.solvers.fnmtf.matching import compute_log_odds_ratio, find_community_order
from dmca.solvers.fnmtf.result import build_solution

# The embeddings, neighbor searches and restarts of a usual fit cost as much as an embedding of:
_EQUIVALENT_WIDTH = 4 * constants.FIRST_WIDTH


def fit_distinct_communities(
    context: FitContext, axes: list[AxisData], settings: Settings, params: FNMTFParams
) -> Solution | None:
    """Return None unless the parameters are the defaults and the communities are distinct."""
    is_default = params == FNMTFParams() and not any(settings.alpha.values())
    if not is_default or not is_propagation_cheaper(context, settings, _EQUIVALENT_WIDTH):
        return None
    start = find_distinct_communities(context, settings)
    result = start and extend_communities(context, axes[0].link, start, _score_modularity, settings)
    if not result:
        return None
    (partition, _, details), convergence = result
    label_map = np.argsort(
        find_community_order(context, [partition.labels[a.domain] for a in axes])
    )
    label_maps = {axis.domain: label_map for axis in axes}
    labels, details = permute_clusters(context, partition.labels, details, label_maps)
    solution = build_solution(
        context, axes, labels, convergence, dict.fromkeys(labels, 0.0), params
    )
    return replace(
        solution,
        chosen=solution.chosen | {"sampled": True},
        details=details,
    )


def _score_modularity(table: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gains in modularity, scaled to the log-likelihood of a planted partition."""
    gains = np.eye(len(table)) - table.sum(axis=0) / table.sum()
    return compute_log_odds_ratio(table) * gains, np.zeros(len(sizes))
