"""Alignment of a prediction with its target. A token is a word or a character."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from arraymetrics._metrics.text.distance.compound_edits import find_compound_operations
from arraymetrics._metrics.text.distance.host import EditOperation, find_edit_operations
from arraymetrics._metrics.text.transcripts import Transcripts

# Substitution, deletion, insertion, or "" for a hit. Alignments print these letters.
EditType: TypeAlias = Literal["S", "D", "I", ""]

_EDIT_TYPES: dict[str, EditType] = {"replace": "S", "delete": "D", "insert": "I"}
_MIN_CACHED_LENGTH = 2000  # tokens; shorter texts take less than a millisecond to align again


class AlignedPair(NamedTuple):
    """One column of an alignment. `target` is empty in an insertion, `pred` in a deletion.

    In a hit of a compound, one of them has several words, joined by the word separator.
    """

    edit_type: EditType
    target: str
    pred: str


class Confusion(NamedTuple):
    """How often `target` was predicted as `pred`.

    An insertion has an empty `target`, and a deletion has an empty `pred`.
    """

    target: str
    pred: str
    count: int  # type: ignore[assignment]  # hides `tuple.count`


class Aligner:
    """Aligns predictions with targets, and each long pair only once."""

    def __init__(self) -> None:
        self._operations_by_hash: dict[int, list[EditOperation]] = {}

    def find_all_operations(
        self, preds: Sequence[Sequence[str]], targets: Sequence[Sequence[str]]
    ) -> Iterable[list[EditOperation]]:
        """Apply `find_operations` to each pair."""
        return map(self.find_operations, preds, targets)

    def find_operations(self, pred: Sequence[str], target: Sequence[str]) -> list[EditOperation]:
        """Return the fewest edits that turn `target` into `pred`."""
        if pred == target:
            return []
        if len(target) < _MIN_CACHED_LENGTH:
            return find_edit_operations(pred, target)
        key = _hash_pair(pred, target)
        if key not in self._operations_by_hash:
            self._operations_by_hash[key] = find_edit_operations(pred, target)
        return self._operations_by_hash[key]

    def find_edits(
        self, pred: Sequence[str], target: Sequence[str]
    ) -> list[tuple[int, AlignedPair]]:
        """Return the columns of the alignment that are edits, each after its index in `target`."""
        edits = []
        for operation, target_index, pred_index in self.find_operations(pred, target):
            target_token = "" if operation == "insert" else target[target_index]
            pred_token = "" if operation == "delete" else pred[pred_index]
            edit = AlignedPair(_EDIT_TYPES[operation], target_token, pred_token)
            edits.append((target_index, edit))
        return edits

    def align_tokens(self, pred: Sequence[str], target: Sequence[str]) -> list[AlignedPair]:
        """Return all columns of the alignment, hits and edits, in order."""
        alignment: list[AlignedPair] = []
        next_index = 0  # of the first target token that has no column yet
        for target_index, edit in self.find_edits(pred, target):
            alignment += map(_make_hit, target[next_index:target_index])
            alignment.append(edit)
            next_index = target_index if edit.edit_type == "I" else target_index + 1
        return [*alignment, *map(_make_hit, target[next_index:])]


@functools.lru_cache(maxsize=2**13)  # most tokens repeat, and a named tuple is slow to construct
def _make_hit(token: str) -> AlignedPair:
    return AlignedPair("", token, token)


class CompoundAligner(Aligner):
    """Aligns words for `merge_compounds`. That is fast only in batches, so all results are kept."""

    def __init__(self, separator: str) -> None:
        super().__init__()
        self._separator = separator

    def find_all_operations(
        self, preds: Sequence[Sequence[str]], targets: Sequence[Sequence[str]]
    ) -> list[list[EditOperation]]:
        """Find the operations of all pairs at once."""
        operations = find_compound_operations(preds, targets)
        self._operations_by_hash.update(
            zip(map(_hash_pair, preds, targets), operations, strict=True)
        )
        return operations

    def find_operations(self, pred: Sequence[str], target: Sequence[str]) -> list[EditOperation]:
        """Return the fewest edits that turn `target` into `pred`, apart from compounds."""
        operations = self._operations_by_hash.get(_hash_pair(pred, target))
        return self.find_all_operations([pred], [target])[0] if operations is None else operations

    def align_tokens(self, pred: Sequence[str], target: Sequence[str]) -> list[AlignedPair]:
        """Return all columns of the alignment, with one for each compound."""
        pred_words, alignment = iter(pred), []
        # These columns have each of the target's words, but only the edits of the prediction's.
        columns = iter(super().align_tokens(pred, target))
        for column in columns:
            pred_token = next(pred_words) if column.pred else ""
            if not column.edit_type and pred_token != column.target:
                if len(pred_token) < len(column.target):
                    joined = self._join_words(pred_token, pred_words, column.target)
                    column = column._replace(pred=joined)
                else:
                    target_words = (pair.target for pair in columns)
                    joined = self._join_words(column.target, target_words, pred_token)
                    column = AlignedPair("", joined, pred_token)
            alignment.append(column)
        return alignment

    def _join_words(self, first_word: str, next_words: Iterator[str], compound: str) -> str:
        """Join `first_word` and as many of `next_words` as are needed to spell `compound`."""
        words, length = [first_word], len(first_word)
        while length < len(compound):
            words.append(next(next_words))
            length += len(words[-1])
        return self._separator.join(words)


def build_aligners(texts: Transcripts) -> dict[str, Aligner]:
    """Return an aligner for `"characters"` and one for `"words"`."""
    if texts.merge_compounds:
        return {"characters": Aligner(), "words": CompoundAligner(texts.word_separator or " ")}
    return {"characters": Aligner(), "words": Aligner()}


def _hash_pair(pred: Sequence[str], target: Sequence[str]) -> int:
    """Return a cache key. The tokens themselves would keep all words in memory."""
    return hash((tuple(pred), tuple(target)))


def insert_whitespace_edits(
    word_alignment: list[AlignedPair], pred: str, target: str
) -> list[AlignedPair]:
    """Add a column wherever `pred` and `target` have different white space between two words."""
    pred_gaps, target_gaps = (iter(re.split(r"\S+", text)) for text in (pred, target))
    alignment = []
    for pair in word_alignment:
        target_gap, pred_gap = _take_gap(target_gaps, pair.target), _take_gap(pred_gaps, pair.pred)
        if target_gap and pred_gap and target_gap != pred_gap:
            alignment.append(AlignedPair("S", target_gap, pred_gap))
        alignment.append(pair)
    return alignment


def _take_gap(gaps: Iterator[str], token: str) -> str:
    """Return the white space before `token`, and skip that between the words of a compound."""
    token_gaps = [next(gaps) for _ in token.split()]
    return token_gaps[0] if token_gaps else ""
