"""Turn the counters of a state into deferred errors, and into warnings of a misleading result.

The counter names are stored in saved states, so they must not change.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from arraymetrics._array.backend import cast, clamp, full, get_index_dtype, get_namespace
from arraymetrics._array.indexing import scatter, segment_sum, take
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.rows import drop_rows_if_cheap, fill_padding_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._array.transfer import read_scalars, to_host
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column, State, Table
from arraymetrics._instances import limits
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import (
    IMAGES,
    PREDS,
    TARGETS,
    MatchTable,
    get_image_indices,
)
from arraymetrics._validation.coverage import MIN_IMAGES_FOR_WARNING
from arraymetrics._validation.evidence import compare_label_agreement, select_convention
from arraymetrics._validation.labels import LABEL_SHIFTS

_PADDING_HINT = "Objects with a negative label, or with `valid` false, are padding."


def get_counter_layout(settings: Settings) -> dict[str, Column]:
    """Return the counters of `measure_block`. The optional ones are 0 in older saved states."""
    required = ["images_with_ids", "images_without_ids"]
    required += ["bad_predictions", "bad_targets", "bad_labels", "bad_image_sizes"]
    optional = ["live_targets", "counted_targets", "empty_targets", "tiny_areas", "correct_preds"]
    optional += [name for geometry in settings.geometries for name in geometry.counters]
    optional += settings.eval_protocol.counters
    return dict.fromkeys(required, Column()) | dict.fromkeys(optional, Column(default=0))


def get_error_messages(settings: Settings) -> dict[str, str]:
    """Return the message of each deferred error by its counter. `{count}` is filled in later."""
    label_hint = "Number the classes with small integers, and check that these are not scores."
    if settings.num_classes:
        label_hint = "Labels must be below `num_classes`; increase it."
    messages = {
        "bad_targets": (
            f"{{count}} targets have a non-finite value, {_join_invalid_reasons(settings)} or a "
            f"negative area.{_join_shape_hints(settings)}"
        ),
        "bad_labels": (
            f"{{count}} labels are above {settings.max_label:,} or are not integers. {label_hint}"
        ),
        "bad_image_sizes": "{count} `image_sizes` are not a positive, finite height and width.",
        "mixed_ids": (
            "`image_ids` were given in only some updates ({count} images differ from the rest). "
            "Give them in every update or in none."
        ),
        "clashing_ids": (
            "{count} images repeat the id of an image with different targets, or with other rows "
            "of a flat table. Give each image a unique `image_ids` entry, and pass all its rows in "
            "one `update`."
        ),
        "excess_targets": f"Got {{count}} targets more than the limit of {limits.TARGETS:,}.",
    }
    for geometry in settings.geometries:
        messages |= geometry.errors
    return {**messages, **settings.eval_protocol.get_error_messages(settings)}


def locate_error(error: str, images: Table, has_ids: bool) -> str:
    """Name the first image with the deferred error `error`, among `images` in order of arrival."""
    is_valid = to_host(images[PREDS]) >= 0
    ids, digests, has_error = (to_host(images[key])[is_valid] for key in ("id", "digest", "faulty"))
    if error == "clashing_ids":
        first_digests: dict[int, int] = {}
        has_error[:] = [
            first_digests.setdefault(image_id, digest) != digest
            for image_id, digest in zip(ids.tolist(), digests.tolist(), strict=True)
        ]
    if not has_error.any():  # a state of format 1 does not flag its images
        return ""
    index = int(has_error.argmax())
    id_clause = f", with the id {ids[index]}" if has_ids else ""
    return f"The first invalid image is image {index} (counted from 0 over all batches){id_clause}."


def iter_warnings(settings: Settings, counts: Mapping[str, float]) -> Iterator[str]:
    """Yield the warnings that follow from `counts`, the counters summed over all batches."""
    if count := counts["bad_predictions"]:
        yield (
            f"{count:,.0f} predictions have a NaN score, a non-finite coordinate or "
            f"{_join_invalid_reasons(settings)}. They count as false positives."
            f"{_join_shape_hints(settings)}"
        )
    if count := counts["differing_copies"]:
        yield (
            f"{count:,.0f} images repeat an id, but the copies differ in their predictions. One "
            "copy is evaluated, the same in any order. If they are different images, give each a "
            "unique `image_ids` entry."
        )
    if counts["preds_beyond_limit"]:
        yield describe_exceeded_limit(settings)
    non_ignored_count = counts["counted_targets"]
    if counts["live_targets"] and not non_ignored_count:
        yield (
            f"None of the {counts['live_targets']:,.0f} targets counts, so the results are -1. "
            "Each is a crowd (`iscrowd`), is marked `ignore` or `difficult`, has no labeled "
            "point, or lies outside the area range 'all'. Check how those were exported."
        )
    if (count := counts["empty_targets"]) > non_ignored_count / 2:
        yield (
            f"{count:,.0f} of {non_ignored_count:,.0f} targets have no area, so almost nothing can "
            "match them. Check their shapes, and `box_format` or `area` where that applies."
        )
    if (count := counts["tiny_areas"]) > non_ignored_count / 2:
        yield (
            f"{count:,.0f} of {non_ignored_count:,.0f} targets have an `area` below 1 though their "
            "shapes are far larger, so the results by size mean nothing. Give `area` in square "
            "pixels, or omit it."
        )
    for geometry in settings.geometries:
        yield from geometry.iter_warnings(counts, has_area_ranges=len(settings.area_ranges) > 1)
    yield from settings.eval_protocol.iter_warnings(counts)


def describe_exceeded_limit(settings: Settings) -> str:
    """Return the warning for predictions beyond the largest detection limit."""
    limit = settings.max_detections
    scope = settings.scopes[0] if settings.eval_protocol.limit_scope == "class" else "image"
    # It starts like torchmetrics' warning, so that existing warning filters still match.
    return (
        f"Encountered more than {limit} detections in a single image; only the {limit} best of "
        f"each {scope} count. Raise `max_detection_thresholds` to evaluate the others."
    )


@jit_or_view_as_numpy
def count_preds_beyond_limit(settings: Settings, tables: dict[str, Table]) -> Array:
    """Count the predictions that the largest detection limit leaves out of the headline numbers."""
    preds = MatchTable(tables).get_preds(settings.iou_type[0], settings.scopes[0])
    return sum_int((preds.label >= 0) & (preds.rank >= settings.max_detections))


def _join_invalid_reasons(settings: Settings) -> str:
    return ", ".join(geometry.invalid_reason for geometry in settings.geometries)


def _join_shape_hints(settings: Settings) -> str:
    """Join the geometries' hints about invalid shapes, each after a space."""
    hints = (geometry.get_invalid_shape_hint() for geometry in settings.geometries)
    return "".join(f" {hint}" for hint in hints if hint)


