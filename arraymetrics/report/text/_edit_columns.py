"""Conversion of an alignment to columns, for a data frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraymetrics.report.text._alignment import AlignedPair

_OPERATION_NAMES = np.array(["hit", "substitution", "deletion", "insertion"])
_OPERATION_INDICES = {"": 0, "S": 1, "D": 2, "I": 3}


def build_edit_columns(alignment: list[AlignedPair], separator: str | None) -> dict[str, Any]:
    """Convert an alignment to the columns of `TextReport.get_edits`.

    `separator` is that between the words of a compound, or None if there are none.
    """
    edit_types, targets, preds = zip(*alignment, strict=True) if alignment else ((), (), ())
    return {
        "operation": _OPERATION_NAMES.take(
            bytearray(map(_OPERATION_INDICES.__getitem__, edit_types))
        ),
        "target_index": _compute_token_indices(targets, separator),
        "pred_index": _compute_token_indices(preds, separator),
        "target_token": list(targets),
        "pred_token": list(preds),
    }


def _compute_token_indices(tokens: Sequence[str], separator: str | None) -> np.ndarray:
    """Return the index in its text of each token or of its first word, or -1 if it is empty."""
    if separator is None and all(tokens):
        return np.arange(len(tokens))
    indices, next_index = [], 0
    for token in tokens:
        indices.append(next_index if token else -1)
        if token:
            next_index += 1 + token.count(separator) if separator else 1
    return np.array(indices, np.int64)
