"""The embedding, labels and classifier of one domain.

A domain's embedding has the scores of the matrices in which it is the row domain, and the loadings
of each link in which it is the column domain. Samples of real-valued links are clustered by their
scores as they are. All other rows are scaled to the norm 1, since it follows a node's degree or a
feature's variance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.centered_terms import build_column_term
from dmca.clustering.classification import convert_margin_to_confidence
from dmca.clustering.design import build_design
from dmca.clustering.labels import count_cluster_sizes
from dmca.clustering.principal_components import PrincipalComponents
from dmca.clustering.residuals import ResidualMatrix, build_depth_terms, multiply_transposed
from dmca.clustering.sampling import draw_uniform_sample, fit_on_samples
from dmca.clustering.types import Classifier, LinearTerm
from dmca.driver.context import FitContext
from dmca.solvers.assign.real_valued.classifiers import (
    build_row_term,
    fit_covariate_correction,
)
from dmca.solvers.assign.real_valued.selection import (
    ClusterModel,
    MixtureOptions,
    fit_cluster_model,
)
from dmca.solvers.assign.real_valued.weights import MatrixWeight

_MIN_SAMPLE_SIZE, _POINTS_PER_CLUSTER = 5000, 50

type _Parts = list[tuple[Any, float]]  # the column ranges of an embedding, each with its scale


class DomainResult(NamedTuple):
    """The clusters of one domain."""

    labels: Factor
    sizes: np.ndarray
    confidence: Factor
    embedding: Factor
    classifier: Classifier
    diagnostics: dict[str, Any]  # of the choice of k


@dataclass(frozen=True)
class DomainClusterer:
    """Clusters domains, given the `components` of every row domain of `matrices`."""

    context: FitContext
    matrices: Mapping[DomainPair, ResidualMatrix]
    weights: Mapping[DomainPair, MatrixWeight]
    components: Mapping[str, PrincipalComponents]

    def cluster_domain(
        self, p: str, options: MixtureOptions, start: Factor | None, mask: Factor | None
    ) -> DomainResult:
        """Cluster the nodes of `p` that have data and are in `mask`, from the labels `start`."""
        context = self.context
        row_matrices = [matrix for matrix in self.matrices.values() if matrix.row_domain == p]
        parts, column_terms = self._build_parts(p, row_matrices)
        is_linear = len(parts) == 1 and any(
            m.is_real and m.column_domain != p for m in row_matrices
        )
        is_active, active_count = context.map_blocks(
            p, _find_active_nodes, self._get_presence(p), mask, outputs=[OutputSpec()]
        )
        depth_terms = [
            term
            for m in row_matrices
            if not m.is_real
            for term in build_depth_terms(
                context, m.operator.matrix, m.rows.weights, m.mean_degrees[p]
            )
        ]
        design, _ = build_design(context, is_active, *depth_terms)
        width = sum(factor.width for factor, _ in parts)
        operands = parts, is_linear, design, active_count**0.5, is_active, start
        outputs = [OutputSpec(width=width + design.width)]
        table, _ = context.map_blocks(p, _build_table, *operands, outputs=outputs)
        size = max(_MIN_SAMPLE_SIZE, _POINTS_PER_CLUSTER * (options.cluster_count or 1))
        sample = draw_uniform_sample(context, table, size, options.seed)
        [model] = fit_on_samples(context, [(sample, (fit_cluster_model, width, options))])
        k = len(model.intercepts)
        outputs = [OutputSpec("int32", clusters=k), OutputSpec(), OutputSpec(width=width)]
        labels, confidence, embedding, sizes = context.map_blocks(
            p, _label_block, table, model, outputs=outputs
        )
        terms = [[term] for term in column_terms]
        if row_matrices:
            terms.insert(0, self._build_row_terms(row_matrices, embedding, parts, is_linear, k))
        classifier = _build_classifier(terms, parts, model, is_linear)
        return DomainResult(labels, sizes, confidence, embedding, classifier, model.diagnostics)

    def _build_parts(
        self, p: str, row_matrices: list[ResidualMatrix]
    ) -> tuple[_Parts, list[LinearTerm]]:
        """Return the parts of the embedding of `p`, and the terms of those that are loadings."""
        context, parts, terms = self.context, [], []
        if row_matrices:
            relevance = max(self.weights[matrix.pair].relevance for matrix in row_matrices)
            parts.append((self.components[p].scores, relevance))
        for pair, matrix in self.matrices.items():
            if matrix.column_domain == p != matrix.row_domain:
                components = self.components[matrix.row_domain]
                scales = np.where(components.variances > 0, components.variances, np.inf) ** -0.5
                loadings, message = multiply_transposed(context, matrix, components.scores, scales)
                parts.append((loadings, self.weights[pair].relevance))
                terms.append(build_column_term(context, matrix, message))
        squares = context.map_blocks(p, _sum_squares, [factor for factor, _ in parts])
        scales = np.sqrt(context.sizes[p] / np.where(squares > 0, squares, np.inf))
        return [(part, w * float(s)) for (part, w), s in zip(parts, scales, strict=True)], terms

    def _get_presence(self, p: str) -> list[Factor]:
        """Return, for each matrix of `p`, a vector that is positive for the nodes that it holds."""
        return [
            matrix.rows.weights
            if matrix.row_domain == p
            else self.context.executor.import_factor(Factor(p, matrix.operator.matrix.degrees[p]))
            for pair, matrix in self.matrices.items()
            if p in pair
        ]

    def _build_row_terms(
        self,
        row_matrices: list[ResidualMatrix],
        embedding: Factor,
        parts: _Parts,
        is_linear: bool,
        k: int,
    ) -> list[LinearTerm]:
        context, components = self.context, self.components[embedding.domain]
        terms = [
            build_row_term(context, matrix, components, self.weights[matrix.pair].factor, k)
            for matrix in row_matrices
        ]
        if all(matrix.rows.design.width == 1 for matrix in row_matrices):
            return terms
        outputs = [OutputSpec(width=components.scores.width)]
        scores, _ = context.map_blocks(
            embedding.domain, _restore_scores, embedding, parts, is_linear, outputs=outputs
        )
        return fit_covariate_correction(context, row_matrices, terms, scores)


def _build_classifier(
    terms: list[list[LinearTerm]], parts: _Parts, model: ClusterModel, is_linear: bool
) -> Classifier:
    """Map the `terms` of each part to its columns of the embedding, and apply `model`."""
    mapping = model.matrix if is_linear else np.eye(len(model.matrix))
    bounds = np.cumsum([factor.width for factor, _ in parts])
    mapped = [
        replace(
            term,
            coefficients=term.coefficients @ (scale * rows),
            share=term.share if is_linear else None,
        )
        for group, (_, scale), rows in zip(terms, parts, np.split(mapping, bounds), strict=False)
        for term in group
    ]
    kind, matrix = ("linear", None) if is_linear else ("embedding", model.matrix)
    return Classifier(kind, mapped, matrix, model.intercepts, np.arange(len(model.intercepts)))


def _sum_squares(nodes: slice, parts: list[np.ndarray]) -> np.ndarray:
    return np.array([np.square(part, dtype=np.float64).sum() for part in parts])


def _find_active_nodes(
    nodes: slice, presence: list[np.ndarray], mask: np.ndarray | None
) -> tuple[np.ndarray, int]:
    is_active = np.any([each > 0 for each in presence], axis=0) & (mask is None or mask > 0)
    return is_active, int(is_active.sum())


def _join_parts(parts: _Parts, is_linear: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a block of the embedding before its rows are scaled, and the divisor of each row."""
    rows = np.hstack([part * scale for part, scale in parts])
    norms = np.ones(len(rows)) if is_linear else np.linalg.norm(rows, axis=1).clip(1e-30)
    return rows, norms[:, None]


