"""Support for `jax.export` with a symbolic batch size.

The kernels need static shapes, so a symbolic batch is processed in a loop over fixed-size chunks.
"""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from arraymetrics._array.typing import FunctionT
from arraymetrics.jax._state import JaxState

# The number of samples in each chunk: a typical batch size, since the last chunk is padded to it.
CHUNK_SIZE = 32


def allow_symbolic_batch_size(update: FunctionT) -> FunctionT:
    """Decorate an `update` method so that it accepts inputs with a symbolic batch size.

    The method must have the parameters `state`, `target` and `valid`.
    """

    @functools.wraps(update)
    def dispatch_update(self: object, *args: Any, **keywords: Any) -> Any:
        leaves = jax.tree.leaves((args[1:], keywords))  # without the state, if it is positional
        # A batch of strings has thousands of leaves, so they are skipped without a call.
        if not any(_list_symbolic_sizes(leaf) for leaf in leaves if type(leaf) is not str):
            return update(self, *args, **keywords)
        arguments = inspect.signature(update).bind(self, *args, **keywords).arguments
        bound_update = functools.partial(update, arguments.pop("self"))
        state = arguments.pop("state")
        return _update_in_chunks(bound_update, state, arguments)

    return typing.cast(FunctionT, dispatch_update)


def _list_symbolic_sizes(leaf: object) -> list[Any]:
    """Return the symbolic dimensions in the shape of `leaf`. Only a tracer can have any."""
    shape = leaf.shape if isinstance(leaf, jax.core.Tracer) else ()
    return [size for size in shape if jax.export.is_symbolic_dim(size)]


def _update_in_chunks(
    update: Callable[..., JaxState], state: JaxState, inputs: dict[str, Any]
) -> JaxState:
    """Call `update(state, **chunk)` for each chunk of `CHUNK_SIZE` samples of `inputs`."""
    batch_size = jnp.shape(jax.tree.leaves(inputs["target"])[0])[0]
    for array in jax.tree.leaves(inputs):
        if _list_symbolic_sizes(array) != [batch_size]:
            raise ValueError(
                "Only the batch size may be symbolic, and it must be symbolic in every input. "
                f"Got the shape {getattr(array, 'shape', ())} for the batch size {batch_size}."
            )

    def add_chunk(chunk_index: jax.Array, state: JaxState) -> JaxState:
        sample_indices = chunk_index * CHUNK_SIZE + jnp.arange(CHUNK_SIZE)

        def take_samples(array: jax.Array) -> jax.Array:
            batch_axis = array.shape.index(batch_size)  # 1 for time-major logits
            return jnp.take(array, sample_indices, batch_axis, mode="clip")

        chunk = jax.tree.map(take_samples, inputs)
        # The last chunk is padded with copies of the last sample, which must not count.
        is_valid = sample_indices < batch_size
        if chunk.get("valid") is not None:
            is_valid = is_valid & chunk["valid"].reshape(CHUNK_SIZE).astype(bool)
        return update(state, **chunk | {"valid": is_valid})

    chunk_count = (jnp.asarray(batch_size) + CHUNK_SIZE - 1) // CHUNK_SIZE
    final_state: JaxState = jax.lax.fori_loop(0, chunk_count, add_chunk, state)
    return final_state
