"""Text spotting, compared with a reference implementation and with ICDAR's evaluator."""

import gzip
import importlib
import itertools
import json

import numpy as np
import pytest

import arraymetrics as am
from tests.backends import to_numpy
from tests.spotting import reference
from tests.spotting.reference import CHARACTERS, TEXTS, make_dataset

slow_on_jax = pytest.mark.slow_on_jax
eager_backends = pytest.mark.backends("numpy", "strict", "strict32", "torch")
native_backends = pytest.mark.backends("numpy", "torch")
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

WORD = np.array([[[0, 0], [40, 0], [40, 10], [0, 10]]], float)
ALPHABET = am.Alphabet(CHARACTERS)
SIZES = {"batch_size": 8, "pred_width": 24, "target_width": 24}


def assert_scores(result, expected):
    assert {key: float(value) for key, value in to_numpy(result).items()} == pytest.approx(expected)


def run_text_spotting(backend, preds, target, **settings):
    return am.text_spotting(*backend.convert((preds, target)), **settings)


def encode_texts(images, encode):
    return [image | {"texts": encode(image["texts"])} for image in images]


def encode_as_classes(texts, fill=-1):
    codes = am.character_codes(texts, 6)
    return np.where(codes > 0, np.searchsorted([*map(ord, CHARACTERS)], codes) + 1, fill)


def encode_as_logits(texts):
    path = np.repeat(encode_as_classes(texts, 0), 3, axis=1)
    path[:, 2::3] = 0
    return np.eye(len(CHARACTERS) + 1, dtype=np.float32)[path]


@slow_on_jax
@pytest.mark.parametrize("word_spotting", [False, True])
def test_random_datasets_match_the_reference(backend, word_spotting):
    for seed in range(4 if backend.name == "numpy" else 1):
        preds, target = make_dataset(seed, with_scores=seed % 2 == word_spotting)
        expected = reference.compute_scores(preds, target, word_spotting)
        assert 0 < expected["e2e_hmean"] < expected["hmean"]
        assert_scores(
            run_text_spotting(backend, preds, target, word_spotting=word_spotting), expected
        )


@pytest.mark.parametrize("word_spotting", [False, True])
def test_every_pair_of_texts_matches_the_reference(word_spotting):
    pairs = [*itertools.product(TEXTS, TEXTS)]
    preds = [{"polygons": WORD, "texts": [text]} for text, _ in pairs]
    target = [{"polygons": WORD, "texts": [text], "ignore": np.zeros(1)} for _, text in pairs]
    expected = reference.compute_scores(preds, target, word_spotting)
    assert_scores(am.text_spotting(preds, target, word_spotting=word_spotting), expected)


@slow_on_jax
@pytest.mark.parametrize("word_spotting", [False, True])
def test_texts_are_compared_in_uppercase(backend, word_spotting):
    texts = ["Straße", "STRASSE", "strase", "kap\u0131", "KAPI", "οδος", "ΟΔΟΣ"]
    pairs = [*itertools.product([*texts, "\ufb01sh", "한글"], [*texts, "fish"])]
    preds, target = (
        [{"polygons": WORD, "texts": [text]} for text in column]
        for column in zip(*pairs, strict=True)
    )
    result = run_text_spotting(backend, preds, target, word_spotting=word_spotting)
    expected = np.mean(
        [pred_text.upper() == target_text.upper() for pred_text, target_text in pairs]
    )
    assert float(result["e2e_recall"]) == pytest.approx(expected)


def test_target_matches_the_first_unmatched_prediction_not_the_best():
    preds = {"polygons": np.concat([WORD + 1, WORD]), "texts": ["shop", "stop"]}
    target = [{"polygons": WORD, "texts": ["STOP"]}]
    assert am.text_spotting([preds], target)["e2e_recall"] == 0
    preds["scores"] = np.array([0.1, 0.2])
    assert am.text_spotting([preds], target)["e2e_recall"] == 1
    assert am.text_spotting([preds], target, ignore_case=False)["e2e_recall"] == 0


