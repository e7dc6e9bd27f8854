"""Rows or columns of a link that are copies of one another, up to a factor.

A copy would reveal the held-out cells of its original, and count as a second observation. Sparse
rows also coincide by chance, so an axis has repeats only if some coincidence is too improbable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, entr, gammaln

from dmca._types import DomainPair
from dmca.analysis.duplicates import find_first_occurrences
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import EntryIndexGetter, MatrixOperator, Tile, TiledMatrix
from dmca.clustering.missing import zero_missing_cells
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed, draw_uniform
from dmca.storage.matrix import RowBlock

_PROJECTION_WIDTH = 8
_QUANTISATION_LEVELS = 2**14  # coarse enough for the rounding error of a scaled float32 copy
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_EXPECTED_MATCHES = 0.01  # of one row among all rows, for it to be evidence of copying
_FALSE_DETECTION_RATE = 1e-4


@dataclass(frozen=True)
class Repeats:
    """The repeated nodes of one link. It is true if there are any.

    Attributes
    ----------
    originals : tuple of Factor or None
        For each axis, the index of every node's first occurrence, or None if there are no repeats.
        On a cluster a large one is in scratch, where each task reads the range that it needs. The
        link determines it, so it is not part of the cache keys of the link's tiles.
    copy_counts : tuple of int
        For each axis, the number of nodes that repeat an earlier node.
    """

    originals: tuple[Factor | None, ...] = field(compare=False)
    copy_counts: tuple[int, ...]

    def __bool__(self) -> bool:
        return any(self.copy_counts)

    def map_to_originals(self, indices: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Replace copies by their originals in the row and column `indices` of a tile's entries."""
        return [
            nodes if originals is None or not nodes.size else _take_range(originals, nodes)
            for originals, nodes in zip(self.originals, indices, strict=True)
        ]


@dataclass(frozen=True)
class DropCopies:
    """A transform that sets the entries of copies to zero."""

    repeats: Repeats

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        indices = get_indices()
        rows, columns = self.repeats.map_to_originals(indices)
        return np.where((rows == indices[0]) & (columns == indices[1]), values, 0)


@dataclass(frozen=True)
class Binarize:
    """A transform that sets every non-zero, observed entry to 1."""

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        return (np.abs(values) > 0).astype(np.float32)


class _AxisDuplicates(NamedTuple):
    """The nodes of one axis of a link that coincide, by chance or not."""

    occurrences: Factor  # as `find_first_occurrences` returns
    entry_counts: Factor
    copy_count: int
    distinct_count: int  # of the first occurrences that have entries
    distinct_entry_count: float  # the entries of those nodes


def find_repeats(context: FitContext) -> dict[DomainPair, Repeats]:
    """Return the repeats of every link, from one pass over it, or three if any nodes coincide.

    A dense link needs none if the first cells of its nodes differ.
    """
    return {
        link: _find_link_repeats(context, matrix) for link, matrix in context.store.links.items()
    }


def _find_link_repeats(context: FitContext, matrix: TiledMatrix) -> Repeats:
    if matrix.dense and all(_has_distinct_prefixes(context, matrix, p) for p in matrix.domains):
        return Repeats((None, None), (0, 0))
    axes = _find_duplicates(context, matrix)
    originals: dict[str, Factor | None] = dict.fromkeys(axes)
    for p, q in matrix.domains, matrix.domains[::-1]:
        if axes[p].copy_count and _has_improbable_copies(context, matrix, axes[p], axes[q]):
            occurrences = axes[p].occurrences
            outputs = [OutputSpec(str(occurrences.array.dtype))]
            factor, _ = context.map_blocks(p, _take_originals, occurrences, outputs=outputs)
            originals[p] = context.executor.detach_factor(factor)
    copy_counts = (0 if originals[p] is None else axis.copy_count for p, axis in axes.items())
    return Repeats(tuple(originals.values()), tuple(copy_counts))


