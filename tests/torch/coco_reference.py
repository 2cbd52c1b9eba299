"""Generated detector outputs for `CocoEvaluator`, and pycocotools' results for them."""

import contextlib
import io

import numpy as np
import torch
from pycocotools import mask as codec

from arraymetrics.torch import CocoEvaluator
from tests.coco.samples import IMAGE_SIZE, make_coco_objects, make_random_files, run_evaluator

GEOMETRY_KEYS = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}


def make_dataset(seed=0, images=8):
    """Return a ground truth and, by image id, outputs like a Mask R-CNN's with a keypoint head."""
    ground_truth, results = make_random_files(seed, GEOMETRY_KEYS.values(), images)
    outputs = {}
    for image in ground_truth["images"]:
        image_results = [row for row in results if row["image_id"] == image["id"]]
        boxes = np.reshape([row["bbox"] for row in image_results], (-1, 4))
        masks = np.reshape(
            [codec.decode(row["segmentation"]) for row in image_results], (-1, 1, *IMAGE_SIZE)
        )
        columns = {
            "boxes": np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            "scores": [row["score"] for row in image_results],
            "masks": masks * 0.6 + 0.2,
            "keypoints": np.reshape([row["keypoints"] for row in image_results], (-1, 17, 3)),
        }
        output = {
            name: torch.tensor(column, dtype=torch.float32) for name, column in columns.items()
        }
        # Some labels are not category ids: 4 is between two ids, and 71 is above the largest.
        labels = [row["category_id"] + (index % 7 == 6) for index, row in enumerate(image_results)]
        outputs[image["id"]] = output | {"labels": torch.tensor(labels, dtype=torch.int64)}
    return ground_truth, outputs


def evaluate_reference(ground_truth, outputs, iou_type, **params):
    """Convert `outputs` to COCO results as torchvision does, and evaluate with pycocotools."""
    results = []
    for image_id, output in outputs.items():
        for index in range(len(output.get("labels", ()))):
            x, y, right, bottom = output["boxes"][index]
            mask = np.asfortranarray(output["masks"][index, 0] > 0.5, np.uint8)
            geometries = {
                "bbox": torch.stack([x, y, right - x, bottom - y]).tolist(),
                "segmentation": codec.encode(mask),
                "keypoints": output["keypoints"][index].flatten().tolist(),
            }
            row = {
                "category_id": int(output["labels"][index]),
                "score": float(output["scores"][index]),
            }
            results.append(
                row
                | {
                    "image_id": image_id,
                    GEOMETRY_KEYS[iou_type]: geometries[GEOMETRY_KEYS[iou_type]],
                }
            )
    return run_evaluator(
        *make_coco_objects(ground_truth, results), iou_type, imgIds=list(outputs), **params
    )


def make_evaluator(ground_truth, iou_types):
    placeholder = ground_truth["annotations"][0] | {"score": 0}
    return CocoEvaluator(make_coco_objects(ground_truth, [placeholder])[0], iou_types)


def finish_evaluation(evaluator):
    """Synchronize, accumulate and summarize, and return the printed text."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        evaluator.synchronize_between_processes()
        evaluator.accumulate()
        evaluator.summarize()
    return stdout.getvalue()
