"""The interface of a geometry: its input fields, its areas, and how it measures a pair."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from arraymetrics._array.backend import full, get_namespace
from arraymetrics._array.range_join import Bound
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.inputs.blocks import Block
from arraymetrics._instances.inputs.fields import NO_AREA, Field, Role
from arraymetrics._instances.inputs.formats import InputFormat
from arraymetrics._instances.table import Instances, Shapes


class Comparison(NamedTuple):
    """How to measure the pairs of two tables.

    Attributes:
        measure_pairs: Takes `pred_index`, `target_index` and `is_valid`, each `[pairs]`. Returns
            each pair's similarity and the number of thresholds that it meets.
        bounds: Cheap tests that every pair passes if it reaches `Thresholds.min_similarity`. They
            only save time: a pair that fails one may never be measured. Saved states hold hashes
            of their `value` arrays, so those of an existing geometry must not change.
    """

    measure_pairs: Callable[[Array, Array, Array], tuple[Array, Array]]
    bounds: Sequence[Bound] = ()


class PairFilter(NamedTuple):
    """The pairs that later matching can ask for, which a compressed block must preserve.

    Attributes:
        min_similarity: A pair below this may be stored as having no overlap.
        is_class_agnostic: Whether pairs with different labels are needed too.
        crowd_column: The target column that marks crowds, if there is one.
    """

    min_similarity: float = 0.0
    is_class_agnostic: bool = True
    crowd_column: str | None = None


@dataclass(frozen=True)
class Geometry(ABC):
    """A type of shape. Its dataclass fields are its options, such as `box_format`.

    Attributes:
        name: Its `iou_type`.
        extends: The `iou_type` of a base class whose input this geometry takes. If a metric has
            both, this one parses and compresses the input for both.
        plural: The noun that messages use for the shapes.
        similarity: The name that a report gives the similarity.
        is_overlap: Whether the similarity is an IoU of areas, which every protocol can evaluate.
        invalid_reason: Completes "N targets have ..." for shapes that are finite but malformed.
        option_parsers: The public settings that only this geometry has. Each function validates the
            user's value, or returns the default for None.
        counters: The names of the flags that its `Shapes` may have.
        errors: The counters that are deferred errors, each with a message that contains `{count}`.
    """

    name: ClassVar[str]
    extends: ClassVar[str | None] = None
    plural: ClassVar[str]
    similarity: ClassVar[str] = "IoU"
    is_overlap: ClassVar[bool] = True
    invalid_reason: ClassVar[str] = "a malformed shape"
    option_parsers: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}
    counters: ClassVar[tuple[str, ...]] = ()
    errors: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def get_fields(self, role: Role) -> Mapping[str, Field]:
        """Return the keys that this geometry adds to the predictions or the targets."""

    @abstractmethod
    def describe_shapes(self, columns: Table, role: Role) -> Shapes:
        """Derive the area and the validity of each row of `Instances.columns`, padding included."""

    @abstractmethod
    def compare_shapes(
        self, preds: Instances, targets: Instances, thresholds: Thresholds
    ) -> Comparison:
        """Prepare to measure pairs of two tables that have their `shapes`."""

    def compute_corners(self, instances: Instances) -> Array:
        """Compute each shape's bounding box for a report, as xyxy `[rows, 4]`. By default NaN."""
        return full((instances.row_count, 4), math.nan, instances.area)

    def check_batch(self, preds: InputFormat, targets: InputFormat) -> None:
        """Raise for array shapes or keys that are invalid only in combination. Read no value.

        If all fields have fixed shapes, a batch that has objects and passes must imply that any
        other with the same keys, dtypes and row shapes passes, since a class may queue that one.
        """
        return

    def select_fields(
        self, preds: InputFormat, targets: InputFormat, like: Array
    ) -> Mapping[str, Field]:
        """Return any fields that should build this batch's columns instead of `get_fields`' own."""
        return {}

    def record_shapes(self, inputs: InputFormat) -> Table:
        """Return entries for `inputs.columns` that keep what `pad_batch` would otherwise erase."""
        return {}

    def estimate_row_weights(
        self, preds: InputFormat, targets: InputFormat, like: Array
    ) -> np.ndarray | float:
        """Estimate how many rows of a block one object costs, as `[images]` or for all images."""
        return 1.0

    def prepare_block(self, block: Block) -> Block:
        """Convert columns, or add those that need both tables, before compressing or matching."""
        return block

    def compress_block(self, block: Block, pair_filter: PairFilter) -> Block | None:
        """Return an eager `block` in a form that can be buffered, or None to match it at once.

        Each column of the result is a single array that shares no memory with the user's input.
        """
        return block

    def iter_warnings(self, counts: Mapping[str, float], has_area_ranges: bool) -> Iterable[str]:
        """Yield the warnings that follow from the sums of `counters` over all batches."""
        return ()

    def get_invalid_shape_hint(self) -> str:
        """Return a sentence with the likely cause of shapes that are not well formed."""
        return ""


def describe_instances(instances: Instances, geometry: Geometry, role: Role) -> Instances:
    """Return `instances` with their `shapes` and `area` under `geometry`.

    A value in the column "area" replaces the shape's own area, and must be finite and not negative.
    """
    shapes = geometry.describe_shapes(instances.columns, role)
    if role == "target":
        _check_target_shapes(shapes, geometry, instances.row_count)
    area = instances.columns.get("area")
    if area is None:
        return instances._replace(description=(shapes, shapes.area))
    xp, is_missing = get_namespace(area), area == NO_AREA
    is_area_valid = is_missing | (xp.isfinite(area) & (area >= 0))
    shapes = shapes._replace(is_well_formed=shapes.is_well_formed & is_area_valid)
    return instances._replace(description=(shapes, xp.where(is_missing, shapes.area, area)))


def _check_target_shapes(shapes: Shapes, geometry: Geometry, row_count: int) -> None:
    """Raise unless `shapes` has digest columns, and its arrays are `[row_count]`.

    Only reports and batches with image ids read the digest columns, so a new geometry's first tests
    would otherwise pass without them.
    """
    arrays = (shapes.area, shapes.is_well_formed, *shapes.digest_columns)
    if not shapes.digest_columns or any(array.shape != (row_count,) for array in arrays):
        raise TypeError(
            f"{type(geometry).__name__}.describe_shapes must return `area`, `is_well_formed` and "
            f"one or more `digest_columns`, each of shape [{row_count}]. Their shapes are "
            f"{[list(array.shape) for array in arrays]}."
        )
