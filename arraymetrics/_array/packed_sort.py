"""A stable lexicographic argsort for NumPy that packs the keys into one integer per row.

`np.sort` on integers is vectorized, and is much faster than `np.argsort` or `np.lexsort`. So the
keys become bit fields of one unsigned word, with the row's position in the lowest bits. After the
words are sorted, those bits are the sort order. They also make the sort stable.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._array.segments import Segments, mark_segment_starts
from arraymetrics._array.typing import as_native


class _BitField(NamedTuple):
    """An integer key. The lowest `bit_count` bits of `values - minimum` give its order."""

    values: np.ndarray  # [rows]
    minimum: int
    bit_count: int

    def take_bits(self, rows: np.ndarray) -> np.ndarray:
        """Return the key of `rows` as uint64."""
        return _subtract_minimum(self.values.take(rows), self.minimum) & (2**self.bit_count - 1)


def _subtract_minimum(values: np.ndarray, minimum: int) -> np.ndarray:
    """Return `values - minimum` as uint64, which holds the difference of any two integers."""
    return np.subtract(values, np.uint64(minimum % 2**64), dtype=np.uint64, casting="unsafe")


def argsort_packed_keys(keys: Sequence[np.ndarray], segments: Segments | None = None) -> np.ndarray:
    """Return the stable sort order `[rows]` of non-empty `keys [rows]`, within any `segments`.

    If the keys do not fit in one word, the rows are sorted by the leading bits that do. Rows that
    tie on those bits, which is rare, are then sorted recursively by the remaining bits.
    """
    width = keys[0].shape[0] if segments is None else int(as_native(segments.counts).max())
    position_bits = width.bit_length()
    fields = [_encode_as_field(key) for key in keys]
    leading_fields, remaining_fields = _split_fields(fields, 63 - position_bits)
    words = _pack_fields(leading_fields, position_bits)
    if not remaining_fields:
        return _argsort_words(words, width, segments)
    order = _argsort_words(words.copy(), width, segments)

    # A group is a run of sorted rows with the same segment and the same leading bits.
    is_group_start = as_native(mark_segment_starts(words.take(order)))
    if segments is not None:
        is_group_start = is_group_start | mark_segment_starts(segments.ids)
    is_only_member = is_group_start & np.append(is_group_start[1:], True)
    tied_positions = np.flatnonzero(~is_only_member)
    tied_rows, is_group_start = order.take(tied_positions), is_group_start.take(tied_positions)
    tied_keys = [field.take_bits(tied_rows) for field in remaining_fields]
    if any((mark_segment_starts(key) & ~is_group_start).any() for key in tied_keys):
        group_ids = is_group_start.cumsum()
        order[tied_positions] = tied_rows.take(argsort_packed_keys([group_ids, *tied_keys]))
    return order


def _encode_as_field(key: np.ndarray) -> _BitField:
    """Return a field that sorts as `key` does."""
    if key.dtype == np.float64 and ((key_float32 := key.astype(np.float32)) == key).all():
        key = key_float32
    if key.dtype.kind == "f":
        # As integers, the bit patterns of negative floats are in reverse order. Invert all their
        # bits except the sign. Adding 0.0 converts -0.0 to 0.0, and makes a copy to modify.
        sign_bit = 8 * key.itemsize - 1
        key = (key + 0.0).view(f"i{key.itemsize}")
        inverted_bits = key >> sign_bit
        inverted_bits &= 2**sign_bit - 1
        key ^= inverted_bits
    minimum, maximum = int(key.min()), int(key.max())
    return _BitField(key, minimum, (maximum - minimum).bit_length())


def _split_fields(
    fields: list[_BitField], max_bits: int
) -> tuple[list[_BitField], list[_BitField]]:
    """Split `fields` into those with the leading `max_bits` bits and those with the others."""
    free_bits = max_bits
    for index, field in enumerate(fields):
        if field.bit_count > free_bits:
            excess_bits = field.bit_count - free_bits
            high_bits = _subtract_minimum(field.values, field.minimum)
            high_bits >>= excess_bits
            leading_fields = [*fields[:index], _BitField(high_bits, 0, free_bits)]
            return leading_fields, [field._replace(bit_count=excess_bits), *fields[index + 1 :]]
        free_bits -= field.bit_count
    return fields, []


def _pack_fields(fields: list[_BitField], position_bits: int) -> np.ndarray:
    """Concatenate the bits of `fields` into new words `[rows]`, above `position_bits` zero bits.

    The words are uint32 if possible, which sorts much faster than uint64.
    """
    total_bits = sum(field.bit_count for field in fields) + position_bits
    words: np.ndarray = fields[0].values.astype(np.uint32 if total_bits <= 32 else np.uint64)
    # The minima are packed too, and subtracted in one pass. Unsigned arithmetic is modular, so
    # intermediate overflow does not affect the result.
    packed_minima = fields[0].minimum
    for values, minimum, bit_count in fields[1:]:
        words <<= bit_count
        np.add(words, values, out=words, dtype=words.dtype, casting="unsafe")
        packed_minima = (packed_minima << bit_count) + minimum
    words -= packed_minima % 2 ** (8 * words.itemsize)
    words <<= position_bits
    return words


def _argsort_words(words: np.ndarray, width: int, segments: Segments | None) -> np.ndarray:
    """Return the stable sort order of `words [rows]` within each segment. May overwrite `words`.

    Args:
        words: Unsigned integers whose lowest `width.bit_length()` bits are zero.
        width: The size of the largest segment. The segments become the rows of a matrix this wide.
        segments: None means that all rows are one segment.
    """
    positions = np.arange(width, dtype=words.dtype)
    counts = np.array([width]) if segments is None else as_native(segments.counts)
    needs_padding = width * counts.size != words.size
    if needs_padding:
        is_valid = positions < counts[:, None].astype(words.dtype)
        grid = np.full(is_valid.shape, np.iinfo(words.dtype).max, words.dtype)  # padding sorts last
        grid[is_valid] = words
    else:
        grid = words.reshape(-1, width)
    grid |= positions
    grid.sort(axis=1)
    grid &= 2 ** width.bit_length() - 1
    order = grid.view(np.int64) if grid.itemsize == 8 else grid.astype(np.int64)
    if segments is not None:
        segment_offsets = np.cumsum(counts) - counts
        order += segment_offsets[:, None]
    return order[is_valid] if needs_padding else order.reshape(-1)
