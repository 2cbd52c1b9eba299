"""Pad label maps and logits to one shape on the host, for `pad_batch`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraymetrics._array.transfer import to_host
from arraymetrics._core.padding import (
    PadSizes,
    check_sample_count,
    pad_per_sample_arrays,
    split_arguments,
)
from arraymetrics._metrics.segmentation.label_maps import (
    check_same_size,
    check_unmasked,
    list_images,
)


def pad_label_maps(
    arguments: Mapping[str, Any], sizes: PadSizes, ignore_index: int | None
) -> dict[str, Any]:
    """Implement `pad_arguments`. `sizes.shapes["target"]` is the size of the padded images."""
    size = sizes.shapes.get("target")
    if sizes.widths or sizes.shapes.keys() - {"target"} or (size is not None and len(size) != 2):
        raise ValueError(
            'This metric pads only to `batch_size` and to shapes={"target": (height, width)}, '
            "which applies to the predictions too."
        )
    inputs, per_sample = split_arguments(arguments)
    images = {role: _list_host_images(role, maps) for role, maps in inputs.items()}
    counts = {role: len(maps) for role, maps in images.items()}
    batch = pad_per_sample_arrays(per_sample, counts, sizes)
    # After padding, a prediction of the wrong size could no longer be recognized.
    pairs = zip(images.get("preds", ()), images.get("target", ()), strict=False)
    for index, (pred, target) in enumerate(pairs):
        if pred.ndim > 1 and target.ndim > 1:
            names = f"preds[{index}]", f"target[{index}]"
            check_same_size(names, pred.shape[-2:], target.shape[-2:])
    for role, maps in images.items():
        check_sample_count(role, len(maps), sizes)
        if not maps and not hasattr(inputs[role], "shape"):
            raise ValueError(f"`{role}` is an empty list. Pass an array [0, H, W] instead.")
        template = maps[0] if maps else to_host(inputs[role]).sum(0, to_host(inputs[role]).dtype)
        shape = (*template.shape[:-2], *(size or template.shape[-2:]))
        fill = ignore_index if role == "target" else 0
        dtypes = {template.dtype, *(image.dtype for image in maps)}
        if size is not None and fill:
            dtypes.add(np.min_scalar_type(fill))
        padded = np.zeros((sizes.batch_size, *shape), np.result_type(*dtypes))
        for index, image in enumerate(maps):
            if image.shape != shape:
                _check_extensible(f"{role}[{index}]", image.shape, shape, size is not None, fill)
                padded[index] = fill
            padded[index][tuple(slice(length) for length in image.shape)] = image
        batch[role] = padded
    return batch


def _list_host_images(name: str, maps: Any) -> list[np.ndarray]:
    """Return the images of the argument `name` as NumPy arrays."""
    images = list_images(name, maps)
    for index, image in enumerate(images):
        check_unmasked(f"{name}[{index}]", image)
    return list(map(to_host, images))


def _check_extensible(
    name: str, shape: tuple[int, ...], padded: tuple[int, ...], has_size: bool, fill: int | None
) -> None:
    """Raise `ValueError` unless the image `name` can be extended from `shape` to `padded`."""
    fits = len(shape) == len(padded) and shape[:-2] == padded[:-2]
    if not (has_size and fits and shape[-2] <= padded[-2] and shape[-1] <= padded[-1]):
        raise ValueError(
            f"{name} has the shape {list(shape)}, which cannot be padded to {list(padded)}. Pass "
            'shapes={"target": (height, width)} with the largest size.'
        )
    if fill is None:
        raise ValueError(f"{name} must be padded with ignored pixels, so it needs an ignore_index.")
