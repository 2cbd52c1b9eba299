"""Identify the library, device and dtypes of an array, and create arrays on the same device."""

import sys
from typing import Any, Literal, TypeAlias

import array_api_compat as compat
import numpy as np

from arraymetrics._array.tuning import TUNINGS, Tuning
from arraymetrics._array.typing import Array, DType, InputArray, Namespace, as_native

# "portable" is any other library that implements the standard, such as CuPy.
Library: TypeAlias = Literal["numpy", "torch", "jax", "portable"]

HOST: np.ndarray = np.empty(0)  # pass it as `like` to work with NumPy on the host

# On smaller arrays, `np.clip` is slower than `np.maximum` followed by `np.minimum`.
NUMPY_CLIP_MIN_SIZE = 2**10

# Caches by array type: a query to array-api-compat takes longer than a small array operation.
_library_cache: dict[type, Library] = {}
_namespace_cache: dict[type, Namespace] = {}
_dtype_kind_cache: dict[tuple[type, DType], str] = {}


def is_array(value: object) -> bool:
    """Return whether `value` is an array of a supported library."""
    return type(value) in _library_cache or compat.is_array_api_obj(value)


def get_library(array: InputArray) -> Library:
    """Return the name of the library of `array`, by which operations choose an implementation."""
    try:
        return _library_cache[type(array)]
    except KeyError:
        _cache_array_type(array)
        return _library_cache[type(array)]


def get_namespace(array: InputArray) -> Namespace:
    """Return the array API namespace of the library of `array`."""
    try:
        return _namespace_cache[type(array)]
    except KeyError:
        _cache_array_type(array)
        return _namespace_cache[type(array)]


def _cache_array_type(array: Any) -> None:
    """Record the namespace and the library of `type(array)`."""
    array_type = type(array)
    if compat.is_numpy_array(array):
        # NumPy 2 implements the standard itself, without the overhead of wrappers.
        _namespace_cache[array_type], _library_cache[array_type] = np, "numpy"
        return
    if isinstance(array, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())):
        raise TypeError(
            "A DTensor cannot be evaluated, because it does not show which samples belong to this "
            "process. If it is sharded along the batch axis, pass `tensor.to_local()` to a class "
            "of arraymetrics.torch. Otherwise pass `tensor.full_tensor()` to a function, or to a "
            "class with sync_on_compute=False."
        )
    _namespace_cache[array_type] = compat.array_namespace(array)
    if compat.is_torch_array(array):
        _library_cache[array_type] = "torch"
    elif compat.is_jax_array(array):
        _library_cache[array_type] = "jax"
    else:
        _library_cache[array_type] = "portable"


def get_device(array: InputArray) -> Any:
    """Return the device of `array`, or None for JAX, whose compiler assigns devices."""
    return None if get_library(array) == "jax" else as_native(array).device


def is_host(array: InputArray) -> bool:
    """Return whether `array` is a NumPy array, which may accompany arrays of any library."""
    return get_library(array) == "numpy"


def is_on_accelerator(array: InputArray) -> bool:
    """Return whether operations on `array` run asynchronously on a device such as a GPU.

    For JAX the answer is inferred from the default backend, so it may only affect speed.
    """
    match get_library(array):
        case "numpy":
            return False
        case "torch":
            return not as_native(array).is_cpu
        case "jax":
            import jax

            return jax.default_backend() != "cpu"
    return compat.is_cupy_array(array)


def get_tuning(like: InputArray) -> Tuning:
    """Return the tuning parameters for the library and platform of `like`."""
    library = get_library(like)
    is_accelerated = library != "numpy" and is_on_accelerator(like)
    return TUNINGS[f"{library} on an accelerator" if is_accelerated else library]


def has_fixed_shapes(array: InputArray) -> bool:
    """Return whether operations on `array` are compiled, so that no shape may depend on values."""
    return get_library(array) == "jax"


def is_traced(array: InputArray) -> bool:
    """Return whether `array` is a JAX tracer, whose values cannot be read or validated."""
    if get_library(array) != "jax":
        return False
    import jax

    return isinstance(array, jax.core.Tracer)


