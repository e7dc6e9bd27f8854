"""Networks without their self-loops, which say nothing about the cluster of a node."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from dmca.array.factor import OutputSpec
from dmca.array.operator import EntryIndexGetter, MatrixOperator, Tile, TiledMatrix
from dmca.driver.context import FitContext
from dmca.errors import InputError
from dmca.storage.matrix import Store
from dmca.storage.tiling import QUANTILE_SAMPLE_SIZE


@dataclass(frozen=True)
class ZeroDiagonal:
    """w_ii → 0."""

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        rows, columns = get_indices()
        return np.where(rows == columns, 0, values)


def remove_self_loops(context: FitContext) -> Store:
    """Return `context.store` without self-loops. A network with no other edge is left out.

    This takes one pass over each network that has self-loops, or whose store does not say.
    """
    matrices = {}
    for pair, matrix in context.store.matrices.items():
        if pair[0] != pair[1] or matrix.self_loop_count == 0:
            matrices[pair] = matrix
        elif (network := _mask_diagonal(context, matrix)) is not None:
            matrices[pair] = network
    for pair, matrix in context.store.matrices.items():
        if not any(pair[0] in other for other in matrices):
            raise InputError(
                f"T{matrix.display_name[1:]} has only self-loops, so there is nothing to cluster "
                f"{pair[0]} by. Give edges between different nodes."
            )
    return replace(context.store, matrices=matrices)


def _mask_diagonal(context: FitContext, network: TiledMatrix) -> TiledMatrix | None:
    """Return `network` with the transform, and with the statistics of its other entries."""
    p, masked = network.domains[0], replace(network, transforms=(ZeroDiagonal(),))
    tiles = MatrixOperator(masked, dtype=network.dtype).select_tiles()
    stride = ceil(network.n_entries / QUANTILE_SAMPLE_SIZE)
    degrees, (samples, minima, entry_count, total, squares) = context.map_blocks(
        p, _summarize_block, tiles, stride, outputs=[OutputSpec("float64")]
    )
    if entry_count in (0, network.n_entries):
        return network if entry_count else None
    # As at import, the sample has the most negative weight, so that `has_negative` is exact.
    quantiles = np.quantile(np.concatenate([*samples, sorted(minima)[:1]]), np.linspace(0, 1, 101))
    return replace(
        masked,
        n_entries=entry_count,
        total=total,
        norm=squares**0.5,
        quantiles=quantiles.tolist(),
        degrees={p: degrees.array},
        self_loop_count=0,
    )


def _summarize_block(
    nodes: slice, tiles: Iterable[tuple[Tile]], stride: int
) -> tuple[np.ndarray, tuple[list[np.ndarray], list[float], int, float, float]]:
    """Return the degrees; and a sample, negative minima, count and two sums of non-zero weights."""
    degrees, entry_count, squares = np.zeros(nodes.stop - nodes.start), 0, 0.0
    samples, minima = [], []
    for (tile,) in tiles:
        if tile.major is None:
            degrees += np.abs(tile.values).sum(axis=1, dtype=np.float64)
        else:
            degrees += np.bincount(tile.major, np.abs(tile.values), len(degrees))
        values = tile.values[tile.values != 0].astype(np.float64)
        samples.append(values[::stride].copy())
        if (minimum := values.min(initial=0)) < 0:
            minima.append(float(minimum))
        entry_count, squares = entry_count + len(values), squares + float(values @ values)
    return degrees, (samples, minima, entry_count, float(degrees.sum()), squares)
