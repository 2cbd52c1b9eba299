"""Readers for subtitles, which return the text of all cues in time order and without markup."""

import html
import itertools
import re
import warnings
from typing import Any

from arraymetrics._core.lazy_imports import require_extra
from arraymetrics.io._lines import decode_text

with require_extra("files", "Subtitles need {}"):
    import pysubs2

_INLINE_TIME_PATTERN = re.compile(r"<[\d:]+\.\d+>")
_RUBY_TEXT_PATTERN = re.compile(r"<rt\b[^<]*(</rt>)?")  # a pronunciation above the text
_LINE_BREAK_PATTERN = re.compile(r"(?i)<br */?>")
_TAG_PATTERN = r"(?i:/?(?:[bisu] *>|(?:[biucv]|font|lang|ruby|rt|span)(?![^\s.>])))"
# pysubs2 would read these as SubStation's markup, of which SRT files use only the form {\tag}, or
# would drop them as HTML, as in "a < b > c" and "<unk>".
_LITERAL_PATTERN = re.compile(rf"\{{(?!\\)|\\(?=[hnN])|<(?!{_TAG_PATTERN})")


def read_srt(path: str, content: bytes) -> str:
    """Return the text of a SubRip file."""
    text = decode_text(path, content)
    # pysubs2 recognizes a cue's number only after an empty line.
    return _read_cues(path, re.sub(r"\n(?= *\d+ *\n.*-->)", "\n\n", text), "srt")


def read_webvtt(path: str, content: bytes) -> str:
    """Return the text of a WebVTT file."""
    # pysubs2 parses WebVTT as SRT, so it would take comments, styles and cue ids for text.
    cues = []
    for block in re.split(r"\n{2,}|\n[ \t]+\n(?=(?:.*\n)?.*-->)", decode_text(path, content)):
        if match := re.search(r"(?m)^.*-->", block):
            cues.append(f"{block[match.start() :]}\n\n0\n")
        elif not re.match(r"\s*(WEBVTT|NOTE|STYLE|REGION|$)", block):
            raise ValueError(f"{path} has text outside a cue: {block.strip()[:80]!r}.")
    return _read_cues(path, _RUBY_TEXT_PATTERN.sub("", "".join(cues)), "vtt")


def read_substation(path: str, content: bytes) -> str:
    """Return the text of a SubStation Alpha file, without its comments and drawings."""
    text = decode_text(path, content)
    events = _parse_events(path, text, "ssa" if "[v4 styles]" in text.lower() else "ass")
    if not events and "[events]" not in text.lower():
        raise ValueError(f"{path} has no section [Events], which SubStation Alpha requires.")
    return " ".join(event.plaintext for event in events if event.is_text)


def _read_cues(path: str, text: str, format_name: str) -> str:
    """Return the text of SRT or WebVTT cues."""
    untimed_text, inline_time_count = _INLINE_TIME_PATTERN.subn(
        "", _LINE_BREAK_PATTERN.sub(" ", text)
    )
    escaped_text = _LITERAL_PATTERN.sub(lambda match: f"&#{ord(match[0])};", untimed_text)
    events = _parse_events(path, escaped_text, format_name)
    if len(events) != text.count("-->") or (text.strip() and not events):
        raise ValueError(
            f"{path} has {len(events):,} lines with two valid times, but {text.count('-->'):,} "
            "arrows. Each cue must start with a line such as 00:00:01.000 --> 00:00:02.500."
        )
    texts = [html.unescape(event.plaintext).strip() for event in events]
    if inline_time_count or "<u>" in text:
        _check_no_repetition(path, list(filter(None, texts)))
    return " ".join(texts)


def _parse_events(path: str, text: str, format_name: str) -> list[Any]:
    """Parse `text` with pysubs2, and sort its events by their start."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Possible missed subtitle")  # a time in a cue's text
            events = pysubs2.SSAFile.from_string(text, format_name).events
    except (pysubs2.Pysubs2Error, ValueError) as error:
        raise ValueError(f"{path} cannot be parsed as subtitles: {error}.") from None
    return sorted(events, key=lambda event: event.start)


def _check_no_repetition(path: str, texts: list[str]) -> None:
    """Raise `ValueError` if many cues start with the end of the previous one."""
    repeat_count = sum(
        previous == text or previous.split("\n")[-1].strip() == text.split("\n")[0].strip()
        for previous, text in itertools.pairwise(texts)
    )
    if repeat_count and 2 * repeat_count >= len(texts):
        raise ValueError(
            f"{path} repeats its text from cue to cue, as rolling captions and highlighted words "
            "do, so each word would count several times. Export it with each word in one cue."
        )
