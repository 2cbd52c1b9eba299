"""A buffer that collects small batches, so that they can be measured as one.

It reads only shapes, never values, so it causes no host synchronization.
"""

from typing import NamedTuple

from arraymetrics._array.bits import pad_columns
from arraymetrics._array.numpy_views import concat
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Deferred, Table

# The number of chunks that are concatenated at a time. It is small because each uncombined batch
# may keep the allocator from returning a freed copy of its input to the operating system.
_CONCAT_FAN_IN = 8

# A column's name and the shape of one of its rows, or None if padding can reconcile row shapes.
_ColumnSchema = tuple[str, tuple[int, ...] | None]


class BufferHeader(NamedTuple):
    """Host-side metadata of the buffered batches.

    Attributes:
        schema: The columns of each table. Only batches with equal schemas can be concatenated.
        padding_value: The value that pads 2-D columns to a common width, or None for no padding.
        batch_count: The number of buffered batches.
        row_count: The total number of rows in those batches.
        row_weight: The fraction of the buffer's capacity that one row uses.
    """

    schema: tuple[tuple[_ColumnSchema, ...], ...] = ()
    padding_value: int | None = None
    batch_count: int = 0
    row_count: int = 0
    row_weight: float = 0.0


class Buffer(NamedTuple):
    """An immutable sequence of chunks, each of which holds one or more consecutive batches.

    Attributes:
        arrays: All columns of the first chunk in schema order, then those of the next, and so on.
        header: The metadata of all chunks together.
    """

    arrays: list[Array]
    header: BufferHeader

    @classmethod
    def from_batch(cls, batch: Deferred) -> "Buffer":
        """Create a buffer that holds only `batch`."""
        arrays: list[Array] = []
        schema, can_pad = [], batch.fill is not None
        for table in batch.tables:
            arrays += table.values()
            row_shapes = [
                None if can_pad else column.shape[1:] if column.ndim > 1 else ()
                for column in table.values()
            ]
            schema.append(tuple(zip(table, row_shapes, strict=True)))
        return cls(arrays, BufferHeader(tuple(schema), batch.fill, 1, batch.rows, batch.row_weight))

    @property
    def is_full(self) -> bool:
        """Whether the rows use the whole capacity."""
        return self.header.row_count * self.header.row_weight >= 1

    @property
    def free_rows(self) -> int:
        """The number of further rows that fit. The buffer must not be empty."""
        return round(1 / self.header.row_weight) - self.header.row_count

    def try_append(self, new: "Buffer") -> "Buffer | None":
        """Return a buffer with these batches followed by the single batch in `new`.

        Returns None if the schemas differ or the result would exceed the capacity.
        """
        if not self.arrays:
            return new
        schema, padding_value, batch_count, row_count, row_weight = self.header
        batch_count += 1
        row_count += new.header.row_count
        row_weight = max(row_weight, new.header.row_weight)
        if schema != new.header.schema or row_count * row_weight > 1:
            return None
        header = BufferHeader(schema, padding_value, batch_count, row_count, row_weight)
        arrays = [*self.arrays, *new.arrays]
        # Tiered merging: every `_CONCAT_FAN_IN` chunks of one level become one chunk of the next.
        # For n batches, the list has O(log n) chunks and each row is copied O(log n) times.
        chunks_at_level = batch_count
        while chunks_at_level % _CONCAT_FAN_IN == 0:
            newest_chunks = slice(-_CONCAT_FAN_IN * len(new.arrays), None)
            arrays[newest_chunks] = _concat_chunks(arrays[newest_chunks], header)
            chunks_at_level //= _CONCAT_FAN_IN
        return Buffer(arrays, header)

    def concat_tables(self) -> tuple[Table, ...]:
        """Concatenate all batches into tables with the layout of `Deferred.tables`."""
        columns = iter(_concat_chunks(self.arrays, self.header))
        return tuple({name: next(columns) for name, _ in table} for table in self.header.schema)


def _concat_chunks(arrays: list[Array], header: BufferHeader) -> list[Array]:
    """Concatenate chunks that are laid out like `Buffer.arrays` into one array per column."""
    column_count = sum(map(len, header.schema))
    chunks_by_column = [arrays[column::column_count] for column in range(column_count)]
    if header.padding_value is not None:
        for chunks in chunks_by_column:
            width = max(1, *(chunk.shape[1] for chunk in chunks))
            chunks[:] = [pad_columns(chunk, width, header.padding_value) for chunk in chunks]
    return [concat(chunks) if len(chunks) > 1 else chunks[0] for chunks in chunks_by_column]
