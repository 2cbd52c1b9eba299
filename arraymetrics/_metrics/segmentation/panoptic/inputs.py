"""Parse the forms of panoptic segmentations, and split a batch into parts of bounded size."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from arraymetrics._array.backend import (
    cast,
    detach_array,
    get_dtype_kind,
    get_namespace,
    has_fixed_shapes,
    is_array,
    is_host,
    is_traced,
)
from arraymetrics._array.pytree import list_leaves, map_leaves
from arraymetrics._array.sequences import is_readable
from arraymetrics._array.transfer import to_same_device
from arraymetrics._array.typing import Array, InputArray, as_native
from arraymetrics._core.arguments import (
    FLAGS,
    InputTypeError,
    get_type_name,
    parse_per_sample_array,
)
from arraymetrics._metrics.segmentation.label_maps import (
    check_image_counts,
    check_label_dtype,
    check_same_size,
    choose_device,
)
from arraymetrics._metrics.segmentation.panoptic.segments import (
    Segments,
    parse_segments_info,
    resolve_host_segments,
    stack_segments_info,
)
from arraymetrics._metrics.segmentation.panoptic.settings import MAX_PIXELS, PanopticSettings

PanopticInputs: TypeAlias = InputArray | Mapping[str, Any] | Sequence[Any]
# "ids" come with `segments_info`. "packed" maps hold class * label_divisor + instance.
MapFormat: TypeAlias = Literal["ids", "pairs", "packed"]

# Bounds for a part of a batch: the cells of its intersection tables; its segments, whose sums of
# IoU digits must fit in 32 bits; and on a CPU its pixels, so that threads get equal shares.
MAX_PART_CELLS, MAX_PART_SEGMENTS, MAX_CPU_PART_PIXELS = 2**26, 2**18, 2**21
_MIN_FIXED_WIDTH = 16

_FORMS = (
    "Pass pairs of a class and an instance [B, H, W, 2], or a list with one item for each image: "
    'pairs [H, W, 2], or {"segmentation": ids [H, W], "segments_info": [...]}.'
)
_CONVERSION = (
    "Convert a map that packs both numbers with `stack([classes, map], -1)`. In mmdetection's the "
    "class is `map % 1000`, and in Cityscapes' it is `where(map < 1000, map, map // 1000)`."
)


class Images(NamedTuple):
    """The parsed argument `preds` or `target`.

    Attributes:
        map_format: What the maps hold.
        maps: One array for the batch or a list by image. An image is `[H, W]` or `[H, W, 2]`.
        info: For ids, the parsed `segments_info`: `[B, S, 4]`, or a list of `[S, 4]`.
    """

    map_format: MapFormat
    maps: Any
    info: Any = None

    def list_sizes(self) -> list[tuple[int, ...]]:
        """Return the height and width of each image."""
        if isinstance(self.maps, list):
            return [tuple(label_map.shape[:2]) for label_map in self.maps]
        return [tuple(self.maps.shape[1:3])] * self.maps.shape[0]


class Labels(NamedTuple):
    """The predictions or the targets of a `Batch`.

    Attributes:
        maps: Groups of images, each `[images, H, W]`, or `[images, H, W, 2]` for pairs.
        segments: The `Segments`, parsed `segments_info [B, S, 4]` whose values were not readable,
            or None if the segments are those that the pixels have.
    """

    maps: list[Array]
    segments: Segments | Array | None


class Batch(NamedTuple):
    """The input of `measure_batch`. `valid [B]` is false for images that only pad the batch."""

    preds: Labels
    target: Labels
    valid: Array | None = None


def parse_images(settings: PanopticSettings, name: str, argument: Any) -> Images:
    """Validate the types and shapes of the argument `name`, which is `preds` or `target`."""
    if not isinstance(argument, list | tuple):
        return _parse_item(settings, name, argument, is_batch=True)
    items = [_parse_item(settings, f"{name}[{index}]", item) for index, item in enumerate(argument)]
    formats = {item.map_format for item in items}
    if len(formats) > 1:
        raise ValueError(f"The images of `{name}` must all have the same form. {_FORMS}")
    map_format = formats.pop() if formats else "ids"
    infos = [item.info for item in items] if map_format == "ids" else None
    return Images(map_format, [item.maps for item in items], infos)


def _parse_item(
    settings: PanopticSettings, name: str, item: Any, *, is_batch: bool = False
) -> Images:
    """Parse one image, or a batch whose maps are one array."""
    label_map, info, map_format = _unpack_item(name, item)
    if not is_array(label_map):
        raise InputTypeError(
            f"Expected an array in {name}, got {get_type_name(label_map)}. {_FORMS}"
        )
    label_map, shape = detach_array(label_map), tuple(label_map.shape)
    is_pairs = map_format == "pairs"
    if len(shape) != 2 + is_batch + is_pairs or (is_pairs and shape[-1] != 2):
        hint = f" {_CONVERSION}" if is_pairs else ""
        raise ValueError(f"The map of {name} has the shape {list(shape)}. {_FORMS}{hint}")
    if (pixel_count := math.prod(shape[is_batch : is_batch + 2])) > MAX_PIXELS:
        raise ValueError(f"{name} has {pixel_count:,} pixels; the limit is {MAX_PIXELS:,}.")
    _check_settings(settings, name, map_format)
    if map_format == "ids":
        info = _parse_info(f"the `segments_info` of {name}", info, shape[0] if is_batch else None)
        if not is_batch and not info.shape[0] and get_dtype_kind(label_map) == "real floating":
            # Hugging Face gives a float map of -1 for an image without segments.
            label_map = cast(label_map, get_namespace(label_map).int32)
    check_label_dtype(f"the map of {name}", label_map)
    return Images(map_format, label_map, info)


def _unpack_item(name: str, item: Any) -> tuple[Any, Any, MapFormat]:
    """Return the map, the `segments_info` and the format of an array, a dict or a tuple."""
    if isinstance(item, Mapping):
        if "panoptic_seg" in item:
            return _unpack_item(name, item["panoptic_seg"])
        if "segmentation" not in item or "segments_info" not in item:
            raise ValueError(f"{name} has the keys {list(item)}. {_FORMS}")
        item = item["segmentation"], item["segments_info"]
    if isinstance(item, list | tuple) and len(item) == 2:
        return item[0], item[1], "packed" if item[1] is None else "ids"
    return item, None, "pairs"


def _check_settings(settings: PanopticSettings, name: str, map_format: MapFormat) -> None:
    """Raise if `settings` leave the meaning of maps in `map_format` open."""
    if map_format == "packed" and settings.label_divisor is None:
        raise ValueError(
            f"The `segments_info` of {name} is None. If its map holds class * label_divisor + "
            f"instance, as in detectron2, set `label_divisor`. {_CONVERSION}"
        )
    if map_format != "ids" and settings.shared_classes:
        raise ValueError(
            f"The classes {settings.shared_classes} are in both `things` and `stuffs`, and {name} "
            "has no `segments_info` with `isthing`. Remove them from one of the two."
        )


def _parse_info(name: str, info: Any, image_count: int | None) -> Any:
    """Parse the `segments_info` of one image, or that of a batch of `image_count` images."""
    if image_count is None:
        return parse_segments_info(name, info)
    if not isinstance(info, list | tuple):
        table = parse_segments_info(name, info, (image_count,))
        return table if table.shape[1] else [parse_segments_info(name, [])] * image_count
    if len(info) != image_count:
        raise ValueError(f"Expected {name} to have {image_count} lists, got {len(info)}.")
    return [parse_segments_info(f"{name}[{index}]", item) for index, item in enumerate(info)]


def check_sizes(preds: Images, target: Images) -> list[tuple[int, ...]]:
    """Return the height and width of each image, raising unless both arguments have the same."""
    pred_sizes, sizes = preds.list_sizes(), target.list_sizes()
    check_image_counts(len(pred_sizes), len(sizes))
    for index, (pred_size, size) in enumerate(zip(pred_sizes, sizes, strict=True)):
        check_same_size((f"preds[{index}]", f"target[{index}]"), pred_size, size)
    return sizes


def prepare_batches(
    settings: PanopticSettings, like: Array, preds: Any, target: Any, valid: Any
) -> list[Batch]:
    """Validate the arguments of `update`, and return consecutive parts on one device."""
    inputs = {
        "preds": parse_images(settings, "preds", preds),
        "target": parse_images(settings, "target", target),
    }
    sizes = check_sizes(*inputs.values())
    if valid is not None:
        valid = parse_per_sample_array("valid", valid, (len(sizes),), FLAGS) != 0
    trees = {name: images[1:] for name, images in inputs.items()} | {
        "valid": valid,
        "state": like if has_fixed_shapes(like) else None,
    }
    like = choose_device(_collect_named_arrays(trees))
    is_stacked = not any(isinstance(images.maps, list) for images in inputs.values())
    width = max(_get_width(settings, images) for images in inputs.values())
    batches = []
    for part in _split_images(sizes, width, like, is_stacked=is_stacked):
        pred_labels, target_labels = (
            Labels(
                _slice_maps(images.maps, part, is_stacked=is_stacked),
                _slice_segments(settings, name, images.info, part, like),
            )
            for name, images in inputs.items()
        )
        batch = Batch(pred_labels, target_labels, None if valid is None else valid[part])
        batches.append(map_leaves(lambda array: to_same_device(array, like), batch))
    return batches


def _collect_named_arrays(trees: dict[str, Any]) -> dict[str, Array]:
    """Return the arrays of the named `trees`, each under a name for an error message."""
    return {
        f"array {index} of `{name}`": array
        for name, tree in trees.items()
        for index, array in enumerate(list_leaves(tree))
    }


def _get_width(settings: PanopticSettings, images: Images) -> int:
    """Return an upper bound on the number of segments in an image."""
    if images.info is None:
        return settings.max_segments
    infos = images.info if isinstance(images.info, list) else [images.info]
    return max([_MIN_FIXED_WIDTH, *(info.shape[-2] for info in infos)])


def _split_images(
    sizes: list[tuple[int, ...]], width: int, like: Array, *, is_stacked: bool
) -> Iterator[slice]:
    """Yield the images of each part of a batch, in which an image has at most `width` segments."""
    max_count = max(min(MAX_PART_CELLS // width**2, MAX_PART_SEGMENTS // width), 1)
    if has_fixed_shapes(like) and not (is_stacked or is_traced(like)):
        max_count = 1  # compiles once for each size, not for each combination of sizes
    max_pixels = MAX_CPU_PART_PIXELS if is_readable(like) else math.inf
    start, pixel_count = 0, 0
    for stop, size in enumerate(sizes, 1):
        pixel_count += math.prod(size)
        if stop - start == max_count or pixel_count >= max_pixels or stop == len(sizes):
            yield slice(start, stop)
            start, pixel_count = stop, 0


def _slice_maps(maps: Any, part: slice, *, is_stacked: bool) -> list[Array]:
    """Return the images `part` of `maps` as one group, or as a group for each image."""
    if is_stacked:
        return [maps if part == slice(0, maps.shape[0]) else maps[part, ...]]
    if isinstance(maps, list):
        return [label_map[None, ...] for label_map in maps[part]]
    return [maps[index : index + 1, ...] for index in range(part.start, part.stop)]


def _slice_segments(
    settings: PanopticSettings, name: str, info: Any, part: slice, like: Array
) -> Segments | Array | None:
    """Return `Labels.segments` for the images `part` of the argument `name`."""
    if info is None:
        return None
    if isinstance(info, list):
        width = max(1, *(image_info.shape[0] for image_info in info[part]))
        if has_fixed_shapes(like):  # few widths, and so few compilations
            width = max(1 << (width - 1).bit_length(), _MIN_FIXED_WIDTH)
        info = stack_segments_info(info[part], width)
    else:
        info = info[part, ...]
    if not is_host(info):
        return as_native(info)
    names = [f"{name}[{index}]" for index in range(part.start, part.stop)]
    return resolve_host_segments(settings, info, names)
