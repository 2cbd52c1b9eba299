"""The table of transcript formats, and the rule that selects the format of a file."""

import os
import pkgutil
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

from arraymetrics.io._lines import decode_text
from arraymetrics.io._transcripts import parsers
from arraymetrics.io._transcripts.parsers import Record, TranscriptSource

# The values of `--format`. With "text", each file is one text.
FormatName: TypeAlias = Literal["jsonl", "tsv", "csv", "kaldi", "trn", "lines", "text"]
Reader: TypeAlias = Callable[[str, bytes], str]  # from a file's path and content to its text


class Format(NamedTuple):
    """A file format, with the evidence that identifies it.

    A format with a text in each line has `parse`, and one whose file is one text has `read`. Any
    other is refused.
    """

    suffixes: tuple[str, ...] = ()
    start: str | None = None  # a pattern for the start of a file that declares the format
    line: str | None = None  # a pattern that proves the format if every line matches it
    parse: Callable[[TranscriptSource, list[str]], Iterable[Record]] | None = None
    options: tuple[str, ...] = ()  # which of `header` and `quoted` apply
    read: str | None = None  # "module:function" of a `Reader`, which needs an extra to import

    def is_proved_by(self, lines: list[str]) -> bool:
        """Return whether the nonblank `lines` of a file declare or prove this format."""
        if self.start and re.match(self.start, "\n".join(lines[:_START_LINE_COUNT]), re.DOTALL):
            return True
        data_lines = [line for line in lines if not line.startswith(";;")] if self.line else []
        return bool(data_lines) and all(re.fullmatch(self.line or "", line) for line in data_lines)


_TIMES = r"[\d.]+\s+[\d.]+"
_NOT_DIGIT_STRING = r"(?!\S+\s[\d\s]*$)"  # excludes an id followed by spoken digits
_CELL_OPTIONS = ("header", "quoted")
# The first entry whose evidence matches a file is its format.
FORMATS = {
    "XML or HTML": Format(
        (".xml", ".alto", ".page", ".hocr", ".html", ".htm", ".xhtml"),
        r"(?i:<\?xml|<!doctype|<html)|(<.*)?<(\w+:)?(alto|PcGts)\b|<.*\bocrx?_(page|line|word)\b",
        read="markup:read_markup",
    ),
    "WebVTT": Format((".vtt",), r"WEBVTT\b", read="subtitles:read_webvtt"),
    "SRT": Format((".srt",), r"\d+\s+[\d:,.]+ --> ", read="subtitles:read_srt"),
    "SubStation Alpha": Format(
        (".ass", ".ssa"), r"\[Script Info]", read="subtitles:read_substation"
    ),
    "TTML": Format((".ttml",)),
    "ELAN": Format((".eaf",)),
    "timestamped text": Format((".lrc", ".sbv"), line=r"\[\d+:\d\d[^]]*].*"),
    "TextGrid": Format((".textgrid",), r'File type = "ooTextFile'),
    "CHAT": Format((".cha",), r"@(UTF8|Begin)\b"),
    "HTK MLF": Format((".mlf",), r"#!MLF!#"),
    "RTF": Format((".rtf",), r"\{\\rtf"),
    "RTTM": Format((".rttm",), line=r"(SPEAKER|SPKR-INFO|LEXEME)\s+\S+\s+\d.*"),
    "CTM": Format((".ctm",), line=rf"{_NOT_DIGIT_STRING}\S+\s+\w\s+{_TIMES}\s+\S+(\s+[\d.]+)?"),
    "STM": Format((".stm",), line=rf"{_NOT_DIGIT_STRING}(\S+\s+){{3}}{_TIMES}(\s.*)?"),
    "trn": Format(
        (".trn",), line=r"(.*\s)?\((?=[^()\s]*[\d_-])[^()\s]+( -?\d+)?\)", parse=parsers.parse_trn
    ),
    "Sphinx": Format(line=r"<s>\s.*</s>"),
    "Tesseract box": Format((".box",)),
    "PaddleOCR detection": Format(line=r"[^\t]+\t\[(\{.*\})?]"),
    "jsonl": Format((".jsonl", ".ndjson"), r'\{ *"[^\n]*\} *(\n|$)', parse=parsers.parse_jsonl),
    "JSON": Format((), r'\{\s*"|\[\s*(\{\s*)?"'),
    "tsv": Format((".tsv",), None, r"[^\t]+\t.*", parsers.parse_tsv, _CELL_OPTIONS),
    "csv": Format((".csv",), parse=parsers.parse_csv, options=_CELL_OPTIONS),
    "kaldi": Format(parse=parsers.parse_kaldi, options=_CELL_OPTIONS),
    "lines": Format(parse=parsers.parse_lines, options=_CELL_OPTIONS),
}
READABLE_FORMATS = get_args(FormatName)
MEDIA_SUFFIX_PATTERN = re.compile(
    r"\.(?i:png|jpe?g|tiff?|bmp|webp|wav|flac|mp3|ogg|opus|m4a|mp4|mkv|webm)\b"
)

