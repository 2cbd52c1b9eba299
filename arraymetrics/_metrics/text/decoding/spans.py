"""The frames and the confidence of each token that greedy CTC decoding gives."""

from typing import Any, Literal, NamedTuple

from arraymetrics._array.backend import arange, cast, clamp, divide, full, get_namespace
from arraymetrics._array.indexing import scatter
from arraymetrics._array.jit import jit_sharded_or_view_as_numpy
from arraymetrics._array.mmap_threshold import raise_mmap_threshold
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.decoding.ctc import (
    Lengths,
    Logits,
    compute_best_probabilities,
    find_best_path,
    find_emitting_frames,
    parse_score_arguments,
)


class TokenSpans(NamedTuple):
    """The result of `ctc_decode_spans`.

    All arrays but `lengths` are `[text, frame]`, with a column for each token. They are padded with
    -1, and `confidences` with 0.

    Attributes:
        classes: The class of each token.
        start_frames: The index of its first frame.
        end_frames: The index after its last frame.
        confidences: The mean probability of its class over those frames.
        lengths: The number of tokens `[text]`.
    """

    classes: Any
    start_frames: Any
    end_frames: Any
    confidences: Any
    lengths: Any


def ctc_decode_spans(
    logits: Logits,
    blank_class: int = 0,
    *,
    lengths: Lengths | None = None,
    time_major: bool = False,
) -> TokenSpans:
    """Decode greedily, and give the frames and the confidence of each token.

    Args:
        logits: Logits, log-probabilities or probabilities `[text, frame, class]`, or a list with an
            array for each text.
        blank_class: The blank. -1 is the last class.
        lengths: The number of frames of each text, excluding padding.
        time_major: Whether the frames come first, as in `[frame, text, class]`.

    Returns:
        A named tuple. `classes`, `start_frames`, `end_frames` (exclusive) and `confidences` (the
        mean probability over a token's frames) are `[text, frame]`, with a column for each token.
        They are padded with -1, and `confidences` with 0. `lengths [text]` counts the tokens.
        Frames with NaN give the class after the last, with a confidence of NaN.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> spans = am.ctc_decode_spans(np.array([[[0.25, 0.75], [0, 1], [1, 0], [0, 1]]]))
        >>> spans.start_frames.tolist(), spans.end_frames.tolist()
        ([[0, 3, -1, -1]], [[2, 4, -1, -1]])
        >>> spans.confidences.tolist()
        [[0.875, 1.0, 0.0, 0.0]]
    """
    scores, blank, frame_counts = parse_score_arguments(logits, blank_class, lengths, time_major)
    raise_mmap_threshold()
    return _decode_spans((blank, time_major), scores, frame_counts)


@jit_sharded_or_view_as_numpy
def _decode_spans(options: tuple[int, bool], logits: Array, lengths: Array | None) -> TokenSpans:
    """Compute `ctc_decode_spans` for validated input and the static `(blank, time_major)`."""
    xp, (blank, time_major) = get_namespace(logits), options
    probabilities, is_valid = compute_best_probabilities(logits, lengths, time_major)
    path = find_best_path(logits, time_major, nan_class=logits.shape[-1], detect_padding=blank != 0)
    (text_count, width), is_in_token = path.shape, is_valid & (path >= 0) & (path != blank)
    path = xp.where(is_in_token, path, -1)
    token_counts = cumsum(find_emitting_frames(path, None), 1)
    # Token `n` goes to column `n + 1`. Other frames go to column 0, which is discarded.
    row_starts = arange(text_count, path)[:, None] * (width + 1)
    index = xp.reshape(xp.where(is_in_token, token_counts, 0) + row_starts, (-1,))

    def reduce_by_token(values: Array, combine: Literal["add", "max", "set"]) -> Array:
        """Reduce `values [text, frame]` over the frames of each token."""
        table = full(text_count * (width + 1), 0 if combine == "add" else -1, values, values.dtype)
        table = scatter(table, index, xp.reshape(values, (-1,)), combine)
        return xp.reshape(table, (text_count, width + 1))[:, 1:]

    ones = xp.ones_like(path)
    classes = reduce_by_token(path, "set")
    end_frames = reduce_by_token(ones + arange(width, path), "max")
    frame_counts = reduce_by_token(ones, "add")
    totals = reduce_by_token(probabilities, "add")
    confidences = divide(totals, cast(clamp(frame_counts, 1, None), totals.dtype))
    lengths = token_counts[:, -1] if width else sum_int(is_in_token, 1)
    return TokenSpans(classes, end_frames - frame_counts, end_frames, confidences, lengths)
