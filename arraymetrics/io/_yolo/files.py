"""`load_yolo`: pairing of label files with prediction files, and their `DataSet`."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from arraymetrics._core.arguments import check_choice
from arraymetrics._core.progress import open_progress_bar
from arraymetrics._instances.geometry import get_shape_type
from arraymetrics._instances.geometry.masks import MASKS, PIXELS, RLE
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._validation.coverage import has_excess_background
from arraymetrics.io._dataset import DataSet, ImageDicts
from arraymetrics.io._directories import ImageList, PathLike, open_directory, read_image_ids
from arraymetrics.io._image_sizes import ImageSizes, read_image_sizes
from arraymetrics.io._lines import format_truncated_list
from arraymetrics.io._yolo.config import read_config
from arraymetrics.io._yolo.layout import (
    YOLO_TASKS,
    YoloTask,
    find_label_layout,
    find_prediction_layout,
)
from arraymetrics.io._yolo.rows import Rows, read_rows
from arraymetrics.io._yolo.shapes import build_table
from arraymetrics.report._names import ClassNames

IOU_TYPE_BY_TASK = {"detect": "bbox", "segment": "segm", "pose": "keypoints", "obb": "polygon"}

_CLASS_NAMES_STEM = "classes"  # LabelImg saves classes.txt in the label directory


@dataclass(eq=False, repr=False, kw_only=True)
class YoloFiles(DataSet):
    """A data set whose shapes are normalized, unless they are keypoints.

    Attributes:
        sigmas: The default `sigmas` of a report of keypoints, and otherwise None.
    """

    sigmas: tuple[float, ...] | None = None

    def to_lists(self) -> tuple[ImageDicts, ImageDicts]:
        """Convert predictions and targets as `DataSet` does. Masks are lists of RLE dicts."""
        preds, targets = super().to_lists()
        if RLE not in self.targets:
            return preds, targets
        from arraymetrics._instances.geometry.rle import to_rle_dicts  # it needs an extra

        images: list[dict[str, Any]] = preds + targets
        for image in images:
            image[MASKS] = to_rle_dicts(image.pop(RLE))
            del image[PIXELS]
        return preds, targets

    def _parse_settings(self, options: dict[str, Any]) -> Settings:
        """Parse the report's options, and reject those that require sizes in pixels."""
        if self.sigmas is not None:
            return super()._parse_settings(options | {"sigmas": self._resolve_sigmas(options)})
        if options.get("area_ranges"):
            raise ValueError("YOLO files have no image sizes, so `area_ranges` is not supported.")
        settings = super()._parse_settings(options | {"area_ranges": {}})
        if settings.eval_protocol.inclusive_corners and self.iou_type == ("bbox",):
            raise ValueError(
                f"The protocol {settings.protocol!r} requires boxes in pixels, but YOLO files have "
                "normalized boxes and no image sizes."
            )
        return settings

    def _resolve_sigmas(self, options: dict[str, Any]) -> Any:
        """Return the report's `sigmas`, with class ids and names replaced by labels."""
        sigmas = options.get("sigmas")
        if not isinstance(sigmas, Mapping):
            return self.sigmas if sigmas is None else sigmas
        labels = {key: label for label, keys in enumerate(self.categories.items()) for key in keys}
        if unknown_keys := [key for key in sigmas if key not in labels]:
            raise ValueError(
                f"`sigmas` has unknown classes: {format_truncated_list(unknown_keys)}."
            )
        return {labels[key]: skeleton for key, skeleton in sigmas.items()}


