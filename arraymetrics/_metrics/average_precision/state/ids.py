"""Deduplicate images by id, and put them in an order that does not depend on the sharding."""

from collections.abc import Sequence

from arraymetrics._array.backend import (
    arange,
    cast,
    full,
    get_dtype_kind,
    get_index_dtype,
    get_namespace,
)
from arraymetrics._array.indexing import scatter, segment_sum, take
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.loops import cond
from arraymetrics._array.rows import (
    choose_row_count,
    concat_rows,
    count_rows,
    drop_padding_rows,
    take_rows,
    take_valid_rows,
)
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.segments import expand_segment_ids, mark_segment_starts
from arraymetrics._array.sequences import is_readable
from arraymetrics._array.sorting import sort_order
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import State, Table
from arraymetrics._metrics.average_precision.state.tables import (
    IMAGES,
    PAIRS,
    PREDS,
    get_image_indices,
)

Tables = dict[str, Table]

# Saved states hold hashes, so these three constants and their use must never change.
_HASH_MULTIPLIER = 1_540_483_477  # MurmurHash2's
_HASH_FLOAT_SCALE = 64  # floats are rounded to the nearest 64th
_HASH_FLOAT_LIMIT = 2**24  # floats of this magnitude or more, and NaN, are hashed as 0

_SCORE_SCALE = 2**17  # with `_HASH_FLOAT_SCALE`, it resolves scores to 2**-23


def hash_image_rows(
    columns: Sequence[Array], is_valid: Array, image_index: Array, image_count: int
) -> Array:
    """Hash the valid rows of each image, regardless of their order.

    Each row is hashed by multiply and xor-shift steps, and an image's hashes are summed.

    Args:
        columns: The values to hash, each `[rows]`.
        is_valid: `[rows]`, the rows to include.
        image_index: `[rows]`, the image of each row.
        image_count: The number of images.

    Returns:
        int32 `[image_count]`.
    """
    xp = get_namespace(is_valid)
    columns, is_valid, image_index = drop_padding_rows(
        is_valid, (list(columns), is_valid, image_index)
    )
    hashes = full(is_valid.shape[0], 1, is_valid, xp.int32)
    for column in columns:
        if get_dtype_kind(column) == "real floating":
            is_in_range = xp.abs(column) < _HASH_FLOAT_LIMIT
            column = xp.round(xp.where(is_in_range, column, 0.0) * _HASH_FLOAT_SCALE)
        hashes = (hashes + cast(column, xp.int32)) * _HASH_MULTIPLIER
        hashes = hashes ^ (hashes >> 15)
    return cast(segment_sum(image_index, image_count, xp.where(is_valid, hashes, 0)), xp.int32)


@jit_or_view_as_numpy
def deduplicate_images(_: None, tables: Tables) -> tuple[Tables, dict[str, Array]]:
    """Keep one image of each id, and sort the images by id.

    Args:
        _: The static argument that `jit_or_view_as_numpy` requires.
        tables: A state's tables, with any padding rows last.

    Returns:
        The tables, and two scalar counters: "clashing_ids" for duplicates with different targets,
        and "differing_copies" for duplicates with different matches.
    """
    images = tables[IMAGES]
    xp = get_namespace(images["id"])
    is_valid, ids = images[PREDS] >= 0, images["id"]
    if is_readable(ids) and ids.shape[0] and xp.all(is_valid) and xp.all(ids[1:] > ids[:-1]):
        zero = full((), 0, ids, get_index_dtype(ids))
        return tables, {"clashing_ids": zero, "differing_copies": zero}
    order = sort_order([cast(~is_valid, xp.int32), images["id"]], sum_int(is_valid))
    is_first_copy = mark_segment_starts(take(images["id"], order))
    is_duplicate = is_valid & ~is_first_copy
    clash_count = sum_int(is_duplicate & mark_segment_starts(take(images["digest"], order)))
    is_selected, differing_count = cond(
        sum_int(is_duplicate) > 0,
        lambda _: _select_one_copy(tables, order, is_first_copy),
        (is_valid & is_first_copy, xp.zeros_like(clash_count)),
    )
    counters = {"clashing_ids": clash_count, "differing_copies": differing_count}
    return _take_images(tables, order, is_selected), counters


def _select_one_copy(tables: Tables, order: Array, is_first_copy: Array) -> tuple[Array, Array]:
    """Select, for each id, the copy whose predictions have the smallest hash.

    The selection therefore does not depend on the order in which the copies arrived.

    Args:
        tables: A state's tables.
        order: `[images]`, the permutation that sorts the images by id.
        is_first_copy: `[images]` in that order, true at the first image of each id.

    Returns:
        The mask `[images]` of the selected copies in that order, and the number of other copies
        whose matches differ from the selected one's. A difference in scores alone is not counted,
        since rounding can cause it.
    """
    xp, image_count = get_namespace(order), order.shape[0]
    is_valid = tables[IMAGES][PREDS] >= 0
    id_index = cumsum(is_first_copy) - 1
    has_copies = is_valid & (take(segment_sum(id_index, image_count, is_valid), id_index) > 1)
    match_hash, full_hash = _hash_predictions(tables, order, has_copies)

    def find_min_by_id(values: Array, mask: Array) -> Array:
        """Return, for each image, the minimum of `values` over the masked copies of its id."""
        max_value = xp.iinfo(xp.int32).max
        minima = full(image_count, max_value, values)
        minima = scatter(minima, id_index, xp.where(mask, values, max_value), "min")
        return take(minima, id_index)

    positions = arange(image_count, order)
    has_min_hash = is_valid & (full_hash == find_min_by_id(full_hash, is_valid))
    selected = xp.where(is_valid, find_min_by_id(positions, has_min_hash), positions)
    differing_count = sum_int(is_valid & (match_hash != take(match_hash, selected)))
    return is_valid & (positions == selected), differing_count


