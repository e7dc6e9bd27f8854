"""The factor B of a graph A with degrees D:  N = D^-1/2 A D^-1/2 ≈ P diag(s) P',  B = P diag(√s).

P holds the k leading eigenvectors, from Chebyshev-filtered subspace iteration. The iteration runs
on U = D^-1/2 P, for which a product with N becomes D⁻¹ A U.
"""

from typing import NamedTuple

import dask.array as da
import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.driver.context import FitContext, IterationStats
from dmca.kernels.random import derive_seed, draw_uniform
from dmca.solvers.fnmtf.axes import AxisData, FNMTFParams, get_degrees
from dmca.solvers.fnmtf.neighbors import EmbeddingGetter, build_neighbor_graph

_RESIDUAL_TOLERANCE = 1e-7  # of ‖N p − s p‖
# Limits of the published factor: entries x vectors x products, and products.
_MAX_WORK, _MAX_PRODUCTS = 2**33, 330
_MAX_FLOAT64_NODES = 2**15


class Subspace(NamedTuple):
    """The state of the subspace iteration."""

    basis: Factor  # U, with U' D U = I
    eigenvalues: np.ndarray  # the Ritz values, in descending order
    rotation: np.ndarray  # the Ritz vectors are D^1/2 U @ rotation


def compute_published_factor(
    context: FitContext,
    axis: AxisData,
    k: int,
    get_embedding: EmbeddingGetter,
    params: FNMTFParams,
    seed: int,
) -> tuple[Factor | None, float]:
    """Return B and ‖B‖² from a random subspace, or (None, 0) if `axis` has no graph term."""
    if (graph := _select_graph(context, axis, get_embedding, params, seed)) is None:
        return None, 0.0
    domain, width = axis.domain, 8 * ((k + 15) // 8)  # oversampling accelerates convergence
    # A filter of high order makes the basis too ill-conditioned for float32.
    is_small = context.sizes[domain] <= _MAX_FLOAT64_NODES
    dtype, order = ("float64", 10) if is_small else ("float32", 5)
    graph = MatrixOperator(graph.matrix, dtype=dtype)
    product_count = min(_MAX_WORK // (graph.matrix.n_entries * width), _MAX_PRODUCTS)
    operands = derive_seed(seed, "graph", domain), width
    basis, _ = context.map_blocks(
        domain, _draw_basis_block, *operands, outputs=[OutputSpec(dtype, width)]
    )
    max_iter = max(product_count // (order + 1), 2)
    subspace = _iterate_subspace(context, graph, basis, k, order, max_iter)
    return _build_factor(context, graph, subspace, k, normalize=False)


def compute_normalized_factor(
    context: FitContext, axis: AxisData, k: int, embedding: Factor, params: FNMTFParams, seed: int
) -> Factor | None:
    """Return B with unit rows, like those of F, from one iteration on the link's `embedding`.

    The exact leading eigenvectors would be supported on the graph's smallest components.
    """
    graph = _select_graph(context, axis, lambda: {axis.domain: embedding}, params, seed)
    if graph is None:
        return None
    basis, _ = context.map_blocks(
        axis.domain, _insert_constant_block, embedding, outputs=[OutputSpec(width=embedding.width)]
    )
    subspace = _iterate_subspace(context, graph, basis, k, order=2, max_iter=1)
    return _build_factor(context, graph, subspace, k, normalize=True)[0]


def compute_whitening(context: FitContext, U: Factor, degrees: Factor) -> np.ndarray:
    """Return the square matrix M for which the columns of D^1/2 U M are orthonormal.

    M = V Σ⁻¹, from the SVD of the R that TSQR gives for D^1/2 U. Directions whose singular value
    is lost in rounding get a column of zeros, where TSQR's Q would have arbitrary ones. The chunks
    are the domain's blocks, so the result does not depend on the scheduler.
    """
    blocks, dtype = context.executor.blocks[U.domain], U.array.dtype
    arrays = U.to_dask(blocks), "ij", degrees.to_dask(blocks), "i"
    meta = np.empty((0, 0), dtype)
    scaled = da.blockwise(_scale_by_root_degree, "ij", *arrays, meta=meta, align_arrays=False)
    R = context.executor.compute_array(da.linalg.tsqr(scaled)[1])
    _, singular_values, Vt = np.linalg.svd(R.astype(np.float64), full_matrices=False)
    rank = np.count_nonzero(singular_values > singular_values[0] * U.width * np.finfo(dtype).eps)
    whitening = np.zeros((U.width, U.width), dtype)
    whitening[:, :rank] = Vt[:rank].T / singular_values[:rank]
    return whitening


def _select_graph(
    context: FitContext,
    axis: AxisData,
    get_embedding: EmbeddingGetter,
    params: FNMTFParams,
    seed: int,
) -> MatrixOperator | None:
    """Return the user's network or else the nearest-neighbor graph; None if α is 0."""
    if not axis.alpha:
        return None
    return axis.network or build_neighbor_graph(context, axis, get_embedding, params, seed)


def _iterate_subspace(
    context: FitContext, graph: MatrixOperator, basis: Factor, k: int, order: int, max_iter: int
) -> Subspace:
    """Repeat a filter of polynomial `order`, orthonormalization and a Rayleigh-Ritz step."""
    domain, outputs = basis.domain, [OutputSpec(graph.dtype, basis.width)]
    degrees = get_degrees(graph, domain)

    def run_iteration(subspace: Subspace, iteration: int) -> tuple[Subspace, IterationStats]:
        cutoff = float(min(max(subspace.eigenvalues[-1], 0), 0.99))
        U, previous = subspace.basis, None
        for _ in range(order):
            operands, previous = (graph @ U, U, previous, degrees, cutoff), U
            U, _ = context.map_blocks(domain, _filter_block, *operands, outputs=outputs)
        whitening = compute_whitening(context, U, degrees)
        U, (PNP, PNNP) = context.map_blocks(
            domain, _project_block, graph @ U, U, degrees, whitening, outputs=outputs
        )
        values, rotation = np.linalg.eigh((PNP + PNP.T) / 2)
        values, rotation = values[::-1], rotation[:, ::-1]
        squared_residuals = np.einsum("ij,ik,kj->j", rotation, PNNP, rotation) - values**2
        max_residual = squared_residuals[:k][values[:k] > 0].max(initial=0) ** 0.5
        return Subspace(U, values, rotation), IterationStats(float(max_residual))

    initial = Subspace(basis, np.zeros(1), np.zeros(1))
    return context.iterate(
        "eigenvectors", run_iteration, initial, max_iter=max_iter, tol=_RESIDUAL_TOLERANCE
    )[0]


def _build_factor(
    context: FitContext, graph: MatrixOperator, subspace: Subspace, k: int, normalize: bool
) -> tuple[Factor, float]:
    """Return B and ‖B‖². With fewer than `k` positive eigenvalues, B has columns of zeros."""
    basis = subspace.basis
    coefficients = subspace.rotation[:, :k] * np.sqrt(subspace.eigenvalues[:k].clip(0))
    operands = basis, get_degrees(graph, basis.domain), coefficients, normalize
    outputs = [OutputSpec(str(basis.array.dtype), k)]
    return context.map_blocks(basis.domain, _build_factor_block, *operands, outputs=outputs)


def _divide_rows(rows: np.ndarray, divisors: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Return `scale` · diag(`divisors`)⁻¹ `rows`, with zeros where a divisor is 0."""
    inverses = np.divide(scale, divisors, out=np.zeros(len(divisors)), where=divisors > 0)
    return rows * inverses.astype(rows.dtype)[:, None]


def _scale_by_root_degree(U: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    return U * np.sqrt(degrees).astype(U.dtype)[:, None]


def _draw_basis_block(nodes: slice, seed: np.uint64, width: int) -> tuple[np.ndarray, None]:
    return draw_uniform(seed, nodes.start, nodes.stop, width) - 0.5, None


def _insert_constant_block(nodes: slice, embedding: np.ndarray) -> tuple[np.ndarray, None]:
    """Replace the last column with the leading eigenvector of D⁻¹ A, which is constant."""
    return np.column_stack([embedding[:, :-1], np.ones(len(embedding), embedding.dtype)]), None


def _filter_block(
    nodes: slice,
    AU: np.ndarray,
    U: np.ndarray,
    previous: np.ndarray | None,
    degrees: np.ndarray,
    cutoff: float,
) -> tuple[np.ndarray, None]:
    """Return T_n+1 = 2 x T_n − T_n−1, or T_1 = x T_0 if `previous` is None.

    x maps the eigenvalues in [−1, `cutoff`] to [−1, 1], where the polynomials are bounded.
    """
    coefficient = 1.0 if previous is None else 2.0
    result = _divide_rows(AU, degrees, coefficient * 2 / (1 + cutoff))
    result += coefficient * (1 - cutoff) / (1 + cutoff) * U
    if previous is not None:
        result -= previous
    return result, None


def _project_block(
    nodes: slice, AU: np.ndarray, U: np.ndarray, degrees: np.ndarray, whitening: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return the whitened U, and the terms of P' N P and (N P)' N P for P = D^1/2 U."""
    U = U @ whitening
    P = _scale_by_root_degree(U, degrees)
    NP = _scale_by_root_degree(_divide_rows(AU @ whitening, degrees), degrees)
    return U, ((P.T @ NP).astype(np.float64), (NP.T @ NP).astype(np.float64))


def _build_factor_block(
    nodes: slice, U: np.ndarray, degrees: np.ndarray, coefficients: np.ndarray, normalize: bool
) -> tuple[np.ndarray, float]:
    B = _scale_by_root_degree(U @ coefficients.astype(U.dtype), degrees)
    if normalize:
        B = _divide_rows(B, np.linalg.norm(B, axis=1))
    return B, float(np.einsum("ij,ij->i", B, B).sum(dtype=np.float64))
