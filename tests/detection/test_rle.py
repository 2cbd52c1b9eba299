"""Compressed run-length encodings are validated and intersected without decoding to pixels."""

import re

import numpy as np
import pytest
from pycocotools import mask as codec

from arraymetrics import mean_average_precision
from arraymetrics._instances.geometry import rle_strings
from arraymetrics._instances.geometry.rle import encode_masks, parse_rle_dicts
from arraymetrics._instances.geometry.rle_intersection import count_rle_intersections
from arraymetrics._instances.geometry.rle_strings import validate_and_count_pixels


@pytest.fixture(autouse=True, params=[2**18, 64], ids=["one batch", "many batches"])
def set_batch_bytes(request, monkeypatch):
    monkeypatch.setattr(rle_strings, "BATCH_BYTES", request.param)


def test_pixels_are_counted_unless_the_string_is_invalid():
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (3, 5), (40, 31), (1500, 2000)]
    masks = [rng.random(size) < fraction for size in sizes for fraction in (0, 1e-5, 0.02, 1)]
    strings = [codec.encode(np.asfortranarray(mask, np.uint8))["counts"] for mask in masks]
    areas, expected = np.array([(mask.size, mask.sum()) for mask in masks]).T
    assert validate_and_count_pixels(strings, areas).tolist() == expected.tolist()
    assert set(validate_and_count_pixels([string[:-1] for string in strings], areas)) == {-1}


def parse_runs(string):
    """Decode a compressed RLE one character at a time, or return None if it is malformed."""
    if not re.fullmatch(rb"([P-o]{0,5}[0-O])+", string):
        return None
    runs = []
    for digits in re.findall(rb"[P-o]*[0-O]", string):
        value = sum(((digit - 48) & 31) << 5 * index for index, digit in enumerate(digits))
        value -= ((digits[-1] - 48) >> 4) << 5 * len(digits)
        runs.append(value + (runs[-2] if len(runs) > 2 else 0))
    return runs


def test_random_rle_strings_are_validated_independently():
    rng = np.random.default_rng(0)
    alphabet = list(b"0123456789:?" * 3 + b"ON@PQoa" * 2 + b"p/\0\xff")
    strings = [bytes(rng.choice(alphabet, rng.integers(9)).tolist()) for _ in range(3000)]
    strings += [b"PPPPP1", b"PPPPPP1", b"5O1"]  # the longest number, a longer one, a negative run
    all_runs = [parse_runs(string) for string in strings]
    areas = np.array([sum(runs or [1]) for runs in all_runs])
    expected = [sum(runs[1::2]) if runs and min(runs) >= 0 else -1 for runs in all_runs]
    assert 500 < expected.count(-1) < 2500
    assert validate_and_count_pixels(strings, areas).tolist() == expected


def test_runs_whose_sum_overflows_32_bits_are_invalid():
    run = 2**29 - 1
    counts = [run, 0] * 8 + [12]  # 2**32 + 4 unset pixels
    string = codec.frPyObjects({"size": [2, 2], "counts": counts}, 2, 2)["counts"]
    assert parse_runs(string) == counts
    assert validate_and_count_pixels([string, b"13"], np.array([4, 4])).tolist() == [-1, 3]


def make_masks(rng, size):
    """Make noise within random rectangles, and masks that are empty, full or set at either end."""
    masks = rng.random((12, *size)) < rng.choice([0.1, 0.6, 1], (12, 1, 1))
    for mask in masks[2:]:
        (top, bottom), (left, right) = (
            np.sort(rng.integers(length + 1, size=2)) for length in size
        )
        mask[:top], mask[bottom:], mask[:, :left], mask[:, right:] = 0, 0, 0, 0
    masks[0], masks[1], masks[2:6, 0, 0], masks[4:8, -1, -1] = 0, 1, 1, 1
    return masks


@pytest.mark.parametrize("seed", range(3))
def test_intersections_equal_those_of_pixels(seed):
    rng = np.random.default_rng(seed)
    sizes = [(1, 1), (1, 9), (7, 1), (5, 6), (70, 45)]
    preds, targets = ([make_masks(rng, size) for size in sizes] for _ in range(2))
    images, pred_slots, target_slots = rng.permutation(np.argwhere(np.ones((5, 12, 12)))).T
    expected = np.array(
        [
            np.count_nonzero(preds[image][pred] & targets[image][target])
            for image, pred, target in zip(images, pred_slots, target_slots, strict=True)
        ]
    )
    columns = [np.concat([*map(encode_masks, masks)]) for masks in (preds, targets)]
    pairs = images * 12 + pred_slots, images * 12 + target_slots
    for min_counts in (np.zeros_like(expected), expected):
        assert count_rle_intersections(*columns, pairs, min_counts).tolist() == expected.tolist()
    pruned = count_rle_intersections(*columns, pairs, expected + 1)
    assert ((pruned == expected) | (pruned == 0)).all()
    assert pruned.sum() < expected.sum()


def test_intersections_of_masks_that_together_exceed_32_bits():
    height = width = 20_000
    area = height * width
    first, second = ([start, 100, area - start - 100] for start in (area - 150, area - 110))
    columns = [
        parse_rle_dicts([{"size": [height, width], "counts": counts}] * 30)
        for counts in (first, second)
    ]
    pairs = np.arange(30), np.arange(30)[::-1]
    assert count_rle_intersections(*columns, pairs, np.zeros(30)).tolist() == [60] * 30


def test_a_negative_size_is_rejected_although_its_area_is_positive():
    image = {"masks": [{"size": [-2, -2], "counts": "04"}], "labels": np.zeros(1, int)}
    with pytest.raises(ValueError, match=r"`size` of an RLE must not be negative, got \(-2, -2\)"):
        mean_average_precision([image | {"scores": np.ones(1)}], [image], iou_type="segm")
