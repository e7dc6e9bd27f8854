"""Plots of an eQTL study."""

from __future__ import annotations  # so that inspect.signature needs no further imports

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dmca.plot import style
from dmca.plot.genome import (
    GenomeAxis,
    count_hotspot_genes,
    get_locus,
    get_peak_ranks,
    rank_modules,
)

if TYPE_CHECKING:
    from dmca.genomics.study import Study

_LEGEND: style.Properties = {"frameon": False, "fontsize": style.SMALL_FONT_SIZE}


def eqtl_map(study: Study, *, ax: Axes | None = None) -> Axes:
    """Plot SNP position against gene position, for each gene's best SNP on each chromosome.

    A module is a vertical band. The seven modules with the most linked genes are coloured.

    Parameters
    ----------
    study : Study
        The result of `dmca.genomics.eqtl`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> import dmca
    >>> cross = dmca.genomics.simulate(60, 60, 60, 1)
    >>> study = dmca.genomics.eqtl(cross.genotype, cross.expression, test=False)
    >>> dmca.plot.eqtl_map(study).get_xlabel()
    'SNPs in the order of the file (no positions)'
    """
    ax = style.ensure_axes(ax, (8.0, 5.5))
    snps, genes = GenomeAxis(study.nodes["snp"], "SNP"), GenomeAxis(study.nodes["gene"], "gene")
    x, y = snps.positions[study.peaks.snp], genes.positions[study.peaks.gene]
    modules = rank_modules(study)
    ranks, colored = get_peak_ranks(study, modules), modules.head(len(style.MARKERS))
    marker_size = float(np.clip(150 / np.sqrt(len(x) + 1), 1.2, 4.5))
    properties: style.Properties = {"ms": marker_size, "mew": 0, "ls": "", "rasterized": True}
    for label, mask, color in (
        ("in no module", ranks < 0, style.MEDIUM_GREY),
        ("other modules", ranks >= len(colored), style.DARK_GREY),
    ):
        if mask.any():
            ax.plot(x[mask], y[mask], marker="o", color=color, label=label, **properties)
    for rank, row in enumerate(colored.itertuples()):
        mask = ranks == rank
        label = f"SNP cluster {row.cluster_a}\n{style.truncate_label(get_locus(row))}"
        marker, color = style.MARKERS[rank], style.PALETTE[rank]
        ax.plot(x[mask], y[mask], marker=marker, color=color, label=label, **properties)
    _draw_genome_axis(ax, 0, snps)
    _draw_genome_axis(ax, 1, genes)
    if len(x):
        scale = 7 / marker_size
        legend = ax.legend(markerscale=scale, loc="upper left", bbox_to_anchor=(1, 1), **_LEGEND)
        for text in legend.get_texts():
            text.set(**style.get_text_properties(text.get_text()))
    return ax


def eqtl_hotspots(study: Study, *, ax: Axes | None = None) -> Axes:
    """Plot the number of linked genes along the genome.

    The peaks of the modules with the most linked genes are labelled with their SNP cluster.

    Parameters
    ----------
    study : Study
        The result of `dmca.genomics.eqtl`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> import dmca
    >>> cross = dmca.genomics.simulate(60, 60, 60, 1)
    >>> study = dmca.genomics.eqtl(cross.genotype, cross.expression, test=False)
    >>> dmca.plot.eqtl_hotspots(study).get_ylabel()
    'genes'
    """
    ax = style.ensure_axes(ax, (8.0, 3.2))
    snps, edges, totals, module_totals, labels = count_hotspot_genes(study)
    ax.stairs(totals, edges, fill=True, color=style.MEDIUM_GREY, label="all linked genes")
    ax.stairs(module_totals, edges, fill=True, color=style.BLUE, label="in a module")
    properties: style.Properties = {"ha": "center", "size": style.SMALL_FONT_SIZE}
    for cluster, x, y in labels:
        ax.annotate(str(cluster), (x, y), (0, 2), textcoords="offset points", **properties)
    ax.set(ylabel="genes", ylim=(0, 1.12 * totals.max(initial=1)))
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    _draw_genome_axis(ax, 0, snps)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, **_LEGEND)
    style.remove_outer_spines(ax)
    return ax


def eqtl_null(study: Study, *, ax: Axes | None = None) -> Axes:
    """Plot the statistics of the associations beside the maximum of each permutation.

    Parameters
    ----------
    study : Study
        The result of `dmca.genomics.eqtl`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> import dmca
    >>> cross = dmca.genomics.simulate(60, 60, 60, 1)
    >>> study = dmca.genomics.eqtl(cross.genotype, cross.expression, shuffles=20)
    >>> dmca.plot.eqtl_null(study).get_xlabel()
    'statistic'
    """
    ax = style.ensure_axes(ax, (8.0, 2.8))
    null_statistics, table = study.null_statistics, study.associations
    if not len(null_statistics):
        return style.draw_placeholder(ax, "The associations were not tested.")
    is_significant = table.significant.to_numpy(bool)
    rows: list[tuple[str, Any, str, str]] = [
        ("best of each\nshuffle", null_statistics, "o", style.DARK_GREY),
        ("not significant", table.statistic[~is_significant], "x", style.ORANGE),
        ("significant", table.statistic[is_significant], "D", style.BLUE),
    ]
    for y, (_, values, marker, color) in enumerate(rows):
        jitter = (np.arange(len(values)) * 0.618 + 0.5) % 1 - 0.5  # a low-discrepancy sequence
        ax.plot(values, y + 0.6 * jitter, linestyle="", ms=4, alpha=0.7, marker=marker, color=color)
    ax.set_yticks(range(len(rows)), [f"{name} ({len(values)})" for name, values, *_ in rows])
    ax.set(xlabel="statistic", ylim=(-0.6, len(rows) - 0.4))
    ax.xaxis.set_major_locator(MaxNLocator(6))
    style.remove_outer_spines(ax)
    return ax


def _draw_genome_axis(ax: Axes, axis_index: int, axis: GenomeAxis) -> None:
    """Set the limits and the label of the axis, and separate and name the chromosomes."""
    axis_name = "xy"[axis_index]
    ax.set(**{f"{axis_name}lim": (0, axis.length), f"{axis_name}label": axis.label})
    if not axis.lengths.empty:
        is_wide = axis.lengths >= 0.004 * axis.length
        ends, lengths = axis.lengths.cumsum()[is_wide], axis.lengths[is_wide].to_numpy()
        style.draw_separators(ax, axis_index, ends.to_numpy(), style.LIGHT_GREY)
        style.set_tick_labels(ax, axis_index, list(ends - lengths / 2), ends.index, lengths)
