"""The tables and headings of a text report, for the terminal and for HTML."""

import itertools
import math
import operator
from collections.abc import Mapping
from typing import Any

from arraymetrics.report._intervals import Interval
from arraymetrics.report._names import escape_control_characters
from arraymetrics.report._tables import NO_VALUE, Table, format_score
from arraymetrics.report.text._alignment import Confusion
from arraymetrics.report.text._counts import EditCounts
from arraymetrics.report.text._escaping import escape_pair

_METRIC_DESCRIPTIONS = {
    "accuracy": "texts without an error",
    "rank_1": "texts with one wrong position",
    "rank_2": "texts with two wrong positions",
    "cer": "character error rate",
    "wer": "word error rate",
    "mer": "match error rate",
    "wil": "word information lost",
    "normalized_edit_distance": "mean of edits over the longer length",
}
_MAX_TOKEN_LENGTH = 40  # in a table; a text without spaces is one long word
_EMPTY_TOKEN = "(nothing)"


def build_summary_table(summary: Mapping[str, float], text_count: int) -> Table:
    """Build a table with a row for each metric of `summary`."""
    rows = [
        [key, description, format_rate(summary[key])]
        for key, description in _METRIC_DESCRIPTIONS.items()
        if key in summary
    ]
    title = f"Summary of {_format_count(text_count, 'text')}"
    return Table(title, ["metric", "meaning", "value"], rows, text_column_count=2)


def build_edit_table(words: EditCounts | None, characters: EditCounts) -> Table:
    """Build a table of the edit counts, with a row for each unit that exists."""
    rows = []
    for unit, counts in (("words", words), ("characters", characters)):
        if counts is not None:
            hits, substitutions, deletions, insertions, rate = counts
            target_length = hits + substitutions + deletions
            integers = target_length, hits, substitutions, deletions, insertions
            rows.append([unit, *(f"{integer:,}" for integer in integers), format_rate(rate)])
    header = ["unit", "in targets", "hits", "substitutions", "deletions", "insertions", "rate"]
    return Table("Edits", header, rows)


def build_confusion_table(confusions: list[Confusion], unit: str) -> Table:
    """Build a table with a row for each confusion."""
    rows = [[*_format_tokens(target, pred), f"{count:,}"] for target, pred, count in confusions]
    return Table(
        f"Most frequent errors in {unit}", ["target", "pred", "count"], rows, text_column_count=2
    )


def build_interval_table(summary: Mapping[str, float], intervals: Mapping[str, Interval]) -> Table:
    """Build a table of the 95% `intervals`, each with its value in `summary`."""
    rows = [
        [key, *map(format_rate, (summary[key], low, high))]
        for key, (low, high) in intervals.items()
    ]
    title = "95% intervals, from resampling the texts"
    return Table(title, ["metric", "value", "low", "high"], rows)


def format_text_heading(row: Mapping[str, Any]) -> str:
    """Format the id, the error counts and the confidence of a row of `TextReport.worst`."""
    return "".join(split_text_heading(row))


def split_text_heading(row: Mapping[str, Any]) -> list[str]:
    """Return that heading in parts, so that a page can isolate a right-to-left id."""
    details = [
        _format_count(row[key], noun)
        for key, noun in (("word_errors", "word error"), ("char_errors", "character error"))
        if key in row
    ]
    if "confidence" in row:
        details.append(f"confidence {format_score(row['confidence'])}")
    return ["Text ", escape_control_characters(str(row["id"])), f": {', '.join(details)}"]


def format_rate(rate: float) -> str:
    """Format `rate` with four decimals, or as a dash if it is NaN."""
    return NO_VALUE if math.isnan(rate) else f"{rate:.4f}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_tokens(*tokens: str) -> list[str]:
    """Escape a target and a predicted token, and truncate them to `_MAX_TOKEN_LENGTH`."""
    # Long tokens start shortly before their first difference, which would otherwise be cut off.
    start = 0
    if max(map(len, tokens)) > _MAX_TOKEN_LENGTH:
        prefix_length = len(list(itertools.takewhile(bool, map(operator.eq, *tokens))))
        start = max(prefix_length - _MAX_TOKEN_LENGTH // 2, 0)
    stop = start + _MAX_TOKEN_LENGTH
    cells = escape_pair(*(token[start:stop] for token in tokens))
    return [
        "…" * (start > 0) + (cell or _EMPTY_TOKEN) + "…" * (len(token) > stop)
        for token, cell in zip(tokens, cells, strict=True)
    ]