def _has_distinct_prefixes(context: FitContext, matrix: TiledMatrix, p: str) -> bool:
    """Return whether the nodes of `p` differ in their first few cells, which few tiles hold."""
    if matrix.transforms:
        return False
    if p not in matrix.row_blocks:
        [row_blocks] = matrix.row_blocks.values()
        return context.executor.call_function(_has_distinct_columns, row_blocks[0])
    first_tiles = [block.select_columns(slice(0, 1)) for block in matrix.row_blocks[p]]
    prefix = replace(matrix, row_blocks={p: first_tiles}, digest=f"{matrix.digest} prefix")
    tiles = MatrixOperator(prefix, dtype=matrix.dtype, is_cached=False).select_tiles()
    hashes, _ = context.map_blocks(p, _hash_prefix_block, tiles, outputs=[OutputSpec("int64")])
    occurrences = find_first_occurrences(context, hashes)
    return not context.map_blocks(p, _count_copies, occurrences)


def _hash_prefixes(rows: np.ndarray) -> np.ndarray:
    prefixes = np.nan_to_num(rows[:, :_PROJECTION_WIDTH].astype(np.float64))
    return _hash_block(slice(0), prefixes, np.ones(len(rows)))[0]


def _has_distinct_columns(row_block: RowBlock) -> bool:
    hashes = np.concatenate([_hash_prefixes(tile.values.T) for tile in row_block.iter_tiles()])
    return len(np.unique(hashes)) == len(hashes)


def _hash_prefix_block(nodes: slice, tiles: Iterator[tuple[Tile]]) -> tuple[np.ndarray, None]:
    return _hash_prefixes(next(tiles)[0].values), None


def _count_copies(nodes: slice, occurrences: np.ndarray) -> int:
    return int(occurrences[:, 1].sum())


def _take_originals(nodes: slice, occurrences: np.ndarray) -> tuple[np.ndarray, None]:
    return occurrences[:, 0], None


def _take_range(factor: Factor, indices: np.ndarray) -> np.ndarray:
    """Return `factor.array[indices]`, from one read of the range that `indices` span."""
    start, stop = int(indices.min()), int(indices.max()) + 1
    return factor.array[start:stop][indices - start].astype(np.int64)


def _find_duplicates(context: FitContext, matrix: TiledMatrix) -> dict[str, _AxisDuplicates]:
    """Group each domain's nodes by their entry count and the direction of a random projection."""
    operator = zero_missing_cells(MatrixOperator(matrix, dtype="float64", is_cached=False))
    pattern = MatrixOperator(matrix, is_cached=False).with_transforms(Binarize())
    direction_outputs = [
        OutputSpec("float64", _PROJECTION_WIDTH, operators=[operator], keep=False),
        OutputSpec(operators=[pattern], keep=False),
    ]
    rows, columns = operator.get_stored_orientation()
    directions, ones, _ = context.map_blocks(columns, _draw_directions, outputs=direction_outputs)
    outputs, hashed = [OutputSpec("int64"), OutputSpec()], {}
    *hashed[rows], directions, ones, _ = context.map_blocks(
        rows,
        _hash_and_draw,
        operator @ directions,
        pattern @ ones,
        outputs=outputs + direction_outputs,
    )
    *hashed[columns], _ = context.map_blocks(
        columns, _hash_block, operator @ directions, pattern @ ones, outputs=outputs
    )
    return {p: _group_nodes(context, *hashed.pop(p)) for p in matrix.domains}


def _group_nodes(context: FitContext, hashes: Factor, entry_counts: Factor) -> _AxisDuplicates:
    occurrences = find_first_occurrences(context, hashes)
    counts = context.map_blocks(hashes.domain, _count_duplicates, occurrences, entry_counts)
    return _AxisDuplicates(occurrences, entry_counts, *counts)


def _draw_directions(nodes: slice) -> tuple[np.ndarray, np.ndarray, None]:
    draws = draw_uniform(derive_seed("repeats"), nodes.start, nodes.stop, _PROJECTION_WIDTH)
    return draws - 0.5, np.ones(len(draws)), None


def _hash_and_draw(nodes: slice, *products: np.ndarray) -> tuple[np.ndarray | None, ...]:
    return *_hash_block(nodes, *products)[:2], *_draw_directions(nodes)


