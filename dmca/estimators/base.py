"""The base class of MCA and FNMTF: fitting, and the methods that compute on data."""

import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, estimator_html_repr

from dmca._types import Location
from dmca.analysis.details.builder import add_details
from dmca.analysis.network_weights import solve_with_networks
from dmca.analysis.self_loops import remove_self_loops
from dmca.clustering.labels import sort_clusters
from dmca.clustering.types import Settings, Solution
from dmca.data.multinetwork import convert_to_multinetwork
from dmca.driver.context import FitContext
from dmca.driver.planning import require_resources, require_test_resources
from dmca.errors import DataWarning, InputError
from dmca.estimators.checkpointing import RECORD_TYPES
from dmca.estimators.parameters import hash_value, validate_integer, validate_level
from dmca.estimators.persistence import SavedModel, describe_settings, write_model
from dmca.estimators.predicting import PredictingModel
from dmca.estimators.result import FitResult, detach_names, detach_solution
from dmca.estimators.summary import format_model_html
from dmca.estimators.tables import Contributions, build_contribution_tables
from dmca.resources.filesystem import resolve_location
from dmca.resources.scheduler import limit_threads
from dmca.storage.matrix import Store

# These parameters control where and how a fit runs. They have no effect on its result.
RESOURCE_PARAMETERS = ("n_jobs", "memory", "scratch", "checkpoint", "progress")


