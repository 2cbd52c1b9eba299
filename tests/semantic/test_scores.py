"""The numbers of `semantic_iou`, for each form of input."""

import functools
import json

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._array import channel_argmax, pixels
from tests.backends import to_numpy, without_x64
from tests.semantic.reference import (
    assert_result_equal,
    compute_reference,
    make_label_maps,
    make_logits,
)

PREDS, TARGET = make_label_maps(0)


@pytest.mark.cross_section
def test_label_maps_in_chunks_equal_the_reference(backend, monkeypatch):
    monkeypatch.setattr(pixels, "MIN_CHUNK_PIXELS", 200)
    evaluate = backend.jit(functools.partial(am.semantic_iou, num_classes=6))
    result = evaluate(*backend.convert((PREDS, TARGET)))
    assert_result_equal(result, compute_reference(PREDS, TARGET, 6), backend.tolerance)
    assert to_numpy(result["confusion_matrix"]).dtype.kind == "i"


@without_x64
def test_lists_of_logits_and_label_maps_skip_padding(backend):
    small_preds, small_target = make_label_maps(1, (5, 7))
    preds, target = [PREDS[0] % 6, PREDS[1] % 6, small_preds], [TARGET[0], TARGET[1], small_target]
    expected = compute_reference(preds[::2], target[::2], 6)
    preds[:2] = make_logits(preds[0], 6), make_logits(preds[1], 6) * np.nan
    target[1] = np.full_like(target[1], 77)
    result = am.semantic_iou(*backend.convert((preds, target)), 6, valid=np.array([1, 0, 1]))
    assert_result_equal(result, expected, backend.tolerance)


@without_x64
def test_signed_maps_with_a_channel_axis_and_reduce_zero_label(backend):
    preds, target = make_label_maps(2, void=-100)
    settings = {"ignore_index": -100, "reduce_zero_label": True}
    result = am.semantic_iou(*backend.convert((preds[:, None], target[:, None])), 6, **settings)
    assert_result_equal(result, compute_reference(preds, target, 6, **settings), backend.tolerance)


@pytest.mark.backends("numpy", "strict", "torch", "jax")
def test_boolean_masks_are_two_classes(backend):
    preds, target = PREDS > 1, TARGET > 1
    result = am.semantic_iou(*backend.convert((preds, target)), 2, ignore_index=65535)
    assert_result_equal(result, compute_reference(preds, target, 2), backend.tolerance)


@pytest.mark.parametrize("noise", [0, 0.1, 1])
@pytest.mark.parametrize(
    ("num_classes", "void", "dtype"),
    [(5, 255, "u1"), (150, 255, "i8"), (19, -1, "i1"), (300, 65535, "u2"), (7, 255, ">u8")],
)
def test_runs_and_histograms_equal_the_reference(tuning, noise, num_classes, void, dtype):
    tuning(chunk_cells=2**11)
    maps = [
        make_label_maps(seed, shape, num_classes, noise, 16, void)
        for seed, shape in enumerate([(9, 20, 30), (2, 150, 201)])
    ]
    for preds, target in maps:
        preds, target = preds.astype(dtype)[..., 1:], target.astype(dtype)[..., 1:]
        expected = compute_reference(preds, target, num_classes, void)
        for inputs in ((preds, target), (list(preds), target)):
            assert_result_equal(am.semantic_iou(*inputs, num_classes, ignore_index=void), expected)


@pytest.mark.parametrize("num_classes", [3, 300])
@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_tied_and_infinite_logits_take_the_first_class(monkeypatch, num_classes, dtype):
    monkeypatch.setattr(channel_argmax, "NUMPY_MIN_CHUNK_PIXELS", 50)
    monkeypatch.setattr(channel_argmax, "NUMPY_CHUNK_SIZE", 2**11)
    monkeypatch.setattr(channel_argmax, "NUMPY_MIN_THREADED_SIZE", 2**12)
    values = [-np.inf, 0, 1, np.inf]
    logits = np.random.default_rng(0).choice(values, (4, num_classes, 12, 16)).astype(dtype)
    result = am.semantic_iou(logits, TARGET % 3, num_classes, ignore_index=None)
    assert_result_equal(result, compute_reference(logits.argmax(1), TARGET % 3, num_classes))


def test_an_ignored_class_can_still_be_a_false_positive():
    result = am.semantic_iou(np.array([[0, 0, 1]]), np.array([[0, 1, 1]]), 2, ignore_index=0)
    assert result["iou_per_class"].tolist() == [0, 0.5]


@pytest.mark.parametrize(
    "maps", [[], np.zeros((0, 4, 4), int), np.zeros((2, 0, 4), int), np.full((1, 2, 2), 255)]
)
def test_no_counted_pixel_gives_nan(maps):
    result = am.semantic_iou(maps, maps, 3)
    assert not result.pop("confusion_matrix").any()
    assert all(np.isnan(value).all() for value in result.values())


@pytest.mark.backends("numpy", "torch", "jax64")
@pytest.mark.parametrize("name", ["semantic-rural-50", "semantic-coco-val2017-100"])
def test_real_data_equals_the_recorded_oracles(backend, data, name):
    from PIL import Image

    ((directory, expected),) = json.loads((data / name / "expected.json").read_text())[
        "results"
    ].items()
    paths = sorted((data / name / "gt").glob("*.png"))
    target = [np.asarray(Image.open(path)) for path in paths]
    preds = [np.asarray(Image.open(data / name / directory / path.name)) for path in paths]
    if backend.family == "jax":  # one shape, so that it compiles once
        preds, target = (np.concatenate(maps, axis=None)[None, None] for maps in (preds, target))
    settings = {key: expected[key] for key in ("num_classes", "ignore_index", "reduce_zero_label")}
    result = to_numpy(am.semantic_iou(*backend.convert((preds, target)), **settings))

    scores = [result[key] for key in ("miou", "mean_accuracy", "pixel_accuracy")]
    assert scores == pytest.approx(list(expected["evaluate"].values()), abs=1e-12)
    assert result["dice"] == pytest.approx(expected["mmseg"]["mDice"], abs=1e-6)  # in float32
    per_class = {key: np.array(values, float) for key, values in expected["per_class"].items()}
    np.testing.assert_allclose(result["iou_per_class"], per_class["iou"], atol=1e-12)
    np.testing.assert_allclose(result["accuracy_per_class"], per_class["accuracy"], atol=1e-12)
    np.testing.assert_equal(result["confusion_matrix"].diagonal(), per_class["intersection"])
