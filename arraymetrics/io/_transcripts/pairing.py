"""Reading of several transcript files, and pairing of their texts by id, by line or by name."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from arraymetrics.io._lines import decode_lines, make_line_error, open_file
from arraymetrics.io._transcripts.documents import get_sample_name, read_directories, read_document
from arraymetrics.io._transcripts.formats import FORMATS, identify_declared_format, select_formats
from arraymetrics.io._transcripts.parsers import TEXT_NAME_PATTERN, Record, TranscriptSource


class _File(NamedTuple):
    source: TranscriptSource
    format: str
    records: list[Record]

    def has_field(self, key: str) -> bool:
        return any(key in fields or key.casefold() in fields for *_, fields in self.records[:1])


def read_transcripts(
    sources: Sequence[TranscriptSource],
) -> tuple[list[str] | list[int], list[list[str]]]:
    """Read the references and one or more models' hypotheses, and pair their texts.

    Returns:
        The ids of the first source, which are 1-based line numbers if it has none, and each
        source's texts in that order.
    """
    paths, format_name = [source.path for source in sources], sources[0].format
    if directories := [path for path in paths if path.is_dir() or path.suffix.lower() == ".zip"]:
        for path in paths:
            if path not in directories and path.stat():  # a missing path raises `OSError`
                raise ValueError(
                    f"{directories[0]} has a file for each text, but {path} is a single file. "
                    "Pass only directories, or only files."
                )
        _check_no_line_options(sources)
        return read_directories(paths, format_name == "text")
    contents = []
    for path in paths:
        with open_file(path) as stream:
            contents.append((str(path), stream.read()))
    declared_names = filter(None, itertools.starmap(identify_declared_format, contents))
    has_documents = any(FORMATS[name].read for name in declared_names)
    if format_name == "text" or (has_documents and format_name in (None, "kaldi")):
        _check_no_line_options(sources)
        texts = [[read_document(*content, format_name == "text")] for content in contents]
        return [get_sample_name(paths[0].name)], texts
    lines = list(itertools.starmap(decode_lines, contents))
    del contents
    return _pair_records(sources, lines)


def _check_no_line_options(sources: Sequence[TranscriptSource]) -> None:
    """Raise `ValueError` if an option is given that describes the lines of a file."""
    source = sources[0]
    options = {
        f"format {source.format}": source.format not in (None, "text"),
        "id-key": source.id_key,
        "reference-key": source.text_key,
        "hypothesis-key": sources[1].text_key,
        "header": source.header,
        "quoted": source.quoted,
    }
    if option := next(filter(options.get, options), None):
        raise ValueError(
            f"--{option} does not apply to directories, pages or subtitles, where each file is "
            "one text."
        )


def _pair_records(
    sources: Sequence[TranscriptSource], contents: list[list[str]]
) -> tuple[list[str] | list[int], list[list[str]]]:
    """Implement `read_transcripts` for files with a text in each line, given their lines."""
    names = select_formats(sources, contents)
    files = []
    for source, name, lines in zip(sources, names, contents, strict=True):
        parse = FORMATS[name].parse
        assert parse is not None
        files.append(_File(source, name, list(parse(source, lines))))
    _check_options(files)
    _check_no_undeclared_header(files)
    has_ids = any(record.id is not None for file in files for record in file.records)
    ids, texts = _pair_by_id(files) if has_ids else _pair_by_line(files)
    if not ids:
        raise ValueError(f"{sources[0].path} has no texts.")
    if texts[0] == texts[1]:
        _check_hypothesis_key(*files[:2])
    return ids, texts


def _check_options(files: list[_File]) -> None:
    """Raise `ValueError` if an option applies to no file."""
    source = files[0].source
    for option in ("header", "quoted"):
        if getattr(source, option) and all(option not in FORMATS[f.format].options for f in files):
            raise ValueError(f"--{option} does not apply to the format {files[0].format}.")
    keys = [("id", source.id_key, files), ("reference", source.text_key, files[:1])]
    keys += [("hypothesis", file.source.text_key, [file]) for file in files[1:]]
    for role, key, candidates in keys:
        if key is not None and not any(file.has_field(key) for file in candidates):
            raise ValueError(
                f"{candidates[0].source.path} has no JSON key or header column {key!r}, which "
                f"--{role}-key names."
            )


def _check_no_undeclared_header(files: list[_File]) -> None:
    """Raise `ValueError` if a first row may be a header, which would be scored as a text."""
    first_texts = [record.text.strip().casefold() for file in files for record in file.records[:1]]
    are_names = all(map(TEXT_NAME_PATTERN.fullmatch, first_texts))
    for source, name, records in files:
        if source.header is not None or name == "trn" or not records or records[0].fields:
            continue
        # In a file with ids, only the rows of a title and a header have no numbered id.
        is_numbered = [bool(re.fullmatch(r"(?=.*\d)\S+", (r.id or "").strip())) for r in records]
        runs = [value for value, _ in itertools.groupby(is_numbered)]
        line_number, text_id, text, _ = records[0]
        if runs == [False, True] or (text_id is None and are_names):
            row = " ".join(filter(None, (text_id, text)))
            reason = (
                f"may be a header: {row[:80]!r}. Remove it, or pass --header to skip the first row "
                "of each file, or --no-header if it is a text"
            )
            raise make_line_error(source.path, line_number, reason)


def _check_hypothesis_key(references: _File, hypotheses: _File) -> None:
    """Raise `ValueError` if the hypotheses, which equal the references, are their own column."""
    source, fields = hypotheses.source, hypotheses.records[0].fields
    key = source.text_key or "text"
    is_same_key = key == (references.source.text_key or "text")
    is_same_column = is_same_key and source.path.samefile(references.source.path)
    has_predictions = not source.text_key and any(re.search("pred|hyp", name) for name in fields)
    if hypotheses.has_field(key) and (is_same_column or has_predictions):
        raise ValueError(
            f"The field {key!r} of {source.path} has the references. Name the field of the "
            f"hypotheses with --hypothesis-key; the fields are {', '.join(fields)[:200]}."
        )


def _pair_by_id(files: list[_File]) -> tuple[list[str], list[list[str]]]:
    """Return the first file's ids and each file's texts. Every file must have the same ids."""
    # In a NeMo manifest, the segments of one recording differ in their `offset`.
    has_offsets = any(
        file.has_field("offset") and len({record.id for record in file.records}) < len(file.records)
        for file in files
    )
    indexes = [_index_records(file, has_offsets) for file in files]
    for first, second in itertools.permutations(range(len(files)), 2):
        if missing_ids := [key for key in indexes[first] if key not in indexes[second]]:
            hint = "An empty text also requires a line with its id"
            if missing_ids[0].lstrip("0") in {key.lstrip("0") for key in indexes[second]}:
                hint = "Some ids differ only in leading zeros, which spreadsheets remove"
            raise ValueError(
                f"{files[second].source.path} lacks {len(missing_ids):,} of the ids of "
                f"{files[first].source.path}, such as {missing_ids[0][:80]!r}. {hint}. If the "
                "files have no ids, pass --format lines."
            )
    return list(indexes[0]), [[index[key].text for key in indexes[0]] for index in indexes]


def _index_records(file: _File, has_offsets: bool) -> dict[str, Record]:
    """Map the ids, which must be unique and not blank, to their records."""
    index: dict[str, Record] = {}
    for record in file.records:
        # An id is often a file name, whose accents macOS decomposes.
        key = unicodedata.normalize("NFC", (record.id or "").strip())
        if not key:
            reason = "has no id, as other lines have. --id-key names a JSON key or a column"
            raise make_line_error(file.source.path, record.line_number, reason)
        if has_offsets:
            key += f"@{record.fields.get('offset', 0)}".removesuffix(".0")
        if key in index:
            reason = f"repeats the id {key[:80]!r} of line {index[key].line_number:,}"
            raise make_line_error(file.source.path, record.line_number, reason)
        index[key] = record
    return index


def _pair_by_line(files: list[_File]) -> tuple[list[int], list[list[str]]]:
    """Return the first file's line numbers and each file's texts.

    A trailing blank line may be an empty text, or may have been added by an editor. So the line
    counts of two files may differ only if both have their last text on the same line.
    """
    counts = [len(file.records) for file in files]
    ends = [
        max((end for end, r in enumerate(file.records, 1) if r.text.strip() or r.fields), default=0)
        for file in files
    ]
    source = files[0].source
    for file, count, end in zip(files[1:], counts[1:], ends[1:], strict=True):
        if count != counts[0] and end != ends[0]:
            raise ValueError(
                f"{source.path} has {counts[0]:,} lines, but {file.source.path} has {count:,}. "
                "Each text requires a line, even if it is empty, and an empty last line must end "
                "with a line break. If each file is one page, pass --format text."
            )
        _check_same_order(files[0], file)
    if min(counts) > max(ends) and source.format is None:
        raise ValueError(
            f"The lines after text {max(ends):,} are empty in every file. Remove them, or pass "
            "--format lines to count them as empty texts."
        )
    line_numbers = [record.line_number for record in files[0].records[: min(counts)]]
    return line_numbers, [[record.text for record in f.records[: min(counts)]] for f in files]


def _check_same_order(*files: _File) -> None:
    """Raise `ValueError` if two files have a field with the same values in a different order."""
    columns = [
        {
            key: [str(record.fields.get(key)) for record in file.records]
            for first_record in file.records[:1]
            for key, value in first_record.fields.items()
            if value is not first_record.text
        }
        for file in files
    ]
    for (key, values), other_values in itertools.product(columns[0].items(), columns[1].values()):
        if values not in columns[1].values() and sorted(values) == sorted(other_values):
            raise ValueError(
                f"{files[0].source.path} and {files[1].source.path} have no ids, and their values "
                f"of {key!r} are in different orders. Name the field of the ids with --id-key."
            )
