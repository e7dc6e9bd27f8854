"""The data of the report's figures, which templates/charts.js draws at the width of the page.

A figure is a JSON object with a `section` of the page, a `type`, a `title` and a `caption`.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dmca._types import DomainPair
from dmca.analysis.binning import BinnedAxis, BinnedMatrix, get_signed_alignments, order_clusters
from dmca.estimators.base import Model
from dmca.plot.genome import (
    GenomeAxis,
    count_hotspot_genes,
    get_locus,
    get_peak_ranks,
    rank_modules,
)
from dmca.plot.selection import get_evidence_curve
from dmca.report.content import MAX_FIGURES_PER_TYPE, ReportContent
from dmca.report.embedding_sample import EmbeddingSample

if TYPE_CHECKING:
    from dmca.genomics.study import Study

type Figure = dict[str, Any]

_MAX_GRAPH_CLUSTERS = 40  # per domain
_COLOR_LEVELS = 32  # of a binned matrix; fewer compress better
_COORDINATE_RANGE = 1000  # points are sent as integers up to this
_MAX_COLORED_MODULES = 7
_MAX_CURVE_POINTS = 1000


def iter_figures(content: ReportContent) -> Iterator[Figure]:
    """Yield the figures by descending priority, since the page's size limit may omit the last."""
    model, study = content.model, content.study
    if study is not None:
        yield from (_build_eqtl_map(study), _build_hotspots(study))
        if len(study.null_statistics):
            yield _build_null_comparison(study)
    for domain, sample in content.embeddings.items():
        yield _build_embedding(domain, sample, int(model.cluster_sizes_[domain].sum()))
    for pair, binned in content.binned_matrices.items():
        if pair in model.alignments_ and model.alignments_[pair].any():
            yield from _iter_association_figures(content, pair)
        yield _build_matrix(binned, content)
    for domain in list(model.chosen_.get("n_clusters") or {})[:MAX_FIGURES_PER_TYPE]:
        yield _build_evidence(model, domain)
    if len(model.history_) > 1:
        yield _build_convergence(model)


def _build_embedding(domain: str, sample: EmbeddingSample, node_count: int) -> Figure:
    count = len(sample.labels)
    nodes = f"a sample of {count:,} of the" if count < node_count else "all"
    spans = np.maximum(np.ptp(sample.components, axis=0), np.finfo(np.float32).tiny)
    points = (sample.components - sample.components.min(axis=0)) / spans * _COORDINATE_RANGE
    return {
        "section": "embeddings",
        "type": "embedding",
        "title": f"The embedding of {domain}",
        "caption": f"The points are {nodes} {node_count:,} nodes in a cluster, coloured by "
        "cluster. Each is placed near its nearest neighbours in the embedding; distances between "
        "groups mean little.",
        "domain": domain,
        "labels": sample.labels,
        "points": points.astype(int),
        "neighbors": np.sort(sample.neighbors),
    }


def _iter_association_figures(content: ReportContent, link: DomainPair) -> Iterator[Figure]:
    model, (p, q) = content.model, link
    orders = order_clusters(model.n_clusters_, get_signed_alignments(model.solution_))
    table = content.associations
    table = table[(table.domain_a == p) & (table.domain_b == q)]
    clusters = [
        order[np.isin(order, ranked.unique()[:_MAX_GRAPH_CLUSTERS])]
        if len(order) > _MAX_GRAPH_CLUSTERS
        else order
        for order, ranked in ((orders[p], table.cluster_a), (orders[q], table.cluster_b))
    ]
    table = table[table.cluster_a.isin(clusters[0]) & table.cluster_b.isin(clusters[1])]
    edges = table.filter(["cluster_a", "cluster_b", "strength", "significant", "direction"])
    figure: Figure = {"section": "plots", "domains": link, "clusters": clusters}
    figure |= {"edges": edges.to_dict("records"), "is_signed": link in model.solution_.directions}
    notice = ""
    if max(model.n_clusters_[p], model.n_clusters_[q]) > _MAX_GRAPH_CLUSTERS:
        notice = (
            f" Of each domain, at most {_MAX_GRAPH_CLUSTERS} clusters are drawn, those of the best "
            "associations; associations.tsv has them all."
        )
    caption = "Each line is an association, and is wider if it is stronger."
    title = f"Associated clusters of {p} and {q}"
    yield figure | {"type": "graph", "title": title, "caption": caption + notice}
    caption = "The strength of each pair of clusters. White is no association."
    title = f"The alignment {p}–{q}"
    yield figure | {"type": "alignment", "title": title, "caption": caption + notice}


