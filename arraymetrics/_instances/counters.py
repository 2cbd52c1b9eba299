"""Sum the flags of predictions and targets into the counters of a state."""

from collections.abc import Mapping

from arraymetrics._array.scans import count_true_by_name
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.table import Instances


def add_flag_counts(
    counters: dict[str, Array], instances: Instances, flags: Mapping[str, Array]
) -> Table:
    """Add the valid rows of each of `flags [rows]` to the counter of its name, in place.

    Returns:
        The flags, false for the padding rows of `instances`.
    """
    valid_flags = {name: instances.is_valid & flag for name, flag in flags.items()}
    for name, count in count_true_by_name(valid_flags).items():
        counters[name] = count + counters[name] if name in counters else count
    return valid_flags
