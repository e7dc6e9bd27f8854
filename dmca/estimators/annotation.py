"""Adds a fitted model's clusters to an AnnData or a MuData."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmca.clustering.rows import normalize_rows
from dmca.errors import DataWarning, InputError
from dmca.estimators.attributes import FittedModel


def annotate_object(
    model: FittedModel, adata: Any, obs: str | None, var: str | None, key: str
) -> None:
    """Add the columns of `Model.annotate`. `obs` and `var` are the domains of the two axes."""
    specified = {"obs": obs, "var": var}
    domains = {axis: model._validate_domain(p) for axis, p in specified.items() if p is not None}
    if hasattr(adata, "mod"):
        _annotate_mudata(model, adata, domains, key)
    else:
        _add_columns(model, adata, domains or _match_domains(model, adata), key)


def _annotate_mudata(model: FittedModel, mdata: Any, specified: dict[str, str], key: str) -> None:
    """Annotate the shared axis of a MuData, and both axes of each modality that names a domain."""
    from dmca.io.anndata import get_modality_domain

    shared_axis, modality_axis = ("var", "obs") if mdata.axis == 1 else ("obs", "var")
    domains = {name: get_modality_domain(name) for name in mdata.mod}
    domains = {name: domain for name, domain in domains.items() if domain in model.n_clusters_}
    if not domains or modality_axis in specified:
        raise InputError(
            f"annotate matches the modalities {list(mdata.mod)} to the domains "
            f"{list(model.n_clusters_)} by name, and takes only {shared_axis}= for a MuData. To "
            "name both domains, annotate one modality, mdata[name]."
        )
    index = getattr(mdata, shared_axis).index
    candidates = [domain for domain in model.n_clusters_ if domain not in domains.values()]
    shared_domain = specified.get(shared_axis) or max(
        candidates or model.n_clusters_, key=lambda p: _compute_match_fraction(model, p, index)
    )
    _add_columns(model, mdata, {shared_axis: shared_domain}, key)
    for name, domain in domains.items():
        axes = {shared_axis: shared_domain, modality_axis: domain}
        _add_columns(model, mdata.mod[name], axes, key)


def _add_columns(model: FittedModel, adata: Any, domains: dict[str, str], key: str) -> None:
    """Annotate each axis of `domains`. If one of them raises an error, none is modified."""
    columns = {axis: _build_columns(model, p, adata, axis) for axis, p in domains.items()}
    for axis, (clusters, confidence, embedding) in columns.items():
        frame = getattr(adata, axis)
        frame[f"{key}_cluster"], frame[f"{key}_confidence"] = clusters, confidence
        if embedding is not None:
            getattr(adata, f"{axis}m")[f"X_{key}"] = embedding
    adata.uns.pop(f"{key}_cluster_colors", None)  # scanpy's, for the clusters of an earlier fit


def _match_domains(model: FittedModel, adata: Any) -> dict[str, str]:
    """Return the domain of each axis, from the link whose nodes match most of the names."""
    links = [*model.alignments_, *(link[::-1] for link in model.alignments_)]
    candidates = [{"obs": p, "var": q} for p, q in links] or [{"obs": p} for p in model._names]
    fractions = {
        (axis, p): _compute_match_fraction(model, p, getattr(adata, axis).index)
        for axis in ("obs", "var")
        for p in model._names
    }
    best = max(candidates, key=lambda domains: sum(fractions[item] for item in domains.items()))
    return {axis: p for axis, p in best.items() if fractions[axis, p] > 0} or {"obs": best["obs"]}


def _compute_match_fraction(model: FittedModel, domain: str, index: pd.Index) -> float:
    return float((_find_node_indices(model, domain, index) >= 0).mean())


def _find_node_indices(model: FittedModel, domain: str, index: pd.Index) -> np.ndarray:
    """Return the node of each name, or -1. Nodes without names are matched by position."""
    names = model._names[domain]
    if names.has_default_names and len(names) == len(index):
        return np.arange(len(index))
    return pd.Index(names.read_all()).get_indexer(index.astype(str))


def _build_columns(
    model: FittedModel, domain: str, adata: Any, axis: str
) -> tuple[pd.Categorical, np.ndarray, np.ndarray | None]:
    """Return the clusters, the confidence and the embedding, in the order of the axis."""
    index = getattr(adata, axis).index
    node_indices = _find_node_indices(model, domain, index)
    is_known = node_indices >= 0
    if not is_known.any():
        raise InputError(
            f"No name in {axis}_names (such as {index[:2].tolist()}) is a node of {domain!r} (such "
            f"as {model.to_frame(domain, slice(2)).node.tolist()}). Fit the AnnData itself, or "
            "name the right domains with obs= and var=."
        )
    if not is_known.all():
        message = (
            f"{np.count_nonzero(~is_known):,} of the {len(index):,} {axis}_names, such as "
            f"{index[~is_known][0]!r}, are not nodes of {domain!r}, and get no cluster."
        )
        warnings.warn(message, DataWarning, skip_file_prefixes=(str(Path(__file__).parent),))
    labels = np.where(is_known, model.labels_[domain][node_indices], -1)
    categories = [str(cluster) for cluster in range(model.n_clusters_[domain])]
    confidence = np.where(is_known, model.confidence_[domain][node_indices], np.nan)
    embedding = None
    if details := model.solution_.details:  # a model of format 1 has none
        embedding = normalize_rows(details[domain].embedding.to_numpy()[node_indices])
        embedding[~is_known] = 0
    return pd.Categorical.from_codes(labels, categories), confidence, embedding
