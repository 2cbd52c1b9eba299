"""Detection of texts in scripts that have no spaces between words, such as Chinese."""

import itertools
from collections.abc import Iterator

from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.decoding.normalize import Normalizer
from arraymetrics._metrics.text.decoding.tables import lookup_tokens
from arraymetrics._metrics.text.inputs.tokens import TokenBatch, encode_strings

# Ranges of code points, and the mean length from which their "words" must be phrases.
_SOUTHEAST_ASIAN_SCRIPTS = (
    (range(0x0E00, 0x10A0), 10),  # Thai, Lao, Tibetan and Myanmar
    (range(0x1780, 0x1800), 10),  # Khmer
)
_SCRIPTS = (*_SOUTHEAST_ASIAN_SCRIPTS, (range(0x3040, 0xA000), 4))  # with kana and Han
_MIN_CODE = min(codes.start for codes, _ in _SCRIPTS)
_MIN_UNSPACED_FRACTION = 0.1  # of the targets, for a warning
_PREFIX_LENGTH = 24  # a text is judged by this many characters


def can_be_unspaced(normalizer: Normalizer) -> bool:
    """Return whether the tokens are code points, and the alphabet may have one of the scripts."""
    return not normalizer.are_classes and normalizer.max_code_point >= _MIN_CODE


def flag_unspaced_texts(texts: TokenBatch, normalizer: Normalizer) -> Array:
    """Flag the texts `[text]` with too many characters of one of the scripts for each separator."""
    assert normalizer.is_separator is not None
    prefixes = texts.tokens[:, : min(_PREFIX_LENGTH, texts.tokens.shape[1])]
    word_counts = sum_int(lookup_tokens(normalizer.is_separator, prefixes), 1) + 1
    is_unspaced = texts.lengths < 0
    is_mixed = normalizer.settings.word_unit == "mixed"
    for codes, phrase_length in _SOUTHEAST_ASIAN_SCRIPTS if is_mixed else _SCRIPTS:
        character_counts = sum_int((prefixes >= codes.start) & (prefixes < codes.stop), 1)
        is_unspaced = is_unspaced | (character_counts >= phrase_length * word_counts)
    return is_unspaced


def count_unspaced_strings(strings: list[str], normalizer: Normalizer) -> int:
    """Count the `strings` that `flag_unspaced_texts` flags."""
    prefixes = [string[:_PREFIX_LENGTH] for string in itertools.filterfalse(str.isascii, strings)]
    if not prefixes:
        return 0
    return int(sum_int(flag_unspaced_texts(encode_strings(prefixes), normalizer)))


def iter_unspaced_warnings(unspaced_count: float, text_count: float) -> Iterator[str]:
    """Yield a warning if `unspaced_count` of `text_count` targets distort the word error rate."""
    if unspaced_count and unspaced_count >= _MIN_UNSPACED_FRACTION * text_count:
        yield (
            f"{unspaced_count:,.0f} of {text_count:,.0f} targets are in a script that has no "
            "spaces between words, such as Chinese, Japanese or Thai, so each text or phrase "
            'counts as one word. For Chinese and Japanese, pass word_unit="mixed" (--word-unit '
            "mixed), which counts each character as a word. For other scripts, use the character "
            "error rate, or insert spaces between the words."
        )
