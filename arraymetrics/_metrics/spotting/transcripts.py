"""ICDAR 2015's rules for transcripts, on rows of code points that are padded with -1."""

import functools

import numpy as np

from arraymetrics._array.backend import (
    arange,
    clamp,
    get_namespace,
)
from arraymetrics._array.bits import pad_columns
from arraymetrics._array.indexing import take_along
from arraymetrics._array.scans import reduce_any_per_row, sum_int
from arraymetrics._array.sequences import (
    get_upper_bound,
    make_length_mask,
    shift_columns,
)
from arraymetrics._array.typing import Array
from arraymetrics._metrics.spotting.inputs import TEXT_WIDTH_MULTIPLE
from arraymetrics._metrics.text.decoding.normalize import Normalizer
from arraymetrics._metrics.text.decoding.tables import (
    build_membership_table,
    flatten_token_texts,
    lookup_tokens,
)
from arraymetrics._metrics.text.inputs.tokens import TokenBatch
from arraymetrics._metrics.text.settings import TextSettings

_PUNCTUATION = "!?.:,*\"()·[]/'"
_SPACES = " \t\xa0\u3000"
# The inclusive ranges of Latin and Greek letters, and the symbols inside those ranges.
_LETTER_RANGES = ((0x41, 0x5A), (0x61, 0x7A), (0xC0, 0x1BF), (0x1C4, 0x27F), (0x386, 0x3FF))
_NON_LETTERS = {0xD7, 0xF7, 0x387}
_MIN_WORD_LENGTH = 3
_MAX_UPPERCASED_CODE = 0xFB17  # the last ligature
_MAX_UPPERCASE_LENGTH = 3  # of one character, such as the ligature "ffi"


def extract_dictionary_words(tokens: Array) -> tuple[Array, Array]:
    """Strip a final "'s", then hyphens, then punctuation and spaces from `tokens [rows, width]`.

    Returns:
        The stripped texts, and `[rows]`, true where one is a word that word spotting evaluates.
    """
    xp, width, lengths = get_namespace(tokens), tokens.shape[1], sum_int(tokens >= 0, 1)
    precedes_s = lookup_tokens(_build_character_table("sS"), shift_columns(tokens, 1))
    is_second_last = arange(width, tokens)[None, :] == lengths[:, None] - 2
    is_possessive = reduce_any_per_row((tokens == ord("'")) & precedes_s & is_second_last)
    lengths = xp.where(is_possessive, lengths - 2, lengths)
    words = TokenBatch(xp.where(make_length_mask(lengths, width), tokens, -1), lengths)
    for characters in ("-", _PUNCTUATION + _SPACES):
        stripper = Normalizer(TextSettings(strip=True), is_space=_build_character_table(characters))
        words = stripper.normalize(words)
    is_letter = lookup_tokens(_build_letter_table(), words.tokens)
    has_non_letter = reduce_any_per_row((words.tokens >= 0) & ~is_letter)
    return words.tokens, (words.lengths >= _MIN_WORD_LENGTH) & ~has_non_letter


def to_uppercase(tokens: Array) -> Array:
    """Apply `str.upper` to `tokens [rows, width]`, which may widen them.

    Unlike lowercasing, this makes "ß" equal to "ss", and a dotless i equal to "I".
    """
    uppercase_table, length_table = _build_uppercase_tables()
    max_length = get_upper_bound(lookup_tokens(length_table, tokens), _MAX_UPPERCASE_LENGTH)
    # [rows, width, max_length]: the characters that replace each token.
    expansions = lookup_tokens(uppercase_table[:, : max(max_length, 1)], tokens)
    expansions = get_namespace(tokens).where(expansions == 0, tokens[:, :, None], expansions)
    uppercase = flatten_token_texts(expansions, sum_int(tokens >= 0, 1))
    return pad_columns(uppercase.tokens, TEXT_WIDTH_MULTIPLE, -1)


def compare_transcripts(preds: Array, targets: Array, is_exact: bool) -> Array:
    """Test whether each row of `preds [rows, width]` equals its row of `targets`, as `[rows]`.

    Unless `is_exact`, a prediction may omit one punctuation mark at each end of the target.
    """
    width = max(preds.shape[1], targets.shape[1])
    preds, targets = pad_columns(preds, width, -1), pad_columns(targets, width, -1)
    if is_exact:
        return ~reduce_any_per_row(preds != targets)
    target_lengths = sum_int(targets >= 0, 1)
    is_punctuation = lookup_tokens(_build_character_table(_PUNCTUATION), targets)
    starts_with_punctuation = is_punctuation[:, 0]
    ends_with_punctuation = take_along(is_punctuation, clamp(target_lengths - 1, 0)[:, None])[:, 0]
    omitted_count = target_lengths - sum_int(preds >= 0, 1)

    def compare_from(offset: int) -> Array:
        """Compare with the targets without their first `offset` characters."""
        has_mismatch = reduce_any_per_row((shift_columns(targets, offset) != preds) & (preds >= 0))
        omits_final_punctuation = ends_with_punctuation & (omitted_count == offset + 1)
        return ~has_mismatch & ((omitted_count == offset) | omits_final_punctuation)

    return compare_from(0) | (starts_with_punctuation & compare_from(1))


@functools.cache
def _build_character_table(characters: str) -> np.ndarray:
    """Build a table for `lookup_tokens` that is true for `characters`."""
    return build_membership_table([*map(ord, characters)])


@functools.cache
def _build_uppercase_tables() -> tuple[np.ndarray, np.ndarray]:
    """Build two tables for `lookup_tokens`: each character's uppercase form, and its length.

    A form is padded with -1, and starts with 0 if the character does not change. The first and the
    last row are for padding and for all higher code points.
    """
    table = np.full((_MAX_UPPERCASED_CODE + 3, _MAX_UPPERCASE_LENGTH), -1, np.int32)
    table[:, 0] = 0
    for code in range(_MAX_UPPERCASED_CODE + 1):
        if (uppercase := chr(code).upper()) != chr(code):
            table[code + 1, : len(uppercase)] = [*map(ord, uppercase)]
    return table, np.sum(table >= 0, axis=1, dtype=np.int32)


@functools.cache
def _build_letter_table() -> np.ndarray:
    """Build a table for `lookup_tokens` that is true for the characters of a dictionary word."""
    codes = {code for first, last in _LETTER_RANGES for code in range(first, last + 1)}
    letters = "".join(map(chr, codes - _NON_LETTERS))
    # Texts may have been lowercased already, which moves a few letters out of the ranges.
    lowercase_letters = "".join(letter.lower()[0] for letter in letters)
    return _build_character_table("-" + letters + lowercase_letters)
