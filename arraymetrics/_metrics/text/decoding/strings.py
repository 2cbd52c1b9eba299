"""Normalization of strings on the host, with the same tables as for arrays."""

import dataclasses

import numpy as np

from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.decoding.normalize import Normalizer, build_normalizer
from arraymetrics._metrics.text.decoding.special_tokens import trim_start_and_end
from arraymetrics._metrics.text.decoding.tables import BLANK_TOKEN, NAN_TOKEN, lookup_tokens
from arraymetrics._metrics.text.decoding.unicode import build_unicode_normalizer
from arraymetrics._metrics.text.distance.host import get_lengths
from arraymetrics._metrics.text.inputs.tokens import encode_strings, to_code_points, to_strings
from arraymetrics._metrics.text.settings import TextSettings

# A string cannot hold the sentinel tokens, from `BLANK_TOKEN` to `NAN_TOKEN`. They are mapped to
# noncharacters: code points that Unicode reserves for internal use.
_MIN_SENTINEL_CODE = 0xFDD0
_MAX_SENTINEL_CODE = _MIN_SENTINEL_CODE + NAN_TOKEN - BLANK_TOKEN


def decode_strings(tokens: np.ndarray, lengths: np.ndarray) -> list[str]:
    """Split concatenated `tokens`, which may include sentinels, into strings of `lengths`."""
    codes = np.where(tokens >= BLANK_TOKEN, tokens - BLANK_TOKEN + _MIN_SENTINEL_CODE, tokens)
    return to_strings(codes, lengths)


def select_preprocessing_settings(settings: TextSettings) -> TextSettings:
    """Return a copy of `settings` with only the steps that precede the user's `normalize`."""
    # Which characters are unknown to an alphabet depends on `ignore_case`.
    drops_unknown = isinstance(settings.alphabet, Alphabet) and settings.alphabet.ignore_unknown
    return dataclasses.replace(
        settings,
        normalize=None,
        ignore_case=settings.ignore_case and drops_unknown,
        ignore_punctuation=False,
        keep_characters=None,
        ignore_spaces=False,
        strip=False,
    )


def remove_special_tokens(settings: TextSettings, strings: list[str]) -> tuple[list[str], int]:
    """Remove the text of the special tokens from `strings`, and then apply `unicode_form`.

    Without special tokens this does nothing, since `read_strings` has applied `unicode_form`.

    Returns:
        The strings, and how many of them had text after `end_class`.
    """
    if not settings.has_special_tokens:
        return strings, 0
    normalizer, strings, truncated_count = build_normalizer(settings, True), list(strings), 0
    # Bucketing by the bit length of the lengths limits the padding.
    buckets = np.frexp(get_lengths(strings))[1]
    for bucket in np.unique(buckets):
        indices = np.flatnonzero(buckets == bucket).tolist()
        texts = encode_strings([strings[index] for index in indices])
        if normalizer.special_token_trie is not None:
            texts = normalizer.special_token_trie.replace_matches(texts)
        texts, is_truncated = trim_start_and_end(
            texts, normalizer.start_tokens, normalizer.end_token
        )
        if settings.unicode_form:
            texts = build_unicode_normalizer(settings.unicode_form).normalize_texts(texts)
        truncated_count += int(np.sum(np.asarray(is_truncated)))
        decoded = decode_strings(texts.tokens[texts.tokens >= 0], np.asarray(texts.lengths))
        for index, text in zip(indices, decoded, strict=True):
            strings[index] = text
    return strings, truncated_count


def normalize_pairs(
    settings: TextSettings, preds: list[str], targets: list[str]
) -> tuple[list[str], list[str]]:
    """Apply `normalize_strings`. A `normalize` function is slow, so it gets each string once."""
    if settings.normalize is None:
        return normalize_strings(settings, preds), normalize_strings(settings, targets)
    strings = list(dict.fromkeys(preds + targets))
    normalized = dict(zip(strings, normalize_strings(settings, strings), strict=True))
    return [normalized[text] for text in preds], [normalized[text] for text in targets]


def normalize_strings(settings: TextSettings, strings: list[str]) -> list[str]:
    """Apply the user's `normalize` and the character settings to strings without special tokens."""
    if callable(settings.normalize):  # a name has been resolved
        preprocessor = build_normalizer(select_preprocessing_settings(settings), True)
        strings = list(map(settings.normalize, _apply_normalizer(preprocessor, strings)))
    return _apply_normalizer(build_normalizer(settings, True), strings)


def _apply_normalizer(normalizer: Normalizer, strings: list[str]) -> list[str]:
    """Compute `Normalizer.normalize` on the concatenated `strings`, which avoids padding."""
    if normalizer.code_offsets is not None or normalizer.is_retained is not None:
        codes, lengths = to_code_points(strings), get_lengths(strings)
        if normalizer.code_offsets is not None:
            codes = codes + np.asarray(lookup_tokens(normalizer.code_offsets, codes))
        if normalizer.is_retained is not None:
            is_sentinel = (codes >= _MIN_SENTINEL_CODE) & (codes <= _MAX_SENTINEL_CODE)
            keep = lookup_tokens(normalizer.is_retained, codes) | is_sentinel
            dropped_before_end = np.flatnonzero(~keep).searchsorted(lengths.cumsum())
            codes, lengths = codes[keep], lengths - np.diff(dropped_before_end, prepend=0)
        strings = to_strings(codes, lengths)
    return list(map(str.strip, strings)) if normalizer.strips else strings
