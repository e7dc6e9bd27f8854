"""The attributes and tables of a fitted model, as views of its one `FitResult`."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dmca._types import DomainPair
from dmca.clustering.types import ClusterDetails, Settings, Solution
from dmca.errors import InputError
from dmca.estimators.details import build_embedding, build_probabilities
from dmca.estimators.parameters import validate_level
from dmca.estimators.result import FitResult, load_if_unreadable
from dmca.estimators.tables import Alignments, build_association_table, build_one_hot_memberships
from dmca.storage.names import NamesByDomain, NodeNames


class FittedModel(BaseEstimator):
    """Read access to the result of a fit. Results are by domain, or by link (p, q).

    Before a fit, every attribute raises `sklearn.exceptions.NotFittedError`.
    """

    _fit_result: FitResult | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return self._fit_result is not None

    def __getstate__(self) -> dict[str, Any]:
        """Return a state without scratch files, which may be gone when a pickle is opened."""
        state = dict(super().__getstate__())
        if self._fit_result is not None:
            state["_fit_result"] = self._fit_result.copy_to_memory()
        return state

    @property
    def _result(self) -> FitResult:
        check_is_fitted(self)
        assert self._fit_result is not None
        return self._fit_result

    @property
    def _names(self) -> dict[str, NodeNames]:
        return self._result.names

    @property
    def solution_(self) -> Solution:
        """The solver's output, whose `weights` holds the weight of each matrix in the fit.

        Its `notes` and `chosen` are `notes_` and `chosen_`.
        """
        return self._result.solution

    @property
    def settings_(self) -> Settings:
        """The validated parameters of the fit, with its seed."""
        return self._result.settings

    @property
    def labels_(self) -> dict[str, np.ndarray]:
        """By domain, an array of each node's cluster in the order of `names_`; -1 is none."""
        return self._result.labels

    @property
    def confidence_(self) -> dict[str, np.ndarray]:
        """By domain, an array that ranks the nodes from 0 to 1. It is not a probability."""
        return self._result.confidence

    @property
    def memberships_(self) -> dict[str, da.Array]:
        """By domain, the factor H as a dask array of shape (nodes, clusters)."""
        labels, memberships = self.solution_.labels, self.solution_.memberships
        if memberships is not None:
            return {p: load_if_unreadable(H).to_dask() for p, H in memberships.items()}
        return {
            p: build_one_hot_memberships(load_if_unreadable(labels[p]), self.cluster_sizes_[p])
            for p in labels
        }

    @property
    def embeddings_(self) -> dict[str, da.Array]:
        """By domain, the embedding as a dask array with a row of unit length for each node."""
        return {p: build_embedding(each) for p, each in self._get_details("embeddings_").items()}

    @property
    def probabilities_(self) -> dict[str, da.Array]:
        """By domain, the cluster probabilities as a dask array of shape (nodes, clusters)."""
        details = self._get_details("probabilities_")
        return {p: build_probabilities(each, self.n_clusters_[p]) for p, each in details.items()}

    @property
    def hierarchy_(self) -> dict[str, np.ndarray]:
        """By domain, nested labels from coarse to fine, as an array of shape (nodes, levels)."""
        self._get_details("hierarchy_")
        return self._result.hierarchy

    @property
    def alignments_(self) -> Alignments:
        """By link (p, q), the k_p x k_q matrix S, which is positive for associated clusters."""
        return Alignments(self.solution_.alignments)

    @property
    def n_clusters_(self) -> dict[str, int]:
        """By domain, the number of clusters."""
        return {domain: self.solution_.labels[domain].width for domain in self._names}

    @property
    def cluster_sizes_(self) -> dict[str, np.ndarray]:
        """By domain, the number of nodes in each cluster."""
        return self._result.cluster_sizes

    @property
    def names_(self) -> Mapping[str, np.ndarray]:
        """By domain, the node names in the order of the labels."""
        return NamesByDomain(self._names)

    @property
    def n_iter_(self) -> int:
        """The number of iterations."""
        return self.solution_.n_iter

    @property
    def history_(self) -> list[dict[str, Any]]:
        """The stage, iteration, change and objective of each iteration."""
        return self.solution_.history

    @property
    def stop_reason_(self) -> str:
        """Either "converged" or "max_iter"."""
        return self.solution_.stop_reason

    @property
    def chosen_(self) -> dict[str, Any]:
        """The parameters that were selected from the data, with the evidence."""
        return self.solution_.chosen

    @property
    def notes_(self) -> list[str]:
        """Diagnostics of the fit, as sentences."""
        return self.solution_.notes

    @property
    def usage_(self) -> dict[str, float]:
        """The number of passes over the data, and the time of the fit in seconds."""
        return self._result.usage

    @property
    def tests_(self) -> dict[str, Any]:
        """The outcome of the association test, which its key `method` describes; else empty."""
        return self._result.tests

    @tests_.setter
    def tests_(self, tests: dict[str, Any]) -> None:
        self._result.tests = tests

    @property
    def stability_(self) -> dict[str, np.ndarray]:
        """By domain, each cluster's mean Jaccard index in the refits of `test_associations`."""
        if "stability" not in self.tests_:
            raise AttributeError(
                "stability_ comes from refits. Call test_associations(data) first."
            )
        return self.tests_["stability"]

    def to_frame(self, domain: str, nodes: slice = slice(None)) -> pd.DataFrame:
        """Return the clusters of a domain's nodes as a table.

        Parameters
        ----------
        domain : str
            The name of the domain.
        nodes : slice, default: all nodes
            A range of node indices. Only this range is read.

        Returns
        -------
        pandas.DataFrame
            The columns `node`, `cluster` and `confidence`.

        Raises
        ------
        InputError
            If the model has no such domain.

        Examples
        --------
        >>> import dmca
        >>> model = dmca.MCA(2).fit(dmca.datasets.planted((60, 40), 2).build())
        >>> model.to_frame("row", slice(2))["node"].tolist()
        ['0', '1']
        """
        names = self._names[self._validate_domain(domain)]
        rows = range(len(names))[nodes]
        start, stop = (min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1) if rows else (0, 0)
        columns = {
            "node": names.read_range(start, stop),
            "cluster": self.solution_.labels[domain].array[start:stop],
            "confidence": self.solution_.confidence[domain].array[start:stop],
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(start, stop)).iloc[:: rows.step]

    def associations(self) -> pd.DataFrame:
        """Return the associated pairs of clusters, strongest first in each link.

        Returns
        -------
        pandas.DataFrame
            `strength` is the pair's entry of S, and `fold` its weight over what the degrees would
            give. `direction` is 1, or -1 for a block of a real-valued link that lies below its
            expectation; such a link has NaN for `fold`. After `test_associations` there are also
            `q_value` and `significant`.

        Examples
        --------
        >>> import dmca
        >>> list(dmca.MCA(2).fit(dmca.datasets.planted((60, 40), 2).build()).associations())
        ['domain_a', 'cluster_a', 'domain_b', 'cluster_b', 'strength', 'fold', 'direction']
        """
        return build_association_table(self.solution_, self.tests_)

    def record_test(
        self, q_values: Mapping[DomainPair, np.ndarray], level: float, method: Mapping[str, Any]
    ) -> None:
        """Keep the q-values of an external test, as `test_associations` keeps its own.

        Parameters
        ----------
        q_values : mapping of (str, str) to numpy.ndarray
            For every link (p, q), an array with the shape of `alignments_[p, q]`.
        level : float
            Associations with a q-value up to this are marked `significant`.
        method : dict
            A description of the test, which is saved with the model.

        Raises
        ------
        InputError
            If the links or shapes of `q_values` differ from those of `alignments_`, or `level` is
            not between 0 and 1.

        Examples
        --------
        >>> import dmca
        >>> model = dmca.MCA(2).fit(dmca.datasets.planted((60, 40), 2).build())
        >>> model.record_test({("row", "column"): [[0.5, 0.5], [0.5, 0.5]]}, 0.05, {"name": "mine"})
        >>> model.associations()["significant"].tolist()
        [False, False]
        """
        level = validate_level(level)
        arrays = {link: np.asarray(values, np.float64) for link, values in q_values.items()}
        shapes = {link: values.shape for link, values in arrays.items()}
        expected = {link: S.shape for link, S in self.alignments_.items()}
        if shapes != expected:
            raise InputError(f"q_values has the shapes {shapes}. Give arrays of {expected}.")
        self._result.tests = {
            "q_value": arrays,
            "significant": {link: values <= level for link, values in arrays.items()},
            "method": {**method, "level": level},
        }

    def _get_details(self, attribute: str) -> dict[str, ClusterDetails]:
        if not (details := self.solution_.details):
            raise AttributeError(
                f"This model was fitted by dmca 0.1.0, which did not compute {attribute}. Fit it "
                "again, with model.fit(data)."
            )
        return {domain: details[domain] for domain in self._names}

    def _validate_domain(self, domain: str) -> str:
        if domain not in self._names:
            raise InputError(f"There is no domain {domain!r}. There are: {', '.join(self._names)}.")
        return domain
