"""A sample of a link that one task can hold, and in which every column has enough entries.

The rows are the nodes of the larger domain. A row is drawn more often if its columns have low
degrees, so a small community is represented as well as a large one. Long rows are thinned.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from dmca.array.factor import Factor, OutputSpec, PersistedValue
from dmca.array.operator import MatrixOperator, Tile, TiledMatrix
from dmca.clustering import constants
from dmca.driver.context import FitContext
from dmca.driver.planning import get_link_sample_size
from dmca.kernels.random import derive_seed

type SampleParts = list[tuple[np.ndarray, sparse.csr_array]]  # by block: node indices, and rows


def sample_link(context: FitContext, matrix: TiledMatrix, seed: int) -> PersistedValue:
    """Return the `SampleParts` of `matrix`, from one pass.

    An entry w of a drawn row is kept with the probability min(x, 1), for x = w / unit, and gets
    the weight log2(1 + max(x, 1)). The unit is the median weight, or more if rows are long.
    """
    W = MatrixOperator(matrix, is_cached=False)
    rows, columns = W.get_stored_orientation()
    column_degree = max(get_link_sample_size(matrix) / context.sizes[columns], 1)
    if get_link_sample_size(matrix) == matrix.n_entries:
        column_degree = np.inf
    row_degree = max(2 * column_degree, constants.MIN_THINNED_DEGREE)
    unit = max(matrix.median, matrix.total / context.sizes[rows] / row_degree)
    operands = Factor(columns, matrix.degrees[columns]), min(column_degree * unit, matrix.total)
    rates, _ = context.map_blocks(columns, _compute_rates, *operands, outputs=[OutputSpec()])
    return context.map_blocks(
        rows,
        _sample_block,
        W.select_tiles(),
        W @ rates,
        Factor(rows, matrix.degrees[rows]),
        (unit, context.sizes[columns], derive_seed(seed, "link sample")),
        persist_summary=True,
    )


def _compute_rates(nodes: slice, degrees: np.ndarray, quota: float) -> tuple[np.ndarray, None]:
    """Return the fraction of its rows that gives each column the weight `quota`."""
    return quota / np.where(degrees > 0, degrees, np.inf), None


def _sample_block(
    nodes: slice,
    tiles: Iterator[tuple[Tile]],
    weighted_rates: np.ndarray,
    degrees: np.ndarray,
    parameters: tuple[float, int, np.uint64],
) -> SampleParts:
    unit, column_count, seed = parameters
    rng = np.random.default_rng([int(seed), nodes.start])
    is_drawn = rng.random(len(degrees)) * degrees < weighted_rates
    entries = [_sample_tile(tile, is_drawn, unit, rng) for (tile,) in tiles]
    if not entries:
        return []
    rows, columns, x = map(np.concatenate, zip(*entries, strict=True))
    shape = np.count_nonzero(is_drawn), column_count
    sample = sparse.csr_array((np.log2(1 + np.maximum(x, 1)), (rows, columns)), shape)
    return [(nodes.start + np.flatnonzero(is_drawn), sample)]


def _sample_tile(
    tile: Tile, is_drawn: np.ndarray, unit: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the kept entries' indices among the drawn rows, their columns, and their x."""
    positions = is_drawn if tile.major is None else np.flatnonzero(is_drawn.take(tile.major))
    x = tile.values[positions].ravel() / np.float32(unit)
    kept = np.flatnonzero(rng.random(len(x), np.float32) < x)
    if tile.major is None or tile.minor is None:
        rows, columns = np.divmod(kept.astype(np.int32), np.int32(tile.stop - tile.start))
    else:
        positions = positions[kept]
        rows = (np.cumsum(is_drawn, dtype=np.int32) - 1).take(tile.major.take(positions))
        columns = tile.minor.take(positions).astype(np.int32)
    return rows, columns + np.int32(tile.start), x[kept]
