"""The input field for masks: booleans, probabilities or run-length encodings, packed into bits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arraymetrics._array.backend import arange, full, get_dtype_kind, get_namespace, is_array
from arraymetrics._array.bitmask import Bitmasks, compute_mask_boxes, pack_bits
from arraymetrics._array.bitmask.rasters import build_rasters
from arraymetrics._array.rows import take_rows
from arraymetrics._array.scans import cumsum
from arraymetrics._array.sequences import is_readable
from arraymetrics._array.transfer import to_host, to_same_device
from arraymetrics._array.typing import Array, DType
from arraymetrics._core.arguments import FLAGS
from arraymetrics._instances import limits
from arraymetrics._instances.inputs.fields import Field, FieldChunks, LazyArray, Shape

_PROBABILITY_TOLERANCE = 1e-3  # resizing overshoots [0, 1] slightly


@dataclass(frozen=True)
class MaskField(Field):
    """Masks `[rows, height, width]`, whose column is `Bitmasks`.

    Attributes:
        keeps_boxes: Whether the column has `boxes`.
        keeps_rasters: Whether the column has `rasters`.
    """

    shape: tuple[int | str, ...] = ("H", "W")
    kinds: tuple[str, ...] = FLAGS
    dtype: str | None = "bool"
    keeps_boxes: bool = False
    keeps_rasters: bool = False
    is_large = True

    def adapt_values(self, values: list[Any], types: set[type], row_axes: int) -> list[Any]:
        """Drop a channel axis of size 1, and wrap lists of RLE dicts."""
        return [_adapt_masks(masks, row_axes) for masks in values]

    def describe_shape_error(self, shape: Shape, rows: Shape) -> str | None:
        """Also reject masks with more pixels than can be counted exactly."""
        if error := super().describe_shape_error(shape, rows):
            return error
        if self.keeps_rasters and (max_length := max(shape[len(rows) :])) > limits.RASTER_LENGTH:
            return f"has a side of {max_length:,} pixels; the limit is {limits.RASTER_LENGTH:,}."
        pixel_count = math.prod(shape[len(rows) :])
        if pixel_count <= limits.MASK_PIXELS:
            return None
        max_pixels = limits.MASK_PIXELS
        return f"has {pixel_count:,} pixels per mask; the limit for exactness is {max_pixels:,}."

    def build_column(self, chunks: FieldChunks) -> Bitmasks:
        """Pack the masks of a block, skipping a padded batch's trailing padding where possible."""
        masks, labels = chunks.arrays, chunks.padded_labels
        xp, width = get_namespace(chunks.like), masks[0].shape[0]
        if labels is None or not width or not is_readable(chunks.consumer):
            return _pack_masks(self, masks, chunks)
        # Each image is packed up to its last valid row, and the later rows repeat that one.
        slots = arange(width, labels)[None, :]
        last_slots = xp.max(xp.where(xp.reshape(labels, (-1, width)) >= 0, slots, 0), axis=1)
        used_masks = [
            image_masks[: int(last_slot) + 1, ...]
            for image_masks, last_slot in zip(masks, to_host(last_slots), strict=True)
        ]
        image_offsets = cumsum(last_slots + 1, initial=True)[:-1, None]
        source_rows = image_offsets + xp.minimum(slots, last_slots[:, None])
        bitmasks = _pack_masks(self, used_masks, chunks)
        return take_rows(bitmasks, xp.reshape(source_rows, (-1,)))

    def read_rows(self, values: np.ndarray | LazyArray) -> np.ndarray:
        """Decode run-length encodings. Arrays keep their dtype, which avoids a copy."""
        return values.decode() if isinstance(values, LazyArray) else values

    def resolve_padded_dtype(self, arrays: Sequence[Any]) -> DType:
        """Keep probabilities as floats, so that `update` can check their range."""
        has_floats = any(is_array(array) and _is_float(array) for array in arrays)
        return "float32" if has_floats else super().resolve_padded_dtype(arrays)


class LazyRles(LazyArray):
    """One image's masks in COCO's run-length encoding, which are decoded only on request."""

    shape: Shape

    def __init__(self, rles: Sequence[Mapping[str, Any]]) -> None:
        self.rles = rles
        self.shape = (len(rles), *map(int, rles[0]["size"] if rles else (1, 1)))

    def decode(self) -> np.ndarray:
        """Validate the encodings, and decode them to uint8 `[masks, height, width]`."""
        from arraymetrics._instances.geometry import rle  # it needs an extra

        if not self.rles:
            return np.zeros(self.shape, np.uint8)
        rles = rle.parse_rle_dicts(self.rles)
        rle.count_pixels_or_raise(rles)
        return rle.to_dense_masks(rles, self.shape[1:])


def to_binary_masks(masks: Array) -> Array:
    """Threshold probabilities above 0.5. Return masks of any other dtype unchanged."""
    return masks > 0.5 if _is_float(masks) else masks


def needs_dense_copy(masks: Any) -> bool:
    """Test whether packing one input array first has to copy it at a byte for each pixel."""
    return 0 not in masks.shape and (isinstance(masks, LazyRles) or _is_float(masks))


def _is_float(masks: Array) -> bool:
    return get_dtype_kind(masks) == "real floating"


def _pack_masks(field: MaskField, masks: list[Any], chunks: FieldChunks) -> Bitmasks:
    """Pack arrays `[rows, height, width]`. A mask with a value outside [0, 1] gets the count -1."""
    xp = get_namespace(chunks.like)
    arrays = [
        to_same_device(chunk.decode() if isinstance(chunk, LazyRles) else chunk, chunks.like)
        for chunk in masks
    ]
    binary_arrays = [*map(to_binary_masks, arrays)]
    bitmasks = pack_bits(binary_arrays, chunks.consumer)
    if field.keeps_rasters:
        rasters = build_rasters(binary_arrays, by_reference=bitmasks.tiles is not None)
        bitmasks = bitmasks._replace(rasters=rasters)
    if field.keeps_boxes:
        boxes = [compute_mask_boxes(None, array) for array in binary_arrays]
        bitmasks = bitmasks._replace(boxes=xp.concat(boxes))
    if not any(map(_is_float, arrays)):
        return bitmasks
    is_in_range = xp.concat([is_in_unit_range(array) for array in arrays])
    return bitmasks._replace(counts=xp.where(is_in_range, bitmasks.counts, -1))


def is_in_unit_range(masks: Array) -> Array:
    """Test whether each mask has only probabilities, as `[rows]`. Only floats can fail."""
    xp = get_namespace(masks)
    if not _is_float(masks) or 0 in masks.shape:
        return full(masks.shape[0], True, masks, xp.bool)
    low, high = xp.min(masks, axis=(1, 2)), xp.max(masks, axis=(1, 2))  # NaN propagates
    return (low >= -_PROBABILITY_TOLERANCE) & (high <= 1 + _PROBABILITY_TOLERANCE)


def _adapt_masks(masks: Any, row_axes: int) -> Any:
    if is_array(masks):  # Mask R-CNN gives each mask a channel axis
        has_channel = masks.ndim == row_axes + 3 and masks.shape[row_axes] == 1
        return masks[..., 0, :, :] if has_channel else masks
    if row_axes == 1 and isinstance(masks, list | tuple) and all(map(_is_rle, masks)):
        return LazyRles(masks)
    return masks


def _is_rle(value: Any) -> bool:
    # The test of the abstract class alone would take several times as long for a dict.
    return isinstance(value, (dict, Mapping)) and "size" in value and "counts" in value
