"""Build a detection report from raw input, or from the state that a metric holds."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraymetrics._array.transfer import as_host_array
from arraymetrics._array.typing import InputArray
from arraymetrics._core.accumulator import State
from arraymetrics._core.arguments import check_choice, check_report_state
from arraymetrics._core.evaluation import compute_state, validate_state
from arraymetrics._instances.geometry import list_option_names
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._instances.inputs.per_image import has_names
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import (
    AreaRanges,
    Average,
    BoxFormat,
    Frequencies,
    IouType,
    ProtocolName,
    Sigmas,
    parse_settings,
)
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import IMAGES, PREDS
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.host_matches import copy_matches_to_host
from arraymetrics.report._detection.images import build_images
from arraymetrics.report._detection.report import DetectionReport
from arraymetrics.report._detection.source import (
    SourceData,
    add_input_positions,
    attach_source,
    copy_input_data,
)
from arraymetrics.report._image_ids import ImageNames
from arraymetrics.report._names import ClassNames, resolve_class_names


def detection_report(  # noqa: D417  # `mean_average_precision` documents the other arguments
    preds: Inputs,
    target: Inputs,
    *,
    class_names: ClassNames | None = None,
    valid: InputArray | Sequence[bool] | None = None,
    image_ids: InputArray | Sequence[Any] | None = None,
    image_sizes: InputArray | Sequence[Any] | None = None,
    box_format: BoxFormat = "xyxy",
    iou_type: IouType | Sequence[IouType] = "bbox",
    iou_thresholds: Sequence[float] | None = None,
    rec_thresholds: Sequence[float] | None = None,
    max_detection_thresholds: Sequence[int] | None = None,
    class_metrics: bool = False,
    extended_summary: bool = False,
    average: Average = "macro",
    area_ranges: AreaRanges | None = None,
    sigmas: Sigmas | None = None,
    dilation_ratio: float | None = None,
    num_classes: int | None = None,
    protocol: ProtocolName = "coco",
    class_frequencies: Frequencies | None = None,
    diagnostics: bool = True,
) -> DetectionReport:
    """Evaluate detections once, for tables, operating points, errors, intervals and plots.

    The other arguments and the settings are those of
    [`mean_average_precision`][arraymetrics.mean_average_precision], with a single `iou_type`.

    Args:
        preds: The predictions, in any input format.
        target: The targets, in any input format.
        class_names: A sequence indexed by label, or a mapping from label to name. By default a
            class is named by its label.
        diagnostics: False is faster, but omits matches, confusions and error types.

    Raises:
        TypeError: For a wrong type or dtype, or arrays of several libraries.
        ValueError: For invalid input or settings, and for a label that has no name.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> target = {"boxes": np.array([[0, 0, 10, 10]]), "labels": np.array([0])}
        >>> pred = target | {"scores": np.array([0.9])}
        >>> report = am.detection_report([pred], [target], class_names=["cat"])
        >>> report.to_dict()["map_per_class/cat"]
        1.0
    """
    settings = parse_settings(locals() | {"class_metrics": True, "extended_summary": False})
    _select_iou_type(settings, None)  # raises for several IoU types, before any matching
    accumulator = DetectionAccumulator(settings, warns_of_limit=True)
    per_image = {"valid": valid, "image_ids": image_ids, "image_sizes": image_sizes}
    arguments = accumulator.group_arguments({"preds": preds, "target": target} | per_image)
    preds, target, image_ids = arguments["preds"], arguments["target"], arguments["image_ids"]
    state = compute_state(accumulator, preds, target, valid, image_ids, image_sizes)
    image_names: Any = image_ids if has_names(image_ids) else None
    if image_ids is None and valid is not None:  # positions in the input, padding included
        image_names = np.flatnonzero(as_host_array(valid))
    source = None
    if settings.diagnostics:
        source = copy_input_data(settings, state, preds, target, valid, image_sizes)
    return build_report(accumulator, state, class_names, image_names=image_names, source=source)


def build_report(
    accumulator: DetectionAccumulator,
    state: State,
    class_names: ClassNames | None = None,
    iou_type: str | None = None,
    image_names: ImageNames | None = None,
    class_ids: np.ndarray | None = None,
    source: SourceData | None = None,
) -> DetectionReport:
    """Build the report of a state, with which it shares no memory.

    Args:
        accumulator: The metric that produced `state`.
        state: Its state, in any array library.
        class_names: A sequence indexed by class id, or a mapping from class id to name.
        iou_type: The IoU type to report, if the metric has several.
        image_names: Names to use instead of the images' ids or positions.
        class_ids: `[classes]`, the ids that the report shows for the labels 0, 1 and so on. By
            default it shows the labels.
        source: The shapes and the file names of the input, which a state does not keep.
    """
    settings = accumulator.settings
    iou_type = _select_iou_type(settings, iou_type)
    if "class" not in settings.scopes:
        raise ValueError(
            "A report needs matches within each class, which average='micro' computes only with "
            "class_metrics=True. Pass that to the metric."
        )
    check_report_state(state.tables[PREDS]["label"])
    other_types = set(settings.iou_type) - {iou_type}
    unused_options: dict[str, Any] = dict.fromkeys(list_option_names(other_types))
    report_settings = dataclasses.replace(
        settings,
        iou_type=(iou_type,),
        geometries=(settings.geometries[settings.iou_type.index(iou_type)],),
        class_metrics=False,
        extended_summary=False,
        **unused_options,
    )
    if source is not None:
        state = add_input_positions(state)
    tables = validate_state(accumulator, state).tables
    matches = copy_matches_to_host(report_settings, tables, class_ids)
    names = resolve_class_names(
        matches.class_ids.tolist(), matches.mark_present_classes().tolist(), class_names
    )
    has_ids = bool(state.counters["images_with_ids"] > 0)
    images = build_images(state.tables[IMAGES], matches, has_ids, image_names)
    if source is not None:
        matches, images = attach_source(source, state.tables[IMAGES], matches, images)
    key_prefix = f"{iou_type}_" if len(settings.iou_type) > 1 else ""
    return DetectionReport(Evaluation(matches, images, names), key_prefix)


def _select_iou_type(settings: Settings, iou_type: str | None) -> str:
    """Validate `iou_type`, which may be None only if `settings` have a single IoU type."""
    if iou_type is not None:
        check_choice("iou_type", iou_type, settings.iou_type)
    elif len(settings.iou_type) > 1:
        choices = " or ".join(map(repr, settings.iou_type))
        raise ValueError(f"A report covers one IoU type. Pass iou_type={choices}.")
    return iou_type or settings.iou_type[0]
