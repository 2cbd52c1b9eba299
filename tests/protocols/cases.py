"""Seeded test data for the protocols, and the public data sets as arrays."""

import functools
import gzip
import json

import numpy as np

from tests.detection import factories

SEEDS = range(4)
FREQUENCIES = {0: "r", 1: "c", 2: "f", 3: "f"}
LABEL_LIST_KEYS = ("negative_labels", "not_exhaustive_labels")
_IMAGE_GENERATORS = (
    factories.draw_random_boxes,
    factories.draw_tied_scores,
    factories.draw_grid_boxes,
    factories.draw_duplicate_boxes,
    factories.draw_area_bound_boxes,
)
POSE_IMAGE_SIZE = (360, 640)
# The keys of a data.yaml that select the sigmas.
POSE_CONFIGS = {
    "coco": {"kpt_shape": [17, 3]},
    "no visibility": {"kpt_shape": [4, 2]},
    "declared sigmas": {"kpt_shape": [3, 3], "kpt_oks_sigmas": [0.1, 0.2, 0.3]},
}


def _generate_flagged_image(protocol, make_image, rng):
    """Generate one image with `make_image`, and add the target fields that `protocol` reads."""
    pred, target = make_image(rng)
    target_count = len(target.pop("iscrowd"))
    if protocol.startswith("lvis"):
        target["ignore"] = rng.random(target_count) < 0.15
        absent_labels = np.setdiff1d(np.arange(factories.CLASS_COUNT), target["labels"])
        for name, labels in zip(
            LABEL_LIST_KEYS, (absent_labels, np.unique(target["labels"])), strict=True
        ):
            target[name] = labels[rng.random(len(labels)) < 0.5]
        for boxes in (pred["boxes"], target["boxes"]):
            is_empty = rng.random(len(boxes)) < 0.1
            boxes[is_empty, 2] = boxes[is_empty, 0]
    elif protocol != "ultralytics":  # ultralytics has no `difficult` flag
        target["difficult"] = rng.random(target_count) < 0.2
    if protocol.startswith(("voc", "dota")):  # so that IoUs land on 0.5 with the added pixel
        for boxes in (pred["boxes"], target["boxes"]):
            if make_image in (factories.draw_grid_boxes, factories.draw_duplicate_boxes):
                boxes[:, 2:] = np.maximum(boxes[:, 2:] - 1, boxes[:, :2])
    return pred, target


def generate_dataset(protocol, seed):
    """Generate eight images per generator, with tied scores and IoUs and with ignored targets."""
    parts = [
        factories.generate_dataset(
            functools.partial(_generate_flagged_image, protocol, make_image), seed
        )
        for make_image in _IMAGE_GENERATORS
    ]
    return tuple([image for part in parts for image in part[index]] for index in (0, 1))


def get_settings(protocol):
    """Return the settings to test `protocol` with; LVIS gets a limit that the data exceeds."""
    detection_limit = {"max_detection_thresholds": [12]} if protocol == "lvis" else {}
    return detection_limit | (
        {"class_frequencies": FREQUENCIES} if protocol.startswith("lvis") else {}
    )


def pad_dataset(preds, target):
    """Convert to padded batches, with the per-image label lists padded on the left."""
    objects = [
        {key: values for key, values in image.items() if key not in LABEL_LIST_KEYS}
        for image in target
    ]
    batch = factories.pad_dataset(preds, objects)
    for name in set(LABEL_LIST_KEYS) & set(target[0]):
        rows = [
            np.pad(image[name], (4 - len(image[name]), 0), constant_values=-3) for image in target
        ]
        batch[1][name] = np.stack(rows)
    return batch


@functools.cache
def load_voc2007(data_directory, model_name="yolov2"):
    """Load the predictions, the targets and the class names of VOC2007."""
    ground_truth = json.loads(
        gzip.decompress((data_directory / "voc2007-yolov2/gt.json.gz").read_bytes())
    )
    objects = [
        dict(zip(ground_truth["columns"], row, strict=True)) for row in ground_truth["objects"]
    ]
    names = sorted({row["class"] for row in objects})
    pred_rows, target_rows = ({image: [] for image in ground_truth["images"]} for _ in range(2))
    for row in objects:
        corners = [row[key] for key in ("xmin", "ymin", "xmax", "ymax")]
        target_rows[row["image"]].append([names.index(row["class"]), row["difficult"], *corners])
    with gzip.open(data_directory / f"voc2007-{model_name}/dt.txt.gz", "rt") as lines:
        for name, image, *numbers in map(str.split, lines):
            pred_rows[image].append([names.index(name), *map(float, numbers)])

    def build_image(rows, second_column_key):
        table = np.array(rows, float).reshape(-1, 6)
        return {
            "labels": table[:, 0].astype(int),
            second_column_key: table[:, 1],
            "boxes": table[:, 2:],
        }

    preds = [build_image(rows, "scores") for rows in pred_rows.values()]
    target = [build_image(rows, "difficult") for rows in target_rows.values()]
    return preds, [image | {"difficult": image["difficult"] > 0} for image in target], names


def drop_difficult_targets(target):
    return [{key: values[~image["difficult"]] for key, values in image.items()} for image in target]


def generate_poses(keypoint_shape):
    """Generate the lines of YOLO's prediction files and label files, as an array for each image."""
    rng, (count, width) = np.random.default_rng(0), keypoint_shape
    preds, target = [], []
    for _ in range(12):
        labels = rng.integers(0, 2, (4, 1))
        boxes = np.hstack([rng.uniform(0.3, 0.7, (4, 2)), rng.uniform(0.1, 0.4, (4, 2))])
        points = boxes[:, None, :2] + boxes[:, None, 2:] * rng.uniform(-0.5, 0.5, (4, count, 2))
        visibility = rng.integers(0, 3, (4, count, 1)) * (rng.random((4, 1, 1)) > 0.15)
        keypoints = np.dstack([points * (visibility > 0), visibility])[:, :, :width]
        target.append(np.hstack([labels, boxes, keypoints.reshape(4, -1)]))
        rows = rng.integers(0, 4, 6)
        noise = rng.normal(0, 1, (6, count, 2)) * rng.uniform(0, 0.15 / count**0.7, (6, 1, 1))
        keypoints = np.dstack([points[rows] + noise, rng.random((6, count))])[:, :, :width]
        preds.append(
            np.hstack([labels[rows], boxes[rows], keypoints.reshape(6, -1), rng.random((6, 1))])
        )
    return preds, target
