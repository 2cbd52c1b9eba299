"""Boundary IoU (Cheng et al., 2021), as Boundary AP uses it.

A mask's boundary is the mask minus its erosion by a square, with unset pixels outside the image.
The similarity of a pair is the smaller of its mask IoU and the IoU of its boundaries. Crowds, areas
and everything else are as for masks.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from arraymetrics._array.backend import cast, get_index_dtype, get_namespace
from arraymetrics._array.bitmask.boundaries import (
    count_dense_boundary_pixels,
    count_packed_pixels,
    pack_with_boundaries,
)
from arraymetrics._array.bitmask.rasters import WORD_BITS
from arraymetrics._array.transfer import to_host, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry import dilation
from arraymetrics._instances.geometry.mask_field import MaskField
from arraymetrics._instances.geometry.mask_sizes import (
    HAS_BAD_SIZE,
    MASK_SIZES,
    MASK_SIZES_FIELD,
    list_mask_sizes,
    share_mask_sizes,
)
from arraymetrics._instances.geometry.masks import (
    INTERSECTIONS,
    MASKS,
    MaskGeometry,
    MaskPairs,
    PixelCounter,
    compute_min_intersections,
    is_run_length,
)
from arraymetrics._instances.geometry.overlap import measure_overlap
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.inputs.blocks import Block
from arraymetrics._instances.inputs.fields import Field, Role
from arraymetrics._instances.inputs.formats import InputFormat
from arraymetrics._instances.table import Shapes

_BOUNDARY_INTERSECTIONS, _BOUNDARY_UNIONS = "boundary_intersections", "boundary_unions"


@dataclass(frozen=True)
class BoundaryGeometry(MaskGeometry):
    """Instance masks, which must also agree in their boundaries.

    Attributes:
        dilation_ratio: The width of a boundary, as a fraction of the image's diagonal.
    """

    dilation_ratio: float = dilation.DEFAULT_DILATION_RATIO

    name = "boundary"
    extends = "segm"
    plural = "mask boundaries"
    option_parsers: ClassVar = {"dilation_ratio": dilation.parse_dilation_ratio}
    counters = (*MaskGeometry.counters, "bad_mask_sizes")
    errors: ClassVar = MaskGeometry.errors | {
        "bad_mask_sizes": (
            "{count} masks do not fit the `mask_sizes` of their image. Give all its targets the "
            "height and width that it had before padding, and clear the pixels beyond those."
        )
    }
    pair_columns = (INTERSECTIONS, _BOUNDARY_INTERSECTIONS, _BOUNDARY_UNIONS)

    def get_fields(self, role: Role) -> Mapping[str, Field]:
        """Return the field "masks", and for targets the optional "mask_sizes"."""
        masks = MaskField(keeps_boxes=self.keeps_boxes, keeps_rasters=True)
        return {MASKS: masks} | ({MASK_SIZES: MASK_SIZES_FIELD} if role == "target" else {})

    def select_fields(
        self, preds: InputFormat, targets: InputFormat, like: Array
    ) -> Mapping[str, Field]:
        """With "mask_sizes", keep the boxes, which show whether any pixel of the padding is set."""
        if MASK_SIZES in targets.columns:
            return {MASKS: MaskField(keeps_boxes=True, keeps_rasters=True)}
        return super().select_fields(preds, targets, like)

    def record_shapes(self, inputs: InputFormat) -> Table:
        """Return "mask_sizes", since the width of a boundary depends on the unpadded size."""
        return {MASK_SIZES: list_mask_sizes(MASKS, inputs)} if MASK_SIZES in inputs.fields else {}

    def prepare_block(self, block: Block) -> Block:
        """Also validate any "mask_sizes", and copy them to the predictions."""
        block = super().prepare_block(block)
        return share_mask_sizes(MASKS, block) if MASK_SIZES in block.targets else block

    def describe_shapes(self, columns: Table, role: Role) -> Shapes:
        """Also flag the masks that do not fit their "mask_sizes"."""
        shapes = super().describe_shapes(columns, role)
        if HAS_BAD_SIZE not in columns:
            return shapes
        return shapes._replace(flags={**shapes.flags, "bad_mask_sizes": columns[HAS_BAD_SIZE]})

    def make_pixel_counter(self, preds: Table, targets: Table, min_iou: float) -> PixelCounter:
        """Also count the intersection and the union of the boundaries."""
        if not is_run_length(preds) and preds[MASKS].rasters.words is not None:
            return self._make_device_counter(preds, targets)
        count_mask_pixels = super().make_pixel_counter(preds, targets, min_iou)

        def count_pixels(pairs: MaskPairs) -> Table:
            intersections = count_mask_pixels(pairs)[INTERSECTIONS]
            min_intersections = compute_min_intersections(preds, targets, pairs, min_iou)
            # The boundaries can only lower the similarity, so the other pairs do not need them.
            is_needed = to_host(intersections) >= np.maximum(to_host(min_intersections), 1)
            is_needed &= ~to_host(pairs.is_crowd)
            pred_index, target_index = (to_host(index)[is_needed] for index in pairs.indices)
            counts = np.zeros((2, len(is_needed)), np.int64)
            counts[:, is_needed] = self._count_on_host(preds, targets, pred_index, target_index)
            columns = intersections, *(to_same_device(row, intersections) for row in counts)
            return dict(zip(self.pair_columns, columns, strict=True))

        return count_pixels

    def measure_counts(
        self, thresholds: Thresholds, counts: Table, areas: tuple[Array, Array], is_crowd: Array
    ) -> tuple[Array, Array]:
        """Take the smaller of the mask IoU and the boundary IoU, except for crowds."""
        xp = get_namespace(is_crowd)
        mask_iou, mask_met_count = super().measure_counts(thresholds, counts, areas, is_crowd)
        # Two sets have the same IoU as their union has with their intersection.
        intersection, union = counts[_BOUNDARY_INTERSECTIONS], counts[_BOUNDARY_UNIONS]
        iou, met_count = measure_overlap(thresholds, intersection, union, intersection, is_crowd)
        return (
            xp.where(is_crowd, mask_iou, xp.minimum(mask_iou, iou)),
            xp.where(is_crowd, mask_met_count, xp.minimum(mask_met_count, met_count)),
        )

    def _make_device_counter(self, preds: Table, targets: Table) -> PixelCounter:
        """Erode all packed masks, and return a counter that reads no value on the host."""
        tables = [columns[MASKS].rasters.words for columns in (preds, targets)]
        max_size = np.max(
            [(words.shape[1] * WORD_BITS, words.shape[2]) for words in tables], axis=0
        )
        max_radius = int(dilation.compute_host_radii(self.dilation_ratio, max_size))
        sizes = get_namespace(tables[0]).concat([_get_sizes(preds), _get_sizes(targets)])
        radii = dilation.compute_device_radii(self.dilation_ratio, sizes, max_radius)
        table = pack_with_boundaries(tables, radii, max_radius)

        def count_pixels(pairs: MaskPairs) -> Table:
            pred_index, target_index = pairs.indices
            indices = pred_index, target_index + tables[0].shape[0]
            columns = count_packed_pixels(table, indices, pairs.valid_count)
            return dict(zip(self.pair_columns, columns, strict=True))

        return count_pixels

    def _count_on_host(
        self, preds: Table, targets: Table, pred_index: np.ndarray, target_index: np.ndarray
    ) -> np.ndarray:
        """Count the intersection and the union of each pair's boundaries, as `[2, pairs]`."""
        pred_masks = _select_host_masks(preds, pred_index)
        target_masks = _select_host_masks(targets, target_index)
        if not is_run_length(preds):
            sizes = to_host(_get_sizes(targets))[target_index]
            radii = dilation.compute_host_radii(self.dilation_ratio, sizes)
            return count_dense_boundary_pixels(pred_masks, target_masks, radii)
        from arraymetrics._instances.geometry import rle, rle_lines  # it needs an extra

        radii = dilation.compute_host_radii(self.dilation_ratio, rle.get_rle_sizes(target_masks))
        return rle_lines.count_rle_boundary_pixels(pred_masks, target_masks, radii)


def _get_sizes(columns: Table) -> Array:
    """Return the height and width of each dense mask's image, as `[rows, 2]`."""
    sizes = columns[MASK_SIZES] if MASK_SIZES in columns else columns[MASKS].rasters.sizes
    return cast(sizes, get_index_dtype(sizes))


def _select_host_masks(columns: Table, rows: np.ndarray) -> Any:
    """Select `rows` as a column of run-length encodings, or as a list of NumPy masks."""
    if is_run_length(columns):
        encodings = columns[MASKS]
        return encodings.rles.value[to_host(encodings.rle_index)[rows]]
    rasters = columns[MASKS].rasters
    return [rasters.masks.value[index] for index in to_host(rasters.mask_index)[rows].tolist()]
