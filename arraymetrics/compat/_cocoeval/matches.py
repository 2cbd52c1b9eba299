"""Match for a `COCOeval`, and compute pycocotools' result arrays from the matches."""

import dataclasses
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
from pycocotools import cocoeval

from arraymetrics._array.typing import as_native
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.matching.lanes import get_lane_masks
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.scoring.summary import (
    compute_class_scores,
    compute_summary,
)
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import MatchTable
from arraymetrics.compat._cocoeval import conversion
from arraymetrics.compat._cocoeval.deferred import DeferredGroundTruth, get_deferred_annotations
from arraymetrics.compat._cocoeval.reference import (
    Annotation,
    ReferenceEvaluator,
    make_reference_coco,
    suppress_output,
)
from arraymetrics.io._matching import match_tables


class CocoMatches(NamedTuple):
    """The outcome of `COCOeval.evaluate`."""

    settings: Settings
    table: MatchTable  # consolidated, on the host

    def compute_eval_arrays(self) -> dict[str, np.ndarray]:
        """Compute the entries of `COCOeval.eval`.

        Returns:
            "precision" and "scores" as `[ious, recalls, classes, areas, max_detections]`, and
            "recall" as `[ious, classes, areas, max_detections]`.
        """
        settings = dataclasses.replace(self.settings, extended_summary=True)
        with np.errstate(all="ignore"):
            result = compute_summary(settings, self.table, settings.iou_type[0])
        arrays = {
            name: np.ascontiguousarray(result[name], np.float64)
            for name in ("precision", "recall", "scores")
        }
        self._apply_reference_rounding(arrays["precision"])
        return arrays

    def compute_summary_arrays(self, precision_limits: Container[int]) -> dict[str, np.ndarray]:
        """Compute "recall", and "precision" for the detection limits `precision_limits` only.

        The shapes are those of `compute_eval_arrays`. The other precisions are 0.
        """
        settings = self.settings
        area_count, limits = len(settings.area_ranges), settings.max_detection_thresholds
        has_curve = [limit in precision_limits or limit == max(limits) for limit in limits]
        order = np.argsort(np.logical_not(has_curve), kind="stable")  # those with curves first
        views = [(area, limits[index]) for index in order for area in range(area_count)]
        split = sum(has_curve) * area_count
        with np.errstate(all="ignore"):
            scores = compute_class_scores(
                settings,
                self.table,
                settings.iou_type[0],
                "class",
                views[:split],
                views[split:],
                with_curves=True,
            )
        curves, recall = np.asarray(scores.precision, np.float64), np.asarray(scores.recall)
        curves = curves.reshape(-1, area_count, *curves.shape[1:]).transpose(3, 2, 4, 1, 0)
        recall = recall.reshape(-1, area_count, *recall.shape[1:]).transpose(2, 3, 1, 0)
        self._apply_reference_rounding(curves)
        precision = np.zeros((*curves.shape[:-1], len(limits)))
        precision[..., np.flatnonzero(has_curve)] = curves
        return {"precision": precision, "recall": recall[..., np.argsort(order)]}

    def _apply_reference_rounding(self, precision: np.ndarray) -> None:
        """Reproduce, in place, the epsilon in pycocotools' precision `tp / (tp + fp + eps)`.

        The epsilon survives rounding only in 1 / (1 + eps), but that can change a printed digit. So
        an interpolated precision of 1 is lowered unless a second true positive also attains it.
        """
        settings, targets = self.settings, self.table.get_targets(self.settings.iou_type[0])
        labels, area_bits, class_count = targets.label, targets.areas, precision.shape[2]
        target_counts = [
            np.bincount(labels[(area_bits >> area) & 1 > 0], minlength=class_count)
            for area in range(len(settings.area_ranges))
        ]
        # The recall of a single true positive: [classes, areas, 1].
        first_recall = 1 / np.maximum(np.transpose(target_counts), 1)[:, :, None]
        needs_second_match = np.reshape(settings.rec_thresholds, (-1, 1, 1, 1)) > first_recall
        is_one = precision == 1
        is_exact = (is_one & needs_second_match).any(axis=1, keepdims=True)
        precision[is_one & ~is_exact] = 1 / (1 + 2.0**-52)


