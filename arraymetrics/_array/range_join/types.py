"""The inputs of a range join."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from arraymetrics._array.segments import Segments
from arraymetrics._array.typing import Array

# Maps `(left_index, right_index, is_valid)`, each `[pairs]`, to a pytree of arrays with a row for
# each pair, and a mask `[pairs]` of the rows to keep.
PairFilter: TypeAlias = Callable[[Array, Array, Array], tuple[Any, Array]]


class Bound(NamedTuple):
    """The join condition `low[right_index] <= value[left_index] <= high[right_index]`."""

    value: Array  # [left rows]
    low: Array  # [right rows]
    high: Array  # [right rows]


class Join(NamedTuple):
    """Two tables, whose rows pair if they have the same segment and key and satisfy all bounds.

    Keys are below 2**31, and a row with a negative key pairs with nothing. The bounds are only an
    optimization: the join may also produce pairs that violate them. Eager libraries support at
    most 2**19 segments, so that a segment, a key and a bound fit in one int64.
    """

    left_segments: Segments
    left_key: Array  # [left rows]
    right_segments: Segments
    right_key: Array  # [right rows]
    bounds: Sequence[Bound]
