"""The bytes of a COCO file, which may be compressed with gzip."""

import gzip
import io
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arraymetrics.io._coco.source import Source
from arraymetrics.io._lines import check_file_size

MAX_FILE_BYTES = 16 * 2**30

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_READ_BYTES = 2**18


@dataclass(frozen=True)
class FileBytes:
    """The content of a regular file. Slicing it reads from the file, in any process."""

    path: Path
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self.size)
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


def check_source_size(source: Source) -> None:
    """Raise if `source` is a file of more than `MAX_FILE_BYTES`."""
    if isinstance(source.data, Path):
        check_file_size(source.data, MAX_FILE_BYTES)


def is_pipe(source: Source) -> bool:
    """Test whether reading `source` may wait for another process."""
    return isinstance(source.data, Path) and not source.data.is_file()


def get_file_size(source: Source) -> int:
    """Return the size of the source's file in bytes, or 0 for Python objects."""
    return source.data.stat().st_size if isinstance(source.data, Path) else 0


def open_content(source: Source) -> Any:
    """Return the source's objects, `FileBytes`, or the `bytes` of a pipe or a compressed file."""
    if not isinstance(path := source.data, Path):
        return source.data
    # A resolved path means the same file in a worker process, even if it was /dev/stdin.
    is_seekable = path.is_file() and path.resolve().is_file()
    content = FileBytes(path.resolve(), path.stat().st_size) if is_seekable else path.read_bytes()
    return _decompress_gzip(source, content[:]) if content[:2] == _GZIP_MAGIC else content


def read_content(source: Source) -> Any:
    """Return the source's objects, or all of a file's decompressed bytes."""
    content = open_content(source)
    return content[:] if isinstance(content, FileBytes) else content


def _decompress_gzip(source: Source, compressed: bytes) -> bytes:
    """Decompress in chunks, so as to stop as soon as the content exceeds `MAX_FILE_BYTES`."""
    content = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(compressed)) as stream:
            while content.write(stream.read(_GZIP_READ_BYTES)):
                if content.tell() > MAX_FILE_BYTES:
                    raise ValueError(
                        f"{source} is too large once decompressed; the limit is "
                        f"{MAX_FILE_BYTES // 2**30} GiB."
                    )
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{source} is a truncated or corrupt gzip file: {error}.") from None
    return content.getvalue()
