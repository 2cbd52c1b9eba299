"""Evaluate two lists of supervision's `Detections`, with one entry for each image.

`annotations` may be `dataset.annotations.values()` of a `DetectionDataset`. One from `from_coco`
has `iscrowd` and `area` in its `data`, which are used.
"""

import arraymetrics as am


def convert_detections(detections):
    return {"boxes": detections.xyxy, "labels": detections.class_id}


def evaluate_detections(predictions, annotations, class_names=None):
    preds = [convert_detections(image) | {"scores": image.confidence} for image in predictions]
    target = [convert_detections(image) | image.data for image in annotations]
    return am.detection_report(preds, target, class_names=class_names)
