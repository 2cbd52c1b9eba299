"""Semantic segmentation as pure functions of a fixed-shape state."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from arraymetrics._array.typing import InputArray
from arraymetrics._metrics.segmentation.label_maps import LabelMaps
from arraymetrics._metrics.segmentation.semantic.accumulator import SemanticAccumulator
from arraymetrics._metrics.segmentation.semantic.options import SemanticOptions
from arraymetrics.jax._metric import Metric, reject_diagnostics
from arraymetrics.jax._state import JaxState
from arraymetrics.jax._symbolic import allow_symbolic_batch_size
from arraymetrics.report._names import ClassNames
from arraymetrics.report._segmentation.api import build_semantic_report
from arraymetrics.report._segmentation.report import SegmentationReport


@dataclass(frozen=True)
class SemanticIoU(Metric, SemanticOptions):
    """Mean IoU, Dice and accuracy of semantic segmentation, by mmsegmentation's rules.

    The settings and results are those of [`semantic_iou`][arraymetrics.semantic_iou]. The state
    holds only counters, so it has no capacity. Without x64, `confusion_matrix` is float32, since
    it may exceed 32-bit integers. `counts(state)["pixel_counts"]` is always exact, and has one more
    column, for the predictions outside the classes.
    """

    if TYPE_CHECKING:
        accumulator: SemanticAccumulator = field(init=False)

    # It exists only so that `diagnostics=True` raises an error that names the alternative.
    diagnostics: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        reject_diagnostics("SemanticIoU", self.diagnostics)
        Metric.__init__(self, self._resolve_settings())

    @allow_symbolic_batch_size
    def update(
        self,
        state: JaxState,
        preds: LabelMaps,
        target: LabelMaps,
        *,
        valid: InputArray | None = None,
    ) -> JaxState:
        """Return `state` with a batch added.

        The inputs are those of [`semantic_iou`][arraymetrics.semantic_iou].
        """
        return super().update(state, preds, target, valid)

    def report(self, state: JaxState, class_names: ClassNames | None = None) -> SegmentationReport:
        """Build the report for `state`, without images or intervals. Call it outside `jit`."""
        return build_semantic_report(self.accumulator, self._fetch_counters(state), class_names)
