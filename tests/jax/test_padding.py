"""`pad_batch`: one shape for a whole run, with the results of the unpadded input."""

import functools

import jax
import numpy as np
import pytest
from pycocotools import mask as coco_mask

import arraymetrics as am
from arraymetrics.jax import CharErrorRate, OCRAccuracy, TextSpotting, pad_batch
from tests.epochs import ALPHABET, DETECTION, assert_same, make_epoch, split_into_batches
from tests.jax.updates import ALL, BATCH_SIZE, make_metric

SIZES = {"batch_size": BATCH_SIZE, "pred_width": 6, "target_width": 4}
BOX = {"boxes": np.array([[0, 0, 9, 9]]), "labels": np.array([1])}
EMPTY_IMAGE = {"boxes": np.array([]), "labels": np.array([])}


def evaluate_with_one_trace(metric, batches):
    """Compute the result over `batches`, raising if the step is traced more than once."""
    step = jax.jit(lambda state, batch: metric.update(state, **batch))
    state = step(metric.init(), batches[0])
    with jax.no_tracing():
        state = functools.reduce(step, batches[1:], state)
    return metric.compute(state)


def get_array_types(batch):
    return jax.tree.map(lambda array: (array.shape, array.dtype), batch)


def make_image_with_mask(shape, dtype=bool):
    return BOX | {"masks": np.ones((1, *shape), dtype)}


@pytest.mark.parametrize("name", DETECTION)
def test_ragged_images_and_a_short_batch_get_one_shape(name):
    metric, batches = make_metric(name), []
    for batch_index, rows in enumerate(split_into_batches(ALL, BATCH_SIZE)):
        preds, target, keywords = (
            make_epoch(name).get_batch if batch_index == 1 else make_epoch(name).get_list_batch
        )(rows)
        batches.append(pad_batch(metric, preds, target, **keywords, **SIZES))
    assert batches[-1]["valid"].tolist() == [True] * 5 + [False] * 11
    assert get_array_types(batches[0]) == get_array_types(batches[1]) == get_array_types(batches[2])
    concatenated = jax.tree.map(lambda *arrays: np.concat(arrays), *batches)
    assert_same(
        am.mean_average_precision(**concatenated, **make_epoch(name).settings),
        make_epoch(name).compute_expected(),
    )
    if name == "boxes":
        assert_same(evaluate_with_one_trace(metric, batches), make_epoch(name).compute_expected())


def test_keys_and_dtypes_do_not_depend_on_the_batch():
    pad = functools.partial(pad_batch, make_metric("boxes"), **SIZES)
    crowd = {"boxes": np.ones((1, 4), "float16"), "labels": np.ones(1), "iscrowd": np.ones(1)}
    for images in ([], [EMPTY_IMAGE], [BOX, crowd], [BOX | {"difficult": np.ones(1), "name": "a"}]):
        assert get_array_types(pad(target=images)) == get_array_types(pad(target=[BOX]))
    assert pad(target=[BOX, crowd])["target"]["iscrowd"][:2, 0].tolist() == [False, True]


def test_other_arrays_are_padded_and_valid_is_preserved():
    arrays = {"pixels": [np.ones((2, 2), "uint8")] * 2, "valid": [0, 1], "image_sizes": None}
    batch = pad_batch(
        make_metric("boxes"), target=[BOX, BOX], batch_size=3, target_width=1, **arrays
    )
    assert batch.keys() == {"target", "pixels", "valid"}
    assert batch["pixels"].sum(axis=(1, 2)).tolist() == [4, 4, 0]
    assert batch["valid"].tolist() == [False, True, False]


def test_padding_rows_in_the_input_are_dropped():
    target = {"boxes": np.arange(16).reshape(1, 4, 4), "labels": np.array([[-1, 2, 0, 1]])}
    target["valid"] = np.array([[1, 1, 0, 1]])
    padded = pad_batch(make_metric("boxes"), target=target, batch_size=1, target_width=2)["target"]
    assert (padded["labels"].tolist(), padded["boxes"][0, :, 0].tolist()) == ([[2, 1]], [4, 12])


