"""Mask IoU.

A table holds its masks in one of two representations:

- `MASKS`: `Bitmasks` or `RunLengthMasks`, as the input field builds them.
- `INTERSECTIONS`: in a buffered block, each prediction's intersection with every target of its
  image, with `PIXELS`, the area of each mask. The masks themselves are too large to buffer.

The file readers keep run-length encodings in the plain columns `RLE` and `PIXELS`, which they can
slice. `prepare_block` converts those to `RunLengthMasks`.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.backend import (
    arange,
    cast,
    clamp,
    full,
    get_max_float_dtype,
    get_namespace,
    get_tuning,
    has_fixed_shapes,
)
from arraymetrics._array.bitmask import count_intersections
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.segments import expand_segment_ids
from arraymetrics._array.sequences import is_readable
from arraymetrics._array.transfer import to_host, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.base import Comparison, Geometry, PairFilter
from arraymetrics._instances.geometry.mask_field import LazyRles, MaskField, needs_dense_copy
from arraymetrics._instances.geometry.overlap import (
    BOUND_MARGIN,
    build_area_bounds,
    measure_overlap,
)
from arraymetrics._instances.geometry.rle_field import RunLengthField, RunLengthMasks
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.inputs.blocks import Block
from arraymetrics._instances.inputs.fields import Field, Role
from arraymetrics._instances.inputs.formats import InputFormat
from arraymetrics._instances.table import Instances, Shapes

MASKS, RLE, PIXELS = "masks", "rle", "pixels"
INTERSECTIONS = "intersections"  # [preds, MAX_BUFFERED_TARGETS]
_MASK_BOXES = "mask_boxes"  # [rows, 4]: in a buffered block, `Bitmasks.boxes`
_SLOT = "slot"  # [targets]: the target's position in its image, and so its column in that table

MAX_BUFFERED_TARGETS = 128  # a block with more in one image is matched at once
_PIXELS_PER_ROW = 56 * 32  # a mask counts as one more row of its block per this many pixels
_ROWS_PER_RLE = 16.0  # an encoding typically takes a few hundred bytes


class MaskPairs(NamedTuple):
    """The pairs whose pixels are counted.

    Attributes:
        indices: The prediction `[pairs]` and the target `[pairs]` of each pair.
        valid_count: A scalar. The pairs after this many are padding.
        is_crowd: `[pairs]`, whether the target is a crowd.
    """

    indices: tuple[Array, Array]
    valid_count: Array
    is_crowd: Array


# Returns a column `[pairs]` for each of a geometry's `pair_columns`.
PixelCounter: TypeAlias = Callable[[MaskPairs], Table]


@dataclass(frozen=True)
class MaskGeometry(Geometry):
    """Instance masks.

    Attributes:
        keeps_boxes: Whether `compute_corners` will be called. Bitmasks cannot give their boxes
            later, so those are then computed before the masks are packed.
        pair_columns: The pixel counts of a pair from which its similarity follows. A buffered
            block has a table of each.
    """

    keeps_boxes: bool = False

    name = "segm"
    plural = "masks"
    counters: ClassVar[tuple[str, ...]] = ("bad_masks",)
    errors: ClassVar = {
        "bad_masks": (
            "{count} masks of floats have values outside [0, 1], so they are not probabilities. "
            "Pass booleans, such as `logits > 0`."
        )
    }
    pair_columns: ClassVar[tuple[str, ...]] = (INTERSECTIONS,)

    def get_fields(self, role: Role) -> Mapping[str, Field]:
        """Return the field "masks"."""
        return {MASKS: MaskField(keeps_boxes=self.keeps_boxes)}

    def check_batch(self, preds: InputFormat, targets: InputFormat) -> None:
        """Raise if the predicted and the target masks of an image differ in size."""
        sizes = zip(preds.list_row_shapes(MASKS), targets.list_row_shapes(MASKS), strict=True)
        for image_index, (pred_size, target_size) in enumerate(sizes):
            if pred_size and target_size and pred_size != target_size:
                raise ValueError(
                    f"The masks of image {image_index} are {list(pred_size)} in `preds` but "
                    f"{list(target_size)} in `target`. Resize them to one size."
                )

    def select_fields(
        self, preds: InputFormat, targets: InputFormat, like: Array
    ) -> Mapping[str, Field]:
        """Keep run-length encodings as they are, unless most masks of the batch are dense.

        Dense masks are encoded only on a CPU, and fixed shapes always need bitmasks.
        """
        rle_count = sum(
            masks.shape[0]
            for inputs in (preds, targets)
            for masks in inputs.get_arrays(MASKS)
            if isinstance(masks, LazyRles)
        )
        if not rle_count or has_fixed_shapes(like):
            return {}
        dense_count = sum(preds.counts) + sum(targets.counts) - rle_count
        if dense_count and (dense_count >= rle_count or not is_readable(like)):
            return {}
        return {MASKS: RunLengthField()}

    def estimate_row_weights(
        self, preds: InputFormat, targets: InputFormat, like: Array
    ) -> np.ndarray | float:
        """Weigh each image's objects by their pixels, and more if packing has to copy them."""
        if isinstance(preds.fields[MASKS], RunLengthField):
            return _ROWS_PER_RLE
        tuning = get_tuning(like)
        sizes = zip(preds.list_row_shapes(MASKS), targets.list_row_shapes(MASKS), strict=True)
        pixel_counts = np.array([math.prod(pred or target or (0,)) for pred, target in sizes])
        arrays = (*preds.get_arrays(MASKS), *targets.get_arrays(MASKS))
        is_copied = any(map(needs_dense_copy, arrays))
        max_rows = tuning.copied_mask_block_rows if is_copied else tuning.mask_block_rows
        return (1 + pixel_counts // _PIXELS_PER_ROW) * (tuning.block_rows / max_rows)

    def prepare_block(self, block: Block) -> Block:
        """Convert the columns `RLE` and `PIXELS` of a file reader to `MASKS`."""
        return block._replace(preds=_wrap_rles(block.preds), targets=_wrap_rles(block.targets))

    def describe_shapes(self, columns: Table, role: Role) -> Shapes:
        """Describe each mask. Every mask is well formed, but probabilities may be out of range."""
        pixel_counts = _get_pixel_counts(columns)
        xp = get_namespace(pixel_counts)
        area = cast(pixel_counts, get_max_float_dtype(pixel_counts))
        return Shapes(
            area=area,
            is_well_formed=xp.ones_like(pixel_counts, dtype=xp.bool),
            digest_columns=[area],
            flags={"bad_masks": pixel_counts < 0},
        )

    def compare_shapes(
        self, preds: Instances, targets: Instances, thresholds: Thresholds
    ) -> Comparison:
        """Prepare to measure mask IoUs, with bounds on areas."""
        is_crowd = targets.resolve_flags(targets.is_crowd)
        if MASKS in preds.columns:
            min_iou = thresholds.min_similarity
            count_pixels = self.make_pixel_counter(preds.columns, targets.columns, min_iou)
        else:
            tables = {name: preds.columns[name] for name in self.pair_columns}
            count_pixels = functools.partial(_lookup_counts, tables, targets.columns[_SLOT])

        def measure_pairs(
            pred_index: Array, target_index: Array, is_valid: Array
        ) -> tuple[Array, Array]:
            indices = pred_index, target_index
            pairs = MaskPairs(indices, sum_int(is_valid), take(is_crowd, target_index))
            areas = _get_pair_areas(preds.columns, targets.columns, pairs)
            return self.measure_counts(thresholds, count_pixels(pairs), areas, pairs.is_crowd)

        bounds = build_area_bounds(thresholds, preds.shapes.area, targets.shapes.area, is_crowd)
        return Comparison(measure_pairs, bounds)

    def make_pixel_counter(self, preds: Table, targets: Table, min_iou: float) -> PixelCounter:
        """Prepare to count the pixels of pairs. One that cannot reach `min_iou` may get zeros."""

        def count_pixels(pairs: MaskPairs) -> Table:
            masks = preds[MASKS], targets[MASKS]
            min_counts = compute_min_intersections(preds, targets, pairs, min_iou)
            if is_run_length(preds):
                return {INTERSECTIONS: _intersect_rles(*masks, pairs.indices, min_counts)}
            counts = count_intersections(*masks, pairs.indices, pairs.valid_count, min_counts)
            return {INTERSECTIONS: counts}

        return count_pixels

    def measure_counts(
        self, thresholds: Thresholds, counts: Table, areas: tuple[Array, Array], is_crowd: Array
    ) -> tuple[Array, Array]:
        """Apply `measure_overlap` to the `counts` of pairs and the `areas` of their two masks."""
        return measure_overlap(thresholds, counts[INTERSECTIONS], *areas, is_crowd)

    def compute_corners(self, instances: Instances) -> Array:
        """Return the bounding box of each mask's pixels. An empty mask has zeros."""
        columns = instances.columns
        if not is_run_length(columns):
            return columns[MASKS].boxes if MASKS in columns else columns[_MASK_BOXES]
        from arraymetrics._instances.geometry.rle import compute_rle_boxes  # it needs an extra

        masks = columns[MASKS]
        boxes = compute_rle_boxes(masks.rles.value[to_host(masks.rle_index)]).astype(np.float32)
        boxes[:, 2:] += boxes[:, :2]
        return to_same_device(boxes, masks.counts)

    def compress_block(self, block: Block, pair_filter: PairFilter) -> Block | None:
        """Replace bitmasks by a table of their intersections. Encodings are matched at once."""
        return None if is_run_length(block.preds) else _tabulate_counts((self, pair_filter), block)


def _get_pixel_counts(columns: Table) -> Array:
    return columns[MASKS].counts if MASKS in columns else columns[PIXELS]


def _get_pair_areas(preds: Table, targets: Table, pairs: MaskPairs) -> tuple[Array, Array]:
    pred_index, target_index = pairs.indices
    pred_areas = take(_get_pixel_counts(preds), pred_index)
    return pred_areas, take(_get_pixel_counts(targets), target_index)


def compute_min_intersections(
    preds: Table, targets: Table, pairs: MaskPairs, min_iou: float
) -> Array:
    """Compute a lower bound `[pairs]` of the intersection with which a pair reaches `min_iou`."""
    xp, float_dtype = get_namespace(pairs.is_crowd), get_max_float_dtype(pairs.is_crowd)
    min_iou *= 1 - BOUND_MARGIN
    pred_area, target_area = (cast(x, float_dtype) for x in _get_pair_areas(preds, targets, pairs))
    # intersection / (pred_area + target_area - intersection) >= min_iou, solved for intersection.
    return min_iou * xp.where(pairs.is_crowd, pred_area, (pred_area + target_area) / (1 + min_iou))


def _lookup_counts(tables: Table, target_slots: Array, pairs: MaskPairs) -> Table:
    """Read the counts of each of `pairs` from the `tables` of a buffered block."""
    xp, (pred_index, target_index) = get_namespace(target_slots), pairs.indices
    cells = pred_index * MAX_BUFFERED_TARGETS + take(target_slots, target_index)
    return {
        name: cast(take(xp.reshape(table, (-1,)), cells), cells.dtype)
        for name, table in tables.items()
    }


def is_run_length(columns: Table) -> bool:
    """Test whether a table holds its masks as run-length encodings."""
    return isinstance(columns.get(MASKS), RunLengthMasks)


def _wrap_rles(columns: Table) -> Table:
    """Replace the columns `RLE` and `PIXELS`, if the table has them, by `RunLengthMasks`."""
    if RLE not in columns:
        return columns
    other_columns = {name: column for name, column in columns.items() if name not in (RLE, PIXELS)}
    return other_columns | {MASKS: RunLengthMasks.from_rles(columns[RLE], columns[PIXELS])}


def _intersect_rles(
    preds: RunLengthMasks, targets: RunLengthMasks, pairs: tuple[Array, Array], min_counts: Array
) -> Array:
    """Apply `count_rle_intersections` on the host, and return `[pairs]` on the pairs' device."""
    # It needs an extra.
    from arraymetrics._instances.geometry.rle_intersection import count_rle_intersections

    pred_rows = to_host(take(preds.rle_index, pairs[0]))
    target_rows = to_host(take(targets.rle_index, pairs[1]))
    rles = preds.rles.value, targets.rles.value
    counts = count_rle_intersections(*rles, (pred_rows, target_rows), to_host(min_counts))
    return to_same_device(counts, min_counts)


@jit_or_view_as_numpy
def _tabulate_counts(settings: tuple[MaskGeometry, PairFilter], block: Block) -> Block | None:
    """Replace an eager block's masks by `pair_columns`, unless an image has too many targets."""
    (geometry, pair_filter), (preds, targets, images) = settings, block
    pred_labels, target_counts = preds["labels"], images["targets"]
    xp = get_namespace(pred_labels)
    max_target_count = int(xp.max(target_counts))
    if max_target_count > MAX_BUFFERED_TARGETS:
        return None
    pred_count, target_count = pred_labels.shape[0], targets["labels"].shape[0]

    # The label of the target in each slot of each prediction's image, or -1: [preds, slots].
    target_offsets = cumsum(target_counts, initial=True)
    slots = arange(max_target_count, pred_labels)[None, :]
    slot_rows = clamp(target_offsets[:-1, None] + slots, high=target_count - 1)
    slot_labels = xp.where(slots < target_counts[:, None], take(targets["labels"], slot_rows), -1)
    pred_images = expand_segment_ids(images["preds"], pred_count)
    slot_labels = take(slot_labels, pred_images)

    if pair_filter.is_class_agnostic:
        is_candidate = slot_labels >= 0
    else:
        is_candidate = slot_labels == pred_labels[:, None]
    pred_index, slot = xp.nonzero(is_candidate & (pred_labels >= 0)[:, None])
    target_index = take(target_offsets, take(pred_images, pred_index)) + slot
    if pair_filter.crowd_column is None:
        is_crowd = full(slot.shape[0], False, slot, xp.bool)
    else:
        is_crowd = take(targets[pair_filter.crowd_column], target_index)
    pairs = MaskPairs((pred_index, target_index), full((), slot.shape[0], slot), is_crowd)
    counts = geometry.make_pixel_counter(preds, targets, pair_filter.min_similarity)(pairs)

    tables, cells = {}, pred_index * MAX_BUFFERED_TARGETS + slot
    for name, column in counts.items():
        table = full(pred_count * MAX_BUFFERED_TARGETS, 0, pred_labels, xp.int32)
        table = scatter(table, cells, cast(column, xp.int32), "set")
        tables[name] = xp.reshape(table, (pred_count, MAX_BUFFERED_TARGETS))
    target_images = expand_segment_ids(target_counts, target_count)
    target_slots = arange(target_count, pred_labels) - take(target_offsets, target_images)
    return block._replace(
        preds=_drop_masks(preds) | tables,
        targets=_drop_masks(targets) | {_SLOT: target_slots},
    )


def _drop_masks(columns: Table) -> Table:
    """Replace the column `MASKS` by `PIXELS`, and by `_MASK_BOXES` if it has boxes."""
    other_columns = {name: column for name, column in columns.items() if name != MASKS}
    if (boxes := columns[MASKS].boxes) is not None:
        other_columns[_MASK_BOXES] = boxes
    return other_columns | {PIXELS: _get_pixel_counts(columns)}
