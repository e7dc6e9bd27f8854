"""The steps of F-NMTF, for one-hot factors F and G. With node masses r_i and c_j, they minimize

    Σ_ij r_i c_j (X_ij / (r_i c_j) − (F S G')_ij)² + α ‖F − B_f Q_f‖² + β ‖G − B_g Q_g‖²

over orthogonal Q. Masses of 1 give the paper's ‖X − F S G'‖²; the degrees give degree correction.

Scores are linear in the *features* of a node: "link" is its row of X G, "mass" is r_i, and "graph"
is its row of B.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator, Product
from dmca.clustering.assignment import compute_linear_scores, select_best_clusters
from dmca.clustering.block_sums import sum_features_by_cluster
from dmca.clustering.labels import count_cluster_sizes
from dmca.driver.context import ConvergenceResult, FitContext, IterationStats
from dmca.solvers.fnmtf.axes import AxisData
from dmca.solvers.fnmtf.contraction import distribute_labels

type Features = Mapping[str, Factor | Product]
type FeatureArrays = Mapping[str, np.ndarray]


class AxisState(NamedTuple):
    """The clusters of the rows or of the columns."""

    labels: Factor
    sums: dict[str, np.ndarray]  # F' feature, of shape (k, width), for each feature
    moved_count: int = 0  # in the last assignment


type CoclusterState = tuple[AxisState, AxisState]


def run_updates(
    context: FitContext,
    axes: list[AxisData],
    state: CoclusterState,
    max_iter: int,
    tol: float,
    constant: float = 0.0,
) -> tuple[CoclusterState, ConvergenceResult]:
    """Repeat steps 1 to 3 until at most the fraction `tol` of the nodes moves.

    `constant` is the part of the objective that does not depend on the labels.
    """

    def run_iteration(state: CoclusterState, _: int) -> tuple[CoclusterState, IterationStats]:
        S = _solve_alignment(state)
        rows = _update_labels(context, axes[0], state[0], state[1], S)
        state = rows, _update_labels(context, axes[1], state[1], rows, S.T)
        objective = constant - _compute_loss_reduction(axes, state)
        return state, IterationStats(compute_moved_fraction(axes, state), objective)

    return context.iterate("steps", run_iteration, state, max_iter=max_iter, tol=tol)


def solve_procrustes(overlap: np.ndarray) -> np.ndarray:
    """Step 2: the orthogonal Q that minimizes ‖F − B Q‖² is U V', for `overlap` = B' F = U Σ V'."""
    U, _, Vt = np.linalg.svd(overlap)
    return U @ Vt


def build_state(context: FitContext, axes: list[AxisData], labels: list[Factor]) -> CoclusterState:
    """Sum the features of both axes by cluster, in one pass over the link."""
    major = 0 if axes[0].link.has_row_blocks(axes[0].domain) else 1
    features = [_get_features(axes[0], labels[1]), _get_features(axes[1], labels[0])]
    del features[1 - major]["link"]
    sums = [sum_features(context, *pair) for pair in zip(labels, features, strict=True)]
    sums[1 - major]["link"] = sums[major]["link"].T
    return AxisState(labels[0], sums[0]), AxisState(labels[1], sums[1])


def sum_features(context: FitContext, labels: Factor, features: Features) -> dict[str, np.ndarray]:
    """Return F' feature for each of `features`, where F is the one-hot factor `labels`."""
    return context.map_blocks(labels.domain, _sum_features_block, features, labels, labels.width)


def sum_masses(context: FitContext, axis: AxisData, labels: Factor) -> np.ndarray:
    """Return the total mass of each cluster."""
    return sum_features(context, labels, {"mass": axis.masses})["mass"][:, 0]


def get_block_sums(state: CoclusterState) -> np.ndarray:
    """Return F' X G. The columns are assigned last, so their sums are the current ones."""
    return state[1].sums["link"].T


def get_labels(state: CoclusterState) -> list[Factor]:
    return [axis_state.labels for axis_state in state]


def compute_moved_fraction(axes: list[AxisData], state: CoclusterState) -> float:
    return sum(each.moved_count for each in state) / sum(axis.active_count for axis in axes)


def assign_axis(
    context: FitContext,
    axis: AxisData,
    labels: Factor,
    other_labels: Factor,
    coefficients: FeatureArrays,
) -> AxisState:
    """Run `assign_nodes` on the features of `axis`, and fuse the other axis's next product."""
    operators = [axis.link] if axis.link.has_row_blocks(axis.domain) else []
    features = _get_features(axis, other_labels)
    return assign_nodes(context, labels, features, coefficients, axis.is_active, operators)


