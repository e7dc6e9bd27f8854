"""The principal components of several residual matrices side by side, by subspace iteration.

With weights w and an orthonormal basis Û of the last scores, a step computes

    V_t = R_t' Û,      Σ w_t² V_t' V_t = E Σ² E',      U = Σ w_t² R_t V_t E Σ⁻¹.

A missing cell of a real-valued table starts as a residual of 0, and then takes its estimate from
the last step (soft-impute), so that samples with the same gaps do not become alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.clustering.design import compute_inverse_root
from dmca.clustering.missing import FillMissing, LowRankMatrix, build_low_rank_matrix
from dmca.clustering.preprocessing import Weights
from dmca.clustering.residuals import ResidualMatrix
from dmca.driver.context import ConvergenceResult, FitContext, IterationStats
from dmca.kernels.random import derive_seed, draw_uniform

_MAX_STEPS, _TOLERANCE = 50, 0.01
_RANK_TOLERANCE = 1e-10  # of a variance, relative to the largest
_MIN_SPIKE_RATIO = 2.0  # to the last variance, below which a component is taken as noise


class SubspaceState(NamedTuple):
    """The iterate of `compute_principal_components`. Dicts are by matrix."""

    scores: Factor  # U
    gram: np.ndarray  # U' U
    messages: dict[DomainPair, Factor]  # diag(a) U, for its product with W
    projections: dict[DomainPair, np.ndarray]  # Q' U
    estimates: dict[DomainPair, LowRankMatrix]  # of the missing cells, in that product
    loadings: dict[DomainPair, Factor]  # V
    rotation: np.ndarray  # E Σ⁻¹
    variances: np.ndarray  # Σ², in decreasing order
    # The largest variance in the span of Û, if the columns of R had the norm 1.
    standardized_variances: dict[DomainPair, float]


class PrincipalComponents(NamedTuple):
    """The scores U = Σ w_t² R_t V_t `rotation`, with the `loadings` V_t by matrix."""

    scores: Factor
    loadings: dict[DomainPair, Factor]
    rotation: np.ndarray
    variances: np.ndarray
    standardized_variances: dict[DomainPair, float]
    convergence: ConvergenceResult


def compute_principal_components(
    context: FitContext,
    matrices: Sequence[ResidualMatrix],
    weights: Weights,
    width: int,
    seed: int,
    *,
    max_iter: int | None = None,
    tol: float | None = None,
) -> PrincipalComponents:
    """Return `width` components of `matrices`, which share their row domain.

    Each step reads each link once. Components past the rank of the data are 0.
    """
    iteration = _SubspaceIteration(context, matrices, weights, width)
    start = context.run_stage("start", iteration.initialize_state, seed)
    state, convergence = context.iterate(
        "components",
        iteration.run_step,
        start,
        max_iter=max_iter or _MAX_STEPS,
        tol=_TOLERANCE if tol is None else tol,
    )
    return PrincipalComponents(
        state.scores,
        state.loadings,
        state.rotation,
        state.variances,
        state.standardized_variances,
        convergence,
    )


@dataclass(frozen=True)
class _SubspaceIteration:
    context: FitContext
    matrices: Sequence[ResidualMatrix]
    weights: Weights
    width: int

    def initialize_state(self, seed: int) -> SubspaceState:
        """Return random scores."""
        key = derive_seed(seed, "components", self.matrices[0].row_domain)
        start = self._compute_scores([], {}, key)
        return SubspaceState(*start, {}, {}, np.zeros(0), np.zeros(self.width), {})

    def run_step(self, old: SubspaceState, index: int) -> tuple[SubspaceState, IterationStats]:
        estimates = self._estimate_missing_cells(old, index) if index else {}
        whitening = _pad_columns(compute_inverse_root(old.gram, _RANK_TOLERANCE * old.gram.max()))
        loadings, messages, summaries = {}, {}, {}
        for matrix in self.matrices:
            loadings[matrix.pair], messages[matrix.pair], summaries[matrix.pair] = (
                self._compute_loadings(matrix, old, whitening, estimates)
            )
        gram = sum(self.weights[pair] ** 2 * each[0] for pair, each in summaries.items())
        variances, axes = (part[..., ::-1] for part in np.linalg.eigh(gram))
        variances = np.where(variances > _RANK_TOLERANCE * variances[0], variances, 0)
        rotation = axes / np.sqrt(np.where(variances > 0, variances, np.inf))
        terms = []
        for matrix in self.matrices:
            coefficients = self.weights[matrix.pair] ** 2 * rotation
            product = _fill_operator(matrix, estimates) @ messages[matrix.pair]
            small = coefficients, summaries[matrix.pair][1] @ coefficients
            terms.append((product, *(part.astype(np.float32) for part in small)))
        standardized = {
            pair: float(np.linalg.eigvalsh(each[2])[-1]) for pair, each in summaries.items()
        }
        scores = self._compute_scores(terms, estimates, None)
        new = SubspaceState(*scores, estimates, loadings, rotation, variances, standardized)
        return new, IterationStats(_compute_change(old.variances, variances))

    def _estimate_missing_cells(
        self, state: SubspaceState, index: int
    ) -> dict[DomainPair, LowRankMatrix]:
        """Return U h (V_t E Σ⁻¹)' for each table with missing cells, with a shrinkage h."""
        estimates = {}
        for matrix in self.matrices:
            if matrix.has_missing:
                density = matrix.operator.matrix.density
                core = (state.rotation * _compute_shrinkage(state.variances, density, index)).T
                factors = state.scores, core, state.loadings[matrix.pair]
                estimates[matrix.pair] = build_low_rank_matrix(
                    self.context, matrix.operator, *factors
                )
        return estimates

    def _compute_loadings(
        self,
        matrix: ResidualMatrix,
        state: SubspaceState,
        whitening: np.ndarray,
        estimates: dict[DomainPair, LowRankMatrix],
    ) -> tuple[Factor, Factor, tuple[np.ndarray, ...]]:
        """Return V, diag(b) V, and the summaries of `_compute_loading_block`."""
        q, pair, operator = matrix.column_domain, matrix.pair, _fill_operator(matrix, estimates)
        # Without row blocks of q, the pass that computed the scores has computed the product too.
        source = operator if operator.has_row_blocks(q) else _fill_operator(matrix, state.estimates)
        operands = source @ state.messages[pair], matrix.columns[:3], state.projections[pair]
        outputs = [
            OutputSpec(width=self.width),
            OutputSpec(width=self.width, operators=[operator], keep=False),
        ]
        return self.context.map_blocks(
            q, _compute_loading_block, *operands, whitening.astype(np.float32), outputs=outputs
        )

    def _compute_scores(
        self, terms: list[Any], estimates: dict[DomainPair, LowRankMatrix], seed: np.uint64 | None
    ) -> tuple[Factor, np.ndarray, dict[DomainPair, Factor], dict[DomainPair, np.ndarray]]:
        """Return the first four fields of a state. Without `terms`, the scores are random."""
        outputs = [OutputSpec(width=self.width)] + [
            OutputSpec(width=self.width, operators=[_fill_operator(matrix, estimates)], keep=False)
            for matrix in self.matrices
        ]
        rows = [(matrix.rows.scales, matrix.rows.design) for matrix in self.matrices]
        p, pairs = self.matrices[0].row_domain, [matrix.pair for matrix in self.matrices]
        scores, *messages, (gram, *projections) = self.context.map_blocks(
            p, _compute_score_block, terms, rows, self.width, seed, outputs=outputs
        )
        messages_by_pair = dict(zip(pairs, messages, strict=True))
        return scores, gram, messages_by_pair, dict(zip(pairs, projections, strict=True))