def match_coco_objects(coco_gt: Any, coco_dt: Any, params: cocoeval.Params) -> CocoMatches:
    """Match the results `coco_dt` to the ground truth `coco_gt`.

    Raises:
        ValueError: If the outcome could differ from pycocotools'.
    """
    settings = conversion.convert_params(params)
    ground_truth = conversion.convert_ground_truth(coco_gt, params, settings)
    preds, results = conversion.convert_results(coco_dt, ground_truth, params, settings)
    targets = ground_truth.targets
    if not params.useCats:
        preds = conversion.merge_categories(preds, ground_truth.coco_index)
        targets = conversion.merge_categories(targets, ground_truth.coco_index)
    accumulator = DetectionAccumulator(settings)
    state = match_tables(accumulator, preds, targets, len(params.imgIds))
    if state.counters["bad_predictions"] or state.counters["bad_targets"]:
        raise ValueError("A shape or a score is not finite, or a box is inverted.")
    matches = CocoMatches(settings, MatchTable(accumulator.consolidate_state(state).tables))

    # pycocotools uses the id 0 for "no match", so it loses the matches of an annotation with it.
    deferred = get_deferred_annotations(coco_gt)
    index = deferred.metadata if isinstance(deferred, DeferredGroundTruth) else coco_gt
    annotation = index.anns.get(0)
    if annotation and (image_id := annotation["image_id"]) in params.imgIds:
        rows = np.flatnonzero(preds["image"] == params.imgIds.index(image_id))
        image_results = _load_results(coco_dt, results, preds, rows)
        eval_images = _evaluate_image(coco_gt, image_results, params, image_id)
        result_ids = [result["id"] for result in image_results]
        row_by_result_id = dict(zip(result_ids, rows.tolist(), strict=True))
        _clear_matches_of_id_zero(matches, eval_images, row_by_result_id)
    return matches


def _load_results(
    coco_dt: Any, results: list[Annotation] | None, preds: Table, rows: np.ndarray
) -> list[Annotation]:
    """Return a new dict for each of `rows`. `preds` and `results` are from `convert_results`."""
    indices = preds["index"][rows].tolist()
    if results is None:
        return get_deferred_annotations(coco_dt).load_results(indices)
    return [dict(results[index]) for index in indices]


def _evaluate_image(
    coco_gt: Any, results: list[Annotation], params: cocoeval.Params, image_id: Any
) -> list[Any]:
    """Compute `evalImgs` for one image and its `results`, with pycocotools' code."""
    if (deferred := get_deferred_annotations(coco_gt)) is None:
        annotations = [dict(coco_gt.anns[item["id"]]) for item in coco_gt.imgToAnns[image_id]]
    else:
        annotations = deferred.load_image_annotations(image_id)
    image_gt, image_dt = (make_reference_coco(x, coco_gt.imgs) for x in (annotations, results))
    evaluator = ReferenceEvaluator(image_gt, image_dt, params)
    evaluator.params.imgIds = [image_id]
    with suppress_output():
        evaluator.evaluate()
    return evaluator.evalImgs


def _clear_matches_of_id_zero(
    matches: CocoMatches, eval_images: list[Any], row_by_result_id: dict[Any, int]
) -> None:
    """Unmatch, in place, the predictions that match the non-ignored annotation with the id 0.

    Args:
        matches: The matches of all images.
        eval_images: pycocotools' `evalImgs` for that annotation's image: for each category, an
            entry for each area range.
        row_by_result_id: The row in `matches` of each result on that image.
    """
    settings = matches.settings
    preds = matches.table.get_preds(settings.iou_type[0], "class")
    is_matched, is_true_positive = as_native(preds.matched), as_native(preds.correct)
    lane_masks = get_lane_masks(settings.match_rules, preds.matched).single  # [areas][ious]
    for index, entry in enumerate(eval_images):
        if entry and 0 in entry["gtIds"]:
            target = entry["gtIds"].index(0)
            result_ids = entry["gtMatches"][:, target] * (1 - entry["gtIgnore"][target])  # [ious]
            area = index % len(lane_masks)
            for lane_mask, result_id in zip(lane_masks[area], result_ids, strict=True):
                if result_id:
                    is_matched[row_by_result_id[result_id]] &= ~lane_mask
                    is_true_positive[row_by_result_id[result_id]] &= ~lane_mask
