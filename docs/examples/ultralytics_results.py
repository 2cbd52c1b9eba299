"""Evaluate ultralytics' `Results` against a directory of YOLO's label files, by COCO's rules.

results = model.predict(images, conf=0.001, stream=True)
evaluate_results(results, "labels/val", model.names)
"""

from pathlib import Path

import numpy as np

from arraymetrics.numpy import MeanAveragePrecision


def evaluate_results(results, label_directory, class_names=None):
    metric = MeanAveragePrecision(box_format="cxcywh", diagnostics=True)
    for result in results:
        boxes = result.boxes.cpu().numpy()
        path = Path(label_directory, f"{Path(result.path).stem}.txt")
        text = path.read_text() if path.exists() else ""  # a background image has no file
        rows = np.array(text.split(), float).reshape(-1, 5)
        metric.update(
            [{"boxes": boxes.xywhn, "scores": boxes.conf, "labels": boxes.cls}],
            [{"boxes": rows[:, 1:], "labels": rows[:, 0]}],
            image_sizes=[result.orig_shape],
        )
    return metric.report(class_names=class_names)
