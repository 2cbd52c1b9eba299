"""A sample user program, which `nox -s types` checks with mypy and nothing runs.

With `warn_unused_ignores`, each line that has an ignore comment must remain a type error.
"""

from typing import Any

import jax
import numpy as np
import torch
from numpy.typing import NDArray

import arraymetrics as am
import arraymetrics.io
import arraymetrics.jax
import arraymetrics.numpy
import arraymetrics.torch


def evaluate_numpy(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> float:
    preds = [{"boxes": boxes, "scores": scores, "labels": labels}]
    target = [{"boxes": boxes, "labels": labels}]
    metric = arraymetrics.numpy.MeanAveragePrecision(box_format="xywh")
    metric.update(preds, target)
    print(metric.compute()["map"], am.box_iou(boxes, boxes).max())
    return float(am.mean_average_precision(preds, target, protocol="coco")["map"])


def evaluate_numpy_with_dtypes(
    boxes: NDArray[np.float32], logits: NDArray[np.float32], labels: NDArray[np.int64]
) -> np.ndarray:
    accuracy, _ = am.ocr_accuracy(logits, labels)
    error_rate = am.char_error_rate(logits, ["cat"], alphabet=am.Alphabet("act"))
    print(f"{accuracy:.3f}", float(error_rate), am.word_error_rate(["a b"], ["a c"]))
    return am.box_iou(am.box_convert(boxes, "xywh", "xyxy"), boxes)


def evaluate_torch(boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    metric = arraymetrics.torch.MeanAveragePrecision(iou_type="bbox").to(boxes.device)
    metric.update(
        [{"boxes": boxes, "scores": scores, "labels": labels}], [{"boxes": boxes, "labels": labels}]
    )
    print(metric.compute()["map"].item(), am.char_error_rate(scores, labels).item())
    return am.box_iou(boxes, boxes).cpu()


def evaluate_jax(boxes: jax.Array, scores: jax.Array, labels: jax.Array) -> jax.Array:
    preds = {"boxes": boxes, "scores": scores, "labels": labels}
    metric = arraymetrics.jax.MeanAveragePrecision(num_classes=3, num_images=8)
    state = metric.update(metric.init(), preds, {"boxes": boxes, "labels": labels})
    print(metric.compute(state)["map"])
    return am.box_iou(boxes, boxes).block_until_ready()


def use_lazy_exports(report: am.DetectionReport, point: am.report.Point) -> None:
    dataset: arraymetrics.io.DataSet = arraymetrics.io.load_coco("truth.json", "results.json")
    print(dataset, arraymetrics.torch.CocoEvaluator, am.text_report, am.text_spotting, am.compare)


def make_type_errors(boxes: np.ndarray, images: list[dict[str, Any]]) -> None:
    am.box_iou("a", None)  # type: ignore[type-var]
    am.box_convert(boxes, "xyxy", "nope")  # type: ignore[arg-type]
    am.mean_average_precision(images, images, protocol="nope")  # type: ignore[arg-type]
    print(am.mean_average_precission)  # type: ignore[attr-defined]
    print(arraymetrics.io.load_cocco)  # type: ignore[attr-defined]
    print(arraymetrics.torch.CocoEvaluater)  # type: ignore[attr-defined]
