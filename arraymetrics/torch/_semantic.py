"""Semantic segmentation as a `torchmetrics.Metric`."""

from typing import TYPE_CHECKING, Any

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._metrics.segmentation.label_maps import LabelMaps
from arraymetrics._metrics.segmentation.semantic.accumulator import SemanticAccumulator
from arraymetrics._metrics.segmentation.semantic.options import IgnoreIndex, SemanticOptions
from arraymetrics.report._image_ids import ImageNames
from arraymetrics.report._names import ClassNames
from arraymetrics.report._segmentation.api import build_semantic_report
from arraymetrics.report._segmentation.report import SegmentationReport
from arraymetrics.torch._keywords import accept_preds_alias
from arraymetrics.torch._metric import Metric


class SemanticIoU(Metric):
    """Mean IoU, Dice and accuracy of semantic segmentation, by mmsegmentation's rules.

    The settings and results are those of [`semantic_iou`][arraymetrics.semantic_iou]. With
    `diagnostics=True` it also stores the counts of each image, for a report, which on a GPU takes
    a host synchronization for each. Other keywords are passed to `torchmetrics.Metric`.

    Examples:
        >>> import torch
        >>> from arraymetrics.torch import SemanticIoU
        >>> metric = SemanticIoU(num_classes=2)
        >>> float(metric(torch.tensor([[[0, 1, 1]]]), torch.tensor([[[0, 0, 1]]]))["miou"])
        0.5
    """

    if TYPE_CHECKING:
        accumulator: SemanticAccumulator

    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        num_classes: int,
        *,
        ignore_index: IgnoreIndex = "auto",
        reduce_zero_label: bool = False,
        diagnostics: bool = False,
        **kwargs: Any,
    ) -> None:
        options = build_settings(SemanticOptions, locals())
        super().__init__(options._resolve_settings(diagnostics), **kwargs)

    @accept_preds_alias
    def update(
        self, preds: LabelMaps, target: LabelMaps, *, valid: InputArray | None = None
    ) -> None:
        """Add a batch, with the arguments of [`semantic_iou`][arraymetrics.semantic_iou]."""
        self._add_inputs(preds, target, valid)

    def report(
        self, class_names: ClassNames | None = None, image_names: ImageNames | None = None
    ) -> SegmentationReport:
        """Build the report for all batches. As with `compute`, every rank must call it.

        Args:
            class_names: As for [`semantic_report`][arraymetrics.semantic_report].
            image_names: A distinct name for each image, in the data set's order. The report's
                images and intervals need `diagnostics`.
        """
        return build_semantic_report(
            self.accumulator, self._gather_global_state(), class_names, image_names
        )
