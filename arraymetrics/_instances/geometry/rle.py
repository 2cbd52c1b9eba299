"""Columns of masks in COCO's run-length encoding (RLE), and their conversion by pycocotools.

A column is a structured array `[masks]` of each mask's compressed string, height and width. A
string is a slice of a buffer, so that a large file needs no Python object for each mask.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from arraymetrics._core.lazy_imports import require_extra
from arraymetrics._instances.geometry.rle_strings import count_bytes, validate_and_count_pixels

with require_extra("coco", "Masks as RLE need {}"):
    from pycocotools import mask as codec

_MAX_MASKS_PER_CALL = 255  # this bounds the memory that pycocotools needs
_RLE_DTYPE = np.dtype(
    [("buffer", object), ("start", "i8"), ("stop", "i8"), ("height", "i4"), ("width", "i4")]
)


def pack_rles(buffers: np.ndarray, spans: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Build a column `[masks]` whose masks may share buffers.

    Args:
        buffers: `[masks]` references to `bytes`.
        spans: `[masks, 2]`, the start and stop of each mask's compressed string in its buffer.
        sizes: `[masks, 2]` or `[2]`, the heights and widths.
    """
    rles = np.zeros(len(buffers), _RLE_DTYPE)
    for name, values in zip(rles.dtype.names or (), (buffers, *spans.T, *sizes.T), strict=True):
        rles[name] = values
    return rles


def build_rle_column(strings: Sequence[bytes], sizes: np.ndarray) -> np.ndarray:
    """Build a column from compressed `strings`, and `sizes` as for `pack_rles`."""
    spans = count_bytes(strings)[:, None] * np.array([0, 1])
    return pack_rles(np.fromiter(strings, object, len(strings)), spans, sizes)


def list_strings(rles: np.ndarray) -> list[bytes]:
    """List the compressed string of each mask."""
    columns = (rles[name].tolist() for name in ("buffer", "start", "stop"))
    return [buffer[start:stop] for buffer, start, stop in zip(*columns, strict=True)]


def get_rle_sizes(rles: np.ndarray) -> np.ndarray:
    """Return the height and width of each mask, as int64 `[masks, 2]`."""
    return np.stack([rles["height"], rles["width"]], axis=1, dtype=np.int64)


def to_rle_dicts(rles: np.ndarray) -> list[dict[str, Any]]:
    """Convert a column to pycocotools' dicts."""
    pairs = zip(get_rle_sizes(rles).tolist(), list_strings(rles), strict=True)
    return [{"size": size, "counts": string} for size, string in pairs]


def parse_rle_dicts(rles: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Convert one or more RLEs of one image, compressed or not, to a column yet to be validated."""
    size = tuple(map(int, rles[0]["size"]))
    if min(size) < 0:
        raise ValueError(f"The `size` of an RLE must not be negative, got {size}.")
    strings = []
    for rle in rles:
        counts = rle["counts"]
        if tuple(rle["size"]) != size:
            raise ValueError(f"The RLEs of one image have the sizes {size} and {rle['size']}.")
        if isinstance(counts, str):
            counts = counts.encode(errors="replace")
        elif not isinstance(counts, bytes):
            counts = codec.frPyObjects({"size": size, "counts": list(counts)}, *size)["counts"]
        strings.append(counts)
    return build_rle_column(strings, np.array(size))


def count_pixels_or_raise(rles: np.ndarray) -> np.ndarray:
    """Count the set pixels of each mask as `[masks]`, or raise if one is invalid."""
    sizes = get_rle_sizes(rles)
    counts = validate_and_count_pixels(list_strings(rles), sizes[:, 0] * sizes[:, 1])
    for height, width in sizes[counts < 0].tolist():
        raise ValueError(
            f"The `counts` of an RLE do not add up to the pixels of its size {(height, width)}."
        )
    return counts


def compute_rle_boxes(rles: np.ndarray) -> np.ndarray:
    """Compute the bounding box of each valid mask, as xywh `[masks, 4]`."""
    return np.concatenate([np.zeros((0, 4)), *map(codec.toBbox, _iter_batches(rles))])


def _iter_batches(rles: np.ndarray) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, len(rles), _MAX_MASKS_PER_CALL):
        yield to_rle_dicts(rles[start : start + _MAX_MASKS_PER_CALL])


def to_dense_masks(rles: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Decode valid RLEs to uint8 `[masks, height, width]`. A size of 0 gives an empty mask."""
    masks = np.zeros((len(rles), *size), np.uint8)
    if len(rows := np.flatnonzero(rles["height"])):
        masks[rows] = codec.decode(to_rle_dicts(rles[rows])).transpose(2, 0, 1)
    return masks


def encode_masks(masks: np.ndarray) -> np.ndarray:
    """Encode `masks [masks, height, width]` as a column."""
    strings = [codec.encode(np.asfortranarray(mask != 0, np.uint8))["counts"] for mask in masks]
    return build_rle_column(strings, np.array(masks.shape[1:]))
