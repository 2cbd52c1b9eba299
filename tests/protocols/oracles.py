"""The reference evaluators. `python -m tests.protocols.oracles PROTOCOL...` records their results.

They are too heavy, or too strictly licensed, to be test dependencies. Recording needs lvis,
dotadevkit or ultralytics, in the version that `tests.references` reads from the manual.
"""

import json
import math
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from tests.detection.factories import CLASS_COUNT
from tests.protocols import cases
from tests.references import check_installed_version

RECORDED = Path(__file__).with_name("recorded.json")
CLASS_CAP = 150  # replaces fixed AP's limit of 10,000 predictions per class
LVIS_KEYS = {"AP": "map", "AP50": "map_50", "AP75": "map_75", "AR": "mar"}
LVIS_KEYS |= {
    f"AP{frequency[0]}": f"map_{frequency}" for frequency in ("rare", "common", "frequent")
}
LVIS_KEYS |= {
    f"{lvis_prefix}{size[0]}": f"{prefix}_{size}"
    for lvis_prefix, prefix in (("AP", "map"), ("AR", "mar"))
    for size in ("small", "medium", "large")
}


def _convert_lvis_summary(results, recall_key):
    """Convert the keys of the LVIS API's `results` to this package's result keys."""
    summary = {LVIS_KEYS[key.partition("@")[0]]: float(value) for key, value in results.items()}
    return {recall_key if key == "mar" else key: value for key, value in summary.items()}


def _build_lvis_files(preds, target, frequencies):
    """Build the ground truth and the results in LVIS's JSON format."""

    def iterate_annotations(images, **keys):
        for image_id, image in enumerate(images):
            columns = {
                lvis_key: image[field].tolist()
                for lvis_key, field in keys.items()
                if field in image
            }
            for index, (x, y, right, bottom) in enumerate(image["boxes"].tolist()):
                size = right - x, bottom - y
                row = {"image_id": image_id, "bbox": [x, y, *size], "area": size[0] * size[1]}
                yield row | {key: column[index] for key, column in columns.items()}

    objects = iterate_annotations(target, category_id="labels", ignore="ignore", area="area")
    label_lists = dict(
        zip(("neg_category_ids", "not_exhaustive_category_ids"), cases.LABEL_LIST_KEYS, strict=True)
    )
    ground_truth = {
        "images": [
            {"id": image_id, "height": 1000, "width": 1000}
            | {key: image[value].tolist() for key, value in label_lists.items()}
            for image_id, image in enumerate(target)
        ],
        "categories": [
            {"id": key, "name": str(key), "frequency": value} for key, value in frequencies.items()
        ],
        "annotations": [row | {"id": index} for index, row in enumerate(objects, 1)],
    }
    return ground_truth, list(iterate_annotations(preds, category_id="labels", score="scores"))


def _evaluate_lvis(protocol, preds, target, directory):
    from lvis import LVIS, LVISEval, LVISResults

    ground_truth, results = _build_lvis_files(preds, target, cases.FREQUENCIES)
    max_detections = cases.get_settings(protocol).get("max_detection_thresholds", [-1])[0]
    if protocol == "lvis_fixed":
        ranked = sorted(range(len(results)), key=lambda index: -results[index]["score"])
        by_class = (
            [index for index in ranked if results[index]["category_id"] == label]
            for label in range(CLASS_COUNT)
        )
        results = [
            results[index]
            for index in sorted(index for indices in by_class for index in indices[:CLASS_CAP])
        ]
    (directory / "gt.json").write_text(json.dumps(ground_truth))
    lvis_index = LVIS(str(directory / "gt.json"))
    evaluation = LVISEval(
        lvis_index, LVISResults(lvis_index, results, max_dets=max_detections), "bbox"
    )
    with mock.patch.object(np, "float", float, create=True):
        evaluation.run()
    return _convert_lvis_summary(
        evaluation.results, "mar" if max_detections < 0 else f"mar_{max_detections}"
    )


def _break_score_ties(preds):
    """Return each image's scores, made distinct in input order, since these tools sort unstably."""
    scores = np.concatenate([image["scores"] for image in preds])
    distinct = 1 - np.argsort(np.argsort(-scores, kind="stable")) / (len(scores) + 1)
    return np.split(distinct, np.cumsum([len(image["scores"]) for image in preds])[:-1])


def _evaluate_voc(protocol, preds, target, directory):
    """Run py-faster-rcnn's `voc_eval`, as included in DOTA's kit. It compares IoUs with `>`."""
    from dotadevkit.evaluate import task2

    (directory / "images").write_text("\n".join(map(str, range(len(target)))))
    threshold = 0.5 if protocol == "dota" else math.nextafter(0.5, 0)

    def parse_ground_truth(path, *_):
        image = target[int(path)]
        columns = (image[key].tolist() for key in ("labels", "boxes", "difficult"))
        rows = zip(*columns, strict=True)
        return [
            {"name": str(label), "bbox": box, "difficult": is_difficult}
            for label, box, is_difficult in rows
        ]

    distinct_scores = _break_score_ties(preds)

    def compute_average_precision(label):
        lines = [
            " ".join(map(repr, [image_id, score, *box]))
            for image_id, (image, scores) in enumerate(zip(preds, distinct_scores, strict=True))
            for pred_label, score, box in zip(
                image["labels"], scores.tolist(), image["boxes"].tolist(), strict=True
            )
            if pred_label == label
        ]
        if not lines:  # `voc_eval` fails on an empty file
            return 0.0
        (directory / str(label)).write_text("\n".join(lines))
        paths = str(directory / "{:s}"), "{:s}", str(directory / "images")
        with mock.patch.object(task2, "parse_gt", parse_ground_truth):
            return task2.voc_eval(*paths, str(label), threshold, protocol != "voc")[2]

    non_ignored_labels = np.concatenate([image["labels"][~image["difficult"]] for image in target])
    by_class = [compute_average_precision(label) for label in np.unique(non_ignored_labels)]
    return {"map": float(np.mean(by_class))}