def get_max_float_dtype(like: InputArray) -> DType:
    """Return float64 if the device of `like` supports it, else float32."""
    return _get_max_dtype(like, "float")


def get_index_dtype(like: InputArray) -> DType:
    """Return the dtype of indices: int64 if the device of `like` supports it, else int32."""
    return _get_max_dtype(like, "int")


def resolve_dtype(name: str, like: InputArray) -> DType:
    """Return the dtype `name` of the library of `like`. "int" and "float" mean the largest."""
    if name in ("int", "float"):
        return _get_max_dtype(like, name)
    return getattr(get_namespace(like), name)


def find_min_int_dtype(max_value: int) -> str:
    """Return the name of the smallest signed integer dtype that holds `max_value` (< 2**31)."""
    return "int8" if max_value < 2**7 else "int16" if max_value < 2**15 else "int32"


def has_float64(like: InputArray) -> bool:
    """Return whether the device of `like` supports float64."""
    return bool(get_max_float_dtype(like) == get_namespace(like).float64)


def _get_max_dtype(like: InputArray, prefix: str) -> DType:
    """Return the largest "int" or "float" dtype that the device of `like` supports."""
    match get_library(like):
        case "numpy":
            return np.int64 if prefix == "int" else np.float64
        case "torch":
            has_64_bits = prefix == "int" or not as_native(like).is_mps
        case "jax":
            import jax

            return jax.dtypes.canonicalize_dtype(f"{prefix}64")
        case _:
            info = get_namespace(like).__array_namespace_info__()
            has_64_bits = f"{prefix}64" in info.dtypes(device=as_native(like).device)
    return getattr(get_namespace(like), prefix + ("64" if has_64_bits else "32"))


def get_dtype_kind(array: InputArray) -> str:
    """Return "bool", "integral", "real floating", "complex floating" or "other"."""
    key = type(array), array.dtype
    try:
        return _dtype_kind_cache[key]
    except KeyError:
        return _dtype_kind_cache.setdefault(key, _classify_dtype(get_namespace(array), array.dtype))


def _classify_dtype(xp: Namespace, dtype: DType) -> str:
    """Return the standard's name for the kind of `dtype`, or "other"."""
    if "float" in str(dtype):  # `np.isdtype` does not recognize the bfloat16 that JAX defines
        return "real floating"
    dtype_kinds = ("bool", "integral", "real floating", "complex floating")
    return next((name for name in dtype_kinds if xp.isdtype(dtype, name)), "other")


def is_integral(array: InputArray) -> bool:
    """Return whether `array` has a signed or unsigned integer dtype."""
    return get_dtype_kind(array) == "integral"


def cast(array: InputArray, dtype: DType) -> Array:
    """Convert `array` to `dtype`. Return the same object if it has that dtype already."""
    native: Any = array  # not `as_native`: no function is called more often than this one
    if native.dtype == dtype:
        return native
    match get_library(array):
        case "numpy":
            return native.astype(dtype)
        case "torch":
            return native.to(dtype=dtype)  # torch parses a keyword argument faster
    return get_namespace(array).astype(array, dtype)


def copy_array(array: InputArray) -> Array:
    """Return a copy that shares no memory with `array`."""
    if get_library(array) == "torch":
        return as_native(array).clone()
    return get_namespace(array).concat([array])


def detach_array(array: InputArray) -> Array:
    """Return `array` detached from any autograd graph. The memory is still shared."""
    library, native = get_library(array), as_native(array)
    if library == "torch":
        return native.detach() if native.requires_grad else native
    if library == "jax" and is_traced(array):
        import jax

        return jax.lax.stop_gradient(native)
    return native


def as_floats(values: InputArray) -> Array:
    """Convert `values` to float32, or to float64 if they need it and the device supports it."""
    xp = get_namespace(values)
    if values.dtype in (xp.float32, xp.float64):
        return as_native(values)
    # The item size identifies NumPy's long doubles and byte-swapped doubles.
    needs_64_bits = is_integral(values) or getattr(values.dtype, "itemsize", 0) > 4
    return cast(values, get_max_float_dtype(values) if needs_64_bits else xp.float32)


