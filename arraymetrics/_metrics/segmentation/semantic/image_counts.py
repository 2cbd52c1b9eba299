"""The tables that `diagnostics=True` adds: the nonzero cells of each image's confusion matrix."""

from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import cast, get_namespace
from arraymetrics._array.indexing import take
from arraymetrics._array.scans import sum_int
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column, State, Table
from arraymetrics._metrics.segmentation.image_tables import IMAGES

# Saved states contain these names. The cells of an image follow those of the image before it.
CELLS = "cells"
IMAGE_TABLES = {
    IMAGES: {"cell_count": Column()},
    CELLS: {"target": Column("int16"), "pred": Column("int16"), "pixel_count": Column()},
}


class ImageCounts(NamedTuple):
    """The nonzero cells of all images, as int64 columns `[cells]` that are sorted by image.

    Attributes:
        image_count: The number of images, including those whose pixels are all ignored.
        images: The position of the cell's image.
        targets: The target class.
        preds: The predicted class, or `num_classes` for a value outside the classes.
        pixel_counts: The number of pixels.
    """

    image_count: int
    images: np.ndarray
    targets: np.ndarray
    preds: np.ndarray
    pixel_counts: np.ndarray


def build_image_tables(pixel_counts: Array) -> dict[str, Table]:
    """Return the rows of one image's `pixel_counts [C, C + 1]`. This is a host synchronization."""
    xp, width = get_namespace(pixel_counts), pixel_counts.shape[1]
    flat_counts = xp.reshape(pixel_counts, (-1,))
    is_nonzero = flat_counts > 0
    index = xp.nonzero(is_nonzero)[0]
    cells = {"target": cast(index // width, xp.int16), "pred": cast(index % width, xp.int16)}
    return {
        IMAGES: {"cell_count": xp.reshape(sum_int(is_nonzero), (1,))},
        CELLS: cells | {"pixel_count": take(flat_counts, index)},
    }


def read_image_counts(state: State) -> ImageCounts:
    """Copy the cells of each image in `state` to the host.

    Raises:
        ValueError: If the state was accumulated without `diagnostics=True`.
    """
    if IMAGES not in state.tables:
        raise ValueError(
            "A report needs the counts of each image, which the metric stores only with "
            "diagnostics=True."
        )
    cell_counts = to_host(state.tables[IMAGES]["cell_count"])
    images = np.repeat(np.arange(len(cell_counts)), cell_counts)
    columns = (to_host(state.tables[CELLS][name]).astype(np.int64) for name in IMAGE_TABLES[CELLS])
    return ImageCounts(len(cell_counts), images, *columns)