class Model(PredictingModel):
    """An estimator. Subclasses validate their parameters and select a solver."""

    _method: ClassVar[str]  # identifies the estimator in saved models and checkpoints
    checkpoint: Location | None
    progress: bool

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name.

        Parameters
        ----------
        deep : bool, default True
            Ignored: a fitted model in `init` is data, and its parameters are not this model's.

        Returns
        -------
        dict
            The arguments of the constructor.

        Examples
        --------
        >>> import dmca
        >>> dmca.MCA(4).get_params()["n_clusters"]
        4
        """
        return super().get_params(deep=False)

    def __sklearn_clone__(self) -> Self:
        """Share `init`: scikit-learn would drop a model's fit and copy arrays of any size."""
        parameters = self.get_params()
        init = parameters.pop("init")
        copies = {
            name: clone(dict(value) if isinstance(value, Mapping) else value, safe=False)
            for name, value in parameters.items()
        }
        return type(self)(init=init, **copies)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.positive_only = True, self._method == "fnmtf"
        return tags

    def fit(self, data: Any, y: None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        data : MultiNetwork, path of a store, MuData, graph or matrix
            A MuData has one link for each modality. A graph is a network of the domain "node". A
            bipartite graph or a matrix is a link between the domains "row" and "column".
        y : None
            Ignored.

        Returns
        -------
        MCA or FNMTF
            This estimator.

        Raises
        ------
        InputError
            If the data or a parameter is invalid, or `checkpoint` belongs to another fit.
        BudgetError
            If `memory` or the scratch disk is too small.

        Examples
        --------
        >>> import dmca
        >>> dmca.MCA(2).fit(dmca.datasets.planted((60, 40), 2).build()).labels_["row"].shape
        (60,)
        """
        start_time = time.perf_counter()
        with self._open_context(data) as context:
            settings = self._build_settings(context)
            require_resources(context, settings.n_clusters)
            self._resume_checkpoint(context, "fit", settings)
            solution = context.run_stage("fit", self._compute_final_solution, context, settings)
            solution, cluster_sizes = detach_solution(context, solution, self.scratch)
            store = context.input_store
            names = {p: detach_names(source, self.scratch) for p, source in store.names.items()}
        usage = {"passes": context.executor.pass_count, "seconds": time.perf_counter() - start_time}
        self._fit_result = FitResult(
            solution, drop_custom_init(settings), names, cluster_sizes, usage, hash_data(store)
        )
        for message in solution.warnings:
            warnings.warn(message, DataWarning, stacklevel=2)
        if self.stop_reason_ == "max_iter":
            message = f"The fit did not converge in {self.n_iter_} iterations. Increase max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, data: Any, y: None = None) -> dict[str, np.ndarray]:
        """Fit the model, and return `labels_`.

        Parameters
        ----------
        data : MultiNetwork, path of a store, MuData, graph or matrix
            As for `fit`.
        y : None
            Ignored.

        Returns
        -------
        dict of str to numpy.ndarray
            By domain, the cluster of each node, or -1 for none.

        Examples
        --------
        >>> import dmca
        >>> list(dmca.MCA(2).fit_predict(dmca.datasets.planted((60, 40), 2).build()))
        ['row', 'column']
        """
        return self.fit(data).labels_

    def test_associations(self, data: Any, level: float = 0.05) -> pd.DataFrame:
        """Test the associations, and keep their q-values and `stability_` in the model.

        The null hypothesis is that two clusters share no more weight than their nodes' degrees
        explain, or that their block is no denser than the link. It is tested on cells that are
        held out of refits, at the cost of five fits on small data and of one on large data.

        Repeated rows and columns count once, and a network that depends on a link's cells is left
        out of the refits. A link of test statistics gets NaN for `q_value`, with a `DataWarning`.

        Parameters
        ----------
        data : MultiNetwork, path of a store, MuData, graph or matrix
            The data to which the model was fitted.
        level : float, default 0.05
            The false discovery rate among the associations that are marked `significant`.

        Returns
        -------
        pandas.DataFrame
            The table of `associations`, with the columns `q_value` and `significant`.

        Raises
        ------
        InputError
            If `data` differs from the fitted data, or `level` is not between 0 and 1.

        Examples
        --------
        >>> import dmca
        >>> data = dmca.datasets.planted((60, 40), 2).build()
        >>> dmca.MCA(2).fit(data).test_associations(data)["significant"].tolist()
        [True, True]
        """
        from dmca.analysis.significance import compute_significance

        level = validate_level(level)
        with self._open_context(data, is_fitted_data=True) as context:
            settings = replace(self._get_refit_settings(), needs_details=False)
            require_test_resources(context, max(self.n_clusters_.values()))
            self._resume_checkpoint(context, "test", settings)
            import_factor = context.executor.import_factor
            labels = {p: import_factor(factor) for p, factor in self.solution_.labels.items()}
            result = compute_significance(
                context,
                labels,
                self.solution_.directions,
                lambda fold_context: self._solve_data(fold_context, settings).labels,
                settings.seed,
            )
        self.record_test(result.q_values, level, result.method)
        self.tests_["stability"] = result.stability
        return self.associations()

    def contributions(self, data: Any, top: int = 10) -> Contributions:
        """Find the nodes and edges that contribute most to each association.

        Parameters
        ----------
        data : MultiNetwork, path of a store, MuData, graph or matrix
            The data to which the model was fitted.
        top : int, default 10
            The maximum number of edges, and of nodes of each domain, for one association.

        Returns
        -------
        Contributions
            The DataFrames `nodes` and `edges`. `weight` is the weight in the association's block,
            on the scale of the fit, and `excess` is that minus its expectation from the degrees.

        Raises
        ------
        InputError
            If `data` differs from the fitted data, or `top` is not a positive integer.

        Examples
        --------
        >>> import dmca
        >>> data = dmca.datasets.planted((60, 40), 2).build()
        >>> len(dmca.MCA(2).fit(data).contributions(data, top=3).edges)
        6
        """
        top = validate_integer("top", top) or 10
        with self._open_context(data, is_fitted_data=True) as context:
            import_factor = context.executor.import_factor
            labels = {p: import_factor(factor) for p, factor in self.solution_.labels.items()}
            solution = replace(self.solution_, labels=labels)
            return build_contribution_tables(context, solution, self.associations(), top)

    def save(self, location: Location, overwrite: bool = False) -> None:
        """Write the model in zarr, for `dmca.load`.

        The parameters `n_jobs`, `memory`, `scratch`, `checkpoint` and `progress` are not saved,
        nor are `representatives` and an `init` that holds labels, factors or a model.
        `random_state` is saved as the fit's seed.

        Parameters
        ----------
        location : str or path-like
            A local path or an fsspec URL.
        overwrite : bool, default False
            Whether to replace a model at `location`.

        Raises
        ------
        InputError
            If `location` holds something else, or a model and `overwrite` is false.

        Examples
        --------
        >>> import dmca
        >>> model = dmca.MCA(2).fit(dmca.datasets.planted((60, 40), 2).build())
        >>> model.save("model.zarr", overwrite=True)
        """
        parameters = describe_parameters(self)
        if not isinstance(parameters["random_state"], int):
            parameters["random_state"] = self.settings_.seed
        with limit_threads(self.n_jobs):
            write_model(location, SavedModel(self._method, parameters, self._result), overwrite)

    def _repr_html_(self) -> str:
        return format_model_html(self) if self._fit_result else estimator_html_repr(self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _build_settings(self, context: FitContext) -> Settings:
        """Return the parameters, validated against `context.store`."""
        raise NotImplementedError

    def _compute_solution(self, context: FitContext, settings: Settings) -> Solution:
        raise NotImplementedError

    def _solve_data(self, context: FitContext, settings: Settings) -> Solution:
        """Return `_compute_solution` of data that may have named networks."""
        return solve_with_networks(context, settings, self._compute_solution)

    def _should_keep_self_loops(self) -> bool:
        """Return whether this is a published algorithm, which takes the networks as they are."""
        raise NotImplementedError

    def _should_sort_clusters(self, settings: Settings) -> bool:
        """Return whether clusters get the canonical order; a custom `init` keeps its own."""
        return isinstance(settings.init, str)

    def _get_refit_settings(self) -> Settings:
        """Return the settings of a fit to a training fold, which does not select k again.

        Label propagation does, since it is fast only if it may find any number of communities.
        """
        if self.chosen_.get("sampled"):
            return self.settings_
        return replace(self.settings_, n_clusters=dict(self.n_clusters_))

    def _get_representatives(self, context: FitContext) -> dict[str, np.ndarray]:
        """Return, by domain, the node whose label each node has taken."""
        return {}

    def _compute_final_solution(self, context: FitContext, settings: Settings) -> Solution:
        solution = self._solve_data(context, settings)
        if self._should_sort_clusters(settings):
            solution = sort_clusters(context, solution)
        arguments = context, solution, self._get_representatives(context), settings.seed
        return context.run_stage("probabilities", add_details, *arguments)

    def _open_fitted_store(self, data: Any) -> Store:
        """Return the store of `data`, which must equal the data of the fit."""
        expected = self._result.data_fingerprint
        store = convert_to_multinetwork(data, self.memory, self.scratch, self.progress).store
        if hash_data(store) != expected:  # a model of format 1 has read every matrix as counts
            matrices = {key: replace(each, values="counts") for key, each in store.matrices.items()}
            store = replace(store, matrices=matrices)
        if hash_data(store) != expected:
            raise InputError(
                "These are not the data to which the model was fitted. Give the same matrices "
                "and covariates, or fit again."
            )
        return store

    @contextmanager
    def _open_context(self, data: Any, is_fitted_data: bool = False) -> Iterator[FitContext]:
        """Import `data` and open a context on it, within the limits of the resource parameters."""
        with limit_threads(self.n_jobs):
            if is_fitted_data:
                store = self._open_fitted_store(data)
            else:
                store = convert_to_multinetwork(
                    data, self.memory, self.scratch, self.progress
                ).store
            with FitContext(store, self.memory, self.scratch, progress=self.progress) as context:
                if not self._should_keep_self_loops():
                    context.store = remove_self_loops(context)
                yield context

    def _resume_checkpoint(self, context: FitContext, name: str, settings: Settings) -> None:
        """Attach the checkpoint `name` under the parameter `checkpoint`, if that is set."""
        if self.checkpoint is None:
            return
        parameters = self.get_params() | describe_settings(settings) | {"method": self._method}
        identity = {
            parameter: hash_value(value)
            for parameter, value in parameters.items()
            if parameter not in (*RESOURCE_PARAMETERS, "random_state")
        }
        location = f"{resolve_location(self.checkpoint)}/{name}"
        context.resume(location, identity | {"data": hash_data(context.store)}, RECORD_TYPES)


def drop_custom_init(settings: Settings) -> Settings:
    """Return settings for refits, whose initialisation must not depend on held-out cells."""
    return settings if isinstance(settings.init, str) else replace(settings, init="spectral")


def describe_parameters(model: Model) -> dict[str, Any]:
    """Return the parameters to record: all but the resources and those with a value per node."""
    omitted = {*RESOURCE_PARAMETERS, "representatives"}
    parameters = {name: value for name, value in model.get_params().items() if name not in omitted}
    if not isinstance(parameters["init"], str):
        del parameters["init"]
    return parameters


def hash_data(store: Store) -> str:
    """Return a string that identifies entries and covariates by node index, in any copy of a store.

    Saved models hold it as `data_fingerprint`, so its form must not change.
    """
    matrices = store.matrices.items()
    items = [(str(pair), str((each.shape, each.digest))) for pair, each in matrices]
    items += [(str(pair), "real") for pair, each in matrices if each.values == "real"]
    items += [(domain, hash_value(design)) for domain, design in store.covariates.items()]
    return str(sorted(items))
