"""Colours, axes and tick labels that all plots share. An `axis_index` is 0 for x and 1 for y."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

# The Okabe-Ito palette, for colour-blind readers. No plot relies on hue alone.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX"  # one for each colour of the palette
BLUE, ORANGE = PALETTE[:2]
DARK_GREY, MEDIUM_GREY, LIGHT_GREY = "#777777", "#c4c4c4", "#e4e4e4"
COLORMAP = LinearSegmentedColormap.from_list("dmca", ["white", "#9ecae1", BLUE, "#06254f"])
DIVERGING_COLORMAP = LinearSegmentedColormap.from_list(
    "dmca_diverging", ["#06254f", BLUE, "#9ecae1", "white", "#f5bd90", ORANGE, "#5e2300"]
)
SMALL_FONT_SIZE = 8  # points
_MAX_LABEL_LENGTH = 32

type Properties = dict[str, Any]  # keyword arguments of a matplotlib artist
type FigureSize = tuple[float, float]  # width and height in inches


def ensure_axes(ax: Axes | None, size: FigureSize = (5.5, 3.5)) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    return ax


def get_axis_inches(cluster_count: int) -> float:
    """Return the length of an axis with a tick label for each of `cluster_count` clusters."""
    return float(np.clip(1.5 + 0.13 * cluster_count, 4.2, 14.5))


def get_size_in_points(ax: Axes) -> np.ndarray:
    """Return the width and the height of the axes."""
    return np.asarray(ax.bbox.size) * 72 / ax.figure.dpi


def truncate_label(text: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Return `text` as one printable line of at most `max_length` characters."""
    line = "".join(char if char.isprintable() else " " for char in str(text)[: max_length + 1])
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"


def get_text_properties(*texts: str) -> Properties:
    """Return properties that disable mathtext and TeX, with fonts for all characters of `texts`."""
    default_font = font_manager.findfont(font_manager.FontProperties())
    missing = {ord(char) for text in texts for char in text if not char.isascii()}
    missing -= _read_code_points(default_font) if missing else set()
    families = list(rcParams["font.family"])
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        is_candidate = missing and not font.name.startswith("Last Resort")
        if is_candidate and missing & _read_code_points(font.fname):
            missing -= _read_code_points(font.fname)
            families.append(font.name)
    return {"parse_math": False, "usetex": False, "family": families}


def set_axis_labels(ax: Axes, x_label: str, y_label: str) -> None:
    ax.set_xlabel(x_label, **get_text_properties(x_label))
    ax.set_ylabel(y_label, **get_text_properties(y_label))


def set_tick_labels(
    ax: Axes,
    axis_index: int,
    positions: Sequence[float],
    texts: Iterable[object],
    priorities: np.ndarray | None = None,
) -> None:
    """Label the ticks at `positions`. Of labels that overlap, the highest priority is kept."""
    axis, axis_length = (ax.xaxis, ax.yaxis)[axis_index], get_size_in_points(ax)[axis_index]
    labels = [truncate_label(text) for text in texts]
    points = np.asarray(positions, float) * axis_length / np.ptp(axis.get_view_interval())
    label_width = 0.7 * SMALL_FONT_SIZE * (max(map(len, labels), default=0) + 0.5)
    is_rotated = (
        axis_index == 0
        and label_width > max(np.diff(points).min(initial=np.inf), 1.2 * SMALL_FONT_SIZE)
        and len(labels) * label_width > 0.6 * axis_length
    )
    min_distance = label_width if axis_index == 0 and not is_rotated else SMALL_FONT_SIZE
    kept: list[int] = []
    order = range(len(points)) if priorities is None else np.argsort(-priorities, kind="stable")
    for index in order:
        if np.abs(points[kept] - points[index]).min(initial=np.inf) >= min_distance:
            kept.append(index)
    kept.sort()
    properties: Properties = get_text_properties(*labels) | {"size": SMALL_FONT_SIZE}
    if is_rotated:
        properties |= {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    axis.set_ticks([positions[i] for i in kept], [labels[i] for i in kept], **properties)
    axis.set_tick_params(length=0)


def draw_separators(ax: Axes, axis_index: int, positions: np.ndarray, color: str) -> None:
    """Draw a thin line across the axes at each of `positions`."""
    transform = ax.get_xaxis_transform() if axis_index == 0 else ax.get_yaxis_transform()
    draw_lines = ax.vlines if axis_index == 0 else ax.hlines
    draw_lines(positions, 0, 1, transform=transform, colors=color, linewidths=0.4, zorder=1)


def remove_outer_spines(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def draw_placeholder(ax: Axes, message: str) -> Axes:
    """Show `message` instead of a plot that has no data."""
    ax.set_axis_off()
    properties = get_text_properties(message)
    properties |= {"ha": "center", "va": "center", "transform": ax.transAxes}
    ax.text(0.5, 0.5, message, color=DARK_GREY, **properties)
    return ax


@cache
def _read_code_points(font_path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(font_path).get_charmap())
    except OSError, RuntimeError:  # the font was removed or corrupted after matplotlib listed it
        return frozenset()
