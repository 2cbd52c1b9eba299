"""Decorators that compile a function of arrays with JAX.

A decorated function has the signature `function(settings, *arrays)`. `settings` is hashable and is
a static argument. Each of `arrays` is a pytree, and the first leaf determines the library.
"""

import contextlib
import functools
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from arraymetrics._array.backend import (
    get_library,
    get_tuning,
    has_fixed_shapes,
    is_on_accelerator,
    is_traced,
)
from arraymetrics._array.numpy_views import use_numpy_views
from arraymetrics._array.pytree import get_first_leaf, list_leaves
from arraymetrics._array.tuning import Tuning
from arraymetrics._array.typing import Array, FunctionT, InputArray


def jit_compile(function: FunctionT) -> FunctionT:
    """Apply `jax.jit` to `function(settings, *arrays)`. JAX is imported on the first call."""

    @functools.cache
    def build_jitted_function() -> Callable[..., Any]:
        import jax

        # `function` reads the tuning while it is traced, so the tuning is part of the cache key.
        def trace_function(tuning: Tuning, settings: Any, *arrays: Any) -> Any:
            # A stricter setting of the user is meant for the user's code.
            with jax.numpy_rank_promotion("allow"):
                return function(settings, *arrays)

        trace_function.__name__ = function.__name__  # shown in profiles
        return jax.jit(trace_function, static_argnums=(0, 1))

    @functools.wraps(function)
    def call_compiled(settings: Any, *arrays: Any) -> Any:
        return build_jitted_function()(get_tuning(get_first_leaf(arrays)), settings, *arrays)

    return typing.cast(FunctionT, call_compiled)


def jit_or_view_as_numpy(function: FunctionT) -> FunctionT:
    """Compile `function(settings, *arrays)` for JAX, and call it eagerly for other libraries.

    Without compilation as a unit, JAX would compile each operation separately for each shape.
    An eager call goes through `use_numpy_views` and `_suppress_float_warnings`.
    """
    compiled_function = jit_compile(function)
    eager_function = _suppress_float_warnings()(use_numpy_views(function))

    @functools.wraps(function)
    def dispatch_call(settings: Any, *arrays: Any) -> Any:
        if has_fixed_shapes(get_first_leaf(arrays)):
            return compiled_function(settings, *arrays)
        return eager_function(settings, *arrays)

    return typing.cast(FunctionT, dispatch_call)


def jit_sharded_or_view_as_numpy(function: FunctionT) -> FunctionT:
    """Apply `jit_or_view_as_numpy`, and let the compiler shard the work and replicate the result.

    On a mesh with explicit axes, JAX would otherwise reject every gather and scatter along a
    sharded axis.
    """

    @functools.wraps(function)
    def call_with_auto_axes(settings: Any, *arrays: Any) -> Any:
        """Call `function` with the explicit axes of the first mesh that has any made automatic."""
        for array in filter(is_traced, list_leaves(arrays)):
            import jax  # inside the loop, so that other libraries never import it

            mesh = jax.typeof(array).sharding.mesh
            if mesh.explicit_axes:
                auto_sharded_function = jax.sharding.auto_axes(
                    functools.partial(function, settings),
                    axes=mesh.explicit_axes,
                    out_sharding=jax.NamedSharding(mesh, jax.P()),
                )
                return auto_sharded_function(*arrays)
        return function(settings, *arrays)

    return jit_or_view_as_numpy(typing.cast(FunctionT, call_with_auto_axes))


def prevent_fusion(array: Array) -> Array:
    """Return `array`, and make XLA store it instead of recomputing it for each of its uses."""
    if not is_traced(array):
        return array
    import jax

    return jax.lax.optimization_barrier(array)


def prevent_cpu_fusion(array: Array) -> Array:
    """Apply `prevent_fusion` only on a CPU, where one more kernel costs no launch."""
    return array if is_on_accelerator(array) else prevent_fusion(array)


def _suppress_float_warnings() -> np.errstate:
    """Return a context manager, also usable as a decorator, that silences NumPy's float warnings.

    Padding rows may hold any value, so arithmetic on them may overflow or divide by zero.
    """
    return np.errstate(all="ignore")


def use_eager_mode(like: InputArray) -> contextlib.AbstractContextManager[Any]:
    """Return the context manager for many small eager operations in the library of `like`.

    It disables autograd bookkeeping for torch, and NumPy's float warnings for other libraries.
    """
    if get_library(like) != "torch":
        return _suppress_float_warnings()
    import torch

    return torch.inference_mode()


def replicate_tree(tree: Any) -> Any:
    """Replicate each JAX array of a pytree on all devices of its mesh, if it has a mesh."""
    import jax

    def replicate_array(array: jax.Array) -> jax.Array:
        mesh = jax.typeof(array).sharding.mesh
        replicated = jax.NamedSharding(mesh, jax.P())
        if mesh.explicit_axes:
            return jax.reshard(array, replicated)
        if mesh.are_all_axes_auto and not mesh.empty:
            return jax.lax.with_sharding_constraint(array, replicated)
        return array  # there is no mesh, or `shard_map` has made its axes manual

    return jax.tree.map(replicate_array, tree)
