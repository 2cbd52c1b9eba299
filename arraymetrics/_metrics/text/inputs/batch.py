"""Conversion of one batch of user input to an `ArrayBatch` or to `StringBatch`es.

Only shapes and types are validated, so there is no host synchronization.
"""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    HOST,
    detach_array,
    has_fixed_shapes,
    is_array,
    is_host,
)
from arraymetrics._array.pytree import get_first_leaf
from arraymetrics._array.sequences import as_indices
from arraymetrics._array.transfer import to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import INTEGERS, parse_per_sample_array
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.inputs.arguments import (
    count_texts,
    parse_integer_rows,
    parse_lengths,
    parse_mask,
)
from arraymetrics._metrics.text.inputs.ragged import stack_ragged, unflatten_targets
from arraymetrics._metrics.text.inputs.tokens import (
    TokenBatch,
    as_strings,
    check_word_lists,
    encode_strings,
    join_words,
)
from arraymetrics._metrics.text.settings import TextSettings

# Strings take several times their memory once they are split into words or code points.
_MAX_STRINGS_PER_BATCH = 2**12
_MIN_WIDTH_BITS = 4  # under fixed shapes, strings are padded to at least 2**4 code points


class ArrayBatch(NamedTuple):
    """A batch on one device. Input that came as strings is a `TokenBatch` of code points."""

    preds: Array | TokenBatch  # logits or integers, in the user's axis order
    target: Array | TokenBatch  # `[text, width]`
    lengths: Array | None  # `[text]`
    target_lengths: Array | None  # `[text]`
    valid: Array | None  # `[text]`


class StringBatch(NamedTuple):
    """The valid texts of a batch whose predictions and targets are both strings."""

    preds: list[str]
    target: list[str]


def parse_batches(
    settings: TextSettings,
    counts_words: bool,
    state_like: Array,
    preds: Any,
    target: Any,
    lengths: Any = None,
    target_lengths: Any = None,
    valid: Any = None,
) -> Iterator[ArrayBatch | StringBatch]:
    """Validate the arguments of a text metric's `update`, and convert them to batches.

    Args:
        settings: The metric's settings.
        counts_words: Whether the metric compares words.
        state_like: An array with the library and device of the metric's state.
        preds: The predictions in any input format, or a `TokenBatch` from `pad_batch`.
        target: The targets, likewise.
        lengths: The number of frames of each prediction.
        target_lengths: The number of tokens of each target.
        valid: Which texts to evaluate.

    Yields:
        `StringBatch`es of bounded size if both inputs are strings, and otherwise one `ArrayBatch`.
        Nothing if there are no texts.
    """
    preds, target = _materialize_iterable(preds), _materialize_iterable(target)
    pred_strings = read_strings(preds, "preds", lengths, settings, counts_words)
    target_strings = read_strings(target, "target", target_lengths, settings, counts_words)
    check_word_lists(preds, target, counts_words)

    # The first array among the predictions and the targets determines the device.
    like: Array | None = None
    if isinstance(preds, TokenBatch):
        preds, like = _move_tokens(preds, state_like), state_like
    elif pred_strings is None:
        preds = stack_ragged(preds, "preds", settings.time_major)
        if is_array(preds):
            like = preds = _promote_numpy_array(detach_array(preds), state_like)
    if isinstance(target, TokenBatch):
        like = state_like if like is None else like
        target = _move_tokens(target, like)
    elif target_strings is None:
        target, target_lengths = _parse_integer_targets(target, target_lengths, state_like, like)
        like = target if like is None else like
    like = HOST if like is None else like

    if isinstance(preds, TokenBatch):
        text_count = preds.lengths.shape[0]
    elif pred_strings is None:
        if not is_array(preds):
            rows, preds = preds, parse_integer_rows(preds, "preds", like)
            if settings.time_major and len(set(map(len, rows))) > 1:
                raise ValueError("preds has a list for each text, so time_major must be False")
        text_count = count_texts(preds, settings.time_major, "preds")
    else:
        text_count = len(pred_strings)
    target_count = (
        get_first_leaf(target).shape[0] if target_strings is None else len(target_strings)
    )
    if text_count != target_count:
        hint = f" (time_major is {settings.time_major})" if pred_strings is None else ""
        raise ValueError(f"got {text_count} predictions but {target_count} targets{hint}")

    lengths = parse_lengths(lengths, "lengths", text_count, like)
    target_lengths = parse_lengths(target_lengths, "target_lengths", text_count, like)
    valid = parse_mask(valid, "valid", text_count, like)
    if pred_strings is not None and target_strings is not None:
        yield from _iter_string_batches(pred_strings, target_strings, valid)
    elif text_count:
        preds = preds if pred_strings is None else _encode_on_device(pred_strings, like)
        target = target if target_strings is None else _encode_on_device(target_strings, like)
        yield ArrayBatch(preds, target, lengths, target_lengths, valid)


