"""Conversion of a batch's rows to normalized texts, with counts of the invalid values."""

from typing import Literal, NamedTuple

from arraymetrics._array.backend import full, get_namespace
from arraymetrics._array.scans import count_per_row, reduce_any_per_row, replace_where, sum_int
from arraymetrics._array.sequences import make_length_mask, pack_left
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.decoding.ctc import find_emitting_frames
from arraymetrics._metrics.text.decoding.normalize import Normalizer, build_normalizer
from arraymetrics._metrics.text.decoding.rows import InputFormat, TextRows
from arraymetrics._metrics.text.decoding.special_tokens import mask_prompts, trim_start_and_end
from arraymetrics._metrics.text.decoding.tables import (
    INVALID_TOKEN,
    NAN_TOKEN,
    build_membership_table,
    lookup_tokens,
)
from arraymetrics._metrics.text.decoding.unicode import build_unicode_normalizer
from arraymetrics._metrics.text.inputs.tokens import CODE_POINT_COUNT, TokenBatch
from arraymetrics._metrics.text.settings import TextSettings

_MAX_CLASS = 2**31 - 3  # if the class count is unknown; it leaves int32 values for sentinels


class TextPairs(NamedTuple):
    """The normalized predictions and targets of a batch. Both are empty where `valid` is false."""

    preds: TokenBatch
    targets: TokenBatch
    normalizer: Normalizer
    max_token: int  # an upper bound on the tokens of the predictions
    frame_counts: Array | None  # `[text]`, if the targets are cropped to the predictions' frames
    invalid_counts: dict[str, Array]  # argument name -> `[text]`: the number of out-of-range values
    warning_masks: dict[str, Array]  # counter name -> `[text]`: a mask of the texts to count


def tokenize_rows(settings: TextSettings, rows: TextRows) -> TextPairs:
    """Decode `rows`, and apply all settings except the user's `normalize` function."""
    tokenizer, row_format = _Tokenizer(settings, rows), rows.row_format
    preds, targets = tokenizer.tokenize_preds(), tokenizer.tokenize_targets()
    max_token = NAN_TOKEN
    if tokenizer.normalizer.are_classes:
        max_token = _MAX_CLASS if row_format.class_count is None else row_format.nan_class
    frame_counts = None if row_format.crop_width is None else tokenizer.count_frames()
    return TextPairs(
        preds,
        targets,
        tokenizer.normalizer,
        max_token,
        frame_counts,
        tokenizer.invalid_counts,
        tokenizer.warning_masks,
    )


def remap_nan_token(pairs: TextPairs, rows: TextRows) -> TextPairs:
    """Replace `NAN_TOKEN` and `INVALID_TOKEN` in CTC predictions by 0, if no class decodes to NUL.

    This lowers the upper bound on the tokens, which makes the edit distance cheaper. A NUL in a
    target is replaced too, so that it still matches nothing.
    """
    preds, targets, is_known = pairs.preds, pairs.targets, pairs.normalizer.is_known
    if not rows.row_format.ctc or is_known is None or is_known[1]:  # row 1 is code point 0
        return pairs
    xp = get_namespace(preds.tokens)
    preds = preds._replace(tokens=xp.where(preds.tokens >= INVALID_TOKEN, 0, preds.tokens))
    if rows.row_format.target == "strings" or rows.target_lengths is not None:
        targets = targets._replace(
            tokens=xp.where(targets.tokens == 0, INVALID_TOKEN, targets.tokens)
        )
    return pairs._replace(preds=preds, targets=targets, max_token=pairs.normalizer.max_code_point)


