"""Count the invalid and the suspicious rows of a block. `validation` turns counts into messages."""

import functools
import operator
from collections.abc import Sequence

from arraymetrics._array.backend import get_namespace
from arraymetrics._array.scans import sum_int
from arraymetrics._array.segments import count_per_segment
from arraymetrics._array.sequences import get_upper_bound
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.counters import add_flag_counts
from arraymetrics._metrics.average_precision.protocols.base import Roles
from arraymetrics._metrics.average_precision.settings import Settings

HAS_INVALID_LABEL = "has_invalid_label"  # a boolean column of both tables


def count_flags(
    settings: Settings, images: Table, roles: Sequence[Roles], target_areas: Array
) -> tuple[dict[str, Array], Array]:
    """Count the flagged rows of a block.

    Args:
        settings: The evaluation's settings.
        images: The per-image columns, including "valid".
        roles: The predictions and targets, once for each geometry.
        target_areas: `[targets]`, as in `Matches`.

    Returns:
        The counters, and as `[images]` whether each image has a deferred error.
    """
    xp, is_image_valid = get_namespace(target_areas), images["valid"]
    image_counter = "images_with_ids" if "image_ids" in images else "images_without_ids"
    counters = {image_counter: sum_int(is_image_valid)}
    has_error = xp.zeros_like(is_image_valid)
    if "image_sizes" in images:
        sizes = images["image_sizes"]
        has_error = is_image_valid & ~xp.all(xp.isfinite(sizes) & (sizes > 0), axis=1)
        counters["bad_image_sizes"] = sum_int(has_error)

    error_names = {"bad_targets", "bad_labels"}.union(*(g.errors for g in settings.geometries))
    pred_flags, target_flags = _collect_flags(roles, is_non_ignored=(target_areas & 1) != 0)
    for instances, flags in ((roles[-1].preds, pred_flags), (roles[-1].targets, target_flags)):
        flags = add_flag_counts(counters, instances, flags)
        is_error = functools.reduce(operator.or_, (flags[n] for n in flags if n in error_names))
        if get_upper_bound(sum_int(is_error), 1):  # skipped on the host if there is no error
            has_error = has_error | (count_per_segment(is_error, instances.images) > 0)
    return counters, has_error


def _collect_flags(roles: Sequence[Roles], is_non_ignored: Array) -> tuple[Table, Table]:
    """Return, by counter, the predictions and the targets that it counts, padding included.

    A row is flagged if any geometry flags it.
    """
    preds, targets = roles[-1].preds, roles[-1].targets
    pred_flags = {"bad_labels": preds.columns[HAS_INVALID_LABEL]}
    target_flags = {
        "bad_labels": targets.columns[HAS_INVALID_LABEL],
        "live_targets": targets.is_valid,
        "counted_targets": is_non_ignored,
    }
    input_area = targets.columns["area"]
    for geometry_roles in roles:
        pred_shapes, shapes = geometry_roles.preds.shapes, geometry_roles.targets.shapes
        # An "area" below 1 for a shape of more than 16 square pixels is probably normalized.
        is_area_normalized = (input_area >= 0) & (input_area < 1) & (shapes.area > 16)
        _merge_flags(
            pred_flags, {"bad_predictions": ~pred_shapes.is_well_formed, **pred_shapes.flags}
        )
        _merge_flags(
            target_flags,
            {
                "bad_targets": ~shapes.is_well_formed,
                "empty_targets": is_non_ignored & (shapes.area == 0),
                "tiny_areas": is_non_ignored & is_area_normalized,
                **shapes.flags,
            },
        )
    return {**pred_flags, **roles[-1].pred_flags}, {**target_flags, **roles[-1].target_flags}


def _merge_flags(flags: Table, new_flags: Table) -> None:
    """Add `new_flags` to `flags`, with a logical OR where a name is in both."""
    for name, flag in new_flags.items():
        flags[name] = flags[name] | flag if name in flags else flag
