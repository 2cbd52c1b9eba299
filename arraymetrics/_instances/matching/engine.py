"""`match_instances`: rank the predictions, find the candidate pairs, and match them greedily."""

from collections.abc import Sequence
from typing import NamedTuple

from arraymetrics._array.backend import asarray_like, cast, full
from arraymetrics._array.bits import has_any_bit
from arraymetrics._array.indexing import mask_rows, scatter, take
from arraymetrics._array.range_join import Bound, fold_pairs
from arraymetrics._array.rows import drop_rows_if_cheap, fill_padding_rows
from arraymetrics._array.typing import Array
from arraymetrics._instances.geometry.base import Geometry, describe_instances
from arraymetrics._instances.matching import details
from arraymetrics._instances.matching.details import Assignments, NearestObjects, PairSimilarities
from arraymetrics._instances.matching.greedy import GreedyInputs, Pairs, match_greedily
from arraymetrics._instances.matching.groups import match_with_groups
from arraymetrics._instances.matching.lanes import compute_area_bits, get_lane_masks
from arraymetrics._instances.matching.ranking import exclude_from_join, rank_predictions
from arraymetrics._instances.matching.rules import MatchRules
from arraymetrics._instances.table import Instances


class Matches(NamedTuple):
    """The outcome of matching, in every lane (see `lanes`).

    A prediction is a false positive in a lane if it is unmatched there and the lane's area range is
    in its `pred_areas`.

    Attributes:
        rank: `[preds]`, as in `Ranking`.
        matched: `[preds, words]`, the lanes in which the prediction matched any target.
        true_positive: `[preds, words]`, the lanes in which it matched a non-ignored target.
            Of the predictions that a group absorbs, only one does.
        pred_areas: `[preds]`, a bit for each area range in which the prediction is not ignored.
        target_areas: `[targets]`, a bit for each area range in which the target is not ignored.
        bounds: The geometry's bounds, by which pairs were pruned. Callers may hash their values.
        assignments: Who matched whom, on request.
        nearest_targets: Each prediction's most similar targets, on request.
        nearest_preds: Each target's most similar predictions, together with `nearest_targets`.
        similarities: The similarity of every pair, on request.
    """

    rank: Array
    matched: Array
    true_positive: Array
    pred_areas: Array
    target_areas: Array
    bounds: Sequence[Bound]
    assignments: Assignments | None
    nearest_targets: NearestObjects | None
    nearest_preds: NearestObjects | None
    similarities: PairSimilarities | None


class _Totals(NamedTuple):
    """What is accumulated over the chunks of candidate pairs."""

    taken_lanes: Array  # [targets, words]
    matched: Array
    true_positive: Array
    assignments: Assignments | None
    nearest: tuple[NearestObjects, NearestObjects] | None  # of the predictions, of the targets


