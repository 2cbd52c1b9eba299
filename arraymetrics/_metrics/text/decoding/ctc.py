"""Greedy CTC decoding and its confidence.

A *path* has one class for each frame. CTC maps it to a text by merging runs of equal classes and
then dropping the blanks.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from arraymetrics._array.argmax import find_max_and_argmax
from arraymetrics._array.backend import (
    cast,
    clamp,
    detach_array,
    divide,
    get_dtype_kind,
    get_namespace,
)
from arraymetrics._array.jit import jit_sharded_or_view_as_numpy
from arraymetrics._array.mmap_threshold import raise_mmap_threshold
from arraymetrics._array.scans import replace_where
from arraymetrics._array.sequences import as_indices, make_length_mask, pack_left, shift_columns
from arraymetrics._array.typing import Array, InputArray, as_native
from arraymetrics._metrics.text.decoding.probabilities import compute_frame_stats
from arraymetrics._metrics.text.inputs.arguments import (
    count_texts,
    parse_bounded_lengths,
    resolve_blank,
)
from arraymetrics._metrics.text.inputs.ragged import PADDED_LOGIT, stack_ragged

# One padded array, or a list with an array or nested lists for each text.
Logits: TypeAlias = InputArray | Sequence[InputArray | Sequence[Sequence[float]]]
Lengths: TypeAlias = InputArray | Sequence[int]


def ctc_greedy_decode(
    logits: Logits,
    blank_class: int = 0,
    *,
    lengths: Lengths | None = None,
    time_major: bool = False,
) -> tuple[Any, Any]:
    """Take the best class of each frame, merge runs of equal classes, and drop the blanks.

    Args:
        logits: Scores `[text, frame, class]`, or best paths of integers `[text, frame]`, or a list
            with an array for each text. Frames filled with -100 or with 0, and negative classes in
            a path, are padding.
        blank_class: The blank. With logits, -1 is the last class.
        lengths: The number of frames of each text, excluding padding.
        time_major: Whether the frames come first, as in `[frame, text, class]`.

    Returns:
        The classes `[text, frame]`, padded with -1, and their number for each text. A frame with
        NaN gives the class after the last, which no target has.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> classes, lengths = am.ctc_greedy_decode(np.array([[1, 1, 0, 1, 2]]))
        >>> classes.tolist(), lengths.tolist()
        ([[1, 1, 2, -1, -1]], [3])
    """
    preds, blank, frame_counts = _parse_ctc_arguments(logits, blank_class, lengths, time_major)
    raise_mmap_threshold()
    return _decode_greedily((blank, time_major), preds, frame_counts)


@jit_sharded_or_view_as_numpy
def _decode_greedily(
    options: tuple[int | None, bool], preds: Array, lengths: Array | None
) -> tuple[Array, Array]:
    """Compute `ctc_greedy_decode` for validated input and the static `(blank, time_major)`."""
    blank, time_major = options
    path = find_best_path(preds, time_major, nan_class=preds.shape[-1], detect_padding=blank != 0)
    keep = find_emitting_frames(path, blank)
    if lengths is not None:
        keep = keep & make_length_mask(lengths, path.shape[1])
    return pack_left(path, keep, path.shape[1])


def ctc_confidence(
    logits: Logits,
    blank_class: int = 0,
    *,
    lengths: Lengths | None = None,
    time_major: bool = False,
) -> Any:
    """Compute the mean probability of the frames that greedy decoding keeps: each run's first.

    Args:
        logits: Logits, log-probabilities or probabilities `[text, frame, class]`, or a list with an
            array for each text.
        blank_class: The blank. -1 is the last class.
        lengths: The number of frames of each text, excluding padding.
        time_major: Whether the frames come first, as in `[frame, text, class]`.

    Returns:
        Floats `[text]` from 0 to 1. An empty text gets 0, and one with NaN gets NaN.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> frames = [[0.25, 0.75, 0], [0.1, 0.9, 0], [0.5, 0.25, 0.25], [0, 0, 1]]
        >>> am.ctc_confidence(np.array([frames])).tolist()
        [0.875]
    """
    scores, blank, frame_counts = parse_score_arguments(logits, blank_class, lengths, time_major)
    raise_mmap_threshold()
    return _compute_greedy_confidence((blank, time_major), scores, frame_counts)


@jit_sharded_or_view_as_numpy
def _compute_greedy_confidence(
    options: tuple[int, bool], logits: Array, lengths: Array | None
) -> Array:
    """Compute `ctc_confidence` for validated input and the static `(blank, time_major)`."""
    blank, time_major = options
    path = find_best_path(logits, time_major, nan_class=logits.shape[-1], detect_padding=blank != 0)
    return compute_confidence(logits, find_emitting_frames(path, blank), lengths, time_major)


def compute_confidence(
    logits: Array, frame_mask: Array, lengths: Array | None, time_major: bool
) -> Array:
    """Average the best class's probability over `frame_mask [text, frame]`, giving `[text]`."""
    xp = get_namespace(logits)
    probabilities, is_valid = compute_best_probabilities(logits, lengths, time_major)
    frame_mask = frame_mask & is_valid
    frame_counts = clamp(xp.sum(cast(frame_mask, probabilities.dtype), axis=1), 1, None)
    totals = xp.sum(xp.where(frame_mask, probabilities, xp.zeros_like(probabilities)), axis=1)
    return divide(totals, frame_counts)


