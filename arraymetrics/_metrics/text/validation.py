"""Detection of invalid values and of mismatched conventions in texts, and the messages for them.

A batch only adds to counters, which needs no host synchronization. The errors and warnings follow
from the sums when the metric is computed. Saved states contain the counter names, so they must not
change.
"""

import operator
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.backend import arange, cast, clamp, full, get_index_dtype, get_namespace
from arraymetrics._array.indexing import take, take_along
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.scans import count_true_by_name, sum_int
from arraymetrics._array.sequences import is_readable
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column
from arraymetrics._metrics.text.decoding.normalize import SPACE, Normalizer
from arraymetrics._metrics.text.decoding.rows import RowFormat, TextRows
from arraymetrics._metrics.text.decoding.tables import lookup_tokens
from arraymetrics._metrics.text.decoding.tokenize import TextPairs
from arraymetrics._metrics.text.distance.selection import flag_unequal_pairs
from arraymetrics._metrics.text.inputs.tokens import TokenBatch, encode_strings
from arraymetrics._metrics.text.transcripts import Transcripts
from arraymetrics._metrics.text.unspaced_scripts import (
    can_be_unspaced,
    count_unspaced_strings,
    flag_unspaced_texts,
    iter_unspaced_warnings,
)

Counters: TypeAlias = dict[str, Array]  # 0-d arrays by counter name
_Flags: TypeAlias = dict[str, Array]  # booleans `[text]` by the name of the counter that sums them

_INVALID_VALUE_MESSAGES = {
    "bad_classes": (
        "{count} classes are beyond those of the logits or the alphabet, or negative within a "
        "given length. If the targets are character codes, pass the alphabet."
    ),
    "bad_codes": (
        "{count} target values are not character codes. If the targets are classes, pass "
        'target_format="classes"; if control characters are intended, pass target_format="codes".'
    ),
    "bad_lengths": (
        "{count} lengths are negative or exceed the width of their array, or do not add up to the "
        "size of flat targets. `lengths` counts the frames of the model's output, not of its input."
    ),
}
ERROR_MESSAGES = _INVALID_VALUE_MESSAGES | {
    "misplaced_blanks": (
        "{count} targets have the blank between other classes, where it cannot be padding. If "
        "that class is a character, pass the model's blank_class, or None if it has none. To drop "
        "it, list it in ignore_classes."
    ),
    "unclear_targets": (
        "Every value of the targets could be a character code or a class. Pass "
        'target_format="classes" if they come from Alphabet.encode, a tokenizer or a loader that '
        'encodes labels, and target_format="codes" if they are code points.'
    ),
    "ended_targets": (
        "Every target is empty, because it starts with end_class. If that class also marks the "
        "start of a text, pass it as start_class too."
    ),
}


class _ConventionWarning(NamedTuple):
    """A warning that is issued if nearly all texts, and at least `min_texts`, are affected."""

    min_texts: int
    message: str


# By counter name. Only the first warning that applies is issued.
_CONVENTION_WARNINGS = {
    "unknown_characters": _ConventionWarning(
        1,
        "Nearly every target has a character that the alphabet lacks, so no prediction can equal "
        "it. Check whether the alphabet needs a space or a `separator`, or the metric needs "
        "ignore_case=True or a `unicode_form`.",
    ),
    "other_case": _ConventionWarning(
        1,
        "In nearly every text, only one of the prediction and the target is in upper case. To "
        "compare them without case, pass ignore_case=True.",
    ),
    "other_blank": _ConventionWarning(
        1,
        "Nearly every prediction contains the first or the last class as often as if that were the "
        "blank. If it is, pass it as blank_class.",
    ),
    "outer_spaces": _ConventionWarning(
        4,
        "In nearly every text, only one of the prediction and the target starts or ends with white "
        "space. To drop it, pass strip=True.",
    ),
}
_MIN_AFFECTED_FRACTION = 0.9  # "nearly every"
_CASE_PREFIX_LENGTH = 16  # the case of a text is determined from this many characters
_SMALL_ALPHABET_CLASSES = 10  # with so few classes, any class is as frequent as a blank

# The location of an invalid value is `text_index * len(_ARGUMENT_NAMES) + argument_index`.
_ARGUMENT_NAMES = ("preds", "target", "lengths", "target_lengths")

