"""Load a COCO ground-truth file together with a results file."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._core.progress import ProgressCallback, open_progress_bar
from arraymetrics._instances.geometry import get_shape_type
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._instances.geometry.masks import MASKS, PIXELS, RLE
from arraymetrics._instances.geometry.rle import to_dense_masks
from arraymetrics._instances.geometry.sigmas import count_keypoints
from arraymetrics._metrics.average_precision.options import parse_settings
from arraymetrics._metrics.average_precision.protocols import PROTOCOLS
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics.io._coco import lvis, validation
from arraymetrics.io._coco.content import check_source_size, get_file_size, is_pipe
from arraymetrics.io._coco.ground_truth import GroundTruth, fill_missing_areas, read_ground_truth
from arraymetrics.io._coco.keypoints import resize_keypoints, resolve_sigmas
from arraymetrics.io._coco.results import (
    Results,
    drop_unknown_categories,
    finish_results,
    read_results,
    start_results,
)
from arraymetrics.io._coco.schema import Id
from arraymetrics.io._coco.source import Source, make_source
from arraymetrics.io._coco.subset import select_subset
from arraymetrics.io._dataset import DataSet, ImageDicts
from arraymetrics.io._directories import PathLike
from arraymetrics.io._lines import format_truncated_list
from arraymetrics.report import DetectionReport

_GROUND_TRUTH_SECONDS_PER_BYTE = 6e-9


@dataclass(eq=False, repr=False, kw_only=True)
class CocoFiles(DataSet):
    """The [`DataSet`][arraymetrics.io.DataSet] that `load_coco` returns.

    Images and categories are in order of id, and boxes are xywh.

    Attributes:
        class_frequencies: LVIS's `"r"`, `"c"` or `"f"` by category id; empty for other files.
    """

    class_frequencies: dict[Id, str]
    _ground_truth: GroundTruth
    _has_label_trials = True

    def to_lists(self) -> tuple[ImageDicts, ImageDicts]:
        """Convert predictions and targets to NumPy arrays, with one dict for each of `image_ids`.

        Boxes are xywh and masks are dense. Labels are the category ids, or positions in
        `categories` if some id is not an integer from 0 to 2,147,483,646. Targets have
        `ignore` if the file sets it on any, and an LVIS file's lists of labels.
        """
        shape_types = _list_shape_types(self.iou_type)
        shape_names = [BOXES] if shape_types != ("segm",) else []
        shape_names += [KEYPOINTS] if "keypoints" in self.iou_type else []
        shape_names += [RLE] if "segm" in shape_types else []
        flag_names = ["iscrowd", "ignore"] if self.targets["ignore"].any() else ["iscrowd"]
        preds, targets = self._split_tables(
            _select_columns(self.preds, "scores", *shape_names),
            _select_columns(fill_missing_areas(self.targets), *flag_names, "area", *shape_names),
        )
        if "segm" in shape_types:
            mask_sizes = self._ground_truth.coco_index.mask_sizes.tolist()
            for images in (preds, targets):
                for image, size in zip(images, mask_sizes, strict=True):
                    image[MASKS] = to_dense_masks(image.pop(RLE), size)
        return preds, targets

    def _parse_settings(self, options: dict[str, Any]) -> Settings:
        """Parse the options, with category ids and names replaced by labels.

        If the protocol reports results by class frequency, the file's frequencies are the default.
        """
        coco_index = self._ground_truth.coco_index
        if "keypoints" in self.iou_type:
            sigmas = resolve_sigmas(options.get("sigmas"), coco_index, self.targets)
            options = options | {"sigmas": sigmas}
        frequencies = options.get("class_frequencies")
        protocol = PROTOCOLS.get(options["protocol"])
        uses_frequencies = protocol is not None and bool(protocol.frequency_names)
        if frequencies is None and uses_frequencies and options.get("average", "macro") == "macro":
            frequencies = self.class_frequencies
        if frequencies is not None:
            frequency_by_label = lvis.resolve_frequencies(frequencies, coco_index)
            options = options | {"class_frequencies": frequency_by_label}
        return super()._parse_settings(options)

    def _prepare_tables(self, settings: Settings) -> tuple[Table, Table]:
        """Apply the protocol's detection limits and areas, and keep one keypoint per sigma."""
        preds, targets = lvis.apply_detection_limits(settings, self.preds), self.targets
        if settings.sigmas:
            keypoint_count = count_keypoints(settings.sigmas)
            preds, targets = (resize_keypoints(table, keypoint_count) for table in (preds, targets))
        if settings.eval_protocol.uses_mask_area and get_shape_type(settings.iou_type[0]) == "segm":
            preds = preds | {"area": preds[PIXELS]}
        return preds, targets

    def _describe_images(self) -> tuple[list[Any], np.ndarray]:
        """Return each image's `file_name`, and its `height` and `width` or zeros."""
        coco_index = self._ground_truth.coco_index
        return [image.file_name for image in coco_index.images], coco_index.image_sizes

    def _diagnose_report(self, report: DetectionReport) -> str | None:
        """Test the candidate conventions if the result is poor, then look for missing results."""
        message = None
        if 0 <= report.summary["map"] < validation.MAX_SUSPICIOUS_MAP:
            iou_type = get_shape_type(report.iou_type)
            ground_truth, preds = self._ground_truth, self.preds
            corrections = validation.iter_all_corrections(iou_type, ground_truth.coco_index, preds)
            message = validation.diagnose_conventions(iou_type, ground_truth, preds, corrections)
        return message or super()._diagnose_report(report)


