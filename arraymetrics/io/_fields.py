"""Splitting of text files into whitespace-separated fields, many lines at a time."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics.io._directories import File
from arraymetrics.io._lines import parse_numbers

_GROUP_LENGTH = 2**17  # characters


class Fields(NamedTuple):
    """The fields of consecutive lines of a file, without the blank lines."""

    path: str
    line_numbers: np.ndarray  # [lines]
    counts: np.ndarray  # [lines], the number of fields
    texts: list[str]  # the fields of all lines

    def to_numbers(self) -> np.ndarray:
        """Convert the fields to floats, or raise `ValueError` unless all are finite."""
        with contextlib.suppress(ValueError):
            numbers = np.array(self.texts, float)
            if np.isfinite(numbers).all():
                return numbers
        # Parsing line by line locates the error.
        texts = iter(self.texts)
        return np.concatenate(
            [
                parse_numbers(self.path, line_number, list(itertools.islice(texts, count)))
                for line_number, count in zip(self.line_numbers, self.counts, strict=True)
            ]
        )


class NumberLines(NamedTuple):
    """Consecutive lines of numbers from several files, without the blank lines."""

    file_indices: np.ndarray  # [lines]
    line_numbers: np.ndarray  # [lines]
    counts: np.ndarray  # [lines], the number of fields
    values: np.ndarray  # the fields of all lines


class _LineChunk(NamedTuple):
    file_index: int
    first_line_number: int
    lines: list[str]


def read_numbers(files: Sequence[File]) -> Iterator[NumberLines]:
    """Yield the lines of `files`, which must have only finite numbers, in chunks."""
    for chunks in _group_line_chunks(files):
        if (table := parse_table([line for chunk in chunks for line in chunk.lines])) is not None:
            file_indices, first_line_numbers, line_lists = zip(*chunks, strict=True)
            line_counts = np.array([*map(len, line_lists)])
            offsets = first_line_numbers - (np.cumsum(line_counts) - line_counts)
            line_numbers = np.arange(len(table)) + np.repeat(offsets, line_counts)
            counts = np.full(len(table), table.shape[1])
            yield NumberLines(
                np.repeat(file_indices, line_counts), line_numbers, counts, table.ravel()
            )
            continue
        for file_index, first_line_number, lines in chunks:
            fields = split_lines(files[file_index].path, first_line_number, lines, str.split)
            file_column = np.full_like(fields.counts, file_index)
            yield NumberLines(file_column, fields.line_numbers, fields.counts, fields.to_numbers())


def _group_line_chunks(files: Sequence[File]) -> Iterator[list[_LineChunk]]:
    """Group the chunks of small files, since each call to the parser has a high fixed cost."""
    group, length = [], 0
    for file_index, file in enumerate(files):
        for first_line_number, lines in read_line_chunks(file):
            group.append(_LineChunk(file_index, first_line_number, lines))
            length += sum(map(len, lines))
            if length >= _GROUP_LENGTH:
                yield group
                group, length = [], 0
    if group:
        yield group


def parse_table(
    lines: list[str], converters: dict[int, Callable[[str], float]] | None = None
) -> np.ndarray | None:
    """Parse `lines` as `[lines, fields]` with NumPy's parser, which is several times faster.

    Args:
        lines: The lines, at least one of which is not blank.
        converters: For each field that is not a number, by its index, a function that maps it.

    Returns:
        None unless all lines have equally many fields, and each gives a finite number.
    """
    try:
        table = np.loadtxt(lines, comments=None, converters=converters, ndmin=2)
    except ValueError:
        return None
    return table if len(table) == len(lines) and np.isfinite(table).all() else None


def read_line_chunks(file: File) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the lines of each chunk that is not blank."""
    return ((number, text.split("\n")) for number, text in file.read_chunks() if text.strip())


def split_lines(
    path: str, first_line_number: int, lines: list[str], split_line: Callable[[str], list[str]]
) -> Fields:
    """Split each of `lines` into fields with `split_line`, and omit the blank ones."""
    rows = list(map(split_line, lines))
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    [offsets] = counts.nonzero()
    texts = list(itertools.chain.from_iterable(rows))
    return Fields(path, first_line_number + offsets, counts[offsets], texts)
