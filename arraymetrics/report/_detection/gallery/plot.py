"""Draw one image and its objects with matplotlib."""

from typing import Any

from arraymetrics._metrics.average_precision.state.tables import PREDS
from arraymetrics.report._axes import Axes, create_figure
from arraymetrics.report._detection.evaluation import Evaluation, MinScore
from arraymetrics.report._detection.gallery.canvas_source import CanvasSource
from arraymetrics.report._detection.gallery.objects import (
    ERROR_OUTCOMES,
    STYLES,
    DrawnObject,
    ReportObjects,
    Style,
)
from arraymetrics.report._detection.images import select_images
from arraymetrics.report._fonts import format_class_names, format_text
from arraymetrics.report._image_source import resolve_single_image
from arraymetrics.report._resampling import parse_subset_mask

_FIGURE_INCHES = 8  # along the longer side of the image
_MAX_PIXELS = 2000  # likewise
_MAX_LABELS = 40  # with more objects, only that many of the errors are labeled
_LABEL_HEIGHT_FRACTION = 0.04
_LABEL_WIDTH_FRACTION = 0.3
_MAX_TITLE_LENGTH = 50
_CANVAS_COLOR = "#30363d"


def draw_image(
    ax: Axes | None, evaluation: Evaluation, image_id: Any, image: Any, score: MinScore, iou: float
) -> Axes:
    """Draw the image with the id `image_id`, or a blank canvas if `image` is None."""
    matches, images = evaluation.matches, evaluation.images
    input_ids = images.ids[images.input_order].tolist()
    mask = parse_subset_mask("image", input_ids, [image_id], images.id_hint)
    one_image = Evaluation(*select_images(matches, images, mask), evaluation.class_names)
    objects = ReportObjects(one_image, score, iou)
    source = CanvasSource(objects, resolve_single_image(image), images.file_names)
    with source.summarize_failures():
        canvas, pixels, _ = source.load_image(
            0, source.locate_image(0), lambda canvas: _MAX_PIXELS / max(canvas[:2])
        )
    if ax is None:
        width, height = (_FIGURE_INCHES * size / max(canvas[:2]) for size in canvas[:2])
        ax = create_figure(figsize=(max(width, 5), height + 0.9), layout="constrained").subplots()
    if pixels is not None:
        pixels.thumbnail((_MAX_PIXELS, _MAX_PIXELS))
        ax.imshow(pixels, extent=(0, canvas.width, canvas.height, 0))
    ax.set(xlim=(0, canvas.width), ylim=(canvas.height, 0), aspect="equal", xticks=[], yticks=[])
    ax.set_facecolor(_CANVAS_COLOR)
    suffix = " (could not be read)" if source.failures else ""
    title, font = format_text(objects.get_image_name(0)[-_MAX_TITLE_LENGTH:])
    ax.set_title(title + suffix, **font)

    drawn = [objects.describe_object(*entry, canvas) for entry in objects.list_image_objects(0)]
    for outcome, style in STYLES.items():
        if group := [item for item in drawn if item.outcome == outcome]:
            _draw_shapes(ax, group, style)
    _draw_labels(ax, evaluation, drawn)
    if drawn:
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, fontsize=9, frameon=False)
    return ax


def _draw_shapes(ax: Axes, objects: list[DrawnObject], style: Style) -> None:
    """Draw objects of one outcome, with a dark border that shows on any image."""
    from matplotlib.collections import LineCollection
    from matplotlib.patheffects import withStroke

    lines = LineCollection(
        [line for item in objects for line in item.drawing.lines],
        color=style.color,
        linewidth=style.width,
        linestyle=(0, style.dashes) if style.dashes else "solid",
        path_effects=[withStroke(linewidth=style.width + 1.2, foreground="black")],
        zorder=2 if objects[0].table_name == PREDS else 2.5,  # a solid line would hide equal dashes
        label=f"{style.tag}: {style.description}",
    )
    ax.add_collection(lines, autolim=False)
    if points := [point for item in objects for point in item.drawing.points]:
        marker = "o" if objects[0].table_name == PREDS else "s"
        x, y = zip(*points, strict=True)
        ax.scatter(x, y, s=16, color=style.color, marker=marker, edgecolors="black", zorder=3)


def _draw_labels(ax: Axes, evaluation: Evaluation, objects: list[DrawnObject]) -> None:
    """Label errors and true positives: predictions above their boxes, and targets below."""
    outcomes = ERROR_OUTCOMES if len(objects) > _MAX_LABELS else (*ERROR_OUTCOMES, "tp")
    labeled = [item for item in objects if item.outcome in outcomes][-_MAX_LABELS:]
    class_indices = [evaluation.get_class_index(item.name) for item in labeled]
    names, font = format_class_names(evaluation.get_named_classes(class_indices))
    width, height = ax.get_xlim()[1], ax.get_ylim()[0]
    margin = _LABEL_HEIGHT_FRACTION * height
    for item, name in zip(labeled, names, strict=True):
        left, top, right, bottom = item.box.clip(0, [width, height] * 2)
        y = top if item.table_name == PREDS else bottom
        is_right_aligned = left > (1 - _LABEL_WIDTH_FRACTION) * width  # or it would be clipped
        # Near the canvas's edge, the label goes inside the box.
        is_above = y > margin if item.table_name == PREDS else y > height - margin
        background = {"facecolor": STYLES[item.outcome].color, "linewidth": 0, "pad": 1}
        ax.text(
            right if is_right_aligned else left,
            y,
            item.format_label(name),
            ha="right" if is_right_aligned else "left",
            va="bottom" if is_above else "top",
            fontsize=8,
            bbox=background,
            clip_on=True,
            zorder=4,
            **font,
        )
