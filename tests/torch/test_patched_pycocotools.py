"""torchmetrics' own `MeanAveragePrecision` keeps its results under `patch_pycocotools`."""

import pytest
import torch
from torchmetrics.detection import MeanAveragePrecision

from arraymetrics.coco import coco_to_tm
from arraymetrics.cocoeval import COCOeval, patch_pycocotools
from tests.coco.samples import make_random_files, write_files


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_torchmetrics_takes_the_fast_path(tmp_path, monkeypatch, average):
    paths = write_files(tmp_path, *make_random_files(0, ["bbox", "segmentation"], images=5))
    iou_type = ("bbox", "segm")
    metric = MeanAveragePrecision(
        "xywh", iou_type, class_metrics=True, extended_summary=True, average=average
    )
    metric.update(
        *(
            [{key: torch.tensor(value) for key, value in image.items()} for image in images]
            for images in coco_to_tm(*reversed(paths), iou_type)
        )
    )
    expected, slow_reasons, summarize = metric.clone().compute(), [], COCOeval.summarize

    def record_slow_reason(evaluator):
        slow_reasons.append(evaluator.slow_reason)
        summarize(evaluator)

    monkeypatch.setattr(COCOeval, "summarize", record_slow_reason)
    with patch_pycocotools():
        torch.testing.assert_close(metric.compute(), expected, rtol=0, atol=1e-12)
    assert set(slow_reasons) == {None}
