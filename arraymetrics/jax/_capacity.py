"""The capacity of a state's tables: how much is needed, and how to increase it."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from arraymetrics._core.accumulator import Layout
from arraymetrics._core.serialization import FINGERPRINT_KEY
from arraymetrics.jax._state import DROPPED_ROWS, MAX_DEVICE_ROWS, JaxState, get_dropped_rows_key


class Usage(NamedTuple):
    """How much of a state's capacity is in use.

    Attributes:
        needed: The capacity that its batches need, including the rows that were dropped.
        capacity: The capacity that it has.
    """

    needed: int
    capacity: int


class RowCounts(NamedTuple):
    """The row counts of a single state, on the host.

    Attributes:
        used_rows: The number of valid rows in each table.
        counters: The values of all counters, which include those of dropped rows.
    """

    used_rows: Mapping[str, int]
    counters: Mapping[str, float]

    def compute_needed_capacity(self) -> int:
        """Return the largest number of rows, used or dropped, that any table received."""
        dropped_rows = {name: self.counters[get_dropped_rows_key(name)] for name in self.used_rows}
        # Format 1 has only the total of dropped rows, so those may belong to any table.
        unattributed_rows = self.counters.get(DROPPED_ROWS, 0) - sum(dropped_rows.values())
        needed_rows = [
            used + dropped_rows[name] + unattributed_rows for name, used in self.used_rows.items()
        ]
        return int(max(needed_rows, default=0))

    def describe_overflow(self) -> str:
        """Return the error message for a state that has dropped rows."""
        full_tables = [name for name in self.used_rows if self.counters[get_dropped_rows_key(name)]]
        table_names = " or ".join(full_tables or self.used_rows)
        if max_device_rows := self.counters[MAX_DEVICE_ROWS]:
            needed_capacity = f"{max_device_rows:,}, which the fullest device needed"
        else:
            needed_capacity = f"{self.compute_needed_capacity():,}"
        return (
            f"The state is full: {self.counters[DROPPED_ROWS]:,} {table_names} did not fit. "
            f"Raise `capacity` to {needed_capacity}, and evaluate again."
        )


def get_capacity(layout: Layout, state: JaxState) -> int:
    """Return the number of rows in each table of a single or stacked `state`; 0 without tables."""
    padding_columns = (state[name][layout.get_padding_column(name)] for name in layout.tables)
    return min((column.shape[-1] for column in padding_columns), default=0)


def pad_tables(layout: Layout, state: JaxState, capacity: int) -> JaxState:
    """Append padding rows to each table of a single or stacked `state`, up to `capacity` rows."""
    row_axis = state[FINGERPRINT_KEY].ndim - 1

    def pad_column(column: jax.Array, fill_value: int) -> jax.Array:
        pad_widths = [(0, 0)] * column.ndim
        pad_widths[row_axis] = (0, capacity - column.shape[row_axis])
        return jnp.pad(column, pad_widths, constant_values=fill_value)

    padded_state = dict(state)
    for table in layout.tables:
        padding_column = layout.get_padding_column(table)
        padded_state[table] = {
            name: pad_column(column, -1 if name == padding_column else 0)
            for name, column in state[table].items()
        }
    return padded_state