def load_yolo(
    labels: PathLike,
    predictions: PathLike,
    *,
    task: YoloTask | None = None,
    iou_type: Literal["bbox", "boundary"] | None = None,
    names: PathLike | ClassNames | None = None,
    images: ImageList | None = None,
    image_sizes: ImageSizes | None = None,
    progress: bool = False,
) -> DataSet:
    """Read and validate YOLO labels and a model's predictions. The protocol is `"ultralytics"`.

    Except for poses, coordinates remain normalized. IoU is the same as in pixels, but there are no
    results by object size, and the VOC protocols are not supported for boxes, which are cxcywh.

    Args:
        labels: A directory or zip file with one text file per image that has objects.
        predictions: A directory or zip file in the same format, with the score as the last field.
        task: What the lines hold: boxes for `"detect"`, polygons for `"segment"`, a box and
            keypoints for `"pose"`, or four corners for `"obb"`. Without it, the predictions must
            be boxes or poses.
        iou_type: `"bbox"` evaluates boxes instead of the shapes of the task, and `"boundary"`
            the boundaries of the task `"segment"`.
        names: The class names: a list, a mapping from id to name, a `data.yaml`, or a text file
            with one name per line. The default is `classes.txt` in `labels`, if it exists. A
            `data.yaml` may also declare `kpt_shape` and `kpt_oks_sigmas`.
        images: The images to evaluate, as a list or as a file with one name or path per line. The
            default is every image that has a label file or a prediction file.
        image_sizes: Required for keypoints and boundaries: the directory of the images, a mapping
            from each image's name to its height and width, or one height and width for all images.
            For polygons it is otherwise optional, and sets the size of their masks.
        progress: Whether to show a progress bar if standard error is a terminal.

    Raises:
        OSError: If a file cannot be read.
        ValueError: If a file is invalid or ambiguous, or the predictions do not correspond to the
            labels.
    """
    if task is not None:
        check_choice("task", task, YOLO_TASKS)
    if iou_type is not None:
        check_choice("iou_type", iou_type, ("bbox", "boundary"))
    if iou_type == "boundary" and (task != "segment" or image_sizes is None):
        raise ValueError(
            "iou_type='boundary' needs task='segment' (--task segment), and `image_sizes` "
            "(--image-sizes), because the width of a boundary depends on the image's diagonal."
        )
    with (
        open_directory(Path(labels), ".txt") as label_files,
        open_directory(Path(predictions), ".txt", allow_empty=True) as pred_files,
        open_progress_bar(progress) as show_progress,
    ):
        pred_files.pop(_CLASS_NAMES_STEM, None)
        config = read_config(names, label_files.pop(_CLASS_NAMES_STEM, None))
        ids_with_file = label_files.keys() | pred_files.keys()
        image_ids = sorted(ids_with_file) if images is None else read_image_ids(images)
        label_rows = read_rows(label_files, image_ids, "Reading labels", show_progress)
        pred_rows = read_rows(pred_files, image_ids, "Reading predictions", show_progress)
    if not len(label_rows.counts):
        scope = "" if images is None else " on the listed images"
        raise ValueError(f"The files in {labels} contain no objects{scope}.")

    label_layout = find_label_layout(label_rows, task, config.keypoint_shape)
    pred_layout = find_prediction_layout(pred_rows, task, label_layout, iou_type == "bbox")
    shape_type = get_shape_type(iou_type or IOU_TYPE_BY_TASK[pred_layout.task])
    sizes = _read_applicable_sizes(image_sizes, image_ids, shape_type)
    targets = build_table(label_rows, label_layout, shape_type, sizes, has_scores=False)
    preds = build_table(pred_rows, pred_layout, shape_type, sizes, has_scores=True)
    if images is None:
        _check_file_pairing(predictions, label_files, pred_files)
    else:
        _warn_about_images_without_files(image_ids, ids_with_file)
    _check_repeated_predictions(predictions, pred_rows)

    class_names = config.class_names
    if class_names:
        _check_class_ids(class_names, label_rows, targets["labels"], preds["labels"])
    class_ids = np.unique(
        np.concat([targets["labels"], preds["labels"], np.fromiter(class_names, int)])
    )
    for table in preds, targets:
        table["labels"] = np.searchsorted(class_ids, table["labels"])
    distinct_rows = np.unique(label_rows.find_first_copies())
    return YoloFiles(
        iou_type=(iou_type or shape_type,),
        image_ids=image_ids,
        categories={key: class_names.get(key, str(key)) for key in class_ids.tolist()},
        protocol="ultralytics",
        box_format="cxcywh",
        preds=preds,
        targets={name: column[distinct_rows] for name, column in targets.items()},
        sigmas=config.resolve_sigmas(label_layout.keypoint_shape)
        if shape_type == "keypoints"
        else None,
    )


