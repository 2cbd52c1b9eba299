"""Pair the images of two panoptic files, and measure their PNG files on several cores."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._array.loops import iter_concurrently
from arraymetrics._array.typing import as_native
from arraymetrics._core.accumulator import State
from arraymetrics._core.evaluation import accumulate_batches, compute_batch_state
from arraymetrics._core.progress import ProgressCallback, skip_progress
from arraymetrics._metrics.segmentation.panoptic.accumulator import PanopticQualityAccumulator
from arraymetrics._metrics.segmentation.panoptic.inputs import MAX_CPU_PART_PIXELS, Batch, Labels
from arraymetrics._metrics.segmentation.panoptic.options import PanopticOptions
from arraymetrics._metrics.segmentation.panoptic.segments import (
    INFO_DEFAULTS,
    resolve_host_segments,
)
from arraymetrics.io._coco.schema import Id
from arraymetrics.io._directories import File, PathLike
from arraymetrics.io._lines import format_truncated_list, open_file
from arraymetrics.io._panoptic.documents import (
    Segment,
    check_segments,
    get_default_directory,
    index_annotations,
    parse_categories,
    read_document,
)
from arraymetrics.io._png import read_packed_colors
from arraymetrics.io._processes import can_fork, map_in_processes

# Images are measured together up to this count, which amortizes the calls on small arrays.
_IMAGES_PER_TASK = 5
_SECONDS_PER_IMAGE = 0.005  # on one core, for COCO's sizes
_ID_ERRORS = ("unlisted_pred_ids", "empty_preds", "unlisted_target_ids")


class PanopticImage(NamedTuple):
    """An image with its predictions and targets. `file_name` is that of its photograph."""

    id: Id
    file_name: str | None
    pred_path: Path
    target_path: Path
    pred_segments: list[Segment]
    target_segments: list[Segment]


class _DecodedImage(NamedTuple):
    image: PanopticImage
    pred_ids: np.ndarray
    target_ids: np.ndarray


@dataclass(frozen=True)
class PanopticFiles:
    """Ground truth and results whose JSON files are parsed, and whose PNG files are not yet."""

    things: list[int]
    stuffs: list[int]
    class_names: dict[int, str]
    images: list[PanopticImage]
    target_directory: Path
    pred_directory: Path

    def measure_images(
        self, diagnostics: bool = False, on_progress: ProgressCallback = skip_progress
    ) -> tuple[PanopticQualityAccumulator, State]:
        """Read the PNG files, a few at a time, and return the metric with its state."""
        options = PanopticOptions(self.things, self.stuffs, diagnostics=diagnostics)
        accumulator = options._resolve_settings()
        starts = range(0, len(self.images), _IMAGES_PER_TASK)
        tasks = [self.images[start : start + _IMAGES_PER_TASK] for start in starts]
        measure_task = functools.partial(_measure_task, accumulator)
        # Forked workers do not contend for the GIL, but spawned ones start too slowly.
        with (
            map_in_processes(measure_task, tasks, _SECONDS_PER_IMAGE * len(self.images))
            if can_fork()
            else contextlib.nullcontext(iter_concurrently(measure_task, tasks))
        ) as results:
            states: list[State] = []
            for index, task_states in enumerate(results):
                on_progress("Matching segments", index / len(tasks))
                states += task_states
        return accumulator, accumulate_batches(accumulator, iter(states), HOST)


def open_panoptic_files(
    ground_truth: PathLike,
    results: PathLike,
    *,
    target_directory: PathLike | None = None,
    pred_directory: PathLike | None = None,
) -> PanopticFiles:
    """Parse and validate both JSON files, and check that the PNG files exist.

    Args:
        ground_truth: The JSON file of the targets, whose `annotations` are the images to evaluate.
        results: The JSON file of the predictions.
        target_directory: The directory of the targets' PNG files, by default named as their file.
        pred_directory: The same for the predictions.
    """
    target_path, pred_path = Path(ground_truth), Path(results)
    document = read_document(target_path)
    categories = parse_categories(target_path, document)
    targets = index_annotations(target_path, document)
    preds = index_annotations(pred_path, read_document(pred_path))
    if missing_ids := [targets[key].image_id for key in targets if key not in preds]:
        raise ValueError(
            f"{pred_path} has no annotation for the images {format_truncated_list(missing_ids)} of "
            f"{target_path}. Its image ids are "
            f"{format_truncated_list(pred.image_id for pred in preds.values())}."
        )
    if extra_ids := [preds[key].image_id for key in preds if key not in targets]:
        warnings.warn(
            f"{pred_path}: the images {format_truncated_list(extra_ids)} are not in {target_path}, "
            "and are left out.",
            stacklevel=2,
        )
    target_directory = _resolve_directory(target_path, target_directory)
    pred_directory = _resolve_directory(pred_path, pred_directory)
    file_names = {str(image.id): image.file_name for image in document.images or ()}
    images = []
    for key, target in targets.items():
        pred, png_paths = preds[key], []
        for path, directory, annotation in (
            (pred_path, pred_directory, pred),
            (target_path, target_directory, target),
        ):
            check_segments(path, annotation, categories)
            png_paths.append(directory / annotation.file_name)
            if not png_paths[-1].is_file():
                raise ValueError(
                    f"{path}, image {target.image_id!r}: the file {png_paths[-1]} does not exist."
                )
        file_name = file_names[key] if isinstance(file_names.get(key), str) else None
        segments = pred.segments_info, target.segments_info
        images.append(
            PanopticImage(target.image_id, file_name, png_paths[0], png_paths[1], *segments)
        )
    return PanopticFiles(*categories, images, target_directory, pred_directory)


def _resolve_directory(json_path: Path, directory: PathLike | None) -> Path:
    """Return the directory of the PNG files of `json_path`, raising if it does not exist."""
    path = get_default_directory(json_path) if directory is None else Path(directory)
    if not path.is_dir():
        hint = " By default it is named as that file, without `.json`." if directory is None else ""
        raise ValueError(
            f"{path} is not a directory; it must hold the PNG files of {json_path}.{hint}"
        )
    return path


def read_id_map(path: PathLike) -> np.ndarray:
    """Read the segment id R + 256 G + 65536 B of each pixel, as int32 `[H, W]`."""
    return read_packed_colors(File(str(path), functools.partial(open_file, Path(path))))


def _measure_task(
    accumulator: PanopticQualityAccumulator, images: Sequence[PanopticImage]
) -> list[State]:
    """Decode and measure consecutive `images`, raising if ids differ between PNG and JSON."""
    states = []
    for group in _decode_groups(images):
        state = compute_batch_state(accumulator, _build_batch(accumulator, group))
        if any(state.counters[name] for name in _ID_ERRORS):
            for decoded in group:
                _check_ids(decoded)
        states.append(state)
    return states


def _decode_groups(images: Sequence[PanopticImage]) -> Iterator[list[_DecodedImage]]:
    """Yield `images` with their id maps, in groups whose number of pixels is bounded."""
    group, pixel_count = [], 0
    for image in images:
        pred_ids, target_ids = read_id_map(image.pred_path), read_id_map(image.target_path)
        if pred_ids.shape != target_ids.shape:
            raise ValueError(
                f"{image.pred_path} has the height and width {list(pred_ids.shape)}, but "
                f"{image.target_path} has {list(target_ids.shape)}. Resize the prediction."
            )
        group.append(_DecodedImage(image, pred_ids, target_ids))
        pixel_count += pred_ids.size
        if pixel_count >= MAX_CPU_PART_PIXELS or image is images[-1]:
            yield group
            group, pixel_count = [], 0


def _build_batch(accumulator: PanopticQualityAccumulator, group: list[_DecodedImage]) -> Batch:
    """Convert decoded images to the input of `measure_batch`."""

    def build_labels(maps: list[Any], paths: list[Path], infos: list[list[Segment]]) -> Labels:
        shape = len(infos), max(1, *map(len, infos))
        table, areas = (
            np.full((*shape, len(INFO_DEFAULTS)), [*INFO_DEFAULTS.values()]),
            np.full(shape, -1),
        )
        for image, info in enumerate(infos):
            for row, segment in enumerate(info):
                table[image, row, :3] = segment.id, segment.category_id, bool(segment.iscrowd)
                areas[image, row] = -1 if segment.area is None else round(segment.area)
        names = [f"The `segments_info` of {path}" for path in paths]
        segments = resolve_host_segments(accumulator.settings, table, names)
        return Labels([ids[None] for ids in maps], segments._replace(areas=as_native(areas)))

    images, pred_maps, target_maps = map(list, zip(*group, strict=True))
    return Batch(
        build_labels(pred_maps, [x.pred_path for x in images], [x.pred_segments for x in images]),
        build_labels(
            target_maps, [x.target_path for x in images], [x.target_segments for x in images]
        ),
    )


def _check_ids(decoded: _DecodedImage) -> None:
    """Raise if a predicted id is in only one of PNG and JSON, or if no target id is in both."""
    image, pred_ids, target_ids = decoded
    for path, ids, segments, is_pred in (
        (image.target_path, target_ids, image.target_segments, False),
        (image.pred_path, pred_ids, image.pred_segments, True),
    ):
        present_ids, listed_ids = set(np.unique(ids).tolist()), {segment.id for segment in segments}
        differences = {
            "in the PNG file but not in `segments_info`": present_ids - listed_ids - {0},
            "in `segments_info` but not in the PNG file": listed_ids - present_ids,
        }
        is_disjoint = all(differences.values()) and not present_ids & listed_ids
        if is_disjoint or (is_pred and any(differences.values())):
            clauses = [
                f"the ids {format_truncated_list(sorted(values))} are {location}"
                for location, values in differences.items()
                if values
            ]
            hint = " An id is R + 256 G + 65536 B; OpenCV writes the channels in reverse order."
            raise ValueError(
                f"{path}, image {image.id!r}: {', and '.join(clauses)}."
                + (hint if all(differences.values()) else "")
            )
