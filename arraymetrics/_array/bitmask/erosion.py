"""Erode packed masks by a square, with shifts and ANDs.

Masks are signed integers `[..., words, lines]`. A *line* is one row or one column of pixels, and
its pixel `i` is bit `i % bits` of its word `i // bits`. All pixels outside the array are unset.

Erosion by a square is separable into the two axes. Along one axis, the AND of a mask with its
shifts by `distance` and `-distance` extends an erosion by `radius` to `radius + distance`, provided
that `distance <= 2 * radius + 1`. So the number of steps is logarithmic in the radius.
"""

from collections.abc import Iterator

from arraymetrics._array.backend import full, get_namespace
from arraymetrics._array.indexing import select_rows
from arraymetrics._array.jit import prevent_fusion
from arraymetrics._array.typing import Array


def extract_boundaries(words: Array, max_radius: int, radii: Array | None = None) -> Array:
    """Subtract from each mask its erosion by a square with the side `2 * radius + 1`.

    Args:
        words: The masks, `[rows, words, lines]`.
        max_radius: The radius of all masks, or an upper bound of `radii`.
        radii: `[rows]`, the radius of each mask.
    """
    eroded = words
    for distance, is_applied in _plan_steps(max_radius, radii):
        # Each pass reads its input three times, so fused passes would take exponential time.
        eroded = prevent_fusion(eroded)
        narrowed = eroded & _shift_bits(eroded, distance) & _shift_bits(eroded, -distance)
        narrowed = prevent_fusion(narrowed)
        narrowed = (
            narrowed & _shift_words(narrowed, distance, 2) & _shift_words(narrowed, -distance, 2)
        )
        eroded = narrowed if is_applied is None else select_rows(is_applied, narrowed, eroded)
    return words ^ eroded


def _plan_steps(max_radius: int, radii: Array | None) -> Iterator[tuple[int, Array | None]]:
    """Yield the distance of each step, and the `[rows]` that take it, or None for all rows."""
    if radii is None:
        radius = 0
        while distance := min(2 * radius + 1, max_radius - radius):
            yield distance, None
            radius += distance
        return
    # The distances cannot depend on values. Each radius is a sum of consecutive powers of two from
    # 1, each taken once or twice: its digits in bijective base 2.
    successors = radii + 1
    for exponent in range((max_radius + 1).bit_length() - 1):
        distance = 1 << exponent
        has_digit = successors >= 2 * distance
        yield distance, has_digit
        if 3 * distance <= max_radius + 1:
            yield distance, has_digit & (successors & distance != 0)


def _shift_bits(words: Array, distance: int) -> Array:
    """Give each pixel of a line the value of the pixel that is `distance` after it."""
    word_bits = get_namespace(words).iinfo(words.dtype).bits
    word_distance, bit_distance = divmod(distance, word_bits)
    low_words = _shift_words(words, word_distance, 1)
    if not bit_distance:
        return low_words
    low_bit_count = word_bits - bit_distance
    low_bits = (low_words >> bit_distance) & (2**low_bit_count - 1)  # without the sign extension
    return low_bits | (_shift_words(words, word_distance + 1, 1) << low_bit_count)


def _shift_words(words: Array, distance: int, axis: int) -> Array:
    """Give each word the value of the word that is `distance` after it along `axis`, or 0."""
    if not distance:
        return words
    size, shape = words.shape[axis], list(words.shape)
    shape[axis] = zero_count = min(abs(distance), size)
    zeros = full(tuple(shape), 0, words)
    if zero_count == size:
        return zeros
    remaining = slice(zero_count, size) if distance > 0 else slice(0, size - zero_count)
    remaining_words = words[:, remaining, :] if axis == 1 else words[:, :, remaining]
    parts = [remaining_words, zeros] if distance > 0 else [zeros, remaining_words]
    return get_namespace(words).concat(parts, axis=axis)
