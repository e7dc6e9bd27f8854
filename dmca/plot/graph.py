"""The graph of associated clusters across domains."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from sklearn.utils.validation import check_is_fitted

from dmca._types import DomainPair
from dmca.analysis.binning import get_signed_alignments, order_clusters
from dmca.estimators.base import Model
from dmca.estimators.tables import Alignments
from dmca.plot import style
from dmca.plot.selection import (
    MAX_PLOTTED_CLUSTERS,
    format_domain_title,
    select_largest_clusters,
)

_MAX_EDGES_PER_LINK = 400
_EDGE_STYLES: dict[str, style.Properties] = {
    "not significant": {"color": style.DARK_GREY, "linestyle": (0, (2, 1.5)), "alpha": 0.6},
    "significant": {"color": style.BLUE, "alpha": 0.8},
    "untested": {"color": style.BLUE, "alpha": 0.5},
    "above the mean": {"color": style.ORANGE, "alpha": 0.8},
    "below the mean": {"color": style.BLUE, "linestyle": (0, (0.6, 0.3)), "alpha": 0.8},
}


def associations(
    model: Model, labels: Mapping[str, Sequence[str]] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot a column of clusters for each domain, and a line for each association.

    The width of a line grows with the association's strength. Lines join adjacent columns only, so
    a domain with more than two links has several columns. In a real-valued link, the style of a
    line shows its direction.

    Parameters
    ----------
    model : MCA or FNMTF
        A fitted model.
    labels : dict of str to sequence of str, optional
        By domain, a text for each cluster. It is shown if the domain is the first or last column.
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
    >>> ax = dmca.plot.associations(dmca.MCA(2).fit(data), {"row": ["first", "second"]})
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['row', 'column']
    """
    check_is_fitted(model)
    ax = style.ensure_axes(ax, get_graph_size(model))
    orders = order_clusters(model.n_clusters_, get_signed_alignments(model.solution_))
    clusters = {p: select_largest_clusters(model, p, order) for p, order in orders.items()}
    trails = _split_into_trails(list(model.alignments_)) or [list(clusters)[:1]]
    columns = [p for trail in trails for p in trail]
    ax.set(xlim=(-0.12, len(columns) - 0.88), ylim=(1, 0), yticks=[], frame_on=False)
    x, statuses = 0, set()
    for trail in trails:
        for offset, pair in enumerate(pairwise(trail)):
            statuses |= _draw_edges(ax, model, pair, clusters, x + offset)
        x += len(trail)
    for x, p in enumerate(columns):
        _draw_column(ax, x, clusters[p], model.cluster_sizes_[p][clusters[p]])
    for x, direction in (0, -1), (len(columns) - 1, 1):
        if labels and (p := columns[x]) in labels:
            _annotate_column(ax, x, direction, [labels[p][cluster] for cluster in clusters[p]])
    titles = [format_domain_title(model, p) for p in columns]
    ax.set_xticks(range(len(columns)), titles, weight="bold", **style.get_text_properties(*titles))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    if statuses - {"significant"}:
        _add_legend(ax, sorted(statuses))
    return ax


def get_graph_size(model: Model) -> style.FigureSize:
    column_count = sum(map(len, _split_into_trails(list(model.alignments_))))
    k = min(max(model.n_clusters_.values()), MAX_PLOTTED_CLUSTERS)
    return 3.0 + 1.5 * max(column_count, 2), min(1.2 + 0.35 * k, style.get_axis_inches(k) + 1)


def _split_into_trails(links: list[DomainPair]) -> list[list[str]]:
    """Return paths through the domains that together use each link once. Empties `links`."""
    trails = []
    while links:
        degrees = Counter(p for link in links for p in link)
        trail = [min(degrees, key=lambda p: (degrees[p] % 2 == 0, degrees[p]))]
        while link := next((link for link in links if trail[-1] in link), None):
            links.remove(link)
            trail.append(link[1 - link.index(trail[-1])])
        trails.append(trail)
    return trails


