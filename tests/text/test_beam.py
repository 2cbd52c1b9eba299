"""Beam search and confidence, compared with enumeration, a reference search and other decoders."""

import collections
import itertools
import json

import numpy as np
import pytest

import arraymetrics as am
from tests.backends import to_numpy, without_x64
from tests.text.interfaces import METRIC_CLASS_NAMES, eager_only, run_epoch
from tests.text.reference import collapse_path

pytestmark = [without_x64, pytest.mark.filterwarnings("error::RuntimeWarning")]


def compute_softmax(logits):
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def enumerate_hypotheses(frames, blank):
    """Return `(text, probability)` for every text, best first, by summing over all paths."""
    totals = collections.Counter()
    for path in itertools.product(range(frames.shape[1]), repeat=len(frames)):
        totals[tuple(collapse_path(path, blank))] += frames[range(len(path)), path].prod()
    return totals.most_common()


def run_reference_search(frames, blank, beam_width):
    """Run a plain prefix beam search, which tries every class and merges prefixes in a dict."""
    beams = [((), (1.0, 0.0))]  # prefix, and the probabilities of ending in a blank and a token
    for frame in frames.tolist():
        candidates = collections.defaultdict(lambda: [0.0, 0.0])
        for prefix, (ends_in_blank, ends_in_token) in beams:
            total = ends_in_blank + ends_in_token
            for class_index, probability in enumerate(frame):
                if class_index == blank:
                    candidates[prefix][0] += total * probability
                elif prefix[-1:] == (class_index,):
                    candidates[prefix][1] += ends_in_token * probability
                    candidates[(*prefix, class_index)][1] += ends_in_blank * probability
                else:
                    candidates[(*prefix, class_index)][1] += total * probability
        beams = sorted(candidates.items(), key=lambda beam: -sum(beam[1]))[:beam_width]
    return [(prefix, sum(parts)) for prefix, parts in beams if sum(parts)]


def assert_hypotheses_equal(actual, expected):
    """Compare the output of `ctc_beam_decode` with lists of `(text, probability)`."""
    for classes, lengths, scores, hypotheses in zip(*map(to_numpy, actual), expected, strict=True):
        top_k = len(scores)
        texts, probabilities = zip(*[*hypotheses, *[((), 0)] * top_k][:top_k], strict=True)
        assert [tuple(row[row >= 0]) for row in classes] == list(texts)
        assert lengths.tolist() == list(map(len, texts))
        np.testing.assert_allclose(np.exp(scores), probabilities, rtol=1e-4)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("frame_count", "class_count", "blank"), [(5, 3, 0), (3, 4, 3), (6, 2, 1), (2, 1, 0)]
)
def test_beam_wider_than_the_prefix_count_is_exact(backend, frame_count, class_count, blank):
    logits = (
        np.random.default_rng(frame_count)
        .normal(size=(3, frame_count, class_count))
        .astype(np.float32)
    )
    result = am.ctc_beam_decode(backend.array(logits), blank, beam_width=100, top_k=70)
    assert_hypotheses_equal(
        result, [enumerate_hypotheses(compute_softmax(text), blank) for text in logits]
    )


