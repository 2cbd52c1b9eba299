"""The fingerprint of a JAX state, which identifies the metric and settings that it belongs to.

It is the int32 array `[format version, checksum of the metric's name and settings]`. Code inside a
trace cannot raise an error that depends on values. So a state that is derived from an invalid one
gets a negative error code in place of the checksum, and keeps it until the host checks it.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from arraymetrics._array.backend import get_namespace, is_traced
from arraymetrics._array.typing import Array, as_native
from arraymetrics._core.accumulator import Accumulator
from arraymetrics._core.serialization import FORMAT_VERSION, check_version, compute_fingerprint
from arraymetrics.jax._counters import compute_checksum

# Error codes. If several apply, the lowest is kept.
_OTHER_SETTINGS = -1
_SUMMED = -2  # all leaves of several states were added, as by `lax.psum`
_ZEROED = -3  # all leaves were set to 0

REDUCE_HINT = "Stack the per-device states, as `lax.all_gather` does, and pass them to `reduce`."
_MISUSE_MESSAGES = {
    _SUMMED: f"The state is a sum of states, as from `lax.psum`, which corrupts it. {REDUCE_HINT}",
    _ZEROED: "The state was set to zeros, which is not an empty state. Get one from `init`.",
}


@functools.lru_cache(maxsize=64)
def encode_fingerprint(accumulator: Accumulator, version: int = FORMAT_VERSION) -> np.ndarray:
    """Return the fingerprint `[2]` that the states of `accumulator` have in format `version`."""
    checksum = compute_checksum(compute_fingerprint(accumulator, version))
    return np.array([version, checksum], np.int32)


def merge_fingerprints(accumulator: Accumulator, *fingerprints: jax.Array) -> jax.Array:
    """Return the fingerprint `[2]` of a state derived from states with `fingerprints [..., 2]`.

    Unless they all belong to `accumulator`, the result has an error code.
    """
    expected = encode_fingerprint(accumulator)
    rows = jnp.concat([fingerprint.reshape(-1, 2) for fingerprint in fingerprints])
    checksum_or_error = as_native(_compare_fingerprints(rows, expected))
    # After a misuse the version is reset. Otherwise a `psum` in every step would multiply it until
    # it wraps around.
    is_misused = checksum_or_error < _OTHER_SETTINGS
    version = jnp.where(is_misused, expected[0], jnp.max(rows[:, 0]))
    return jnp.stack([version, checksum_or_error])


def check_fingerprint_array(accumulator: Accumulator, fingerprint: Array) -> None:
    """Raise `ValueError` unless each `fingerprint [..., 2]` belongs to `accumulator`.

    Earlier format versions are accepted. This synchronizes with the host, and so does nothing
    inside a trace.
    """
    if is_traced(fingerprint):
        return
    rows: np.ndarray = np.asarray(fingerprint).reshape(-1, 2)
    checksum_or_error = int(_compare_fingerprints(rows, encode_fingerprint(accumulator)))
    if checksum_or_error in _MISUSE_MESSAGES:
        raise ValueError(_MISUSE_MESSAGES[checksum_or_error])
    version = int(rows[:, 0].max())
    check_version(version)
    if (rows != encode_fingerprint(accumulator, version)).any():
        raise ValueError(
            "The state was created or updated by another metric or with other settings."
        )


def _compare_fingerprints(rows: Array, expected: np.ndarray) -> Array:
    """Return the checksum of `expected` if all `rows [n, 2]` equal it, or else an error code."""
    xp = get_namespace(rows)
    versions, checksums = rows[:, 0], rows[:, 1]
    expected_version, expected_checksum = expected
    is_expected = (versions == expected_version) & (checksums == expected_checksum)

    # A sum of k states has k times the version and k times the checksum or error code. The product
    # wraps around in int32 exactly as the sum did.
    term_counts = versions // expected_version
    is_multiple = (checksums == term_counts * expected_checksum) | (checksums < _OTHER_SETTINGS)
    is_summed = ((term_counts > 1) & is_multiple) | (checksums == _SUMMED)
    is_zeroed = (versions == 0) | (checksums == _ZEROED)

    codes = xp.where(is_expected, expected_checksum, _OTHER_SETTINGS)
    codes = xp.where(is_summed, _SUMMED, codes)
    codes = xp.where(is_zeroed, _ZEROED, codes)
    lowest_code: Array = xp.min(codes)
    return lowest_code