def test_masks_of_any_size_and_format_get_one_shape():
    rle = coco_mask.encode(np.ones((3, 1), "uint8", order="F"))
    target = [make_image_with_mask((1, 2, 4)), BOX | {"masks": [rle]}, EMPTY_IMAGE | {"masks": []}]
    pad = functools.partial(pad_batch, make_metric("masks"), shapes={"masks": (3, 4)}, **SIZES)
    expected = np.zeros((BATCH_SIZE, 4, 3, 4), bool)
    expected[0, 0, :2], expected[1, 0, :, 0] = True, True
    np.testing.assert_array_equal(pad(target=target)["target"]["masks"], expected, strict=True)
    assert get_array_types(pad(target=target[2:])) == get_array_types(pad(target=target))
    probabilities = BOX | {"masks": np.full((1, 3, 4), 0.25)}
    assert pad(target=[probabilities])["target"]["masks"].max() == 0.25


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("boxes", {"target": [BOX] * 17}, "17 samples, more than batch_size=16"),
        (
            "boxes",
            {"target": [BOX, {key: array.repeat(5, axis=0) for key, array in BOX.items()}]},
            r"target\[1\] has 5 objects, more than target_width=4",
        ),
        ("boxes", {"target": [BOX], "target_width": None}, "Pass `target_width`"),
        ("boxes", {"target": [BOX], "max_boxes": 3}, "`max_boxes` is no setting"),
        ("boxes", {"target": [BOX], "image_ids": [1, 2]}, "equally many"),
        ("boxes", {"target": [BOX], "image_ids": [2**40]}, "more than 32 bits"),
        ("boxes", {"target": [BOX], "image_ids": ["a.jpg"]}, "array of numbers"),
        ("boxes", {"target": [BOX | {"is_crowd": np.ones(1)}]}, "Name it 'iscrowd'"),
        ("boxes", {"target": [BOX | {"area": np.ones(1)}, BOX]}, r"target\[1\] has no 'area'"),
        ("boxes", {"target": [BOX], "shapes": {"boxes": (5,)}}, "shapes that vary"),
        ("boxes", {}, "`preds`, `target` or both"),
        (
            "masks",
            {"target": [make_image_with_mask((2, 2)), make_image_with_mask((2, 3))]},
            "Pass `shapes=",
        ),
        ("masks", {"target": [EMPTY_IMAGE | {"masks": []}]}, "show no shape"),
        (
            "masks",
            {"target": [make_image_with_mask((2, 5))], "shapes": {"masks": (4, 4)}},
            "Nothing is cut",
        ),
        (
            "masks",
            {
                "preds": [make_image_with_mask((2, 2)) | {"scores": np.ones(1)}],
                "target": [make_image_with_mask((4, 4))],
                "shapes": {"masks": (4, 4)},
            },
            "Resize them",
        ),
        ("cer", {"target": ["a", "abcab"]}, r"target\[1\] has 5 characters, more than target_"),
        ("cer", {"preds": np.ones((1, 7, 5))}, "7 frames, more than pred_width=6"),
        ("cer", {"preds": np.ones((1, 3, 5)), "lengths": [4]}, "`lengths` exceed"),
        ("cer", {"target": np.ones((1, 3))}, "must be integers"),
    ],
)
def test_invalid_or_oversized_input_raises(name, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pad_batch(make_metric(name), **SIZES | arguments)


def test_invalid_calls_raise():
    with pytest.raises(TypeError, match=r"metric of `arraymetrics\.jax` first"):
        pad_batch([BOX], [BOX], **SIZES)
    with pytest.raises(TypeError, match="outside `jit`"):
        jax.jit(lambda logits: pad_batch(make_metric("cer"), logits, **SIZES))(np.ones((1, 3, 5)))
    with pytest.raises(ValueError, match="crop_targets"):
        pad_batch(OCRAccuracy(crop_targets=True), np.ones((1, 3, 5)), **SIZES)


@pytest.mark.parametrize("time_major", [False, True])
def test_logits_of_any_length_compile_one_step(time_major):
    """The blank is last, so that a frame of zeros would decode to a letter."""
    settings, rng = {"alphabet": ALPHABET, "blank_class": -1}, np.random.default_rng(0)
    metric, batches, pred_texts, target_texts = (
        CharErrorRate(**settings, time_major=time_major),
        [],
        [],
        [],
    )
    for count, frames in ((4, 9), (4, 3), (1, 6), (0, 2)):
        logits = rng.normal(size=(count, frames, 5))
        target = ["".join(rng.choice(list(ALPHABET), rng.integers(6))) for _ in logits]
        classes, lengths = am.ctc_greedy_decode(logits, -1)
        for row, length in zip(classes, lengths, strict=True):
            pred_texts.append("".join(ALPHABET[index] for index in row[:length]))
        target_texts += target
        preds = list(logits) if frames == 3 else logits.swapaxes(0, int(time_major))
        batches.append(pad_batch(metric, preds, target, batch_size=4, pred_width=9, target_width=5))
    assert_same(
        evaluate_with_one_trace(metric, batches), am.char_error_rate(pred_texts, target_texts)
    )


def test_strings_are_normalized_before_padding():
    metric = CharErrorRate(unicode_form="NFC")
    pairs = (["e\u0301a", "b"], ["\xe9a", "bc"]), ([""], ["d"]), ([], [])
    assert_same(
        evaluate_with_one_trace(metric, [pad_batch(metric, *pair, **SIZES) for pair in pairs]),
        2 / 5,
    )
    with pytest.raises(ValueError, match="strings have their own"):
        metric.update(
            metric.init(), **pad_batch(metric, "a", "b", **SIZES), lengths=[1] * BATCH_SIZE
        )


def test_lists_of_classes_are_padded_with_their_lengths():
    metric = CharErrorRate(ctc=False)
    batches = [
        pad_batch(metric, [[1, 2], []], [[1, 2, 3], [4]], target_lengths=[2, 1], **SIZES),
        pad_batch(metric, np.array([[5]]), np.array([[5, 0]]), target_lengths=[1], **SIZES),
        pad_batch(metric, *np.zeros((2, 0, 0)), target_lengths=[], **SIZES),
    ]
    assert_same(evaluate_with_one_trace(metric, batches), 1 / 4)


def test_words_get_one_shape_with_and_without_objects():
    triangle = np.array([[0, 0], [9, 0], [0, 9]])
    shapes = {"polygons": (4, 2), "texts": (3,)}
    pad = functools.partial(pad_batch, TextSpotting(), shapes=shapes, **SIZES)
    target = [{"polygons": [triangle] * 3, "texts": ["x", "ab", ""], "valid": np.array([0, 1, 1])}]
    batch = pad(target=target)
    assert batch["target"]["polygons"][0, 0].tolist() == [[0, 0], [9, 0], [0, 9], [0, 9]]
    assert batch["target"]["texts"][0, 0, :2].tolist() == [ord("a"), ord("b")]
    assert batch["target"]["valid"][0].tolist() == [True, True, False, False]
    assert get_array_types(pad(target=[{"polygons": [], "texts": []}])) == get_array_types(batch)
    assert get_array_types(pad(target=batch["target"])) == get_array_types(batch)