_START_LINE_COUNT = 50  # in which markup declares its vocabulary
_START_BYTE_COUNT = 4096
_MIN_PROVING_LINES = 3  # in a file that is one text; fewer may match a pattern by chance
_FORMAT_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}
_START_PATTERN = re.compile(
    "|".join(
        f"(?P<_{index}>{entry.start})"
        for index, entry in enumerate(FORMATS.values())
        if entry.start
    ),
    re.DOTALL,
)
_SEPARATOR_PATTERN = re.compile(r"[\s,;|]")
_FORMAT_BY_SEPARATOR = {" ": "kaldi", "\t": "tsv", ",": "csv"}
_ID_PATTERN = re.compile(r"[\d_]|\w\.\w")
_MAX_TITLE_LINES = 3  # including those of a footer
_MIN_DISTINCT_WORD_IDS = 20  # so many sentences rarely start with distinct words
_MIN_SORTED_WORD_IDS = 6  # or with words in alphabetical order
_MIN_PREFIXED_WORD_IDS = 3  # or with words that share a prefix
_MIN_ID_PREFIX_LENGTH = 3


def identify_declared_format(path: str, content: bytes) -> str | None:
    """Return the format that a file's suffix or its start declares, if any."""
    if name := _FORMAT_BY_SUFFIX.get(os.path.splitext(path)[1].lower()):
        return name
    match = _START_PATTERN.match(content[:_START_BYTE_COUNT].decode("utf-8-sig", "ignore").lstrip())
    return list(FORMATS)[int(match.lastgroup[1:])] if match and match.lastgroup else None


def select_reader(path: str, content: bytes, is_text_declared: bool) -> Reader:
    """Return the reader of a file that is one text.

    Args:
        path: The file's path.
        content: The file's content.
        is_text_declared: Whether to read the file as plain text unless its suffix has a reader.
    """
    name = identify_declared_format(path, b"" if is_text_declared else content)
    if name and (function_name := FORMATS[name].read):
        reader: Reader = pkgutil.resolve_name(f"{__package__}.{function_name}")
        return reader
    if is_text_declared:
        return decode_text
    if not name and content.count(b"\n") >= _MIN_PROVING_LINES - 1:
        lines = _select_nonblank_lines(decode_text(path, content).split("\n"))
        if len(lines) >= _MIN_PROVING_LINES:
            name = next((key for key, entry in FORMATS.items() if entry.is_proved_by(lines)), None)
    if name:
        raise ValueError(
            f"{path} is in the format {name}, but each file must be one text here: plain text, "
            "ALTO, PAGE, hOCR or subtitles. Convert it, or pass --format text if it is plain text."
        )
    return decode_text


def _select_nonblank_lines(lines: list[str]) -> list[str]:
    return [text for line in lines if (text := line.strip(" ")).strip()]


def select_formats(sources: Sequence[TranscriptSource], files: list[list[str]]) -> list[str]:
    """Return the format of each file, given its lines.

    A file without evidence has the format of the first file that has some. If none has, the files
    are plain lines, provided that no layout with ids fits them too.
    """
    files = list(map(_select_nonblank_lines, files))
    names = list(map(_identify_format, sources, files))
    default_name = next(filter(None, names), None)
    if default_name is None:
        _check_no_ids(sources, files)
    return [name or default_name or "lines" for name in names]


