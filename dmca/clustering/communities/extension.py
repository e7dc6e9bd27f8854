"""Extends the communities of a sample to all nodes, by sweeps that also give each node's details.

The larger domain comes first and last, so two passes over the link usually suffice. With distinct
communities a node has little influence on its neighbours' labels, so its scores are its posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.array.tile_products import allocate_aligned
from dmca.clustering import constants
from dmca.clustering.block_model import Partition, compute_partition_objective
from dmca.clustering.block_sums import orient_table
from dmca.clustering.classification import convert_margin_to_confidence
from dmca.clustering.labels import count_cluster_sizes
from dmca.clustering.preprocessing import estimate_dispersion
from dmca.clustering.rows import encode_directions
from dmca.clustering.types import TOP_CLUSTER_COUNT, ClusterDetails, Settings
from dmca.driver.context import ConvergenceResult, FitContext, IterationStats
from dmca.kernels.random import derive_seed
from dmca.kernels.sparse_rows import VECTOR_WIDTH, rank_profile_scores

# From a table with a domain's clusters as rows, and their sizes: the coefficients of a profile and
# the intercepts of log-likelihood scores.
type ScoreRule = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_MAX_EMBEDDING_WIDTH = 32  # longer profiles are projected at random


class ExtendedCommunities(NamedTuple):
    """The communities of all nodes. The hierarchy in `details` has only the communities."""

    partition: Partition
    confidence: dict[str, Factor]
    details: dict[str, ClusterDetails]


def extend_communities(
    context: FitContext,
    W: MatrixOperator,
    start: Partition,
    rule: ScoreRule,
    settings: Settings,
) -> tuple[ExtendedCommunities, ConvergenceResult] | None:
    """Sweep until few nodes of the larger domain move. Return None if a cluster becomes empty."""
    sweeper, (rows, columns) = _Sweeper(context, W, rule, settings), W.get_stored_orientation()

    def run_step(state: ExtendedCommunities, _: int) -> tuple[ExtendedCommunities, IterationStats]:
        state, change = sweeper.sweep_domain(sweeper.sweep_domain(state, columns)[0], rows)
        objective = compute_partition_objective(state.partition, {W.domains: 1.0})
        return state, IterationStats(change, objective)

    state = ExtendedCommunities(context.run_stage("start", sweeper.label_rows, start, rows), {}, {})
    defaults: dict[str, Any] = {
        "max_iter": constants.MAX_SWEEPS,
        "tol": constants.EXTENSION_TOLERANCE,
    }
    state, result = context.iterate(
        "sweeps", run_step, state, **defaults | settings.stopping_options
    )
    return (state, result) if all(map(np.all, state.partition.sizes.values())) else None


@dataclass(frozen=True)
class _Sweeper:
    context: FitContext
    W: MatrixOperator
    rule: ScoreRule
    settings: Settings

    def label_rows(self, partition: Partition, p: str) -> Partition:
        """Assign the nodes of `p`, and compute W' H in the same pass."""
        output = OutputSpec("int32", clusters=partition.labels[p].width, operators=[self.W])
        return self._run_pass(partition, p, _label_block, [output])[0]

    def sweep_domain(self, state: ExtendedCommunities, p: str) -> tuple[ExtendedCommunities, float]:
        """Reassign the nodes of `p` with their details. Also return the fraction that moved."""
        k = state.partition.labels[p].width
        outputs = [OutputSpec("int32", clusters=k)]
        if not self.settings.needs_details:
            partition, change, _ = self._run_pass(state.partition, p, _label_block, outputs)
            return state._replace(partition=partition), change
        top_count = min(k, TOP_CLUSTER_COUNT)
        shapes = (
            ("float32", None),
            ("int8", min(k, _MAX_EMBEDDING_WIDTH)),
            ("int16", top_count),
            ("float16", top_count),
        )
        outputs += [OutputSpec(dtype, width, is_final=True) for dtype, width in shapes]
        partition, change, factors = self._run_pass(state.partition, p, _sweep_block, outputs)
        confidence, embedding, clusters, probabilities = factors
        levels = np.arange(k, dtype=np.int32)[:, None]
        details = ClusterDetails(embedding, clusters, probabilities, partition.labels[p], levels, 0)
        by_domain = state.confidence | {p: confidence}, state.details | {p: details}
        return ExtendedCommunities(partition, *by_domain), change

    def _run_pass(
        self, partition: Partition, p: str, function: Callable[..., Any], outputs: list[OutputSpec]
    ) -> tuple[Partition, float, list[Factor]]:
        """Return the new partition, the fraction of `p` that moved, and the further outputs."""
        W, (labels, tables, sizes) = self.W, partition
        table, dispersion = orient_table(tables[W.domains], W.domains, p), estimate_dispersion(W)
        coefficients, intercepts = (each / dispersion for each in self.rule(table, sizes[p]))
        projection = _build_projection(
            table.sum(axis=0), derive_seed(self.settings.seed, "projection", p)
        )
        coefficients = np.column_stack([coefficients, np.ones(len(table)), projection])
        operands = W @ labels[W.get_other_domain(p)], labels[p], Factor(p, W.matrix.degrees[p])
        new_labels, *factors, (table, new_sizes, move_count) = self.context.map_blocks(
            p, function, *operands, _Scoring(coefficients, intercepts, dispersion), outputs=outputs
        )
        tables = {W.domains: orient_table(table, W.domains, p)}
        partition = Partition(labels | {p: new_labels}, tables, sizes | {p: new_sizes})
        return partition, move_count / max(new_sizes.sum(), 1), factors


