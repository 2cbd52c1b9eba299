"""Convert pycocotools' `Params` and `COCO` objects to settings and tables.

The functions raise `ValueError` for input that pycocotools and the matcher would treat differently.
`COCOeval` then falls back to pycocotools' code.
"""

import contextlib
import itertools
import operator
import sys
from typing import Any

import numpy as np
from pycocotools.cocoeval import Params

from arraymetrics._array.rows import take_rows
from arraymetrics._core.accumulator import Table
from arraymetrics._core.progress import skip_progress
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._metrics.average_precision.options import parse_settings
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics.compat._cocoeval.deferred import (
    DeferredGroundTruth,
    DeferredResults,
    get_deferred_annotations,
    index_entries,
)
from arraymetrics.compat._cocoeval.reference import Annotation, OriginalCOCO, has_original_methods
from arraymetrics.io._coco.ground_truth import (
    GroundTruth,
    add_shape_columns,
    make_annotation_type,
    read_index_columns,
)
from arraymetrics.io._coco.index import CocoIndex
from arraymetrics.io._coco.keypoints import resize_keypoints
from arraymetrics.io._coco.parsing import parse_content, to_json_types
from arraymetrics.io._coco.results import drop_unknown_categories, read_results
from arraymetrics.io._coco.rows import Rows, lookup_ids
from arraymetrics.io._coco.source import Source
from arraymetrics.io._matching import sort_by_image


def convert_params(params: Params, diagnostics: bool = False) -> Settings:
    """Convert `params`. Labels are indices into the sorted `catIds`, or all 0 without `useCats`."""
    is_keypoints = params.iouType == "keypoints"
    if params.useCats not in ((1,) if is_keypoints else (0, 1)):
        raise ValueError(f"`useCats` is {params.useCats!r} for {params.iouType}.")
    for name in ("catIds", "iouThrs", "recThrs", "maxDets", "areaRng"):
        if not len(getattr(params, name)):
            raise ValueError(f"`{name}` is empty.")
    if (np.diff(params.recThrs) < 0).any():
        raise ValueError("`recThrs` is not in ascending order.")
    area_names = ["all", *(f"range {index}" for index in range(1, len(params.areaRng)))]
    return parse_settings(
        {
            "box_format": "xywh",
            "iou_type": params.iouType,
            "iou_thresholds": params.iouThrs,
            "rec_thresholds": params.recThrs,
            "max_detection_thresholds": params.maxDets,
            "area_ranges": dict(zip(area_names, params.areaRng, strict=True)),
            "sigmas": params.kpt_oks_sigmas if is_keypoints else None,
            "num_classes": len(params.catIds) if params.useCats else 1,
            "diagnostics": diagnostics,
        },
        is_format_fixed=True,
    )


def convert_ground_truth(
    coco: Any, params: Params, settings: Settings, is_strict: bool = True
) -> GroundTruth:
    """Convert the ground truth that `params` selects. As in pycocotools, only `iscrowd` applies.

    Args:
        coco: The ground truth.
        params: The parameters of the evaluation.
        settings: The converted `params`.
        is_strict: If False, faster-coco-eval's `COCO` is accepted too, and annotations may share an
            id. Each then counts, as in that library; pycocotools would replace all by the last.

    Returns:
        The ground truth. Its column "index" refers to the dicts in its `source.data`, or to the
        file if that is None.
    """
    _check_methods(coco, is_strict)
    image_ids, category_ids = to_json_types(list(params.imgIds)), to_json_types(list(params.catIds))
    coco_index, source = index_entries(coco, image_ids, category_ids), Source("`cocoGt`", None)
    rows = None
    if isinstance(deferred := get_deferred_annotations(coco), DeferredGroundTruth):
        _check_index(deferred.metadata, is_strict)
        with contextlib.suppress(ValueError):  # an annotation that is not selected may be invalid
            items = deferred.read_rows(settings.iou_type)
            rows = Rows(source, "annotation", items, range(len(items)))
            images, categories = set(image_ids), set(category_ids)
            is_selected = [x.image_id in images and x.category_id in categories for x in items]
            rows = rows.select_rows(np.array(is_selected, bool))
    if rows is None:
        source = Source(source.name, _select_annotations(coco, params, is_strict))
        content = {"annotations": source.data}
        items = parse_content(source, content, make_annotation_type(settings.iou_type)).annotations
        rows = Rows(source, "annotation", items, range(len(items)))
    is_crowd = rows.read_flags("iscrowd")
    targets = read_index_columns(rows, coco_index) | {"index": np.array(rows.file_indices, int)}
    targets |= {"iscrowd": is_crowd, "ignore": np.zeros_like(is_crowd)}
    targets = add_shape_columns(rows, coco_index, targets, settings.iou_type, skip_progress)
    if settings.sigmas:
        if set(coco_index.keypoint_counts.tolist()) - {0, len(settings.sigmas)}:
            raise ValueError("The annotations need a keypoint for each of `kpt_oks_sigmas`.")
        targets = resize_keypoints(targets, len(settings.sigmas))
    return GroundTruth(source, coco_index, sort_by_image(targets), has_scores=False)


