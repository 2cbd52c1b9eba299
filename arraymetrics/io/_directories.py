"""Uniform access to the files in a directory or a zip file, and to lists of image ids."""

import contextlib
import functools
import os
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

from arraymetrics.io._lines import decode_chunks, enumerate_nonblank_lines, open_file, read_lines
from arraymetrics.report._image_formats import IMAGE_SUFFIXES

PathLike: TypeAlias = str | os.PathLike[str]
# Image names or paths, or the path of a text file that has one per line.
ImageList: TypeAlias = PathLike | Iterable[str]
Suffix: TypeAlias = str | tuple[str, ...]

MAX_ZIP_BYTES = 2**30  # uncompressed

_ZIP_UTF8_FLAG = 0x800


class File(NamedTuple):
    """A file in a directory or a member of a zip file, which is read on demand."""

    path: str  # for messages; a zip member's path starts with that of the zip file
    open_stream: Callable[[], AbstractContextManager[IO[bytes]]]
    is_zip_member: bool = False

    def read_bytes(self) -> bytes:
        """Read the whole content."""
        with self.open_stream() as stream:
            # Unbounded, zipfile would inflate a member far beyond its declared size in one call.
            return b"".join(iter(functools.partial(stream.read, 2**16), b""))

    def read_chunks(self) -> Iterator[tuple[int, str]]:
        """Yield the text as `decode_chunks` does."""
        with self.open_stream() as stream:
            yield from decode_chunks(self.path, stream)

    def read_nonblank_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the 1-based line number and the text of each line that is not blank."""
        for first_line_number, text in self.read_chunks():
            if not text.isspace():
                for line_number, line in enumerate(text.split("\n"), first_line_number):
                    if line.strip():
                        yield line_number, line


@contextlib.contextmanager
def open_directory(
    path: Path, suffix: Suffix, allow_empty: bool = False
) -> Iterator[dict[str, File]]:
    """Open a directory or a zip file, with its subdirectories and without its hidden entries.

    Args:
        path: The directory or zip file.
        suffix: The lowercase suffix of the files to select, such as `".txt"`, or several.
        allow_empty: Whether to accept a directory without any file. One that has only files
            with other suffixes is always an error.

    Yields:
        The selected files by stem (the name in NFC, without `suffix`), sorted by stem.
    """
    with open_files(path, suffix, allow_empty) as files:
        files_by_stem: dict[str, File] = {}
        for stem, file in files:
            if (first_file := files_by_stem.setdefault(stem, file)) is not file:
                raise ValueError(
                    f"{first_file.path} and {file.path} have the same name. Remove one of them, or "
                    "pass only one subdirectory."
                )
        yield dict(sorted(files_by_stem.items()))


@contextlib.contextmanager
def open_files(
    path: Path, suffix: Suffix, allow_empty: bool = False
) -> Iterator[list[tuple[str, File]]]:
    """Yield the stem and the file of each file that `open_directory` selects. Stems may repeat."""
    if path.is_dir():
        yield _select_files(path, _walk_directory(str(path)), suffix, allow_empty)
        return
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError):
        raise ValueError(f"{path} is neither a directory nor a complete zip file.") from None
    with archive:
        yield _select_files(path, _walk_zip_file(path, archive, suffix), suffix, allow_empty)


@contextlib.contextmanager
def reopen_file(path: Path, file_path: str) -> Iterator[File]:
    """Yield the file whose `File.path` is `file_path` in the directory or zip file `path`."""
    if path.is_dir():
        yield File(file_path, functools.partial(open_file, file_path))
        return
    with open_files(path, Path(file_path).suffix.lower()) as files:
        yield {member.path: member for _, member in files}[file_path]


def _is_hidden(name: str) -> bool:
    """Return whether a path component is hidden, as `.ipynb_checkpoints` and macOS's `._a` are."""
    return name.startswith(".") and name not in (".", "..")


