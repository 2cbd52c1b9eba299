"""Conversion between a `State` and the flat dict of tensors that torch saves and gathers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from arraymetrics._array.typing import Array, as_native
from arraymetrics._core.accumulator import Accumulator, State
from arraymetrics._core.serialization import (
    FINGERPRINT_KEY,
    FORMAT_1_COUNTER_PREFIX,
    check_fingerprint,
    describe_missing_key,
    fill_state_defaults,
    get_column_key,
)
from arraymetrics.torch._distributed import decode_text


def build_state_dict(state: State, fingerprint: Tensor) -> dict[str, Tensor]:
    """Flatten `state` and its encoded `fingerprint`. Everything but the columns is copied."""
    state_dict = {FINGERPRINT_KEY: fingerprint.clone()}
    state_dict |= {name: as_native(count).clone() for name, count in state.counters.items()}
    for table, columns in state.tables.items():
        state_dict |= {get_column_key(table, name): column for name, column in columns.items()}
    return state_dict


def parse_state_dict(accumulator: Accumulator, saved: Mapping[str, Any], like: Array) -> State:
    """Convert a `state_dict` of any format version, or a `metric_state`, to a `State`.

    The result is on the device of `like`.

    Raises:
        ValueError: If `saved` is incomplete, or does not match the settings of `accumulator`.
    """
    if FINGERPRINT_KEY not in saved:
        raise ValueError(describe_missing_key(FINGERPRINT_KEY))
    version = check_fingerprint(decode_text(saved[FINGERPRINT_KEY]), accumulator)
    if version == 1:
        counters = {
            key.removeprefix(FORMAT_1_COUNTER_PREFIX): counts_per_block.sum()
            for key, counts_per_block in saved.items()
            if key.startswith(FORMAT_1_COUNTER_PREFIX)
        }
        saved = {**saved, **counters}
    layout = accumulator.get_layout(like)
    tables = {}
    for table, columns in layout.tables.items():
        keys = {name: get_column_key(table, name) for name in columns}
        tables[table] = {
            name: _concat_column(saved[key]) for name, key in keys.items() if key in saved
        }
    state = fill_state_defaults(layout, State(dict(saved), tables), like)
    accumulator.check_foreign_counters(lambda: state.counters)
    return state


def _concat_column(column: Tensor | list[Tensor]) -> Tensor:
    """Return a column as one tensor. In `metric_state` it is a list of chunks, possibly empty."""
    return column if isinstance(column, Tensor) else torch.cat(column or [torch.empty(0)])
