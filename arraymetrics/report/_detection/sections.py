"""Assemble the sections of a detection report's HTML page."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from arraymetrics.report import _resampling as resampling
from arraymetrics.report._axes import Figure
from arraymetrics.report._detection import gallery_sections
from arraymetrics.report._detection.confidence_sections import (
    iter_calibration_parts,
    iter_label_error_parts,
)
from arraymetrics.report._detection.error_plots import ERROR_FIGURE_SIZE, draw_error_bars
from arraymetrics.report._detection.errors import build_error_table
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.gallery.builder import Gallery
from arraymetrics.report._detection.gallery.lists import ObjectList, rank_worst_images
from arraymetrics.report._detection.gallery.objects import ReportObjects
from arraymetrics.report._detection.plots import draw_overview
from arraymetrics.report._detection.tables import describe_operating_point
from arraymetrics.report._html import Image, Part, save_page
from arraymetrics.report._image_ids import ImageProvider
from arraymetrics.report._intervals import TooFewSamplesError
from arraymetrics.report._tables import Table, format_score

# The parts under each heading. An `ObjectList` needs diagnostics.
Sections: TypeAlias = Mapping[str, Iterable[Part | ObjectList]]

_MAX_TABLE_ROWS = 20  # of the worst images
_MIN_RESAMPLES, _MAX_RESAMPLES = 100, 1000  # with 100, an interval's width varies by about 7%
_MAX_RESAMPLED_ROWS = 30_000_000  # over all resamples, which then take about two seconds
_ROWS_PER_TARGET = 4  # a target costs as much as this many predictions


def save_detection_page(
    path: str | os.PathLike[str],
    title: str,
    evaluation: Evaluation,
    resamples: int | None,
    images: ImageProvider | None = None,
    extra_sections: Sections | None = None,
    score: float | None = None,
) -> None:
    """Write the page of an evaluation.

    Args:
        path: The file to write.
        title: The page's heading.
        evaluation: The evaluation. Without diagnostics, the page has no gallery.
        resamples: The number of resamples to draw for the intervals, or None to choose it.
        images: The images to draw the objects on; by default blank canvases.
        extra_sections: Sections that precede the evaluation's own.
        score: The score threshold of the outcomes; by default the one with the best F1.
    """
    resamples = choose_resample_count(evaluation) if resamples is None else resamples
    score = _choose_min_score(evaluation) if score is None else score
    gallery = None
    if evaluation.settings.diagnostics or images is not None:  # raises without diagnostics
        gallery = Gallery(ReportObjects(evaluation, score, evaluation.default_iou), images)
    sections = {**(extra_sections or {}), **_build_sections(evaluation, resamples, score, gallery)}
    parts = {
        heading: [_convert_part(part, gallery) for part in section]
        for heading, section in sections.items()
    }
    save_page(path, title, parts, gallery.build_script() if gallery else None)


def choose_resample_count(evaluation: Evaluation) -> int:
    """Choose a page's default number of resamples, which is lower for a large data set."""
    matches = evaluation.matches
    row_count = len(matches.preds.label) + _ROWS_PER_TARGET * len(matches.targets.label)
    affordable_count = _MAX_RESAMPLED_ROWS // max(row_count, 1)
    return min(max(affordable_count, _MIN_RESAMPLES), _MAX_RESAMPLES)


def _choose_min_score(evaluation: Evaluation) -> float:
    """Choose the score with the best F1, rounded as it is printed so that readers can reuse it."""
    best_point = evaluation.best_f1.overall
    has_threshold = best_point.tp and np.isfinite(best_point.score)
    return float(format_score(best_point.score)) if has_threshold else -np.inf


