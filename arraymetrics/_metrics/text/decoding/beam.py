"""CTC prefix beam search without a language model, vectorized over a batch.

Many paths map to the same text, so the most probable text need not be that of the best path. The
search keeps the `beam_width` most probable prefixes, called *beams*. For each it sums the
probabilities of its paths in two parts: paths that end in a blank, and paths that end in the last
token. The split is needed because a repeated class starts a new token only after a blank.

At each frame a beam either stays unchanged or is extended by one class. An extension that equals
another beam is merged into that beam. The best `beam_width` candidates become the next beams.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.argmax import find_top_k
from arraymetrics._array.backend import (
    arange,
    asarray_like,
    cast,
    clamp,
    find_min_int_dtype,
    full,
    get_namespace,
    resolve_dtype,
)
from arraymetrics._array.indexing import scatter, take, take_along
from arraymetrics._array.jit import jit_sharded_or_view_as_numpy
from arraymetrics._array.mmap_threshold import raise_mmap_threshold
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.sequences import (
    check_index_range,
    fori_loop,
    make_length_mask,
    map_chunks,
    shift_columns,
)
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import parse_positive_int
from arraymetrics._metrics.text.decoding.ctc import (
    Lengths,
    Logits,
    parse_score_arguments,
    to_batch_major,
)
from arraymetrics._metrics.text.decoding.probabilities import FrameStats, compute_frame_stats

MAX_BEAM_WIDTH = 4096
_LOG_ZERO = -math.inf


def ctc_beam_decode(
    logits: Logits,
    blank_class: int = 0,
    *,
    beam_width: int = 10,
    top_k: int = 1,
    lengths: Lengths | None = None,
    time_major: bool = False,
) -> tuple[Any, Any, Any]:
    """Find the most probable texts by CTC prefix beam search, summing over each text's paths.

    Args:
        logits: Logits, log-probabilities or probabilities `[text, frame, class]`, or a list with an
            array for each text. Frames filled with -100 are padding.
        blank_class: The blank. -1 is the last class.
        beam_width: How many prefixes are kept after each frame, at most 4,096.
        top_k: How many hypotheses of each text to return, at most `beam_width`.
        lengths: The number of frames of each text, excluding padding.
        time_major: Whether the frames come first, as in `[frame, text, class]`.

    Returns:
        The classes `[text, top_k, frame]`, padded with -1; their number `[text, top_k]`; and the
        log-probability `[text, top_k]` of the paths that stayed in the beam, best first. If a text
        has fewer hypotheses, the rest are empty and have -inf. Logits with NaN give the class after
        the last, and NaN.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> frames = np.array([[[0.6, 0.4], [0.6, 0.4]]])  # the best path is two blanks
        >>> classes, lengths, scores = am.ctc_beam_decode(frames, top_k=2)
        >>> classes.tolist(), np.exp(scores).round(2).tolist()
        ([[[1, -1], [-1, -1]]], [[0.64, 0.36]])
    """
    beam_width = parse_positive_int("beam_width", beam_width, MAX_BEAM_WIDTH)
    top_k = parse_positive_int("top_k", top_k, beam_width)
    scores, blank, frame_counts = parse_score_arguments(logits, blank_class, lengths, time_major)
    raise_mmap_threshold()
    return _decode_top_k((blank, beam_width, top_k, time_major), scores, frame_counts)


@jit_sharded_or_view_as_numpy
def _decode_top_k(
    options: tuple[int, int, int, bool], logits: Array, lengths: Array | None
) -> tuple[Array, Array, Array]:
    """Compute `ctc_beam_decode` for validated input and static `options`."""
    blank, beam_width, top_k, time_major = options
    xp, logits = get_namespace(logits), to_batch_major(logits, time_major)
    stats = compute_frame_stats(logits, lengths)
    classes, scores = _search_beams(logits, stats, blank, beam_width, top_k)
    # A text with NaN decodes to one token: the class after the last.
    has_nan = stats.find_nan_texts()
    is_first_column = arange(classes.shape[2], classes) == 0
    nan_text = xp.where(is_first_column, logits.shape[2], classes * 0 - 1)
    classes = xp.where(has_nan[..., None], nan_text, classes)
    return classes, sum_int(classes >= 0, 2), xp.where(has_nan, math.nan, scores)


def find_beam_path(
    logits: Array, greedy_path: Array, lengths: Array | None, blank: int, beam_width: int
) -> Array:
    """Return a path `[text, frame]` that maps to the best beam of `logits [text, frame, class]`.

    With a path as the result, later steps treat beam search and greedy decoding alike. Padding
    frames are -1, and a text with NaN gets its row of `greedy_path`.
    """
    xp, stats = get_namespace(logits), compute_frame_stats(logits, lengths)
    top_classes, _ = _search_beams(logits, stats, blank, beam_width, top_k=1)
    classes = top_classes[:, 0, :]
    text_count, frame_count = classes.shape

    # Scatter the classes into a path of blanks, leaving one blank before each repeated class.
    # The padding of `classes` goes to an extra last column, which is then dropped.
    row_size = frame_count + 1
    is_repeat = classes == shift_columns(classes, -1)
    columns = xp.where(
        classes >= 0, arange(frame_count, classes) + cumsum(is_repeat, 1), frame_count
    )
    indices = columns + arange(text_count, classes)[:, None] * row_size
    path = full(text_count * row_size, blank, classes)
    path = scatter(path, _flatten_array(indices), _flatten_array(classes), "set")
    path = xp.reshape(path, (text_count, row_size))[:, :frame_count]
    path = xp.where(make_length_mask(sum_int(stats.is_valid, 1), frame_count), path, -1)
    return xp.where(stats.find_nan_texts(), greedy_path, path)


class _Beams(NamedTuple):
    """The beams of each text, best first. Arrays are `[text, beam]` unless noted.

    Scores are log-probabilities. A beam whose `score` is `_LOG_ZERO` is padding.
    """

    tokens: Array  # `[text, beam, frame]`, padded with -1
    length: Array
    last_token: Array  # the blank for an empty prefix
    score: Array  # of all its paths
    blank_score: Array  # of the paths that end in a blank
    non_blank_score: Array  # of the paths that end in `last_token`
    is_prefix: Array  # `[text, i, j]`: whether beam `i` is a prefix of beam `j`, or equal to it


def _search_beams(
    logits: Array, stats: FrameStats, blank: int, beam_width: int, top_k: int
) -> tuple[Array, Array]:
    """Return the classes `[text, top_k, frame]` and scores `[text, top_k]` of the best beams."""
    xp, (text_count, frame_count, class_count) = get_namespace(logits), logits.shape
    if text_count == 0 or frame_count == 0:
        scores = asarray_like([0.0] + [_LOG_ZERO] * (top_k - 1), logits, stats.max_score.dtype)
        classes = full((text_count, top_k, frame_count), -1, arange(0, logits))
        return classes, xp.tile(scores, (text_count, 1))
    # No more beams are needed than there are distinct prefixes.
    max_length = min(frame_count, beam_width)
    prefix_count = sum((class_count - 1) ** length for length in range(max_length + 1))
    beam_width = max(top_k, min(beam_width, prefix_count))
    check_index_range(text_count * beam_width * max(beam_width, frame_count), logits)
    check_index_range(beam_width * class_count, logits)
    # An invalid frame is a blank with probability 1. Frames with NaN are left to the caller.
    stats = stats._replace(is_valid=stats.is_valid & ~xp.isnan(stats.log_normalizer))

    def search_chunk(chunk: tuple[Array, FrameStats]) -> tuple[Array, Array]:
        chunk_logits, chunk_stats = chunk
        search = _BeamSearch(chunk_logits, chunk_stats, blank, beam_width)
        step_count = xp.max(xp.where(chunk_stats.is_valid, arange(frame_count, logits) + 1, 0))
        beams = fori_loop(step_count, frame_count, search.advance_beams, search.init_beams(), chunk)
        scores, tokens = beams.score[:, :top_k], cast(beams.tokens[:, :top_k, :], step_count.dtype)
        return xp.where(scores[..., None] > _LOG_ZERO, tokens, -1), scores

    return map_chunks(search_chunk, (logits, stats), beam_width * beam_width)


class _BeamSearch:
    """The step function of the search for a chunk of texts, and its loop-invariant arrays.

    A step has `beam_width` candidates that stay unchanged, followed by the extensions. An extension
    is a pair of a beam and a class rank, where rank 0 is the frame's most probable non-blank class.

    Most pairs can be skipped without changing the result. Beams and classes are both sorted, so the
    pair `(i, r)` scores no higher than any pair of a beam up to `i` and a rank up to `r`, except
    for the one class per beam that repeats its last token. If `(i + 1) * r` exceeds `beam_width`,
    there are enough better candidates to fill the beams.
    """

    def __init__(self, logits: Array, stats: FrameStats, blank: int, beam_width: int) -> None:
        self.logits, self.stats, self.blank, self.beam_width = logits, stats, blank, beam_width
        xp, (text_count, frame_count, class_count) = get_namespace(logits), logits.shape
        blank_scores = stats.to_log_probabilities(logits[..., blank : blank + 1], logits.dtype)[
            ..., 0
        ]
        self.blank_scores = xp.where(stats.is_valid, blank_scores, 0.0)  # `[text, frame]`
        rank_count = max(1, min(beam_width + 1, class_count - 1))
        self.top_classes, self.top_scores = self._find_top_classes(rank_count)

        beams, ranks = np.ogrid[:beam_width, : self.top_classes.shape[2]]
        extension_beams, extension_ranks = np.nonzero((beams + 1) * ranks <= beam_width)
        self.extension_beams = asarray_like(extension_beams, logits)
        self.extension_ranks = asarray_like(extension_ranks, logits)
        self.beam_indices = arange(beam_width, logits)
        self.candidate_sources = xp.concat([self.beam_indices, self.extension_beams])

        # Offsets of each text in a flattened `[text, beam]`, and of each beam in flattened tokens.
        self.text_offsets = arange(text_count, logits)[:, None] * beam_width
        self.token_offsets = (self.text_offsets + self.beam_indices) * frame_count

    def _find_top_classes(self, rank_count: int) -> tuple[Array, Array]:
        """Return the best non-blank classes `[text, frame, rank]`, and their log-probabilities."""
        xp, (_, frame_count, class_count) = get_namespace(self.logits), self.logits.shape
        count_with_blank = min(rank_count + 1, class_count)
        top_logits, classes = map_chunks(
            lambda chunk: find_top_k(chunk, count_with_blank),
            self.logits,
            frame_count * class_count,
        )
        can_extend = self.stats.is_valid[..., None] & (classes != self.blank)
        top_scores = self.stats.to_log_probabilities(top_logits, self.logits.dtype)
        scores = xp.where(can_extend, top_scores, _LOG_ZERO)
        scores, order = find_top_k(scores, rank_count)
        return take_along(classes, order), scores

    def init_beams(self) -> _Beams:
        """Return the beams before the first frame: the empty prefix, then padding."""
        xp, (text_count, frame_count, class_count) = get_namespace(self.logits), self.logits.shape
        shape, like = (text_count, self.beam_width), self.beam_indices
        log_zeros = full(shape, _LOG_ZERO, self.blank_scores)
        scores = xp.where(self.beam_indices == 0, 0.0, log_zeros)
        token_dtype = resolve_dtype(find_min_int_dtype(class_count), like)
        return _Beams(
            tokens=full((*shape, frame_count), -1, like, token_dtype),
            length=full(shape, 0, like),
            last_token=full(shape, self.blank, like),
            score=scores,
            blank_score=scores,
            non_blank_score=log_zeros,
            is_prefix=full((*shape, self.beam_width), True, like, xp.bool),
        )

    def advance_beams(self, frame: int | Array, beams: _Beams) -> _Beams:
        """Score all candidates for the frame with index `frame`, and return the best as beams."""
        xp, parents = get_namespace(beams.last_token), self._find_parents(beams)
        blank_scores, non_blank_scores = self._score_unchanged_beams(frame, beams, parents)
        extension_classes, extension_scores = self._score_extensions(frame, beams, parents)
        unchanged_scores = xp.logaddexp(blank_scores, non_blank_scores)
        candidate_scores = xp.concat([unchanged_scores, extension_scores], axis=1)
        scores, selected = find_top_k(candidate_scores, self.beam_width)
        sources, is_extended = take(self.candidate_sources, selected), selected >= self.beam_width
        last_token = take_along(xp.concat([beams.last_token, extension_classes], axis=1), selected)

        # Copy the tokens of each source beam, and write the appended token, or -1, after them.
        source_rows = self.text_offsets + sources
        source_lengths = _gather_flat(beams.length, source_rows)
        appended = cast(xp.where(is_extended, last_token, -1), beams.tokens.dtype)
        token_rows = xp.reshape(beams.tokens, (-1, beams.tokens.shape[2]))
        tokens = _flatten_array(take(token_rows, source_rows))
        end_indices = _flatten_array(self.token_offsets + source_lengths)
        tokens = scatter(tokens, end_indices, _flatten_array(appended), "set", unique=True)

        # Beam i is a prefix of beam j if its source was a prefix of j's source, and j has the token
        # that i appended, if any, at the same position.
        source_pairs = source_rows[:, :, None] * self.beam_width + sources[:, None, :]
        was_prefix = _gather_flat(beams.is_prefix, source_pairs)
        other_tokens = take(tokens, source_lengths[:, :, None] + self.token_offsets[:, None, :])
        has_appended_token = other_tokens == appended[:, :, None]
        return _Beams(
            tokens=xp.reshape(tokens, beams.tokens.shape),
            length=source_lengths + cast(is_extended, source_lengths.dtype),
            last_token=last_token,
            score=scores,
            blank_score=xp.where(is_extended, _LOG_ZERO, _gather_flat(blank_scores, source_rows)),
            non_blank_score=xp.where(
                is_extended, scores, _gather_flat(non_blank_scores, source_rows)
            ),
            is_prefix=was_prefix & (~is_extended[:, :, None] | has_appended_token),
        )

    def _find_parents(self, beams: _Beams) -> Array:
        """Return `[text, beam]`: the beam that equals each one without its last token, or -1."""
        xp, is_valid = get_namespace(beams.last_token), beams.score > _LOG_ZERO
        is_parent = beams.is_prefix & (beams.length[:, :, None] + 1 == beams.length[:, None, :])
        # A beam has at most one valid parent, so a sum of one-based indices selects it.
        one_based = xp.where(is_valid, self.beam_indices + 1, 0)[:, :, None]
        return xp.where(is_valid, sum_int(xp.where(is_parent, one_based, 0), 1), 0) - 1

    def _score_unchanged_beams(
        self, frame: int | Array, beams: _Beams, parents: Array
    ) -> tuple[Array, Array]:
        """Return the blank and the non-blank score `[text, beam]` of each prefix after `frame`.

        The non-blank score includes the extension of the beam's parent by the beam's last token.
        """
        xp, parent_rows = get_namespace(parents), self.text_offsets + clamp(parents, 0, None)
        repeats_parent = _gather_flat(beams.last_token, parent_rows) == beams.last_token
        parent_scores = xp.where(
            repeats_parent,
            _gather_flat(beams.blank_score, parent_rows),
            _gather_flat(beams.score, parent_rows),
        )
        parent_scores = xp.where(parents < 0, _LOG_ZERO, parent_scores)
        stats = map_leaves(lambda array: array[:, frame], self.stats)
        token_scores = stats.to_log_probabilities(
            take_along(self.logits[:, frame, :], beams.last_token), self.logits.dtype
        )
        non_blank_scores = xp.logaddexp(beams.non_blank_score, parent_scores) + token_scores
        non_blank_scores = xp.where(stats.is_valid[:, None], non_blank_scores, _LOG_ZERO)
        return beams.score + self.blank_scores[:, frame][:, None], non_blank_scores

    def _score_extensions(
        self, frame: int | Array, beams: _Beams, parents: Array
    ) -> tuple[Array, Array]:
        """Return the appended class and the score `[text, extension]` of each extension.

        An extension that equals an existing beam is merged into it, and gets `_LOG_ZERO` here.
        """
        xp, class_count = get_namespace(parents), self.logits.shape[2]
        classes = take(self.top_classes[:, frame, :], self.extension_ranks, 1)
        class_scores = take(self.top_scores[:, frame, :], self.extension_ranks, 1)
        # A repeated class extends only the paths that end in a blank.
        prefix_scores = xp.where(
            classes == take(beams.last_token, self.extension_beams, 1),
            take(beams.blank_score, self.extension_beams, 1),
            take(beams.score, self.extension_beams, 1),
        )
        # A prefix is identified by its parent and its last token.
        extension_keys = self.extension_beams * class_count + classes
        beam_keys = parents * class_count + beams.last_token
        is_merged = xp.any(extension_keys[:, None, :] == beam_keys[:, :, None], axis=1)
        return classes, xp.where(is_merged, _LOG_ZERO, prefix_scores + class_scores)


def _flatten_array(array: Array) -> Array:
    return get_namespace(array).reshape(array, (-1,))


def _gather_flat(array: Array, indices: Array) -> Array:
    """Return the elements of the flattened `array` at `indices`, in the shape of `indices`."""
    return take(_flatten_array(array), indices)
