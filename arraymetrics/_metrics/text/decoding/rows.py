"""Reduction of a batch to rows of integers, with few array operations.

All errors about input formats and settings are raised here. No later step raises, so the rows can
be buffered and processed together with those of other batches.
"""

from typing import Any, Literal, NamedTuple

from arraymetrics._array.backend import arange, clamp, get_namespace, get_tuning
from arraymetrics._array.scans import cumsum
from arraymetrics._array.sequences import is_readable, shift_columns
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Deferred, Table
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.decoding.beam import find_beam_path
from arraymetrics._metrics.text.decoding.ctc import (
    compute_confidence,
    find_best_path,
    find_emitting_frames,
    to_batch_major,
)
from arraymetrics._metrics.text.decoding.normalize import build_normalizer
from arraymetrics._metrics.text.decoding.separators import check_word_separators
from arraymetrics._metrics.text.inputs.arguments import resolve_blank
from arraymetrics._metrics.text.inputs.batch import ArrayBatch
from arraymetrics._metrics.text.inputs.tokens import TokenBatch
from arraymetrics._metrics.text.settings import TextSettings

InputFormat = Literal["logits", "integers", "classes", "codes", "strings"]

_FRAMES_PER_CHARACTER = 3  # an estimate, used only to size the buffer
_CHARACTER_SETTINGS = (
    "ignore_case",
    "unicode_form",
    "ignore_punctuation",
    "keep_characters",
    "normalize",
    "word_unit",
    "character_unit",
    "merge_compounds",
)
_OPTIONAL_COLUMNS = ("lengths", "target_lengths", "confidences")


class RowFormat(NamedTuple):
    """How to interpret the rows of a batch. Batches with equal formats can be concatenated."""

    preds: InputFormat  # "logits", "integers" or "strings"
    target: InputFormat  # "classes", "codes" or "strings"
    ctc: bool  # whether the predictions are CTC paths
    class_count: int | None  # the number of classes of the alphabet, or else of the logits
    nan_class: int  # the class of a frame with NaN, greater than all others
    blank: int | None
    crop_width: int | None  # the number of frames, if targets are cropped to it
    max_entry_length: int  # the maximum number of tokens that one class decodes to


class TextRows(NamedTuple):
    """Predictions and targets as rows, in arrays that do not alias the user's."""

    row_format: RowFormat
    preds: Array  # `[text, frame]`, before repeats are merged
    target: Array  # `[text, width]`
    lengths: Array | None  # `[text]`, negative where out of range
    target_lengths: Array | None  # likewise
    valid: Array | None  # `[text]`
    confidences: Array | None = None  # `[text]`
    text_indices: Array | None = None  # `[text]`: after buffering, each text's index in its batch

    def to_deferred(self) -> Deferred:
        """Pack the rows into one table of 2-D columns for the buffer."""
        row_format, text_indices = self.row_format, arange(self.preds.shape[0], self.preds)
        if self.valid is not None:
            text_indices = get_namespace(text_indices).where(self.valid, text_indices, -1)
        # The buffer concatenates only tables with equal keys, so the format is used as a key.
        table: dict[Any, Array] = {row_format: text_indices[:, None]}
        table |= {"preds": self.preds, "target": self.target}
        for name in _OPTIONAL_COLUMNS:
            if (column := getattr(self, name)) is not None:
                table[name] = column[:, None]

        # Estimate the widths of the decoded texts, which determine the memory that a row needs.
        pred_width, target_width = self.preds.shape[1], self.target.shape[1]
        if not is_readable(text_indices):  # without reading lengths, widths are the worst case
            pred_width *= row_format.max_entry_length
            target_width *= row_format.max_entry_length if row_format.target == "classes" else 1
        elif row_format.ctc:
            pred_width //= _FRAMES_PER_CHARACTER
        row_weight = max(1, pred_width, target_width) / get_tuning(text_indices).buffer_tokens
        return Deferred(
            {}, (table,), rows=2 * text_indices.shape[0], row_weight=row_weight, fill=-1
        )

    @classmethod
    def from_buffer(cls, table: Table) -> "TextRows":
        """Unpack a concatenation of buffered tables."""
        row_format: Any = next(iter(table))
        optional = {
            name: table[name][:, 0] if name in table else None for name in _OPTIONAL_COLUMNS
        }
        text_indices = table[row_format][:, 0]
        return cls(
            row_format,
            table["preds"],
            table["target"],
            **optional,
            valid=text_indices >= 0,
            text_indices=text_indices,
        )


