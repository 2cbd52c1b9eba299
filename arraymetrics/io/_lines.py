"""Reading of text files as lines and numeric fields, with errors that name the file and line."""

import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

MAX_FILE_BYTES = 4 * 2**30

_CHUNK_LENGTH = 2**18  # characters
_MAX_LISTED_VALUES = 5  # in one message
_NON_TEXT_PATTERN = re.compile("[\0\udc80-\udcff]")  # a zero byte, or an escaped invalid byte


def read_lines(path: Path) -> list[str]:
    """Read the lines of a UTF-8 file without their terminators, including blank lines."""
    with open_file(path) as stream:
        return _read_stream_lines(path, stream)


def decode_lines(path: str | Path, content: bytes) -> list[str]:
    """Decode the content of a UTF-8 file, and return its lines as `read_lines` does."""
    return _read_stream_lines(path, io.BytesIO(content))


def _read_stream_lines(path: str | Path, stream: IO[bytes]) -> list[str]:
    return [line for _, text in decode_chunks(path, stream) for line in text.split("\n")]


def decode_text(path: str | Path, content: bytes) -> str:
    """Decode the content of a UTF-8 file, as `decode_chunks` does."""
    return "\n".join(text for _, text in decode_chunks(path, io.BytesIO(content)))


def open_file(path: str | Path) -> IO[bytes]:
    """Open a file of at most `MAX_FILE_BYTES` for reading."""
    check_file_size(path, MAX_FILE_BYTES)
    return open(path, "rb", buffering=0)  # every reader requests large chunks


def check_file_size(path: str | Path, max_bytes: int) -> None:
    """Raise `ValueError` if the file is larger than `max_bytes`."""
    size = os.stat(path).st_size
    if size > max_bytes:
        raise ValueError(
            f"{path} has {size / 2**30:,.1f} GiB; the limit is {max_bytes // 2**30} GiB."
        )


def decode_chunks(path: str | Path, stream: IO[bytes]) -> Iterator[tuple[int, str]]:
    """Decode and close a UTF-8 stream, in chunks of whole lines so that memory stays bounded.

    Only LF, CRLF and CR end a line. Unlike with `str.splitlines`, other separators, such as a form
    feed in a transcript, remain part of the line. `path` is used only in the error message.

    Yields:
        The 1-based number of a chunk's first line, and its lines joined by LF.
    """
    line_number = 1
    with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as reader:
        while text := reader.read(_CHUNK_LENGTH):
            is_last = len(text) < _CHUNK_LENGTH
            text += "" if is_last else reader.readline()
            if ("\0" in text or not text.isascii()) and (match := _NON_TEXT_PATTERN.search(text)):
                reason = "is not UTF-8 text; it may be UTF-16 or a code page. Save it as UTF-8"
                line_number += text.count("\n", 0, match.start())
                raise make_line_error(path, line_number, reason)
            yield line_number, text.removesuffix("\n")
            if is_last:  # another read would cost each small file a system call
                return
            line_number += text.count("\n")


def enumerate_nonblank_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the 1-based line number and the text of each line that is not blank."""
    return ((line_number, line) for line_number, line in enumerate(lines, 1) if line.strip())


def make_line_error(path: str | Path, line_number: int, reason: str) -> ValueError:
    """Build the error for an invalid line. `reason` completes the sentence "PATH, line N ..."."""
    return ValueError(f"{path}, line {line_number} {reason}.")


def make_field_count_error(
    path: str, line_number: int, field_count: int, expected: str
) -> ValueError:
    """Build the error for a line with too few or too many fields. `expected` describes them."""
    actual = "1 field" if field_count == 1 else f"{field_count:,} fields"
    return make_line_error(
        path, line_number, f"has {actual} separated by whitespace; expected {expected}"
    )


def parse_numbers(path: str, line_number: int, fields: Sequence[str]) -> list[float]:
    """Convert the fields of a line to floats, or raise `ValueError` unless all are finite."""
    try:
        numbers = list(map(float, fields))
        if math.isfinite(sum(numbers)):  # faster than testing each number
            return numbers
    except ValueError:
        pass
    # If every field is finite, their sum has overflowed, and the first field is reported.
    invalid_field = next((field for field in fields if not is_finite_number(field)), fields[0])
    has_decimal_comma = is_finite_number(invalid_field.replace(",", "."))
    hint = "; the decimal separator must be a point" if has_decimal_comma else ""
    raise make_line_error(
        path, line_number, f"has {invalid_field[:40]!r} where a finite number is expected{hint}"
    )


def is_finite_number(text: str) -> bool:
    """Return whether `text` parses as a finite float."""
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def format_truncated_list(values: Iterable[object]) -> str:
    """Format the first few of `values` for a message, followed by the count of the others."""
    texts = list(map(repr, values))
    omitted_count = len(texts) - _MAX_LISTED_VALUES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(texts[:_MAX_LISTED_VALUES]) + suffix
