"""The reference evaluator: pycocotools, wrapped to use this package's input and result keys."""

import contextlib
import io
import math

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

# The result key of each entry of `COCOeval.stats`.
SUMMARY_KEYS = (
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
)
KEYPOINT_SUMMARY_KEYS = (
    *("map", "map_50", "map_75", "map_medium", "map_large"),
    *("mar_20", "mar_50", "mar_75", "mar_medium", "mar_large"),
)


def evaluate(preds, target, *, iou_type="bbox", num_classes=None, **settings):
    """Return the expected result of `mean_average_precision`, without the key `ious`."""
    present_labels = np.unique(np.concatenate([image["labels"] for image in preds + target]))
    classes = present_labels if num_classes is None else np.arange(num_classes)
    iou_types = [iou_type] if isinstance(iou_type, str) else iou_type
    result = {"classes": classes}
    for name in iou_types:
        prefix = f"{name}_" if len(iou_types) > 1 else ""
        values = _evaluate_iou_type(preds, target, name, classes.tolist(), **settings)
        result |= {prefix + key: value for key, value in values.items()}
    return result


def _evaluate_iou_type(
    preds,
    target,
    iou_type,
    classes,
    *,
    average="macro",
    class_metrics=False,
    extended_summary=False,
    **settings,
):
    params, by_class = _run_cocoeval(preds, target, iou_type, classes, **settings)
    curves = by_class
    if average == "micro":
        pooled = [
            [{**image, "labels": 0 * image["labels"]} for image in images]
            for images in (preds, target)
        ]
        _, curves = _run_cocoeval(*pooled, iou_type, [0], **settings)
    result = _summarize_curves(params, curves["precision"][..., -1], curves["recall"])
    per_class = {"map": by_class["precision"], f"mar_{params.maxDets[-1]}": by_class["recall"]}
    for key, array in per_class.items():
        means = [_compute_valid_mean(array[..., index, 0, -1]) for index in range(len(classes))]
        result[f"{key}_per_class"] = np.array(means) if class_metrics else -1.0
    return result | curves if extended_summary else result


def _compute_valid_mean(values):
    """Return the mean of the entries that are not -1, or -1 if there are none."""
    return values[values > -1].mean() if (values > -1).any() else -1.0


def _summarize_curves(params, precision, recall):
    """Summarize the arrays, since `stats` supports only COCO's detection limits and area ranges."""
    result = {"map": _compute_valid_mean(precision[..., 0])}
    for name, threshold in (("50", 0.5), ("75", 0.75)):
        is_selected = params.iouThrs == threshold
        result[f"map_{name}"] = _compute_valid_mean(precision[is_selected][..., 0])
        if params.iouType == "keypoints":
            result[f"mar_{name}"] = _compute_valid_mean(recall[is_selected][..., 0, -1])
    for index, max_detections in enumerate(params.maxDets):
        result[f"mar_{max_detections}"] = _compute_valid_mean(recall[..., 0, index])
    for index, name in list(enumerate(params.areaRngLbl))[1:]:
        result[f"map_{name}"] = _compute_valid_mean(precision[..., index])
        result[f"mar_{name}"] = _compute_valid_mean(recall[..., index, -1])
    return result


def _run_cocoeval(
    preds, target, iou_type, classes, *, box_format="xyxy", rec_thresholds=None, **settings
):
    """Run `COCOeval`, and return its parameters and its precision, score and recall arrays."""
    with contextlib.redirect_stdout(io.StringIO()):
        shape_type = "segm" if iou_type == "boundary" else iou_type
        detections = build_coco_index(preds, shape_type, box_format, classes)
        ground_truth = build_coco_index(target, shape_type, box_format, classes)
        dilation_ratio = settings.pop("dilation_ratio", 0.02)
        if iou_type == "boundary":
            evaluator = BoundaryEvaluator(ground_truth, detections, dilation_ratio)
        else:
            evaluator = COCOeval(ground_truth, detections, iou_type)
        configure_params(evaluator.params, **settings)
        recalls = np.array(rec_thresholds or evaluator.params.recThrs)
        # pycocotools stops at the first recall threshold that is not reached.
        evaluator.params.recThrs = np.sort(recalls)
        evaluator.evaluate()
        for image_result in filter(None, evaluator.evalImgs):
            is_invalid = [detections.anns[id_]["is_invalid"] for id_ in image_result["dtIds"]]
            image_result["dtIgnore"][:, is_invalid] = False
        evaluator.accumulate()
    original_order = np.argsort(np.argsort(recalls))
    curves = {key: evaluator.eval[key][:, original_order] for key in ("precision", "scores")}
    return evaluator.params, {**curves, "recall": evaluator.eval["recall"]}


def extract_boundary(mask, radius):
    """Subtract from a boolean mask its erosion: `radius` times by a 3 x 3 square."""
    eroded, (height, width) = mask, mask.shape
    for _ in range(radius):
        padded = np.zeros((height + 2, width + 2), bool)
        padded[1:-1, 1:-1] = eroded
        eroded = np.all([padded[y : y + height, x : x + width] for y, x in np.ndindex(3, 3)], 0)
    return mask & ~eroded


