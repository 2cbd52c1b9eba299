"""Greedy matching, in parallel rounds instead of one prediction at a time.

The reference evaluators visit the predictions in order of rank, and each takes its best free
target. The outcome of one pair is certain as soon as the target is the prediction's best remaining
choice, and no better-ranked prediction still has an open pair with that target. A round accepts all
such *locally dominant* pairs at once, and then closes every pair that conflicts with them. The
number of rounds follows the longest chain of conflicts, not the number of images.

All lanes (see `lanes`) run together: a pair carries the mask of the lanes in which it is still
open.
"""

import functools
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    arange,
    asarray_like,
    cast,
    clamp,
    full,
    get_namespace,
    get_tuning,
)
from arraymetrics._array.bits import has_any_bit
from arraymetrics._array.indexing import mask_rows, scatter, segment_sum, take
from arraymetrics._array.rows import fill_padding_rows
from arraymetrics._array.typing import Array
from arraymetrics._array.windows import iterate_in_rank_windows
from arraymetrics._instances.matching.rules import ChoiceRule

_MAX_INT32 = 2**31 - 1


class Pairs(NamedTuple):
    """Pairs of a prediction and a target. A prediction that occurs has all of its pairs here."""

    pred_index: Array  # [pairs]
    target_index: Array  # [pairs]
    similarity: Array  # [pairs]
    lane_mask: Array  # [pairs, words]; empty for padding


class GreedyInputs(NamedTuple):
    """What stays the same for all chunks of pairs in a block."""

    rank: Array  # [preds]; the lower rank chooses first
    non_ignored_lanes: Array  # [targets, words]
    is_reusable: Array  # [targets]
    pred_labels: Array  # [preds]
    target_labels: Array  # [targets]
    choice: ChoiceRule
    single_lanes: np.ndarray  # [lanes, words], with the lanes of one threshold next to each other


class _OpenPairs(NamedTuple):
    """The pairs that are not decided yet. Eager backends drop a row once it has no open lane."""

    row: Array  # the pair's index in the candidates
    pred_slot: Array  # a compact index of the prediction
    target_index: Array
    similarity: Array
    precedence: Array  # the highest chooses a target first; all are equal at a reusable one
    open_lanes: Array
    priority_lanes: Array  # the lanes in which this target goes before those without priority
    is_reusable: Array


class _Accepted(NamedTuple):
    """The lane masks of the pairs that have been accepted so far, accumulated three ways."""

    by_pair: Array  # indexed by `_OpenPairs.row`
    by_pred: Array  # indexed by `_OpenPairs.pred_slot`
    by_target: Array  # stays empty for a reusable target


def match_greedily(
    inputs: GreedyInputs, taken_lanes: Array, candidates: Pairs, is_valid: Array
) -> tuple[Array, Array]:
    """Decide a chunk of candidate pairs.

    Chunks must come in order of rank: of two predictions that compete for a target, the one with
    the lower rank must not be in a later chunk.

    Args:
        inputs: The ranks, target flags and rules.
        taken_lanes: `[targets, words]`, the lanes in which earlier chunks took each target.
        candidates: Each pair with the lanes whose threshold it meets.
        is_valid: `[pairs]`, false for padding.

    Returns:
        The lanes in which each pair matched, `[pairs, words]`, and the updated `taken_lanes`.
    """
    (pred_index, target_index, similarity, lane_mask), choice = candidates, inputs.choice
    xp, pair_count = get_namespace(pred_index), pred_index.shape[0]
    rows = arange(pair_count, pred_index)
    pred_slot, slot_count = _compact_pred_indices(pred_index, inputs.rank.shape[0], rows)
    is_reusable = take(inputs.is_reusable, target_index)
    priority_lanes = lane_mask
    if choice.priority == "same_label":
        priority_lanes = mask_rows(_mark_same_labels(inputs, candidates), lane_mask)
    elif choice.priority is not None:
        non_ignored_lanes = take(inputs.non_ignored_lanes, target_index)
        priority_lanes = ~non_ignored_lanes if choice.priority == "ignored" else non_ignored_lanes
        priority_lanes = _widen_uniform_priorities(priority_lanes, pred_slot, slot_count, is_valid)
    pairs = _OpenPairs(
        row=rows,
        pred_slot=pred_slot,
        target_index=target_index,
        similarity=similarity,
        precedence=_MAX_INT32 - mask_rows(~is_reusable, take(inputs.rank, pred_index)),
        open_lanes=lane_mask & ~take(taken_lanes, target_index),
        priority_lanes=priority_lanes,
        is_reusable=is_reusable,
    )
    if not choice.allow_fallback:
        is_first_choice = mark_first_choices(inputs, candidates, is_valid, (pred_slot, slot_count))
        pairs = pairs._replace(open_lanes=mask_rows(is_first_choice, pairs.open_lanes))
    elif not choice.by_similarity:
        pairs = pairs._replace(similarity=xp.ones_like(similarity))
    no_pred_lanes = full((slot_count, lane_mask.shape[1]), 0, lane_mask)
    accepted = _Accepted(xp.zeros_like(lane_mask), no_pred_lanes, taken_lanes)

    # On an accelerator rows are cheap and rounds are not, so the lanes get rows of their own.
    max_group_count = get_tuning(rows).split_lane_rows // max(pair_count, taken_lanes.shape[0], 1)
    group_count = min(max_group_count, len(inputs.single_lanes))
    if group_count > 1:
        groups = [lanes.sum(axis=0) for lanes in np.array_split(inputs.single_lanes, group_count)]
        pairs, accepted = _split_lane_groups(pairs, accepted, asarray_like(groups, lane_mask))

    def get_ranks(open_pairs: _OpenPairs) -> Array:
        return take(inputs.rank, take(pred_index, open_pairs.row % pair_count))

    run_round = functools.partial(_accept_dominant_pairs, choice)
    is_open = has_any_bit(pairs.open_lanes)
    accepted = iterate_in_rank_windows(
        run_round, _close_conflicting_lanes, get_ranks, accepted, pairs, is_open
    )
    if group_count <= 1:
        return accepted.by_pair, accepted.by_target
    newly_taken_lanes = _merge_lane_groups(accepted.by_target, group_count)
    return _merge_lane_groups(accepted.by_pair, group_count), taken_lanes | newly_taken_lanes


