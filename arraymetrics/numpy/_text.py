"""The text metrics as streaming classes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._core.streaming import run_atomically
from arraymetrics._metrics.text.accumulators import (
    CharErrorRateAccumulator,
    NormalizedEditDistanceAccumulator,
    OCRAccuracyAccumulator,
    TextAccumulator,
    WordErrorRateAccumulator,
)
from arraymetrics._metrics.text.inputs.tokens import Texts
from arraymetrics._metrics.text.settings import TextSettings
from arraymetrics.numpy._metric import Metric

if TYPE_CHECKING:
    from arraymetrics.report.text import TextReport


@dataclass(frozen=True, eq=False)
class _TextMetric(Metric, TextSettings):
    """The base of the text metrics, whose dataclass fields are their settings."""

    diagnostics: bool = field(default=False, kw_only=True)

    def _build_settings(self) -> TextSettings:
        """Validate the fields and return them as a plain `TextSettings`."""
        # This also makes list fields immutable: modifying one later would have no effect.
        TextSettings.__post_init__(self)
        return build_settings(TextSettings, vars(self))

    def update(
        self,
        preds: Texts,
        target: Texts,
        *,
        lengths: InputArray | None = None,
        target_lengths: InputArray | None = None,
        valid: InputArray | None = None,
    ) -> None:
        """Add a batch, with the arguments of [`ocr_accuracy`][arraymetrics.ocr_accuracy]."""
        super().update(preds, target, lengths, target_lengths, valid)

    @run_atomically
    def report(self) -> "TextReport":
        """Build the text report for all batches so far. It requires `diagnostics=True`."""
        from arraymetrics.report.text import TextReport  # slow to import

        accumulator = cast(TextAccumulator, self.accumulator)
        return TextReport(accumulator.read_transcripts(self._collect_state()), accumulator.settings)


@dataclass(frozen=True, eq=False)
class OCRAccuracy(_TextMetric):
    """[`ocr_accuracy`][arraymetrics.ocr_accuracy] over all batches.

    Examples:
        >>> from arraymetrics.numpy import OCRAccuracy
        >>> metric = OCRAccuracy(ignore_case=True)
        >>> metric.update(["Exit", "stop"], ["exit", "shop"])
        >>> accuracy, ranks = metric.compute()
        >>> float(accuracy), float(ranks["rank_1"])
        (0.5, 0.5)
    """

    crop_targets: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        Metric.__init__(
            self,
            OCRAccuracyAccumulator(
                self._build_settings(), self.crop_targets, diagnostics=self.diagnostics
            ),
        )


@dataclass(frozen=True, eq=False)
class CharErrorRate(_TextMetric):
    """[`char_error_rate`][arraymetrics.char_error_rate] over all batches.

    Examples:
        >>> from arraymetrics.numpy import CharErrorRate
        >>> metric = CharErrorRate()
        >>> metric.update(["stop"], ["shop"])
        >>> metric.update(["exit"], ["exit"])
        >>> float(metric.compute())
        0.125
    """

    def __post_init__(self) -> None:
        Metric.__init__(
            self, CharErrorRateAccumulator(self._build_settings(), diagnostics=self.diagnostics)
        )


@dataclass(frozen=True, eq=False)
class WordErrorRate(_TextMetric):
    """[`word_error_rate`][arraymetrics.word_error_rate] over all batches.

    Examples:
        >>> from arraymetrics.numpy import WordErrorRate
        >>> metric = WordErrorRate()
        >>> metric.update(["the cat sat"], ["the cat sat down"])
        >>> float(metric.compute())
        0.25
    """

    def __post_init__(self) -> None:
        Metric.__init__(
            self, WordErrorRateAccumulator(self._build_settings(), diagnostics=self.diagnostics)
        )


@dataclass(frozen=True, eq=False)
class NormalizedEditDistance(_TextMetric):
    """[`normalized_edit_distance`][arraymetrics.normalized_edit_distance] over all batches.

    Examples:
        >>> from arraymetrics.numpy import NormalizedEditDistance
        >>> metric = NormalizedEditDistance()
        >>> metric.update(["stop", "a"], ["shop", "ab"])
        >>> float(metric.compute())
        0.375
    """

    def __post_init__(self) -> None:
        Metric.__init__(
            self,
            NormalizedEditDistanceAccumulator(self._build_settings(), diagnostics=self.diagnostics),
        )