def read_rows(
    settings: TextSettings,
    batch: ArrayBatch,
    counts_words: bool,
    crops: bool,
    with_confidence: bool,
) -> TextRows:
    """Validate the formats of `batch`, and reduce its logits to paths.

    Args:
        settings: The metric's settings.
        batch: The parsed input.
        counts_words: Whether the metric compares words.
        crops: Whether the metric crops each target to the number of frames.
        with_confidence: Whether to compute confidences, which exist only for logits.
    """
    row_format = _infer_row_format(settings, batch, counts_words, crops)
    confidences = None
    if isinstance(batch.preds, TokenBatch):
        preds = batch.preds.tokens
    else:
        # Padding frames read as class 0 unless detected. That is harmless only if class 0 is
        # dropped as the blank and the frames are not counted.
        keeps_blanks = batch.lengths is not None and not row_format.ctc
        detect_padding = row_format.blank != 0 or crops or keeps_blanks
        preds = find_best_path(
            batch.preds, settings.time_major, row_format.nan_class, detect_padding
        )
        if with_confidence and row_format.preds == "logits":
            frame_mask = _find_output_frames(preds, row_format, settings.end_class)
            confidences = compute_confidence(
                batch.preds, frame_mask, batch.lengths, settings.time_major
            )
        if settings.beam_width is not None and row_format.blank is not None:
            logits = to_batch_major(batch.preds, settings.time_major)
            preds = find_beam_path(
                logits, preds, batch.lengths, row_format.blank, settings.beam_width
            )
    target = batch.target
    target = target.tokens if isinstance(target, TokenBatch) else clamp(target, -1, None)
    lengths = _invalidate_excess_lengths(batch.lengths, preds)
    target_lengths = _invalidate_excess_lengths(batch.target_lengths, target)
    return TextRows(row_format, preds, target, lengths, target_lengths, batch.valid, confidences)


def _find_output_frames(path: Array, row_format: RowFormat, end_class: int | None) -> Array:
    """Return a mask of the frames of `path` that emit a class, through the first `end_class`."""
    emits = find_emitting_frames(path, row_format.blank) if row_format.ctc else path >= 0
    if not row_format.ctc and row_format.blank not in (None, end_class):
        emits = emits & (path != row_format.blank)
    if end_class is None:
        return emits
    # In the first frame, the same class may be the start class.
    is_end = (path == end_class) & (arange(path.shape[1], path) > 0)[None, :]
    preceding_end_count = cumsum(shift_columns(is_end, -1, False), 1)
    return emits & (preceding_end_count == 0)


def _invalidate_excess_lengths(lengths: Array | None, rows: Array) -> Array | None:
    """Replace the `lengths [text]` that exceed the width of `rows [text, width]` by -1."""
    if lengths is None:
        return None
    return get_namespace(lengths).where(lengths > rows.shape[1], -1, lengths)