def _build_sections(
    evaluation: Evaluation, resamples: int, score: float, gallery: Gallery | None
) -> Sections:
    """Build the evaluation's own sections, with outcomes at `score`."""
    summary_parts = _iter_summary_parts(evaluation, resamples)
    class_parts = _iter_class_parts(evaluation, score, gallery)
    calibration_parts = iter_calibration_parts(evaluation)
    if gallery is None:
        worst_parts = [_list_worst_images(evaluation, score)]
        return {
            "Summary": summary_parts,
            "Worst images": worst_parts,
            "Classes": class_parts,
            "Calibration": calibration_parts,
        }
    return {
        "Summary": summary_parts,
        "Worst images": gallery_sections.iter_worst_image_parts(gallery, score),
        "Error types": _iter_error_parts(evaluation, gallery),
        "Label errors": iter_label_error_parts(evaluation),
        "Classes": class_parts,
        "Confusions": gallery_sections.iter_confusion_parts(gallery, score),
        "Calibration": calibration_parts,
    }


def _convert_part(part: Part | ObjectList, gallery: Gallery | None) -> Part:
    if not isinstance(part, ObjectList):
        return part
    assert gallery is not None
    return gallery.add_list(part)


def _iter_summary_parts(evaluation: Evaluation, resamples: int) -> Iterator[Part]:
    """Yield the data set's size, the summary with its intervals, or why it has none."""
    items = evaluation.build_resampling_items()
    image_count, target_counts = len(items.ids), evaluation.per_class["targets"]
    yield (
        f"Images: {image_count:,}. Targets: {target_counts.sum():,}. "
        f"Classes with targets: {np.count_nonzero(target_counts):,}. "
        f"Resamples of the images for each interval: {resamples:,}."
    )
    try:
        intervals = resampling.compute_intervals(items, resamples, level=0.95, seed=0)
    except TooFewSamplesError as error:
        yield from (evaluation.build_summary_table(), str(error))
    else:
        yield evaluation.build_summary_table(intervals)
    if not evaluation.settings.diagnostics:
        yield "Evaluate with diagnostics=True to add the types of error and the confusions."


def _iter_class_parts(
    evaluation: Evaluation, score: float, gallery: Gallery | None
) -> Iterator[Part]:
    """Yield the overview figure and the table of classes."""
    figure = draw_overview(Figure(), evaluation, evaluation.default_iou)
    yield Image(figure, "Precision and recall, and the AP of each class")
    table = evaluation.build_class_table()
    if gallery is not None:
        condition = describe_operating_point(evaluation.settings, score, evaluation.default_iou)
        yield f"Click a class to see its objects {condition}."
        table = gallery_sections.add_class_links(gallery, table)
    yield table


def _iter_error_parts(evaluation: Evaluation, gallery: Gallery) -> Iterator[Part | ObjectList]:
    """Yield the table and the plot of the error types, and the objects of each type."""
    errors = evaluation.compute_errors(evaluation.default_iou)
    table, error_lists = gallery_sections.add_error_links(gallery, build_error_table(errors))
    yield table
    figure = Figure(figsize=ERROR_FIGURE_SIZE, layout="constrained")
    draw_error_bars(figure.subplots(), errors)
    yield Image(figure, "The gain from each fix")
    if error_lists:
        yield "The most confident errors of each type, and the largest missed targets:"
        yield from error_lists


def _list_worst_images(evaluation: Evaluation, score: float) -> Part:
    """Tabulate the images with the lowest F1 at `score`, or say that there are none."""
    condition = describe_operating_point(evaluation.settings, score, evaluation.default_iou)
    columns = evaluation.count_per_image(score, evaluation.default_iou)
    indices = rank_worst_images(columns)[:_MAX_TABLE_ROWS]
    if not len(indices):
        return f"No image has an error {condition}."
    counts = [columns[key] for key in ("targets", "tp", "fn", "fp")]
    rows = [
        [str(columns["image"][index]), *(f"{column[index]:,}" for column in counts)]
        for index in indices
    ]
    header = ["image", "targets", "found", "missed", "false positives"]
    note = evaluation.images.id_hint.strip()
    return Table(f"Images with the lowest F1 {condition}", header, rows, note)