def convert_results(
    coco: Any, ground_truth: GroundTruth, params: Params, settings: Settings
) -> tuple[Table, list[Annotation] | None]:
    """Convert the results that `params` selects.

    Returns:
        The table, and the dicts that its column "index" refers to. If the dicts of `coco` are still
        deferred, they are None, and the column refers to the file or the array.
    """
    _check_methods(coco)
    if isinstance(deferred := get_deferred_annotations(coco), DeferredResults):
        with contextlib.suppress(ValueError):  # the dicts may have shapes that the file lacks
            return _select_deferred_results(deferred, ground_truth.coco_index, settings), None
    results = _select_annotations(coco, params)
    if (min_id := min(coco.anns, default=1)) <= 0:
        raise ValueError(f"A result has the id {min_id}, which is not positive.")
    source = Source("`cocoDt`", results, is_indexed=True)
    preds, unknown_ids = read_results(source, settings.iou_type, ground_truth, skip_progress)
    if unknown_ids:
        preds = drop_unknown_categories(preds, ground_truth.coco_index)
    return resize_keypoints(preds, len(settings.sigmas)) if settings.sigmas else preds, results


def _select_annotations(coco: Any, params: Params, is_strict: bool = True) -> list[Annotation]:
    """List the dicts in `params.imgIds` and `params.catIds`, in the order of the images."""
    _check_index(coco, is_strict)
    category_ids = set(to_json_types(list(params.catIds)))
    annotations_by_image = map(coco.imgToAnns.get, params.imgIds, itertools.repeat(()))
    annotations = itertools.chain.from_iterable(annotations_by_image)
    selected = [item for item in annotations if item["category_id"] in category_ids]
    if not is_strict:
        return selected
    # pycocotools evaluates the entries of `anns`, which may have been replaced.
    return list(map(coco.anns.__getitem__, map(operator.itemgetter("id"), selected)))


def _check_methods(coco: Any, is_strict: bool = True) -> None:
    """Raise if `coco` overrides a method by which pycocotools' evaluator reads annotations."""
    bases = [OriginalCOCO]
    if not is_strict:
        bases.append(getattr(sys.modules.get("faster_coco_eval"), "COCO", OriginalCOCO))
    names = ("getAnnIds", "loadAnns", "annToRLE")
    if not any(has_original_methods(coco, names, base) for base in bases):
        raise ValueError(f"{type(coco).__name__} overrides `getAnnIds`, `loadAnns` or `annToRLE`.")


def _check_index(coco: Any, is_strict: bool) -> None:
    """Raise unless the index of `coco` has an entry for each annotation."""
    indexed_count = len(coco.anns) if is_strict else sum(map(len, coco.imgToAnns.values()))
    if indexed_count != len(coco.dataset.get("annotations", ())):
        raise ValueError("Annotation ids repeat, or have changed since `createIndex`.")


def _select_deferred_results(
    results: DeferredResults, coco_index: CocoIndex, settings: Settings
) -> Table:
    """Keep the results in the images and categories of `coco_index`, and renumber them by it."""
    preds, unknown_ids = results.read_columns(settings.iou_type)
    loaded_index = results.coco_index
    index_by_image_id = {image.id: index for index, image in enumerate(coco_index.images)}
    images = lookup_ids([image.id for image in loaded_index.images], index_by_image_id)
    labels = lookup_ids([*loaded_index.categories, *unknown_ids], coco_index.category_name_index)
    if "segm" in settings.iou_type:
        sizes = loaded_index.mask_sizes[images >= 0]
        target_sizes = coco_index.mask_sizes[images[images >= 0]]
        if ((sizes != target_sizes) & (sizes > 0) & (target_sizes > 0)).any():
            raise ValueError("The masks of an image differ in size.")
    if settings.sigmas and preds[KEYPOINTS].shape[1] != len(settings.sigmas):
        raise ValueError("The results need a keypoint for each of `kpt_oks_sigmas`.")
    return sort_by_image(
        preds | {"image": images[preds["image"]], "labels": labels[preds["labels"]]}
    )


def merge_categories(table: Table, coco_index: CocoIndex) -> Table:
    """Merge all categories into the label 0.

    pycocotools concatenates an image's rows in the order of `catIds`, which decides ties.
    """
    category_positions = np.argsort(coco_index.category_order)[table["labels"]]
    order = np.lexsort((category_positions, table["image"]))
    return take_rows(table, order) | {"labels": np.zeros_like(table["labels"])}
