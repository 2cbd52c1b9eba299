"""Semantic segmentation as a streaming class."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from arraymetrics._array.typing import InputArray
from arraymetrics._core.streaming import run_atomically
from arraymetrics._metrics.segmentation.label_maps import LabelMaps
from arraymetrics._metrics.segmentation.semantic.accumulator import SemanticAccumulator
from arraymetrics._metrics.segmentation.semantic.options import SemanticOptions
from arraymetrics.numpy._metric import Metric
from arraymetrics.report._image_ids import ImageNames
from arraymetrics.report._names import ClassNames
from arraymetrics.report._segmentation.api import build_semantic_report
from arraymetrics.report._segmentation.report import SegmentationReport


@dataclass(frozen=True, eq=False)
class SemanticIoU(Metric, SemanticOptions):
    """[`semantic_iou`][arraymetrics.semantic_iou], accumulated over batches.

    With `diagnostics=True` it also stores the counts of each image, for a report.

    Examples:
        >>> import numpy as np
        >>> from arraymetrics.numpy import SemanticIoU
        >>> metric = SemanticIoU(num_classes=2)
        >>> metric.update(np.array([[[0, 1, 1]]]), np.array([[[0, 0, 1]]]))
        >>> float(metric.compute()["miou"])
        0.5
    """

    if TYPE_CHECKING:
        accumulator: SemanticAccumulator = field(init=False)

    diagnostics: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        Metric.__init__(self, self._resolve_settings(self.diagnostics))

    def update(
        self, preds: LabelMaps, target: LabelMaps, *, valid: InputArray | None = None
    ) -> None:
        """Add a batch, with the arguments of [`semantic_iou`][arraymetrics.semantic_iou]."""
        super().update(preds, target, valid)

    @run_atomically
    def report(
        self, class_names: ClassNames | None = None, image_names: ImageNames | None = None
    ) -> SegmentationReport:
        """Build the report for all batches so far. Its images and intervals need `diagnostics`.

        Args:
            class_names: As for [`semantic_report`][arraymetrics.semantic_report].
            image_names: A distinct name for each image, in order of arrival.
        """
        return build_semantic_report(
            self.accumulator, self._collect_state(), class_names, image_names
        )
