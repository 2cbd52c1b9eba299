"""The adapter from an accumulator to a `torchmetrics.Metric`.

This is the only module that uses private names of torchmetrics. They are listed and checked in
`tests/torch/test_private_names.py`.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torchmetrics
from torch import Tensor
from torchmetrics.utilities.data import dim_zero_cat, dim_zero_sum
from torchmetrics.utilities.distributed import gather_all_tensors

from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.transfer import to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Accumulator, State
from arraymetrics._core.evaluation import compute_result
from arraymetrics._core.serialization import (
    FINGERPRINT_KEY,
    FORMAT_1_COUNTER_PREFIX,
    ORIGINS_KEY,
    check_fingerprint,
    compute_fingerprint,
)
from arraymetrics._core.streaming import (
    BUFFER_ATTRIBUTE,
    StreamingMetric,
    get_counter_attribute,
    run_atomically,
)
from arraymetrics.torch._checkpoint_provenance import (
    FULL_SHARD,
    NO_ORIGINS,
    UNKNOWN_SHARD,
    Origin,
    check_all_ranks_loaded,
    decode_origins,
    deduplicate_checkpoints,
    encode_origins,
)
from arraymetrics.torch._distributed import (
    decode_text,
    encode_text,
    get_rank_and_world_size,
    is_distributed,
    pack_tensors,
    select_gather_device,
    unpack_tensors,
)
from arraymetrics.torch._keywords import resolve_preds_alias, translate_keyword_error
from arraymetrics.torch._loaders import Sharding, describe_sharding
from arraymetrics.torch._repeats import (
    decode_summary,
    encode_summary,
    find_run_length,
    select_ranks,
)
from arraymetrics.torch._shard_log import ShardLog, record_batch
from arraymetrics.torch._state_dict import build_state_dict, parse_state_dict

# Inside `torch.compile`, tracing the metric would take minutes, and repeat when its shapes change.
_disable_compilation = torch.compiler.disable
# torchmetrics sets these in every `update`. They hold no parameter or module, so they can bypass
# the slow `__setattr__` of the base classes.
_UNCHECKED_ATTRIBUTES = ("_computed", "_update_count")
_GROUP_IDENTITY_KEY = "identity"
_SHARD_LOG_KEY = "_shard_log"


class _ShardLogState(list[Tensor]):
    """A `ShardLog` on an empty list, which torchmetrics can compare and share as a state."""

    def __init__(self, log: ShardLog | None = None) -> None:
        super().__init__()
        self.log = log or ShardLog()


class Metric(StreamingMetric, torchmetrics.Metric):
    """Implements the `torchmetrics.Metric` interface for an accumulator.

    There are two groups of states. The *managed states* are the accumulator's counters and columns,
    the buffer, the fingerprint, the origins and the shard log. They are registered with
    torchmetrics, so that compute groups compare and share them, but this class resets, moves, saves
    and synchronizes them itself: torchmetrics would clone them in every `forward`, cast them with
    the module, and gather them chunk by chunk. The *subclass states*, from `add_state`, are left to
    torchmetrics.

    Args:
        accumulator: The metric's definition and settings.
        **kwargs: Passed to the next base class.
    """

    is_differentiable = False
    full_state_update = False
    __jit_unused_properties__: ClassVar[list[str]] = [
        *torchmetrics.Metric.__jit_unused_properties__
    ]
    if not TYPE_CHECKING:  # defaults, without annotations that TorchScript would try to resolve
        _shard_log = _ShardLogState()
        _declared_shardings = None
        _log_before_forward = None
    else:
        _shard_log: _ShardLogState
        _declared_shardings: tuple[Sharding, ...] | None
        _log_before_forward: ShardLog | None

    def __init__(self, accumulator: Accumulator, **kwargs: Any) -> None:
        with translate_keyword_error(type(self), kwargs):
            super().__init__(**kwargs)
        # A copy, because `forward` temporarily disables `compute_on_cpu`.
        self._keeps_state_on_cpu = self.compute_on_cpu
        self._initialize_state(accumulator, self._make_state_like())
        # As a state, the fingerprint keeps metrics with different settings out of one compute
        # group. It stays on the CPU, so that reading it needs no host synchronization.
        self._encoded_fingerprint = encode_text(compute_fingerprint(accumulator))
        vars(self).update({FINGERPRINT_KEY: self._encoded_fingerprint, ORIGINS_KEY: NO_ORIGINS})
        vars(self)[_SHARD_LOG_KEY] = _ShardLogState()
        self._managed_states = {
            _SHARD_LOG_KEY,
            FINGERPRINT_KEY,
            ORIGINS_KEY,
            BUFFER_ATTRIBUTE,
            *self._get_state_attributes(),
        }
        for name in self._layout.counters:  # another base class may have added a state of this name
            for registry in (vars(self), self._defaults, self._reductions, self._persistent):
                registry.pop(name, None)
        self._register_managed_states()

    def _register_managed_states(self) -> None:
        """Register the managed states as `add_state` does, but without its slow deep copies."""
        for name in (FINGERPRINT_KEY, ORIGINS_KEY):
            self._defaults[name], self._reductions[name] = vars(self)[name].clone(), None
        attributes: dict[str, Any] = self._get_state_attributes()
        attributes |= {BUFFER_ATTRIBUTE: [], _SHARD_LOG_KEY: []}
        for name, value in attributes.items():
            is_list = isinstance(value, list)
            self._defaults[name] = [] if is_list else value.clone()
            self._reductions[name] = dim_zero_cat if is_list else dim_zero_sum
        self._persistent.update(dict.fromkeys(self._managed_states, False))

    def _restrict_compute_group(self, identity: str) -> None:
        """Share a compute group only with metrics of the same `identity`, which is never saved."""
        key = _GROUP_IDENTITY_KEY
        self.add_state(key, encode_text(compute_fingerprint(self.accumulator) + identity))
        self._managed_states.add(key)
        # Move it to the front, because torchmetrics 1.4 compares only the first state.
        self._defaults = {key: self._defaults[key]} | self._defaults

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _UNCHECKED_ATTRIBUTES:
            vars(self)[name] = value
            return
        if self._is_counter(name):
            self._read_counter(name)  # flushes, so that no buffered batch adds to the new value
            name = get_counter_attribute(name)
        super().__setattr__(name, value)

    def update(self, *inputs: Any, **keywords: Any) -> None:
        """Add a batch."""
        self._add_inputs(*inputs, **keywords)

    def set_loader(self, loader: Iterable[Any]) -> None:
        """Declare the data loader of all later updates, so that its padding is not counted.

        This is needed only in a loop of your own, if the calling code has several distributed
        loaders or none in its variables. Each pass must give the metric all samples, in order.
        """
        sharding = describe_sharding(loader)
        vars(self)["_declared_shardings"] = () if sharding is None else (sharding,)

    def _add_inputs(self, /, *inputs: Any, **keywords: Any) -> None:
        """Add a batch. In a distributed job, mask the samples that a sampler added as padding.

        `inputs` are in the order of the parameters of the public class's `update`.
        """
        if self.sync_on_compute and get_rank_and_world_size(self.process_group)[1] > 1:
            arguments = dict(zip(_list_argument_names(type(self)), inputs, strict=False)) | keywords
            log, valid = record_batch(self._shard_log.log, arguments, self._declared_shardings)
            vars(self)[_SHARD_LOG_KEY] = _ShardLogState(log)
            if valid is not arguments.get("valid"):
                arguments["valid"] = valid
                inputs = tuple(arguments.values())[: len(inputs)]
                keywords = {name: arguments[name] for name in keywords}
        super()._add_inputs(*inputs, **keywords)

    def compute(self) -> Any:
        """Compute the result for all batches, on the metric's device."""
        return map_leaves(Tensor.clone, self._compute_in_inference_mode())

    def _compute_in_inference_mode(self) -> Any:
        """Compute the result, as inference tensors.

        Callers must copy them, or a subclass could not modify the result in place.
        """
        state, like = self._collect_complete_state(), torch.empty(0, device=self.device)
        with torch.inference_mode():  # reduces the overhead of the many small operations
            result = compute_result(self.accumulator, state)
        return map_leaves(lambda value: to_same_device(value, like), result)

    @torch.jit.unused
    @_disable_compilation
    @run_atomically
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Add a batch, and return the result for that batch alone."""
        self._flush_buffer()
        masked_count = self._shard_log.log.masked_count
        vars(self)["_log_before_forward"] = self._shard_log.log
        try:
            result = super().forward(*args, **kwargs)
            if self._shard_log.log.masked_count > masked_count and not self.dist_sync_on_step:
                # The batch's own result includes the padding, without which it could be NaN.
                roll_back, self.sync_on_compute = self._make_rollback(), False
                result = super().forward(*args, **kwargs)
                roll_back()
                self._forward_cache = result
        finally:
            vars(self)["_log_before_forward"] = None
        return result

    @run_atomically
    def reset(self) -> None:
        """Discard all batches."""
        self._call_on_subclass_states(super().reset)
        self._initialize_state(self.accumulator, self._like)
        vars(self)[ORIGINS_KEY] = NO_ORIGINS
        # `forward` resets the metric too, but the position in the data loader stays.
        vars(self)[_SHARD_LOG_KEY] = _ShardLogState(self._log_before_forward)

    def merge_state(self, incoming_state: dict[str, Any] | torchmetrics.Metric) -> None:
        """Add the batches of a metric with the same settings, or of its `state_dict`.

        As in torchmetrics, they are ordered before this metric's batches.
        """
        if isinstance(incoming_state, torchmetrics.Metric):
            incoming_state = incoming_state.metric_state
        if not isinstance(incoming_state, dict):
            raise ValueError(
                "Expected `incoming_state` to be a Metric or a dict of states, "
                f"got {type(incoming_state)}."
            )
        self._prepend_state_dict(incoming_state)

    @run_atomically
    def _prepend_state_dict(self, incoming: dict[str, Any]) -> None:
        """Insert the batches of `incoming` before this metric's batches."""
        states = [parse_state_dict(self.accumulator, incoming, self._like), self._collect_state()]
        local_origins = [origin._replace(is_prefix=False) for origin in self._list_origins()]
        self._replace_state(states, decode_origins(incoming.get(ORIGINS_KEY)) + local_origins)
        self._call_on_subclass_states(super()._reduce_states, incoming)
        self._update_count += 1

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot one result or a list of results, by default the current one. Requires matplotlib."""
        if val is None:
            # Prefer the cached result, so that one rank can plot after all have called `compute`.
            val = self.compute() if self._computed is None else self._computed
        scalars = list(map(_select_scalars, val)) if isinstance(val, list) else _select_scalars(val)
        return self._plot(scalars, ax)

    @property
    @run_atomically
    def metric_state(self) -> dict[str, Any]:
        """The states by name, including the batches that were buffered."""
        self._flush_buffer()
        counter_names = {get_counter_attribute(name): name for name in self._layout.counters}
        return {
            counter_names.get(key, key): state
            for key, state in super().metric_state.items()
            if key not in (BUFFER_ATTRIBUTE, _SHARD_LOG_KEY)
        }

    @run_atomically
    def sync(self, *args: Any, **kwargs: Any) -> None:
        """Replace the state by that of all ranks together, until `unsync`."""
        # In a manually specified compute group, the state may be that of a different metric.
        state_fingerprint = vars(self)[FINGERPRINT_KEY]
        if not torch.equal(state_fingerprint, self._encoded_fingerprint):
            check_fingerprint(decode_text(state_fingerprint), self.accumulator)
        self._flush_buffer()
        super().sync(*args, **kwargs)

    unsync = run_atomically(torchmetrics.Metric.unsync)

    @contextlib.contextmanager
    def sync_context(self, *args: Any, **kwargs: Any) -> Iterator[None]:
        """Synchronize as torchmetrics does, but also restore the local state after an exception."""
        with super().sync_context(*args, **kwargs):
            try:
                yield
            except BaseException:
                self.unsync(should_unsync=self._is_synced)
                raise

    @run_atomically
    def state_dict(  # type: ignore[override]
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Return this rank's state as tensors. It is empty until `persistent(True)` is called."""
        output = self._call_on_subclass_states(super().state_dict, destination, prefix, keep_vars)
        if self._persistent[FINGERPRINT_KEY]:
            state = self._collect_state()
            origins = [*self._list_origins(), Origin.from_state(state, *self._identify_shard())]
            tensors = build_state_dict(state, vars(self)[FINGERPRINT_KEY])
            tensors[ORIGINS_KEY] = encode_origins(origins)
            output.update({prefix + name: tensor for name, tensor in tensors.items()})
        return output

    @run_atomically
    def __getstate__(self) -> dict[str, Any]:
        self._flush_buffer()
        return super().__getstate__()

    @run_atomically
    def _gather_global_state(self) -> State:
        """Return the state of all ranks together. As with `compute`, every rank must call this."""
        should_sync = self._to_sync and not self._is_synced
        with self.sync_context(self.dist_sync_fn, None, should_sync, should_unsync=should_sync):
            return self._collect_complete_state()

    def _list_origins(self) -> list[Origin]:
        """Return the checkpoints that the state was resumed from, oldest first."""
        return decode_origins(vars(self)[ORIGINS_KEY])

    def _identify_shard(self) -> tuple[int, int]:
        """Return the rank whose batches the state holds, and the world size."""
        if self._is_synced or not self.distributed_available_fn():
            return FULL_SHARD
        return get_rank_and_world_size(self.process_group) if is_distributed() else UNKNOWN_SHARD

    def _collect_complete_state(self) -> State:
        """Return the state, raising if it was resumed without the checkpoint of some rank."""
        origins = self._list_origins()
        if origins and not self.sync_on_compute:
            # The user asked for the result of one rank, so its checkpoints need no others. A single
            # process may load the checkpoint of any rank for this purpose.
            rank, world_size = self._identify_shard()
            origins = [
                origin
                for origin in origins
                if world_size > 1 and origin.shard != (rank, world_size)
            ]
        check_all_ranks_loaded(origins)
        return self._collect_state()

    def _combine_ranks(self, gathered: list[dict[str, Tensor]]) -> list[State]:
        """Convert the tensors of all ranks to states that together have each sample once."""
        origins = [decode_origins(tensors[ORIGINS_KEY]) for tensors in gathered]
        summaries = [decode_summary(tensors[_SHARD_LOG_KEY]) for tensors in gathered]
        states = [parse_state_dict(self.accumulator, tensors, self._like) for tensors in gathered]
        ranks = select_ranks(summaries, states)
        states = deduplicate_checkpoints(states, origins)
        states = [states[rank] for rank in ranks]
        run_length = find_run_length([summaries[rank] for rank in ranks])
        if run_length is None or any(origins):
            return self.accumulator.deduplicate_ranks(states)
        return self.accumulator.interleave_ranks(states, run_length)

    def _make_state_like(self) -> Tensor:
        """Return an empty tensor on the device on which the managed states belong."""
        return torch.empty(0, device="cpu" if self._keeps_state_on_cpu else self.device)

    def _adopt_input_device(self, like: Array) -> None:
        """Move to the accelerator of `like`, unless the metric is already on an accelerator."""
        if isinstance(like, Tensor) and not like.is_cpu and self.device.type == "cpu":
            with torch.inference_mode(False):
                self.to(like.device)

    def _replace_state(self, states: Sequence[State], origins: Sequence[Origin]) -> None:
        """Replace the managed states by the concatenation of `states`."""
        self._initialize_state(self.accumulator, self._like)
        for state in states:
            self._append_state(state)
        vars(self)[ORIGINS_KEY] = encode_origins(origins)
        self._computed = None

    def _make_rollback(self) -> Callable[[], None]:
        """Return a function that restores the attributes and the gradient mode."""
        snapshot, was_grad_enabled = vars(self).copy(), torch.is_grad_enabled()
        if len(self._defaults) > len(self._managed_states):
            # Subclass states need copies, because subclasses may modify them in place.
            for name in self._defaults.keys() - self._managed_states:
                state = snapshot[name]
                snapshot[name] = state.clone() if isinstance(state, Tensor) else [*state]

        def restore_snapshot() -> None:
            vars(self).update(snapshot)
            torch.set_grad_enabled(was_grad_enabled)

        return restore_snapshot

    def _call_on_subclass_states(self, method: Callable[..., Any], *args: Any) -> Any:
        """Call a `method` of torchmetrics with the managed states temporarily unregistered."""
        defaults, reductions, managed = self._defaults, self._reductions, self._managed_states
        vars(self).update(
            _defaults={name: value for name, value in defaults.items() if name not in managed},
            _reductions={name: value for name, value in reductions.items() if name not in managed},
        )
        try:
            return method(*args)
        finally:
            # `method` may have replaced the defaults of the subclass states.
            vars(self).update(_defaults=defaults | self._defaults, _reductions=reductions)

    def _bind_atomically(self, original: Callable[..., Any], method: Callable[..., Any]) -> Any:
        """Bind `method` to this metric as an atomic, uncompiled call that looks like `original`."""
        atomic_method = run_atomically(method)

        def call_method(*args: Any, **kwargs: Any) -> Any:
            return atomic_method(self, *args, **kwargs)

        return functools.wraps(original)(_disable_compilation(call_method))

    # The remaining methods override private methods of torchmetrics.

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        """Make `update` atomic, including a subclass's code and torchmetrics' update count."""
        base_update = super()._wrap_update(update)
        return self._bind_atomically(
            update, lambda _, *args, **kwargs: base_update(*args, **kwargs)
        )

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        """Make `compute` atomic, and bypass its cache in a distributed job."""
        cached_compute = super()._wrap_compute(compute)

        def compute_on_all_ranks(_: "Metric", *args: Any, **kwargs: Any) -> Any:
            # A rank that returned its cached result would skip the gather, and so block the ranks
            # that have had a batch since.
            if self._to_sync and self.distributed_available_fn():
                self._computed = None
            return cached_compute(*args, **kwargs)

        return self._bind_atomically(compute, compute_on_all_ranks)

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """Select this metric's keywords from a `MetricCollection`'s, under either `preds` alias."""
        parameters = self._update_signature.parameters
        return super()._filter_kwargs(**resolve_preds_alias(kwargs, parameters))

    def _copy_state_dict(self) -> dict[str, Any]:
        """Snapshot all states. Managed states are never mutated, so they need no copy."""
        managed = {name: vars(self)[name] for name in self._managed_states}
        return self._call_on_subclass_states(super()._copy_state_dict) | managed

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        """Insert the snapshot `incoming_state` before the current batches, as `forward` needs."""
        self._call_on_subclass_states(super()._reduce_states, incoming_state)
        self._flush_buffer()
        current = self._get_state_attributes()
        # The batch may have moved the metric to its device since the snapshot.
        move_array = functools.partial(to_same_device, like=self._like)
        vars(self).update(map_leaves(move_array, {key: incoming_state[key] for key in current}))
        # torchmetrics' `Running` passes snapshots whose batch may still be in the buffer.
        if incoming_state[BUFFER_ATTRIBUTE]:
            vars(self)[BUFFER_ATTRIBUTE] = incoming_state[BUFFER_ATTRIBUTE]
            self._flush_buffer()
        self._accumulate_attributes(current)
        vars(self)[ORIGINS_KEY] = incoming_state[ORIGINS_KEY]

    def _move_list_states_to_cpu(self) -> None:
        """Apply `compute_on_cpu` to the subclass states. The managed states are already there."""
        self._call_on_subclass_states(super()._move_list_states_to_cpu)

    def _sync_dist(self, dist_sync_fn: Any = gather_all_tensors, process_group: Any = None) -> None:
        """Gather the managed states of all ranks in one call, and then the subclass states."""
        group = process_group or self.process_group
        local_tensors = build_state_dict(self._collect_state(), self._encoded_fingerprint)
        local_tensors[ORIGINS_KEY] = vars(self)[ORIGINS_KEY]
        local_tensors[_SHARD_LOG_KEY] = encode_summary(self._shard_log.log, self.accumulator)
        local_bytes = pack_tensors(local_tensors, select_gather_device(self.device, group))
        gathered = [unpack_tensors(data) for data in dist_sync_fn(local_bytes, group=group)]
        self._replace_state(self._combine_ranks(gathered), [])
        self._call_on_subclass_states(super()._sync_dist, dist_sync_fn, process_group)

    @run_atomically
    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> Any:
        """Apply a change of device, but ignore a change of dtype, which would alter the result."""
        self._flush_queue()
        cached_results = {"_computed": self._computed, "_forward_cache": self._forward_cache}
        self._call_on_subclass_states(super()._apply, fn, exclude_state)
        self._move_state(self._make_state_like())
        like = torch.empty(0, device=self.device)

        def move_leaf(leaf: Any) -> Any:
            return to_same_device(leaf, like) if isinstance(leaf, Tensor) else leaf

        vars(self).update(map_leaves(move_leaf, cached_results))
        return self

    @run_atomically
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Pop the managed states from `state_dict` and load them, then let torch load the rest."""
        names = [key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)]
        known = {*self._managed_states, *self._layout.counters}
        saved = {
            name: state_dict.pop(prefix + name).clone()
            for name in names
            if name in known or name.startswith(FORMAT_1_COUNTER_PREFIX)
        }
        if saved:
            state = parse_state_dict(self.accumulator, saved, self._like)
            origins = decode_origins(saved.get(ORIGINS_KEY))
            self._replace_state([state], origins or [Origin.from_state(state, *UNKNOWN_SHARD)])
            vars(self)[_SHARD_LOG_KEY] = _ShardLogState()
            self._update_count = max(self._update_count, 1)  # or `compute` would warn
        super()._load_from_state_dict(state_dict, prefix, *args)


@functools.cache
def _list_argument_names(metric_class: type) -> tuple[str, ...]:
    """Return the parameter names of the `update` that `metric_class` has from this package."""
    update = next(
        vars(base)["update"]
        for base in metric_class.__mro__
        if "update" in vars(base) and base.__module__.startswith(f"{__package__}.")
    )
    return tuple(inspect.signature(update).parameters)[1:]


def _select_scalars(result: Any) -> Any:
    """Return the float scalars of a `result`, which are the values that torchmetrics can plot."""
    result = result[-1] if isinstance(result, tuple) else result
    if not isinstance(result, dict):
        return result
    return {
        key: value
        for key, value in result.items()
        if isinstance(value, Tensor) and value.is_floating_point() and value.numel() == 1
        if not key.endswith("per_class")
    }
