"""Gather evidence that the results follow another convention than the ground truth.

Each candidate convention is corrected in turn, and a sample of the images is matched again: a
trial. `_validation.evidence` decides on the outcomes.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.box_ops import make_boxes
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import parse_settings
from arraymetrics._metrics.average_precision.scoring.summary import compute_summary
from arraymetrics._metrics.average_precision.state.tables import MatchTable
from arraymetrics._validation.evidence import (
    Convention,
    TrialResult,
    compare_trials,
    select_convention,
)
from arraymetrics._validation.labels import LABEL_MAPPINGS
from arraymetrics.io._coco.ground_truth import GroundTruth
from arraymetrics.io._coco.index import CocoIndex
from arraymetrics.io._coco.schema import Id
from arraymetrics.io._matching import match_tables, sort_by_image

# Mismatched conventions give a mAP below this, so a better result needs no trial.
MAX_SUSPICIOUS_MAP = 0.25
# A trial matches about this many rows of the longer table, from evenly spaced images.
_TRIAL_ROWS = 4096
_TRIAL_SIGMA = 0.07  # the mean of COCO's sigmas


class Correction(NamedTuple):
    """A candidate convention, with the columns of the predictions that correct for it."""

    convention: Convention
    columns: Table
    min_gain: int = 2  # in true positives; a single one may be an ordinary error of the model


def diagnose_conventions(
    iou_type: str, ground_truth: GroundTruth, preds: Table, corrections: Iterable[Correction]
) -> str | None:
    """Return a message if one of `corrections` makes `preds` match far better."""
    if not (len(preds["image"]) and len(ground_truth.targets["image"])):
        return None
    trials = [
        (convention, _run_trial(iou_type, ground_truth, preds | columns), min_gain)
        for convention, columns, min_gain in corrections
    ]
    if not trials:
        return None
    baseline = _run_trial(iou_type, ground_truth, preds)
    return select_convention(
        (convention, compare_trials(result, baseline, min_gain))
        for convention, result, min_gain in trials
    )


def iter_label_corrections(
    coco_index: CocoIndex, preds: Table, unknown_ids: Sequence[Id] = ()
) -> Iterator[Correction]:
    """Yield a correction for each label mapping that relabels `preds` in a distinct way.

    `unknown_ids` are the category ids of the labels that follow the listed categories.
    """
    category_count, ids = len(coco_index.categories), [*coco_index.categories, *unknown_ids]
    integer_ids = [int(key) if isinstance(key, int) or key.isdecimal() else None for key in ids]
    labels_by_numbering: dict[str, Mapping[Any, int]] = {
        "id": coco_index.category_index,
        "sorted": dict(enumerate(range(category_count))),
        "listed": dict(enumerate(coco_index.category_order)),
    }
    used_labels = np.flatnonzero(np.bincount(preds["labels"], minlength=len(ids)))
    # The new value of each used label, for the mappings so far. The first is the identity.
    seen_mappings = [np.where(used_labels < category_count, used_labels, -1).tolist()]
    for mapping in LABEL_MAPPINGS:
        label_by_number = labels_by_numbering[mapping.numbering]
        new_labels = np.array(
            [
                -1 if number is None else label_by_number.get(number + mapping.offset, -1)
                for number in integer_ids
            ],
            np.int64,
        )
        if (new_used_labels := new_labels[used_labels].tolist()) in seen_mappings:
            continue
        seen_mappings.append(new_used_labels)
        resolves_unknown_ids = bool(unknown_ids) and -1 not in new_used_labels
        yield Correction(
            mapping.describe_convention("category_id"),
            {"labels": new_labels[preds["labels"]]},
            min_gain=1 if resolves_unknown_ids else 2,
        )


def iter_all_corrections(
    iou_type: str, coco_index: CocoIndex, preds: Table
) -> Iterator[Correction]:
    """Yield the corrections of the labels, the image ids and the box format."""
    yield from iter_label_corrections(coco_index, preds)
    # For each image, the image whose file name is its id.
    named_images = [coco_index.image_name_index.get(image.id, -1) for image in coco_index.images]
    image_indices = np.array(named_images)[preds["image"]]
    if (image_indices >= 0).all() and (image_indices != preds["image"]).any():
        convention = Convention(
            "The results' image ids look like the numbers in the file names",
            "Write each `image_id` as the ground truth gives it.",
        )
        yield Correction(convention, {"image": image_indices})
    if iou_type == "bbox":
        for box_format in ("xyxy", "cxcywh"):
            first, second, third, fourth = np.asarray(preds[BOXES]).T
            with np.errstate(all="ignore"):
                columns: Any = make_boxes(first, second, third, fourth, box_format)
            convention = Convention(
                f"The results' boxes look like {box_format}",
                "Write each `bbox` as left, top, width and height.",
            )
            yield Correction(convention, {BOXES: np.stack(columns, axis=1)})


def _run_trial(iou_type: str, ground_truth: GroundTruth, preds: Table) -> TrialResult:
    """Evaluate `preds` on evenly spaced images, at an IoU threshold of 0.5."""
    coco_index, targets = ground_truth.coco_index, ground_truth.targets
    class_count = len(coco_index.categories)
    row_count = max(len(preds["image"]), len(targets["image"]))
    image_step = math.ceil(row_count / _TRIAL_ROWS)
    preds, targets = (_sample_images(table, image_step, class_count) for table in (preds, targets))
    options = {"iou_type": iou_type, "box_format": "xywh", "num_classes": class_count}
    if iou_type == "keypoints":
        options["sigmas"] = [_TRIAL_SIGMA] * targets[KEYPOINTS].shape[1]
    settings = parse_settings(options | {"iou_thresholds": [0.5], "area_ranges": {}})
    accumulator = DetectionAccumulator(settings)
    image_count = math.ceil(len(coco_index.images) / image_step)
    state = match_tables(accumulator, preds, targets, image_count)
    matches = MatchTable(accumulator.consolidate_state(state).tables)
    with np.errstate(all="ignore"):
        average_precision = float(compute_summary(settings, matches, iou_type)["map"])
    true_positive_count = np.count_nonzero(np.asarray(matches.get_preds(iou_type, "class").correct))
    return TrialResult(max(average_precision, 0), int(true_positive_count))


def _sample_images(table: Table, image_step: int, class_count: int) -> Table:
    """Keep the rows of every `image_step`-th image that have a listed category, and renumber."""
    new_images, remainders = np.divmod(table["image"], image_step)
    is_selected = (remainders == 0) & (table["labels"] < class_count)
    return sort_by_image(table | {"image": np.where(is_selected, new_images, -1)})
