"""Converts a domain's `ClusterDetails` to the arrays that a model returns, and that it saves."""

from typing import Any

import dask.array as da
import numpy as np

from dmca._types import split_range
from dmca.analysis.details.encoding import decode_probabilities
from dmca.analysis.details.hierarchy import find_label_level
from dmca.array.factor import Factor
from dmca.clustering.rows import normalize_rows
from dmca.clustering.types import ClusterDetails
from dmca.estimators.result import load_if_unreadable

# The keys of the model format for the factors of `ClusterDetails`, in the order of its fields.
NODE_ARRAYS = ("embedding", "top_clusters", "top_probabilities", "leaves")
_CHUNK_ELEMENTS = 2**21  # of a decoded chunk


def build_embedding(details: ClusterDetails) -> da.Array:
    """Return the n x d float32 rows of unit length, lazily."""
    factor = load_if_unreadable(details.embedding)
    rows = factor.to_dask(_split_nodes(details, factor.width))
    return rows.map_blocks(normalize_rows, meta=np.empty((0, 0), np.float32))


def build_probabilities(details: ClusterDetails, k: int) -> da.Array:
    """Return the n x k float32 probabilities, lazily."""
    clusters, values = (
        load_if_unreadable(factor).to_dask(_split_nodes(details, k))
        for factor in (details.top_clusters, details.top_probabilities)
    )
    chunks, meta = (clusters.chunks[0], (k,)), np.empty((0, 0), np.float32)
    return da.map_blocks(decode_probabilities, clusters, values, k, chunks=chunks, meta=meta)


def describe_details(details: ClusterDetails) -> dict[str, Any]:
    """Return the arrays to save, by their keys in the model format."""
    factors = details.embedding, details.top_clusters, details.top_probabilities, details.leaves
    arrays = {key: factor.array for key, factor in zip(NODE_ARRAYS, factors, strict=True)}
    return arrays | {"levels": details.levels}


def build_details(domain: str, arrays: dict[str, Any], k: int) -> ClusterDetails:
    """Invert `describe_details` for a domain with `k` clusters."""
    embedding, clusters, probabilities = (Factor(domain, arrays[key]) for key in NODE_ARRAYS[:3])
    levels = arrays["levels"]
    leaves = Factor(domain, arrays["leaves"], len(levels))
    return ClusterDetails(
        embedding, clusters, probabilities, leaves, levels, find_label_level(levels, k)
    )


def _split_nodes(details: ClusterDetails, width: int) -> list[slice]:
    return list(split_range(details.leaves.array.shape[0], max(_CHUNK_ELEMENTS // width, 1)))