def diagnose_labels(counts: Mapping[str, float], state: State) -> str | None:
    """Return a warning if the stored labels are absent, shifted by one, or disjoint.

    The tables are read only if the result is poor on enough images.
    """
    image_count = counts["images_with_ids"] + counts["images_without_ids"]
    is_poor = counts["correct_preds"] < counts["counted_targets"] / 2 or not counts["live_targets"]
    if image_count < MIN_IMAGES_FOR_WARNING or not is_poor:
        return None
    agreement = read_scalars(_count_label_agreement(None, state.tables))
    if not agreement["targets"]:
        return f"No image has a target, so the results are -1. {_PADDING_HINT}"
    if not agreement["preds"]:
        return f"No image has a prediction, so the results are 0. {_PADDING_HINT}"
    equal_count = agreement["offset 0"]
    message = select_convention(
        (
            shift.describe_convention("labels"),
            compare_label_agreement(
                shift.offset, agreement[f"offset {shift.offset}"], equal_count, agreement["images"]
            ),
        )
        for shift in LABEL_SHIFTS
    )
    if message is None and not equal_count:
        return _diagnose_disjoint_labels(state.tables)
    return message


def _diagnose_disjoint_labels(tables: dict[str, Table]) -> str | None:
    """Return a warning if no predicted label is also a target's label."""
    unique_labels = (np.unique(to_host(tables[name]["label"])) for name in (PREDS, TARGETS))
    pred_labels, target_labels = (labels[labels >= 0] for labels in unique_labels)
    if np.isin(pred_labels, target_labels).any():
        return None
    return (
        f"The predicted labels ({pred_labels[0]} to {pred_labels[-1]}) and the targets' "
        f"({target_labels[0]} to {target_labels[-1]}) have none in common. Use the same class ids "
        "in `preds` and `target`."
    )


@jit_or_view_as_numpy
def _count_label_agreement(_: None, tables: dict[str, Table]) -> dict[str, Array]:
    """Compare the label of each image's highest-scoring prediction with its targets' labels.

    Returns:
        Scalars. "preds" and "targets" count the valid rows, and "images" the images with both.
        "offset N" counts the images in which that label plus N is a target's label.
    """
    scores, image_count = tables[PREDS]["score"], tables[IMAGES][PREDS].shape[0]
    xp, index_dtype = get_namespace(scores), get_index_dtype(scores)
    pred_labels = cast(tables[PREDS]["label"], index_dtype)
    pred_images = get_image_indices(tables, PREDS)
    scores = fill_padding_rows(pred_labels >= 0, scores, -xp.inf)
    max_scores = scatter(full(image_count, -xp.inf, scores), pred_images, scores, "max")
    is_top = scores == take(max_scores, pred_images)
    is_top, images, labels = drop_rows_if_cheap(is_top, (is_top, pred_images, pred_labels))
    top_labels = scatter(full(image_count, -1, labels), images, xp.where(is_top, labels, -1), "max")

    target_labels = cast(tables[TARGETS]["label"], index_dtype)
    target_images = get_image_indices(tables, TARGETS)
    top_label_by_target = take(top_labels, target_images)
    is_comparable = (target_labels >= 0) & (top_label_by_target >= 0)
    differences = target_labels - top_label_by_target
    target_flags = {"images": is_comparable}
    for offset in (0, *(shift.offset for shift in LABEL_SHIFTS)):
        target_flags[f"offset {offset}"] = is_comparable & (differences == offset)
    image_counts = {
        name: sum_int(clamp(segment_sum(target_images, image_count, flags), high=1))
        for name, flags in target_flags.items()
    }
    row_counts = {"preds": sum_int(pred_labels >= 0), "targets": sum_int(target_labels >= 0)}
    return image_counts | row_counts
