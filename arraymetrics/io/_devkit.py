"""The layout of the VOC and DOTA development kits: labels per image, and results per class."""

import functools
import itertools
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._core.progress import ProgressCallback, open_progress_bar
from arraymetrics.io._dataset import DataSet
from arraymetrics.io._directories import (
    File,
    ImageList,
    get_file_name,
    open_directory,
    parse_image_id,
    read_image_ids,
)
from arraymetrics.io._fields import Fields, parse_table, read_line_chunks, split_lines
from arraymetrics.io._file_parsing import parse_files
from arraymetrics.io._lines import format_truncated_list, make_field_count_error, make_line_error

_EXCLUDED_IMAGE = -1  # `DataSet` drops the rows with this image index
_UNKNOWN_IMAGE = -2
_DARKNET_LOG_STEMS = ("result", "results")


class DevkitFormat(NamedTuple):
    """The properties in which the development kits differ.

    Attributes:
        protocol: The default evaluation protocol.
        iou_type: The IoU type of the objects.
        geometry_column: The name of the column that holds the coordinates.
        geometry_shape: The array shape of one object's coordinates.
        coordinate_count: The number of coordinates per object.
        label_suffix: The suffix of a label file.
        example_results_name: The name of a typical results file, for error messages.
        read_objects: Parses a label file. For each object it yields the class name, and a list of
            the coordinates followed by the `difficult` flag.
    """

    protocol: str
    iou_type: str
    geometry_column: str
    geometry_shape: tuple[int, ...]
    coordinate_count: int
    label_suffix: str
    example_results_name: str
    read_objects: Callable[[File], Iterable[tuple[str, list[float]]]]


def load_devkit_files(
    devkit: DevkitFormat, labels: Path, results: Path, images: ImageList | None, progress: bool
) -> DataSet:
    """Read and validate a directory of label files and a directory of results files.

    Args:
        devkit: The file format.
        labels: A directory or zip file with one file per image.
        results: A directory or zip file with one file per class.
        images: The images to evaluate, or None for all that have a label file.
        progress: Whether to show a progress bar.
    """
    with (
        open_directory(labels, devkit.label_suffix) as label_files,
        open_progress_bar(progress) as show_progress,
    ):
        image_ids = list(label_files) if images is None else read_image_ids(images)
        targets, classes = _read_targets(devkit, labels, label_files, image_ids, show_progress)
        image_indices = dict.fromkeys(label_files, _EXCLUDED_IMAGE)
        image_indices |= {image_id: index for index, image_id in enumerate(image_ids)}
        preds, classes = _read_predictions(devkit, results, image_indices, classes, show_progress)
    return DataSet(
        iou_type=(devkit.iou_type,),
        image_ids=image_ids,
        categories=dict(enumerate(classes)),
        protocol=devkit.protocol,
        preds=preds,
        targets=targets,
    )


def _read_targets(
    devkit: DevkitFormat,
    directory: Path,
    files: Mapping[str, File],
    image_ids: list[str],
    show_progress: ProgressCallback,
) -> tuple[Table, list[str]]:
    """Read the label file of each image, and return the targets and the sorted class names."""
    if missing_ids := [image_id for image_id in image_ids if image_id not in files]:
        raise ValueError(
            f"{directory} has no file for the listed images {format_truncated_list(missing_ids)}."
        )

    def parse_file(file: File) -> tuple[list[str], list[float]]:
        objects = list(devkit.read_objects(file))
        return [name for name, _ in objects], [value for _, row in objects for value in row]

    label_files = [files[image_id] for image_id in image_ids]
    parsed_files = parse_files(parse_file, label_files, "Reading labels", show_progress)
    counts = np.array([len(names) for names, _ in parsed_files], np.int64)
    if not counts.any():
        raise ValueError(f"The files in {directory} contain no objects.")
    names, numbers = (list(itertools.chain(*lists)) for lists in zip(*parsed_files, strict=True))
    names = [unicodedata.normalize("NFC", name) for name in names]
    label_by_class = {name: label for label, name in enumerate(sorted(set(names)))}
    values = np.array(numbers).reshape(len(names), -1)
    return {
        "image": np.repeat(np.arange(len(counts)), counts),
        "labels": np.array(list(map(label_by_class.get, names))),
        "index": np.arange(len(names)) - np.repeat(np.cumsum(counts) - counts, counts),
        devkit.geometry_column: values[:, :-1].reshape(-1, *devkit.geometry_shape),
        "difficult": values[:, -1] != 0,
    }, list(label_by_class)


