"""Text spotting with boxes, and with the settings of the text metrics."""

import dataclasses
import inspect
import string
import unicodedata

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.numpy import TextSpotting
from tests.spotting import reference
from tests.spotting.reference import CHARACTERS, make_dataset
from tests.spotting.test_spotting import (
    ALPHABET,
    SIZES,
    WORD,
    assert_scores,
    compute_in_batches,
    eager_backends,
    encode_as_classes,
    encode_as_logits,
    encode_texts,
    native_backends,
    run_text_spotting,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

BOX = np.array([[10.0, 20, 50, 30]])


def remove_punctuation(text):
    return "".join(c for c in text if unicodedata.category(c)[0] != "P")


def normalize_images(images, function):
    return encode_texts(images, lambda texts: [t if t == "###" else function(t) for t in texts])


def compute_normalized_scores(preds, target, function, word_spotting=False):
    preds = encode_texts(preds, lambda texts: list(map(function, texts)))
    return reference.compute_scores(preds, normalize_images(target, function), word_spotting)


def make_upright_dataset(seed):
    """Undo the slant of `make_dataset`, so that each polygon is its bounding box."""
    inverse = np.linalg.inv([[11.0, 3], [-2, 7]])
    return [
        [image | {"polygons": np.round(image["polygons"] @ inverse) * 10} for image in images]
        for images in make_dataset(seed, with_scores=True)
    ]


def replace_polygons(images, box_format):
    return [
        {key: value for key, value in image.items() if key != "polygons"}
        | {"boxes": am.box_convert(image["polygons"][:, ::2].reshape(-1, 4), "xyxy", box_format)}
        for image in images
    ]


@eager_backends
@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh", "yxyx"])
def test_boxes_match_the_reference_alone_or_beside_polygons(backend, box_format):
    preds, target = make_upright_dataset(0)
    expected = reference.compute_scores(preds, target)
    assert 0 < expected["e2e_hmean"] < expected["hmean"]
    pred_boxes, target_boxes = (replace_polygons(images, box_format) for images in (preds, target))
    for inputs in ((pred_boxes, target_boxes), (pred_boxes, target), (preds, target_boxes)):
        assert_scores(run_text_spotting(backend, *inputs, box_format=box_format), expected)


@native_backends
def test_batches_of_boxes_and_of_polygons_add_up(backend):
    preds, target = make_upright_dataset(1)
    expected = reference.compute_scores(preds, target)
    preds[:3] = replace_polygons(preds[:3], "xyxy")
    assert_scores(compute_in_batches(backend, preds, target, 1), expected)


def test_a_flat_table_of_boxes():
    table = {"image_id": np.array([7, 3]), "boxes": np.concat([BOX, BOX]), "texts": ["a", "b"]}
    result = am.text_spotting(table, table | {"texts": ["a", "c"]})
    assert (result["hmean"], result["e2e_hmean"]) == (1, 0.5)


def test_polygons_take_precedence_over_boxes():
    preds, target = [{"polygons": WORD, "boxes": BOX}], [{"polygons": WORD, "boxes": BOX + 99}]
    assert am.text_spotting(preds, target)["hmean"] == 1
    with pytest.raises(ValueError, match="box_format='xywh' has no effect"):
        am.text_spotting(preds, target, box_format="xywh")


def test_a_wrong_box_format_is_named():
    corners, sizes = [{"boxes": BOX}], [{"boxes": am.box_convert(BOX, "xyxy", "xywh")}]
    with pytest.raises(ValueError, match=r"1 targets have .* an inverted box.*`box_format`"):
        am.text_spotting(sizes, sizes)
    with pytest.warns(UserWarning, match="inverted for `box_format`"):
        assert am.text_spotting(sizes, corners)["hmean"] == 0
    with pytest.warns(UserWarning, match="pass box_format='xyxy'"):
        am.text_spotting(corners * 100, corners * 100, box_format="xywh")


@pytest.mark.backends("jax")
def test_boxes_and_normalization_under_jit(backend):
    from arraymetrics.jax import TextSpotting, pad_batch

    settings = {"box_format": "cxcywh", "ignore_punctuation": True, "unicode_form": "NFC"}
    metric, (preds, target) = TextSpotting(alphabet=CHARACTERS, **settings), make_upright_dataset(2)
    expected = compute_normalized_scores(preds, target, remove_punctuation)
    preds = encode_texts(replace_polygons(preds, "cxcywh"), encode_as_logits)
    target = replace_polygons(target, "cxcywh")
    batch = pad_batch(metric, preds, target, **SIZES, shapes={"texts": (20,)})
    assert_scores(metric.compute(backend.jit(metric.update)(metric.init(), **batch)), expected)
    with pytest.raises(ValueError, match="normalize runs on the host"):
        TextSpotting(normalize=str.lower)
    with pytest.raises(ValueError, match="normalize runs on the host"):
        run_text_spotting(backend, target, target, normalize=str.lower)


@native_backends
@pytest.mark.parametrize(
    ("settings", "function"),
    [
        ({"strip": True}, str.strip),
        ({"ignore_spaces": True}, lambda text: text.replace(" ", "")),
        ({"ignore_punctuation": True}, remove_punctuation),
        (
            {"keep_characters": string.ascii_lowercase},
            lambda text: "".join(c for c in text if c in string.ascii_letters),
        ),
        ({"normalize": lambda text: text[1:3] * 2}, lambda text: text[1:3] * 2),
    ],
)
def test_normalization_follows_the_marks_and_precedes_the_rules(backend, settings, function):
    preds, target = make_dataset(3, 30)
    classes = {"alphabet": ALPHABET, "target_format": "classes"}
    encoded = encode_texts(preds, encode_as_logits), encode_texts(target, encode_as_classes)
    expected = compute_normalized_scores(preds, target, function)
    assert expected != reference.compute_scores(preds, target)
    assert_scores(compute_in_batches(backend, preds, target, 1, **settings), expected)
    assert_scores(run_text_spotting(backend, *encoded, **classes, **settings), expected)
    expected = compute_normalized_scores(preds, target, function, word_spotting=True)
    assert_scores(
        run_text_spotting(backend, preds, target, word_spotting=True, **settings), expected
    )


@eager_backends
@pytest.mark.parametrize("encode", [list, am.character_codes])
def test_unicode_forms(backend, encode):
    preds, target = (
        [{"polygons": WORD, "texts": encode([text])} for text in texts]
        for texts in (["cafe\u0301", "\uff21\uff11", ""], ["CAFÉ", "a1", ""])
    )
    for form, expected in ((None, 1 / 3), ("NFC", 2 / 3), ("NFD", 2 / 3), ("NFKC", 1)):
        result = run_text_spotting(backend, preds, target, unicode_form=form)
        assert float(result["e2e_hmean"]) == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{"unicode_form": "NFKC"}, {"normalize": str.lower}])
