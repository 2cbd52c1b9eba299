"""Each protocol against its reference evaluator's recorded results, through every interface."""

import json

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._metrics.average_precision.protocols.lvis import LvisFixed
from arraymetrics.numpy import MeanAveragePrecision
from tests.backends import to_numpy
from tests.detection.factories import CLASS_COUNT
from tests.extension_points.ranks import make_sync_keywords
from tests.protocols import cases, oracles

RECORDED, RECORDED_VOC2007 = map(
    json.loads(oracles.RECORDED.read_text()).get, ("seeded", "voc2007")
)
each_protocol = pytest.mark.parametrize("protocol", RECORDED)
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Encountered more than")


@pytest.fixture(autouse=True)
def _low_class_limit(monkeypatch):
    monkeypatch.setattr(LvisFixed, "class_limit", oracles.CLASS_CAP)


def assert_matches_recorded(result, protocol, seed, tolerance=1e-12):
    expected = RECORDED[protocol][seed]
    assert to_numpy({key: result[key] for key in expected}) == pytest.approx(
        expected, abs=tolerance
    )


def generate_batches(protocol, seed):
    preds, target = cases.generate_dataset(protocol, seed)
    return [
        (preds[start : start + 8], target[start : start + 8]) for start in range(0, len(preds), 8)
    ]


@each_protocol
@pytest.mark.backends("numpy", "strict32", "torch")
def test_function_matches_recorded_results(backend, protocol):
    for seed in cases.SEEDS[: 1 if backend.name == "strict32" else None]:
        inputs = cases.generate_dataset(protocol, seed)
        inputs = backend.convert(cases.pad_dataset(*inputs) if seed % 2 else inputs)
        result = am.mean_average_precision(
            *inputs, protocol=protocol, **cases.get_settings(protocol)
        )
        assert_matches_recorded(result, protocol, seed, backend.tolerance)


@each_protocol
def test_numpy_class_and_report_match_recorded_results(protocol, tuning):
    tuning(block_rows=200, chunk_cells=256)
    metric = MeanAveragePrecision(protocol=protocol, **cases.get_settings(protocol))
    for batch in generate_batches(protocol, 0):
        metric.update(*batch)
    assert_matches_recorded(metric.compute(), protocol, 0)
    report = metric.report()
    assert_matches_recorded(report.summary, protocol, 0)
    by_class = report.per_class["map"]
    assert by_class[by_class >= 0].mean() == pytest.approx(report.summary["map"], abs=1e-12)
    assert str(report).startswith(metric.accumulator.settings.eval_protocol.title)


@each_protocol
@pytest.mark.backends("torch")
def test_torch_class_matches_recorded_results_across_ranks(backend, protocol):
    from arraymetrics.torch import MeanAveragePrecision

    def make_updated_metric(batch_slice, **sync_keywords):
        metric = MeanAveragePrecision(
            protocol=protocol, **cases.get_settings(protocol), **sync_keywords
        )
        for batch in generate_batches(protocol, 1)[batch_slice]:
            metric.to(backend.device).update(*backend.convert(batch))
        return metric

    sync_keywords = make_sync_keywords(make_updated_metric(slice(2)))
    result = make_updated_metric(slice(2, None), **sync_keywords).compute()
    assert_matches_recorded(result, protocol, 1, max(2**-24, backend.tolerance))


@pytest.mark.parametrize(
    "protocol",
    [
        pytest.param(name, marks=() if name == "lvis_fixed" else pytest.mark.slow_on_jax)
        for name in RECORDED
    ],
)
@pytest.mark.backends("jax", "jax64")
def test_jax_class_matches_recorded_results_under_jit(backend, protocol):
    from arraymetrics.jax import MeanAveragePrecision, pad_batch

    metric = MeanAveragePrecision(
        CLASS_COUNT, 1000, protocol=protocol, **cases.get_settings(protocol)
    )
    update, compute = backend.jit(metric.update), backend.jit(metric.compute)
    for seed in cases.SEEDS:
        state = metric.init()
        for batch in generate_batches(protocol, seed):
            sizes = {"batch_size": 9, "pred_width": 32, "target_width": 16}
            state = update(state, **pad_batch(metric, *batch, **sizes))
        assert_matches_recorded(compute(state), protocol, seed, backend.tolerance)


@pytest.mark.backends("jax")
@pytest.mark.slow_on_jax
def test_lists_of_jax_arrays_match_numpy(backend):
    inputs = backend.convert(generate_batches("lvis", 0)[0])
    expected = am.mean_average_precision(*generate_batches("lvis", 0)[0], protocol="lvis")
    result = am.mean_average_precision(*inputs, protocol="lvis")
    assert float(result["map"]) == pytest.approx(expected["map"], abs=1e-6)


@pytest.mark.parametrize("protocol", RECORDED_VOC2007)
@pytest.mark.backends("numpy", "torch")
def test_voc2007_matches_recorded_results(backend, data, protocol):
    preds, target, _ = cases.load_voc2007(data)
    target = cases.drop_difficult_targets(target) if protocol == "ultralytics" else target
    result = am.mean_average_precision(*backend.convert((preds, target)), protocol=protocol)
    expected = RECORDED_VOC2007[protocol]
    assert to_numpy({key: result[key] for key in expected}) == pytest.approx(expected, abs=1e-9)


def test_tie_order_changes_voc2007_results_by_less_than_1e_6(data):
    """These are the same tools' results with tied scores left to their unstable sort."""
    voc = json.loads((data / "voc2007-yolov2/expected_voc.json").read_text())
    recorded = [RECORDED_VOC2007[name]["map"] for name in ("voc07", "voc", "ultralytics")]
    assert recorded == pytest.approx([voc["map11"], voc["map_all"], 0.394759], abs=1e-6)


@pytest.mark.parametrize("protocol", ["lvis", "voc"])
def test_filled_masks_score_the_same_as_their_boxes(protocol):
    """VOC adds a pixel to boxes only, so its masks include the bottom right corner."""
    # These images have integer coordinates.
    preds, target = (images[16:32] for images in cases.generate_dataset(protocol, 0))

    def add_masks(image):
        masks = np.zeros((len(image["labels"]), 150, 150), bool)
        for mask, (x, y, right, bottom) in zip(masks, image["boxes"].astype(int), strict=True):
            mask[y : bottom + (protocol == "voc"), x : right + (protocol == "voc")] = True
        return image | {"masks": masks}

    inputs = [*map(add_masks, preds)], [*map(add_masks, target)]
    metric = MeanAveragePrecision(iou_type=("bbox", "segm"), protocol=protocol)
    metric.update(*inputs)
    result = metric.compute()
    masks = {key[5:]: value for key, value in result.items() if key.startswith("segm_")}
    assert masks == {key: result[f"bbox_{key}"] for key in masks}
    assert 0 < masks["map"] < 1
