"""The rules by which ultralytics validates a model. docs/differences.md names the release."""

from collections.abc import Sequence

from arraymetrics._instances import limits
from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.matching.rules import ChoiceRule
from arraymetrics._metrics.average_precision.protocols.base import ALL_AREAS, Defaults, EvalProtocol
from arraymetrics._metrics.average_precision.protocols.coco import RECALLS

# ultralytics rounds both IoUs and thresholds to float32, so a pair exactly on a decimal meets it.
_IOUS = tuple(percent / 100 for percent in range(50, 100, 5))


class Ultralytics(EvalProtocol):
    """Ultralytics: COCO's matching and curve, except that a tie goes to the first target."""

    title = "Ultralytics"
    choice = ChoiceRule(priority="non_ignored", last_on_tie=False, allow_fallback=True)
    limit_scope = "image"

    def get_defaults(self, geometries: Sequence[Geometry]) -> Defaults:
        """Return COCO's thresholds, without a detection limit or area ranges."""
        if len(geometries) > 1 and not all(geometry.is_overlap for geometry in geometries):
            raise ValueError(
                "`iou_type` cannot combine 'keypoints' with another type. Use one metric for each."
            )
        return Defaults(_IOUS, RECALLS, (limits.UNLIMITED_DETECTIONS,), ALL_AREAS)
