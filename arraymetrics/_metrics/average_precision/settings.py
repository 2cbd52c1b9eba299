"""The detection settings with their protocol, translated for the input and matching layers."""

import functools
import math
from dataclasses import dataclass, field

from arraymetrics._instances import limits
from arraymetrics._instances.geometry.base import PairFilter
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.matching.rules import MatchRules
from arraymetrics._instances.schema import InputSchema, build_schema
from arraymetrics._metrics.average_precision.parameters import Parameters
from arraymetrics._metrics.average_precision.protocols.base import EvalProtocol

BACKGROUND_IOU = 0.1  # TIDE's: with less overlap, a prediction is near no target


@dataclass(frozen=True, kw_only=True)
class Settings(Parameters):
    """Everything that defines a detection evaluation. `options.parse_settings` creates it."""

    eval_protocol: EvalProtocol = field(repr=False)  # the one that `protocol` names

    def __post_init__(self) -> None:
        self.check_class_count(self.num_classes or 1)

    def check_class_count(self, class_count: int) -> None:
        """Raise a `ValueError` if the curves of `class_count` classes exceed a size limit."""
        limits.check_class_count(class_count, self.iou_thresholds, self.rec_thresholds)
        if self.extended_summary:
            axes = self.iou_thresholds, self.rec_thresholds, self.area_ranges
            entry_count = math.prod(map(len, (*axes, self.max_detection_thresholds)))
            limits.check_limit(
                "entries in the `precision` of `extended_summary`",
                entry_count * (class_count if self.average == "macro" else 1),
                limits.SUMMARY_ENTRIES,
                "Use fewer thresholds, `area_ranges` or `max_detection_thresholds`.",
            )

    @functools.cached_property
    def schema(self) -> InputSchema:
        """The keys that the predictions and targets may have."""
        protocol = self.eval_protocol
        return build_schema(self.geometries, protocol.fields, protocol.label_lists)

    @functools.cached_property
    def match_rules(self) -> MatchRules:
        """The rules of matching within a class. Other scopes replace `scope`."""
        protocol = self.eval_protocol
        return MatchRules(
            thresholds=Thresholds(self.iou_thresholds, protocol.is_strict),
            choice=protocol.choice,
            area_ranges=tuple(bounds for _, bounds in self.area_ranges),
            max_detections=self.max_detections,
            limit_scope=protocol.limit_scope,
        )

    @property
    def class_agnostic_rules(self) -> MatchRules:
        """The rules by which diagnostics match again: across classes, over all areas, unlimited."""
        rules = self.match_rules
        return MatchRules(rules.thresholds, rules.choice, rules.area_ranges[:1], scope="image")

    @functools.cached_property
    def pair_filter(self) -> PairFilter:
        """The pairs that matching, diagnostics and an extended summary can ask for."""
        min_similarity = 0.0 if self.extended_summary else min(self.iou_thresholds)
        if self.diagnostics:
            min_similarity = min(min_similarity, BACKGROUND_IOU)
        is_class_agnostic = "image" in self.scopes or self.diagnostics
        return PairFilter(min_similarity, is_class_agnostic, self.eval_protocol.crowd_column)