# These default to 0, because states of the first format were saved without them.
_OPTIONAL_COUNTER_NAMES = (
    "faulty_batches",  # batches with an invalid value
    "fault_place",  # the sum over those batches of the location of the first invalid value
    "class_like",  # non-empty targets, read as codes, in which every value could be a class
    "not_codes",  # texts that do not prove that the integer targets are codes
    "nan_texts",  # predictions whose logits contain NaN
    "misplaced_blanks",  # targets with the blank between other classes
    "inner_blanks",  # the same in older states, which were measured without those blanks
    "unspaced_targets",  # targets in a script without spaces, if words are counted
    "empty_preds",
    "empty_targets",
    "cut_preds",  # predictions that lost tokens after `end_class`
    "cut_target",  # targets that did
    *_CONVENTION_WARNINGS,
)
VALIDATION_COUNTERS = {
    **dict.fromkeys(_INVALID_VALUE_MESSAGES, Column()),
    **dict.fromkeys(_OPTIONAL_COUNTER_NAMES, Column(default=0)),
}


def count_array_problems(pairs: TextPairs, rows: TextRows, counts_words: bool) -> Counters:
    """Compute those of `VALIDATION_COUNTERS` that a batch of arrays can increase.

    Args:
        pairs: The normalized texts.
        rows: The rows from which `pairs` was made.
        counts_words: Whether the metric compares words instead of characters.
    """
    preds, targets, flags = pairs.preds, pairs.targets, dict(pairs.warning_masks)
    is_valid = preds.lengths >= 0 if rows.valid is None else rows.valid
    if pairs.normalizer.is_control_code is not None:  # `target_format` is not set
        has_codes = "class_like" in flags
        flags["not_codes"] = is_valid & ~flags.pop("proven_codes") if has_codes else is_valid
    flags["empty_preds"] = is_valid & (preds.lengths == 0)
    flags["empty_targets"] = is_valid & (targets.lengths == 0)
    if counts_words and can_be_unspaced(pairs.normalizer):
        flags["unspaced_targets"] = flag_unspaced_texts(targets, pairs.normalizer)
    checks_conventions = True
    if is_readable(preds.lengths):  # else counting the unequal pairs would synchronize
        unequal_count = int(sum_int(is_valid & flag_unequal_pairs(preds, targets)))
        checks_conventions = _needs_convention_checks(unequal_count, int(sum_int(is_valid)))
    if checks_conventions:
        flags |= _flag_convention_mismatches(
            preds, targets, pairs.normalizer, counts_words, rows.row_format
        )
    return count_true_by_name(flags) | _count_invalid_values(pairs, rows)


def count_string_problems(
    texts: Transcripts, normalizer: Normalizer, counts_words: bool
) -> dict[str, int]:
    """Compute those of `VALIDATION_COUNTERS` that a batch of normalized strings can increase."""
    counts = {"empty_preds": texts.preds.count(""), "empty_targets": texts.targets.count("")}
    counts |= {"other_case": 0, "outer_spaces": 0}
    if counts_words:
        counts["unspaced_targets"] = count_unspaced_strings(texts.targets, normalizer)
    unequal_count = sum(map(operator.ne, texts.preds, texts.targets))
    if _needs_convention_checks(unequal_count, len(texts.preds)):
        # Without an alphabet, the checks read only the prefix and the last character of a text.
        preds, targets = (
            encode_strings([string[:_CASE_PREFIX_LENGTH] + string[-1:] for string in strings])
            for strings in (texts.preds, texts.targets)
        )
        flags = _flag_convention_mismatches(preds, targets, normalizer, counts_words)
        counts |= {name: int(sum_int(column)) for name, column in flags.items()}
    return counts


@jit_or_view_as_numpy
def detect_epoch_errors(text_counter_name: str, counters: Counters) -> Counters:
    """Detect the errors that only the sums over all batches show, as counters of 0 or 1.

    Both errors require a condition to hold for every text. The texts of a state that was saved
    without the optional counters therefore rule them out.
    """
    text_count = counters[text_counter_name]
    is_format_ambiguous = (counters["not_codes"] == text_count) & (counters["class_like"] > 0)
    are_targets_cut = (counters["empty_targets"] == text_count) & (counters["cut_target"] > 0)
    if "bad_codes" in counters:  # its message gives the same hint
        is_format_ambiguous = is_format_ambiguous & (counters["bad_codes"] == 0)
    return {
        "unclear_targets": cast(is_format_ambiguous, text_count.dtype),
        "ended_targets": cast(are_targets_cut, text_count.dtype),
    }


