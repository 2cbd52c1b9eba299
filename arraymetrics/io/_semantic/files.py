"""Evaluate semantic segmentation from two directories of PNG files."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from arraymetrics._array.loops import iter_concurrently
from arraymetrics._core.arguments import as_flag, build_settings
from arraymetrics._core.evaluation import compute_state, validate_state
from arraymetrics._core.progress import open_progress_bar
from arraymetrics._metrics.segmentation.semantic.accumulator import SemanticAccumulator
from arraymetrics._metrics.segmentation.semantic.counting import INVALID_TARGETS
from arraymetrics._metrics.segmentation.semantic.image_counts import read_image_counts
from arraymetrics._metrics.segmentation.semantic.options import IgnoreIndex, SemanticOptions
from arraymetrics.io._directories import File, ImageList, PathLike, reopen_file
from arraymetrics.io._png import read_label_map
from arraymetrics.io._semantic.pairing import Directory, FilePair, open_pairs
from arraymetrics.report._names import ClassNames
from arraymetrics.report._segmentation.api import build_images, resolve_semantic_names
from arraymetrics.report._segmentation.label_maps import MapPair
from arraymetrics.report._segmentation.report import SegmentationReport
from arraymetrics.report._segmentation.semantic import (
    PixelCounts,
    SemanticEvaluation,
    convert_semantic_maps,
)

WHITE = 255  # the foreground of a black-and-white mask


def evaluate_semantic_files(  # noqa: D417  # `semantic_iou` documents the other arguments
    target_directory: PathLike,
    pred_directory: PathLike,
    num_classes: int,
    *,
    class_names: ClassNames | None = None,
    ignore_index: IgnoreIndex = "auto",
    reduce_zero_label: bool = False,
    binary: bool | None = None,
    images: ImageList | None = None,
    target_suffix: str = "",
    pred_suffix: str = "",
    image_suffix: str = "",
    progress: bool = False,
) -> SegmentationReport:
    """Evaluate two directories, or zip files, of PNG label maps. It needs the extra `files`.

    A grayscale file is read by its stored values, and a palette file by its indices. Files are
    paired by name, or by their paths below the directories if names repeat. A few pairs at a time
    are in memory, so the report's overlays read the files again. The other settings are those of
    [`semantic_iou`][arraymetrics.semantic_iou].

    Args:
        class_names: A name for each class, or a mapping from class index to name.
        binary: Whether 255 means class 1, as in black-and-white masks. The default raises if, with
            up to two classes, the targets or the predictions have 255 and never 1.
        images: Evaluate only these: names, or a text file with one on each line.
        target_suffix: What follows an image's id in the name of its target, such as
            `"_gtFine_labelTrainIds"`. Files without it are skipped.
        pred_suffix: The same for its prediction.
        image_suffix: The same for its photograph, by which `save_html` finds that.
        progress: Whether to show a progress bar on a terminal.

    Raises:
        ValueError: For an image in only one directory, a file with colors or of another size,
            or a target outside the classes. The message names the file.
    """
    accumulator = build_settings(SemanticOptions, locals())._resolve_settings(diagnostics=True)
    # The reader tests for black-and-white masks itself, so as to name the directory and `binary`.
    accumulator = dataclasses.replace(accumulator, rejects_white_masks=False)
    names = resolve_semantic_names(accumulator.num_classes, class_names)
    reader = _Reader(accumulator, None if binary is None else as_flag("binary", binary))
    directories = (
        Directory(Path(target_directory), target_suffix),
        Directory(Path(pred_directory), pred_suffix),
    )
    results: list[_PairResult] = []
    with open_pairs(*directories, images) as pairs, open_progress_bar(progress) as show_progress:
        for result in iter_concurrently(reader.measure_pair, pairs):
            show_progress("Reading label maps", len(results) / len(pairs))
            results.append(result)
    reader.check_values(directories, pairs, results)
    paths = [(pair.target.path, pair.pred.path) for pair in pairs]
    load_maps = functools.partial(reader.load_maps, directories, paths)
    cells = [result.cells for result in results]
    image = np.repeat(np.arange(len(cells)), [array.shape[1] for array in cells])
    ids = [pair.image_id for pair in pairs]
    report_images = build_images(len(ids), ids, [image_id + image_suffix for image_id in ids])
    rows, classes = PixelCounts(image, *np.concat(cells, axis=1)), np.arange(len(names))
    return SegmentationReport(
        SemanticEvaluation(classes, names, report_images, load_maps, rows, accumulator)
    )


class _PairResult(NamedTuple):
    """What is kept of a pair of files."""

    cells: np.ndarray  # [3, cells]: the true class, the predicted class and the pixel count
    has_one_and_white: list[tuple[bool, bool]]  # for the target and the prediction, if it matters
    unknown_pred: int | None  # a predicted value that is neither a class nor ignored


@dataclasses.dataclass(frozen=True)
class _Reader:
    """Reads and counts pairs of files. Several threads may use it at once."""

    accumulator: SemanticAccumulator
    binary: bool | None

    @property
    def _may_be_binary(self) -> bool:
        return self.binary is None and self.accumulator.num_classes <= 2

    def read_pair(self, target_file: File, pred_file: File) -> MapPair:
        """Read two label maps of equal size."""
        target, preds = self._read_file(target_file), self._read_file(pred_file)
        if target.shape != preds.shape:
            target_size, pred_size = ("{1} x {0}".format(*array.shape) for array in (target, preds))
            raise ValueError(
                f"{pred_file.path} has {pred_size} pixels, but {target_file.path} has "
                f"{target_size}. Resize the predictions to their targets, by nearest neighbors."
            )
        return MapPair(preds, target)

    def load_maps(
        self, directories: Sequence[Directory], paths: Sequence[tuple[str, str]], position: int
    ) -> MapPair:
        """Read the target and the prediction at `paths[position]` again, for an overlay."""
        with (
            reopen_file(directories[0].path, paths[position][0]) as target_file,
            reopen_file(directories[1].path, paths[position][1]) as pred_file,
        ):
            return convert_semantic_maps(self.accumulator, *self.read_pair(target_file, pred_file))

    def measure_pair(self, pair: FilePair) -> _PairResult:
        """Count the pixels of a pair."""
        accumulator, (preds, target) = self.accumulator, self.read_pair(pair.target, pair.pred)
        try:
            state = compute_state(accumulator, preds, target)
            if state.counters[INVALID_TARGETS]:
                validate_state(accumulator, state)
        except ValueError as error:
            is_mask = self._may_be_binary and WHITE in target
            hint = " If 255 means class 1, pass binary=True (--binary)." if is_mask else ""
            raise ValueError(f"{pair.target.path}: {error}{hint}") from None
        cells, unknown_pred, flags = np.stack(read_image_counts(state)[2:]), None, []
        if (cells[1] == accumulator.num_classes).any():
            values = np.unique(preds[preds >= accumulator.num_classes]).tolist()
            unknown_pred = next((x for x in values if x != accumulator.ignore_index), None)
        if self._may_be_binary:
            flags = [(1 in array, WHITE in array) for array in (target, preds)]
        return _PairResult(cells, flags, unknown_pred)

    def check_values(
        self,
        directories: Sequence[Directory],
        pairs: Sequence[FilePair],
        results: Sequence[_PairResult],
    ) -> None:
        """Raise for black-and-white masks, and warn about predictions outside the classes."""
        if self._may_be_binary:
            flags = np.any([result.has_one_and_white for result in results], axis=0)
            for directory, (has_one, has_white) in zip(directories, flags, strict=True):
                if has_white and not has_one:
                    raise ValueError(
                        f"The files in {directory.path} have the value 255 and never 1, as "
                        "black-and-white masks do. If 255 means class 1, pass binary=True "
                        "(--binary) with 2 classes. If it means no class, pass binary=False "
                        "(--no-binary)."
                    )
        for pair, result in zip(pairs, results, strict=True):
            if result.unknown_pred is not None:
                warnings.warn(
                    f"{pair.pred.path} has the value {result.unknown_pred}, but predictions are "
                    f"classes from 0 to {self.accumulator.num_classes - 1}. All pixels with other "
                    "values count as wrong.",
                    stacklevel=3,
                )
                return

    def _read_file(self, file: File) -> np.ndarray:
        labels = read_label_map(file)
        if not self.binary:
            return labels
        if (gray_values := labels[(labels > 1) & (labels != WHITE)]).size:
            raise ValueError(
                f"{file.path} has the value {gray_values[0]}, but a binary mask has only 0 and "
                "either 1 or 255. Apply a threshold, and resize masks by nearest neighbors."
            )
        return np.minimum(labels, 1)
