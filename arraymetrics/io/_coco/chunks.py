"""Parse a list of results in chunks, which worker processes convert to columns.

As Python objects, all results at once would take several times the file's size, and more time.
"""

import bisect
import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from arraymetrics._core.progress import ProgressCallback
from arraymetrics.io._coco import parsing, schema
from arraymetrics.io._coco.content import FileBytes, open_content
from arraymetrics.io._coco.result_columns import ResultColumns, ResultConverter
from arraymetrics.io._coco.rows import Rows
from arraymetrics.io._coco.schema import Document
from arraymetrics.io._coco.source import Source
from arraymetrics.io._processes import map_in_processes

_OBJECT_SEPARATOR = re.compile(rb"\}\s*(,)\s*\{")
_SEARCH_BYTES = 2**12  # the first window in which to look for a separator
_FIRST_CHUNK_DIVISOR = 32  # the first chunk is short, since it is parsed before the workers start
_SECONDS_PER_BYTE = 6e-9  # to parse and convert, on one core

ShapeKeys = tuple[str, ...]  # the optional fields to parse, for `schema.add_shape_fields`


class _ChunkError(Exception):
    """A chunk is not a valid list of results."""


@dataclass(frozen=True)
class _JsonChunk:
    """The items of a JSON list in `content[start:stop]`, which lacks the brackets at a split."""

    content: bytes | FileBytes
    start: int
    stop: int

    def read_list(self) -> bytes:
        opening, closing = b"[" * (self.start > 0), b"]" * (self.stop < len(self.content))
        return b"".join([opening, self.content[self.start : self.stop], closing])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only this part of a content that is in memory."""
        if isinstance(self.content, FileBytes):
            return _JsonChunk, (self.content, self.start, self.stop)
        text = self.read_list()
        return _JsonChunk, (text, 0, len(text))


class Conversion(NamedTuple):
    """A conversion in progress. An outcome is None for a chunk that is invalid."""

    keys: ShapeKeys
    converter: ResultConverter
    chunks: Sequence[Any]
    outcomes: Iterator[ResultColumns | None]


class ResultReader:
    """Reads the results of a source: a list, or the `annotations` of a data set.

    A JSON list is split without being parsed, at a "}, {". If a split is inside a string or a
    nested list, the chunk before it is unterminated and fails to parse. So does a chunk that is
    invalid, or part of a data set. The content is then parsed as a whole, which succeeds or reports
    the error at its position in the file.

    Attributes:
        source: The source without its data, which would be pickled for each spawned worker.
        document: The data set, once the source has turned out to be one.
    """

    def __init__(self, source: Source) -> None:
        self.source = replace(source, data=None)
        self.document: Document[Any] | None = None
        self._content, self._exit_stack = open_content(source), contextlib.ExitStack()
        self._parsed_chunks: dict[ShapeKeys, list[Any]] = {}  # from parsing the whole content
        self._chunks: Sequence[Any] = [self._content]
        if isinstance(self._content, bytes | FileBytes):
            self._chunks = _split_json_list(self._content)
        elif not isinstance(self._content, Mapping):
            self._chunks = _split_list(self._content)

    def read_first_rows(self, keys: ShapeKeys) -> list[Any]:
        """Parse the first chunk, which is empty only if there are no results."""
        try:
            return _parse_chunk(self._parsed_chunks.get(keys, self._chunks)[0], keys)
        except _ChunkError:
            return _parse_chunk(self._parse_all_rows(keys)[0], keys)

    def start_conversion(
        self, keys: ShapeKeys, converter: ResultConverter, busy_seconds: float = 0
    ) -> Conversion:
        """Start to parse the shapes `keys` of all chunks, and to convert them.

        Any workers run until `finish_conversion` or `stop_workers`. For `busy_seconds`, see
        `map_in_processes`.
        """
        chunks = self._parsed_chunks.get(keys, self._chunks)
        # Sending Python objects to another process would take longer than converting them.
        seconds = len(self._content) * _SECONDS_PER_BYTE if type(chunks[0]) is _JsonChunk else 0
        attempt = functools.partial(_try_to_convert_chunk, self.source, keys, converter)
        workers = map_in_processes(attempt, chunks, seconds, busy_seconds)
        return Conversion(keys, converter, chunks, self._exit_stack.enter_context(workers))

    def finish_conversion(
        self, conversion: Conversion, show_progress: ProgressCallback
    ) -> tuple[list[ResultColumns], Rows]:
        """Return the columns of one or more chunks, and all rows.

        The rows are for messages: each access parses a chunk.
        """
        with contextlib.suppress(_ChunkError):
            return self._collect_columns(conversion, show_progress)
        self._parse_all_rows(conversion.keys)
        conversion = self.start_conversion(conversion.keys, conversion.converter)
        return self._collect_columns(conversion, show_progress)

    def stop_workers(self) -> None:
        """Cancel any conversion, and wait for its workers to exit."""
        self._exit_stack.close()

    def _collect_columns(
        self, conversion: Conversion, show_progress: ProgressCallback
    ) -> tuple[list[ResultColumns], Rows]:
        keys, converter, chunks, outcomes = conversion
        columns: list[ResultColumns] = []
        offsets = [0]
        with self._exit_stack:
            for chunk, outcome in zip(chunks, outcomes, strict=True):
                show_progress("Reading the results", len(columns) / len(chunks))
                # Only this process knows a row's index in the file, so it repeats a failed chunk.
                columns.append(
                    outcome or _convert_chunk(self.source, keys, converter, chunk, offsets[-1])
                )
                offsets.append(offsets[-1] + columns[-1].row_count)
        items: Any = _LazyItems(chunks, offsets, keys)
        return columns, Rows(self.source, "result", items, range(offsets[-1]))

    def _parse_all_rows(self, keys: ShapeKeys) -> list[Any]:
        """Parse all results at once, and return them in chunks."""
        content = self._content[:] if isinstance(self._content, FileBytes) else self._content
        row_type = schema.add_shape_fields(schema.Result, *keys)
        parsed = parsing.parse_content(self.source, content, row_type)
        if isinstance(parsed, Document):
            if parsed.annotations is None:
                raise ValueError(
                    f"{self.source} is not a list of results, and has none under `annotations`."
                )
            self.document, parsed = parsed, parsed.annotations
        self._parsed_chunks = {keys: _split_list(parsed)}
        return self._parsed_chunks[keys]


@dataclass(frozen=True)
class _LazyItems:
    """The results of all chunks, of which each starts at its entry of `offsets`."""

    chunks: Sequence[Any]
    offsets: list[int]
    keys: ShapeKeys

    def __len__(self) -> int:
        return self.offsets[-1]

    def __getitem__(self, row: int) -> Any:
        chunk_index = bisect.bisect_right(self.offsets, row) - 1
        return _parse_chunk(self.chunks[chunk_index], self.keys)[row - self.offsets[chunk_index]]


def _split_list(items: Sequence[Any]) -> list[Sequence[Any]]:
    """Split into slices of `CHUNK_ROWS`. An empty list gives one empty slice."""
    starts = range(0, max(len(items), 1), parsing.CHUNK_ROWS)
    return [items[start : start + parsing.CHUNK_ROWS] for start in starts]


def _split_json_list(content: bytes | FileBytes) -> list[_JsonChunk]:
    """Split at the comma of the first "}, {" after every `CHUNK_BYTES`."""
    commas = [-1, _find_separator(content, parsing.CHUNK_BYTES // _FIRST_CHUNK_DIVISOR)]
    while commas[-1] < len(content):
        commas.append(_find_separator(content, commas[-1] + 1 + parsing.CHUNK_BYTES))
    return [_JsonChunk(content, start + 1, stop) for start, stop in itertools.pairwise(commas)]


def _find_separator(content: bytes | FileBytes, start: int) -> int:
    """Return the position of the comma of the first "}, {" from `start`, or else the length."""
    window_bytes = _SEARCH_BYTES
    while not (separator := _OBJECT_SEPARATOR.search(content[start : start + window_bytes])):
        if start + window_bytes >= len(content):
            return len(content)
        window_bytes *= 4
    return start + separator.start(1)


def _parse_chunk(chunk: Any, keys: ShapeKeys) -> list[Any]:
    """Parse JSON, convert dicts, or return results that are parsed already."""
    row_type = schema.add_shape_fields(schema.Result, *keys)
    list_type = list[row_type]  # type: ignore[valid-type]
    try:
        if isinstance(chunk, _JsonChunk):
            return parsing.decode_json(chunk.read_list(), list_type)
        if isinstance(chunk, list) and chunk and isinstance(chunk[0], row_type):
            return chunk
        if not isinstance(chunk, Mapping):
            return parsing.convert_objects(chunk, list_type, row_type)
    except parsing.PARSE_ERRORS:
        pass
    raise _ChunkError


def _convert_chunk(
    source: Source, keys: ShapeKeys, converter: ResultConverter, chunk: Any, first_index: int = 0
) -> ResultColumns:
    items = _parse_chunk(chunk, keys)
    indices = range(first_index, first_index + len(items))
    return converter.convert_rows(Rows(source, "result", items, indices))


def _try_to_convert_chunk(*arguments: Any) -> ResultColumns | None:
    try:
        return _convert_chunk(*arguments)
    except (ValueError, _ChunkError):
        return None
