"""The text metrics as pure functions of a fixed-shape state."""

from dataclasses import dataclass, field

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._metrics.text.accumulators import (
    CharErrorRateAccumulator,
    NormalizedEditDistanceAccumulator,
    OCRAccuracyAccumulator,
    WordErrorRateAccumulator,
)
from arraymetrics._metrics.text.inputs.tokens import Texts
from arraymetrics._metrics.text.settings import TextSettings
from arraymetrics.jax._metric import Metric
from arraymetrics.jax._state import JaxState
from arraymetrics.jax._symbolic import allow_symbolic_batch_size


@dataclass(frozen=True)
class _TextMetric(Metric, TextSettings):
    """The base class of the text metrics. Their states hold only counters."""

    # It exists only so that `diagnostics=True` raises an error that names the alternatives.
    diagnostics: bool = field(default=False, kw_only=True, repr=False)

    def _parse_settings(self) -> TextSettings:
        """Validate the fields, make them hashable, and return them as plain `TextSettings`."""
        if self.diagnostics:
            raise ValueError(
                "diagnostics=True keeps every text, and a JAX state cannot grow. Pass the logits "
                "or their best paths to arraymetrics.text_report, or pass them as NumPy arrays to "
                "a class of arraymetrics.numpy with diagnostics=True."
            )
        for name, value in (("character_unit", "grapheme"), ("merge_compounds", True)):
            if getattr(self, name) == value:
                raise ValueError(
                    f"{name}={value!r} runs on the host, so it cannot run under jit. Return the "
                    "best paths from the step, and pass them as NumPy arrays with ctc=True to a "
                    "class of arraymetrics.numpy."
                )
        TextSettings.__post_init__(self)
        return build_settings(TextSettings, vars(self))

    @allow_symbolic_batch_size
    def update(
        self,
        state: JaxState,
        preds: Texts,
        target: Texts,
        *,
        lengths: InputArray | None = None,
        target_lengths: InputArray | None = None,
        valid: InputArray | None = None,
    ) -> JaxState:
        """Return `state` with a batch added.

        The inputs are those of [`ocr_accuracy`][arraymetrics.ocr_accuracy].
        """
        return super().update(state, preds, target, lengths, target_lengths, valid)


@dataclass(frozen=True)
class OCRAccuracy(_TextMetric):
    """The fractions of texts that match their target exactly, or differ at one or two positions.

    The settings are those of [`ocr_accuracy`][arraymetrics.ocr_accuracy]. `compute` returns the
    accuracy and a dict with `rank_0`, `rank_1` and `rank_2`.

    Examples:
        >>> import jax
        >>> from arraymetrics import character_codes
        >>> from arraymetrics.jax import OCRAccuracy
        >>> metric = OCRAccuracy(alphabet="ab")
        >>> logits = jax.nn.one_hot(jax.numpy.array([[1, 1, 2, 0], [1, 0, 1, 0]]), 3)
        >>> state = jax.jit(metric.update)(metric.init(), logits, character_codes(["ab", "ab"]))
        >>> float(metric.compute(state)[0])
        0.5
    """

    crop_targets: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        Metric.__init__(self, OCRAccuracyAccumulator(self._parse_settings(), self.crop_targets))


@dataclass(frozen=True)
class CharErrorRate(_TextMetric):
    """The total number of character edits, divided by the total length of the targets.

    The settings are those of [`TextSettings`][arraymetrics.TextSettings].

    Examples:
        >>> from arraymetrics.jax import CharErrorRate
        >>> metric = CharErrorRate()
        >>> state = metric.update(metric.init(), ["stop"], ["shop"])
        >>> float(metric.compute(state))
        0.25
    """

    def __post_init__(self) -> None:
        Metric.__init__(self, CharErrorRateAccumulator(self._parse_settings()))


@dataclass(frozen=True)
class WordErrorRate(_TextMetric):
    """The total number of word edits, divided by the total number of words in the targets.

    The settings are those of [`TextSettings`][arraymetrics.TextSettings].

    Examples:
        >>> from arraymetrics.jax import WordErrorRate
        >>> metric = WordErrorRate()
        >>> state = metric.update(metric.init(), ["the cat sat"], ["the cat sat down"])
        >>> float(metric.compute(state))
        0.25
    """

    def __post_init__(self) -> None:
        Metric.__init__(self, WordErrorRateAccumulator(self._parse_settings()))


@dataclass(frozen=True)
class NormalizedEditDistance(_TextMetric):
    """The mean over texts of the edit distance divided by the length of the longer text.

    The settings are those of [`TextSettings`][arraymetrics.TextSettings].

    Examples:
        >>> from arraymetrics.jax import NormalizedEditDistance
        >>> metric = NormalizedEditDistance()
        >>> state = metric.update(metric.init(), ["stop", "a"], ["shop", "ab"])
        >>> float(metric.compute(state))
        0.375
    """

    def __post_init__(self) -> None:
        Metric.__init__(self, NormalizedEditDistanceAccumulator(self._parse_settings()))
