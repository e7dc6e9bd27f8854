"""The weight of each matrix among those of a domain.

Each matrix is divided by its largest singular value, so that neither its units nor its size count.
That would raise noise to the level of signal, so a matrix also has a relevance, which grows with
the excess of its largest standardised variance over that of noise, (1 + √(m / n))².
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.clustering.principal_components import compute_principal_components
from dmca.clustering.residuals import ResidualMatrix
from dmca.driver.context import FitContext

_WIDTH, _MAX_STEPS, _TOLERANCE = 8, 10, 0.03
# A few uncorrelated columns look like noise and may still hold clusters, so they keep this weight.
MIN_RELEVANCE = 0.25


class MatrixWeight(NamedTuple):
    """The weight of one matrix."""

    singular_value: float
    relevance: float

    @property
    def factor(self) -> float:
        """The multiplier of the matrix in the principal components."""
        return self.relevance / self.singular_value


def choose_matrix_weights(
    context: FitContext,
    matrices: Mapping[DomainPair, ResidualMatrix],
    alpha: Mapping[str, float | None],
    seed: int,
) -> dict[DomainPair, MatrixWeight]:
    """Return the weights, with the relevance `alpha` for a network that has one.

    A relevance is relative to the best matrix that shares a domain. A network of a domain without
    links always has the relevance 1.
    """
    rivals = {pair: [other for other in matrices if set(pair) & set(other)] for pair in matrices}
    spectra = {
        pair: context.run_stage("strength", _measure_spectrum, context, matrix, seed)
        for pair, matrix in matrices.items()
        if len(rivals[pair]) > 1
    }
    weights = dict.fromkeys(matrices, MatrixWeight(1.0, 1.0))
    for (p, q), (singular_value, excess) in spectra.items():
        best_excess = max(spectra[other][1] for other in rivals[p, q])
        relevance = max((excess / best_excess) ** 0.5, MIN_RELEVANCE) if best_excess else 1.0
        if p == q and (specified := alpha.get(p)) is not None:
            relevance = specified
        weights[p, q] = MatrixWeight(singular_value or 1.0, relevance)
    return weights


def _measure_spectrum(
    context: FitContext, matrix: ResidualMatrix, seed: int
) -> tuple[float, float]:
    """Return the largest singular value, and the excess over noise from 0 to 1.

    The excess is 1 once the largest standardised variance is twice that of noise.
    """
    components = compute_principal_components(
        context, [matrix], {matrix.pair: 1.0}, _WIDTH, seed, max_iter=_MAX_STEPS, tol=_TOLERANCE
    )
    row_count, column_count = (
        context.map_blocks(factor.domain, _count_positive, factor)
        for factor in (matrix.rows.weights, matrix.columns.squares)
    )
    noise = (1 + np.sqrt(column_count / max(row_count - matrix.rows.design.width, 1))) ** 2
    variance = max(components.standardized_variances[matrix.pair], noise)
    return float(components.variances[0] ** 0.5), float(min(2 * (1 - noise / variance), 1))


def _count_positive(nodes: slice, values: np.ndarray) -> int:
    return int(np.count_nonzero(values > 0))
