"""Fold over the same label maps several times."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from arraymetrics._array.backend import get_library
from arraymetrics._array.pixels import Pixels, fold_pixels
from arraymetrics._array.typing import Array

# Runs are kept only if they are this long on average, so that they take less memory than the maps.
MIN_CACHED_RUN_LENGTH = 16


def build_pixel_fold(groups: Sequence[Sequence[Array]]) -> Callable[..., Any]:
    """Return `fold_pixels` for `groups`, as a function of `step`, `state` and `bytes_per_pixel`.

    Finding the runs is most of NumPy's work, so later calls reuse those of the first.
    """
    cached: list[Pixels] = []
    max_rows = sum(math.prod(maps[0].shape) for maps in groups) // MIN_CACHED_RUN_LENGTH

    def fold_runs(step: Callable[[Any, Pixels], Any], state: Any, bytes_per_pixel: int) -> Any:
        if cached:
            for pixels in cached:
                state = step(state, pixels)
            return state
        if get_library(groups[0][0]) != "numpy":
            return fold_pixels(step, state, groups, bytes_per_pixel)
        row_count = 0

        def record_step(state: Any, pixels: Pixels) -> Any:
            nonlocal row_count
            row_count += pixels.images.shape[0]
            cached.append(pixels)
            if row_count > max_rows:
                cached.clear()
            return step(state, pixels)

        return fold_pixels(record_step, state, groups, bytes_per_pixel)

    return fold_runs
