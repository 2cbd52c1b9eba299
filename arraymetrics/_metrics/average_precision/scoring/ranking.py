"""Sort predictions by class and descending score.

An interpolated precision-recall curve changes only at a matched prediction. So only those keep all
their columns; of the others, it is enough to count how many lie between two matched ones.
"""

from typing import NamedTuple

from arraymetrics._array.backend import arange
from arraymetrics._array.bits import has_any_bit
from arraymetrics._array.indexing import take
from arraymetrics._array.rows import (
    drop_rows_if_cheap,
    fill_padding_rows,
    find_valid_rows,
    take_rows,
)
from arraymetrics._array.segments import find_segment_offsets
from arraymetrics._array.sorting import sort_order
from arraymetrics._array.typing import Array
from arraymetrics._metrics.average_precision.state.tables import PredColumns


class Ranking(NamedTuple):
    """Predictions sorted by class, then by descending score.

    Attributes:
        matched_preds: The predictions that are matched in any lane, sorted. A padding row has the
            class count as its label, and arbitrary values otherwise.
        matched_count: Scalar, the number of valid rows in `matched_preds`.
        matched_positions: `[matched]`, their positions among all sorted predictions.
        class_offsets: `[classes + 1]`, where each class starts among all sorted predictions.
        areas: `[preds]`, `PredColumns.areas` of all sorted predictions.
        rank: `[preds]`, `PredColumns.rank` of all sorted predictions: the rank within an image.
    """

    matched_preds: PredColumns
    matched_count: Array
    matched_positions: Array
    class_offsets: Array
    areas: Array
    rank: Array


def rank_preds(preds: PredColumns, valid_count: Array, class_count: int) -> Ranking:
    """Sort `preds`, whose first `valid_count` rows are valid and the rest labeled `class_count`."""
    is_matched = fill_padding_rows(preds.label < class_count, has_any_bit(preds.matched), False)
    is_relevant = is_matched | (preds.areas != 0)  # the others are ignored in every lane
    is_matched, preds = drop_rows_if_cheap(is_relevant, (is_matched, preds))
    order = sort_order([preds.label, -preds.score], valid_count)

    positions, matched_count = find_valid_rows(take(is_matched, order))
    is_valid = arange(positions.shape[0], positions) < matched_count
    # Padding gathers one row repeatedly, which is faster than gathering all unmatched rows.
    positions = fill_padding_rows(is_valid, positions, 0)
    matched_preds = take_rows(preds, take(order, positions))
    matched_labels = fill_padding_rows(is_valid, matched_preds.label, class_count)
    return Ranking(
        matched_preds._replace(label=matched_labels),
        matched_count,
        positions,
        find_segment_offsets(preds.label, class_count, order),
        *take_rows((preds.areas, preds.rank), order),
    )
