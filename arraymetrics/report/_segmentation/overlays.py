"""Draw the layers of an image as panels with labels, on its photograph if there is one."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics.report._html import Label, Panel
from arraymetrics.report._image_source import Image, ImageSource
from arraymetrics.report._names import get_display_width
from arraymetrics.report._segmentation.label_maps import (
    ERROR_COLORS,
    NO_REGION,
    PANEL_PIXELS,
    Layer,
    Layers,
)

# Colors that are easy to tell apart, the most distinct first.
_CLASS_COLORS = np.frombuffer(
    bytes.fromhex(
        "1f77d4 ff8f1e 2cb02c 9f5fd8 f2dc30 17c6d7 f070c8 8c563b b8e986 d63a3a "
        "aec7f8 0a6b5c ffc9a0 3a2f9e 8a8a10 f4f4f4 8e1650 7fffd4 d9b8ff 6e7f90"
    ),
    np.uint8,
).reshape(-1, 3)
_BLANK_LEVEL = 40  # the gray of a canvas without a photograph
_CLASS_OPACITY, _ERROR_OPACITY = 0.55, 0.75
_ERROR_BACKGROUND_BRIGHTNESS = 0.6
_OUTLINE_BRIGHTNESS = 0.45
_JPEG_QUALITY = 80
_MAX_LABELS = 7  # in one panel
_MAX_LABEL_LENGTH = 44
_LABEL_HEIGHT, _CHARACTER_WIDTH = 22, 7.5  # in pixels, generously
_MIN_LABELED_FRACTION = 0.004  # of a panel's area, except for its first label


class Overlay(NamedTuple):
    """A rendered layer."""

    pixels: np.ndarray  # [H, W, 3]
    labels: list[Label]

    def encode_panel(self, caption: str) -> Panel:
        """Convert it to a part of a page."""
        jpeg = io.BytesIO()
        Image.fromarray(self.pixels).save(jpeg, "JPEG", quality=_JPEG_QUALITY, optimize=True)
        return Panel(caption, jpeg.getvalue(), self.labels)


def render_layers(
    layers: Layers, class_count: int, source: ImageSource, image: int
) -> dict[str, Overlay]:
    """Render the target, the prediction and the errors of an image, under those captions."""
    target, preds, errors = (layer._replace(regions=_resize_map(layer.regions)) for layer in layers)
    photograph = _load_photograph(source, image, *target.regions.shape)
    class_colors = _choose_class_colors(class_count, (target, preds))
    if photograph is None:
        canvas, opacity = np.full((*target.regions.shape, 3), _BLANK_LEVEL, np.uint8), 1.0
    else:
        canvas, opacity = photograph, _CLASS_OPACITY
    is_error = errors.regions != NO_REGION
    target_overlay = _render_layer(target, class_colors, canvas, opacity, is_error)
    context = target_overlay.pixels if photograph is None else photograph
    gray = context.mean(axis=2, keepdims=True) * _ERROR_BACKGROUND_BRIGHTNESS
    error_colors = np.array(list(ERROR_COLORS.values()))
    return {
        "target": target_overlay,
        "prediction": _render_layer(preds, class_colors, canvas, opacity, is_error),
        "errors": _render_layer(errors, error_colors, gray, _ERROR_OPACITY, is_error),
    }


def _resize_map(regions: np.ndarray) -> np.ndarray:
    """Resize `regions [H, W]` by nearest neighbors, so that its longer side fits a panel."""
    scale = PANEL_PIXELS / max(regions.shape)
    new_sizes = [max(round(size * scale), 1) for size in regions.shape]
    rows, columns = (
        ((np.arange(new_size) + 0.5) * size / new_size).astype(int)
        for size, new_size in zip(regions.shape, new_sizes, strict=True)
    )
    return regions[rows[:, None], columns]


def _load_photograph(source: ImageSource, image: int, height: int, width: int) -> Any:
    """Load an image as `[height, width, 3]`, or return None. Label maps are often resized."""
    decoded = source.decode_image(
        image,
        source.locate_image(image),
        lambda stored_width, stored_height: (stored_width - stored_height) * (width - height) > 0,
        lambda full_width, full_height: max(width / full_width, height / full_height),
    )
    if decoded is None:
        return None
    return np.asarray(decoded.pixels.resize((width, height), Image.Resampling.BILINEAR))


def _choose_class_colors(class_count: int, layers: Sequence[Layer]) -> np.ndarray:
    """Choose colors `[classes, 3]`: fixed ones if they suffice, or else by area in this image."""
    if class_count <= len(_CLASS_COLORS):
        return _CLASS_COLORS
    areas = np.zeros(class_count)
    for layer in layers:
        areas += np.bincount(layer.color_keys, _count_region_pixels(layer), class_count)
    ranks = np.argsort(np.argsort(-areas, kind="stable"))
    return _CLASS_COLORS[ranks % len(_CLASS_COLORS)]


def _count_region_pixels(layer: Layer) -> np.ndarray:
    return np.bincount(layer.regions[layer.regions != NO_REGION], minlength=len(layer.color_keys))


def _render_layer(
    layer: Layer, colors: np.ndarray, canvas: np.ndarray, opacity: float, is_error: np.ndarray
) -> Overlay:
    """Blend the regions into `canvas [H, W, 1 or 3]`, and outline those of equal color."""
    regions = layer.regions
    keys = np.append(layer.color_keys, [NO_REGION]).astype(int)[regions]
    is_filled = (regions != NO_REGION)[:, :, None]
    pixels = np.where(is_filled, colors[keys] * opacity + canvas * (1 - opacity), canvas)
    is_outline = np.zeros(regions.shape, bool)
    is_outline[1:] |= (regions[1:] != regions[:-1]) & (keys[1:] == keys[:-1])
    is_outline[:, 1:] |= (regions[:, 1:] != regions[:, :-1]) & (keys[:, 1:] == keys[:, :-1])
    pixels[is_outline] *= _OUTLINE_BRIGHTNESS
    return Overlay(pixels.astype(np.uint8), list(_iter_labels(layer, is_error)))


def _iter_labels(layer: Layer, is_error: np.ndarray) -> Iterator[Label]:
    """Label the regions with most pixels in `is_error [H, W]`, then the largest, if they fit."""
    regions, areas = layer.regions, _count_region_pixels(layer)
    error_areas = _count_region_pixels(layer._replace(regions=regions[is_error]))
    height, width = regions.shape
    depths = np.minimum(_measure_row_depths(regions), _measure_row_depths(regions.T).T)
    boxes: list[tuple[float, float, float]] = []  # the center's x and y, and half of the width
    for region in np.lexsort((-areas, -error_areas))[: np.count_nonzero(areas)].tolist():
        if len(boxes) == _MAX_LABELS:
            return
        is_small = areas[region] < _MIN_LABELED_FRACTION * regions.size
        if (boxes and is_small) or not (text := layer.format_label(region)):
            continue
        text = text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}…"
        half_width = (get_display_width(text) + 1) * _CHARACTER_WIDTH / 2
        row, column = divmod(int(np.where(regions == region, depths, 0).argmax()), width)
        if areas[region] < 2 * half_width * _LABEL_HEIGHT:  # the label would hide the region
            offset = _LABEL_HEIGHT // 2 + int(depths[row, column])
            row += offset if row + offset < height - _LABEL_HEIGHT / 2 else -offset
        x = width / 2 if 2 * half_width > width else np.clip(column, half_width, width - half_width)
        y = np.clip(row, _LABEL_HEIGHT / 2, max(height - _LABEL_HEIGHT / 2, height / 2))
        if not any(
            abs(x - other_x) < half_width + other_half_width and abs(y - other_y) < _LABEL_HEIGHT
            for other_x, other_y, other_half_width in boxes
        ):
            boxes.append((x, y, half_width))
            yield Label(text, float(x / width), float(y / height))


def _measure_row_depths(regions: np.ndarray) -> np.ndarray:
    """Measure each pixel's distance `[H, W]`, from 1, to the nearer end of its run in its row."""

    def measure_from_start(values: np.ndarray) -> np.ndarray:
        columns = np.arange(values.shape[1])
        is_start = np.diff(values, axis=1, prepend=values[:, :1]) != 0
        return columns + 1 - np.maximum.accumulate(np.where(is_start, columns, 0), axis=1)

    return np.minimum(measure_from_start(regions), measure_from_start(regions[:, ::-1])[:, ::-1])
