"""The methods that apply a fitted model to other objects: new nodes, and an AnnData."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from dmca._types import Location, MemorySize
from dmca.estimators.annotation import annotate_object
from dmca.estimators.attributes import FittedModel
from dmca.resources.scheduler import limit_threads


class PredictingModel(FittedModel):
    """A fitted model with the methods that do not need the data of its fit."""

    n_jobs: int | None
    memory: MemorySize
    scratch: Location | None

    def predict(self, domain: str, links: Mapping[str, Any]) -> np.ndarray | pd.Series | da.Array:
        """Assign new nodes of a domain to its clusters.

        Parameters
        ----------
        domain : str
            The domain of the new nodes.
        links : mapping of str to matrix
            `links[q]` has a row for each new node, with its weights to the nodes of the domain q,
            which may be `domain` itself. Named columns are matched by name. If `domain` has named
            networks, `links[domain]` is a dict of such matrices by name.

        Returns
        -------
        numpy.ndarray, pandas.Series or dask.array.Array
            The cluster of each new node, or -1 if it has no edge to a known node. Named rows give
            a Series that is indexed by name. Arrays of which at least one is a dask array give a
            lazy dask array.

        Raises
        ------
        InputError
            If the model has no matrix between `domain` and a key of `links`, or the columns do
            not match the known nodes.

        Examples
        --------
        >>> import dmca
        >>> link = dmca.datasets.planted((60, 40), 2).links["row", "column"]
        >>> dmca.MCA(2).fit(link[:55]).predict("row", {"column": link[55:]}).shape
        (5,)
        """
        from dmca.analysis.prediction import predict_labels

        self._validate_domain(domain)
        with limit_threads(self.n_jobs):
            names, labels = predict_labels(
                self._result.load_solution(), self._names, domain, links, self.memory, self.scratch
            )
        if names.has_default_names:
            return labels
        return pd.Series(labels, pd.Index(names.read_all(), name="node"), name="cluster")

    def annotate(
        self, adata: Any, *, obs: str | None = None, var: str | None = None, key: str = "dmca"
    ) -> None:
        """Add the columns `{key}_cluster` and `{key}_confidence` to an AnnData's obs and var.

        Rows are matched by name. The clusters are categories, and missing for a node in none.
        `embeddings_` is written to `obsm["X_{key}"]` and `varm["X_{key}"]`.

        Parameters
        ----------
        adata : anndata.AnnData or mudata.MuData
            Modified in place. A MuData gets the columns in its shared axis, and in each modality
            that names a domain.
        obs, var : str, optional
            The domain of each axis. The default is the link whose nodes match best.
        key : str, default "dmca"
            The prefix of the column names, and the suffix of the embedding's name.

        Raises
        ------
        InputError
            If no name of an axis is a node of its domain.

        Examples
        --------
        >>> import anndata, dmca
        >>> adata = anndata.AnnData(dmca.datasets.planted((60, 40), 2).links["row", "column"])
        >>> dmca.MCA(2).fit(adata).annotate(adata)
        >>> list(adata.obs)
        ['dmca_cluster', 'dmca_confidence']
        """
        annotate_object(self, adata, obs, var, key)
