"""Find the data loader that a batch comes from, and describe how it splits the data among ranks.

Samplers repeat samples to give all ranks the same number. Content cannot tell such padding from a
data set's own duplicates, so the loader has to be asked. No framework passes it to a metric:
accelerate keeps it in a global, and otherwise it is found on the call stack.

This is the only module that knows Lightning, accelerate and transformers. It imports none of them.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

_LIGHTNING_LOOP_MODULES = (
    "lightning.pytorch.loops.evaluation_loop",
    "pytorch_lightning.loops.evaluation_loop",
)
_LIGHTNING_TRAINER_MODULES = (
    "lightning.pytorch.trainer.trainer",
    "pytorch_lightning.trainer.trainer",
)
_LIGHTNING_LOOP_METHODS = ("_evaluation_step", "on_run_end")
_ACCELERATE_SPLITTERS = ("BatchSamplerShard", "IterableDatasetShard")


class Sharding(NamedTuple):
    """How a loader deals out samples: `run_length` at a time to each shard in turn.

    A *position* is the index of a sample within its shard.

    Attributes:
        shard_index: The shard of this rank.
        shard_count: The number of shards.
        shard_size: The number of samples in each shard, including padding.
        dataset_size: The number of samples in all shards that are not padding.
        batch_size: The number of samples in a full batch of one rank.
        run_length: 1 for `DistributedSampler`, and `batch_size` for accelerate.
        defect: An error message, if the loader has padding whose positions are unknown.
        is_split_twice: Whether accelerate splits a shard of `DistributedSampler` again.
    """

    shard_index: int
    shard_count: int
    shard_size: int
    dataset_size: int
    batch_size: int
    run_length: int
    defect: str = ""
    is_split_twice: bool = False

    @property
    def is_padded(self) -> bool:
        """Whether any shard has padding."""
        return self.shard_count * self.shard_size > self.dataset_size

    @property
    def last_batch_start(self) -> int:
        """The position at which the last batch starts. Only that batch can have padding."""
        return max(self.shard_size - 1, 0) // self.batch_size * self.batch_size

    def mark_genuine(self, start: int) -> np.ndarray:
        """Flag the samples that are not padding, from position `start`, as `[shards, samples]`."""
        runs, offsets = np.divmod(np.arange(start, self.shard_size), self.run_length)
        shards = np.arange(self.shard_count)[:, None]
        return (runs * self.shard_count + shards) * self.run_length + offsets < self.dataset_size


class Step(NamedTuple):
    """The batch that a framework is processing.

    Attributes:
        loader_id: Identifies the loader.
        sharding: The loader's sharding.
        is_last: Whether this is the loader's last batch.
        has_known_length: False if `sharding` describes only this batch, as for a stream.
        gathers_routinely: Whether programs commonly gather each batch before they evaluate it.
    """

    loader_id: int
    sharding: Sharding
    is_last: bool
    has_known_length: bool = True
    gathers_routinely: bool = False


class Context(NamedTuple):
    """What is known about the origin of a batch.

    Attributes:
        step: The current batch of a framework's loop.
        shardings: Outside such a loop, those of the loaders that the data may have come from. It is
            None if the caller's variables have to be searched for them.
        may_be_gathered: Whether a framework is in use that can give every rank all data.
    """

    step: Step | None = None
    shardings: tuple[Sharding, ...] | None = None
    may_be_gathered: bool = False


def find_context() -> Context:
    """Describe the innermost loop of Lightning, transformers or accelerate that is running.

    Raises:
        AttributeError: If the installed framework lacks a class or an attribute that is read here.
        KeyError: If it lacks a module or a local variable.
    """
    for frame in _iter_frames():
        function, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
        if function == "evaluation_loop" and module == "transformers.trainer":
            return Context(shardings=(), may_be_gathered=True)  # it has removed the padding
        if function in _LIGHTNING_LOOP_METHODS and module in _LIGHTNING_LOOP_MODULES:
            return _describe_lightning_loop(frame.f_locals, is_step=function != "on_run_end")
        if module in _LIGHTNING_TRAINER_MODULES:
            loop_module = sys.modules[module.replace("trainer.trainer", "loops.evaluation_loop")]
            _check_attributes(loop_module._EvaluationLoop, _LIGHTNING_LOOP_METHODS)
            return Context(shardings=())  # in training, a repeated sample is a step like any other
    accelerate = sys.modules.get("accelerate.state")
    if accelerate is None or not accelerate.PartialState._shared_state:
        return Context()
    splitter_names = (*_ACCELERATE_SPLITTERS, "DataLoaderDispatcher")
    _check_attributes(sys.modules["accelerate.data_loader"], splitter_names)
    loader = accelerate.GradientState().active_dataloader
    return Context(None if loader is None else _describe_accelerate_step(loader), None, True)


def find_local_shardings() -> tuple[Sharding, ...]:
    """Describe the loaders in the variables, or those of `self`, of the nearest caller with any."""
    for frame in _iter_frames():
        variables = frame.f_locals
        values = [*variables.values()]
        if "self" in variables:
            values += getattr(variables["self"], "__dict__", {}).values()
        # `isinstance` would read `__class__`, which runs arbitrary code in a lazy proxy.
        loaders = [
            value
            for value in values
            if issubclass(type(value), DataLoader) or type(value).__name__ == "DataLoaderShard"
        ]
        if loaders:
            return tuple(dict.fromkeys(filter(None, map(describe_sharding, loaders))))
    return ()


def is_called_by_accelerate() -> bool:
    """Return whether a sampler is being read by a loader that accelerate splits among the ranks."""
    return any(
        frame.f_globals.get("__name__") == "accelerate.data_loader"
        and type(frame.f_locals.get("self")).__name__
        in ("BatchSamplerShard", "DataLoaderDispatcher")
        for frame in _iter_frames()
    )


def describe_sharding(loader: Any) -> Sharding | None:
    """Describe a loader that `DistributedSampler` or accelerate splits. Return None for others."""
    batch_sampler, sampler = (getattr(loader, name, None) for name in ("batch_sampler", "sampler"))
    for splitter in (batch_sampler, sampler, getattr(loader, "dataset", None)):
        if type(splitter).__name__ in _ACCELERATE_SPLITTERS:
            return _describe_accelerate_sharding(splitter)
    sampler = getattr(batch_sampler, "sampler", sampler)
    if sampler is None or not (_is_padding_sampler(sampler) or _has_padded_length(sampler)):
        return None
    shard_count, shard_size = sampler.num_replicas, sampler.num_samples
    batch_size = getattr(batch_sampler, "batch_size", None) or 1
    if getattr(batch_sampler, "drop_last", False):
        shard_size -= shard_size % batch_size
    if not shard_size:
        return None
    dataset_size = min(len(sampler.dataset), shard_count * shard_size)
    sharding = Sharding(sampler.rank, shard_count, shard_size, dataset_size, batch_size, 1)
    reordering_sampler = batch_sampler if _is_padding_sampler(sampler) else sampler
    if reordering_sampler is None or type(reordering_sampler).__iter__ is BatchSampler.__iter__:
        return sharding
    # Another `__iter__` may reorder the samples, so that their positions mean nothing.
    defect = (
        f"DistributedSampler repeats samples to even out the ranks, and the order in which "
        f"{type(reordering_sampler).__name__} yields them is unknown. Use an EvaluationSampler."
    )
    return sharding._replace(defect=defect) if sharding.is_padded else None


def _iter_frames() -> Iterator[FrameType]:
    """Yield the frames of the call stack, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _check_attributes(owner: object, names: tuple[str, ...]) -> None:
    """Raise `AttributeError` if a name that is otherwise only compared as a string is missing."""
    for name in names:
        getattr(owner, name)


