"""The terms of the multiplicative solver's objective: scaling, penalties and precision."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator, Tile, TiledMatrix
from dmca.clustering.degrees import create_ones
from dmca.clustering.preprocessing import ScaledGraph
from dmca.clustering.signs import SignedGraph, is_centered
from dmca.clustering.types import Settings
from dmca.driver.context import FitContext
from dmca.errors import InputError
from dmca.solvers.multiplicative.updates import ObjectiveTerm, Problem

_MAX_FLOAT64_SIZE = 10**6  # entries plus nodes; up to this size the cost of float64 is negligible
_NETWORK_TO_LINK_RATIO = 0.5  # of their terms in M, under the default alpha


def build_problem(
    context: FitContext, parts: SignedGraph, settings: Settings, normalize_rows: bool
) -> Problem:
    """Return the objective on raw weights, or on those of `parts` normalised by degree."""
    matrices, is_raw = context.store.matrices, settings.scaling == "none"
    dtype = "float64" if is_raw and _needs_float64(context) else "float32"
    terms = {}
    for pair, matrix in matrices.items():
        p, q = pair
        penalty = settings.alpha[p] if p == q else settings.eta[pair] or 0.0
        if penalty is None:
            penalty = _choose_alpha(matrices, p, is_raw)
            if normalize_rows:  # H'H is about n / k, by which the links' terms in M are smaller
                penalty *= (settings.n_clusters[p] or 1) / context.sizes[p]
        operators = [replace(parts.positive.operators[pair], dtype=dtype)]
        if p != q and pair in parts.negative:
            operators.append(replace(parts.negative[pair], dtype=dtype))
        scales, degrees = {}, None
        if not is_raw:
            scales = context.run_stage(
                "scales", _compute_degree_scales, context, parts.positive, pair
            )
        elif matrix.has_negative:
            degrees = parts.positive.degrees[pair][p]
        else:
            degrees = Factor(p, matrix.degrees[p])
        squared_norm = matrix.norm**2
        if p != q and (scales or matrix.has_missing):
            squared_norm = context.run_stage("norm", _sum_squares, context, operators, scales)
        terms[pair] = ObjectiveTerm(
            operators[0], penalty, scales, squared_norm, degrees, *operators[1:]
        )
    return Problem(terms, dtype, normalize_rows)


def require_adjustable_matrices(context: FitContext, scaling: str) -> None:
    """Raise InputError unless all matrices of the domains with covariates can be adjusted."""
    covariates = context.store.covariates
    for pair, matrix in context.store.matrices.items():
        domains = [p for p in pair if p in covariates]
        if domains and not (len(domains) == 1 and is_centered(matrix, scaling)):
            raise InputError(
                f"The multiplicative solver cannot adjust {matrix.display_name} for the covariates "
                f"of {' and '.join(dict.fromkeys(domains))}. It adjusts only dense links with "
                'values=real, for one of their domains, and only with scaling="auto", which '
                'from_paper turns off. Use solver="assign", or leave the covariates out.'
            )


def _compute_degree_scales(
    context: FitContext, graph: ScaledGraph, pair: DomainPair
) -> dict[str, Factor]:
    """Return 1 / sqrt(degree + mean degree) by domain."""
    scales = {}
    for p, degrees in graph.degrees[pair].items():
        mean_degree = graph.totals[pair] / max(graph.active_counts[p], 1) or 1.0
        scales[p], _ = context.map_blocks(
            p, _compute_scale_block, degrees, mean_degree, outputs=[OutputSpec()]
        )
    return scales


def _sum_squares(
    context: FitContext, operators: list[MatrixOperator], scales: dict[str, Factor]
) -> float:
    """Return ‖W‖² of a link after its `scales`, if it has any, from the parts `operators`."""
    major, minor = operators[0].get_stored_orientation()
    scales = scales or {p: create_ones(context, p) for p in (major, minor)}
    tiles = [operator.select_tiles(scales[minor]) for operator in operators]
    return float(context.map_blocks(major, _sum_scaled_squares, tiles, scales[major]))


def _compute_scale_block(
    nodes: slice, degrees: np.ndarray, mean_degree: float
) -> tuple[np.ndarray, None]:
    return (degrees + mean_degree) ** -0.5, None


def _sum_scaled_squares(
    nodes: slice, parts: list[Iterable[tuple[Tile, np.ndarray]]], major_scales: np.ndarray
) -> float:
    total = 0.0
    for tile, minor_scales in chain(*parts):
        if tile.major is None:
            scaled = tile.values * major_scales[:, None] * minor_scales
        else:
            scaled = tile.values * major_scales[tile.major] * minor_scales[tile.minor]
        total += np.square(scaled).sum(dtype=np.float64)
    return total


def _needs_float64(context: FitContext) -> bool:
    """Return whether the data are small, or have weights that float32 cannot hold exactly."""
    matrices = context.store.matrices.values()
    size = sum(matrix.n_entries for matrix in matrices) + sum(context.sizes.values())
    return size <= _MAX_FLOAT64_SIZE or any(matrix.dtype == "float64" for matrix in matrices)


def _choose_alpha(matrices: dict[DomainPair, TiledMatrix], p: str, is_raw: bool) -> float:
    """Return the α for which α σ_network = `_NETWORK_TO_LINK_RATIO` Σ_links σ².

    σ is a matrix's leading singular value, and these are the sizes of the terms of M in Eq. 5.
    It is estimated from the mean entry, and is about 0.5 after normalisation by degree.
    """
    singular_values = {
        pair: matrix.total / np.sqrt(matrix.shape[0] * matrix.shape[1]) if is_raw else 0.5
        for pair, matrix in matrices.items()
        if p in pair
    }
    network_value = singular_values.pop((p, p))
    link_term = sum(value**2 for value in singular_values.values())
    return float(_NETWORK_TO_LINK_RATIO * link_term / network_value) or 1.0