def match_instances(
    preds: Instances,
    targets: Instances,
    geometry: Geometry,
    rules: MatchRules,
    *,
    with_assignments: bool = False,
    nearest_from: float | None = None,
    with_similarities: bool = False,
) -> Matches:
    """Match predictions to targets in each image, greedily in order of descending score.

    The function is pure, and can be traced unless `with_similarities` is set.

    Args:
        preds: The predictions, whose scores are not NaN. If they have `shapes`, those must be
            from `geometry`.
        targets: The targets of the same images.
        geometry: How to measure a pair.
        rules: The thresholds, area ranges, limits and tie rules.
        with_assignments: Whether to return `assignments`.
        nearest_from: Return `nearest_targets` and `nearest_preds`, among the pairs with at least
            this similarity or the lowest threshold.
        with_similarities: Whether to return `similarities`. Eager backends only.
    """
    if preds.description is None:
        preds = describe_instances(preds, geometry, "preds")
    if targets.description is None:
        targets = describe_instances(targets, geometry, "target")
    thresholds = rules.thresholds
    if nearest_from is not None:
        thresholds = thresholds._replace(floor=nearest_from)
    comparison = geometry.compare_shapes(preds, targets, thresholds)
    ranking = rank_predictions(preds, targets, rules)
    target_areas = _find_target_areas(targets, rules)

    like, lane_masks = ranking.order, get_lane_masks(rules, ranking.order)
    word_count = lane_masks.single.shape[-1]
    lanes_by_met_count = asarray_like(lane_masks.by_met_count, like)
    lanes_by_area_bits = asarray_like(lane_masks.by_area_bits, like)
    first_area_lanes = asarray_like(lane_masks.single[0], like) if with_assignments else like
    inputs = GreedyInputs(
        rank=ranking.rank,
        non_ignored_lanes=take(lanes_by_area_bits, cast(target_areas, like.dtype)),
        is_reusable=targets.resolve_flags(targets.is_reusable),
        pred_labels=preds.labels,
        target_labels=targets.labels,
        choice=rules.choice,
        single_lanes=lane_masks.single.swapaxes(0, 1).reshape(-1, word_count),
    )

    def select_candidates(
        pred_index: Array, target_index: Array, is_valid: Array
    ) -> tuple[Pairs, Array]:
        """Measure pairs that passed the bounds, and mark those that are similar enough."""
        similarity, met_count = comparison.measure_pairs(pred_index, target_index, is_valid)
        is_similar = met_count > 0
        if nearest_from is not None:
            is_similar = is_similar | thresholds.is_met(similarity, nearest_from)
        is_valid = is_valid & is_similar & take(preds.shapes.is_well_formed, pred_index)
        similarity = fill_padding_rows(is_valid, similarity, 0.0)
        lane_mask = fill_padding_rows(is_valid, take(lanes_by_met_count, met_count), 0)
        return Pairs(pred_index, target_index, similarity, lane_mask), is_valid

    def match_chunk(totals: _Totals, candidates: Pairs, is_valid: Array) -> _Totals:
        """Decide a chunk of candidate pairs, and add the outcome to `totals`."""
        taken_lanes, matched, true_positive, assignments, nearest = totals
        if nearest is not None:
            is_non_ignored = target_areas & 1  # in the first area range
            nearest = details.update_nearest_objects(
                nearest, candidates, preds, targets, is_non_ignored
            )
            can_match = has_any_bit(candidates.lane_mask)
            candidates, is_valid = drop_rows_if_cheap(can_match, (candidates, is_valid))
        if targets.is_group is None:
            won_lanes, taken_lanes = match_greedily(inputs, taken_lanes, candidates, is_valid)
        else:
            won_lanes, taken_lanes, absorbed_lanes = match_with_groups(
                inputs, taken_lanes, candidates, is_valid, targets.is_group, preds.columns["scores"]
            )
            matched = scatter(matched, candidates.pred_index, absorbed_lanes, "add")
            if assignments is not None:  # an absorbed prediction reuses its group
                absorbed = candidates._replace(lane_mask=absorbed_lanes)
                assignments = details.update_assignments(
                    assignments, absorbed, targets.is_group, first_area_lanes
                )
        correct_lanes = won_lanes & take(inputs.non_ignored_lanes, candidates.target_index)
        # A prediction wins each lane at most once, so adding masks is a bitwise OR.
        matched = scatter(matched, candidates.pred_index, won_lanes, "add")
        true_positive = scatter(true_positive, candidates.pred_index, correct_lanes, "add")
        if assignments is not None:
            decided = candidates._replace(lane_mask=won_lanes)
            assignments = details.update_assignments(
                assignments, decided, inputs.is_reusable, first_area_lanes
            )
        return _Totals(taken_lanes, matched, true_positive, assignments, nearest)

    totals = _Totals(
        taken_lanes=full((targets.row_count, word_count), 0, like),
        matched=full((preds.row_count, word_count), 0, like),
        true_positive=full((preds.row_count, word_count), 0, like),
        assignments=(
            details.init_assignments(preds, targets, len(thresholds.values))
            if with_assignments
            else None
        ),
        nearest=(
            None
            if nearest_from is None
            else (details.init_nearest_objects(preds), details.init_nearest_objects(targets))
        ),
    )
    join = exclude_from_join(ranking.join, preds, targets)._replace(bounds=comparison.bounds)
    totals = fold_pairs(
        join, ranking.order, select_candidates, match_chunk, totals, complete_segments=False
    )

    similarities = None
    if with_similarities:
        unpruned = geometry.compare_shapes(preds, targets, thresholds._replace(floor=0.0))
        similarities = details.compute_pair_similarities(preds, ranking, unpruned)
    nearest_targets, nearest_preds = totals.nearest or (None, None)
    return Matches(
        rank=ranking.rank,
        matched=totals.matched,
        true_positive=totals.true_positive,
        pred_areas=_find_pred_areas(preds, rules),
        target_areas=target_areas,
        bounds=comparison.bounds,
        assignments=totals.assignments,
        nearest_targets=nearest_targets,
        nearest_preds=nearest_preds,
        similarities=similarities,
    )


def _find_pred_areas(preds: Instances, rules: MatchRules) -> Array:
    """Compute `Matches.pred_areas`. A malformed prediction is a false positive in every range."""
    area_bits = compute_area_bits(rules, preds.area)
    area_bits = area_bits | -cast(~preds.shapes.is_well_formed, area_bits.dtype)
    for flags in (preds.is_ignored, preds.is_excluded):
        if flags is not None:
            area_bits = mask_rows(~flags, area_bits)
    return area_bits


def _find_target_areas(targets: Instances, rules: MatchRules) -> Array:
    """Compute `Matches.target_areas`. Padding rows are ignored in every range."""
    is_non_ignored = targets.is_valid
    for flags in (
        targets.is_ignored,
        targets.is_reusable,
        targets.is_excluded,
        targets.shapes.is_ignored,
    ):
        if flags is not None:
            is_non_ignored = is_non_ignored & ~flags
    return mask_rows(is_non_ignored, compute_area_bits(rules, targets.area))
