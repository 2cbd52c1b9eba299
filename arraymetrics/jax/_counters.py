"""The encoding of all scalar counters of a state in one int32 array `[MAX_COUNTERS, 3]`.

With a single array, a new counter adds no leaf to the state's pytree, so existing checkpoints can
still be restored into it. Each row is `[checksum of the counter's name, high, low]`, and unused
rows are 0. The *pair* `[high, low]` gives more precision than 32 bits without requiring x64:

- An integer counter equals `high * 2**20 + low`, which is exact below 2**51. After an overflow,
  `high` stays negative.
- A float counter is the sum of the two float32 values with the bits of `high` and `low` (double-
  single arithmetic), which has about 14 significant digits.

Saved states contain this encoding, so it must not change.
"""

import zlib
from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from arraymetrics._array.backend import cast, get_max_float_dtype, get_namespace
from arraymetrics._array.jit import prevent_cpu_fusion
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array, as_native
from arraymetrics._core.accumulator import Column

# The type of each counter by name. Its order is that of the rows in an array of pairs.
Counters: TypeAlias = Mapping[str, Column]
NumpyOrJaxT = TypeVar("NumpyOrJaxT", np.ndarray, jax.Array)

MAX_COUNTERS = 64
_LOW_BITS = 20
_RADIX = 2**_LOW_BITS
_LOW_MASK = _RADIX - 1


def compute_checksum(text: str) -> int:
    """Return the upper 31 bits of the CRC-32 of `text`, which fit a non-negative int32."""
    return zlib.crc32(text.encode()) >> 1


def pack_pairs(counters: Counters, pairs: jax.Array) -> jax.Array:
    """Build the stored array `[MAX_COUNTERS, 3]` from `pairs [counters, 2]`."""
    if len(counters) > MAX_COUNTERS:
        raise ValueError(f"A JAX state holds at most {MAX_COUNTERS} counters, got {len(counters)}.")
    rows = jnp.concat([_compute_name_checksums(counters)[:, None], pairs], axis=1)
    return jnp.pad(rows, ((0, MAX_COUNTERS - len(counters)), (0, 0)))


def unpack_pairs(counters: Counters, stored: NumpyOrJaxT) -> NumpyOrJaxT:
    """Look up the pairs `[counters, 2]` by name in `stored [MAX_COUNTERS, 3]`.

    A counter that is missing from `stored` is 0.
    """
    is_same_name = _compute_name_checksums(counters)[:, None, None] == stored[:, 0]
    # Axis 2 has at most one nonzero term, so the sum selects the row with the counter's name.
    selected_pairs = is_same_name.astype("int32") * stored[:, 1:].T
    return as_native(cast(sum_int(as_native(selected_pairs), 2), np.int32))


def encode_values(counters: Counters, values: Mapping[str, Array]) -> jax.Array:
    """Encode scalar `values` as pairs `[counters, 2]`. A counter without a value is 0."""
    # XLA fuses these selections into the kernel that uses them, but not a stack of scalars.
    rows, integers = np.arange(len(counters)), jnp.zeros(len(counters), int)
    for row, (name, counter) in enumerate(counters.items()):
        if counter.dtype == "int" and name in values:
            integers = jnp.where(rows == row, jnp.asarray(values[name]).astype(int), integers)
    pairs = encode_pairs(Column("int"), integers)
    for row, (name, counter) in enumerate(counters.items()):
        if counter.dtype == "float":
            pairs = pairs.at[row].set(encode_pairs(counter, values.get(name, 0)))
    return pairs


def encode_pairs(counter: Column, values: Array | float) -> jax.Array:
    """Encode `values [...]` of the type of `counter` as pairs `[..., 2]`."""
    if counter.dtype == "int":
        integers = jnp.asarray(values).astype(int)
        return jnp.stack([integers >> _LOW_BITS, integers & _LOW_MASK], axis=-1).astype(jnp.int32)
    floats = jnp.asarray(values).astype(float)
    # On a GPU, XLA would optimize away a cast to float32 and back.
    high = jax.lax.reduce_precision(floats, exponent_bits=8, mantissa_bits=23)
    return jnp.stack([high, floats - high], axis=-1).astype(jnp.float32).view(jnp.int32)


def add_pairs(counters: Counters, left: jax.Array, right: jax.Array) -> jax.Array:
    """Add two arrays of pairs `[counters, 2]`."""
    integer_sums = _add_integer_pairs(left, right)
    is_float = np.array([counter.dtype == "float" for counter in counters.values()])
    if not is_float.any():
        return integer_sums
    return jnp.where(is_float[:, None], _add_float_pairs(left, right), integer_sums)


def _add_integer_pairs(left: jax.Array, right: jax.Array) -> jax.Array:
    """Add with a carry from `low` to `high`. If a term or the sum has overflowed, `high` is -1."""
    low = left[:, 1] + right[:, 1]
    high = left[:, 0] + right[:, 0] + (low >> _LOW_BITS)
    has_overflowed = (left[:, 0] | right[:, 0] | high) < 0
    return jnp.stack([jnp.where(has_overflowed, -1, high), low & _LOW_MASK], axis=1)


def _add_float_pairs(left: jax.Array, right: jax.Array) -> jax.Array:
    """Add with Knuth's TwoSum, which moves the rounding error of `high` into `low`."""
    left_high, left_low = left.view(jnp.float32).T
    right_high, right_low = right.view(jnp.float32).T
    rounded_sum = left_high + right_high
    rounded_right = rounded_sum - left_high
    rounding_error = (left_high - (rounded_sum - rounded_right)) + (right_high - rounded_right)
    remainder = rounding_error + left_low + right_low
    # Renormalize, so that `high` is again the float32 nearest to the whole value.
    high = rounded_sum + remainder
    low = remainder - (high - rounded_sum)
    return jnp.stack([high, low], axis=1).view(jnp.int32)


def decode_to_floats(counters: Counters, pairs: Array) -> dict[str, Array]:
    """Decode NumPy or JAX `pairs [counters, 2]` to scalars, as `decode_pairs` does."""
    integers = prevent_cpu_fusion(decode_pairs(Column("int"), pairs))
    return {
        name: integers[row] if counter.dtype == "int" else decode_pairs(counter, pairs[row])
        for row, (name, counter) in enumerate(counters.items())
    }


def decode_pairs(counter: Column, pairs: Array) -> Array:
    """Decode NumPy or JAX `pairs [..., 2]` to the widest float dtype. An overflow gives NaN."""
    xp, float_dtype, native = get_namespace(pairs), get_max_float_dtype(pairs), as_native(pairs)
    if counter.dtype == "float":
        return native.view("float32").astype(float_dtype).sum(axis=-1)
    high, low = xp.unstack(native.astype(float_dtype), axis=-1)
    return xp.where(high < 0, np.nan, high * _RADIX + low)


def decode_to_int32(counters: Counters, pairs: jax.Array) -> dict[str, jax.Array]:
    """Decode integer `pairs [counters, 2]`, clipped below 2**30 so that two can be added."""
    clipped_high = jnp.clip(pairs[:, 0], 0, 2**30 // _RADIX - 1)
    return dict(zip(counters, clipped_high * _RADIX + pairs[:, 1], strict=True))


def _compute_name_checksums(counters: Counters) -> np.ndarray:
    return np.array([compute_checksum(name) for name in counters], np.int32)
