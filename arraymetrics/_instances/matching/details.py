"""Optional outputs of a matching: who matched whom, the nearest objects, and all similarities.

The number of candidate pairs depends on the data, so under fixed shapes they cannot be returned.
`Assignments` and `NearestObjects` instead reduce them, chunk by chunk, to one row for each object.
"""

from typing import NamedTuple

from arraymetrics._array.backend import cast, full, get_max_float_dtype, get_namespace
from arraymetrics._array.bits import has_any_bit, match_bit_masks
from arraymetrics._array.indexing import scatter, segment_sum, take
from arraymetrics._array.range_join import fold_pairs
from arraymetrics._array.rows import drop_rows_if_cheap
from arraymetrics._array.sorting import sort_order
from arraymetrics._array.typing import Array
from arraymetrics._instances.geometry.base import Comparison
from arraymetrics._instances.matching.greedy import Pairs
from arraymetrics._instances.matching.ranking import Ranking
from arraymetrics._instances.table import Instances

NO_NEAREST_OBJECT = 2**31 - 1


class Assignments(NamedTuple):
    """Who matched whom in the first area range. Indices are int32 rows, or -1 for none.

    Most matches are recorded with the targets, which are fewer than the predictions.
    """

    reused_target: Array  # [preds]: the reusable target that it matched, at any threshold
    reused_similarity: Array  # [preds]
    matched_pred: Array  # [targets, thresholds]; always -1 for a reusable target
    matched_similarity: Array  # [targets, thresholds]


class NearestObjects(NamedTuple):
    """For each row of one table, the most similar row of the other, whether or not they matched.

    Both arrays are `[2 * rows]`: first among the objects with the row's label, then among those
    with any other label. Of equally similar objects, the first is given. Ignored targets take no
    part.
    """

    row: Array  # int32 rows, or `NO_NEAREST_OBJECT`
    similarity: Array  # 0 if there is none


class PairSimilarities(NamedTuple):
    """The similarity of every pair within a scope, without the predictions beyond the limit."""

    values: Array  # [pairs] float32, sorted by image, label, rank and target
    counts: Array  # [images], the number of pairs in each


def init_assignments(preds: Instances, targets: Instances, threshold_count: int) -> Assignments:
    """Create assignments in which nothing is matched."""
    like = preds.images.ids
    int32, float_dtype = get_namespace(like).int32, get_max_float_dtype(like)
    target_shape = targets.row_count, threshold_count
    return Assignments(
        reused_target=full(preds.row_count, -1, like, int32),
        reused_similarity=full(preds.row_count, 0, like, float_dtype),
        matched_pred=full(target_shape, -1, like, int32),
        matched_similarity=full(target_shape, 0, like, float_dtype),
    )


def update_assignments(
    assignments: Assignments, matches: Pairs, is_reusable: Array, threshold_lanes: Array
) -> Assignments:
    """Record a chunk of decided pairs.

    Args:
        assignments: Those of the earlier chunks.
        matches: The pairs, each with the lanes in which it matched.
        is_reusable: `[targets]`.
        threshold_lanes: `[thresholds, words]`, the lanes of the first area range.
    """
    xp = get_namespace(is_reusable)
    pred_index, target_index, similarity, lane_mask = drop_rows_if_cheap(
        has_any_bit(matches.lane_mask), matches
    )
    similarity = cast(similarity, assignments.matched_similarity.dtype)
    # [pairs, thresholds]
    is_match = xp.matrix_transpose(match_bit_masks(lane_mask, threshold_lanes))
    is_reusable_pair = take(is_reusable, target_index)
    is_exclusive = is_match & ~is_reusable_pair[:, None]
    is_reuse = xp.any(is_match, axis=1) & is_reusable_pair
    # Unmatched pairs contribute the initial values, which a maximum ignores.
    new = Assignments(
        reused_target=xp.where(is_reuse, cast(target_index, xp.int32), -1),
        reused_similarity=xp.where(is_reuse, similarity, 0.0),
        matched_pred=xp.where(is_exclusive, cast(pred_index, xp.int32)[:, None], -1),
        matched_similarity=xp.where(is_exclusive, similarity[:, None], 0.0),
    )
    indices = pred_index, pred_index, target_index, target_index
    updates = zip(assignments, indices, new, strict=True)
    return Assignments(*(scatter(table, index, values, "max") for table, index, values in updates))


