"""Reader for ICDAR's format: one text file per image, with a region and a transcript per line."""

import itertools
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from arraymetrics._core.progress import ProgressCallback, open_progress_bar
from arraymetrics._instances.geometry.polygons import POLYGONS
from arraymetrics.io._directories import File, open_directory
from arraymetrics.io._file_parsing import parse_files
from arraymetrics.io._icdar_lines import IcdarShape, Line, parse_regions, split_line

# One dict per image, with `polygons` [N, V, 2], and optionally `scores` [N] and N `texts`.
SpottingInput: TypeAlias = list[dict[str, Any]]

# Some tools write no file for an image without detections, so only a larger fraction is reported.
_MAX_FRACTION_WITHOUT_RESULTS = 0.1
_FILE_PREFIX_PATTERN = re.compile(r"^(gt|res)_")


def load_icdar(
    ground_truth: Path,
    results: Path,
    *,
    shape: IcdarShape | None = None,
    scores: bool | None = None,
    progress: bool = False,
) -> tuple[SpottingInput, SpottingInput]:
    """Read and validate ICDAR ground truth and a model's results.

    Args:
        ground_truth: A directory or zip file with a file such as `gt_img_1.txt` per image.
        results: A directory or zip file with a file such as `res_img_1.txt` per image.
        shape: What the coordinates describe. By default, the lines of each side must prove it.
        scores: Whether each result has a score after its coordinates. By default, it has if that
            field is a number from 0 to 1 on every line.
        progress: Whether to show a progress bar if standard error is a terminal.

    Returns:
        The predictions and the targets for `text_spotting`. Each has `texts` only if at least one
        of its lines has a transcript.
    """
    with open_progress_bar(progress) as show_progress:
        targets = _read_lines(ground_truth, None, show_progress)
        preds = _read_lines(results, targets.keys(), show_progress)
    missing_count = len(targets) - len(preds)
    if missing_count > len(targets) * _MAX_FRACTION_WITHOUT_RESULTS:
        warnings.warn(
            f"{missing_count:,} of the {len(targets):,} images have no file in {results}, so their "
            "words count as missed.",
            stacklevel=2,
        )
    return (
        _build_spotting_input([preds.get(image_id, []) for image_id in targets], shape, scores),
        _build_spotting_input(list(targets.values()), shape, scores=False),
    )


def count_regions(images: SpottingInput) -> int:
    """Count the polygons of all images."""
    return sum(len(image[POLYGONS]) for image in images)


def _read_lines(
    directory: Path, ground_truth_ids: Collection[str] | None, show_progress: ProgressCallback
) -> dict[str, list[Line]]:
    """Read the lines of each file, by image id.

    Args:
        directory: A directory or zip file.
        ground_truth_ids: The image ids that results may have, or None to read the ground truth.
        show_progress: The progress callback.
    """
    is_ground_truth = ground_truth_ids is None
    file_by_image: dict[str, File] = {}
    with open_directory(directory, ".txt", allow_empty=not is_ground_truth) as files:
        for stem, file in files.items():
            image_id = _FILE_PREFIX_PATTERN.sub("", stem)
            if image_id in file_by_image:
                raise ValueError(f"{file.path} is the second file for the image {image_id!r}.")
            if is_ground_truth and stem.startswith("res_"):
                raise ValueError(
                    f"{file.path} is named like a results file. Are the ground truth and results "
                    "swapped?"
                )
            if ground_truth_ids is not None and image_id not in ground_truth_ids:
                raise ValueError(f"{file.path} has no ground truth, such as gt_{image_id}.txt.")
            file_by_image[image_id] = file
        # Splitting a line takes less time than receiving its fields from a worker.
        numbered_lines = parse_files(
            lambda file: list(file.read_nonblank_lines()),
            list(file_by_image.values()),
            f"Reading {directory.name}",
            show_progress,
        )
    lines_by_image = {
        image_id: [split_line(file.path, line_number, line) for line_number, line in lines]
        for (image_id, file), lines in zip(file_by_image.items(), numbered_lines, strict=True)
    }
    if is_ground_truth and not any(lines_by_image.values()):
        raise ValueError(f"The files in {directory} contain no words.")
    return lines_by_image


def _build_spotting_input(
    lines_per_image: list[list[Line]], shape: IcdarShape | None, scores: bool | None
) -> SpottingInput:
    """Convert each image's lines to a dict. Omit `texts` if every transcript is empty."""
    all_regions = parse_regions(list(itertools.chain(*lines_per_image)), shape, scores)
    has_texts = any(region.text for region in all_regions)
    has_scores = any(region.score is not None for region in all_regions)
    images: SpottingInput = []
    remaining_regions = iter(all_regions)
    for lines in lines_per_image:
        regions = list(itertools.islice(remaining_regions, len(lines)))
        polygons = [region.coordinates for region in regions]
        width = max(map(len, polygons), default=8)
        padded = [points + points[-2:] * ((width - len(points)) // 2) for points in polygons]
        image: dict[str, Any] = {POLYGONS: np.reshape(padded, (-1, width // 2, 2))}
        if has_scores:
            image["scores"] = np.array([region.score for region in regions])
        if has_texts:
            image["texts"] = [region.text for region in regions]
        images.append(image)
    return images