def _hash_block(
    nodes: slice, projections: np.ndarray, entry_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, None]:
    """Return non-negative hashes, or -1 for a node without entries, and `entry_counts`."""
    largest = np.abs(projections).max(axis=1, keepdims=True)
    levels = np.rint(projections / np.where(largest > 0, largest, 1) * _QUANTISATION_LEVELS)
    hashes = entry_counts.astype(np.uint64)
    for column in levels.astype(np.int64).view(np.uint64).T:
        hashes = (hashes ^ (hashes >> np.uint64(29))) * _HASH_MULTIPLIER + column
    hashes = (hashes * _HASH_MULTIPLIER >> np.uint64(1)).astype(np.int64)
    return np.where(entry_counts > 0, hashes, -1), entry_counts, None


def _is_distinct(nodes: slice, occurrences: np.ndarray, entry_counts: np.ndarray) -> np.ndarray:
    return (occurrences[:, 0] == np.arange(nodes.start, nodes.stop)) & (entry_counts > 0)


def _count_duplicates(
    nodes: slice, occurrences: np.ndarray, entry_counts: np.ndarray
) -> tuple[int, int, float]:
    counts = entry_counts[_is_distinct(nodes, occurrences, entry_counts)]
    return int(occurrences[:, 1].sum()), len(counts), float(counts.sum(dtype=np.float64))


def _has_improbable_copies(
    context: FitContext, matrix: TiledMatrix, rows: _AxisDuplicates, columns: _AxisDuplicates
) -> bool:
    """Return whether one of `rows` has more copies than independent rows plausibly give it.

    A row's probability counts distinct columns only. The rows of a noise-free block matrix are
    therefore probable, and remain separate observations.
    """
    p, q = rows.occurrences.domain, columns.occurrences.domain
    mean_count = columns.distinct_entry_count / columns.distinct_count
    operands = columns.occurrences, columns.entry_counts, mean_count
    terms, _ = context.map_blocks(
        q, _compute_column_terms, *operands, outputs=[OutputSpec(width=2)]
    )
    sums = MatrixOperator(matrix).with_transforms(Binarize()) @ terms
    shape = context.sizes[p], columns.distinct_count
    value_counts = np.unique(matrix.quantiles, return_counts=True)[1]
    value_entropy = float(entr(value_counts / value_counts.sum()).sum())
    improbable_count = context.map_blocks(
        p, _count_improbable_nodes, sums, rows.occurrences, shape, value_entropy
    )
    return improbable_count > 0


def _compute_column_terms(
    nodes: slice, occurrences: np.ndarray, entry_counts: np.ndarray, mean_count: float
) -> tuple[np.ndarray, None]:
    """Return 1 and the logarithm of its relative frequency for each distinct column, else 0."""
    is_distinct = _is_distinct(nodes, occurrences, entry_counts)
    log_frequencies = np.log(np.maximum(entry_counts, 1) / mean_count)
    return np.column_stack([is_distinct, is_distinct * log_frequencies]), None


def _count_improbable_nodes(
    nodes: slice,
    sums: np.ndarray,
    occurrences: np.ndarray,
    shape: tuple[int, int],
    value_entropy: float,
) -> int:
    """Test each node's number of copies against a Poisson bound, with a Bonferroni correction."""
    (row_count, column_count), has_copies = shape, occurrences[:, 1] > 0
    copies = occurrences[has_copies, 1].astype(np.float64)
    lengths, log_frequencies = sums[has_copies].astype(np.float64).T
    log_supports = -np.log1p(column_count) - betaln(column_count - lengths + 1, lengths + 1)
    log_probability = log_frequencies - log_supports - (lengths - 1) * value_entropy
    log_expected = np.log(row_count) + log_probability
    log_tail = copies * log_expected - gammaln(copies + 1)
    is_rare = log_expected < np.log(_MAX_EXPECTED_MATCHES)
    return int(np.count_nonzero(is_rare & (log_tail < np.log(_FALSE_DETECTION_RATE / row_count))))