def _read_applicable_sizes(
    source: ImageSizes | None, image_ids: list[str], iou_type: str
) -> np.ndarray | None:
    """Return the image sizes `[images, 2]` if given. Keypoints need them, and masks may."""
    if source is None and iou_type == "keypoints":
        raise ValueError(
            "OKS depends on each image's aspect ratio, which YOLO files do not give. Pass "
            "`image_sizes` (--image-sizes), or iou_type='bbox' (--iou-type bbox) for the boxes."
        )
    if source is not None and iou_type not in ("keypoints", "segm"):
        raise ValueError(f"`image_sizes` applies only to keypoints and masks, not to {iou_type!r}.")
    return None if source is None else read_image_sizes(source, image_ids)


def _check_class_ids(
    names: Collection[int], label_rows: Rows, target_ids: np.ndarray, pred_ids: np.ndarray
) -> None:
    """Raise if a target's class has no name, and warn if a prediction's has none."""
    reason = f"has the class {{}}, which is not among the {len(names):,} names"
    label_rows.reject_lines(~np.isin(target_ids, list(names)), reason, target_ids)
    if unnamed_ids := np.setdiff1d(pred_ids, list(names)).tolist():
        warnings.warn(
            f"The predicted classes {format_truncated_list(unnamed_ids)} are not among the class "
            "names. Check that the model and the labels use the same class ids.",
            stacklevel=3,
        )


def _check_repeated_predictions(directory: PathLike, rows: Rows) -> None:
    """Raise if every line is repeated, as when ultralytics has appended to its own files."""
    first_rows = rows.find_first_copies()
    is_single = np.bincount(first_rows)[first_rows] == 1
    if len(first_rows) and not is_single.any():
        raise ValueError(
            f"Every line in {directory} occurs twice or more in its file, so several runs wrote to "
            "this directory. Save the predictions to an empty one."
        )
    if repeated_count := np.count_nonzero(first_rows != np.arange(len(first_rows))):
        warnings.warn(
            f"{repeated_count:,} lines in {directory} repeat a line of the same file. Each counts "
            "as a prediction. Did two runs write to this directory?",
            stacklevel=3,
        )


def _check_file_pairing(
    pred_directory: PathLike, label_ids: Collection[str], pred_ids: Collection[str]
) -> None:
    """Raise `ValueError` if no prediction file has a label file, and warn if many have none."""
    unlabeled_count = sum(image_id not in label_ids for image_id in pred_ids)
    if label_ids and pred_ids and unlabeled_count == len(pred_ids):
        raise ValueError(
            f"No file in {pred_directory} has the name of a label file: for example, "
            f"{min(pred_ids)!r} versus {min(label_ids)!r}. Are they for the same images?"
        )
    if has_excess_background(unlabeled_count, len(pred_ids)):
        warnings.warn(
            f"{unlabeled_count:,} of the {len(pred_ids):,} files in {pred_directory} have no "
            "label file, so all their predictions are false positives. Pass the list of images to "
            "confirm or change that.",
            stacklevel=3,
        )


def _warn_about_images_without_files(image_ids: list[str], ids_with_file: Collection[str]) -> None:
    """Warn if many listed images have no file, since a misspelled id counts as an empty image."""
    missing_ids = [image_id for image_id in image_ids if image_id not in ids_with_file]
    if has_excess_background(len(missing_ids), len(image_ids)):
        warnings.warn(
            f"{len(missing_ids):,} of the {len(image_ids):,} listed images have neither a label "
            "file nor a prediction file, so they count as empty: "
            f"{format_truncated_list(missing_ids)}.",
            stacklevel=3,
        )
