"""Move pytrees (nested dicts, lists and tuples) of arrays between NumPy and other libraries."""

from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np


def map_arrays(function: Callable, tree: Any) -> Any:
    """Apply `function` to each array in `tree`, and keep the other leaves."""
    if isinstance(tree, dict):
        return {key: map_arrays(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        children = [map_arrays(function, child) for child in tree]
        return children if isinstance(tree, list) else tuple(children)
    return function(tree) if array_api_compat.is_array_api_obj(tree) else tree


def list_arrays(tree: Any) -> list:
    arrays = []
    map_arrays(arrays.append, tree)
    return arrays


def to_library(tree: Any, library: str, device: str = "cpu") -> Any:
    """Copy the NumPy arrays in `tree` to `library`: "numpy" (no copy), "torch" or "jax".

    JAX ignores `device` and uses its default device.
    """
    if library == "torch":
        import torch

        return map_arrays(lambda array: torch.from_numpy(np.array(array)).to(device), tree)
    if library == "jax":
        import jax

        return map_arrays(jax.numpy.asarray, tree)
    return tree


def to_numpy(tree: Any) -> Any:
    """Convert the torch, JAX and CuPy arrays in `tree` to NumPy."""

    def convert_array(array: Any) -> np.ndarray:
        if array_api_compat.is_torch_array(array):
            return array.cpu().numpy()
        return array.get() if array_api_compat.is_cupy_array(array) else np.asarray(array)

    return map_arrays(convert_array, tree)


def compile_if_jax(function: Callable, library: str) -> Callable:
    if library != "jax":
        return function
    import jax

    return jax.jit(function)
