"""The rules of a matching."""

import math
from typing import Literal, NamedTuple, TypeAlias

from arraymetrics._instances import limits
from arraymetrics._instances.geometry.thresholds import Thresholds

# A group of rows: those of one image with one label, or all of one image.
Scope: TypeAlias = Literal["class", "image"]


class ChoiceRule(NamedTuple):
    """Which target a prediction takes, among those that meet the threshold. The default is COCO's.

    Targets are compared by `priority` first, then by similarity, then by row.

    Attributes:
        priority: The targets that go before all others, or None to treat all alike. "same_label"
            selects those with the prediction's label, which matters if the scope is "image".
        last_on_tie: Whether the last of equally good targets wins, or else the first.
        allow_fallback: Whether a prediction takes the best target that is still free. If false, it
            stays unmatched when its most similar target is taken, as in VOC. `by_similarity`
            and any `priority` but "same_label" then have no effect.
        by_similarity: Whether the more similar target wins. If false, the row alone decides.
    """

    priority: Literal["non_ignored", "ignored", "same_label"] | None = "non_ignored"
    last_on_tie: bool = True
    allow_fallback: bool = True
    by_similarity: bool = True


class MatchRules(NamedTuple):
    """How predictions are matched to targets.

    Every combination of an area range and a threshold is matched independently.

    Attributes:
        thresholds: The similarities at which a pair matches.
        choice: Which of several targets a prediction takes.
        area_ranges: Inclusive bounds. In each range, an object with an area outside it is ignored.
        scope: The rows that can match each other.
        max_detections: The number of highest-scoring predictions that take part.
        limit_scope: The rows that share one `max_detections`. If `scope` is "image", so is this,
            whatever its value.
    """

    thresholds: Thresholds
    choice: ChoiceRule = ChoiceRule()
    area_ranges: tuple[tuple[float, float], ...] = ((-math.inf, math.inf),)
    scope: Scope = "class"
    max_detections: int = limits.UNLIMITED_DETECTIONS
    limit_scope: Scope = "class"