def clamp(values: Array, low: Any = None, high: Any = None) -> Array:
    """Clip `values` to bounds that are numbers or 0-d arrays, without a host synchronization."""
    library, native = get_library(values), as_native(values)
    if library == "torch":
        return native.clamp(low, high)
    if library != "numpy":
        return get_namespace(values).clip(values, low, high)
    if native.size >= NUMPY_CLIP_MIN_SIZE:
        if native.dtype.kind == "f":  # only with two bounds does `clip` have a vectorized loop
            return native.clip(-np.inf if low is None else low, np.inf if high is None else high)
        if low is not None and high is not None:
            return native.clip(low, high)
    native = native if low is None else np.maximum(native, low)
    return native if high is None else np.minimum(native, high)


def divide(numerator: Array, denominator: Array | int) -> Array:
    """Divide, with the same rounding on an accelerator as on a CPU. `x / x` is exactly 1."""
    library = get_library(numerator)
    if library == "torch" and isinstance(denominator, int) and is_on_accelerator(numerator):
        # For a Python scalar, CUDA would multiply by the reciprocal, which rounds twice.
        denominator = full((), denominator, numerator)
    quotient = numerator / denominator
    if library != "jax":
        return quotient
    xp = get_namespace(quotient)
    if quotient.dtype == xp.float32:
        from arraymetrics._array.rounding import correct_quotient

        quotient = correct_quotient(quotient, numerator, denominator)
    # On every platform, XLA replaces division by a constant with multiplication by its reciprocal.
    is_one = (numerator == denominator) & ~xp.isnan(quotient)
    return xp.where(is_one, xp.ones_like(quotient), quotient)


def mean(values: Array, axis: int) -> Array:
    """Return the mean along `axis`. The mean of ones is exactly 1."""
    return divide(get_namespace(values).sum(values, axis=axis), values.shape[axis])


def asarray_like(values: Any, like: InputArray, dtype: DType | None = None) -> Array:
    """Convert host `values` to an array with the library and device of `like`.

    Without `dtype`, floats and integers get the largest dtype that the device supports.
    """
    xp, host_values = get_namespace(like), np.asarray(values)
    if dtype is None:
        match host_values.dtype.kind:
            case "b":
                dtype = xp.bool
            case "f":
                dtype = get_max_float_dtype(like)
            case _:
                dtype = get_index_dtype(like)
    if get_library(like) == "torch":
        cpu_tensor = xp.asarray(host_values.copy(), dtype=dtype, device="cpu")
        return copy_tensor_to_device(cpu_tensor, like)
    return xp.asarray(host_values, dtype=dtype, device=get_device(like))


def copy_tensor_to_device(tensor: InputArray, like: InputArray) -> Array:
    """Copy a torch tensor to the device of `like`, asynchronously where that is safe.

    A blocking upload waits for all work that is queued on the device. MPS needs one nevertheless,
    because it may read a temporary source tensor after that has been freed.
    """
    source, destination = as_native(tensor), as_native(like)
    is_asynchronous = source.is_cpu and not (destination.is_cpu or destination.is_mps)
    if is_asynchronous and source.is_pinned():
        # The device would read pinned memory later, when the caller may have overwritten it. A
        # clone is pageable, and the driver stages pageable memory before the call returns.
        source = source.clone()
    return source.to(destination.device, non_blocking=is_asynchronous)


def full(
    shape: int | tuple[int, ...], value: Any, like: InputArray, dtype: DType | None = None
) -> Array:
    """Create an array of `value` with the library, device and (by default) dtype of `like`."""
    shape = shape if isinstance(shape, tuple) else (shape,)
    dtype = like.dtype if dtype is None else dtype
    xp, device = get_namespace(like), get_device(like)
    if value == 0:
        return xp.zeros(shape, dtype=dtype, device=device)
    return xp.full(shape, value, dtype=dtype, device=device)


def arange(count: int, like: InputArray, dtype: DType | None = None) -> Array:
    """Create the indices from 0 to `count - 1`, with the library and device of `like`."""
    dtype = get_index_dtype(like) if dtype is None else dtype
    return get_namespace(like).arange(count, dtype=dtype, device=get_device(like))
