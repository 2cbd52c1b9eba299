"""The public settings of panoptic quality, and their validation."""

import numbers
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from arraymetrics._core.arguments import as_flag, parse_positive_int
from arraymetrics._metrics.segmentation.panoptic.accumulator import PanopticQualityAccumulator
from arraymetrics._metrics.segmentation.panoptic.settings import (
    DEFAULT_MAX_SEGMENTS,
    MAX_CLASS_ID,
    MAX_SEGMENTS,
    PanopticSettings,
)


@dataclass(frozen=True)
class PanopticOptions:
    """The settings of `panoptic_quality`. The NumPy and JAX classes inherit them as fields."""

    things: Iterable[int]
    stuffs: Iterable[int]
    _: KW_ONLY
    allow_unknown_preds_category: bool = False
    label_divisor: int | None = None
    max_segments: int = DEFAULT_MAX_SEGMENTS
    diagnostics: bool = False

    def _resolve_settings(self) -> PanopticQualityAccumulator:
        """Validate the settings, replace them by hashable values, and build the accumulator."""
        divisor = self.label_divisor
        if divisor is not None:
            divisor = parse_positive_int("label_divisor", divisor, 2**31 - 1)
        settings = PanopticSettings(
            _parse_class_ids("things", self.things),
            _parse_class_ids("stuffs", self.stuffs),
            as_flag("allow_unknown_preds_category", self.allow_unknown_preds_category),
            divisor,
            as_flag("diagnostics", self.diagnostics),
            parse_positive_int("max_segments", self.max_segments, MAX_SEGMENTS),
        )
        if not settings.classes:
            raise ValueError("`things` and `stuffs` are both empty. Pass the class ids in them.")
        vars(self).update(things=settings.things, stuffs=settings.stuffs)
        return PanopticQualityAccumulator(settings)


def _parse_class_ids(name: str, values: Any) -> tuple[int, ...]:
    """Convert the argument `name`, an iterable or array of class ids, to a sorted tuple."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, Iterable):
        raise ValueError(f"Expected `{name}` to be a collection of class ids, got {values!r}.")
    class_ids = set()
    for value in values:
        if not (isinstance(value, numbers.Integral) and 0 <= int(value) <= MAX_CLASS_ID):
            raise ValueError(
                f"Expected `{name}` to hold integers from 0 to {MAX_CLASS_ID:,}, got {value!r}."
            )
        class_ids.add(int(value))
    return tuple(sorted(class_ids))