def _fill_operator(
    matrix: ResidualMatrix, estimates: dict[DomainPair, LowRankMatrix]
) -> MatrixOperator:
    if matrix.pair not in estimates:
        return matrix.operator
    transforms = *matrix.operator.transforms[:-1], FillMissing(estimates[matrix.pair])
    return replace(matrix.operator, transforms=transforms)


def _compute_shrinkage(variances: np.ndarray, observed_fraction: float, step: int) -> np.ndarray:
    """Return the factor of each component in the estimate of missing cells.

    It is 0 for noise, which imputation would amplify. In the first steps it is also 0 for the
    components that the gaps may have caused, which hold about the missing fraction of the largest.
    """
    noise_variance = variances[-1] / max(observed_fraction, 1e-6)
    gap_variance = min(8 * (1 - observed_fraction), 1) * variances[0] / 2**step
    noise_ratios, gap_ratios = (
        variance / np.maximum(variances, variance + 1e-300)
        for variance in (noise_variance, gap_variance)
    )
    return (1 - noise_ratios) * (1 - gap_ratios**2)


def _pad_columns(matrix: np.ndarray) -> np.ndarray:
    return np.pad(matrix, ((0, 0), (0, len(matrix) - matrix.shape[1])))


def _compute_change(old: np.ndarray, new: np.ndarray) -> float:
    """Return the largest relative change of a variance; for noise, relative to the first."""
    scales = np.where(new > _MIN_SPIKE_RATIO * new[-1] + 1e-4 * new[0], new, new[0])
    return float(np.max(np.abs(new - old) / (scales + 1e-300)))


def _compute_loading_block(
    nodes: slice,
    product: np.ndarray,
    columns: tuple[np.ndarray, ...],
    projection: np.ndarray,
    whitening: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
    """Return V and diag(b) V, with V' V, B' V, and V' V for standardised columns."""
    scales, corrections, squares = columns
    V = (product * scales[:, None] - corrections @ projection.astype(np.float32)) @ whitening
    exact = V.astype(np.float64)
    standardized = exact / np.sqrt(np.where(squares > 0, squares, np.inf))[:, None]
    summaries = exact.T @ exact, corrections.T @ exact, standardized.T @ standardized
    return V, V * scales[:, None], summaries


def _compute_score_block(
    nodes: slice,
    terms: list[tuple[np.ndarray, np.ndarray, np.ndarray]],
    rows: list[tuple[np.ndarray, np.ndarray]],
    width: int,
    seed: np.uint64 | None,
) -> tuple[Any, ...]:
    """Return U and each diag(a) U, with U' U and each Q' U."""
    U = np.zeros((nodes.stop - nodes.start, width), np.float32)
    if seed is not None:
        U += draw_uniform(seed, nodes.start, nodes.stop, width) - 0.5
    for (product, coefficients, correction), (scales, design) in zip(terms, rows, strict=False):
        U += product @ coefficients * scales[:, None] - design @ correction
    exact = U.astype(np.float64)
    messages = [U * scales[:, None] for scales, _ in rows]
    return U, *messages, (exact.T @ exact, *(design.T @ exact for _, design in rows))
