"""The columns that `diagnostics=True` stores, from which a report explains the errors."""

from arraymetrics._array.backend import cast, clamp, full, get_max_float_dtype, get_namespace
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.scans import cumsum
from arraymetrics._array.typing import Array
from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.matching.details import NO_NEAREST_OBJECT, Assignments, NearestObjects
from arraymetrics._instances.matching.engine import match_instances
from arraymetrics._instances.matching.lanes import compact_lane_masks
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.average_precision.protocols.base import Roles
from arraymetrics._metrics.average_precision.settings import BACKGROUND_IOU, Settings
from arraymetrics._metrics.average_precision.state.tables import (
    AssignmentColumns,
    EvidenceColumns,
    MatchTable,
    NeighborColumns,
)


def store_diagnostics(
    settings: Settings,
    geometry: Geometry,
    roles: Roles,
    rank: Array,
    assignments: Assignments,
    table: MatchTable,
) -> None:
    """Match a second time across classes, and write the details of both matchings to `table`.

    Args:
        settings: The evaluation's settings.
        geometry: The geometry of both matchings.
        roles: The predictions and targets.
        rank: `[preds]`, from the matching within classes.
        assignments: From the matching within classes.
        table: The block's tables, which get the new columns.
    """
    preds, targets, rules = roles.preds, roles.targets, settings.class_agnostic_rules
    # A prediction that took no part in the evaluation takes none here.
    is_excluded = rank >= settings.max_detections
    if preds.is_excluded is not None:
        is_excluded = is_excluded | preds.is_excluded
    agnostic = match_instances(
        preds._replace(is_excluded=is_excluded),
        targets,
        geometry,
        rules,
        with_assignments=True,
        nearest_from=BACKGROUND_IOU,
    )
    assert agnostic.assignments is not None
    assert agnostic.nearest_targets is not None
    assert agnostic.nearest_preds is not None

    pred_positions, target_positions = _build_position_table(preds), _build_position_table(targets)
    assignment_columns = AssignmentColumns(
        _lookup_positions(target_positions, assignments.reused_target),
        assignments.reused_similarity,
        _lookup_positions(pred_positions, assignments.matched_pred),
        assignments.matched_similarity,
    )
    neighbor_columns = NeighborColumns(
        compact_lane_masks(rules, agnostic.matched),
        _lookup_positions(pred_positions, agnostic.assignments.matched_pred),
    )
    evidence_columns = (
        _collect_evidence(geometry, preds, agnostic.nearest_targets, target_positions),
        _collect_evidence(geometry, targets, agnostic.nearest_preds, pred_positions),
    )
    table.put_diagnostics(
        geometry.name,
        indices=(preds.columns["index"], targets.columns["index"]),
        assignments=assignment_columns,
        neighbors=neighbor_columns,
        evidence=evidence_columns,
        shape_checksums=_compute_shape_checksums(targets),
    )


def _collect_evidence(
    geometry: Geometry, instances: Instances, nearest: NearestObjects, other_positions: Array
) -> EvidenceColumns:
    """Build the columns of one table. `other_positions` is the other table's position table."""
    corners = geometry.compute_corners(instances)
    # The clamp maps `NO_NEAREST_OBJECT` to the last entry of the position table.
    rows = clamp(nearest.row, high=other_positions.shape[0] - 2)
    positions, similarity = _lookup_positions(other_positions, rows), nearest.similarity
    same_label, other_label = slice(instances.row_count), slice(instances.row_count, None)
    return EvidenceColumns(
        x1=corners[:, 0],
        y1=corners[:, 1],
        x2=corners[:, 2],
        y2=corners[:, 3],
        area=instances.area,
        same_class_position=positions[same_label],
        same_class_iou=similarity[same_label],
        other_class_position=positions[other_label],
        other_class_iou=similarity[other_label],
    )


def _build_position_table(instances: Instances) -> Array:
    """Tabulate each row's position among the valid rows of its image, as int32 `[1 + rows + 1]`.

    A state stores positions instead of rows, since merging states does not change them. The first
    and the last entry preserve the two values that stand for no row: -1 and `NO_NEAREST_OBJECT`.
    """
    xp, images = get_namespace(instances.is_valid), instances.images
    image_offsets = take(cumsum(images.counts, initial=True), images.ids)
    positions = cast(cumsum(instances.is_valid) - 1 - image_offsets, xp.int32)
    return xp.concat([full(1, -1, positions), positions, full(1, NO_NEAREST_OBJECT, positions)])


def _lookup_positions(position_table: Array, rows: Array) -> Array:
    """Convert `rows` of any shape, from -1 up to the row count, to positions."""
    return take(position_table, rows + 1)


def _compute_shape_checksums(targets: Instances) -> Array:
    """Sum the targets' shape values in each image, as `[images]`.

    `arraymetrics.compare` uses the sums to tell data sets apart. Unlike a hash, a sum is stable
    under rounding.
    """
    xp, float_dtype = get_namespace(targets.is_valid), get_max_float_dtype(targets.is_valid)
    columns = enumerate(targets.shapes.digest_columns, 1)
    row_sums = sum(xp.abs(cast(column, float_dtype)) * weight for weight, column in columns)
    row_sums = xp.where(targets.is_valid & xp.isfinite(row_sums), row_sums, 0.0)
    zeros = full(targets.image_count, 0, targets.is_valid, float_dtype)
    return scatter(zeros, targets.images.ids, row_sums, "add")