def read_strings(
    value: Any, name: str, lengths: Any, settings: TextSettings, counts_words: bool
) -> list[str] | None:
    """Convert the argument `name` ("preds" or "target") to strings; return None for numbers.

    Lists of words are joined, and `unicode_form` is applied unless there are special tokens.
    `lengths` is the matching lengths argument, which must be None for strings.
    """
    separator = " "
    if isinstance(settings.alphabet, Alphabet) and settings.separator is not None:
        separator = settings.alphabet.spellings(settings.blank_class)[settings.separator]
    strings = as_strings(join_words(value, name, separator, counts_words), name)
    if lengths is not None and (strings or isinstance(value, TokenBatch)):
        lengths_name = "lengths" if name == "preds" else "target_lengths"
        raise ValueError(f"{lengths_name} is for padded arrays; strings have their own lengths")
    # Special tokens are matched in the original text, so with them normalization comes later.
    if strings and settings.unicode_form and not settings.has_special_tokens:
        return [unicodedata.normalize(settings.unicode_form, text) for text in strings]
    return strings


def _iter_string_batches(
    preds: list[str], targets: list[str], valid: Iterable[bool] | None
) -> Iterator[StringBatch]:
    """Yield the valid pairs of strings in batches of at most `_MAX_STRINGS_PER_BATCH`."""
    if valid is not None:
        preds = list(itertools.compress(preds, valid))
        targets = list(itertools.compress(targets, valid))
    for start in range(0, len(preds), _MAX_STRINGS_PER_BATCH):
        stop = start + _MAX_STRINGS_PER_BATCH
        yield StringBatch(preds[start:stop], targets[start:stop])


def _materialize_iterable(value: Any) -> Any:
    """Convert a string or object array, or a non-sequence iterable, to a list; keep other input."""
    if is_array(value):
        return value.tolist() if is_host(value) and value.dtype.kind in "UTO" else value
    if isinstance(value, Iterable) and not isinstance(value, Sequence | Mapping | set):
        return list(value)
    return value


def _parse_integer_targets(
    target: Any, lengths: Any, state_like: Array, like: Array | None
) -> tuple[Array, Any]:
    """Convert integer targets to rows `[text, width]`, on the device of `like` unless it is None.

    Returns:
        The rows and their lengths: `lengths` unchanged, unless the targets were concatenated.
    """
    if isinstance(target, list | tuple) and isinstance(target[0], Integral):
        target = parse_integer_rows([target], "target", like)[0, :]
    target = _promote_numpy_array(stack_ragged(target, "target"), state_like)
    if not is_array(target) or target.ndim != 1:
        return parse_integer_rows(target, "target", like), lengths
    if lengths is None:
        raise ValueError(
            f"target must have shape [text, width], got {tuple(target.shape)}; concatenated "
            "targets need target_lengths"
        )
    flat_targets = parse_integer_rows(target[None, :], "target", like)[0, :]
    text_count = math.prod(lengths.shape) if is_array(lengths) else len(lengths)
    lengths = parse_per_sample_array("target_lengths", lengths, (text_count,), INTEGERS)
    return unflatten_targets(flat_targets, lengths)


def _promote_numpy_array(value: Any, state_like: Array) -> Any:
    """Convert a NumPy array to JAX if the state is JAX's, since JAX code commonly mixes the two."""
    is_mixed = has_fixed_shapes(state_like) and isinstance(value, np.ndarray)
    return to_same_device(value, state_like) if is_mixed else value


def _move_tokens(texts: TokenBatch, like: Array) -> TokenBatch:
    """Convert `texts` to the index dtype and the device of `like`."""
    return TokenBatch(as_indices(texts.tokens, like), as_indices(texts.lengths, like))


def _encode_on_device(strings: list[str], like: Array) -> TokenBatch:
    """Encode `strings` as code points on the device of `like`."""
    width = None
    if has_fixed_shapes(like):  # a power of two limits the number of compilations
        width = 1 << max(_MIN_WIDTH_BITS, max(map(len, strings)).bit_length())
    return _move_tokens(encode_strings(strings, width), like)
