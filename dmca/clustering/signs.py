"""The non-negative parts of a signed matrix, W = W⁺ − W⁻, for steps that need such weights."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.operator import EntryIndexGetter, MatrixOperator, TiledMatrix, Transform
from dmca.clustering.missing import impute_missing_counts
from dmca.clustering.preprocessing import (
    ScaledGraph,
    build_operator_graph,
    build_scaled_graph,
    fit_log_transform,
)
from dmca.clustering.residuals import ResidualMatrix, build_residual_matrix
from dmca.driver.context import FitContext
from dmca.errors import InputError


@dataclass(frozen=True)
class PositivePart:
    """w → max(sign · w, 0), which is W⁺ for `sign` 1 and W⁻ for -1. NaN stays."""

    sign: int = 1

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        return np.maximum(values if self.sign > 0 else -values, 0)


class SignedGraph(NamedTuple):
    """Matrices as differences of non-negative parts.

    Attributes
    ----------
    positive : ScaledGraph
        W⁺ of every matrix, which is W itself for counts.
    negative : dict of (str, str) to MatrixOperator
        W⁻ of the matrices that are signed or have been centred.
    residuals : dict of (str, str) to ResidualMatrix
        The tables that have been centred, and adjusted for covariates.
    """

    positive: ScaledGraph
    negative: dict[DomainPair, MatrixOperator]
    residuals: dict[DomainPair, ResidualMatrix]

    @property
    def transforms(self) -> dict[DomainPair, tuple[Transform, ...]]:
        """The transforms that a model saves. Those of a centred table only scale it."""
        return self.positive.transforms | {pair: m.scaling for pair, m in self.residuals.items()}


def is_centered(matrix: TiledMatrix, scaling: str) -> bool:
    """Return whether `split_signs` takes the parts of the matrix's residuals."""
    p, q = matrix.domains
    return scaling == "auto" and matrix.values == "real" and matrix.dense and p != q


def split_signs(context: FitContext, pairs: Collection[DomainPair], scaling: str) -> SignedGraph:
    """Return the parts of the matrices `pairs`.

    A missing cell is a residual of 0 in a centred table. In any other, each part gets its
    expectation from that part's degrees.
    """
    parts, residuals, counts = {}, {}, {}
    for pair in pairs:
        matrix = context.store.matrices[pair]
        if is_centered(matrix, scaling):
            residuals[pair] = build_residual_matrix(context, pair, scaling)
            operator = residuals[pair].operator
            parts[pair] = [operator.with_transforms(PositivePart(sign)) for sign in (1, -1)]
            continue
        matrix = replace(matrix, values="counts")  # as each part is, so that it is imputed
        if matrix.has_negative:
            scale = fit_positive_transforms(matrix, scaling)[1:]
            operators = (MatrixOperator(matrix, (PositivePart(sign), *scale)) for sign in (1, -1))
            parts[pair] = [impute_missing_counts(context, operator) for operator in operators]
        else:
            counts[pair] = matrix
    graph = build_scaled_graph(context.with_store(replace(context.store, matrices=counts)), scaling)
    if parts:
        positive = {m: parts[m][0] if m in parts else graph.operators[m] for m in pairs}
        graph = build_operator_graph(context, positive)
    return SignedGraph(graph, {pair: each[1] for pair, each in parts.items()}, residuals)


def fit_positive_transforms(matrix: TiledMatrix, scaling: str) -> tuple[Transform, ...]:
    """Return the transforms that take W⁺ of a matrix, if it is signed, and then apply `scaling`."""
    if matrix.quantiles[-1] <= 0:
        raise InputError(
            f"{matrix.display_name} has no positive value, and clusters are formed from those. "
            "Leave it out, or negate it."
        )
    transforms: tuple[Transform, ...] = ()
    if matrix.has_negative:
        transforms, positive = (PositivePart(),), [each for each in matrix.quantiles if each > 0]
        matrix = replace(
            matrix,
            quantiles=np.percentile(positive, range(101)).tolist(),
            n_entries=matrix.n_entries * len(positive) // len(matrix.quantiles),
        )
    return transforms if scaling == "none" else (*transforms, fit_log_transform(matrix))
