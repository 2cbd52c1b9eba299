"""Parsers that turn the lines of one transcript file into records."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from arraymetrics.io._lines import enumerate_nonblank_lines, format_truncated_list, make_line_error

# An entire tab-separated cell in double quotes. Group 1 is its content, where quotes are doubled.
_QUOTED_CELL_PATTERN = re.compile(r'(?<![^\t\n])"([^"]*(?:""[^"]*)*)"(?![^\t\n])')
_SCORE_PATTERN = re.compile(r"0(\.\d+)?|1(\.0+)?|\d(\.\d+)?e-\d+|nan")
# The words, then the id in parentheses. Sphinx adds sentence markers, and a score after the id.
_TRN_LINE_PATTERN = re.compile(r"(?:<s>\s)?(.*?)(?:</s>\s*)?\(([^()\s]+)(?: -?\d+)?\)")
_TRN_MARKUP_PATTERNS = {
    "an alternation": re.compile(r"\{[^{}/]*/[^{}]*\}"),
    "an optional word": re.compile(r"(?<!\S)\([^()\s]+\)(?!\S)"),
}
# The lowercase column names by which a header row declares itself.
_ID_NAME_PATTERN = re.compile(
    r"id|key|utt(erance)?(.?id)?|(file|image|audio)?.?(name|path)|file|image|audio"
)
TEXT_NAME_PATTERN = re.compile(
    r"texts?|sentence|transcript(ion)?|label|ref(erence)?|hyp(othesis)?|pred(iction)?|target|gt"
    r"|ground.?truth"
)


class TranscriptSource(NamedTuple):
    """A transcript file and the command's options for it, each None unless it was given."""

    path: Path
    format: str | None = None
    id_key: str | None = None
    text_key: str | None = None
    header: bool | None = None
    quoted: bool | None = None


class Record(NamedTuple):
    """One text, with its id if the file has ids, and its fields if the file names them."""

    line_number: int
    id: str | None
    text: str
    fields: Mapping[str, Any] = {}


def parse_lines(source: TranscriptSource, lines: list[str]) -> list[Record]:
    """Parse a file with one text in each line."""
    rows = _split_cells(source, lines, "\t")[bool(source.header) :]
    return [Record(line_number, None, "\t".join(cells)) for line_number, cells in rows]


def parse_kaldi(source: TranscriptSource, lines: list[str]) -> Iterator[Record]:
    """Parse lines that have an id and words, separated by whitespace."""
    if source.quoted:  # the quotes may enclose the words alone
        lines = [re.sub(r'^([^"\s]+) +', "\\1\t", line) for line in lines]
    rows = [
        (line_number, [words[0], " ".join(words[1:])])
        for line_number, cells in _split_cells(source, lines, "\t")
        if (words := " ".join(cells).split())
    ]
    return _select_columns(source, rows)


def parse_trn(source: TranscriptSource, lines: list[str]) -> Iterator[Record]:
    """Parse sclite's lines, which have words and then an id in parentheses."""
    for line_number, line in enumerate_nonblank_lines(lines):
        if line.startswith(";;"):
            continue
        if not (match := _TRN_LINE_PATTERN.fullmatch(line.strip())):
            reason = "does not end with an id in parentheses, which trn requires"
            raise make_line_error(source.path, line_number, reason)
        for name, pattern in _TRN_MARKUP_PATTERNS.items():
            if markup := pattern.search(match[1]):
                reason = (
                    f"has {name}, {markup[0][:80]!r}, which is not supported. Replace it with "
                    "plain words, or score the files with sclite"
                )
                raise make_line_error(source.path, line_number, reason)
        yield Record(line_number, match[2], " ".join(match[1].split()))


def _parse_table(source: TranscriptSource, lines: list[str], delimiter: str) -> Iterator[Record]:
    """Parse rows of cells that `delimiter` separates."""
    rows = [row for row in _split_cells(source, lines, delimiter) if "".join(row[1]).strip()]
    has_columns = any(len(cells) > 1 for _, cells in rows)
    for line_number, cells in rows:
        # A single word is an id with an empty text, whose delimiter an editor has trimmed.
        if len(cells) == 1 and (len(cells[0].split()) > 1 if has_columns else not source.header):
            name = "tab" if delimiter == "\t" else "comma"
            raise make_line_error(source.path, line_number, f"has no {name} after an id")
    return _select_columns(source, rows)


parse_tsv = partial(_parse_table, delimiter="\t")
parse_csv = partial(_parse_table, delimiter=",")