def _build_table(
    nodes: slice,
    parts: _Parts,
    is_linear: bool,
    design: np.ndarray,
    design_scale: float,
    is_active: np.ndarray,
    start: np.ndarray | None,
) -> tuple[np.ndarray, None]:
    """Return the rows of `fit_cluster_model`, which are 0 for inactive nodes."""
    rows, norms = _join_parts(parts, is_linear)
    labels = np.zeros(len(rows)) if start is None else start
    if labels.ndim > 1:
        labels = np.where(labels.any(axis=1), labels.argmax(axis=1), -1)
    table = np.column_stack([rows / norms, design[:, 1:] * design_scale, labels + 2])
    return table * is_active[:, None], None


def _label_block(nodes: slice, table: np.ndarray, model: ClusterModel) -> tuple[np.ndarray, ...]:
    """Return the labels, the confidence, the adjusted embedding and the cluster sizes."""
    width, is_active = len(model.matrix), table[:, -1] > 0
    rows = table[:, :width] - table[:, width:-1] @ model.effects
    scores = rows @ model.matrix + model.intercepts
    labels = np.where(is_active, scores.argmax(axis=1), -1)
    best = scores.max(axis=1)
    scores[np.arange(len(rows)), labels] = -np.inf
    confidence = convert_margin_to_confidence(best - scores.max(axis=1), 0) * is_active
    return labels, confidence, rows, count_cluster_sizes(labels, len(model.intercepts))


def _restore_scores(
    nodes: slice, embedding: np.ndarray, parts: _Parts, is_linear: bool
) -> tuple[np.ndarray, None]:
    """Return the first part of the adjusted embedding, in the units of the scores."""
    (scores, scale), (_, norms) = parts[0], _join_parts(parts, is_linear)
    return embedding[:, : scores.shape[1]] * norms / (scale or 1), None
