"""Linear regression of expression on genotype and covariates, as a product of unit vectors.

With the covariates projected out of both and each scaled to unit length, their product is the
partial correlation r, and the regression's t = r sqrt(df / (1 - r²)) (Shabalin 2012).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

_MIN_RELATIVE_NORM = 1e-5  # a smaller ratio of a residual's norm to its row's is rounding error


@dataclass(frozen=True)
class Design:
    """An orthonormal basis of the intercept and the covariates, of shape (samples, rank)."""

    basis: np.ndarray

    @classmethod
    def from_covariates(cls, covariates: np.ndarray) -> Design:
        """Build the design of samples x covariates. Collinear ones cost no degree of freedom."""
        varying = covariates[:, np.ptp(covariates, axis=0) > 0]
        standardized = (varying - varying.mean(axis=0)) / varying.std(axis=0)
        columns = np.column_stack([np.ones(len(covariates)), standardized])
        return cls(linalg.orth(columns, rcond=1e-7))

    def add_components(self, components: np.ndarray) -> Design:
        """Return the design with further covariates: samples x count, with unit columns."""
        if not components.shape[1]:
            return self
        return Design(linalg.orth(np.column_stack([self.basis, components]), rcond=1e-7))

    @property
    def has_covariates(self) -> bool:
        return self.basis.shape[1] > 1

    @property
    def degrees_of_freedom(self) -> int:
        sample_count, rank = self.basis.shape
        return sample_count - rank - 1

    def compute_residuals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return e / |e| and |e| for the residual e = x - Q Q' x of each row x, with Q = `basis`.

        NaN is imputed by the row's mean. A row that the covariates explain becomes zero.
        """
        residuals = center_rows(values)[0]
        centered_norms = _compute_row_norms(residuals)
        basis = self.basis.astype(values.dtype)
        residuals -= (residuals @ basis) @ basis.T
        norms = _compute_row_norms(residuals)
        residuals /= np.where(norms > _MIN_RELATIVE_NORM * centered_norms, norms, np.inf)[:, None]
        return residuals, norms

    def compute_scores(self, values: np.ndarray) -> np.ndarray:
        """Return the unit residuals of the rows, whose products are partial correlations."""
        return self.compute_residuals(values)[0]

    def compute_critical_r(self, p_value: float) -> float:
        """Return the |r| whose two-sided p-value is `p_value`."""
        return float(np.sqrt(special.betainccinv(0.5, self.degrees_of_freedom / 2, p_value)))

    def compute_t(self, r: np.ndarray) -> np.ndarray:
        """Return t = r sqrt(df / (1 - r²))."""
        return r * np.sqrt(self.degrees_of_freedom / _compute_unexplained_fraction(r))

    def compute_p_values(self, r: np.ndarray) -> np.ndarray:
        """Return the two-sided p-values of Student's t."""
        return 2 * special.stdtr(self.degrees_of_freedom, -np.abs(self.compute_t(r)))

    def compute_lod(self, r: np.ndarray | float) -> np.ndarray:
        """Return the log10 likelihood ratio, -(df + 2) / 2 log10(1 - r²)."""
        return -(self.degrees_of_freedom + 2) / 2 * np.log10(_compute_unexplained_fraction(r))


def center_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centred rows with 0 for NaN, the row means, and the counts of observed values."""
    rows = np.array(values, order="C")
    cells, (row_count, column_count) = rows.ravel(), rows.shape
    missing = np.flatnonzero(np.isnan(cells))
    cells[missing] = 0
    observed_counts = column_count - np.bincount(missing // column_count, minlength=row_count)
    means = rows.sum(axis=1) / np.maximum(observed_counts, 1).astype(rows.dtype)
    rows -= means[:, None]
    cells[missing] = 0
    return rows, means, observed_counts


def _compute_row_norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _compute_unexplained_fraction(r: np.ndarray | float) -> np.ndarray:
    return np.maximum(1 - np.square(r, dtype=np.float64), 1e-15)