def assert_matches_reference_search(backend, beam_width, class_count, text_count=6, frame_count=24):
    rng = np.random.default_rng(beam_width)
    logits = (rng.normal(size=(text_count, frame_count, class_count)) * 1.5).astype(np.float32)
    lengths = np.array([0, *rng.integers(frame_count // 2, frame_count + 1, text_count - 1)])
    blank = class_count // 2

    def decode_logits(logits, lengths):
        return am.ctc_beam_decode(
            logits, blank, beam_width=beam_width, top_k=beam_width, lengths=lengths
        )

    expected = [
        run_reference_search(compute_softmax(frames)[:length], blank, beam_width)
        for frames, length in zip(logits, lengths, strict=True)
    ]
    assert_hypotheses_equal(
        backend.jit(decode_logits)(*backend.convert((logits, lengths))), expected
    )


def test_pruned_prefix_that_reenters_the_beam_is_merged(backend):
    assert_matches_reference_search(backend, 4, 3, text_count=40)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(("beam_width", "class_count"), [(1, 4), (2, 6), (3, 20), (12, 16)])
def test_class_pruning_does_not_change_the_result(
    backend, beam_width, class_count, tuning, monkeypatch
):
    tuning(chunk_cells=500)
    monkeypatch.setattr("arraymetrics._array.argmax.LONG_ROW_MIN_WIDTH", 18)
    assert_matches_reference_search(backend, beam_width, class_count, frame_count=12)


@eager_only
def test_all_score_formats_give_the_same_result(backend):
    logits = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    probabilities, texts = compute_softmax(logits), [logits[0], logits[1, :3]]
    hypotheses = [enumerate_hypotheses(compute_softmax(text), 2) for text in texts]
    confidences = []
    for text in texts:
        runs = itertools.groupby(compute_softmax(text), np.argmax)
        confidences.append(
            np.mean([next(run).max() for best_class, run in runs if best_class != 2])
        )
    lengths = np.array([5, 3])
    is_valid = np.arange(5)[:, None] < lengths[:, None, None]
    for scores, keywords in [
        (texts, {}),
        (np.where(is_valid, logits, np.nan), {"lengths": lengths}),
        (np.where(is_valid, np.log(probabilities), -100), {}),
        (np.where(is_valid, probabilities, 7), {"lengths": lengths}),
        (probabilities * is_valid, {}),
        (logits.swapaxes(0, 1), {"lengths": lengths, "time_major": True}),
    ]:
        scores, keywords = backend.convert((scores, keywords))
        assert_hypotheses_equal(
            am.ctc_beam_decode(scores, -1, beam_width=64, top_k=3, **keywords), hypotheses
        )
        np.testing.assert_allclose(
            to_numpy(am.ctc_confidence(scores, -1, **keywords)), confidences, 1e-5
        )


@eager_only
def test_nan_and_empty_input(backend):
    logits = np.eye(3, dtype=np.float32)[[[1, 0, 2], [1, 0, 2], [0, 0, 0]]]
    logits[1, 1, 2] = np.nan
    classes, _, scores = map(to_numpy, am.ctc_beam_decode(backend.array(logits)))
    assert classes[:, 0].tolist() == [[1, 2, -1], [3, -1, -1], [-1, -1, -1]]
    np.testing.assert_array_equal(scores[:, 0], [0, np.nan, 0])
    np.testing.assert_array_equal(
        to_numpy(am.ctc_confidence(backend.array(logits))), [1, np.nan, 0]
    )
    with pytest.warns(UserWarning, match="1 of 3 texts hold NaN"):
        rate = am.char_error_rate(backend.array(logits), [[1, 2], [1, 2], []], beam_width=2)
    assert float(rate) == 0.25
    for text_count, frame_count in [(0, 4), (2, 0)]:
        empty = backend.array(np.zeros((text_count, frame_count, 3), np.float32))
        assert_hypotheses_equal(am.ctc_beam_decode(empty, top_k=2), [[((), 1)]] * text_count)
        assert to_numpy(am.ctc_confidence(empty)).tolist() == [0] * text_count


@pytest.mark.slow_on_jax
def test_metrics_use_beam_search(backend):
    logits = np.random.default_rng(1).normal(size=(8, 9, 4)).astype(np.float32)
    lengths = np.array([9, 8, 7, 6, 9, 8, 7, 2])
    best_texts = [
        run_reference_search(compute_softmax(frames)[:length], 3, 4)[0][0]
        for frames, length in zip(logits, lengths, strict=True)
    ]
    targets = ["".join("ab "[class_index] for class_index in text) for text in best_texts]
    assert any(left == right for text in targets for left, right in itertools.pairwise(text))
    batch = logits.swapaxes(0, 1), am.character_codes(targets), {"lengths": lengths}
    settings = {"alphabet": "ab ", "blank_class": -1, "time_major": True}
    assert am.char_error_rate(*batch[:2], **batch[2], **settings) > 0
    for function in [am.char_error_rate] if backend.family == "jax" else METRIC_CLASS_NAMES:
        result = run_epoch(backend, function, [batch] * 2, beam_width=4, **settings)
        assert float(1 - result[0] if function is am.ocr_accuracy else result) == 0


@pytest.mark.slow_on_jax
@pytest.mark.backends("numpy", "torch", "jax")
def test_recorded_network_outputs(backend, data):
    directory = data / "ctc-logits"
    cases = json.loads((directory / "expected.json").read_text("utf-8"))["results"]
    for name, decoders in json.loads((directory / "expected_beam.json").read_text("utf-8")).items():
        logits = backend.array(np.load(directory / cases[name]["file"])[None])
        classes, _, scores = map(to_numpy, am.ctc_beam_decode(logits, -1, beam_width=25))
        [text] = am.Alphabet(cases[name]["alphabet"]).decode(classes[:, 0], blank_class=-1)
        assert text == decoders["fast_ctc_decode"][0] == decoders["keras"][0]
        assert scores[0, 0] == pytest.approx(decoders["keras_score"], abs=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda logits: am.ctc_beam_decode(logits, beam_width=0), "beam_width"),
        (lambda logits: am.ctc_beam_decode(logits, beam_width=10**6), "4,096"),
        (lambda logits: am.ctc_beam_decode(logits, beam_width=2, top_k=3), "top_k"),
        (lambda logits: am.ctc_beam_decode(logits, lengths=[9]), "lengths must lie"),
        (lambda logits: am.ctc_beam_decode(logits, None), "needs a blank"),
        (lambda logits: am.ctc_confidence(logits.argmax(-1)), "must be scores"),
        (
            lambda logits: am.char_error_rate(logits.argmax(-1), [[1]], ctc=True, beam_width=2),
            "needs logits",
        ),
        (lambda logits: am.char_error_rate("a", "a", beam_width=2), "needs logits"),
        (lambda logits: am.char_error_rate(logits, [[1]], ctc=False, beam_width=2), "is for CTC"),
        (
            lambda logits: am.char_error_rate(logits, [[1]], end_class=0, beam_width=2),
            "not end_class",
        ),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.zeros((1, 2, 3)))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("frame", "dtype", "expected"),
    [
        ([0, 0.99, 0, 0], np.float32, 0.99),
        ([0.1, 0.6, 0, 0], np.float32, 0.6),  # only the two best classes
        ([0.01, 0.98, 0.01, 0.01], np.float32, 0.98),  # rounded up
        ([0.9, 1, 0.9, 0.9], np.float32, 0.2692),  # logits
        ([0, 1, 0, 0], np.uint8, 1),
        ([32, 192, 16, 15], np.uint8, 0.75),
        ([-96, 64, -112, -113], np.int8, 0.75),
        ([0, 2, 0, -1], np.int8, 0.7573),  # logits
    ],
)
def test_inexact_probabilities_are_not_taken_for_logits(backend, frame, dtype, expected):
    scores = backend.array(np.array([[frame]], dtype), dtype)
    assert float(am.ctc_confidence(scores)[0]) == pytest.approx(expected, abs=1e-3)
    if backend.family != "jax":  # which would compile a search for each dtype
        log_probability = float(am.ctc_beam_decode(scores)[2][0, 0])
        assert np.exp(log_probability) == pytest.approx(expected, abs=1e-3)


def test_float16_probabilities_that_underflow():
    frame = np.array([0, 0.99, *[2e-8] * 500_000], np.float16)  # the small ones round to 0
    assert am.ctc_confidence(frame[None, None])[0] == pytest.approx(0.99, abs=1e-3)
