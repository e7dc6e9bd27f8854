"""Tiled matrices as linear operators that multiply factors lazily."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from dmca._types import DomainPair
from dmca.array.factor import Factor
from dmca.storage.matrix import EntryIndexGetter, Tile, TiledMatrix, Transform

# The storage types are part of this interface, so that solvers need not import `storage`.
__all__ = [
    "EntryIndexGetter",
    "MatrixOperator",
    "Product",
    "Tile",
    "TileOperand",
    "TiledMatrix",
    "Transform",
]


@dataclass(frozen=True)
class MatrixOperator:
    """A link or network W, with entry-wise `transforms` that are applied as its tiles are read.

    dask's own `@` fails on sparse chunks, so products are tasks that read their own tiles.
    """

    matrix: TiledMatrix
    transforms: tuple[Transform, ...] = ()
    dtype: str = "float32"
    is_cached: bool = True  # false for tiles that only one pass reads

    @property
    def domains(self) -> DomainPair:
        return self.matrix.domains

    @property
    def has_missing(self) -> bool:
        """Whether the stored tiles hold NaN, which `transforms` may replace."""
        return self.matrix.has_missing

    @property
    def key(self) -> Hashable:
        return self.matrix.key, self.dtype, self.matrix.transforms + self.transforms

    def with_transforms(self, *transforms: Transform) -> MatrixOperator:
        return replace(self, transforms=self.transforms + transforms)

    def get_other_domain(self, domain: str) -> str:
        return self.domains[1 - self.domains.index(domain)]

    def has_row_blocks(self, domain: str) -> bool:
        """Return whether W is stored in row blocks of `domain`; a link's small side has none."""
        return domain in self.matrix.row_blocks

    def get_stored_orientation(self) -> DomainPair:
        """Return a domain along which W is stored in row blocks, and then the other domain."""
        p, q = self.domains
        return (p, q) if self.has_row_blocks(p) else (q, p)

    def select_tiles(self, *column_factors: Factor) -> TileOperand:
        """Return an operand that gives a block function the entries of its rows of W."""
        return TileOperand(self, column_factors)

    def __matmul__(self, factor: Factor) -> Product:
        return Product(self, factor)


@dataclass(frozen=True)
class Product:
    """The lazy product W H or W' H, according to the domain of the factor H.

    As an operand of `map_blocks` it is fused into the tasks of that pass, so that its rows are
    never stored. `multiply` evaluates it on its own.
    """

    operator: MatrixOperator
    factor: Factor


@dataclass(frozen=True)
class TileOperand:
    """The tiles of each block, each with the matching rows of factors of the other domain."""

    operator: MatrixOperator
    column_factors: tuple[Factor, ...]
