"""Panoptic quality as a `torchmetrics.Metric`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._metrics.segmentation.panoptic.accumulator import PanopticQualityAccumulator
from arraymetrics._metrics.segmentation.panoptic.inputs import PanopticInputs
from arraymetrics._metrics.segmentation.panoptic.options import PanopticOptions
from arraymetrics._metrics.segmentation.panoptic.settings import DEFAULT_MAX_SEGMENTS
from arraymetrics.report._image_ids import ImageNames
from arraymetrics.report._names import ClassNames
from arraymetrics.report._segmentation.api import build_panoptic_report
from arraymetrics.report._segmentation.report import PanopticReport
from arraymetrics.torch._keywords import accept_preds_alias
from arraymetrics.torch._metric import Metric


class PanopticQuality(Metric):
    """Panoptic, segmentation and recognition quality, by the rules of COCO's panopticapi.

    The settings and results are those of [`panoptic_quality`][arraymetrics.panoptic_quality]. With
    `diagnostics=True` it keeps the outcome of every segment. Other keywords are passed to
    `torchmetrics.Metric`.

    Examples:
        >>> import torch
        >>> from arraymetrics.torch import PanopticQuality
        >>> pairs = torch.tensor([[[[0, 1], [0, 2], [7, 0]]]])
        >>> float(PanopticQuality(things={0}, stuffs={7})(pairs, pairs)["pq"])
        1.0
    """

    if TYPE_CHECKING:
        accumulator: PanopticQualityAccumulator

    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        things: Iterable[int],
        stuffs: Iterable[int],
        *,
        allow_unknown_preds_category: bool = False,
        label_divisor: int | None = None,
        max_segments: int = DEFAULT_MAX_SEGMENTS,
        diagnostics: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(build_settings(PanopticOptions, locals())._resolve_settings(), **kwargs)

    @accept_preds_alias
    def update(
        self, preds: PanopticInputs, target: PanopticInputs, *, valid: InputArray | None = None
    ) -> None:
        """Add a batch, with the inputs of [`panoptic_quality`][arraymetrics.panoptic_quality]."""
        self._add_inputs(preds, target, valid)

    def compute(self) -> dict[str, Tensor]:
        """Compute the scores over all batches, in float64 where the device supports it."""
        result: dict[str, Tensor] = super().compute()
        return result

    def report(
        self, class_names: ClassNames | None = None, image_names: ImageNames | None = None
    ) -> PanopticReport:
        """Build the report for all batches. As with `compute`, every rank must call it.

        Args:
            class_names: As for [`panoptic_report`][arraymetrics.panoptic_report].
            image_names: A distinct name for each image, in the data set's order. The report's
                images and intervals need `diagnostics`.
        """
        return build_panoptic_report(
            self.accumulator, self._gather_global_state(), class_names, image_names
        )
