"""Panoptic quality as a streaming class."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from arraymetrics._array.typing import InputArray
from arraymetrics._core.streaming import run_atomically
from arraymetrics._metrics.segmentation.panoptic.accumulator import PanopticQualityAccumulator
from arraymetrics._metrics.segmentation.panoptic.inputs import PanopticInputs
from arraymetrics._metrics.segmentation.panoptic.options import PanopticOptions
from arraymetrics.numpy._metric import Metric
from arraymetrics.report._image_ids import ImageNames
from arraymetrics.report._names import ClassNames
from arraymetrics.report._segmentation.api import build_panoptic_report
from arraymetrics.report._segmentation.report import PanopticReport


@dataclass(frozen=True, eq=False)
class PanopticQuality(Metric, PanopticOptions):
    """[`panoptic_quality`][arraymetrics.panoptic_quality], accumulated over batches.

    With `diagnostics=True` it keeps the outcome of every segment.

    Examples:
        >>> import numpy as np
        >>> from arraymetrics.numpy import PanopticQuality
        >>> pairs = np.array([[[[0, 1], [0, 2], [7, 0]]]])
        >>> metric = PanopticQuality(things={0}, stuffs={7})
        >>> metric.update(pairs, pairs)
        >>> float(metric.compute()["pq"])
        1.0
    """

    if TYPE_CHECKING:
        accumulator: PanopticQualityAccumulator = field(init=False)

    def __post_init__(self) -> None:
        Metric.__init__(self, self._resolve_settings())

    def update(
        self, preds: PanopticInputs, target: PanopticInputs, *, valid: InputArray | None = None
    ) -> None:
        """Add a batch, with the inputs of [`panoptic_quality`][arraymetrics.panoptic_quality]."""
        super().update(preds, target, valid)

    @run_atomically
    def report(
        self, class_names: ClassNames | None = None, image_names: ImageNames | None = None
    ) -> PanopticReport:
        """Build the report for all batches so far. Its images and intervals need `diagnostics`.

        Args:
            class_names: As for [`panoptic_report`][arraymetrics.panoptic_report].
            image_names: A distinct name for each image, in order of arrival.
        """
        return build_panoptic_report(
            self.accumulator, self._collect_state(), class_names, image_names
        )
