"""Each library-specific implementation of an operation equals the portable implementation.

All values are integers or are only compared, so the results must be exactly equal.
"""

import functools
import re
from typing import Any, NamedTuple

import numpy as np
import pytest

from arraymetrics._array import (
    bitmask,
    bits,
    indexing,
    loops,
    ranks,
    rows,
    scans,
    segments,
    sequences,
    sorting,
)
from arraymetrics._array.argmax import find_max_and_argmax
from arraymetrics._array.backend import (
    arange,
    cast,
    clamp,
    full,
    get_index_dtype,
    get_max_float_dtype,
    get_namespace,
)
from arraymetrics._array.pytree import list_leaves
from arraymetrics._array.range_join import Bound, Join, fold_pairs
from arraymetrics._array.sorting import sort_order, sort_order_within, unique_inverse
from tests.backends import Backend, to_numpy

PORTABLE = Backend("strict")
EAGER, NATIVE = ("numpy", "torch"), ("numpy", "torch", "jax")
partial, rng = functools.partial, np.random.default_rng(0)


class Case(NamedTuple):
    function: Any
    arguments: tuple
    backends: tuple[str, ...]
    constants: dict[str, int]  # overrides, by "module.CONSTANT" below `arraymetrics._array`
    tuning: dict[str, int]  # overrides of the tuning table


def make_case(function, *arguments, backends=NATIVE, constants=None, **tuning):
    return Case(function, arguments, backends, constants or {}, tuning)


def make_ints(*shape, low=0, high=5):
    """Return random integers. The default range is small, so that there are ties."""
    return rng.integers(low, high, shape)


def make_flags(*shape, probability=0.5):
    return rng.random(shape) < probability


def make_scores(count, dtype=np.float32):
    return rng.choice([-np.inf, -1.5, -0.0, 0.0, 1e-30, 0.25, 3e38, np.inf], count).astype(dtype)


def make_logits(width, dtype=np.float32, special_value=None):
    """Return rows with tied maxima. One row is constant, and one has its maximum last."""
    values = make_ints(4, 6, width, low=-width, high=0).astype(dtype)
    values[0, 0], values[0, 1, -1] = -3, 1
    if special_value is None:
        return values
    return np.where(make_flags(*values.shape, probability=1 / width), special_value, values)


