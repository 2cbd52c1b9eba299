"""The counters of a JAX state that are arrays, such as a confusion matrix.

Each is a leaf `[*shape, 2]` of its own, whose elements are the pairs of `_counters`.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from arraymetrics._array.typing import Array
from arraymetrics._core.serialization import ARRAY_COUNTERS_KEY
from arraymetrics.jax._counters import Counters, add_pairs, decode_pairs, encode_pairs


def encode_arrays(counters: Counters, values: Mapping[str, Array]) -> dict[str, Any]:
    """Encode `values` as a state's entry, if there are `counters`. A missing value is 0."""
    pairs = {
        name: encode_pairs(counter, values.get(name, jnp.zeros(counter.shape, int)))
        for name, counter in counters.items()
    }
    return {ARRAY_COUNTERS_KEY: pairs} if pairs else {}


def add_arrays(
    counters: Counters, left: Mapping[str, Any], right: Mapping[str, Any]
) -> dict[str, Any]:
    """Add the entries of two states, or of results of `encode_arrays`."""
    sums = {}
    for name, counter in counters.items():
        terms = (state[ARRAY_COUNTERS_KEY][name].reshape(-1, 2) for state in (left, right))
        sums[name] = add_pairs({name: counter}, *terms).reshape(*counter.shape, 2)
    return {ARRAY_COUNTERS_KEY: sums} if sums else {}


def reduce_arrays(counters: Counters, stacked: Mapping[str, Any]) -> dict[str, Any]:
    """Add the entries of a stacked state over its leading axis."""
    if not counters:
        return {}
    entries = {ARRAY_COUNTERS_KEY: stacked[ARRAY_COUNTERS_KEY]}
    total, _ = jax.lax.scan(
        lambda total, entry: (add_arrays(counters, total, entry), None),
        jax.tree.map(lambda pairs: pairs[0], entries),
        jax.tree.map(lambda pairs: pairs[1:], entries),
    )
    return total


def decode_arrays(counters: Counters, pairs: Mapping[str, Array]) -> dict[str, Array]:
    """Decode the NumPy or JAX `pairs` of each counter to the widest float dtype."""
    return {name: decode_pairs(counter, pairs[name]) for name, counter in counters.items()}
