"""Draw the scores and the confusions of classes with matplotlib, for reports of any type."""

from typing import Any

import numpy as np

from arraymetrics.report._axes import Axes, draw_empty_notice, prepare_axes
from arraymetrics.report._confusions import Confusions
from arraymetrics.report._fonts import format_class_names
from arraymetrics.report._names import NamedClasses, get_display_width

_MAX_BARS = 100  # more classes are drawn as one filled step curve
_MAX_ANNOTATED_BARS = 20
_SAMPLED_NAME_COUNT = 60  # of the classes under a step curve
_MAX_MATRIX_CLASSES = 100
_MAX_ANNOTATED_CLASSES = 24  # in a matrix whose cells show their counts
_MAX_CONFUSION_BARS = 30
_MAX_LIGHT_FRACTION = 0.4  # a cell with a larger fraction is dark, and needs white digits


def draw_score_bars(
    ax: Axes | None,
    classes: NamedClasses,
    name: str,
    scores: np.ndarray,
    dot_name: str,
    dot_scores: np.ndarray,
) -> Axes:
    """Draw `scores [classes]` as bars in descending order, and `dot_scores [classes]` as dots."""
    count = len(classes)

    ax = prepare_axes(ax, "", "", name, width=14 if count > _MAX_ANNOTATED_BARS else 8)
    ax.set_title(f"{name} per class", loc="left")  # the legend is on the right
    ax.grid(visible=False, axis="x")
    ax.set_ylim(0, 1.06)
    if not count:
        return draw_empty_notice(ax, "No targets")
    order, positions = np.argsort(-scores, kind="stable"), np.arange(count)
    if count <= _MAX_BARS:
        bars = ax.bar(positions, scores[order], width=0.75, label=name)
        if count <= _MAX_ANNOTATED_BARS:
            background = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.bar_label(bars, fmt="%.2f", fontsize="small", padding=2, bbox=background)
        ticks = positions
    else:
        ax.stairs(scores[order], np.arange(count + 1) - 0.5, fill=True, label=name)
        ticks = np.linspace(0, count - 1, _SAMPLED_NAME_COUNT).round().astype(int)
        ax.set_xlabel(f"{count:,} classes, of which {_SAMPLED_NAME_COUNT} are named")
    if not (dot_scores < 0).any() and (dot_scores != scores).any():
        size = 5 if count <= _MAX_BARS else 1.5
        ax.plot(
            positions, dot_scores[order], "o", color="C1", markersize=size, zorder=4, label=dot_name
        )
    if count > 1:
        ax.axhline(
            scores.mean(), color="black", linewidth=1, ls="--", label=f"mean {scores.mean():.3f}"
        )
    # The axis spans at least eight bars, so that fewer do not become wide.
    margin = max((8 - count) / 2, 0) + 0.6 + count / 200
    ax.set_xlim(-margin, count - 1 + margin)
    names, font = format_class_names([classes[index] for index in order[ticks]])
    ax.set_xticks(ticks, names, **font, **_choose_tick_rotation(names))
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0)
    return ax


def choose_confusion_figure_size(cells: Confusions) -> tuple[float, float]:
    """Choose a width and height in inches at which the plot of `cells` is legible."""
    row_count = len(np.union1d(cells.true, cells.predicted))
    if row_count > _MAX_MATRIX_CLASSES + 1:
        return 9, 8
    height = min(4.5 + 0.28 * row_count, 13)
    return height + 1, height


def draw_confusion_cells(
    ax: Axes | None,
    cells: Confusions,
    classes: NamedClasses,
    condition: str,
    unit: str = "targets",
    background_name: str = "background",
) -> Axes:
    """Draw the matrix of the classes that occur, or bars if there are too many classes.

    Args:
        ax: The axes, or None for those of a new figure.
        cells: The confusions.
        classes: All classes that `cells` can index.
        condition: The end of the title.
        unit: What `cells` count, in the plural.
        background_name: The name of the last row and column.
    """
    class_count = len(classes)
    class_indices = np.union1d(cells.true, cells.predicted)
    class_indices = class_indices[class_indices < class_count]  # without the background

    ax = prepare_axes(ax, "", "", "", *choose_confusion_figure_size(cells))
    if len(class_indices) > _MAX_MATRIX_CLASSES:
        ax.set_title(f"Most frequent confusions among {len(class_indices):,} classes\n{condition}")
        cells = cells.select_top_confusions(class_count, _MAX_CONFUSION_BARS)
        return _draw_confusion_bars(ax, classes, cells, unit)
    ax.set_title(f"Confusions {condition}")
    if not len(class_indices):
        return draw_empty_notice(ax, "No targets and no predictions")
    matrix = np.zeros((len(class_indices) + 1,) * 2, int)
    rows, columns = map(class_indices.searchsorted, (cells.true, cells.predicted))
    matrix[rows, columns] = cells.counts
    return _draw_matrix(ax, matrix, [classes[index] for index in class_indices], background_name)


