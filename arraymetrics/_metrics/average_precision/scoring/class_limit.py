"""Limit the number of predictions of each class over the entire data set, as fixed AP does."""

import itertools

from arraymetrics._array.backend import arange, cast, get_index_dtype, get_namespace
from arraymetrics._array.indexing import mask_rows, scatter, segment_sum, take
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.loops import cond
from arraymetrics._array.scans import cumsum
from arraymetrics._array.sorting import sort_order
from arraymetrics._core.accumulator import Table
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import CLASSES, PREDS, TARGETS, MatchTable


def apply_class_limit(settings: Settings, tables: dict[str, Table]) -> dict[str, Table]:
    """Ignore all but the highest-scoring predictions of each class, if the protocol has a limit.

    Matching need not be repeated. The excess predictions rank below the others of their class, so
    they took no target from them.
    """
    limit = settings.eval_protocol.class_limit
    if limit is None or tables[PREDS]["label"].shape[0] <= limit:
        return tables
    return tables | {PREDS: _ignore_excess_preds(settings, tables)}


@jit_or_view_as_numpy
def _ignore_excess_preds(settings: Settings, tables: dict[str, Table]) -> Table:
    """Return the predictions' table, with the area and lane bits of the excess rows cleared."""
    label, class_count = tables[PREDS]["label"], tables[CLASSES]["label"].shape[0]
    xp, limit = get_namespace(label), settings.eval_protocol.class_limit
    label = xp.where(label >= 0, cast(label, get_index_dtype(label)), class_count)  # padding last
    pred_counts = segment_sum(label, class_count + 1, label < class_count)

    def clear_excess_rows(table: Table) -> Table:
        order = sort_order([label, -table["score"]])
        class_offset = take(cumsum(pred_counts, initial=True), take(label, order))
        rank_in_class = arange(order.shape[0], order) - class_offset
        # `label < 0` is all false, and the scatter overwrites every row.
        is_within_limit = scatter(label < 0, order, rank_in_class < limit, "set", unique=True)
        matches = MatchTable({PREDS: dict(table), TARGETS: dict(tables[TARGETS])})
        for iou_type, scope in itertools.product(settings.iou_type, settings.scopes):
            preds = matches.get_preds(iou_type, scope)
            preds = preds._replace(
                areas=mask_rows(is_within_limit, preds.areas),
                matched=mask_rows(is_within_limit, preds.matched),
                correct=mask_rows(is_within_limit, preds.correct),
            )
            matches.put_columns(iou_type, scope, preds, matches.get_targets(iou_type))
        return matches.tables[PREDS]

    return cond(xp.any(pred_counts > limit), clear_excess_rows, tables[PREDS])
