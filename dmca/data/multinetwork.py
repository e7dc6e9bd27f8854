"""The input of a fit: domains, the links between them and the networks within them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmca._types import DomainPair, Location, MemorySize
from dmca.resources.filesystem import resolve_location
from dmca.resources.progress import ProgressDisplay
from dmca.storage.container import is_container
from dmca.storage.matrix import Store
from dmca.storage.names import NamesByDomain
from dmca.storage.zarr_format import open_store, save_store


class MultiNetwork:
    """Links between kinds of nodes, and networks within them.

    Parameters
    ----------
    links : dict of (str, str) to matrix, MuData or graph, optional
        A matrix is a scipy sparse, numpy, dask, zarr or xarray array, a DataFrame, an AnnData, a
        networkx or igraph graph, the path or URL of a file, or a `dmca.File`. Its rows are the
        first domain. Repeated entries add up. A MuData or a graph, or its file, may replace the
        dict, and then defines the domains as it does for `fit`.
    networks : dict of str to matrix or dict, optional
        By domain, a square matrix, or a dict of several by name, each of which gets its own weight
        in a fit. Of an edge's two directions, the stronger counts; weights of opposite signs
        add up.
    names : dict of str to sequence, optional
        The node names of matrices that have none. Matrices with names are aligned by name.
    covariates : dict of str to table, optional
        By domain, batches and other covariates that its clusters should not follow: a DataFrame
        or file that names the nodes, or an array with a row for each node in the order of `names`.
    store : path or URL, optional
        Where to write the data. By default they stay in memory, or in `scratch` if they are large.
    overwrite : bool, default=False
        Whether to replace an existing store.
    memory : int or str, optional
        The memory budget of the import, in bytes or as a size such as "2GB".
    scratch : path, optional
        The directory for temporary files.
    progress : bool, default=True
        Whether to show the progress of an import that takes more than a second.

    Raises
    ------
    InputError
        If an input cannot be read, is ambiguous, or has an infinite weight.
    BudgetError
        If `memory` or the free disk space is too small.

    Examples
    --------
    >>> import numpy as np
    >>> from dmca import MultiNetwork
    >>> data = MultiNetwork({("paper", "word"): np.eye(2)}, names={"paper": ["a", "b"]})
    >>> data.names["paper"].tolist()
    ['a', 'b']
    """

    store: Store

    def __init__(
        self,
        links: Mapping[DomainPair, Any] | Any = None,
        networks: Mapping[str, Any] | None = None,
        names: Mapping[str, Any] | None = None,
        *,
        covariates: Mapping[str, Any] | None = None,
        store: Location | None = None,
        overwrite: bool = False,
        memory: MemorySize = None,
        scratch: Location | None = None,
        progress: bool = True,
    ) -> None:
        from dmca.data.ingest import import_store  # opening a store needs no reader

        with ProgressDisplay("import", progress):
            self.store = import_store(
                links,
                networks,
                names,
                covariates=covariates,
                target=store,
                overwrite=overwrite,
                memory=memory,
                scratch=scratch,
            )

    @classmethod
    def from_store(cls, store: Store) -> MultiNetwork:
        """Wrap a store that is already built or open.

        Parameters
        ----------
        store : Store
            The tiled matrices and the node names.

        Returns
        -------
        MultiNetwork
            The data, which share `store`.

        Examples
        --------
        >>> data = MultiNetwork({("paper", "word"): np.eye(2)})
        >>> MultiNetwork.from_store(data.store).sizes
        {'paper': 2, 'word': 2}
        """
        data = cls.__new__(cls)
        data.store = store
        return data

    @classmethod
    def open(cls, location: Location) -> MultiNetwork:
        """Open a store, whose entries are read on demand.

        Parameters
        ----------
        location : path or URL
            A local path or an fsspec URL.

        Returns
        -------
        MultiNetwork
            The data, backed by the store.

        Raises
        ------
        InputError
            If there is no store at `location`, or it has a later format.
        DamageError
            If the store is incomplete or corrupt.

        Examples
        --------
        >>> import numpy as np
        >>> from dmca import MultiNetwork
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     _ = MultiNetwork({("paper", "word"): np.eye(2)}, store=f"{directory}/data.zarr")
        ...     MultiNetwork.open(f"{directory}/data.zarr").sizes
        {'paper': 2, 'word': 2}
        """
        return cls.from_store(open_store(location))

    def save(self, location: Location, overwrite: bool = False) -> None:
        """Write the data as a store.

        Parameters
        ----------
        location : path or URL
            A local path or an fsspec URL.
        overwrite : bool, default=False
            Whether to replace an existing store.

        Raises
        ------
        InputError
            If `location` holds other files, or holds a store and `overwrite` is false.
        BudgetError
            If the disk has too little free space.

        Examples
        --------
        >>> import numpy as np
        >>> from dmca import MultiNetwork
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     MultiNetwork({("paper", "word"): np.eye(2)}).save(f"{directory}/data.zarr")
        """
        save_store(self.store, location, overwrite)
        if self.store.path == resolve_location(location):  # the open arrays have been replaced
            self.store = open_store(location)

    @property
    def names(self) -> Mapping[str, np.ndarray]:
        """Each domain's node names, in the order that labels follow."""
        return NamesByDomain(self.store.names)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of nodes in each domain."""
        return self.store.sizes

    @property
    def notes(self) -> list[str]:
        """How each input was read, including every option that was inferred."""
        return self.store.notes

    def __repr__(self) -> str:
        lines = [f"MultiNetwork at {self.store.path}" if self.store.path else "MultiNetwork"]
        lines += [f"  {domain}: {size:,} nodes" for domain, size in self.sizes.items()]
        lines += [
            f"  {matrix.display_name.removeprefix('the ')}: {matrix.n_entries:,} entries, "
            f"{100 * matrix.density:.3g}% full"
            + (", real values" if matrix.values == "real" else "")
            + (", missing cells" if matrix.has_missing else "")
            for matrix in self.store.matrices.values()
        ]
        lines += [
            f"  covariates of {domain}: {', '.join(dict.fromkeys(each.name for each in columns))}"
            for domain, columns in self.store.covariate_columns.items()
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from dmca.data.notebook import render_store_summary

        return render_store_summary(self.store)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle a saved store as its path, and a temporary one, which may be deleted, by value."""
        if self.store.path:
            return {"path": self.store.path}
        return {"store": _load_into_memory(self.store) if self.store.url else self.store}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.store = open_store(state["path"]) if "path" in state else state["store"]


def _load_into_memory(store: Store) -> Store:
    names = {domain: names.load_into_memory() for domain, names in store.names.items()}
    matrices = {pair: matrix.load_into_memory() for pair, matrix in store.matrices.items()}
    covariates = {domain: design[:] for domain, design in store.covariates.items()}
    return replace(
        store, names=names, matrices=matrices, covariates=covariates, url=None, scratch=None
    )


def convert_to_multinetwork(
    data: Any, memory: MemorySize = None, scratch: Location | None = None, progress: bool = False
) -> MultiNetwork:
    """Convert the argument of `fit`.

    `data` is a MultiNetwork, the path of a store, a MuData, a graph, or one matrix, whose domains
    are then "row" and "column".
    """
    if isinstance(data, MultiNetwork):
        return data
    if isinstance(data, str | os.PathLike) and is_container(data):
        return MultiNetwork.open(data)
    from dmca.io.containers import split_container

    inputs = split_container(data) or ({("row", "column"): data}, {}, {})
    return MultiNetwork(*inputs, memory=memory, scratch=scratch, progress=progress)