def _build_matrix(binned: BinnedMatrix, content: ReportContent) -> Figure:
    (p, q), densities, node_counts = binned.domains, binned.densities, content.store.sizes
    max_value = binned.compute_saturation()
    caption = "Nodes are sorted by cluster. "
    caption += "A dark diagonal shows agreement." if p == q else "A dark block is an association."
    if binned.is_signed and p != q:
        caption += " Values are centred, and adjusted for any covariates."
    if any(axis.group_sizes[-1] for axis in binned.axes.values()):
        caption += " The group – is in no cluster."
    if content.study is not None and "snp" in binned.domains:
        caption += " Of SNPs with the same genotypes, only one has entries."
    return {
        "section": "plots",
        "type": "matrix",
        "title": f"The network of {p}" if p == q else f"The link {p}–{q}",
        "caption": caption,
        "rows": _describe_binned_axis(p, binned.axes[p], node_counts[p]),
        "columns": _describe_binned_axis(q, binned.axes[q], node_counts[q]),
        "levels": np.rint(np.clip(densities / max_value, -1, 1) * _COLOR_LEVELS).astype(int),
        "level_count": _COLOR_LEVELS,
        "max": max_value,
        "is_signed": binned.is_signed,
    }


def _describe_binned_axis(domain: str, axis: BinnedAxis, node_count: int) -> dict[str, Any]:
    title = f"{domain}: {node_count:,} nodes"
    if axis.node_count < node_count:
        title = f"{domain}: the {axis.node_count:,} of {node_count:,} nodes that have an entry here"
    groups = [*map(str, axis.cluster_order), "–"]
    return {"title": title, "groups": groups, "sizes": axis.group_sizes, "names": axis.node_names}


def _build_evidence(model: Model, domain: str) -> Figure:
    curve, k = get_evidence_curve(model, domain), model.n_clusters_[domain]
    reason = model.chosen_["n_clusters"][domain]["reason"]
    return {
        "section": "diagnostics",
        "type": "chart",
        "title": f"How many clusters of {domain}?",
        "caption": f"{curve.definition} The rule that chose {k}: {reason}.",
        "x": {"title": f"clusters of {domain}", "is_integer": True},
        "y": {"title": curve.score_name},
        "series": [{"mark": "line", "x": curve.candidates, "y": curve.scores}],
        "rule": {"x": k, "text": f"chosen: {k}"},
    }


