"""Match a detector's batches to a `COCO` object on the device, for `CocoEvaluator`."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.rows import take_rows
from arraymetrics._array.transfer import to_host, to_same_device
from arraymetrics._core.accumulator import Table
from arraymetrics._core.evaluation import validate_state
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import HAS_NO_KEYPOINTS, KEYPOINTS
from arraymetrics._instances.geometry.masks import MASKS, RLE
from arraymetrics._instances.geometry.rle import to_dense_masks
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.state.tables import IMAGES, MatchTable
from arraymetrics.cocoeval import COCOeval
from arraymetrics.compat._cocoeval import conversion
from arraymetrics.compat._cocoeval.matches import CocoMatches
from arraymetrics.io._coco.ground_truth import fill_missing_areas
from arraymetrics.io._coco.parsing import to_json_types
from arraymetrics.io._matching import find_image_offsets
from arraymetrics.report import DetectionReport
from arraymetrics.report._detection.api import build_report
from arraymetrics.report._detection.source import SourceData
from arraymetrics.report._image_ids import to_id_array
from arraymetrics.torch._metric import Metric

# The input field that holds the geometry, by IoU type.
GEOMETRY_KEYS = {"bbox": BOXES, "segm": MASKS, "keypoints": KEYPOINTS}
_MASK_THRESHOLD = 0.5  # as in torchvision's evaluator

ModelOutput = Mapping[str, Tensor]  # for one image


class StreamingMatcher:
    """Matches batches of model outputs to the ground truth of one `COCOeval`, for its IoU type.

    Inside the metric, image ids and labels are indices into the ground truth's sorted images and
    categories.

    Attributes:
        metric: The metric that holds the matches so far.
    """

    def __init__(self, evaluator: COCOeval, diagnostics: bool) -> None:
        params = evaluator.params
        # Normalize the parameters as `COCOeval.evaluate` does.
        params.maxDets = sorted(params.maxDets)
        params.catIds = list(np.unique(params.catIds)) if params.useCats else params.catIds
        self._evaluator, self._params = evaluator, copy.deepcopy(params)
        self._params.imgIds = sorted(evaluator.cocoGt.imgs)
        self._settings = conversion.convert_params(params)
        ground_truth = conversion.convert_ground_truth(
            evaluator.cocoGt, self._params, self._settings, is_strict=False
        )
        self._coco_index = ground_truth.coco_index
        self._targets = fill_missing_areas(ground_truth.targets)
        if not params.useCats:
            self._targets = conversion.merge_categories(self._targets, self._coco_index)
        if HAS_NO_KEYPOINTS in self._targets:  # targets without labeled keypoints
            self._targets["ignore"] = self._targets[HAS_NO_KEYPOINTS]
        self._image_offsets = find_image_offsets(self._targets, len(self._params.imgIds)).tolist()
        self._geometry_key = GEOMETRY_KEYS[params.iouType]
        self._columns_by_device: dict[torch.device, Table] = {}
        settings = conversion.convert_params(params, diagnostics and bool(params.useCats))
        self._accumulator = DetectionAccumulator(settings)
        self.metric = Metric(self._accumulator)

    def build_batch(self, outputs: Mapping[Any, ModelOutput]) -> tuple[Any, ...]:
        """Convert `outputs`, by image id, to validated arguments for the metric's `update`."""
        like = next((output["labels"] for output in outputs.values() if output), None)
        like = torch.empty(0, device=self.metric.device) if like is None else like
        preds, targets, image_indices = [], [], []
        for image_id, output in outputs.items():
            if (image_index := self._coco_index.image_index.get(image_id)) is None:
                raise ValueError(f"The ground truth has no image with the id {image_id!r}.")
            preds.append(self._convert_output(image_id, output, like))
            targets.append(self._select_targets(image_index, preds[-1], like))
            image_indices.append(image_index)
        batch = preds, targets, None, np.array(image_indices, np.int64)
        self.metric.accumulator.prepare_batches(like, *batch)  # only to raise for invalid input
        return batch

    def publish_matches(self) -> None:
        """Gather the matches of all ranks, and store them in the `COCOeval`."""
        evaluator, state = self._evaluator, self.metric._gather_global_state()
        params = evaluator.params
        if not params.useCats:  # `accumulate` overwrites `catIds`
            params.catIds = self._params.catIds
        if conversion.convert_params(params) != self._settings or (
            to_json_types(list(params.catIds)) != to_json_types(list(self._params.catIds))
        ):
            raise ValueError(
                "`params` changed after images were matched; set them before the first `update`."
            )
        tables = map_leaves(to_host, validate_state(self.metric.accumulator, state).tables)
        params.imgIds = [self._params.imgIds[index] for index in tables[IMAGES]["id"].tolist()]
        evaluator._store_matches(CocoMatches(self._settings, MatchTable(tables)))

    def build_report(self) -> DetectionReport:
        """Gather the matches of all ranks, and build their report."""
        if not self._params.useCats:
            raise ValueError("A report needs the classes, but `params.useCats` is 0. Set it to 1.")
        coco, state = self._evaluator.cocoGt, self.metric._gather_global_state()
        image_indices = to_host(state.tables[IMAGES]["id"]).tolist()
        images = [self._coco_index.images[index] for index in image_indices]
        offsets, category_ids = self._image_offsets, self._coco_index.categories
        rows = [row for index in image_indices for row in range(*offsets[index : index + 2])]
        targets = take_rows(self._targets, np.array(rows, int))
        annotation_indices = [
            index
            for image in images
            for index, annotation in enumerate(coco.imgToAnns.get(image.id, ()))
            if annotation["category_id"] in category_ids
        ]
        source = SourceData(
            targets=targets | {"index": np.array(annotation_indices, int)},
            file_names=[image.file_name for image in images],
            image_sizes=self._coco_index.image_sizes[image_indices],
        )
        return build_report(
            self._accumulator,
            state,
            class_names={key: coco.cats.get(key, {}).get("name", key) for key in category_ids},
            image_names=dict(enumerate(image.id for image in self._coco_index.images)),
            class_ids=to_id_array(list(category_ids)),
            source=source,
        )

    def _load_device_columns(self, like: Tensor) -> Table:
        """Return the ground truth on the device of `like`. It is copied to each device only once.

        Returns:
            The target columns `[targets, ...]`, the sorted `category_ids [categories]`, and
            `category_positions [categories]`, the position of each in `params.catIds`.
        """
        if like.device not in self._columns_by_device:
            names = self._settings.schema.fields["target"].keys() & self._targets.keys()
            columns = {name: self._targets[name] for name in names}
            columns["category_ids"] = np.array(list(self._coco_index.categories), np.int64)
            columns["category_positions"] = np.argsort(self._coco_index.category_order)
            self._columns_by_device[like.device] = {
                name: to_same_device(column, like) for name, column in columns.items()
            }
        return self._columns_by_device[like.device]

    def _convert_output(self, image_id: Any, output: ModelOutput, like: Tensor) -> Table:
        """Convert the model's `output` for one image to the metric's predictions.

        Labels become category indices, or -1 for an unknown category. Boxes become xywh.
        """
        required_keys = ("labels", "scores", self._geometry_key)
        if not output:
            return dict.fromkeys(required_keys, like.new_zeros(0))
        for key in required_keys:
            if key not in output:
                raise ValueError(f"The output for image {image_id!r} has no {key!r}.")
        columns, geometry = self._load_device_columns(like), output[self._geometry_key]
        category_ids, labels = columns["category_ids"], output["labels"].contiguous()
        category_index = torch.searchsorted(category_ids, labels).clamp(max=len(category_ids) - 1)
        if self._geometry_key == MASKS:
            geometry = geometry > _MASK_THRESHOLD
        elif self._geometry_key == BOXES and len(geometry):
            # Subtract in the model's dtype, to round as torchvision's and DETR's evaluators do.
            min_corners, max_corners = geometry[..., :2], geometry[..., 2:]
            geometry = torch.cat([min_corners, max_corners - min_corners], dim=-1)
        preds = {
            "labels": torch.where(category_ids[category_index] == labels, category_index, -1),
            "scores": output["scores"],
            self._geometry_key: geometry,
        }
        if self._params.useCats:
            return preds
        # Merge all known categories into class 0. pycocotools concatenates them in the order of
        # `params.catIds`, which decides between tied scores. The targets have the same order.
        order = torch.argsort(columns["category_positions"][category_index], stable=True)
        preds["labels"] = preds["labels"].clamp(max=0)
        return {name: column[order] for name, column in preds.items()}

    def _select_targets(self, image_index: int, preds: Table, like: Tensor) -> Table:
        """Return the targets of one image on the device of `like`, with masks decoded."""
        rows = slice(*self._image_offsets[image_index : image_index + 2])
        columns = self._load_device_columns(like)
        targets = {name: columns[name][rows] for name in columns.keys() & self._targets.keys()}
        if self._geometry_key == MASKS:
            height, width = self._coco_index.mask_sizes[image_index].tolist()
            if not height:  # all its masks are empty, so they can take the size of `preds`
                height, width = preds[MASKS].shape[-2:] if len(preds[MASKS]) else (1, 1)
            masks = to_dense_masks(self._targets[RLE][rows], (height, width))
            targets[MASKS] = to_same_device(masks, like)
        return targets
