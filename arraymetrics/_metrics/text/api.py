"""The text metrics of one batch, as functions.

Results are 0-d arrays of the library of the inputs. The inputs may mix arrays, lists and strings,
so that library is not known statically, and the results are annotated as `Any`.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._array.transfer import read_scalars
from arraymetrics._array.typing import InputArray
from arraymetrics._core.accumulator import State
from arraymetrics._core.arguments import build_settings
from arraymetrics._core.evaluation import compute_batch_state, evaluate, validate_state
from arraymetrics._metrics.text.accumulators import (
    CharErrorRateAccumulator,
    NormalizedEditDistanceAccumulator,
    OCRAccuracyAccumulator,
    TranscriptAccumulator,
    WordErrorRateAccumulator,
)
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.inputs.tokens import Texts
from arraymetrics._metrics.text.normalizers import NormalizerName
from arraymetrics._metrics.text.settings import (
    CharacterUnit,
    TargetFormat,
    TextSettings,
    UnicodeForm,
    WordUnit,
)
from arraymetrics._metrics.text.transcripts import Transcripts


def ocr_accuracy(  # noqa: D417 (`TextSettings` documents the settings)
    logits: Texts,
    target: Texts,
    *,
    lengths: InputArray | None = None,
    target_lengths: InputArray | None = None,
    valid: InputArray | None = None,
    blank_class: int | None = 0,
    alphabet: Alphabet | str | Iterable[str] | None = None,
    time_major: bool = False,
    ctc: bool | None = None,
    beam_width: int | None = None,
    target_format: TargetFormat | None = None,
    ignore_classes: Iterable[int] = (),
    start_class: int | None = None,
    end_class: int | None = None,
    separator: int | None = None,
    strip: bool = False,
    ignore_case: bool = False,
    ignore_spaces: bool = False,
    unicode_form: UnicodeForm | None = None,
    ignore_punctuation: bool = False,
    keep_characters: str | None = None,
    normalize: Callable[[str], str] | NormalizerName | None = None,
    word_unit: WordUnit = "word",
    character_unit: CharacterUnit = "code_point",
    merge_compounds: bool = False,
    crop_targets: bool = False,
) -> tuple[Any, dict[str, Any]]:
    """Compute the fractions of texts with exactly zero, one and two mismatched positions.

    The settings from `blank_class` on are those of [`TextSettings`][arraymetrics.TextSettings].

    Args:
        logits: Scores `[text, frame, class]`, integers `[text, frame]` (see `ctc`), or strings.
            Like `target`, it may also be a list with an array or a list of words for each text.
        target: Classes or character codes `[text, width]` (see `target_format`), or strings.
            With `target_lengths`, it may be flat, as `CTCLoss` takes it.
        lengths: The number of frames of each prediction, without padding.
        target_lengths: The length of each target. Without it, the blank and negative values are
            padding among classes, and 0 is among codes.
        valid: False or 0 for texts that only pad the batch.
        crop_targets: Whether a target's positions beyond its prediction's last frame are
            ignored. By default they count as mismatches.

    Returns:
        The accuracy, and a dict with `rank_0`, `rank_1` and `rank_2`. NaN if there are no texts.

    Raises:
        ValueError: If a class or a length is out of range. Inside a trace the results are NaN.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> logits = np.eye(3)[[[1, 1, 2, 0], [1, 0, 1, 0]]]  # "ab" and "aa"
        >>> accuracy, ranks = am.ocr_accuracy(logits, ["ab", "ab"], alphabet="ab")
        >>> float(accuracy), float(ranks["rank_1"])
        (0.5, 0.5)
    """
    settings = build_settings(TextSettings, locals())
    accumulator = OCRAccuracyAccumulator(settings, crop_targets, is_streaming=False)
    return evaluate(accumulator, logits, target, lengths, target_lengths, valid)


def char_error_rate(
    preds: Texts,
    target: Texts,
    *,
    lengths: InputArray | None = None,
    target_lengths: InputArray | None = None,
    valid: InputArray | None = None,
    blank_class: int | None = 0,
    alphabet: Alphabet | str | Iterable[str] | None = None,
    time_major: bool = False,
    ctc: bool | None = None,
    beam_width: int | None = None,
    target_format: TargetFormat | None = None,
    ignore_classes: Iterable[int] = (),
    start_class: int | None = None,
    end_class: int | None = None,
    separator: int | None = None,
    strip: bool = False,
    ignore_case: bool = False,
    ignore_spaces: bool = False,
    unicode_form: UnicodeForm | None = None,
    ignore_punctuation: bool = False,
    keep_characters: str | None = None,
    normalize: Callable[[str], str] | NormalizerName | None = None,
    word_unit: WordUnit = "word",
    character_unit: CharacterUnit = "code_point",
    merge_compounds: bool = False,
) -> Any:
    """Compute the number of character edits divided by the total length of the targets.

    It can exceed 1. If every target is empty, it is the number of insertions. The arguments are
    those of `ocr_accuracy`, without `crop_targets`.

    Examples:
        >>> import arraymetrics as am
        >>> float(am.char_error_rate(["stop", "exit"], ["shop", "exit"]))
        0.125
    """
    settings = build_settings(TextSettings, locals())
    accumulator = CharErrorRateAccumulator(settings, is_streaming=False)
    return evaluate(accumulator, preds, target, lengths, target_lengths, valid)


def word_error_rate(
    preds: Texts,
    target: Texts,
    *,
    lengths: InputArray | None = None,
    target_lengths: InputArray | None = None,
    valid: InputArray | None = None,
    blank_class: int | None = 0,
    alphabet: Alphabet | str | Iterable[str] | None = None,
    time_major: bool = False,
    ctc: bool | None = None,
    beam_width: int | None = None,
    target_format: TargetFormat | None = None,
    ignore_classes: Iterable[int] = (),
    start_class: int | None = None,
    end_class: int | None = None,
    separator: int | None = None,
    strip: bool = False,
    ignore_case: bool = False,
    ignore_spaces: bool = False,
    unicode_form: UnicodeForm | None = None,
    ignore_punctuation: bool = False,
    keep_characters: str | None = None,
    normalize: Callable[[str], str] | NormalizerName | None = None,
    word_unit: WordUnit = "word",
    character_unit: CharacterUnit = "code_point",
    merge_compounds: bool = False,
) -> Any:
    """Compute the number of word edits divided by the total number of words in the targets.

    Words are split as `str.split()` does, or at the class given as `separator`. With
    `word_unit="mixed"`, each CJK character is a word too. The arguments are those of
    `char_error_rate`.

    Examples:
        >>> import arraymetrics as am
        >>> float(am.word_error_rate("the cat sat", "the cat sat down"))
        0.25
    """
    settings = build_settings(TextSettings, locals())
    accumulator = WordErrorRateAccumulator(settings, is_streaming=False)
    return evaluate(accumulator, preds, target, lengths, target_lengths, valid)


def normalized_edit_distance(
    preds: Texts,
    target: Texts,
    *,
    lengths: InputArray | None = None,
    target_lengths: InputArray | None = None,
    valid: InputArray | None = None,
    blank_class: int | None = 0,
    alphabet: Alphabet | str | Iterable[str] | None = None,
    time_major: bool = False,
    ctc: bool | None = None,
    beam_width: int | None = None,
    target_format: TargetFormat | None = None,
    ignore_classes: Iterable[int] = (),
    start_class: int | None = None,
    end_class: int | None = None,
    separator: int | None = None,
    strip: bool = False,
    ignore_case: bool = False,
    ignore_spaces: bool = False,
    unicode_form: UnicodeForm | None = None,
    ignore_punctuation: bool = False,
    keep_characters: str | None = None,
    normalize: Callable[[str], str] | NormalizerName | None = None,
    word_unit: WordUnit = "word",
    character_unit: CharacterUnit = "code_point",
    merge_compounds: bool = False,
) -> Any:
    """Compute the mean over texts of the edit distance divided by the length of the longer text.

    It ranges from 0, for no error, to 1. PaddleOCR logs 1 minus this as `norm_edit_dis`, by default
    with `ignore_spaces=True`. The arguments are those of `char_error_rate`.

    Examples:
        >>> import arraymetrics as am
        >>> float(am.normalized_edit_distance(["stop", "a"], ["shop", "ab"]))
        0.375
    """
    settings = build_settings(TextSettings, locals())
    accumulator = NormalizedEditDistanceAccumulator(settings, is_streaming=False)
    return evaluate(accumulator, preds, target, lengths, target_lengths, valid)


def transcribe_inputs(
    settings: TextSettings,
    preds: Texts,
    target: Texts,
    lengths: InputArray | None = None,
    target_lengths: InputArray | None = None,
    valid: InputArray | None = None,
) -> Transcripts:
    """Decode and normalize the inputs of a text metric, and return them as strings on the host.

    This raises and warns as the metrics do. The arguments are those of `char_error_rate`.
    """
    accumulator, counts = TranscriptAccumulator(settings), Counter[str]()
    # Strings take less memory than the tables of a state, so each batch is converted at once.
    chunks: list[Transcripts] = []
    for batch in accumulator.prepare_batches(HOST, preds, target, lengths, target_lengths, valid):
        counters, tables = compute_batch_state(accumulator, batch)
        counts.update(read_scalars(counters))
        if not counts["faulty_batches"]:  # else `validate_state` raises below
            chunks.append(Transcripts.from_tables(settings, tables))
    empty_state = accumulator.get_layout(HOST).make_empty_state(HOST)
    totals: dict[str, Any] = {name: np.int64(counts[name]) for name in empty_state.counters}
    validate_state(accumulator, State(totals, {}))
    texts, *other_chunks = chunks or [Transcripts.from_tables(settings, empty_state.tables)]
    for chunk in other_chunks:  # only strings give several batches, and they have no confidences
        texts.preds.extend(chunk.preds)
        texts.targets.extend(chunk.targets)
    return texts
