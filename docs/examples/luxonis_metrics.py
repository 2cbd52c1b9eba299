"""luxonis-train's OCR, box, mask and keypoint metrics, built on arraymetrics."""

import torch
from luxonis_train.attached_modules.metrics import BaseMetric
from luxonis_train.tasks import Tasks
from torch import Tensor

import arraymetrics as am
import arraymetrics.torch


class OCRAccuracy(arraymetrics.torch.OCRAccuracy, BaseMetric):
    supported_tasks = (Tasks.OCR,)

    def __init__(self, blank_class=0, crop_targets=True, **kwargs):
        super().__init__(blank_class, crop_targets=crop_targets, **kwargs)


class CharErrorRate(arraymetrics.torch.CharErrorRate, BaseMetric):
    supported_tasks = (Tasks.OCR,)


class BoxMetric(arraymetrics.torch.MeanAveragePrecision, BaseMetric):
    supported_tasks = (
        Tasks.BOUNDINGBOX,
        Tasks.INSTANCE_KEYPOINTS,
        Tasks.INSTANCE_SEGMENTATION,
        Tasks.INSTANCE_SEGMENTATION_KEYPOINTS,
    )

    def update(self, boundingbox: list[Tensor], target_boundingbox: Tensor):
        size = self.original_in_shape[1:]
        super().update(*am.compute_metric_lists(boundingbox, target_boundingbox, *size))

    def compute(self):
        return am.postprocess_metrics(super().compute(), self.classes.inverse, "map")


class SegmentationMetric(arraymetrics.torch.MeanAveragePrecision, BaseMetric):
    supported_tasks = (Tasks.INSTANCE_SEGMENTATION, Tasks.INSTANCE_SEGMENTATION_KEYPOINTS)

    def __init__(self, **kwargs):
        super().__init__(iou_type=("bbox", "segm"), **kwargs)

    def update(
        self,
        boundingbox: list[Tensor],
        instance_segmentation: list[Tensor],
        target_boundingbox: Tensor,
        target_instance_segmentation: Tensor,
    ):
        size = self.original_in_shape[1:]
        masks = {
            "masks": [image.bool() for image in instance_segmentation],
            "target_masks": target_instance_segmentation.bool(),
        }
        super().update(*am.compute_metric_lists(boundingbox, target_boundingbox, *size, **masks))

    def compute(self):
        return am.postprocess_metrics(super().compute(), self.classes.inverse, "segm_map")


class KeypointMetric(arraymetrics.torch.MeanAveragePrecision, BaseMetric):
    supported_tasks = (Tasks.INSTANCE_KEYPOINTS, Tasks.INSTANCE_SEGMENTATION_KEYPOINTS)

    def __init__(
        self, *, node, sigmas=None, area_factor=None, max_dets=20, box_format="xyxy", **kwargs
    ):
        if box_format != "xyxy":
            raise ValueError(f"luxonis-train's heads give xyxy boxes, not {box_format}")
        if sigmas is None and node.n_keypoints != 17:
            sigmas = [0.04] * node.n_keypoints
        settings = {"sigmas": sigmas, "max_detection_thresholds": [max_dets]}
        super().__init__(iou_type="keypoints", node=node, **settings, **kwargs)
        self.area_factor = 0.53 if area_factor is None else area_factor

    def update(
        self,
        keypoints: list[Tensor],
        boundingbox: list[Tensor],
        target_keypoints: Tensor,
        target_boundingbox: Tensor,
    ):
        size = self.original_in_shape[1:]
        points = {"keypoints": keypoints, "target_keypoints": target_keypoints}
        preds, targets = am.compute_metric_lists(boundingbox, target_boundingbox, *size, **points)
        for pred, target in zip(preds, targets, strict=True):
            # A predicted box gives only an area, which is scaled as the targets' is.
            x1, y1, x2, y2 = pred["boxes"].unbind(1)
            pred["boxes"] = torch.stack([x1, y1, x1 + (x2 - x1) * self.area_factor, y2], 1)
            # luxonis-train truncates the targets to whole pixels.
            target.update(boxes=target["boxes"].trunc(), keypoints=target["keypoints"].trunc())
            x1, y1, x2, y2 = target["boxes"].unbind(1)
            target["area"] = (x2 - x1) * (y2 - y1) * self.area_factor
        super().update(preds, targets)

    def compute(self):
        result = super().compute()
        renamed = {"classes": result.pop("classes")}
        limit = self.max_detection_thresholds[0]
        recall_key = f"mar_top{limit}" if limit in (50, 75) else f"mar_{limit}"
        for key, value in result.items():
            name = f"kpt_{key}"
            if key in (recall_key, f"{recall_key}_per_class"):
                name = name.replace(recall_key, "mar")
            # luxonis-train gives 0 for a class without targets.
            renamed[name] = value.clamp(min=0) if key.endswith("per_class") else value
        return am.postprocess_metrics(renamed, self.classes.inverse, "kpt_map")