def _hash_predictions(tables: Tables, order: Array, image_mask: Array) -> tuple[Array, Array]:
    """Hash the predictions of the images in `image_mask [images]`, which follows `order`.

    Returns:
        Two hashes `[images]` in that order: of the labels and matches, and of all columns.
    """
    xp, image_count = get_namespace(order), order.shape[0]
    preds, image_index = tables[PREDS], get_image_indices(tables, PREDS)
    row_mask = take(scatter(xp.zeros_like(image_mask), order, image_mask, "set"), image_index)
    row_mask, image_index, preds = drop_padding_rows(
        row_mask, (row_mask & (preds["label"] >= 0), image_index, preds)
    )

    def hash_columns(columns: list[Array]) -> Array:
        return take(hash_image_rows(columns, row_mask, image_index, image_count), order)

    lane_masks = [column for column in preds.values() if column.ndim > 1]
    words = [mask[:, index] for mask in lane_masks for index in range(mask.shape[1])]
    # The hash reads 32 bits of a column, so the upper half of a word is a column of its own.
    upper_halves = [word >> 31 for word in words if word.dtype != xp.int16]
    match_hash = hash_columns([preds["label"], *words, *upper_halves])
    other_columns = [column for key, column in preds.items() if column.ndim == 1 and key != "score"]
    return match_hash, match_hash + hash_columns([*other_columns, preds["score"] * _SCORE_SCALE])


def drop_shared_images(rank_states: list[State]) -> list[State]:
    """Drop each image that an earlier rank has with the same `image_id` key and digest.

    States that were updated with `image_ids` are returned unchanged, since `deduplicate_images`
    handles them. An image whose digest is 0 is never dropped.

    Returns:
        States whose merge has each image once.
    """
    tables = concat_rows([state.tables for state in rank_states])
    ids, digests = tables[IMAGES]["id"], tables[IMAGES]["digest"]
    xp = get_namespace(ids)
    has_ids = any(state.counters["images_with_ids"] > 0 for state in rank_states)
    if has_ids or not xp.any(digests != 0):
        return rank_states
    image_counts = [count_rows(state.tables[IMAGES]) for state in rank_states]
    order = sort_order([ids, digests])
    ranks = xp.concat([full(count, rank, ids) for rank, count in enumerate(image_counts)])
    ranks, ids, digests = take(ranks, order), take(ids, order), take(digests, order)
    is_first_copy = mark_segment_starts(ids) | mark_segment_starts(digests)
    first_rank = take(drop_padding_rows(is_first_copy, ranks), cumsum(is_first_copy) - 1)
    is_selected = (ranks == first_rank) | (digests == 0)
    is_selected = scatter(xp.zeros_like(is_selected), order, is_selected, "set")  # undo the sort
    tables = _take_images(tables, arange(sum(image_counts), order), is_selected)
    return [State({}, tables), *(State(state.counters, {}) for state in rank_states)]


def interleave_images(rank_states: list[State], run_length: int) -> list[State]:
    """Order the images of all ranks as they were dealt out, `run_length` to each rank in turn.

    Returns:
        States whose merge has the images in the data set's order, which ranks tied scores.
    """
    tables = concat_rows([state.tables for state in rank_states])
    like = tables[IMAGES]["id"]
    xp = get_namespace(like)
    positions = [arange(count_rows(state.tables[IMAGES]), like) for state in rank_states]
    order = xp.argsort(xp.concat(positions) // run_length, stable=True)
    tables = _take_images(tables, order, xp.ones_like(order, dtype=xp.bool))
    return [State({}, tables), *(State(state.counters, {}) for state in rank_states)]


def _take_images(tables: Tables, order: Array, is_selected: Array) -> Tables:
    """Gather the images `order [images]` where `is_selected [images]`, with their rows."""
    xp = get_namespace(order)
    tables, source_images = dict(tables), tables[IMAGES]
    images = take_rows(source_images, order)
    for name in sorted(tables.keys() - {IMAGES}):
        row_counts = xp.where(is_selected, cast(images[name], get_index_dtype(order)), 0)
        offsets = cumsum(row_counts, initial=True)
        source_offsets = take(cumsum(source_images[name], initial=True), order)
        shifts = source_offsets - offsets[:-1]
        size = choose_row_count(offsets[-1], count_rows(tables[name]))
        source_rows = arange(size, order) + take(shifts, expand_segment_ids(row_counts, size))
        if name == PAIRS:  # never padded
            tables[name] = take_rows(tables[name], source_rows)
        else:
            tables[name] = take_valid_rows(tables[name], source_rows, offsets[-1], "label")
    images[PREDS] = xp.where(is_selected, images[PREDS], -1)
    return tables | {IMAGES: drop_padding_rows(is_selected, images)}
