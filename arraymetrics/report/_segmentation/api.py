"""Build segmentation reports from raw input, or from the state that a metric holds."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from arraymetrics._array.backend import as_floats, has_fixed_shapes, is_array
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.transfer import to_host
from arraymetrics._core.accumulator import State
from arraymetrics._core.arguments import build_settings
from arraymetrics._core.evaluation import compute_state, validate_state
from arraymetrics._metrics.segmentation import label_maps
from arraymetrics._metrics.segmentation.panoptic.accumulator import PanopticQualityAccumulator
from arraymetrics._metrics.segmentation.panoptic.diagnostics import SegmentRows, list_segments
from arraymetrics._metrics.segmentation.panoptic.formulas import decode_iou_sums
from arraymetrics._metrics.segmentation.panoptic.inputs import PanopticInputs
from arraymetrics._metrics.segmentation.panoptic.options import PanopticOptions
from arraymetrics._metrics.segmentation.panoptic.settings import DEFAULT_MAX_SEGMENTS
from arraymetrics._metrics.segmentation.semantic.accumulator import SemanticAccumulator
from arraymetrics._metrics.segmentation.semantic.counting import PIXEL_COUNTS
from arraymetrics._metrics.segmentation.semantic.image_counts import read_image_counts
from arraymetrics._metrics.segmentation.semantic.inputs import is_logits
from arraymetrics._metrics.segmentation.semantic.options import IgnoreIndex, SemanticOptions
from arraymetrics.report._image_ids import ImageNames, get_default_file_names, resolve_image_names
from arraymetrics.report._names import ClassNames, resolve_class_names
from arraymetrics.report._segmentation.evaluation import Images
from arraymetrics.report._segmentation.label_maps import MapPair, StoredMaps
from arraymetrics.report._segmentation.panoptic import (
    PanopticEvaluation,
    convert_panoptic_maps,
)
from arraymetrics.report._segmentation.report import PanopticReport, SegmentationReport
from arraymetrics.report._segmentation.semantic import (
    PixelCounts,
    SemanticEvaluation,
    convert_semantic_maps,
)
from arraymetrics.report._segmentation.weighted import ClassTerms


def semantic_report(  # noqa: D417  # `semantic_iou` documents the other arguments
    preds: label_maps.LabelMaps,
    target: label_maps.LabelMaps,
    num_classes: int,
    *,
    class_names: ClassNames | None = None,
    image_ids: ImageNames | None = None,
    ignore_index: IgnoreIndex = "auto",
    reduce_zero_label: bool = False,
) -> SegmentationReport:
    """Evaluate label maps once, for tables, confusions, intervals and overlays of the errors.

    The other arguments are those of [`semantic_iou`][arraymetrics.semantic_iou]. The report keeps
    small, compressed copies of the label maps.

    Args:
        class_names: A name for each class, or a mapping from class index to name.
        image_ids: A distinct integer or file name for each image; by default its position.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> preds, target = np.array([[[0, 1, 1, 1]]]), np.array([[[0, 0, 1, 1]]])
        >>> report = am.semantic_report(preds, target, 2, class_names=["road", "car"])
        >>> report.to_dict()["iou_per_class/road"]
        0.5
    """
    accumulator = build_settings(SemanticOptions, locals())._resolve_settings(diagnostics=True)
    inputs: Any = map_leaves(_fetch_jax_array, [preds, target])
    if all(is_array(maps) and maps.ndim == 2 for maps in inputs):  # one image
        inputs = [[maps] for maps in inputs]
    state = compute_state(accumulator, *inputs)
    pairs = list(zip(*map(label_maps.list_images, ("preds", "target"), inputs), strict=True))
    image_ids = _parse_image_ids(len(pairs), image_ids)
    maps = StoredMaps(convert_semantic_maps(accumulator, *pair) for pair in pairs)
    return build_semantic_report(accumulator, state, class_names, image_ids, maps.load_maps)


def panoptic_report(  # noqa: D417  # `panoptic_quality` documents the other arguments
    preds: PanopticInputs,
    target: PanopticInputs,
    things: Iterable[int],
    stuffs: Iterable[int],
    *,
    class_names: ClassNames | None = None,
    image_ids: ImageNames | None = None,
    allow_unknown_preds_category: bool = False,
    label_divisor: int | None = None,
    max_segments: int = DEFAULT_MAX_SEGMENTS,
) -> PanopticReport:
    """Evaluate segments once, for tables, types of error, intervals and overlays of the errors.

    The other arguments are those of [`panoptic_quality`][arraymetrics.panoptic_quality]. The report
    keeps small, compressed copies of the label maps.

    Args:
        class_names: A sequence indexed by class id, or a mapping from class id to name. If things
            and stuffs share ids, the names of the sorted things followed by those of the stuffs.
        image_ids: A distinct integer or file name for each image; by default its position.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> pairs = np.array([[[[0, 0], [1, 0]]]])
        >>> report = am.panoptic_report(pairs, pairs, {0}, {1}, class_names=["car", "road"])
        >>> report.to_dict()["pq_per_class/car"]
        1.0
    """
    options = build_settings(PanopticOptions, locals() | {"diagnostics": True})
    accumulator = options._resolve_settings()
    state = compute_state(accumulator, preds, target)
    image_count, _ = list_segments(state)
    image_ids = _parse_image_ids(image_count, image_ids)
    maps = StoredMaps(
        convert_panoptic_maps(accumulator, preds, target, image) for image in range(image_count)
    )
    return build_panoptic_report(accumulator, state, class_names, image_ids, maps.load_maps)


def build_semantic_report(
    accumulator: SemanticAccumulator,
    state: State,
    class_names: ClassNames | None = None,
    image_names: ImageNames | None = None,
    load_maps: Callable[[int], MapPair] | None = None,
) -> SegmentationReport:
    """Build the report of a state, with which it shares no memory."""
    state, images = validate_state(accumulator, state), None
    if accumulator.diagnostics:
        image_count, *columns = read_image_counts(state)
        rows, images = PixelCounts(*columns), build_images(image_count, image_names)
    else:
        matrix = to_host(state.counters[PIXEL_COUNTS])
        true, predicted = np.nonzero(matrix)
        counts = matrix[true, predicted].astype(np.int64)
        rows = PixelCounts(np.zeros_like(true), true, predicted, counts)
    classes = np.arange(accumulator.num_classes)
    names = resolve_semantic_names(accumulator.num_classes, class_names)
    return SegmentationReport(
        SemanticEvaluation(classes, names, images, load_maps, rows, accumulator)
    )


def build_panoptic_report(
    accumulator: PanopticQualityAccumulator,
    state: State,
    class_names: ClassNames | None = None,
    image_names: ImageNames | None = None,
    load_maps: Callable[[int], MapPair] | None = None,
    file_names: list[str] | None = None,
) -> PanopticReport:
    """Build the report of a state, with which it shares no memory."""
    state, images = validate_state(accumulator, state), None
    classes = np.array(accumulator.settings.classes)
    rows: SegmentRows | ClassTerms
    if accumulator.settings.diagnostics:
        image_count, rows = list_segments(state)
        images = build_images(image_count, image_names, file_names)
    else:
        keys = ("iou_digits", "true_positives", "false_positives", "false_negatives")
        digits, *counts = (to_host(state.counters[key]).astype(float) for key in keys)
        values = np.stack([np.asarray(decode_iou_sums(digits)), *counts], axis=1)
        rows = ClassTerms(np.zeros(len(classes), int), np.arange(len(classes)), values)
    labels = classes.tolist()
    if len(set(labels)) < len(labels):  # as with detectron2's separate indices
        kinds = np.where(accumulator.is_thing, "thing", "stuff")
        default_names = [f"{kind} {label}" for kind, label in zip(kinds, labels, strict=True)]
        class_names = default_names if class_names is None else class_names
        labels = list(range(len(labels)))
    names = resolve_class_names(labels, [True] * len(labels), class_names)
    return PanopticReport(PanopticEvaluation(classes, names, images, load_maps, rows, accumulator))


def build_images(
    image_count: int, image_names: ImageNames | None, file_names: list[str] | None = None
) -> Images:
    """Identify images by `image_names`, or else by position."""
    ids = positions = np.arange(image_count)
    if image_names is not None:
        ids = resolve_image_names(positions, False, image_names)
    names = get_default_file_names(ids) if file_names is None else np.array(file_names, object)
    return Images(ids, names, positions)


def resolve_semantic_names(class_count: int, class_names: ClassNames | None) -> list[str]:
    """Name each class. A list of another length would probably shift the names, and raises."""
    names = resolve_class_names(range(class_count), [True] * class_count, class_names)
    if not (class_names is None or isinstance(class_names, Mapping)) and (
        len(class_names) > class_count
    ):
        raise ValueError(
            f"Got {len(class_names):,} class names for {class_count:,} classes. Omit the names of "
            "ignored values, such as that of 0 under `reduce_zero_label`."
        )
    return names


def _parse_image_ids(image_count: int, image_ids: ImageNames | None) -> list[Any] | None:
    """Validate the argument `image_ids`, under that name."""
    if image_ids is None:
        return None
    return list(resolve_image_names(np.arange(image_count), False, image_ids, "image_ids").tolist())


def _fetch_jax_array(value: Any) -> Any:
    """Copy a JAX array to the host, since the number of an image's nonzero cells is not fixed."""
    if not (is_array(value) and has_fixed_shapes(value)):
        return value
    return to_host(as_floats(value) if is_logits(value) else value)