def compute_best_probabilities(
    logits: Array, lengths: Array | None, time_major: bool
) -> tuple[Array, Array]:
    """Return the best class's probability and a mask that is false for padding, `[text, frame]`."""
    xp = get_namespace(logits)
    stats = compute_frame_stats(to_batch_major(logits, time_major), lengths)
    max_score = stats.to_probabilities(stats.max_score[..., None], logits.dtype)[..., 0]
    probabilities = xp.where(stats.are_probabilities, max_score, xp.exp(-stats.log_normalizer))
    return probabilities, stats.is_valid


def to_batch_major(logits: Array, time_major: bool) -> Array:
    """Return `logits` as `[text, frame, class]`, detached from any autograd graph."""
    logits = detach_array(logits)
    return get_namespace(logits).permute_dims(logits, (1, 0, 2)) if time_major else logits


def parse_score_arguments(
    logits: Logits, blank_class: int, lengths: Lengths | None, time_major: bool
) -> tuple[Array, int, Array | None]:
    """Validate as `_parse_ctc_arguments` does, but require scores for each class and a blank."""
    scores, blank, frame_counts = _parse_ctc_arguments(logits, blank_class, lengths, time_major)
    if scores.ndim != 3:
        raise ValueError(
            f"logits must be scores for each class, got {tuple(scores.shape)} integers"
        )
    if blank is None:
        raise ValueError("CTC needs a blank, but blank_class is None")
    return scores, blank, frame_counts


def _parse_ctc_arguments(
    logits: Logits, blank_class: int, lengths: Lengths | None, time_major: bool
) -> tuple[Array, int | None, Array | None]:
    """Return the padded logits or paths, the blank's index, and the lengths on the same device."""
    preds = stack_ragged(logits, "logits", time_major)
    text_count = count_texts(preds, time_major, "logits")
    frame_count = preds.shape[0 if time_major else 1]
    blank = resolve_blank(blank_class, preds.shape[2] if preds.ndim == 3 else None)
    return preds, blank, parse_bounded_lengths(lengths, "lengths", text_count, frame_count, preds)


def find_best_path(preds: Array, time_major: bool, nan_class: int, detect_padding: bool) -> Array:
    """Return the best class of each frame `[text, frame]`, with -1 for padding.

    Args:
        preds: Scores `[text, frame, class]`, or a path `[text, frame]`, which is copied.
        time_major: Whether the first two axes of `preds` are swapped.
        nan_class: The class to give a frame with NaN.
        detect_padding: Whether to look for frames filled with `PADDED_LOGIT` or 0. Otherwise they
            get class 0, which has the same effect if that is the blank.
    """
    xp = get_namespace(preds)
    if preds.ndim == 2:
        path = clamp(as_indices(preds, preds), -1, None)
    else:
        logits = detach_array(preds)
        max_score, path = find_max_and_argmax(logits)
        if get_dtype_kind(logits) == "real floating":
            path = replace_where(path, xp.isnan(max_score), nan_class)
        if detect_padding:
            # Checking the first and the last class avoids a second pass over the scores.
            is_constant = (path == 0) & (logits[..., -1] == max_score)
            path = replace_where(path, is_constant & _is_padding_score(max_score), -1)
    return as_native(path).T if time_major else path


def _is_padding_score(scores: Array) -> Array:
    """Flag the `scores` with which frames are padded: `PADDED_LOGIT`, and a probability of 0."""
    xp = get_namespace(scores)
    if get_dtype_kind(scores) == "real floating":
        return (scores == PADDED_LOGIT) | (scores == 0)
    return scores == (xp.iinfo(xp.int8).min if scores.dtype == xp.int8 else 0)


def find_emitting_frames(path: Array, blank: int | None) -> Array:
    """Return a mask of the frames of `path [text, frame]` that start a run of a non-blank class."""
    starts_run = path != shift_columns(path, -1)
    if blank == 0:
        return starts_run & (path > 0)
    keep = starts_run & (path >= 0)
    return keep if blank is None else keep & (path != blank)