def _evaluate_ultralytics(protocol, preds, target, directory):
    os.environ["YOLO_OFFLINE"] = "true"
    import torch
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class, box_iou

    validator, rows = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10)), []
    for pred, image_target, scores in zip(preds, target, _break_score_ties(preds), strict=True):
        order = np.argsort(-scores)  # the order after non-maximum suppression
        labels = pred["labels"][order]
        ious = box_iou(
            torch.tensor(image_target["boxes"]).float(), torch.tensor(pred["boxes"][order]).float()
        )
        classes = torch.tensor(labels), torch.tensor(image_target["labels"])
        is_true_positive = np.zeros((len(order), 10), bool)
        if ious.numel():
            is_true_positive = BaseValidator.match_predictions(validator, *classes, ious).numpy()
        rows.append((is_true_positive, scores[order], labels, image_target["labels"]))
    return _summarize_ultralytics(ap_per_class(*map(np.concatenate, zip(*rows, strict=True)))[5])


def _evaluate_ultralytics_poses(config, directory):
    """Read labels with ultralytics' own reader, and match them with its validator of poses."""
    import torch
    from PIL import Image
    from ultralytics.data.utils import verify_image_label
    from ultralytics.models.yolo.pose import PoseValidator
    from ultralytics.utils.metrics import ap_per_class
    from ultralytics.utils.ops import xywh2xyxy

    size, shape = np.array(cases.POSE_IMAGE_SIZE[::-1]), config["kpt_shape"]
    paths = str(directory / "image.png"), str(directory / "image.txt")
    Image.new("RGB", tuple(size)).save(paths[0])
    validator = PoseValidator(args={"plots": False, "project": str(directory)})
    validator.data, validator.dataloader = config | {"val": ""}, mock.MagicMock()
    validator.dataloader.dataset.im_files = paths[:1]
    validator.init_metrics(SimpleNamespace(names={0: "a", 1: "b"}))

    def convert_to_pixels(lines, keypoints):
        keypoints[:, :, :2] *= size
        boxes = xywh2xyxy(lines[:, 1:5] * np.tile(size, 2))
        columns = {"cls": lines[:, 0], "bboxes": boxes, "keypoints": keypoints}
        return {key: torch.tensor(column).float() for key, column in columns.items()}

    rows = []
    for pred, image_target in zip(*cases.generate_poses(shape), strict=True):
        np.savetxt(paths[1], image_target)
        _, labels, _, _, keypoints, *_ = verify_image_label((*paths, "", True, 2, *shape, False))
        pred = pred[np.argsort(-pred[:, -1])]
        matches = validator._process_batch(
            convert_to_pixels(pred, pred[:, 5:-1].reshape(-1, *shape)),
            convert_to_pixels(labels, keypoints),
        )
        rows.append((matches["tp_p"], pred[:, -1], pred[:, 0], matches["target_cls_p"]))
    return _summarize_ultralytics(ap_per_class(*map(np.concatenate, zip(*rows, strict=True)))[5])


def _summarize_ultralytics(by_class):
    return {
        "map": by_class.mean(),
        "map_50": by_class[:, 0].mean(),
        "map_75": by_class[:, 5].mean(),
    }


ORACLES = {
    "lvis": _evaluate_lvis,
    "lvis_fixed": _evaluate_lvis,
    "voc07": _evaluate_voc,
    "voc": _evaluate_voc,
    "dota": _evaluate_voc,
    "ultralytics": _evaluate_ultralytics,
}
PACKAGES = {
    _evaluate_lvis: "lvis",
    _evaluate_voc: "dotadevkit",
    _evaluate_ultralytics: "ultralytics",
}


def evaluate_seeded_cases(protocol, directory):
    """Return the installed reference evaluator's result for each seed."""
    return [
        ORACLES[protocol](protocol, *cases.generate_dataset(protocol, seed), directory)
        for seed in cases.SEEDS
    ]


def _record_results(protocol, data_directory, directory):
    check_installed_version(PACKAGES[ORACLES[protocol]])
    results = json.loads(RECORDED.read_text())
    results["seeded"][protocol] = evaluate_seeded_cases(protocol, directory)
    if protocol in results["voc2007"]:
        preds, target, _ = cases.load_voc2007(data_directory)
        target = cases.drop_difficult_targets(target) if protocol == "ultralytics" else target
        results["voc2007"][protocol] = ORACLES[protocol](protocol, preds, target, directory)
    if protocol == "ultralytics":
        results["poses"] = {
            name: _evaluate_ultralytics_poses(config, directory)
            for name, config in cases.POSE_CONFIGS.items()
        }
    RECORDED.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or ORACLES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            _record_results(name, Path(os.environ["ARRAYMETRICS_DATA"]), Path(temporary_directory))
