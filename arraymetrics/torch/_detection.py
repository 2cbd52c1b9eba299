"""Mean average precision as a `torchmetrics.Metric`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import check_choice
from arraymetrics._core.serialization import get_column_key
from arraymetrics._core.user_warnings import warn_caller
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import (
    BACKENDS,
    OPTION_NAMES,
    AreaRanges,
    Average,
    Backend,
    BoxFormat,
    Frequencies,
    IouType,
    ProtocolName,
    Sigmas,
    parse_settings,
)
from arraymetrics._metrics.average_precision.state.tables import IMAGES, PREDS
from arraymetrics._metrics.average_precision.validation import describe_exceeded_limit
from arraymetrics.report import DetectionReport
from arraymetrics.report._detection.api import build_report
from arraymetrics.report._image_ids import ImageNames
from arraymetrics.report._names import ClassNames
from arraymetrics.torch._metric import Metric

# Exposed as attributes, as in torchmetrics. `num_classes` is not, because subclasses often set it.
_SETTING_ATTRIBUTES = set(OPTION_NAMES) - {"num_classes"} | {"diagnostics"}


class _ReadOnlyList(list[Any]):
    """Compares equal to a list, as torchmetrics' thresholds do, but raises on modification."""

    def _reject_mutation(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("The thresholds are read-only; pass them to the constructor.")

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_mutation
    append = extend = insert = pop = remove = clear = reverse = sort = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReadOnlyList, (list(self),)


class MeanAveragePrecision(Metric):
    """Mean average precision, with torchmetrics' interface and by default pycocotools' numbers.

    The settings are those of [`mean_average_precision`][arraymetrics.mean_average_precision], and
    are read-only. `backend` is validated but has no effect. Other keywords are passed to
    `torchmetrics.Metric`.

    Attributes:
        diagnostics: Whether to store the data for a report's matches, confusions and errors.
        warn_on_many_detections: Whether to warn if an image has more predictions than the largest
            of `max_detection_thresholds`.

    Examples:
        >>> import torch
        >>> from arraymetrics.torch import MeanAveragePrecision
        >>> image = {"boxes": torch.tensor([[0, 0, 10, 10]]), "labels": torch.tensor([0])}
        >>> metric = MeanAveragePrecision()
        >>> metric.update([image | {"scores": torch.tensor([0.9])}], [image])
        >>> metric.compute()["map"]
        tensor(1.)
    """

    if TYPE_CHECKING:  # TorchScript would try to compile the class
        accumulator: DetectionAccumulator

    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    warn_on_many_detections: bool = True

    def __init__(
        self,
        box_format: BoxFormat = "xyxy",
        iou_type: IouType | Sequence[IouType] = "bbox",
        iou_thresholds: Sequence[float] | None = None,
        rec_thresholds: Sequence[float] | None = None,
        max_detection_thresholds: Sequence[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: Average = "macro",
        backend: Backend = "pycocotools",
        *,
        area_ranges: AreaRanges | None = None,
        sigmas: Sigmas | None = None,
        dilation_ratio: float | None = None,
        num_classes: int | None = None,
        protocol: ProtocolName = "coco",
        class_frequencies: Frequencies | None = None,
        diagnostics: bool = False,
        **kwargs: Any,
    ) -> None:
        settings = parse_settings(locals())
        check_choice("backend", backend, BACKENDS)
        super().__init__(DetectionAccumulator(settings), **kwargs)
        for name in _SETTING_ATTRIBUTES:
            value = getattr(settings, name)
            vars(self)[name] = _ReadOnlyList(value) if name.endswith("thresholds") else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SETTING_ATTRIBUTES and name in vars(self):
            # Assigning the current value is allowed, and has no effect.
            settings = self.accumulator.settings
            if parse_settings(vars(settings) | {name: value}) != settings:
                raise AttributeError(
                    f"`{name}` is read-only, because the state depends on it; pass "
                    f"{name}={value!r} to the constructor."
                )
        else:
            super().__setattr__(name, value)

    def update(
        self,
        preds: Inputs,
        target: Inputs,
        *,
        valid: InputArray | None = None,
        image_ids: InputArray | None = None,
        image_sizes: InputArray | None = None,
    ) -> None:
        """Add a batch.

        The arguments are those of [`mean_average_precision`][arraymetrics.mean_average_precision].
        Batches go to a bounded buffer, so most calls without masks need no host synchronization.
        """
        self._add_inputs(preds, target, valid, image_ids, image_sizes)
        if self.warn_on_many_detections and isinstance(preds, Sequence):
            self._warn_if_limit_exceeded(
                max((image["labels"].shape[0] for image in preds), default=0)
            )

    def compute(self) -> dict[str, Any]:
        """Compute the result for all batches, on the metric's device. Scalars are float32."""
        result = self._compute_in_inference_mode()
        pred_count_chunks = self._get_state_attributes()[get_column_key(IMAGES, PREDS)]
        if not pred_count_chunks:  # without images, torchmetrics returns only the summary
            result = {
                key: value
                for key, value in result.items()
                if key == "classes" or _is_summary_scalar(key, value)
            }
        elif self.warn_on_many_detections:
            # `update` counts the predictions of lists only, since that needs no values.
            self._warn_if_limit_exceeded(int(torch.cat(pred_count_chunks).max()))
        # Each original is freed once it is copied, since an extended summary can be large.
        return {key: _copy_result_value(key, result.pop(key)) for key in list(result)}

    def report(
        self,
        class_names: ClassNames | None = None,
        iou_type: IouType | None = None,
        image_names: ImageNames | None = None,
    ) -> DetectionReport:
        """Build the detailed report for all batches. As with `compute`, every rank must call it."""
        state = self._gather_global_state()
        return build_report(self.accumulator, state, class_names, iou_type, image_names)

    def coco_to_tm(
        self,
        coco_preds: str | os.PathLike[str],
        coco_target: str | os.PathLike[str],
        iou_type: IouType | Sequence[IouType] = ("bbox",),
        backend: Backend = "pycocotools",
    ) -> tuple[list[dict[str, Tensor]], list[dict[str, Tensor]]]:
        """Read COCO files into `(preds, target)` for `update`. Boxes are xywh, as in the files."""
        from arraymetrics.coco import coco_to_tm

        check_choice("backend", backend, BACKENDS)
        preds, target = map_leaves(torch.as_tensor, coco_to_tm(coco_preds, coco_target, iou_type))
        return preds, target

    def _warn_if_limit_exceeded(self, pred_count: int) -> None:
        """Warn if `pred_count`, the largest of any image, exceeds the detection limit."""
        settings = self.accumulator.settings
        if pred_count > settings.max_detections:
            warn_caller(
                f"{describe_exceeded_limit(settings)} To disable this warning, set the attribute "
                "`warn_on_many_detections` to False."
            )


def _is_summary_scalar(key: str, value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0 and not key.endswith("per_class")


def _copy_result_value(key: str, value: Any) -> Any:
    """Copy an entry of the result, as float32 where torchmetrics returns float32."""
    if _is_summary_scalar(key, value) or key.endswith("per_class"):
        return value.to(torch.float32, copy=True)
    return map_leaves(Tensor.clone, value)
