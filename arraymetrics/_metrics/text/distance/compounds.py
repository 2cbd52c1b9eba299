"""The search for compounds: consecutive words whose concatenation is a word of the other text.

A batch is searched as a whole, because a loop over short texts would take most of the time.
"""

import operator
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, repeat
from typing import NamedTuple, TypeAlias

import numpy as np

from arraymetrics._metrics.text.distance.host import get_lengths

Words: TypeAlias = Sequence[str]

_MAX_CHUNK_TEXTS = 16  # that share a vocabulary; a larger one is slower to search


class Runs(NamedTuple):
    """Runs of one or more consecutive words, as columns `[run]`."""

    texts: np.ndarray  # the index of the run's text
    ends: np.ndarray  # the index after its last word, in that text
    spans: np.ndarray  # its number of words

    def select_rows(self, rows: np.ndarray | slice) -> "Runs":
        """Return the runs at `rows`."""
        return Runs(self.texts[rows], self.ends[rows], self.spans[rows])


class Compounds(NamedTuple):
    """Runs of the targets and of the predictions that match. In a match, one run has one word.

    Attributes:
        targets: `[compound]`: the runs of the targets that have a match.
        preds: The runs of the predictions, ordered so that the matches of a run are consecutive.
        first_matches: `[compound]`: the index in `preds` of each run's first match.
        match_counts: `[compound]`: the number of its matches.
        max_pred_spans: `[compound]`: the largest span among them.
    """

    targets: Runs
    preds: Runs
    first_matches: np.ndarray
    match_counts: np.ndarray
    max_pred_spans: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> "Compounds":
        """Return the runs of the targets at `rows`, with their matches."""
        columns = self.first_matches[rows], self.match_counts[rows], self.max_pred_spans[rows]
        return Compounds(self.targets.select_rows(rows), self.preds, *columns)

    def list_matches(self) -> tuple[Runs, Runs]:
        """Return the target's run and the prediction's run of each match, both `[match]`."""
        counts = self.match_counts
        rows = np.arange(len(counts)).repeat(counts)
        pred_rows = np.arange(len(rows)) + (self.first_matches + counts - counts.cumsum())[rows]
        return self.targets.select_rows(rows), self.preds.select_rows(pred_rows)


def find_compounds(preds: Sequence[Words], targets: Sequence[Words]) -> Compounds:
    """List all compounds of each pair of texts, whether or not an alignment would use them."""
    joined_preds, joined_targets = _join_words(preds, targets), _join_words(targets, preds)
    word_ids = dict(zip({word for word, _, _ in chain(joined_preds, joined_targets)}, count()))
    pred_runs, pred_keys = _list_runs(preds, joined_preds, word_ids)
    target_runs, target_keys = _list_runs(targets, joined_targets, word_ids)
    order = np.argsort(pred_keys)
    pred_runs = pred_runs.select_rows(order)
    keys, starts, counts = np.unique(pred_keys[order], return_index=True, return_counts=True)
    max_spans = np.maximum.reduceat(pred_runs.spans, starts)
    target_keys ^= 1  # several words match one word, and the reverse
    rows = np.flatnonzero(np.isin(target_keys, keys))
    groups = keys.searchsorted(target_keys[rows])
    return Compounds(
        target_runs.select_rows(rows), pred_runs, starts[groups], counts[groups], max_spans[groups]
    )


def _join_words(texts: Sequence[Words], other_texts: Sequence[Words]) -> list[tuple[str, int, int]]:
    """List the runs of several words that may spell a word of the other text.

    Returns:
        Each run's concatenation, and its start and end among the words of all `texts`.
    """
    runs, offset = [], 0
    for first_text in range(0, len(texts), _MAX_CHUNK_TEXTS):
        chunk = slice(first_text, first_text + _MAX_CHUNK_TEXTS)
        words = list(chain.from_iterable(texts[chunk]))
        runs += [
            (word, offset + start, offset + end)
            for word, start, end in _iter_joined_words(words, set().union(*other_texts[chunk]))
        ]
        offset += len(words)
    return runs


def _iter_joined_words(words: Words, other_words: set[str]) -> Iterator[tuple[str, int, int]]:
    """Yield the concatenation, start and end of each run of `words` that is in `other_words`."""
    # A binary search finds whether a word has a given prefix. Few concatenations of two words are
    # such a prefix, so they are tested without a Python loop, and only those are extended.
    vocabulary = sorted(other_words)
    candidates = [*vocabulary, ""]  # by the result of the search
    bigrams = list(map(operator.add, words, words[1:]))
    indices = map(bisect_left, repeat(vocabulary), bigrams)
    is_prefix = map(str.startswith, map(candidates.__getitem__, indices), bigrams)
    for start in compress(count(), is_prefix):
        joined = words[start]
        for end in range(start + 2, len(words) + 1):
            joined += words[end - 1]
            candidate = candidates[bisect_left(vocabulary, joined)]
            if not candidate.startswith(joined):
                break
            if candidate == joined:
                yield candidate, start, end


def _list_runs(
    texts: Sequence[Words], joined_runs: list[tuple[str, int, int]], word_ids: dict[str, int]
) -> tuple[Runs, np.ndarray]:
    """Combine the result of `_join_words` with the single words that are in `word_ids`.

    Returns:
        The runs that lie within one text, and a key `[run]` for each. It encodes the text, the
        concatenation and, in its lowest bit, whether the run has several words.
    """
    ids = np.fromiter(map(word_ids.get, chain.from_iterable(texts), repeat(-1)), np.int64)
    indices = np.flatnonzero(ids >= 0)
    rows = ((word_ids[word], start, end) for word, start, end in joined_runs)
    joined_columns = np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, 3).T
    ids, starts, ends = np.hstack([joined_columns, np.stack([ids[indices], indices, indices + 1])])
    lengths = get_lengths(texts)
    text_ends = lengths.cumsum()
    text_indices = text_ends.searchsorted(ends)
    runs = Runs(text_indices, ends - (text_ends - lengths)[text_indices], ends - starts)
    keys = 2 * (text_indices * len(word_ids) + ids) + (runs.spans > 1)
    is_in_text = runs.spans <= runs.ends
    return runs.select_rows(is_in_text), keys[is_in_text]
