"""Operations on flags that are stored as the bits of signed integer words."""

import numpy as np

from arraymetrics._array.backend import full, get_library, get_namespace
from arraymetrics._array.typing import Array, as_native


def popcount(words: Array) -> Array:
    """Count the set bits of each int32 or int64 word. The result has the dtype of `words`."""
    library, native = get_library(words), as_native(words)
    if library == "numpy":
        # On a signed dtype, `bitwise_count` would count the bits of the absolute value.
        return np.bitwise_count(native.view(f"u{native.itemsize}")).astype(words.dtype)
    if library == "jax":
        import jax

        return jax.lax.population_count(native)
    # Multiplication by 0x0101...01 accumulates the sum of all bytes in the top byte.
    top_byte_shift = get_namespace(words).iinfo(words.dtype).bits - 8
    return (_count_bits_per_byte(words) * _repeat_byte(0x01, words)) >> top_byte_shift


def _count_bits_per_byte(words: Array) -> Array:
    """Replace each byte of `words` with the number of its set bits.

    This is the SWAR population count: it sums adjacent fields of 1, then 2, then 4 bits. The masks
    also clear the sign bits that an arithmetic shift brings in.
    """
    high_fields = words >> 1
    high_fields &= _repeat_byte(0x55, words)
    counts = words - high_fields
    high_fields = counts >> 2
    high_fields &= _repeat_byte(0x33, words)
    counts &= _repeat_byte(0x33, words)
    counts += high_fields
    counts += counts >> 4
    counts &= _repeat_byte(0x0F, words)
    return counts


def _repeat_byte(byte: int, like: Array) -> int:
    """Return the integer that has `byte` in each byte of the dtype of `like`."""
    bit_count = get_namespace(like).iinfo(like.dtype).bits
    return int(2**bit_count // 255 * byte)


def has_any_bit(words: Array) -> Array:
    """Return whether each row of `words [rows, words]` has a set bit. The rows are short."""
    union = words[:, 0]
    for column in range(1, words.shape[1]):
        union = union | words[:, column]
    return union != 0


def match_bit_masks(words: Array, masks: Array) -> Array:
    """Test each row of words against each bit mask.

    Args:
        words: `[..., rows, words]`. The last axis is short, and is looped over.
        masks: `[masks, words]`.

    Returns:
        `[..., masks, rows]`: whether the row and the mask have a set bit in common.
    """

    def intersect_words(column: int) -> Array:
        return words[..., None, :, column] & masks[:, column, None]

    common_bits = intersect_words(0)
    for column in range(1, masks.shape[1]):
        common_bits = common_bits | intersect_words(column)
    return common_bits != 0


def pad_columns(table: Array, multiple: int, fill: int = 0) -> Array:
    """Append columns of `fill` to `table [rows, columns]`, to a positive multiple of `multiple`."""
    row_count, width = table.shape
    padding_width = -width % multiple if width else multiple
    if not padding_width:
        return table
    padding = full((row_count, padding_width), fill, table)
    return get_namespace(table).concat([table, padding], axis=1)
