"""The plot of accuracy against the fraction of texts that a confidence threshold keeps."""

import numpy as np

from arraymetrics.report._axes import (
    FRACTION_LIMITS,
    Axes,
    add_legend,
    draw_empty_notice,
    prepare_axes,
)
from arraymetrics.report._tables import format_score

_HIGHLIGHTED_FRACTIONS = (0.5, 0.8, 0.95)


def plot_confidence_curve(ax: Axes | None, curve: dict[str, np.ndarray]) -> Axes:
    """Draw `curve`, the result of `TextReport.by_confidence`, on `ax` or on a new figure."""
    title = "Accuracy of the most confident texts"
    ax = prepare_axes(ax, title, "fraction of texts kept", "accuracy")
    ax.set_xlim(FRACTION_LIMITS)
    fractions, accuracies = curve["kept"], curve["accuracy"]
    if not len(fractions):
        return draw_empty_notice(ax, "No texts")
    ax.autoscale(axis="y")  # the accuracies of a good model are all close to 1
    # Each accuracy applies to all fractions between the previous point and its own.
    handles = ax.plot(
        np.append(0, fractions), np.append(accuracies[0], accuracies), drawstyle="steps-pre"
    )
    handles.append(ax.axhline(accuracies[-1], color="black", linewidth=0.8, linestyle=":"))
    labels = ["the texts kept", f"all texts: {accuracies[-1]:.3f}"]
    for index in np.unique(np.searchsorted(fractions, _HIGHLIGHTED_FRACTIONS)):
        fraction, accuracy = fractions[index], accuracies[index]
        handles += ax.plot(fraction, accuracy, "o")
        threshold = format_score(float(curve["confidence"][index]))
        labels.append(f"confidence ≥ {threshold} keeps {fraction:.0%}: {accuracy:.3f}")
    add_legend(ax, handles, labels, {}, columns=2)
    return ax
