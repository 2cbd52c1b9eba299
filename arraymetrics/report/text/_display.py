"""Formatting of an alignment: as columns for a terminal, or as tagged paragraphs for HTML."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterator

from arraymetrics.report._html import CollapsedText, Part, TaggedText
from arraymetrics.report._names import get_display_width
from arraymetrics.report.text._alignment import AlignedPair
from arraymetrics.report.text._escaping import escape_pair, is_combining_mark

# For the rows of the target, the prediction and the edit types.
_ROW_LABELS = ("target  ", "pred    ", "        ")
_EMPTY_CELL_FILLERS = ("*", "*", " ")
# The correct tokens that stay visible on each side of an edit, and the fewest that are collapsed.
_CONTEXT_LENGTHS = {"words": 8, "characters": 40}
_MIN_COLLAPSED_LENGTHS = {"words": 40, "characters": 200}
_MAX_PARAGRAPH_SPANS = 1000  # a browser skips the layout of paragraphs that are off the screen


def format_alignment(alignment: list[AlignedPair], max_width: int) -> str:
    """Format rows for the target, the prediction and the edit types, wrapped at `max_width`."""
    blocks: list[list[list[str]]] = [[]]  # indexed by block, column and row
    line_width = len(_ROW_LABELS[0])
    for edit_type, target, pred in _merge_combining_marks(alignment):
        cells = [*escape_pair(target, pred), edit_type]
        cell_widths = list(map(get_display_width, cells))
        column_width = max(cell_widths)
        if blocks[-1] and line_width + column_width > max_width:
            blocks.append([])
            line_width = len(_ROW_LABELS[0])
        line_width += column_width + 1
        padded_cells = [
            cell + " " * (column_width - cell_width) if cell else filler * column_width
            for cell, cell_width, filler in zip(
                cells, cell_widths, _EMPTY_CELL_FILLERS, strict=True
            )
        ]
        blocks[-1].append(padded_cells)
    return "\n\n".join("\n".join(_iter_block_lines(columns)) for columns in blocks)


def _iter_block_lines(columns: list[list[str]]) -> Iterator[str]:
    """Yield the labeled lines of one block. The line of edit types is omitted if it is empty."""
    for row, label in enumerate(_ROW_LABELS):
        if line := (label + " ".join(column[row] for column in columns)).rstrip(" "):
            yield line


def tag_alignment(alignment: list[AlignedPair], unit: str, separator: str) -> list[Part]:
    """Build paragraphs with the tokens of edits tagged: the target's "del", the others "ins".

    The middle of each long run of hits is collapsed.
    """
    direction, context_length = _find_direction(alignment), _CONTEXT_LENGTHS[unit]
    runs = [list(run) for _, run in itertools.groupby(alignment, lambda pair: not pair.edit_type)]
    parts: list[Part] = []
    spans: list[tuple[str, str]] = []
    for run in runs:
        if run[0].edit_type:
            spans += _tag_edits(run, separator)
            continue
        hits = [pair.target for pair in run]
        start = 0 if run is runs[0] else context_length
        stop = len(hits) if run is runs[-1] else len(hits) - context_length
        if stop - start >= _MIN_COLLAPSED_LENGTHS[unit]:
            if start:
                parts.append(
                    TaggedText([*spans, (separator.join(hits[:start]), "span")], direction)
                )
            summary = f"{stop - start:,} correct {unit}"
            parts.append(CollapsedText(summary, separator.join(hits[start:stop]), direction))
            spans, hits = [], hits[stop:]
        elif len(spans) >= _MAX_PARAGRAPH_SPANS:
            parts.append(TaggedText(spans, direction))
            spans = []
        if hits:
            spans.append((separator.join(hits) + separator, "span"))
    return [*parts, TaggedText(spans, direction)] if spans else parts


def _tag_edits(edits: list[AlignedPair], separator: str) -> Iterator[tuple[str, str]]:
    """Yield the spans of consecutive edits: all of the target's tokens, then the prediction's."""
    escaped_pairs = [escape_pair(pair.target, pair.pred) for pair in edits]
    for tokens, tag in zip(zip(*escaped_pairs, strict=True), ("del", "ins"), strict=True):
        if text := separator.join(filter(None, tokens)):
            yield text, tag
            if separator:
                yield separator, "span"


def _find_direction(alignment: list[AlignedPair]) -> str:
    """Return the direction of most letters. HTML's `dir="auto"` would use only the first one."""
    counts = Counter[str]()
    for character, count in Counter(
        "".join(pair.target or pair.pred for pair in alignment)
    ).items():
        counts[unicodedata.bidirectional(character)] += count
    return "rtl" if counts["R"] + counts["AL"] > counts["L"] else "ltr"


def _merge_combining_marks(alignment: list[AlignedPair]) -> list[AlignedPair]:
    """Merge each correct combining mark into the previous column, if that is correct too."""
    merged: list[AlignedPair] = []
    for pair in alignment:
        is_correct_mark = (
            not pair.edit_type and len(pair.target) == 1 and is_combining_mark(pair.target)
        )
        if is_correct_mark and merged and not merged[-1].edit_type:
            cluster = merged.pop().target + pair.target
            pair = AlignedPair("", cluster, cluster)
        merged.append(pair)
    return merged
