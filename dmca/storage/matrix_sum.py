"""The sum of several transformed matrices as one tiled matrix, without a copy of their entries.

The tiles of the terms are interleaved and not merged, so a cell can have an entry in each term.
Products and block sums are exact; a further transform must be linear.
"""

import hashlib
import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from dmca._types import DomainPair
from dmca.storage.matrix import RowBlock, Tile, TiledMatrix, Transform


@dataclass(frozen=True)
class SumRowBlock:
    """The same row block of each term, with transforms that depend on the values alone."""

    transforms: list[tuple[Transform, ...]]
    terms: list[RowBlock]

    @property
    def n_entries(self) -> int:
        return sum(term.n_entries for term in self.terms)

    def iter_tiles(self) -> Iterator[Tile]:
        streams = map(_iter_transformed_tiles, self.terms, self.transforms, strict=True)
        return heapq.merge(*streams, key=lambda tile: tile.start)

    def select_columns(self, columns: slice) -> SumRowBlock:
        return replace(self, terms=[term.select_columns(columns) for term in self.terms])


def sum_matrices(
    domains: DomainPair, terms: Sequence[TiledMatrix], transforms: list[tuple[Transform, ...]]
) -> TiledMatrix:
    """Return the sum of `terms`, each after its `transforms`, which must make it non-negative.

    The terms have one shape and partition. Their own transforms must be masks that suit all of
    them, and apply to the sum. `norm` and `quantiles` are estimates. `degrees` and `total` need a
    pass over the result, and are left empty.
    """
    samples = [
        _apply_transforms(np.array(term.quantiles), each)
        for term, each in zip(terms, transforms, strict=True)
    ]
    values = np.concatenate(samples).astype(np.float64)
    counts = np.repeat([term.n_entries / len(term.quantiles) for term in terms], len(samples[0]))
    if values.any():
        counts, values = counts[values > 0], values[values > 0]
    quantiles = np.percentile(values, range(101), weights=counts, method="inverted_cdf")
    row_blocks: dict[str, list[RowBlock]] = {
        p: [
            SumRowBlock(transforms, list(blocks))
            for blocks in zip(*(term.row_blocks[p] for term in terms), strict=True)
        ]
        for p in terms[0].row_blocks
    }
    identity = repr(([term.key for term in terms], transforms))
    return TiledMatrix(
        domains=domains,
        shape=terms[0].shape,
        dense=all(term.dense for term in terms),
        dtype=max(term.dtype for term in terms),
        n_entries=sum(term.n_entries for term in terms),
        total=0.0,
        norm=float(np.sqrt(counts @ values**2)),
        quantiles=quantiles.tolist(),
        digest=hashlib.sha256(identity.encode()).hexdigest()[:32],
        row_blocks=row_blocks,
        tile_index={},
        degrees={},
        transforms=tuple(dict.fromkeys(each for term in terms for each in term.transforms)),
        is_scaled=True,
    )


def _iter_transformed_tiles(block: RowBlock, transforms: tuple[Transform, ...]) -> Iterator[Tile]:
    for tile in block.iter_tiles():
        yield tile._replace(values=_apply_transforms(tile.values, transforms))


def _apply_transforms(values: np.ndarray, transforms: tuple[Transform, ...]) -> np.ndarray:
    for transform in transforms:
        values = transform(values, _reject_index_access)
    return values


def _reject_index_access() -> NoReturn:
    raise TypeError("The transforms of a term of a sum must not depend on the entries' indices.")
