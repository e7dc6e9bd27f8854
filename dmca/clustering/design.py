"""The design matrix of a domain: an intercept and its covariates, with orthonormal columns."""

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.driver.context import FitContext

_RANK_TOLERANCE = 1e-9  # an eigenvalue of the covariates' correlation matrix


def build_design(context: FitContext, row_scales: Factor, *terms: Factor) -> tuple[Factor, float]:
    """Return an orthonormal basis Q of diag(`row_scales`) [1 C], for the domain's covariates C.

    `terms` are further columns of C, and collinear ones are dropped. The first column of Q is
    `row_scales` over their norm, which is returned too.
    """
    p, columns = row_scales.domain, list(terms)
    if p in context.store.covariates:
        columns.append(context.executor.import_factor(Factor(p, context.store.covariates[p])))
    gram = context.map_blocks(p, _sum_gram, row_scales, columns)
    basis = _compute_basis(gram)
    outputs = [OutputSpec(width=basis.shape[1])]
    design, _ = context.map_blocks(p, _apply_basis, row_scales, columns, basis, outputs=outputs)
    return design, float(1 / basis[0, 0])


def compute_inverse_root(gram: np.ndarray, min_eigenvalue: float) -> np.ndarray:
    """Return T with T' `gram` T = I, with a column for each eigenvalue above `min_eigenvalue`."""
    eigenvalues, axes = np.linalg.eigh(gram)
    is_kept = eigenvalues > min_eigenvalue
    return axes[:, is_kept] / np.sqrt(eigenvalues[is_kept])


def _compute_basis(gram: np.ndarray) -> np.ndarray:
    """Return the map from [1 C] to the intercept and the whitened, centred covariates."""
    total = gram[0, 0] or 1.0
    means = gram[0, 1:] / total
    scatter = gram[1:, 1:] - total * np.outer(means, means)
    is_constant = scatter.diagonal() <= 1e-13 * gram.diagonal()[1:]
    scales = np.where(is_constant, np.inf, scatter.diagonal()) ** -0.5
    correlation = scatter * np.outer(scales, scales)
    whitening = scales[:, None] * compute_inverse_root(correlation, _RANK_TOLERANCE)
    intercept = np.eye(len(gram), 1) / np.sqrt(total)
    return np.hstack([intercept, np.vstack([-means @ whitening, whitening])])


def _scale_rows(row_scales: np.ndarray, covariates: list[np.ndarray]) -> np.ndarray:
    return np.column_stack([np.ones(len(row_scales)), *covariates]) * row_scales[:, None]


def _sum_gram(nodes: slice, row_scales: np.ndarray, covariates: list[np.ndarray]) -> np.ndarray:
    design = _scale_rows(row_scales, covariates)
    return design.T @ design


def _apply_basis(
    nodes: slice, row_scales: np.ndarray, covariates: list[np.ndarray], basis: np.ndarray
) -> tuple[np.ndarray, None]:
    return _scale_rows(row_scales, covariates) @ basis, None