def _get_y_positions(cluster_count: int) -> np.ndarray:
    return (np.arange(cluster_count) + 0.5) / cluster_count


def _get_max_diameter(ax: Axes, cluster_count: int) -> float:
    return min(0.85 * style.get_size_in_points(ax)[1] / cluster_count, 26)


def _draw_edges(
    ax: Axes, model: Model, pair: DomainPair, clusters: dict[str, np.ndarray], x: int
) -> set[str]:
    """Draw one link's associations from column `x` to `x + 1`, and return their styles' names."""
    cells = np.ix_(*(clusters[p] for p in pair))
    S = model.alignments_[pair][cells]
    edge_count = min(np.count_nonzero(S), _MAX_EDGES_PER_LINK)
    rows, columns = np.unravel_index(np.argsort(-S, axis=None, kind="stable")[:edge_count], S.shape)
    statuses = np.full(len(rows), "untested")
    if model.tests_:
        is_significant = Alignments(model.tests_["significant"])[pair][cells][rows, columns]
        statuses = np.where(is_significant, "significant", "not significant")
    if not model.solution_.directions.keys().isdisjoint([pair, pair[::-1]]):
        is_below = Alignments(model.solution_.directions)[pair][cells][rows, columns] < 0
        directions = np.where(is_below, "below the mean", "above the mean")
        statuses = np.where(statuses == "not significant", statuses, directions)
    t = np.linspace(0, 1, 16)
    left, right = _get_y_positions(len(S))[rows, None], _get_y_positions(S.shape[1])[columns, None]
    y = left + (right - left) * t**2 * (3 - 2 * t)  # smoothstep
    curves = np.stack(np.broadcast_arrays(x + t, y), axis=-1)
    widths = 0.4 + 0.35 * _get_max_diameter(ax, max(S.shape)) * S[rows, columns] / (S.max() or 1)
    for status, properties in _EDGE_STYLES.items():
        mask = statuses == status
        ax.add_collection(LineCollection(list(curves[mask]), linewidths=widths[mask], **properties))
    return set(statuses.tolist())


def _draw_column(ax: Axes, x: int, clusters: np.ndarray, sizes: np.ndarray) -> None:
    """Draw a numbered disc for each cluster, with an area proportional to its size."""
    max_diameter, y = _get_max_diameter(ax, len(clusters)), _get_y_positions(len(clusters))
    diameters = max_diameter * np.sqrt(sizes / max(sizes.max(), 1))
    ax.scatter(
        np.full(len(y), x),
        y,
        np.maximum(diameters, min(max_diameter, 13)) ** 2,
        zorder=3,
        clip_on=False,
        facecolors="white",
        edgecolors=style.DARK_GREY if max_diameter >= 11 else "white",
        linewidths=0.8,
    )
    size = min(style.SMALL_FONT_SIZE, 0.95 * max_diameter)
    for height, cluster in zip(y, clusters, strict=True):
        ax.text(x, height, str(cluster), size=size, ha="center", va="center_baseline", zorder=4)


def _annotate_column(ax: Axes, x: int, direction: int, texts: list[str]) -> None:
    """Write a text beside each disc: to the left if `direction` is -1, to the right if it is 1."""
    texts = [style.truncate_label(text, 40) for text in texts]
    max_diameter = _get_max_diameter(ax, len(texts))
    properties: dict[str, Any] = style.get_text_properties(*texts) | {
        "size": min(style.SMALL_FONT_SIZE + 1, max_diameter),
        "ha": "left" if direction > 0 else "right",
        "va": "center_baseline",
    }
    offset = (direction * (max_diameter / 2 + 5), 0)
    for height, text in zip(_get_y_positions(len(texts)), texts, strict=True):
        ax.annotate(text, (x, height), offset, textcoords="offset points", **properties)


def _add_legend(ax: Axes, statuses: list[str]) -> None:
    ax.legend(
        handles=[Line2D([], [], label=name, lw=2, **_EDGE_STYLES[name]) for name in statuses],
        frameon=False,
        fontsize=style.SMALL_FONT_SIZE,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=2,
    )
