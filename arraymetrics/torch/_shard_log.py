"""Track a rank's position in its data loader, and mask the samples that a sampler added as padding.

`update` calls `record_batch`, which reads only the loader's sizes and the batch's length. What it
assumed goes into a `ShardLog`, which `_repeats.py` checks when the states are gathered.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from arraymetrics._array.transfer import to_same_device
from arraymetrics._core.arguments import FLAGS, parse_per_sample_array
from arraymetrics.torch._loaders import Context, Sharding, Step, find_context, find_local_shardings
from arraymetrics.torch._samples import Excerpt, copy_excerpt, count_samples

# What the updates get: this rank's samples, those of all ranks, or a number that fits neither.
Scope = Literal["local", "gathered", "irregular"]

_OPENING_SIZE = 16  # samples
_UNSUPPORTED_FRAMEWORK = (
    "The installed version of Lightning or accelerate does not show its data loader in the "
    "expected way ({!r}), so the samples that a sampler repeats cannot be located. Call "
    "`metric.set_loader(loader)` before the first update, or upgrade arraymetrics."
)


class ShardLog(NamedTuple):
    """What one rank has observed since `reset`. Its size is bounded by a few batches' excerpts.

    A *pass* is one iteration over one loader. The attributes from `loader_id` on describe the
    current pass.

    Attributes:
        sample_count: The number of samples that `update` got.
        masked_count: How many of them were masked as padding.
        may_be_gathered: Whether a framework was in use that can give every rank all data.
        has_image_ids: Whether the targets have ids, by which mAP removes repeats anyway.
        opening_excerpts: The first targets. Counters alone can be equal by chance, so these must be
            equal too where data counts as gathered.
        needs_equal_states: Whether padding was treated correctly only if the data was gathered.
        had_count_mismatch: Whether a pass is known not to have had the expected number of samples.
        defect: The `Sharding.defect` of a loader whose last batch was reached, or the reason why
            no loader could be inspected.
        loader_id: Identifies the loader in a framework's loop, and is None outside one.
        shardings: That loader's sharding, or those of the loaders that the data may come from.
        scope: What the updates get. It is None if nothing shows that.
        position: The number of samples in this pass.
        last_batch_start: The value of `position` when the last batch began.
        first_excerpts: The targets of the first batch, of which padding consists.
        last_excerpts: Those of the batch with padding, each with a flag that is false for padding.
    """

    sample_count: int = 0
    masked_count: int = 0
    may_be_gathered: bool = False
    has_image_ids: bool = False
    opening_excerpts: tuple[Excerpt, ...] = ()
    needs_equal_states: bool = False
    had_count_mismatch: bool = False
    defect: str = ""
    loader_id: int | None = None
    shardings: tuple[Sharding, ...] | None = None
    scope: Scope | None = None
    position: int = 0
    last_batch_start: int | None = None
    first_excerpts: tuple[Excerpt, ...] = ()
    last_excerpts: tuple[tuple[Excerpt, bool], ...] = ()


def record_batch(
    log: ShardLog, arguments: Mapping[str, Any], declared: tuple[Sharding, ...] | None
) -> tuple[ShardLog, Any]:
    """Record one `update`, and mask its padding. This causes no host synchronization.

    Args:
        log: The log of the earlier updates.
        arguments: The arguments of the accumulator's `prepare_batches`, by name.
        declared: The sharding that the user declared with `set_loader`, if any.

    Returns:
        The new log, and the value to use for the argument `valid`.
    """
    valid, count = arguments.get("valid"), count_samples(arguments)
    if "target" not in arguments or arguments.get("image_ids") is not None or count == 0:
        return log, valid
    try:
        context = find_context()
    except (AttributeError, KeyError) as error:
        context = Context(shardings=(), may_be_gathered=True)
        if declared is None:
            log = log._replace(defect=_UNSUPPORTED_FRAMEWORK.format(error))
    target = arguments["target"]
    first_target = target[0] if isinstance(target, list | tuple) else target
    log = log._replace(
        may_be_gathered=context.may_be_gathered,
        has_image_ids=isinstance(first_target, Mapping) and "image_id" in first_target,
    )
    if context.step is not None:
        log, is_genuine = _record_step(log, context.step, count)
    else:
        if log.loader_id is not None or log.shardings is None:
            shardings = context.shardings if declared is None else declared
            try:
                shardings = find_local_shardings() if shardings is None else shardings
            except AttributeError as error:
                log, shardings = log._replace(defect=_UNSUPPORTED_FRAMEWORK.format(error)), ()
            log = _start_pass(log, None, shardings)
        log, is_genuine = _record_shard(log, count)
    if count is None:
        return log._replace(sample_count=log.sample_count + 1), valid
    if context.may_be_gathered and (missing := _OPENING_SIZE - len(log.opening_excerpts)):
        excerpts = (copy_excerpt(arguments, index) for index in range(min(count, missing)))
        log = log._replace(opening_excerpts=(*log.opening_excerpts, *excerpts))
    if log.scope == "local":
        log = _record_excerpts(log, arguments, count, is_genuine)
    log = log._replace(sample_count=log.sample_count + count, position=log.position + count)
    if is_genuine is None or is_genuine.all():
        return log, valid
    if "valid" not in arguments:
        return log._replace(had_count_mismatch=True), valid
    log = log._replace(masked_count=log.masked_count + int((~is_genuine).sum()))
    if valid is None:
        return log, is_genuine
    valid = parse_per_sample_array("valid", valid, (count,), FLAGS)
    return log, (valid != 0) & to_same_device(is_genuine, valid)


def _start_pass(log: ShardLog, loader_id: int | None, shardings: tuple[Sharding, ...]) -> ShardLog:
    """Return a log for a new pass, which keeps the outcome of the earlier ones."""
    return ShardLog(
        log.sample_count,
        log.masked_count,
        log.may_be_gathered,
        log.has_image_ids,
        log.opening_excerpts,
        log.needs_equal_states,
        has_count_mismatch(log),
        log.defect,
        loader_id,
        shardings,
    )


def _record_step(
    log: ShardLog, step: Step, count: int | None
) -> tuple[ShardLog, np.ndarray | None]:
    """Track `count` samples of a framework's `step`, and flag those that are not padding."""
    sharding = step.sharding
    if log.loader_id != step.loader_id or (log.last_batch_start is not None and not step.is_last):
        is_gathered = count == sharding.shard_count * sharding.batch_size
        log = _start_pass(log, step.loader_id, (sharding,))
        log = log._replace(scope="gathered" if is_gathered else "local")
    if not step.is_last:
        return log, None
    if log.last_batch_start is None:
        if step.has_known_length and sharding.last_batch_start and not log.position:
            # The metric has seen nothing else of this loader, so it may be evaluating other data.
            return log._replace(loader_id=None, shardings=None, scope=None), None
        scope = _infer_scope(log, step, count)
        log = log._replace(shardings=(sharding,), scope=scope, last_batch_start=log.position)
        log = log._replace(defect=log.defect or sharding.defect)
    if not sharding.is_padded or sharding.defect:
        return log, None
    is_genuine = sharding.mark_genuine(sharding.last_batch_start)
    if log.scope == "local" and count is not None:
        flags = is_genuine[sharding.shard_index]
    elif log.scope == "gathered" and count is not None:
        log = log._replace(needs_equal_states=True)
        flags = is_genuine.reshape(-1)
    elif not step.gathers_routinely and is_genuine.shape[1] == 1 and count is not None:
        # The batch has one sample, so all that is derived from it is either genuine or padding.
        flags = is_genuine[sharding.shard_index]
    elif step.gathers_routinely:
        return log._replace(needs_equal_states=True), None
    else:
        return log._replace(had_count_mismatch=True), None
    offset = log.position - (log.last_batch_start or 0)
    return log, flags[np.arange(offset, offset + count) % len(flags)]


