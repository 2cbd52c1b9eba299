"""A geometry defined outside the package works in every interface."""

from dataclasses import dataclass

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._array.backend import cast, get_max_float_dtype, get_namespace
from arraymetrics._array.indexing import take
from arraymetrics._instances.geometry import GEOMETRIES
from arraymetrics._instances.geometry.base import Comparison, Geometry
from arraymetrics._instances.geometry.overlap import build_area_bounds, measure_overlap
from arraymetrics._instances.inputs.fields import Field
from arraymetrics._instances.table import Shapes
from arraymetrics.numpy import MeanAveragePrecision
from tests.backends import to_numpy
from tests.detection import factories, oracle
from tests.extension_points.ranks import make_sync_keywords


@dataclass(frozen=True)
class Intervals(Geometry):
    name = "interval"
    plural = "intervals"
    similarity = "tIoU"
    invalid_reason = "a backward interval"

    def get_fields(self, role):
        return {"spans": Field((2,))}

    def describe_shapes(self, columns, role):
        spans = cast(columns["spans"], get_max_float_dtype(columns["spans"]))
        length = spans[:, 1] - spans[:, 0]
        is_well_formed = get_namespace(spans).isfinite(length) & (length >= 0)
        return Shapes(length, is_well_formed, spans, digest_columns=[spans[:, 0], spans[:, 1]])

    def compare_shapes(self, preds, targets, thresholds):
        xp, is_crowd = get_namespace(preds.is_valid), targets.resolve_flags(targets.is_crowd)

        def measure_pairs(pred_index, target_index, is_valid):
            first, second = (
                take(preds.shapes.data, pred_index),
                take(targets.shapes.data, target_index),
            )
            intersection = xp.minimum(first[:, 1], second[:, 1]) - xp.maximum(
                first[:, 0], second[:, 0]
            )
            lengths = take(preds.shapes.area, pred_index), take(targets.shapes.area, target_index)
            return measure_overlap(
                thresholds, xp.clip(intersection, 0, None), *lengths, take(is_crowd, target_index)
            )

        bounds = build_area_bounds(thresholds, preds.shapes.area, targets.shapes.area, is_crowd)
        return Comparison(measure_pairs, bounds)


@pytest.fixture(autouse=True)
def _registered_geometry(monkeypatch):
    monkeypatch.setitem(GEOMETRIES, "interval", Intervals)


def generate_strips(rng):
    """Generate boxes of height 1 in all area ranges, whose IoU equals that of their intervals."""
    pair = factories.draw_tied_scores(rng)
    return factories.map_field(
        pair, "boxes", lambda boxes: np.round(boxes * [64, 0, 64, 0]) + np.eye(4)[3]
    )


def convert_to_intervals(images):
    return factories.drop_fields(
        [{**image, "spans": image["boxes"][:, ::2]} for image in images], "boxes"
    )


STRIPS = factories.generate_dataset(generate_strips, seed=0)
PREDS, TARGET = map(convert_to_intervals, STRIPS)
EQUAL_PREDS, DISJOINT_PREDS = (
    convert_to_intervals([factories.make_preds([box])])
    for box in (factories.BOX_A, factories.BOX_B)
)
SINGLE_TARGET = convert_to_intervals([factories.make_targets([factories.BOX_A])])


@pytest.fixture(scope="module")
def expected():
    """pycocotools' summary of the boxes."""
    result = oracle.evaluate(*STRIPS)
    assert all(0 < result[key] < 1 for key in oracle.SUMMARY_KEYS)
    return [result[key] for key in oracle.SUMMARY_KEYS]


def assert_summary(result, expected, tolerance):
    actual = to_numpy([result[key] for key in oracle.SUMMARY_KEYS])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


eager_backends = pytest.mark.backends("numpy", "strict", "strict32", "torch")


@eager_backends
def test_function_matches_pycocotools(backend, expected):
    result = am.mean_average_precision(*backend.convert((PREDS, TARGET)), iou_type="interval")
    assert_summary(result, expected, backend.tolerance)


@eager_backends
@pytest.mark.parametrize(
    ("preds", "score"), [(EQUAL_PREDS, 1), (DISJOINT_PREDS, 0)], ids=["equal", "disjoint"]
)
def test_equal_shapes_score_one_and_disjoint_ones_zero(backend, preds, score):
    result = am.mean_average_precision(
        *backend.convert((preds, SINGLE_TARGET)), iou_type="interval"
    )
    assert float(result["map"]) == score