def assign_nodes(
    context: FitContext,
    labels: Factor,
    features: Features,
    coefficients: FeatureArrays,
    is_active: Factor,
    operators: Iterable[MatrixOperator] = (),
) -> AxisState:
    """Move each active node i to argmax_c Σ_f (features[f] @ coefficients[f])_ic, unless it ties.

    A cluster that would become empty keeps the member with the smallest gain. Therefore no node's
    score decreases and no cluster becomes empty.
    """
    domain, k = labels.domain, labels.width
    outputs = [OutputSpec("int32", clusters=k, operators=list(operators)), OutputSpec("float64")]
    new_labels, gains, (sums, sizes, moved_count) = context.map_blocks(
        domain, _assign_block, features, coefficients, labels, is_active, outputs=outputs
    )
    if sizes.all():
        return AxisState(new_labels, sums, moved_count)
    repaired = context.executor.persist_call(_restore_empty_clusters, labels, new_labels, gains, k)
    (new_labels,) = distribute_labels(context, [domain], repaired, k)
    moved_count = context.map_blocks(domain, _count_moves_block, labels, new_labels)
    return AxisState(new_labels, sum_features(context, new_labels, features), moved_count)


def _get_features(axis: AxisData, other_labels: Factor) -> dict[str, Factor | Product]:
    graph = {} if axis.graph_factor is None else {"graph": axis.graph_factor}
    return {"link": axis.link @ other_labels, "mass": axis.masses, **graph}


def _solve_alignment(state: CoclusterState) -> np.ndarray:
    """Step 1: S = (F' diag(r) F)⁻¹ F' X G (G' diag(c) G)⁻¹, and 0 where a cluster has no mass."""
    masses = state[0].sums["mass"] * state[1].sums["mass"].T
    return np.divide(get_block_sums(state), masses, out=np.zeros_like(masses), where=masses > 0)


def _update_labels(
    context: FitContext, axis: AxisData, state: AxisState, other_state: AxisState, S: np.ndarray
) -> AxisState:
    """Step 3: row i → argmin_r  r_i Σ_c m_c S_rc² − 2 (X G S')_ir − 2 α (B Q)_ir, for m = G' c."""
    coefficients = {"link": 2 * S.T, "mass": -(S**2 @ other_state.sums["mass"]).T}
    if axis.graph_factor is not None:
        coefficients["graph"] = 2 * axis.alpha * solve_procrustes(state.sums["graph"].T)
    return assign_axis(context, axis, state.labels, other_state.labels, coefficients)


def _compute_loss_reduction(axes: list[AxisData], state: CoclusterState) -> float:
    """Return ⟨F' X G, S⟩ + 2 α ‖B_f' F‖_* + 2 β ‖B_g' G‖_*, for the optimal S and Q."""
    reduction = np.sum(get_block_sums(state) * _solve_alignment(state))
    for axis, axis_state in zip(axes, state, strict=True):
        if axis.graph_factor is not None:
            reduction += 2 * axis.alpha * np.linalg.norm(axis_state.sums["graph"], "nuc")
    return float(reduction)


def _sum_features_block(
    nodes: slice, features: FeatureArrays, labels: np.ndarray, k: int
) -> dict[str, np.ndarray]:
    return sum_features_by_cluster(features, labels, k)


def _assign_block(
    nodes: slice,
    features: FeatureArrays,
    coefficients: FeatureArrays,
    old: np.ndarray,
    is_active: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, tuple[dict[str, np.ndarray], np.ndarray, int]]:
    dtype = features["link"].dtype
    scores = compute_linear_scores(
        (features[name].astype(dtype, copy=False), matrix.astype(dtype))
        for name, matrix in coefficients.items()
    )
    best, rows, k = select_best_clusters(scores), np.arange(len(old)), scores.shape[1]
    gains = scores[rows, best] - scores[rows, old]
    new = np.where(is_active & ((gains > 0) | (old < 0)), best, old).astype(np.int32)
    sums, sizes = sum_features_by_cluster(features, new, k), count_cluster_sizes(new, k)
    return new, gains, (sums, sizes, _count_moves_block(nodes, old, new))


def _count_moves_block(nodes: slice, old: np.ndarray, new: np.ndarray) -> int:
    return int(np.count_nonzero(new != old))


def _restore_empty_clusters(
    old: np.ndarray, new: np.ndarray, gains: np.ndarray, k: int
) -> np.ndarray:
    """Undo the move with the smallest gain out of each emptied cluster, which may empty another."""
    had_members, new = count_cluster_sizes(old, k) > 0, new.copy()
    while (is_emptied := had_members & (count_cluster_sizes(new, k) == 0)).any():
        for cluster in np.flatnonzero(is_emptied):
            members = np.flatnonzero(old == cluster)
            new[members[gains[members].argmin()]] = cluster
    return new
