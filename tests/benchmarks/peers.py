"""Other evaluators, from arrays in memory to COCO's summary statistics.

Each uses its fastest in-memory API and may use every core. Input conversion is timed.
"""

import contextlib
import importlib
import io
import itertools
import os
import sys
from collections.abc import Callable
from types import ModuleType

import numpy as np

from tests.benchmarks.job import Columns, DetectionJob
from tests.benchmarks.timing import Implementation, TimedCall
from tests.benchmarks.workloads import IMAGE_HEIGHT, IMAGE_WIDTH, Image

Evaluate = Callable[[DetectionJob], object]


def make_coco_columns(job: DetectionJob) -> tuple[Columns, Columns]:
    """Return the columns of predictions and targets, with float64 xywh boxes and `image_ids`."""
    preds, targets = job.make_columns()
    for columns in (preds, targets):
        if "boxes" in columns:
            columns["boxes"] = columns["boxes"].astype(np.float64)
            columns["boxes"][:, 2:] -= columns["boxes"][:, :2]
        columns["image_ids"] = np.repeat(np.arange(len(columns["counts"])), columns["counts"])
    return preds, targets


def make_coco_header(preds: Columns, targets: Columns) -> dict[str, list[dict]]:
    """Make the `images` and `categories` sections of a COCO dataset."""
    labels = np.flatnonzero(np.bincount(np.concatenate([preds["labels"], targets["labels"]])))
    return {
        "images": [
            {"id": image_id, "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT}
            for image_id in range(len(targets["counts"]))
        ],
        "categories": [{"id": int(label), "name": str(label)} for label in labels],
    }


def make_records(columns: Columns, **fields: np.ndarray | list) -> list[dict]:
    """Make one COCO record per object, with its image, its category and `fields`."""
    fields = {"image_id": columns["image_ids"], "category_id": columns["labels"], **fields}
    values = [x.tolist() if isinstance(x, np.ndarray) else x for x in fields.values()]
    return [dict(zip(fields, row, strict=True)) for row in zip(*values, strict=True)]


def _make_box_annotations(targets: Columns) -> list[dict]:
    boxes = targets["boxes"]
    areas = targets.get("area", boxes[:, 2] * boxes[:, 3])
    columns = (targets["image_ids"], targets["labels"], boxes, areas, targets["iscrowd"])
    rows = zip(*(column.tolist() for column in columns), strict=True)
    # Dict literals are faster than `make_records`, and this time counts against the peers.
    return [
        {
            "id": annotation_id,
            "image_id": image_id,
            "category_id": label,
            "bbox": box,
            "area": area,
            "iscrowd": is_crowd,
        }
        for annotation_id, (image_id, label, box, area, is_crowd) in enumerate(rows, 1)
    ]


def _make_keypoint_annotations(targets: Columns) -> list[dict]:
    keypoints = targets["keypoints"]
    rows = keypoints.reshape(len(keypoints), -1).tolist()
    labeled_counts = (keypoints[..., 2] > 0).sum(1).tolist()
    annotations = _make_box_annotations(targets)
    for annotation, row, count in zip(annotations, rows, labeled_counts, strict=True):
        annotation["keypoints"], annotation["num_keypoints"] = row, count
    return annotations


def encode_masks(masks: np.ndarray | list[dict], mask_api: ModuleType) -> list[dict]:
    """Convert one image's boolean masks, probabilities or RLE dicts to RLE dicts."""
    if isinstance(masks, list):
        return masks
    binary_masks = masks if masks.dtype == bool else masks > 0.5
    return mask_api.encode(np.asfortranarray(binary_masks.view(np.uint8).transpose(1, 2, 0)))


def _encode_images(images: list[Image], mask_api: ModuleType) -> list[dict]:
    return [rle for image in images for rle in encode_masks(image["masks"], mask_api)]


def _make_box_results(preds: Columns) -> np.ndarray:
    return np.column_stack([preds["image_ids"], preds["boxes"], preds["scores"], preds["labels"]])


def make_coco_inputs(job: DetectionJob, mask_api: ModuleType | None) -> tuple[dict, object]:
    """Make a COCO dataset and its results. `mask_api` is the peer's `mask` module."""
    preds, targets = make_coco_columns(job)
    if job.iou_type == "bbox":
        annotations, results = _make_box_annotations(targets), _make_box_results(preds)
    elif job.iou_type == "keypoints":
        annotations = _make_keypoint_annotations(targets)
        points = preds["keypoints"].reshape(len(preds["labels"]), -1)
        results = make_records(preds, score=preds["scores"], bbox=preds["boxes"], keypoints=points)
    else:
        target_rles = _encode_images(job.targets, mask_api)
        annotations = make_records(
            targets,
            area=mask_api.area(target_rles),
            bbox=mask_api.toBbox(target_rles),
            id=np.arange(len(target_rles)) + 1,
            iscrowd=targets["iscrowd"],
            segmentation=target_rles,
        )
        pred_rles = _encode_images(job.preds, mask_api)
        results = make_records(preds, score=preds["scores"], segmentation=pred_rles)
    return {**make_coco_header(preds, targets), "annotations": annotations, "info": {}}, results


def run_cocoeval(evaluator, max_detections: int = 100) -> np.ndarray:
    """Run a `COCOeval` object and return its summary statistics."""
    if max_detections != 100:
        evaluator.params.maxDets = [1, 10, max_detections]
    evaluator.evaluate()
    evaluator.accumulate()
    if max_detections == 100:
        evaluator.summarize()
        return np.array(evaluator.stats)

    # With another `maxDets`, `stats[0]` can be -1, so average the accumulated arrays instead.
    arrays = evaluator.eval
    precision = np.asarray(arrays["precision"])[..., -1]  # [IoU, recall, class, area]
    recall = np.asarray(arrays["recall"])  # [IoU, class, area, maxDets]
    slices = [precision[..., 0], precision[0, ..., 0], precision[5, ..., 0]]
    slices += [precision[..., area] for area in (1, 2, 3)]
    slices += [recall[..., 0, limit] for limit in range(3)]
    slices += [recall[..., area, -1] for area in (1, 2, 3)]
    return np.array([x[x > -1].mean() if (x > -1).any() else -1.0 for x in slices])


def _evaluate_with_coco_api(coco_class, eval_class, mask_api, job: DetectionJob) -> np.ndarray:
    ground_truth = coco_class()
    ground_truth.dataset, results = make_coco_inputs(job, mask_api)
    ground_truth.createIndex()
    evaluator = eval_class(ground_truth, ground_truth.loadRes(results), job.iou_type)
    return run_cocoeval(evaluator, job.max_detections)


def _run_pycocotools(job: DetectionJob) -> np.ndarray:
    from pycocotools import coco, cocoeval, mask

    return _evaluate_with_coco_api(coco.COCO, cocoeval.COCOeval, mask, job)


def _run_faster_coco_eval(job: DetectionJob) -> np.ndarray:
    from faster_coco_eval import COCO, COCOeval_faster, mask

    return _evaluate_with_coco_api(COCO, COCOeval_faster, mask, job)


def _run_ultrafast_pycocotools(job: DetectionJob) -> np.ndarray:
    from ultrafast_pycocotools import COCO, COCOeval, mask

    return _evaluate_with_coco_api(COCO, COCOeval, mask, job)


def _run_hotcoco(job: DetectionJob) -> np.ndarray:
    return run_cocoeval(make_hotcoco_evaluator(job), job.max_detections)


def make_hotcoco_evaluator(job: DetectionJob) -> object:
    from hotcoco import COCO, COCOeval, mask

    if job.iou_type == "bbox":
        preds, targets = make_coco_columns(job)
        results = _make_box_results(preds)
        ground_truth = COCO.from_arrays(
            **make_coco_header(preds, targets),
            image_ids=targets["image_ids"],
            category_ids=targets["labels"],
            boxes=targets["boxes"],
            area=targets.get("area"),
            iscrowd=targets["iscrowd"],
        )
    else:
        dataset, results = make_coco_inputs(job, mask)
        ground_truth = COCO(dataset)
    return COCOeval(ground_truth, ground_truth.load_res(results), job.iou_type)


def _run_vernier(job: DetectionJob) -> np.ndarray:
    from vernier import instance
    from vernier.adapters import coco_inputs_from_columns, coco_metrics, to_coco_json

    if job.iou_type == "segm":
        inputs = (list(map(_adapt_vernier_masks, images)) for images in (job.preds, job.targets))
        result = coco_metrics(*inputs, iou_type="segm", num_threads=os.cpu_count())
        return np.array(job.extract_summary(result))
    preds, targets = make_coco_columns(job)
    if job.iou_type == "bbox":
        del preds["image_ids"], targets["image_ids"]
        ground_truth, detections = coco_inputs_from_columns(preds, targets)
        evaluator = instance.Evaluator(iou=instance.Bbox(), max_dets=(1, 10, job.max_detections))
    else:
        header = make_coco_header(targets, targets)
        ground_truth = to_coco_json({**header, "annotations": _make_keypoint_annotations(targets)})
        detections = _make_vernier_detections(preds)
        evaluator = instance.Evaluator(iou=instance.Keypoints())
    return np.array(evaluator.evaluate(ground_truth, detections, num_threads=os.cpu_count()).stats)


def _adapt_vernier_masks(image: Image) -> Image:
    """Pass RLE dicts as `rles`, and threshold probabilities."""
    masks = image["masks"]
    if isinstance(masks, list):
        return image | {"rles": masks}
    return image if masks.dtype == bool else image | {"masks": masks > 0.5}


def _make_vernier_detections(preds: Columns) -> list[dict]:
    """Split the columns of keypoint predictions into one dict of float64 arrays per image."""
    columns = {key: preds[key].astype(np.float64) for key in ("boxes", "scores", "keypoints")}
    columns["labels"] = preds["labels"]
    offsets = [0, *np.cumsum(preds["counts"]).tolist()]
    return [
        {"image_id": image_id, **{key: column[start:stop] for key, column in columns.items()}}
        for image_id, (start, stop) in enumerate(itertools.pairwise(offsets))
    ]


def make_peer(
    package: str, evaluate: Evaluate, job: DetectionJob, tolerance: float = 1e-10, **flags: bool
) -> Implementation:
    """Wrap `evaluate(job)`, which imports `package`, and suppress what it prints."""

    def run_peer() -> object:
        with contextlib.redirect_stdout(io.StringIO()):
            return evaluate(job)

    def import_package() -> TimedCall:
        importlib.import_module(package)
        return run_peer

    return Implementation(package.replace("_", "-"), import_package, tolerance=tolerance, **flags)


def list_rust_peers(job: DetectionJob) -> list[Implementation]:
    return [
        make_peer("ultrafast_pycocotools", _run_ultrafast_pycocotools, job, is_reference=True),
        make_peer("hotcoco", _run_hotcoco, job, is_reference=True),
        make_peer("vernier", _run_vernier, job, is_reference=True),
    ]


def list_slow_peers(job: DetectionJob) -> list[Implementation]:
    return [
        make_peer("pycocotools", _run_pycocotools, job, run_once=True),
        make_peer("faster_coco_eval", _run_faster_coco_eval, job, run_once=True),
    ]


def make_torchmetrics_peer(job: DetectionJob, device: str, **flags: bool) -> Implementation:
    def prepare_epoch() -> TimedCall:
        importlib.import_module("pycocotools")
        importlib.import_module("torchvision")
        from torchmetrics.detection import MeanAveragePrecision

        return job.prepare_torch_epoch(MeanAveragePrecision, device)

    # torchmetrics rounds its threshold grids to float32, which changes its results.
    return Implementation("torchmetrics", prepare_epoch, tolerance=5e-3, **flags)


def import_mmeval() -> ModuleType:
    """Import mmeval with a stub for its dispatcher, which fails on Python 3.14.

    The benchmarked metrics do not use the dispatcher.
    """
    dispatcher = sys.modules.setdefault("mmeval.core.dispatcher", ModuleType("dispatcher"))
    dispatcher.dispatch = lambda function: function
    return importlib.import_module("mmeval")
