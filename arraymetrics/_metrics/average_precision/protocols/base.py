"""The interface of a benchmark's rules. Matching and the curves are the same for all benchmarks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from arraymetrics._array.backend import mean
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances import limits
from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.inputs.fields import Field, Role
from arraymetrics._instances.inputs.target_flags import TARGET_FLAGS, combine_ignore_flags
from arraymetrics._instances.matching.rules import ChoiceRule, Scope
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.average_precision.parameters import Parameters

NAMED_IOUS = {"50": 0.5, "75": 0.75}
ALL_AREAS = {"all": (0, 1e10)}


class Defaults(NamedTuple):
    """The values of the settings that the user leaves out."""

    iou_thresholds: tuple[float, ...]
    rec_thresholds: tuple[float, ...]
    max_detection_thresholds: tuple[int, ...]
    area_ranges: Mapping[str, tuple[float, float]]  # "all" first


class Roles(NamedTuple):
    """The predictions and targets of a block, with the role flags that a protocol gives them."""

    preds: Instances
    targets: Instances
    digest_columns: Sequence[Array]  # each [targets]: the protocol's fields, to tell images apart
    pred_flags: Mapping[str, Array] = {}  # for each of the protocol's counters, the rows it counts
    target_flags: Mapping[str, Array] = {}


class SummaryKey(NamedTuple):
    """The definition of one number in the summary."""

    metric: Literal["map", "mar"]
    area: int  # an index into `area_ranges`
    max_detections: int  # the largest limit, except for recall over all areas
    iou: float | None = None  # None for the mean over all thresholds


@dataclass(frozen=True)
class EvalProtocol(ABC):
    """A benchmark's rules. By default a crowd is an ignored target like any other.

    Attributes:
        title: Its name in a report.
        choice: Which of several targets a prediction takes.
        is_strict: Whether a pair must exceed a threshold, and not only reach it.
        limit_scope: Whether a detection limit applies to each class of an image or to the image.
        class_limit: How many predictions of a class are evaluated in the data set, if not all.
        nominal_limit: A detection limit that no model approaches, and so does not size a state.
        inclusive_corners: Whether a box's far corner is one of its pixels, as in `BoxGeometry`.
        uses_mask_area: Whether a predicted mask's area is its own even if its file gives a box.
        has_exact_area: Whether AP is the area under the whole curve, not `integrate_precision`.
        has_fixed_iou_keys: Whether the summary has "map_75" even if there is only one threshold.
        fields: For "preds" and "target", the keys that it adds to each object.
        crowd_column: The target field that marks the crowds whose overlap is measured as COCO's.
        label_lists: As in `InputSchema`.
        frequency_names: For each code that `class_frequencies` may have, its name in result keys.
        counters: The names of the flags that its `Roles` may have.
    """

    title: ClassVar[str]
    choice: ClassVar[ChoiceRule]
    is_strict: ClassVar[bool] = False
    limit_scope: ClassVar[Scope] = "class"
    class_limit: ClassVar[int | None] = None
    nominal_limit: ClassVar[int] = limits.UNLIMITED_DETECTIONS
    inclusive_corners: ClassVar[bool] = False
    uses_mask_area: ClassVar[bool] = False
    has_exact_area: ClassVar[bool] = False
    has_fixed_iou_keys: ClassVar[bool] = True
    fields: ClassVar[Mapping[Role, Mapping[str, Field]]] = {"target": TARGET_FLAGS}
    crowd_column: ClassVar[str | None] = None
    label_lists: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    frequency_names: ClassVar[Mapping[str, str]] = {}
    counters: ClassVar[tuple[str, ...]] = ("plain_crowds",)  # only older saved states count it

    @abstractmethod
    def get_defaults(self, geometries: Sequence[Geometry]) -> Defaults:
        """Return the default settings, or raise for geometries that it cannot evaluate."""

    def assign_roles(
        self, parameters: Parameters, preds: Instances, targets: Instances, per_image: Table
    ) -> Roles:
        """Set the role flags of a block's tables, which have their `shapes` and `is_crowd`."""
        all_false = targets.resolve_flags(None)
        is_marked = combine_ignore_flags(targets.columns, all_false)
        is_ignored = is_marked | targets.columns.get("iscrowd", all_false)
        # The digests in saved states do not include the crowds.
        return Roles(preds, targets._replace(is_ignored=is_ignored), digest_columns=[is_marked])

    def integrate_precision(self, parameters: Parameters, precision: Array) -> Array:
        """Compute AP `[lanes, classes]` from the interpolated precision at `rec_thresholds`.

        `precision` is `[recalls, lanes, classes]`, from the highest recall down.
        """
        return mean(precision, axis=0)

    def define_summary_keys(self, parameters: Parameters) -> dict[str, SummaryKey]:
        """Define the scalars of the result, in order. "map" is the headline."""
        limit = parameters.max_detections
        sizes = {name: index for index, (name, _) in enumerate(parameters.area_ranges) if index}
        keys = {"map": SummaryKey("map", 0, limit)}
        keys |= {f"map_{name}": SummaryKey("map", 0, limit, t) for name, t in NAMED_IOUS.items()}
        if not self.has_fixed_iou_keys and len(parameters.iou_thresholds) == 1:
            del keys["map_75"]
        keys |= {f"map_{name}": SummaryKey("map", area, limit) for name, area in sizes.items()}
        keys |= dict.fromkeys(self.get_class_groups(parameters), keys["map"])
        keys |= self.define_recall_keys(parameters)
        keys |= {f"mar_{name}": SummaryKey("mar", area, limit) for name, area in sizes.items()}
        return keys

    def define_recall_keys(self, parameters: Parameters) -> dict[str, SummaryKey]:
        """Define the summary's recalls over all areas: one for each detection limit."""
        return {
            parameters.get_recall_key(limit): SummaryKey("mar", 0, limit)
            for limit in parameters.max_detection_thresholds
        }

    def get_class_groups(self, parameters: Parameters) -> Mapping[str, Sequence[int]]:
        """Return the summary keys that average AP over only some classes, with their labels."""
        if not parameters.class_frequencies:
            return {}
        return {
            f"map_{name}": [label for label, value in parameters.class_frequencies if value == code]
            for code, name in self.frequency_names.items()
        }

    def count_errors(
        self, parameters: Parameters, counters: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Derive the protocol's deferred errors from the `counters` of all batches."""
        return {}

    def get_error_messages(self, parameters: Parameters) -> Mapping[str, str]:
        """Return a message that contains `{count}` for each name that `count_errors` gives."""
        return {}

    def iter_warnings(self, counts: Mapping[str, float]) -> Iterator[str]:
        """Yield the warnings that follow from the sums of `counters` over all batches."""
        if count := counts["plain_crowds"]:
            yield (
                f"The state was saved by a release that evaluated {count:,.0f} `iscrowd` targets "
                f"as regular targets under the rules of {self.title}. Evaluate those images again."
            )


def require_overlap(protocol: EvalProtocol, geometries: Sequence[Geometry]) -> None:
    """Raise if one of `geometries` is not compared by IoU, as keypoints are not."""
    for geometry in geometries:
        if not geometry.is_overlap:
            raise ValueError(
                f"{protocol.title} has no rules for iou_type={geometry.name!r}. "
                "Use protocol='coco'."
            )
