"""Heat maps of a link sorted by cluster, and of its alignment."""

from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from dmca._types import DomainPair
from dmca.analysis.binning import (
    BinnedAxis,
    BinnedMatrix,
    bin_matrix,
    get_signed_alignments,
    order_clusters,
)
from dmca.analysis.network_sums import sum_networks
from dmca.errors import InputError
from dmca.estimators.base import Model
from dmca.estimators.tables import Alignments
from dmca.plot import style
from dmca.plot.selection import (
    MAX_PLOTTED_CLUSTERS,
    format_domain_title,
    select_largest_clusters,
)

_MIN_LABELLED_FRACTION = 0.004  # of an axis; narrower clusters get no separator and no label


def link(
    model: Model, data: Any, domains: DomainPair | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot a link or network with its nodes sorted by cluster.

    Nodes without an entry in the matrix are omitted. A real-valued link is shown centered and
    adjusted for covariates, on a diverging scale. The matrix is binned inside the model's memory
    budget and on the active cluster.

    Parameters
    ----------
    model : MCA or FNMTF
        A fitted model.
    data : MultiNetwork, path of a store, or matrix
        The data to which `model` was fitted.
    domains : tuple of (str, str), optional
        The domains of the rows and of the columns; (p, p) selects a network. By default, the
        first matrix.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Raises
    ------
    InputError
        If the node counts of `data` differ from the model's, or it has no matrix `domains`.

    Examples
    --------
    >>> import dmca
    >>> data = dmca.datasets.planted((60, 40), 2).build()
    >>> dmca.plot.link(dmca.MCA(2).fit(data), data).get_ylabel()
    'row (60 nodes, by cluster)'
    """
    check_is_fitted(model)
    solution = model.solution_
    with model._open_context(data) as context:
        if context.sizes != (sizes := {p: H.array.shape[0] for p, H in solution.labels.items()}):
            raise InputError(
                f"The model has the node counts {sizes}, and data has {context.sizes}. Give the "
                "data that the model was fitted to."
            )
        context = sum_networks(context, solution.network_terms)
        pair = _resolve_domains(domains, context.store.matrices)
        labels = {p: context.executor.import_factor(solution.labels[p]) for p in set(pair)}
        orders = order_clusters(model.n_clusters_, get_signed_alignments(solution))
        binned = bin_matrix(context, pair, labels, orders)
    return _draw_binned_matrix(style.ensure_axes(ax, get_link_size(model, pair)), binned, sizes)


def alignment(model: Model, domains: DomainPair | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the alignment S of one link.

    After `test_associations`, significant pairs of clusters are marked with a dot. The scale of
    a real-valued link is diverging, and shows the direction of each association.

    Parameters
    ----------
    model : MCA or FNMTF
        A fitted model.
    domains : tuple of (str, str), optional
        The domains of the rows and of the columns. By default, the first link.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Raises
    ------
    InputError
        If the model has no link between `domains`.

    Examples
    --------
    >>> import dmca
    >>> data = dmca.datasets.planted((60, 40), 2).build()
    >>> dmca.plot.alignment(dmca.MCA(2).fit(data)).get_ylabel()
    'clusters of row'
    """
    check_is_fitted(model)
    p, q = pair = _resolve_domains(domains, model.alignments_)
    alignments = Alignments(get_signed_alignments(model.solution_))
    orders = order_clusters(model.n_clusters_, alignments)
    rows, columns = (select_largest_clusters(model, domain, orders[domain]) for domain in pair)
    S = alignments[pair][np.ix_(rows, columns)]
    ax = style.ensure_axes(ax, get_alignment_size(model, pair))
    is_signed = not model.solution_.directions.keys().isdisjoint([pair, pair[::-1]])
    label = "direction × strength" if is_signed else "strength"
    label += " (○ significant)" if model.tests_ else ""
    _draw_heat_map(ax, S, S.shape, np.abs(S).max() or 1.0, label, is_signed)
    if model.tests_:
        is_significant = Alignments(model.tests_["significant"])[pair][np.ix_(rows, columns)]
        y, x = np.nonzero(is_significant & (S != 0))
        marker_size = min(6, 0.45 * (style.get_size_in_points(ax) / S.shape[::-1]).min())
        ax.plot(x + 0.5, y + 0.5, "o", ms=marker_size, mfc="white", mec="black", mew=0.5)
    titles = (f"clusters of {format_domain_title(model, domain)}" for domain in (q, p))
    style.set_axis_labels(ax, *titles)
    for axis_index, clusters in enumerate((columns, rows)):
        style.draw_separators(ax, axis_index, np.arange(1, len(clusters)), style.LIGHT_GREY)
        style.set_tick_labels(ax, axis_index, list(np.arange(len(clusters)) + 0.5), clusters)
    return ax


def _draw_binned_matrix(ax: Axes, binned: BinnedMatrix, node_counts: dict[str, int]) -> Axes:
    """Draw the plot of `link` from a matrix that is already binned."""
    (p, q), densities, axes, is_signed = binned
    shape = axes[p].node_count, axes[q].node_count
    label = "mean, in standard deviations" if is_signed else "density, over the mean"
    _draw_heat_map(ax, densities, shape, binned.compute_saturation(), label, is_signed)
    titles = (_format_axis_title(d, axes[d].node_count, node_counts[d]) for d in (q, p))
    style.set_axis_labels(ax, *titles)
    for axis_index, domain in enumerate((q, p)):
        _label_binned_axis(ax, axis_index, axes[domain])
    return ax


def _format_axis_title(domain: str, count: int, total: int) -> str:
    if count < total:
        return f"{domain} (the {count:,} of {total:,} nodes with an entry)"
    return f"{domain} ({count:,} nodes, by cluster)"


def get_link_size(model: Model, pair: DomainPair) -> style.FigureSize:
    return (5.2, 4.4) if max(model.n_clusters_[p] for p in pair) <= 30 else (9.5, 8.0)


def get_alignment_size(model: Model, pair: DomainPair) -> style.FigureSize:
    cluster_counts = (min(model.n_clusters_[p], MAX_PLOTTED_CLUSTERS) for p in pair)
    height, width = map(style.get_axis_inches, cluster_counts)
    return 1.2 * width, height


def _resolve_domains(domains: DomainPair | None, available: Collection[DomainPair]) -> DomainPair:
    """Return `domains`, or the first available pair, after checking that the matrix exists."""
    pair: Any = next(iter(available), ()) if domains is None else tuple(domains)
    if pair not in available and pair[::-1] not in available:
        raise InputError(f"domains={domains!r} names no matrix. There are: {list(available)}.")
    return pair


def _draw_heat_map(
    ax: Axes,
    values: np.ndarray,
    shape: tuple[int, ...],
    max_value: float,
    label: str,
    is_signed: bool,
) -> None:
    """Draw `values` over data coordinates of `shape`, with a colorbar that has `label`."""
    scale: style.Properties = {"cmap": style.COLORMAP, "vmin": 0, "vmax": max_value}
    if is_signed:
        scale |= {"cmap": style.DIVERGING_COLORMAP, "vmin": -max_value}
    extent = (0, shape[1], shape[0], 0)
    image = ax.imshow(values, extent=extent, aspect="auto", interpolation="none", **scale)
    colorbar_axes = ax.inset_axes((1.03, 0.2, 0.03, 0.6))
    ticks = MaxNLocator(4 if is_signed else 3, symmetric=is_signed)
    colorbar = ax.figure.colorbar(image, cax=colorbar_axes, ticks=ticks, format="{x:g}")
    colorbar.set_label(label, size=style.SMALL_FONT_SIZE)
    colorbar_axes.tick_params(labelsize=style.SMALL_FONT_SIZE)


def _label_binned_axis(ax: Axes, axis_index: int, axis: BinnedAxis) -> None:
    """Separate the clusters, and label the axis with node names or else with cluster numbers."""
    sizes, k = axis.group_sizes, len(axis.cluster_order)
    ends, is_wide = np.cumsum(sizes), sizes >= _MIN_LABELLED_FRACTION * axis.node_count
    color = style.DARK_GREY if k <= 12 else style.MEDIUM_GREY if k <= 50 else style.LIGHT_GREY
    style.draw_separators(ax, axis_index, ends[:-1][is_wide[:-1]], color)
    if axis.node_names:
        centers = np.arange(axis.node_count) + 0.5
        style.set_tick_labels(ax, axis_index, list(centers), axis.node_names)
    else:
        centers, texts = ends - sizes / 2, np.append(axis.cluster_order.astype(str), "–")
        style.set_tick_labels(
            ax, axis_index, list(centers[is_wide]), texts[is_wide], sizes[is_wide]
        )
