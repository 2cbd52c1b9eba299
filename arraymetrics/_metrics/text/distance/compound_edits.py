"""Word edit distances and alignments in which a compound matches at no cost, on the host.

Compounds break the property on which bit-vector algorithms rely: that adjacent distances differ by
at most 1. So the matrix is computed row by row, for a group of texts at once.

Cell `(i, j)` compares `i` words of the target with `j` of the prediction. It holds the *score*
`i + j - distance`, to which a hit adds its number of words, a substitution 1, and other edits 0.
Insertions are then a cumulative maximum. Each block of rows has only the columns that can be within
the distance without compounds, which is an upper bound.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._metrics.text.distance.compounds import Compounds, Words, find_compounds
from arraymetrics._metrics.text.distance.host import EditOperation, compute_distances, get_lengths

_BLOCK_ROWS = 128
_MAX_GROUP_CELLS = 2**21  # in one block, unless the group has a single text


def compute_compound_distances(preds: Sequence[Words], targets: Sequence[Words]) -> np.ndarray:
    """Compute the distance of each pair of word lists, as integers `[text]`."""
    distances = compute_distances(preds, targets)
    # A compound takes 2 edits or more.
    for indices, group in _iter_groups(preds, targets, distances > 1, needs_compound=True):
        distances[indices] = group.compute_distances(distances[indices])
    return distances


def find_compound_operations(
    preds: Sequence[Words], targets: Sequence[Words]
) -> list[list[EditOperation]]:
    """Find the fewest edits that turn each target into its prediction, with kaldialign's ties."""
    max_distances = compute_distances(preds, targets)
    operations: dict[int, list[EditOperation]] = {}
    for indices, group in _iter_groups(preds, targets, max_distances > 0, needs_compound=False):
        operations.update(zip(indices, group.find_operations(max_distances[indices]), strict=True))
    return [operations.get(index, []) for index in range(len(preds))]


