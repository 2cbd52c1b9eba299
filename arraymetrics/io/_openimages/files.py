"""`load_openimages`: combine the boxes, the image-level labels, the hierarchy and the results."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arraymetrics._array.backend import find_min_int_dtype
from arraymetrics._array.rows import take_rows
from arraymetrics._core.accumulator import Table
from arraymetrics._core.progress import open_progress_bar
from arraymetrics._instances import limits
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._metrics.average_precision.hierarchy import (
    Hierarchy,
    build_hierarchy,
    expand_boxes,
    expand_labels,
    stack_labels,
)
from arraymetrics._metrics.average_precision.protocols.federated import NEGATIVE
from arraymetrics._metrics.average_precision.protocols.openimages import GROUP_OF, POSITIVE
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._validation.coverage import has_excess_background
from arraymetrics.io._dataset import DataSet
from arraymetrics.io._directories import ImageList, PathLike, read_image_ids
from arraymetrics.io._lines import format_truncated_list
from arraymetrics.io._matching import sort_by_image
from arraymetrics.io._openimages.classes import encode_ancestors, read_ancestors, read_display_names
from arraymetrics.io._openimages.tables import CsvTable, iter_records, read_table

_IMAGE, _LABEL = _ID_COLUMNS = "ImageID", "LabelName"
_CORNERS = ("XMin", "YMin", "XMax", "YMax")
_FLAG_VALUES = {
    **dict.fromkeys(("0", "0.0", "false", "False", "FALSE"), 0),
    **dict.fromkeys(("1", "1.0", "true", "True", "TRUE"), 1),
}
_GROUP_OF_VALUES = _FLAG_VALUES | {"-1": 0, "-1.0": 0}  # the training set has -1 for unknown


@dataclass(eq=False, repr=False, kw_only=True)
class OpenImagesFiles(DataSet):
    """A data set whose targets have the column "is_group_of"."""

    def _prepare_tables(self, settings: Settings) -> tuple[Table, Table]:
        """Make the group-of boxes crowds, under a protocol that has no groups."""
        if GROUP_OF in settings.schema.fields["target"]:
            return self.preds, self.targets
        return self.preds, self.targets | {"iscrowd": self.targets[GROUP_OF]}


def load_openimages(
    boxes: PathLike,
    results: PathLike,
    *,
    labels: PathLike | None,
    hierarchy: PathLike | None,
    class_descriptions: PathLike | None = None,
    images: ImageList | None = None,
    progress: bool = False,
) -> DataSet:
    """Read and validate Open Images annotations and results. The protocol is `"openimages"`.

    The CSV files have a header, and are decompressed if their name ends in `.gz`. The challenge's
    metric needs both `labels` and `hierarchy`, so neither has a default.

    Args:
        boxes: A CSV file with `ImageID`, `LabelName`, `XMin`, `XMax`, `YMin`, `YMax` and
            `IsGroupOf`.
        results: A CSV file with `ImageID`, `LabelName`, `Score` and the four corners.
        labels: A CSV file of verified image-level labels, with `ImageID`, `LabelName` and
            `Confidence`. None evaluates every class in every image.
        hierarchy: The JSON file of the class hierarchy, by which `boxes` and `labels` are expanded
            unless they already are. None leaves them as they are.
        class_descriptions: A CSV file with a `LabelName` and a display name in each row.
        images: The images to evaluate, as a list or as a file with one per line.
        progress: Whether to show a progress bar if standard error is a terminal.

    Raises:
        OSError: If a file cannot be read.
        ValueError: If a file is invalid, or the results do not correspond to the annotations.
    """
    ancestors = None if hierarchy is None else read_ancestors(Path(hierarchy))
    with open_progress_bar(progress) as show_progress:
        show_progress("Reading", 0)
        box_table = read_table(Path(boxes), [*_ID_COLUMNS, "IsGroupOf"], _CORNERS)
        label_tables = []
        if labels is not None:
            label_tables = [_read_labels(Path(labels))]
        show_progress("Reading", 0.3)
        result_table = read_table(Path(results), _ID_COLUMNS, [*_CORNERS, "Score"])
    for table in (box_table, *label_tables, result_table):
        _check_ids(table)
    _check_annotated_images(box_table, label_tables)

    label_names = sorted(ancestors or _collect_values(_LABEL, [box_table, result_table]))
    limits.check_limit("classes", len(label_names), limits.CLASSES)
    label_by_name = {name: label for label, name in enumerate(label_names)}
    relatives = build_hierarchy(encode_ancestors(ancestors, label_by_name) if ancestors else {})
    image_ids = _select_images([box_table, *label_tables], result_table, images)
    image_by_id = {image_id: index for index, image_id in enumerate(image_ids)}

    box_labels = box_table.decode_column(_LABEL, label_by_name, f"a class of {hierarchy}")
    _check_result_classes(result_table, ancestors, [box_table, *label_tables])
    if label_tables:
        per_image = _build_label_lists(label_tables[0], image_by_id, label_by_name, relatives)
    else:
        all_labels = np.arange(len(label_names), dtype=np.int32)
        per_image = {  # a class with a box is evaluated anyway, so all can be listed as negative
            NEGATIVE: np.broadcast_to(all_labels, (len(image_ids), len(all_labels))),
            POSITIVE: np.empty((len(image_ids), 0), np.int32),
        }
    categories = dict(zip(label_names, label_names, strict=True))
    if class_descriptions is not None:
        categories = read_display_names(Path(class_descriptions), label_names)
    preds = {
        "image": result_table.texts[_IMAGE].map_values(image_by_id),
        "labels": result_table.texts[_LABEL].map_values(label_by_name),
        "index": np.arange(len(result_table.numbers)),
        "scores": result_table.numbers[:, 4].copy(),
        BOXES: result_table.numbers[:, :4].copy(),
    }
    del result_table, table  # before the predictions are sorted into another copy
    return OpenImagesFiles(
        iou_type=("bbox",),
        image_ids=image_ids,
        categories=categories,
        protocol="openimages",
        preds=preds,
        targets=_build_targets(box_table, image_by_id, box_labels, relatives),
        per_image=per_image,
    )


def _read_labels(path: Path) -> CsvTable:
    """Read the image-level labels. Raise for a file of boxes, which has the same columns."""
    _, header = next(iter_records(path), (0, []))
    table = read_table(path, [*_ID_COLUMNS, "Confidence"], ())
    if "xmin" in map(str.lower, header):
        raise ValueError(f"{path} has the column `XMin`; expected image-level labels, not boxes.")
    return table


def _check_ids(table: CsvTable) -> None:
    """Raise for a row without an image or a class."""
    for name in _ID_COLUMNS:
        nonempty_values = dict.fromkeys(filter(None, table.texts[name].values), 0)
        table.decode_column(name, nonempty_values, "an id")


def _check_annotated_images(boxes: CsvTable, label_tables: list[CsvTable]) -> None:
    """Raise if there are no boxes, or if the labels are of other images, which raises AP."""
    if not (box_ids := _collect_values(_IMAGE, [boxes])):
        raise ValueError(f"{boxes.path} has no rows; expected at least one box.")
    for table in label_tables:
        missing_ids = box_ids - _collect_values(_IMAGE, [table])
        if missing_ids == box_ids:
            raise ValueError(
                f"{table.path} has no label for any image of {boxes.path}, such as "
                f"{min(box_ids)!r}. Pass the labels of the same split."
            )
        if has_excess_background(len(missing_ids), len(box_ids)):
            warnings.warn(
                f"{table.path} has no label for {len(missing_ids):,} of the {len(box_ids):,} "
                f"images with boxes, such as {min(missing_ids)!r}. If it is incomplete, AP is too "
                "high.",
                stacklevel=3,
            )


def _collect_values(name: str, tables: Iterable[CsvTable]) -> set[str]:
    """Return the distinct values of the text column `name` in all `tables`."""
    return set().union(*(table.texts[name].values for table in tables)) - {""}


def _select_images(
    annotations: list[CsvTable], results: CsvTable, images: ImageList | None
) -> list[str]:
    """Return the sorted ids to evaluate, and check that the results are of those images."""
    annotated_ids = _collect_values(_IMAGE, annotations)
    result_ids = _collect_values(_IMAGE, [results])
    path = annotations[0].path
    selected_ids = None if images is None else read_image_ids(images)
    for source, ids in ((results.path, result_ids), ("`images`", selected_ids)):
        if ids and annotated_ids.isdisjoint(ids):
            raise ValueError(
                f"{source} has no `ImageID` in common with {path}. They start with {min(ids)!r} "
                f"and {min(annotated_ids)!r}."
            )
    if selected_ids is not None:
        return selected_ids
    has_labels, other_ids = len(annotations) > 1, result_ids - annotated_ids
    if has_excess_background(len(other_ids), len(result_ids)):
        outcome = "are left out" if has_labels else "count as false positives"
        warnings.warn(
            f"{len(other_ids):,} of the {len(result_ids):,} images in {results.path} have no "
            f"annotation, such as {min(other_ids)!r}. Their results {outcome}.",
            stacklevel=3,
        )
    return sorted(annotated_ids if has_labels else annotated_ids | result_ids)


def _check_result_classes(
    results: CsvTable, ancestors: dict[str, set[str]] | None, annotations: list[CsvTable]
) -> None:
    """Raise if no predicted class is known, and warn of those that the hierarchy lacks."""
    names = _collect_values(_LABEL, [results])
    known_names = set(ancestors or _collect_values(_LABEL, annotations))
    if names and known_names and names.isdisjoint(known_names):
        raise ValueError(
            f"{results.path} has no `LabelName` in common with the annotations. They start with "
            f"{min(names)!r} and {min(known_names)!r}."
        )
    if ancestors and (unknown_names := sorted(names - known_names)):
        warnings.warn(
            f"{results.path} has classes that the hierarchy lacks, whose results are left out: "
            f"{format_truncated_list(unknown_names)}.",
            stacklevel=3,
        )


def _build_targets(
    table: CsvTable, image_by_id: dict[str, int], labels: np.ndarray, hierarchy: Hierarchy
) -> Table:
    """Build the columns of the expanded boxes. A copy has the "index" of its original."""
    boxes = table.numbers
    table.check_rows(
        (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1]),
        lambda _: "has a box whose `XMin` or `YMin` exceeds its `XMax` or `YMax`",
    )
    targets = {
        "image": table.texts[_IMAGE].map_values(image_by_id),
        "labels": labels,
        "index": np.arange(len(boxes)),
        BOXES: boxes,
        GROUP_OF: table.decode_column("IsGroupOf", _GROUP_OF_VALUES, "0 or 1") == 1,
    }
    targets = sort_by_image(targets)
    rows, labels = expand_boxes(
        hierarchy, targets["image"], targets["labels"], targets[BOXES], by_image=False
    )
    return take_rows(targets, rows) | {"labels": labels}


def _build_label_lists(
    table: CsvTable,
    image_by_id: dict[str, int],
    label_by_name: dict[str, int],
    hierarchy: Hierarchy,
) -> Table:
    """Build both expanded lists `[images, width]`, without the classes that are not evaluated."""
    confidence = table.decode_column("Confidence", _FLAG_VALUES, "0 or 1, as verified labels have")
    images = table.texts[_IMAGE].map_values(image_by_id)
    labels = table.texts[_LABEL].map_values(label_by_name)
    if not (labels >= 0).any():
        raise ValueError(
            f"{table.path} has no label of an evaluated class, such as {min(label_by_name)!r}."
        )
    dtype, label_lists = find_min_int_dtype(len(label_by_name)), {}
    for name, value, relation in (
        (NEGATIVE, 0, hierarchy.descendants),
        (POSITIVE, 1, hierarchy.ancestors),
    ):
        rows = np.flatnonzero((confidence == value) & (images >= 0))
        list_images, list_labels = expand_labels(relation, images[rows], labels[rows])
        label_lists[name] = stack_labels(list_images, list_labels.astype(dtype), len(image_by_id))
    return label_lists
