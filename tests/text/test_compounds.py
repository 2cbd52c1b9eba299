"""`merge_compounds`, compared with kaldialign and with a full matrix in plain Python."""

import json
import random

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._metrics.text.distance import compound_edits
from arraymetrics.numpy import WordErrorRate
from tests.text.interfaces import eager_only, run_epoch
from tests.text.reference import make_ctc_logits

MERGE = {"merge_compounds": True}
VOCABULARY = ["a", "b", "c", "aa", "ab", "ba", "aab", "abc", "bab", "abab", "x", "yy"]


def make_compound_pairs(seed, count=60, max_word_count=24):
    """Make texts with many compounds, both near the best alignment and far from it."""
    rng = random.Random(seed)

    def make_text():
        return " ".join(rng.choices(VOCABULARY, k=rng.randrange(max_word_count + 1)))

    def mutate_text(text):
        return "".join(rng.choice(["", f"{x} ", "b"]) if rng.random() < 0.15 else x for x in text)

    targets = [make_text() for _ in range(count)]
    return [mutate_text(text) if rng.random() < 0.8 else make_text() for text in targets], targets


def count_reference_edits(pred, target):
    """Return the substitutions, deletions and insertions, preferring the earliest of the steps."""
    counts = {(0, 0): (0, 0, 0)}
    for i, j in list(np.ndindex(len(target) + 1, len(pred) + 1))[1:]:
        steps = [(i, j - 1, (0, 0, 1)), (i - 1, j, (0, 1, 0))]
        if i and j:
            steps.append((i - 1, j - 1, (int(target[i - 1] != pred[j - 1]), 0, 0)))
            steps += [
                (k, j - 1, (0, 0, 0)) for k in range(i) if "".join(target[k:i]) == pred[j - 1]
            ]
            steps += [
                (i - 1, k, (0, 0, 0)) for k in range(j) if "".join(pred[k:j]) == target[i - 1]
            ]
        options = [
            tuple(map(sum, zip(counts[row, column], cost, strict=True)))
            for row, column, cost in steps
            if (row, column) in counts
        ]
        counts[i, j] = min(options, key=sum)
    return counts[len(target), len(pred)]


def list_edit_counts(preds, targets):
    columns = am.text_report(preds, targets, **MERGE).per_text
    names = "word_substitutions", "word_deletions", "word_insertions"
    return list(zip(*(columns[name].tolist() for name in names), strict=True))


@pytest.mark.parametrize(
    ("pred", "target", "expected"),
    [
        ("the whitepaper", "the white paper", 0),
        ("never the less", "nevertheless", 0),
        ("ab c", "a bc", 1),  # one side must be a single word
        ("a abc", "a b c", 1 / 3),  # the common prefix is not part of the best alignment
        ("whitepapers", "white paper", 1),
        ("a b", "", 2),
        ("", "a b", 1),
    ],
)
def test_compounds_match(pred, target, expected):
    assert am.word_error_rate([pred, "x"], [target, "x"], valid=[1, 0], **MERGE) == expected


def test_a_compound_lies_within_one_pair_of_texts():
    preds, targets = ["x white", "paper y", "", "a b"], ["whitepaper", "whitepaper", "ab", "c"]
    assert am.word_error_rate(preds, targets, **MERGE) == 7 / 4


@pytest.mark.parametrize(("block_rows", "group_cells"), [(1, 1), (2, 500), (5, 1), (128, 2**21)])
def test_counts_equal_those_of_the_full_matrix(monkeypatch, block_rows, group_cells):
    monkeypatch.setattr(compound_edits, "_BLOCK_ROWS", block_rows)
    monkeypatch.setattr(compound_edits, "_MAX_GROUP_CELLS", group_cells)
    preds, targets = make_compound_pairs(block_rows)
    expected = list(map(count_reference_edits, map(str.split, preds), map(str.split, targets)))
    assert list_edit_counts(preds, targets) == expected
    expected_rate = np.sum(expected) / len(" ".join(targets).split())
    assert am.word_error_rate(preds, targets, **MERGE) == expected_rate
    assert expected_rate < am.word_error_rate(preds, targets)


@pytest.mark.parametrize(("count", "max_word_count"), [(300, 24), (6, 700)])
def test_counts_equal_kaldialigns(count, max_word_count):
    kaldialign = pytest.importorskip("kaldialign", reason="it has no wheel for Python 3.15")
    preds, targets = make_compound_pairs(0, count, max_word_count)
    results = [
        kaldialign.edit_distance(target.split(), pred.split(), merge_compounds=True)
        for pred, target in zip(preds, targets, strict=True)
    ]
    assert list_edit_counts(preds, targets) == [(x["sub"], x["del"], x["ins"]) for x in results]


def test_librispeech_has_kaldialigns_counts(data):
    lines = (data / "asr-librispeech/test-clean.jsonl").read_text("utf-8").splitlines()
    preds, targets = ([json.loads(line)[key] for line in lines] for key in ("hyp", "ref"))
    assert am.text_report(preds, targets, **MERGE).words[1:4] == (1425, 194, 149)
    assert am.word_error_rate(preds, targets, **MERGE) == 1768 / 52576


def test_a_long_text_is_aligned():
    target = [f"<{index}>" for index in range(20_000)]
    pred = list(target)
    for index in reversed(range(500, len(target), 1000)):
        word = target[index + 5]
        pred[index + 5 : index + 6] = word[:1], word[1:]
        pred[index : index + 4] = "".join(target[index : index + 3]), "wrong"
    assert am.word_error_rate(" ".join(pred), " ".join(target), **MERGE) == 20 / len(target)


@eager_only
def test_logits_are_compared_on_the_host(backend):
    preds, targets = make_compound_pairs(0, 8, 6)
    batches = [(make_ctc_logits(preds, "abcxy "), am.character_codes(targets))]
    settings = {"alphabet": "abcxy ", **MERGE}
    if backend.family == "torch" and not backend.convert(batches[0][0]).is_cpu:
        with pytest.raises(ValueError, match="merge_compounds=True runs on the host"):
            run_epoch(backend, am.word_error_rate, batches, **settings)
        return
    rate = run_epoch(backend, am.word_error_rate, batches, **settings)
    assert float(rate) == pytest.approx(am.word_error_rate(preds, targets, **MERGE))
    assert float(rate) < am.word_error_rate(preds, targets) - 0.01


@pytest.mark.backends("jax")
def test_compounds_are_refused_under_jit(backend):
    import jax

    import arraymetrics.jax

    with pytest.raises(ValueError, match="merge_compounds=True runs on the host"):
        arraymetrics.jax.WordErrorRate(**MERGE)
    compute_rate = jax.jit(lambda preds: am.word_error_rate(preds, ["a"], alphabet="a ", **MERGE))
    with pytest.raises(ValueError, match=r"merge_compounds=True .* are traced"):
        compute_rate(make_ctc_logits(["a"], "a "))


def test_characters_are_not_affected():
    assert am.char_error_rate("ab", "a b", **MERGE) == 1 / 3


def test_classes_need_an_alphabet():
    with pytest.raises(ValueError, match="merge_compounds needs an alphabet"):
        am.word_error_rate([[1, 2]], [[1, 3, 2]], ctc=False, separator=3, **MERGE)


def test_states_of_other_settings_are_not_merged():
    with pytest.raises(ValueError, match="merge_compounds"):
        WordErrorRate().merge(WordErrorRate(**MERGE))