def _build_convergence(model: Model) -> Figure:
    step = -(-len(model.history_) // _MAX_CURVE_POINTS)
    iterations = np.arange(len(model.history_), 0, -step)[::-1]
    entries = [model.history_[iteration - 1] for iteration in iterations]
    changes = np.array([entry["change"] for entry in entries])
    stages = np.array([entry["stage"] for entry in entries])
    exponents = np.log10(np.maximum(changes, changes[changes > 0].min(initial=1.0) / 4))
    outcome = "converged" if model.stop_reason_ == "converged" else "stopped at max_iter"
    return {
        "section": "diagnostics",
        "type": "chart",
        "title": "Convergence",
        "caption": "The change in each iteration, which should fall. A change of 0 is drawn below "
        "the smallest positive one.",
        "x": {"title": f"iteration ({outcome})", "is_integer": True},
        "y": {"title": "log₁₀ of the change"},
        "series": [
            {"mark": "line", "name": stage}
            | _select_points(iterations, exponents.round(3), stages == stage)
            for stage in dict.fromkeys(stages.tolist())
        ],
    }


def _build_eqtl_map(study: Study) -> Figure:
    snps, genes = GenomeAxis(study.nodes["snp"], "SNP"), GenomeAxis(study.nodes["gene"], "gene")
    x = snps.positions[study.peaks.snp] * _COORDINATE_RANGE / snps.length
    y = genes.positions[study.peaks.gene] * _COORDINATE_RANGE / genes.length
    modules = rank_modules(study)
    ranks, colored = get_peak_ranks(study, modules), modules.head(_MAX_COLORED_MODULES)
    groups: list[tuple[str, str | int, np.ndarray]] = [
        ("in no module", "light", ranks < 0),
        ("other modules", "dark", ranks >= len(colored)),
    ]
    for rank, row in enumerate(colored.itertuples()):
        groups.append((f"SNP cluster {row.cluster_a}, {get_locus(row)}", rank, ranks == rank))
    return {
        "section": "findings",
        "type": "chart",
        "title": "SNPs against genes",
        "caption": "Each gene's best SNP on each chromosome. A module is a vertical band.",
        "height": 400,
        "x": _describe_genome_axis(snps, _COORDINATE_RANGE),
        "y": _describe_genome_axis(genes, _COORDINATE_RANGE),
        "series": [
            {"mark": "points", "name": name, "color": color}
            | _select_points(x.round(), y.round(), mask)
            for name, color, mask in groups
            if mask.any()
        ],
    }


def _build_hotspots(study: Study) -> Figure:
    axis, edges, totals, module_totals, labels = count_hotspot_genes(study)
    return {
        "section": "findings",
        "type": "chart",
        "title": "Linked genes along the genome",
        "caption": "A peak is a hotspot, and its number is that of its SNP cluster.",
        "height": 400,
        "x": _describe_genome_axis(axis, axis.length),
        "y": {"title": "genes", "range": [0, 1.12 * totals.max(initial=1)], "is_integer": True},
        "series": [
            {"mark": "bars", "name": "all linked genes", "color": "light", "x": edges, "y": totals},
            {"mark": "bars", "name": "in a module", "color": 0, "x": edges, "y": module_totals},
        ],
        "labels": labels,
    }


def _build_null_comparison(study: Study) -> Figure:
    statistics, is_significant = study.associations.statistic, study.associations.significant
    groups = {
        ("best of each shuffle", "dark"): study.null_statistics,
        ("not significant", 1): statistics[~is_significant].to_numpy(),
        ("significant", 0): statistics[is_significant].to_numpy(),
    }
    return {
        "section": "diagnostics",
        "type": "chart",
        "title": "Real against shuffled samples",
        "caption": "The statistic is the log of an association's summed LOD scores, standardised "
        "by the shuffles. Significant associations lie to the right of the shuffles.",
        "x": {"title": "statistic"},
        "y": {"range": [-0.6, 2.6], "groups": [], "sizes": []},
        "series": [
            {"mark": "points", "name": f"{name} ({len(values)})", "color": color}
            # The jitter is a low-discrepancy sequence.
            | _select_points(values, row + 0.6 * (np.arange(len(values)) * 0.618 % 1 - 0.5), True)
            for row, ((name, color), values) in enumerate(groups.items())
        ],
    }


def _describe_genome_axis(axis: GenomeAxis, length: float) -> dict[str, Any]:
    groups = {"groups": list(axis.lengths.index), "sizes": axis.lengths.to_numpy()}
    return {"title": axis.label, "range": [0, length]} | groups


def _select_points(x: np.ndarray, y: np.ndarray, mask: np.ndarray | bool) -> dict[str, np.ndarray]:
    mask = mask & np.isfinite(x) & np.isfinite(y)
    return {"x": x[mask], "y": y[mask]}
