"""Edit distances over tokens or words, and the choice between Myers' algorithm and rapidfuzz."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraymetrics._array.backend import clamp, full, get_namespace, is_array, is_host
from arraymetrics._array.indexing import scatter
from arraymetrics._array.jit import jit_sharded_or_view_as_numpy
from arraymetrics._array.mmap_threshold import raise_mmap_threshold
from arraymetrics._array.numpy_views import use_numpy_views
from arraymetrics._array.sequences import get_upper_bound, is_readable
from arraymetrics._array.typing import Array, InputArray, as_native
from arraymetrics._metrics.text.decoding.tables import lookup_tokens
from arraymetrics._metrics.text.distance.groups import compute_grouped_distances
from arraymetrics._metrics.text.distance.host import Text, compute_distances
from arraymetrics._metrics.text.distance.padding import PaddedRows, remove_padding
from arraymetrics._metrics.text.distance.selection import drop_equal_pairs
from arraymetrics._metrics.text.distance.words import encode_words
from arraymetrics._metrics.text.inputs.arguments import parse_bounded_lengths, parse_integer_rows
from arraymetrics._metrics.text.inputs.tokens import (
    CODE_POINT_COUNT,
    Texts,
    TokenBatch,
    are_word_lists,
    as_strings,
    to_strings,
)

# No code point from here on is white space, so `str.split` never splits at a token plus this.
_NON_WHITE_SPACE_OFFSET = 0x10000


def edit_distance(
    a: Texts, b: Texts, a_lengths: InputArray | None = None, b_lengths: InputArray | None = None
) -> Any:
    """Compute the Levenshtein distance between each text of `a` and the same text of `b`.

    Among integers without lengths, negative values are padding and 0 is a token. The exception is
    the output of [`character_codes`][arraymetrics.character_codes]: if `a` and `b` hold only codes
    of text (9 to 13, and 32 up) with zeros at the ends of rows, these zeros are padding.

    Args:
        a: Strings, a list of words for each text, or integers `[text, width]`.
        b: The texts to compare with, in the same form and of any width.
        a_lengths: The number of tokens in each row of `a`, `[text]`. Tokens may have any value.
        b_lengths: The same for `b`.

    Returns:
        The minimum number of insertions, deletions and substitutions for each pair, as integers
        `[text]`.

    Examples:
        >>> import arraymetrics as am
        >>> am.edit_distance([[1, 2, 3], [4]], [[1, 3], [4]]).tolist()
        [1, 0]
        >>> am.edit_distance(["kitten"], ["sitting"]).tolist()
        [3]
        >>> am.edit_distance([["the", "cat"]], [["a", "cat", "sat"]]).tolist()
        [2]
    """
    a, b = _materialize_iterator(a), _materialize_iterator(b)
    parse_texts = _parse_word_lists if are_word_lists(a) or are_word_lists(b) else as_strings
    a_strings, b_strings = parse_texts(a, "a"), parse_texts(b, "b")
    if not (a_strings or b_strings):
        raise_mmap_threshold()
        return _compute_integer_distances(None, *_parse_integer_inputs(a, b, a_lengths, b_lengths))
    if a_strings is None or b_strings is None:
        raise TypeError(
            "a and b must both be strings or both be integers; convert the strings with "
            "character_codes or Alphabet.encode, whichever produced the integers"
        )
    if a_lengths is not None or b_lengths is not None:
        raise ValueError("a_lengths and b_lengths apply only to integers, but a and b are strings")
    _check_text_counts(len(a_strings), len(b_strings))
    return compute_distances(a_strings, b_strings)


def _materialize_iterator(texts: Any) -> Any:
    """Convert an iterator to a list, because the input is read more than once."""
    return list(texts) if isinstance(texts, Iterator) else texts


def _parse_word_lists(texts: Any, name: str) -> Sequence[Text] | None:
    """Return the argument `name`, or raise `TypeError` unless each text is a list of strings."""
    rows = [texts] if isinstance(texts, str) else list(texts)
    if not all(isinstance(row, list | tuple) for row in rows) or not all(
        issubclass(word_type, str) for word_type in set(map(type, itertools.chain(*rows)))
    ):
        raise TypeError(
            f"{name} must have a list of strings for each text, since a or b has lists of words; "
            "split a string into its words with str.split"
        )
    return rows


def _check_text_counts(a_count: int, b_count: int) -> None:
    if a_count != b_count:
        raise ValueError(f"a has {a_count} sequences but b has {b_count}")


def _parse_integer_inputs(
    a: Any, b: Any, a_lengths: Any, b_lengths: Any
) -> tuple[PaddedRows, PaddedRows]:
    """Validate the arguments of `edit_distance`, and convert them to arrays of one library."""
    a = parse_integer_rows(a, "a", b if is_array(b) and not is_array(a) else None)
    b = parse_integer_rows(b, "b", a)
    _check_text_counts(a.shape[0], b.shape[0])
    a_lengths = parse_bounded_lengths(a_lengths, "a_lengths", a.shape[0], a.shape[1], a)
    b_lengths = parse_bounded_lengths(b_lengths, "b_lengths", b.shape[0], b.shape[1], b)
    return (a, a_lengths), (b, b_lengths)


@jit_sharded_or_view_as_numpy
def _compute_integer_distances(_settings: None, a: PaddedRows, b: PaddedRows) -> Array:
    """Compute the distances `[text]` of rows whose tokens may be any integers."""
    xp, batches = get_namespace(a[0]), remove_padding(a, b)
    limits = xp.iinfo(a[0].dtype)
    # A negative token counts as the maximum, so that all bits are compared, including the sign.
    max_token = max(
        get_upper_bound(xp.where(tokens < 0, limits.max, tokens), limits.max)
        for tokens, _ in batches
    )
    token_bits = limits.bits if max_token == limits.max else max_token.bit_length()
    return compute_grouped_distances(*batches, token_bits)


def count_edits(
    preds: TokenBatch,
    targets: TokenBatch,
    max_pred_token: int,
    separator_table: np.ndarray | None = None,
) -> Array:
    """Compute the edit distance of each pair of texts, as integers `[text]`.

    Args:
        preds: The predictions.
        targets: The targets.
        max_pred_token: An upper bound of the tokens of `preds`.
        separator_table: A table for `lookup_tokens` that is true for the tokens between words.
            With it, the distance counts edits of whole words instead of tokens.
    """
    return _dispatch_edit_count((max_pred_token, separator_table), preds, targets)


@use_numpy_views
def _dispatch_edit_count(
    settings: tuple[int, np.ndarray | None], preds: TokenBatch, targets: TokenBatch
) -> Array:
    """Implement `count_edits` with rapidfuzz for host arrays, and else with Myers' algorithm."""
    max_pred_token, separator_table = settings
    if not is_readable(preds.lengths):
        return _count_edits_on_device(preds, targets, max_pred_token, separator_table)
    text_count = preds.lengths.shape[0]
    indices, preds, targets = drop_equal_pairs(preds, targets)
    edits: Array
    if is_host(indices) and _can_convert_to_strings(preds) and _can_convert_to_strings(targets):
        edits = compute_distances(
            _convert_to_strings(preds, separator_table),
            _convert_to_strings(targets, separator_table),
        )
    else:
        edits = _count_edits_on_device(preds, targets, max_pred_token, separator_table)
    return scatter(full(text_count, 0, edits), indices, edits, "set")