def _draw_matrix(ax: Axes, counts: np.ndarray, classes: NamedClasses, background_name: str) -> Axes:
    """Draw `counts [classes + 1, classes + 1]`, shaded by each cell's fraction of its row."""
    from matplotlib import colormaps, colors, ticker

    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # An empty cell is white. The colormap starts above white, so that one confusion is visible.
    image = ax.imshow(
        np.ma.masked_equal(fractions, 0),
        colors.ListedColormap(colormaps["Blues"](np.linspace(0.2, 1, 256))),
        norm=colors.PowerNorm(0.6, 0, 1),
        interpolation="nearest",
        aspect="auto",
        zorder=1,
    )
    colorbar_ax, percent_format = ax.inset_axes((1.03, 0.2, 0.025, 0.6)), ticker.PercentFormatter(1)
    ax.figure.colorbar(image, colorbar_ax, label="fraction of the row", format=percent_format)

    names, font = format_class_names(classes)
    names, ticks = [*names, background_name], np.arange(len(counts))
    font["fontsize"] = min(10, 620 / len(counts))
    ax.set_xticks(ticks, names, **(_choose_tick_rotation(names) | font))
    ax.set_yticks(ticks, names, **font)
    ax.set(xlabel="predicted", ylabel="true", ylim=(len(counts) - 0.5, -0.5))
    is_annotated = len(classes) <= _MAX_ANNOTATED_CLASSES
    ax.grid(visible=not is_annotated)
    for draw_line in (ax.axhline, ax.axvline):  # to separate the background
        draw_line(len(classes) - 0.5, color="black", linewidth=0.6)
    if is_annotated:
        font_size = 10 if len(classes) <= 8 else 7.5
        for row, column in np.argwhere(counts).tolist():
            color = "white" if fractions[row, column] > _MAX_LIGHT_FRACTION else "black"
            text = _format_count(counts[row, column])
            ax.text(column, row, text, ha="center", va="center", color=color, fontsize=font_size)
    return ax


def _format_count(count: int) -> str:
    """Format `count` with at most four characters, up to 10**12."""
    if count < 10_000:
        return str(count)
    for divisor, suffix in ((10**3, "k"), (10**6, "M")):
        if round(count / divisor) < 1000:
            return f"{count / divisor:.{int(count < 9.95 * divisor)}f}{suffix}"
    return f"{count / 10**9:.{int(count < 9.95e9)}f}G"


def _draw_confusion_bars(ax: Axes, classes: NamedClasses, cells: Confusions, unit: str) -> Axes:
    """Draw a bar for each of `cells`, labeled with its true and its predicted class."""
    bar_count = len(cells.counts)
    if not bar_count:
        return draw_empty_notice(ax, "No class is confused with another")
    names, font = format_class_names([classes[index] for index in (*cells.true, *cells.predicted)])
    name_pairs = zip(names[:bar_count], names[bar_count:], strict=True)
    tick_labels = [f"{true} → {predicted}" for true, predicted in name_pairs]
    annotations = [f"{count:,}" for count in cells.counts]
    draw_horizontal_bars(ax, tick_labels, cells.counts, annotations, fontsize=9, **font)
    ax.set(xlabel=unit, ylabel="true → predicted")
    ax.locator_params(axis="x", integer=True)
    return ax


def draw_horizontal_bars(
    ax: Axes, names: list[str], values: np.ndarray, annotations: list[str], **font: Any
) -> None:
    """Draw bars from the top down, each with its annotation at the end."""
    positions = np.arange(len(names))
    ax.bar_label(ax.barh(positions, values, height=0.7), annotations, padding=3, fontsize=9)
    ax.set_yticks(positions, names, **font)
    ax.set(xlim=(0, 1.12 * values.max() or 1), ylim=(max(len(names), 6) - 0.4, -0.6))
    ax.grid(visible=False, axis="y")


def _choose_tick_rotation(texts: list[str]) -> dict[str, Any]:
    """Choose the text properties with which the tick labels `texts` of an x axis do not overlap."""
    if len(texts) == 1 or max(len(texts), 8) * max(map(get_display_width, texts)) <= 72:
        return {}
    if len(texts) <= _MAX_ANNOTATED_BARS:
        return {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    return {"rotation": 90, "fontsize": 9 if len(texts) <= 80 else 7.5}
