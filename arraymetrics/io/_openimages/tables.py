"""Reading of named columns from a CSV file, which may be compressed with gzip."""

import collections
import contextlib
import csv
import functools
import gzip
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from arraymetrics.io._lines import (
    MAX_FILE_BYTES,
    decode_chunks,
    format_truncated_list,
    make_line_error,
    open_file,
    parse_numbers,
)
from arraymetrics.io._processes import can_fork, map_in_processes

_SECONDS_PER_CHARACTER = 2e-8  # to parse, on one core


class TextColumn(NamedTuple):
    """A column of strings, as indices into its distinct values."""

    codes: np.ndarray  # [rows]
    values: list[str]

    def map_values(self, index_by_value: Mapping[str, int]) -> np.ndarray:
        """Map each row's value to an integer `[rows]`, which is -1 if the value has none."""
        indices = [index_by_value.get(value, -1) for value in self.values]
        return np.array(indices, np.int64)[self.codes]


class CsvTable(NamedTuple):
    """The requested columns of a file, without its header and its blank lines."""

    path: Path
    texts: dict[str, TextColumn]
    numbers: np.ndarray  # [rows, columns]

    def check_rows(self, is_invalid: np.ndarray, describe_row: Callable[[int], str]) -> None:
        """Raise for the first row that `is_invalid [rows]`. The text completes "PATH, line N"."""
        if is_invalid.any():
            row = int(is_invalid.argmax())
            line_number, _ = next(itertools.islice(iter_records(self.path), row + 1, None))
            raise make_line_error(self.path, line_number, describe_row(row))

    def decode_column(self, name: str, indices: Mapping[str, int], expected: str) -> np.ndarray:
        """Map the text column `name` to integers `[rows]`, or raise for a value that has none."""
        column = self.texts[name]
        result = column.map_values(indices)
        self.check_rows(
            result < 0,
            lambda row: (
                f"has {column.values[column.codes[row]][:40]!r} in `{name}`; expected {expected}"
            ),
        )
        return result


class _Layout(NamedTuple):
    """Where the requested columns are in a file."""

    path: Path
    header_line: int
    field_count: int
    text_indices: list[int]
    number_indices: list[int]


class _Rows(NamedTuple):
    """The requested columns of a chunk of lines."""

    texts: list[TextColumn]
    numbers: np.ndarray  # [rows, columns]


def read_table(path: Path, text_names: Sequence[str], number_names: Sequence[str]) -> CsvTable:
    """Read columns of text and of finite numbers. Their names may be in any case."""
    header_line, header = next(iter_records(path), (0, []))
    indices, text_count = _find_columns(path, header, [*text_names, *number_names]), len(text_names)
    layout = _Layout(path, header_line, len(header), indices[:text_count], indices[text_count:])
    chunks = list(_iter_chunks(path))
    # Other workers than forked ones would need an extra.
    seconds = sum(len(text) for _, text in chunks) * _SECONDS_PER_CHARACTER if can_fork() else 0
    with map_in_processes(functools.partial(_parse_chunk, layout), chunks, seconds) as results:
        parts = list(results)
    chunks.clear()
    columns = zip(*(part.texts for part in parts), strict=True)
    texts = dict(zip(text_names, map(_concat_texts, columns), strict=True))
    return CsvTable(path, texts, np.concat([part.numbers for part in parts]))


def _make_coder() -> dict[str, int]:
    """Create a dict that gives each new text the next code, without running any Python code."""
    return collections.defaultdict(itertools.count().__next__)


def _concat_texts(parts: Iterable[TextColumn]) -> TextColumn:
    """Concatenate the parts of a column, and strip the whitespace around its values."""
    coder = _make_coder()
    codes = [
        np.fromiter(map(coder.__getitem__, map(str.strip, part.values)), np.int32)[part.codes]
        for part in parts
    ]
    return TextColumn(np.concat(codes), list(coder))


