"""An evaluator for detectron2's `inference_on_dataset` and `build_evaluator`.

It works for any registered data set, and returns fractions, not percentages. detectron2's records
have no `area`, so the size ranges use the areas of the boxes.
"""

import torch
from detectron2.data import DatasetCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import BoxMode

from arraymetrics.torch import MeanAveragePrecision


def convert_annotations(rows, device):
    boxes = [BoxMode.convert(row["bbox"], row["bbox_mode"], BoxMode.XYXY_ABS) for row in rows]
    return {
        "boxes": torch.tensor(boxes, device=device).reshape(-1, 4),
        "labels": torch.tensor([row["category_id"] for row in rows], device=device).long(),
        "iscrowd": torch.tensor([row.get("iscrowd", 0) for row in rows], device=device).bool(),
    }


class BoxEvaluator(DatasetEvaluator):
    def __init__(self, dataset_name):
        records = DatasetCatalog.get(dataset_name)  # a test loader omits the annotations
        self.annotations = {record["image_id"]: record["annotations"] for record in records}
        self.metric = MeanAveragePrecision()

    def reset(self):
        self.metric.reset()

    def process(self, inputs, outputs):
        for record, output in zip(inputs, outputs, strict=True):
            instances, image_id = output["instances"], record["image_id"]
            boxes = instances.pred_boxes.tensor
            pred = {"boxes": boxes, "scores": instances.scores, "labels": instances.pred_classes}
            target = convert_annotations(self.annotations[image_id], boxes.device)
            self.metric.update([pred], [target], image_ids=[image_id])

    def evaluate(self):
        return {"bbox": self.metric.report().to_dict(per_class=False)}