def mark_first_choices(
    inputs: GreedyInputs, candidates: Pairs, is_valid: Array, slots: tuple[Array, int] | None = None
) -> Array:
    """Mark `[pairs]` each prediction's best valid pair, whether or not its target is taken.

    `slots` is the result of `_compact_pred_indices`, if the caller has it.
    """
    pred_slot, slot_count = slots or (candidates.pred_index, inputs.rank.shape[0])
    has_priority = is_valid
    if inputs.choice.priority == "same_label":
        can_match = is_valid & has_any_bit(candidates.lane_mask)
        has_priority = can_match & _mark_same_labels(inputs, candidates)
    pairs = candidates._replace(pred_index=pred_slot)
    return _mark_best_pairs(inputs.choice, pairs, is_valid, has_priority, slot_count)


def _mark_same_labels(inputs: GreedyInputs, pairs: Pairs) -> Array:
    """Mark `[pairs]` those whose prediction and target have the same label."""
    pred_labels = take(inputs.pred_labels, pairs.pred_index)
    return pred_labels == take(inputs.target_labels, pairs.target_index)


def _accept_dominant_pairs(choice: ChoiceRule, accepted: _Accepted, pairs: _OpenPairs) -> _Accepted:
    """Run one round: accept each pair that is first for both its prediction and its target."""
    open_priority_lanes = pairs.open_lanes & pairs.priority_lanes
    is_open, has_priority = has_any_bit(pairs.open_lanes), has_any_bit(open_priority_lanes)

    precedence = fill_padding_rows(is_open, pairs.precedence, 0)
    is_first = _mark_maxima(pairs.target_index, accepted.by_target.shape[0], precedence)
    by_slot = Pairs(pairs.pred_slot, pairs.target_index, pairs.similarity, pairs.open_lanes)
    is_best = _mark_best_pairs(choice, by_slot, is_open, has_priority, accepted.by_pred.shape[0])
    is_dominant = is_best & is_first

    # A pair that won by priority is accepted only in the lanes where it has priority. In its other
    # lanes the prediction may still prefer another target.
    postponed_lanes = mask_rows(has_priority, pairs.open_lanes ^ open_priority_lanes)
    won_lanes = mask_rows(is_dominant, pairs.open_lanes ^ postponed_lanes)
    newly_taken_lanes = mask_rows(~pairs.is_reusable, won_lanes)
    # No lane is won twice, so adding masks is a bitwise OR, which scatters do not offer.
    return _Accepted(
        scatter(accepted.by_pair, pairs.row, won_lanes, "add", unique=True),
        scatter(accepted.by_pred, pairs.pred_slot, won_lanes, "add"),
        scatter(accepted.by_target, pairs.target_index, newly_taken_lanes, "add"),
    )


def _close_conflicting_lanes(accepted: _Accepted, pairs: _OpenPairs) -> tuple[_OpenPairs, Array]:
    """Close the lanes in which a pair's prediction or target is matched.

    Returns:
        The pairs, and as `[pairs]` whether each still has an open lane.
    """
    pred_lanes = take(accepted.by_pred, pairs.pred_slot)
    open_lanes = pairs.open_lanes & ~(pred_lanes | take(accepted.by_target, pairs.target_index))
    return pairs._replace(open_lanes=open_lanes), has_any_bit(open_lanes)


