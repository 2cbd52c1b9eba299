"""Grouping of texts by length, so that a few long texts do not slow down their whole batch."""

from arraymetrics._array.backend import full, get_namespace, get_tuning
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.sequences import get_upper_bound, is_readable
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.distance.levenshtein import (
    compute_myers_distances,
    count_steps_and_words,
)
from arraymetrics._metrics.text.distance.selection import take_texts
from arraymetrics._metrics.text.inputs.tokens import TokenBatch


def compute_grouped_distances(a: TokenBatch, b: TokenBatch, token_bits: int) -> Array:
    """Compute `compute_myers_distances` `[text]`, for long and short texts separately.

    The batch is split only if the lengths can be read without a host synchronization.
    """
    groups = _split_by_length(a, b) if is_readable(a.lengths) else []
    if not groups:
        return compute_myers_distances(a, b, token_bits)
    distances = full(a.lengths.shape[0], 0, a.lengths)
    for indices in groups:
        group_distances = compute_grouped_distances(
            take_texts(a, indices), take_texts(b, indices), token_bits
        )
        distances = scatter(distances, indices, group_distances, "set")
    return distances


def _split_by_length(a: TokenBatch, b: TokenBatch) -> list[Array]:
    """Return the indices of the short texts and those of the long texts.

    The list is empty if the batch is small, or if splitting saves less than a third of the cost.
    Cost is measured in the machine words that Myers' algorithm processes.
    """
    xp, text_count = get_namespace(a.lengths), a.lengths.shape[0]
    tuning = get_tuning(a.lengths)
    step_overhead = tuning.myers_step_words

    def estimate_cost(indices: Array) -> int:
        a_width = get_upper_bound(take(a.lengths, indices), a.tokens.shape[1])
        b_width = get_upper_bound(take(b.lengths, indices), b.tokens.shape[1])
        step_count, word_count = count_steps_and_words(a_width, b_width, indices)
        return step_count * (step_overhead + word_count * int(indices.shape[0]))

    step_count, word_count = count_steps_and_words(a.tokens.shape[1], b.tokens.shape[1], a.lengths)
    words_per_step = word_count * text_count
    if step_count * words_per_step < tuning.myers_words or words_per_step < step_overhead:
        return []
    unsplit_cost = step_count * (step_overhead + words_per_step)
    for texts in (a, b):
        is_short = texts.lengths <= texts.tokens.shape[1] // 2
        groups = [xp.nonzero(is_short)[0], xp.nonzero(~is_short)[0]]
        if 3 * sum(map(estimate_cost, groups)) < 2 * unsplit_cost:
            return [indices for indices in groups if indices.shape[0]]
    return []
