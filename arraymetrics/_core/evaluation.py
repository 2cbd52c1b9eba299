"""Run an accumulator: measure batches, merge their states, and compute the result."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from arraymetrics._array.backend import (
    HOST,
    cast,
    get_max_float_dtype,
    has_fixed_shapes,
    is_array,
    is_traced,
)
from arraymetrics._array.jit import jit_or_view_as_numpy, jit_sharded_or_view_as_numpy
from arraymetrics._array.loops import map_concurrently
from arraymetrics._array.mmap_threshold import raise_mmap_threshold
from arraymetrics._array.numpy_views import is_cpu_tensor, use_numpy_views
from arraymetrics._array.pytree import get_first_leaf, list_leaves
from arraymetrics._array.rows import concat_concurrently, move_padding_last
from arraymetrics._array.transfer import read_scalars
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Accumulator, Layout, State, Table
from arraymetrics._core.arguments import mask_result_on_error
from arraymetrics._core.user_warnings import warn_caller


def evaluate(accumulator: Accumulator, /, *inputs: Any, **keywords: Any) -> Any:
    """Compute a metric's result for the arguments of a single `update`."""
    return compute_result(accumulator, compute_state(accumulator, *inputs, **keywords))


def compute_state(accumulator: Accumulator, /, *inputs: Any, **keywords: Any) -> State:
    """Compute the state after a single `update`."""
    batches = accumulator.prepare_batches(HOST, *inputs, **keywords)
    return accumulate_batches(accumulator, batches, inputs)


def accumulate_batches(accumulator: Accumulator, batches: Iterable[Any], inputs: Any) -> State:
    """Measure prepared batches, and merge their states in order.

    Args:
        accumulator: The metric.
        batches: Its batches. A sequence goes to a thread pool if that suits the array library.
        inputs: A pytree whose first array gives the library and device, unless `batches` has the
            attribute `like`. The search visits every image or string, so it runs only if needed.
    """

    def find_like() -> Array:
        if hasattr(batches, "like"):
            return batches.like
        return next(filter(is_array, list_leaves(inputs)), HOST)

    if isinstance(batches, Sequence):
        like = find_like()
        states = map_concurrently(
            lambda index: compute_batch_state(accumulator, batches[index]),
            range(len(batches)),
            HOST if is_cpu_tensor(like) else like,  # CPU tensors are measured as NumPy views
        )
    else:
        states = _sum_array_counters(compute_batch_state(accumulator, batch) for batch in batches)
    if not states:
        return _make_empty_state(accumulator, find_like())
    return _merge_states(accumulator, states)


def _sum_array_counters(states: Iterable[State]) -> list[State]:
    """List `states`, with the counters that are arrays summed in the first, to bound memory."""
    collected: list[State] = []
    for state in states:
        counters, totals = dict(state.counters), collected[0].counters if collected else {}
        for name in [name for name in counters if name in totals and totals[name].ndim]:
            totals[name] = totals[name] + counters.pop(name)
        collected.append(State(counters, state.tables))
    return collected


def _make_empty_state(accumulator: Accumulator, like: Array) -> State:
    """Create the state of no batches. Under fixed shapes each table has one padding row."""
    padding_rows = int(has_fixed_shapes(like))
    return accumulator.get_layout(like).make_empty_state(like, padding_rows)


def compute_batch_state(accumulator: Accumulator, batch: Any) -> State:
    """Compute the state of one batch from `prepare_batches`."""
    raise_mmap_threshold()
    return batch if isinstance(batch, State) else _measure_arrays(accumulator, batch)


@jit_sharded_or_view_as_numpy
def _measure_arrays(accumulator: Accumulator, batch: Any) -> State:
    return accumulator.measure_batch(batch)


@jit_or_view_as_numpy
def compute_deferred_states(accumulator: Accumulator, tables: tuple[Table, ...]) -> list[State]:
    """Compute the states of a buffer's contents, in order."""
    parts = accumulator.split_deferred(tables)
    return map_concurrently(accumulator.measure_deferred, parts, get_first_leaf(tables))


@jit_or_view_as_numpy
def _merge_states(accumulator: Accumulator, states: list[State]) -> State:
    """Sum the counters and concatenate the tables. Omitted counters, except errors, are 0."""
    like = get_first_leaf(states[0])
    layout, counters = accumulator.get_layout(like), dict(states[0].counters)
    for state in states[1:]:
        counters |= {name: counters.get(name, 0) + value for name, value in state.counters.items()}
    missing = layout.counters.keys() - counters.keys() - accumulator.get_error_messages().keys()
    missing_types = {layout.counters[name] for name in missing}
    zeros = {column: column.make_array((), 0, like) for column in missing_types}
    counters |= {name: zeros[layout.counters[name]] for name in missing}
    tables = concat_concurrently([state.tables for state in states])
    return State(counters, compact_tables(layout, tables))


def compact_tables(layout: Layout, tables: dict[str, Table]) -> dict[str, Table]:
    """Move the padding rows of each table to its end."""
    return {
        name: move_padding_last(table, layout.get_padding_column(name))
        for name, table in tables.items()
    }


@use_numpy_views
def validate_state(accumulator: Accumulator, state: State) -> State:
    """Consolidate `state`. Outside a trace, raise its deferred errors and emit its warnings."""
    raise_mmap_threshold()
    consolidated = accumulator.consolidate_state(state)
    if any(map(is_traced, consolidated.counters.values())):
        return consolidated
    scalars = {name: count for name, count in consolidated.counters.items() if not count.ndim}
    counts = collections.defaultdict(float, read_scalars(scalars))
    sentences = []
    for name, message in accumulator.get_error_messages().items():
        if counts[name]:
            sentences.append(message.replace("{count}", f"{counts[name]:,.0f}"))
            sentences.append(accumulator.locate_error(name, state))
    if sentences:
        raise ValueError(" ".join(dict.fromkeys(filter(None, sentences))))
    for message in accumulator.iter_warnings(counts, state):
        warn_caller(message)
    return consolidated


@use_numpy_views
def compute_result(accumulator: Accumulator, state: State) -> Any:
    """Validate `state` and compute its result. In a trace, a deferred error gives NaN."""
    state = validate_state(accumulator, state)
    result = _finalize_state(accumulator, state)
    result = dict(result) if isinstance(result, dict) else result
    errors = [state.counters.get(name) for name in accumulator.get_error_messages()]
    return mask_result_on_error(result, list_leaves(errors))


class _FloatCounters(collections.UserDict[str, Array]):
    """Counters that are cast to floats only when read, since `finalize_state` reads few."""

    def __init__(self, counters: dict[str, Array], uncast_names: frozenset[str]) -> None:
        self.data = counters  # the inherited constructor would read, and so cast, each one
        self.uncast_names = uncast_names

    def __getitem__(self, name: str) -> Array:
        count = self.data[name]
        return count if name in self.uncast_names else cast(count, get_max_float_dtype(count))


@jit_or_view_as_numpy
def _finalize_state(accumulator: Accumulator, state: State) -> Any:
    counters: Any = _FloatCounters(state.counters, accumulator.uncast_counters)
    result = accumulator.finalize_state(State(counters, state.tables))
    # `jit` sorts the keys of a dict that it returns, but keeps the order of an OrderedDict.
    return collections.OrderedDict(result) if isinstance(result, dict) else result
