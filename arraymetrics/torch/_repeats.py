"""Check the `ShardLog`s of all ranks, and select the states that together have each sample once."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from arraymetrics._array.pytree import get_first_leaf, map_leaves
from arraymetrics._core.accumulator import Accumulator, State
from arraymetrics.torch._distributed import decode_text, encode_text, pack_leaves
from arraymetrics.torch._samples import Excerpt, is_reordered
from arraymetrics.torch._shard_log import ShardLog, has_count_mismatch

_PADDING_MESSAGE = (
    "The data loader repeats samples to even out the ranks, and the repeats cannot be located, "
    "because {}. Give the loader an arraymetrics.torch.EvaluationSampler, which repeats nothing, "
    "or under accelerate set even_batches=False. If every rank gets all data, pass "
    "sync_on_compute=False."
)
_COUNT_MISMATCH = _PADDING_MESSAGE.format(
    "`update` did not get exactly one sample for each of the loader's"
)
_REORDERED = _PADDING_MESSAGE.format("a batch was reordered, as by a collate_fn that sorts")
_UNKNOWN_POSITIONS = _PADDING_MESSAGE.format(
    "the updates are not that loader's batches, or fit another loader too, which "
    "`metric.set_loader(loader)` would rule out"
)
_SPLIT_TWICE = (
    "accelerate splits every loader that it prepares, and this one's DistributedSampler splits the "
    "data again, so some samples are never evaluated. Remove the sampler."
)


class RankSummary(NamedTuple):
    """The part of a `ShardLog` that is sent to the other ranks.

    Attributes:
        shard_index: The rank's shard, or None unless the updates got the samples of one shard.
        run_length: The loader's `Sharding.run_length`, or None if repeats may remain.
        error: Why the states cannot give the result of one process, or "".
        error_unless_gathered: The same, if the error does not apply where all states are equal.
    """

    sample_count: int
    shard_index: int | None
    run_length: int | None
    may_be_gathered: bool
    error: str
    error_unless_gathered: str
    opening_excerpts: list[Excerpt]
    first_excerpts: list[Excerpt]
    last_excerpts: list[tuple[Excerpt, bool]]


def encode_summary(log: ShardLog, accumulator: Accumulator) -> Tensor:
    """Serialize the `RankSummary` of `log` as JSON in a uint8 tensor."""
    shardings, errors = log.shardings or (), _find_errors(log)
    shard_index = run_length = None
    if log.scope == "local" and len(shardings) == 1:
        shard_index, run_length = shardings[0].shard_index, shardings[0].run_length
    removes_repeats = type(accumulator).deduplicate_ranks is not Accumulator.deduplicate_ranks
    has_ids = removes_repeats and log.has_image_ids
    if has_ids and not log.masked_count and (any(errors) or log.loader_id is None):
        errors, run_length = ("", ""), None
    if len(shardings) == 1 and shardings[0].is_split_twice:
        errors = _SPLIT_TWICE, ""
    excerpts = map_leaves(
        lambda part: part.tolist() if isinstance(part, Tensor) else part,
        (log.opening_excerpts, log.first_excerpts, log.last_excerpts),
    )
    fields = log.sample_count, shard_index, run_length, log.may_be_gathered, *errors, *excerpts
    return encode_text(json.dumps(fields))


def _find_errors(log: ShardLog) -> tuple[str, str]:
    """Return the `error` and the `error_unless_gathered` of a `RankSummary`."""
    if log.defect or has_count_mismatch(log):
        return log.defect or _COUNT_MISMATCH, ""
    if log.loader_id is None and log.last_batch_start is None and log.position:
        # Nothing was masked, although the samples may be whole shards of a loader with padding.
        for sharding in log.shardings or ():
            if sharding.is_padded and not log.position % sharding.shard_size:
                message = sharding.defect or _UNKNOWN_POSITIONS
                return "" if log.position == sharding.dataset_size else message, message
    return "", _COUNT_MISMATCH if log.needs_equal_states else ""


def decode_summary(encoded: Tensor) -> RankSummary:
    """Invert `encode_summary`."""
    return RankSummary(*json.loads(decode_text(encoded)))


def select_ranks(summaries: Sequence[RankSummary], states: Sequence[State]) -> list[int]:
    """Return the ranks whose states together have each sample once.

    A rank is left out if an earlier one has an equal state, and both had the same shard, or data
    that a framework may have gathered.

    Raises:
        ValueError: If padding cannot be told from genuine samples, or samples were never loaded.
    """
    active_ranks = [rank for rank, summary in enumerate(summaries) if summary.sample_count]
    originals = [excerpt for summary in summaries for excerpt in summary.first_excerpts]
    for summary in summaries:
        if summary.error:
            raise ValueError(summary.error)
        if is_reordered(summary.last_excerpts, originals):
            raise ValueError(_REORDERED)

    def is_data_equal(rank: int, other_rank: int) -> bool:
        summary, other = summaries[rank], summaries[other_rank]
        return (
            summary.sample_count == other.sample_count
            # As JSON, NaN equals itself.
            and json.dumps(summary.opening_excerpts) == json.dumps(other.opening_excerpts)
            and _are_equal(states[rank], states[other_rank])
        )

    def is_copy(rank: int, earlier_rank: int) -> bool:
        shard_index = summaries[rank].shard_index
        return (
            (summaries[rank].may_be_gathered or shard_index is not None)
            and shard_index == summaries[earlier_rank].shard_index
            and is_data_equal(rank, earlier_rank)
        )

    error = max(summary.error_unless_gathered for summary in summaries)
    if error and not all(is_data_equal(active_ranks[0], rank) for rank in active_ranks[1:]):
        raise ValueError(error)
    return [
        rank
        for rank in range(len(summaries))
        if not any(is_copy(rank, earlier_rank) for earlier_rank in range(rank))
    ]


def _are_equal(first: State, second: State) -> bool:
    """Return whether two states of tensors have the same bytes."""
    device = get_first_leaf(first).device
    return pack_leaves(first, device).equal(pack_leaves(second, device))


def find_run_length(summaries: Sequence[RankSummary]) -> int | None:
    """Return how many consecutive samples each rank got in turn, or None if that is unknown."""
    is_in_order = [summary.shard_index for summary in summaries] == list(range(len(summaries)))
    run_lengths = {summary.run_length for summary in summaries}
    return run_lengths.pop() if is_in_order and len(run_lengths) == 1 else None
