"""Text spotting as pure functions of a fixed-shape state."""

from dataclasses import dataclass

from arraymetrics._array.typing import InputArray
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.spotting.decoding import JAX_NORMALIZE_MESSAGE
from arraymetrics._metrics.spotting.options import SpottingOptions
from arraymetrics.jax._metric import Metric
from arraymetrics.jax._state import JaxState
from arraymetrics.jax._symbolic import allow_symbolic_batch_size


@dataclass(frozen=True)
class TextSpotting(Metric, SpottingOptions):
    """ICDAR 2015's precision, recall and H-mean, for word detection and end-to-end recognition.

    The settings and results are those of [`text_spotting`][arraymetrics.text_spotting]. The state
    holds only counters, so it has no capacity.
    """

    def __post_init__(self) -> None:
        if self.normalize is not None:
            raise ValueError(JAX_NORMALIZE_MESSAGE)
        Metric.__init__(self, self._resolve_settings())

    @allow_symbolic_batch_size
    def update(
        self, state: JaxState, preds: Inputs, target: Inputs, *, valid: InputArray | None = None
    ) -> JaxState:
        """Return `state` with a batch added.

        The inputs are those of [`text_spotting`][arraymetrics.text_spotting].
        """
        return super().update(state, preds, target, valid)
