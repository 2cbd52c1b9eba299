"""sclite's trn, subtitles, and Kaldi files whose ids are plain words."""

import pytest

import arraymetrics as am
from arraymetrics.io import load_transcripts

SRT = """2
00:00:10,000 --> 00:00:12,000
{\\an8}<font color="red">at 10:00:00.0</font> {sharp} C:\\new
12
1
00:00:02,000 --> 00:00:04,000 X1:0 X2:9
<i>Smith & Sons</i>
leave

3
00:00:13,000 --> 00:00:14,000

"""
WEBVTT = """WEBVTT - a title
Language: en

STYLE
::cue { color: red }

second cue
00:10.000 --> 00:12.000 align:start
at <00:10.500><c.loud>10:00:00.0</c> <ruby>{sharp}<rt>x</rt></ruby> C:\\new
12

NOTE a comment
of two lines

00:00:02.000 --> 00:00:04.000
<v Ann>Smith &amp; Sons
leave
"""
SUBSTATION = """[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:10.00,0:00:12.00,Default,Ann,0,0,0,,at six, {\\i1}sharp
Comment: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,a comment
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,{\\p1}m 0 0 l 9 9
Dialogue: 0,0:00:02.00,0:00:04.00,Default,,0,0,0,,they\\Nleave
"""


@pytest.fixture
def load_texts(tmp_path):
    def load_texts(references, hypotheses, name, **options):
        paths = tmp_path / "ref" / name, tmp_path / "hyp" / name
        for path, content in zip(paths, (references, hypotheses), strict=True):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode())
        return load_transcripts(*paths, **options)

    return load_texts


@pytest.mark.parametrize(
    ("suffix", "content", "expected"),
    [
        (".srt", SRT, "Smith & Sons leave at 10:00:00.0 {sharp} C:\\new 12"),
        (".vtt", WEBVTT, "Smith & Sons leave at 10:00:00.0 {sharp} C:\\new 12"),
        (".ass", SUBSTATION, "they leave at six, sharp"),
        (".vtt", "WEBVTT\n", ""),
    ],
)
def test_subtitles_are_one_text_in_time_order(load_texts, suffix, content, expected):
    windows_content = "\ufeff" + content.replace("\n", "\r\n")
    for name in (f"talk.wav{suffix}", "talk.txt"):
        assert load_texts(content, windows_content, name) == ([expected], [expected], ["talk"])


def test_repeated_plain_cues_all_count(load_texts):
    content = "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n + 1},000\nno\n\n" for n in range(3))
    assert load_texts(content, "", "a.srt") == ([""], ["no no no"], ["a"])


def test_trn_is_paired_by_id(load_texts):
    references = ";; a comment\nthe ferry  leaves (first)\nat six\t(spk-2)\n\nnow (spk-3)\n"
    hypotheses = "(spk-3)\n<s> at six sharp </s> (spk-2 -140)\nthe fairy leaves(first)\n"
    texts = load_texts(references, hypotheses, "a.trn")
    assert texts.ids == ["first", "spk-2", "spk-3"]
    assert am.text_report(*texts).words[:4] == (4, 1, 1, 1)
    assert load_texts(references, hypotheses, "a.txt", format="trn") == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.trn", "a { um / uh / @ } b (s-1)", "line 1 has an alternation, '{ um / uh / @ }'"),
        ("a.trn", "a (s-1)\na (uh) b (s-2)", r"line 2 has an optional word, '\(uh\)'"),
        ("a.trn", "a b", "line 1 does not end with an id"),
        ("a.txt", "Alien (1979)\nHeat (1995)", "pass --format trn"),
        ("a.srt", SRT.replace("00:00:02,000", "2 s"), "2 lines with two valid times, but 3"),
        ("a.srt", "only words", "0 lines with two valid times"),
        ("a.vtt", f"{WEBVTT}\nlost words", "text outside a cue: 'lost words'"),
        ("a.ass", "only words", r"no section \[Events]"),
        ("a.ass", SUBSTATION.replace("0:00:10.00", "x"), "cannot be parsed as subtitles"),
        (
            "a.vtt",
            "WEBVTT\n\n00:00.000 --> 00:01.000\n \na<00:00.500><c> b</c>\n\n"
            "00:01.000 --> 00:01.010\na b\n \n\n00:01.010 --> 00:02.000\na b\nc\n",
            "rolling captions",
        ),
    ],
)
def test_invalid_files_are_reported(load_texts, name, content, message):
    with pytest.raises(ValueError, match=message):
        load_texts(content, content, name)


@pytest.mark.parametrize(
    ("name", "reference_ids", "hypothesis_ids"),
    [
        ("text", ["north", "east"], ["north", "east"]),
        ("a.txt", ["north", "east"], ["east", "north"]),
        ("a.txt", ["utt-c", "utt-a", "utt-b"], ["utt-c", "utt-a", "utt-b"]),
        ("a.txt", list("abcdef"), list("abcdef")),
    ],
)
def test_ids_that_are_words_are_not_scored(load_texts, name, reference_ids, hypothesis_ids):
    references = "".join(f"{key} yes\n" for key in reference_ids)
    hypotheses = "".join(f"{key} no\n" for key in hypothesis_ids)
    with pytest.raises(ValueError, match="pass --format kaldi"):
        load_texts(references, hypotheses, name)


def test_sentences_with_correct_first_words_are_plain_lines(load_texts):
    content = "a cat\nthe dog\nthen rain\n"
    assert load_texts(content, content, "a.txt").preds == content.splitlines()


@pytest.mark.parametrize(("suffix", "header"), [("srt", "1"), ("vtt", "WEBVTT\n")])
def test_subtitles_keep_angle_brackets_that_are_not_markup(tmp_path, suffix, header):
    path = tmp_path / f"talk.mp4.{suffix}"
    cue = "<I>if</I> a < b<br>and c > d <unk> <b-side>"
    path.write_text(f"{header}\n00:00:01.000 --> 00:00:02.000\n{cue}\n")
    expected = ["if a < b and c > d <unk> <b-side>"]
    assert load_transcripts(path, path) == (expected, expected, ["talk"])
