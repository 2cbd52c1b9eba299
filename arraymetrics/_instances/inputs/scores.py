"""Reject host scores whose order a device without float64 would lose."""

import numpy as np

from arraymetrics._array.backend import get_dtype_kind, get_namespace, is_host
from arraymetrics._array.numpy_views import is_cpu_tensor
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array
from arraymetrics._instances.inputs.formats import InputFormat

# Rounding may merge this fraction of the distinct scores. Even uniform ones collide now and then.
_MAX_MERGED_FRACTION = 0.1


def check_input_scores(preds: InputFormat) -> None:
    """Apply `check_float32_order` to the scores of the valid predictions in main memory."""
    if "scores" not in preds.columns:
        return
    chunks = []
    for index, scores in enumerate(preds.get_arrays("scores")):
        if not (_has_host_values(scores) and _has_more_digits_than_float32(scores)):
            continue
        is_valid = np.ones(scores.shape, bool)
        for name in preds.columns.keys() & {"labels", "valid"}:
            if _has_host_values(values := preds.get_arrays(name)[index]):
                is_valid &= to_host(values) >= 0 if name == "labels" else to_host(values) != 0
        chunks.append(to_host(scores)[is_valid])
    if chunks:
        check_float32_order(np.concatenate(chunks))


def check_float32_order(scores: np.ndarray) -> None:
    """Raise a `ValueError` if rounding `scores` to float32 turns their order into ties.

    A probability that saturates at 1 is rejected by itself, since it ties with other batches.
    """
    with np.errstate(over="ignore"):
        rounded = scores.astype(np.float32)
    if (rounded == scores).all():
        return
    distinct_count = len(np.unique(scores))
    merged_count = distinct_count - len(np.unique(rounded))
    if (saturated := scores[(rounded == 1) & (scores < 1)]).size:
        problem = f"The score {float(saturated[0])!r} rounds to 1"
    elif merged_count > distinct_count * _MAX_MERGED_FRACTION:
        problem = f"{merged_count:,} of {distinct_count:,} distinct scores equal another"
    else:
        return
    raise ValueError(
        f"{problem} in float32, the widest float of this device, so different `scores` would rank "
        "as ties. Pass the logits as scores, or in JAX enable x64. To accept the ties, cast the "
        "scores to float32."
    )


def _has_host_values(array: Array) -> bool:
    """Test whether `array` is in main memory, and is neither empty nor a `LazyArray`."""
    if array.dtype is None or 0 in array.shape:
        return False
    return is_host(array) or is_cpu_tensor(array)


def _has_more_digits_than_float32(array: Array) -> bool:
    return array.dtype == get_namespace(array).float64 or get_dtype_kind(array) == "integral"
