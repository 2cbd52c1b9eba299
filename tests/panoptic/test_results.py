"""Panoptic quality equals panopticapi's, in every input form and on every backend."""

import json

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._core.evaluation import compute_state
from arraymetrics._metrics.segmentation.panoptic import diagnostics, inputs
from arraymetrics._metrics.segmentation.panoptic.formulas import compute_iou_digits, decode_iou_sums
from arraymetrics._metrics.segmentation.panoptic.options import PanopticOptions
from arraymetrics.io._panoptic import open_panoptic_files
from tests.backends import to_numpy, with_x64, without_x64
from tests.panoptic.reference import compute_expected, count_outcomes
from tests.panoptic.samples import (
    CLASSES,
    STUFFS,
    THINGS,
    assert_results_equal,
    make_image,
    make_images,
    read_images,
    to_padded,
    to_pairs,
)

pytestmark = without_x64
DATA_SETS = {"panoptic-deeplab-4": "dt", "panoptic-coco-val2017-100": "dt_synthetic"}


def test_padded_ids_match_the_reference(backend):
    preds, targets = make_images(40)
    evaluate = backend.jit(lambda *batch: am.panoptic_quality(*batch, **CLASSES))
    actual = evaluate(*backend.convert((to_padded(preds), to_padded(targets))))
    assert_results_equal(actual, compute_expected(preds, targets, **CLASSES), backend.tolerance)


@with_x64
def test_pairs_in_several_chunks_match_the_reference(backend, tuning):
    tuning(chunk_cells=12 * 80)
    preds, targets = make_images(12, seed=1, fits_pairs=True)
    batch = backend.convert((to_pairs(preds), to_pairs(targets, void_class=255)))
    actual = am.panoptic_quality(*batch, **CLASSES, max_segments=16)
    assert_results_equal(actual, compute_expected(preds, targets, **CLASSES), backend.tolerance)


