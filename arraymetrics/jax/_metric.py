"""The base class that exposes any accumulator as pure functions of a fixed-shape state."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from arraymetrics._array import jax_views
from arraymetrics._array.backend import is_traced
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.rows import slice_rows
from arraymetrics._array.transfer import to_same_device
from arraymetrics._array.typing import Array, as_native
from arraymetrics._core.accumulator import Accumulator, State
from arraymetrics._core.arguments import check_report_state, mask_result_on_error
from arraymetrics._core.evaluation import compute_result
from arraymetrics._core.serialization import (
    ARRAY_COUNTERS_KEY,
    COUNTERS_KEY,
    FINGERPRINT_KEY,
    USED_ROWS_KEY,
)
from arraymetrics.jax._array_counters import decode_arrays
from arraymetrics.jax._capacity import RowCounts
from arraymetrics.jax._counters import Counters, decode_to_floats, unpack_pairs
from arraymetrics.jax._fingerprint import check_fingerprint_array
from arraymetrics.jax._operations import (
    create_state,
    decode_counters,
    merge_states,
    reduce_states,
    update_state,
)
from arraymetrics.jax._state import (
    DROPPED_ROWS,
    JaxState,
    build_jax_layout,
    check_state_layout,
    check_state_type,
    is_stacked_state,
    upgrade_state,
)


class Metric:
    """A metric that holds only settings. The caller holds the state and passes it to each method.

    `init`, `update`, `merge`, `reduce` and `compute` also run inside `jit`, `scan` and `shard_map`.

    Attributes:
        accumulator: The definition of the metric.
        capacity: The number of rows in each of the accumulator's tables, if it has any.
    """

    accumulator: Accumulator
    capacity: int

    def __init__(self, accumulator: Accumulator, capacity: int = 0) -> None:
        # Subclasses are frozen dataclasses, which reject attribute assignment.
        vars(self).update(accumulator=accumulator, capacity=capacity)

    def init(self) -> JaxState:
        """Return the state before any batch: a dict of arrays whose shapes never change."""
        state: JaxState = create_state(self.accumulator, self.capacity)
        return state

    def update(self, state: JaxState, /, *inputs: Any, **keywords: Any) -> JaxState:
        """Return `state` with a batch added."""
        like = self._validate_state(state)
        for batch in self.accumulator.prepare_batches(like, *inputs, **keywords):
            state = update_state(self.accumulator, like, state, batch)
        return state

    def merge(self, state: JaxState, other: JaxState) -> JaxState:
        """Return `state` with the batches of `other` appended, within the capacity of `state`."""
        for operand in (state, other):
            like = self._validate_state(operand)
            check_fingerprint_array(self.accumulator, operand[FINGERPRINT_KEY])
            self._check_counters(operand)
        return merge_states(self.accumulator, like, state, other)

    def reduce(self, stacked_state: JaxState) -> JaxState:
        """Combine per-device states, stacked along a leading axis, into a single state.

        Its capacity is the sum of their capacities.
        """
        like = self._validate_state(stacked_state, is_stacked=True)
        return reduce_states(self.accumulator, like, stacked_state)

    def compute(self, state: JaxState) -> Any:
        """Compute the result for all batches in `state`.

        An invalid value in any batch raises an error here or, inside a trace, gives NaN.
        """
        like = self._validate_state(state)
        if (views := self._try_view_state(like, state)) is not None:
            self._check_counters(state)
            return jax_views.as_jax_tree(compute_result(self.accumulator, views), like)
        decoded_state, is_invalid = self._decode_state(like, state)
        self._check_counters(state)
        return mask_result_on_error(compute_result(self.accumulator, decoded_state), [is_invalid])

    def counts(self, state: JaxState) -> dict[str, Any]:
        """Return the exact counters of `state`, as numbers or NumPy arrays.

        This reads them on the host, so call it outside `jit`.
        """
        like = self._validate_state(state)
        counts = self._read_counters(like, state[FINGERPRINT_KEY], state[COUNTERS_KEY])
        counters = self.accumulator.get_layout(like).array_counters
        pairs = map_leaves(np.ascontiguousarray, dict(state.get(ARRAY_COUNTERS_KEY, {})))
        return counts | _restore_integers(counters, decode_arrays(counters, pairs))

    def upgrade(self, saved: JaxState) -> JaxState:
        """Convert a state that an earlier release saved to the current format.

        Call it outside `jit`.

        Args:
            saved: A state or a stack of states, restored without a template. A state in the
                current format is returned with the same values.
        """
        is_stacked = is_stacked_state(saved)
        check_fingerprint_array(self.accumulator, saved[FINGERPRINT_KEY])
        upgrade_single = functools.partial(upgrade_state, self.accumulator)
        arrays = map_leaves(jnp.asarray, dict(saved))
        state = jax.vmap(upgrade_single)(arrays) if is_stacked else upgrade_single(arrays)
        self._validate_state(state, is_stacked=is_stacked)
        return state

    def _validate_state(self, state: JaxState, *, is_stacked: bool = False) -> jax.Array:
        """Check the keys, shapes and dtypes of `state`, and return a JAX array on its device.

        For a state of NumPy arrays, that is the default device.
        """
        check_state_type(state)
        fingerprint = state[FINGERPRINT_KEY]
        like = fingerprint if isinstance(fingerprint, jax.Array) else jnp.zeros(0)
        check_state_layout(self.accumulator.get_layout(like), state, like, is_stacked=is_stacked)
        return like

    def _check_counters(self, state: JaxState) -> None:
        """Outside a trace, raise if the counters of `state` show that it has other settings."""
        if not is_traced(state[COUNTERS_KEY]):
            self.accumulator.check_foreign_counters(lambda: self.counts(state))

    def _read_counters(
        self, like: jax.Array, fingerprint: Array, stored_counters: Array
    ) -> dict[str, int | float]:
        """Check a single state's `fingerprint`, and decode its counters to Python numbers."""
        check_fingerprint_array(self.accumulator, fingerprint)
        counters = build_jax_layout(self.accumulator, like).counters
        pairs = unpack_pairs(counters, np.asarray(stored_counters))
        values = _restore_integers(counters, decode_to_floats(counters, pairs))
        return {name: value.item() for name, value in values.items()}

    def _fetch_counters(self, state: JaxState) -> State:
        """Copy a `state` without tables to the host, where its counters are exact, for a report."""
        check_report_state(state[COUNTERS_KEY])
        return State({name: np.asarray(count) for name, count in self.counts(state).items()}, {})

    def _try_view_state(self, like: jax.Array, state: JaxState) -> State | None:
        """Return a valid `state` as NumPy views of its used rows, or raise if it is invalid.

        The result is None if the state cannot be viewed, or if it has no table and so is cheap.
        """
        layout = self.accumulator.get_layout(like)
        if not layout.tables or (views := jax_views.try_view_tree(dict(state), like)) is None:
            return None
        row_counts = used_rows, counts = self._read_row_counts(state)
        if counts[DROPPED_ROWS]:
            raise ValueError(row_counts.describe_overflow())
        return State(
            {name: as_native(np.asarray(counts[name])) for name in layout.counters},
            {name: slice_rows(views[name], 0, used_rows[name]) for name in layout.tables},
        )

    def _read_row_counts(self, state: JaxState) -> RowCounts:
        """Fetch the row counts of `state`, and raise if it is invalid except for dropped rows."""
        counts = self.counts(state)  # first, since a state without tables has no used rows
        return RowCounts(map_leaves(int, state[USED_ROWS_KEY]), counts)

    def _decode_state(self, like: jax.Array, state: JaxState) -> tuple[State, jax.Array]:
        """Convert `state` to the accumulator's `State`, and return whether it is invalid.

        Outside a trace, an invalid state raises an error instead.
        """
        tables = {name: state[name] for name in self.accumulator.get_layout(like).tables}
        # The columns are NumPy arrays if the state was fetched to the host.
        tables = map_leaves(lambda column: to_same_device(column, like), tables)
        counters, is_invalid = decode_counters(
            self.accumulator,
            like,
            state[FINGERPRINT_KEY],
            state[COUNTERS_KEY],
            state.get(ARRAY_COUNTERS_KEY, {}),
        )
        if not is_traced(is_invalid) and is_invalid:
            raise ValueError(self._read_row_counts(state).describe_overflow())
        return State(counters, tables), is_invalid


def reject_diagnostics(class_name: str, diagnostics: bool) -> None:
    """Raise `ValueError` if a class whose state has no capacity is asked for `diagnostics`."""
    if diagnostics:
        raise ValueError(
            "diagnostics=True keeps rows for every image, and a JAX state cannot grow. Pass the "
            f"maps as NumPy arrays to arraymetrics.numpy.{class_name} with diagnostics=True."
        )


def _restore_integers(counters: Counters, values: Mapping[str, Array]) -> dict[str, np.ndarray]:
    """Convert the decoded float64 `values` of integer counters, which are exact, to int64."""
    arrays = {name: np.asarray(value) for name, value in values.items()}
    for name, counter in counters.items():
        if counter.dtype == "int":
            if np.isnan(arrays[name]).any():
                raise OverflowError(f"The counter {name!r} passed its limit of 2**51.")
            arrays[name] = arrays[name].astype(np.int64)
    return arrays
