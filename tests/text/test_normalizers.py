"""The normalizers that have a name, from Python and from the command."""

import json
import pickle
import sys

import pytest

import arraymetrics as am
from arraymetrics._metrics.text.normalizers import NamedNormalizer
from arraymetrics.cli import main
from arraymetrics.numpy import WordErrorRate

needs_extra = pytest.mark.skipif(sys.version_info < (3, 11), reason="whisper-normalizer needs 3.11")


@pytest.fixture
def run_command(tmp_path, capsys):
    """A function that scores three samples, of which the last has only a filler as reference."""
    references, hypotheses = tmp_path / "references.txt", tmp_path / "hypotheses.txt"
    references.write_text("Mr. Grey won't.\nTwenty dollars\nUm.\n")
    hypotheses.write_text("mister gray will not\n$20\nand\n")

    def run_text_command(*options):
        paths = str(references), str(hypotheses)
        status = main(["text", *paths, "--format=lines", "--json", *options])
        output = capsys.readouterr()
        return (None if status else json.loads(output.out)), output.err

    return run_text_command


@needs_extra
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("whisper-basic", "john s kinda grey café twenty dollars"),
        ("whisper-english", "john is kinda gray cafe $20"),
        ("whisper-english-revised", "johns kind of gray cafe $20"),
    ],
)
def test_texts_are_normalized(name, expected):
    text = "[noise] John's kinda grey café: twenty dollars!"
    assert am.text_report([text], [text], normalize=name).per_text["target"] == [expected]


@needs_extra
@pytest.mark.parametrize(
    ("name", "expected"),
    [("whisper-english", 1726 / 53027), ("whisper-english-revised", 1643 / 52835)],
)
def test_librispeech_has_the_rates_of_kaldialign(data, name, expected):
    lines = (data / "asr-librispeech/test-clean.jsonl").read_text("utf-8").splitlines()
    preds, targets = ([json.loads(line)[key] for line in lines] for key in ("hyp", "ref"))
    assert am.word_error_rate(preds, targets, normalize=name, merge_compounds=True) == expected


@needs_extra
def test_a_state_records_the_name():
    metric = WordErrorRate(normalize="whisper-english")
    metric.update(["Grey cat."], ["gray dog"])
    other = WordErrorRate(normalize="whisper-english")
    other.merge(pickle.loads(pickle.dumps(metric)))
    assert other.compute() == 0.5
    with pytest.raises(ValueError, match="whisper-basic"):
        WordErrorRate(normalize="whisper-basic").merge(metric)


@needs_extra
def test_an_emptied_reference_counts_insertions(run_command):
    assert am.word_error_rate(["a", "and"], ["a", "Um."], normalize="whisper-english") == 1
    result, errors = run_command("--normalizer=whisper-english")
    assert (result["texts"], result["word_insertions"], result["wer"]) == (3, 1, 1 / 5)
    assert "nothing of 1 of the references" in errors


@needs_extra
def test_empty_references_are_skipped_on_request(run_command):
    result, errors = run_command("--normalizer=whisper-english", "--skip-empty-references")
    assert (result["texts"], result["wer"]) == (2, 0)
    assert "Skipped 1 of 3 samples" in errors


def test_skipping_every_reference_is_an_error(run_command):
    result, errors = run_command("--keep-characters=z", "--skip-empty-references")
    assert result is None
    assert "leaves no sample" in errors


def test_the_command_imports_a_function(run_command):
    assert run_command("--normalizer=builtins:str.lower")[0] == run_command("--ignore-case")[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("whisper", "expected whisper-basic"),
        ("string:missing", "cannot import"),
        ("string:Template", "expected a function"),
    ],
)
def test_the_command_rejects_other_names(run_command, capsys, name, message):
    with pytest.raises(SystemExit):
        run_command("--normalizer", name)
    assert message in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "whisper_normalizer.basic", None)
    with pytest.raises(ModuleNotFoundError, match="`normalizers` extra"):
        NamedNormalizer("whisper-basic")


def test_an_unsupported_python_version_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "whisper_normalizer.basic", None)
    monkeypatch.setattr(sys, "version_info", (3, 10, 0))
    with pytest.raises(ModuleNotFoundError, match=r"Python 3\.11 or later"):
        NamedNormalizer("whisper-basic")


@needs_extra
def test_a_failure_of_the_normalizer_names_the_text():
    with pytest.raises(ValueError, match="whisper-english fails on the text '1111"):
        am.word_error_rate("1" * 5000, "one", normalize="whisper-english")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--normalizer", "builtins:len"], "normalize must return a string"),
        (["--ignore-spaces", "--merge-compounds"], "apply to words"),
        (["--keep-characters=abc", "--word-unit=mixed"], "apply to words"),
    ],
)
def test_the_command_reports_options_that_cannot_apply(run_command, options, message):
    result, error_output = run_command(*options)
    assert result is None
    assert message in error_output
