"""The mutable state of a metric object on an eager library, for the NumPy and torch classes."""

import functools
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final, TypeVar

from arraymetrics._array.backend import cast
from arraymetrics._array.jit import use_eager_mode
from arraymetrics._array.mmap_threshold import raise_mmap_threshold
from arraymetrics._array.numpy_views import concat, use_numpy_views
from arraymetrics._array.pytree import get_first_leaf, map_leaves
from arraymetrics._array.transfer import is_on_same_device, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Accumulator, InputQueue, Layout, State, Table
from arraymetrics._core.buffer import Buffer, BufferHeader
from arraymetrics._core.evaluation import compute_batch_state, compute_deferred_states
from arraymetrics._core.serialization import get_column_key

MethodT = TypeVar("MethodT", bound=Callable[..., Any])

BUFFER_ATTRIBUTE: Final = "buffer"
# A chunk of a column with more rows is not merged again, which bounds the copying per update.
_MAX_MERGED_CHUNK_ROWS = 2**16


def get_counter_attribute(name: str) -> str:
    """Return the attribute that stores the counter `name`, excluding the buffered batches."""
    return f"measured_{name}"


def run_atomically(method: MethodT) -> MethodT:
    """Make a method of `StreamingMetric` hold the metric's lock and roll back on any exception.

    That includes `KeyboardInterrupt`, so an interrupted call never leaves a partial batch.
    """

    @functools.wraps(method)
    def call_atomically(self: "StreamingMetric", /, *args: Any, **kwargs: Any) -> Any:
        with self._lock_holder.lock:
            roll_back = self._make_rollback()
            try:
                return method(self, *args, **kwargs)
            except BaseException:
                roll_back()
                raise

    return call_atomically  # type: ignore[return-value]