def _mark_best_pairs(
    choice: ChoiceRule, pairs: Pairs, is_open: Array, has_priority: Array, slot_count: int
) -> Array:
    """Mark each prediction's best open pair, by priority, then similarity, then target row.

    All arrays are `[pairs]`, and `pairs.pred_index` is below `slot_count`.
    """
    xp, pred_slot, similarity = get_namespace(is_open), pairs.pred_index, pairs.similarity
    # Scaling by a huge power of two lifts the pairs with priority above 1 without rounding.
    smallest_normal = float(xp.finfo(similarity.dtype).smallest_normal)
    lifted_similarity = clamp(similarity, smallest_normal) * (2 / smallest_normal)
    key = xp.where(has_priority, lifted_similarity, fill_padding_rows(is_open, similarity, -1.0))
    has_best_key = _mark_maxima(pred_slot, slot_count, key)

    tie_key = pairs.target_index if choice.last_on_tie else _MAX_INT32 - pairs.target_index
    return has_best_key & _mark_maxima(pred_slot, slot_count, mask_rows(has_best_key, tie_key))


def _mark_maxima(index: Array, size: int, values: Array) -> Array:
    """Mark the `values [pairs]` that are the maximum of those with their `index`, and not negative.

    `index [pairs]` is below `size`.
    """
    return values == take(scatter(full(size, 0, values), index, values, "max"), index)


def _widen_uniform_priorities(
    priority_lanes: Array, pred_slot: Array, slot_count: int, is_valid: Array
) -> Array:
    """Set all bits of `priority_lanes [pairs, words]` where a prediction's pairs have equal masks.

    That is the case for most predictions, and priority then cannot change their choice. With all
    bits set, none of their lanes is postponed to another round.
    """
    valid_slot = fill_padding_rows(is_valid, pred_slot, slot_count)  # past the end, so dropped
    no_masks = full((slot_count, priority_lanes.shape[1]), 0, priority_lanes)
    sample_masks = scatter(no_masks, valid_slot, priority_lanes, "set")
    differs_from_sample = has_any_bit(priority_lanes ^ take(sample_masks, pred_slot))
    is_uniform = take(segment_sum(valid_slot, slot_count, differs_from_sample), pred_slot) == 0
    return priority_lanes | -cast(is_uniform, priority_lanes.dtype)[:, None]


def _compact_pred_indices(pred_index: Array, pred_count: int, rows: Array) -> tuple[Array, int]:
    """Map `pred_index [pairs]` to indices below a small bound, and return both.

    Every round fills tables with a row for each prediction. If there are fewer pairs than
    predictions, a prediction is represented by the row of one of its pairs.
    """
    if pred_count <= rows.shape[0]:
        return pred_index, pred_count
    row_by_pred = scatter(full(pred_count, 0, rows), pred_index, rows, "set")
    return take(row_by_pred, pred_index), rows.shape[0]


def _split_lane_groups(
    pairs: _OpenPairs, accepted: _Accepted, group_masks: Array
) -> tuple[_OpenPairs, _Accepted]:
    """Copy the problem once for each of `group_masks [groups, words]`, with only those lanes open.

    A pair is then blocked only by conflicts within its group, which makes for fewer, larger rounds.
    The copies have disjoint indices, and start with nothing accepted.
    """
    xp, group_count = get_namespace(group_masks), group_masks.shape[0]
    group = arange(group_count, pairs.row)[:, None]
    copies = _OpenPairs(*(xp.broadcast_to(x, (group_count, *x.shape)) for x in pairs))
    copies = copies._replace(
        row=copies.row + group * accepted.by_pair.shape[0],
        pred_slot=copies.pred_slot + group * accepted.by_pred.shape[0],
        target_index=copies.target_index + group * accepted.by_target.shape[0],
        open_lanes=copies.open_lanes & group_masks[:, None, :],
    )
    row_count = group_count * pairs.row.shape[0]
    return (
        _OpenPairs(*(xp.reshape(x, (row_count, *x.shape[2:])) for x in copies)),
        _Accepted(*(full((group_count * x.shape[0], x.shape[1]), 0, x) for x in accepted)),
    )


def _merge_lane_groups(lane_masks: Array, group_count: int) -> Array:
    """Combine `lane_masks [groups * rows, words]` into `[rows, words]`. Groups share no lane."""
    xp = get_namespace(lane_masks)
    shape = group_count, lane_masks.shape[0] // group_count, lane_masks.shape[1]
    return xp.sum(xp.reshape(lane_masks, shape), axis=0, dtype=lane_masks.dtype)