def test_error_messages_name_the_field_and_the_invalid_reason():
    with pytest.raises(ValueError, match="spans"):
        am.mean_average_precision(*STRIPS, iou_type="interval")
    backward = factories.map_field(SINGLE_TARGET, "spans", lambda spans: spans[:, ::-1])
    with pytest.raises(ValueError, match=r"1 targets have .* a backward interval"):
        am.mean_average_precision(EQUAL_PREDS, backward, iou_type="interval")


@pytest.mark.parametrize("column_count", [0, 1], ids=["missing", "two_dimensional"])
def test_invalid_digest_columns_name_the_geometry(monkeypatch, column_count):
    class InvalidIntervals(Intervals):
        def describe_shapes(self, columns, role):
            shapes = super().describe_shapes(columns, role)
            return shapes._replace(digest_columns=[shapes.data] * column_count)

    monkeypatch.setitem(GEOMETRIES, "interval", InvalidIntervals)
    with pytest.raises(TypeError, match=r"InvalidIntervals\.describe_shapes .* `digest_columns`"):
        am.mean_average_precision(EQUAL_PREDS, SINGLE_TARGET, iou_type="interval")


def test_numpy_class_matches_pycocotools(expected):
    metric = MeanAveragePrecision(iou_type="interval")
    metric.update(PREDS[:3], TARGET[:3])
    metric.update(*factories.pad_dataset(PREDS[3:], TARGET[3:]))
    assert_summary(metric.compute(), expected, 1e-12)


def test_report_prints_the_geometry_names_and_summary(expected):
    lines = str(am.detection_report(PREDS, TARGET, iou_type="interval")).splitlines()
    assert lines[0] == "COCO summary of intervals"
    assert lines[1].split()[:3] == ["metric", "value", "tIoU"]
    rows = [[key, f"{value:.3f}"] for key, value in zip(oracle.SUMMARY_KEYS, expected, strict=True)]
    assert [line.split()[:2] for line in lines[2:14]] == rows
    assert "Per class, with the score of the best F1 at tIoU 0.5" in lines


def make_torch_metric(backend, rows=None, **keywords):
    from arraymetrics.torch import MeanAveragePrecision

    metric = MeanAveragePrecision(**{"iou_type": "interval"} | keywords).to(backend.device)
    metric.persistent(True)
    if rows:
        metric.update(*backend.convert((PREDS[rows], TARGET[rows])))
    return metric


@pytest.mark.backends("torch")
def test_torch_resumes_from_a_state_dict(backend, expected):
    state_dict, metric = (
        make_torch_metric(backend, slice(3)).state_dict(),
        make_torch_metric(backend),
    )
    metric.load_state_dict(state_dict)
    metric.update(*backend.convert((PREDS[3:], TARGET[3:])))
    assert_summary(metric.compute(), expected, 2**-24)  # the class rounds to float32
    with pytest.raises(ValueError, match=r"iou_type is \['interval'\] there"):
        make_torch_metric(backend, iou_type="bbox").load_state_dict(state_dict)


@pytest.mark.backends("torch")
def test_torch_class_syncs_across_ranks(backend, expected):
    sync_keywords = make_sync_keywords(make_torch_metric(backend, slice(3)))
    assert_summary(
        make_torch_metric(backend, slice(3, 8), **sync_keywords).compute(), expected, 2**-24
    )


@pytest.mark.backends("jax")
@pytest.mark.slow_on_jax
def test_jax_class_matches_pycocotools_under_jit(backend, expected):
    from arraymetrics.jax import MeanAveragePrecision

    metric = MeanAveragePrecision(
        num_classes=factories.CLASS_COUNT, capacity=256, iou_type="interval"
    )
    update, compute = backend.jit(metric.update), backend.jit(metric.compute)

    def accumulate_batches(*batches):
        state = metric.init()
        for batch in batches:
            state = update(state, *backend.convert(factories.pad_dataset(*batch)))
        return state

    state = accumulate_batches((PREDS[:4], TARGET[:4]), (PREDS[4:], TARGET[4:]))
    assert_summary(compute(state), expected, backend.tolerance)
    assert compute(accumulate_batches((4 * EQUAL_PREDS, 4 * SINGLE_TARGET)))["map"] == 1
    assert compute(accumulate_batches((4 * DISJOINT_PREDS, 4 * SINGLE_TARGET)))["map"] == 0
