"""Constraints that are imposed on a finished solution."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dmca.array.factor import Factor
from dmca.clustering.alignment import compute_alignment
from dmca.clustering.labels import compute_cluster_sizes, replace_rows
from dmca.clustering.types import Solution
from dmca.driver.context import FitContext


def align_strongest_partners(context: FitContext, solution: Solution, domain: str) -> Solution:
    """Add to S, in each link of `domain`, the strongest block of each of its clusters."""
    sizes = {p: compute_cluster_sizes(context, labels) for p, labels in solution.labels.items()}
    alignments = dict(solution.alignments)
    for (p, q), S in solution.alignments.items():
        if domain in (p, q):
            strength = compute_alignment(solution.tables[p, q], sizes[p], sizes[q], eta=0)
            is_strongest = strength == strength.max(axis=int(domain == p), keepdims=True)
            alignments[p, q] = np.where(is_strongest & (S == 0), strength, S)
    return replace(solution, alignments=alignments)


def copy_representative_labels(
    context: FitContext, solution: Solution, representatives: Mapping[str, np.ndarray]
) -> Solution:
    """Assign to node i of domain p the label and confidence of node `representatives[p][i]`."""
    labels, confidence = dict(solution.labels), dict(solution.confidence)
    for p, sources in representatives.items():
        for factors in labels, confidence:
            factors[p] = copy_rows(context, sources, factors[p])
    return replace(solution, labels=labels, confidence=confidence)


def copy_rows(context: FitContext, sources: np.ndarray, factor: Factor) -> Factor:
    """Return the factor whose row i is the row `sources[i]` of `factor`."""
    targets = np.flatnonzero(sources != np.arange(len(sources)))
    values = context.executor.take_rows(factor, sources[targets].astype(np.int64))
    return replace_rows(context, factor, targets, values)
