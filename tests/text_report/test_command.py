"""`arraymetrics text` gives the expected result, or reports why a file is invalid."""

import json

import pytest

import arraymetrics as am
from arraymetrics.cli import main

REFERENCES = {"01": "the cat sat", "02": 'a "b", c', "03": "unheard", "04": "café"}
HYPOTHESES = {"01": "the bat sat", "02": 'a "b" c', "03": "", "04": "café"}
EXPECTED = am.text_report([*HYPOTHESES.values()], [*REFERENCES.values()]).to_dict()


def format_file(format, texts):
    if format == "jsonl":
        return "".join(json.dumps({"id": key, "text": text}) + "\n" for key, text in texts.items())
    row = {"lines": "{1}\n", "kaldi": "{0} {1}\n", "tsv": "{0}\t{1}\n"}[format]
    return "".join(row.format(*item) for item in texts.items())


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """A function from the contents of both files to the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(references, hypotheses, *options, suffix=".txt"):
        for name, content in (("ref", references), ("hyp", hypotheses)):
            (tmp_path / f"{name}{suffix}").write_bytes(content.encode())
        return main(["text", f"ref{suffix}", f"hyp{suffix}", *options]), *capsys.readouterr()

    return run_command


@pytest.fixture
def json_command(command):
    def run_json_command(*arguments, **keywords):
        status, output, messages = command(*arguments, "--json", **keywords)
        assert status == 0, messages
        return json.loads(output)

    return run_json_command


@pytest.mark.parametrize("format", ["lines", "kaldi", "tsv", "jsonl"])
def test_each_format_as_editors_save_it(json_command, format):
    reordered = HYPOTHESES if format == "lines" else dict(reversed(HYPOTHESES.items()))
    references, unix_file = format_file(format, REFERENCES), format_file(format, reordered)
    windows_file = "\ufeff" + unix_file.replace("\n", "\r\n")
    for hypotheses in (
        unix_file,
        unix_file[:-1],
        unix_file + "\n\n",
        windows_file,
        unix_file.replace("\n", " \n"),
    ):
        assert json_command(references, hypotheses, "--format", format) == EXPECTED


@pytest.mark.parametrize(
    "hypotheses",
    [
        'id\ttext\n01\tthe bat sat\n02\t"a ""b"" c"\n03\t\n04\tcafé\n\t\n',
        'File name\tPrediction\t\n01\tthe bat sat\t\n02\ta "b" c\t\n03\n04\tcafé\t\n',
        'Text\tscore\tID\nthe bat sat\t1\t01\na "b" c\t1\t02\n\t0\t03\ncafé\t1\t04\n',
        'id\ttext\n01\tthe bat sat\n02\ta "b" c\nid\ttext\n03\t\n04\tcafé\n',
    ],
)
def test_tables_as_spreadsheets_save_them(json_command, hypotheses):
    assert json_command(format_file("tsv", REFERENCES), hypotheses, suffix=".tsv") == EXPECTED


def test_options_resolve_ambiguous_files(json_command):
    assert json_command('"a, b"\nc\n', "a, b\nc\n", "--quoted")["cer"] == 0
    assert json_command('"a, b"\nc\n', "a, b\nc\n", "--no-quoted")["char_deletions"] == 2
    assert json_command('1\t"a\nb"\n', '"1"\t"a b"\n', "--quoted", suffix=".tsv")["wer"] == 0
    assert json_command("text\na\n", "text\na\n", "--header")["texts"] == 1
    assert json_command("text\na\n", "text\na\n", "--no-header")["texts"] == 2
    assert json_command("AB12 X\nCD34 Y\n", "AB12 X\nCD34 Z\n", "--format", "lines")["wer"] == 0.25
    record = '{"n": 1, "ref": "a b", "hyp": "a"}'
    keys = "--id-key", "n", "--reference-key", "ref", "--hypothesis-key", "hyp"
    assert json_command(record, record, *keys, suffix=".jsonl")["wer"] == 0.5


@pytest.mark.parametrize(
    ("references", "hypotheses", "options", "cer"),
    [
        ("word_1.png,hello\n", 'word_1.png, "xxxxx"\n', "--format csv", 1),
        ("AB12 CDE\nXY34 FGH\n", "AB12 CDE\nXY34 FGX\n", "", 1 / 16),
        ("AB12 CDE\nXY34 FGH\n", "A812 CDE\nXY34 FGH\n", "", 1 / 16),
        ("12 cats\na dog\nno bird\n", "12 cats\na dog\nno bard\n", "", 1 / 19),
        ("a.png\tab\nb.png\tcd\n", "b.png\tcx\t0.93\na.png\tab\t1.0\n", "", 1 / 4),
        ("u1 1 2 3 4\n", "u1 1 2 3 5\n", "--format kaldi", 1 / 7),
        ("a.png\ttext\n", "a.png\ttest\n", "", 1 / 4),
        ("é.png\tab\n", "e\u0301.png\tax\n", "", 1 / 2),
        ('"a, b"\n5" disk\n', 'a, b\n5" disk\n', "--quoted", 0),
        ('u1 "a b"\n', "u1 a b\n", "--format kaldi --quoted", 0),
        ("a,b\nxy,xz\n", "a,b\nxy,xz\n", "--format csv --reference-key a --hypothesis-key b", 0.5),
    ],
)
def test_only_the_texts_are_scored(json_command, references, hypotheses, options, cer):
    assert json_command(references, hypotheses, *options.split())["cer"] == cer


@pytest.mark.parametrize("options", [[], ["--id-key", "audio_filepath"]])
def test_segments_of_one_recording_in_a_nemo_manifest(json_command, options):
    manifest = "".join(
        json.dumps({"audio_filepath": "a.wav", "offset": offset, "text": "a b", "pred_text": pred})
        + "\n"
        for offset, pred in ((0, "a b"), (2.5, "a"))
    )
    options = [*options, "--hypothesis-key", "pred_text"]
    assert json_command(manifest, manifest, *options, suffix=".json")["wer"] == 0.25


def test_one_field_is_not_scored_against_itself(command, capsys):
    command('{"id": 1, "text": "a", "output": "b"}', "", suffix=".jsonl")
    assert main(["text", "ref.jsonl", "ref.jsonl"]) == 1
    assert "--hypothesis-key" in capsys.readouterr().err


def test_trailing_empty_texts_count_if_the_format_is_given(json_command):
    assert json_command("a\n\n", "b\n\n", "--format", "lines")["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("STM", ";; comment\nmeeting 1 spk0 0.0 2.0 the ferry leaves\nmeeting 1 spk0 2 3\n"),
        ("CTM", "meeting 1 0.00 0.31 the 0.98\nmeeting 1 0.31 0.4 ferry 1\n"),
        ("Sphinx", "<s> the ferry </s>\n"),
        ("timestamped text", "[00:00.000 --> 00:02.000] the ferry\n"),
        ("TextGrid", 'File type = "ooTextFile"\nObject class = "TextGrid"\n'),
        ("PaddleOCR detection", 'a.png\t[{"transcription": "the"}]\n'),
        ("JSON", '[\n  {"text": "the ferry"}\n]\n'),
    ],
)
@pytest.mark.parametrize("options", [[], ["--format", "kaldi"]])
def test_unsupported_formats_are_refused_by_name(command, name, content, options):
    status, _, messages = command(content, content, *options)
    assert status == 1
    assert f"the format {name}," in messages


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a\n", "--id-key name", "which --id-key names"),
        ("1\ta\n", "--hypothesis-key pred", "which --hypothesis-key names"),
        ("id\ttext\n1\ta\n", "--reference-key truth", "which --reference-key names"),
        ('{"text": "a"}\n', "--header", "--header does not apply"),
        ('{"text": "a"}\n', "--quoted", "--quoted does not apply"),
        ('a\n"b" c\n', "--quoted", "line 2 has a quote"),
        ("a.png\tb\t0.9\n", "--format kaldi", "--format tsv"),
        ("a b\n", "--unit words --ignore-spaces --json", "no words"),
    ],
)
def test_an_option_without_effect_is_an_error(command, content, options, message):
    status, _, messages = command(content, content, *options.split())
    assert status == 1
    assert message in messages


def test_an_empty_last_hypothesis_is_a_text(json_command):
    assert json_command("a\nb\n", "a\n\n")["word_deletions"] == 1


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        ("café\n", "cafe\u0301\n", "--unicode-form NFC"),
        ("a b\n", "a\xa0b\n", "--unicode-form NFKC"),
    ],
)
@pytest.mark.filterwarnings("always")
def test_invisible_differences_warn(command, references, hypotheses, message):
    status, output, messages = command(references, hypotheses)
    assert status == 0
    assert "1 text\n" in output
    assert message in messages


@pytest.mark.parametrize(
    ("suffix", "references", "hypotheses", "message"),
    [
        (".txt", "a\nb\nc\n", "a\nb\n", "ref.txt has 3 lines, but hyp.txt has 2"),
        (".txt", "a\nb\n", "a\nb\nc\n", "ref.txt has 2 lines, but hyp.txt has 3"),
        (".txt", "a\nb\nc\n\n", "a\nc\n\n", "4 lines"),
        (".txt", "", "", "ref.txt has no texts"),
        (".txt", "u1 a\nu2 b\n", "u1 a\nu2 c\n", "--format kaldi"),
        (".txt", "a (u1)\nb (u2)\n", "a (u1)\nc (u2)\n", "pass --format trn"),
        (".txt", "a\n\n", "a\n\n", "after text 1 are empty in every file"),
        (".txt", "word_1.png,hello\n", "word_1.png,xxxxx\n", "--format csv"),
        (".txt", "a.png|hello\n", "a.png|xxxxx\n", "replacing the separator"),
        (".txt", "01 a\n02 b\n", "1 a\n2 b\n", "--format kaldi"),
        (".txt", "S1 YES\nS2 NO\n", "S1 YES\nS2 YES\n", "--format kaldi"),
        (".txt", "Title\nu1 a\nu2 b\n", "Title\nu1 a\nu2 c\n", "--format kaldi"),
        (".txt", "u1 a\nu2 b\nDone\n", "u1 a\nu2 c\nDone\n", "--format kaldi"),
        (".txt", "A1 YES\nB2 NO\nC3 YES\n", "A1 NO\nB2 NO\nC3 YES\n", "--format kaldi"),
        (".txt", "hello word_1.png\n", "xxxxx word_1.png\n", "has a file name"),
        (".txt", "scan 1.JPG,hello\n", "scan 1.JPG,xxxxx\n", "has a file name"),
        (".txt", "x\ta\n", "y\ta\n", "--format lines"),
        (".json", '{"text": "a", "pred_text": "b"}', '{"text": "a", "pred_text": "b"}', "pred_"),
        (
            ".jsonl",
            '{"utt": 1, "text": "a"}\n{"utt": 2, "text": "b"}',
            '{"key": 2, "text": "b"}\n{"key": 1, "text": "a"}',
            "different orders",
        ),
        (".jsonl", '{"id": 1, "text": "a"}', '{"text": "a"}', "hyp.jsonl, line 1 has no id"),
        (".txt", "reference\na\n", "hypothesis\na\n", "line 1 may be a header"),
        (".txt", 'a\n"b, c"\n', "a\nb, c\n", "line 2 has quotes"),
        (".csv", "x;a\n", "x;b\n", "no comma"),
        (".tsv", "1\ta\n2\tb\n", "1\ta\n", "hyp.tsv lacks 1 of the ids of ref.tsv, such as '2'"),
        (".tsv", "1\ta\n", "1\ta\n2\tb\n", "ref.tsv lacks 1 of the ids of hyp.tsv, such as '2'"),
        (".tsv", "1\ta\n", "1\ta\n\n1\tb\n", "hyp.tsv, line 3 repeats the id '1' of line 1"),
        (".tsv", "01\ta\n", "1\ta\n", "leading zeros"),
        (".tsv", "Nr\tWort\n1\ta\n", "Nr\tWort\n1\ta\n", "may be a header: 'Nr Wort'"),
        (".tsv", "1\ta\tb\n", "1\ta\n", "line 1 has 3 columns"),
        (".tsv", "1;a\n", "1;a\n", "no tab"),
        (".tsv", "1\ta\n\tb\n", "1\ta\n", "line 2 has no id"),
        (".jsonl", '[{"id": 1}]', "", "line 1 is not one complete JSON object"),
        (".jsonl", '{"id": 1, "ref": "a"}', "", "no key 'text', only 'id', 'ref'"),
        (".jsonl", '{"id": 1, "text": null}', "", "has null for 'text'"),
    ],
)
def test_invalid_files_are_reported(command, suffix, references, hypotheses, message):
    status, output, messages = command(references, hypotheses, suffix=suffix)
    assert (status, output) == (1, "")
    assert message in messages


@pytest.mark.parametrize(
    ("hypothesis", "options"),
    [
        ("É B", ["--ignore-case"]),
        ("éb", ["--ignore-spaces"]),
        ("é, b!", ["--ignore-punctuation"]),
        ("é1b", ["--keep-characters", "éb"]),
        ("e\u0301 b", ["--unicode-form", "NFC"]),
    ],
)
def test_normalization_flags(json_command, hypothesis, options):
    assert json_command("é b", hypothesis, *options)["cer"] == 0
    assert json_command("é b", hypothesis)["cer"] > 0


def test_worst_texts_comparison_and_page(command, json_command, tmp_path):
    files = format_file("tsv", REFERENCES), format_file("tsv", HYPOTHESES)
    options = "--worst", "1", "--compare", "ref.tsv", "--html", "page.html"
    _, output, _ = command(*files, *options, suffix=".tsv")
    assert output.endswith(
        "Text 03: 1 word error, 7 character errors\ntarget  unheard\npred    *******\n        D\n"
    )
    difference = f"{-EXPECTED['wer']:.4f}"
    assert difference in output
    assert difference in (tmp_path / "page.html").read_text("utf-8")
    result = json_command(*files, *options, suffix=".tsv")
    assert (result["worst"], result["other_wer"]) == (["03"], 0)
    assert result["wer_difference_low"] < result["wer_difference"] == -EXPECTED["wer"]


def test_the_page_never_overwrites_an_input(command, tmp_path):
    assert command("a\n", "b\n", "--html", "hyp.txt")[0] == 1
    assert (tmp_path / "hyp.txt").read_text("utf-8") == "b\n"


def test_librispeech_in_any_order(json_command, librispeech):
    columns, expected = librispeech
    references = dict(zip(columns["id"], columns["ref"], strict=True))
    hypotheses = dict(sorted(zip(columns["id"], columns["hyp"], strict=True)))
    result = json_command(
        format_file("kaldi", references), format_file("kaldi", hypotheses), "--format", "kaldi"
    )
    for key in ("wer", "mer", "wil"):
        assert result[key] == pytest.approx(expected[key], abs=1e-15)
