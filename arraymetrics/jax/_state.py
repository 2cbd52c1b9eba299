"""The structure of a JAX state: a dict of fixed-shape arrays that steps carry and Orbax saves.

Every state has these keys:

- `FINGERPRINT_KEY`: the array `[2]` of `_fingerprint`.
- `COUNTERS_KEY`: the array `[MAX_COUNTERS, 3]` of `_counters`.

If the accumulator has counters that are arrays, `ARRAY_COUNTERS_KEY` holds them by name.

If the accumulator has tables, the state also has:

- The name of each table: its columns `[capacity, ...]`, with the valid rows first.
- `USED_ROWS_KEY`: the number of valid rows in each table.

In a *stacked* state, every array has a leading axis with one entry for each device.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from arraymetrics._core.accumulator import Accumulator, Column, Layout, State
from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics._core.serialization import (
    ARRAY_COUNTERS_KEY,
    COUNTERS_KEY,
    FINGERPRINT_KEY,
    USED_ROWS_KEY,
    fill_state_defaults,
)
from arraymetrics.jax._counters import encode_values, pack_pairs, unpack_pairs
from arraymetrics.jax._fingerprint import REDUCE_HINT, encode_fingerprint

JaxState: TypeAlias = dict[str, Any]

# Counters that only JAX states have. Saved states contain these names, so they must not change.
# The number of rows that exceeded the capacity, over all tables.
DROPPED_ROWS = "dropped_rows"
# The capacity that the fullest device needed, if `reduce` found dropped rows.
MAX_DEVICE_ROWS = "fullest_device_rows"

_UPGRADE_HINT = "Pass it through `metric.upgrade(state)` once."


def get_dropped_rows_key(table: str) -> str:
    """Return the name of the counter for the rows that exceeded the capacity of `table`."""
    return f"{DROPPED_ROWS}_of_{table}"


def build_jax_layout(accumulator: Accumulator, like: jax.Array) -> Layout:
    """Return the tables and scalar counters of `accumulator`, with those for dropped rows."""
    layout = accumulator.get_layout(like)
    scalars = {name: counter for name, counter in layout.counters.items() if not counter.shape}
    layout = layout._replace(counters=scalars)
    if not layout.tables:
        return layout
    names = DROPPED_ROWS, MAX_DEVICE_ROWS, *map(get_dropped_rows_key, layout.tables)
    return layout._replace(counters={**layout.counters, **dict.fromkeys(names, Column())})


def check_state_type(state: object) -> None:
    """Raise `InputTypeError` unless `state` is a mapping with a fingerprint."""
    if not isinstance(state, Mapping) or FINGERPRINT_KEY not in state:
        raise InputTypeError(f"Expected a state from `init`, got {get_type_name(state)}.")


def is_stacked_state(state: JaxState) -> bool:
    """Return whether `state` has a leading axis of per-device states."""
    check_state_type(state)
    return bool(state[FINGERPRINT_KEY].ndim > 1)


def check_state_layout(
    layout: Layout, state: JaxState, like: jax.Array, *, is_stacked: bool
) -> None:
    """Raise `ValueError` unless `state` has the keys, shapes and dtypes of `layout`.

    Any capacity is accepted. No values are read, so this also works inside a trace.
    """
    if isinstance(state.get(COUNTERS_KEY, {}), Mapping):
        raise ValueError(f"The state has format version 1. {_UPGRADE_HINT}")
    fingerprint = state[FINGERPRINT_KEY]
    if not jnp.issubdtype(fingerprint.dtype, jnp.integer):
        raise ValueError(
            f"The state was averaged, as by `lax.pmean`, or cast to {fingerprint.dtype}. Keep the "
            f"dtypes that `init` returned. {REDUCE_HINT}"
        )
    stack_axis_count = int(is_stacked)
    if fingerprint.ndim != stack_axis_count + 1:
        raise ValueError(
            "`reduce` takes states stacked along one leading axis, and other methods take a single "
            f"state: join them with `reduce` first. Got leading axes {fingerprint.shape[:-1]}."
        )
    for name, counter in layout.array_counters.items():
        pairs = state.get(ARRAY_COUNTERS_KEY, {}).get(name)
        if pairs is None or pairs.shape[stack_axis_count:-1] != counter.shape:
            raise ValueError(
                f"The state was created with other settings: its counter {name!r} is missing or "
                f"does not have the shape {list(counter.shape)}. Start from this metric's `init`."
            )
    for table, columns in layout.tables.items():
        for name, column in columns.items():
            array = state.get(table, {}).get(name)
            if array is None and column.default is not None:
                raise ValueError(f"The state is from an earlier release. {_UPGRADE_HINT}")
            expected = column.shape, column.resolve_dtype(like)
            if array is None or (array.shape[stack_axis_count + 1 :], array.dtype) != expected:
                raise ValueError(
                    "The state was created with other settings, or with x64 set differently: "
                    f"state[{table!r}][{name!r}] is missing or has another shape "
                    "or dtype. Start from this metric's `init`."
                )


def upgrade_state(accumulator: Accumulator, saved: JaxState) -> JaxState:
    """Convert a single state of any format version to the current one.

    The caller must have checked the fingerprint of `saved`, because this replaces it.
    """
    like = saved[FINGERPRINT_KEY]
    layout = build_jax_layout(accumulator, like)
    pairs = _read_saved_pairs(layout, saved)
    saved_tables = State({}, {name: saved.get(name, {}) for name in layout.tables})
    state: JaxState = fill_state_defaults(layout._replace(counters={}), saved_tables, like).tables
    state |= {key: saved[key] for key in (USED_ROWS_KEY, ARRAY_COUNTERS_KEY) if key in saved}
    state[FINGERPRINT_KEY] = jnp.asarray(encode_fingerprint(accumulator))
    state[COUNTERS_KEY] = pack_pairs(layout.counters, pairs)
    return state


def _read_saved_pairs(layout: Layout, saved: JaxState) -> jax.Array:
    """Return the counters of a state of any format version as pairs `[counters, 2]`."""
    saved_counters = saved.get(COUNTERS_KEY)
    if saved_counters is None:  # format 1 of the text metrics: a pair under each counter's name
        zero_pair = jnp.zeros_like(saved[FINGERPRINT_KEY])
        return jnp.stack([saved.get(name, zero_pair) for name in layout.counters])
    if isinstance(saved_counters, Mapping):  # format 1 of detection: an array `[1]` for each
        values = {name: array[0] for name, array in saved_counters.items()}
        return encode_values(layout.counters, values)
    return unpack_pairs(layout.counters, jnp.asarray(saved_counters))
