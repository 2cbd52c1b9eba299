"""The public interface of the segmentation reports.

The modules that draw are imported inside methods, so that only plots need matplotlib.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from arraymetrics._array.sparse_zeros import allocate_sparse_zeros
from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import (
    InputTypeError,
    check_choice,
    get_type_name,
    parse_non_negative_int,
)
from arraymetrics.report import _resampling as resampling
from arraymetrics.report._comparison import ModelComparison
from arraymetrics.report._csv import save_columns
from arraymetrics.report._image_ids import ImageProvider
from arraymetrics.report._intervals import Interval
from arraymetrics.report._segmentation import tables
from arraymetrics.report._segmentation.evaluation import Columns, Evaluation
from arraymetrics.report._segmentation.label_maps import MapProvider
from arraymetrics.report._tables import Table, format_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from arraymetrics.report._segmentation.panoptic import PanopticEvaluation

_ReportT = TypeVar("_ReportT", bound="SegmentationReport")
_PRINTED_CONFUSIONS = 5


class SegmentationReport:
    """The summary, the classes, the confusions and the images of one evaluation.

    Get one from [`semantic_report`][arraymetrics.semantic_report] or a metric's `report`, and print
    it. It holds NumPy arrays, and later updates of the metric do not change it. Undefined values
    are NaN. Whatever concerns single images needs diagnostics.

    A column `loss` is the part of the distance from mIoU, or from PQ, to 1 that a row causes.

    Attributes:
        classes (numpy.ndarray): The labels, in the order of every per-class array.
        class_names (list[str]): Their names. A duplicate name has its label appended.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self.classes: np.ndarray = evaluation.classes
        self.class_names: list[str] = evaluation.class_names

    @property
    def image_ids(self) -> np.ndarray:
        """The id of each image, or its position, in the input's order."""
        return self._evaluation.images.ids

    @property
    def summary(self) -> dict[str, float]:
        """The scalars of `semantic_iou` or of `panoptic_quality`."""
        return self._evaluation.summary

    @property
    def per_class(self) -> Columns:
        """The columns of the table, each `[classes]`.

        They are `iou`, `dice`, `precision`, `accuracy` (the recall), `target_pixels` and
        `pred_pixels`, or else `pq`, `sq`, `rq`, `tp`, `fp` and `fn`.
        """
        return self._evaluation.per_class

    @property
    def per_image(self) -> Columns:
        """Columns with a row for each of `image_ids`.

        They are `image` and `loss`, with `pixel_accuracy`, `miou`, `target_pixels` and
        `error_pixels`, or else with `tp`, `fp`, `fn` and the `pq` of all classes pooled.
        """
        return self._evaluation.per_image

    @property
    def unpredicted_classes(self) -> list[str]:
        """The names of the classes that have targets and no prediction, most targets first."""
        return self._evaluation.unpredicted_classes

    def worst(self, n: int = 10) -> Columns:
        """Return up to `n` rows of `per_image` with errors, by ascending pixel accuracy or PQ."""
        indices = self._evaluation.worst_images[: parse_non_negative_int("n", n)]
        return {key: column[indices] for key, column in self.per_image.items()}

    def confusions(self, n: int | None = 20) -> Columns:
        """List up to `n` confusions between two classes, or all, by descending `loss`.

        The other columns are the names `true` and `predicted`, the `count` of pixels or segments,
        and that count as a `fraction` of the true class.
        """
        rows = slice(None if n is None else parse_non_negative_int("n", n))
        return {key: column[rows] for key, column in self._evaluation.list_confusions().items()}

    def confusion_matrix(self) -> np.ndarray:
        """Count pixels or segments `[classes + 1, classes + 1]`: rows true, columns predicted.

        The last column has the pixels that are predicted as no class, or the targets that no
        prediction of any class matches. The last row has the predictions without such a target.
        """
        cells, size = self._evaluation.confusions[0], len(self.classes) + 1
        matrix = allocate_sparse_zeros((size, size), np.int64)
        matrix[cells.true, cells.predicted] = cells.counts
        return matrix

    def subset(self: _ReportT, ids_or_mask: Iterable[Any] | InputArray) -> _ReportT:
        """Return the report for some of the images, with the same classes.

        Args:
            ids_or_mask: Some of `image_ids`, or a boolean for each of them.
        """
        mask = resampling.parse_subset_mask("image", self.image_ids.tolist(), ids_or_mask)
        return type(self)(self._evaluation.select_images(mask))

    def interval(
        self, resamples: int = 1000, level: float = 0.95, seed: int = 0
    ) -> dict[str, Interval]:
        """Estimate `(low, high)` for each defined value of `summary`, by resampling the images.

        The arguments are those of [`compare`][arraymetrics.compare].
        """
        return resampling.compute_intervals(self._build_resampling_items(), resamples, level, seed)

    def to_dict(self, per_class: bool = True) -> dict[str, float]:
        """Return flat, finite floats for `log_dict`, TensorBoard or Weights & Biases.

        Args:
            per_class: Whether to add the scores of each class to those of `summary`, as in
                `iou_per_class/road`.
        """
        values = dict(self.summary)
        for key in self._evaluation.score_keys if per_class else ():
            for name, value in zip(self.class_names, self.per_class[key].tolist(), strict=True):
                values[f"{key}_per_class/{name}"] = value
        return {key: value for key, value in values.items() if math.isfinite(value)}

    def to_text(self, per_class: bool = True) -> str:
        """Return the text that `print` shows, optionally without the table of classes."""
        return "\n\n".join(map(format_table, self._build_tables(per_class)))

    def save_csv(self, path: str | os.PathLike[str], table: str = "classes") -> None:
        """Write a table as a CSV file, in which no name becomes a formula.

        Args:
            path: The file to write.
            table: `"classes"`, `"images"`, `"confusions"` or, for panoptic quality, `"segments"`.
        """
        builders = self._evaluation.get_csv_tables()
        check_choice("table", table, tuple(builders))
        save_columns(path, [builders[table]()])

    def save_html(
        self,
        path: str | os.PathLike[str],
        title: str = "Segmentation report",
        resamples: int = 1000,
        *,
        images: ImageProvider | None = None,
        label_maps: MapProvider | None = None,
        compare: SegmentationReport | None = None,
        model_names: Sequence[str] = ("this report", "the compared report"),
    ) -> None:
        """Write one self-contained page, with intervals and plots. It needs the extra `plot`.

        It shows the target, the prediction and the errors of up to 30 images: the worst ones, and
        examples of the weakest classes and of the costliest confusions.

        Args:
            path: The file to write.
            title: The page's heading.
            resamples: The number of resamples to draw for the intervals.
            images: The directory of the photographs, or a function from one of `image_ids` to a
                path, an array or a Pillow image. By default the canvas is blank.
            label_maps: A function from one of `image_ids` to its prediction and its target. Only
                the report of a metric class needs it, since a state keeps no pixels.
            compare: Another model's report on the same data. The page then starts with its
                differences from this one.
            model_names: The names of this model and of the compared one.
        """
        from arraymetrics.report._segmentation.sections import save_segmentation_page

        comparison = None
        if compare is not None:
            comparison = self._build_comparison(compare, model_names, resamples)
        save_segmentation_page(
            path, title, self._evaluation, resamples, images, label_maps, comparison
        )

    def plot_classes(self, ax: Axes | None = None) -> Axes:
        """Plot the IoU or the PQ of each class, on `ax` or a new figure. Plots need `plot`."""
        from arraymetrics.report._segmentation.plots import draw_class_bars

        return draw_class_bars(ax, self._evaluation)

    def plot_confusions(self, ax: Axes | None = None) -> Axes:
        """Plot the confusion matrix; of more than 100 classes, the most frequent confusions."""
        from arraymetrics.report._segmentation.plots import draw_confusions

        return draw_confusions(ax, self._evaluation)

    def plot_image(
        self,
        image_id: Any,
        image: Any = None,
        label_maps: MapProvider | None = None,
        figure: Figure | None = None,
    ) -> Figure:
        """Plot one image's target, prediction and errors.

        Args:
            image_id: One of `image_ids`.
            image: The photograph's path, an array, a Pillow image, or a directory in which to
                find it. By default it is a blank canvas.
            label_maps: As for `save_html`.
            figure: An empty figure to draw on; by default a new one from pyplot.
        """
        from arraymetrics.report._image_source import resolve_single_image
        from arraymetrics.report._segmentation.examples import Examples
        from arraymetrics.report._segmentation.plots import draw_overlays

        mask = resampling.parse_subset_mask("image", self.image_ids.tolist(), [image_id])
        index = int(mask.argmax())
        examples = Examples(self._evaluation, resolve_single_image(image), label_maps)
        with examples.source.summarize_failures():
            overlays = examples.render_image(index)
        return draw_overlays(figure, examples.describe_image(index), overlays)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from arraymetrics.report._html import render_fragment

        return render_fragment(self._build_tables(per_class=True))

    def _build_resampling_items(self) -> resampling.Items:
        return self._evaluation.build_resampling_items()

    def _build_comparison(
        self, other: SegmentationReport, model_names: Sequence[str], resamples: int = 1000
    ) -> ModelComparison:
        if not isinstance(other, SegmentationReport):
            raise InputTypeError(
                f"Expected `compare` to be a segmentation report, got {get_type_name(other)}."
            )
        first, second = self._evaluation, other._evaluation
        return ModelComparison(first, second, model_names, resamples, first.class_score_name)

    def _build_tables(self, per_class: bool) -> list[Table]:
        evaluation = self._evaluation
        result = [tables.build_summary_table(evaluation)]
        if per_class:
            result.append(tables.build_class_table(evaluation))
        if evaluation.has_confusions:
            result.append(tables.build_confusion_table(evaluation, _PRINTED_CONFUSIONS))
        return result


class PanopticReport(SegmentationReport):
    """A [`SegmentationReport`][arraymetrics.SegmentationReport] that also has segments.

    Get one from [`panoptic_report`][arraymetrics.panoptic_report] or a metric's `report`. Its
    confusions need diagnostics too.
    """

    _evaluation: PanopticEvaluation

    def errors(self) -> Columns:
        """Return the `count` and the `loss` of each `type` of error. The losses sum to 1 - PQ.

        `boundary` is a match with an IoU below 1, and `classification` a pair that would match if
        its classes were equal. `localization` is an unmatched segment whose nearest segment has its
        class and an IoU from 0.1. Other targets are `missed`, and other predictions `background`.
        """
        return self._evaluation.list_errors()

    def segments(self) -> Columns:
        """List each target and each predicted segment.

        The columns are `image`, `side` (`"target"` or `"pred"`), `id`, `label`, `name`, `area`,
        `outcome` (`"tp"`, `"fp"`, `"fn"` or `"ignored"`) and the type of `error`. `nearest_id`,
        `nearest_name` and `nearest_iou` describe the other side's segment with the largest IoU.
        """
        return self._evaluation.list_segments()
