"""Find the best channel of each pixel of images whose channels come first."""

import math

import numpy as np

from arraymetrics._array.backend import cast, get_library, get_namespace
from arraymetrics._array.loops import map_concurrently
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array, as_native

# NumPy reads a chunk twice, so it should fit in the cache, yet have rows that amortize a loop.
NUMPY_CHUNK_SIZE = 2**18
NUMPY_MIN_CHUNK_PIXELS = 2**10
NUMPY_MIN_THREADED_SIZE = 2**21


def find_best_channels(values: Array) -> tuple[Array, Array]:
    """Find the first channel with each pixel's maximum, in floats `[..., channels, height, width]`.

    Returns:
        The channels as int16 `[images, height, width]`, and the number of pixels in each image that
        have a NaN, `[images]`. The channel of such a pixel is unspecified.
    """
    xp, library = get_namespace(values), get_library(values)
    *leading_shape, channel_count, height, width = values.shape
    image_count = math.prod(leading_shape)
    values = xp.reshape(values, (image_count, channel_count, height * width))
    if library == "numpy":
        channels, is_nan = _find_best_channels_numpy(as_native(values))
    elif library == "torch":
        maxima, channels = as_native(values).max(1)
        is_nan = maxima.isnan()
    else:
        channels, is_nan = xp.argmax(values, axis=1), xp.any(xp.isnan(values), axis=1)
    return xp.reshape(cast(channels, xp.int16), (image_count, height, width)), sum_int(is_nan, 1)


def _find_best_channels_numpy(values: np.ndarray) -> tuple[Array, Array]:
    """Return the best channels of `values [images, channels, pixels]`, and where there is a NaN.

    `np.argmax` would transpose the values, whereas `max` is vectorized across pixels. A second
    `max` finds the channel: each occurrence of the maximum gets a weight, the first the largest.
    """
    image_count, channel_count, pixel_count = values.shape
    channels = np.empty((image_count, pixel_count), np.int16)
    is_nan = np.empty((image_count, pixel_count), bool)
    weights = np.arange(channel_count, 0, -1).astype(np.min_scalar_type(channel_count))[:, None]
    step = max(NUMPY_CHUNK_SIZE // channel_count, NUMPY_MIN_CHUNK_PIXELS)
    image_step = max(step // max(pixel_count, 1), 1)

    def reduce_region(region: tuple[slice, slice]) -> None:
        chunk = values[region[0], :, region[1]]
        maxima = chunk.max(1, keepdims=True)
        is_nan[region] = np.isnan(maxima[:, 0])
        channels[region] = channel_count - ((chunk == maxima).view(np.uint8) * weights).max(1)

    regions = [
        (slice(image, image + image_step), slice(start, start + step))
        for image in range(0, image_count, image_step)
        for start in range(0, pixel_count, step)
    ]
    if values.size >= NUMPY_MIN_THREADED_SIZE:
        map_concurrently(reduce_region, regions, values)
    else:
        for region in regions:
            reduce_region(region)
    return as_native(channels), as_native(is_nan)
