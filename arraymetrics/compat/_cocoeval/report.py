"""Build the detailed report for the arguments of a `COCOeval`."""

from typing import Any

import numpy as np
from pycocotools.cocoeval import Params

from arraymetrics._core.accumulator import Table
from arraymetrics.compat._cocoeval import conversion
from arraymetrics.compat._cocoeval.reference import Annotation
from arraymetrics.io._coco.files import CocoFiles
from arraymetrics.report import DetectionReport


def build_coco_report(
    coco_gt: Any, coco_dt: Any, params: Params, diagnostics: bool
) -> DetectionReport:
    """Evaluate the results `coco_dt` under `params`, which must be normalized."""
    if not params.useCats:
        raise ValueError("A report needs the classes, but `params.useCats` is 0. Set it to 1.")
    settings = conversion.convert_params(params)
    ground_truth = conversion.convert_ground_truth(coco_gt, params, settings)
    preds, results = conversion.convert_results(coco_dt, ground_truth, params, settings)
    if results is not None:
        preds = _index_by_dataset(preds, coco_dt, results)
    if (annotations := ground_truth.source.data) is not None:
        targets = _index_by_dataset(ground_truth.targets, coco_gt, annotations)
        ground_truth = ground_truth._replace(targets=targets)
    coco_index = ground_truth.coco_index
    names = {key: coco_gt.cats.get(key, {}).get("name") for key in coco_index.categories}
    data_set = CocoFiles(
        iou_type=settings.iou_type,
        image_ids=[image.id for image in coco_index.images],
        categories={key: str(key if name is None else name) for key, name in names.items()},
        protocol="coco",
        box_format="xywh",
        preds=preds,
        targets=ground_truth.targets,
        class_frequencies={},
        _ground_truth=ground_truth,
    )
    return data_set.report(
        diagnostics=diagnostics,
        iou_thresholds=params.iouThrs,
        rec_thresholds=params.recThrs,
        max_detection_thresholds=params.maxDets,
        area_ranges=_convert_area_ranges(params),
        sigmas=settings.sigmas or None,
    )


def _convert_area_ranges(params: Params) -> dict[str, Any]:
    """Name the area ranges by `areaRngLbl`. The first one gives the overall numbers."""
    names = ["all", *params.areaRngLbl[1:]]
    if len(set(names)) != len(params.areaRng):
        raise ValueError("`params.areaRngLbl` needs a distinct name for each of `params.areaRng`.")
    return dict(zip(names, params.areaRng, strict=True))


def _index_by_dataset(table: Table, coco: Any, annotations: list[Annotation]) -> Table:
    """Convert the column "index" from positions in `annotations` to those in `coco.dataset`."""
    listed = coco.dataset.get("annotations", ())
    position_by_id = {annotation["id"]: position for position, annotation in enumerate(listed)}
    positions = np.array([position_by_id.get(item["id"], -1) for item in annotations], int)
    return table | {"index": positions[table["index"]]}