def describe_error_location(error_name: str, counters: Counters) -> str:
    """Return a sentence that names the first invalid value, or "" if the error has no location."""
    invalid_batch_count = int(counters["faulty_batches"])
    if error_name not in _INVALID_VALUE_MESSAGES or not invalid_batch_count:
        return ""
    if invalid_batch_count > 1:  # a sum of several locations cannot be decoded
        return (
            "Several batches have invalid values. To locate one, pass a single batch to the "
            "metric's function."
        )
    text_index, argument_index = divmod(int(counters["fault_place"]), len(_ARGUMENT_NAMES))
    argument_name = _ARGUMENT_NAMES[argument_index]
    return f"The first invalid value is in {argument_name}[{text_index}] of its batch."


def iter_warning_messages(counts: Mapping[str, float], text_count: float) -> Iterator[str]:
    """Yield the warnings that the sums of `VALIDATION_COUNTERS` over `text_count` texts imply."""
    if not text_count:
        return
    if counts["nan_texts"]:
        yield (
            f"The logits of {counts['nan_texts']:,.0f} of {text_count:,.0f} texts hold NaN. Each "
            "run of such frames counts as an incorrect character."
        )
    if counts["inner_blanks"]:
        yield (
            f"{counts['inner_blanks']:,.0f} targets of a loaded state had the blank between other "
            "classes, where it was dropped as padding."
        )
    yield from iter_unspaced_warnings(counts["unspaced_targets"], text_count)
    if counts["empty_targets"] == text_count:
        yield "Every target is empty after padding and ignored tokens are dropped."
    elif counts["empty_preds"] == text_count and counts["cut_preds"]:
        yield (
            "Every prediction is empty, because it starts with end_class. If that class also marks "
            "the start of a text, pass it as start_class too."
        )
    elif counts["empty_preds"] == text_count:
        yield "Every prediction is empty: the model output only blanks, padding or ignored classes."
    for name, warning in _CONVENTION_WARNINGS.items():
        if counts[name] >= max(warning.min_texts, _MIN_AFFECTED_FRACTION * text_count):
            yield warning.message
            break


def _count_invalid_values(pairs: TextPairs, rows: TextRows) -> Counters:
    """Count the out-of-range classes, codes and lengths, and locate the first of them."""
    counters: Counters = {}
    for argument_name, invalid_counts in pairs.invalid_counts.items():
        if argument_name.endswith("lengths"):
            name = "bad_lengths"
        elif argument_name == "target" and rows.row_format.target == "codes":
            name = "bad_codes"
        else:
            name = "bad_classes"
        counters[name] = counters.get(name, 0) + sum_int(invalid_counts)
    if not counters or (is_readable(pairs.preds.lengths) and not any(map(int, counters.values()))):
        return counters
    return counters | _locate_first_invalid_value(pairs, rows.text_indices)


