"""A fixed-point iteration over rows that depend on each other, in time linear in the row count."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from arraymetrics._array.backend import get_tuning, has_fixed_shapes
from arraymetrics._array.indexing import take
from arraymetrics._array.rows import (
    Rows,
    State,
    count_rows,
    drop_padding_rows,
    iterate_while_active,
    take_rows,
)
from arraymetrics._array.segments import mark_segment_starts
from arraymetrics._array.sorting import sort_order
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array, as_native


def iterate_in_rank_windows(
    update_state: Callable[[State, Rows], State],
    update_rows: Callable[[State, Rows], tuple[Rows, Array]],
    get_ranks: Callable[[Rows], Array],
    state: State,
    rows: Rows,
    is_active: Array,
) -> State:
    """Alternate `update_state` and `update_rows` until no row is active.

    This is a worklist algorithm. Usually each iteration finishes a large fraction of the rows, so
    the total work is linear. In a long chain of dependencies it finishes only a few, and the work
    would be quadratic. So once an iteration finishes less than 1/8 of the rows, the rest are sorted
    by rank, which is a topological order, and finished in *windows* of a few consecutive ranks.

    Under fixed shapes there are no windows, and the caller's chunks must limit the work.

    Args:
        update_state: Maps `(state, rows)` to the next state.
        update_rows: Maps `(state, rows)` to the next `(rows, is_active)`.
        get_ranks: Returns the rank `[rows]` of each row. No row may depend on one of higher rank.
        state: The initial state.
        rows: A pytree of arrays that share axis 0.
        is_active: `[rows]`, whether each row is unfinished.

    Returns:
        The final state.
    """

    def run_iteration(state: State, rows: Rows) -> tuple[State, Rows, Array]:
        state = update_state(state, rows)
        return state, *update_rows(state, rows)

    if has_fixed_shapes(is_active):
        return iterate_while_active(run_iteration, state, rows, is_active)
    rows, window_size = drop_padding_rows(is_active, rows), get_tuning(is_active).window_rows
    while previous_count := count_rows(rows):
        state, rows, is_active = run_iteration(state, rows)
        rows = drop_padding_rows(is_active, rows)
        if count_rows(rows) > max(window_size, previous_count * 7 // 8):
            for window in _iter_rank_windows(rows, get_ranks(rows), window_size):
                state = iterate_while_active(run_iteration, state, *update_rows(state, window))
            break
    return state


def _iter_rank_windows(rows: Rows, ranks: Array, window_size: int) -> Iterator[Rows]:
    """Yield about `window_size` rows at a time, by ascending rank. Equal ranks stay together."""
    order = sort_order([ranks])
    rank_starts: np.ndarray = np.flatnonzero(to_host(mark_segment_starts(take(ranks, order))))
    # A window starts with the first rank that starts in each interval of `window_size` rows.
    intervals: np.ndarray = rank_starts // window_size
    window_starts = rank_starts[as_native(mark_segment_starts(intervals))].tolist()
    for start, stop in itertools.pairwise([*window_starts, order.shape[0]]):
        yield take_rows(rows, order[start:stop])
