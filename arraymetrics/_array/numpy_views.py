"""Process torch's CPU tensors as zero-copy NumPy views.

NumPy has less overhead per call than torch, and sorts faster.
"""

import functools
import sys
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraymetrics._array.argmax import is_reduced_faster_by_torch
from arraymetrics._array.backend import get_library, get_namespace, is_array
from arraymetrics._array.pytree import get_first_leaf, map_leaves
from arraymetrics._array.typing import Array, FunctionT, InputArray, as_native

# torch copies a tensor of at least this many elements with its thread pool.
TORCH_PARALLEL_COPY_MIN_SIZE = 2**15

_NUMPY_TYPES = (np.ndarray, np.generic)
# What torch and NumPy raise for a tensor that has no view, such as bfloat16 or one with a gradient.
_CONVERSION_ERRORS = (BufferError, RuntimeError, TypeError)


def is_cpu_tensor(array: InputArray) -> bool:
    """Return whether `array` is a torch tensor on the CPU."""
    return get_library(array) == "torch" and as_native(array).is_cpu


def use_numpy_views(function: FunctionT) -> FunctionT:
    """Pass CPU tensors to `function(settings, *arrays)` as NumPy views, and return tensors.

    A call never mixes the libraries: if one tensor cannot be viewed or is processed faster by
    torch, `function` receives all tensors unchanged.
    """

    @functools.wraps(function)
    def call_with_views(settings: Any, *arrays: Any) -> Any:
        like = get_first_leaf(arrays)
        if is_array(like) and is_cpu_tensor(like) and (views := _try_view_tree(arrays)) is not None:
            return map_leaves(as_tensor, function(settings, *views))
        return function(settings, *arrays)

    return typing.cast(FunctionT, call_with_views)


def concat(arrays: Sequence[Array]) -> Array:
    """Concatenate `arrays` of one dtype along axis 0, into a new array.

    Large CPU tensors are concatenated by NumPy. torch would start its thread pool, whose threads
    then busy-wait and compete with the threads that run NumPy.
    """
    like = arrays[0]
    if is_cpu_tensor(like):
        max_size = max(as_native(tensor).numel() for tensor in arrays)
        if (
            max_size >= TORCH_PARALLEL_COPY_MIN_SIZE
            and (views := _try_view_tree(arrays)) is not None
        ):
            return as_tensor(np.concat(views))
        torch = sys.modules["torch"]
        if like.dtype in (torch.float16, torch.bfloat16):
            # A CPU's autocast rejects the half type that it does not use, unless `out` is given.
            return torch.cat(arrays, out=as_native(like).new_empty(0))
    return get_namespace(like).concat(arrays)


def _try_view_tree(tree: Any) -> Any:
    """Replace each tensor in `tree` with a NumPy view. Return None if any must stay a tensor."""
    torch = sys.modules["torch"]
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # tracers record only torch calls
        return None
    is_complete = True

    def view_leaf(leaf: Any) -> Any:
        nonlocal is_complete
        if not (is_complete and isinstance(leaf, torch.Tensor)):
            return leaf
        view = None if is_reduced_faster_by_torch(leaf) else _try_view_tensor(leaf)
        is_complete = view is not None
        return view

    views = map_leaves(view_leaf, tree)
    return views if is_complete else None


def as_numpy(tensor: InputArray) -> np.ndarray:
    """Convert a CPU tensor whose dtype NumPy supports, without a copy if possible.

    A tensor subclass that only wraps another tensor has no storage to view, and is copied.
    """
    view = _try_view_tensor(tensor)
    if view is not None:
        return view
    copy = sys.modules["torch"].empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    copy.copy_(tensor)
    view = _try_view_tensor(copy)
    if view is None:
        raise TypeError(
            f"A tensor of dtype {tensor.dtype} cannot be converted to NumPy. It must have a dtype "
            "that NumPy supports, no gradient, and storage, which is missing inside `torch.func`."
        )
    return view


def _try_view_tensor(tensor: Any) -> np.ndarray | None:
    """Return a NumPy array that shares the memory of `tensor`, or None if there can be none."""
    try:
        if not tensor.data_ptr() and tensor.numel():  # no storage, as under `torch.func`
            return None
        is_base_class = type(tensor) is sys.modules["torch"].Tensor
        if is_base_class and tensor.is_cpu and not tensor.is_neg() and tensor.ndim:
            # `tensor.numpy()` is faster, but makes the user's tensor permanently non-resizable.
            # It serves only the rare cases: subclasses, lazily negated tensors and scalars.
            return np.from_dlpack(tensor)
        return tensor.numpy()
    except _CONVERSION_ERRORS:
        return None


def as_tensor(leaf: Any) -> Any:
    """Convert a NumPy array or scalar to a CPU tensor. Return any other value unchanged.

    The tensor shares the memory of an array that is writeable and contiguous.
    """
    if not isinstance(leaf, _NUMPY_TYPES):
        return leaf
    array = np.asarray(leaf)
    is_shareable = array.flags.writeable and array.flags.c_contiguous
    return sys.modules["torch"].from_numpy(array if is_shareable else array.copy())
