"""A long text is aligned once and in a band, with the same result as in jiwer."""

import random

import jiwer
import pytest
from rapidfuzz.distance import Levenshtein

import arraymetrics as am
from arraymetrics._metrics.text.distance.host import find_edit_operations
from arraymetrics.report.text import _alignment


def make_long_pair(edit_count, word_count=5000):
    """Make a prediction and a target of few distinct words, so that many alignments tie."""
    rng, vocabulary = random.Random(edit_count), ["a", "b", "ab"]
    target = rng.choices(vocabulary, k=word_count)
    pred = list(target)
    for index in sorted(rng.sample(range(word_count), edit_count), reverse=True):
        pred[index : index + rng.randrange(3)] = rng.choices(vocabulary, k=rng.randrange(3))
    return " ".join(pred), " ".join(target)


@pytest.mark.parametrize("edit_count", [3, 100, 200, 600, 2000])
def test_edits_equal_those_of_jiwer(edit_count):
    pred, target = make_long_pair(edit_count)
    report = am.text_report([pred], [target])
    for counts, expected in (
        (report.words, jiwer.process_words(target, pred)),
        (report.characters, jiwer.process_characters(target, pred)),
    ):
        assert counts[:4] == tuple(getattr(expected, name) for name in counts._fields[:4])
    assert find_edit_operations(pred, target) == Levenshtein.editops(target, pred).as_list()


def test_a_long_text_is_aligned_once_for_each_unit(monkeypatch, tmp_path):
    target_types = []

    def record_call(pred, target):
        target_types.append(type(target))
        return find_edit_operations(pred, target)

    monkeypatch.setattr(_alignment, "find_edit_operations", record_call)
    pred, target = make_long_pair(100)
    am.text_report([pred], [target]).subset([0]).save_html(tmp_path / "page.html")
    assert target_types == [str, list]
