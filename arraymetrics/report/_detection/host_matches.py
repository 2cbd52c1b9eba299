"""Copy a detection state to the host, and read its columns as NumPy arrays.

This module is the boundary between array API code and the report, which is plain NumPy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from arraymetrics._array.bits import has_any_bit
from arraymetrics._array.transfer import to_host
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.matching.lanes import get_lane_masks
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import (
    CLASSES,
    IMAGES,
    OTHER_TABLE,
    PREDS,
    TARGETS,
    MatchTable,
    get_image_indices,
)

ALL_AREAS = 0  # the index of the area range that includes every object


class HostPreds(NamedTuple):
    """`PredColumns` in NumPy."""

    label: np.ndarray  # [preds]: an index into the classes
    score: np.ndarray  # [preds]
    rank: np.ndarray  # [preds]: by score within its image
    areas: np.ndarray  # [preds]: a bit for each area range in which it may be a false positive
    matched: np.ndarray  # [preds, words]: the lanes in which it matched any target
    correct: np.ndarray  # [preds, words]: the lanes in which it matched a non-ignored target


class HostTargets(NamedTuple):
    """`TargetColumns` in NumPy."""

    label: np.ndarray  # [targets]: an index into the classes
    areas: np.ndarray  # [targets]: a bit for each area range in which it is not ignored


class HostAssignments(NamedTuple):
    """`AssignmentColumns` in NumPy. An index is relative to the image, and -1 means none."""

    reused_target: np.ndarray  # [preds]: the index of the crowd or similar that it matches
    reused_iou: np.ndarray  # [preds]
    matched_pred: np.ndarray  # [targets, thresholds]: an index; -1 for a reusable target
    matched_iou: np.ndarray  # [targets, thresholds]


class HostNeighbors(NamedTuple):
    """`NeighborColumns` in NumPy. An index is relative to the image."""

    agnostic_matched: np.ndarray  # `HostPreds.matched` of a class-agnostic matching
    agnostic_matched_pred: np.ndarray  # `HostAssignments.matched_pred` of that matching


class HostObjects(NamedTuple):
    """The evidence for the predictions or for the targets, from a state with diagnostics.

    The nearest objects are those of the other table, from an IoU of 0.1 and without ignored
    targets. A state that was saved without a column has NaN boxes and areas, and no nearest
    predictions.
    """

    box: np.ndarray  # [rows, 4] float32, the shape's bounding box as xyxy
    area: np.ndarray  # [rows], the one that selects the area range
    same_class_row: np.ndarray  # [rows], the row of the nearest object of its class, or -1
    same_class_iou: np.ndarray  # [rows], or 0
    other_class_row: np.ndarray  # [rows], likewise among the other classes
    other_class_iou: np.ndarray  # [rows]

    def find_nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the IoU `[rows]` of the nearest object of any class, or -1 and 0."""
        is_same_class = self.same_class_iou >= self.other_class_iou
        return (
            np.where(is_same_class, self.same_class_row, self.other_class_row),
            np.maximum(self.same_class_iou, self.other_class_iou),
        )


