"""Levenshtein distance by Myers' bit-vector algorithm (J. ACM 46(3), 1999), for a whole batch.

The dynamic programming matrix has a row for each token of text `a` and a column for each token of
text `b`. Adjacent cells differ by -1, 0 or +1, so two bit vectors describe a column: the rows where
it increases, and those where it decreases. A few bitwise operations give the next column.

In this module a *word* is a machine word. A long text needs several words for each bit vector, and
each word needs the carries of the previous one. Therefore word k runs k steps behind word 0 (a
wavefront), and one step is a few array operations over every word of every text.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

from arraymetrics._array.backend import (
    arange,
    cast,
    clamp,
    full,
    get_index_dtype,
    get_namespace,
    get_tuning,
)
from arraymetrics._array.bits import popcount
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.scans import sum_int
from arraymetrics._array.sequences import check_index_range, fori_loop, unstack
from arraymetrics._array.typing import Array, as_native
from arraymetrics._metrics.text.inputs.tokens import TokenBatch

# The lookup tables are rebuilt for each chunk of steps. This many steps amortize that cost.
_MIN_CHUNK_STEPS = 256
# A compiler for an accelerator gets this many steps per loop iteration, to launch fewer kernels.
_UNROLLED_STEPS = 8


class _MatrixColumn(NamedTuple):
    """One column of the matrix of every pair of texts. All arrays are `[word, text]`.

    Attributes:
        increases: The rows whose cell exceeds the one above (Myers' Pv).
        decreases: The rows whose cell is less than the one above (Myers' Mv).
        non_increase_carry: -1 where the last row of the previous word did not increase from the
            column before, else 0.
        decrease_carry: -1 where that row decreased, else 0.
    """

    increases: Array
    decreases: Array
    non_increase_carry: Array
    decrease_carry: Array


def count_steps_and_words(a_width: int, b_width: int, like: Array) -> tuple[int, int]:
    """Return the number of steps for texts of these widths, and the number of words per text."""
    word_bits = get_namespace(like).iinfo(get_index_dtype(like)).bits
    word_count = math.ceil(max(a_width, b_width) / word_bits)
    return max(min(a_width, b_width) + word_count - 1, 0), word_count


def compute_myers_distances(a: TokenBatch, b: TokenBatch, token_bits: int) -> Array:
    """Compute the Levenshtein distance of each pair of texts, as integers `[text]`.

    Args:
        a: The first texts. Only the lengths mark their ends, so a token may be any integer.
        b: The second texts, likewise.
        token_bits: The number of low bits that suffice to distinguish the tokens.
    """
    if a.tokens.shape[1] < b.tokens.shape[1]:
        a, b = b, a  # a step costs more than a word, so the steps follow the narrower input
    xp, (text_count, b_width) = get_namespace(a.lengths), b.tokens.shape
    if b_width == 0 or text_count == 0:
        return a.lengths + b.lengths
    word_bits = xp.iinfo(get_index_dtype(a.lengths)).bits
    max_steps, word_count = count_steps_and_words(a.tokens.shape[1], b_width, a.lengths)
    # The match masks are computed for one chunk of steps at a time, which bounds their memory.
    steps_within_budget = get_tuning(a.lengths).myers_words // (word_count * text_count)
    chunk_steps = min(max_steps, max(_MIN_CHUNK_STEPS, steps_within_budget))
    required_steps = xp.max(b.lengths + (a.lengths - 1) // word_bits)
    word_indices = arange(word_count, required_steps)
    # `[step, word]`: the position in `b` that each word processes at each step of the first chunk.
    first_positions = arange(chunk_steps, required_steps)[:, None] - word_indices[None, :]
    check_index_range(text_count * word_count * word_bits, a.lengths)

    def run_chunk(chunk_index: Any, column: _MatrixColumn) -> _MatrixColumn:
        positions = first_positions + chunk_index * chunk_steps
        a_tokens, b_tokens = as_native(a.tokens).T, as_native(b.tokens).T
        match_masks = unstack(
            _compute_match_masks(a_tokens, b_tokens, clamp(positions, 0, b_width - 1), token_bits)
        )
        # A word at a negative position has not started. Like a finished word, it stays unchanged.
        positions = xp.where(positions < 0, b_width, positions)
        is_active = unstack(positions[:, :, None] < b.lengths[None, None, :])
        stepper = _ColumnStepper(column.increases, word_bits)
        remaining_steps = required_steps - chunk_index * chunk_steps

        def run_step(step: Any, carry: _MatrixColumn) -> _MatrixColumn:
            return stepper.advance_column(carry, match_masks[step], is_active[step])

        return fori_loop(remaining_steps, chunk_steps, run_step, column, (a, b), _UNROLLED_STEPS)

    zeros = full((word_count, text_count), 0, a.lengths)
    column = _MatrixColumn(~zeros, zeros, zeros, zeros)  # the first column is 0, 1, 2, ...
    if chunk_steps == max_steps:
        column = run_chunk(0, column)
    else:
        required_chunks = (required_steps + chunk_steps - 1) // chunk_steps
        max_chunks = math.ceil(max_steps / chunk_steps)
        column = fori_loop(required_chunks, max_chunks, run_chunk, column, (a, b))

    # The last column starts at the length of `b`. Adding its differences gives its last cell.
    used_bits = a.lengths[None, :] - word_indices[:, None] * word_bits
    unused_mask = xp.where(
        used_bits < word_bits, ~zeros << clamp(used_bits, 0, word_bits - 1), zeros
    )
    bit_counts = popcount(xp.stack([column.increases, column.decreases]) & ~unused_mask[None, ...])
    return b.lengths + sum_int(bit_counts[0, ...] - bit_counts[1, ...], 0)


class _ColumnStepper:
    """Myers' recurrence, with the constant arrays that would otherwise be created in every step."""

    def __init__(self, like: Array, word_bits: int) -> None:
        self.xp = get_namespace(like)
        self.has_carries = like.shape[0] > 1
        self.zero_carry = full((1, like.shape[1]), 0, like)
        self.top_bit_index = full((), word_bits - 1, like)

    def advance_column(
        self, column: _MatrixColumn, match_mask: Array, is_active: Array
    ) -> _MatrixColumn:
        """Compute the next column.

        Args:
            column: The current column.
            match_mask: `[word, text]`, the rows whose token equals that of the next column (Eq).
            is_active: `[word, text]`, false for the words that keep their value.
        """
        increases, decreases, non_increase_carry, decrease_carry = column
        if self.has_carries:
            match_mask = match_mask | -decrease_carry
        # The rows whose new cell equals its upper left neighbor (D0).
        equals_diagonal = (
            (((match_mask & increases) + increases) ^ increases) | match_mask | decreases
        )
        # The horizontal differences (~Ph and Mh). Using the complement of Ph saves the negations.
        row_non_increases = (equals_diagonal | increases) ^ decreases
        row_decreases = equals_diagonal & increases
        # Doubling shifts left by one bit, so each row gets the difference of the row above.
        non_increases_above = row_non_increases + row_non_increases
        decreases_above = row_decreases + row_decreases
        if self.has_carries:
            non_increases_above = non_increases_above - non_increase_carry
            decreases_above = decreases_above - decrease_carry
            non_increase_carry = self._extract_carries(row_non_increases)
            decrease_carry = self._extract_carries(row_decreases)
        # `(x | y) ^ x` is `y & ~x`.
        union = equals_diagonal | non_increases_above
        increases = self.xp.where(is_active, decreases_above | (union ^ equals_diagonal), increases)
        decreases = self.xp.where(is_active, union ^ non_increases_above, decreases)
        return _MatrixColumn(increases, decreases, non_increase_carry, decrease_carry)

    def _extract_carries(self, words: Array) -> Array:
        """Return `[word, text]`: -1 where the previous word has its top bit set, else 0."""
        return self.xp.concat([self.zero_carry, words[:-1, :] >> self.top_bit_index])


def _compute_match_masks(
    a_tokens: Array, b_tokens: Array, b_positions: Array, token_bits: int
) -> Array:
    """Compute the bit masks `[step, word, text]` of the tokens of `a` that equal a token of `b`.

    Myers' algorithm looks these up in a table with an entry for each symbol. To keep the tables
    small for any alphabet, tokens are split into digits of a few bits. Each digit has its own
    table, and two tokens are equal if all their digits are.

    Args:
        a_tokens: `[position, text]`.
        b_tokens: `[position, text]`.
        b_positions: `[step, word]`, the position of the token of `b` to compare with.
        token_bits: The number of low bits that suffice to distinguish the tokens.
    """
    xp, (a_width, text_count) = get_namespace(b_positions), a_tokens.shape
    word_count, word_bits = b_positions.shape[1], xp.iinfo(b_positions.dtype).bits
    table_count = word_count * text_count
    entry_budget = get_tuning(b_positions).myers_tables
    max_digit_bits = max(
        (entry_budget // table_count).bit_length(), 7 if table_count < entry_budget else 4
    )
    digit_count = max(1, math.ceil(token_bits / max_digit_bits))
    digit_bits = math.ceil(token_bits / digit_count)

    # Each word of each text has a table of `2**digit_bits` entries within one flat array.
    table_offsets = xp.reshape(
        arange(table_count, b_positions) << digit_bits, (word_count, text_count)
    )
    a_positions = arange(a_width, b_positions)
    a_table_offsets = take(table_offsets, a_positions // word_bits)  # [position, text]
    position_bits = xp.ones_like(a_positions) << (a_positions & (word_bits - 1))
    position_bits = xp.broadcast_to(position_bits[:, None], a_table_offsets.shape)
    position_bits = xp.reshape(position_bits, (-1,))

    def match_digit(shift: int) -> Array:
        entries = xp.reshape(a_table_offsets + _extract_digit(a_tokens, shift, digit_bits), (-1,))
        # The bits that share an entry are distinct, so their sum is their union.
        tables = scatter(
            full(table_count << digit_bits, 0, b_positions), entries, position_bits, "add"
        )
        b_digits = take(_extract_digit(b_tokens, shift, digit_bits), b_positions)
        return take(tables, table_offsets[None, ...] + b_digits)

    shifts = range(0, max(1, token_bits), max(1, digit_bits))
    return functools.reduce(operator.and_, map(match_digit, shifts))


def _extract_digit(tokens: Array, shift: int, digit_bits: int) -> Array:
    """Return the `digit_bits` bits of `tokens` from bit `shift` on, in the index dtype."""
    digits = (tokens >> shift if shift else tokens) & (2**digit_bits - 1)
    return cast(digits, get_index_dtype(digits))
