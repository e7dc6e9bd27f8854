"""Masks that hold a random fraction of each link's cells out of a fit, without copying the link."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.analysis.repeats import DropCopies, Repeats
from dmca.array.factor import Factor
from dmca.array.operator import EntryIndexGetter, MatrixOperator, TiledMatrix
from dmca.clustering.block_sums import BlockSums, compute_block_sums
from dmca.clustering.degrees import compute_degrees
from dmca.clustering.missing import MarkObserved, impute_missing_counts
from dmca.clustering.preprocessing import LogTransform, build_transformed_graph
from dmca.driver.context import FitContext
from dmca.kernels.masks import hash_indices, replace_cells
from dmca.kernels.random import derive_seed
from dmca.storage.matrix import Store

_MAX_HASH = 2**32 - 1


class Fold(NamedTuple):
    """The cells whose uniform hash of (`name`, link, row, column) is in [`low`, `high`).

    A copy of a row or column is hashed as its original, so a fold has all copies of a cell or none.
    """

    name: str
    low: float
    high: float
    repeats: Mapping[DomainPair, Repeats]

    def create_mask(self, link: DomainPair, fill_value: float | None = 0.0) -> HoldoutMask:
        seed = int(derive_seed(self.name, *link))
        return HoldoutMask(seed, self.low, self.high, fill_value, self.repeats[link])


@dataclass(frozen=True)
class HoldoutMask:
    """A transform that sets the observed cells of a fold to `fill_value`."""

    seed: int
    low: float
    high: float
    fill_value: float | None  # None marks them as missing
    repeats: Repeats

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        matrix = np.atleast_2d(values)
        keys = [np.zeros(size, np.uint32) for size in matrix.shape]
        for axis, indices in enumerate(self.repeats.map_to_originals(get_indices())):
            # Indices that are a column vary along the rows of a dense tile.
            is_column = indices.ndim == 2 and indices.shape == (len(matrix), 1)
            seed = np.uint32(self.seed >> 32 * axis & _MAX_HASH)
            hash_indices(indices.ravel(), seed, keys[0 if is_column else 1])
        lowest, stop = (round(bound * (_MAX_HASH + 1)) for bound in (self.low, self.high))
        fill_value = values.dtype.type(np.nan if self.fill_value is None else self.fill_value)
        out = np.empty(matrix.shape, values.dtype)
        replace_cells(
            matrix, *keys, np.array([lowest, stop - lowest - 1], np.uint32), fill_value, out
        )
        return out.reshape(values.shape)


def build_test_operator(
    context: FitContext, matrix: TiledMatrix, repeats: Repeats
) -> MatrixOperator:
    """Return counts as all tests use them, for any solver: log-scaled, and with copies set to 0.

    A full matrix loses its first percentile as background. A missing cell gets its expectation
    under the null hypothesis.
    """
    background = matrix.quantiles[1] if matrix.density > 0.99 else 0.0
    upper_quantiles = (value - background for value in matrix.quantiles[50:] if value > background)
    transform = LogTransform(float(next(upper_quantiles, matrix.median)), float(background))
    operator = impute_missing_counts(context, MatrixOperator(matrix, (transform,)))
    return operator.with_transforms(DropCopies(repeats)) if repeats else operator


def build_training_store(
    context: FitContext, fold: Fold, real_links: Collection[DomainPair] = ()
) -> Store:
    """Return the store with the fold's cells masked in every link. Networks are unchanged."""
    store = context.store
    links = {
        link: (_mask_real_link if link in real_links else _mask_link)(context, matrix, fold)
        for link, matrix in store.links.items()
    }
    return replace(store, matrices=store.matrices | links)


def compute_train_test_sums(
    context: FitContext, operator: MatrixOperator, fold: Fold, labels: dict[str, Factor]
) -> tuple[BlockSums, BlockSums]:
    """Return the block sums of a test operator outside and inside the fold, from one pass."""
    masked_operator = operator.with_transforms(fold.create_mask(operator.domains))
    total, train = compute_block_sums(context, (operator, labels), (masked_operator, labels))
    return train, BlockSums(*np.maximum(np.subtract(total, train), 0))


def _mask_real_link(context: FitContext, matrix: TiledMatrix, fold: Fold) -> TiledMatrix:
    """Mark the fold as missing in a dense table, and set it to 0 in a sparse matrix."""
    mask, kept = (
        fold.create_mask(matrix.domains, None if matrix.dense else 0.0),
        1 - fold.high + fold.low,
    )
    masked = replace(
        matrix,
        transforms=(*matrix.transforms, mask),
        total=kept * matrix.total,
        n_entries=round(kept * matrix.n_entries),
        norm=kept**0.5 * matrix.norm,
    )
    if not matrix.dense:
        return masked
    counts, _ = compute_degrees(context, MatrixOperator(masked, (MarkObserved(),)))
    detach_factor = context.executor.detach_factor
    return replace(masked, observed_counts={p: detach_factor(counts[p]).array for p in counts})


def _mask_link(context: FitContext, matrix: TiledMatrix, fold: Fold) -> TiledMatrix:
    """Mask the fold with 0 or, where zeros would be outliers, with a typical value.

    If the fold has all of the link's weight, the link is unchanged, since a solver needs an entry.
    No block is then enriched outside the fold, so nothing is tested or scored inside it.
    """
    cell_count, fraction = matrix.shape[0] * matrix.shape[1], fold.high - fold.low
    is_full = matrix.dense and matrix.density > 0.5
    fill_value = float(min(matrix.median, matrix.total / cell_count)) if is_full else 0.0
    mask = fold.create_mask(link := matrix.domains, fill_value)
    graph = build_transformed_graph(context, {link: (mask,)})
    if not graph.totals[link]:
        return matrix
    fill_norm = (fraction * cell_count) ** 0.5 * fill_value
    return replace(
        matrix,
        transforms=(*matrix.transforms, mask),
        degrees={p: factor.array for p, factor in graph.degrees[link].items()},
        total=graph.totals[link],
        n_entries=round((1 - fraction) * matrix.n_entries + is_full * fraction * cell_count),
        norm=float(np.hypot((1 - fraction) ** 0.5 * matrix.norm, fill_norm)),
    )
