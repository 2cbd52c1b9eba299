"""COCO's object keypoint similarity (OKS).

The OKS of a pair is the mean, over the target's labeled keypoints, of
exp(-d**2 / (2 * area * (2 * sigma)**2)), where d is the distance to the predicted keypoint.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from arraymetrics._array.backend import (
    asarray_like,
    cast,
    clamp,
    divide,
    full,
    get_max_float_dtype,
    get_namespace,
    has_float64,
)
from arraymetrics._array.indexing import take, transpose_contiguous
from arraymetrics._array.range_join import Bound
from arraymetrics._array.rows import map_rows, take_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.base import Comparison
from arraymetrics._instances.geometry.box_ops import Boxes
from arraymetrics._instances.geometry.boxes import (
    BOXES,
    BoxField,
    BoxGeometry,
    get_max_coordinate,
    is_well_formed,
    is_well_formed_target,
    to_pixel_boxes,
)
from arraymetrics._instances.geometry.overlap import BOUND_MARGIN
from arraymetrics._instances.geometry.sigmas import (
    COCO_SIGMAS,
    ParsedSigmas,
    count_keypoints,
    get_skeletons,
    lookup_sigmas,
    parse_sigmas,
)
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.inputs.fields import NO_AREA, Field, FieldChunks, Role, Shape
from arraymetrics._instances.inputs.formats import InputFormat
from arraymetrics._instances.table import Instances, Shapes
from arraymetrics._validation import coordinates

KEYPOINTS = "keypoints"
# An optional target column, as COCO's `num_keypoints == 0`. By default it follows from visibility.
HAS_NO_KEYPOINTS = "has_no_keypoints"
# The fraction of its box that a person's mask typically covers.
MASK_TO_BOX_AREA_RATIO = 0.53


@dataclass(frozen=True)
class _KeypointField(Field):
    """Poses `[rows, keypoints, 3]`. Predictions may leave out the third value."""

    needs_visibility: bool = False

    def describe_shape_error(self, shape: Shape, rows: Shape) -> str | None:
        if shape[:-2] != rows:
            return super().describe_shape_error(shape, rows)
        if shape[-1] != 3 and (self.needs_visibility or shape[-1] != 2):
            third = "visibility" if self.needs_visibility else "optionally a third value"
            return f"has shape {list(shape)}; expected x, y and {third} along the last axis."
        if shape[-2] != self.shape[0]:
            return (
                f"has {shape[-2]} keypoints but there are {self.shape[0]} `sigmas`. "
                "Pass one for each keypoint; the default fits only COCO's 17."
            )
        return None

    def build_column(self, chunks: FieldChunks) -> Array:
        if len({array.shape[-1] for array in chunks.arrays}) > 1:
            chunks = chunks._replace(arrays=[array[..., :2] for array in chunks.arrays])
        return super().build_column(chunks)


class _PredPoses(NamedTuple):
    """Predicted poses in pixels. Rows are the last axis, so that reductions are contiguous."""

    x: Array  # [keypoints, preds]
    y: Array
    x_range: tuple[Array, Array]  # minimum and maximum, each [preds]
    y_range: tuple[Array, Array]


class _TargetPoses(NamedTuple):
    """Target poses in pixels."""

    x: Array  # [keypoints, targets]
    y: Array
    weight: Array  # [keypoints, targets], 1 for the keypoints that are evaluated and else 0
    weight_sum: Array  # [targets]
    x_tolerance: Array  # [targets], the distance that a predicted keypoint may be off at no cost
    y_tolerance: Array
    area: Array  # [targets]
    sigmas: Array | None  # [keypoints, targets], if they differ by label


@dataclass(frozen=True)
class KeypointGeometry(BoxGeometry):
    """Poses. They may come with boxes, which are validated as boxes are and provide the area."""

    sigmas: ParsedSigmas = COCO_SIGMAS

    name = "keypoints"
    plural = "keypoints"
    similarity = "OKS"
    is_overlap = False
    option_parsers: ClassVar = {"sigmas": parse_sigmas}
    counters = (*coordinates.COUNTERS, "unknown_skeletons")
    errors: ClassVar = coordinates.ERRORS | {
        "unknown_skeletons": "{count} targets have a label for which `sigmas` has no entry."
    }

    def get_fields(self, role: Role) -> Mapping[str, Field]:
        """Return the field "keypoints", and the optional "boxes"."""
        shape = (count_keypoints(self.sigmas), 3)
        return {
            KEYPOINTS: _KeypointField(shape, needs_visibility=role == "target"),
            BOXES: BoxField((4,), optional=True, box_format=self.box_format),
        }

    def check_batch(self, preds: InputFormat, targets: InputFormat) -> None:
        """Raise if the targets have neither "boxes" nor "area", one of which sets their scale."""
        if any(targets.counts) and BOXES not in targets.columns and "area" not in targets.columns:
            raise ValueError("Keypoint targets need 'boxes' or 'area', which sets their scale.")

    def describe_shapes(self, columns: Table, role: Role) -> Shapes:
        """Describe each pose. `Shapes.data` holds the keypoints in pixels."""
        if role == "target":
            return self._describe_targets(columns)
        return self._describe_preds(columns)

    def compare_shapes(
        self, preds: Instances, targets: Instances, thresholds: Thresholds
    ) -> Comparison:
        """Prepare to measure OKS, with bounds on how far apart two poses can be."""
        pred_poses: _PredPoses = preds.shapes.data
        poses: _TargetPoses = targets.shapes.data
        xp, skeletons = get_namespace(poses.x), get_skeletons(self.sigmas)
        # The factor of the squared distance: [keypoints, 1], or [keypoints, targets] by label.
        if poses.sigmas is None:
            host_falloff = [[-0.5 / (2 * sigma) ** 2] for sigma in skeletons[None]]
            falloff = asarray_like(host_falloff, poses.x)
        else:
            falloff = -0.5 / xp.square(2 * xp.where(poses.sigmas > 0, poses.sigmas, 1.0))
        # pycocotools adds float64's machine epsilon to the area, to avoid a division by zero.
        per_target = (poses.x_tolerance, poses.y_tolerance, poses.area + 2.0**-52, poses.weight_sum)
        # Smaller terms cannot change the sum, and would take the slow underflow path of `exp`.
        min_exponent = -700.0 if has_float64(poses.x) else -80.0

        def compute_oks(pairs: tuple[Array, Array]) -> Array:
            pred_index, target_index = pairs
            x_tolerance, y_tolerance, area, weight_sum = take_rows(per_target, target_index)
            dx = xp.abs(take(pred_poses.x, pred_index, 1) - take(poses.x, target_index, 1))
            dy = xp.abs(take(pred_poses.y, pred_index, 1) - take(poses.y, target_index, 1))
            dx, dy = clamp(dx - x_tolerance[None, :], 0.0), clamp(dy - y_tolerance[None, :], 0.0)
            pair_falloff = falloff if poses.sigmas is None else take(falloff, target_index, 1)
            exponent = (xp.square(dx) + xp.square(dy)) * pair_falloff / area[None, :]
            terms = xp.exp(clamp(exponent, min_exponent)) * take(poses.weight, target_index, 1)
            return divide(xp.sum(terms, axis=0), weight_sum)

        def measure_pairs(
            pred_index: Array, target_index: Array, is_valid: Array
        ) -> tuple[Array, Array]:
            pairs, cells_per_pair = (pred_index, target_index), 4 * falloff.shape[0]
            oks = map_rows(compute_oks, pairs, cells_per_pair, sum_int(is_valid), poses.x.dtype)
            return oks, thresholds.count_met(oks)

        max_sigma = max(map(max, skeletons.values()))
        bounds = _build_extent_bounds(thresholds.min_similarity, max_sigma, pred_poses, poses)
        return Comparison(measure_pairs, bounds)

    def compute_corners(self, instances: Instances) -> Array:
        """Return each pose's box if it has one, or else the extent of its labeled keypoints."""
        if BOXES in instances.columns:
            return super().compute_corners(instances)
        poses = instances.shapes.data
        xp = get_namespace(poses.x)
        if isinstance(poses, _PredPoses):
            ranges = [poses.x_range, poses.y_range]
        else:
            ranges = [_find_range(axis, poses.weight > 0) for axis in (poses.x, poses.y)]
        (left, right), (top, bottom) = ranges
        return xp.stack([left, top, right, bottom], axis=1)

    def iter_warnings(self, counts: Mapping[str, float], has_area_ranges: bool) -> Iterator[str]:
        """Warn of mismatched units, which unlike an IoU change the OKS itself."""
        consequence = (
            "the results mean nothing unless the targets' boxes and `area` are in the same unit, "
            "and those by size in any case"
        )
        return coordinates.iter_unit_warnings(counts, self.plural, consequence)

    def get_invalid_shape_hint(self) -> str:
        """Add the second cause of invalid poses to the hint for boxes."""
        no_position = "A target with neither labeled points nor a box is invalid too."
        return f"{super().get_invalid_shape_hint()} {no_position}"

    def _describe_preds(self, columns: Table) -> Shapes:
        """Describe predictions. Without a box, the area is that of the keypoints' extent."""
        xp = get_namespace(columns[KEYPOINTS])
        x, y = _to_pixel_points(columns)
        if (row_sigmas := lookup_sigmas(self.sigmas, columns["labels"])) is not None:
            # Past the end of a skeleton, repeat the first keypoint, which leaves the extent as is.
            x, y = (xp.where(row_sigmas.sigmas > 0, axis, axis[:1, :]) for axis in (x, y))
        left, right = xp.min(x, axis=0), xp.max(x, axis=0)
        top, bottom = xp.min(y, axis=0), xp.max(y, axis=0)
        boxes = Boxes(left, top, right - left, bottom - top)
        # Tested on sums, since not every backend's minimum propagates NaN.
        is_valid_pose = xp.isfinite(xp.sum(x, axis=0) + xp.sum(y, axis=0))
        if BOXES in columns:
            boxes = to_pixel_boxes(columns, self.box_format)
            is_valid_pose = is_valid_pose & is_well_formed(boxes)
        flags = coordinates.flag_coordinate_units(
            coordinates.find_max_input_coordinate(right, bottom, columns.get("image_sizes")),
            is_target=False,
            has_image_sizes="image_sizes" in columns,
        )
        poses = _PredPoses(x, y, (left, right), (top, bottom))
        return Shapes(boxes.area, is_valid_pose, poses, flags=flags)

    def _describe_targets(self, columns: Table) -> Shapes:
        """Describe targets. One without labeled keypoints is ignored, and matched by its box."""
        xp = get_namespace(columns[KEYPOINTS])
        row_sigmas = lookup_sigmas(self.sigmas, columns["labels"])
        sigmas = None if row_sigmas is None else row_sigmas.sigmas
        poses, is_unlabeled, is_valid_pose = self._build_target_poses(columns, sigmas)

        image_sizes = columns.get("image_sizes")
        max_x, max_y = xp.max(poses.x, axis=0), xp.max(poses.y, axis=0)
        max_coordinate = coordinates.find_max_input_coordinate(max_x, max_y, image_sizes)
        if BOXES in columns:  # either the keypoints or the box may be in the wrong unit
            box_coordinate = cast(get_max_coordinate(columns[BOXES]), max_coordinate.dtype)
            select_suspect = xp.minimum if image_sizes is None else xp.maximum
            max_coordinate = select_suspect(max_coordinate, box_coordinate)
        flags = coordinates.flag_coordinate_units(
            max_coordinate, is_target=True, has_image_sizes=image_sizes is not None
        )
        if row_sigmas is not None:
            flags["unknown_skeletons"] = ~row_sigmas.is_label_known
        return Shapes(
            area=poses.area,
            is_well_formed=is_valid_pose,
            data=poses,
            digest_columns=[poses.area, max_x, max_y, poses.weight_sum],
            flags=flags,
            is_ignored=columns.get(HAS_NO_KEYPOINTS, is_unlabeled),
        )

    def _build_target_poses(
        self, columns: Table, sigmas: Array | None
    ) -> tuple[_TargetPoses, Array, Array]:
        """Return the poses, and as `[targets]` which are unlabeled and which are well formed."""
        xp = get_namespace(columns[KEYPOINTS])
        is_in_skeleton = None if sigmas is None else sigmas > 0
        visibility = xp.matrix_transpose(columns[KEYPOINTS][:, :, 2])
        if is_in_skeleton is not None:
            visibility = xp.where(is_in_skeleton, visibility, 0.0)
        is_labeled = visibility > 0
        x, y = (xp.where(is_labeled, axis, 0.0) for axis in _to_pixel_points(columns))
        is_unlabeled = ~xp.any(is_labeled, axis=0)
        is_valid_pose = xp.all(xp.isfinite(x + y) & xp.isfinite(visibility), axis=0)
        if BOXES in columns:
            boxes = to_pixel_boxes(columns, self.box_format)
            is_valid_pose = is_valid_pose & is_well_formed_target(boxes)
        else:
            boxes = Boxes(*[full(is_unlabeled.shape[0], 0, x)] * 4)
            is_valid_pose = is_valid_pose & ~is_unlabeled & (columns["area"] >= 0)

        # As in pycocotools, an unlabeled target accepts any keypoint within its box grown by one
        # box size in each direction. That is a tolerance of 1.5 sizes around the center.
        is_evaluated = is_labeled | is_unlabeled[None, :]
        if is_in_skeleton is not None:
            is_evaluated = is_evaluated & is_in_skeleton
        weight, area = cast(is_evaluated, x.dtype), columns["area"]
        poses = _TargetPoses(
            x=xp.where(is_unlabeled[None, :], (boxes.x + boxes.width / 2)[None, :], x),
            y=xp.where(is_unlabeled[None, :], (boxes.y + boxes.height / 2)[None, :], y),
            weight=weight,
            weight_sum=xp.sum(weight, axis=0),
            x_tolerance=xp.where(is_unlabeled, 1.5 * boxes.width, 0.0),
            y_tolerance=xp.where(is_unlabeled, 1.5 * boxes.height, 0.0),
            area=xp.where(area == NO_AREA, MASK_TO_BOX_AREA_RATIO * boxes.area, area),
            sigmas=sigmas,
        )
        return poses, is_unlabeled, is_valid_pose


