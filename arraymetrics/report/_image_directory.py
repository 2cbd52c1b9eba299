"""Find an image's file by its name, without leaving the directory that the user gave."""

import collections
import functools
import itertools
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

from arraymetrics.report._image_formats import DRAWABLE_SUFFIXES

_MAX_INDEXED_DIRECTORIES = 100_000


class ImageDirectory:
    """A directory of images, with its subdirectories.

    Args:
        path: The directory.
        names: The names of all images of the report.

    Raises:
        ValueError: If `path` is not a directory.
    """

    def __init__(self, path: str | os.PathLike[str], names: Iterable[str]) -> None:
        if not Path(path).is_dir():
            raise ValueError(f"The image directory {os.fspath(path)!r} is not a directory.")
        self._root, self._names = Path(path).resolve(), names

    def find_file(self, name: str) -> Path:
        """Find the file with the relative path `name`, or else the only one that `name` can mean.

        Annotations often omit the suffix or some parent directories, or have those of another
        machine.

        Raises:
            OSError: If there is no such file, or it is outside the directory.
        """
        path = self._root / name
        if not (self._is_inside(path) and os.path.isfile(path)):
            path = self._search_index(name) or path
        if not self._is_inside(path):
            raise PermissionError("it is outside the image directory")
        if not os.path.isfile(path):
            raise FileNotFoundError("it is not in the image directory")
        return Path(os.path.realpath(path))

    def _is_inside(self, path: Path) -> bool:
        """Test whether `path` is in the directory once `..` and links are resolved."""
        try:
            return Path(os.path.realpath(path)).is_relative_to(self._root)
        except ValueError:  # a null character or a lone surrogate
            raise FileNotFoundError("it is not a valid file name") from None

    def _search_index(self, name: str) -> Path | None:
        """Find the only file whose path ends as `name` does, or the reverse, without suffixes."""
        parts = _split_name(name)
        candidates = self._files_by_stem.get(parts[-1], [])
        paths = [path for file_parts, path in candidates if file_parts == parts]
        if not paths and self._stem_counts[parts[-1]] <= 1:
            paths = [
                path
                for file_parts, path in candidates
                if file_parts[-len(parts) :] == parts[-len(file_parts) :]
            ]
        return paths[0] if len(paths) == 1 else None

    @functools.cached_property
    def _stem_counts(self) -> collections.Counter[str]:
        return collections.Counter(_split_name(name)[-1] for name in self._names)

    @functools.cached_property
    def _files_by_stem(self) -> dict[str, list[tuple[tuple[str, ...], Path]]]:
        """The components and the path of each image file. Links to directories are not followed."""
        index = collections.defaultdict(list)
        for parent, _, names in itertools.islice(os.walk(self._root), _MAX_INDEXED_DIRECTORIES):
            relative_parent = Path(parent).relative_to(self._root)
            for name in names:
                if PurePosixPath(name).suffix.lower() in DRAWABLE_SUFFIXES:
                    parts = _split_name(f"{relative_parent}/{name}")
                    index[parts[-1]].append((parts, Path(parent, name)))
        return index


def _split_name(name: str) -> tuple[str, ...]:
    """Split a path with either separator into normalized components, without an image suffix."""
    *parents, file_name = PureWindowsPath(unicodedata.normalize("NFC", name)).parts or ("",)
    stem, suffix = os.path.splitext(file_name)
    return *parents, stem if suffix.lower() in DRAWABLE_SUFFIXES else file_name
