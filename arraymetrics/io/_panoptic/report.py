"""Evaluate panoptic segmentation from COCO's files."""

import functools
from pathlib import Path

from arraymetrics._core.progress import open_progress_bar
from arraymetrics.io._directories import PathLike
from arraymetrics.io._panoptic.files import open_panoptic_files, read_id_map
from arraymetrics.report._segmentation.api import build_panoptic_report
from arraymetrics.report._segmentation.label_maps import MapPair, subsample_map
from arraymetrics.report._segmentation.report import PanopticReport


def evaluate_panoptic_files(
    ground_truth: PathLike,
    results: PathLike,
    *,
    target_directory: PathLike | None = None,
    pred_directory: PathLike | None = None,
    progress: bool = False,
) -> PanopticReport:
    """Evaluate files in COCO's panoptic format. It needs the extra `files`.

    A few PNG files at a time are in memory, so the report's overlays read them again.

    Args:
        ground_truth: The JSON file of the targets, whose `annotations` are the images to evaluate.
        results: The JSON file of the predictions.
        target_directory: The directory of the targets' PNG files. By default it is named as their
            JSON file, without `.json`.
        pred_directory: The same for the predictions.
        progress: Whether to show a progress bar on a terminal.

    Raises:
        ValueError: For an image without a prediction, an unknown class, or a predicted id that is
            in only one of the PNG file and the JSON file. The message names the file.
    """
    files = open_panoptic_files(
        ground_truth, results, target_directory=target_directory, pred_directory=pred_directory
    )
    with open_progress_bar(progress) as show_progress:
        accumulator, state = files.measure_images(diagnostics=True, on_progress=show_progress)
    paths = [(image.pred_path, image.target_path) for image in files.images]
    return build_panoptic_report(
        accumulator,
        state,
        files.class_names,
        [image.id for image in files.images],
        functools.partial(_load_maps, paths),
        [image.file_name or image.target_path.stem for image in files.images],
    )


def _load_maps(paths: list[tuple[Path, Path]], position: int) -> MapPair:
    return MapPair(*(subsample_map(read_id_map(path)) for path in paths[position]))