def _is_padding_sampler(sampler: Any) -> bool:
    """Return whether `sampler` splits and pads as `DistributedSampler` does."""
    if not isinstance(sampler, DistributedSampler):
        return False
    is_lightning_wrapper = type(sampler).__name__ == "DistributedSamplerWrapper"
    return is_lightning_wrapper or type(sampler).__iter__ is DistributedSampler.__iter__


def _has_padded_length(sampler: Any) -> bool:
    """Return whether `sampler` has `DistributedSampler`'s length, which includes any padding."""
    return (
        isinstance(sampler, DistributedSampler)
        and type(sampler).__len__ is DistributedSampler.__len__
        and getattr(sampler, "total_size", None) is not None
        and sampler.total_size == sampler.num_samples * sampler.num_replicas
    )


def _describe_lightning_loop(variables: Any, is_step: bool) -> Context:
    """Describe a step or the end of an evaluation loop, given the local `variables` of either."""
    loop = variables["self"]
    loaders = loop._combined_loader.flattened
    if not is_step:  # the hooks at the end of the epoch
        return Context(None, tuple(filter(None, map(describe_sharding, loaders))), True)
    loader = loaders[variables["dataloader_idx"]]
    if (sharding := describe_sharding(loader)) is None:
        return Context(shardings=())
    if not loop._is_sequential and len(loaders) > 1:
        if not any(other.is_padded for other in filter(None, map(describe_sharding, loaders))):
            return Context(shardings=())
        defect = "A CombinedLoader mixes the batches of loaders whose samplers repeat samples."
        sharding = sharding._replace(defect=f"{defect} Give each an EvaluationSampler.")
    is_last = variables["batch_idx"] == len(loader) - 1
    return Context(Step(id(loader), sharding, is_last), (), True)


