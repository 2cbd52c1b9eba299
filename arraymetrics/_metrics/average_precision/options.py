"""Parse and validate the detection settings as users give them."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from arraymetrics._core.arguments import (
    as_flag,
    build_settings,
    check_choice,
    parse_number_list,
    parse_positive_int,
)
from arraymetrics._instances import limits
from arraymetrics._instances.geometry import GEOMETRIES
from arraymetrics._instances.geometry.box_ops import BOX_FORMATS, BoxFormat
from arraymetrics._metrics.average_precision.protocols import PROTOCOLS
from arraymetrics._metrics.average_precision.protocols.base import EvalProtocol
from arraymetrics._metrics.average_precision.settings import Settings

IouType: TypeAlias = Literal["bbox", "segm", "boundary", "keypoints", "polygon"]
Average: TypeAlias = Literal["macro", "micro"]
ProtocolName: TypeAlias = Literal[
    "coco", "lvis", "lvis_fixed", "voc07", "voc", "dota", "ultralytics", "openimages"
]
Backend: TypeAlias = Literal["pycocotools", "faster_coco_eval"]  # torchmetrics' choices
BACKENDS = get_args(Backend)

AreaRanges: TypeAlias = Mapping[str, Sequence[float]] | Sequence[Sequence[Any]]
Sigmas: TypeAlias = Sequence[float] | Mapping[int, Sequence[float]]
Frequencies: TypeAlias = Mapping[int, str] | Sequence[tuple[int, str]]


@dataclass(frozen=True, kw_only=True)
class DetectionOptions:
    """The keywords of `mean_average_precision`. The NumPy and JAX classes inherit them."""

    box_format: BoxFormat = "xyxy"
    iou_type: IouType | Sequence[IouType] = "bbox"
    iou_thresholds: Sequence[float] | None = None
    rec_thresholds: Sequence[float] | None = None
    max_detection_thresholds: Sequence[int] | None = None
    class_metrics: bool = False
    extended_summary: bool = False
    average: Average = "macro"
    area_ranges: AreaRanges | None = None
    sigmas: Sigmas | None = None
    dilation_ratio: float | None = None
    num_classes: int | None = None
    protocol: ProtocolName = "coco"
    class_frequencies: Frequencies | None = None

    def _resolve_settings(self) -> Settings:
        """Parse these options, and replace each by its validated, hashable value."""
        settings = parse_settings(vars(self))
        vars(self).update({name: getattr(settings, name) for name in OPTION_NAMES})
        return settings


OPTION_NAMES = tuple(field.name for field in dataclasses.fields(DetectionOptions))


def parse_settings(arguments: Mapping[str, Any], *, is_format_fixed: bool = False) -> Settings:
    """Validate the settings among a call's `arguments`, and fill in the protocol's defaults.

    `is_format_fixed` says that `box_format` comes from a file format and not from the user.
    """
    options = build_settings(DetectionOptions, arguments)
    check_choice("box_format", options.box_format, BOX_FORMATS)
    check_choice("average", options.average, get_args(Average))
    check_choice("protocol", options.protocol, tuple(PROTOCOLS))
    protocol, iou_types = PROTOCOLS[options.protocol], _parse_iou_types(options.iou_type)

    geometry_options = _parse_geometry_options(options, iou_types)
    diagnostics = as_flag("diagnostics", arguments.get("diagnostics", False))
    shared_options = {
        "box_format": options.box_format,
        "inclusive_corners": protocol.inclusive_corners,
        "is_format_fixed": is_format_fixed,
        "keeps_boxes": diagnostics,
    }
    geometries = tuple(
        build_settings(GEOMETRIES[name], shared_options | geometry_options) for name in iou_types
    )

    defaults = protocol.get_defaults(geometries)
    ious = _parse_fractions("iou_thresholds", options.iou_thresholds, limits.IOU_THRESHOLDS)
    recalls = _parse_fractions("rec_thresholds", options.rec_thresholds, limits.RECALL_THRESHOLDS)
    detection_limits = _parse_detection_limits(options.max_detection_thresholds)
    class_count = options.num_classes
    if class_count is not None:
        class_count = parse_positive_int("num_classes", class_count, limits.CLASSES)
    return Settings(
        box_format=options.box_format,
        iou_type=iou_types,
        iou_thresholds=ious or defaults.iou_thresholds,
        rec_thresholds=recalls or defaults.rec_thresholds,
        max_detection_thresholds=detection_limits or defaults.max_detection_thresholds,
        class_metrics=as_flag("class_metrics", options.class_metrics),
        extended_summary=as_flag("extended_summary", options.extended_summary),
        average=options.average,
        area_ranges=_parse_area_ranges(options.area_ranges, defaults.area_ranges),
        num_classes=class_count,
        protocol=options.protocol,
        class_frequencies=_parse_class_frequencies(options, protocol),
        diagnostics=diagnostics,
        geometries=geometries,
        eval_protocol=protocol,
        **geometry_options,
    )


def _parse_iou_types(iou_type: Any) -> tuple[str, ...]:
    """Return one name or several as a tuple without duplicates."""
    names = tuple(iou_type) if isinstance(iou_type, list | tuple) and iou_type else (iou_type,)
    for name in names:
        check_choice("iou_type", name, tuple(GEOMETRIES))
    return tuple(GEOMETRIES[name].name for name in dict.fromkeys(names))


def _parse_geometry_options(options: DetectionOptions, iou_types: Sequence[str]) -> dict[str, Any]:
    """Parse the options that belong to one of `iou_types`, and reject those of other geometries."""
    parsed = {}
    for iou_type, geometry in GEOMETRIES.items():
        for name, parse_option in geometry.option_parsers.items():
            if iou_type in iou_types:
                parsed[name] = parse_option(getattr(options, name))
            elif getattr(options, name) is not None:
                raise ValueError(f"`{name}` applies only to iou_type={iou_type!r}.")
    return parsed


def _parse_class_frequencies(
    options: DetectionOptions, protocol: EvalProtocol
) -> tuple[tuple[int, str], ...]:
    """Return pairs of a label and its frequency code, in order of label."""
    if options.class_frequencies is None or not len(options.class_frequencies):
        return ()
    if not protocol.frequency_names or options.average != "macro":
        names = " or ".join(repr(name) for name, p in PROTOCOLS.items() if p.frequency_names)
        raise ValueError(
            f"`class_frequencies` applies only to protocol={names}, with average='macro'."
        )
    *codes, last_code = map(repr, protocol.frequency_names)
    expected = f"Expected `class_frequencies` to map labels to {', '.join(codes)} or {last_code}"
    try:
        items = dict(options.class_frequencies).items()
        frequencies = sorted((operator.index(label), str(code)) for label, code in items)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}.") from error
    for label, code in frequencies:
        if code not in protocol.frequency_names or not 0 <= label <= limits.LABEL:
            raise ValueError(f"{expected}, got {label}: {code!r}.")
    return tuple(frequencies)


def _is_unset(values: Any) -> bool:
    return values is None or (isinstance(values, list) and not values)  # as torchmetrics reads []


def _parse_fractions(name: str, values: Any, max_count: int) -> tuple[float, ...]:
    """Parse a list of up to `max_count` numbers in [0, 1]. An unset list gives ()."""
    if _is_unset(values):
        return ()
    fractions = tuple(map(float, parse_number_list(name, values, max_count)))
    if not all(0 <= fraction <= 1 for fraction in fractions):
        raise ValueError(f"Expected `{name}` to lie in [0, 1], got {list(fractions)}.")
    return fractions


def _parse_detection_limits(values: Any) -> tuple[int, ...]:
    """Parse `max_detection_thresholds` into ascending integers. An unset list gives ()."""
    name = "max_detection_thresholds"
    numbers = () if _is_unset(values) else parse_number_list(name, values, limits.DETECTION_LIMITS)
    return tuple(sorted(parse_positive_int(name, n, limits.UNLIMITED_DETECTIONS) for n in numbers))


def _parse_area_ranges(
    ranges: Any, default: Mapping[str, tuple[float, float]]
) -> tuple[tuple[str, tuple[float, float]], ...]:
    """Parse `area_ranges` into pairs of a name and its bounds, "all" first."""
    ranges = default if ranges is None else ranges
    try:
        if not isinstance(ranges, Mapping) and not isinstance(ranges[0][0], str):
            # Unnamed bounds take the default's names if they are as many, and else COCO's.
            coco_names = ("all", "small", "medium", "large")[len(ranges) == 3 :]
            ranges = zip(
                default if len(ranges) == len(default) else coco_names, ranges, strict=True
            )
        by_name = {"all": default["all"], **dict(ranges)}
        parsed = tuple((name, (float(low), float(high))) for name, (low, high) in by_name.items())
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            "Expected `area_ranges` to map names to (low, high), or to list those pairs for small, "
            "medium and large objects, optionally after one for all."
        ) from error
    if len(parsed) > limits.AREA_RANGES:
        raise ValueError(
            f"`area_ranges` has {len(parsed)} with 'all'; the limit is {limits.AREA_RANGES}."
        )
    for name, (low, high) in parsed:
        if not isinstance(name, str) or name.isdigit() or name.endswith("per_class"):
            raise ValueError(f"The area range name {name!r} could clash with another result key.")
        if not low <= high:
            raise ValueError(f"Expected low <= high in area range {name!r}, got ({low}, {high}).")
    return parsed
