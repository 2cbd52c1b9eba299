"""The report's per-text columns, and the rates for any sums of them.

The metrics are defined in `_metrics/text/formulas.py`. This module adds what only an alignment
gives: the number of edits of each type, the match error rate and the word information lost.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arraymetrics._metrics.text.distance.host import get_lengths
from arraymetrics._metrics.text.formulas import (
    compute_character_terms,
    compute_error_rate,
    compute_normalized_distance_terms,
    compute_rank_fractions,
    compute_rank_terms,
    compute_text_mean,
    compute_word_terms,
)
from arraymetrics._metrics.text.sample_table import EditColumns, StringTable
from arraymetrics._metrics.text.transcripts import Transcripts
from arraymetrics.report.text._alignment import Aligner

Columns: TypeAlias = dict[str, np.ndarray]

# The outcomes of a token in an alignment. Columns have these names after "char_" or "word_".
OUTCOMES = ("hits", "substitutions", "deletions", "insertions")
# The columns that `compute_main_rates` reads.
MAIN_RATE_COLUMNS = ("texts", "rank_0", "char_errors", "char_length", "word_errors", "word_length")

_CHUNK_TEXTS = 1024  # split into words, texts take ten times as much memory


class EditCounts(NamedTuple):
    """The words or the characters of all texts, by their outcome in the alignment.

    Attributes:
        hits: Target tokens that are predicted correctly.
        substitutions: Target tokens that are predicted as another token.
        deletions: Target tokens that are missing from the predictions.
        insertions: Predicted tokens that are not in the targets.
        rate: The sum of the last three divided by the sum of the first three: the WER or the CER.
    """

    hits: int
    substitutions: int
    deletions: int
    insertions: int
    rate: float


class _AlignedTable(StringTable):
    """A `SampleTable` whose distances come from alignments, so that no pair is compared twice.

    Attributes:
        outcome_columns: For "char" and, with `has_words`, for "word": a column `[text]` for each
            of `OUTCOMES`.
    """

    def __init__(self, texts: Transcripts, has_words: bool, aligners: dict[str, Aligner]) -> None:
        super().__init__(texts)
        self._mismatches = super().count_mismatches()
        self._unequal_rows = np.flatnonzero(self._mismatches).tolist()
        self._edit_columns: dict[str, EditColumns] = {}
        self.outcome_columns: dict[str, Columns] = {}
        preds, targets = self._characters
        unequal_preds = [preds[row] for row in self._unequal_rows]
        self._align_texts("char", aligners["characters"], unequal_preds, targets)
        if has_words:
            pred_words = list(texts.split_words([texts.preds[row] for row in self._unequal_rows]))
            target_words = list(texts.split_words(texts.targets))
            self._align_texts("word", aligners["words"], pred_words, target_words)

    def count_mismatches(self) -> np.ndarray:
        return self._mismatches

    def compare_characters(self) -> EditColumns:
        return self._edit_columns["char"]

    def compare_words(self) -> EditColumns:
        return self._edit_columns["word"]

    def _align_texts(
        self,
        prefix: str,
        aligner: Aligner,
        unequal_preds: Sequence[Sequence[str]],
        targets: Sequence[Sequence[str]],
    ) -> None:
        """Store the columns of one unit, given all targets and the predictions that differ."""
        edits: np.ndarray = np.zeros((3, len(targets)), np.int64)
        rows = self._unequal_rows
        all_operations = aligner.find_all_operations(unequal_preds, [targets[row] for row in rows])
        for row, operations in zip(rows, all_operations, strict=True):
            names = [name for name, _, _ in operations]
            edits[:, row] = names.count("replace"), names.count("delete"), names.count("insert")
        substitutions, deletions, insertions = edits
        target_lengths = get_lengths(targets)
        outcomes = target_lengths - substitutions - deletions, substitutions, deletions, insertions
        self.outcome_columns[prefix] = dict(zip(OUTCOMES, outcomes, strict=True))
        distances: np.ndarray = edits.sum(axis=0)
        self._edit_columns[prefix] = EditColumns(distances, target_lengths)


def compute_columns(texts: Transcripts, has_words: bool, aligners: dict[str, Aligner]) -> Columns:
    """Compute the columns `[text]` whose sums give every rate of the report."""
    chunks = []
    for start in range(0, max(len(texts.preds), 1), _CHUNK_TEXTS):
        rows = slice(start, start + _CHUNK_TEXTS)
        chunk = texts._replace(preds=texts.preds[rows], targets=texts.targets[rows])
        chunks.append(_compute_chunk_columns(chunk, has_words, aligners))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _compute_chunk_columns(
    texts: Transcripts, has_words: bool, aligners: dict[str, Aligner]
) -> dict[str, Any]:
    """Collect the terms of all metrics and the outcome counts under the report's column names."""
    table = _AlignedTable(texts, has_words, aligners)
    columns = {"texts": np.ones(len(texts.preds), np.int64), **compute_rank_terms(table)}
    for prefix, outcomes in table.outcome_columns.items():
        terms = compute_word_terms(table) if prefix == "word" else compute_character_terms(table)
        columns |= {f"{prefix}_{name}": column for name, column in outcomes.items()}
        columns |= {f"{prefix}_errors": terms["errors"], f"{prefix}_length": terms["total"]}
    return columns | {"distance": compute_normalized_distance_terms(table)["shares"]}


def compute_main_rates(sums: Columns) -> dict[str, Any]:
    """Compute `wer`, `cer` and `accuracy`, elementwise.

    Args:
        sums: Arrays of one shape, in which each element sums a column over some texts. Without
            the columns of words, `wer` is omitted.
    """
    text_count = sums["texts"]
    rates = {
        key: compute_error_rate(sums[f"{prefix}_errors"], sums[f"{prefix}_length"], text_count)
        for key, prefix in (("wer", "word"), ("cer", "char"))
        if f"{prefix}_errors" in sums
    }
    return rates | {"accuracy": compute_text_mean(sums["rank_0"], text_count)}


def compute_all_rates(sums: Columns) -> dict[str, Any]:
    """Compute every rate of the report's summary from `sums`, as `compute_main_rates` does."""
    rates = compute_main_rates(sums) | compute_rank_fractions(sums, sums["texts"])
    if "wer" in rates:
        rates |= _compute_word_alignment_rates(sums)
    return rates | {"normalized_edit_distance": compute_text_mean(sums["distance"], sums["texts"])}


def _compute_word_alignment_rates(sums: Columns) -> Columns:
    """Compute the match error rate and the word information lost (Morris et al., 2004)."""
    hits, errors = sums["word_hits"], sums["word_errors"]
    pred_length = hits + sums["word_substitutions"] + sums["word_insertions"]
    recall = hits / np.maximum(sums["word_length"], 1)
    precision = hits / np.maximum(pred_length, 1)
    return {
        "mer": errors / np.maximum(hits + errors, 1),
        "wil": (1 - recall * precision) * (errors > 0),  # 0 if both texts have no words
    }
