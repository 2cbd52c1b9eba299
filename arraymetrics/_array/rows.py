"""Select, drop and loop over rows, so that one kernel serves eager libraries and fixed shapes.

`rows` is always a pytree of arrays that share axis 0. A kernel is written once, for rows of which
some may be padding. With an eager library it receives only the valid rows, in cache-sized chunks.
Under fixed shapes it receives chunks of a static size, in a loop that ends after the valid rows.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from arraymetrics._array.backend import (
    arange,
    full,
    get_index_dtype,
    get_namespace,
    get_tuning,
    has_fixed_shapes,
    is_on_accelerator,
)
from arraymetrics._array.indexing import scatter, select_rows, take
from arraymetrics._array.loops import map_concurrently, mark_device_varying, while_loop
from arraymetrics._array.pytree import get_first_leaf, list_leaves, map_leaves, replace_leaves
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.typing import Array, DType, InputArray, as_native

Rows = TypeVar("Rows")
State = TypeVar("State")

_MIN_THREADED_CONCAT_CELLS = 2**21  # fewer cells do not amortize the overhead of a thread


def get_chunk_row_count(like: InputArray, cells_per_row: int) -> int:
    """Return the rows per chunk for a kernel whose temporary arrays have `cells_per_row`."""
    row_count = max(get_tuning(like).chunk_cells // max(cells_per_row, 1), 1)
    # XLA finds the row of a cell by division. Round down to a power of two, to make that a shift.
    return 1 << (row_count.bit_length() - 1) if has_fixed_shapes(like) else row_count


def count_rows(rows: Any) -> int:
    """Return the length of axis 0, including padding rows."""
    return int(get_first_leaf(rows).shape[0])


def take_rows(rows: Rows, index: Array) -> Rows:
    """Gather the rows `index` from each array of `rows`."""
    return map_leaves(lambda column: take(column, index), rows)


def slice_rows(rows: Rows, start: int, stop: int) -> Rows:
    """Slice each array of `rows` along axis 0. `stop` may exceed the row count."""
    stop = min(stop, count_rows(rows))  # the standard does not allow a slice past the end
    return map_leaves(lambda column: column[start:stop, ...], rows)


def concat_rows(chunks: list[Rows]) -> Rows:
    """Concatenate pytrees of equal structure along axis 0. A single one is not copied."""
    if len(chunks) == 1:
        return chunks[0]
    return map_leaves(lambda *columns: get_namespace(columns[0]).concat(columns), *chunks)


def concat_concurrently(chunks: list[Rows]) -> Rows:
    """Apply `concat_rows` to pytrees of tables. The columns of large ones go to a thread pool."""
    if (
        len(chunks) == 1
        or sum(leaf.shape[0] for leaf in list_leaves(chunks)) < _MIN_THREADED_CONCAT_CELLS
    ):
        return concat_rows(chunks)
    columns: list[list[Array]] = []
    map_leaves(lambda *arrays: columns.append(list(arrays)), *chunks)
    return replace_leaves(chunks[0], map_concurrently(concat_rows, columns, get_first_leaf(chunks)))


def find_valid_rows(is_valid: Array) -> tuple[Array, Array]:
    """Return the indices where `is_valid [rows]` is true, and their number as a scalar array.

    Under fixed shapes the indices of the other rows follow, in descending order.
    """
    xp, row_count = get_namespace(is_valid), is_valid.shape[0]
    if not has_fixed_shapes(is_valid):
        index = xp.nonzero(is_valid)[0]
        return index, full((), index.shape[0], is_valid, get_index_dtype(is_valid))
    # Valid rows fill the result from the front, and the other rows from the back.
    row_index, valid_so_far = arange(row_count, is_valid), cumsum(is_valid)
    destinations = xp.where(is_valid, valid_so_far - 1, row_count - 1 - (row_index - valid_so_far))
    index = scatter(xp.zeros_like(row_index), destinations, row_index, "set", unique=True)
    return index, valid_so_far[-1]


def choose_row_count(valid_count: Array, max_rows: int) -> int:
    """Return the rows to allocate: `valid_count`, or its bound `max_rows` under fixed shapes."""
    return max_rows if has_fixed_shapes(valid_count) else int(valid_count)


def drop_padding_rows(is_valid: Array, rows: Rows) -> Rows:
    """Keep the rows where `is_valid [rows]` is true. Under fixed shapes, keep all rows."""
    if has_fixed_shapes(is_valid):
        return rows
    index = get_namespace(is_valid).nonzero(is_valid)[0]
    return rows if index.shape[0] == is_valid.shape[0] else take_rows(rows, index)


def drop_rows_if_cheap(is_needed: Array, rows: Rows) -> Rows:
    """Drop the rows where `is_needed [rows]` is false, unless that is a host synchronization.

    This is only an optimization: the caller's result must be the same if those rows remain.
    """
    return rows if is_on_accelerator(is_needed) else drop_padding_rows(is_needed, rows)


def fill_padding_rows(is_valid: Array, column: Array, fill_value: float) -> Array:
    """Set the padding rows of `column [rows, ...]` to `fill_value`. Only fixed shapes have any."""
    return select_rows(is_valid, column, fill_value) if has_fixed_shapes(is_valid) else column


def move_padding_last(table: dict[str, Array], padding_column: str) -> dict[str, Array]:
    """Move the padding rows, where `table[padding_column]` is negative, after the valid rows."""
    if not has_fixed_shapes(table[padding_column]):
        return table
    index, valid_count = find_valid_rows(table[padding_column] >= 0)
    return take_valid_rows(table, index, valid_count, padding_column)


def take_valid_rows(
    table: dict[str, Array], index: Array, valid_count: Array, padding_column: str
) -> dict[str, Array]:
    """Gather the rows `index` of `table`, and mark those after the first `valid_count` as padding.

    A padding row has -1 in the column `padding_column`.
    """
    table = take_rows(table, index)
    is_valid = arange(index.shape[0], index) < valid_count
    return table | {padding_column: fill_padding_rows(is_valid, table[padding_column], -1)}


def iterate_while_active(
    step: Callable[[State, Rows], tuple[State, Rows, Array]],
    state: State,
    rows: Rows,
    is_active: Array,
) -> State:
    """Repeat `state, rows, is_active = step(state, rows)` until no row is active.

    Eager libraries drop the inactive rows before each step. Under fixed shapes `step` still
    receives them, and they must have no effect.
    """
    if not has_fixed_shapes(is_active):
        while count_rows(rows := drop_padding_rows(is_active, rows)):
            state, rows, is_active = step(state, rows)
        return state

    def has_active_rows(carry: tuple[State, Rows, Array]) -> Array:
        return sum_int(carry[2]) > 0

    def run_steps(carry: tuple[State, Rows, Array]) -> tuple[State, Rows, Array]:
        for _ in range(get_tuning(is_active).steps_per_check):
            state, rows, _is_active = carry
            carry = step(state, rows)
        return carry

    state, _, _ = while_loop(has_active_rows, run_steps, (state, rows, is_active))
    return state


def fold_rows(
    step: Callable[[State, Any], State],
    state: State,
    rows: Rows,
    valid_count: Array,
    cells_per_row: int,
    preprocess: Callable[[Rows], Any] = lambda rows: rows,
    expansion: int = 1,
) -> State:
    """Apply `state = step(state, preprocess(chunk))` to consecutive chunks of `rows`.

    Args:
        step: Returns the next state. A chunk may include rows after the first `valid_count`, and
            rows of zeros. These must have no effect.
        state: The initial state.
        rows: A pytree of arrays that share axis 0, with the valid rows first.
        valid_count: A scalar, the number of valid rows.
        cells_per_row: The size of the temporary arrays of `step`, which determines the chunk size.
        preprocess: Transforms each row independently, and may drop or repeat rows. Eager libraries
            apply it once to all rows, before these are split into chunks.
        expansion: The maximum number of rows that `preprocess` makes of one.

    Returns:
        The final state.
    """
    like = get_first_leaf(rows)
    if not has_fixed_shapes(like):
        preprocessed, chunk_size = preprocess(rows), get_chunk_row_count(like, cells_per_row)
        for start in range(0, count_rows(preprocessed), chunk_size):
            state = step(state, slice_rows(preprocessed, start, start + chunk_size))
        return state
    chunk_size = min(get_chunk_row_count(like, cells_per_row * expansion), count_rows(rows))
    if chunk_size == count_rows(rows) and is_on_accelerator(like):
        return step(state, preprocess(rows))
    xp = get_namespace(like)

    def process_chunk(carry: tuple[Array, State]) -> tuple[Array, State]:
        start, state = carry
        index = start + arange(chunk_size, like)
        chunk = map_leaves(lambda x: xp.take(x, index, axis=0, mode="fill", fill_value=0), rows)
        return start + chunk_size, step(state, preprocess(chunk))

    initial = mark_device_varying((xp.zeros_like(valid_count), state), rows, valid_count)
    _, state = while_loop(lambda carry: carry[0] < valid_count, process_chunk, initial)
    return state


def map_rows(
    function: Callable[[Rows], Array],
    rows: Rows,
    cells_per_row: int,
    valid_count: Array,
    dtype: DType,
) -> Array:
    """Compute `function(rows)` in chunks, for a function that treats each row independently.

    Args:
        function: Returns one result per row. Under fixed shapes each result is a scalar.
        rows: A pytree of arrays that share axis 0, with the valid rows first.
        cells_per_row: The size of the temporary arrays of `function`, which determines the chunk
            size.
        valid_count: A scalar. Under fixed shapes, the results of later rows are unspecified.
        dtype: The dtype that `function` returns.
    """
    like, row_count = get_first_leaf(rows), count_rows(rows)
    chunk_size = get_chunk_row_count(like, cells_per_row)
    if row_count <= chunk_size:
        return function(rows)
    if not has_fixed_shapes(like):
        return map_row_slices(function, rows, chunk_size)
    from jax import lax

    # JAX moves a slice that would pass the end backwards, so the last two chunks may overlap.
    def process_chunk(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        start, results = carry
        chunk = map_leaves(lambda column: lax.dynamic_slice_in_dim(column, start, chunk_size), rows)
        results = lax.dynamic_update_slice_in_dim(results, as_native(function(chunk)), start, 0)
        return start + chunk_size, results

    initial = (full((), 0, like, get_index_dtype(like)), full(row_count, 0, like, dtype))
    initial = mark_device_varying(initial, rows, valid_count)
    _, results = while_loop(lambda carry: carry[0] < valid_count, process_chunk, initial)
    return results


def map_row_slices(function: Callable[[Any], Rows], rows: Any, chunk_size: int) -> Rows:
    """Apply `function` to each slice of `chunk_size` rows in a Python loop, and concatenate."""
    starts = range(0, count_rows(rows), chunk_size)
    return concat_rows([function(slice_rows(rows, start, start + chunk_size)) for start in starts])
