"""A range join: find the pairs of a left and a right row with equal keys and values within bounds.

There may be too many pairs to store, so `fold_pairs` passes them to a callback in chunks. Eager
libraries find them with a sort-merge join (`sort_merge.py`). Under fixed shapes, a nested-loop join
records them in a bitmap (`bitmap.py`).
"""

from collections.abc import Callable
from typing import Any, TypeVar

from arraymetrics._array.backend import has_fixed_shapes
from arraymetrics._array.range_join.bitmap import fold_pairs_by_bitmap
from arraymetrics._array.range_join.sort_merge import iter_filtered_pairs
from arraymetrics._array.range_join.types import Bound, Join, PairFilter
from arraymetrics._array.typing import Array

__all__ = ["Bound", "Join", "fold_pairs"]

State = TypeVar("State")


def fold_pairs(
    join: Join,
    left_order: Array,
    filter_pairs: PairFilter,
    step: Callable[[State, Any, Array], State],
    state: State,
    complete_segments: bool = True,
) -> State:
    """Pass the pairs of `join` through `filter_pairs`, and fold the results into `state`.

    All pairs of one left row reach `step` in the same call. Within a segment, the calls follow
    `left_order`.

    Args:
        join: The two tables and the join conditions.
        left_order: `[left rows]`, a result of `sort_order_within` for the left segments.
        filter_pairs: Maps `(left_index, right_index, is_valid)` to `(rows, is_valid)`, where `rows`
            is a pytree of arrays with a row for each pair.
        step: Maps `(state, rows, is_valid)` to the next state.
        state: The initial state.
        complete_segments: For eager libraries, whether each call of `step` receives complete
            segments, in order. If false, memory stays bounded however many pairs a segment has.

    Returns:
        The final state.
    """
    if has_fixed_shapes(join.left_key):

        def filter_and_step(state: State, *pairs: Array) -> State:
            return step(state, *filter_pairs(*pairs))

        return fold_pairs_by_bitmap(join, left_order, filter_and_step, state)
    for rows, is_valid in iter_filtered_pairs(join, left_order, filter_pairs, complete_segments):
        state = step(state, rows, is_valid)
    return state
