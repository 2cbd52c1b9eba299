"""The scores of panoptic quality, and the fixed-point sums of IoUs from which they are computed."""

from arraymetrics._array.backend import (
    as_floats,
    cast,
    divide,
    get_namespace,
)
from arraymetrics._array.typing import Array

# An IoU is summed as 48 fractional bits, in digits with a counter each. The sums are therefore the
# same in every order and on every device, with or without 64-bit types.
DIGIT_COUNT, DIGIT_BITS = 4, 12


def compute_iou_digits(intersections: Array, unions: Array, max_union: int) -> list[Array]:
    """Divide by long division, and return `DIGIT_COUNT` digits `[...]`, the highest first.

    Args:
        intersections: Integers `[...]`.
        unions: Positive integers `[...]` of the same dtype.
        max_union: An upper bound of `unions`, which determines how many bits one step can give.
    """
    xp = get_namespace(unions)
    free_bits = xp.iinfo(unions.dtype).bits - 1 - max_union.bit_length()
    step_bits = max(bits for bits in range(1, free_bits + 1) if DIGIT_BITS % bits == 0)
    digits: list[Array] = []
    remainders = intersections
    for _ in range(DIGIT_COUNT):
        for step in range(DIGIT_BITS // step_bits):
            dividends = remainders << step_bits
            quotients, remainders = dividends // unions, dividends % unions
            digits.append((digits.pop() << step_bits) + quotients if step else quotients)
    return digits


def decode_iou_sums(digit_sums: Array) -> Array:
    """Convert sums of digits `[..., DIGIT_COUNT]` to sums of IoUs `[...]`."""
    digit_sums, scale = as_floats(digit_sums), 2.0**-DIGIT_BITS
    total = digit_sums[..., -1] * scale
    for index in reversed(range(DIGIT_COUNT - 1)):
        total = (digit_sums[..., index] + total) * scale
    return total


def compute_scores(
    true_positives: Array,
    false_positives: Array,
    false_negatives: Array,
    iou_sums: Array,
    is_thing: Array,
) -> dict[str, Array]:
    """Compute PQ, SQ and RQ from floats `[..., classes]` and the flags `is_thing [classes]`.

    Returns:
        `pq`, `sq` and `rq`, their means `_things` and `_stuff`, all `[...]`, and `_per_class`. A
        class without any count is NaN and is left out of the means. A mean of no class is NaN.
    """
    xp = get_namespace(iou_sums)
    denominators = true_positives + 0.5 * (false_positives + false_negatives)
    is_present = denominators > 0
    denominators = xp.where(is_present, denominators, 1.0)
    per_class = {
        "pq": divide(iou_sums, denominators),
        "sq": divide(iou_sums, xp.where(true_positives > 0, true_positives, 1.0)),
        "rq": divide(true_positives, denominators),
    }
    groups = {"": is_present, "_things": is_present & is_thing, "_stuff": is_present & ~is_thing}
    result = {}
    for suffix, is_member in groups.items():
        weights = cast(is_member, iou_sums.dtype)
        counts = xp.sum(weights, axis=-1)
        counts = xp.where(counts > 0, counts, xp.nan)
        for name, scores in per_class.items():
            result[name + suffix] = divide(xp.sum(scores * weights, axis=-1), counts)
    for name, scores in per_class.items():
        result[f"{name}_per_class"] = xp.where(is_present, scores, xp.nan)
    return result
