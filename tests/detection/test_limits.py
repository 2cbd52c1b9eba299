"""Exceeding a size limit raises an error that names it, and eager backends bound their memory."""

import tracemalloc

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._core.evaluation import compute_result, compute_state
from arraymetrics._instances import limits
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import parse_settings
from tests.backends import Backend


def make_dataset(backend, count=3):
    target = {"boxes": np.tile([0.0, 0, 10, 10], (count, 1)), "labels": np.arange(count)}
    return backend.convert(([target | {"scores": np.ones(count)}], [target]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"iou_thresholds": np.linspace(0, 1, 129)}, "129 values; the limit is 128"),
        ({"rec_thresholds": np.linspace(0, 1, 10_002)}, "10,002 values; the limit is 10,001"),
        ({"max_detection_thresholds": range(1, 18)}, "17 values; the limit is 16"),
        ({"area_ranges": {f"size{n}": (n, n + 1) for n in range(12)}}, "the limit is 12"),
        ({"num_classes": 100_001}, "from 1 to 100,000"),
        ({"iou_type": "keypoints", "sigmas": [0.1] * 4_097}, "the limit is 4,096"),
        ({"num_classes": 2_000, "rec_thresholds": np.linspace(0, 1, 10_001)}, "curve points"),
    ],
)
def test_settings_past_a_limit_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        am.mean_average_precision([], [], **settings)


def test_too_many_distinct_labels_raise():
    target = {"boxes": np.zeros((100_001, 4)) + 2, "labels": np.arange(100_001)}
    empty_preds = {key: np.zeros(0) for key in ("boxes", "labels", "scores")}
    with pytest.raises(ValueError, match="100,001 classes; the limit is 100,000"):
        am.mean_average_precision([empty_preds], [target])


def test_masks_too_large_to_count_exactly_raise():
    image = {"masks": np.broadcast_to(False, (1, 8_193, 8_192)), "labels": np.zeros(1, int)}
    with pytest.raises(ValueError, match="limit for exactness is 67,108,864"):
        am.mean_average_precision([image | {"scores": np.ones(1)}], [image], iou_type="segm")


def test_too_many_detections_raise(backend, monkeypatch):
    monkeypatch.setattr(limits, "DETECTIONS", 2)
    preds, target = make_dataset(backend)
    with pytest.raises(ValueError, match=r"\d+ detections; the limit is 2"):
        am.mean_average_precision(preds, target)


@pytest.mark.backends("jax")
def test_too_many_pairs_in_a_padded_batch_raise(backend, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_PAIRS", 2)
    with pytest.raises(ValueError, match="pairs in a padded batch; the limit is 2"):
        am.mean_average_precision(*make_dataset(backend))


def test_too_many_targets_raise():
    metric = DetectionAccumulator(parse_settings({"num_classes": 3}))
    state = compute_state(metric, *make_dataset(Backend("numpy")))
    targets = state.tables["targets"]
    targets |= {name: np.broadcast_to(column[:1], 2**26 + 1) for name, column in targets.items()}
    with pytest.raises(ValueError, match="Got 1 targets more than the limit of 67,108,864"):
        compute_result(metric, state)


def test_numpy_mask_evaluation_has_bounded_peak_memory():
    masks = np.zeros((100, 1024, 1024), bool)
    for index, mask in enumerate(masks):
        mask[8 * index : 8 * index + 200] = True
    images = [{"masks": masks, "labels": np.arange(100) % 50, "scores": np.ones(100)}] * 8
    tracemalloc.start()
    try:
        result = am.mean_average_precision(images, images, iou_type="segm")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["map"] == 1
    assert 2**20 < peak < 256e6
