"""Assemble the sections of a segmentation report's HTML page."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from arraymetrics.report._axes import Figure
from arraymetrics.report._class_plots import choose_confusion_figure_size
from arraymetrics.report._comparison import ModelComparison
from arraymetrics.report._html import Image, Part, save_page
from arraymetrics.report._image_ids import ImageProvider, format_image_name
from arraymetrics.report._intervals import TooFewSamplesError
from arraymetrics.report._resampling import compute_intervals, pair_items
from arraymetrics.report._segmentation import tables
from arraymetrics.report._segmentation.evaluation import Evaluation
from arraymetrics.report._segmentation.examples import Examples, encode_row
from arraymetrics.report._segmentation.label_maps import MapProvider
from arraymetrics.report._segmentation.plots import draw_class_bars, draw_confusions

# These limit a page to 30 rows of panels, whatever the size of the data set.
_WORST_IMAGE_ROWS = 12
_EXAMPLE_ROWS = 6  # of confusions, of classes, and of images that got worse
_MAX_TABLE_ROWS = 15
_CLASS_FIGURE_SIZE = (14, 4.5)  # in inches


def save_segmentation_page(
    path: str | os.PathLike[str],
    title: str,
    evaluation: Evaluation,
    resamples: int,
    images: ImageProvider | None = None,
    label_maps: MapProvider | None = None,
    comparison: ModelComparison | None = None,
) -> None:
    """Write the page of an evaluation. The other arguments are those of `save_html`."""
    can_draw = not (images is None and label_maps is None and evaluation.load_maps is None)
    examples = Examples(evaluation, images, label_maps) if can_draw else None
    sections = {"Summary": _iter_summary_parts(evaluation, resamples)}
    if comparison is not None:
        parts = _iter_comparison_parts(evaluation, comparison, examples, images)
        sections = {"Comparison": parts, **sections}
    if evaluation.stored_images is not None:
        sections["Worst images"] = _iter_worst_image_parts(evaluation, examples)
    sections["Classes"] = _iter_class_parts(evaluation, examples)
    if evaluation.has_confusions:
        sections["Confusions"] = _iter_confusion_parts(evaluation, examples)
    with examples.source.summarize_failures() if examples else contextlib.nullcontext():
        save_page(path, title, sections)


def _iter_summary_parts(evaluation: Evaluation, resamples: int) -> Iterator[Part]:
    """Yield the summary with its intervals, or why it has none, and the types of error."""
    if evaluation.stored_images is None:
        yield tables.build_summary_table(evaluation)
        yield "Evaluate with diagnostics=True to add intervals and the worst images."
    else:
        items = evaluation.build_resampling_items()
        yield f"Images: {len(items.ids):,}. Resamples of them for each interval: {resamples:,}."
        try:
            intervals = compute_intervals(items, resamples, level=0.95, seed=0)
        except TooFewSamplesError as error:
            yield from (tables.build_summary_table(evaluation), str(error))
        else:
            yield tables.build_summary_table(evaluation, intervals)
    yield from evaluation.build_error_tables()


def _iter_worst_image_parts(evaluation: Evaluation, examples: Examples | None) -> Iterator[Part]:
    """Yield the table of the worst images, and the panels of the first."""
    yield tables.build_worst_image_table(evaluation, _MAX_TABLE_ROWS)
    if examples is None:
        yield "Pass `label_maps` to `save_html` to add overlays."
    elif len(evaluation.worst_images):
        yield evaluation.error_legend
        for image in evaluation.worst_images[:_WORST_IMAGE_ROWS].tolist():
            yield encode_row(examples.describe_image(image), "", examples.render_image(image))


def _iter_class_parts(evaluation: Evaluation, examples: Examples | None) -> Iterator[Part]:
    """Yield the plot and the table of the classes, and examples of the weakest."""
    figure = Figure(figsize=_CLASS_FIGURE_SIZE, layout="constrained")
    draw_class_bars(figure.subplots(), evaluation)
    yield Image(figure, f"The {evaluation.class_score_name} of each class")
    yield tables.build_class_table(evaluation)
    scores = evaluation.per_class[evaluation.score_keys[0]]
    # Of classes with equal scores, those with more data are the more informative.
    order = np.lexsort((evaluation.class_weights[:-1], scores))
    indices = order[(evaluation.has_targets & (scores < 1))[order]][:_EXAMPLE_ROWS].tolist()
    if examples is None or not indices:
        return
    yield "The weakest classes that have targets, each with its errors where they cost the most:"
    for index in indices:
        name = evaluation.class_names[index]
        title = f"{name}, {evaluation.class_score_name} {scores[index]:.3f}"
        yield examples.build_row(title, functools.partial(_select_class, index))


def _iter_confusion_parts(evaluation: Evaluation, examples: Examples | None) -> Iterator[Part]:
    """Yield the table and the plot of the confusions, and examples of the costliest."""
    yield tables.build_confusion_table(evaluation, _MAX_TABLE_ROWS)
    size = choose_confusion_figure_size(evaluation.confusions[0])
    figure = Figure(figsize=size, layout="constrained")
    draw_confusions(figure.subplots(), evaluation)
    yield Image(figure, "The confusions")
    (true, predicted, _), losses = evaluation.ranked_confusions
    if examples is None or not len(losses):
        return
    yield "The costliest confusions, each on the image where it costs the most:"
    for cell in list(zip(true.tolist(), predicted.tolist(), strict=True))[:_EXAMPLE_ROWS]:
        title = " → ".join(evaluation.class_names[index] for index in cell)
        yield examples.build_row(title, functools.partial(_select_confusion, cell))


def _iter_comparison_parts(
    first: Evaluation,
    comparison: ModelComparison,
    examples: Examples | None,
    images: ImageProvider | None,
) -> Iterator[Part]:
    """Yield the differences, and the errors of both models on the images that got worse."""
    yield from (comparison.build_summary_table(), comparison.build_class_table())
    second = comparison.evaluations[1]
    assert isinstance(second, Evaluation)
    if examples is not None and second.load_maps is not None:
        first_indices = pair_items(first.build_resampling_items(), second.build_resampling_items())
        key, second_examples = first.image_score_key, Examples(second, images, None)
        before, after = first.per_image[key][first_indices], second.per_image[key]
        order = np.argsort(after - before, kind="stable")
        for index in order[(after < before)[order]][:_EXAMPLE_ROWS].tolist():
            overlays = examples.render_image(first_indices.item(index))
            yield encode_row(
                format_image_name(second.images, index),
                f"{tables.get_heading(first, key)} drops from {before[index]:.3f} to "
                f"{after[index]:.3f}",
                {
                    "target": overlays["target"],
                    "errors of the first model": overlays["errors"],
                    "errors of the second model": second_examples.render_image(index)["errors"],
                },
            )
    yield f"The sections after the comparison describe {comparison.model_names[0]} alone."


def _select_class(index: int, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return (true == index) | (predicted == index)


def _select_confusion(cell: Sequence[int], true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return (true == cell[0]) & (predicted == cell[1])
