"""Text spotting as a streaming class."""

from dataclasses import dataclass

from arraymetrics._array.typing import InputArray
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.spotting.options import SpottingOptions
from arraymetrics.numpy._metric import Metric


@dataclass(frozen=True, eq=False)
class TextSpotting(Metric, SpottingOptions):
    """[`text_spotting`][arraymetrics.text_spotting], accumulated over batches.

    Examples:
        >>> import numpy as np
        >>> from arraymetrics.numpy import TextSpotting
        >>> polygons = np.array([[[0, 0], [40, 0], [40, 10], [0, 10]]])
        >>> metric = TextSpotting()
        >>> metric.update([{"polygons": polygons + 1}], [{"polygons": polygons}])
        >>> float(metric.compute()["hmean"])
        1.0
    """

    def __post_init__(self) -> None:
        Metric.__init__(self, self._resolve_settings())

    def update(self, preds: Inputs, target: Inputs, *, valid: InputArray | None = None) -> None:
        """Add a batch, with the arguments of [`text_spotting`][arraymetrics.text_spotting]."""
        super().update(preds, target, valid)
