"""Beam search and text normalization run on the device."""

import pytest

import arraymetrics as am
from tests.mock_device import count_operations
from tests.text.reference import compute_error_rate, make_ctc_logits, make_sentence_pairs

pytestmark = [pytest.mark.mock_device, pytest.mark.backends("torch")]


def test_no_host_synchronization(backend):
    from arraymetrics.torch import CharErrorRate

    preds, targets = make_sentence_pairs(0, 8, 8)
    logits, codes = backend.convert((make_ctc_logits(preds, "abc "), am.character_codes(targets)))
    settings = {"beam_width": 3, "ignore_punctuation": True, "keep_characters": "abc "}
    metric = CharErrorRate(alphabet="abc ", **settings).to(backend.device)

    def update_and_decode():
        metric.update(logits, codes)
        decoders = am.ctc_beam_decode, am.ctc_confidence, am.ctc_decode_spans
        return metric.errors, [decode(logits) for decode in decoders]

    counts = count_operations(update_and_decode)
    assert counts["launches"]
    assert not counts["host_syncs"]
    assert float(metric.compute()) == pytest.approx(compute_error_rate(preds, targets))


def test_mixed_words_stay_on_the_device_and_graphemes_are_not_copied(backend):
    from arraymetrics.torch import CharErrorRate, WordErrorRate

    alphabet, preds, targets = "我用好ab ", ["我用ab 好"], ["我 a好"]
    inputs = backend.convert((make_ctc_logits(preds, alphabet), am.character_codes(targets)))
    metric = WordErrorRate(alphabet=alphabet, word_unit="mixed").to(backend.device)
    counts = count_operations(lambda: (metric.update(*inputs), metric.errors))
    assert counts["launches"]
    assert not counts["host_syncs"]
    assert float(metric.compute()) == pytest.approx(2 / 3)

    metric = CharErrorRate(alphabet=alphabet, character_unit="grapheme").to(backend.device)
    with pytest.raises(ValueError, match="on an accelerator"):
        metric.update(*inputs)
    metric.update(*(tensor.cpu() for tensor in inputs))
    assert float(metric.compute()) == pytest.approx(3 / 4)
