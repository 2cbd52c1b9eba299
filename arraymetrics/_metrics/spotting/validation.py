"""The counters and messages for invalid or suspicious input to text spotting."""

from collections.abc import Iterator, Mapping

from arraymetrics._array.backend import get_namespace
from arraymetrics._array.typing import Array
from arraymetrics._instances.counters import add_flag_counts
from arraymetrics._instances.geometry import polygon_padding
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.spotting.boxes import CORNER_TARGETS
from arraymetrics._metrics.spotting.decoding import HAS_INVALID_TEXT, HAS_NAN_LOGITS, MARK_LENGTH
from arraymetrics._metrics.spotting.inputs import TEXTS
from arraymetrics._metrics.spotting.matching import WORDS
from arraymetrics._validation.box_formats import diagnose_corner_count

# With fewer matches, every text could be incorrect by chance.
_MIN_MATCHES_FOR_TEXT_WARNING = 20

OPTIONAL_COUNTERS = ("number_sign_targets", polygon_padding.COUNTER)  # older saved states lack them
COUNTERS = (
    "bad_preds",
    "bad_targets",
    "empty_preds",
    "empty_targets",
    "bad_pred_texts",
    "bad_target_texts",
    "preds_without_texts",
    "targets_without_texts",
    "images_with_pred_texts",
    "images_with_target_texts",
    "nan_texts",
    "ignored_targets",
    *(name for name in WORDS.counters if name not in OPTIONAL_COUNTERS),
)
ERROR_MESSAGES = {
    polygon_padding.COUNTER: polygon_padding.ERROR_MESSAGE,
    "ambiguous_marks": (
        '{count} targets have the text "#", which marks an illegible word in Total-Text, and no '
        'target is ignored. Pass ignore_mark="#" to ignore them, or ignore_mark="###" to evaluate '
        "them as words."
    ),
    "bad_targets": (
        "{count} targets have a polygon or a box that is not finite, or an inverted box. Inverted "
        "boxes usually mean that `box_format` is not their format."
    ),
    "bad_pred_texts": (
        "{count} predicted texts have a value that is no character code or, with an `alphabet`, "
        "none of its classes. Classes need the `alphabet` to be decoded."
    ),
    "bad_target_texts": (
        "{count} target texts have a value that is no character code, or none of the alphabet's "
        'classes. For classes pass `alphabet` and target_format="classes"; if control characters '
        'are meant, pass target_format="codes".'
    ),
    "missing_texts": (
        "{count} words came without `texts`, which word spotting and the end-to-end scores "
        "need in both `preds` and `target`, in every batch."
    ),
}


def count_problems(
    preds: Instances, targets: Instances, is_ignored: Array, image_count: Array
) -> dict[str, Array]:
    """Compute what one block adds to the counters. Those that do not apply are omitted.

    Args:
        preds: The predictions, with their shapes and with any NaN scores.
        targets: The targets, with their shapes.
        is_ignored: `[targets]`, true for the don't-care regions.
        image_count: The number of valid images in the block.
    """
    xp, counters = get_namespace(preds.is_valid), {}
    pred_flags = {
        "bad_preds": ~preds.shapes.is_well_formed | xp.isnan(preds.columns["scores"]),
        "empty_preds": preds.shapes.area == 0,
        **preds.shapes.flags,
    }
    target_flags = {
        "bad_targets": ~targets.shapes.is_well_formed,
        "ignored_targets": is_ignored,
        "empty_targets": targets.shapes.area == 0,
        **targets.shapes.flags,
    }
    if MARK_LENGTH in targets.columns:
        target_flags["number_sign_targets"] = targets.columns[MARK_LENGTH] == 1
    if CORNER_TARGETS in targets.columns:
        target_flags[CORNER_TARGETS] = targets.columns[CORNER_TARGETS]
    for role, instances, flags in (("pred", preds, pred_flags), ("target", targets, target_flags)):
        if TEXTS in instances.columns:
            flags[f"bad_{role}_texts"] = instances.columns[HAS_INVALID_TEXT]
            counters[f"images_with_{role}_texts"] = image_count
        else:
            flags[f"{role}s_without_texts"] = instances.is_valid
        if HAS_NAN_LOGITS in instances.columns:
            flags["nan_texts"] = instances.columns[HAS_NAN_LOGITS]
        add_flag_counts(counters, instances, flags)
    return counters


def iter_warnings(counts: Mapping[str, float]) -> Iterator[str]:
    """Yield the warnings that follow from the sums of the counters over all batches."""
    if counts["bad_preds"]:
        yield (
            f"{counts['bad_preds']:,.0f} predictions have a shape that is not finite or is "
            "inverted for `box_format`, and so match nothing, or a score that is NaN, and so rank "
            "last."
        )
    if counts["empty_preds"] or counts["empty_targets"]:
        yield (
            f"{counts['empty_preds']:,.0f} predictions and {counts['empty_targets']:,.0f} targets "
            "have no area, so they match nothing. If they are padding, give them a false `valid`."
        )
    if counts["nan_texts"]:
        yield f"The logits of {counts['nan_texts']:,.0f} texts hold NaN, so they count as misread."
    if counts["ignored_targets"] and not counts["targets"]:
        yield (
            f"None of the {counts['ignored_targets']:,.0f} targets counts, so the results are 0. "
            "Each has an ignore mark as its text, or is flagged `ignore`, `difficult` or `iscrowd`."
        )
    elif counts["e2e_targets"] == 0 < counts["targets"]:
        yield "No target is a word of 3 or more Latin or Greek letters, so word spotting gives 0."
    elif counts.get("e2e_matches") == 0 and counts["matches"] >= _MIN_MATCHES_FOR_TEXT_WARNING:
        yield (
            f"{counts['matches']:,.0f} words are matched, but none has the correct text. Check "
            "that the texts are in the order of the polygons, and `alphabet`, `blank_class` and "
            "`ctc`."
        )
    target_count = counts["targets"] + counts["ignored_targets"]
    if message := diagnose_corner_count(counts[CORNER_TARGETS], target_count):
        yield message
    yield from WORDS.iter_warnings(counts, has_area_ranges=False)