@slow_on_jax
@pytest.mark.backends("numpy", "torch", "jax")
@pytest.mark.parametrize("name", ["icdar15-pixellink", "cleval-korean-docs"])
def test_real_data_matches_the_official_evaluator(backend, data, name):
    with gzip.open(data / name / "pairs.jsonl.gz") as lines:
        pages = [json.loads(line) for line in lines]
    recorded = json.loads((data / name / "expected.jsonl").read_text().splitlines()[0])
    preds, target = (
        [
            {
                "polygons": np.reshape([points for points, _ in page[role]], (-1, 4, 2)),
                "texts": [text for _, text in page[role]],
            }
            for page in pages
        ]
        for role in ("dt", "gt")
    )
    if "rrc_e2e" not in recorded:
        preds = [{"polygons": image["polygons"]} for image in preds]
    for task in recorded.keys() & {"rrc_e2e", "rrc_word_spotting"} or [None]:
        expected = {key: recorded["rrc_det"][key] for key in ("precision", "recall", "hmean")}
        expected |= {f"e2e_{key}": recorded[task][key] for key in expected if task}
        settings = {"word_spotting": task == "rrc_word_spotting"}
        assert_scores(compute_in_batches(backend, preds, target, 100, **settings), expected)


def compute_in_batches(backend, preds, target, batch_size, **settings):
    metric = importlib.import_module(f"arraymetrics.{backend.family}").TextSpotting(**settings)
    batches = [
        (preds[start : start + batch_size], target[start : start + batch_size])
        for start in range(0, len(preds), batch_size)
    ]
    if backend.family == "jax":
        state = metric.init()
        for batch in batches:
            state = metric.update(state, *batch)
        return metric.compute(state)
    metric = metric.to(backend.device) if backend.family == "torch" else metric
    for batch in batches:
        metric.update(*backend.convert(batch))
    return metric.compute()


@native_backends
@pytest.mark.parametrize("block_rows", [40, 2**17])
def test_streaming_matches_the_reference(backend, tuning, block_rows):
    tuning(block_rows=block_rows)
    preds, target = make_dataset(5, with_scores=True)
    expected = reference.compute_scores(preds, target, True)
    preds[1], target[2] = {"polygons": []}, {"polygons": WORD[:0]}  # no words, so no texts
    assert_scores(compute_in_batches(backend, preds, target, 1, word_spotting=True), expected)


@eager_backends
@pytest.mark.parametrize(
    ("encode_preds", "encode_targets", "settings"),
    [
        (am.character_codes, am.character_codes, {}),
        (encode_as_logits, list, {"alphabet": ALPHABET}),
        (
            encode_as_classes,
            encode_as_classes,
            {"alphabet": ALPHABET, "ctc": False, "target_format": "classes"},
        ),
    ],
)
def test_every_text_format_matches_the_reference(backend, encode_preds, encode_targets, settings):
    preds, target = make_dataset(6, 4)
    expected = reference.compute_scores(preds, target)
    preds, target = encode_texts(preds, encode_preds), encode_texts(target, encode_targets)
    assert_scores(run_text_spotting(backend, preds, target, **settings), expected)


@pytest.mark.backends("jax")
def test_padded_logits_compile_one_step(backend):
    from arraymetrics.jax import TextSpotting, pad_batch

    metric, (preds, target) = (
        TextSpotting(alphabet=CHARACTERS),
        make_dataset(7, 14, with_scores=True),
    )
    expected, preds = reference.compute_scores(preds, target), encode_texts(preds, encode_as_logits)
    step, state = backend.jit(metric.update), metric.init()
    shapes = {"polygons": (5, 2), "texts": (20,)}
    for rows in (slice(1), slice(1, 2), slice(2, 6), slice(6, 14)):
        state = step(state, **pad_batch(metric, preds[rows], target[rows], **SIZES, shapes=shapes))
    assert step._cache_size() == 1
    assert_scores(metric.compute(state), expected)
    with pytest.raises(ValueError, match="Nothing is cut off"):
        pad_batch(metric, target=target[:8], **SIZES, shapes={"texts": (3,)})
    with pytest.raises(ValueError, match="strings cannot be padded"):
        pad_batch(metric, target[:8], **SIZES, shapes=shapes)


