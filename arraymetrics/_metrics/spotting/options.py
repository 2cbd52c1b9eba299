"""The public settings of text spotting, and their validation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import get_args

from arraymetrics._core.arguments import as_flag, build_settings, check_choice
from arraymetrics._instances.geometry.box_ops import BOX_FORMATS, BoxFormat
from arraymetrics._metrics.spotting.accumulator import IgnoreMark, SpottingAccumulator
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.normalizers import NormalizerName
from arraymetrics._metrics.text.settings import TargetFormat, TextSettings, UnicodeForm


@dataclass(frozen=True, kw_only=True)
class SpottingOptions:
    """The settings of `text_spotting`. The NumPy and JAX classes inherit them as fields."""

    word_spotting: bool = False
    ignore_case: bool = True
    ignore_mark: IgnoreMark | None = None
    box_format: BoxFormat = "xyxy"
    alphabet: Alphabet | str | Iterable[str] | None = None
    blank_class: int | None = 0
    ctc: bool | None = None
    beam_width: int | None = None
    target_format: TargetFormat | None = None
    ignore_classes: Iterable[int] = ()
    start_class: int | None = None
    end_class: int | None = None
    separator: int | None = None
    strip: bool = False
    ignore_spaces: bool = False
    unicode_form: UnicodeForm | None = None
    ignore_punctuation: bool = False
    keep_characters: str | None = None
    normalize: Callable[[str], str] | NormalizerName | None = None

    def _resolve_settings(self, is_streaming: bool = True) -> SpottingAccumulator:
        """Validate the settings, replace them by hashable values, and build the accumulator."""
        settings = build_settings(TextSettings, vars(self))
        if settings.alphabet is None and (
            settings.ctc is not None
            or settings.beam_width
            or settings.separator is not None
            or settings.blank_class
            or settings.target_format == "classes"
            or settings.has_special_tokens
        ):
            raise ValueError(
                "Text spotting compares characters, so `ctc`, `beam_width`, `blank_class`, "
                "`target_format`, `separator` and the special classes need the `alphabet`. Without "
                "one, integer texts are character codes."
            )
        vars(self).update(alphabet=settings.alphabet, ignore_classes=settings.ignore_classes)
        if self.ignore_mark is not None:
            check_choice("ignore_mark", self.ignore_mark, get_args(IgnoreMark))
        check_choice("box_format", self.box_format, BOX_FORMATS)
        word_spotting = as_flag("word_spotting", self.word_spotting)
        return SpottingAccumulator(
            settings, word_spotting, self.ignore_mark, self.box_format, is_streaming=is_streaming
        )