@pytest.mark.backends("numpy", "strict", "torch")
def test_lists_of_other_sizes_and_forms_match_the_reference(backend, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_CPU_PART_PIXELS", 500)
    parts = [make_images(3, size, fits_pairs=True) for size in ((12, 16), (9, 7), (20, 6))]
    preds, targets = ([image for part in parts for image in part[role]] for role in range(2))
    pairs = [to_pairs([target])[0] for target in targets]
    valid = np.arange(9) != 4
    actual = am.panoptic_quality(*backend.convert((preds, pairs)), **CLASSES, valid=valid)
    del preds[4], targets[4]
    assert_results_equal(actual, compute_expected(preds, targets, **CLASSES), backend.tolerance)


@pytest.mark.parametrize("seed", range(20))
def test_each_seeded_batch_matches_the_reference(seed):
    preds, targets = make_images(6, (4 + seed, 8), seed, scale=1 + seed % 3)
    actual = am.panoptic_quality(preds, targets, **CLASSES)
    assert_results_equal(actual, compute_expected(preds, targets, **CLASSES))


@pytest.mark.parametrize(
    ("pred_ids", "target_ids", "crowds", "expected"),
    [
        pytest.param([1, 1, 0, 0], [1, 1, 1, 1], (), [0, 1, 1], id="IoU of exactly 0.5"),
        pytest.param([1, 1, 1, 0, 0], [1, 1, 1, 1, 1], (), [1, 0, 0], id="IoU above 0.5"),
        pytest.param([1, 1, 1, 1], [1, 0, 0, 0], (), [1, 0, 0], id="void leaves the union"),
        pytest.param([1, 1, 1], [1, 2, 2], (2,), [0, 0, 1], id="a crowd stays in the union"),
        pytest.param([1, 1, 0, 0, 0], [0, 1, 1, 1, 1], (), [0, 1, 1], id="half on void"),
        pytest.param([1, 1, 1, 0, 0], [0, 2, 1, 1, 1], (2,), [0, 0, 1], id="void plus crowd"),
        pytest.param([1, 1, 1], [2, 2, 1], (1, 2), [0, 0, 0], id="on the last crowd"),
        pytest.param([1, 1, 1], [1, 1, 2], (1, 2), [0, 1, 0], id="on an earlier crowd"),
    ],
)
def test_rules_at_their_boundaries(pred_ids, target_ids, crowds, expected):
    metric = PanopticOptions({0}, ())._resolve_settings()
    target = make_image(target_ids, dict.fromkeys(sorted(set(target_ids) - {0}), 0), crowds)
    counters = compute_state(metric, [make_image(pred_ids, {1: 0})], [target]).counters
    names = "true_positives", "false_positives", "false_negatives"
    assert [counters[name][0] for name in names] == expected


def test_a_target_with_the_id_0_is_also_void_but_its_iou_does_not_exceed_1():
    image = make_image([0, 0, 0, 1], {0: 0, 1: 3})
    with pytest.warns(UserWarning, match="1 target segment.* have the id 0"):
        result = am.panoptic_quality([make_image([0, 0, 1, 1], {0: 0, 1: 3})], [image], **CLASSES)
    np.testing.assert_allclose(result["pq_per_class"][:2], [2 / 3, 1])


def test_no_image_and_no_segment_give_nan():
    void = make_image([0, 0], {})
    for batch in ([], [void], np.full((2, 1, 3, 2), -1), np.zeros((0, 4, 4, 2), int)):
        assert np.isnan(am.panoptic_quality(batch, batch, **CLASSES)["pq"])
    pairs = np.zeros((1, 2, 2, 2), np.uint8)
    for things, stuffs in (({0}, ()), ((), {0})):
        result = am.panoptic_quality(pairs, pairs, things, stuffs)
        assert result["pq"] == 1
        assert np.isnan(result["pq_stuff" if things else "pq_things"])


@pytest.mark.parametrize("max_union", [2**30 - 1, 2**21])
def test_iou_digits_are_exact_without_64_bits(backend, max_union):
    unions = np.random.default_rng(0).integers(2, max_union, 100, np.int32) | np.int32(1)
    unions[0] = max_union
    intersections = np.concatenate([unions[:2], unions[2:] // 2 + 1])
    divide = backend.jit(lambda *operands: compute_iou_digits(*operands, max_union))
    digits = np.stack(to_numpy(divide(*backend.convert((intersections, unions)))), axis=-1)
    np.testing.assert_allclose(decode_iou_sums(digits), intersections / unions, rtol=0, atol=2**-47)


@pytest.mark.filterwarnings("ignore:1 target segment.* have the id 0")
@pytest.mark.parametrize("name", DATA_SETS)
def test_public_data_gives_panopticapis_numbers(data, name):
    recorded = json.loads((data / name / "expected.json").read_text())["pq"]
    files = open_panoptic_files(data / name / "gt.json", data / name / f"{DATA_SETS[name]}.json")
    accumulator, state = files.measure_images()
    counters = state.counters
    columns = {
        "tp": counters["true_positives"],
        "fp": counters["false_positives"],
        "fn": counters["false_negatives"],
        "iou_sum": decode_iou_sums(counters["iou_digits"]),
    }
    for key, actual in columns.items():
        by_class = recorded["per_class"]
        expected = [by_class.get(str(x), {key: 0})[key] for x in accumulator.classes]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)
    result = am.panoptic_quality(*read_images(files), files.things, files.stuffs)
    for suffix, group in (("", "All"), ("_things", "Things"), ("_stuff", "Stuff")):
        for score in ("pq", "sq", "rq"):
            assert result[score + suffix] == pytest.approx(recorded[group][score], abs=1e-12)


@pytest.mark.backends("numpy", "strict32", "torch")
def test_diagnostics_give_the_outcome_and_the_nearest_segment(backend):
    preds, targets = make_images(8)
    metric = PanopticOptions(**CLASSES, diagnostics=True)._resolve_settings()
    batch = backend.convert((preds, targets))
    image_count, rows = diagnostics.list_segments(compute_state(metric, *batch, np.arange(8) < 7))
    assert image_count == 7
    totals = count_outcomes(preds[:7], targets[:7])
    for class_id, expected in totals.items():
        is_class = np.take(THINGS + STUFFS, rows.class_index) == class_id
        is_matched = is_class & (rows.outcome == diagnostics.MATCHED)
        is_error = is_class & (rows.outcome == diagnostics.UNMATCHED)
        counts = is_matched / 2, is_error & ~rows.is_target, is_error & rows.is_target
        actual = [*np.sum(counts, axis=1), rows.nearest_iou[is_matched].sum() / 2]
        np.testing.assert_allclose(actual, expected, atol=10 * backend.tolerance)
    for row in np.flatnonzero(rows.is_target):
        pred_ids, target_ids = (
            diagnostics.compute_id_map(metric.settings, x, rows.image[row]) for x in batch
        )
        mask = target_ids == rows.segment_id[row]
        ious = {-1: 0} | {
            key: (mask & (pred_ids == key)).sum() / (mask | (pred_ids == key))[target_ids > 0].sum()
            for key in set(pred_ids[mask]) - {0}
        }
        assert rows.area[row] == mask.sum()
        assert ious[rows.nearest_id[row]] == max(ious.values())
        assert rows.nearest_iou[row] == pytest.approx(max(ious.values()))
