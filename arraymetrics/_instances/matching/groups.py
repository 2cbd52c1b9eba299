"""The second pass of a matching, in which unmatched predictions choose among the group targets.

A group is one target that stands for many objects, as a group-of box of Open Images does. It
absorbs every prediction that chooses it. The best-ranked of those is its match, provided that its
score is positive, and the others are neither true nor false positives.
"""

from typing import NamedTuple

from arraymetrics._array.backend import full, get_namespace
from arraymetrics._array.indexing import mask_rows, scatter, take
from arraymetrics._array.typing import Array
from arraymetrics._instances.matching.greedy import (
    GreedyInputs,
    Pairs,
    mark_first_choices,
    match_greedily,
)


class GroupMatches(NamedTuple):
    """The outcome of both passes for a chunk of pairs."""

    won_lanes: Array  # [pairs, words], as from `match_greedily`
    taken_lanes: Array  # [targets, words]
    absorbed_lanes: Array  # [pairs, words]: the group was chosen, but the pair did not win it


def match_with_groups(
    inputs: GreedyInputs,
    taken_lanes: Array,
    candidates: Pairs,
    is_valid: Array,
    is_group: Array,
    scores: Array,
) -> GroupMatches:
    """Decide a chunk of candidate pairs: first those with other targets, then those with groups.

    Args:
        inputs: The ranks, target flags and rules.
        taken_lanes: `[targets, words]`, the lanes in which earlier chunks took each target.
        candidates: Each pair with the lanes whose threshold it meets.
        is_valid: `[pairs]`, false for padding.
        is_group: `[targets]`.
        scores: `[preds]`.
    """
    pred_index, lane_mask = candidates.pred_index, candidates.lane_mask
    is_group_pair = is_valid & take(is_group, candidates.target_index)

    def select_pairs(is_selected: Array, lanes: Array) -> tuple[Pairs, Array]:
        """Close the other pairs, and make them less similar than any selected one."""
        similarity = get_namespace(lanes).where(is_selected, candidates.similarity, -1.0)
        pairs = candidates._replace(similarity=similarity, lane_mask=mask_rows(is_selected, lanes))
        return pairs, is_selected

    other_pairs = select_pairs(is_valid & ~is_group_pair, lane_mask)
    won_lanes, taken_lanes = match_greedily(inputs, taken_lanes, *other_pairs)

    # A prediction wins each lane at most once, so adding masks is a bitwise OR.
    no_lanes = full((scores.shape[0], lane_mask.shape[1]), 0, lane_mask)
    matched_lanes = take(scatter(no_lanes, pred_index, won_lanes, "add"), pred_index)
    is_first_choice = mark_first_choices(inputs, *select_pairs(is_group_pair, lane_mask))
    selected_lanes = mask_rows(is_first_choice, lane_mask & ~matched_lanes)
    can_win = is_first_choice & (take(scores, pred_index) > 0)
    group_lanes, taken_lanes = match_greedily(
        inputs, taken_lanes, *select_pairs(can_win, selected_lanes)
    )
    return GroupMatches(won_lanes | group_lanes, taken_lanes, selected_lanes ^ group_lanes)
