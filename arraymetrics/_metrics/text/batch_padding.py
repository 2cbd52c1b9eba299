"""Pad batches of texts to fixed shapes on the host, with values that the metrics skip."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraymetrics._array.backend import HOST, is_array, is_integral
from arraymetrics._core.padding import (
    PadSizes,
    check_sample_count,
    pad_per_sample_arrays,
    pad_samples,
    resolve_width,
    split_arguments,
    to_numeric_array,
)
from arraymetrics._metrics.text.inputs.arguments import (
    count_texts,
    parse_integer_rows,
    parse_lengths,
)
from arraymetrics._metrics.text.inputs.batch import read_strings
from arraymetrics._metrics.text.inputs.ragged import PADDED_LOGIT
from arraymetrics._metrics.text.inputs.tokens import TokenBatch, check_word_lists, encode_strings
from arraymetrics._metrics.text.settings import TextSettings

_LENGTHS_PARAMETERS = {"preds": "lengths", "target": "target_lengths"}


def pad_texts(
    settings: TextSettings,
    arguments: Mapping[str, Any],
    sizes: PadSizes,
    *,
    counts_words: bool,
    needs_frame_counts: bool,
) -> dict[str, Any]:
    """Implement `pad_arguments` for a `TextAccumulator` with these attributes.

    Strings become a `TokenBatch`, and any other texts one array `[batch_size, width, ...]`, whose
    first two axes are swapped for predictions with `time_major`.
    """
    inputs, per_text = split_arguments(arguments)
    check_word_lists(inputs.get("preds"), inputs.get("target"), counts_words)
    batch: dict[str, Any] = {}
    text_counts = {}
    for role, value in inputs.items():
        lengths = per_text.get(_LENGTHS_PARAMETERS[role])
        strings = read_strings(value, role, lengths, settings, counts_words)
        if strings is not None:
            batch[role], text_counts[role] = _pad_strings(role, strings, sizes), len(strings)
            continue
        is_pred = role == "preds"
        time_major, unit = is_pred and settings.time_major, "frames" if is_pred else "tokens"
        texts = _parse_texts(role, value, time_major)
        text_widths = list(map(len, texts))
        default_width = texts.shape[1] if isinstance(texts, np.ndarray) else None
        width = resolve_width(role, sizes, text_widths, unit, default_width)
        if is_pred and needs_frame_counts and width > max(text_widths, default=width):
            raise ValueError(
                f"crop_targets counts the frames, so they cannot be padded to pred_width={width}."
            )
        _check_lengths(role, per_text, text_widths, unit)
        padded = _stack_texts(role, texts, sizes, width)
        batch[role], text_counts[role] = padded.swapaxes(0, 1) if time_major else padded, len(texts)
    return batch | pad_per_sample_arrays(per_text, text_counts, sizes)


def _pad_strings(role: str, strings: list[str], sizes: PadSizes) -> TokenBatch:
    """Encode `strings` as code points `[batch_size, width]` and their lengths."""
    width = resolve_width(role, sizes, list(map(len, strings)), "characters")
    tokens, lengths = map(np.asarray, encode_strings(strings, width))
    return TokenBatch(pad_samples(role, tokens, sizes, -1), pad_samples(role, lengths, sizes))


def _parse_texts(role: str, value: Any, time_major: bool) -> np.ndarray | list[np.ndarray]:
    """Convert `value` to one array `[text, width, ...]`, or an array `[width, ...]` per text."""
    if is_array(value) and not (isinstance(value, np.ndarray) and value.dtype == object):
        return _parse_batch(role, to_numeric_array(role, value), time_major)
    texts = [_parse_batch(role, to_numeric_array(role, text)[None], False)[0] for text in value]
    if len({text.shape[1:] for text in texts}) > 1:
        raise ValueError(f"The texts of `{role}` differ in their number of classes.")
    return texts


def _parse_batch(role: str, array: np.ndarray, time_major: bool) -> np.ndarray:
    """Validate a batch of integers or logits, and return it as `[text, width, ...]`."""
    if role == "target" or (array.ndim == 2 and not array.size):
        return np.asarray(parse_integer_rows(array, role, None))
    count_texts(array, time_major, role)  # raises for an invalid shape or dtype
    return array.swapaxes(0, 1) if time_major else array


def _check_lengths(
    role: str, per_text: Mapping[str, np.ndarray], text_widths: list[int], unit: str
) -> None:
    """Raise if the length of a valid text exceeds its width, which padding would hide."""
    name = _LENGTHS_PARAMETERS[role]
    lengths = parse_lengths(per_text.get(name), name, len(text_widths), HOST)
    if lengths is not None and np.any((lengths > text_widths) & (per_text.get("valid", 1) != 0)):
        raise ValueError(f"`{name}` exceed the number of {unit} in `{role}`.")


def _stack_texts(
    role: str, texts: np.ndarray | list[np.ndarray], sizes: PadSizes, width: int
) -> np.ndarray:
    """Stack `texts` as `[batch_size, width, ...]`, padded with -1 or with `PADDED_LOGIT`."""
    check_sample_count(role, len(texts), sizes)
    template = texts if isinstance(texts, np.ndarray) else texts[0][None]
    shape = (sizes.batch_size, width, *template.shape[2:])
    if template.ndim == 3:  # only float logits can mark a frame as padding
        padded = np.full(shape, PADDED_LOGIT, float if is_integral(template) else template.dtype)
    else:
        padded = np.full(shape, -1, int)
    for index, text in enumerate(texts):
        padded[index, : len(text)] = text
    return padded