def _count_edits_on_device(
    preds: TokenBatch, targets: TokenBatch, max_pred_token: int, separator_table: np.ndarray | None
) -> Array:
    """Implement `count_edits` with array operations."""
    if separator_table is not None:
        preds, targets, max_pred_token = encode_words(preds, targets, separator_table)
    # Target tokens above every predicted token match nothing. Merging them saves bits to compare.
    unmatched_token = get_upper_bound(preds.tokens, max_pred_token) + 1
    targets = targets._replace(tokens=clamp(targets.tokens, None, unmatched_token))
    return compute_grouped_distances(preds, targets, unmatched_token.bit_length())


def _can_convert_to_strings(texts: TokenBatch) -> bool:
    """Return whether every token of a NumPy batch is a code point, even with the offset added."""
    return bool(as_native(texts.tokens).max(initial=0) < CODE_POINT_COUNT - _NON_WHITE_SPACE_OFFSET)


def _convert_to_strings(texts: TokenBatch, separator_table: np.ndarray | None) -> Sequence[Text]:
    """Convert each text of a NumPy batch to a string, or with `separator_table` to words."""
    tokens, lengths = texts.tokens[texts.tokens >= 0], as_native(texts.lengths)
    if separator_table is None:
        return to_strings(tokens, lengths)
    is_separator = as_native(lookup_tokens(separator_table, tokens))
    codes = np.where(is_separator, ord(" "), tokens + _NON_WHITE_SPACE_OFFSET)
    return list(map(str.split, to_strings(codes, lengths)))
