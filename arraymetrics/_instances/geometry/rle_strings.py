"""Decode and validate the compressed strings of COCO's run-length encoding (RLE), many at a time.

A mask's pixels, in column-major order, are runs that are unset and set in turn. Its string has a
number for each run: the length of the first three, and from then on the difference from the run two
before. The numbers resemble signed LEB128. A character is 48, plus five bits of a number (lowest
first), plus 32 if more follow. The last character holds the sign.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# pycocotools misreads a number of more than six characters, which have five bits each.
_MAX_NUMBER_LENGTH = 6
MAX_RLE_PIXELS = 2 ** (5 * _MAX_NUMBER_LENGTH - 1) - 1
BATCH_BYTES = 2**18  # the arrays for strings of this total length fit in the CPU cache

# Two 32-bit numbers are viewed as one 64-bit word, which halves the cost of a cumulative sum.
_NUMBER, _WORD = np.dtype("<i4"), np.dtype("<i8")
_BOTH_HALVES = 1 + 2**32


class Runs(NamedTuple):
    """The runs of several masks, end to end.

    Attributes:
        lengths: `[rows, 2]`, an unset run and the set run after it. Each mask has a last row whose
            set run is empty.
        offsets: `[masks + 1]`, the row at which each mask starts.
        is_well_formed: `[masks]`, whether the characters are valid. The runs may still be negative.
    """

    lengths: np.ndarray
    offsets: np.ndarray
    is_well_formed: np.ndarray

    def compute_edges(self) -> np.ndarray:
        """Compute the start and stop of each set run, as `[rows, 2]`, with the masks end to end."""
        return np.cumsum(self.lengths, dtype=np.int64).reshape(-1, 2)


def validate_and_count_pixels(strings: Sequence[bytes], areas: np.ndarray) -> np.ndarray:
    """Count the set pixels of each string, as int64 `[masks]`, or -1 if the string is invalid.

    A valid string is well formed, and its runs are not negative and add up to its entry of `areas`,
    the mask's height times width. pycocotools checks none of this, and may hang or crash.
    """
    pixel_counts = np.empty(len(strings), np.int64)
    for batch in iter_batches(count_bytes(strings)):
        lengths, offsets, is_valid = decode_runs(strings[batch])
        words, starts = lengths.view(_WORD)[:, 0], offsets[:-1]
        set_counts = np.add.reduceat(words >> 32, starts)
        unset_counts = np.add.reduceat(words, starts) - (set_counts << 32)
        is_valid &= set_counts + unset_counts == areas[batch]
        is_valid &= np.minimum.reduceat(lengths.ravel(), 2 * starts) >= 0
        pixel_counts[batch] = np.where(is_valid, set_counts, -1)
    return pixel_counts


def count_bytes(strings: Sequence[bytes]) -> np.ndarray:
    """Return the length of each string, as `[strings]`."""
    return np.fromiter(map(len, strings), np.int64, len(strings))


def iter_batches(byte_counts: np.ndarray) -> Iterator[slice]:
    """Split consecutive items with `byte_counts [items]` into batches of about `BATCH_BYTES`."""
    batch_index = (np.cumsum(byte_counts) - byte_counts) // BATCH_BYTES
    starts = np.flatnonzero(np.diff(batch_index, prepend=-1)).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(byte_counts)]))


def decode_runs(strings: Sequence[bytes]) -> Runs:
    """Decode one or more strings. An invalid one does not affect the others."""
    numbers, offsets, is_well_formed, is_odd = _decode_numbers(strings)
    offsets >>= 1
    first_rows, last_rows = offsets[:-1], offsets[1:] - 1
    second_rows = first_rows[first_rows < last_rows] + 1
    numbers[2 * second_rows] -= numbers[2 * second_rows - 2]  # a difference, like the later ones
    # A negative low half must borrow from the high half, so the sign is restored on whole words.
    numbers += 2**30
    words = numbers.view(_WORD)
    words -= 2**30 * _BOTH_HALVES
    words[first_rows[1:]] -= np.add.reduceat(words, first_rows)[:-1]  # restarts the sum
    np.cumsum(words, out=words)
    words[last_rows] &= is_odd * (2**32 - 1)  # clears the padding
    return Runs(numbers.reshape(-1, 2), offsets, is_well_formed)


def _decode_numbers(strings: Sequence[bytes]) -> tuple[np.ndarray, ...]:
    """Parse the numbers of all `strings`, and pad each string's to an even count.

    Returns:
        All numbers, each string's offset in them `[strings + 1]`, which strings are well formed
        `[strings]`, and which have an odd count `[strings]`. Those get one zero, the others two.
    """
    # The leading zeros let every number look back by its maximum length.
    margin = _MAX_NUMBER_LENGTH
    text = b"00".join([b"0" * (margin - 2), *strings, b""])
    digits = np.frombuffer(text, np.uint8) - np.uint8(48)
    string_offsets = np.cumsum(np.append(margin, count_bytes(strings) + 2))
    is_last = digits < 32
    is_well_formed = is_last[string_offsets[1:] - 3]  # or else the last number is unterminated
    if digits.max() >= 64:
        is_well_formed &= np.maximum.reduceat(digits, string_offsets[:-1]) < 64
    is_odd = np.add.reduceat(is_last.view(np.uint8), string_offsets[:-1], dtype=np.uint8) & 1 == 1
    long_ends = np.flatnonzero(is_last[2:] > (is_last[1:-1] | is_last[:-2])) + 2

    # Nearly all numbers have one or two digits, so those are computed at every position.
    wide_digits = digits.astype(np.int16)
    values = wide_digits[margin:] << 11
    values >>= 6  # extends the sign, and leaves five bits for the digit before
    values |= wide_digits[margin - 1 : -1] & 31
    values >>= (is_last[margin - 1 : -1].view(np.int8) * np.int8(5)).astype(np.int16)
    is_last[string_offsets[1:] - 1] = ~is_odd
    last_positions = np.flatnonzero(is_last[margin:])
    numbers = values.take(last_positions, mode="wrap").astype(_NUMBER)

    indices = last_positions.searchsorted(long_ends - margin)
    for length in range(2, _MAX_NUMBER_LENGTH):
        numbers[indices] = numbers[indices] * 32 + (digits[long_ends - length] & 31)
        is_longer = digits[long_ends - (length + 1)] >= 32
        long_ends, indices = long_ends[is_longer], indices[is_longer]
    is_well_formed[string_offsets.searchsorted(long_ends, side="right") - 1] = False
    return numbers, last_positions.searchsorted(string_offsets - margin), is_well_formed, is_odd
