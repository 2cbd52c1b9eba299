"""Describe the objects of a report for drawing: their outcomes, shapes and coordinates."""

import functools
import math
from typing import NamedTuple

import numpy as np

from arraymetrics._instances.geometry import get_shape_type
from arraymetrics._instances.geometry.sigmas import get_skeletons
from arraymetrics._metrics.average_precision.state.tables import CLASSES, PREDS, TARGETS
from arraymetrics._validation.coordinates import MIN_CERTAIN_PIXEL_COORDINATE
from arraymetrics.report._detection import errors
from arraymetrics.report._detection.evaluation import Evaluation, MinScore
from arraymetrics.report._detection.gallery import tracing
from arraymetrics.report._detection.gallery.tracing import Drawing
from arraymetrics.report._detection.source import SHAPE
from arraymetrics.report._image_ids import format_image_name

_BLANK_CANVAS_SIZE = 640  # for normalized coordinates without an image
_ASPECT_RATIO_TOLERANCE = 0.02  # resizing an image rounds its sides


class Style(NamedTuple):
    """How an outcome is drawn. Its tag and its line tell it from the others without the color."""

    description: str
    tag: str
    color: str
    width: float  # in points
    dashes: tuple[float, ...] = ()  # in multiples of the width


# In order of drawing. Predictions have solid lines, and errors thick ones. The colors are light,
# to show against a dark border.
STYLES = {
    "ignored_target": Style("ignored target", "ignored GT", "#c8c8c8", 1.2, (1, 3)),
    "ignored": Style("ignored prediction", "ignored", "#c8c8c8", 0.8),
    "low_score": Style("below the score", "low", "#ff9ed6", 2, (6, 1.5, 1, 1.5)),
    "found": Style("found target", "GT", "#7cd0ff", 1.7, (3, 2)),
    "tp": Style("true positive", "TP", "#2ee6a8", 1.7),
    "fn": Style("missed target", "FN", "#f0e442", 3, (2.5, 1.5)),
    "fp": Style("false positive", "FP", "#ff7a33", 3),
}
ERROR_OUTCOMES = ("fn", "fp")
_OUTCOMES = tuple(STYLES)


class Canvas(NamedTuple):
    """The coordinate system in which an image and its objects are drawn."""

    width: float
    height: float
    scale: tuple[float, float] = (1, 1)  # from the report's x and y to the canvas's


class DrawnObject(NamedTuple):
    """One prediction or target, in the coordinates of a canvas."""

    table_name: str  # `PREDS` or `TARGETS`
    outcome: str  # a key of `STYLES`
    name: str
    score: float | None
    index: int  # type: ignore[assignment]  # hides `tuple.index`
    error: str
    box: np.ndarray  # xyxy
    drawing: Drawing

    def format_label(self, name: str | None = None) -> str:
        """Format the tag, the class's name or `name`, and the score of a prediction."""
        score = "" if self.score is None else f" {self.score:.2f}"
        return f"{STYLES[self.outcome].tag} {name or self.name}{score}"


