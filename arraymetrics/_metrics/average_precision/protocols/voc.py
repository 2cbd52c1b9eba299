"""Pascal VOC's rules, as its development kit applies them."""

from collections.abc import Mapping, Sequence

import numpy as np

from arraymetrics._array.indexing import mask_rows
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances import limits
from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.matching.rules import ChoiceRule
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.average_precision.parameters import Parameters
from arraymetrics._metrics.average_precision.protocols.base import (
    ALL_AREAS,
    Defaults,
    EvalProtocol,
    Roles,
    require_overlap,
)
from arraymetrics._metrics.average_precision.protocols.coco import RECALLS

# Three of these lie one ulp above their decimal value, as they did for the published numbers.
_ELEVEN_RECALLS = tuple(np.arange(0.0, 1.1, 0.1).tolist())


class Voc07(EvalProtocol):
    """VOC until 2009: the mean precision at eleven recalls."""

    title = "VOC 2007"
    choice = ChoiceRule(priority=None, last_on_tie=False, allow_fallback=False)
    inclusive_corners = True
    has_fixed_iou_keys = False

    def get_defaults(self, geometries: Sequence[Geometry]) -> Defaults:
        """Return an IoU of 0.5, without a detection limit or area ranges."""
        require_overlap(self, geometries)
        return Defaults((0.5,), _ELEVEN_RECALLS, (limits.UNLIMITED_DETECTIONS,), ALL_AREAS)

    def assign_roles(
        self, parameters: Parameters, preds: Instances, targets: Instances, per_image: Table
    ) -> Roles:
        """Let any number of predictions match a difficult target."""
        roles = super().assign_roles(parameters, preds, targets, per_image)
        return roles._replace(targets=roles.targets._replace(is_reusable=roles.targets.is_ignored))

    def count_errors(
        self, parameters: Parameters, counters: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Count the target boxes as errors if all are normalized, since each gains a pixel."""
        if not self._needs_pixels(parameters):
            return {}
        is_none_in_pixels = counters["pixel_boxes"] == 0
        return {"normalized_boxes": mask_rows(is_none_in_pixels, counters["unit_boxes"])}

    def get_error_messages(self, parameters: Parameters) -> Mapping[str, str]:
        """Return the message for normalized boxes."""
        if not self._needs_pixels(parameters):
            return {}
        return {
            "normalized_boxes": (
                "All {count} target boxes lie within [0, 1] or nearly, but the rules of "
                f"{self.title} add a pixel to each side. Give the boxes in pixels, or pass "
                "`image_sizes`."
            )
        }

    def _needs_pixels(self, parameters: Parameters) -> bool:
        return self.inclusive_corners and "bbox" in parameters.iou_type


class Voc(Voc07):
    """VOC from 2010: the area under the curve. The recall thresholds serve only to plot it."""

    title = "VOC"
    has_exact_area = True

    def get_defaults(self, geometries: Sequence[Geometry]) -> Defaults:
        """Return VOC 2007's defaults with COCO's recall thresholds."""
        return super().get_defaults(geometries)._replace(rec_thresholds=RECALLS)
