"""The frames and confidences of decoded tokens, compared with a loop over runs."""

import itertools

import numpy as np
import pytest

import arraymetrics as am
from tests.backends import to_numpy, without_x64
from tests.text.interfaces import eager_only

pytestmark = [without_x64, pytest.mark.filterwarnings("error::RuntimeWarning")]

LENGTHS = [12, 0, 7, 1, 12]


def make_probabilities(seed):
    weights = np.exp(np.random.default_rng(seed).normal(size=(5, 12, 3))).astype(np.float32)
    return weights / weights.sum(-1, keepdims=True)


def list_spans(frames, blank):
    """Return the class, the start, the end and the mean probability of each token of one text."""
    spans, end = [], 0
    for class_index, run in itertools.groupby(frames.argmax(-1)):
        start, end = end, end + len(list(run))
        if class_index != blank:
            spans.append((class_index, start, end, frames[start:end, class_index].mean()))
    return spans


def assert_spans_equal(actual, probabilities, blank):
    expected = np.tile([-1.0, -1, -1, 0], (*probabilities.shape[:2], 1))
    token_counts = []
    for rows, frames, length in zip(expected, probabilities, LENGTHS, strict=True):
        spans = list_spans(frames[:length], blank)
        rows[: len(spans)] = np.reshape(spans, (-1, 4))
        token_counts.append(len(spans))
    columns = actual.classes, actual.start_frames, actual.end_frames, actual.confidences
    np.testing.assert_allclose(np.stack([to_numpy(x) for x in columns], -1), expected, rtol=1e-5)
    assert to_numpy(actual.lengths).tolist() == token_counts


@pytest.mark.parametrize(("blank", "time_major"), [(0, False), (-1, True)])
def test_spans_are_the_runs_of_the_best_path(backend, blank, time_major):
    def decode(logits, lengths):
        return am.ctc_decode_spans(logits, blank, lengths=lengths, time_major=time_major)

    if backend.family == "jax":
        import jax

        decode = jax.jit(decode)
    for seed in range(4):
        probabilities = make_probabilities(seed)
        scores = np.log(probabilities) + 3 if seed % 2 else probabilities
        scores = scores.swapaxes(0, 1).copy() if time_major else scores
        logits, lengths = backend.convert((scores, np.array(LENGTHS)))
        spans = decode(logits, lengths)
        assert_spans_equal(spans, probabilities, blank % 3)
    classes, _ = am.ctc_greedy_decode(logits, blank, lengths=lengths, time_major=time_major)
    assert to_numpy(spans.classes).tolist() == to_numpy(classes).tolist()


@eager_only
@pytest.mark.parametrize("padding", ["list", "zeros", "-100"])
def test_padding_needs_no_lengths(backend, padding):
    probabilities = make_probabilities(0)
    is_valid = (np.arange(12) < np.array(LENGTHS)[:, None])[..., None]
    scores = {
        "list": [frames[:length] for frames, length in zip(probabilities, LENGTHS, strict=True)],
        "zeros": probabilities * is_valid,
        "-100": np.where(is_valid, np.log(probabilities), -100),
    }[padding]
    assert_spans_equal(am.ctc_decode_spans(backend.convert(scores), -1), probabilities, 2)


@eager_only
@pytest.mark.parametrize(
    ("dtype", "zero", "high"),
    [(np.float32, 0, 1), (np.float32, 0, 30), (np.uint8, 0, 255), (np.int8, -128, 127)],
)
def test_frames_of_zeros_give_no_token_if_the_blank_is_last(backend, dtype, zero, high):
    is_best = np.array([[[0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]])
    scores = backend.convert(np.where(is_best, high, zero).astype(dtype))
    expected = [[1, 0, -1, -1, -1, -1]]
    assert to_numpy(am.ctc_greedy_decode(scores, -1)[0]).tolist() == expected
    assert to_numpy(am.ctc_decode_spans(scores, -1).classes).tolist() == expected
    assert to_numpy(am.ctc_confidence(scores, -1)) > 0.99
    assert to_numpy(am.char_error_rate(scores, ["ba"], alphabet="ab", blank_class=-1)) == 0


@eager_only
def test_nan_affects_only_its_token(backend):
    frames = np.float32([[[0.25, 0.75], [np.nan, 0], [1, 0], [0, 1]]])
    spans = am.ctc_decode_spans(backend.convert(frames))
    assert to_numpy(spans.classes).tolist() == [[1, 2, 1, -1]]
    np.testing.assert_array_equal(to_numpy(spans.confidences), [[0.75, np.nan, 1, 0]])


@eager_only
def test_quantized_probabilities_are_dequantized(backend):
    spans = am.ctc_decode_spans(backend.convert(np.uint8([[[64, 192], [32, 224]]])))
    assert to_numpy(spans.confidences).tolist() == [[0.8125, 0]]


@eager_only
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3)])
def test_empty_input_gives_empty_spans(backend, shape):
    spans = am.ctc_decode_spans(backend.convert(np.zeros(shape, np.float32)))
    assert [tuple(array.shape) for array in spans] == [shape[:2]] * 4 + [shape[:1]]


def test_a_long_text_keeps_its_precision():
    frames = np.tile(np.float32([[0.3, 0.7], [0.9, 0.1]]), (1, 100_000, 1))
    assert (am.ctc_decode_spans(frames).confidences[0, :100_000] == np.float32(0.7)).all()


def test_a_path_has_no_confidences():
    with pytest.raises(ValueError, match="logits must be scores for each class"):
        am.ctc_decode_spans(np.array([[1, 0, 2]]))