def _infer_row_format(
    settings: TextSettings, batch: ArrayBatch, counts_words: bool, crops: bool
) -> RowFormat:
    """Infer the format of `batch` from its shapes, and raise if it conflicts with `settings`."""
    target_format: InputFormat = "strings"
    if not isinstance(batch.target, TokenBatch):
        target_format = settings.target_format or (
            "classes" if settings.alphabet is None else "codes"
        )
    pred_format: InputFormat = "strings"
    frame_count = logit_count = None
    if not isinstance(batch.preds, TokenBatch):
        shape = batch.preds.shape
        pred_format = "logits" if len(shape) == 3 else "integers"
        frame_count = shape[0 if settings.time_major else 1]
        logit_count = int(shape[2]) if pred_format == "logits" else None

    class_count = _count_classes(settings, logit_count)
    check_input_formats(settings, pred_format, target_format, crops)
    as_code_points = settings.alphabet is not None or pred_format == "strings"
    normalizer = build_normalizer(settings, as_code_points)
    has_classes = pred_format != "strings" or target_format == "classes"
    if counts_words and has_classes:
        check_word_separators(settings, class_count)
    blank = resolve_blank(settings.blank_class, class_count) if has_classes else None
    if settings.beam_width is not None and (
        blank == settings.end_class or (blank or 0) >= (logit_count or 0)
    ):
        raise ValueError(
            "beam_width needs a blank that the logits have and that is not end_class, got "
            f"blank_class={settings.blank_class}, end_class={settings.end_class} and logits with "
            f"{logit_count} classes"
        )
    entries = normalizer.entries
    return RowFormat(
        pred_format,
        target_format,
        ctc=pred_format != "strings" and settings.ctc is not False,
        class_count=class_count,
        nan_class=max(class_count or 0, logit_count or 0) + 1,
        blank=blank,
        crop_width=frame_count if crops else None,
        max_entry_length=1 if entries is None or entries.ndim == 1 else entries.shape[1],
    )


def _count_classes(settings: TextSettings, logit_count: int | None) -> int | None:
    """Return the class count of the alphabet, or else `logit_count`; raise if the two conflict."""
    alphabet, blank_class = settings.alphabet, settings.blank_class
    if not isinstance(alphabet, Alphabet):
        if logit_count is not None:
            settings.check_classes(logit_count)
        return logit_count
    class_count = len(alphabet) + (blank_class is not None)
    # A vocabulary has explicit class indices, so the logits may have another class count. With a
    # negative `blank_class` they may not: it would refer to two different classes.
    has_explicit_indices = alphabet._blank is not None and (blank_class or 0) >= 0
    if logit_count in (None, class_count) or has_explicit_indices:
        return class_count
    blank_suffix = "" if blank_class is None else " and the blank"
    raise ValueError(
        f"the logits have {logit_count} classes, but the alphabet implies {class_count}: "
        f"{len(alphabet)} entries{blank_suffix}{alphabet._class_count_hint}"
    )


def check_input_formats(
    settings: TextSettings, pred_format: InputFormat, target_format: InputFormat, crops: bool
) -> None:
    """Raise if the input formats are ambiguous, or if a setting cannot be applied to them."""
    if settings.beam_width is not None and pred_format != "logits":
        raise ValueError(
            f"beam_width needs logits to search, but the predictions are {pred_format}"
        )
    if pred_format == "strings" and (settings.ctc or crops):
        raise ValueError(
            f"{'ctc' if settings.ctc else 'crop_targets'}=True needs predictions with frames, but "
            "they are strings; leave it out, or pass logits or best paths"
        )
    if pred_format == "integers" and settings.ctc is None:
        raise ValueError(
            "integer predictions need ctc=True if they are best paths, with a class for each "
            "frame, or ctc=False if they are decoded already"
        )
    if settings.alphabet is not None:
        return
    if (pred_format == "strings") == (target_format == "classes"):
        raise ValueError("comparing classes with strings or character codes needs an alphabet")
    if pred_format == "strings":
        if settings.has_special_tokens or settings.separator is not None:
            raise ValueError(
                "separator, start_class, end_class and ignore_classes need classes, not strings, "
                "or an alphabet that maps them to text"
            )
    elif names := [
        name
        for name in _CHARACTER_SETTINGS
        if getattr(settings, name) != getattr(TextSettings, name)
    ]:
        raise ValueError(f"{names[0]} needs an alphabet to map the classes to characters")
    elif (settings.strip or settings.ignore_spaces) and settings.separator is None:
        raise ValueError("strip and ignore_spaces need an alphabet, or the space as `separator`")
