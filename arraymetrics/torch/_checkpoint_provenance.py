"""Tracking of the checkpoints that a state was resumed from, to detect missing and duplicate data.

A mid-epoch checkpoint of a distributed job holds the batches of one rank. If every rank loads that
of rank 0, its batches are duplicated and all others are missing. `load_state_dict` cannot detect
this, because it may run on one rank only, or only to load the model's weights. So each state
records an `Origin` for every checkpoint that it contains, and these are compared in `compute`,
when the states of all ranks are available.
"""

import collections
import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arraymetrics._array.pytree import get_first_leaf, list_leaves
from arraymetrics._array.typing import Array, as_native
from arraymetrics._core.accumulator import State
from arraymetrics._core.user_warnings import warn_caller
from arraymetrics.torch._distributed import decode_text, encode_text, pack_leaves

# A shard is a pair (rank, world size) that identifies whose batches a state holds.
UNKNOWN_SHARD = (0, 0)  # for a checkpoint that does not record its rank
FULL_SHARD = (0, 1)  # the batches of all ranks


class Origin(NamedTuple):
    """A checkpoint that a state contains. It is saved as a list, so the field order is fixed.

    Attributes:
        rank: The rank that saved the checkpoint.
        world_size: The number of ranks at that time, or 0 if it is unknown.
        checksum: The CRC-32 of the checkpoint's counters and tables.
        counters: The values of its counters, as `_encode_counter` gives them.
        row_counts: The number of rows in each of its tables.
        is_prefix: Whether those rows are the first of the state. `merge_state` inserts rows before
            them, after which they cannot be removed.
    """

    rank: int
    world_size: int
    checksum: int
    counters: dict[str, Any]
    row_counts: dict[str, int]
    is_prefix: bool = True

    @classmethod
    def from_state(cls, state: State, rank: int, world_size: int) -> "Origin":
        """Describe `state` as the checkpoint of `rank`."""
        checksum = zlib.crc32(pack_leaves(state, torch.device("cpu")).numpy().data)
        row_counts = {name: get_first_leaf(table).shape[0] for name, table in state.tables.items()}
        counters = {name: _encode_counter(count) for name, count in state.counters.items()}
        return cls(rank, world_size, checksum, counters, row_counts)

    @property
    def shard(self) -> tuple[int, int]:
        """The rank and the world size."""
        return self.rank, self.world_size

    @property
    def is_empty(self) -> bool:
        """Whether the checkpoint holds no batch."""
        return not any(list_leaves([self.counters, self.row_counts]))


def _encode_counter(counter: Array) -> Any:
    """Convert a scalar to a number, and an array to the flat indices and values of its nonzeros."""
    count = as_native(counter)
    if not count.ndim:
        return count.item()
    index = count.flatten().nonzero()[:, 0]
    return [index.tolist(), count.flatten()[index].tolist()]


def _decode_counter(encoded: Any, like: Tensor) -> Tensor:
    """Invert `_encode_counter`, for a counter with the shape, dtype and device of `like`."""
    if not isinstance(encoded, list):
        return like.new_tensor(encoded)
    index, values = encoded
    count = torch.zeros(like.numel(), dtype=like.dtype, device="cpu")
    count[index] = count.new_tensor(values)
    return count.reshape(like.shape).to(like.device)


def encode_origins(origins: Iterable[Origin]) -> Tensor:
    """Serialize `origins` as JSON in a uint8 tensor."""
    return encode_text(json.dumps(list(origins)))


def decode_origins(encoded: Tensor | None) -> list[Origin]:
    """Invert `encode_origins`. None, from a state that records no origins, gives an empty list."""
    if encoded is None:
        return []
    return [Origin(*fields) for fields in json.loads(decode_text(encoded))]


NO_ORIGINS = encode_origins([])


def deduplicate_checkpoints(
    states: Sequence[State], origins_by_rank: Sequence[list[Origin]]
) -> list[State]:
    """Remove a checkpoint that several ranks loaded from the states of all but the first.

    Args:
        states: The state of each rank.
        origins_by_rank: The checkpoints in each of those states, oldest first.

    Raises:
        ValueError: If the checkpoint of some rank is missing.
    """
    unique_states: list[State] = []
    seen: list[Origin] = []
    for state, origins in zip(states, origins_by_rank, strict=True):
        duplicate_indices = [
            index for index, origin in enumerate(origins) if origin.is_prefix and origin in seen
        ]
        if duplicate_indices:
            # The newest duplicate contains all checkpoints that were loaded before it.
            newest_index = duplicate_indices[-1]
            duplicate = origins[newest_index]
            if duplicate.world_size:
                state, origins = _subtract_checkpoint(state, duplicate), origins[newest_index + 1 :]
            elif not duplicate.is_empty:
                # The rank is unknown, and the checkpoints of two ranks may be equal by chance.
                warn_caller(
                    "Several ranks resumed from equal states of this metric, which do not record "
                    "the rank that saved them. If all ranks loaded one checkpoint, its batches "
                    "count several times and those of the other ranks are lost: call `reset()` "
                    "after loading."
                )
        unique_states.append(state)
        seen += origins
    check_all_ranks_loaded(seen)
    return unique_states


def _subtract_checkpoint(state: State, origin: Origin) -> State:
    """Return `state` without the counts and the leading rows of the checkpoint `origin`."""
    counters = {
        name: count - _decode_counter(origin.counters.get(name, 0), as_native(count))
        for name, count in state.counters.items()
    }
    tables = {
        name: {key: column[origin.row_counts[name] :] for key, column in table.items()}
        for name, table in state.tables.items()
    }
    return State(counters, tables)


def check_all_ranks_loaded(origins: Sequence[Origin]) -> None:
    """Raise if `origins` has a non-empty checkpoint of one rank without those of all the others."""
    load_counts = collections.Counter(origin.shard for origin in origins)
    non_empty_counts = collections.Counter(
        origin.shard for origin in origins if not origin.is_empty
    )
    for (rank, world_size), count in non_empty_counts.items():
        missing = [other for other in range(world_size) if load_counts[other, world_size] < count]
        if missing:
            others = " and others" if len(missing) > 1 else ""
            raise ValueError(
                f"The metric was resumed from a mid-epoch checkpoint of rank {rank} of "
                f"{world_size}, and the batches of rank {missing[0]}{others} are lost. "
                "Call `reset()` to restart the epoch. To resume an epoch, save the checkpoint "
                "inside `with metric.sync_context():`, or save and load one on each rank."
            )
