"""The per-sample table from which every text metric is computed, for arrays and for strings.

A table only compares each prediction with its target. `formulas.py` defines the metrics on it.
"""

import functools
import operator
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np

from arraymetrics._array.backend import full, get_namespace
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.decoding.tokenize import TextPairs
from arraymetrics._metrics.text.distance.compound_edits import compute_compound_distances
from arraymetrics._metrics.text.distance.edits import count_edits
from arraymetrics._metrics.text.distance.host import (
    compute_distances,
    compute_hamming_distances,
    get_lengths,
)
from arraymetrics._metrics.text.distance.words import count_words
from arraymetrics._metrics.text.mixed_words import separate_cjk_tokens
from arraymetrics._metrics.text.transcripts import Transcripts


class EditColumns(NamedTuple):
    """The edit distances and the target lengths in one unit, characters or words. Both `[text]`."""

    distances: Array
    target_lengths: Array


class SampleTable(Protocol):
    """Columns of integers `[text]`, with a row for each pair of a prediction and a target.

    Columns are computed on request, because each metric needs only some of them. A text that only
    pads its batch has distance 0, length 0 and -1 mismatches, so it adds to no counter.
    """

    def count_mismatches(self) -> Array:
        """Count the positions that differ, including those that only the longer text has."""

    def compare_characters(self) -> EditColumns:
        """Compute the edit distances and the target lengths in characters."""

    def compare_words(self) -> EditColumns:
        """Compute the edit distances and the target lengths in words."""

    def get_pred_lengths(self) -> Array:
        """Return the number of characters of each prediction."""

    def count_texts(self) -> Array:
        """Count the texts that are not padding, as a 0-d array."""


class ArrayTable(SampleTable):
    """The table of token arrays, on their device. `is_valid [text]` is None without padding."""

    def __init__(self, pairs: TextPairs, is_valid: Array | None) -> None:
        self._pairs, self._is_valid = pairs, is_valid

    def count_mismatches(self) -> Array:
        """Subtract the matching positions from the length of the longer text."""
        preds, targets = self._pairs.preds, self._pairs.targets
        frame_counts = self._pairs.frame_counts
        xp = get_namespace(preds.lengths)
        common_width = min(preds.tokens.shape[1], targets.tokens.shape[1])
        pred_tokens = preds.tokens[:, :common_width]
        is_match = (pred_tokens == targets.tokens[:, :common_width]) & (pred_tokens >= 0)
        target_lengths = targets.lengths
        if frame_counts is not None:  # with `crop_targets`
            target_lengths = xp.minimum(target_lengths, frame_counts)
        mismatches = xp.maximum(preds.lengths, target_lengths) - sum_int(is_match, 1)
        return mismatches if self._is_valid is None else xp.where(self._is_valid, mismatches, -1)

    def compare_characters(self) -> EditColumns:
        """Compare the texts token by token."""
        pairs = self._pairs
        distances = count_edits(pairs.preds, pairs.targets, pairs.max_token)
        return EditColumns(distances, pairs.targets.lengths)

    def compare_words(self) -> EditColumns:
        """Compare the texts word by word."""
        preds, targets, normalizer = self._pairs.preds, self._pairs.targets, self._pairs.normalizer
        separator_table = normalizer.is_separator
        assert separator_table is not None  # checked by `read_rows`
        if normalizer.settings.word_unit == "mixed":
            preds = separate_cjk_tokens(preds, normalizer.word_separator)
            targets = separate_cjk_tokens(targets, normalizer.word_separator)
        distances = count_edits(preds, targets, self._pairs.max_token, separator_table)
        return EditColumns(distances, count_words(targets, separator_table))

    def get_pred_lengths(self) -> Array:
        """Return the number of tokens of each prediction."""
        return self._pairs.preds.lengths

    def count_texts(self) -> Array:
        """Count the valid texts."""
        lengths = self._pairs.preds.lengths
        if self._is_valid is None:
            return full((), lengths.shape[0], lengths)
        return sum_int(self._is_valid)


class StringTable(SampleTable):
    """The table of strings, on the host. None of the strings is padding."""

    def __init__(self, texts: Transcripts) -> None:
        self._texts = texts

    @functools.cached_property
    def _characters(self) -> tuple[Sequence[Sequence[str]], Sequence[Sequence[str]]]:
        """The characters of the predictions and of the targets. An equal pair is split once."""
        texts = self._texts
        if texts.character_unit == "code_point":
            return texts.preds, texts.targets
        targets = texts.split_characters(texts.targets)
        unequal_flags = list(map(operator.ne, texts.preds, texts.targets))
        unequal_preds = iter(texts.split_characters(list(compress(texts.preds, unequal_flags))))
        preds = [
            next(unequal_preds) if is_unequal else target
            for is_unequal, target in zip(unequal_flags, targets, strict=True)
        ]
        return preds, targets

    def count_mismatches(self) -> np.ndarray:
        """Compute the Hamming distances."""
        return compute_hamming_distances(*self._characters)

    def compare_characters(self) -> EditColumns:
        """Compare the strings character by character."""
        preds, targets = self._characters
        return EditColumns(compute_distances(preds, targets), get_lengths(targets))

    def compare_words(self) -> EditColumns:
        """Compare the strings word by word.

        Splitting is slow, and slower if the words stay in memory. So for a pair of equal strings
        only the target is split, and its words are only counted.
        """
        texts = self._texts
        # Bytes are quick to iterate over, and NumPy reads them without a conversion.
        unequal_flags = bytes(map(operator.ne, texts.preds, texts.targets))
        is_unequal = np.frombuffer(unequal_flags, bool)
        is_equal = ~is_unequal
        pred_words = list(texts.split_words(compress(texts.preds, unequal_flags)))
        target_words = list(texts.split_words(compress(texts.targets, unequal_flags)))
        equal_words = texts.split_words(compress(texts.targets, is_equal.tobytes()))

        distances: np.ndarray = np.zeros(len(unequal_flags), np.int64)
        compare = compute_compound_distances if texts.merge_compounds else compute_distances
        distances[is_unequal] = compare(pred_words, target_words)
        word_counts = np.empty_like(distances)
        word_counts[is_unequal] = get_lengths(target_words)
        word_counts[is_equal] = np.fromiter(map(len, equal_words), np.int64)
        return EditColumns(distances, word_counts)

    def get_pred_lengths(self) -> np.ndarray:
        """Return the number of characters of each prediction."""
        return get_lengths(self._characters[0])

    def count_texts(self) -> np.ndarray:
        """Count the pairs of strings."""
        return np.asarray(len(self._texts.preds))