def _infer_scope(log: ShardLog, step: Step, count: int | None) -> Scope:
    """Infer what the updates get, at the first one of the last batch, which has `count` samples."""
    sharding, earlier_count = step.sharding, log.position
    expected_count = sharding.last_batch_start
    last_batch_size = sharding.shard_size - expected_count
    if count is None:
        return "irregular"
    if not earlier_count:
        if count <= last_batch_size:
            return "local"
        return "gathered" if step.gathers_routinely or last_batch_size > 1 else "irregular"
    if earlier_count == expected_count:
        return "local"
    if earlier_count == expected_count * sharding.shard_count:
        return "gathered"
    # The metric may have been reset during the pass, or the loader's length is unknown.
    if log.scope == "gathered":
        is_aligned = not earlier_count % (sharding.batch_size * sharding.shard_count)
        return "gathered" if is_aligned else "irregular"
    is_aligned = count == last_batch_size or not step.has_known_length
    return "local" if is_aligned and not earlier_count % sharding.batch_size else "irregular"


def _record_shard(log: ShardLog, count: int | None) -> tuple[ShardLog, np.ndarray | None]:
    """Track `count` samples outside a framework's loop, and flag those that are not padding.

    Only the number of samples so far shows the position. Of several loaders, those whose batch
    sizes do not fit are ruled out, and the one with the longest shard is followed.
    """
    if not log.shardings or count is None:
        return log, None

    def has_batch_size(sharding: Sharding) -> bool:
        remaining_count = sharding.shard_size - log.position % sharding.shard_size
        return count in (min(sharding.batch_size, remaining_count), sharding.shard_size)

    if fitting := tuple(filter(has_batch_size, log.shardings)):
        log = log._replace(shardings=fitting, scope=log.scope or "local")
    else:
        log = log._replace(scope="irregular")
    sharding = max(log.shardings or (), key=lambda candidate: candidate.shard_size)
    start = log.position % sharding.shard_size
    stop = start + count
    if not sharding.is_padded or sharding.defect or stop <= sharding.last_batch_start:
        return log, None
    if not (fitting or count == 1) or stop > sharding.shard_size:
        return log, None
    is_genuine = sharding.mark_genuine(start)[sharding.shard_index, :count]
    if stop == sharding.shard_size or not is_genuine.all():
        log = log._replace(last_batch_start=log.position - start + sharding.last_batch_start)
    return log, is_genuine


