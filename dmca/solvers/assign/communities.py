"""The fit by label propagation, which replaces the embedding if communities are distinct."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmca.array.operator import MatrixOperator
from dmca.clustering.alignment import compute_alignment
from dmca.clustering.block_model import Partition, compute_score_coefficients
from dmca.clustering.communities.criteria import compute_division_terms
from dmca.clustering.communities.extension import extend_communities
from dmca.clustering.communities.start import find_distinct_communities, is_propagation_cheaper
from dmca.clustering.preprocessing import choose_transforms
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext
from dmca.solvers.assign.selection_curve import WeightedTables, compute_canonical_correlations

_REASON = "label propagation finds distinct communities, and none of them divides further"


@dataclass
class CommunitySolver:
    """Tries label propagation at most once, before the first embedding that would cost more."""

    context: FitContext
    settings: Settings
    _has_run: bool = False

    def replace_embedding(self, width: int) -> Solution | None:
        """Return the communities of all nodes, or None if an embedding of `width` is needed."""
        context, settings = self.context, self.settings
        if self._has_run or not is_propagation_cheaper(context, settings, width):
            return None
        self._has_run = True
        start = find_distinct_communities(context, settings)
        return start and _extend_start(context, settings, start)


def _extend_start(context: FitContext, settings: Settings, start: Partition) -> Solution | None:
    ((pair, matrix),) = context.store.links.items()
    W = MatrixOperator(matrix, choose_transforms(matrix, settings.scaling))
    result = extend_communities(context, W, start, compute_score_coefficients, settings)
    if result is None:
        return None
    ((labels, tables, sizes), confidence, details), convergence = result
    alignment = compute_alignment(tables[pair], sizes[pair[0]], sizes[pair[1]], settings.eta[pair])
    chosen: dict[str, Any] = {"weights": [], "swept": True, "sampled": True}
    if None in settings.n_clusters.values():
        chosen["n_clusters"] = {p: _build_diagnostics(start, p) for p in pair}
    return Solution(
        labels={p: labels[p].drop_products() for p in pair},
        confidence=confidence,
        transforms={pair: W.transforms},
        tables=tables,
        alignments={pair: alignment},
        n_iter=convergence.n_iter,
        history=convergence.history,
        stop_reason=convergence.stop_reason,
        weights={pair: 1.0},
        chosen=chosen,
        details=details,
    )


def _build_diagnostics(sample: Partition, p: str) -> dict[str, Any]:
    """Score the sample's communities as they are divided from the others, the heaviest first."""
    [table] = sample.tables.values()
    order = np.argsort(-table.diagonal(), kind="stable")
    B, sizes = table[np.ix_(order, order)], np.array([*sample.sizes.values()])[:, order]
    to_later, from_later = np.triu(B, 1).sum(axis=1), np.tril(B, -1).sum(axis=0)
    among_later = B.sum() - np.cumsum(B.diagonal() + to_later + from_later)
    cells = np.array([[B.diagonal(), to_later], [from_later, among_later.clip(0)]])
    parts = np.stack([sizes, sizes.sum(axis=1, keepdims=True) - sizes.cumsum(axis=1)], axis=1)
    information, cost = compute_division_terms(cells[..., :-1], parts[..., :-1])
    tables = WeightedTables(sample.tables, sample.sizes, dict.fromkeys(sample.tables, 1.0))
    return {
        "chosen": len(B),
        "rule": "propagation",
        "reason": _REASON,
        "k": list(range(1, len(B) + 1)),
        "score": np.append(0, np.cumsum(information - cost)).round(1).tolist(),
        "contrast": [1.0, *compute_canonical_correlations(tables, p).round(3).tolist()],
    }
