"""Reading of files that are one text each, and pairing of such files by name."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from arraymetrics.io._directories import File, open_files
from arraymetrics.io._lines import format_truncated_list
from arraymetrics.io._transcripts.formats import FORMATS, MEDIA_SUFFIX_PATTERN, select_reader

_SUFFIXES = tuple(suffix for entry in FORMATS.values() if entry.read for suffix in entry.suffixes)
_SUFFIXES += (".txt",)
# The parts before a file's last suffix that name its role, its format or its source.
_INNER_SUFFIX_PATTERN = re.compile(
    rf"(\.(?i:gt|ref|hyp|pred|ocr|alto|page|hocr)|{MEDIA_SUFFIX_PATTERN.pattern})+$"
)
# The files that exports have beside their pages.
_INDEX_FILE_PATTERN = re.compile(r"(?i)[/\\](mets|metadata)\.xml$")
# Tabs and line breaks. Spaces other than U+0020, such as U+00A0, are ordinary characters.
_WHITE_SPACE_PATTERN = re.compile(r"[\t-\r\x85\u2028\u2029]")


def read_document(path: str, content: bytes, is_text_declared: bool) -> str:
    """Return the text of a file, with one space for each run of spaces, tabs and line breaks."""
    text = select_reader(path, content, is_text_declared)(path, content)
    return " ".join(filter(None, _WHITE_SPACE_PATTERN.sub(" ", text).split(" ")))


def get_sample_name(path: str) -> str:
    """Remove suffixes such as `.gt.txt`, `.alto.xml` and `.wav.srt`, and normalize to NFC."""
    stem = _INNER_SUFFIX_PATTERN.sub("", path.rpartition(".")[0] or path)
    return unicodedata.normalize("NFC", stem.replace("\\", "/"))


def read_directories(
    paths: Sequence[Path], is_text_declared: bool
) -> tuple[list[str], list[list[str]]]:
    """Return the sorted names of the samples, and each directory's texts in that order."""
    with contextlib.ExitStack() as stack:
        indexes = [
            _index_files(path, stack.enter_context(open_files(path, _SUFFIXES))) for path in paths
        ]
        for path, index in zip(paths[1:], indexes[1:], strict=True):
            hint = "An empty text requires an empty file"
            _check_names(path, index, paths[0], indexes[0], hint)
            _check_names(paths[0], indexes[0], path, index, "Add them, or remove the extra files")
        names = sorted(indexes[0])
        return names, [
            [read_document(file.path, file.read_bytes(), is_text_declared) for file in files]
            for files in ([index[name] for name in names] for index in indexes)
        ]


def _index_files(directory: Path, files: list[tuple[str, File]]) -> dict[str, File]:
    """Map the name of each sample, which includes its subdirectories, to its file."""
    index: dict[str, File] = {}
    prefix_length = len(str(directory))
    # A zip file that was made from a directory has that directory as its only top-level entry.
    nested_prefix = f"{directory}/{directory.stem}/"
    if all(file.is_zip_member and file.path.startswith(nested_prefix) for _, file in files):
        prefix_length = len(nested_prefix)
    for _, file in files:
        name = get_sample_name(file.path[prefix_length:].lstrip("/\\"))
        if _INDEX_FILE_PATTERN.search(file.path):
            continue
        if (first_file := index.setdefault(name, file)) is not file:
            raise ValueError(
                f"{first_file.path} and {file.path} are both the sample {name!r}. Keep one file "
                "for each sample, with references and hypotheses in separate directories."
            )
    if not index:
        raise ValueError(f"{directory} has no texts.")
    return index


def _check_names(
    path: Path, index: dict[str, File], other_path: Path, other_index: dict[str, File], hint: str
) -> None:
    """Raise `ValueError` if `index` lacks a name of `other_index`."""
    if missing_names := sorted(other_index.keys() - index.keys()):
        if extra_names := sorted(index.keys() - other_index.keys()):
            hint = f"Files are paired by name, and it has {format_truncated_list(extra_names)}"
        raise ValueError(
            f"{path} lacks {len(missing_names):,} of the {len(other_index):,} samples of "
            f"{other_path}: {format_truncated_list(missing_names)}. {hint}."
        )
