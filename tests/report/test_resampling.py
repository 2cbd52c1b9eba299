"""Subsets, intervals and comparisons, against new evaluations of the same images."""

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.numpy import MeanAveragePrecision
from arraymetrics.report._intervals import draw_weights
from tests.detection import factories, oracle
from tests.report.cases import PROTOCOL_SETTINGS, assert_same_columns, make_case, select_images

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EXTRA_SETTINGS = [
    {"average": "micro", "max_detection_thresholds": [2, 5]},
    {"protocol": "lvis", "class_frequencies": dict(enumerate("rcff"))},
    {"protocol": "voc", "iou_thresholds": [0.7, 0.4]},
    {"rec_thresholds": [0.5, 0.1, 0.9], "area_ranges": {"none": (1e8, 1e9)}},
]


def iter_resamples(case, count, seed):
    for weights in np.concatenate(list(draw_weights(len(case[0]), count, seed))):
        yield weights, select_images(case, np.flatnonzero(weights))


@pytest.mark.parametrize("settings", PROTOCOL_SETTINGS + EXTRA_SETTINGS, ids=str)
def test_a_resample_is_an_evaluation_of_its_images(settings):
    case = make_case(settings)
    measure = am.detection_report(*case, **settings)._build_resampling_items().measure
    for weights, resample in iter_resamples(case, 3, seed=0):
        expected = am.mean_average_precision(*resample, **settings)
        for key, (value,) in measure(weights[None]).items():
            assert np.nan_to_num(value, nan=-1) == pytest.approx(expected[key], abs=1e-12), key


def test_differences_are_those_of_pycocotools():
    case = make_case({})
    other = factories.map_field(case[0], "boxes", lambda boxes: boxes + 2), case[1]
    a, b = am.detection_report(*case), am.detection_report(*other)
    before, after = oracle.evaluate(*case), oracle.evaluate(*other)
    for key, (difference, low, high) in am.compare(a, b, 20).items():
        assert low < difference == pytest.approx(after[key] - before[key])
        assert difference < high
    assert tuple(a.interval(20)) == oracle.SUMMARY_KEYS
    assert a.interval(20) == a.interval(20) != a.interval(20, seed=1)


def test_weights_omit_a_fifth_and_do_not_depend_on_batches():
    weights = np.concatenate(list(draw_weights(7, 4000, seed=0)))
    assert (weights[:50] == np.concatenate(list(draw_weights(7, 50, 0, max_batch_size=3)))).all()
    np.testing.assert_allclose(weights.mean(axis=0), 0.8, atol=0.02)


def test_a_subset_is_an_evaluation_of_those_images():
    case, ids, selected = make_case({}), np.array([7, 3, 9, 1, 8, 2, 5, 4]), [0, 2, 3, 7]
    report = am.detection_report(*case, image_ids=ids)
    expected = am.detection_report(*select_images(case, selected), image_ids=ids[selected])
    mask = np.isin(np.arange(8), selected)
    for subset in (report.subset(mask), report.subset({1, 4, 7, 9, 5}).subset([9, 7, 4, 1])):
        assert (subset.to_dict(), subset.errors()) == (expected.to_dict(), expected.errors())
        assert (subset.confusion_matrix() == expected.confusion_matrix()).all()
        assert_same_columns(subset.per_image(), expected.per_image())
        assert_same_columns(subset.matches().targets, expected.matches().targets)
        assert am.compare(subset, expected, 20) == am.compare(expected, expected, 20)


@pytest.mark.parametrize(
    ("selected", "message"),
    [
        ([8], "No image of this report has the id 8"),
        ([True, False], "2 entries, for 8 images"),
        (np.array([1, 0, 0, 1, 1, 0, 0, 0]), "make it boolean"),
        ("night", "a list of image ids or a mask"),
    ],
)
def test_an_invalid_subset_raises(selected, message):
    with pytest.raises(ValueError, match=message):
        am.detection_report(*make_case({})).subset(selected)


def test_reports_pair_by_id_regardless_of_order_and_source():
    case, reversed_ids = make_case({}), np.arange(8)[::-1]
    metric = MeanAveragePrecision(num_classes=9)
    metric.update(*select_images(case, reversed_ids), image_ids=reversed_ids)
    report = am.detection_report(*case)
    assert am.compare(report, metric.report(), 20) == am.compare(report, report, 20)


def test_targets_that_differ_by_rounding_are_the_same_data():
    box = [0, 0, 500, 500 + 1 / 128 + 1e-6]
    preds, target = (
        [factories.make_preds()] * 2,
        [factories.make_targets([box], area=1e6 + 0.1)] * 2,
    )
    float32_target = factories.map_field(
        factories.map_field(target, "area", np.float32), "boxes", np.float32
    )
    a, b = (
        am.detection_report(preds, targets, image_ids=[1, 2])
        for targets in (target, float32_target)
    )
    assert am.compare(a, b, 20)["map"].difference == 0


def test_reports_on_different_data_are_not_compared():
    preds, target = case = make_case({})
    report = am.detection_report(*case)
    others = {
        "different images: 8 and 7, and image 7": report.subset(range(7)),
        "differ in `iou_thresholds`": am.detection_report(*case, iou_thresholds=[0.5]),
        "image 0 has other targets": am.detection_report(preds[::-1], target[::-1]),
        "other targets": am.detection_report(
            preds, factories.map_field(target, "boxes", lambda b: b + 1)
        ),
        "`b` to be a report": report.summary,
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            am.compare(report, other)


@pytest.mark.parametrize(
    "arguments", [{"resamples": 0}, {"resamples": 10**7}, {"level": 95}, {"seed": -1}]
)
def test_errors_name_the_invalid_argument(arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}`"):
        am.detection_report([], []).interval(**arguments)
