"""Scores against a level of noise, as a table and as a small plot."""

from pathlib import Path

import pandas as pd

from benchmarks.harness import format_table

_COLORS = ["#0072B2", "#56B4E9", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#555555"]
_MARKERS = "osD^v<>"


def compute_mean_curves(runs: pd.DataFrame, score: str) -> pd.DataFrame:
    """Methods x levels, from runs with the columns `method`, `level` and the score."""
    return runs.pivot_table(score, "method", "level", sort=False)


def format_curve_table(runs: pd.DataFrame, score: str) -> str:
    curves = compute_mean_curves(runs, score)
    rows = [
        [method, *(f"{value:.2f}" for value in curve), curve.mean()]
        for method, curve in curves.iterrows()
    ]
    return format_table([score, *(f"{level:g}" for level in curves.columns), "mean"], rows)


def plot_curves(runs: pd.DataFrame, scores: list[str], level_name: str, path: Path) -> None:
    """One panel for each score. Times get a logarithmic axis."""
    from matplotlib.figure import Figure

    figure = Figure((2.6 * len(scores) + 1.8, 2.5), layout="constrained")
    for ax, score in zip(figure.subplots(1, len(scores)), scores, strict=True):
        curves = compute_mean_curves(runs, score)
        for (method, curve), color, marker in zip(
            curves.iterrows(), _COLORS, _MARKERS, strict=False
        ):
            ax.plot(curve, color=color, marker=marker, markersize=3, linewidth=1.2, label=method)
        ax.set(xlabel=level_name, ylabel=score)
        ax.set(**({"yscale": "log"} if "seconds" in score else {"ylim": (-0.03, 1.03)}))
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
