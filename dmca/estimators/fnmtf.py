"""Communities of a two-mode network, by fast non-negative matrix tri-factorisation."""

from typing import Any, Self

import numpy as np

from dmca._types import DomainPair, Location, MemorySize
from dmca.array.factor import Factor
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext
from dmca.errors import InputError
from dmca.estimators.base import Model
from dmca.estimators.parameters import (
    broadcast_parameter,
    resolve_seed,
    validate_alpha,
    validate_choice,
    validate_cluster_counts,
    validate_init,
    validate_integer,
    validate_real,
    validate_resolution,
)
from dmca.metrics import table_modularity
from dmca.solvers.fnmtf.axes import FNMTFParams
from dmca.solvers.fnmtf.solver import fit_fnmtf

MAX_NEIGHBORS = 256


class FNMTF(Model):
    """Find the communities of one link. Row cluster t and column cluster t are community t.

    The n x m link is factorised as X ≈ F S G', where F and G have a single 1 in each row. Each is
    regularised by a graph: the domain's network if there is one, and else its nearest neighbours.

    Parameters
    ----------
    n_clusters : int, "auto", (rows, columns) or mapping of str to int, default "auto"
        The number of clusters, for both domains or for each. "auto" selects it from the data.
    resolution : float, default 1.0
        With an automatic number of clusters, a larger value gives more clusters.
    alpha : float, "auto", (rows, columns) or mapping of str to float, default "auto"
        The weight of the graphs. "auto" estimates it for a network, and is 0.1 for nearest
        neighbours. At 0, no graph is built. Named networks are weighted as in `MCA`.
    n_neighbors : int, default 10
        The number of nearest neighbours in a domain without a network, at most 256.
    affinity : {"binary", "heat"}, default "binary"
        The edge weights of the nearest-neighbour graph.
    refine : bool, default True
        Whether to increase the modularity by moving nodes and groups of nodes. This needs the
        same number of clusters in both domains.
    published : bool, default False
        Whether to follow the paper, with no degree correction, an unscaled graph term and a
        random initialisation.
    init : (row labels, column labels) or mapping of str to labels, optional
        The initial labels.
    max_iter : int, optional
        The maximum number of sweeps.
    tol : float, optional
        The fraction of nodes that may move in the last sweep of a converged fit.
    random_state : int, numpy.random.Generator or None, default 0
        The seed. It gives the same labels under any memory budget, scheduler and thread count.
    n_jobs : int, optional
        The number of local threads; -1 is all cores, and -2 all but one. The default is dask's
        `num_workers`, or else the CPU limit of the process. A cluster's workers are not limited.
    memory : int or str, optional
        The memory budget of this process, such as "2GB". The default is 70% of what is available.
    scratch : str or path-like, optional
        The directory for arrays that do not fit in memory. A cluster's workers should share it.
        The default is the system's temporary directory.
    checkpoint : str or path-like, optional
        A directory in which a fit saves its progress, and from which it resumes.
    progress : bool, default True
        Whether to show the progress of a fit that takes more than a second.

    Examples
    --------
    >>> import dmca
    >>> dmca.FNMTF().fit(dmca.datasets.bipartite_modules().build()).n_clusters_
    {'row': 5, 'column': 5}
    """

    _method = "fnmtf"

    def __init__(
        self,
        n_clusters: Any = "auto",
        *,
        resolution: float = 1.0,
        alpha: Any = "auto",
        n_neighbors: int = 10,
        affinity: str = "binary",
        refine: bool = True,
        published: bool = False,
        init: Any = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: MemorySize = None,
        scratch: Location | None = None,
        checkpoint: Location | None = None,
        progress: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.resolution = resolution
        self.alpha = alpha
        self.n_neighbors = n_neighbors
        self.affinity = affinity
        self.refine = refine
        self.published = published
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.scratch = scratch
        self.checkpoint = checkpoint
        self.progress = progress

    @classmethod
    def from_paper(cls, n_clusters: Any, **options: Any) -> Self:
        """Return the published algorithm, with α = β = 0.1 unless `alpha` is given.

        Parameters
        ----------
        n_clusters : int, (rows, columns) or mapping of str to int
            The number of clusters, for both domains or for each.
        **options
            Other parameters of `FNMTF`, which take precedence.

        Returns
        -------
        FNMTF
            An unfitted estimator.

        Examples
        --------
        >>> import dmca
        >>> dmca.FNMTF.from_paper(3).refine
        False
        """
        defaults: dict[str, Any] = {"published": True, "refine": False}
        return cls(n_clusters, **(defaults | options))

    @property
    def row_labels_(self) -> np.ndarray:
        """The community of each node of the link's first domain."""
        return self.labels_[self._link[0]]

    @property
    def column_labels_(self) -> np.ndarray:
        """The community of each node of the link's second domain."""
        return self.labels_[self._link[1]]

    @property
    def modularity_(self) -> float:
        """Barber's modularity of the communities, on the link's unscaled weights."""
        return table_modularity(self.solution_.tables[self._link])

    @property
    def _link(self) -> DomainPair:
        return next(iter(self.solution_.alignments))

    def _build_settings(self, context: FitContext) -> Settings:
        store = context.store
        if len(store.links) != 1 or len(store.sizes) != 2:
            raise InputError(
                f"F-NMTF takes one link between two domains, but the data have {len(store.links)} "
                f"among {', '.join(store.sizes)}. Give one link, or use MCA (--method mca)."
            )
        _check_weights(context)
        (link,) = store.links
        specified = validate_cluster_counts(
            _broadcast_to_axes("n_clusters", self.n_clusters, link), store.sizes
        )
        init = self._resolve_init(context, link, specified)
        if not isinstance(init, str):
            specified = {p: init[p].width for p in link}
        # If only one domain has a number of clusters, the other gets the same.
        counts = {p: specified[p] or specified[q] for p, q in (link, link[::-1])}
        alpha = _broadcast_to_axes("alpha", self.alpha, link)
        return Settings(
            n_clusters=validate_cluster_counts(counts, store.sizes),
            **validate_alpha(alpha, store),
            eta={link: None},
            init=init,
            max_iter=validate_integer("max_iter", self.max_iter),
            tol=validate_real("tol", self.tol),
            seed=resolve_seed(self.random_state),
            resolution=validate_resolution(self.resolution),
        )

    def _resolve_init(
        self, context: FitContext, link: DomainPair, counts: dict[str, int | None]
    ) -> str | dict[str, Factor]:
        if self.init is None:
            return "random" if self.published else "spectral"
        specified = _broadcast_to_axes("init", self.init, link)
        if any(np.ndim(labels) != 1 for labels in specified.values()):
            raise InputError(
                "init needs labels for both domains. Give (row labels, column labels)."
            )
        return {p: validate_init(context, p, specified[p], counts[p]) for p in link}

    def _compute_solution(self, context: FitContext, settings: Settings) -> Solution:
        neighbor_count = (
            validate_integer("n_neighbors", self.n_neighbors) or FNMTFParams.n_neighbors
        )
        if neighbor_count > MAX_NEIGHBORS:
            raise InputError(
                f"n_neighbors={neighbor_count} is past the limit. Give at most {MAX_NEIGHBORS}."
            )
        affinity = validate_choice("affinity", self.affinity, ("binary", "heat"))
        options = FNMTFParams(neighbor_count, affinity, self.refine, self.published)
        return fit_fnmtf(context, settings, options)

    def _should_keep_self_loops(self) -> bool:
        return self.published

    def _get_refit_settings(self) -> Settings:
        """Keep an automatic k, with which the solver is faster than with a fixed one."""
        return self.settings_

    def _should_sort_clusters(self, settings: Settings) -> bool:
        """Return False: the solver orders the clusters of both domains together."""
        return False


def _check_weights(context: FitContext) -> None:
    """Refuse what modularity cannot express: negative weights, missing cells and covariates."""
    remedy = "Use MCA (--method mca)"
    if context.store.covariates:
        raise InputError(f"F-NMTF cannot adjust for covariates. {remedy}, or leave them out.")
    for matrix in context.store.matrices.values():
        if matrix.has_negative:
            raise InputError(
                f"F-NMTF takes non-negative weights, and {matrix.display_name} has values down to "
                f"{matrix.quantiles[0]:g}. {remedy}, which takes signed measurements."
            )
        if matrix.has_missing:
            raise InputError(
                f"F-NMTF takes complete matrices, and {matrix.display_name} has missing cells or "
                f"lacks some nodes. {remedy}, or set missing=zero if they mean no edge."
            )


def _broadcast_to_axes(name: str, value: Any, link: DomainPair) -> dict[str, Any]:
    """Return a parameter by domain, from one value, (rows, columns) or a mapping."""
    if isinstance(value, tuple | list):
        if len(value) != 2:
            raise InputError(f"{name} has {len(value)} parts. Give two: (rows, columns).")
        value = dict(zip(link, value, strict=True))
    return broadcast_parameter(name, value, link, "domain")