def _record_excerpts(
    log: ShardLog, arguments: Mapping[str, Any], count: int, is_genuine: np.ndarray | None
) -> ShardLog:
    """Copy parts of the targets in the first and the last batch of a pass that has padding."""
    if not log.shardings or not (sharding := log.shardings[0]).is_padded:
        return log
    first_indices = range(min(count, sharding.batch_size - log.position))
    if first_indices:
        indices = [index for index in first_indices if is_genuine is None or is_genuine[index]]
        excerpts = (copy_excerpt(arguments, index) for index in indices)
        log = log._replace(first_excerpts=(*log.first_excerpts, *excerpts))
    if is_genuine is not None and log.last_batch_start == sharding.last_batch_start:
        last_indices = range(count)[-sharding.batch_size :]
        flagged = [(copy_excerpt(arguments, i), bool(is_genuine[i])) for i in last_indices]
        log = log._replace(last_excerpts=(*log.last_excerpts, *flagged)[-sharding.batch_size :])
    return log


def has_count_mismatch(log: ShardLog) -> bool:
    """Return whether any pass masked samples by positions that proved to be wrong."""
    if log.had_count_mismatch or log.last_batch_start is None or not log.shardings:
        return log.had_count_mismatch
    sharding = max(log.shardings, key=lambda candidate: candidate.shard_size)
    if not sharding.is_padded or sharding.defect:
        return False
    if log.loader_id is None:
        is_complete = log.scope == "local" or not log.position % sharding.shard_size
        return bool(log.masked_count) and not is_complete
    if log.scope == "irregular":
        return False  # no position was used
    flags = sharding.mark_genuine(sharding.last_batch_start)
    flags = flags[sharding.shard_index] if log.scope == "local" else flags.reshape(-1)
    count = log.position - log.last_batch_start
    # The program may have removed the padding itself, as `gather_for_metrics` does.
    return bool(count % len(flags) and count != flags.sum() and flags.any() and not flags.all())
