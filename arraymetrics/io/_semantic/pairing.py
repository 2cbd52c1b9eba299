"""Pair the label maps of two directories by name."""

import contextlib
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from arraymetrics.io._directories import File, ImageList, get_file_name, open_files, read_image_ids
from arraymetrics.io._lines import format_truncated_list

_EXTENSION = ".png"


class Directory(NamedTuple):
    """A directory or a zip file, and the end of the names of its label maps."""

    path: Path
    suffix: str


class FilePair(NamedTuple):
    """The two label maps of an image."""

    image_id: str
    target: File
    pred: File


@contextlib.contextmanager
def open_pairs(
    targets: Directory, preds: Directory, images: ImageList | None
) -> Iterator[list[FilePair]]:
    """Yield the pairs, sorted by id. Raise unless each image has one file in each directory.

    An id is a file's name without the suffix. If names repeat, as the frames of videos do, it is
    the path below the directory.
    """
    with _open_label_maps(targets) as target_files, _open_label_maps(preds) as pred_files:
        file_lists = target_files, pred_files
        if images is not None:
            stems = set(read_image_ids(images))
            if missing_stems := sorted(stems - {stem for stem, _ in target_files}):
                raise ValueError(
                    f"{targets.path} has no label map for the listed images "
                    f"{format_truncated_list(missing_stems)}."
                )
            target_files, pred_files = (
                [row for row in rows if row[0] in stems] for rows in file_lists
            )
        uses_paths = any(len(dict(rows)) < len(rows) for rows in (target_files, pred_files))
        target_by_id = _index_files(targets.path, target_files, uses_paths)
        pred_by_id = _index_files(preds.path, pred_files, uses_paths)
        _check_same_ids(targets.path, preds.path, target_by_id, pred_by_id, uses_paths)
        yield [FilePair(key, target_by_id[key], pred_by_id[key]) for key in sorted(target_by_id)]


def _open_label_maps(
    directory: Directory,
) -> contextlib.AbstractContextManager[list[tuple[str, File]]]:
    suffix = unicodedata.normalize("NFC", directory.suffix).lower().removesuffix(_EXTENSION)
    return open_files(directory.path, suffix + _EXTENSION)


def _index_files(root: Path, files: list[tuple[str, File]], uses_paths: bool) -> dict[str, File]:
    """Index `files`, which come with their stems, by image id."""
    file_by_id: dict[str, File] = {}
    for stem, file in files:
        image_id = stem
        if uses_paths:
            parent = Path(file.path).parent.relative_to(root)
            image_id = unicodedata.normalize("NFC", (parent / stem).as_posix())
        if (first_file := file_by_id.setdefault(image_id, file)) is not file:
            raise ValueError(f"{first_file.path} and {file.path} have the same name. Remove one.")
    return file_by_id


def _check_same_ids(
    target_path: Path,
    pred_path: Path,
    targets: dict[str, File],
    preds: dict[str, File],
    uses_paths: bool,
) -> None:
    """Raise an error that names the unpaired images, and the likely cause."""
    missing_ids, extra_ids = sorted(targets.keys() - preds), sorted(preds.keys() - targets)
    if not (missing_ids or extra_ids):
        return
    if missing_ids:
        message = f"{pred_path} has no prediction for {format_truncated_list(missing_ids)}."
    else:
        message = f"{target_path} has no target for {format_truncated_list(extra_ids)}."
    hint = "To evaluate only some images, list them in `images` (--images)."
    if preds and len(missing_ids) == len(targets):
        hint = _suggest_suffixes(targets, preds)
    if uses_paths:
        hint += " Some names repeat, so the subdirectories must be the same too."
    raise ValueError(f"{message} {hint}")


def _suggest_suffixes(targets: dict[str, File], preds: dict[str, File]) -> str:
    """Describe the suffixes by which the first prediction's name differs from a target's."""
    pred_name = get_file_name(preds[min(preds)].path)
    target_names = sorted(get_file_name(file.path) for file in targets.values())
    prefixes = [os.path.commonprefix([pred_name, name]) for name in target_names]  # noqa: RUF071
    prefix = max(prefixes, key=len)
    names = [name for name in target_names if name.startswith(prefix)]
    # Cityscapes has several files for each image, of which only this one has class indices.
    target_name = next((name for name in names if "labelTrainIds" in name), names[0])
    length = len(prefix.rstrip("_-."))
    return (
        f"No name is in both directories. If {target_name!r} and {pred_name!r} are one image, pass "
        f"{target_name[length:]!r} as `target_suffix` (--target-suffix) and "
        f"{pred_name[length:]!r} as `pred_suffix` (--pred-suffix)."
    )
