"""Append rows to tables of fixed capacity, without a loop or a conditional.

Each column gets one `dynamic_update_slice`, which XLA writes in place if the state is donated.
"""

import itertools
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from arraymetrics._array.indexing import select_rows, take
from arraymetrics._array.scans import cumsum
from arraymetrics._array.typing import as_native
from arraymetrics._core.accumulator import Layout, Table


def append_rows(
    layout: Layout,
    tables: Mapping[str, Table],
    used_rows: Mapping[str, jax.Array],
    new_tables: Mapping[str, Table],
) -> tuple[dict[str, Table], dict[str, jax.Array]]:
    """Write the valid rows of each new table after the used rows of the table with its name.

    Rows that exceed the capacity are dropped.

    Args:
        layout: It has at least one table.
        tables: Columns `[capacity, ...]`, with the valid rows first.
        used_rows: The number of valid rows in each of `tables`.
        new_tables: Columns `[rows, ...]`, with padding rows anywhere.

    Returns:
        The updated tables, and the row count that each would have with unlimited capacity.
    """
    valid_masks = [new_tables[name][layout.get_padding_column(name)] >= 0 for name in layout.tables]
    valid_rows, valid_offsets = _list_valid_rows(valid_masks)
    table_bounds = itertools.pairwise([0, *itertools.accumulate(map(len, valid_masks))])

    updated_tables, needed_rows = {}, {}
    for name, (start, stop) in zip(layout.tables, table_bounds, strict=True):
        capacity = len(tables[name][layout.get_padding_column(name)])
        valid_count = valid_offsets[stop] - valid_offsets[start]
        # The slice has a static size and must end within the table. Near the end it therefore
        # starts before the first free row, and the used rows that it covers keep their values.
        slice_size = min(stop - start, capacity)
        slice_start = jnp.minimum(used_rows[name], capacity - slice_size)
        # For each row of the slice: which of the new valid rows belongs there.
        ranks = slice_start - used_rows[name] + jnp.arange(slice_size, dtype=jnp.int32)
        is_new = (ranks >= 0) & (ranks < valid_count)
        source_rows = take(valid_rows, valid_offsets[start] + ranks)
        updated_tables[name] = {
            key: _update_slice(
                column, slice_start, is_new, as_native(take(new_tables[name][key], source_rows))
            )
            for key, column in tables[name].items()
        }
        needed_rows[name] = used_rows[name] + valid_count
    return updated_tables, needed_rows


def _list_valid_rows(valid_masks: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """List the indices of the valid rows of several tables (stream compaction).

    All tables share one prefix sum and one scatter, because each kernel launch costs time.

    Args:
        valid_masks: A mask `[rows]` for each table.

    Returns:
        `valid_rows [total rows]`: the index of each valid row within its table, in the order of
        the concatenated masks, followed by zeros. `valid_offsets [total rows + 1]`: the number of
        valid rows before each position of the concatenated masks.
    """
    is_valid = jnp.concat(valid_masks)
    row_count = len(is_valid)
    valid_offsets = as_native(cumsum(is_valid, initial=True)).astype(jnp.int32)
    row_indices = jnp.concat([jnp.arange(len(mask), dtype=jnp.int32) for mask in valid_masks])
    # Padding rows get distinct out-of-bounds destinations, which the scatter drops.
    out_of_bounds = row_count + jnp.arange(row_count, dtype=jnp.int32)
    destinations = jnp.where(is_valid, valid_offsets[:-1], out_of_bounds)
    zeros = jnp.zeros_like(row_indices)
    valid_rows = zeros.at[destinations].set(row_indices, mode="drop", unique_indices=True)
    return valid_rows, valid_offsets


def _update_slice(
    column: jax.Array, start: jax.Array, is_new: jax.Array, new_rows: jax.Array
) -> jax.Array:
    """Set `column[start + i]` to `new_rows[i]` wherever `is_new[i]` is true."""
    old_rows = jax.lax.dynamic_slice_in_dim(
        column, start, len(new_rows), allow_negative_indices=False
    )
    rows = as_native(select_rows(is_new, new_rows.astype(column.dtype), old_rows))
    return jax.lax.dynamic_update_slice_in_dim(column, rows, start, 0, allow_negative_indices=False)
