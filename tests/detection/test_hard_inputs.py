"""Valid but extreme input. The benchmarks measure its time and memory."""

import numpy as np
import pytest

from arraymetrics._array.rows import take_rows
from arraymetrics._core.evaluation import compute_result, compute_state
from arraymetrics._instances.matching import engine, greedy
from arraymetrics._instances.matching.greedy import match_greedily
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import parse_settings
from arraymetrics._metrics.average_precision.scoring import class_ranges
from tests.backends import to_numpy
from tests.benchmarks import workloads
from tests.detection import oracle
from tests.detection.factories import (
    BOX_A,
    FAR_BOX,
    draw_duplicate_boxes,
    generate_dataset,
    make_preds,
    make_targets,
)
from tests.detection.interfaces import (
    ALL_OUTPUTS,
    main_interfaces,
    native_interfaces,
    select_interfaces,
    strict_warnings,
)

pytestmark = [strict_warnings, pytest.mark.slow_on_jax]


@main_interfaces
def test_2000_identical_predictions_and_targets_give_known_values(interface):
    result = interface(*workloads.make_overlapping_boxes(2_000), input_format="list")
    interface.assert_equal(result, {"map": 6 / 101, "mar_10": 0.005, "mar_100": 0.05})


@main_interfaces
def test_one_image_with_30000_predictions_matches_pycocotools(interface):
    base_spec = workloads.DatasetSpec(8, 4, 3, 30, 100, (8, 400))
    preds, target = workloads.make_outlier_dataset(base_spec, 30_000)
    capacity_setting = {"capacity": 31_000} if interface.is_jax else {}
    expected = oracle.evaluate(preds, target)
    summary = {key: value for key, value in expected.items() if "class" not in key}
    interface.assert_equal(interface(preds, target, **capacity_setting), summary)


@native_interfaces
def test_high_detection_limit_matches_all_identical_boxes(interface):
    result = interface(
        *workloads.make_overlapping_boxes(200), max_detection_thresholds=[1, 10, 300]
    )
    interface.assert_equal(result, {"map": 1, "mar_10": 1 / 20})


@select_interfaces("numpy function", "strict function", "torch function")
@pytest.mark.parametrize("seed", range(3))
def test_duplicate_boxes_match_pycocotools_with_small_windows_and_chunks(interface, seed, tuning):
    tuning(window_rows=8, chunk_cells=64)
    interface.check_against_pycocotools(
        *generate_dataset(draw_duplicate_boxes, seed, images=2), iou_thresholds=[0, 0.5, 0.9]
    )


@select_interfaces("numpy function")
def test_work_on_identical_boxes_is_linear_in_the_pair_count(interface, monkeypatch):
    pair_counts, accept_pairs = [], greedy._accept_dominant_pairs

    def record_pair_count(choice, taken, pairs):
        pair_counts.append(len(pairs.row))
        return accept_pairs(choice, taken, pairs)

    monkeypatch.setattr(greedy, "_accept_dominant_pairs", record_pair_count)
    result = interface(
        *workloads.make_overlapping_boxes(400), max_detection_thresholds=[1, 10, 400]
    )
    assert result["map"] == 1
    assert sum(pair_counts) < 10 * 400**2  # scanning all pairs per round exceeds 130 * 400**2


@native_interfaces
def test_class_count_may_exceed_16_bits(interface):
    labels = np.arange(70_000)[None]
    boxes = np.where(labels[..., None] % 2, BOX_A, FAR_BOX).astype(np.float32)
    preds = {"boxes": boxes, "labels": labels, "scores": np.ones(labels.shape, np.float32)}
    target = {"boxes": np.broadcast_to(np.float32(BOX_A), boxes.shape), "labels": labels}
    batches = [
        {key: values.reshape(700, 100, *values.shape[2:]) for key, values in batch.items()}
        for batch in (preds, target)
    ]
    interface.start(iou_thresholds=[0.5], rec_thresholds=[0.5], class_metrics=True)
    interface.update(*interface.backend.convert(batches))
    np.testing.assert_allclose(interface.compute()["map_per_class"].tolist(), labels[0] % 2)


