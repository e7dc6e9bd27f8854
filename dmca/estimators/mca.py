"""Multi-network cluster alignment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from dmca._types import DomainPair, Location, MemorySize
from dmca.array.factor import Factor
from dmca.clustering.constraints import align_strongest_partners, copy_representative_labels
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext
from dmca.errors import InputError
from dmca.estimators.base import Model, drop_custom_init
from dmca.estimators.parameters import (
    broadcast_parameter,
    resolve_seed,
    validate_alpha,
    validate_candidates,
    validate_choice,
    validate_cluster_counts,
    validate_init,
    validate_integer,
    validate_real,
    validate_representatives,
    validate_resolution,
)
from dmca.solvers.assign.solver import fit_assign
from dmca.solvers.multiplicative.solver import fit_multiplicative
from dmca.storage.matrix import Store


class MCA(Model):
    """Cluster every domain at once, and align the clusters across each link.

    Each link is factorised as W_pq ≈ H_p S_pq H_q', where H_p ≥ 0 is n_p x k_p and smooth on the
    network of the domain p, and S_pq is k_p x k_q and sparse.

    Parameters
    ----------
    n_clusters : int, "auto" or mapping of str to either, default "auto"
        The number of clusters, for all domains or by domain. "auto" selects it from the data.
        A domain with fewer nodes gets one cluster for each node, with a `DataWarning`.
    resolution : float, default 1.0
        With an automatic number of clusters, a larger value gives more clusters.
    solver : {"assign", "multiplicative"}, default "assign"
        The first searches labels directly, and the second applies the paper's update rules.
    alpha : float, "auto" or mapping of str to float, default "auto"
        The weight of the networks, for all domains or by domain. For a domain with named networks,
        a number weights their sum, and a mapping by name weights each.
    eta : float, "auto" or mapping of (str, str) to float, default "auto"
        The penalty that makes S sparse, for all links or by link.
    scaling : {"auto", "none"}, default "auto"
        Whether to normalise each matrix and take the logarithm of large weights.
    normalize_rows : bool, default False
        For the multiplicative solver: whether to scale each row of H to the sum 1 after each
        update, as the program of the paper's authors does.
    init : {"spectral", "random"}, fitted model or mapping of str to array, default "spectral"
        The initialisation. A mapping holds n labels or an n x k factor for each domain. With a
        model or a mapping, the clusters keep its numbering.
    representatives : mapping of str to array of int, optional
        By domain, for each node the index of the node whose label and confidence it takes after
        the fit. Duplicate nodes can then be left without edges and fitted once.
    always_aligned : str, optional
        A domain whose every cluster is aligned with its strongest partner in each link, even if
        `eta` would remove that entry of S.
    n_init : int, optional
        The number of restarts. The default depends on the solver and the size of the data.
    max_iter : int, optional
        The maximum number of iterations. The default depends on the solver.
    tol : float, optional
        The change in an iteration at which the fit has converged. The default depends on the
        solver.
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
    >>> dmca.MCA(n_clusters=4).fit(dmca.datasets.planted().build()).n_clusters_
    {'row': 4, 'column': 4}
    """

    _method = "mca"

    def __init__(
        self,
        n_clusters: int | str | Mapping[str, int | str] = "auto",
        *,
        resolution: float = 1.0,
        solver: str = "assign",
        alpha: float | str | Mapping[str, Any] | None = "auto",
        eta: float | str | Mapping[DomainPair, float] | None = "auto",
        scaling: str = "auto",
        normalize_rows: bool = False,
        init: Any = "spectral",
        representatives: Mapping[str, Any] | None = None,
        always_aligned: str | None = None,
        n_init: int | None = None,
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
        self.solver = solver
        self.alpha = alpha
        self.eta = eta
        self.scaling = scaling
        self.normalize_rows = normalize_rows
        self.init = init
        self.representatives = representatives
        self.always_aligned = always_aligned
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.scratch = scratch
        self.checkpoint = checkpoint
        self.progress = progress

    @classmethod
    def from_paper(cls, n_clusters: int | str | Mapping[str, int | str], **options: Any) -> Self:
        """Return the published algorithm: multiplicative updates, raw weights and random `init`.

        Parameters
        ----------
        n_clusters : int, "auto" or mapping of str to either
            The number of clusters, for all domains or by domain.
        **options
            Other parameters of `MCA`, which take precedence.

        Returns
        -------
        MCA
            An unfitted estimator.

        Examples
        --------
        >>> import dmca
        >>> dmca.MCA.from_paper(3, eta=0.1).solver
        'multiplicative'
        """
        defaults: dict[str, Any] = {"solver": "multiplicative", "scaling": "none", "init": "random"}
        return cls(n_clusters, **(defaults | options))

    def cross_validate(
        self,
        data: Any,
        alpha: Sequence[Any] = ("auto", 0.0, 0.3, 1.0, 3.0),
        eta: Sequence[Any] = ("auto", 0.0),
        n_folds: int = 5,
    ) -> pd.DataFrame:
        """Score every pair of an `alpha` and an `eta` on held-out cells of the links.

        The estimator itself is not modified.

        Parameters
        ----------
        data : MultiNetwork, path of a store, MuData, graph or matrix
            As for `fit`.
        alpha : sequence, default ("auto", 0.0, 0.3, 1.0, 3.0)
            Candidates, in any form that the parameter takes. Without a network, only the first
            is used.
        eta : sequence, default ("auto", 0.0)
            Candidates, in any form that the parameter takes.
        n_folds : int, default 5
            The number of folds.

        Returns
        -------
        pandas.DataFrame
            `alpha`, `eta`, `score` and `error`, in descending order of `score`. That is the gain in
            held-out log-likelihood over the degrees alone, per unit of weight, and `error` is its
            standard error over the folds.

        Raises
        ------
        InputError
            If a candidate is invalid, or `n_folds` is less than 2.

        Examples
        --------
        >>> import dmca
        >>> data = dmca.datasets.planted((60, 40), 2).build()
        >>> list(dmca.MCA(2).cross_validate(data, eta=[0.0, 1.0], n_folds=2))
        ['alpha', 'eta', 'score', 'error']
        """
        from dmca.analysis.cross_validation import cross_validate

        n_folds = validate_integer("n_folds", n_folds, minimum=2) or 5
        alphas, etas = validate_candidates("alpha", alpha), validate_candidates("eta", eta)
        with self._open_context(data) as context:
            alphas = alphas if context.store.matrices != context.store.links else alphas[:1]
            grid = [{"alpha": a, "eta": e} for a in alphas for e in etas]
            settings = drop_custom_init(self._build_settings(context))
            penalties = [_validate_penalties(context.store, **point) for point in grid]
            if None in settings.n_clusters.values():
                settings = _copy_cluster_counts(settings, self._solve_data(context, settings))
            candidates = [replace(settings, **penalty) for penalty in penalties]
            scores = cross_validate(context, self._solve_data, candidates, n_folds, settings.seed)
        errors = scores.std(axis=1, ddof=1) / n_folds**0.5
        table = pd.DataFrame(grid).assign(score=scores.mean(axis=1), error=errors)
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def _build_settings(self, context: FitContext) -> Settings:
        sizes = context.sizes
        validate_choice("solver", self.solver, ("assign", "multiplicative"))
        _validate_normalize_rows(self.normalize_rows, self.solver)
        validate_representatives(self.representatives, sizes)
        if self.always_aligned is not None:
            validate_choice("always_aligned", self.always_aligned, list(sizes))
        requested = validate_cluster_counts(self.n_clusters, sizes)
        counts = {p: k and min(k, sizes[p]) for p, k in requested.items()}
        init = self._resolve_init(context, counts)
        if not isinstance(init, str):
            counts = validate_cluster_counts({p: init[p].width for p in counts}, sizes)
        return Settings(
            n_clusters=counts,
            **_validate_penalties(context.store, self.alpha, self.eta),
            scaling=validate_choice("scaling", self.scaling, ("auto", "none")),
            init=init,
            n_init=validate_integer("n_init", self.n_init),
            max_iter=validate_integer("max_iter", self.max_iter),
            tol=validate_real("tol", self.tol),
            seed=resolve_seed(self.random_state),
            resolution=validate_resolution(self.resolution),
        )

    def _resolve_init(
        self, context: FitContext, counts: dict[str, int | None]
    ) -> str | dict[str, Factor]:
        init = self.init
        if isinstance(init, Model):
            if init._fit_result is None:
                raise InputError(f"init={init!r} is not fitted. Call its fit method first.")
            factors = init.solution_.memberships or init.solution_.labels
            init = {domain: factor.array for domain, factor in factors.items()}
        if not isinstance(init, Mapping):
            return validate_choice("init", init, ("spectral", "random"))
        arrays = broadcast_parameter("init", init, list(counts), "domain")
        if missing := [domain for domain, array in arrays.items() if array is None]:
            raise InputError(f"init has no entry for {missing[0]!r}. Give one for every domain.")
        return {p: validate_init(context, p, arrays[p], k) for p, k in counts.items()}

    def _compute_solution(self, context: FitContext, settings: Settings) -> Solution:
        solution = self._run_solver(context, settings)
        warnings = [
            f"n_clusters={k} exceeds the {n} nodes of {p!r}, so that domain has {n} clusters."
            for p, k in validate_cluster_counts(self.n_clusters, context.sizes).items()
            if k and k > (n := context.sizes[p])
        ]
        solution = replace(solution, warnings=warnings + solution.warnings)
        if self.always_aligned is not None:
            solution = align_strongest_partners(context, solution, self.always_aligned)
        return copy_representative_labels(context, solution, self._get_representatives(context))

    def _should_keep_self_loops(self) -> bool:
        return self.solver == "multiplicative" and self.scaling == "none"

    def _get_representatives(self, context: FitContext) -> dict[str, np.ndarray]:
        return validate_representatives(self.representatives, context.sizes)

    def _run_solver(self, context: FitContext, settings: Settings) -> Solution:
        if self.solver == "assign":
            return fit_assign(context, settings)
        if None not in settings.n_clusters.values():
            return fit_multiplicative(context, settings, self.normalize_rows)
        # The multiplicative solver cannot select k, so a default fit of the other solver does.
        alpha, eta = dict.fromkeys(settings.alpha), dict.fromkeys(settings.eta)
        defaults = Settings(
            settings.n_clusters, alpha, eta, seed=settings.seed, resolution=settings.resolution
        )
        selection = context.run_stage("choose k", fit_assign, context, defaults)
        settings = _copy_cluster_counts(settings, selection)
        solution = fit_multiplicative(context, settings, self.normalize_rows)
        evidence = {"n_clusters": selection.chosen.get("n_clusters")}
        return replace(solution, chosen=solution.chosen | evidence)


def _validate_normalize_rows(value: Any, solver: str) -> None:
    if value not in (False, True):
        raise InputError(f"normalize_rows={value!r} is invalid. Give True or False.")
    if value and solver != "multiplicative":
        raise InputError('normalize_rows=True needs solver="multiplicative" or MCA.from_paper.')


def _validate_penalties(store: Store, alpha: Any, eta: Any) -> dict[str, Any]:
    """Return the fields `alpha`, `network_alpha` and `eta` of the settings."""
    if not isinstance(alpha, Mapping):
        validate_real("alpha", alpha)  # also if there is no network
    alphas = broadcast_parameter("alpha", alpha, list(store.sizes), "domain")
    etas = broadcast_parameter("eta", eta, list(store.links), "link")
    return {
        **validate_alpha({p: alphas[p] for p in store.networks | store.named_networks}, store),
        "eta": {link: validate_real("eta", value) for link, value in etas.items()},
    }


def _copy_cluster_counts(settings: Settings, solution: Solution) -> Settings:
    return replace(settings, n_clusters={p: labels.width for p, labels in solution.labels.items()})