def init_nearest_objects(instances: Instances) -> NearestObjects:
    """Create a result in which no row of `instances` has a nearest object."""
    like, size = instances.images.ids, 2 * instances.row_count
    return NearestObjects(
        row=full(size, NO_NEAREST_OBJECT, like, get_namespace(like).int32),
        similarity=full(size, 0, like, get_max_float_dtype(like)),
    )


def update_nearest_objects(
    nearest: tuple[NearestObjects, NearestObjects],
    candidates: Pairs,
    preds: Instances,
    targets: Instances,
    is_non_ignored: Array,
) -> tuple[NearestObjects, NearestObjects]:
    """Record a chunk of candidate pairs, without the targets where `is_non_ignored` is 0.

    `nearest` and the result hold the predictions' nearest targets, then the targets' nearest
    predictions.
    """
    pred_index, target_index, similarity, _ = candidates
    xp, float_dtype = get_namespace(pred_index), nearest[0].similarity.dtype
    has_other_label = take(preds.labels, pred_index) != take(targets.labels, target_index)
    half_index = cast(has_other_label, pred_index.dtype)
    weight = take(cast(is_non_ignored, float_dtype), target_index)
    similarity = cast(similarity, float_dtype) * weight

    def update_table(previous: NearestObjects, slot: Array, other_index: Array) -> NearestObjects:
        # A target's pairs can span chunks, so this one may supersede an earlier maximum.
        is_closer = similarity > take(previous.similarity, slot)
        reset_rows = cast(is_closer, xp.int32) * NO_NEAREST_OBJECT
        rows = scatter(previous.row, slot, reset_rows, "max")
        max_similarity = scatter(previous.similarity, slot, similarity, "max")
        is_nearest = (similarity > 0) & (similarity == take(max_similarity, slot))
        new_rows = xp.where(is_nearest, cast(other_index, xp.int32), NO_NEAREST_OBJECT)
        return NearestObjects(scatter(rows, slot, new_rows, "min"), max_similarity)

    return (
        update_table(nearest[0], pred_index + half_index * preds.row_count, target_index),
        update_table(nearest[1], target_index + half_index * targets.row_count, pred_index),
    )


def compute_pair_similarities(
    preds: Instances, ranking: Ranking, comparison: Comparison
) -> PairSimilarities:
    """Measure every pair of `ranking.join`, on an eager backend. A malformed prediction gets 0."""
    xp, (order, rank, join) = get_namespace(ranking.rank), ranking

    def measure_pairs(
        pred_index: Array, target_index: Array, is_valid: Array
    ) -> tuple[tuple[Array, Array, Array], Array]:
        similarity, _ = comparison.measure_pairs(pred_index, target_index, is_valid)
        similarity = xp.where(take(preds.shapes.is_well_formed, pred_index), similarity, 0.0)
        return (pred_index, target_index, similarity), is_valid

    def append_sorted(
        result: PairSimilarities, pairs: tuple[Array, Array, Array], is_valid: Array
    ) -> PairSimilarities:
        pred_index, target_index, similarity = pairs
        image = take(preds.images.ids, pred_index)
        keys = [image, take(join.left_key, pred_index), take(rank, pred_index), target_index]
        values = cast(take(similarity, sort_order(keys)), xp.float32)
        counts = segment_sum(image, preds.image_count, is_valid)
        return PairSimilarities(xp.concat([result.values, values]), result.counts + counts)

    empty = PairSimilarities(full(0, 0, rank, xp.float32), full(preds.image_count, 0, order))
    return fold_pairs(join, order, measure_pairs, append_sorted, empty)