def iter_records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the fields of each line that has any text."""
    for first_line, text in _iter_chunks(path):
        yield from _split_records(path, first_line, text.split("\n"))


def _split_records(
    path: Path, first_line: int, lines: list[str]
) -> Iterator[tuple[int, list[str]]]:
    for line_number, line in enumerate(lines, first_line):
        try:
            fields = [field.strip() for field in next(csv.reader([line]))]
        except csv.Error as error:
            raise make_line_error(path, line_number, f"is not CSV: {error}") from None
        if any(fields):
            yield line_number, fields


def _iter_chunks(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each chunk of whole lines."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file; expected a CSV file.")
    character_count = 0
    try:
        with contextlib.ExitStack() as stack:
            stream: IO[bytes] | Any = stack.enter_context(open_file(path))
            if path.suffix.lower() == ".gz":
                stream = gzip.open(stream)  # noqa: SIM115  # `decode_chunks` closes it
            for first_line, text in decode_chunks(path, stream):
                character_count += len(text)
                if character_count > MAX_FILE_BYTES:
                    raise ValueError(
                        f"{path} is too large once decompressed; the limit is "
                        f"{MAX_FILE_BYTES // 2**30} GiB."
                    )
                yield first_line, text
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is a truncated or corrupt gzip file: {error}.") from None


def _find_columns(path: Path, header: list[str], names: list[str]) -> list[int]:
    """Return the index in `header` of each of `names`."""
    keys = [name.lower() for name in header]
    if "predictionstring" in keys:
        raise ValueError(
            f"{path} is a Kaggle submission, with the column `PredictionString`. Write one row for "
            f"each box instead, with the columns {', '.join(names)}."
        )
    for name in names:
        if (count := keys.count(name.lower())) != 1:
            raise ValueError(
                f"{path} has {count or 'no'} columns named `{name}`. Expected a comma-separated "
                f"header with {', '.join(names)}, got "
                f"{format_truncated_list(name[:80] for name in header) or 'an empty file'}."
            )
    return [keys.index(name.lower()) for name in names]


def _parse_chunk(layout: _Layout, chunk: tuple[int, str]) -> _Rows:
    """Parse the rows of a chunk from `_iter_chunks`, or raise for the first invalid one."""
    first_line, text = chunk
    skipped_count = max(layout.header_line + 1 - first_line, 0)
    first_line, lines = first_line + skipped_count, text.split("\n")[skipped_count:]
    rows = _parse_lines(layout, list(filter(None, lines)))
    rows = rows or _parse_lines(layout, _check_lines(layout, first_line, lines))
    if rows is None:
        raise make_line_error(layout.path, first_line, "starts rows that cannot be parsed as CSV")
    return rows


def _parse_lines(layout: _Layout, lines: list[str]) -> _Rows | None:
    """Parse `lines` with NumPy's parser, or return None unless each is a valid row."""
    coders = {index: _make_coder() for index in layout.text_indices}
    converters: Any = {index: coder.__getitem__ for index, coder in coders.items()}
    formats = dict.fromkeys(coders, "i4") | dict.fromkeys(layout.number_indices, "f8")
    # The other columns are parsed too, so that a row with too many fields is an error.
    dtype = [(str(index), formats.get(index, "U1")) for index in range(layout.field_count)]
    rows = np.empty(0, dtype)
    if lines:
        with contextlib.suppress(ValueError):
            rows = np.loadtxt(
                lines,
                dtype,
                comments=None,
                delimiter=",",
                converters=converters,
                ndmin=1,
                quotechar='"',
            )
    numbers = np.empty((len(rows), len(layout.number_indices)))
    for column, index in enumerate(layout.number_indices):
        numbers[:, column] = rows[str(index)]
    if len(rows) != len(lines) or not np.isfinite(numbers).all():
        return None
    texts = [TextColumn(rows[str(index)].copy(), list(coder)) for index, coder in coders.items()]
    return _Rows(texts, numbers)


def _check_lines(layout: _Layout, first_line: int, lines: list[str]) -> list[str]:
    """Raise for the first invalid line, or else return the lines that have any text."""
    path, nonblank_lines = layout.path, []
    for line_number, fields in _split_records(path, first_line, lines):
        if len(fields) != layout.field_count:
            reason = f"has {len(fields):,} fields, but the header has {layout.field_count:,}"
            raise make_line_error(path, line_number, reason)
        parse_numbers(str(path), line_number, [fields[index] for index in layout.number_indices])
        nonblank_lines.append(lines[line_number - first_line])
    return nonblank_lines