def _describe_accelerate_step(loader: Any) -> Step | None:
    """Describe the current batch of a loader that accelerate has prepared."""
    is_last = loader.end_of_dataloader
    if type(loader).__name__ != "DataLoaderDispatcher":
        sharding = describe_sharding(loader)
        return sharding and Step(id(loader), sharding, is_last, gathers_routinely=True)
    # Rank 0 reads all data and splits each batch evenly. `remainder` is the size of the last.
    shard_index, shard_count = loader.state.process_index, loader.state.num_processes
    batch_size = getattr(loader.batch_sampler, "batch_size", None) or 1
    batch_size = max(batch_size // shard_count, 1) if loader.split_batches else batch_size
    sample_count = loader.remainder if is_last else batch_size * shard_count
    size = -(-sample_count // shard_count)
    sharding = Sharding(shard_index, shard_count, size, sample_count, max(batch_size, size), size)
    return Step(id(loader), sharding, is_last, has_known_length=False, gathers_routinely=True)


def _describe_accelerate_sharding(splitter: Any) -> Sharding | None:
    """Describe a `BatchSamplerShard` or an `IterableDatasetShard`."""
    shard_count, batch_size, defect = splitter.num_processes, splitter.batch_size or 1, ""
    if splitter.split_batches:
        batch_size = max(batch_size // shard_count, 1)
    is_even = getattr(splitter, "even_batches", True) and not splitter.drop_last
    if (batch_sampler := getattr(splitter, "batch_sampler", None)) is None:
        samples = splitter.dataset
    elif splitter.batch_size is None:
        samples = batch_sampler  # whole batches are repeated, so each counts as a sample
    else:
        samples = getattr(batch_sampler, "sampler", None)
    is_split_twice = _is_padding_sampler(samples) and samples.num_replicas > 1
    if isinstance(samples, DistributedSampler) and not _is_padding_sampler(samples):
        samples = samples.dataset  # `EvaluationSampler` leaves the split to accelerate
    if hasattr(samples, "__len__"):
        dataset_size = len(samples)
    else:
        dataset_size = 0
        if is_even:
            defect = (
                "accelerate fills the last batch with repeated samples, whose number is unknown "
                "because the data set has no length. Define `__len__` or set dispatch_batches=True."
            )
    if splitter.drop_last:
        dataset_size -= dataset_size % (batch_size * shard_count)
    shard_size = max(-(-dataset_size // (batch_size * shard_count)), 1) * batch_size
    if not is_even:  # the shards may be shorter, which does not matter without padding
        dataset_size = shard_size * shard_count
    sizes = shard_size, dataset_size, batch_size, batch_size
    return Sharding(splitter.process_index, shard_count, *sizes, defect, is_split_twice)
