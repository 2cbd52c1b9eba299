"""Text spotting as one function call."""

from collections.abc import Callable, Iterable
from typing import Any

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._core.evaluation import evaluate
from arraymetrics._instances.geometry.box_ops import BoxFormat
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.spotting.accumulator import IgnoreMark
from arraymetrics._metrics.spotting.options import SpottingOptions
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.normalizers import NormalizerName
from arraymetrics._metrics.text.settings import TargetFormat, UnicodeForm


def text_spotting(  # noqa: D417 (`TextSettings` documents the settings)
    preds: Inputs,
    target: Inputs,
    *,
    valid: InputArray | None = None,
    word_spotting: bool = False,
    ignore_case: bool = True,
    ignore_mark: IgnoreMark | None = None,
    box_format: BoxFormat = "xyxy",
    alphabet: Alphabet | str | Iterable[str] | None = None,
    blank_class: int | None = 0,
    ctc: bool | None = None,
    beam_width: int | None = None,
    target_format: TargetFormat | None = None,
    ignore_classes: Iterable[int] = (),
    start_class: int | None = None,
    end_class: int | None = None,
    separator: int | None = None,
    strip: bool = False,
    ignore_spaces: bool = False,
    unicode_form: UnicodeForm | None = None,
    ignore_punctuation: bool = False,
    keep_characters: str | None = None,
    normalize: Callable[[str], str] | NormalizerName | None = None,
) -> dict[str, Any]:
    """Compute ICDAR 2015's precision, recall and H-mean, for word detection and end to end.

    A prediction that lies more than half inside an ignored target is left out. Each other target
    takes the first unmatched prediction whose IoU with it is above 0.5.

    The settings from `alphabet` on are those of [`TextSettings`][arraymetrics.TextSettings]. They
    apply after the ignore marks are found, and before ICDAR's rules for texts.

    Texts are compared in upper case, where `ß` is `SS`. As in detection, `iscrowd` and `difficult`
    also mark an ignored target, and a negative entry in `labels` marks padding. In a flat table,
    all rows of an image must be in one batch, which is not checked.

    Args:
        preds: A list with one dict per image, or one dict of padded arrays `[B, D, ...]`. It holds
            `polygons [D, V, 2]` or else `boxes [D, 4]`, and optionally `texts`, `scores [D]`, which
            put the predictions in order, and `valid [D]`, which is false for padding. `texts` are
            strings or 0-padded character codes `[D, L]`; with an `alphabet`, strings, classes
            `[D, L]` or logits `[D, T, C]`.
        target: As `preds`, with optional `ignore [G]` in place of `scores`. `texts` are strings or
            character codes `[G, L]`. A target with the text `"###"` is ignored too.
        valid: `[B]`; false for images that only pad the batch.
        word_spotting: Whether the `e2e_` scores count only targets that are dictionary words.
        ignore_case: Whether texts are compared without their case, as ICDAR does.
        ignore_mark: `"#"` also ignores the targets with that text, as Total-Text does, and `"###"`
            evaluates them as words. By default they are an error unless some target is ignored.
        box_format: The format of `boxes`: `"xyxy"`, `"xywh"`, `"cxcywh"` or `"yxyx"`.

    Returns:
        `precision`, `recall` and `hmean`. If `preds` and `target` have texts, also `e2e_precision`,
        `e2e_recall` and `e2e_hmean`, for which a match must have the correct text. Inside a JAX
        trace these are always present, and NaN without texts. An empty denominator gives 0.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> word = np.array([[0, 0], [40, 0], [40, 10], [0, 10]])
        >>> polygons = np.stack([word, word + 50])
        >>> preds = [{"polygons": polygons + 1, "texts": ["exit", "shop"]}]
        >>> result = am.text_spotting(preds, [{"polygons": polygons, "texts": ["EXIT", "STOP"]}])
        >>> float(result["hmean"]), float(result["e2e_hmean"])
        (1.0, 0.5)
    """
    accumulator = build_settings(SpottingOptions, locals())._resolve_settings(is_streaming=False)
    return evaluate(accumulator, preds, target, valid)
