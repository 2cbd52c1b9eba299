"""Predictions and targets as strings on the host, and the state tables that store them."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import cast, full, get_namespace
from arraymetrics._array.bits import pad_columns
from arraymetrics._array.rows import drop_padding_rows
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column, Table
from arraymetrics._metrics.text.decoding.normalize import build_normalizer
from arraymetrics._metrics.text.decoding.strings import decode_strings
from arraymetrics._metrics.text.decoding.tokenize import TextPairs
from arraymetrics._metrics.text.distance.host import get_lengths
from arraymetrics._metrics.text.graphemes import load_grapheme_splitter
from arraymetrics._metrics.text.inputs.tokens import TokenBatch, to_code_points, to_strings
from arraymetrics._metrics.text.mixed_words import split_mixed_words
from arraymetrics._metrics.text.settings import CharacterUnit, TextSettings, WordUnit

# Saved states contain the names of these tables and columns, so they must not change.
_TEXT_TABLE, _PRED_TOKEN_TABLE, _TARGET_TOKEN_TABLE = "kept", "kept_preds", "kept_targets"
# The first table has a row for each text. The others hold the concatenated tokens of all texts.
TRANSCRIPT_TABLES = {
    _TEXT_TABLE: {
        "pred_length": Column("int32"),
        "target_length": Column("int32"),
        "confidence": Column("float32"),
        "are_classes": Column("int8"),
    },
    _PRED_TOKEN_TABLE: {"token": Column("int32")},
    _TARGET_TOKEN_TABLE: {"token": Column("int32")},
}
_NO_CONFIDENCE = -1.0


class Transcripts(NamedTuple):
    """The valid texts in input order, after decoding and normalization.

    Attributes:
        preds: The predictions.
        targets: The targets.
        confidences: `[text]`, if all predictions were logits.
        word_separator: The character between words, or None for any white space.
        are_classes: Whether there was no alphabet, so that `chr(n)` represents class `n`.
        word_unit: The setting of that name, for `split_words`.
        character_unit: The setting of that name, for `split_characters`.
        merge_compounds: The setting of that name, for the comparison of words.
    """

    preds: list[str]
    targets: list[str]
    confidences: np.ndarray | None = None
    word_separator: str | None = None
    are_classes: bool = False
    word_unit: WordUnit = "word"
    character_unit: CharacterUnit = "code_point"
    merge_compounds: bool = False

    @classmethod
    def from_strings(
        cls,
        settings: TextSettings,
        preds: list[str],
        targets: list[str],
        confidences: np.ndarray | None = None,
        are_classes: bool = False,
    ) -> "Transcripts":
        """Combine normalized strings with the separator and the units that `settings` define."""
        separator = build_normalizer(settings, not are_classes).word_separator
        options = settings.word_unit, settings.character_unit, settings.merge_compounds
        return cls(preds, targets, confidences, separator, are_classes, *options)

    @property
    def has_words(self) -> bool:
        """Whether the texts can be split into words. Classes need a separator for that."""
        return self.word_separator is not None or not self.are_classes

    def split_words(self, strings: Iterable[str]) -> Iterator[list[str]]:
        """Split each of `strings` into its words, lazily."""
        if self.word_unit == "mixed":
            return split_mixed_words(strings, self.word_separator)
        if (separator := self.word_separator) is None:
            return map(str.split, strings)
        return (list(filter(None, string.split(separator))) for string in strings)

    def split_characters(self, strings: Sequence[str]) -> Sequence[Sequence[str]]:
        """Split each of `strings` into its characters. A string is a sequence of code points."""
        if self.character_unit == "code_point":
            return strings
        return list(map(load_grapheme_splitter(), strings))

    def to_tables(self) -> dict[str, Table]:
        """Convert the texts to `TRANSCRIPT_TABLES` of NumPy arrays."""
        text_count, confidences = len(self.preds), self.confidences
        text_columns: tuple[np.ndarray, ...] = (
            get_lengths(self.preds),
            get_lengths(self.targets),
            np.full(text_count, _NO_CONFIDENCE) if confidences is None else confidences,
            np.full(text_count, self.are_classes),
        )
        return _build_tables(text_columns, to_code_points(self.preds), to_code_points(self.targets))

    @classmethod
    def from_tables(cls, settings: TextSettings, tables: dict[str, Table]) -> "Transcripts":
        """Copy `TRANSCRIPT_TABLES` to the host, and convert their valid rows to strings."""
        columns = {name: to_host(column) for name, column in tables[_TEXT_TABLE].items()}
        is_valid = columns["pred_length"] >= 0
        columns = {name: column[is_valid] for name, column in columns.items()}
        are_classes = bool(columns["are_classes"].any())
        if are_classes and not columns["are_classes"].all():
            raise ValueError("a report on batches of both classes and strings needs an alphabet")

        def read_strings(table_name: str, lengths: np.ndarray) -> list[str]:
            tokens = to_host(tables[table_name]["token"])
            if are_classes and (max_class := tokens.max(initial=0)) > sys.maxunicode:
                raise ValueError(
                    f"a report takes classes up to {sys.maxunicode:,}, got {max_class:,}"
                )
            return (to_strings if are_classes else decode_strings)(tokens[tokens >= 0], lengths)

        confidences = columns["confidence"]
        has_confidences = len(confidences) > 0 and _NO_CONFIDENCE not in confidences
        return cls.from_strings(
            settings,
            read_strings(_PRED_TOKEN_TABLE, columns["pred_length"]),
            read_strings(_TARGET_TOKEN_TABLE, columns["target_length"]),
            confidences if has_confidences else None,
            are_classes,
        )


def build_transcript_tables(
    pairs: TextPairs, confidences: Array | None, is_valid: Array | None
) -> dict[str, Table]:
    """Convert token arrays to `TRANSCRIPT_TABLES` on their device.

    Args:
        pairs: The predictions and the targets.
        confidences: `[text]`, or None if the predictions were not logits.
        is_valid: `[text]`, or None if no text is padding.
    """
    pred_lengths, xp = pairs.preds.lengths, get_namespace(pairs.preds.lengths)
    if confidences is None:
        confidences = full(pred_lengths.shape, _NO_CONFIDENCE, pred_lengths, xp.float32)
    are_classes = xp.full_like(pred_lengths, int(pairs.normalizer.are_classes))
    if is_valid is not None:
        pred_lengths = xp.where(is_valid, pred_lengths, -1)
    text_columns = pred_lengths, pairs.targets.lengths, confidences, are_classes
    return _build_tables(
        drop_padding_rows(pred_lengths >= 0, text_columns),
        _flatten_tokens(pairs.preds),
        _flatten_tokens(pairs.targets),
    )


def _flatten_tokens(texts: TokenBatch) -> Array:
    """Concatenate the tokens of all texts. Under fixed shapes, padding rows of -1 remain."""
    # Under fixed shapes a table needs at least one row, hence at least one column here.
    tokens = get_namespace(texts.tokens).reshape(pad_columns(texts.tokens, 1, -1), (-1,))
    return drop_padding_rows(tokens >= 0, tokens)


def _build_tables(
    text_columns: tuple[Array, ...], pred_tokens: Array, target_tokens: Array
) -> dict[str, Table]:
    """Give the arrays the names and the dtypes of `TRANSCRIPT_TABLES`, in whose order they are."""
    arrays_by_table = text_columns, (pred_tokens,), (target_tokens,)
    return {
        table_name: {
            name: cast(array, column.resolve_dtype(array))
            for (name, column), array in zip(columns.items(), arrays, strict=True)
        }
        for (table_name, columns), arrays in zip(
            TRANSCRIPT_TABLES.items(), arrays_by_table, strict=True
        )
    }
