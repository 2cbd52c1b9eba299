"""COCO's rules, as pycocotools applies them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.inputs.target_flags import TARGET_FLAGS, combine_ignore_flags
from arraymetrics._instances.matching.rules import ChoiceRule
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.average_precision.parameters import Parameters
from arraymetrics._metrics.average_precision.protocols.base import (
    ALL_AREAS,
    NAMED_IOUS,
    Defaults,
    EvalProtocol,
    Roles,
    SummaryKey,
)

# Exactly pycocotools' floats: ten of these recalls lie one ulp above their decimal value.
IOUS = tuple(np.linspace(0.5, 0.95, 10).tolist())
RECALLS = tuple(np.linspace(0, 1, 101).tolist())
AREAS = ALL_AREAS | {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


class Coco(EvalProtocol):
    """COCO. Keypoints have defaults and result keys of their own."""

    title = "COCO"
    choice = ChoiceRule(priority="non_ignored", last_on_tie=True, allow_fallback=True)
    fields: ClassVar = {
        "target": TARGET_FLAGS | {"iscrowd": replace(TARGET_FLAGS["iscrowd"], optional=False)}
    }
    crowd_column = "iscrowd"
    counters = ()

    def get_defaults(self, geometries: Sequence[Geometry]) -> Defaults:
        """Return pycocotools' `Params`, for detections or for keypoints."""
        poses = [geometry for geometry in geometries if not geometry.is_overlap]
        if not poses:
            return Defaults(IOUS, RECALLS, (1, 10, 100), AREAS)
        if len(geometries) > 1:
            raise ValueError(
                f"`iou_type` cannot combine {poses[0].name!r} with another type, since its "
                "detection limits and area ranges differ. Use one metric for each."
            )
        areas = {name: bounds for name, bounds in AREAS.items() if name != "small"}
        return Defaults(IOUS, RECALLS, (20,), areas)

    def assign_roles(
        self, parameters: Parameters, preds: Instances, targets: Instances, per_image: Table
    ) -> Roles:
        """Make crowds reusable. Unlike pycocotools, also honor `ignore` and `difficult`."""
        is_crowd = targets.resolve_flags(targets.is_crowd)
        is_ignored = combine_ignore_flags(targets.columns, is_crowd)
        targets = targets._replace(is_ignored=is_ignored, is_reusable=is_crowd)
        return Roles(preds, targets, digest_columns=[is_crowd])

    def define_recall_keys(self, parameters: Parameters) -> dict[str, SummaryKey]:
        """Add the recalls at OKS 0.5 and 0.75 for keypoints."""
        keys = super().define_recall_keys(parameters)
        if all(geometry.is_overlap for geometry in parameters.geometries):
            return keys
        # Those are named "mar_50" and "mar_75", so a detection limit of 50 or 75 needs another key.
        keys = {
            f"mar_top{key.max_detections}" if str(key.max_detections) in NAMED_IOUS else name: key
            for name, key in keys.items()
        }
        limit = parameters.max_detections
        return keys | {f"mar_{n}": SummaryKey("mar", 0, limit, t) for n, t in NAMED_IOUS.items()}
