"""A least-significant-digit (LSD) radix sort for JAX on a CPU.

XLA's comparison sort makes a function call for each comparison, whereas it compiles a loop over
scalars into one fast kernel. So the keys are converted to unsigned 32-bit words, the words are cut
into digits, and the rows are sorted by each digit with a counting sort, from the least significant
digit to the most. Each pass is stable, so it preserves the order of the earlier ones among ties.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from arraymetrics._array.indexing import get_item, set_item
from arraymetrics._array.loops import mark_device_varying
from arraymetrics._array.scans import cumsum
from arraymetrics._array.typing import Array, as_native

# Longer inputs use 16-bit digits instead of 11-bit digits: fewer passes, but a larger histogram.
SHORT_DIGIT_MAX_ROWS = 2**16

_ArrayPair = tuple[jax.Array, jax.Array]


def radix_argsort(keys: Sequence[Array], row_index: Array, count: Array | int) -> Array:
    """Stably sort the first `count` entries of `row_index` by their keys.

    Args:
        keys: Arrays `[rows]`, the most significant first.
        row_index: `[rows]`, indices into the keys.
        count: A scalar. Later entries of `row_index` keep their positions.

    Returns:
        `[rows]`, a permutation of `row_index`.
    """
    words = jnp.stack([word for key in keys for word in _encode_as_words(as_native(key))])
    digit_bits = 16 if row_index.shape[0] > SHORT_DIGIT_MAX_ROWS else 11
    # Under an ordinary `vmap`, each loop iteration would copy all the arrays that it carries.
    sort = jax.custom_batching.sequential_vmap(functools.partial(_sort_by_words, digit_bits))
    return sort(*mark_device_varying((words, row_index, jnp.asarray(count, row_index.dtype))))


def encode_as_integers(floats: jax.Array) -> jax.Array:
    """Return integers that compare as `floats` without NaN do. None is at its dtype's limits."""
    # A float is a sign and a magnitude. Convert it to two's complement, so -0.0 equals 0.0.
    bits = floats.view(f"int{8 * floats.dtype.itemsize}")
    return jnp.where(bits < 0, -(bits & jnp.iinfo(bits.dtype).max), bits)


def _encode_as_words(key: jax.Array) -> list[jax.Array]:
    """Return one or two uint32 arrays that sort as `key` does, the most significant first."""
    if jnp.issubdtype(key.dtype, jnp.floating):
        key = encode_as_integers(key)
    if key.dtype.itemsize > 4:
        high_word, low_words = key >> 32, [key.astype(jnp.uint32)]
    else:
        high_word, low_words = key, []
    # Flipping the sign bit maps the signed order to the unsigned order.
    return [high_word.astype(jnp.int32).view(jnp.uint32) ^ jnp.uint32(2**31), *low_words]


def _sort_by_words(
    digit_bits: int, words: jax.Array, row_index: jax.Array, count: jax.Array
) -> jax.Array:
    """Implement `radix_argsort` for uint32 keys `words [words, rows]`.

    Each word has its minimum subtracted, and only the digits of the remaining range get a pass.
    A key with a small range, such as a class label, takes one pass.
    """

    def update_range(position: jax.Array, word_range: _ArrayPair) -> _ArrayPair:
        row_words = get_item(words, get_item(row_index, position), axis=1)
        return jnp.minimum(word_range[0], row_words), jnp.maximum(word_range[1], row_words)

    first_words = get_item(words, row_index[0], axis=1)
    minima, maxima = lax.fori_loop(0, count, update_range, (first_words, first_words))
    # The bit length of the range is 32 - clz. Divide it by `digit_bits`, rounding up.
    pass_counts = lax.div(31 + digit_bits - lax.clz(maxima - minima), jnp.uint32(digit_bits))
    radix = 2**digit_bits

    def sort_by_word(order: jax.Array, word_index: jax.Array) -> tuple[jax.Array, None]:
        def sort_by_digit(digit_index: jax.Array, order: jax.Array) -> jax.Array:
            values = get_item(words, word_index) - get_item(minima, word_index)
            digits = ((values >> (digit_index * digit_bits)) & (radix - 1)).astype(jnp.uint16)
            bucket_ends = _find_bucket_ends(digits, radix, row_index, count)
            return _distribute_to_buckets(digits, bucket_ends, order, count)

        pass_count = get_item(pass_counts, word_index)
        return lax.fori_loop(jnp.uint32(0), pass_count, sort_by_digit, order), None

    order, _ = lax.scan(sort_by_word, row_index, jnp.arange(len(words)), reverse=True)
    return order


def _find_bucket_ends(
    digits: jax.Array, radix: int, row_index: jax.Array, count: jax.Array
) -> jax.Array:
    """Return the cumulative histogram `[radix]` of `digits[row_index[:count]]`."""

    def count_digit(position: jax.Array, histogram: jax.Array) -> jax.Array:
        digit = get_item(digits, get_item(row_index, position))
        return set_item(histogram, digit, get_item(histogram, digit) + 1)

    zeros = mark_device_varying(jnp.zeros(radix, row_index.dtype), row_index)
    return as_native(cumsum(lax.fori_loop(0, count, count_digit, zeros)))


def _distribute_to_buckets(
    digits: jax.Array, bucket_ends: jax.Array, order: jax.Array, count: jax.Array
) -> jax.Array:
    """Stably sort the first `count` entries of `order [rows]` by their `digits [rows]`.

    This is the second half of a counting sort. It visits the entries from last to first, and
    fills the bucket of each digit from its end, which `bucket_ends [radix]` gives.
    """

    def insert_row(step: jax.Array, carry: _ArrayPair) -> _ArrayPair:
        ends, new_order = carry
        row = get_item(order, count - 1 - step)
        digit = get_item(digits, row)
        ends = set_item(ends, digit, get_item(ends, digit) - 1)
        # Read the position from the updated array. If the value above is reused, JAX 0.9 keeps
        # the previous `ends` too, and copies it for each row.
        return ends, set_item(new_order, get_item(ends, digit), row)

    _, new_order = lax.fori_loop(0, count, insert_row, (bucket_ends, order))
    return new_order
