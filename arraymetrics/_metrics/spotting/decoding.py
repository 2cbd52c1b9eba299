"""Decoding and normalization of the words' texts, with the steps of the text metrics."""

import dataclasses
import functools

import numpy as np

from arraymetrics._array.backend import (
    full,
    get_index_dtype,
    get_namespace,
    has_fixed_shapes,
)
from arraymetrics._array.bits import pad_columns
from arraymetrics._array.indexing import mask_rows
from arraymetrics._array.scans import reduce_any_per_row, sum_int
from arraymetrics._array.sequences import (
    as_indices,
    pack_left,
)
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.inputs.fields import Role
from arraymetrics._metrics.spotting.inputs import TEXT_WIDTH_MULTIPLE, TEXTS, has_class_integers
from arraymetrics._metrics.text.decoding.normalize import build_normalizer
from arraymetrics._metrics.text.decoding.rows import read_rows
from arraymetrics._metrics.text.decoding.strings import (
    decode_strings,
    normalize_strings,
    select_preprocessing_settings,
)
from arraymetrics._metrics.text.decoding.tables import (
    NAN_TOKEN,
)
from arraymetrics._metrics.text.decoding.tokenize import tokenize_rows
from arraymetrics._metrics.text.decoding.unicode import build_unicode_normalizer
from arraymetrics._metrics.text.inputs.batch import ArrayBatch
from arraymetrics._metrics.text.inputs.tokens import CODE_POINT_COUNT, TokenBatch, encode_strings
from arraymetrics._metrics.text.settings import TextSettings

# The boolean columns that `decode_transcripts` adds.
HAS_INVALID_TEXT = "has_invalid_text"  # a value is neither a character nor a class of the alphabet
HAS_NAN_LOGITS = "has_nan_logits"  # predictions only

# An integer column of the targets: the length of a text that has only the character "#", else 0.
MARK_LENGTH = "mark_length"

JAX_NORMALIZE_MESSAGE = (
    "normalize runs on the host, but text spotting compiles its steps for JAX. Pass NumPy arrays "
    "to text_spotting or arraymetrics.numpy.TextSpotting, or use ignore_punctuation, "
    "keep_characters and unicode_form, which can be traced."
)


def decode_transcripts(settings: TextSettings, preds: Table, targets: Table) -> tuple[Table, Table]:
    """Replace the texts of both tables by normalized code points `[rows, width]`, and add flags.

    A table without texts is returned unchanged.
    """
    if TEXTS not in preds and TEXTS not in targets:
        return preds, targets
    raw_preds, is_pred_invalid = _read_texts(settings, preds, "preds")
    raw_targets, is_target_invalid = _read_texts(settings, targets, "target")
    decoding_settings = _select_decoding_settings(settings, isinstance(raw_preds, TokenBatch))
    batch = ArrayBatch(raw_preds, raw_targets, None, None, None)
    rows = read_rows(
        decoding_settings, batch, counts_words=False, crops=False, with_confidence=False
    )
    pairs = tokenize_rows(decoding_settings, rows)
    # Look for "###" before decoding where possible, because the alphabet may drop the "#".
    original = raw_targets if isinstance(raw_targets, TokenBatch) else pairs.targets
    is_mark = sum_int(original.tokens == ord("#"), 1) == original.lengths
    if TEXTS in preds:
        all_false = get_namespace(is_pred_invalid).zeros_like(is_pred_invalid)
        preds = preds | {
            TEXTS: _normalize_texts(settings, pairs.preds, preds["labels"]),
            HAS_INVALID_TEXT: is_pred_invalid | (pairs.invalid_counts.get("preds", 0) > 0),
            HAS_NAN_LOGITS: pairs.warning_masks.get("nan_texts", all_false),
        }
    if TEXTS in targets:
        targets = targets | {
            TEXTS: _normalize_texts(settings, pairs.targets, targets["labels"]),
            HAS_INVALID_TEXT: is_target_invalid | (pairs.invalid_counts.get("target", 0) > 0),
            MARK_LENGTH: mask_rows(is_mark, original.lengths),
        }
    return preds, targets


@functools.lru_cache(maxsize=32)
def _select_decoding_settings(settings: TextSettings, has_string_preds: bool) -> TextSettings:
    """Return the settings of the steps before `_normalize_texts`, which keep an ignore mark."""
    settings = select_preprocessing_settings(settings)
    if has_string_preds:  # a block without predicted texts has strings, whatever the model gives
        return dataclasses.replace(settings, ctc=None, beam_width=None)
    return settings


def _normalize_texts(settings: TextSettings, texts: TokenBatch, labels: Array) -> Array:
    """Normalize decoded `texts` to `[rows, width]`. `labels [rows]` is negative for padding."""
    if settings.normalize is None:
        tokens = build_normalizer(settings, True).normalize(texts).tokens
        return pad_columns(tokens, TEXT_WIDTH_MULTIPLE, -1)
    if has_fixed_shapes(labels):
        raise ValueError(JAX_NORMALIZE_MESSAGE)
    is_valid = to_host(labels) >= 0
    codes = np.minimum(to_host(texts.tokens)[is_valid], NAN_TOKEN)
    strings = decode_strings(codes[codes >= 0], np.sum(codes >= 0, axis=1))
    codes = np.asarray(encode_strings(normalize_strings(settings, strings)).tokens)
    host_tokens = np.full((len(is_valid), codes.shape[1]), -1)
    host_tokens[is_valid] = codes
    return pad_columns(as_indices(host_tokens, labels), TEXT_WIDTH_MULTIPLE, -1)


def _read_texts(
    settings: TextSettings, table: Table, role: Role
) -> tuple[Array | TokenBatch, Array]:
    """Convert the texts of `table` to an input of `ArrayBatch`. Missing texts become empty.

    Args:
        settings: The text settings.
        table: The columns of the predictions or of the targets.
        role: Which of the two it is.

    Returns:
        The texts, and `[rows]`, true for a text with an invalid character code.
    """
    labels, texts = table["labels"], table.get(TEXTS)
    xp = get_namespace(labels)
    if texts is None:
        no_tokens = full((labels.shape[0], 1), -1, labels, get_index_dtype(labels))
        texts = TokenBatch(no_tokens, xp.zeros_like(labels))
    if isinstance(texts, TokenBatch):
        is_invalid = xp.zeros_like(labels, dtype=xp.bool)
    elif texts.ndim == 3 or has_class_integers(settings, role):
        return texts, xp.zeros_like(labels, dtype=xp.bool)
    else:
        # Control codes are invalid unless requested, because they are most likely classes.
        min_code = 1 if settings.target_format == "codes" else ord(" ")
        is_token = texts > 0
        is_out_of_range = (texts < min_code) | (texts >= CODE_POINT_COUNT)
        is_invalid = reduce_any_per_row(is_token & is_out_of_range)
        texts = TokenBatch(*pack_left(texts, is_token))
    # `tokenize_rows` expects strings in `unicode_form` already, unless there are special tokens.
    if settings.unicode_form and not settings.has_special_tokens:
        texts = build_unicode_normalizer(settings.unicode_form).normalize_texts(texts)
    return texts, is_invalid
