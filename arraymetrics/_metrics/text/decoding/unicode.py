"""UTF-8 decoding and Unicode normalization as array operations, so that they work under `jit`."""

import functools
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import get_namespace
from arraymetrics._array.indexing import take_along
from arraymetrics._array.scans import cumsum
from arraymetrics._array.sequences import shift_columns
from arraymetrics._metrics.text.decoding.tables import (
    build_value_table,
    flatten_token_texts,
    lookup_tokens,
)
from arraymetrics._metrics.text.inputs.tokens import TokenBatch, encode_strings
from arraymetrics._metrics.text.settings import UnicodeForm

_SURROGATE_ESCAPE_OFFSET = 0xDC00  # the "surrogateescape" error handler adds this to a byte
_REPLACEMENT_CHARACTER = 0xFFFD
# For UTF-8 sequences of 2, 3 and 4 bytes: the highest lead byte, and the bits of the code point.
_UTF8_SEQUENCES = ((0xDF, 11), (0xEF, 16), (0xF4, 21))
_MAX_DECOMPOSABLE_CODE = 0x2FA1D
_COMBINING_CLASS_COUNT = 256
_MAX_COMPOSITION_DISTANCE = 6  # a mark further from its starter than this is not composed with it


def decode_utf8(texts: TokenBatch) -> TokenBatch:
    """Decode the escaped bytes in `texts`, with the result of `bytes.decode(errors="replace")`.

    A UTF-8 sequence is a lead byte, which determines its length, and one to three continuation
    bytes with six bits each. Every position is tried as a lead byte in parallel, and each iteration
    consumes one more continuation byte. A complete sequence becomes its code point, and an
    incomplete sequence or an invalid byte becomes U+FFFD. Other tokens are unchanged.
    """
    xp, lead = get_namespace(texts.tokens), texts.tokens - _SURROGATE_ESCAPE_OFFSET
    is_byte = (lead >= 0x80) & (lead <= 0xFF)
    in_sequence = is_byte & (lead >= 0xC2) & (lead <= 0xF4)
    code, keep = lead, texts.tokens >= 0
    tokens = xp.where(is_byte, _REPLACEMENT_CHARACTER, texts.tokens)
    for offset, (max_lead, bit_count) in enumerate(_UTF8_SEQUENCES, 1):
        byte = shift_columns(lead, offset)
        in_sequence = in_sequence & (byte >= 0x80) & (byte <= 0xBF)
        if offset == 1:
            is_overlong = ((lead == 0xE0) & (byte < 0xA0)) | ((lead == 0xF0) & (byte < 0x90))
            is_surrogate = (lead == 0xED) & (byte > 0x9F)
            is_beyond_unicode = (lead == 0xF4) & (byte > 0x8F)
            in_sequence = in_sequence & ~(is_overlong | is_surrogate | is_beyond_unicode)
        code = (code << 6) | (byte & 0x3F)
        keep = keep & ~shift_columns(in_sequence, -offset, False)  # drop the consumed bytes
        is_complete = in_sequence & (lead <= max_lead)
        tokens = xp.where(is_complete, code & (2**bit_count - 1), tokens)
        in_sequence = in_sequence & (lead > max_lead)
    return TokenBatch(tokens, texts.lengths).filter_tokens(keep)


class UnicodeNormalizer(NamedTuple):
    """The equivalent of `unicodedata.normalize` for arrays, as defined in Unicode's UAX #15.

    Every character has a *combining class*: 0 for a *starter* such as a letter, and positive for a
    *mark* such as an accent. Normalization has three steps:

    1. Decomposition replaces each character by its parts.
    2. Canonical ordering sorts the marks after each starter by combining class.
    3. Canonical composition, for NFC and NFKC only, merges starters with the marks after them.
    """

    decomposition_rows: np.ndarray  # code point -> its row in `decompositions`, or 0 for none
    decompositions: np.ndarray  # `[row, max_length]`, padded with -1
    composes: bool

    def normalize_texts(self, texts: TokenBatch) -> TokenBatch:
        """Normalize `texts` of code points. The result may have a different width."""
        texts = _sort_marks(self._decompose_characters(texts))
        return _compose_characters(texts) if self.composes else texts

    def _decompose_characters(self, texts: TokenBatch) -> TokenBatch:
        """Replace each character that has a decomposition by it."""
        xp, rows = get_namespace(texts.tokens), lookup_tokens(self.decomposition_rows, texts.tokens)
        parts = lookup_tokens(self.decompositions, rows - 1)
        first_parts = xp.where(rows == 0, texts.tokens, parts[..., 0])
        parts = xp.concat([first_parts[..., None], parts[..., 1:]], axis=2)
        return flatten_token_texts(parts, texts.lengths)


@functools.lru_cache(maxsize=8)
def build_unicode_normalizer(
    form: UnicodeForm, codes: frozenset[int] | None = None
) -> UnicodeNormalizer:
    """Build the tables for `form`. With `codes` they are smaller, and cover only those."""
    decompositions = {}
    for code in range(_MAX_DECOMPOSABLE_CODE + 1) if codes is None else codes:
        if (parts := _decompose_code(code, form)) != chr(code):
            decompositions[code] = parts
    # The last row is never read. It keeps the table at least one column wide.
    table = np.asarray(encode_strings(["", *decompositions.values(), " "]).tokens, np.int64)
    rows = build_value_table({code: row for row, code in enumerate(decompositions, 1)})
    return UnicodeNormalizer(rows, table, composes=form.endswith("C"))


