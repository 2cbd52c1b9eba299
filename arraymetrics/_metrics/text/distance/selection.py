"""Selection of the pairs of texts that need an edit distance.

Equal texts have distance 0, and most predictions of a good model equal their targets.
"""

from arraymetrics._array.backend import get_namespace
from arraymetrics._array.indexing import take
from arraymetrics._array.sequences import get_upper_bound
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.inputs.tokens import TokenBatch


def flag_unequal_pairs(preds: TokenBatch, targets: TokenBatch) -> Array:
    """Return whether each prediction differs from its target, as booleans `[text]`."""
    xp = get_namespace(preds.lengths)
    common_width = min(preds.tokens.shape[1], targets.tokens.shape[1])
    is_mismatch = preds.tokens[:, :common_width] != targets.tokens[:, :common_width]
    return xp.any(is_mismatch, axis=1) | (preds.lengths != targets.lengths)


def drop_equal_pairs(
    preds: TokenBatch, targets: TokenBatch
) -> tuple[Array, TokenBatch, TokenBatch]:
    """Return the indices `[unequal]` of the unequal pairs, their predictions and their targets."""
    indices = get_namespace(preds.lengths).nonzero(flag_unequal_pairs(preds, targets))[0]
    return indices, take_texts(preds, indices), take_texts(targets, indices)


def take_texts(texts: TokenBatch, indices: Array) -> TokenBatch:
    """Select the texts at `indices`, padded only to the length of the longest of them."""
    lengths = take(texts.lengths, indices)
    width = get_upper_bound(lengths, texts.tokens.shape[1])
    return TokenBatch(take(texts.tokens[:, :width], indices), lengths)
