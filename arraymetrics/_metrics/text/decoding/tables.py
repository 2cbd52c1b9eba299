"""Lookup tables indexed by token. They are built on the host and read on the tokens' device.

Row `token + 1` belongs to `token`. The first row is for the padding value -1, and the last row is
for every token beyond the table.
"""

from collections.abc import Collection, Mapping

import numpy as np

from arraymetrics._array.backend import asarray_like, clamp, get_namespace
from arraymetrics._array.indexing import take
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.inputs.tokens import CODE_POINT_COUNT, TokenBatch

# Sentinel tokens, beyond the range of code points.
BLANK_TOKEN = CODE_POINT_COUNT  # a blank that an explicit length includes in a text
END_TOKEN = CODE_POINT_COUNT + 1  # `end_class`
INVALID_TOKEN = CODE_POINT_COUNT + 2  # a value that is out of range
NAN_TOKEN = CODE_POINT_COUNT + 3  # a frame with NaN


def lookup_tokens(table: np.ndarray, tokens: Array) -> Array:
    """Return the row of the host `table` for each of `tokens`, on their device."""
    return take(asarray_like(table, tokens), clamp(tokens, None, len(table) - 2) + 1)


def build_membership_table(members: Collection[int]) -> np.ndarray:
    """Build a boolean table for `lookup_tokens` that is true for `members`."""
    table = np.zeros(max(members, default=0) + 3, bool)
    table[[member + 1 for member in members]] = True
    return table


def build_value_table(values: Mapping[int, int]) -> np.ndarray:
    """Build a table for `lookup_tokens` that maps tokens to `values`, and other tokens to 0."""
    table = np.zeros(max(values, default=0) + 3, np.int64)
    table[[token + 1 for token in values]] = list(values.values())
    return table


def flatten_token_texts(expansions: Array, lengths: Array) -> TokenBatch:
    """Concatenate the tokens that each position of a text expands to.

    Args:
        expansions: `[text, width, max_expansion]`, padded with -1.
        lengths: `[text]`, before the expansion.
    """
    text_count, width, max_expansion = expansions.shape
    tokens = get_namespace(expansions).reshape(expansions, (text_count, width * max_expansion))
    return TokenBatch(tokens, lengths).filter_tokens(tokens >= 0)
