"""Type aliases, units and range arithmetic that every layer uses."""

import os
from typing import Any, Self

DomainPair = tuple[str, str]  # the domains of a link, or the same domain twice for a network
Location = str | os.PathLike[str]  # a local path or an fsspec URL
MemorySize = int | float | str | None  # bytes, text such as "2GB", or None for the default

MB = 10**6


class NamedPair(tuple[str, str]):
    """The key of one of several matrices with the same domains. It equals no plain pair."""

    name: str

    def __new__(cls, domains: DomainPair, name: str) -> Self:
        pair = super().__new__(cls, domains)
        pair.name = name
        return pair

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedPair, (tuple(self), self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedPair) and (*self, self.name) == (*other, other.name)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((*self, self.name))

    def __repr__(self) -> str:
        return repr((*self, self.name))


def get_network_name(pair: DomainPair) -> str | None:
    return pair.name if isinstance(pair, NamedPair) else None


def split_range(length: int, size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of `size`; the last may be shorter."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
