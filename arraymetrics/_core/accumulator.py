"""The interface of a metric: a state layout, and how to prepare, measure and finalize.

The function, the NumPy, torch and JAX classes, merging, synchronization, saving and padding are all
derived from an `Accumulator`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from arraymetrics._array.backend import full, resolve_dtype
from arraymetrics._array.typing import Array, DType

if TYPE_CHECKING:
    from arraymetrics._core.padding import PadSizes

# Columns by name. Each is an array or a pytree of arrays, and all have the same length in axis 0.
Table = dict[str, Any]


class Column(NamedTuple):
    """The type of a counter, or of a column of a table.

    Attributes:
        dtype: "int" or "float" for the device's widest, or a name such as "int16".
        shape: The shape of one row, or of a counter.
        default: The value for a state that was saved without this column. If there is none, such a
            state is rejected. A counter's default must be 0.
    """

    dtype: str = "int"
    shape: tuple[int, ...] = ()
    default: float | None = None

    def resolve_dtype(self, like: Array) -> DType:
        """Return the dtype object for the library and device of `like`."""
        return resolve_dtype(self.dtype, like)

    def make_array(self, rows: tuple[int, ...], value: float, like: Array) -> Array:
        """Create an array `[*rows, *shape]` of `value` on the device of `like`."""
        return full((*rows, *self.shape), value, like, self.resolve_dtype(like))


class State(NamedTuple):
    """The arrays of a `Layout`, for one batch or many."""

    counters: dict[str, Array]
    tables: dict[str, Table]


class Layout(NamedTuple):
    """The names and types of what a state holds.

    Attributes:
        counters: Scalars or arrays that are summed over batches: "float", or "int" and not
            negative. Only scalars can be deferred errors, or reach `iter_warnings` as numbers.
        tables: Rows that are concatenated over batches. Under fixed shapes a table may have padding
            rows, in which its first column is negative.
    """

    counters: Mapping[str, Column]
    tables: Mapping[str, Mapping[str, Column]]

    @property
    def array_counters(self) -> Mapping[str, Column]:
        """The counters that are not scalars."""
        return {name: counter for name, counter in self.counters.items() if counter.shape}

    def get_padding_column(self, table: str) -> str:
        """Return the name of the column that is negative in the padding rows of `table`."""
        return next(iter(self.tables[table]))

    def make_empty_state(self, like: Array, padding_rows: int = 0) -> State:
        """Create the state before any batch, with `padding_rows` rows in each table."""
        counters = {name: column.make_array((), 0, like) for name, column in self.counters.items()}
        tables: dict[str, Table] = {table: {} for table in self.tables}
        for table, columns in self.tables.items():
            for name, column in columns.items():
                value = -1 if name == self.get_padding_column(table) else 0
                tables[table][name] = column.make_array((padding_rows,), value, like)
        return State(counters, tables)


class Deferred(NamedTuple):
    """A batch that is cheaper to measure together with others, and so goes to the buffer.

    Attributes:
        counters: Counts that are added to the state at once.
        tables: The arrays to buffer. They are concatenated with those of other batches.
        rows: The size of the batch, in rows.
        row_weight: The fraction of the buffer that one row fills. When batches are concatenated,
            all rows take the largest weight.
        fill: The value that pads 2-D columns to a common width. If it is None, only batches of
            equal widths are concatenated.
    """

    counters: dict[str, Array]
    tables: tuple[Table, ...]
    rows: int
    row_weight: float
    fill: int | None = None


class InputQueue(Protocol):
    """Copies of the arguments of consecutive updates, which are later prepared as a single one.

    That spares each update the fixed cost of validating, converting and buffering. A queue accepts
    only the format of an earlier update, so what it holds is known to be valid. It is immutable.
    """

    def try_append(self, *inputs: Any, **keywords: Any) -> "InputQueue | None":
        """Return the queue with one more update, or None if that has another format or no room."""

    def concat_arguments(self) -> Mapping[str, Any] | None:
        """Return the keywords of `prepare_batches` for all updates, or None if there are none."""


@dataclass(frozen=True)
class Accumulator(ABC):
    """A metric without its state. Its dataclass fields are its settings, and are hashable.

    A parameter `like` is an array of the state's library and device, whose values do not matter.
    """

    name: ClassVar[str]  # stored in saved states
    # The counters that `finalize_state` gets as they are stored, if that is as integers.
    uncast_counters: ClassVar[frozenset[str]] = frozenset()

    @abstractmethod
    def get_layout(self, like: Array) -> Layout:
        """Return the names and types of the state's counters and columns."""

    @abstractmethod
    def prepare_batches(self, like: Array, /, *inputs: Any, **keywords: Any) -> Iterable[Any]:
        """Validate the arguments of `update` on the host, and return batches for `measure_batch`.

        A batch is any pytree of arrays, or a `State` if it has been measured on the host already.
        The batches of a sequence may be measured on several threads, those of an iterator are not.
        """

    @abstractmethod
    def measure_batch(self, batch: Any) -> State:
        """Compute the state of one batch, as a pure function. Omitted counters are 0."""

    @abstractmethod
    def finalize_state(self, state: State) -> Any:
        """Compute the result, as a pure function. Counters arrive as floats by default."""

    def consolidate_state(self, state: State) -> State:
        """Do the work that needs all batches and must precede deferred errors, such as sorting."""
        return state

    def deduplicate_ranks(self, ranks: list[State]) -> list[State]:
        """Remove from the eager states of all processes the samples that several of them got."""
        return ranks

    def interleave_ranks(self, ranks: list[State], run_length: int) -> list[State]:
        """Restore the data set's order, if it affects the result, in the states of all ranks.

        Each rank in turn got `run_length` consecutive samples, and none got a repeated one.
        """
        return ranks

    def check_foreign_counters(self, read_counters: Callable[[], Mapping[str, Any]]) -> None:  # noqa: B027
        """Raise `ValueError` if a loaded or merged state has settings that its fingerprint omits.

        `read_counters` returns the state's counters, and may synchronize with the host.
        """

    def get_error_messages(self) -> Mapping[str, str]:
        """Return the counters that are deferred errors, with messages that contain `{count}`."""
        return {}

    def locate_error(self, error: str, state: State) -> str:
        """Return a sentence that says where a deferred error first occurred. It may read values."""
        return ""

    def iter_warnings(self, counts: Mapping[str, float], state: State) -> Iterable[str]:
        """Yield warnings, given the counters' values and the state before `consolidate_state`."""
        return ()

    def defer_batch(self, batch: Any) -> Deferred | None:
        """Convert an eager batch for the buffer, or return None to have it measured at once."""
        return None

    def create_queue(
        self, like: Array, free_rows: int, /, *inputs: Any, **keywords: Any
    ) -> InputQueue | None:
        """Create an empty queue for updates with the format of these valid arguments, if possible.

        `free_rows` is the remaining capacity of the buffer, in the unit of `Deferred.rows`.
        """
        return None

    def split_deferred(self, tables: tuple[Table, ...]) -> list[tuple[Table, ...]]:
        """Split the concatenated `Deferred.tables` into consecutive parts, one for each thread."""
        return [tables]

    def measure_deferred(self, tables: tuple[Table, ...]) -> State:
        """Compute the state of the concatenated `Deferred.tables`."""
        raise NotImplementedError

    def pad_arguments(self, arguments: Mapping[str, Any], sizes: "PadSizes") -> dict[str, Any]:
        """Pad a batch to `sizes` on the host, so that a compiled step sees only one shape.

        By default every argument is an array `[samples, ...]`, which is padded with zeros. To use
        the result, `prepare_batches` must accept `valid` and skip the samples where it is false.

        Args:
            arguments: The keyword arguments of `update`, and any other per-sample arrays.
            sizes: The sizes to pad to. Input that exceeds them is an error.

        Returns:
            Each argument as a pytree of NumPy arrays, and "valid" `[batch_size]`.
        """
        from arraymetrics._core.padding import pad_arrays  # only `pad_batch` needs it

        return pad_arrays(arguments, sizes)
