"""Panoptic quality as pure functions of a fixed-shape state."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from arraymetrics._array.typing import InputArray
from arraymetrics._metrics.segmentation.panoptic.accumulator import PanopticQualityAccumulator
from arraymetrics._metrics.segmentation.panoptic.inputs import PanopticInputs
from arraymetrics._metrics.segmentation.panoptic.options import PanopticOptions
from arraymetrics.jax._metric import Metric, reject_diagnostics
from arraymetrics.jax._state import JaxState
from arraymetrics.jax._symbolic import allow_symbolic_batch_size
from arraymetrics.report._names import ClassNames
from arraymetrics.report._segmentation.api import build_panoptic_report
from arraymetrics.report._segmentation.report import PanopticReport


@dataclass(frozen=True)
class PanopticQuality(Metric, PanopticOptions):
    """Panoptic, segmentation and recognition quality, by the rules of COCO's panopticapi.

    The settings and results are those of [`panoptic_quality`][arraymetrics.panoptic_quality]. The
    state holds only counters, so its size does not depend on the data.
    """

    if TYPE_CHECKING:
        accumulator: PanopticQualityAccumulator = field(init=False)

    def __post_init__(self) -> None:
        reject_diagnostics("PanopticQuality", self.diagnostics)
        Metric.__init__(self, self._resolve_settings())

    @allow_symbolic_batch_size
    def update(
        self,
        state: JaxState,
        preds: PanopticInputs,
        target: PanopticInputs,
        *,
        valid: InputArray | None = None,
    ) -> JaxState:
        """Return `state` with a batch added.

        The inputs are those of [`panoptic_quality`][arraymetrics.panoptic_quality].
        """
        return super().update(state, preds, target, valid)

    def report(self, state: JaxState, class_names: ClassNames | None = None) -> PanopticReport:
        """Build the report for `state`, without images or intervals. Call it outside `jit`."""
        return build_panoptic_report(self.accumulator, self._fetch_counters(state), class_names)
