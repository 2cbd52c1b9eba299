"""The public settings of semantic segmentation, and their validation."""

import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from arraymetrics._core.arguments import as_flag, parse_positive_int
from arraymetrics._metrics.segmentation.semantic.accumulator import SemanticAccumulator

IgnoreIndex: TypeAlias = int | Literal["auto"] | None

MAX_CLASSES = 4096  # the confusion matrix then takes 128 MiB
DEFAULT_IGNORE_INDEX = 255


@dataclass(frozen=True)
class SemanticOptions:
    """The settings of `semantic_iou`. The NumPy and JAX classes inherit them as fields."""

    num_classes: int
    _: KW_ONLY
    ignore_index: IgnoreIndex = "auto"
    reduce_zero_label: bool = False

    def _resolve_settings(self, diagnostics: bool = False) -> SemanticAccumulator:
        """Validate the settings, and build the accumulator."""
        num_classes = parse_positive_int("num_classes", self.num_classes, MAX_CLASSES)
        reduce_zero_label = as_flag("reduce_zero_label", self.reduce_zero_label)
        ignore_index = _parse_ignore_index(self.ignore_index, num_classes, reduce_zero_label)
        may_be_binary = num_classes <= 2 and not reduce_zero_label
        return SemanticAccumulator(
            num_classes,
            ignore_index,
            reduce_zero_label,
            as_flag("diagnostics", diagnostics),
            rejects_white_masks=may_be_binary and self.ignore_index == "auto",
        )


def _parse_ignore_index(value: object, num_classes: int, reduce_zero_label: bool) -> int | None:
    """Convert the setting `ignore_index` to an integer or None, raising if it is ambiguous."""
    if value is None:
        return None
    if isinstance(value, str) and value == "auto":
        if num_classes + reduce_zero_label > DEFAULT_IGNORE_INDEX:
            raise ValueError(
                f"With num_classes={num_classes}, the usual ignore_index of 255 is a class. Pass "
                "the value of unlabeled pixels, such as ignore_index=65535, or None."
            )
        return DEFAULT_IGNORE_INDEX
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or abs(int(value)) >> 31:
        raise ValueError(f"Expected `ignore_index` to be a 32-bit integer or None, got {value!r}.")
    if reduce_zero_label and 0 <= int(value) <= num_classes:
        raise ValueError(
            f"With reduce_zero_label=True, ignore_index={value} could mean a target value or the "
            "class that it becomes. 0 is ignored anyway: pass a value outside the classes, or None."
        )
    return int(value)
