"""Mean average precision as a streaming class."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from arraymetrics._array.typing import InputArray
from arraymetrics._core.streaming import run_atomically
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import DetectionOptions, IouType
from arraymetrics.numpy._metric import Metric
from arraymetrics.report import DetectionReport
from arraymetrics.report._detection.api import build_report
from arraymetrics.report._image_ids import ImageNames
from arraymetrics.report._names import ClassNames


@dataclass(frozen=True, eq=False)
class MeanAveragePrecision(Metric, DetectionOptions):
    """Mean average precision, accumulated over batches.

    The settings are those of [`mean_average_precision`][arraymetrics.mean_average_precision].

    Attributes:
        diagnostics: Whether to store the data for a report's matches, confusions and errors.

    Examples:
        >>> import numpy as np
        >>> from arraymetrics.numpy import MeanAveragePrecision
        >>> image = {"boxes": np.array([[0, 0, 10, 10]]), "labels": np.array([0])}
        >>> metric = MeanAveragePrecision()
        >>> metric.update([image | {"scores": np.array([0.9])}], [image])
        >>> float(metric.compute()["map"])
        1.0
    """

    if TYPE_CHECKING:
        accumulator: DetectionAccumulator = field(init=False)

    diagnostics: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        Metric.__init__(self, DetectionAccumulator(self._resolve_settings(), warns_of_limit=True))

    def update(
        self,
        preds: Inputs,
        target: Inputs,
        *,
        valid: InputArray | None = None,
        image_ids: InputArray | None = None,
        image_sizes: InputArray | None = None,
    ) -> None:
        """Add a batch. The arguments are those of `mean_average_precision`."""
        super().update(preds, target, valid, image_ids, image_sizes)

    @run_atomically
    def report(
        self,
        class_names: ClassNames | None = None,
        iou_type: IouType | None = None,
        image_names: ImageNames | None = None,
    ) -> DetectionReport:
        """Build the detailed report for all batches so far.

        Args:
            class_names: A sequence indexed by label, or a mapping from label to name.
            iou_type: The IoU type to report, if the metric has several.
            image_names: The names that were passed as `image_ids`, in any order; the state stores
                only their hashes. For integer ids, a mapping from id to name. Without ids, a name
                for each image in order of arrival.
        """
        return build_report(
            self.accumulator, self._collect_state(), class_names, iou_type, image_names
        )
