"""Process JAX's CPU arrays as zero-copy NumPy views, as `numpy_views` does for torch. JAX only.

NumPy needs no compiling, and no padding rows.
"""

import functools
from typing import Any

import jax
import numpy as np

from arraymetrics._array.backend import is_host, is_on_accelerator, is_traced
from arraymetrics._array.pytree import list_leaves, map_leaves, replace_leaves


def try_view_tree(tree: Any, like: jax.Array) -> Any:
    """Replace each array in `tree` with a read-only NumPy view, which must not be kept.

    Returns:
        None inside a trace, on a mesh, or unless all arrays are on the CPU device of `like`.
    """
    arrays = [like, *(leaf for leaf in list_leaves(tree) if not is_host(leaf))]
    if is_on_accelerator(like) or any(map(is_traced, arrays)):
        return None
    # Inside a trace, an operation gives a tracer even if its operand is a constant.
    if isinstance(like.sharding, jax.NamedSharding) or is_traced(jax.device_put(like)):
        return None
    device, *other_devices = set().union(*(array.devices() for array in arrays))
    return None if other_devices or device.platform != "cpu" else map_leaves(np.asarray, tree)


def as_jax_tree(tree: Any, like: jax.Array) -> Any:
    """Convert the NumPy arrays in `tree` to JAX's dtypes, placed as a result of `like` would be."""
    with jax.transfer_guard_host_to_device("allow"):  # the device is the host
        arrays = _put_arrays(like, list_leaves(tree))
    return replace_leaves(tree, arrays)  # unlike JAX, this keeps the order of keys


@functools.partial(jax.jit, keep_unused=True)
def _put_arrays(like: jax.Array, arrays: list[Any]) -> list[Any]:
    """Put `arrays` on the device of `like`, several times as fast as `jax.device_put` does."""
    return arrays