@slow_on_jax
def test_padding_is_ignored(backend):
    polygons = np.stack([np.concat([WORD, WORD * np.nan, WORD + 50])] * 2)
    texts = np.stack([am.character_codes(["a", "\1", "b"])] * 2)
    target = {"polygons": polygons, "texts": texts, "valid": np.array([[1, 0, 1]] * 2)}
    preds = {"polygons": polygons, "texts": texts, "labels": np.array([[3, -1, -1], [0, 0, 0]])}
    arguments = backend.convert((preds, target, np.array([True, False])))
    result = backend.jit(lambda *args: am.text_spotting(*args[:2], valid=args[2]))(*arguments)
    expected = {"precision": 1, "recall": 0.5, "hmean": 2 / 3}
    assert_scores(result, expected | {f"e2e_{key}": value for key, value in expected.items()})


@pytest.mark.mock_device
@pytest.mark.backends("torch")
def test_update_has_no_host_synchronization(backend):
    from arraymetrics.torch import TextSpotting
    from tests.mock_device import count_operations

    metric, (preds, target) = TextSpotting(alphabet=CHARACTERS).to(backend.device), make_dataset(8)
    counts = count_operations(
        metric.update, *backend.convert((encode_texts(preds, encode_as_logits), target))
    )
    assert counts["launches"]
    assert not counts["host_syncs"]


def test_empty_input_gives_zero():
    assert_scores(am.text_spotting([], []), {"precision": 0, "recall": 0, "hmean": 0})
    empty_preds = [{"polygons": WORD[:0], "texts": []}]
    assert am.text_spotting(empty_preds, [{"polygons": WORD, "texts": ["a"]}])["e2e_hmean"] == 0
    assert am.text_spotting(empty_preds, [{"polygons": WORD, "texts": [""]}])["e2e_hmean"] == 0


@pytest.mark.parametrize(
    ("fields", "settings", "message"),
    [
        ({"texts": ["a", "b"]}, {}, r"preds\[0\]\['texts'\] has 2 texts, but there are 1 words"),
        ({"texts": [None]}, {}, "list of strings or one array"),
        ({"texts": ["a" * 5000]}, {}, "the limit is 4,096"),
        ({"text": ["a"]}, {}, "Name it 'texts'"),
        ({"polygons": [WORD.reshape(4, 1, 2)]}, {}, r"list holds an array \[4, 1, 2\]"),
        ({"score": np.ones(1)}, {}, "Name it 'scores'"),
        ({"polygons": None}, {}, r"'polygons' in preds\[0\], which has \['polygons'\]"),
        ({"texts": np.array([[1, 2]])}, {}, "Classes need the `alphabet`"),
        ({"texts": np.array([[1.0]])}, {}, "expected integers"),
        ({"texts": np.zeros((1, 4, 3))}, {}, "needs an alphabet"),
        ({"texts": np.array([[1]])}, {"alphabet": "ab"}, "need ctc=True"),
        ({"texts": np.array([[7]])}, {"alphabet": "ab", "ctc": False}, "none of its classes"),
        ({}, {"ctc": False}, "need the `alphabet`"),
        ({}, {"word_spotting": True}, "1 words came without `texts`"),
        ({"polygons": WORD.reshape(1, 8)}, {}, "Reshape flat"),
    ],
)
def test_invalid_input_raises(fields, settings, message):
    target = [{"polygons": WORD, "texts": ["stop"]}]
    with pytest.raises(ValueError, match=message):
        am.text_spotting([{"polygons": WORD} | fields], target, **settings)


