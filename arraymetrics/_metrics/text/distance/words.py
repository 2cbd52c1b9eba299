"""Splitting of token arrays into words.

`separator_table` is a table for `lookup_tokens` that is true for the tokens between words.
"""

from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import arange, clamp, full, get_namespace
from arraymetrics._array.runs import label_runs
from arraymetrics._array.scans import sum_int
from arraymetrics._array.sequences import make_length_mask, pack_left, shift_columns
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.decoding.tables import lookup_tokens
from arraymetrics._metrics.text.inputs.tokens import TokenBatch


class _WordSpans(NamedTuple):
    """The positions of the words in a batch of texts."""

    starts: Array  # [text, word]
    lengths: Array  # [text, word]
    word_counts: Array  # [text]


def count_words(texts: TokenBatch, separator_table: np.ndarray) -> Array:
    """Count the words of each text, as integers `[text]`."""
    is_in_word = _flag_word_tokens(texts, separator_table)
    is_word_start = is_in_word & ~shift_columns(is_in_word, -1, False)
    return sum_int(is_word_start, 1)


def encode_words(
    preds: TokenBatch, targets: TokenBatch, separator_table: np.ndarray
) -> tuple[TokenBatch, TokenBatch, int]:
    """Replace each word by one token.

    Within a pair of texts, two tokens are equal if and only if their words are equal.

    Returns:
        The predictions and the targets with tokens `[text, word]`, and the tokens' upper bound.
    """
    xp = get_namespace(preds.tokens)
    pred_letters = _zero_separators(preds, separator_table)
    target_letters = _zero_separators(targets, separator_table)
    pred_spans, target_spans = _find_word_spans(pred_letters), _find_word_spans(target_letters)
    # One row holds both texts of a pair, so that their words are labeled together.
    letters = xp.concat([pred_letters, target_letters], axis=1)
    starts = xp.concat([pred_spans.starts, target_spans.starts + pred_letters.shape[1]], axis=1)
    lengths = xp.concat([pred_spans.lengths, target_spans.lengths], axis=1)
    labels = label_runs(letters, starts, lengths)
    pred_width = pred_spans.starts.shape[1]
    return (
        _build_token_batch(labels[:, :pred_width], pred_spans.word_counts),
        _build_token_batch(labels[:, pred_width:], target_spans.word_counts),
        letters.shape[1],
    )


def _flag_word_tokens(texts: TokenBatch, separator_table: np.ndarray) -> Array:
    """Return whether each token is part of a word, as booleans `[text, width]`."""
    return (texts.tokens >= 0) & ~lookup_tokens(separator_table, texts.tokens)


def _zero_separators(texts: TokenBatch, separator_table: np.ndarray) -> Array:
    """Return `[text, width + 1]`: the token plus 1 within a word, and 0 elsewhere.

    The additional column of zeros ends a word that fills its row.
    """
    xp = get_namespace(texts.tokens)
    letters = xp.where(_flag_word_tokens(texts, separator_table), texts.tokens + 1, 0)
    return xp.concat([letters, full((letters.shape[0], 1), 0, letters)], axis=1)


def _find_word_spans(letters: Array) -> _WordSpans:
    """Find the runs of positive values in `letters [text, width]`, whose last column is 0."""
    xp, (text_count, width) = get_namespace(letters), letters.shape
    is_in_word = letters > 0
    columns = xp.broadcast_to(arange(width, letters), (text_count, width))
    # Along a row, the boundaries alternate between the start and the exclusive end of a word.
    is_boundary = is_in_word != shift_columns(is_in_word, -1, False)
    boundaries, boundary_counts = pack_left(columns, is_boundary)
    max_words = boundaries.shape[1] // 2
    boundaries = clamp(boundaries[:, : 2 * max_words], 0, None)
    boundaries = xp.reshape(boundaries, (text_count, max_words, 2))
    starts, ends = boundaries[..., 0], boundaries[..., 1]
    return _WordSpans(starts, ends - starts, boundary_counts // 2)


def _build_token_batch(labels: Array, word_counts: Array) -> TokenBatch:
    """Set `labels [text, word]` to -1 beyond `word_counts [text]`."""
    is_word = make_length_mask(word_counts, labels.shape[1])
    return TokenBatch(get_namespace(labels).where(is_word, labels, -1), word_counts)