class _LockHolder:
    """Makes a lock picklable: a deep copy or an unpickled metric gets a new lock."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _LockHolder, ()


class _BufferState(list[Array]):
    """A `Buffer` as a list of arrays, which torchmetrics can compare, share and clear.

    Attributes:
        queue: The updates that follow the buffered batches. An empty buffer has none, so that
            torchmetrics sees the first batch when it compares metrics to form compute groups.
    """

    header = BufferHeader()
    queue: InputQueue | None = None


class StreamingMetric:
    """Stores an accumulator's state in instance attributes, where torchmetrics expects it.

    A counter is stored as a scalar array and a column as a list of chunks. Small batches first go
    to a `Buffer`, and are measured when it is full or the state is read. Updates that repeat a
    format go to an `InputQueue` before that. Attributes are replaced, never mutated, so a shallow
    copy of `vars(self)` is a snapshot. They are written through `vars(self)`, which bypasses the
    `__setattr__` of frozen dataclasses and of torch modules.

    Reading a counter by name, as in `metric.errors`, flushes the buffer first. The value is stored
    under another name, because a torchmetrics compute group reads every state attribute after every
    `update`, and would otherwise flush each time.

    Subclasses must call these methods under `run_atomically`.
    """

    accumulator: Accumulator
    _like: Array  # an array of the state's library and device
    _layout: Layout
    _lock_holder: _LockHolder

    if not TYPE_CHECKING:  # with `__getattr__`, type checkers would accept any attribute name

        def __getattr__(self, name: str) -> Any:
            if self._is_counter(name):
                return self._read_counter(name)
            return getattr(super(), "__getattr__", super().__getattribute__)(name)

    def _is_counter(self, name: str) -> bool:
        return "_layout" in vars(self) and name in self._layout.counters

    @run_atomically
    def _read_counter(self, name: str) -> Array:
        """Flush the buffer and return the scalar counter `name`."""
        self._flush_buffer()
        return vars(self)[get_counter_attribute(name)]

    def _initialize_state(self, accumulator: Accumulator, like: Array) -> None:
        """Set an empty state on the library and device of `like`."""
        layout = accumulator.get_layout(like)
        vars(self).setdefault("_lock_holder", _LockHolder())
        vars(self).update(accumulator=accumulator, _like=like, _layout=layout)
        for name, counter in layout.counters.items():
            vars(self)[get_counter_attribute(name)] = counter.make_array((), 0, like)
        vars(self).update({key: [] for key in self._list_column_keys()})
        self._store_buffer(Buffer([], BufferHeader()))

    def _make_rollback(self) -> Callable[[], None]:
        """Return a function that restores the metric's current attributes."""
        return functools.partial(vars(self).update, vars(self).copy())

    def _adopt_input_device(self, like: Array) -> None:
        """Move the state to the device of the input array `like`, if the subclass allows it."""
        raise NotImplementedError

    def _add_inputs(self, /, *inputs: Any, **keywords: Any) -> None:
        """Validate the arguments of `update`, and add them to the queue, buffer or state."""
        with use_eager_mode(self._like):
            queue = self._get_queue()
            if queue is not None and (queue := queue.try_append(*inputs, **keywords)) is not None:
                self._store_buffer(self._load_buffer(), queue)
                return
            states = self._drain_queue() + self._process_inputs(*inputs, **keywords)
            if (buffer := self._load_buffer()).arrays:
                queue = self.accumulator.create_queue(
                    self._like, buffer.free_rows, *inputs, **keywords
                )
                self._store_buffer(buffer, queue)
        for state in states:
            self._append_state(state)

    def _process_inputs(self, /, *inputs: Any, **keywords: Any) -> list[State]:
        """Validate the arguments of `update`, and apply `_process_batch` to their batches."""
        states = []
        for batch in self.accumulator.prepare_batches(self._like, *inputs, **keywords):
            if not isinstance(batch, State):
                states += self._process_batch(batch)
            elif batch.tables:  # measured on the host; its rows must follow the buffered rows
                states += [*self._drain_buffer(), batch]
            else:
                states.append(batch)
        return states

    def _drain_queue(self) -> list[State]:
        """Remove the queue, and apply `_process_inputs` to its updates."""
        if (queue := self._get_queue()) is None:
            return []
        self._store_buffer(self._load_buffer())
        with use_eager_mode(self._like):
            arguments = queue.concat_arguments()
            return [] if arguments is None else self._process_inputs(**arguments)

    def _process_batch(self, batch: Any) -> list[State]:
        """Buffer `batch` if the accumulator can defer it, and otherwise measure it.

        Returns:
            The states that were measured, including any of earlier batches, in order of arrival.
        """
        raise_mmap_threshold()
        like = get_first_leaf(batch)
        self._adopt_input_device(like)
        deferred = self.accumulator.defer_batch(batch)
        if deferred is None:
            return [*self._drain_buffer(), compute_batch_state(self.accumulator, batch)]
        new = Buffer.from_batch(deferred)
        if not is_on_same_device(like, self._like):
            new = new._replace(arrays=[to_same_device(array, self._like) for array in new.arrays])
        states = [State(deferred.counters, {})] if deferred.counters else []
        buffer = self._load_buffer().try_append(new)
        if buffer is None:
            states += self._drain_buffer()
            buffer = new
        self._store_buffer(buffer)
        if buffer.is_full:
            states += self._drain_buffer()
        return states

    def _drain_buffer(self) -> list[State]:
        """Empty the buffer and return the states of its batches, for the caller to append."""
        buffer = self._load_buffer()
        if not buffer.arrays:
            return []
        self._store_buffer(Buffer([], BufferHeader()))
        with use_eager_mode(self._like):
            return compute_deferred_states(self.accumulator, buffer.concat_tables())

    def _flush_queue(self) -> None:
        """Move the queued updates to the buffer or the state."""
        for state in self._drain_queue():
            self._append_state(state)

    def _flush_buffer(self) -> None:
        """Measure the buffered and the queued batches, and append them to the state."""
        self._flush_queue()
        for state in self._drain_buffer():
            self._append_state(state)

    def _append_state(self, state: State) -> None:
        """Add the counters and append the rows of `state`, in the metric's dtypes and device."""
        like, layout = self._like, self._layout
        attributes: dict[str, Any] = {}
        for name, count in state.counters.items():
            dtype = layout.counters[name].resolve_dtype(like)
            attributes[get_counter_attribute(name)] = cast(to_same_device(count, like), dtype)
        tables = map_leaves(functools.partial(to_same_device, like=like), state.tables)
        for table, columns in _cast_to_layout(layout, tables).items():
            for name, column in columns.items():
                if column.shape[0]:
                    attributes[get_column_key(table, name)] = [column]
        self._accumulate_attributes(attributes)

    def _accumulate_attributes(self, increments: Mapping[str, Any]) -> None:
        """Add a scalar to each counter attribute, or append chunks to each column attribute."""
        current = vars(self)
        current.update(
            {key: _accumulate_value(current[key], increments[key]) for key in increments}
        )

    def _collect_state(self) -> State:
        """Flush the buffer and return the state of all batches. The columns are new arrays."""
        self._flush_buffer()
        tables = self._layout._replace(counters={}).make_empty_state(self._like).tables
        for table, columns in tables.items():
            for name, empty_column in columns.items():
                columns[name] = concat([empty_column, *vars(self)[get_column_key(table, name)]])
        counters = {name: vars(self)[get_counter_attribute(name)] for name in self._layout.counters}
        return State(counters, tables)

    def _get_state_attributes(self) -> dict[str, Any]:
        """Return the counter and column attributes by name, excluding the buffered batches."""
        keys = (*map(get_counter_attribute, self._layout.counters), *self._list_column_keys())
        return {key: vars(self)[key] for key in keys}

    def _move_state(self, like: Array) -> None:
        """Move the state and buffer to the library and device of `like`, after `_flush_queue`."""
        move_array, buffer = functools.partial(to_same_device, like=like), self._load_buffer()
        vars(self).update(map_leaves(move_array, self._get_state_attributes()), _like=like)
        self._store_buffer(buffer._replace(arrays=[*map(move_array, buffer.arrays)]))

    def _list_column_keys(self) -> list[str]:
        tables = self._layout.tables
        return [get_column_key(table, name) for table in tables for name in tables[table]]

    def _load_buffer(self) -> Buffer:
        stored = vars(self)[BUFFER_ATTRIBUTE]
        return Buffer(stored, stored.header)

    def _get_queue(self) -> InputQueue | None:
        return vars(self)[BUFFER_ATTRIBUTE].queue

    def _store_buffer(self, buffer: Buffer, queue: InputQueue | None = None) -> None:
        stored = _BufferState(buffer.arrays)
        stored.header, stored.queue = buffer.header, queue
        vars(self)[BUFFER_ATTRIBUTE] = stored


@use_numpy_views
def _cast_to_layout(layout: Layout, tables: dict[str, Table]) -> dict[str, Table]:
    """Cast each column of `tables` to the dtype that `layout` declares for it."""
    return {
        table: {
            name: cast(column, layout.tables[table][name].resolve_dtype(column))
            for name, column in columns.items()
        }
        for table, columns in tables.items()
    }


def _accumulate_value(current: Any, increment: Any) -> Any:
    """Return the sum of two scalar counters, or the concatenation of two lists of chunks.

    The last two chunks are merged while the older has at most twice the rows of the newer. Chunk
    sizes therefore decrease geometrically: the list stays short, and each row is copied O(log n)
    times.
    """
    if not isinstance(current, list):
        return current + increment
    chunks = [*current, *increment]
    while len(chunks) > 1:
        older, newer = chunks[-2:]
        if older.shape[0] > min(2 * newer.shape[0], _MAX_MERGED_CHUNK_ROWS):
            break
        chunks[-2:] = [concat([older, newer])]
    return chunks