class _Scoring(NamedTuple):
    coefficients: np.ndarray  # the columns give k scores, a profile's sum, and its embedding
    intercepts: np.ndarray  # k
    dispersion: float  # by which the scores are divided


class _Ranking(NamedTuple):
    """The outputs of `rank_profile_scores`, in its order."""

    clusters: np.ndarray
    scores: np.ndarray
    extras: np.ndarray
    normalizers: np.ndarray
    table: np.ndarray


def _build_projection(volumes: np.ndarray, seed: np.uint64) -> np.ndarray:
    """Return the matrix that centres a profile, and reduces it to the width of the embedding."""
    basis = np.eye(len(volumes))
    if len(volumes) > _MAX_EMBEDDING_WIDTH:
        draws = np.random.default_rng(seed).normal(size=(len(volumes), _MAX_EMBEDDING_WIDTH))
        basis = np.linalg.qr(draws).Q
    return basis - volumes @ basis / volumes.sum()


def _rank_clusters(
    profiles: np.ndarray, scoring: _Scoring, top_count: int, extra_count: int
) -> _Ranking:
    (n, k), profiles = profiles.shape, np.require(profiles, np.float32, ["C", "W"])
    width = VECTOR_WIDTH * ceil((k + extra_count) / VECTOR_WIDTH)
    coefficients, intercepts = allocate_aligned((k, width), np.float32), np.zeros(width, np.float32)
    coefficients[:, : k + extra_count] = scoring.coefficients[:, : k + extra_count]
    intercepts[:k] = scoring.intercepts
    ranking = _Ranking(
        np.zeros((n, top_count), np.int16),
        np.full((n, top_count), -np.inf, np.float32),
        np.empty((n, extra_count), np.float32),
        np.empty(n, np.float32),
        np.zeros((k, k)),
    )
    scratch = np.empty(2 * k, np.uint32), np.empty_like(intercepts)
    rank_profile_scores(profiles, coefficients, intercepts, *scratch, *ranking)
    return ranking


def _summarize_ranking(
    ranking: _Ranking, old_labels: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, int]]:
    """Return the labels, and a summary of their table, sizes and number of changes."""
    labels = np.where(degrees > 0, ranking.clusters[:, 0], np.int32(-1))
    sizes = count_cluster_sizes(labels, len(ranking.table))
    return labels, (ranking.table, sizes, int(np.count_nonzero(labels != old_labels)))


def _label_block(
    nodes: slice, profiles: np.ndarray, labels: np.ndarray, degrees: np.ndarray, scoring: _Scoring
) -> tuple[Any, ...]:
    return _summarize_ranking(_rank_clusters(profiles, scoring, 1, 0), labels, degrees)


def _sweep_block(
    nodes: slice, profiles: np.ndarray, labels: np.ndarray, degrees: np.ndarray, scoring: _Scoring
) -> tuple[Any, ...]:
    k, width = scoring.coefficients.shape
    ranking = _rank_clusters(profiles, scoring, min(k, TOP_CLUSTER_COUNT), width - k)
    labels, summary = _summarize_ranking(ranking, labels, degrees)
    clusters, scores, extras, normalizers, _ = ranking
    clusters[labels < 0], is_active = -1, labels >= 0
    margins = scoring.dispersion * (scores[:, 0] - scores[:, 1])
    confidence = convert_margin_to_confidence(margins, extras[:, 0]) * is_active
    probabilities = np.exp(scores - scores[:, :1]) * (is_active / normalizers)[:, None]
    probabilities *= probabilities >= np.finfo(np.float16).tiny  # subnormal numbers are slow
    return labels, confidence, encode_directions(extras[:, 1:]), clusters, probabilities, summary
