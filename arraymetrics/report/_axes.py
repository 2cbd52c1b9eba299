"""Utilities for all plots: the import of matplotlib, the axes and the legend."""

from collections.abc import Mapping, Sequence
from typing import Any

from arraymetrics._core.lazy_imports import require_extra

with require_extra("plot", "Plots need matplotlib"):
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = [
    "FRACTION_LIMITS",
    "Artist",
    "Axes",
    "Figure",
    "add_legend",
    "create_figure",
    "draw_empty_notice",
    "prepare_axes",
]

FRACTION_LIMITS = (-0.02, 1.02)  # the limits of an axis from 0 to 1


def create_figure(**options: Any) -> Figure:
    """Create a pyplot figure. Callers that pass their own axes never import pyplot."""
    from matplotlib import pyplot

    return pyplot.figure(**options)


def prepare_axes(
    ax: Axes | None, title: str, x_label: str, y_label: str, width: float = 7, height: float = 5.5
) -> Axes:
    """Label `ax` and give it a grid and a y range of 0 to 1.

    If `ax` is None, create it on a new figure of `width` by `height` inches.
    """
    if ax is None:
        ax = create_figure(figsize=(width, height), layout="constrained").subplots()
    ax.set(title=title, xlabel=x_label, ylabel=y_label, ylim=FRACTION_LIMITS, axisbelow=True)
    ax.grid(alpha=0.3)
    return ax


def draw_empty_notice(ax: Axes, reason: str) -> Axes:
    """Write in the center of `ax` why it has no data."""
    ax.text(0.5, 0.5, reason, transform=ax.transAxes, ha="center", va="center", color="gray")
    return ax


def add_legend(
    ax: Axes, handles: Sequence[Artist], texts: list[str], font: Mapping[str, Any], columns: int
) -> None:
    """Add a legend below `ax`, where it hides no curve. `font` holds text properties."""
    # The texts are set afterwards, since `legend` drops those that start with an underscore.
    legend = ax.legend(
        handles,
        ["-"] * len(handles),
        ncols=columns,
        fontsize=9,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4,
    )
    legend.set_frame_on(False)
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set(text=text, **font)