def _identify_format(source: TranscriptSource, lines: list[str]) -> str | None:
    """Return the format given by the option, the suffix or the nonblank `lines`, if any."""
    if source.format not in (None, "kaldi"):  # any file would parse as `kaldi`
        return source.format
    suffix = "" if source.format else source.path.suffix.lower()
    names = [name for name, entry in FORMATS.items() if suffix in entry.suffixes]
    if not names:
        names = [name for name, entry in FORMATS.items() if entry.is_proved_by(lines)]
        if names[:1] == ["trn"]:  # plain texts may end in parentheses too
            raise ValueError(
                f"Each line of {source.path} may end with an id in parentheses. If so, pass "
                "--format trn; if each line is only a text, pass --format lines."
            )
    if names and not FORMATS[names[0]].parse:
        hint = (
            ", or pass --format lines if each line is only a text" if FORMATS[names[0]].line else ""
        )
        raise ValueError(
            f"{source.path} is in the format {names[0]}, which is not supported. Convert it to one "
            f"of {', '.join(READABLE_FORMATS)}{hint}."
        )
    has_columns = all(line.count("\t") > 1 for line in lines)
    if source.format and names and (names[0] == "jsonl" or has_columns):
        raise ValueError(f"{source.path} has fields other than words. Pass --format {names[0]}.")
    return source.format or next(iter(names), None)


def _check_no_ids(sources: Sequence[TranscriptSource], files: list[list[str]]) -> None:
    """Raise `ValueError` if every line, apart from a title or a footer, may have an id."""
    first_fields = [[_SEPARATOR_PATTERN.split(line, 1)[0] for line in lines] for lines in files]
    is_shared = all(set(fields) == set(first_fields[0]) for fields in first_fields)
    for source, lines, fields in zip(sources, files, first_fields, strict=True):
        min_count = max(len(lines) - min(len(lines) // 3, _MAX_TITLE_LINES), 1)
        rows = list(zip(fields, lines, strict=True))
        id_rows = [row for row in rows if _ID_PATTERN.search(row[0])]
        is_distinct = len(set(fields)) >= min_count
        if len(id_rows) >= min_count:
            rows, may_be_ids = id_rows, (is_distinct or is_shared) and not _are_codes(id_rows)
        else:
            has_evidence = min_count >= _MIN_DISTINCT_WORD_IDS or _are_word_ids(
                source, first_fields
            )
            may_be_ids = is_distinct and is_shared and has_evidence
        if may_be_ids and (match := _SEPARATOR_PATTERN.search("".join(row[1] for row in rows))):
            name = _FORMAT_BY_SEPARATOR.get(match[0], "tsv after replacing the separators")
            raise ValueError(
                f"Each line of {source.path} may start with an id, such as {rows[0][0][:80]!r}. If "
                f"so, pass --format {name}; if each line is only a text, pass --format lines."
            )
        if sum(map(_has_file_name_and_text, lines)) >= min_count:
            raise ValueError(
                f"Each line of {source.path} has a file name, which may be an id. If so, write the "
                "id, a tab and the text; if each line is only a text, pass --format lines."
            )


def _are_word_ids(source: TranscriptSource, first_fields: list[list[str]]) -> bool:
    """Return whether the first words of a few lines, which every file has, look like Kaldi ids."""
    fields = first_fields[0]
    prefixes = {field[:_MIN_ID_PREFIX_LENGTH] for field in fields}
    return len(set(fields)) == len(fields) and (
        source.path.name == "text"  # as Kaldi names the file
        or any(other != fields and len(other) == len(fields) for other in first_fields)
        or (len(fields) >= _MIN_SORTED_WORD_IDS and fields == sorted(fields))
        or (len(fields) >= _MIN_PREFIXED_WORD_IDS and len(prefixes) == 1)
    )


def _are_codes(rows: list[tuple[str, str]]) -> bool:
    """Return whether the pairs of first field and line are short codes, such as license plates.

    They are not if the first field is a counter, or if the rest of the line is a repeating label.
    """
    if not all(re.fullmatch(r"[A-Z\d -]{1,10}", line) for _, line in rows):
        return False
    is_counter = len({re.sub(r"\d", "", field) for field, _ in rows}) == 1
    suffixes = [line[len(field) :] for field, line in set(rows) if line != field]
    has_labels = bool(suffixes) and 3 * len(set(suffixes)) <= 2 * len(suffixes)
    return not is_counter and not has_labels


def _has_file_name_and_text(line: str) -> bool:
    """Return whether `line` has several fields, one of which names an image or a recording."""
    return bool(MEDIA_SUFFIX_PATTERN.search(line) and _SEPARATOR_PATTERN.search(line))
