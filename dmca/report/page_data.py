"""The object that templates/data.js reads: packed tables and figures, each within a size limit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dmca.clustering.labels import map_labels
from dmca.report.content import MAX_FIGURES_PER_TYPE, ReportContent
from dmca.report.figures import iter_figures
from dmca.report.packing import pack_table, pack_tables, pack_value, take_within
from dmca.report.tsv import FORMULA_PATTERN

if TYPE_CHECKING:
    from dmca.genomics.study import Study


def build_page_data(content: ReportContent, max_bytes: Mapping[str, int]) -> dict[str, Any]:
    """Return the page's data. `max_bytes` has the limit of the figures and of each table."""
    model, store = content.model, content.store
    nodes, clusters = (
        pack_tables({p: build_table(content, p) for p in store.sizes}, max_bytes[name])
        for name, build_table in (("nodes", _build_node_table), ("clusters", _build_cluster_table))
    )
    tables = {
        "associations": content.associations,
        "markers": content.markers,
        "peaks": pd.DataFrame() if content.study is None else _build_peak_table(content.study),
    }
    packed_figures = map(pack_value, iter_figures(content))
    figures, omitted_count = take_within(packed_figures, max_bytes["figures"])
    has_too_many = max(len(store.sizes), len(store.links)) > MAX_FIGURES_PER_TYPE
    return {
        "domains": [
            {
                "name": p,
                "nodeCount": node_count,
                "unassignedCount": node_count - int(model.cluster_sizes_[p].sum()),
                "labelLevel": _get_levels(content, p)[1],
                "nodes": nodes[p],
                "clusters": clusters[p],
            }
            for p, node_count in store.sizes.items()
        ],
        "tables": {name: pack_table(table, max_bytes[name]) for name, table in tables.items()},
        "figures": figures,
        "hasAllFigures": not omitted_count and not has_too_many,
        "communityCount": content.community_count,
        "formulaPattern": FORMULA_PATTERN,
    }


def _get_levels(content: ReportContent, domain: str) -> tuple[np.ndarray, int]:
    """Return the hierarchy's `levels` and `label_level`. A model of format 1 has one level."""
    if (details := content.model.solution_.details.get(domain)) is None:
        return np.arange(content.model.n_clusters_[domain])[:, None], 0
    return details.levels, details.label_level


def _build_node_table(content: ReportContent, domain: str) -> pd.DataFrame:
    """Return the nodes. Of the hierarchy only the finest level is needed, if it is no cluster."""
    table, (levels, label_level) = content.nodes[domain].table, _get_levels(content, domain)
    table = table.assign(cluster=map_labels(table.leaf.to_numpy(), levels[:, label_level]))
    if label_level < (last := levels.shape[1] - 1):
        table[f"level_{last}"] = map_labels(table.leaf.to_numpy(), levels[:, last])
    if content.study is not None:
        roles = content.study.nodes[domain].drop(columns=table.columns, errors="ignore")
        table = table.join(roles.dropna(axis=1, how="all"))
    return table.drop(columns="leaf")


def _build_cluster_table(content: ReportContent, domain: str) -> pd.DataFrame:
    """Return the clusters. Each of their `leaves` is a size, and then a group for each level."""
    sizes, selection = content.model.cluster_sizes_[domain], content.nodes[domain]
    levels, label_level = _get_levels(content, domain)
    leaves: list[list[list[int]]] = [[] for _ in sizes]
    for size, groups in zip(selection.leaf_sizes.tolist(), levels.tolist(), strict=True):
        leaves[groups[label_level]].append([size, *groups])
    columns = {"size": sizes, "top_members": selection.top_members, "leaves": leaves}
    table = pd.DataFrame({"cluster": range(len(sizes))} | columns)
    stability = content.model.tests_.get("stability")
    return table if stability is None else table.assign(stability=stability[domain].round(3))


def _build_peak_table(study: Study) -> pd.DataFrame:
    """Return each gene's best SNP on each chromosome, by descending |r|."""
    snps, genes = (study.nodes[p].iloc[study.peaks[p]].reset_index() for p in ("snp", "gene"))
    table = pd.DataFrame({"snp": snps.node, "gene": genes.node, "r": study.peaks.r.astype(float)})
    table = table.assign(cluster_a=snps.cluster, cluster_b=genes.cluster).round(3)
    return table.join(snps[["chrom", "position"]].dropna(axis=1, how="all"))