class ReportObjects:
    """The objects of an evaluation with diagnostics, at one operating point.

    An image is an index in the order of the evaluation's tables.

    Attributes:
        evaluation: The evaluation.
        pairs: The matching at the operating point.
        all_pairs: The matching over all scores.
        error_labels: The error types over all scores.
        evidence: The `HostObjects` of `PREDS` and of `TARGETS`.
        image_indices: For each of the two tables, the image `[rows]` of each row.
        has_box: For each of the two tables, whether each row has a finite box to draw.
        has_masks: Whether the report has masks, and not only their boxes.
    """

    def __init__(self, evaluation: Evaluation, score: MinScore, iou: float) -> None:
        self.evaluation, matches = evaluation, evaluation.matches
        self.pairs = pairs = evaluation.find_pairs(score, iou)
        self.all_pairs = evaluation.find_pairs(-np.inf, iou)
        self.error_labels = errors.classify_errors(matches, self.all_pairs, iou)
        table_names = PREDS, TARGETS
        self.evidence = {
            table_name: matches.collect_objects(table_name) for table_name in table_names
        }
        self.image_indices = {
            table_name: matches.get_image_indices(table_name) for table_name in table_names
        }
        self.has_box = {
            table_name: np.isfinite(self.evidence[table_name].box).all(axis=1)
            for table_name in table_names
        }
        is_mask_type = get_shape_type(matches.iou_type) == "segm"
        self.has_masks = is_mask_type and any(
            len(self._get_shapes(table_name)) for table_name in table_names
        )
        self._offsets = {
            table_name: matches.get_image_offsets(table_name) for table_name in table_names
        }
        self._outcomes = {
            PREDS: _select_outcomes(
                "low_score", tp=pairs.is_tp, fp=pairs.is_fp, ignored=pairs.has_min_score
            ),
            TARGETS: _select_outcomes(
                "ignored_target", fn=pairs.is_fn, found=matches.mark_evaluated_targets()
            ),
        }
        # YOLO's files and some arrays have fractions of the image's size as coordinates.
        table_name = TARGETS if self.has_box[TARGETS].any() else PREDS
        max_coordinate = self.evidence[table_name].box[self.has_box[table_name]].max(initial=0)
        self._is_normalized = (
            not is_mask_type
            and not evaluation.images.sizes.any()
            and max_coordinate <= MIN_CERTAIN_PIXEL_COORDINATE
        )

    @functools.cached_property
    def counterparts(self) -> dict[str, np.ndarray]:
        """For each table, the row `[rows]` of the other table that explains each outcome, or -1."""
        preds, pairs, types = self.evidence[PREDS], self.all_pairs, self.error_labels.pred_types
        is_same_class = (types == errors.LOCALIZATION) | (types == errors.DUPLICATE)
        target_rows = np.where(is_same_class, preds.same_class_row, preds.other_class_row)
        pred_rows, _ = self.evidence[TARGETS].find_nearest()
        target_rows[pairs.pred_row], pred_rows[pairs.target_row] = pairs.target_row, pairs.pred_row
        is_tp = pairs.is_tp[pairs.pred_row]  # of the predictions on a group, this one found it
        pred_rows[pairs.target_row[is_tp]] = pairs.pred_row[is_tp]
        return {PREDS: target_rows, TARGETS: pred_rows}

    def find_similarity(self, pred_row: int, target_row: int) -> float | None:
        """Return the IoU or the OKS of a pair, if the state has it."""
        if self.counterparts[PREDS][pred_row] == target_row and self._matched_ious[pred_row]:
            return float(self._matched_ious[pred_row])
        for table_name, row, other_row in (
            (PREDS, pred_row, target_row),
            (TARGETS, target_row, pred_row),
        ):
            evidence = self.evidence[table_name]
            if evidence.same_class_row[row] == other_row:
                return float(evidence.same_class_iou[row])
            if evidence.other_class_row[row] == other_row:
                return float(evidence.other_class_iou[row])
        return None

    @functools.cached_property
    def _matched_ious(self) -> np.ndarray:
        """The similarity `[preds]` of each prediction to its match, or 0."""
        ious = np.zeros(len(self.has_box[PREDS]))
        ious[self.all_pairs.pred_row] = self.all_pairs.iou
        return ious

    def list_image_objects(self, image: int) -> list[tuple[str, int]]:
        """List the table and the row of an image's targets and kept predictions, errors last."""
        entries = []
        for table_name, offsets in self._offsets.items():
            rows = np.arange(offsets[image], offsets[image + 1])
            outcomes = self._outcomes[table_name][rows]
            is_drawn = self.has_box[table_name][rows] & (outcomes != _OUTCOMES.index("low_score"))
            entries += [
                (self._outcomes[table_name][row], table_name, row)
                for row in rows[is_drawn].tolist()
            ]
        return [(table_name, row) for _, table_name, row in sorted(entries)]

    def get_image_name(self, image: int) -> str:
        """Return an image's file name, or else its id, as printable text."""
        return format_image_name(self.evaluation.images, image)

    def get_annotated_size(self, image: int) -> tuple[float, float] | None:
        """Return the width and the height that an image's masks or annotations give, if any."""
        sizes = [self.evaluation.images.sizes[image]]
        if self.has_masks:
            for table_name, offsets in self._offsets.items():
                if len(masks := self._get_shapes(table_name)[offsets[image] : offsets[image + 1]]):
                    sizes.insert(0, tracing.get_mask_size(tracing.get_mask(masks, 0)))
        for height, width in sizes:
            if 0 < min(height, width) <= max(height, width) < np.inf:
                return float(width), float(height)
        return None

    def find_extent(self, image: int, table_name: str) -> np.ndarray:
        """Find the largest x and y of an image's boxes in one table, or zeros."""
        rows = slice(*self._offsets[table_name][image : image + 2])
        boxes = self.evidence[table_name].box[rows][self.has_box[table_name][rows]]
        return boxes[:, 2:].max(axis=0, initial=0)

    def choose_canvas(self, image: int, pixel_size: tuple[int, int] | None) -> Canvas:
        """Choose the canvas of an image, whose file has the width and height `pixel_size`."""
        if self._is_normalized:
            size = pixel_size or (_BLANK_CANVAS_SIZE, _BLANK_CANVAS_SIZE)
            return Canvas(*size, scale=size)
        annotated_size = self.get_annotated_size(image)
        if annotated_size and pixel_size:
            # Annotations may be stretched, as YOLO's masks on a square grid are. Images never are.
            x_scale, y_scale = np.divide(pixel_size, annotated_size).tolist()
            if not math.isclose(x_scale, y_scale, rel_tol=_ASPECT_RATIO_TOLERANCE):
                return Canvas(*pixel_size, scale=(x_scale, y_scale))
        if known_size := annotated_size or pixel_size:
            return Canvas(*known_size)
        extent = np.maximum(self.find_extent(image, PREDS), self.find_extent(image, TARGETS))
        return Canvas(*(np.maximum(extent, 1) + 0.05 * float(extent.max())).tolist())

    def describe_object(
        self, table_name: str, row: int, canvas: Canvas, as_box: bool = False
    ) -> DrawnObject:
        """Describe one object, with its full shape if the report has it and `as_box` is false."""
        matches, labels = self.evaluation.matches, self.error_labels
        box = self.evidence[table_name].box[row]
        label = matches.get_column(table_name, "label")[row]
        lines, points = tracing.trace_box(box) if as_box else self._trace_shape(table_name, row)
        error_type = (labels.pred_types if table_name == PREDS else labels.target_types)[row]
        error = errors.ERROR_NAMES[error_type]
        if table_name == TARGETS and self.pairs.is_fn[row] and not error:
            error = "low score"  # it is matched over all scores
        scale = np.array(canvas.scale, float)
        return DrawnObject(
            table_name=table_name,
            outcome=_OUTCOMES[self._outcomes[table_name][row]],
            name=self.evaluation.class_names[label],
            score=float(matches.get_column(PREDS, "score")[row]) if table_name == PREDS else None,
            index=int(matches.get_column(table_name, "index")[row]),
            error=error,
            box=box * [*scale, *scale],
            drawing=Drawing([line * scale for line in lines], points * scale),
        )

    def _get_shapes(self, table_name: str) -> np.ndarray:
        """Return the column `SHAPE`, which is empty if the report has only boxes."""
        return self.evaluation.matches.table.tables[table_name].get(SHAPE, np.empty(0))

    def _trace_shape(self, table_name: str, row: int) -> Drawing:
        matches, box = self.evaluation.matches, self.evidence[table_name].box[row]
        if not len(shapes := self._get_shapes(table_name)):
            return tracing.trace_box(box)
        if get_shape_type(matches.iou_type) == "segm":
            return tracing.trace_mask(tracing.get_mask(shapes, row), box)
        if matches.iou_type == "polygon":
            return tracing.trace_polygon(shapes[row])
        # A class with a shorter skeleton than others is padded.
        skeletons = get_skeletons(matches.settings.sigmas or ())
        label = matches.get_column(CLASSES, "label")[matches.get_column(table_name, "label")[row]]
        keypoint_count = len(skeletons.get(int(label), shapes[row]))
        return tracing.trace_pose(
            shapes[row][:keypoint_count], box, is_target=table_name == TARGETS
        )


def _select_outcomes(default: str, **masks: np.ndarray) -> np.ndarray:
    """Return `[rows]` indices into `STYLES`: of the first true one of `masks`, or of `default`."""
    codes = [_OUTCOMES.index(outcome) for outcome in masks]
    return np.select(list(masks.values()), codes, _OUTCOMES.index(default))
