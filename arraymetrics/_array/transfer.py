"""Move arrays between libraries and devices."""

from collections.abc import Mapping
from typing import Any

import array_api_compat as compat
import numpy as np

from arraymetrics._array.backend import (
    asarray_like,
    copy_tensor_to_device,
    get_dtype_kind,
    get_index_dtype,
    get_library,
    get_namespace,
    has_float64,
    is_array,
)
from arraymetrics._array.typing import Array, InputArray, as_native

# Every library supports these on every device.
_UNIVERSAL_DTYPES = set(map(np.dtype, ("uint8", "int8", "int16", "int32", "float32")))


def is_on_same_device(array: InputArray, like: InputArray) -> bool:
    """Return whether `array` has the library and device of `like`. JAX's devices are ignored."""
    if type(array) is not type(like) and get_namespace(array) is not get_namespace(like):
        return False
    if get_library(like) in ("numpy", "jax"):
        return True
    return as_native(array).device == as_native(like).device


def to_same_device(array: InputArray, like: InputArray, name: str = "The input") -> Array:
    """Convert `array` to the library and device of `like`, keeping its dtype if that is supported.

    Args:
        array: The array to convert. It is returned unchanged if no conversion is needed.
        like: The reference array.
        name: The name of `array` in an error message.
    """
    source, destination = as_native(array), as_native(like)
    if is_on_same_device(array, like):
        return source
    xp, is_torch = get_namespace(like), get_library(like) == "torch"
    if get_namespace(array) is not xp:
        host_array = cast_for_device(to_host(array), like, name)
        if not is_torch:
            return asarray_like(host_array, like, getattr(xp, host_array.dtype.name))
        tensor = xp.from_numpy(host_array.copy())
        return tensor if destination.is_cpu else copy_tensor_to_device(tensor, like)
    if not is_torch:
        return compat.to_device(source, destination.device)
    if source.is_meta:  # `Module.to_empty` is allocating a tensor that has no values to copy
        return xp.zeros_like(source, device=destination.device)
    if destination.is_mps and source.dtype == xp.float64:
        source = source.float()
    return copy_tensor_to_device(source, like)


def cast_for_device(values: np.ndarray, like: InputArray, name: str) -> np.ndarray:
    """Cast host `values` to a dtype that the device of `like` supports.

    Raises:
        ValueError: If an integer does not fit. The message refers to `values` as `name`.
    """
    dtype_kind = get_dtype_kind(values)
    if dtype_kind not in ("integral", "real floating") or values.dtype in _UNIVERSAL_DTYPES:
        return values
    if dtype_kind == "real floating":
        use_float64 = values.itemsize > 4 and has_float64(like)
        return values.astype(np.float64 if use_float64 else np.float32, copy=False)
    int_dtype = np.int32 if get_index_dtype(like) == get_namespace(like).int32 else np.int64
    if values.dtype != int_dtype and values.size and not np.can_cast(values.dtype, int_dtype):
        limits, min_value, max_value = np.iinfo(int_dtype), values.min(), values.max()
        if min_value < limits.min or max_value > limits.max:
            raise ValueError(
                f"{name} has values that need more than the {limits.bits}-bit integers of this "
                f"device: they range from {min_value} to {max_value}. Renumber them from 0, or in "
                "JAX enable x64."
            )
    return values.astype(int_dtype, copy=False)


def to_host(array: InputArray) -> np.ndarray:
    """Convert `array` to NumPy. On an accelerator this is a host synchronization."""
    native = as_native(array)
    match get_library(array):
        case "numpy" | "jax":
            return np.asarray(native)
        case "torch":
            return native.detach().cpu().numpy()
    if compat.is_cupy_array(native):  # its default device is a GPU
        return as_native(array).get()
    default_device = get_namespace(array).__array_namespace_info__().default_device()
    return np.from_dlpack(compat.to_device(native, default_device))


def as_host_array(value: Any) -> np.ndarray:
    """Convert an array of any library, a list or a number to NumPy."""
    return to_host(value) if is_array(value) else np.asarray(value)


def read_scalars(scalars: Mapping[str, Array]) -> dict[str, float]:
    """Convert 0-d arrays of one library to floats, with a single host synchronization."""
    values = list(scalars.values())
    if values and get_library(values[0]) == "torch":
        values = get_namespace(values[0]).stack(values).tolist()
    elif values and get_library(values[0]) == "jax":
        import jax

        values = jax.device_get(values)
    return dict(zip(scalars, map(float, values), strict=True))
