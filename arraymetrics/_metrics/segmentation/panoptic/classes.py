"""Map class ids to class indices, and pairs of a class and an instance to segment ids."""

import functools

import numpy as np

from arraymetrics._array.backend import (
    asarray_like,
    clamp,
    get_index_dtype,
    get_namespace,
)
from arraymetrics._array.indexing import take
from arraymetrics._array.typing import Array
from arraymetrics._metrics.segmentation.panoptic.settings import PanopticSettings

# In place of a class index: the id is in neither `things` nor `stuffs`; it is in both, and there is
# no `isthing`; it is only in the one that `isthing` does not name.
UNKNOWN, AMBIGUOUS, CONTRADICTED = -1, -2, -3
# In place of a segment id: any negative id in a map; a pair whose class is unknown; a pair whose
# instance is out of range; and an id that no pixel has.
NEGATIVE_ID, UNKNOWN_CLASS_ID, INVALID_INSTANCE_ID, PADDING_ID = -1, -2, -3, -4


def find_class_indices(
    settings: PanopticSettings, class_ids: Array, is_thing: Array | None = None
) -> Array:
    """Return the index of each of `class_ids`, or the negative constant that says why it has none.

    Args:
        settings: The things and the stuffs.
        class_ids: Any shape, in the index dtype.
        is_thing: The same shape: 1 for a thing, 0 for a stuff, and -1 where it is not specified.
    """
    table = _build_class_table(settings.things, settings.stuffs)
    columns = clamp(class_ids, -1, table.shape[1] - 2) + 1
    if is_thing is None:
        return take(asarray_like(table[0], class_ids), columns)
    rows = clamp(is_thing, -1, 1) + 1
    return take(asarray_like(table.reshape(-1), class_ids), rows * table.shape[1] + columns)


@functools.lru_cache(8)
def _build_class_table(things: tuple[int, ...], stuffs: tuple[int, ...]) -> np.ndarray:
    """Return the class index by `is_thing + 1` and class id + 1. The outer columns are unknown."""
    table = np.full((3, max(things + stuffs) + 3), UNKNOWN)
    unspecified, as_stuff, as_thing = table[:, 1:]
    thing_ids, stuff_ids = np.array(things, int), np.array(stuffs, int)
    as_stuff[thing_ids] = as_thing[stuff_ids] = CONTRADICTED
    unspecified[thing_ids] = as_thing[thing_ids] = np.arange(len(things))
    unspecified[stuff_ids] = as_stuff[stuff_ids] = np.arange(len(stuffs)) + len(things)
    unspecified[np.intersect1d(thing_ids, stuff_ids)] = AMBIGUOUS
    return table


def encode_segment_ids(settings: PanopticSettings, class_ids: Array, instances: Array) -> Array:
    """Encode each pair of a class id and an instance, in the index dtype, as one positive integer.

    The stuffs come first, and their instance is dropped. The things follow, ordered by instance
    from -1 on. Other pairs give `NEGATIVE_ID`, `UNKNOWN_CLASS_ID` or `INVALID_INSTANCE_ID`.
    """
    xp, thing_count = get_namespace(instances), len(settings.things)
    indices = _build_class_table(settings.things, settings.stuffs)[0]
    # By class id + 1: the id of a stuff, or of a thing's instance 0, which exceeds the class count.
    class_count = len(settings.classes)
    table = np.where(indices < thing_count, indices + class_count + 1, indices - thing_count + 1)
    table = np.where(indices < 0, UNKNOWN_CLASS_ID, table)
    table[0] = NEGATIVE_ID
    base_ids = take(asarray_like(table, class_ids), clamp(class_ids, -1, len(table) - 2) + 1)
    id_count = xp.iinfo(get_index_dtype(instances)).max - class_count
    bounded = clamp(instances, -1, id_count // max(thing_count, 1) - 1)
    thing_ids = xp.where(
        bounded == instances, bounded * thing_count + base_ids, INVALID_INSTANCE_ID
    )
    return xp.where(base_ids > class_count, thing_ids, base_ids)


def decode_class_indices(settings: PanopticSettings, segment_ids: Array) -> Array:
    """Return the class index in each result of `encode_segment_ids`, or -1 for the id 0."""
    xp, thing_count = get_namespace(segment_ids), len(settings.things)
    offsets = segment_ids - (len(settings.stuffs) + 1)
    indices = xp.where(offsets < 0, segment_ids + (thing_count - 1), offsets % max(thing_count, 1))
    return xp.where(segment_ids > 0, indices, -1)