class _Tokenizer:
    """Tokenizes one `TextRows`, and collects its invalid values and warning masks on the way."""

    def __init__(self, settings: TextSettings, rows: TextRows) -> None:
        self.settings, self.rows, self.row_format = settings, rows, rows.row_format
        self.invalid_counts: dict[str, Array] = {}
        self.warning_masks: dict[str, Array] = {}
        self.as_code_points = settings.alphabet is not None or rows.row_format.preds == "strings"
        self.normalizer = build_normalizer(settings, self.as_code_points)
        class_count, blank = self.row_format.class_count, self.row_format.blank
        # The class after the last, which replaces out-of-range values.
        self.invalid_class = _MAX_CLASS + 1 if class_count is None else class_count
        # Whether the logits have more classes than the vocabulary.
        self.has_extra_logits = rows.row_format.nan_class > self.invalid_class + 1
        # A blank that is also the end class must remain until the text is truncated there.
        self.dropped_blank = None if blank == settings.end_class else blank

    def tokenize_preds(self) -> TokenBatch:
        """Return the normalized predictions."""
        input_format, path, lengths = self.row_format.preds, self.rows.preds, self.rows.lengths
        if input_format == "strings":
            return self._normalize_texts("preds", self._read_strings(path), input_format)
        keep: Array | None
        if self.row_format.ctc:
            keep = find_emitting_frames(path, self.dropped_blank)
        elif lengths is None:
            keep = self._find_non_padding(path)
        else:  # within an explicit length, a blank is a token and a negative integer is invalid
            keep = path >= 0 if input_format == "logits" else None
        keep = self._restrict_mask(keep, path, lengths, "lengths")
        texts = self._read_classes(path, keep, input_format)
        return self._normalize_texts("preds", texts, input_format)

    def tokenize_targets(self) -> TokenBatch:
        """Return the normalized targets."""
        input_format, target = self.row_format.target, self.rows.target
        if input_format == "strings":
            return self._normalize_texts("target", self._read_strings(target), input_format)
        keep, lengths = None, self.rows.target_lengths
        if lengths is None:
            keep = target > 0 if input_format == "codes" else self._find_non_padding(target)
        keep = self._restrict_mask(keep, target, lengths, "target_lengths")
        if input_format == "codes":
            return self._normalize_texts("target", self._read_codes(target, keep), input_format)
        if lengths is None:
            self._flag_inner_blanks(target, keep)
        texts = self._read_classes(target, keep, input_format)
        return self._normalize_texts("target", texts, input_format)

    def count_frames(self) -> Array:
        """Return `[text]`: the number of frames in which each prediction could emit a token."""
        path, lengths = self.rows.preds, self.rows.lengths
        if self.row_format.ctc:
            return sum_int(self._restrict_mask(path >= 0, path, lengths, "lengths"), 1)
        assert self.row_format.crop_width is not None
        # Without CTC, a decoder can use the full width.
        return full(path.shape[0], self.row_format.crop_width, path)

    def _find_non_padding(self, classes: Array) -> Array:
        """Return a mask of the `classes` that are neither negative nor the dropped blank."""
        if (blank := self.dropped_blank) is None:
            return classes >= 0
        return classes > 0 if blank == 0 else (classes >= 0) & (classes != blank)

    def _flag_inner_blanks(self, target: Array, keep: Array) -> None:
        """Flag targets with a blank between two tokens, which suggests a wrong `blank_class`."""
        blank, settings = self.dropped_blank, self.settings
        if blank is None or blank in settings.ignore_classes or settings.end_class is not None:
            return
        if target.shape[1] > 2:
            is_inner_blank = keep[:, :-2] & (target[:, 1:-1] == blank) & keep[:, 2:]
            self.warning_masks["misplaced_blanks"] = reduce_any_per_row(is_inner_blank)

    def _restrict_mask(
        self, keep: Array | None, rows: Array, lengths: Array | None, lengths_name: str
    ) -> Array:
        """Restrict `keep [text, width]` to the valid texts and to their `lengths`.

        `keep` may be None, meaning all of `rows`, if there are `lengths`. Negative lengths are
        recorded as invalid values of the argument `lengths_name`.
        """
        valid = self.rows.valid
        if lengths is not None:
            is_invalid = lengths < 0
            self.invalid_counts[lengths_name] = is_invalid if valid is None else is_invalid & valid
            length_mask = make_length_mask(lengths, rows.shape[1])
            keep = length_mask if keep is None else keep & length_mask
        assert keep is not None
        return keep if valid is None else keep & valid[:, None]

    def _read_strings(self, codes: Array) -> TokenBatch:
        """Convert encoded strings `[text, width]` to texts, which are empty where not `valid`."""
        if (valid := self.rows.valid) is not None:
            codes = get_namespace(codes).where(valid[:, None], codes, -1)
        return TokenBatch(codes, sum_int(codes >= 0, 1))

    def _read_codes(self, codes: Array, keep: Array) -> TokenBatch:
        """Left-align the target `codes` in `keep`, and replace invalid ones by `INVALID_TOKEN`."""
        xp, (tokens, lengths) = get_namespace(codes), pack_left(codes, keep)
        is_invalid = tokens >= CODE_POINT_COUNT
        if self.rows.target_lengths is not None:
            is_invalid = is_invalid | ((tokens < 0) & make_length_mask(lengths, tokens.shape[1]))
        if self.normalizer.is_control_code is not None:
            # Without `target_format`, the values may be classes instead of codes.
            is_invalid = is_invalid | lookup_tokens(self.normalizer.is_control_code, tokens)
            exceeds_classes = xp.any(tokens >= self.invalid_class, axis=1)
            self.warning_masks["proven_codes"] = exceeds_classes
            self.warning_masks["class_like"] = (lengths > 0) & ~exceeds_classes
        return TokenBatch(replace_where(tokens, is_invalid, INVALID_TOKEN), lengths)

    def _read_classes(self, classes: Array, keep: Array, input_format: InputFormat) -> TokenBatch:
        """Left-align the `classes` in `keep`, as code points if there is an alphabet.

        Out-of-range classes are first replaced by `invalid_class`.
        """
        ignored_classes = {*self.settings.ignore_classes} - {self.settings.end_class}
        if ignored_classes and not self.as_code_points:  # an alphabet's table drops them itself
            keep = keep & ~lookup_tokens(build_membership_table(ignored_classes), classes)
        if self.normalizer.prompt_classes:
            keep = mask_prompts(classes, keep, *self.normalizer.prompt_classes)
        if input_format != "logits":
            is_invalid = (classes < 0) | (classes > self.invalid_class)
            classes = replace_where(classes, is_invalid, self.invalid_class)
        elif self.has_extra_logits:
            is_invalid = (classes > self.invalid_class) & (classes < self.row_format.nan_class)
            classes = replace_where(classes, is_invalid, self.invalid_class)
        return self.normalizer.to_code_points(TokenBatch(*pack_left(classes, keep)))

    def _normalize_texts(
        self, input_name: Literal["preds", "target"], texts: TokenBatch, input_format: InputFormat
    ) -> TokenBatch:
        """Remove special tokens, count invalid values and NaN, and apply the normalization."""
        settings, normalizer = self.settings, self.normalizer
        is_text_input = input_format in ("strings", "codes")
        if is_text_input and normalizer.special_token_trie is not None:
            texts = normalizer.special_token_trie.replace_matches(texts)
        if normalizer.start_tokens or normalizer.end_token is not None:
            texts, is_truncated = trim_start_and_end(
                texts, normalizer.start_tokens, normalizer.end_token
            )
            self.warning_masks[f"cut_{input_name}"] = is_truncated

        invalid_token = INVALID_TOKEN if self.as_code_points else self.invalid_class
        nan_token = NAN_TOKEN if self.as_code_points else self.row_format.nan_class
        if input_format == "logits":
            self.warning_masks["nan_texts"] = reduce_any_per_row(texts.tokens == nan_token)
        if input_format != "strings" and (input_format != "logits" or self.has_extra_logits):
            self.invalid_counts[input_name] = count_per_row(texts.tokens == invalid_token)

        # `read_strings` has applied `unicode_form` to strings, unless there are special tokens.
        if not is_text_input and normalizer.unicode_normalizer is not None:
            texts = normalizer.unicode_normalizer.normalize_texts(texts)
        elif (
            is_text_input
            and settings.unicode_form
            and (input_format == "codes" or settings.has_special_tokens)
        ):
            texts = build_unicode_normalizer(settings.unicode_form).normalize_texts(texts)
        return normalizer.normalize(texts)
