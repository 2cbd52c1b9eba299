"""The validated values of the detection settings, which the protocols read."""

from dataclasses import dataclass, field

from arraymetrics._instances import limits
from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.geometry.box_ops import BoxFormat
from arraymetrics._instances.geometry.sigmas import ParsedSigmas
from arraymetrics._instances.matching.rules import Scope


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """What `mean_average_precision` documents: validated, hashable, and with defaults filled in.

    The field names are stored in fingerprints. A new field needs a default, which keeps it out of
    the fingerprints of saved states.
    """

    box_format: BoxFormat
    iou_type: tuple[str, ...]
    iou_thresholds: tuple[float, ...]
    rec_thresholds: tuple[float, ...]
    max_detection_thresholds: tuple[int, ...]  # ascending
    class_metrics: bool
    extended_summary: bool
    average: str
    area_ranges: tuple[tuple[str, tuple[float, float]], ...]  # "all" first
    sigmas: ParsedSigmas | None = None
    dilation_ratio: float | None = None
    num_classes: int | None = None
    protocol: str = "coco"
    class_frequencies: tuple[tuple[int, str], ...] = ()
    diagnostics: bool = False
    geometries: tuple[Geometry, ...] = field(repr=False)  # one for each `iou_type`

    @property
    def max_detections(self) -> int:
        """The largest detection limit, which matching and the headline numbers use."""
        return self.max_detection_thresholds[-1]

    @property
    def max_label(self) -> int:
        """The largest valid label."""
        return self.num_classes - 1 if self.num_classes else limits.LABEL

    @property
    def scopes(self) -> tuple[Scope, ...]:
        """The scopes to match in. The headline numbers use the first, per-class values the last."""
        if self.average == "macro":
            return ("class",)
        return ("image", "class") if self.class_metrics or self.diagnostics else ("image",)

    def get_recall_key(self, max_detections: int | None = None) -> str:
        """Return the result key of recall under a detection limit, by default the largest."""
        max_detections = max_detections or self.max_detections
        return "mar" if max_detections == limits.UNLIMITED_DETECTIONS else f"mar_{max_detections}"