def has_combining_characters(codes: Collection[int], form: UnicodeForm) -> bool:
    """Return whether normalizing a text of `codes` may differ from normalizing each separately."""
    first_parts = {_decompose_code(code, form)[0] for code in codes}
    composable = (
        {second for _, second in _find_composition_pairs()} if form.endswith("C") else set()
    )
    return any(unicodedata.combining(part) or ord(part) in composable for part in first_parts)


def find_composable_codes(codes: Collection[int]) -> set[int]:
    """Return `codes`, their canonical decompositions, and every composition of these."""
    closure = {*codes, *map(ord, unicodedata.normalize("NFD", "".join(map(chr, codes))))}
    for _ in range(3):  # a canonical decomposition has at most four parts
        pairs = _find_composition_pairs()
        closure |= {composite for pair, composite in pairs.items() if closure.issuperset(pair)}
    return closure


def _decompose_code(code: int, form: UnicodeForm) -> str:
    """Return the decomposition of one code point that `form` starts from."""
    return unicodedata.normalize("NFKD" if "K" in form else "NFD", chr(code))


def _sort_marks(texts: TokenBatch) -> TokenBatch:
    """Apply canonical ordering: a stable sort by the preceding starter, then by combining class."""
    combining_classes = lookup_tokens(_build_combining_class_table(), texts.tokens)
    keys = cumsum(combining_classes == 0, 1) * _COMBINING_CLASS_COUNT + combining_classes
    order = get_namespace(keys).argsort(keys, axis=1, stable=True)
    return TokenBatch(take_along(texts.tokens, order), texts.lengths)


def _compose_characters(texts: TokenBatch) -> TokenBatch:
    """Apply canonical composition to decomposed, ordered `texts`.

    All starters try the characters after them in parallel, nearest first. A character is merged if
    the pair has a composite and it is not *blocked*: no unmerged character in between is a starter
    or has the same or a higher combining class.
    """
    xp = get_namespace(texts.tokens)
    first_key_table, second_key_table, composite_table = _build_composition_tables()
    tokens, keep = texts.tokens, texts.tokens >= 0
    combining_classes = lookup_tokens(_build_combining_class_table(), tokens)
    second_keys = lookup_tokens(second_key_table, tokens)
    can_compose = combining_classes == 0
    blocking_class = xp.full_like(combining_classes, -1)  # of the last unmerged character
    for offset in range(1, _MAX_COMPOSITION_DISTANCE + 1):
        next_class = shift_columns(combining_classes, offset, 0)
        pair_keys = lookup_tokens(first_key_table, tokens) + shift_columns(second_keys, offset, 0)
        composites = lookup_tokens(composite_table, pair_keys)
        is_merged = can_compose & (composites > 0) & (blocking_class < next_class)
        tokens = xp.where(is_merged, composites, tokens)
        keep = keep & ~shift_columns(is_merged, -offset, False)
        can_compose = can_compose & (is_merged | (next_class > 0))
        blocking_class = xp.where(is_merged, blocking_class, next_class)
    return TokenBatch(tokens, texts.lengths).filter_tokens(keep)


@functools.cache
def _build_combining_class_table() -> np.ndarray:
    """Build the table from code point to combining class."""
    classes = map(unicodedata.combining, map(chr, range(_MAX_DECOMPOSABLE_CODE)))
    return build_value_table({code: value for code, value in enumerate(classes) if value})


@functools.cache
def _find_composition_pairs() -> dict[tuple[int, int], int]:
    """Map each pair of code points that NFC composes to its composite."""
    pairs = {}
    for composite in map(chr, range(_MAX_DECOMPOSABLE_CODE)):
        parts = unicodedata.normalize("NFD", composite)
        if len(parts) > 1 and unicodedata.normalize("NFC", parts) == composite:
            if "\uac00" <= composite <= "\ud7a3":  # Hangul, for which Unicode lists no pairs
                first, second = map(ord, unicodedata.normalize("NFC", parts[:-1]) + parts[-1])
            else:
                first, second = (
                    int(part, 16) for part in unicodedata.decomposition(composite).split()
                )
            pairs[first, second] = ord(composite)
    return pairs


@functools.cache
def _build_composition_tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Build three tables such that a pair's composite is `composites[first_key + second_key]`.

    Returns:
        The key of each code point as the first of a pair, its key as the second, and the
        composites. The sum of two keys is unique, because first keys are multiples of a stride.
    """
    pairs = _find_composition_pairs()
    firsts, seconds = {first for first, _ in pairs}, {second for _, second in pairs}
    stride = len(seconds) + 1
    first_keys = {code: index * stride for index, code in enumerate(firsts, 1)}
    second_keys = {code: index for index, code in enumerate(seconds, 1)}
    composites = {
        first_keys[first] + second_keys[second]: composite
        for (first, second), composite in pairs.items()
    }
    return (
        build_value_table(first_keys),
        build_value_table(second_keys),
        build_value_table(composites),
    )
