"""Reader for the labels and results of DOTA's task 1, oriented boxes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from arraymetrics._core.arguments import check_choice
from arraymetrics._instances.geometry.polygons import POLYGONS
from arraymetrics.io._dataset import DataSet
from arraymetrics.io._devkit import DevkitFormat, load_devkit_files
from arraymetrics.io._directories import File, ImageList, PathLike
from arraymetrics.io._lines import is_finite_number, make_field_count_error, parse_numbers

DotaVersion: TypeAlias = Literal["1.0", "1.5", "2.0"]
DOTA_VERSIONS: tuple[DotaVersion, ...] = get_args(DotaVersion)

_HEADER_PATTERN = re.compile(r"\s*['\"]?[A-Za-z][\w ]*['\"]?:")  # matches "gsd:0.146"
_CLASS_ADDED_IN_1_5 = "container-crane"


def load_dota(
    labels: PathLike,
    results: PathLike,
    *,
    version: DotaVersion | None = None,
    images: ImageList | None = None,
    progress: bool = False,
) -> DataSet:
    """Read and validate DOTA labels and a model's results. The protocol is `"dota"`.

    Args:
        labels: A directory or zip file with one text file per image. A line has x and y of four
            corners, the class name, and optionally the `difficult` flag.
        results: A directory or zip file with one text file per class, such as `Task1_ship.txt`. A
            line has the image, the score, and x and y of four corners.
        version: `"1.0"`, the default, ignores difficult objects. `"1.5"` and `"2.0"` evaluate them.
        images: The images to evaluate, as a list or as a file with one per line.
        progress: Whether to show a progress bar if standard error is a terminal.

    Raises:
        OSError: If a file cannot be read.
        ValueError: If a file is invalid, or the results do not correspond to the labels.
    """
    if version is not None:
        check_choice("version", version, DOTA_VERSIONS)
    devkit = DevkitFormat(
        protocol="dota",
        iou_type="polygon",
        geometry_column=POLYGONS,
        geometry_shape=(4, 2),
        coordinate_count=8,
        label_suffix=".txt",
        example_results_name="Task1_ship.txt",
        read_objects=_read_objects,
    )
    dataset = load_devkit_files(devkit, Path(labels), Path(results), images, progress)
    if version not in (None, "1.0"):
        dataset.targets["difficult"][:] = False
    elif version is None and _CLASS_ADDED_IN_1_5 in dataset.categories.values():
        raise ValueError(
            f"The files have the class {_CLASS_ADDED_IN_1_5!r}, which DOTA 1.0 lacks. Pass "
            "`version` (--version): '1.0' ignores difficult objects, and later ones evaluate them."
        )
    return dataset


def _read_objects(file: File) -> Iterator[tuple[str, list[float]]]:
    """Yield each object's class name, and its 8 coordinates followed by the `difficult` flag."""
    for line_number, line in file.read_nonblank_lines():
        if ":" in line and _HEADER_PATTERN.match(line):
            continue
        fields = line.split()
        if len(fields) not in (9, 10):
            expected = "8 coordinates, the class and optionally `difficult`"
            raise make_field_count_error(file.path, line_number, len(fields), expected)
        class_name = fields[8]
        if not is_finite_number(fields[0]) and is_finite_number(class_name):
            raise ValueError(
                f"{file.path} looks like a results file. Are the labels and results swapped?"
            )
        difficult = fields[9] if len(fields) == 10 else "0"
        yield class_name, parse_numbers(file.path, line_number, [*fields[:8], difficult])