def _list_shape_types(iou_types: Sequence[str]) -> tuple[str, ...]:
    """List the distinct IoU types whose shapes are read for `iou_types`."""
    return tuple(dict.fromkeys(map(get_shape_type, iou_types)))


def _select_columns(table: Table, *names: str) -> Table:
    """Keep "image", "labels", and those of `names` that `table` has."""
    return {name: table[name] for name in ("image", "labels", *names) if name in table}


def load_coco(
    ground_truth: Any,
    results: Any,
    iou_type: str | Sequence[str] = "bbox",
    *,
    image_ids: Iterable[Id] | Literal["results"] | None = None,
    category_ids: Iterable[Id] | None = None,
    progress: bool = False,
) -> CocoFiles:
    """Read and validate a COCO or LVIS data set and the results of a model on it.

    Each is a path to JSON, which may be compressed with gzip; the parsed JSON; or a `COCO` object
    of pycocotools. Objects are not modified.

    Values may be NumPy scalars, arrays or tensors, and keys that `iou_type` does not use are
    skipped. If any result has no listed image id, all ids are read as file names, with or without a
    directory and a suffix. `ignore_flag`, `ignored`, `difficult` and `is_difficult` mean `ignore`.
    `is_crowd`, `isCrowd`, `is_group_of` and `IsGroupOf` mean `iscrowd`.

    A polygon is a flat list, a list of points or an OpenCV contour. Keypoints are a flat list or a
    list of triples. A result has as many as its category, or is padded to the longest skeleton. A
    result's area is that of its box if the first result has one, and otherwise that of its mask or
    of the box around its keypoints. In a `COCO` object it is the `area` from `loadRes`. That rule
    can make the results by size differ from those of `to_lists`.

    Args:
        ground_truth: Has `images`, `categories` and `annotations`.
        results: A list of results, or a data set with them under `annotations`.
        iou_type: `"bbox"`, `"segm"`, `"boundary"`, several of those in a tuple, or `"keypoints"`.
        image_ids: The images to evaluate, or `"results"` for those that have any. By default all.
        category_ids: The categories to evaluate, by id or name. By default all.
        progress: Whether to show a progress bar if standard error is a terminal.

    Raises:
        OSError: If a file cannot be read.
        ValueError: If a file is invalid, or the results do not correspond to the ground truth.
    """
    iou_types = parse_settings({"iou_type": iou_type}).iou_type
    shape_types = _list_shape_types(iou_types)
    ground_truth_source = make_source(ground_truth, "ground_truth")
    results_source = make_source(results, "results")
    check_source_size(ground_truth_source)
    check_source_size(results_source)
    with open_progress_bar(progress) as show_progress:
        dataset, parsed_results = _read_sources(
            ground_truth_source, results_source, shape_types, show_progress
        )
    if "keypoints" in iou_types:
        keypoint_count = parsed_results.preds[KEYPOINTS].shape[1]
        dataset = dataset._replace(targets=resize_keypoints(dataset.targets, keypoint_count))
    preds = _resolve_unknown_categories(results_source, shape_types[0], dataset, parsed_results)
    if image_ids is not None or category_ids is not None:
        dataset, preds = select_subset(dataset, preds, image_ids, category_ids)
    coco_index = dataset.coco_index
    is_lvis, names = lvis.is_lvis(coco_index), coco_index.categories
    return CocoFiles(
        iou_type=iou_types,
        image_ids=[image.id for image in coco_index.images],
        categories={key: str(key if name is None else name) for key, name in names.items()},
        protocol="lvis" if is_lvis and "keypoints" not in iou_types else "coco",
        box_format="xywh",
        preds=preds,
        targets=dataset.targets,
        per_image=lvis.read_label_lists(coco_index),
        class_frequencies=lvis.read_frequencies(coco_index),
        _ground_truth=dataset,
    )


