"""Tiled matrices and the store that holds them, in memory or in zarr.

A matrix is stored along a *major* domain, whose nodes are partitioned into blocks. The entries of
one block form a row block, which is split into tiles by ranges of the *minor* domain.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from dmca._types import DomainPair, get_network_name, split_range
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.names import NodeNames

EntryIndexGetter = Callable[[], tuple[np.ndarray, np.ndarray]]


class Transform(Protocol):
    """An elementwise function of the weights, implemented as a frozen dataclass."""

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter, /) -> np.ndarray:
        """Return the new weights, without modifying `values`.

        `get_indices()` returns the row and column indices, which broadcast against `values`.
        """

    def __hash__(self) -> int: ...


class Tile(NamedTuple):
    """The entries between one block of the major domain and the minor nodes `start` to `stop`.

    Attributes
    ----------
    start, stop : int
        The range of nodes in the minor domain.
    values : numpy.ndarray
        Of shape (n_entries,) and sorted by row if sparse; (block size, stop - start) if dense.
    major, minor : numpy.ndarray of uint16, or None
        Each sparse entry's offset from the block's first node and from `start`. None if dense.
    """

    start: int
    stop: int
    values: np.ndarray
    major: np.ndarray | None = None
    minor: np.ndarray | None = None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self[2:] if isinstance(part, np.ndarray))


class RowBlock(Protocol):
    """All tiles of one block of the major domain."""

    @property
    def n_entries(self) -> int:
        """The number of stored values, including the zeros of dense tiles."""

    def iter_tiles(self) -> Iterator[Tile]: ...

    def select_columns(self, columns: slice) -> RowBlock:
        """Return the tiles that start in the range `columns` of the minor domain."""


@dataclass(frozen=True)
class MemoryRowBlock:
    """A row block whose tiles are in memory."""

    tile_list: list[Tile]

    @property
    def n_entries(self) -> int:
        return sum(tile.values.size for tile in self.tile_list)

    def iter_tiles(self) -> Iterator[Tile]:
        return iter(self.tile_list)

    def select_columns(self, columns: slice) -> MemoryRowBlock:
        return MemoryRowBlock(
            [tile for tile in self.tile_list if columns.start <= tile.start < columns.stop]
        )

    def __sizeof__(self) -> int:
        return sum(tile.nbytes for tile in self.tile_list)


@dataclass(frozen=True, eq=False)
class TiledMatrix:
    """A link, or a network, which has the same domain twice and stores both directions.

    Attributes
    ----------
    domains : tuple of str
        The domains of the rows and of the columns.
    shape : tuple of int
        The sizes of these domains.
    dense : bool
        Whether the tiles are dense.
    dtype : str
        "float32" or "float64".
    n_entries : int
        The number of non-zero weights, without missing cells.
    total, norm : float
        The sum of the absolute weights, and their Frobenius norm.
    quantiles : list of float
        The percentiles 0 to 100 of the non-zero weights, estimated from a sample.
    digest : str
        A hash of the tile index, which identifies the data.
    row_blocks : mapping of str to list of RowBlock
        The tiles by major domain. A link between two large domains is stored along both.
    tile_index : mapping of str to numpy.ndarray
        By major domain, the position and checksum of each tile; see `tile_io`.
    degrees : mapping of str to numpy.ndarray or StoredArray
        By domain, the sum of each node's absolute weights.
    transforms : tuple of Transform
        Functions that every operator on this matrix applies first, such as a mask.
    values : {"counts", "real"}
        Whether the weights are non-negative strengths, or measurements among which 0 is ordinary.
    observed_counts : mapping of str to numpy.ndarray or StoredArray
        By domain, each node's number of observed cells, which is 0 for an absent node. Empty
        unless cells are missing. Only a dense link has missing cells, which are NaN in its tiles.
    self_loop_count : int or None
        The number of non-zero weights on a network's diagonal. None for a link, or if unknown.
    is_scaled : bool
        Whether the weights are scaled already, so that a fit must use them as they are.
    """

    domains: DomainPair
    shape: tuple[int, int]
    dense: bool
    dtype: str
    n_entries: int
    total: float
    norm: float
    quantiles: list[float]
    digest: str
    row_blocks: Mapping[str, list[RowBlock]] = field(repr=False)
    tile_index: Mapping[str, np.ndarray] = field(repr=False)
    degrees: Mapping[str, Any] = field(repr=False)
    transforms: tuple[Transform, ...] = ()
    values: str = "counts"
    observed_counts: Mapping[str, Any] = field(default_factory=dict, repr=False)
    self_loop_count: int | None = None
    is_scaled: bool = False

    @property
    def has_missing(self) -> bool:
        return bool(self.observed_counts)

    @property
    def has_negative(self) -> bool:
        return self.quantiles[0] < 0

    @property
    def key(self) -> str:
        return f"{self.domains} {self.digest}"

    @property
    def display_name(self) -> str:
        return format_matrix_name(self.domains)

    @property
    def median(self) -> float:
        return self.quantiles[50]

    @property
    def density(self) -> float:
        return self.n_entries / (self.shape[0] * self.shape[1])

    @cached_property
    def max_block_entries(self) -> dict[str, int]:
        """By major domain, the number of stored values in the largest row block."""
        return {
            domain: max(block.n_entries for block in blocks)
            for domain, blocks in self.row_blocks.items()
        }

    @cached_property
    def tile_bytes(self) -> int:
        """The size of all tiles in memory."""
        count = sum(block.n_entries for blocks in self.row_blocks.values() for block in blocks)
        return count * (np.dtype(self.dtype).itemsize + (0 if self.dense else 4))

    def load_into_memory(self) -> TiledMatrix:
        """Return a copy that does not depend on any file."""
        row_blocks: dict[str, list[RowBlock]] = {
            domain: [MemoryRowBlock(list(block.iter_tiles())) for block in blocks]
            for domain, blocks in self.row_blocks.items()
        }
        degrees = {domain: array[:] for domain, array in self.degrees.items()}
        counts = {domain: array[:] for domain, array in self.observed_counts.items()}
        return replace(self, row_blocks=row_blocks, degrees=degrees, observed_counts=counts)


class CovariateColumn(NamedTuple):
    """A column of a design matrix: a standardized covariate, or the indicator of a `level`."""

    name: str
    level: str | None = None


@dataclass(frozen=True, eq=False)
class Store:
    """The matrices of a fit, with the node names and the partition that they share.

    Attributes
    ----------
    names : dict of str to NodeNames
        The node names by domain.
    block_sizes : dict of str to int
        By domain, the number of nodes in each block but the last.
    matrices : dict of (str, str) to TiledMatrix
        The links and networks. The key of a named network is a `NamedPair`.
    notes : list of str
        The decisions of the import, for the user.
    url : str or None
        The location of the arrays; None if they are in memory.
    path : str or None
        The location that the user specified; None for a temporary store.
    scratch : ScratchDirectory or None
        The directory of a temporary store, which this reference keeps from being deleted.
    test_statistics : tuple of (str, str)
        The links whose weights are results of statistical tests.
    covariates : dict of str to numpy.ndarray or StoredArray
        By domain, a finite float32 design matrix of nodes x columns, without an intercept.
    covariate_columns : dict of str to list of CovariateColumn
        By domain, the meaning of these columns.
    """

    names: dict[str, NodeNames]
    block_sizes: dict[str, int]
    matrices: dict[DomainPair, TiledMatrix]
    notes: list[str] = field(default_factory=list)
    url: str | None = None
    path: str | None = None
    scratch: ScratchDirectory | None = field(default=None, repr=False)
    test_statistics: tuple[DomainPair, ...] = ()
    covariates: dict[str, Any] = field(default_factory=dict, repr=False)
    covariate_columns: dict[str, list[CovariateColumn]] = field(default_factory=dict)

    @property
    def links(self) -> dict[DomainPair, TiledMatrix]:
        return {pair: matrix for pair, matrix in self.matrices.items() if pair[0] != pair[1]}

    @property
    def networks(self) -> dict[str, TiledMatrix]:
        """The networks without a name, by domain. Solvers see no others."""
        return {p: matrix for (p, _), matrix in self.matrices.items() if matrix.domains == (p, p)}

    @property
    def named_networks(self) -> dict[str, dict[str, TiledMatrix]]:
        """The named networks, by domain and name. Such a domain has no entry in `networks`."""
        networks: dict[str, dict[str, TiledMatrix]] = {}
        for pair, matrix in self.matrices.items():
            if name := get_network_name(pair):
                networks.setdefault(pair[0], {})[name] = matrix
        return networks

    @property
    def sizes(self) -> dict[str, int]:
        return {domain: len(names) for domain, names in self.names.items()}

    @property
    def resident_bytes(self) -> int:
        """The size of the tiles that are in memory."""
        return 0 if self.url else sum(matrix.tile_bytes for matrix in self.matrices.values())

    def get_blocks(self, domain: str) -> list[slice]:
        """Return the range of nodes of each block of `domain`."""
        return split_range(len(self.names[domain]), self.block_sizes[domain])


def format_matrix_name(domains: DomainPair) -> str:
    """Return the name of a link or network in messages."""
    first, second = domains
    if name := get_network_name(domains):
        return f"the network {name} of {first}"
    return f"the network of {first}" if first == second else f"the link {first}-{second}"
