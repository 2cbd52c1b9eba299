"""Corrupt VOC2007's labels, and count how many of them a finder of label errors ranks first.

`python -m tests.report.label_noise` prints the manual's table. It needs hotcoco, and reads the
directory that ARRAYMETRICS_DATA names.
"""

import os
import warnings
from pathlib import Path

import numpy as np
from pycocotools.mask import iou as compute_iou

import arraymetrics as am
from tests.protocols.cases import load_voc2007

CORRUPTED_COUNT = 200
SIMILAR_CLASSES = [
    ("bicycle", "motorbike"),
    ("bus", "car", "train"),
    ("cat", "dog"),
    ("chair", "sofa"),
    ("cow", "horse", "sheep"),
]
ISSUE_BY_NOISE = {"random": "wrong_label", "similar": "wrong_label", "deleted": "missing_label"}


def flatten_images(images):
    table = {key: np.concatenate([image[key] for image in images]) for key in images[0]}
    row_counts = [len(image["labels"]) for image in images]
    return table | {"image_id": np.repeat(np.arange(len(images)), row_counts)}


def select_rows(table, rows):
    return {key: column[rows] for key, column in table.items()}


def corrupt_targets(target, names, noise, seed):
    """Return the flat table `target` with errors of the type `noise`, and the rows that changed."""
    rng, labels = np.random.default_rng(seed), target["labels"].copy()
    groups = SIMILAR_CLASSES if noise == "similar" else [names]
    alternatives = {
        names.index(name): [names.index(other) for other in group if other != name]
        for group in groups
        for name in group
    }
    candidates = np.flatnonzero(~target["difficult"] & np.isin(labels, list(alternatives)))
    rows = rng.choice(candidates, CORRUPTED_COUNT, replace=False)
    if noise == "deleted":
        return select_rows(target, ~np.isin(np.arange(len(labels)), rows)), rows
    labels[rows] = [rng.choice(alternatives[label]) for label in labels[rows]]
    return target | {"labels": labels}, rows


def convert_to_xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float)


def count_hits(ranking, corrupted, issue, row_count):
    """Count the `corrupted` targets among the first `row_count` rows of `issue` in `ranking`."""
    top = select_rows(ranking, np.flatnonzero(ranking["issue"] == issue)[:row_count])
    boxes = convert_to_xywh(top["boxes"]), convert_to_xywh(corrupted["boxes"])
    # A wrong label has the target's box, and a missing one a prediction's.
    min_iou = 0.999 if issue == "wrong_label" else 0.5
    is_hit = compute_iou(*boxes, [0] * CORRUPTED_COUNT) >= min_iou
    return int((is_hit & (top["image"][:, None] == corrupted["image_id"])).any(axis=0).sum())


def rank_with_arraymetrics(preds, target):
    errors = am.detection_report(preds, target, iou_thresholds=[0.5]).find_label_errors()
    return errors | {"boxes": np.stack([errors[key] for key in ("x1", "y1", "x2", "y2")], axis=1)}


def rank_with_hotcoco(preds, target):
    import hotcoco

    def build_annotations(table, **columns):
        boxes = convert_to_xywh(table["boxes"])
        columns |= {"image_id": table["image_id"], "category_id": table["labels"], "bbox": boxes}
        columns |= {"id": np.arange(len(boxes)) + 1, "area": boxes[:, 2] * boxes[:, 3]}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    image_ids = np.union1d(preds["image_id"], target["image_id"]).tolist()
    ground_truth = hotcoco.COCO(
        {
            "images": [{"id": image_id, "width": 500, "height": 500} for image_id in image_ids],
            "categories": [{"id": label, "name": str(label)} for label in range(20)],
            "annotations": build_annotations(target, iscrowd=target["difficult"].astype(int)),
        }
    )
    results = ground_truth.loadRes(build_annotations(preds, score=preds["scores"]))
    evaluator = hotcoco.COCOeval(ground_truth, results, "bbox")
    evaluator.evaluate()
    errors = evaluator.image_diagnostics()["label_errors"]
    is_wrong_label = np.array([error["type"] == "wrong_label" for error in errors])
    boxes = [
        target["boxes"][error["gt_id"] - 1] if is_wrong else preds["boxes"][error["dt_id"] - 1]
        for error, is_wrong in zip(errors, is_wrong_label, strict=True)
    ]
    return {
        "image": np.array([error["image_id"] for error in errors]),
        "issue": np.where(is_wrong_label, "wrong_label", "missing_label"),
        "boxes": np.array(boxes),
    }


def measure_finder(rank_errors, data_directory, model_name, noise, seed):
    """Return the number of corrupted targets among the first 50 rows, and among the first 200."""
    *images, names = load_voc2007(data_directory, model_name)
    preds, target = map(flatten_images, images)
    noisy_target, rows = corrupt_targets(target, names, noise, seed)
    ranking, corrupted = rank_errors(preds, noisy_target), select_rows(target, rows)
    return [count_hits(ranking, corrupted, ISSUE_BY_NOISE[noise], count) for count in (50, 200)]


def print_table(data_directory):
    for noise in ISSUE_BY_NOISE:
        for model_name in ("yolov2", "yolov3"):
            for finder in (rank_with_arraymetrics, rank_with_hotcoco):
                arguments = finder, data_directory, model_name, noise
                counts = np.array([measure_finder(*arguments, seed) for seed in range(5)])
                print(noise, model_name, finder.__name__, counts[:, 0], counts.mean(axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_table(Path(os.environ["ARRAYMETRICS_DATA"]))
