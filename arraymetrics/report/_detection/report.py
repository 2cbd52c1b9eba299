"""The public interface of a detection report.

The modules that draw are imported inside methods, so that only plots need matplotlib.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from arraymetrics._array.sparse_zeros import allocate_sparse_zeros
from arraymetrics._array.typing import InputArray
from arraymetrics._instances import limits
from arraymetrics.report import _resampling as resampling
from arraymetrics.report._detection.calibration import Calibration, compute_calibration
from arraymetrics.report._detection.comparison import get_evaluation
from arraymetrics.report._detection.comparison_tables import DetectionComparison
from arraymetrics.report._detection.errors import Errors, flatten_errors
from arraymetrics.report._detection.evaluation import Evaluation, MinScore, get_best_f1_columns
from arraymetrics.report._detection.images import select_images
from arraymetrics.report._detection.label_errors import (
    DEFAULT_MIN_ERROR_SCORE,
    build_label_error_table,
    rank_label_errors,
)
from arraymetrics.report._detection.match_table import Columns, Matches, build_match_table
from arraymetrics.report._detection.miss_rate import MissRate, compute_miss_rate
from arraymetrics.report._detection.operating_points import (
    BestF1,
    OperatingPoint,
    compute_operating_point,
    find_best_f1,
)
from arraymetrics.report._detection.thresholds import Thresholds, find_thresholds
from arraymetrics.report._image_ids import ImageProvider
from arraymetrics.report._intervals import Interval
from arraymetrics.report._tables import Table, format_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_MATRIX_CLASSES = 25_000


class DetectionReport:
    """The summary, values for each class, operating points, errors and plots of one evaluation.

    Get one from [`detection_report`][arraymetrics.detection_report] or a metric's `report`, and
    print it. It holds NumPy arrays, whatever the input's library, and later updates of the metric
    do not change it.

    With `average="micro"`, only the summary is pooled. All other values need matches within each
    class, which such a metric keeps only with `class_metrics=True` or `diagnostics=True`. Positions
    in `image_ids` skip the images that a metric's `valid` marked as padding.

    Attributes:
        iou_type (str): `"bbox"`, `"segm"`, `"boundary"`, `"keypoints"` or `"polygon"`.
        classes (numpy.ndarray): The labels, in the order of every per-class array.
        class_names (list[str]): Their names. A duplicate name has its label appended.
        image_ids (numpy.ndarray): The id of each image, or its position, in the input's order.
        iou (float): The IoU threshold of `errors`, of the page, and of the best-F1 values in the
            table and in `to_dict`: 0.5, or the lowest threshold if 0.5 is not among them.
    """

    def __init__(self, evaluation: Evaluation, key_prefix: str) -> None:
        self._evaluation, self._key_prefix = evaluation, key_prefix
        self.image_ids: np.ndarray = evaluation.images.ids[evaluation.images.input_order]
        self.iou_type: str = evaluation.matches.iou_type
        self.classes: np.ndarray = evaluation.matches.class_ids
        self.class_names: list[str] = evaluation.class_names
        self.iou: float = evaluation.default_iou

    @property
    def summary(self) -> dict[str, float]:
        """The protocol's summary, under the keys of `mean_average_precision`."""
        return self._evaluation.summary

    @property
    def per_class(self) -> dict[str, np.ndarray]:
        """The columns of the table, each `[classes]`.

        They are `targets`, `map`, `map_50`, `map_75` and `mar_100` (or your largest detection
        limit), then `best_score`, `best_precision`, `best_recall` and `best_f1`. A rate without
        targets is -1.
        """
        return self._evaluation.per_class

    @property
    def unpredicted_classes(self) -> list[str]:
        """The names of the classes that have targets and no prediction, most targets first."""
        return self._evaluation.unpredicted_classes

    def at(self, score: MinScore, iou: float = 0.5) -> OperatingPoint:
        """Compute the counts and rates of the predictions with `scores >= score`.

        Predictions of a class without targets are false positives. Those beyond the largest
        detection limit are excluded, as they are from AP.

        Scores that float32 represents exactly are compared in float32, so a float32 score of 0.7 is
        kept at `0.7`.

        Args:
            score: One number, or one for each of `classes`.
            iou: One of the evaluation's `iou_thresholds`.
        """
        outcomes = self._evaluation.collect_outcomes(iou)
        return compute_operating_point(outcomes, self._evaluation.parse_min_score(score))

    def best_f1(self, iou: float = 0.5) -> BestF1:
        """Find the scores with the best F1, out of all that occur. Equal scores stay together.

        Args:
            iou: One of the evaluation's `iou_thresholds`.
        """
        return find_best_f1(self._evaluation.collect_outcomes(iou))

    def find_threshold(
        self,
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_fppi: float | None = None,
        iou: float = 0.5,
    ) -> Thresholds:
        """Find the score thresholds that meet exactly one limit. Equal scores stay together.

        Where no threshold meets the limit with a true positive, the score is infinity. If that
        applies to `overall`, it warns.

        Args:
            min_precision: Maximize recall, with at least this precision.
            min_recall: Find the highest score with at least this recall.
            max_fppi: Maximize recall, with at most this many false positives per image.
            iou: One of the evaluation's `iou_thresholds`.
        """
        outcomes = self._evaluation.collect_outcomes(iou)
        return find_thresholds(outcomes, len(self.image_ids), min_precision, min_recall, max_fppi)

    def compute_miss_rate(self, iou: float = 0.5, of: Any = None) -> MissRate:
        """Compute the miss rate against the false positives per image, its log average and FROC.

        Args:
            iou: One of the evaluation's `iou_thresholds`.
            of: The name or label of one class; by default all classes are pooled.
        """
        return compute_miss_rate(self._evaluation.pool_outcomes(iou, of), len(self.image_ids))

    def compute_calibration(
        self, bin_count: int = 10, iou: float = 0.5, of: Any = None
    ) -> Calibration:
        """Compare the scores, which must be from 0 to 1, with the precision in each score bin.

        Args:
            bin_count: The number of bins, which have equal widths.
            iou: One of the evaluation's `iou_thresholds`.
            of: The name or label of one class; by default all classes are pooled.
        """
        self._evaluation.check_probabilities("Calibration")
        return compute_calibration(self._evaluation.pool_outcomes(iou, of), bin_count)

    def find_label_errors(
        self, min_score: float = DEFAULT_MIN_ERROR_SCORE, iou: float = 0.5
    ) -> Columns:
        """Rank likely wrong and missing labels. It needs diagnostics, and scores from 0 to 1.

        The columns are `image`, `issue` (`"wrong_label"` or `"missing_label"`) and `score`, which
        descends; the target's `index`, `label` and `name`; the prediction's `suggested_label`,
        `suggested_name`, `pred_index` and `pred_score`; and `file_name`, `x1`, `y1`, `x2`, `y2`.

        Each row comes from a false positive. Its `score` is a ranking, not a probability, and
        starts from the prediction's score. A wrong label is a target of another class that the
        prediction would have matched. It ranks lower if their IoU is low, if the model also
        predicts the target's class there, if it seldom detects that class, or if it often confuses
        the two.

        Any other false positive is a missing label, whose `index`, `label` and `name` are -1, -1
        and `""`, and whose box is the prediction's. It ranks lower if it overlaps a target of its
        class, or an undetected one of another class. Ignored and missed targets are never listed.

        Args:
            min_score: The lowest `score` to list.
            iou: One of the evaluation's `iou_thresholds`.
        """
        errors = rank_label_errors(self._evaluation, iou, min_score)
        return build_label_error_table(self._evaluation, errors)

    def matches(self, score: MinScore = -math.inf, iou: float = 0.5) -> Matches:
        """List each prediction and each target, with its outcome and its match.

        The arguments are those of `at`, whose counts it agrees with. By default every prediction is
        kept. It needs diagnostics.
        """
        evaluation = self._evaluation
        pairs = evaluation.find_pairs(score, iou)
        return build_match_table(
            evaluation.matches, pairs, iou, evaluation.images, self.class_names
        )

    def per_image(self, score: MinScore | None = None, iou: float = 0.5) -> Columns:
        """Compute the counts of `at` for each of `image_ids`.

        The columns are `image`, `targets`, `tp`, `fp`, `fn`, `errors`, which is `fp + fn`, and
        `f1`, which is NaN for an image with nothing to count.

        Args:
            score: The minimum score of a prediction, or one for each of `classes`. The default is
                0.25, or no minimum if some score is outside 0 to 1, as logits are.
            iou: One of the evaluation's `iou_thresholds`.
        """
        return self._evaluation.count_per_image(self._evaluation.resolve_min_score(score), iou)

    def confusion_matrix(self, score: float | None = None, iou: float = 0.5) -> np.ndarray:
        """Count confusions `[classes + 1, classes + 1]`: rows true, columns predicted.

        The last row and column are the background. Predictions match targets in order of score,
        regardless of class. Ignored targets are excluded, and so are the predictions that match
        them. It needs diagnostics.

        A prediction of the wrong class may match a target before the correct one does, so the
        diagonal can be lower than `tp`. Under `"lvis_fixed"`, so may a prediction beyond its
        class's detection limit. There may be at most 25,000 classes, and a large matrix takes
        memory only around its nonzero cells, until it is copied.

        Args:
            score: The minimum score of a prediction, with the default of `per_image`.
            iou: One of the evaluation's `iou_thresholds`.
        """
        class_count = len(self.classes)
        hint = "`plot_confusions` shows the most frequent confusions of any number of classes."
        limits.check_limit("classes for a confusion matrix", class_count, _MAX_MATRIX_CLASSES, hint)
        cells = self._evaluation.count_confusions(self._evaluation.resolve_min_score(score), iou)
        matrix = allocate_sparse_zeros((class_count + 1, class_count + 1), np.int64)
        matrix[cells.true, cells.predicted] = cells.counts
        return matrix

    def errors(self) -> Errors:
        """Compute TIDE's six error types, each with its `count` and the AP50 `gain` of fixing it.

        They are `classification`, `localization`, `both`, `duplicate`, `background` and `missed`,
        over all scores. It needs diagnostics.
        """
        return self._evaluation.compute_errors(self.iou)

    def subset(self, ids_or_mask: Iterable[Any] | InputArray) -> DetectionReport:
        """Return the report for some of the images, with the same classes and without rematching.

        Args:
            ids_or_mask: Some of `image_ids`, or a boolean for each of them.
        """
        matches, images = self._evaluation.matches, self._evaluation.images
        mask = resampling.parse_subset_mask(
            "image", self.image_ids.tolist(), ids_or_mask, images.id_hint
        )
        evaluation = Evaluation(*select_images(matches, images, mask), self.class_names)
        return DetectionReport(evaluation, self._key_prefix)

    def interval(
        self, resamples: int = 1000, level: float = 0.95, seed: int = 0
    ) -> dict[str, Interval]:
        """Estimate `(low, high)` for each defined value of `summary`, by resampling the images.

        It needs at least two images.

        Under `"lvis_fixed"`, the detection limit applies to the whole data set, not to each
        resample.

        Args:
            resamples: The number of resamples to draw, from 20.
            level: The confidence level: how often an interval should contain the true value.
            seed: The random seed. The same seed gives the same resamples.
        """
        return resampling.compute_intervals(self._build_resampling_items(), resamples, level, seed)

    def save_html(
        self,
        path: str | os.PathLike[str],
        title: str = "Detection report",
        resamples: int | None = None,
        *,
        images: ImageProvider | None = None,
        compare: DetectionReport | None = None,
        model_names: Sequence[str] = ("this report", "the compared report"),
    ) -> None:
        """Write one self-contained page, with intervals and plots. It needs the extra `plot`.

        With diagnostics it includes error types, confusions and a gallery of the errors. Confusions
        and the worst images are computed at the score with the best F1.

        The gallery has the 24 images with the lowest F1. One with over twice the mean number of
        targets gets at most every fourth position. A list has up to 36 crops, and the page up to 40
        whole images. It stops adding pixels at 12 MB, or after decoding 400 megapixels.

        In a directory, an image is found by its `file_name` or else by its id. The suffix and the
        parent directories may be omitted if only one file fits. Nothing outside the directory is
        read, even through a link; pass a function for that. A missing or unreadable image gets a
        blank canvas, with a warning.

        Coordinates are scaled to the image from the size of the masks, a COCO file's `width` and
        `height`, or `image_sizes`. Without a size they are pixels, or fractions if none exceeds 4.
        EXIF orientation is applied, unless the annotations fit only the unrotated image. An array
        is `[H, W]`, `[H, W, C]` or `[C, H, W]` in RGB order, and is scaled to its range unless its
        values lie within 0 to 1 or 0 to 255.

        Args:
            path: The file to write.
            title: The page's heading.
            resamples: The number of resamples to draw for the intervals. The default is 1,000, and
                down to 100 for a large data set.
            images: The directory of the images, or a function from one of `image_ids` to a path,
                an array or a Pillow image. By default the shapes are drawn on a blank canvas.
            compare: Another model's report on the same data. The page then starts with its
                differences from this one, by class and by object.
            model_names: The names of this model and of the compared one.
        """
        from arraymetrics.report._detection.comparison_sections import build_comparison_sections
        from arraymetrics.report._detection.sections import (
            choose_resample_count,
            save_detection_page,
        )

        if resamples is None:
            resamples = choose_resample_count(self._evaluation)
        sections = {}
        if compare is not None:
            other = get_evaluation("compare", compare)
            sections = build_comparison_sections(
                DetectionComparison(self._evaluation, other, model_names, resamples)
            )
        save_detection_page(path, title, self._evaluation, resamples, images, sections)

    def to_dict(self, per_class: bool = True) -> dict[str, float]:
        """Return flat, finite floats for `log_dict`, TensorBoard or Weights & Biases.

        The keys are those of `summary`, then `best_score`, `best_precision`, `best_recall` and
        `best_f1` over all classes. With diagnostics, each type of `errors` has keys such as
        `missed_count` and `missed_gain`. An undefined value is omitted, and not given as -1. A
        metric with several IoU types prefixes the keys, as in its `compute`.

        Args:
            per_class: Whether to add each column of `per_class` for each class that has targets,
                as in `map_50_per_class/cat`.
        """
        values = self.summary | get_best_f1_columns(self._evaluation.best_f1.overall)
        if self._evaluation.settings.diagnostics:
            values |= {key: float(value) for key, value in flatten_errors(self.errors()).items()}
        if per_class:
            class_indices = np.flatnonzero(self.per_class["targets"])
            for key, column in self.per_class.items():
                for index in class_indices:
                    values[f"{key}_per_class/{self.class_names[index]}"] = float(column[index])
        return {
            self._key_prefix + key: value
            for key, value in values.items()
            if math.isfinite(value) and (value >= 0 or key.startswith("best_score"))
        }

    def to_text(self, per_class: bool = True) -> str:
        """Return the text that `print` shows, optionally without the table of classes."""
        return "\n\n".join(map(format_table, self._build_tables(per_class)))

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from arraymetrics.report._html import render_fragment

        return render_fragment(self._build_tables(per_class=True))

    def plot(self, iou: float | None = None, figure: Figure | None = None) -> Figure:
        """Draw the curves, the scores and the classes on one figure. Plots need the extra `plot`.

        Args:
            iou: The IoU threshold of the curves; by default the report's `iou`.
            figure: An empty figure to draw on; by default a new one from pyplot.
        """
        from arraymetrics.report._detection.plots import draw_overview

        return draw_overview(figure, self._evaluation, self._resolve_iou(iou))

    def plot_precision_recall(
        self, iou: float | None = None, classes: Sequence[Any] | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plot the interpolated curves that AP averages: up to ten classes by name, more as bands.

        Args:
            iou: The IoU threshold; by default the report's `iou`.
            classes: Names or labels; by default every class that has targets.
            ax: The axes to draw on; by default those of a new figure.
        """
        from arraymetrics.report._detection.plots import draw_precision_recall

        return draw_precision_recall(ax, self._evaluation, self._resolve_iou(iou), classes)

    def plot_scores(self, iou: float | None = None, of: Any = None, ax: Axes | None = None) -> Axes:
        """Plot precision, recall and F1 against the score threshold, and mark the best F1.

        Args:
            iou: The IoU threshold; by default the report's `iou`.
            of: The name or label of one class; by default the micro values of all.
            ax: The axes to draw on; by default those of a new figure.
        """
        from arraymetrics.report._detection.plots import draw_rates_by_score

        return draw_rates_by_score(ax, self._evaluation, self._resolve_iou(iou), of)

    def plot_calibration(
        self, bin_count: int = 10, iou: float | None = None, of: Any = None, ax: Axes | None = None
    ) -> Axes:
        """Plot the reliability diagram: the precision of each score bin against its mean score.

        Args:
            bin_count: The number of bins, which have equal widths.
            iou: The IoU threshold; by default the report's `iou`.
            of: The name or label of one class; by default all classes are pooled.
            ax: The axes to draw on; by default those of a new figure.
        """
        from arraymetrics.report._detection.calibration_plot import draw_calibration

        return draw_calibration(ax, self._evaluation, bin_count, self._resolve_iou(iou), of)

    def plot_classes(self, classes: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
        """Plot the AP of each class, best first. Of more than 100 classes, a sample is named.

        Args:
            classes: Names or labels; by default every class that has targets.
            ax: The axes to draw on; by default those of a new figure.
        """
        from arraymetrics.report._detection.plots import draw_class_bars

        return draw_class_bars(ax, self._evaluation, classes)

    def plot_confusions(
        self, score: float | None = None, iou: float | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plot the confusion matrix; of more than 100 classes, the most frequent confusions.

        Args:
            score: The minimum score of a prediction, with the default of `per_image`.
            iou: The IoU threshold; by default the report's `iou`.
            ax: The axes to draw on; by default those of a new figure.
        """
        from arraymetrics.report._detection.error_plots import draw_confusions

        min_score = self._evaluation.resolve_min_score(score)
        return draw_confusions(ax, self._evaluation, min_score, self._resolve_iou(iou))

    def plot_errors(self, ax: Axes | None = None) -> Axes:
        """Plot the gain and the count of each of the `errors`.

        Args:
            ax: The axes to draw on; by default those of a new figure.
        """
        from arraymetrics.report._detection.error_plots import draw_error_bars

        return draw_error_bars(ax, self.errors())

    def plot_image(
        self,
        image_id: Any,
        image: Any = None,
        score: MinScore | None = None,
        iou: float | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot one image's targets and predictions, styled by outcome. It needs diagnostics.

        Args:
            image_id: One of `image_ids`.
            image: Its path, an array, a Pillow image, or a directory in which to find it. By
                default it is a blank canvas.
            score: The minimum score of a prediction, with the default of `per_image`.
            iou: The IoU threshold; by default the report's `iou`.
            ax: The axes to draw on; by default those of a new figure.
        """
        from arraymetrics.report._detection.gallery.plot import draw_image

        min_score = self._evaluation.resolve_min_score(score)
        return draw_image(ax, self._evaluation, image_id, image, min_score, self._resolve_iou(iou))

    def _build_resampling_items(self) -> resampling.Items:
        return self._evaluation.build_resampling_items()

    def _resolve_iou(self, iou: float | None) -> float:
        return self.iou if iou is None else iou

    def _build_tables(self, per_class: bool) -> list[Table]:
        summary = self._evaluation.build_summary_table()
        return [summary, self._evaluation.build_class_table()] if per_class else [summary]