def test_single_image_dict_is_rejected():
    with pytest.raises(ValueError, match=r"padded batch \[images, width, V, 2\]"):
        am.text_spotting({"polygons": WORD}, {"polygons": WORD})


@native_backends
def test_texts_are_required_in_every_image_or_in_none(backend):
    images = [{"polygons": WORD, "texts": ["stop"]}, {"polygons": WORD}]
    with pytest.raises(ValueError, match=r"preds\[1\]\['texts'\] is missing"):
        compute_in_batches(backend, images, images, 2)
    with pytest.raises(ValueError, match="2 words came without `texts`"):
        compute_in_batches(backend, images, images, 1)


@pytest.mark.parametrize(
    ("polygons", "text", "message"),
    [
        (WORD * 0, "stop", "give them a false `valid`"),
        (WORD * np.nan, "stop", "not finite"),
        (WORD / 40, "stop", "look normalized"),
        (WORD[:, [0, 1, 3, 2]], "stop", "cross themselves"),
        (WORD, "tupq", "none has the correct text"),
    ],
)
def test_zero_result_warns_of_its_cause(polygons, text, message):
    preds, target = {"polygons": polygons, "texts": [text]}, {"polygons": WORD, "texts": ["stop"]}
    with pytest.warns(UserWarning, match=message):
        assert am.text_spotting([preds] * 20, [target] * 20)["e2e_hmean"] == 0


@pytest.mark.parametrize("ignore_fields", [{"texts": ["###"]}, {"ignore": np.array([True])}])
def test_warns_if_all_targets_are_ignored(ignore_fields):
    with pytest.warns(UserWarning, match="None of the 2 targets counts"):
        result = am.text_spotting(
            [{"polygons": WORD}] * 2, [{"polygons": WORD} | ignore_fields] * 2
        )
    assert result["hmean"] == 0


@pytest.mark.parametrize("area", [np.nan, -1.0, 0.0, 1e9])
def test_target_area_has_no_effect(area):
    preds, target = make_dataset(9)
    target = [image | {"area": np.full(len(image["texts"]), area)} for image in target]
    assert_scores(am.text_spotting(preds, target), reference.compute_scores(preds, target))


@native_backends
def test_labels_and_scores_may_be_missing_in_some_images(backend):
    word, two_words = {"polygons": WORD}, {"polygons": np.concat([WORD, WORD + 50])}
    preds = [word, two_words | {"labels": np.array([5, -1]), "scores": np.array([0.5, 0.9])}]
    result = run_text_spotting(backend, preds, [word, two_words])
    assert_scores(result, {"precision": 1, "recall": 2 / 3, "hmean": 0.8})


@native_backends
def test_number_sign_is_a_mark_or_a_word_as_declared(backend):
    polygons = np.concatenate([WORD, WORD + 50])
    preds = [{"polygons": WORD, "texts": ["stop"]}]
    target = [{"polygons": polygons, "texts": ["stop", "#"]}]
    with pytest.raises(ValueError, match=r'1 targets have the text "#".*ignore_mark'):
        run_text_spotting(backend, preds, target)
    assert run_text_spotting(backend, preds, target, ignore_mark="#")["recall"] == 1
    assert run_text_spotting(backend, preds, target, ignore_mark="###")["recall"] == 0.5
    icdar_image = {"polygons": WORD, "texts": ["###"]}
    assert run_text_spotting(backend, preds * 2, [*target, icdar_image])["recall"] == 0.5


@pytest.mark.parametrize(
    ("settings", "target_keys", "message"),
    [
        ({"ignore_mark": "*"}, {}, "ignore_mark"),
        ({"blank_class": 3}, {}, "need the `alphabet`"),
        ({}, {"ignore_tags": np.array([True])}, "Give it as 'ignore'"),
    ],
)
def test_input_without_effect_raises(settings, target_keys, message):
    with pytest.raises(ValueError, match=message):
        am.text_spotting([{"polygons": WORD}], [{"polygons": WORD} | target_keys], **settings)
