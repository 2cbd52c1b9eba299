"""The targets' key "mask_sizes": the height and width of an image whose masks are padded."""

from typing import Any

import numpy as np

from arraymetrics._array.backend import full, get_namespace
from arraymetrics._array.bitmask import Bitmasks
from arraymetrics._array.indexing import mask_rows, scatter, take
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.segments import expand_segment_ids
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import INTEGERS
from arraymetrics._instances.inputs.blocks import Block
from arraymetrics._instances.inputs.fields import Field
from arraymetrics._instances.inputs.formats import InputFormat, PaddedInput

MASK_SIZES = "mask_sizes"
HAS_BAD_SIZE = "has_bad_size"  # a boolean column, which comes with `MASK_SIZES`
MASK_SIZES_FIELD = Field(
    (2,), INTEGERS, "int", optional=True, misspellings=("masksize", "masksizes")
)


def list_mask_sizes(masks_key: str, inputs: InputFormat) -> Any:
    """Return the shape of each mask, in the form of an entry of `inputs.columns`."""
    shapes = zip(inputs.list_row_shapes(masks_key), inputs.counts, strict=True)
    sizes = [np.tile(shape or (0, 0), (count, 1)) for shape, count in shapes]
    if isinstance(inputs, PaddedInput):
        return np.array(sizes, int).reshape(len(sizes), inputs.width, 2)
    return sizes


@jit_or_view_as_numpy
def share_mask_sizes(masks_key: str, block: Block) -> Block:
    """Give both tables the columns `MASK_SIZES` and `HAS_BAD_SIZE`. The masks have `boxes`.

    The predictions of an image without targets get the size 0, which no pair reads.
    """
    preds, targets, images = block
    sizes = targets[MASK_SIZES]
    xp = get_namespace(sizes)
    pred_images = expand_segment_ids(images["preds"], preds["labels"].shape[0])
    target_images = expand_segment_ids(images["targets"], sizes.shape[0])
    is_valid = xp.all((sizes > 0) & (sizes <= targets[masks_key].rasters.sizes), axis=1)
    valid_sizes = mask_rows(is_valid & (targets["labels"] >= 0), sizes)
    zeros = full((images["targets"].shape[0], 2), 0, sizes)
    image_sizes = scatter(zeros, target_images, valid_sizes, "max")
    is_valid = is_valid & xp.all(sizes == take(image_sizes, target_images), axis=1)
    pred_sizes = take(image_sizes, pred_images)
    is_pred_bad = (pred_sizes[:, 0] > 0) & _has_pixels_beyond(preds[masks_key], pred_sizes)
    is_target_bad = ~is_valid | _has_pixels_beyond(targets[masks_key], sizes)
    return block._replace(
        preds=preds | {MASK_SIZES: pred_sizes, HAS_BAD_SIZE: is_pred_bad},
        targets=targets | {MASK_SIZES: valid_sizes, HAS_BAD_SIZE: is_target_bad},
    )


def _has_pixels_beyond(masks: Bitmasks, sizes: Array) -> Array:
    """Test whether each mask has a set pixel below or to the right of `sizes [rows, 2]`."""
    boxes = masks.boxes
    assert boxes is not None
    return (boxes[:, 3] > sizes[:, 0]) | (boxes[:, 2] > sizes[:, 1])
