"""The tables of a detection state. Their keys are stored in saved states, and never change.

`PREDS` and `TARGETS` hold the rows of all images end to end, in order of arrival. `IMAGES` has one
row for each image: its number of rows in each other table, under that table's name; its "id" and
"digest"; and whether it has a deferred error ("faulty"). `PAIRS` exists only for the `ious` of an
extended summary. `CLASSES` is added by `consolidate_state`.

With diagnostics, each object also has its "index" in the user's input. Objects then refer to each
other by *position*: the number of a row among the valid rows of its image.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from arraymetrics._array.backend import (
    cast,
    find_min_int_dtype,
    get_index_dtype,
    get_namespace,
    has_fixed_shapes,
)
from arraymetrics._array.rows import fill_padding_rows
from arraymetrics._array.segments import expand_segment_ids
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column, Table
from arraymetrics._instances.matching.lanes import count_words, get_area_bits_dtype
from arraymetrics._metrics.average_precision.settings import Settings

PREDS, TARGETS, IMAGES, PAIRS, CLASSES = "detections", "targets", "images", "pairs", "classes"
OTHER_TABLE = {PREDS: TARGETS, TARGETS: PREDS}


class PredColumns(NamedTuple):
    """The predictions' columns for one IoU type and scope. They come from `Matches`."""

    label: Array  # negative in padding rows
    score: Array
    rank: Array  # equal to `max_detections` if the prediction is beyond that limit
    areas: Array  # a bit for each area range in which it is a false positive if unmatched
    matched: Array  # [rows, words], the lanes in which it matched any target
    correct: Array  # [rows, words], the lanes in which it is a true positive


class TargetColumns(NamedTuple):
    """The targets' columns for one IoU type."""

    label: Array  # negative in padding rows
    areas: Array  # a bit for each area range in which it is not ignored


class AssignmentColumns(NamedTuple):
    """The matcher's `Assignments`, with positions in place of rows."""

    reused_target: Array  # [preds]
    reused_iou: Array
    matched_pred: Array  # [targets, thresholds]
    matched_iou: Array


class NeighborColumns(NamedTuple):
    """The outcome of the class-agnostic matching, with positions in place of rows."""

    agnostic_matched: Array  # [preds, words], as `PredColumns.matched` for one area range
    agnostic_matched_pred: Array  # [targets, thresholds], as `AssignmentColumns.matched_pred`


class EvidenceColumns(NamedTuple):
    """Where each object of one table is, and its nearest objects in the other table.

    An older state has the predictions' nearest targets, and the defaults in the other columns.
    """

    x1: Array  # float32, the corners of the shape's bounding box; by default NaN
    y1: Array
    x2: Array
    y2: Array
    area: Array  # the one that selects the area range; by default NaN
    same_class_position: Array  # the nearest object of its class, if the IoU is not 0
    same_class_iou: Array  # by default 0
    other_class_position: Array  # the nearest object of any other class
    other_class_iou: Array


# For each field of `AssignmentColumns` and `NeighborColumns`, its table and its stored key
# after the IoU type.
_ASSIGNMENT_KEYS = (
    (PREDS, "shared"),
    (PREDS, "shared_iou"),
    (TARGETS, "taken_by"),
    (TARGETS, "taken_iou"),
)
_NEIGHBOR_KEYS = (
    (PREDS, "blind_matched"),
    (TARGETS, "blind_taken_by"),
)
_EVIDENCE_KEYS = (  # in both `PREDS` and `TARGETS`
    *("x1", "y1", "x2", "y2", "object_area"),
    *("same_class", "same_class_iou", "other_class", "other_class_iou"),
)


class MatchTable(NamedTuple):
    """Access to the tables by IoU type and scope, which hides the stored keys."""

    tables: dict[str, Table]

    @property
    def class_count(self) -> int:
        """The length of per-class arrays, which is 1 even if there is no class."""
        return max(int(self.tables[CLASSES]["label"].shape[0]), 1)

    def get_preds(self, iou_type: str, scope: str) -> PredColumns:
        """Return the predictions' columns."""
        return PredColumns(*(self.tables[PREDS][key] for key in _list_pred_keys(iou_type, scope)))

    def get_targets(self, iou_type: str) -> TargetColumns:
        """Return the targets' columns."""
        return TargetColumns(*(self.tables[TARGETS][key] for key in _list_target_keys(iou_type)))

    def get_assignments(self, iou_type: str) -> AssignmentColumns:
        """Return who matched whom. Only a state with diagnostics has this."""
        columns = (self.tables[table][f"{iou_type}_{key}"] for table, key in _ASSIGNMENT_KEYS)
        return AssignmentColumns(*columns)

    def get_neighbors(self, iou_type: str) -> NeighborColumns:
        """Return the class-agnostic outcome. Only a state with diagnostics has this."""
        columns = (self.tables[table][f"{iou_type}_{key}"] for table, key in _NEIGHBOR_KEYS)
        return NeighborColumns(*columns)

    def get_evidence(self, iou_type: str, table: str) -> EvidenceColumns:
        """Return the evidence of `PREDS` or `TARGETS`. Only a state with diagnostics has this."""
        return EvidenceColumns(*(self.tables[table][f"{iou_type}_{key}"] for key in _EVIDENCE_KEYS))

    def get_shape_checksums(self, iou_type: str) -> Array:
        """Return a checksum of each image's target shapes. Only a state with diagnostics has it."""
        return self.tables[IMAGES][f"{iou_type}_shape_sum"]

    def put_columns(
        self, iou_type: str, scope: str, preds: PredColumns, targets: TargetColumns
    ) -> None:
        """Store the columns of one IoU type and scope."""
        self.tables[PREDS] |= zip(_list_pred_keys(iou_type, scope), preds, strict=True)
        self.tables[TARGETS] |= zip(_list_target_keys(iou_type), targets, strict=True)

    def put_diagnostics(
        self,
        iou_type: str,
        indices: tuple[Array, Array],
        assignments: AssignmentColumns,
        neighbors: NeighborColumns,
        evidence: tuple[EvidenceColumns, EvidenceColumns],
        shape_checksums: Array,
    ) -> None:
        """Store the diagnostic columns. Each pair has the predictions' and then the targets'."""
        self.tables[PREDS]["index"], self.tables[TARGETS]["index"] = indices
        evidence_keys = itertools.product((PREDS, TARGETS), _EVIDENCE_KEYS)
        keys = (*_ASSIGNMENT_KEYS, *_NEIGHBOR_KEYS, *evidence_keys)
        columns = (*assignments, *neighbors, *evidence[0], *evidence[1])
        for (table, key), column in zip(keys, columns, strict=True):
            self.tables[table][f"{iou_type}_{key}"] = column
        self.tables[IMAGES][f"{iou_type}_shape_sum"] = shape_checksums


