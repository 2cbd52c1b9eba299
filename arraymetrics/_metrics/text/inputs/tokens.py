"""`TokenBatch`, a batch of texts as one padded array, and conversions from and to strings."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.backend import is_array
from arraymetrics._array.sequences import pack_left
from arraymetrics._array.typing import Array, InputArray

CODE_POINT_COUNT = 0x110000  # the number of Unicode code points

# The predictions or the targets of a batch, in any input format.
Texts: TypeAlias = InputArray | str | Iterable[str | int | InputArray | Sequence[Any]]


class TokenBatch(NamedTuple):
    """A batch of texts as left-aligned rows of classes or code points."""

    tokens: Array  # `[text, width]`: non-negative within a text's length, then -1
    lengths: Array  # `[text]`

    def filter_tokens(self, keep: Array) -> "TokenBatch":
        """Remove the tokens where `keep [text, width]` is false, and left-align the others."""
        return TokenBatch(*pack_left(self.tokens, keep & (self.tokens >= 0)))


def as_strings(value: Any, name: str) -> list[str] | None:
    """Convert the argument `name` to a list of strings, or return None if it holds numbers.

    A single string is a batch of one text.
    """
    if isinstance(value, str):
        return [value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "UTO":  # strings or objects
        return as_strings(value.tolist(), name)
    if is_array(value):
        return None
    if isinstance(value, bytes | Mapping | set) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be an array or a list of strings, got {type(value).__name__}")
    items = list(value)
    is_string_type = [issubclass(item_type, str) for item_type in set(map(type, items))]
    if all(is_string_type):
        return items
    if any(is_string_type):
        index = next(index for index, item in enumerate(items) if not isinstance(item, str))
        raise TypeError(f"{name}[{index}] must be a string like the others, got {items[index]!r}")
    return None


def are_word_lists(value: Any) -> bool:
    """Return whether `value` has a list of strings for each text."""
    if not isinstance(value, list | tuple) or not value or not isinstance(value[0], list | tuple):
        return False
    first_item = next((row[0] for row in value if isinstance(row, Sequence) and row), None)
    return isinstance(first_item, str)


def check_word_lists(preds: Any, target: Any, counts_words: bool) -> None:
    """Raise if only one input has lists of several strings, which may be words or alternatives.

    Beside arrays, a metric that compares words takes the lists as words.
    """
    for name, value, other in (("preds", preds, target), ("target", target, preds)):
        if not are_word_lists(value) or are_word_lists(other):
            continue
        is_sequence = isinstance(other, list | tuple)
        if is_sequence and all(isinstance(row, list | tuple) and not row for row in other):
            continue  # empty lists of words
        has_strings = isinstance(other[0] if is_sequence and other else other, str)
        row = next((row for row in value if isinstance(row, list | tuple) and len(row) > 1), None)
        if row is not None and (has_strings or not counts_words):
            raise ValueError(
                f"only {name} has lists of strings, such as {row!r:.60}, which could be words or "
                "alternatives. Join words into one string for each text. Alternatives are not "
                "supported: pass one text for each sample."
            )


def join_words(value: Any, name: str, separator: str, counts_words: bool) -> Any:
    """Join each list of words in `value` to a string. Return any other input unchanged.

    Args:
        value: The predictions or the targets.
        name: The name of the argument, for error messages.
        separator: The string to put between words.
        counts_words: Whether the metric compares words. If it does not, lists of single characters
            are ambiguous and raise an error.
    """
    if not are_word_lists(value):
        return value
    for index, words in enumerate(value):
        if isinstance(words, str) or not all(isinstance(word, str) for word in words):
            raise TypeError(
                f"{name}[{index}] must be a list of words like the others, got {words!r}"
            )
        if any(separator in word or (separator == " " and len(word.split()) > 1) for word in words):
            raise ValueError(
                f"{name}[{index}] has more than a word in one of its entries, {words!r}; pass each "
                "text as one string or as a list of its words"
            )
    are_characters = all(len(word) == 1 for words in value for word in words)
    if are_characters and max(map(len, value)) > 1 and not counts_words:
        raise ValueError(f"{name} may be lists of characters or of words; join them into strings")
    return list(map(separator.join, value))


def pad_integer_rows(rows: Iterable[Iterable[int]], name: str) -> np.ndarray:
    """Convert one list of integers for each text to an array `[text, width]`, padded with -1."""
    integer_rows: list[list[int]] = []
    try:
        for row in rows:
            integer_rows.append(list(map(operator.index, row)))
    except TypeError as error:
        raise TypeError(
            f"{name} must be an array, a list of strings or a list of lists of integers, "
            f"but {name}[{len(integer_rows)}] is neither"
        ) from error
    padded = np.full((len(integer_rows), max(map(len, integer_rows), default=0)), -1)
    for padded_row, values in zip(padded, integer_rows, strict=True):
        padded_row[: len(values)] = values
    return padded


def to_code_points(strings: Sequence[str]) -> np.ndarray:
    """Return the code points of all `strings`, concatenated into one 1-D array."""
    return np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<i4")


def to_strings(codes: np.ndarray, lengths: np.ndarray) -> list[str]:
    """Split the concatenated code points `codes` into strings of the given `lengths`."""
    joined = codes.astype("<i4", copy=False).tobytes().decode("utf-32-le", "surrogatepass")
    offsets = [0, *lengths.cumsum().tolist()]
    return [joined[start:end] for start, end in itertools.pairwise(offsets)]


def encode_strings(strings: Sequence[str], width: int | None = None) -> TokenBatch:
    """Encode `strings` as NumPy code points `[text, width]`, by default as wide as the longest."""
    lengths: np.ndarray = np.fromiter(map(len, strings), np.int32, len(strings))
    width = int(lengths.max(initial=0)) if width is None else width
    tokens: np.ndarray = np.full((len(strings), width), -1, np.int32)
    tokens[np.arange(width, dtype=np.int32) < lengths[:, None]] = to_code_points(strings)
    lengths = lengths.astype(np.int64)
    return TokenBatch(tokens, lengths)


def character_codes(texts: str | Sequence[str], width: int | None = None) -> np.ndarray:
    """Encode strings as 0-padded character codes, which a jitted step accepts as targets.

    Args:
        texts: One string or several.
        width: The number of columns. By default, the length of the longest text.

    Returns:
        An int32 NumPy array `[text, width]`.

    Raises:
        ValueError: If a text is longer than `width` or has a NUL. Texts are never truncated.

    Examples:
        >>> import arraymetrics as am
        >>> am.character_codes(["ab", "c"]).tolist()
        [[97, 98], [99, 0]]
    """
    strings = as_strings(texts, "texts")
    if strings is None:
        raise TypeError(f"texts must be strings, got {texts!r:.60}")
    for index, text in enumerate(strings):
        if width is not None and len(text) > width:
            raise ValueError(f"texts[{index}] has {len(text)} characters, more than width={width}")
        if "\0" in text:
            raise ValueError(f"texts[{index}] has a NUL character, whose code is the padding")
    return np.maximum(encode_strings(strings, width).tokens, 0)
