"""Lanes: the independent matchings of one set of rules, each held as one bit.

As in SIMD code, a *lane* is one of several computations that the same operations carry out
together. Here it is the matching for one area range and one threshold, so COCO has 4 x 10. Lane
`area_index * threshold_count + threshold_index` is one bit of a *lane mask*: a row of as many
integer words as the lanes need. Saved states depend on this order.
"""

import functools
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    asarray_like,
    cast,
    find_min_int_dtype,
    get_namespace,
    resolve_dtype,
)
from arraymetrics._array.typing import Array
from arraymetrics._instances.matching.rules import MatchRules

# By the size of a word in bits. Sign bits stay clear, and a 32-bit word splits into two of 16.
_LANES_PER_WORD = {16: 15, 32: 30, 64: 63}


class LaneMasks(NamedTuple):
    """Lookup tables of lane masks, on the host. The last axis of each is the words."""

    single: np.ndarray  # [areas, thresholds, words]: one lane each
    by_area_bits: np.ndarray  # [2 ** areas, words]: all lanes of a set of area ranges
    by_met_count: np.ndarray  # [thresholds + 1, words]: row n has the n lowest thresholds' lanes


def get_lane_masks(rules: MatchRules, like: Array) -> LaneMasks:
    """Return the lookup tables for words of the integer dtype of `like`."""
    lanes_per_word = _LANES_PER_WORD[get_namespace(like).iinfo(like.dtype).bits]
    return _build_lane_masks(rules.thresholds.values, len(rules.area_ranges), lanes_per_word)


@functools.lru_cache(maxsize=32)
def _build_lane_masks(
    thresholds: tuple[float, ...], area_count: int, lanes_per_word: int
) -> LaneMasks:
    lanes = np.arange(area_count * len(thresholds)).reshape(area_count, -1, 1)
    word, bit = np.divmod(lanes, lanes_per_word)
    single = (word == np.arange(word.max() + 1)).astype(np.int64) << bit
    # Different lanes have different bits, so a sum of masks is their union.
    has_area = (np.arange(2**area_count)[:, None] >> np.arange(area_count)) & 1
    by_area_bits = has_area @ single.sum(axis=1)
    by_ascending_threshold = single.sum(axis=0)[np.argsort(thresholds)]
    by_met_count = np.cumulative_sum(by_ascending_threshold, axis=0, include_initial=True)
    return LaneMasks(single, by_area_bits, by_met_count)


def compact_lane_masks(rules: MatchRules, lane_masks: Array) -> Array:
    """Convert `lane_masks [rows, words]` to the form in which a state stores them.

    64-bit words stay as they are. 32-bit words are split into 16-bit halves, without a last half
    that holds no lane, which for COCO saves a quarter of the memory.
    """
    xp = get_namespace(lane_masks)
    if lane_masks.dtype != xp.int32:
        return lane_masks
    halves = cast(xp.stack([lane_masks & 0x7FFF, lane_masks >> 15], axis=2), xp.int16)
    halves = xp.reshape(halves, (lane_masks.shape[0], 2 * lane_masks.shape[1]))
    return halves[:, : count_words(rules, 16)]


def count_words(rules: MatchRules, word_bits: int) -> int:
    """Count the words of `word_bits` bits that one lane mask needs."""
    lane_count = len(rules.area_ranges) * len(rules.thresholds.values)
    return -(-lane_count // _LANES_PER_WORD[word_bits])


def get_area_bits_dtype(rules: MatchRules) -> str:
    """Return the name of the smallest integer dtype with a bit for each area range."""
    return find_min_int_dtype(2 ** len(rules.area_ranges) - 1)


def compute_area_bits(rules: MatchRules, area: Array) -> Array:
    """Map each `area [rows]` to an integer whose bit i is set if area range i contains it."""
    dtype = resolve_dtype(get_area_bits_dtype(rules), area)
    bounds = asarray_like(rules.area_ranges, area)
    is_inside = (area[None, :] >= bounds[:, :1]) & (area[None, :] <= bounds[:, 1:])
    bits = asarray_like(1 << np.arange(bounds.shape[0])[:, None], area, dtype)
    return get_namespace(area).sum(cast(is_inside, dtype) * bits, axis=0, dtype=dtype)
