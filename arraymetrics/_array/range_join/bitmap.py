"""The range join under fixed shapes: a nested-loop join whose result is a bitmap. JAX only.

Every left row is tested against every right row of its segment, and each outcome is stored as one
bit. A loop then converts the set bits to pairs of indices, in chunks of a static size. Finding the
n-th set bit is the *select* operation of a bit vector.

A right row's *column* is its position within its segment. Columns are interleaved across the words:
column `bit * word_count + word` is stored in bit `bit` of word `word`. Padding columns come last,
so they fill the high bits of all words, and the loop over bits can stop early. If the columns of a
bit would pass the end of the segment, they are shifted back, and those that repeat stay clear.
"""

from collections.abc import Callable
from typing import TypeVar

from arraymetrics._array.backend import (
    arange,
    cast,
    clamp,
    get_namespace,
    get_tuning,
    is_on_accelerator,
)
from arraymetrics._array.bits import popcount
from arraymetrics._array.indexing import get_item, take
from arraymetrics._array.loops import mark_device_varying, sum_terms, while_loop
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.range_join.types import Bound, Join
from arraymetrics._array.scans import count_used_columns, cumsum
from arraymetrics._array.typing import Array, as_native

State = TypeVar("State")

# Limits on the pairs per loop iteration. Each iteration costs as much as a full chunk.
MIN_CHUNK_PAIRS = 64
MAX_CHUNK_PAIRS = 2**15

_WORD_BITS = 32


def fold_pairs_by_bitmap(
    join: Join, left_order: Array, step: Callable[[State, Array, Array, Array], State], state: State
) -> State:
    """Apply `state = step(state, left_index, right_index, is_valid)` to each chunk of pairs.

    The pairs are numbered consecutively, with their left rows in `left_order`. A chunk holds as
    many complete left rows as fit, and its remaining entries are not valid.
    """
    from jax import lax

    xp = get_namespace(left_order)
    right_width = join.right_key.shape[0] // join.left_segments.counts.shape[0]
    bitmap = _build_bitmap(join)
    word_count = bitmap.shape[1]
    words = xp.reshape(take(bitmap, left_order), (-1,))
    word_ends = cumsum(popcount(words))  # the pair number after each word
    expected_pairs = left_order.shape[0] // get_tuning(left_order).left_rows_per_pair
    # A chunk must hold all pairs of one left row, or the loop would not advance.
    chunk_size = max(right_width, min(expected_pairs, MAX_CHUNK_PAIRS), MIN_CHUNK_PAIRS)

    def process_chunk(carry: tuple[Array, State]) -> tuple[Array, State]:
        start, state = carry
        pair_numbers = start + arange(chunk_size + 1, word_ends)
        word_index = as_native(_search_sorted_values(word_ends, pair_numbers))
        # The chunk ends before the row of the first pair that does not fit.
        positions, word = lax.div(word_index, word_count), lax.rem(word_index, word_count)
        stop = get_item(word_ends, positions[-1] * word_count - 1)
        pair_numbers, word_index, word = pair_numbers[:-1], word_index[:-1], word[:-1]
        left_index = take(left_order, positions[:-1])
        bit = _select_bit(take(words, word_index), take(word_ends, word_index) - pair_numbers)
        column = _find_first_column(bit, word_count, right_width) + word
        right_index = take(join.left_segments.ids, left_index) * right_width + column
        is_valid = pair_numbers < stop
        return stop, step(state, left_index, xp.where(is_valid, right_index, 0), is_valid)

    initial = mark_device_varying((xp.zeros_like(word_ends[-1]), state), word_ends)
    _, state = while_loop(lambda carry: carry[0] < word_ends[-1], process_chunk, initial)
    return state


def _build_bitmap(join: Join) -> Array:
    """Return int32 `[left rows, words]`, with a set bit for each column that a row pairs with."""
    from jax import lax

    xp, segment_count = get_namespace(join.left_key), join.left_segments.counts.shape[0]
    right_width = join.right_key.shape[0] // segment_count
    word_count = -(-right_width // _WORD_BITS)

    def compute_bit(segment: tuple[Array, Array, list[Bound]], bit: Array) -> Array:
        """Return `[words, left width]` for one segment, with only the bit `bit` filled in."""
        left_key, right_key, bounds = segment
        first_column = as_native(_find_first_column(bit, word_count, right_width))

        def take_columns(right_values: Array) -> Array:
            columns = lax.dynamic_slice_in_dim(
                as_native(right_values), first_column, word_count, allow_negative_indices=False
            )
            return as_native(columns[:, None])

        is_new = first_column + arange(word_count, bit)[:, None] >= bit * word_count
        # Padding is -1 on the left and -2 on the right, so it never pairs.
        key = take_columns(right_key)
        is_pair = left_key == xp.where(is_new & (key >= 0), key, -2)
        for value, low, high in bounds:
            is_pair &= (value >= take_columns(low)) & (value <= take_columns(high))
        return xp.where(is_pair, 1 << cast(bit, xp.int32), 0)

    segments = map_leaves(
        lambda values: xp.reshape(values, (segment_count, -1)),
        (clamp(join.left_key, -1), join.right_key, list(join.bounds)),
    )
    used_bits = lax.div(count_used_columns(segments[1] >= 0) + (word_count - 1), word_count)
    bitmap = sum_terms(compute_bit, segments, used_bits, _WORD_BITS)
    return xp.reshape(xp.matrix_transpose(bitmap), (-1, word_count))


def _find_first_column(bit: Array, word_count: int, right_width: int) -> Array:
    """Return the column that `bit` stands for in word 0. The other words have the next columns."""
    return clamp(bit * word_count, high=right_width - word_count)


def _search_sorted_values(sorted_values: Array, limits: Array) -> Array:
    """Count the `sorted_values [rows]` that are at most each of `limits [count]`."""
    from jax import lax

    xp, row_count = get_namespace(limits), sorted_values.shape[0]
    step_count = row_count.bit_length()

    def narrow_interval(step: Array, counts: Array) -> Array:
        stride = 2 ** (step_count - 1) >> step
        is_further = take(sorted_values, counts + (stride - 1)) <= limits
        return xp.where(is_further, counts + stride, counts)

    # An accelerator fuses the unrolled steps into one kernel. A CPU would compile one for each.
    zeros = mark_device_varying(xp.zeros_like(limits), sorted_values, limits)
    counts = lax.fori_loop(0, step_count, narrow_interval, zeros, unroll=is_on_accelerator(limits))
    return xp.minimum(counts, row_count)


def _select_bit(words: Array, rank: Array) -> Array:
    """Return the position of the `rank`-th set bit of each int32 word, counted from 1 at the top.

    This is a binary search for the largest right shift that leaves at least `rank` set bits.
    """
    from jax import lax

    xp = get_namespace(words)
    position = xp.zeros_like(words)
    for stride in (16, 8, 4, 2, 1):
        remaining_bits = popcount(lax.shift_right_logical(as_native(words), position + stride))
        position = xp.where(remaining_bits >= rank, position + stride, position)
    return position
