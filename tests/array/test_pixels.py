"""`fold_pixels` gives its step every pixel once, by runs, histograms or chunks."""

from collections import Counter

import numpy as np
import pytest

from arraymetrics._array import pixel_runs
from arraymetrics._array.pixels import fold_pixels

# The dtype of a label map, and its smallest value.
VALUE_RANGES = [
    ("?", 0),
    ("i1", -128),
    ("u1", 250),
    (">u2", 65000),
    ("i8", -(2**40)),
    ("u8", 2**62),
]


def make_label_map(generator, shape):
    dtype, low = VALUE_RANGES[generator.integers(len(VALUE_RANGES))]
    size, run_length = np.prod(shape), generator.choice([1, 5, 90])
    values = generator.integers(0, 4, size).repeat(run_length)[:size]
    return (low + values).astype(dtype).reshape(shape)[..., 1:]


@pytest.mark.parametrize("by_image", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_numpy_rows_count_every_pixel_once(monkeypatch, tuning, seed, by_image):
    tuning(chunk_cells=2**9)
    for name in ("MIN_HISTOGRAM_ROWS", "BINCOUNT_ROWS", "TABLE_ROWS"):
        monkeypatch.setattr(pixel_runs, name, 40)
    generator = np.random.default_rng(seed)
    shapes = [(3, 9, 12), (0, 4, 4), (2, 3, 1), (70, 81), (2, 1, 8, 9)]
    groups = [[make_label_map(generator, shape) for _ in range(2)] for shape in shapes]
    groups += [groups[-1], [groups[0][0][0, :2], groups[0][1][0, :2]]]
    images = [
        pair
        for maps in groups
        for pair in zip(*(x[None] if x.ndim == 2 else x for x in maps), strict=True)
    ]
    expected = Counter(
        (index * by_image, *values)
        for index, pair in enumerate(images)
        for values in zip(*(x.ravel().tolist() for x in pair), strict=True)
    )

    def add_rows(totals, pixels):
        columns = pixels.counts, pixels.images * by_image, *pixels.values
        for count, *key in zip(*(column.tolist() for column in columns), strict=True):
            totals[tuple(key)] += count
        return totals

    assert fold_pixels(add_rows, Counter(), groups, by_image=by_image) == expected
