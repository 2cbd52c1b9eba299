"""Store examples of invalid integers in a counter, so that a deferred error can name them.

A counter can only be summed. So a batch adds the bits of one value to the row that the value hashes
to, and a row still names its value if every bit was set by all of its additions or by none.
"""

import numpy as np

from arraymetrics._array.backend import arange, cast, clamp, get_namespace
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column

_ROW_COUNT, _BIT_COUNT = 61, 32
NO_VALUE = -(2**31)
# The last column is the number of additions to the row.
VALUE_COUNTER = Column(shape=(_ROW_COUNT, _BIT_COUNT + 1))


def encode_value(value: Array) -> Array:
    """Return what the scalar `value` adds to the counter: 0 for `NO_VALUE` or beyond 32 bits."""
    xp, columns = get_namespace(value), arange(_BIT_COUNT + 1, value)
    is_present = (value > NO_VALUE) & (value <= -(NO_VALUE + 1))
    bits = xp.where(columns < _BIT_COUNT, (value >> clamp(columns, high=_BIT_COUNT - 1)) & 1, 1)
    is_row = (arange(_ROW_COUNT, value) == value % _ROW_COUNT) & is_present
    return cast(is_row, bits.dtype)[:, None] * bits[None, :]


def decode_values(counter: np.ndarray) -> list[int]:
    """Return the values that `counter` names, in ascending order."""
    bit_counts, totals = counter[:, :-1], counter[:, -1:]
    is_unambiguous = ((bit_counts == 0) | (bit_counts == totals)).all(axis=1) & (totals[:, 0] > 0)
    words = np.packbits(bit_counts[is_unambiguous] > 0, axis=1, bitorder="little")
    return sorted(words.view("<i4")[:, 0].tolist())