def _walk_directory(path: str) -> Iterator[File]:
    """Yield the visible files of a directory, then those of its subdirectories."""
    entries = [entry for entry in os.scandir(path) if not _is_hidden(entry.name)]
    for entry in sorted(entries, key=os.DirEntry.is_dir):
        if entry.is_dir():
            yield from _walk_directory(entry.path)
        else:
            yield File(entry.path, functools.partial(open_file, entry.path))


def _walk_zip_file(path: Path, archive: zipfile.ZipFile, suffix: Suffix) -> Iterator[File]:
    """Yield the visible members, after checking the uncompressed size of those with `suffix`."""
    members = archive.infolist()
    size = sum(member.file_size for member in members if member.filename.lower().endswith(suffix))
    if size > MAX_ZIP_BYTES:
        raise ValueError(
            f"{path} has {size / 2**30:,.1f} GiB uncompressed; the limit for a zip file is "
            f"{MAX_ZIP_BYTES // 2**30} GiB. Extract it and pass the directory."
        )
    for member in members:
        name = _decode_member_name(path, member).replace("\\", "/")
        if not name.endswith("/") and not any(map(_is_hidden, name.split("/"))):
            member_path = f"{path}/{name}"
            open_stream = functools.partial(_open_member, member_path, archive, member)
            yield File(member_path, open_stream, is_zip_member=True)


def _decode_member_name(path: Path, member: zipfile.ZipInfo) -> str:
    """Decode a name that has no declared encoding as UTF-8, which macOS writes without the flag."""
    if member.flag_bits & _ZIP_UTF8_FLAG or member.filename != member.orig_filename:
        return member.filename
    try:
        return member.filename.encode("cp437").decode()  # zipfile assumes code page 437
    except UnicodeError:
        raise ValueError(
            f"{path} has a name that is not UTF-8: {member.filename!r}. Extract the zip file and "
            "pass the directory."
        ) from None


@contextlib.contextmanager
def _open_member(
    path: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo
) -> Iterator[IO[bytes]]:
    """Open `member`, whose stream ends at the size that it declares."""
    # With other methods, zipfile ignores the declared size, which would bypass `MAX_ZIP_BYTES`.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(
            f"{path} is not compressed with Deflate. Extract the zip file and pass the directory."
        )
    try:
        with archive.open(member) as stream:
            yield stream
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise ValueError(f"{path} is corrupt or requires a password.") from None


def _select_files(
    path: Path, files: Iterable[File], suffix: Suffix, allow_empty: bool
) -> list[tuple[str, File]]:
    """Select the files with `suffix`, and return them as `open_files` yields them."""
    selected_files = []
    other_names, suffixes = [], (suffix,) if isinstance(suffix, str) else suffix
    for file in files:
        name = get_file_name(file.path)
        if match := next(filter(name.lower().endswith, suffixes), None):
            selected_files.append((name[: -len(match)], file))
        else:
            other_names.append(name)
    if not selected_files and (other_names or not allow_empty):
        example = f", but has {min(other_names)!r}" if other_names else ""
        raise ValueError(f"{path} has no {', '.join(suffixes)} files{example}.")
    return selected_files


def get_file_name(path: str) -> str:
    """Return the last component of a POSIX or Windows path, in NFC, since macOS may use NFD."""
    return unicodedata.normalize("NFC", path.replace("\\", "/").rstrip("/").rpartition("/")[2])


def parse_image_id(name_or_path: str) -> str:
    """Return an image's id: its file name without an image suffix, as its label file's stem."""
    name = get_file_name(name_or_path)
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def read_image_ids(images: ImageList) -> list[str]:
    """Return the sorted, distinct ids of `images`, or raise `ValueError` if there are none."""
    if isinstance(images, str | os.PathLike):
        images = (line.strip() for _, line in enumerate_nonblank_lines(read_lines(Path(images))))
    image_ids = sorted({parse_image_id(str(image)) for image in images})
    if not image_ids:
        raise ValueError("The `images` list is empty; expected at least one image.")
    return image_ids