def _locate_first_invalid_value(pairs: TextPairs, batch_indices: Array | None) -> Counters:
    """Compute the counters `faulty_batches` and `fault_place`. Both are 0 if all values are valid.

    Args:
        pairs: The texts.
        batch_indices: If `pairs` concatenates several batches, the index `[text]` of each text
            within its original batch.
    """
    like, xp = pairs.preds.lengths, get_namespace(pairs.preds.lengths)
    text_count, stride = like.shape[0], len(_ARGUMENT_NAMES)
    sentinel = text_count * stride  # greater than any location
    candidates = []
    for argument_name, invalid_counts in pairs.invalid_counts.items():
        locations = arange(text_count, like) * stride + _ARGUMENT_NAMES.index(argument_name)
        candidates.append(xp.where(cast(invalid_counts, xp.bool), locations, sentinel))
    location = xp.min(xp.stack(candidates))
    has_invalid = cast(location < sentinel, get_index_dtype(like))  # 0 or 1
    if batch_indices is not None:
        row = xp.reshape(location * has_invalid // stride, (1,))
        location = take(batch_indices, row)[0] * stride + location % stride
    return {"faulty_batches": has_invalid, "fault_place": location * has_invalid}


def _needs_convention_checks(unequal_count: int, text_count: int) -> bool:
    """Return whether most pairs differ. If not, no mismatch affects nearly every text."""
    return 2 * unequal_count > text_count


def _flag_convention_mismatches(
    preds: TokenBatch,
    targets: TokenBatch,
    normalizer: Normalizer,
    counts_words: bool,
    row_format: RowFormat | None = None,
) -> _Flags:
    """Flag the affected texts for each of `_CONVENTION_WARNINGS` that the settings allow.

    Args:
        preds: The normalized predictions.
        targets: The normalized targets.
        normalizer: The tables that normalized them.
        counts_words: Whether the metric compares words instead of characters.
        row_format: The format of the input arrays. None for strings, which have no classes.
    """
    flags: _Flags = {}
    if not preds.tokens.shape[1] or not targets.tokens.shape[1]:
        return flags
    if not (normalizer.are_classes or normalizer.settings.ignore_case):
        flags["other_case"] = _flag_case_mismatches(preds, targets)
    if normalizer.is_space is not None and not (counts_words or normalizer.strips):
        flags["outer_spaces"] = _flag_outer_space_mismatches(preds, targets, normalizer.is_space)
    if row_format is None:
        return flags
    if row_format.preds != "strings" and normalizer.is_known is not None:
        flags["unknown_characters"] = _flag_unknown_characters(targets, normalizer, counts_words)
    if row_format.ctc and (row_format.class_count or 0) > _SMALL_ALPHABET_CLASSES:
        flags["other_blank"] = _flag_blank_mismatches(preds, targets, normalizer, row_format)
    return flags


def _flag_case_mismatches(preds: TokenBatch, targets: TokenBatch) -> Array:
    """Flag the pairs `[text]` in which one text is in upper case and the other is not."""
    is_pred_upper, pred_has_lower = _detect_case(preds)
    is_target_upper, target_has_lower = _detect_case(targets)
    return (is_pred_upper & target_has_lower) | (pred_has_lower & is_target_upper)


def _detect_case(texts: TokenBatch) -> tuple[Array, Array]:
    """Flag the texts whose prefix has only upper-case ASCII letters, and those with lower-case."""
    xp = get_namespace(texts.tokens)
    prefixes = texts.tokens[:, : min(_CASE_PREFIX_LENGTH, texts.tokens.shape[1])]
    has_upper = xp.any((prefixes >= ord("A")) & (prefixes <= ord("Z")), axis=1)
    has_lower = xp.any((prefixes >= ord("a")) & (prefixes <= ord("z")), axis=1)
    return has_upper & ~has_lower, has_lower


def _flag_outer_space_mismatches(
    preds: TokenBatch, targets: TokenBatch, space_table: np.ndarray
) -> Array:
    """Flag the pairs `[text]` in which only one text starts, or only one ends, with white space."""
    is_pred_space = lookup_tokens(space_table, _take_outer_tokens(preds))
    is_target_space = lookup_tokens(space_table, _take_outer_tokens(targets))
    return get_namespace(preds.tokens).any(is_pred_space != is_target_space, axis=1)


def _take_outer_tokens(texts: TokenBatch) -> Array:
    """Return the first and the last token of each text, `[text, 2]`."""
    last_positions = clamp(texts.lengths - 1, 0, None)
    first_positions = full(last_positions.shape[0], 0, last_positions)
    positions = get_namespace(last_positions).stack([first_positions, last_positions], axis=1)
    return take_along(texts.tokens, positions)


def _flag_unknown_characters(
    targets: TokenBatch, normalizer: Normalizer, counts_words: bool
) -> Array:
    """Flag the targets `[text]` with a character that the model cannot output."""
    alphabet_table = normalizer.is_known
    assert alphabet_table is not None
    is_unknown = ~lookup_tokens(alphabet_table, targets.tokens) & (targets.tokens >= 0)
    space_row = SPACE + 1  # token n has row n + 1
    has_space = space_row < len(alphabet_table) and alphabet_table[space_row]
    # Between words, a model's space is equivalent to any separator.
    if counts_words and normalizer.is_separator is not None and has_space:
        is_unknown = is_unknown & ~lookup_tokens(normalizer.is_separator, targets.tokens)
    return get_namespace(is_unknown).any(is_unknown, axis=1)


def _flag_blank_mismatches(
    preds: TokenBatch, targets: TokenBatch, normalizer: Normalizer, row_format: RowFormat
) -> Array:
    """Flag the predictions `[text]` that suggest a blank at the other end of the classes.

    A blank that is decoded as a character makes up at least a third of a prediction, and occurs
    more often there than in the target.
    """
    assert row_format.class_count is not None
    suspected_blank = row_format.class_count - 1 if row_format.blank == 0 else 0
    if normalizer.entries is not None:  # convert the class to its token
        suspected_blank = max(0, int(normalizer.entries[suspected_blank + 1].max()))
    pred_counts = sum_int(preds.tokens == suspected_blank, 1)
    target_counts = sum_int(targets.tokens == suspected_blank, 1)
    return (3 * pred_counts >= preds.lengths) & (pred_counts > target_counts + 1)