def parse_jsonl(source: TranscriptSource, lines: list[str]) -> Iterator[Record]:
    """Parse JSON Lines. An id is a string or an integer."""
    id_key, text_key = source.id_key or "id", source.text_key or "text"
    for line_number, line in enumerate_nonblank_lines(lines):
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            reason = "is not one complete JSON object, which JSON Lines requires of each line"
            raise make_line_error(source.path, line_number, reason)
        if text_key not in fields:
            reason = (
                f"has no key {text_key!r}, only {format_truncated_list(fields)}. Specify the key "
                "with --reference-key or --hypothesis-key"
            )
            raise make_line_error(source.path, line_number, reason)
        for key, valid_types in ((id_key, (str, int)), (text_key, (str,))):
            if type(fields.get(key, "")) not in valid_types:  # `isinstance` would accept a bool
                reason = f"has {json.dumps(fields[key])[:40]} for {key!r}, which must be a string"
                raise make_line_error(source.path, line_number, reason)
        text_id = str(fields[id_key]) if id_key in fields else None
        yield Record(line_number, text_id, fields[text_key], fields)


def _split_cells(
    source: TranscriptSource, lines: list[str], delimiter: str
) -> list[tuple[int, list[str]]]:
    """Return the first line number and the cells of each row, without spreadsheet quoting."""
    content, is_csv, is_quoted = "\n".join(lines), delimiter == ",", source.quoted
    if is_quoted is None:
        is_quoted = is_csv or _has_spreadsheet_quoting(source.path, content)
    if not is_quoted:
        return [(line_number, line.split(delimiter)) for line_number, line in enumerate(lines, 1)]
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    terminated_lines = (f"{line}\n" for line in lines)
    reader = csv.reader(terminated_lines, delimiter=delimiter, skipinitialspace=is_csv, strict=True)
    rows, line_number = [], 1
    try:
        for cells in reader:
            rows.append((line_number, cells))
            line_number = reader.line_num + 1
    except csv.Error:
        reason = "has a quote that opens a cell but none that ends it. Fix it, or pass --no-quoted"
        raise make_line_error(source.path, line_number, reason) from None
    return rows


def _has_spreadsheet_quoting(path: Path, content: str) -> bool:
    """Return whether the quotes in `content` delimit cells. Raise `ValueError` if ambiguous."""
    unquoted_content = _QUOTED_CELL_PATTERN.sub("", content) if '"' in content else content
    if unquoted_content == content or '"' in unquoted_content:  # spreadsheets leave no bare quote
        return False
    cells = list(_QUOTED_CELL_PATTERN.finditer(content))
    if any('""' in cell[1] for cell in cells) or set(unquoted_content) - {"\n"} == {"\t"}:
        return True
    reason = (
        "has quotes around an entire text. Pass --quoted if a spreadsheet added them, or "
        "--no-quoted if they are part of the text"
    )
    raise make_line_error(path, content.count("\n", 0, cells[0].start()) + 1, reason)


def _select_columns(
    source: TranscriptSource, rows: list[tuple[int, list[str]]]
) -> Iterator[Record]:
    """Yield the columns that the header names, or else the first two as the id and the text."""
    names = [cell.strip().casefold() for cell in rows[0][1]] if rows else []
    id_key, text_key = (source.id_key or "id").casefold(), (source.text_key or "text").casefold()
    is_declared = text_key in names and (id_key in names or source.text_key is not None)
    if len(names) > 1 and _ID_NAME_PATTERN.fullmatch(names[0]):
        is_declared |= text_key in names or bool(TEXT_NAME_PATTERN.fullmatch(names[1]))
    has_header = is_declared if source.header is None else source.header
    id_column, text_column, column_count = 0, 1, 2
    if has_header and text_key in names:
        text_column, column_count = names.index(text_key), len(names)
        if id_key in names:
            id_column = names.index(id_key)
        elif not _ID_NAME_PATTERN.fullmatch(names[0]):
            id_column = -1
    elif all(len(cells) > 2 and _SCORE_PATTERN.fullmatch(cells[2].strip()) for _, cells in rows):
        column_count = 3  # as PaddleOCR writes its predictions
    for line_number, cells in rows[has_header:]:
        if has_header and cells == rows[0][1]:  # concatenated files repeat their header
            continue
        if "".join(cells[column_count:]).strip():
            reason = (
                f"has {len(cells)} columns; expected {column_count}. Further columns require a "
                f"header row that names the columns {id_key!r} and {text_key!r}"
            )
            raise make_line_error(source.path, line_number, reason)
        padded_cells = cells + [""] * column_count
        fields = dict(zip(names, padded_cells, strict=False)) if has_header else {}
        text_id = padded_cells[id_column] if id_column >= 0 else None
        yield Record(line_number, text_id, padded_cells[text_column], fields)