def make_masks(count, height, width):
    """Return masks with set pixels in half of their rows, so that some tiles are empty."""
    top, y = make_ints(count, 1, 1, low=-5, high=height // 2), np.arange(height)[:, None]
    return make_flags(count, height, width) & (y >= top) & (y < top + height // 2)


def make_words(dtype):
    limits = np.iinfo(dtype)
    random_words = rng.integers(limits.min, limits.max, 40, dtype)
    return np.append(random_words, np.array([0, -1, limits.min, limits.max], dtype))


def run_scatter_variants(table, index, values):
    # With "set", any value of a repeated index may be stored, so those values must be equal.
    updates = dict.fromkeys(("add", "min", "max"), values) | {"set": indexing.take(-table, index)}
    return [indexing.scatter(table + 0, index, new, combine) for combine, new in updates.items()]


def run_cummax_on_copy(values):
    return scans.cummax(values + 0)  # `cummax` may overwrite its argument


def run_cumsum_variants(values):
    return [
        scans.cumsum(values, axis, initial=initial)
        for axis in range(values.ndim)
        for initial in (False, True)
    ]


def run_sum_variants(values):
    return [scans.sum_int(values, axis) for axis in (None, *range(values.ndim))]


def run_clamp_variants(values):
    return clamp(values, 1), clamp(values, high=3), clamp(values, 1, 3)


def run_shift_variants(values):
    return [sequences.shift_columns(values, offset) for offset in (-7, -1, 0, 2, 7)]


def compute_count_differences(flags, positions):
    """Subtract the offset of each row, which `count_cumulatively` leaves unspecified."""
    inclusive, exclusive = scans.count_cumulatively(flags, positions)
    return inclusive - exclusive[..., :1], exclusive - exclusive[..., :1]


def count_before_positions(flags, positions):
    return scans.build_prefix_counter(flags)(positions)


def sort_within_segments(counts, *keys):
    return sort_order_within(segments.make_segments(counts, keys[0].shape[0]), keys)


def rank_within_groups(counts, group, key):
    """Return the ranks of the rows with a non-negative group, and whether they are in order."""
    xp, parts = get_namespace(key), segments.make_segments(counts, key.shape[0])
    order, rank = ranks.rank_within(parts, group, key, group >= 0)
    ids, sorted_group, sorted_rank = rows.take_rows((parts.ids, group, rank), order)
    is_same_group = (ids[:, None] == ids) & (sorted_group[:, None] == sorted_group)
    positions = arange(key.shape[0], key)
    earlier_count = scans.sum_int(is_same_group & (positions < positions[:, None]), 1)
    is_in_order = xp.all((earlier_count == sorted_rank) | (sorted_group < 0))
    return xp.where(group >= 0, rank, -1), xp.sort(order), is_in_order


def sort_prefixes(key, counts):
    """Sort the first `count` rows for each count. Later rows get the largest key."""
    xp, positions = get_namespace(key), arange(key.shape[0], key)

    def sort_prefix(count):
        return sort_order([xp.where(positions < count, key, 99)], count[0])

    return loops.map_groups(lambda count: sort_prefix(count)[None, :], counts, 1)


def find_padded_valid_rows(is_valid):
    """Return `find_valid_rows` padded with zeros, which is the same for every library."""
    positions, count = rows.find_valid_rows(is_valid)
    positions = indexing.mask_rows(indexing.take(is_valid, positions), positions)
    zeros = full(is_valid.shape[0] - positions.shape[0], 0, positions)
    return get_namespace(is_valid).concat([positions, zeros]), count


def count_valid_per_segment(is_valid, counts):
    padded_segments = segments.make_segments(counts, is_valid.shape[0])
    return segments.drop_padding_segments(is_valid, padded_segments, is_valid)[0].counts


def fold_and_map_rows(values, count):
    def add_chunk(total, chunk):
        return total + scans.sum_int(chunk)

    total = rows.fold_rows(add_chunk, full((), 0, count), values, count, 1)
    return total, rows.map_rows(lambda chunk: 2 * chunk, values, 1, count, values.dtype)


def count_down(values):
    def decrement_values(total, remaining):
        remaining = clamp(remaining - 1, 0)
        return total + scans.sum_int(remaining), remaining, remaining > 0

    return rows.iterate_while_active(decrement_values, full((), 0, values), values, values > 0)


def sum_first_rows(table, count):
    slices = sequences.unstack(table)

    def add_row(index, total):
        # Steps from `count` on may run, and must have no effect.
        return total + slices[index] * cast(index < count, table.dtype)

    return sequences.fori_loop(count, table.shape[0], add_row, table[0, :] * 0, table)


def run_cond_variants(values, conditions):
    return [loops.cond(conditions[index], lambda state: state + 1, values) for index in range(2)]


def count_joined_pairs(left_counts, left_key, right_counts, right_key, bounds):
    """Return how many times the join produces each pair that satisfies `bounds`."""
    height, width = left_key.shape[0], right_key.shape[0]
    left = segments.make_segments(left_counts, height)
    right = segments.make_segments(right_counts, width)

    def filter_pairs(left_index, right_index, is_valid):
        for value, low, high in bounds:  # the join may produce pairs that violate them
            value = indexing.take(value, left_index)
            low, high = rows.take_rows((low, high), right_index)
            is_valid = is_valid & (low <= value) & (value <= high)
        return left_index * width + right_index, is_valid

    def add_pairs(counts, pair_index, is_valid):
        return counts + indexing.segment_sum(pair_index, height * width, is_valid)

    join = Join(left, left_key, right, right_key, [Bound(*bound) for bound in bounds])
    order, zeros = arange(height, left_key), full(height * width, 0, left_key)
    return fold_pairs(join, order, filter_pairs, add_pairs, zeros)


def make_join_inputs(left_counts, right_counts, bound_count):
    height, width = sum(left_counts), sum(right_counts)
    left = np.array(left_counts), make_ints(height, low=-1, high=2)
    right = np.array(right_counts), make_ints(width, low=-1, high=2)
    lows = [make_ints(width) - 0.5 for _ in range(bound_count)]
    return *left, *right, [(1.0 * make_ints(height), low, low + 3) for low in lows]


def count_mask_pixels(left_arrays, right_arrays):
    """Return the area of each mask, and the intersection of each pair."""
    left, right = (bitmask.pack_bits(arrays, arrays[0]) for arrays in (left_arrays, right_arrays))
    height, width = left.counts.shape[0], right.counts.shape[0]
    pair_index = arange(height * width, left.counts)
    count, pairs = full((), height * width, pair_index), (pair_index // width, pair_index % width)
    intersections = bitmask.count_intersections(left, right, pairs, count, 0 * pair_index)
    return left.counts, right.counts, intersections


def make_mask_inputs(*shape, true_value=True):
    left_arrays = [make_masks(count, *shape) * true_value for count in (3, 0, 2)]
    return left_arrays, [make_masks(4, *shape) * true_value]


def run_sparse_flag_operations(values, flags):
    return (
        scans.reduce_any_per_row(flags),
        scans.count_per_row(flags),
        scans.replace_where(values, flags, -1),
    )


def make_length_masks(lengths):
    return [sequences.make_length_mask(lengths, width) for width in (0, 4, 127, 128)]


def bind_pack_left(width):
    return partial(sequences.pack_left, width=width)


WITH_64_BITS = ("numpy", "torch", "jax64")  # for values that need 64 bits
EMPTY, EQUAL_COUNTS, RAGGED_COUNTS = (
    make_ints(0),
    np.array([12, 12, 12]),
    np.array([0, 20, 1, 0, 15]),
)
EXTREME_INTS = rng.choice([-(2**63), -(2**40), -1, 0, 2**32, 2**32 + 1, 2**63 - 1], 36)
KEYS = make_ints(36, low=-2), make_scores(36)
PADDED_GROUPS = np.where(np.arange(36) % 9 < 7, np.arange(36) ** 2 % 5 - 1, -1)
LABELS = rng.permutation(20) % 5

# Segments of unequal length, and for some operations empty arrays, occur only in eager libraries.
CASES = {
    "clamp": make_case(run_clamp_variants, make_ints(30)),
    "clamp, many": make_case(
        run_clamp_variants,
        make_ints(30),
        backends=EAGER,
        constants={"backend.NUMPY_CLIP_MIN_SIZE": 1},
    ),
    "take": make_case(indexing.take, make_ints(7, 3), make_ints(9)),
    "take, one column": make_case(indexing.take, make_ints(7, 1), make_ints(9)),
    "take, by a grid": make_case(indexing.take, make_ints(7, 3), make_ints(2, 4)),
    "take, columns": make_case(partial(indexing.take, axis=1), make_ints(3, 7), make_ints(9)),
    "take, empty": make_case(indexing.take, make_ints(7, 3), EMPTY),
    "transpose_contiguous": make_case(
        lambda x: indexing.transpose_contiguous(x, get_max_float_dtype(x)), make_ints(7, 3)
    ),
    "scatter": make_case(
        run_scatter_variants, make_ints(7), make_ints(30), make_ints(30, low=-9, high=9)
    ),
    "scatter, one column": make_case(
        run_scatter_variants,
        make_ints(7, 1),
        make_ints(30),
        make_ints(30, 1, low=-9),
        backends=EAGER,
    ),
    "scatter, rows": make_case(
        run_scatter_variants, make_ints(7, 3), make_ints(30), make_ints(30, 3, low=-9, high=9)
    ),
    "scatter, empty": make_case(run_scatter_variants, make_ints(7, 3), EMPTY, make_ints(0, 3)),
    "mask_rows": make_case(indexing.mask_rows, make_flags(9), make_ints(9, 2, low=-4)),
    "segment_sum": make_case(
        lambda index, x: indexing.segment_sum(index, 7, x), make_ints(30), make_flags(30, 2)
    ),
    "popcount": make_case(bits.popcount, make_words(np.int32)),
    "popcount, 64 bits": make_case(bits.popcount, make_words(np.int64), backends=WITH_64_BITS),
    "cummax": make_case(scans.cummax, make_ints(33, low=-99, high=9)),
    "cummax, rows": make_case(scans.cummax, make_ints(9, 4, low=-9)),
    "cummax, wide rows": make_case(
        run_cummax_on_copy,
        make_ints(9, 4, low=-9),
        backends=EAGER,
        constants={"scans.NUMPY_ACCUMULATE_MAX_ROW_BYTES": 1},
    ),
    "cummax, empty": make_case(scans.cummax, EMPTY, backends=EAGER),
    "cumsum": make_case(run_cumsum_variants, make_ints(5, 7, low=-4)),
    "cumsum, flags": make_case(run_cumsum_variants, make_flags(300)),
    "cumsum, empty": make_case(run_cumsum_variants, make_ints(0, 3)),
    "sum_int": make_case(run_sum_variants, make_ints(300, high=100).astype(np.int8)),
    "sum_int, up to a byte": make_case(run_sum_variants, make_flags(127, 128, probability=1)),
    "sum_int, empty": make_case(run_sum_variants, make_flags(0)),
    "sparse flags": make_case(
        run_sparse_flag_operations, make_ints(4, 6), make_flags(4, 6), backends=EAGER
    ),
    "sparse flags, none set": make_case(
        run_sparse_flag_operations, make_ints(4, 6), make_flags(4, 6, probability=0), backends=EAGER
    ),
    "count_true_by_name": make_case(
        scans.count_true_by_name,
        {"a": make_flags(9), "b": make_flags(9, probability=0)},
        backends=EAGER,
    ),
    "count_cumulatively": make_case(
        compute_count_differences, make_flags(2, 3, 9), np.array([0, 4, 4, 9])
    ),
    "build_prefix_counter": make_case(
        count_before_positions, make_flags(128), np.array([[0, 4, 4, 63], [64, 65, 127, 128]])
    ),
    "sort": make_case(sort_order, KEYS),
    "sort, float64 that fits float32": make_case(
        sort_order, [make_scores(36).astype(float)], backends=EAGER
    ),
    "sort, float64": make_case(
        sort_order, [make_ints(36), 1e-12 * make_ints(36, low=-4) - 1], backends=WITH_64_BITS
    ),
    "sort, many passes": make_case(
        sort_order, [EXTREME_INTS, make_scores(36), EXTREME_INTS[::-1]], backends=WITH_64_BITS
    ),
    "sort, equal keys": make_case(sort_order, [0 * make_ints(36)], backends=EAGER),
    "sort, empty": make_case(sort_order, [EMPTY]),
    "sort, prefixes": make_case(
        sort_prefixes, make_ints(54), np.array([0, 2, 3, 6, 7, 18, 19, 54])
    ),
    "sort, long digits": make_case(
        sort_order, KEYS, backends=("jax",), constants={"radix.SHORT_DIGIT_MAX_ROWS": 1}
    ),
    "sort within": make_case(sort_within_segments, EQUAL_COUNTS, *KEYS),
    "sort within, wide": make_case(
        sort_within_segments,
        EQUAL_COUNTS,
        *KEYS,
        constants={"sorting.RANK_SORT_MAX_WIDTH": 1, "sorting.MAX_PADDING_FACTOR": 0},
    ),
    "sort within, ragged": make_case(
        sort_within_segments, RAGGED_COUNTS, EXTREME_INTS, *KEYS, backends=EAGER
    ),
    "sort within, empty": make_case(sort_within_segments, 0 * EQUAL_COUNTS, EMPTY, backends=EAGER),
    "rank within": make_case(rank_within_groups, EQUAL_COUNTS, PADDED_GROUPS, KEYS[-1]),
    "rank within, subnormal keys": make_case(
        rank_within_groups, EQUAL_COUNTS, PADDED_GROUPS, make_ints(36).astype("i4").view("f4")
    ),
    "rank within, wide": make_case(
        rank_within_groups, EQUAL_COUNTS, PADDED_GROUPS, KEYS[-1], counted_rank_width=1
    ),
    "segment ids": make_case(lambda counts: segments.expand_segment_ids(counts, 36), RAGGED_COUNTS),
    "segment ids, empty": make_case(
        lambda counts: segments.expand_segment_ids(counts, 0), EMPTY, backends=EAGER
    ),
    "drop_padding_segments": make_case(count_valid_per_segment, make_flags(36), EQUAL_COUNTS),
    "find_valid_rows": make_case(find_padded_valid_rows, make_flags(30)),
    "find_valid_rows, none valid": make_case(find_padded_valid_rows, make_flags(30, probability=0)),
    "rows in one chunk": make_case(fold_and_map_rows, make_ints(30), np.array(30)),
    "rows in many chunks": make_case(fold_and_map_rows, make_ints(30), np.array(30), chunk_cells=7),
    "rows, empty": make_case(fold_and_map_rows, EMPTY, np.array(0), backends=EAGER),
    "iterate_while_active": make_case(count_down, make_ints(30)),
    "cond": make_case(run_cond_variants, make_ints(3), np.array([True, False])),
    "map_groups": make_case(
        partial(loops.map_groups, scans.cumsum, max_rows=4, use_threads=True), make_ints(9, 4)
    ),
    "fori_loop": make_case(sum_first_rows, make_ints(7, 3), np.array(4)),
    "fori_loop, count above max_count": make_case(sum_first_rows, make_ints(7, 3), np.array(9)),
    "shift_columns": make_case(run_shift_variants, make_ints(4, 6)),
    "shift_columns, no columns": make_case(run_shift_variants, make_ints(4, 0)),
    "shift_columns, no rows": make_case(run_shift_variants, make_ints(0, 6), backends=EAGER),
    "shift_columns, transposed": make_case(
        lambda x: run_shift_variants(x.T), make_ints(4, 6), backends=EAGER
    ),
    "length_mask": make_case(make_length_masks, np.array([-1, 0, 3, 4, 127, 200]), backends=EAGER),
    "pack_left": make_case(
        bind_pack_left(9), make_ints(9, 7), make_flags(9, 7, probability=np.arange(9)[:, None] / 8)
    ),
    "pack_left, minimum width": make_case(
        bind_pack_left(None), make_ints(5, 20), make_flags(5, 20), backends=("numpy",)
    ),
    "pack_left, no columns": make_case(bind_pack_left(None), make_ints(4, 0), make_flags(4, 0)),
    "pack_left, no rows": make_case(bind_pack_left(3), make_ints(0, 3), make_flags(0, 3)),
    "argmax": make_case(find_max_and_argmax, make_logits(20, special_value=np.nan)),
    "argmax, empty": make_case(
        find_max_and_argmax, make_logits(60)[:0], constants={"argmax.SPECIALIZED_MIN_SIZE": 0}
    ),
    "argmax, integers": make_case(
        find_max_and_argmax, make_logits(60, np.int32), constants={"argmax.SPECIALIZED_MIN_SIZE": 1}
    ),
    **{
        f"argmax, many rows of {width} with {special_value}": make_case(
            find_max_and_argmax,
            make_logits(width, special_value=special_value),
            constants={
                "argmax.SPECIALIZED_MIN_SIZE": 1,
                "argmax.NUMPY_CHUNK_SIZE": 64,
                "argmax.LONG_ROW_MIN_WIDTH": 128,
            },
        )
        for width in (19, 300, 1100)
        for special_value in (-np.inf, np.nan)
    },
    "join": make_case(count_joined_pairs, *make_join_inputs([20, 20], [35, 35], bound_count=2)),
    "join, in chunks": make_case(
        count_joined_pairs, *make_join_inputs([20] * 3, [9] * 3, bound_count=0), chunk_cells=8
    ),
    "join, ragged": make_case(
        count_joined_pairs,
        *make_join_inputs([9, 0, 30, 4], [5, 6, 40, 0], bound_count=1),
        backends=EAGER,
    ),
    "join, empty": make_case(
        count_joined_pairs, *make_join_inputs([0, 0], [3, 4], bound_count=1), backends=EAGER
    ),
    "bitmasks": make_case(count_mask_pixels, *make_mask_inputs(96, 64)),
    "bitmasks, odd sizes": make_case(count_mask_pixels, *make_mask_inputs(101, 67), chunk_cells=64),
    "bitmasks, few tiles": make_case(
        count_mask_pixels,
        *make_mask_inputs(96, 64),
        backends=EAGER,
        constants={"bitmask.tiles.CHUNK_TILES": 1},
    ),
    "bitmasks, long rows": make_case(count_mask_pixels, *make_mask_inputs(4, 4100), backends=EAGER),
    "bitmasks, 255": make_case(
        count_mask_pixels, *make_mask_inputs(96, 64, true_value=np.uint8(255)), backends=EAGER
    ),
    "bitmasks, 256": make_case(
        count_mask_pixels, *make_mask_inputs(96, 64, true_value=np.int32(256)), backends=EAGER
    ),
    "bitmasks, full": make_case(
        count_mask_pixels, *2 * [[make_flags(2, 255, 64, probability=1)]], backends=EAGER
    ),
    "bitmasks, empty": make_case(
        count_mask_pixels, [make_flags(0, 8, 8)], [make_flags(2, 8, 8)], backends=EAGER
    ),
}


def assert_trees_equal(actual, expected, like):
    actual, expected = list_leaves(to_numpy(actual)), list_leaves(to_numpy(expected))
    assert expected
    is_32_bit = get_index_dtype(like) == get_namespace(like).int32
    for actual_leaf, expected_leaf in zip(actual, expected, strict=True):
        if is_32_bit and expected_leaf.dtype.itemsize == 8:
            expected_leaf = expected_leaf.astype(f"{expected_leaf.dtype.kind}4")
        np.testing.assert_array_equal(actual_leaf, expected_leaf, strict=True)


def make_test(case):
    """Return a test function for `case`. `parametrize` cannot give each case other backends."""

    @pytest.mark.backends(*case.backends)
    def test(backend, tuning, monkeypatch):
        portable = Backend("strict32") if backend.is_mps else PORTABLE
        expected = case.function(*portable.convert(case.arguments))
        tuning(**case.tuning)
        for name, value in case.constants.items():
            monkeypatch.setattr(f"arraymetrics._array.{name}", value)
        # Use a new function, because JAX would not retrace a cached one for the overrides.
        function = backend.jit(lambda *arguments: case.function(*arguments))
        assert_trees_equal(function(*backend.convert(case.arguments)), expected, backend.array(0))

    return test


for case_name, test_case in CASES.items():
    globals()["test_" + re.sub(r"\W+", "_", case_name)] = make_test(test_case)


@pytest.mark.backends(*NATIVE, "strict")
@pytest.mark.parametrize("max_table_size", [2**24, 1], ids=["by table", "by sorting"])
@pytest.mark.parametrize("step", [1, 7], ids=["dense", "sparse"])
def test_unique_inverse(backend, monkeypatch, step, max_table_size):
    """NumPy is the reference: the portable library has both code paths, and tracing is invalid."""
    monkeypatch.setattr(sorting, "MAX_LOOKUP_TABLE_SIZE", max_table_size)
    columns = [step * LABELS, EMPTY, step * (LABELS // 2)]
    values = np.unique(np.concatenate(columns))
    expected = values, [np.searchsorted(values, column) for column in columns]
    assert_trees_equal(unique_inverse(backend.convert(columns)), expected, backend.array(0))


@pytest.mark.backends("numpy")
@pytest.mark.parametrize("seed", range(20))
def test_keys_longer_than_one_word_sort_like_lexsort(seed):
    """The float64 keys differ in their leading bits, only in their trailing bits, or not at all."""
    random = np.random.default_rng(seed)
    counts = random.integers(0, 60, 5)
    rows, ids = counts.sum(), np.arange(5).repeat(counts)
    spread = random.choice([0, 2.0**-50, 2.0**-30, 1], rows)
    keys = [random.integers(0, 3, rows) << random.integers(60)]
    keys += [random.choice([-0.3, 0.7], rows) + spread * random.random(rows) for _ in range(2)]
    np.testing.assert_array_equal(sort_order(keys), np.lexsort(keys[::-1]))
    np.testing.assert_array_equal(
        sort_within_segments(counts, *keys), np.lexsort([*keys[::-1], ids])
    )


@pytest.mark.backends("jax")
def test_vmap_runs_sorts_sequentially(backend):
    """No loop may carry the entire batch, because each iteration would copy it."""
    import jax

    keys, counts = rng.normal(size=(3, 50)).astype(np.float32), np.array([50, 50, 50])
    sort = jax.jit(jax.vmap(lambda key, count: sort_order([key], count)))
    np.testing.assert_array_equal(sort(keys, counts), keys.argsort(axis=1))
    assert not re.search(r"\[3,2048\]", str(sort.trace(keys, counts).jaxpr))


@pytest.mark.backends("jax")
@pytest.mark.cross_section
@pytest.mark.no_mock_device
def test_radix_sort_does_not_copy_the_histogram_for_each_row(backend):
    """Such copies make it hundreds of times slower."""
    import jax

    key = rng.normal(size=2**17).astype(np.float32)
    sort = jax.jit(sort_order).lower([key]).compile()
    np.testing.assert_array_equal(sort([key]), key.argsort(stable=True))
    steps = [body for body in sort.as_text().split("\n\n") if "dynamic-update-slice" in body]
    assert steps
    assert not any(re.search(r"\[65536\]\S* copy\(", step) for step in steps)


@pytest.mark.backends("jax")
@pytest.mark.slow_on_jax
def test_pack_bits_outside_jit_is_compiled_once(backend, tuning):
    import jax

    tuning(chunk_cells=1)
    masks = make_flags(5, 8, 8)
    mask_arrays = [backend.convert(masks)]
    bitmask.pack_bits(mask_arrays, mask_arrays[0])
    with jax.no_tracing():
        counts = bitmask.pack_bits(mask_arrays, mask_arrays[0]).counts
    np.testing.assert_array_equal(counts, masks.sum((1, 2)))
