"""The texts that `diagnostics=True` stores, and the report on them."""

import importlib

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._metrics.text.api import transcribe_inputs
from tests.backends import to_numpy, without_x64
from tests.text.interfaces import METRIC_CLASS_NAMES
from tests.text.reference import encode_one_hot, make_ctc_logits, make_sentence_pairs

pytestmark = [without_x64, pytest.mark.filterwarnings("ignore::UserWarning")]
growable_state_only = pytest.mark.backends("numpy", "strict32", "torch")

PREDS, TARGETS = make_sentence_pairs(0, 12, 8)
LOGITS = make_ctc_logits(PREDS, "abc ", 16) * np.arange(2, 14, dtype=np.float32)[:, None, None]


def make_metric(backend, name, **settings):
    family = backend.family if backend.family in ("torch", "jax") else "numpy"
    return getattr(importlib.import_module(f"arraymetrics.{family}"), name)(**settings)


def read_stored_texts(metric):
    return metric.accumulator.read_transcripts(metric._collect_state())


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("normalize", [None, str.upper])
def test_texts_and_confidences(backend, normalize):
    valid = np.arange(12) % 3 > 0
    settings = am.TextSettings(alphabet="abc ", normalize=normalize)
    texts = transcribe_inputs(settings, backend.array(LOGITS), TARGETS, valid=valid)
    for actual, inputs in zip(texts[:2], (PREDS, TARGETS), strict=True):
        assert actual == list(map(normalize or str, np.array(inputs)[valid]))
    weight = np.exp(np.arange(2, 14)) * [bool(text) for text in PREDS]
    np.testing.assert_allclose(texts.confidences, (weight / (weight + 4))[valid], 1e-5)


def test_confidence_excludes_frames_after_the_end_class():
    probabilities = np.array([[[0.5, 0.25, 0.25], [0, 0, 1], [0.4, 0.3, 0.3]]])
    texts = transcribe_inputs(
        am.TextSettings(None, ctc=False, end_class=2), probabilities, [[0, 1]]
    )
    assert (texts.preds, texts.targets, texts.are_classes) == (["\0"], ["\0\1"], True)
    assert texts.confidences.tolist() == [0.75]


@growable_state_only
@pytest.mark.parametrize("function", METRIC_CLASS_NAMES)
def test_a_report_over_an_epoch(backend, function, tuning):
    tuning(buffer_tokens=100)
    metric = make_metric(backend, METRIC_CLASS_NAMES[function], alphabet="abc ", diagnostics=True)
    for rows in (slice(2), slice(2, 3), slice(3, 12)):
        metric.update(backend.array(LOGITS[rows]), TARGETS[rows])
    result, expected = to_numpy(metric.compute()), function(PREDS, TARGETS)
    np.testing.assert_allclose(
        *(x[0] if isinstance(x, tuple) else x for x in (result, expected)), 1e-6
    )
    report, single_batch_report = metric.report(), am.text_report(LOGITS, TARGETS, alphabet="abc ")
    assert report.summary == single_batch_report.summary
    assert read_stored_texts(metric)[:2] == (PREDS, TARGETS)
    np.testing.assert_allclose(
        read_stored_texts(metric).confidences, am.ctc_confidence(LOGITS), 1e-5
    )
    metric.reset()
    assert len(metric.report()) == 0


@growable_state_only
def test_strings_and_buffered_batches_stay_in_order(backend):
    metric = make_metric(backend, "CharErrorRate", alphabet="abc ", diagnostics=True)
    metric.update(backend.array(LOGITS[:5]), TARGETS[:5])
    metric.update(PREDS[5:], TARGETS[5:])
    assert read_stored_texts(metric)[:3] == (PREDS, TARGETS, None)


@growable_state_only
def test_a_report_raises_what_compute_raises(backend):
    metric = make_metric(backend, "CharErrorRate", diagnostics=True)
    metric.update(backend.array(encode_one_hot([[1]], 3)), [[7]])
    with pytest.raises(ValueError, match="classes are beyond"):
        metric.report()
    with pytest.raises(ValueError, match="only with diagnostics=True"):
        make_metric(backend, "CharErrorRate").report()


@pytest.mark.backends("jax")
def test_jax_rejects_diagnostics_with_a_hint(backend):
    with pytest.raises(ValueError, match=r"cannot grow.*text_report"):
        make_metric(backend, "CharErrorRate", diagnostics=True)
