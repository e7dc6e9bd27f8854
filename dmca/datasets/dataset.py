"""The result of every generator."""

from __future__ import annotations  # so that inspect.signature needs no further imports

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dmca._types import DomainPair, Location, MemorySize
from dmca.storage.names import NodeNames
from dmca.storage.sources import ArraySource, RowBlockSource

if TYPE_CHECKING:
    from dmca.data.multinetwork import MultiNetwork

type ClusterPairs = list[tuple[int, int]]


@dataclass(repr=False, eq=False)
class Dataset:
    """Generated links and networks with their ground truth.

    Entries are drawn only when `links`, `networks` or `build` needs them.

    Attributes
    ----------
    labels : dict of str to numpy.ndarray
        By domain, the true cluster of each node.
    associations : dict of (str, str) to list of (int, int)
        By link, the pairs of clusters that are associated.
    names : dict of str to list of str
        The node names by domain. The nodes of other domains are named by their indices.

    Examples
    --------
    >>> import dmca
    >>> dmca.datasets.toy()
    Dataset(sizes={'snp': 17, 'gene': 20}, n_clusters={'snp': 3, 'gene': 4})
    """

    labels: dict[str, np.ndarray]
    associations: dict[DomainPair, ClusterPairs]
    link_sources: dict[DomainPair, ArraySource | RowBlockSource]
    network_sources: dict[str, ArraySource | RowBlockSource] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)

    def __repr__(self) -> str:
        sizes = {domain: len(labels) for domain, labels in self.labels.items()}
        return f"Dataset(sizes={sizes}, n_clusters={self.n_clusters})"

    @property
    def n_clusters(self) -> dict[str, int]:
        """The true number of clusters in each domain."""
        return {domain: int(labels.max()) + 1 for domain, labels in self.labels.items()}

    @cached_property
    def links(self) -> dict[DomainPair, Any]:
        """Each link as a scipy CSR array or, if dense, a dask array."""
        return {link: _read_matrix(source) for link, source in self.link_sources.items()}

    @cached_property
    def networks(self) -> dict[str, sparse.csr_array]:
        """Each network as a symmetric scipy CSR array."""
        directed = {domain: _read_matrix(source) for domain, source in self.network_sources.items()}
        return {domain: edges.maximum(edges.T) for domain, edges in directed.items()}

    def build(
        self,
        path: Location | None = None,
        *,
        overwrite: bool = False,
        memory: MemorySize = None,
        scratch: Location | None = None,
    ) -> MultiNetwork:
        """Draw the entries, and return them as the input of a fit.

        Parameters
        ----------
        path : str or path-like, optional
            The path or URL of a store, to which the entries are streamed block by block.
        overwrite : bool, default=False
            Whether a store at `path` may be replaced.
        memory : int or str, optional
            The memory budget, in bytes or as text such as "2GB".
        scratch : str or path-like, optional
            The parent directory of temporary files.

        Returns
        -------
        MultiNetwork
            The links and networks, with nodes in the order of `labels`.

        Raises
        ------
        InputError
            If `path` cannot be written, or holds a store and `overwrite` is false.
        BudgetError
            If the memory budget or the free disk space is insufficient.

        Examples
        --------
        >>> import dmca
        >>> dmca.datasets.toy().build().sizes
        {'snp': 17, 'gene': 20}
        """
        from dmca.data.multinetwork import MultiNetwork
        from dmca.storage.build import build_store

        names = {domain: NodeNames.from_count(len(each)) for domain, each in self.labels.items()}
        names |= {domain: NodeNames.from_array(list(each)) for domain, each in self.names.items()}
        store = build_store(
            names,
            self.link_sources,
            self.network_sources,
            target=path,
            overwrite=overwrite,
            memory=memory,
            scratch=scratch,
        )
        return MultiNetwork.from_store(store)


def _read_matrix(source: ArraySource | RowBlockSource) -> Any:
    return source.array if isinstance(source, ArraySource) else source.read_rows(0, source.shape[0])