def _iter_groups(
    preds: Sequence[Words], targets: Sequence[Words], is_selected: np.ndarray, needs_compound: bool
) -> Iterator[tuple[list[int], "_Group"]]:
    """Yield the indices and the matrices of the selected pairs, in groups of similar length."""
    indices, flags = np.flatnonzero(is_selected), is_selected.tolist()
    if not len(indices):
        return
    preds, targets = (list(itertools.compress(texts, flags)) for texts in (preds, targets))
    compounds = find_compounds(preds, targets)
    compound_texts = compounds.targets.texts
    texts = np.unique(compound_texts) if needs_compound else np.arange(len(indices))
    widths = 1 << np.frexp(np.maximum(get_lengths(preds), get_lengths(targets))[texts])[1]
    for width in np.unique(widths).tolist():
        text_count = max(1, _MAX_GROUP_CELLS // (width * min(width, _BLOCK_ROWS)))
        similar_texts = texts[widths == width]
        for start in range(0, len(similar_texts), text_count):
            group_texts = similar_texts[start : start + text_count]
            selected = compounds.select_rows(np.isin(compound_texts, group_texts))
            runs = selected.targets._replace(texts=group_texts.searchsorted(selected.targets.texts))
            group_preds, group_targets = (
                list(map(side.__getitem__, group_texts.tolist())) for side in (preds, targets)
            )
            group = _Group(group_preds, group_targets, selected._replace(targets=runs))
            yield indices[group_texts].tolist(), group


class _Block(NamedTuple):
    """A rectangle of each text's matrix. A cell outside all best alignments may be too low."""

    first_row: int
    first_column: int
    scores: np.ndarray  # `[row, text, column]`

    @property
    def last_row(self) -> int:
        return self.first_row + len(self.scores) - 1


class _Group:
    """The matrices of several pairs of texts, padded to one shape."""

    def __init__(
        self, preds: Sequence[Words], targets: Sequence[Words], compounds: Compounds
    ) -> None:
        self._preds, self._targets = preds, targets
        self._pred_lengths, self._target_lengths = get_lengths(preds), get_lengths(targets)
        word_ids: dict[str, int] = {}
        self._pred_ids = _encode_words(preds, self._pred_lengths, word_ids)
        self._target_ids = _encode_words(targets, self._target_lengths, word_ids)
        self._compounds = compounds.select_rows(np.argsort(compounds.targets.ends))
        _, ends, spans = self._compounds.targets
        row_count = self._target_ids.shape[1] + 1
        # The index of the first compound that ends in each row or later.
        self._first_compounds = ends.searchsorted(np.arange(row_count + 1)).tolist()
        # The most columns by which a step into each row advances, apart from insertions.
        self._max_advances = np.ones(row_count, np.int64)
        np.maximum.at(self._max_advances, ends, self._compounds.max_pred_spans)
        # The most by which the compounds after each row change the difference of the lengths.
        shifts = self._max_advances - 1
        np.maximum.at(shifts, ends, spans - 1)
        self._max_shifts = shifts.sum() - shifts.cumsum()
        # The last row that is computed from each row, directly or through a compound.
        self._last_uses = np.arange(row_count) + 1
        np.maximum.at(self._last_uses, ends - spans, ends)
        # The first row that is needed to compute the rows after each.
        reached_rows = np.maximum.accumulate(self._last_uses)
        self._first_needed_rows = reached_rows.searchsorted(np.arange(row_count), "right")

    def compute_distances(
        self, max_distances: np.ndarray, checkpoints: list[_Block] | None = None
    ) -> np.ndarray:
        """Compute the distances `[text]` from their upper bounds.

        The rows from which each block is computed are appended to `checkpoints`.
        """
        distances = self._pred_lengths + self._target_lengths
        shape = 1, len(distances), self._pred_ids.shape[1] + 1
        checkpoint = _Block(0, 0, np.zeros(shape, np.int32))
        while checkpoint.last_row < self._target_ids.shape[1]:
            if checkpoints is not None:
                checkpoints.append(checkpoint)
            block = self._compute_block(checkpoint, max_distances, is_total=True)
            ends = self._target_lengths
            texts = np.flatnonzero((ends > checkpoint.last_row) & (ends <= block.last_row))
            distances[texts] -= block.scores[
                ends[texts] - block.first_row, texts, self._pred_lengths[texts] - block.first_column
            ]
            first_row = int(self._first_needed_rows[block.last_row])
            scores = block.scores[first_row - block.first_row :].copy()
            checkpoint = _Block(first_row, block.first_column, scores)
        return distances

    def find_operations(self, max_distances: np.ndarray) -> list[list[EditOperation]]:
        """Find the edits of each pair, given upper bounds `[text]` on their number.

        To save memory, the blocks are computed a second time, from the last to the first. The edits
        that remain to be found are then a tight bound, so this takes few columns.
        """
        checkpoints: list[_Block] = []
        distances = self.compute_distances(max_distances, checkpoints)
        tracers = list(map(_Tracer, self._preds, self._targets))
        for checkpoint in reversed(checkpoints):
            traced_counts = get_lengths([tracer.operations for tracer in tracers])
            block = self._compute_block(checkpoint, distances - traced_counts, is_total=False)
            for text, tracer in enumerate(tracers):
                tracer.trace_block(block, text, checkpoint.last_row)
        return [tracer.list_operations() for tracer in tracers]

    def _compute_block(
        self, checkpoint: _Block, max_distances: np.ndarray, is_total: bool
    ) -> _Block:
        """Extend `checkpoint` by a block of rows, in the columns within `max_distances [text]`.

        With `is_total`, these bounds include the edits after the block.
        """
        first_row, start_row = checkpoint.first_row, checkpoint.last_row
        rows = range(start_row + 1, min(start_row + _BLOCK_ROWS, self._target_ids.shape[1]) + 1)
        start, stop = self._select_columns(checkpoint, rows, max_distances, is_total)
        scores = np.empty((rows.stop - first_row, len(self._preds), stop - start), np.int32)
        # Columns to the right of the checkpoint repeat its last score, as insertions do.
        columns = np.arange(start, stop) - checkpoint.first_column
        scores[: rows.start - first_row] = checkpoint.scores.take(columns, axis=2, mode="clip")

        # Each new cell starts as the gain of its diagonal step: 2 for a hit, and otherwise 1.
        new_scores = scores[rows.start - first_row :]
        target_ids = self._target_ids.T[start_row : rows.stop - 1, :, None]
        is_hit = target_ids == self._pred_ids[:, start : stop - 1]
        np.add(is_hit.view(np.int8), 1, out=new_scores[:, :, 1:])
        new_scores[:, :, 0] = 0
        block, previous = _Block(first_row, start, scores), scores[start_row - first_row]
        for row, current in zip(rows, new_scores, strict=True):
            current[:, 1:] += previous[:, :-1]
            np.maximum(current, previous, out=current)
            if self._first_compounds[row] < self._first_compounds[row + 1]:
                self._apply_compounds(block, row)
            previous = np.maximum.accumulate(current, axis=1, out=current)
        return block

    def _apply_compounds(self, block: _Block, row: int) -> None:
        """Raise the scores of the cells in `row` of `block` at which a compound ends."""
        compounds = self._compounds.select_rows(slice(*self._first_compounds[row : row + 2]))
        targets, preds = compounds.list_matches()
        _, text_count, width = block.scores.shape
        ends = preds.ends - block.first_column
        is_inside = (ends >= preds.spans) & (ends < width)
        # These index the flattened scores, which is the fast case of `maximum.at`.
        cells = ((row - block.first_row) * text_count + targets.texts) * width + ends
        sources = cells - targets.spans * (text_count * width) - preds.spans
        scores = block.scores.reshape(-1)
        gains = (targets.spans + preds.spans)[is_inside].astype(scores.dtype)
        np.maximum.at(scores, cells[is_inside], scores[sources[is_inside]] + gains)

    def _select_columns(
        self, checkpoint: _Block, rows: range, max_distances: np.ndarray, is_total: bool
    ) -> tuple[int, int]:
        """Return the start and the stop of the columns in which `rows` can be within the bounds."""
        first_row, first_column, scores = checkpoint
        used_rows = np.flatnonzero(self._last_uses[first_row : rows.start] >= rows.start)
        scores, row_indices = scores[used_rows], first_row + used_rows[:, None, None]
        column_indices = np.arange(scores.shape[2]) + first_column
        distances = row_indices + column_indices - scores
        if is_total:  # a difference between the remaining lengths takes edits, or compounds
            differences = (self._pred_lengths - self._target_lengths)[:, None] - column_indices
            shifts = self._max_shifts[row_indices]
            distances += np.maximum(np.abs(differences + row_indices) - shifts, 0)
        columns = np.flatnonzero((distances <= max_distances[:, None]).any(axis=(0, 1)))
        # The last of these columns includes all insertions. Other steps advance by their span.
        max_advance = int(self._max_advances[rows.start : rows.stop].sum())
        last_column = min(first_column + int(columns[-1]) + max_advance, self._pred_ids.shape[1])
        return first_column + int(columns[0]), last_column + 1


class _Tracer:
    """Follows one pair's best alignment backward, and collects its `operations` in that order."""

    def __init__(self, pred: Words, target: Words) -> None:
        self._pred, self._target = pred, target
        self._row, self._column = len(target), len(pred)
        self.operations: list[EditOperation] = []

    def trace_block(self, block: _Block, text: int, stop_row: int) -> None:
        """Go back to `stop_row`. Prefer an insertion, a deletion, a diagonal step, a compound."""
        pred, target, row, column = self._pred, self._target, self._row, self._column
        get_score = block.scores[:, text].item
        while row > stop_row:
            i, j = row - block.first_row, column - block.first_column
            score = get_score(i, j)
            if j and get_score(i, j - 1) == score:
                column -= 1
                self.operations.append(("insert", row, column))
            elif get_score(i - 1, j) == score:
                row -= 1
                self.operations.append(("delete", row, column))
            elif pred[column - 1] == target[row - 1]:  # no compound can end in equal words
                row, column = row - 1, column - 1
            elif get_score(i - 1, j - 1) + 1 == score:
                row, column = row - 1, column - 1
                self.operations.append(("replace", row, column))
            else:
                length = max(len(pred[column - 1]), len(target[row - 1]))
                row, column = _skip_words(target, row, length), _skip_words(pred, column, length)
        self._row, self._column = row, column

    def list_operations(self) -> list[EditOperation]:
        """Return all operations in order, after the first row is reached."""
        insertions: list[EditOperation] = [("insert", 0, index) for index in range(self._column)]
        return insertions + self.operations[::-1]


def _skip_words(words: Words, end: int, character_count: int) -> int:
    """Return the start of the run of `words` before `end` that has `character_count` in total."""
    while character_count:
        end -= 1
        character_count -= len(words[end])
    return end


def _encode_words(
    texts: Sequence[Words], lengths: np.ndarray, word_ids: dict[str, int]
) -> np.ndarray:
    """Return integers `[text, word]` that are equal for equal words, and extend `word_ids`."""
    ids = np.full((len(texts), lengths.max()), -1, np.int32)
    new_ids = itertools.count(max(word_ids.values(), default=0) + 1)
    words = itertools.chain.from_iterable(texts)
    is_word = np.arange(ids.shape[1]) < lengths[:, None]
    ids[is_word] = np.fromiter(map(word_ids.setdefault, words, new_ids), np.int32)
    return ids
