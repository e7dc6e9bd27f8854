"""The inputs of F-NMTF: its parameters, and the normalized matrices of the rows and the columns.

Lists of axes and of labels hold the rows first and the columns second.
"""

from dataclasses import dataclass, replace

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.clustering.preprocessing import ScaleTransform
from dmca.driver.context import FitContext

type GraphWeights = dict[str, float]  # α, by domain

_MAX_MEDIAN = 1024  # of normalized weights; their minimum is 1 unless the median would exceed this
_SUM_BITS = 40  # of the 53 in a float64 sum; the rest depend on the unit through rounding


@dataclass(frozen=True)
class FNMTFParams:
    """The parameters of `FNMTF` that `Settings` does not hold."""

    n_neighbors: int = 10
    affinity: str = "binary"  # or "heat"
    refine: bool = True
    published: bool = False


@dataclass(frozen=True)
class AxisData:
    """The rows or the columns of the link.

    Attributes
    ----------
    domain : str
    link : MatrixOperator
    network : MatrixOperator or None
        The user's network of `domain`.
    is_active : Factor
        Whether each node has an edge in the link or the network.
    active_count : int
    masses : Factor
        Each node's weight in the loss: its degree in the link or, as published, 1 if it is active.
    graph_factor : Factor or None
        B, of shape (n, k).
    alpha : float
        The weight of B in the loss.
    resolution : float
        γ, the factor on the expected weights in the modularity. It is the same for both axes.
    """

    domain: str
    link: MatrixOperator
    network: MatrixOperator | None
    is_active: Factor
    active_count: int
    masses: Factor
    graph_factor: Factor | None = None
    alpha: float = 0.0
    resolution: float = 1.0


def prepare_axes(context: FitContext, published: bool, resolution: float = 1.0) -> list[AxisData]:
    """Normalize all matrices, except the link if `published`, since α then depends on its unit."""
    (matrix,) = context.store.links.values()
    link = MatrixOperator(matrix, dtype="float64" if published else "float32")
    link = link if published else _normalize_operator(context, link)
    axes = []
    for domain in link.domains:
        network, degrees = None, [get_degrees(link, domain)]
        if domain in context.store.networks:
            network = _normalize_operator(context, MatrixOperator(context.store.networks[domain]))
            degrees.append(get_degrees(network, domain))
        outputs = [OutputSpec("bool"), OutputSpec(link.dtype)]
        is_active, masses, active_count = context.map_blocks(
            domain, _compute_masses_block, degrees, published, outputs=outputs
        )
        axes.append(
            AxisData(domain, link, network, is_active, active_count, masses, resolution=resolution)
        )
    return axes


def get_degrees(operator: MatrixOperator, domain: str) -> Factor:
    """Return the degrees of `domain` in `operator.matrix`, without the operator's transforms."""
    return Factor(domain, operator.matrix.degrees[domain])


def choose_scaling(operator: MatrixOperator) -> tuple[ScaleTransform, ...]:
    """Return the transforms that remove the unit of the weights. Counts need none."""
    unit = max(operator.matrix.quantiles[0], operator.matrix.median / _MAX_MEDIAN)
    return () if unit == 1 else (ScaleTransform(unit),)


def _normalize_operator(context: FitContext, operator: MatrixOperator) -> MatrixOperator:
    """Apply `choose_scaling`, so that all multiples of a matrix give the same operator."""
    matrix = operator.matrix
    for scale in choose_scaling(operator):
        degrees = {}
        for domain in matrix.degrees:
            operands = get_degrees(operator, domain), scale.unit
            factor, _ = context.map_blocks(
                domain, _divide_degrees_block, *operands, outputs=[OutputSpec("float64")]
            )
            degrees[domain] = factor.array
        matrix = replace(
            matrix,
            transforms=(*matrix.transforms, scale),
            total=float(_divide_sums(matrix.total, scale.unit)),
            norm=matrix.norm / scale.unit,
            quantiles=[quantile / scale.unit for quantile in matrix.quantiles],
            degrees=degrees,
        )
    return replace(operator, matrix=matrix)


def _divide_sums(sums: np.ndarray | float, unit: float) -> np.ndarray:
    """Return `sums / unit`, rounded to `_SUM_BITS` significant bits."""
    mantissas, exponents = np.frexp(np.divide(sums, unit, dtype=np.float64))
    return np.ldexp(np.rint(np.ldexp(mantissas, _SUM_BITS)), exponents - _SUM_BITS)


def _divide_degrees_block(
    nodes: slice, degrees: np.ndarray, unit: float
) -> tuple[np.ndarray, None]:
    return _divide_sums(degrees, unit), None


def _compute_masses_block(
    nodes: slice, degrees: list[np.ndarray], published: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    is_active = np.any([each > 0 for each in degrees], axis=0)
    return is_active, is_active if published else degrees[0], int(np.count_nonzero(is_active))