@dataclass(frozen=True, eq=False)
class HostMatches:
    """The matches of one IoU type, in NumPy and without padding rows.

    Attributes:
        settings: The evaluation's settings, restricted to that IoU type.
        table: The consolidated state.
        class_ids: `[classes]`, what users call each class: its label, or a file's category id.
    """

    settings: Settings
    table: MatchTable
    class_ids: np.ndarray

    @property
    def iou_type(self) -> str:
        """The one IoU type."""
        return self.settings.iou_type[0]

    @property
    def preds(self) -> HostPreds:
        """The predictions, as matched within each class."""
        return self.get_preds("class")

    @property
    def targets(self) -> HostTargets:
        """The targets."""
        return HostTargets(*map(np.asarray, self.table.get_targets(self.iou_type)))

    @property
    def assignments(self) -> HostAssignments:
        """The matched pairs, which only a state with diagnostics has."""
        return HostAssignments(*map(np.asarray, self.table.get_assignments(self.iou_type)))

    @property
    def neighbors(self) -> HostNeighbors:
        """The class-agnostic matching, which only a state with diagnostics has."""
        return HostNeighbors(*map(np.asarray, self.table.get_neighbors(self.iou_type)))

    @property
    def shape_checksums(self) -> np.ndarray | None:
        """A checksum `[images]` of the targets' shapes, or None without diagnostics."""
        if not self.settings.diagnostics:
            return None
        return np.asarray(self.table.get_shape_checksums(self.iou_type))

    def get_preds(self, scope: str) -> HostPreds:
        """Return the predictions, as matched within each "class" or each "image"."""
        return HostPreds(*map(np.asarray, self.table.get_preds(self.iou_type, scope)))

    def collect_objects(self, table_name: str) -> HostObjects:
        """Collect the evidence for `PREDS` or `TARGETS`. It needs diagnostics."""
        columns = self.table.get_evidence(self.iou_type, table_name)
        *corners, area, same_index, same_iou, other_index, other_iou = map(np.asarray, columns)
        box = np.stack(corners, axis=1)
        other_offsets = self.get_image_offsets(OTHER_TABLE[table_name])
        offsets = other_offsets[self.get_image_indices(table_name)]
        same_row = np.where(same_iou > 0, offsets + same_index, -1)
        other_row = np.where(other_iou > 0, offsets + other_index, -1)
        return HostObjects(box, area, same_row, same_iou, other_row, other_iou)

    def get_column(self, table_name: str, column_name: str) -> np.ndarray:
        """Return a column by its stored key."""
        return self.table.tables[table_name][column_name]

    def get_image_indices(self, table_name: str) -> np.ndarray:
        """Return the image `[rows]` of each row of `PREDS` or `TARGETS`."""
        return np.asarray(get_image_indices(self.table.tables, table_name))

    def get_image_offsets(self, table_name: str) -> np.ndarray:
        """Return the row `[images + 1]` of `PREDS` or `TARGETS` at which each image starts."""
        row_counts = self.get_column(IMAGES, table_name)
        return np.cumulative_sum(row_counts, dtype=int, include_initial=True)

    def mark_present_classes(self) -> np.ndarray:
        """Mark `[classes]` those that have any prediction or target."""
        is_present = np.zeros(len(self.class_ids), bool)
        for table_name in (PREDS, TARGETS):
            is_present[self.get_column(table_name, "label")] = True
        return is_present

    def mark_evaluated_targets(self) -> np.ndarray:
        """Mark `[targets]` those that recall is measured against: not crowds or ignored ones."""
        return (self.targets.areas & (1 << ALL_AREAS)) != 0

    def count_targets(self) -> np.ndarray:
        """Count the non-ignored targets `[classes]`."""
        labels = self.targets.label[self.mark_evaluated_targets()]
        return np.bincount(labels, minlength=len(self.class_ids))

    def read_lanes(
        self, lane_mask: np.ndarray, area_index: int, thresholds: int | slice
    ) -> np.ndarray:
        """Unpack the bits of `lane_mask [rows, words]` for one area range.

        Returns:
            Booleans: `[rows]` if `thresholds` is an index, `[thresholds, rows]` if it is a slice.
        """
        all_lane_bits = get_lane_masks(self.settings.match_rules, lane_mask).single
        lane_bits = all_lane_bits[area_index, thresholds]
        word_index, bit = lane_bits.argmax(axis=-1), lane_bits.max(axis=-1, keepdims=True)
        rows = np.flatnonzero(np.asarray(has_any_bit(lane_mask)))  # most rows are zero
        flags = np.zeros((*lane_bits.shape[:-1], len(lane_mask)), bool)
        flags[..., rows] = lane_mask[rows].T[word_index] & bit
        return flags

    def mark_tp_and_fp(
        self, preds: HostPreds, area_index: int, thresholds: int | slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mark the true and the false positives, shaped as by `read_lanes`. Others are ignored."""
        is_in_range = (preds.areas >> area_index & 1) != 0
        is_evaluated = is_in_range & (preds.rank < self.settings.max_detections)
        is_fp = is_evaluated & ~self.read_lanes(preds.matched, area_index, thresholds)
        return self.read_lanes(preds.correct, area_index, thresholds), is_fp


def copy_matches_to_host(
    settings: Settings, tables: dict[str, Table], class_ids: np.ndarray | None
) -> HostMatches:
    """Copy the valid rows of consolidated `tables` to NumPy arrays that share no memory with them.

    Args:
        settings: The evaluation's settings, restricted to one IoU type.
        tables: The tables, in any array library and on any device.
        class_ids: `[classes]`, what users call each class; by default its label.
    """
    labels = np.array(to_host(tables[CLASSES]["label"]))
    class_ids = labels if class_ids is None else class_ids
    host_tables = {
        PREDS: _copy_valid_rows(tables[PREDS], "label"),
        TARGETS: _copy_valid_rows(tables[TARGETS], "label"),
        IMAGES: _copy_valid_rows(tables[IMAGES], PREDS),
        # A file without categories is evaluated with one unused label, which has no id.
        CLASSES: {"label": labels[: len(class_ids)]},
    }
    host_tables[PREDS]["score"] = _restore_float32(host_tables[PREDS]["score"])
    return HostMatches(settings, MatchTable(host_tables), class_ids)


def _copy_valid_rows(table: Table, sentinel_column: str) -> Table:
    """Copy the rows in which `sentinel_column` is not negative."""
    # With fixed shapes, a duplicate image leaves a padding row between valid ones.
    is_valid = to_host(table[sentinel_column]) >= 0
    rows = slice(None) if is_valid.all() else is_valid
    return {name: to_host(column)[rows].copy() for name, column in table.items()}


def _restore_float32(scores: np.ndarray) -> np.ndarray:
    """Cast `scores` to float32 if that is lossless, as it is if the user's scores were float32."""
    with np.errstate(over="ignore"):
        float32_scores = scores.astype(np.float32)
    return float32_scores if np.array_equal(float32_scores, scores) else scores