class BoundaryEvaluator(COCOeval):
    """Boundary AP: COCO's rules for masks, with the smaller of mask IoU and boundary IoU."""

    def __init__(self, ground_truth, detections, dilation_ratio):
        super().__init__(ground_truth, detections, "segm")
        self.dilation_ratio = dilation_ratio

    def computeIoU(self, image_id, category_id):
        ious = super().computeIoU(image_id, category_id)
        if not len(ious):
            return ious
        targets = self._gts[image_id, category_id]
        preds = sorted(self._dts[image_id, category_id], key=lambda pred: -pred["score"])
        is_crowd = [target["iscrowd"] for target in targets]
        boundaries = ([*map(self._encode_boundary, rows)] for rows in (preds[: len(ious)], targets))
        return np.where(is_crowd, ious, np.minimum(ious, coco_mask.iou(*boundaries, is_crowd)))

    def _encode_boundary(self, annotation):
        mask = coco_mask.decode(annotation["segmentation"]).astype(bool)
        diagonal = math.sqrt(mask.shape[0] ** 2 + mask.shape[1] ** 2)
        boundary = extract_boundary(mask, max(1, round(self.dilation_ratio * diagonal)))
        return coco_mask.encode(np.asfortranarray(boundary, np.uint8))


def configure_params(
    params, iou_thresholds=None, max_detection_thresholds=None, area_ranges=None, sigmas=None
):
    params.iouThrs = np.array(iou_thresholds or params.iouThrs)
    params.maxDets = sorted(max_detection_thresholds or params.maxDets)
    if area_ranges is not None:
        ranges = {"all": (0, 1e10), **area_ranges}
        params.areaRngLbl = list(ranges)
        params.areaRng = [list(bounds) for bounds in ranges.values()]
    if sigmas is not None:
        params.kpt_oks_sigmas = np.array(sigmas)


def build_coco_index(images, iou_type, box_format, classes):
    """Build a `COCO` index. Image ids count from 0 and annotation ids from 1."""
    annotations = []
    for image_id, image in enumerate(images):
        for index in range(len(image["labels"])):
            row = {key: values[index] for key, values in image.items()}
            annotations.append(
                {"image_id": image_id, **_build_annotation(row, iou_type, box_format)}
            )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index, "height": 0, "width": 0} for index in range(len(images))],
        "categories": [{"id": label} for label in classes],
        "annotations": [{"id": index, **fields} for index, fields in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def convert_to_xywh(box, box_format):
    """Convert one box from `box_format` to COCO's `xywh`."""
    a, b, c, d = map(float, box)
    return {"xyxy": [a, b, c - a, d - b], "cxcywh": [a - c / 2, b - d / 2, c, d]}.get(
        box_format, [a, b, c, d]
    )


def _build_annotation(row, iou_type, box_format):
    fields = {"category_id": int(row["labels"]), "iscrowd": int(row.get("iscrowd", 0) != 0)}
    if "boxes" in row and iou_type != "segm":
        fields["bbox"] = convert_to_xywh(row["boxes"], box_format)
        fields["area"] = fields["bbox"][2] * fields["bbox"][3]
    if iou_type == "segm":
        fields["segmentation"] = coco_mask.encode(np.asfortranarray(row["masks"] != 0, np.uint8))
        fields["area"] = int(np.count_nonzero(row["masks"]))
    if iou_type == "keypoints":
        fields |= _build_keypoint_fields(row, fields.get("area"))
    if "scores" in row:
        return _build_prediction(fields, float(row["scores"]), iou_type)
    return fields | ({"area": float(row["area"])} if "area" in row else {})


def _build_keypoint_fields(row, box_area):
    points = np.ones((len(row["keypoints"]), 3))
    points[:, : row["keypoints"].shape[1]] = row["keypoints"]
    fields = {"keypoints": points.ravel().tolist(), "num_keypoints": (points[:, 2] > 0).sum()}
    if "scores" in row:
        extent = np.ptp(points[:, :2], axis=0).prod()
        return {**fields, "area": extent if box_area is None else box_area}
    if box_area is None:
        return {**fields, "bbox": [0, 0, 0, 0]}
    return {**fields, "area": 0.53 * box_area}


def _build_prediction(fields, score, iou_type):
    """Add the score, and give an invalid prediction a shape that matches nothing.

    pycocotools has no rule for NaN scores, non-finite coordinates or negative sizes.
    """
    box = fields.get("bbox", [0, 0, 0, 0])
    values = [*box, *fields.get("keypoints", [])]
    is_invalid = bool(np.isnan(score) or not np.isfinite(values).all() or min(box[2:]) < 0)
    if is_invalid:
        fields |= {"bbox": [-1e9, -1e9, 1, 1], "area": 1}
        if iou_type == "keypoints":
            fields["keypoints"] = [-1e9] * len(fields["keypoints"])
        if iou_type == "segm":
            empty = np.zeros(fields["segmentation"]["size"], np.uint8, order="F")
            fields["segmentation"] = coco_mask.encode(empty)
    return {**fields, "score": -np.inf if np.isnan(score) else score, "is_invalid": is_invalid}