def _read_predictions(
    devkit: DevkitFormat,
    directory: Path,
    image_indices: Mapping[str, int],
    target_classes: list[str],
    show_progress: ProgressCallback,
) -> tuple[Table, list[str]]:
    """Read the results file of each class, and return the predictions and all class names."""

    @functools.cache
    def find_image(name: str) -> int:
        # A name may have an image suffix, and so may the stem of a label file.
        index = image_indices.get(get_file_name(name.strip()))
        return (
            image_indices.get(parse_image_id(name.strip()), _UNKNOWN_IMAGE)
            if index is None
            else index
        )

    value_count = 1 + devkit.coordinate_count
    # The target classes come first, so that their labels are the same for every model.
    label_by_class = {name: label for label, name in enumerate(target_classes)}
    no_rows = np.zeros(0, np.int64)
    chunks = [(no_rows, no_rows, no_rows, np.zeros(0))]
    with open_directory(directory, ".txt") as all_files:
        files = _index_files_by_class(devkit, directory, all_files, label_by_class)
        names = sorted(files)
        parsed_files = parse_files(
            lambda file: list(_parse_results(file, value_count, find_image)),
            [files[name] for name in names],
            "Reading results",
            show_progress,
        )
    for name, file_chunks in zip(names, parsed_files, strict=True):
        start = 0
        for images, values in file_chunks:
            labels = np.full_like(images, label_by_class.setdefault(name, len(label_by_class)))
            chunks.append((images, labels, start + np.arange(len(images)), values))
            start += len(images)
    _check_class_coverage(directory, target_classes, files)
    images, labels, indices, values = map(np.concatenate, zip(*chunks, strict=True))
    values = values.reshape(-1, value_count)
    return {
        "image": images,
        "labels": labels,
        "index": indices,
        "scores": values[:, 0],
        devkit.geometry_column: values[:, 1:].reshape(-1, *devkit.geometry_shape),
    }, list(label_by_class)


def _parse_results(
    file: File, value_count: int, find_image: Callable[[str], int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Parse lines `IMAGE SCORE COORDINATES...`, and yield chunks of image indices and numbers."""
    expected = f"the image, the score and {value_count - 1} coordinates"
    # A line is split from the right, because an image name may contain spaces.
    split_line = operator.methodcaller("rsplit", None, value_count)
    for first_line_number, lines in read_line_chunks(file):
        table = parse_table(lines, converters={0: find_image})
        if table is not None and table.shape[1] == 1 + value_count:
            images = table[:, 0].astype(np.int64)
            if _UNKNOWN_IMAGE not in images:
                yield images, table[:, 1:].ravel()
                continue
        path, line_numbers, counts, texts = split_lines(
            file.path, first_line_number, lines, split_line
        )
        for row in np.flatnonzero(counts <= value_count):
            raise make_field_count_error(path, line_numbers[row], counts[row], expected)
        names = texts[:: value_count + 1]
        del texts[:: value_count + 1]
        images = np.fromiter(map(find_image, names), np.int64, len(names))
        for row in np.flatnonzero(images == _UNKNOWN_IMAGE):
            words = names[row].split()
            if find_image(words[0]) != _UNKNOWN_IMAGE:  # the surplus fields follow the name
                field_count = len(words) + value_count
                raise make_field_count_error(path, line_numbers[row], field_count, expected)
            reason = f"refers to the image {names[row][:200]!r}, which has no label file"
            raise make_line_error(path, line_numbers[row], reason)
        yield images, Fields(path, line_numbers, counts - 1, texts).to_numbers()


def _index_files_by_class(
    devkit: DevkitFormat, directory: Path, files: Mapping[str, File], classes: Collection[str]
) -> dict[str, File]:
    """Return the results files by class name, which is the stem without a common prefix.

    Both the prefix and the class name may contain underscores, as in `comp4_det_test_hot_dog`. The
    prefix is the shortest that precedes one of `classes` in any stem.
    """
    prefix_by_stem = {
        stem: stem[: match.end()]
        for stem in files
        for match in reversed(list(re.finditer("^|_", stem)))
        if stem[match.end() :] in classes
    }
    if not prefix_by_stem:
        raise ValueError(
            f"No file in {directory} is named after one of the classes "
            f"{format_truncated_list(sorted(classes))}. Expected a file for each class, with a "
            f"name such as {devkit.example_results_name}."
        )
    first_stem = min(prefix_by_stem, key=lambda stem: len(prefix_by_stem[stem]))
    prefix = prefix_by_stem[first_stem]
    for stem in prefix_by_stem:
        if not stem.startswith(prefix):
            raise ValueError(
                f"{files[first_stem].path} and {files[stem].path} have different prefixes before "
                "the class. The directory must contain the results of only one model."
            )
    return {
        stem.removeprefix(prefix): file
        for stem, file in files.items()
        if stem.startswith(prefix) and (stem in classes or stem not in _DARKNET_LOG_STEMS)
    }


def _check_class_coverage(
    directory: Path, target_classes: Collection[str], result_classes: Collection[str]
) -> None:
    """Warn if a class has no results file, and raise if a file only spells its name differently."""
    missing_classes = sorted(set(target_classes) - set(result_classes))
    extra_classes = sorted(set(result_classes) - set(target_classes))

    def remove_separators(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.casefold())

    extra_by_key = {remove_separators(name): name for name in extra_classes}
    for name in missing_classes:
        if other_name := extra_by_key.get(remove_separators(name)):
            raise ValueError(
                f"The labels have the class {name!r}, but the file in {directory} is named after "
                f"{other_name!r}. Rename it."
            )
    if missing_classes:
        extras = f" It has files for {format_truncated_list(extra_classes)}, which the labels lack."
        warnings.warn(
            f"{directory} has no file for {format_truncated_list(missing_classes)}, whose AP is "
            f"therefore 0.{extras if extra_classes else ''}",
            stacklevel=5,
        )
