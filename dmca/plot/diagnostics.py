"""Diagnostics of a fit: its convergence, and the selection of its numbers of clusters."""

from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator
from sklearn.utils.validation import check_is_fitted

from dmca.errors import InputError
from dmca.estimators.base import Model
from dmca.plot import style
from dmca.plot.selection import get_evidence_curve


def convergence(model: Model, *, ax: Axes | None = None) -> Axes:
    """Plot the change in each iteration, on a logarithmic scale.

    A change of 0 is drawn as a cross below the smallest positive change.

    Parameters
    ----------
    model : MCA or FNMTF
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> import dmca
    >>> data = dmca.datasets.planted((60, 40), 2).build()
    >>> model = dmca.MCA(2, solver="multiplicative").fit(data)
    >>> dmca.plot.convergence(model).get_ylabel()
    'change'
    """
    check_is_fitted(model)
    ax = style.ensure_axes(ax)
    if not model.history_:
        return style.draw_placeholder(ax, "The initialisation was kept, with no iterations.")
    changes = np.array([entry["change"] for entry in model.history_])
    floor = changes[changes > 0].min(initial=1.0) / 4
    iterations, heights = np.arange(1, len(changes) + 1), np.maximum(changes, floor)
    stages = [entry["stage"] for entry in model.history_]
    stage_names, start = list(dict.fromkeys(stages)), 0
    for stage, entries in groupby(stages):
        span = slice(start, start := start + len(list(entries)))
        style_index = stage_names.index(stage) % len(style.MARKERS)
        ax.plot(
            iterations[span],
            heights[span],
            color=style.PALETTE[style_index],
            marker=style.MARKERS[style_index],
            ms=4,
            markevery=max(len(iterations) // 25, 1),
            label=stage if stages.index(stage) == span.start else None,
        )
    ax.plot(iterations[changes == 0], heights[changes == 0], "kx", ms=9)
    outcome = "converged" if model.stop_reason_ == "converged" else "stopped at max_iter"
    ax.set(yscale="log", xlabel=f"iteration ({outcome})", ylabel="change")
    ax.set_ylim(floor / 2, max(2 * heights.max(), 10 * floor))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.yaxis.set(major_locator=LogLocator(numticks=6), minor_locator=NullLocator())
    ax.yaxis.set_major_formatter("{x:g}")
    if len(stage_names) > 1:
        ax.legend(frameon=False, fontsize=style.SMALL_FONT_SIZE)
    style.remove_outer_spines(ax)
    return ax


def evidence(model: Model, domain: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the score of each candidate number of clusters, and mark the selected one.

    Parameters
    ----------
    model : MCA or FNMTF
        A fitted model.
    domain : str, optional
        The name of the domain. By default, the first whose number of clusters was selected.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Raises
    ------
    InputError
        If the model has no such domain.

    Examples
    --------
    >>> import dmca
    >>> data = dmca.datasets.planted((60, 40), 2).build()
    >>> dmca.plot.evidence(dmca.MCA().fit(data), "row").get_xlabel()
    'clusters of row'
    """
    check_is_fitted(model)
    selections, cluster_counts = model.chosen_.get("n_clusters") or {}, model.n_clusters_
    domain = next(iter(selections or cluster_counts)) if domain is None else domain
    if domain not in cluster_counts:
        raise InputError(f"There is no domain {domain!r}. There are: {', '.join(cluster_counts)}.")
    ax, k = style.ensure_axes(ax), cluster_counts[domain]
    if domain not in selections:
        return style.draw_placeholder(ax, f"No other number than {k} was scored for {domain}.")
    candidates, scores, score_name, _ = get_evidence_curve(model, domain)
    if np.abs(scores).max() >= 1000:
        ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    ax.plot(candidates, scores, "o-", color=style.BLUE, ms=4 if len(candidates) <= 40 else 2)
    ax.axvline(k, color=style.ORANGE, linestyle="--", linewidth=1, zorder=1)
    transform = ax.get_xaxis_transform()
    ax.annotate(f"chosen: {k}", (k, 1), (0, 3), transform, "offset points", ha="center")
    style.set_axis_labels(ax, f"clusters of {domain}", score_name)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_locator(MaxNLocator(4))
    style.remove_outer_spines(ax)
    return ax
