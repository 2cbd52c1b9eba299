"""Correct the rounding of JAX's float32 division on accelerators.

On a GPU, XLA's quotient may be off by two units in the last place. Equal fractions such as 1/3 and
7/21 could then compare as unequal, which would change the outcome of ties and thresholds.
"""

import jax
import jax.numpy as jnp
from jax import lax


@jax.jit
def correct_quotient(
    quotient: jax.Array, numerator: jax.Array, denominator: jax.Array | int
) -> jax.Array:
    """Return the float32 nearest to `numerator / denominator`, given an approximate `quotient`."""
    return lax.platform_dependent(
        quotient,
        jnp.asarray(numerator, jnp.float32),
        jnp.asarray(denominator, jnp.float32),
        cpu=lambda quotient, *_: quotient,  # a CPU rounds correctly
        default=_refine_quotient,
    )


def _refine_quotient(
    quotient: jax.Array, numerator: jax.Array, denominator: jax.Array
) -> jax.Array:
    """Apply one Newton-Raphson step: add `remainder / denominator` to `quotient`.

    The remainder is `numerator - quotient * denominator`. Rounding that product would destroy it,
    so the product is expanded into four exact partial products, as in Dekker's multiplication.
    The result is then the same whether or not the compiler uses fused multiply-adds.
    """
    remainder = numerator
    for quotient_part in _split_significand(quotient):
        for denominator_part in _split_significand(denominator):
            remainder = remainder - quotient_part * denominator_part
    correction = lax.stop_gradient(remainder / denominator)
    return quotient + jnp.where(jnp.isfinite(correction), correction, 0)


def _split_significand(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Split float32 `values` into two terms of 12 significant bits, whose products are exact."""
    high = lax.reduce_precision(values, exponent_bits=8, mantissa_bits=11)
    return high, values - high
