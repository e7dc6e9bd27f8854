"""The transformed tiles of one row block, from the cache or from storage."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from dmca.resources.cache import TileCache
from dmca.storage.matrix import MemoryRowBlock, RowBlock, Tile, Transform
from dmca.storage.partition import ROW_BLOCK_ENTRIES

# A larger row block is streamed tile by tile, unless the cache has capacity for it.
MAX_LOADED_BYTES = 24 * ROW_BLOCK_ENTRIES


class OperatorSpec(NamedTuple):
    """A matrix operator without its tiles, small enough to be sent with every task."""

    matrix_key: str
    row_domain: str
    dtype: str
    transforms: tuple[Transform, ...]
    entry_bytes: int
    is_cached: bool

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize


class TileReader:
    """Reads each matrix's tiles of the rows `nodes` once, however many products use them.

    With `columns`, only the tiles in that range of the other domain are read.
    """

    def __init__(
        self,
        domain: str,
        nodes: slice,
        row_blocks: Mapping[str, RowBlock],
        cache: TileCache,
        columns: slice | None = None,
    ) -> None:
        self.domain, self.nodes = domain, nodes
        self._row_blocks, self._cache, self._columns = row_blocks, cache, columns
        self._loaded: dict[OperatorSpec, list[Tile]] = {}

    def read_tiles(self, spec: OperatorSpec) -> Iterable[Tile]:
        if (tiles := self._get_loaded(spec)) is not None:
            return tiles
        row_block = self._row_blocks[spec.matrix_key]
        if self._columns is not None:
            row_block = row_block.select_columns(self._columns)
        byte_count = row_block.n_entries * spec.entry_bytes
        is_admitted = spec.is_cached and self._cache.has_capacity(byte_count)
        if byte_count > MAX_LOADED_BYTES and not is_admitted:
            return self._transform_tiles(row_block.iter_tiles(), spec, 0)
        source, applied_count = self._find_partly_transformed(spec) or (row_block.iter_tiles(), 0)
        tiles = self._loaded[spec] = list(self._transform_tiles(source, spec, applied_count))
        if not spec.is_cached:
            return tiles
        if isinstance(row_block, MemoryRowBlock):  # only transformed values take further memory
            pairs = zip(tiles, row_block.tile_list, strict=True)
            byte_count = sum(
                new.values.nbytes for new, old in pairs if new.values is not old.values
            )
        else:
            byte_count = sum(tile.nbytes for tile in tiles)
        self._cache.try_insert(self._get_cache_key(spec), tiles, byte_count)
        return tiles

    def _get_cache_key(self, spec: OperatorSpec) -> Hashable:
        return spec._replace(is_cached=True), self.domain, self.nodes.start, self._columns

    def _get_loaded(self, spec: OperatorSpec) -> list[Tile] | None:
        return self._loaded.get(spec) or self._cache.get(self._get_cache_key(spec))

    def _find_partly_transformed(self, spec: OperatorSpec) -> tuple[list[Tile], int] | None:
        """Return the loaded tiles with the longest prefix of `spec.transforms`, and its length."""
        for applied_count in reversed(range(len(spec.transforms))):
            prefix = spec._replace(transforms=spec.transforms[:applied_count])
            if (tiles := self._get_loaded(prefix)) is not None:
                return tiles, applied_count
        return None

    def _transform_tiles(
        self, tiles: Iterable[Tile], spec: OperatorSpec, applied_count: int
    ) -> Iterator[Tile]:
        for tile in tiles:
            values = tile.values
            get_indices = partial(self._get_indices, tile, spec.row_domain != self.domain)
            if spec.dtype == "float64":
                values = values.astype(spec.dtype, copy=False)
            # The cast to float32 comes last, since the transforms remove the user's units.
            for transform in spec.transforms[applied_count:]:
                values = transform(values, get_indices)
            offsets = [
                part if part is None else np.require(part, None, ["C", "W"]) for part in tile[3:]
            ]
            yield Tile(tile.start, tile.stop, np.require(values, spec.dtype, ["C", "W"]), *offsets)

    def _get_indices(self, tile: Tile, is_transposed: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and column indices, in the whole matrix, of the entries of `tile`."""
        if tile.major is None or tile.minor is None:
            major, minor = np.ogrid[self.nodes, tile.start : tile.stop]
        else:
            major, minor = (
                tile.major + np.int64(self.nodes.start),
                tile.minor + np.int64(tile.start),
            )
        return (minor, major) if is_transposed else (major, minor)
