"""Distances and alignments of texts on the host. This is the only module that calls rapidfuzz.

rapidfuzz is slow to import, so each function imports it on use.
"""

from collections.abc import Hashable, Sequence
from typing import Literal, TypeAlias, cast

import numpy as np

# A string, or a list of words. rapidfuzz compares words by their 64-bit hashes.
Text: TypeAlias = Sequence[Hashable]
# The operation, its position in the target, and its position in the prediction.
EditOperation: TypeAlias = tuple[Literal["replace", "delete", "insert"], int, int]

# Most predictions are nearly correct. With this hint, rapidfuzz first searches a narrow band around
# the diagonal of the distance matrix. The hint does not affect the result.
_EXPECTED_DISTANCE = 16
# The hint can affect which of several shortest alignments rapidfuzz finds, unless it bisects the
# texts in either case. It does so if the length of the part that differs, and the product of that
# length and the distance, reach these values.
_MIN_BISECTED_LENGTH = 2**12
_MIN_BISECTED_BAND_AREA = 2**21


def compute_distances(preds: Sequence[Text], targets: Sequence[Text]) -> np.ndarray:
    """Compute the Levenshtein distance of each pair, as integers `[text]`."""
    from rapidfuzz import distance, process

    scorer = distance.Levenshtein.distance
    return process.cpdist(
        preds, targets, scorer=scorer, score_hint=_EXPECTED_DISTANCE, dtype=np.int64
    )


def compute_hamming_distances(preds: Sequence[Text], targets: Sequence[Text]) -> np.ndarray:
    """Count the positions at which each pair differs, as integers `[text]`.

    A position that only the longer text has counts as a difference.
    """
    from rapidfuzz import distance, process

    return process.cpdist(preds, targets, scorer=distance.Hamming.distance, dtype=np.int64)


def find_edit_operations(pred: Text, target: Text) -> list[EditOperation]:
    """Find the fewest edits that turn `target` into `pred`, with ties broken as in jiwer."""
    from rapidfuzz.distance import Levenshtein

    is_bisected = len(target) >= _MIN_BISECTED_LENGTH and _is_alignment_bisected(pred, target)
    score_hint = _EXPECTED_DISTANCE if is_bisected else None
    operations = Levenshtein.editops(target, pred, score_hint=score_hint)
    return cast("list[EditOperation]", operations.as_list())


def _is_alignment_bisected(pred: Text, target: Text) -> bool:
    """Return whether rapidfuzz bisects the texts to align them, even with a hint."""
    from rapidfuzz.distance import Levenshtein, Postfix, Prefix

    affix_length = Prefix.similarity(pred, target) + Postfix.similarity(pred, target)
    length = min(len(pred), len(target)) - affix_length
    if length < _MIN_BISECTED_LENGTH:
        return False
    cutoff = _MIN_BISECTED_BAND_AREA // length
    return Levenshtein.distance(pred, target, score_cutoff=cutoff) > cutoff


def get_lengths(texts: Sequence[Text]) -> np.ndarray:
    """Return the length of each text, as integers `[text]`."""
    return np.fromiter(map(len, texts), np.int64, len(texts))
