"""The words of `word_unit="mixed"`: each CJK character, and each run of other characters.

A word boundary precedes each CJK character that is not an extender, and lies between any CJK
character and any other. Arrays and strings apply that rule to the same ranges.
"""

import functools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from arraymetrics._array.backend import get_namespace
from arraymetrics._array.sequences import shift_columns
from arraymetrics._metrics.text.decoding.tables import (
    build_membership_table,
    flatten_token_texts,
    lookup_tokens,
)
from arraymetrics._metrics.text.inputs.tokens import TokenBatch

# Inclusive ranges of code points. Results depend on them, so they do not follow Unicode's versions.
_CJK_RANGES = (
    (0x1100, 0x11FF),  # Hangul jamo
    (0x2E80, 0x9FFF),  # radicals, CJK punctuation, kana, Bopomofo and Han
    (0xA960, 0xA97F),  # more jamo
    (0xAC00, 0xD7FF),  # Hangul syllables and more jamo
    (0xF900, 0xFAFF),  # compatibility ideographs
    (0xFE30, 0xFE4F),  # vertical punctuation
    (0xFF01, 0xFF0F),  # full-width punctuation, without the digits and letters in between
    (0xFF1A, 0xFF20),
    (0xFF3B, 0xFF40),
    (0xFF5B, 0xFFDC),  # also half-width kana and jamo
    (0x20000, 0x3FFFF),  # the ideographic planes
)
# The CJK characters that extend the preceding one, so that NFC and NFD have the same words.
_EXTENDER_RANGES = (
    (0x1160, 0x11FF),  # the vowels and final consonants of jamo
    (0x3099, 0x309A),  # the voicing marks of kana
    (0xD7B0, 0xD7FF),  # more vowels and final consonants
    (0xFF9E, 0xFF9F),  # half-width voicing marks
)


def separate_cjk_tokens(texts: TokenBatch, separator: str | None) -> TokenBatch:
    """Insert `separator`, or a space if it is None, at each word boundary next to a CJK character.

    Under fixed shapes the result is twice as wide as `texts`.
    """
    xp = get_namespace(texts.tokens)
    is_cjk = lookup_tokens(_build_range_table(_CJK_RANGES), texts.tokens)
    is_extender = lookup_tokens(_build_range_table(_EXTENDER_RANGES), texts.tokens)
    is_boundary = (is_cjk & ~is_extender) | (is_cjk != shift_columns(is_cjk, -1, False))
    padding = xp.full_like(texts.tokens, -1)
    separators = xp.where(is_boundary & (texts.tokens >= 0), ord(separator or " "), padding)
    return flatten_token_texts(xp.stack([separators, texts.tokens], axis=2), texts.lengths)


def split_mixed_words(strings: Iterable[str], separator: str | None) -> Iterator[list[str]]:
    """Split each of `strings` around CJK characters, and at `separator` or else at white space."""
    return map(_compile_word_pattern(separator).findall, strings)


@functools.cache
def _build_range_table(ranges: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Build the membership table of the code points in inclusive `ranges`."""
    codes = [code for first, last in ranges for code in range(first, last + 1)]
    return build_membership_table(codes)


@functools.lru_cache(maxsize=8)
def _compile_word_pattern(separator: str | None) -> re.Pattern[str]:
    """Compile the pattern of one word. The separator may be a CJK character, as U+3000 is."""
    cjk, extenders = (
        "".join(f"{chr(first)}-{chr(last)}" for first, last in ranges)
        for ranges in (_CJK_RANGES, _EXTENDER_RANGES)
    )
    gap = r"\s" if separator is None else re.escape(separator)
    return re.compile(f"[{cjk}](?<!{gap})[{extenders}]*|[^{cjk}{gap}]+")