def _build_extent_bounds(
    min_oks: float, max_sigma: float, preds: _PredPoses, targets: _TargetPoses
) -> list[Bound]:
    """Bound the gap between the extents of two poses, along x and y.

    A mean of `min_oks` needs at least one keypoint that scores as much alone, so the two extents
    must come within the distance at which a keypoint with `max_sigma` does.
    """
    min_oks *= 1 - BOUND_MARGIN
    if not min_oks:
        return []
    xp, is_evaluated, bounds = get_namespace(targets.x), targets.weight > 0, []
    radius = xp.sqrt(targets.area * (-8 * math.log(min_oks))) * max_sigma + BOUND_MARGIN
    infinity = xp.full_like(radius, xp.inf)
    for (pred_min, pred_max), points, tolerance in (
        (preds.x_range, targets.x, targets.x_tolerance),
        (preds.y_range, targets.y, targets.y_tolerance),
    ):
        max_gap = (radius + tolerance) * (1 + BOUND_MARGIN)
        first, last = _find_range(points, is_evaluated)
        low, high = first - max_gap, last + max_gap
        bounds += [Bound(pred_min, -infinity, high), Bound(pred_max, low, infinity)]
    return bounds


def _find_range(points: Array, is_evaluated: Array) -> tuple[Array, Array]:
    """Return the minimum and maximum `[rows]` of the evaluated `points [keypoints, rows]`."""
    xp = get_namespace(points)
    return (
        xp.min(xp.where(is_evaluated, points, xp.inf), axis=0),
        xp.max(xp.where(is_evaluated, points, -xp.inf), axis=0),
    )


def _to_pixel_points(columns: Table) -> tuple[Array, Array]:
    """Return x and y in pixels, each `[keypoints, rows]`."""
    points = columns[KEYPOINTS]
    float_dtype = get_max_float_dtype(points)
    x, y = (transpose_contiguous(points[:, :, axis], float_dtype) for axis in range(2))
    if (image_sizes := columns.get("image_sizes")) is not None:
        return x * image_sizes[None, :, 1], y * image_sizes[None, :, 0]
    return x, y
