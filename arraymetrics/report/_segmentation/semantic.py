"""The evaluation of semantic segmentation, whose terms are areas in pixels."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from arraymetrics._array.backend import as_floats
from arraymetrics._array.transfer import to_host
from arraymetrics._metrics.segmentation.semantic.accumulator import SemanticAccumulator
from arraymetrics._metrics.segmentation.semantic.formulas import compute_scores
from arraymetrics._metrics.segmentation.semantic.inputs import is_logits, parse_batch
from arraymetrics.report._intervals import Values
from arraymetrics.report._segmentation.evaluation import Cells, Columns, Evaluation
from arraymetrics.report._segmentation.label_maps import (
    NO_REGION,
    RED,
    ErrorFilter,
    Layer,
    Layers,
    MapPair,
    subsample_map,
)
from arraymetrics.report._segmentation.weighted import ClassTerms, group_terms

_INTERSECTION, _TARGET_AREA, _PRED_AREA = range(3)


class PixelCounts(NamedTuple):
    """The nonzero cells of each image's confusion matrix."""

    image: np.ndarray
    true: np.ndarray
    predicted: np.ndarray  # the class count stands for a value outside the classes
    counts: np.ndarray


def convert_semantic_maps(accumulator: SemanticAccumulator, preds: Any, target: Any) -> MapPair:
    """Convert one image's input to class indices. The class count stands for no class."""
    class_count = accumulator.num_classes
    ((preds, target),) = parse_batch([preds], [target], None, class_count).groups
    preds, target = subsample_map(preds), to_host(subsample_map(target))
    preds = to_host(as_floats(preds)).argmax(axis=0) if is_logits(preds) else to_host(preds)
    preds, target = (array.reshape(array.shape[-2:]).astype(np.int64) for array in (preds, target))
    preds = np.where(preds < 0, class_count, preds)
    maps = preds, np.asarray(accumulator.classify_targets(target))
    dtype = np.min_scalar_type(class_count)
    return MapPair(*(np.minimum(array, class_count).astype(dtype) for array in maps))


@dataclasses.dataclass(frozen=True, eq=False)
class SemanticEvaluation(Evaluation):
    """The terms are the intersection, the target's area and the prediction's area."""

    task = "semantic segmentation"
    score_name, class_score_name = "mIoU", "IoU"
    score_keys = ("iou", "dice", "precision", "accuracy")
    image_score_key = "pixel_accuracy"
    headings: ClassVar[Mapping[str, str]] = {
        "iou": "IoU",
        "miou": "mIoU",
        "dice": "Dice",
        "pred_pixels": "predicted pixels",
    }
    unit, no_class_name = "pixels", "no class"
    error_legend = "Misclassified pixels are red, and labeled as true class → predicted class."
    has_confusions = True

    rows: PixelCounts
    accumulator: SemanticAccumulator

    @property
    def settings(self) -> Mapping[str, object]:
        names = ("num_classes", "ignore_index", "reduce_zero_label")
        return {name: getattr(self.accumulator, name) for name in names}

    @functools.cached_property
    def terms(self) -> ClassTerms:
        image, true, predicted, counts = self.rows
        is_class, zeros = predicted < len(self.classes), np.zeros(len(counts))
        target_terms = np.stack([counts * (true == predicted), counts, zeros], axis=1)
        pred_terms = np.stack([zeros, zeros, counts], axis=1)
        return group_terms(
            np.concat([image, image[is_class]]),
            np.concat([true, predicted[is_class]]),
            np.concat([target_terms, pred_terms[is_class]]),
        )

    @functools.cached_property
    def cells(self) -> Cells:
        _, true, predicted, counts = self.rows
        weights = self.class_weights[true] + self.class_weights[predicted]
        return Cells(*self.rows, loss=counts * (true != predicted) * weights)

    def compute_scores(self, terms: np.ndarray) -> Values:
        with np.errstate(invalid="ignore"):  # 0 / 0 for a class that is absent
            precision = terms[..., _INTERSECTION] / terms[..., _PRED_AREA]
            scores: dict[str, Any] = compute_scores(*np.moveaxis(terms, -1, 0))
        return scores | {"precision_per_class": precision}

    def compute_denominators(self, terms: np.ndarray) -> np.ndarray:
        return terms[..., _TARGET_AREA] + terms[..., _PRED_AREA] - terms[..., _INTERSECTION]

    def count_targets_and_preds(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return terms[..., _TARGET_AREA], terms[..., _PRED_AREA]

    def list_target_areas(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.rows.image, self.rows.true, self.rows.counts

    def build_count_columns(self, terms: np.ndarray) -> Columns:
        target_areas, pred_areas = self.count_targets_and_preds(terms.astype(np.int64))
        return {"target_pixels": target_areas, "pred_pixels": pred_areas}

    def build_image_columns(self, terms: np.ndarray) -> Columns:
        image, _, values = self.terms
        ious = values[:, _INTERSECTION] / self.compute_denominators(values)
        correct_counts, pixel_counts, _ = terms.astype(np.int64).T
        return {
            "pixel_accuracy": correct_counts / pixel_counts,
            "miou": np.bincount(image, ious, len(terms)) / np.bincount(image, None, len(terms)),
            "target_pixels": pixel_counts,
            "error_pixels": pixel_counts - correct_counts,
        }

    def list_notes(self) -> list[str]:
        target_area, pred_area = map(np.sum, self.count_targets_and_preds(self.class_terms))
        if target_area == pred_area:
            return []
        return [f"Predicted pixels outside the classes, all wrong: {target_area - pred_area:,.0f}."]

    def convert_maps(self, preds: Any, target: Any) -> MapPair:
        return convert_semantic_maps(self.accumulator, preds, target)

    def build_layers(self, image: int, maps: MapPair, select_errors: ErrorFilter) -> Layers:
        class_count, names = len(self.classes), [*self.class_names, self.no_class_name]
        preds, target = (array.astype(np.int64) for array in maps)

        def build_class_layer(classes: np.ndarray) -> Layer:
            regions = np.where(classes < class_count, classes, NO_REGION)
            return Layer(regions, np.arange(class_count), names.__getitem__)

        def format_confusion(region: int) -> str:
            return " → ".join(names[index] for index in divmod(cells.item(region), len(names)))

        is_error = (target != preds) & (target < class_count) & select_errors(target, preds)
        cells, inverse = np.unique((target * len(names) + preds)[is_error], return_inverse=True)
        regions = np.full(target.shape, NO_REGION)
        regions[is_error] = inverse
        errors = Layer(regions, np.full(len(cells), RED), format_confusion)
        return Layers(build_class_layer(target), build_class_layer(preds), errors)
