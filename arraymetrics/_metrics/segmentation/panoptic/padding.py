"""Pad a batch of panoptic segmentations to fixed shapes, on the host."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraymetrics._array.transfer import to_host
from arraymetrics._core.padding import (
    PadSizes,
    check_sample_count,
    pad_per_sample_arrays,
    resolve_width,
    split_arguments,
)
from arraymetrics._metrics.segmentation.panoptic.inputs import Images, check_sizes, parse_images
from arraymetrics._metrics.segmentation.panoptic.segments import (
    INFO_DEFAULTS,
    resolve_host_segments,
    stack_segments_info,
)
from arraymetrics._metrics.segmentation.panoptic.settings import PanopticSettings


def pad_images(
    settings: PanopticSettings, arguments: Mapping[str, Any], sizes: PadSizes
) -> dict[str, Any]:
    """Implement `Accumulator.pad_arguments`. Maps are extended with -1, which is void."""
    if unknown_keys := sizes.shapes.keys() - {"segmentation"}:
        raise ValueError(f"`shapes` takes only the key 'segmentation', got {sorted(unknown_keys)}.")
    inputs, per_sample = split_arguments(arguments)
    parsed = {name: parse_images(settings, name, value) for name, value in inputs.items()}
    if len(parsed) == 2:
        check_sizes(*parsed.values())
    counts = {name: len(images.list_sizes()) for name, images in parsed.items()}
    batch: dict[str, Any] = pad_per_sample_arrays(per_sample, counts, sizes)
    for name, images in parsed.items():
        check_sample_count(name, counts[name], sizes)
        batch[name] = _pad_maps(name, images, sizes)
        if images.map_format != "pairs":
            info = None if images.info is None else _pad_info(settings, name, images, sizes)
            batch[name] = {"segmentation": batch[name], "segments_info": info}
    return batch


def _pad_maps(name: str, images: Images, sizes: PadSizes) -> np.ndarray:
    """Return the maps of the argument `name` as one array with `batch_size` images."""
    image_sizes = set(images.list_sizes())
    size = sizes.shapes.get("segmentation", min(image_sizes) if len(image_sizes) == 1 else ())
    if len(size) != 2 or any(height > size[0] or width > size[1] for height, width in image_sizes):
        raise ValueError(
            f"The maps of `{name}` have the sizes {sorted(image_sizes)}. Pass "
            '`shapes={"segmentation": (height, width)}` with a size that holds each of them.'
        )
    maps = list(
        map(to_host, images.maps) if isinstance(images.maps, list) else to_host(images.maps)
    )
    fits_int32 = all(np.can_cast(label_map.dtype, np.int32) for label_map in maps)
    shape = (sizes.batch_size, *size, *[2] * (images.map_format == "pairs"))
    padded = np.full(shape, -1, np.int32 if fits_int32 else np.int64)
    for output, label_map in zip(padded, maps, strict=False):
        output[: label_map.shape[0], : label_map.shape[1]] = label_map
    return padded


def _pad_info(
    settings: PanopticSettings, name: str, images: Images, sizes: PadSizes
) -> dict[str, np.ndarray]:
    """Return the validated `segments_info` of the argument `name`, as `[batch_size, width]`."""
    is_padded = not isinstance(images.info, list)
    infos: list[Any] = list(to_host(images.info) if is_padded else map(to_host, images.info))
    infos = [info[info[:, 0] >= 0] for info in infos]
    default_width = images.info.shape[1] if is_padded else None
    width = resolve_width(name, sizes, list(map(len, infos)), "segments", default_width)
    infos += [np.zeros((0, len(INFO_DEFAULTS)), int)] * (sizes.batch_size - len(infos))
    table = to_host(stack_segments_info(infos, width))
    resolve_host_segments(settings, table, [f"{name}[{index}]" for index in range(len(table))])
    return {key: table[..., index].copy() for index, key in enumerate(INFO_DEFAULTS)}