def _list_pred_keys(iou_type: str, scope: str) -> tuple[str, ...]:
    """List the stored key of each field of `PredColumns`."""
    lane_keys = (f"{iou_type}_{scope}_{outcome}" for outcome in ("matched", "correct"))
    return "label", "score", f"{scope}_rank", f"{iou_type}_areas", *lane_keys


def _list_target_keys(iou_type: str) -> tuple[str, ...]:
    """List the stored key of each field of `TargetColumns`."""
    return "label", f"{iou_type}_areas"


def get_image_indices(tables: dict[str, Table], table: str) -> Array:
    """Return the row of `IMAGES` for each row of `table`. Padding rows must come last in both."""
    images, row_count = tables[IMAGES], tables[table]["label"].shape[0]
    counts = cast(images[table], get_index_dtype(images[table]))
    return expand_segment_ids(fill_padding_rows(images[PREDS] >= 0, counts, 0), row_count)


def should_store_pairs(settings: Settings, like: Array) -> bool:
    """Test whether the state has the table `PAIRS`, whose length depends on the data."""
    return settings.extended_summary and not has_fixed_shapes(like)


def get_table_layout(settings: Settings, like: Array) -> Mapping[str, Mapping[str, Column]]:
    """Return the type of every column, for a state on the device of `like`."""
    has_int64 = get_index_dtype(like) == get_namespace(like).int64
    word_bits = 64 if has_int64 else 16  # as `compact_lane_masks` stores them
    return _build_table_layout(settings, word_bits, should_store_pairs(settings, like))


@functools.lru_cache(maxsize=64)
def _build_table_layout(settings: Settings, word_bits: int, with_pairs: bool) -> dict[str, Table]:
    """Fill a `MatchTable` with a `Column` in place of each array, so that the keys are the same."""

    def declare_column(dtype: str, *shape: int, default: float | None = None) -> Any:
        return Column(dtype, shape, default)

    label = declare_column(find_min_int_dtype(settings.max_label))
    rank = declare_column(find_min_int_dtype(settings.max_detections))
    areas = declare_column(get_area_bits_dtype(settings.match_rules))
    lanes = declare_column(f"int{word_bits}", count_words(settings.match_rules, word_bits))
    int32, real = declare_column("int32"), declare_column("float")
    matched_pred = declare_column("int32", len(settings.iou_thresholds))
    matched_iou = declare_column("float", len(settings.iou_thresholds))
    agnostic_word_count = count_words(settings.class_agnostic_rules, word_bits)
    agnostic_lanes = declare_column(f"int{word_bits}", agnostic_word_count)
    corner, area = (declare_column(dtype, default=math.nan) for dtype in ("float32", "float"))
    location = [corner, corner, corner, corner, area]
    nearest_pred = [declare_column("int32", default=-1), declare_column("float", default=0)]
    evidence = (
        EvidenceColumns._make([*location, int32, real, int32, real]),
        EvidenceColumns._make([*location, *nearest_pred, *nearest_pred]),
    )

    images = {PREDS: int32, TARGETS: int32, "id": Column("int"), "digest": int32}
    images["faulty"] = Column("int8", default=0)
    layout = MatchTable({PREDS: {}, TARGETS: {}, IMAGES: images})
    for iou_type in settings.iou_type:
        for scope in settings.scopes:
            pred_columns = PredColumns(label, real, rank, areas, lanes, lanes)
            layout.put_columns(iou_type, scope, pred_columns, TargetColumns(label, areas))
        if settings.diagnostics:
            layout.put_diagnostics(
                iou_type,
                indices=(int32, int32),
                assignments=AssignmentColumns(int32, real, matched_pred, matched_iou),
                neighbors=NeighborColumns(agnostic_lanes, matched_pred),
                evidence=evidence,
                shape_checksums=real,
            )
    if with_pairs:
        images[PAIRS] = Column("int")
        layout.tables[PAIRS] = dict.fromkeys(settings.iou_type, Column("float32"))
    return layout.tables