def test_normalization_without_texts_or_words(settings):
    target = [{"polygons": WORD, "texts": ["a"]}]
    for preds in ({"polygons": WORD[:0], "texts": []}, {"polygons": WORD, "texts": [""]}):
        assert am.text_spotting([preds], target, **settings)["e2e_hmean"] == 0
    assert am.text_spotting([{"polygons": WORD}], target, **settings)["hmean"] == 1


def test_the_beam_search_and_the_separator():
    # The best path of the middle two frames is empty, but "a" has the probability 0.64.
    probabilities = [[0, 0, 1, 0], [0, 0, 0, 1], [0.6, 0.4, 0, 0], [0.6, 0.4, 0, 0]]
    preds = [{"polygons": WORD, "texts": np.log(np.array([probabilities]) + 1e-9)}]
    target = [{"polygons": WORD, "texts": ["b a"]}]
    for settings in ({}, {"beam_width": 4}, {"separator": 3}, {"beam_width": 4, "separator": 3}):
        result = am.text_spotting(preds, target, alphabet="ab|", **settings)
        assert result["e2e_hmean"] == (len(settings) == 2)


@pytest.mark.parametrize("settings", [{"ctc": True}, {"beam_width": 2}])
def test_a_batch_without_predictions_needs_no_frames(settings):
    target = [{"polygons": WORD, "texts": ["a"]}]
    preds = [{"polygons": WORD[:0], "texts": np.zeros((0, 5, 3))}]
    assert am.text_spotting(preds, target, alphabet="ab", **settings)["e2e_recall"] == 0
    with pytest.raises(ValueError, match="strings"):
        am.text_spotting(target, target, alphabet="ab", **settings)


def test_only_the_settings_without_a_meaning_are_missing():
    names = {field.name for field in dataclasses.fields(am.TextSettings)}
    parameters = inspect.signature(am.text_spotting).parameters.keys()
    assert names - parameters == {"time_major", "word_unit", "character_unit", "merge_compounds"}
    assert parameters - {"preds", "target", "valid"} == {
        *inspect.signature(TextSpotting).parameters
    }
    with pytest.raises(TypeError, match="character_unit"):
        TextSpotting(character_unit="grapheme")
    for settings in ({"beam_width": 2}, {"separator": 0}):
        with pytest.raises(ValueError, match="need the `alphabet`"):
            TextSpotting(**settings)


def test_states_merge_only_if_normalize_reads_the_same_data():
    def make_metric(replacements):
        metric = TextSpotting(normalize=lambda text: replacements.get(text, text))
        metric.update([{"boxes": BOX, "texts": ["st"]}], [{"boxes": BOX, "texts": ["street"]}])
        return metric

    metric = make_metric({"st": "street"})
    metric.merge(make_metric({"st": "street"}))
    with pytest.raises(ValueError, match="normalize reads other"):
        metric.merge(make_metric({"st": "saint"}))
    assert metric.compute()["e2e_hmean"] == 1
