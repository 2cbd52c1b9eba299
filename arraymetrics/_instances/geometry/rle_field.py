"""The input field for masks that are evaluated as run-length encodings (RLE), without decoding."""

from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import arange
from arraymetrics._array.pytree import Static
from arraymetrics._array.transfer import to_host, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._instances.geometry.mask_field import (
    LazyRles,
    MaskField,
    is_in_unit_range,
    to_binary_masks,
)
from arraymetrics._instances.inputs.fields import FieldChunks


class RunLengthMasks(NamedTuple):
    """A column of masks whose encodings stay on the host, whatever the device of its table.

    Attributes:
        counts: `[rows]`, the number of set pixels, as in `Bitmasks`.
        rle_index: `[rows]`, the position of each row's mask in `rles`.
        rles: A column of valid RLEs. Selecting rows leaves it intact.
    """

    counts: Array
    rle_index: Array
    rles: Static

    @classmethod
    def from_rles(cls, rles: np.ndarray, counts: Array) -> "RunLengthMasks":
        """Build the column of `rles [rows]`, on the device of their pixel `counts [rows]`."""
        return cls(counts, arange(len(rles), counts), Static(rles))


class RunLengthField(MaskField):
    """Masks whose column is `RunLengthMasks`. Any dense masks among them are encoded."""

    def build_column(self, chunks: FieldChunks) -> RunLengthMasks:  # type: ignore[override]
        """Validate the masks of a block. A mask with a value outside [0, 1] gets the count -1."""
        from arraymetrics._instances.geometry import rle  # it needs an extra

        # Validating the whole block at once takes fewer array calls than each image on its own.
        rles = np.concat([*map(to_rle_column, chunks.arrays)])
        is_in_range = np.concat([_check_range(masks) for masks in chunks.arrays])
        counts = np.where(is_in_range, rle.count_pixels_or_raise(rles), -1)
        return RunLengthMasks.from_rles(rles, to_same_device(counts, chunks.like))


def to_rle_column(masks: Any) -> np.ndarray:
    """Convert one image's `LazyRles` or dense masks to a column of RLEs yet to be validated."""
    from arraymetrics._instances.geometry.rle import encode_masks, parse_rle_dicts

    if not masks.shape[0]:
        return encode_masks(np.empty((0, 1, 1)))
    if isinstance(masks, LazyRles):
        return parse_rle_dicts(masks.rles)
    return encode_masks(to_host(to_binary_masks(masks)))


def _check_range(masks: Any) -> np.ndarray:
    if isinstance(masks, LazyRles) or not masks.shape[0]:
        return np.ones(masks.shape[0], bool)
    return to_host(is_in_unit_range(masks))
