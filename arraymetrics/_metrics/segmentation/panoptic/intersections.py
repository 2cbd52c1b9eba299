"""Count the pixels that each target segment shares with each predicted segment."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    asarray_like,
    cast,
    clamp,
    full,
    get_index_dtype,
    get_namespace,
)
from arraymetrics._array.pixel_cache import build_pixel_fold
from arraymetrics._array.pixels import Pixels, add_pixel_counts
from arraymetrics._array.row_sets import build_row_search, insert_into_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._array.sequences import get_upper_bound
from arraymetrics._array.typing import Array
from arraymetrics._metrics.segmentation.panoptic.classes import (
    INVALID_INSTANCE_ID,
    NEGATIVE_ID,
    PADDING_ID,
    UNKNOWN_CLASS_ID,
    decode_class_indices,
    encode_segment_ids,
)
from arraymetrics._metrics.segmentation.panoptic.segments import Segments
from arraymetrics._metrics.segmentation.panoptic.settings import PanopticSettings

# Each axis of an intersection table has an entry for each segment, then one for each of these ids,
# and last one for all other ids.
_RESERVED_IDS = (0, NEGATIVE_ID, UNKNOWN_CLASS_ID, INVALID_INSTANCE_ID)
ZERO, NEGATIVE, UNKNOWN_CLASS, INVALID_INSTANCE, UNLISTED = range(-len(_RESERVED_IDS) - 1, 0)
# The temporary arrays that a step holds at a time for a pixel, in the index dtype.
_ARRAYS_PER_PIXEL = 10


class Intersections(NamedTuple):
    """The segments of a batch, and int32 `counts [B, targets + 5, predictions + 5]` of pixels."""

    preds: Segments
    targets: Segments
    counts: Array


def compute_pixel_ids(
    settings: PanopticSettings, values: Sequence[Array], *, is_listed: bool
) -> Array:
    """Return the segment id of each pixel, or one of the reserved negative ids.

    Args:
        settings: The classes and `label_divisor`.
        values: The classes and the instances, or one array of ids or of packed pairs.
        is_listed: Whether the image has `segments_info`, so that `values` are ids.
    """
    first, *others = (cast(array, get_index_dtype(array)) for array in values)
    if is_listed:
        return clamp(first, low=NEGATIVE_ID)
    if others:
        return encode_segment_ids(settings, first, others[0])
    divisor = settings.label_divisor or 1
    return encode_segment_ids(settings, first // divisor, first % divisor)


def split_channels(maps: Array) -> list[Array]:
    """Return `[maps]` for `[images, H, W]`, and the classes and instances for pairs."""
    return [maps] if maps.ndim == 3 else [maps[..., 0], maps[..., 1]]


def count_intersections(
    settings: PanopticSettings,
    maps: tuple[list[Array], list[Array]],
    segments: tuple[Segments | None, Segments | None],
) -> Intersections:
    """Count the intersections of a batch, without a host synchronization.

    Args:
        settings: The metric's settings.
        maps: `Labels.maps` of the predictions and of the targets.
        segments: The segments of each. For None, a first pass over the pixels lists them.
    """
    like = maps[0][0]
    xp, dtype = get_namespace(like), get_index_dtype(like)
    groups = [[*split_channels(x), *split_channels(y)] for x, y in zip(*maps, strict=True)]
    image_count, fold = sum(group.shape[0] for group in maps[0]), build_pixel_fold(groups)
    channels = slice(like.ndim - 2), slice(like.ndim - 2, None)
    bytes_per_pixel = _ARRAYS_PER_PIXEL * xp.iinfo(dtype).bits // 8

    def compute_ids(role: int, pixels: Pixels) -> Array:
        values = pixels.values[channels[role]]
        return compute_pixel_ids(settings, values, is_listed=segments[role] is not None)

    def list_segments(role: int) -> Segments:
        def insert_ids(ids: Array, pixels: Pixels) -> Array:
            return insert_into_rows(ids, pixels.images, clamp(compute_ids(role, pixels), low=0))

        max_pixels = max(math.prod(group.shape[1:3]) for group in maps[0])
        width = max(min(settings.max_segments, max_pixels), 1)
        ids = fold(insert_ids, full((image_count, width), 0, like, dtype), bytes_per_pixel)
        ids = ids[:, : max(get_upper_bound(sum_int(ids > 0, 1), width), 1)]
        return Segments(xp.where(ids > 0, ids, PADDING_ID), decode_class_indices(settings, ids))

    preds, targets = (segments[role] or list_segments(role) for role in range(2))
    reserved_ids = asarray_like(np.tile(_RESERVED_IDS, (image_count, 1)), like)
    find_pred, find_target = (
        build_row_search(xp.concat([cast(ids, dtype), reserved_ids], axis=1))
        for ids in (preds.ids, targets.ids)
    )
    shape = image_count, targets.ids.shape[1] - ZERO, preds.ids.shape[1] - ZERO

    def add_pixels(counts: Array, pixels: Pixels) -> Array:
        bins = pixels.images * shape[1] + find_target(pixels.images, compute_ids(1, pixels))
        bins = bins * shape[2] + find_pred(pixels.images, compute_ids(0, pixels))
        return add_pixel_counts(counts, bins, pixels.counts)

    counts = fold(add_pixels, full(math.prod(shape), 0, like, xp.int32), bytes_per_pixel)
    return Intersections(preds, targets, xp.reshape(counts, shape))
