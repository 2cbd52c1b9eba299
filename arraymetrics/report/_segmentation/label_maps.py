"""Keep reduced copies of label maps, and describe what to draw of them."""

import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

PANEL_PIXELS = 440  # the longer side of a panel
NO_REGION = -1

# A function from an image's id to its prediction and its target, as the metric takes them.
MapProvider: TypeAlias = Callable[[Any], tuple[Any, Any]]
# Selects errors by their true and their predicted class indices, which have equal shapes.
ErrorFilter: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


class MapPair(NamedTuple):
    """The class indices or the segment ids of one image, each `[H, W]`, after `subsample_map`."""

    preds: np.ndarray
    target: np.ndarray


class Layer(NamedTuple):
    """The regions of one panel."""

    regions: np.ndarray  # [H, W]: each pixel's region, or `NO_REGION`
    color_keys: np.ndarray  # [regions]: a class index, or for errors an index into `ERROR_COLORS`
    format_label: Callable[[int], str]  # gives the text for a region, or ""


class Layers(NamedTuple):
    """The three panels of one image."""

    target: Layer
    preds: Layer
    errors: Layer


ERROR_COLORS = {"red": (255, 40, 40), "blue": (30, 140, 255), "yellow": (255, 220, 0)}
RED, BLUE, YELLOW = range(len(ERROR_COLORS))


class StoredMaps:
    """Compressed copies of label maps, which take a few kilobytes each."""

    def __init__(self, images: Iterable[MapPair]) -> None:
        self._entries = [
            [(zlib.compress(array.tobytes(), 1), array.dtype, array.shape) for array in maps]
            for maps in images
        ]

    def load_maps(self, index: int) -> MapPair:
        """Decompress the maps of the image at `index`."""
        preds, target = (
            np.frombuffer(zlib.decompress(content), dtype).reshape(shape)
            for content, dtype, shape in self._entries[index]
        )
        return MapPair(preds, target)


def subsample_map(array: Any) -> Any:
    """Skip rows and columns of `[..., H, W]`, of any library, that a panel cannot show."""
    step = max(max(array.shape[-2:]) // PANEL_PIXELS, 1)
    return array[..., ::step, ::step]
