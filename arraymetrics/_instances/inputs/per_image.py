"""Parse the arguments that have one entry for each image of a batch."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import cast, get_index_dtype, get_namespace, is_host, resolve_dtype
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._core.arguments import (
    FLAGS,
    INTEGERS,
    REALS,
    InputTypeError,
    check_arrays,
    parse_per_sample_array,
)
from arraymetrics._instances.inputs.formats import Inputs


class _ArgumentType(NamedTuple):
    entry_shape: tuple[int, ...]
    dtype_kinds: tuple[str, ...]  # those that are accepted
    column_dtype: str


_ARGUMENT_TYPES = {
    "valid": _ArgumentType((), FLAGS, "bool"),
    "image_ids": _ArgumentType((), INTEGERS, "int"),
    "image_sizes": _ArgumentType((2,), REALS, "float"),
}
ARGUMENT_NAMES = tuple(_ARGUMENT_TYPES)  # in the order of the parameters of `prepare_batches`
DATASET_IDS = "dataset_ids"
# Floats are accepted too, because `torch.Tensor([index])` is one. That is safe, since two images
# count as duplicates only if their targets are equal as well as their ids.
_DATASET_ID_TYPE = _ArgumentType((), REALS, "int")


def parse_per_image_arguments(arguments: Mapping[str, Any], image_count: int, like: Array) -> Table:
    """Convert the `arguments` that are not None to columns `[images, ...]`.

    Arrays must have the library of `like`, or be host values, which stay NumPy arrays.
    """
    return {
        name: _parse_argument(name, arguments[name], argument_type, image_count, like)
        for name, argument_type in _ARGUMENT_TYPES.items()
        if arguments.get(name) is not None
    }


def _parse_argument(
    name: str, value: Any, argument_type: _ArgumentType, image_count: int, like: Array
) -> Array:
    """Convert the argument `name` to a column `[images, *entry_shape]`, or raise."""
    entry_shape, dtype_kinds, column_dtype = argument_type
    if name == "image_ids":
        value = hash_image_names(value, like)
    column = parse_per_sample_array(name, value, (image_count, *entry_shape), dtype_kinds)
    if not is_host(column):
        check_arrays({"the batch": like, f"`{name}`": column})
    return cast(column, resolve_dtype(column_dtype, column))


def read_dataset_ids(target: Inputs, image_count: int, like: Array) -> Table:
    """Read the key "image_id" of torchvision's and DETR's targets as the column `DATASET_IDS`.

    The result is empty unless every image has a usable id. Unlike `image_ids`, these ids need not
    be unique: many datasets reuse them.
    """
    if isinstance(target, Mapping):
        ids = target.get("image_id")
    else:
        ids = [image.get("image_id") for image in target] if "image_id" in target[0] else None
    if ids is None:
        return {}
    if isinstance(ids, list) and isinstance(ids[0], tuple):  # such as VOC's year and name
        ids = list(map(str, ids))
    try:
        column = _parse_argument("image_ids", ids, _DATASET_ID_TYPE, image_count, like)
    except (TypeError, ValueError, RuntimeError):
        return {}
    return {DATASET_IDS: column}


def has_names(ids: Any) -> bool:
    """Test whether `ids` is a sequence of strings or paths, judging by its first entry."""
    is_sequence = isinstance(ids, list | tuple) or (isinstance(ids, np.ndarray) and ids.ndim == 1)
    return is_sequence and len(ids) > 0 and isinstance(ids[0], str | os.PathLike)


def hash_image_names(ids: Any, like: Array) -> Any:
    """Convert names to 63-bit hashes `[images]`. Return any other `ids` as they are."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "OUT":  # objects or strings
        ids = ids.tolist()
    if not has_names(ids):
        return ids
    if get_index_dtype(like) != get_namespace(like).int64:
        raise InputTypeError(
            "`image_ids` must be integers on a device with 32 bits, because hashes of names would "
            f"collide; got {ids[0]!r}. Pass each image's position in the data set."
        )
    import hashlib  # slow to import, and seldom needed

    names = (str(name).encode("utf-8", "surrogatepass") for name in ids)
    digests = b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "<i8") & (2**63 - 1)