def _read_sources(
    ground_truth_source: Source,
    results_source: Source,
    shape_types: tuple[str, ...],
    show_progress: ProgressCallback,
) -> tuple[GroundTruth, Results]:
    """Read the ground truth while workers parse the results. Its errors are raised first."""
    read_targets = functools.partial(
        read_ground_truth, ground_truth_source, shape_types, show_progress
    )
    # The ground truth's masks need all workers themselves, and one process may write both pipes.
    if "segm" in shape_types or is_pipe(ground_truth_source) or is_pipe(results_source):
        ground_truth = read_targets()
        return ground_truth, read_results(results_source, shape_types, ground_truth, show_progress)
    busy_seconds = get_file_size(ground_truth_source) * _GROUND_TRUTH_SECONDS_PER_BYTE
    with contextlib.ExitStack() as stack:
        try:
            pending = stack.enter_context(start_results(results_source, shape_types, busy_seconds))
        except (OSError, ValueError):
            read_targets()
            raise
        ground_truth = read_targets()
        return ground_truth, finish_results(pending, ground_truth, show_progress)


def _resolve_unknown_categories(
    source: Source, iou_type: str, ground_truth: GroundTruth, results: Results
) -> Table:
    """Return the predictions in listed categories.

    Other categories give a warning, since a model may have more classes than the ground truth. They
    raise `ValueError` if a trial shows that the model numbers the same classes differently.
    """
    (preds, unknown_ids), coco_index = results, ground_truth.coco_index
    if not unknown_ids:
        return preds
    unknown_count = np.count_nonzero(preds["labels"] >= len(coco_index.categories))
    summary = (
        f"{unknown_count:,} results have an unknown category ({format_truncated_list(unknown_ids)})"
    )
    corrections = validation.iter_label_corrections(coco_index, preds, unknown_ids)
    if cause := validation.diagnose_conventions(iou_type, ground_truth, preds, corrections):
        raise ValueError(f"{source}: {summary}. {cause}")
    source.emit_warning(
        f"{summary}, and are left out. Check that the model uses the ground truth's ids."
    )
    return drop_unknown_categories(lvis.add_image_ranks(preds), coco_index)


def coco_to_tm(
    coco_preds: PathLike, coco_target: PathLike, iou_type: str | Sequence[str] = "bbox"
) -> tuple[ImageDicts, ImageDicts]:
    """Load files as [`to_lists`][arraymetrics.coco.CocoFiles.to_lists], in torchmetrics' dtypes.

    The results come first, as in torchmetrics, and boxes are xywh. Unlike there, images without
    annotations are kept, and images come in order of id.
    """
    integer_names = ("labels", "iscrowd", "ignore", *lvis.LABEL_LIST_KEYS)
    dtypes: dict[str, Any] = dict.fromkeys(integer_names, np.int32) | {MASKS: np.uint8}

    def cast_columns(image: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            name: column.astype(dtypes.get(name, np.float32), copy=False)
            for name, column in image.items()
        }

    preds, target = load_coco(coco_target, coco_preds, iou_type).to_lists()
    return [*map(cast_columns, preds)], [*map(cast_columns, target)]
