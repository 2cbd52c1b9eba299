"""Input that cannot be evaluated raises an error that names the cause."""

import functools

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.numpy import SemanticIoU
from tests.backends import without_x64
from tests.semantic.reference import make_label_maps, make_logits

PREDS, TARGET = make_label_maps(0)
LOGITS = make_logits(PREDS % 6, 6)


def replace_pixels(array, value):
    array = array.astype(np.result_type(array, np.min_scalar_type(value)))
    array[1, 2, 3:5] = value
    return array


@without_x64
def test_invalid_values_raise(backend):
    with pytest.raises(ValueError, match=r"2 pixels that are neither.* include -70000\."):
        am.semantic_iou(*backend.convert((PREDS, replace_pixels(TARGET, -70000))), 6)
    with pytest.raises(ValueError, match="32 pixels with a logit that is NaN"):
        am.semantic_iou(*backend.convert((replace_pixels(LOGITS, np.nan), TARGET)), 6)


@pytest.mark.backends("jax")
def test_invalid_targets_give_nan_in_a_trace(backend):
    evaluate = backend.jit(functools.partial(am.semantic_iou, num_classes=6))
    assert np.isnan(evaluate(PREDS, replace_pixels(TARGET, 6))["miou"])


@pytest.mark.parametrize("white", [1, 255])
def test_black_and_white_targets_raise_unless_255_is_declared_void(white):
    masks = np.uint8([[[0, 0, 1, 1]]])
    metric = SemanticIoU(2)
    metric.update(masks * white, masks * 255)
    with pytest.raises(ValueError, match=r"255 and never 1.*`target > 0`"):
        metric.compute()
    metric.update(masks, masks)
    assert metric.compute()["miou"] == 1
    assert am.semantic_iou(masks * white, masks * 255, num_classes=2, ignore_index=255)["miou"] == 1


def test_black_and_white_targets_raise_on_every_backend(backend):
    masks = backend.array(np.uint8([[[0, 0, 255, 255]]]))
    with pytest.raises(ValueError, match="255 and never 1"):
        am.semantic_iou(masks, masks, num_classes=2)


def test_masked_arrays_raise():
    target = np.ma.masked_equal(TARGET, 0)
    for maps in (target, list(target)):
        with pytest.raises(TypeError, match=r"masked array.*`filled`"):
            am.semantic_iou(PREDS, maps, 6)
    pairs = np.ma.stack([target, target], axis=-1)
    with pytest.raises(TypeError, match="masked array"):
        am.panoptic_quality(pairs.data, pairs, things={0}, stuffs={1})


def test_the_values_of_several_batches_are_named():
    metric = SemanticIoU(6, diagnostics=True)  # which measures each batch at once
    for value in (-1, 65535, 65535, 2**40, 100, 161):  # the last two collide
        metric.update(PREDS, replace_pixels(TARGET, value))
    with pytest.raises(ValueError, match=r"has 12 pixels.* include -1, 65535\."):
        metric.compute()


def test_a_target_that_equals_num_classes_suggests_reduce_zero_label():
    with pytest.raises(ValueError, match=r"include 6\..*reduce_zero_label=True"):
        am.semantic_iou(PREDS, replace_pixels(TARGET, 6), 6)
    with pytest.raises(ValueError, match=r"from 1 to 6 .* include 7\."):
        am.semantic_iou(PREDS, replace_pixels(TARGET, 7), 6, reduce_zero_label=True)


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        (PREDS * 1.0, TARGET, "label maps are integers"),
        (PREDS, TARGET / 255, "`target` to hold integers, got float64"),
        (LOGITS[0], TARGET[0], r"`target` to be class indices \[B, H, W\]"),
        (LOGITS[:, :1], TARGET, "one channel"),
        (LOGITS[:, :5], TARGET, "logits of 5 classes, but num_classes is 6"),
        (np.moveaxis(LOGITS, 1, -1), TARGET, "channels last"),
        (np.moveaxis(LOGITS, 1, -1)[:, :6], TARGET[:, :6], "channels last"),
        (LOGITS[..., ::2, ::2], TARGET, "6 x 8 pixels but `target` has 12 x 16"),
        ([PREDS[0].T], [TARGET[0]], r"preds\[0\] has 16 x 12 pixels"),
        (LOGITS > -2, TARGET, "one-hot"),
        (PREDS[:1], TARGET, "1 images but `target` has 4"),
        (list(PREDS), TARGET[:3], "4 images but `target` has 3"),
        (PREDS.tolist(), TARGET, r"preds\[0\] to be an array, got list"),
        ({"out": LOGITS}, TARGET, "got dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_shapes_and_types_raise_and_lose_nothing(preds, target, message):
    metric = SemanticIoU(6)
    metric.update(PREDS, TARGET)
    with pytest.raises(ValueError, match=message):
        metric.update(preds, target)
    np.testing.assert_equal(metric.compute(), am.semantic_iou(PREDS, TARGET, 6))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_classes": 4097}, "from 1 to 4,096"),
        ({"num_classes": 256}, "255 is a class"),
        ({"num_classes": 255, "reduce_zero_label": True}, "255 is a class"),
        ({"num_classes": 3, "ignore_index": 0, "reduce_zero_label": True}, "could mean"),
        ({"num_classes": 3, "ignore_index": [0, 255]}, "32-bit integer or None"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        SemanticIoU(**settings)


@pytest.mark.backends("jax")
def test_a_call_beyond_32_bits_is_refused_without_x64(backend):
    import jax

    maps = jax.ShapeDtypeStruct((2**11, 2**10, 2**10), np.uint8)
    with pytest.raises(ValueError, match="2,147,483,648 pixels"):
        jax.eval_shape(functools.partial(am.semantic_iou, num_classes=2), maps, maps)
