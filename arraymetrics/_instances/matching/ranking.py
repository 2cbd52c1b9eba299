"""Rank the predictions by score, and define which of them may be paired with which targets."""

from typing import NamedTuple

from arraymetrics._array.backend import cast
from arraymetrics._array.range_join import Join
from arraymetrics._array.ranks import rank_within
from arraymetrics._array.scans import replace_where
from arraymetrics._array.typing import Array
from arraymetrics._instances.matching.rules import MatchRules, Scope
from arraymetrics._instances.table import Instances


class Ranking(NamedTuple):
    """The order in which predictions choose their targets.

    Attributes:
        order: `[preds]`, the rows by image, and such that predictions which compete for a target
            come in order of rank. Padding rows may come last.
        rank: `[preds]`, the position by descending score, from 0, among the predictions that share
            a `max_detections`. It equals `max_detections` for all beyond that limit.
        join: The pairs of a prediction within the limit and a target in its scope, without bounds.
    """

    order: Array
    rank: Array
    join: Join


def rank_predictions(preds: Instances, targets: Instances, rules: MatchRules) -> Ranking:
    """Rank `preds` by descending score. Equal scores rank in order of row."""
    pred_key = _compute_scope_key(preds, rules.scope)
    limit_key = pred_key if rules.limit_scope == "class" else _compute_scope_key(preds, "image")
    order, rank = rank_within(preds.images, limit_key, -preds.columns["scores"], preds.is_valid)
    is_beyond_limit = rank >= rules.max_detections
    rank = replace_where(rank, is_beyond_limit, rules.max_detections)

    pred_key = replace_where(pred_key, is_beyond_limit, -1)
    target_key = _compute_scope_key(targets, rules.scope)
    return Ranking(order, rank, Join(preds.images, pred_key, targets.images, target_key, []))


def exclude_from_join(join: Join, preds: Instances, targets: Instances) -> Join:
    """Give the rows that are flagged `is_excluded` the key -1, so that they pair with nothing."""

    def exclude_rows(key: Array, is_excluded: Array | None) -> Array:
        return key if is_excluded is None else key | -cast(is_excluded, key.dtype)

    return join._replace(
        left_key=exclude_rows(join.left_key, preds.is_excluded),
        right_key=exclude_rows(join.right_key, targets.is_excluded),
    )


def _compute_scope_key(instances: Instances, scope: Scope) -> Array:
    """Return `[rows]` integers that are equal within a scope of one image, and -1 for padding."""
    labels = instances.labels
    return labels if scope == "class" else cast(instances.is_valid, labels.dtype) - 1