@select_interfaces("numpy function", "strict function", "torch function", "torch class")
@pytest.mark.parametrize("chunk_cells", [32, 128])
def test_pairs_are_matched_in_bounded_chunks(interface, chunk_cells, tuning, monkeypatch):
    """A threshold of 0 makes every pair of a class a candidate."""
    preds, target = generate_dataset(draw_duplicate_boxes, 0, images=12)
    expected_ious = interface(preds, target, extended_summary=True)["ious"]
    sizes = []

    def record_chunk_size(inputs, taken, candidates, is_valid):
        sizes.append(is_valid.shape[0])
        return match_greedily(inputs, taken, candidates, is_valid)

    tuning(chunk_cells=chunk_cells)
    monkeypatch.setattr(engine, "match_greedily", record_chunk_size)
    settings = {"iou_thresholds": [0, 0.8], **ALL_OUTPUTS}
    result = interface(preds, target, **settings)
    interface.assert_matches(result, preds, target, **settings)
    np.testing.assert_equal(result["ious"], expected_ious)
    pairs = [
        np.equal.outer(pred["labels"], image["labels"])
        for pred, image in zip(preds, target, strict=True)
    ]
    max_pairs_per_image = max(map(np.sum, pairs))
    assert max(sizes) <= 3 * chunk_cells + max_pairs_per_image < sum(sizes)


@select_interfaces("numpy function")
@pytest.mark.parametrize("thread_count", [2, 5, 20])
@pytest.mark.parametrize(
    "settings", [ALL_OUTPUTS, {"iou_thresholds": [0.5], "area_ranges": {}}, {"protocol": "voc"}]
)
def test_ranges_of_classes_give_the_same_bits(interface, settings, thread_count, monkeypatch):
    dataset = workloads.make_box_dataset(workloads.DatasetSpec(40, 11, 8, 90, 100, (8, 400)))
    settings = settings | {"class_metrics": True, "num_classes": 13}
    expected = interface(*dataset, **settings)
    monkeypatch.setattr(class_ranges, "MAX_SERIAL_PREDS", 0)
    monkeypatch.setattr(class_ranges, "get_thread_count", lambda _: thread_count)
    assert len(class_ranges.split_classes(np.arange(13), 13, 1)) == min(thread_count, 6)
    np.testing.assert_equal(interface(*dataset, **settings), expected)


@select_interfaces("numpy function")
@pytest.mark.parametrize("seed", range(3))
def test_the_extended_summary_does_not_change_the_rounding_of_recall(interface, seed):
    dataset = generate_dataset(draw_duplicate_boxes, seed)
    expected, result = interface(*dataset), interface(*dataset, extended_summary=True)
    for key in ("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"):
        assert result[key] == expected[key]


@select_interfaces("numpy function", "torch function")
def test_counts_beyond_float32_precision_are_exact(interface):
    """The only true positive among 2**24 + 3 targets ranks after 2**24 + 1 false positives."""
    settings = {"iou_thresholds": [0.5], "rec_thresholds": [0], "area_ranges": {"all": (0, 1e10)}}
    metric = DetectionAccumulator(parse_settings(settings | {"num_classes": 1}))
    dataset = interface.backend.convert(
        ([make_preds([FAR_BOX, BOX_A], [0.9, 0.1])], [make_targets([BOX_A])])
    )
    state = compute_state(metric, *dataset)
    rows = {"detections": np.arange(2**24 + 2) > 2**24, "targets": np.zeros(2**24 + 3, bool)}
    for name, source in rows.items():
        state.tables[name] = take_rows(state.tables[name], interface.backend.array(source, int))
    result = to_numpy(compute_result(metric, state))
    assert result["map"] == 1 / (2**24 + 2)
    assert result["mar_100"] == 1 / (2**24 + 3)
