"""The compiled operations on JAX states. `Metric` validates their arguments.

A parameter `like` is a JAX array on the state's device. It comes first among the arrays because it
selects the tuning, and the leaves of a state that was fetched or restored may be NumPy arrays.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from arraymetrics._array.jit import jit_compile, replicate_tree
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.typing import Array, as_native
from arraymetrics._core.accumulator import Accumulator, Layout
from arraymetrics._core.evaluation import compact_tables, compute_batch_state
from arraymetrics._core.serialization import COUNTERS_KEY, FINGERPRINT_KEY, USED_ROWS_KEY
from arraymetrics.jax._append import append_rows
from arraymetrics.jax._array_counters import add_arrays, decode_arrays, encode_arrays, reduce_arrays
from arraymetrics.jax._capacity import pad_tables
from arraymetrics.jax._counters import (
    add_pairs,
    decode_to_floats,
    decode_to_int32,
    encode_values,
    pack_pairs,
    unpack_pairs,
)
from arraymetrics.jax._fingerprint import encode_fingerprint, merge_fingerprints
from arraymetrics.jax._state import (
    DROPPED_ROWS,
    MAX_DEVICE_ROWS,
    JaxState,
    build_jax_layout,
    get_dropped_rows_key,
)


@functools.partial(jax.jit, static_argnums=(0, 1))
def create_state(accumulator: Accumulator, capacity: int) -> JaxState:
    """Create the state before any batch, with `capacity` padding rows in each table."""
    fingerprint = jnp.asarray(encode_fingerprint(accumulator))
    layout = build_jax_layout(accumulator, fingerprint)
    state: JaxState = layout.make_empty_state(fingerprint, capacity).tables
    if layout.tables:
        state[USED_ROWS_KEY] = {name: jnp.zeros((), jnp.int32) for name in layout.tables}
    state[FINGERPRINT_KEY] = fingerprint
    state[COUNTERS_KEY] = pack_pairs(layout.counters, encode_values(layout.counters, {}))
    return state | encode_arrays(accumulator.get_layout(fingerprint).array_counters, {})


@jit_compile
def update_state(
    accumulator: Accumulator, like: jax.Array, state: JaxState, batch: Any
) -> JaxState:
    """Measure a `batch` from `accumulator.prepare_batches`, and add the result to `state`."""
    layout = build_jax_layout(accumulator, like)
    if layout.tables:
        # Every device appends all rows. Otherwise the compiler may transfer the state instead.
        batch = replicate_tree(batch)
    measured = compute_batch_state(accumulator, batch)
    pairs = encode_values(layout.counters, measured.counters)
    arrays = encode_arrays(accumulator.get_layout(like).array_counters, measured.counters)
    return _add_to_state(accumulator, state, measured.tables | arrays, pairs)


@jit_compile
def merge_states(
    accumulator: Accumulator, like: jax.Array, state: JaxState, other: JaxState
) -> JaxState:
    """Add the counters and rows of `other` to `state`, within the capacity of `state`."""
    pairs = unpack_pairs(build_jax_layout(accumulator, like).counters, other[COUNTERS_KEY])
    fingerprint = merge_fingerprints(accumulator, state[FINGERPRINT_KEY], other[FINGERPRINT_KEY])
    return _add_to_state(accumulator, state, other, pairs) | {FINGERPRINT_KEY: fingerprint}


def _add_to_state(
    accumulator: Accumulator, state: JaxState, new_entries: Mapping[str, Any], pairs: jax.Array
) -> JaxState:
    """Add the tables and array counters in `new_entries`, and `pairs [counters, 2]`, to `state`.

    Rows that exceed the capacity are counted as dropped.
    """
    layout = build_jax_layout(accumulator, state[FINGERPRINT_KEY])
    counters = layout.counters
    array_counters = accumulator.get_layout(state[FINGERPRINT_KEY]).array_counters
    state = dict(state) | add_arrays(array_counters, state, new_entries)
    if layout.tables:
        tables, needed_rows = append_rows(layout, state, state[USED_ROWS_KEY], new_entries)
        used_rows, dropped_rows = {}, {}
        for name, table in tables.items():
            capacity = len(table[layout.get_padding_column(name)])
            used_rows[name] = jnp.minimum(needed_rows[name], capacity)
            dropped_rows[get_dropped_rows_key(name)] = needed_rows[name] - used_rows[name]
        dropped_rows[DROPPED_ROWS] = functools.reduce(jnp.add, dropped_rows.values())
        pairs = add_pairs(counters, pairs, encode_values(counters, dropped_rows))
        state.update(tables)
        state[USED_ROWS_KEY] = used_rows
    pairs = add_pairs(counters, pairs, unpack_pairs(counters, state[COUNTERS_KEY]))
    state[FINGERPRINT_KEY] = merge_fingerprints(accumulator, state[FINGERPRINT_KEY])
    state[COUNTERS_KEY] = pack_pairs(counters, pairs)
    return state


@jit_compile
def reduce_states(accumulator: Accumulator, like: jax.Array, stacked: JaxState) -> JaxState:
    """Combine a stacked state into a single one, whose capacity is the sum over the devices."""
    layout = build_jax_layout(accumulator, like)
    counters = layout.counters
    stacked = replicate_tree(stacked)
    concatenated_tables = map_leaves(
        lambda column: column.reshape(-1, *column.shape[2:]),
        {name: stacked[name] for name in layout.tables},
    )
    state: JaxState = compact_tables(layout, concatenated_tables)

    device_pairs = jax.vmap(functools.partial(unpack_pairs, counters))(stacked[COUNTERS_KEY])
    total_pairs, _ = jax.lax.scan(
        lambda total, pairs: (add_pairs(counters, total, pairs), None),
        device_pairs[0],
        device_pairs[1:],
    )
    if layout.tables:
        used_rows = stacked[USED_ROWS_KEY]
        state[USED_ROWS_KEY] = map_leaves(lambda rows: rows.sum(dtype=rows.dtype), used_rows)
        max_device_rows = {MAX_DEVICE_ROWS: _find_max_device_rows(layout, used_rows, device_pairs)}
        total_pairs = add_pairs(counters, total_pairs, encode_values(counters, max_device_rows))
    state[FINGERPRINT_KEY] = merge_fingerprints(accumulator, stacked[FINGERPRINT_KEY])
    state[COUNTERS_KEY] = pack_pairs(counters, total_pairs)
    return state | reduce_arrays(accumulator.get_layout(like).array_counters, stacked)


def _find_max_device_rows(
    layout: Layout, used_rows: Mapping[str, jax.Array], device_pairs: jax.Array
) -> jax.Array:
    """Return the value to add to the counter `MAX_DEVICE_ROWS`.

    It is the largest number of rows that a table received on any device. It is 0 if no rows were
    dropped, or if an earlier `reduce` has set the counter already.

    Args:
        layout: The result of `build_jax_layout`.
        used_rows: The number of valid rows `[devices]` in each table.
        device_pairs: The counters `[devices, counters, 2]`.
    """
    counts = jax.vmap(functools.partial(decode_to_int32, layout.counters))(device_pairs)
    needed_rows = jnp.stack(
        [used + counts[get_dropped_rows_key(name)] for name, used in used_rows.items()]
    )
    has_dropped_rows = jnp.any(counts[DROPPED_ROWS] > 0)
    is_unset = jnp.all(counts[MAX_DEVICE_ROWS] == 0)
    return jnp.where(has_dropped_rows & is_unset, needed_rows.max(), 0)


@jit_compile
def decode_counters(
    accumulator: Accumulator,
    like: jax.Array,
    fingerprint: jax.Array,
    stored_counters: jax.Array,
    stored_arrays: Mapping[str, Array],
) -> tuple[dict[str, Array], jax.Array]:
    """Return the accumulator's counters as floats, and whether the state is invalid.

    A state is invalid if its fingerprint differs, a counter has overflowed, or rows were dropped.
    """
    counters = build_jax_layout(accumulator, like).counters
    values = decode_to_floats(counters, unpack_pairs(counters, stored_counters))
    arrays = decode_arrays(accumulator.get_layout(like).array_counters, stored_arrays)
    has_other_fingerprint = jnp.any(fingerprint != encode_fingerprint(accumulator))
    integers = [as_native(values[name]) for name in counters if counters[name].dtype == "int"]
    totals = [as_native(array).sum() for array in arrays.values()]
    has_overflowed = jnp.isnan(sum(integers + totals, 0.0))
    values |= arrays
    has_dropped_rows = values.get(DROPPED_ROWS, 0) != 0
    accumulator_values = {name: values[name] for name in accumulator.get_layout(like).counters}
    return accumulator_values, has_other_fingerprint | (has_overflowed | has_dropped_rows)


@jit_compile
def grow_state(settings: tuple[Accumulator, int], like: jax.Array, state: JaxState) -> JaxState:
    """Pad a single or stacked `state`. `settings` is the accumulator and the new capacity."""
    accumulator, capacity = settings
    return pad_tables(accumulator.get_layout(like), state, capacity)


@jit_compile
def replicate_leaves(_settings: None, like: jax.Array, tree: JaxState) -> JaxState:
    """Replicate the arrays of `tree` on all devices, so that every process can fetch them."""
    replicated: JaxState = replicate_tree(tree)
    return replicated
