"""Intervals contain their estimate, and cover the true value in seeded simulations.

The true value is the mean of the estimates over all trials, each of which draws a new data set.
"""

from collections import defaultdict

import numpy as np
import pytest

import arraymetrics as am
from tests.detection.factories import BOX_A, make_preds, make_targets

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TRIAL_COUNT = 100
MIN_COVERAGE = 0.9


def draw_detections(rng, image_count, class_count, recalls, false_rate):
    """Draw three targets for each image, and return the report of a model for each of `recalls`."""
    corners = np.arange(6)[:, None] * [20.0, 0, 20, 0] + [0, 0, 10, 10]
    labels = np.tile(rng.integers(class_count, size=(image_count, 3)), 2)
    scores, draws = rng.random((2, image_count, 6))
    target = [{"boxes": corners[:3], "labels": row[:3]} for row in labels]
    reports = []
    for recall in recalls:
        is_predicted = draws < np.repeat([recall, false_rate], 3)
        preds = [
            {"boxes": corners[mask], "scores": score[mask], "labels": label[mask]}
            for mask, score, label in zip(is_predicted, scores, labels, strict=True)
        ]
        settings = {"iou_thresholds": [0.5], "area_ranges": {}, "max_detection_thresholds": [100]}
        reports.append(am.detection_report(preds, target, diagnostics=False, **settings))
    return reports


def draw_texts(rng, text_count, word_error_rate, failure_rate):
    """Return the reports of two models. A model fails on a text by predicting nothing."""
    lengths = rng.integers(1, 20, text_count)
    targets = ["ab " * length for length in lengths]
    reports = []
    for scale in (1, 0.5):
        errors = rng.binomial(lengths, scale * word_error_rate)
        has_failed = rng.random(text_count) < scale * failure_rate
        preds = [
            "" if failed else "xy " * count + "ab " * (length - count)
            for failed, count, length in zip(has_failed, errors, lengths, strict=True)
        ]
        reports.append(am.text_report(preds, targets))
    return reports


def list_intervals(report, resamples):
    return {key: (report.summary[key], *pair) for key, pair in report.interval(resamples).items()}


def assert_coverage(run_trial, max_width_ratio=np.inf):
    """Check the `(estimate, low, high)` of each key that `run_trial(rng)` returns.

    `max_width_ratio` limits the mean width, relative to the one that exact 95% coverage needs.
    """
    rng, rows_by_key = np.random.default_rng(0), defaultdict(list)
    for _ in range(TRIAL_COUNT):
        for key, row in run_trial(rng).items():
            rows_by_key[key].append(row)
    assert rows_by_key
    for key, rows in rows_by_key.items():
        estimates, low, high = np.transpose(rows)
        assert ((low <= estimates) & (estimates <= high) & (low < high)).all(), key
        true_value = estimates.mean()
        assert np.mean((low <= true_value) & (true_value <= high)) >= MIN_COVERAGE, key
        assert np.mean(high - low) / max_width_ratio <= 2 * 1.96 * estimates.std(), key


@pytest.mark.parametrize(
    ("image_count", "class_count", "recall", "false_rate"),
    [(60, 24, 0.9, 1), (60, 900, 0.6, 0.3)],
    ids=["few_targets_per_class", "one_target_per_class"],
)
def test_detection_coverage_with_many_classes(image_count, class_count, recall, false_rate):
    def run_trial(rng):
        (report,) = draw_detections(rng, image_count, class_count, [recall], false_rate)
        return list_intervals(report, 20)

    assert_coverage(run_trial, max_width_ratio=2)


def test_detection_coverage_with_two_classes_near_one():
    def run_trial(rng):
        a, b = draw_detections(rng, 20, 2, [0.99, 0.95], 0.02)
        differences = {("difference", key): row for key, row in am.compare(a, b, 20).items()}
        return list_intervals(a, 20) | differences | am.compare_classes(a, b, 20)

    assert_coverage(run_trial)


@pytest.mark.parametrize(
    ("text_count", "word_error_rate", "failure_rate", "max_width_ratio"),
    [(200, 0.3, 0, 1.6), (5, 0.3, 0, np.inf), (50, 0, 0.02, np.inf), (30, 0.9, 0, np.inf)],
    ids=["typical", "five_texts", "rare_failures", "accuracy_near_zero"],
)
def test_text_coverage(text_count, word_error_rate, failure_rate, max_width_ratio):
    def run_trial(rng):
        a, b = draw_texts(rng, text_count, word_error_rate, failure_rate)
        differences = {("difference", key): row for key, row in am.compare(a, b, 200).items()}
        return list_intervals(a, 200) | differences

    assert_coverage(run_trial, max_width_ratio)


def test_a_perfect_model_has_about_the_exact_binomial_interval():
    intervals = am.text_report(["a"] * 100, ["a"] * 100).interval()
    exact_limit = 1 - 0.05 ** (1 / 100)  # one-sided, for no error in 100 trials
    assert intervals["cer"] == pytest.approx((0, exact_limit), rel=0.1)
    assert intervals["accuracy"] == pytest.approx((1 - intervals["cer"].high, 1))


def test_a_key_with_targets_in_one_image_could_have_any_value():
    boxes = [[0, 0, 200, 200]] + [[0, 0, 10, 10]] * 29
    preds, target = ([make([box]) for box in boxes] for make in (make_preds, make_targets))
    intervals = am.detection_report(preds, target).interval(20)
    assert intervals["map_large"] == pytest.approx((0, 1))
    assert intervals["map_small"].low > 0.9


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_samples_raise(count):
    detections = [make_preds([BOX_A])] * count, [make_targets([BOX_A])] * count
    for noun, report in (
        ("texts", am.text_report(["a b"] * count, ["a c"] * count)),
        ("images", am.detection_report(*detections)),
    ):
        with pytest.raises(ValueError, match=f"at least 2 {noun}"):
            report.interval()
        with pytest.raises(ValueError, match=f"at least 2 {noun}"):
            am.compare(report, report)


def test_too_few_resamples_raise():
    with pytest.raises(ValueError, match="`resamples` of at least 20, got 1"):
        am.text_report(["a", "b"], ["a", "c"]).interval(1)
