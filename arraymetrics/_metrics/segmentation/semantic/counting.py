"""Count the pixels of each pair of a target class and a predicted class."""

import functools
from typing import NamedTuple

from arraymetrics._array.backend import (
    cast,
    clamp,
    full,
    get_index_dtype,
    get_namespace,
    is_host,
)
from arraymetrics._array.channel_argmax import find_best_channels
from arraymetrics._array.indexing import take
from arraymetrics._array.numpy_views import use_numpy_views
from arraymetrics._array.pixel_runs import iter_run_tables
from arraymetrics._array.pixels import Pixels, add_pixel_counts, fold_pixels
from arraymetrics._array.rows import concat_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._metrics.segmentation.semantic.inputs import (
    SemanticBatch,
    count_images,
    is_logits,
)
from arraymetrics._metrics.segmentation.semantic.invalid_values import NO_VALUE, encode_value

# The names of the counters, which saved states contain.
PIXEL_COUNTS = "pixel_counts"
INVALID_TARGETS, INVALID_VALUES = "invalid_targets", "invalid_target_values"
NAN_LOGITS = "nan_logits"
IGNORED_FOREGROUND = "ignored_foreground"  # ignored pixels whose prediction is not class 0


class LabelRules(NamedTuple):
    """How the values of label maps become classes. The fields are settings of `semantic_iou`."""

    num_classes: int
    ignore_index: int | None
    reduce_zero_label: bool

    def classify_targets(self, values: Array) -> Array:
        """Map signed target `values` to their class, to `C` if ignored, or `C + 1` if invalid."""
        xp, class_count = get_namespace(values), self.num_classes
        classes = values - 1 if self.reduce_zero_label else values
        classes = xp.where((classes < 0) | (classes >= class_count), class_count + 1, classes)
        if self.reduce_zero_label:
            classes = xp.where(values == 0, class_count, classes)
        if self.ignore_index is not None:
            classes = xp.where(values == self.ignore_index, class_count, classes)
        return classes

    def classify_preds(self, values: Array) -> Array:
        """Map signed predicted `values` to their class, or to `C` if they are outside."""
        xp = get_namespace(values)
        return xp.where(values < 0, self.num_classes, clamp(values, high=self.num_classes))


class _Totals(NamedTuple):
    """The running totals of a batch."""

    cells: Array  # the flat matrix `[C + 2, C + 1]`, by the results of `LabelRules`
    max_invalid_target: Array  # a scalar, which is `NO_VALUE` if no target is invalid


def count_batch(rules: LabelRules, batch: SemanticBatch) -> dict[str, Array]:
    """Return the counters of `batch`."""
    like = batch.groups[0][1]
    is_valid = None if batch.valid is None else cast(batch.valid, get_namespace(like).bool)
    groups, nan_counts, first_image = [], [], 0
    for preds, target in batch.groups:
        images = slice(first_image, first_image + count_images(target))
        first_image = images.stop
        if is_logits(preds):
            preds, counts = find_best_channels(preds)
            if is_valid is not None:
                counts = get_namespace(counts).where(is_valid[images], counts, 0)
            nan_counts.append(sum_int(counts))
        groups.append((preds, target))
    counters = _count_label_maps(rules, groups, is_valid)
    if nan_counts:
        counters[NAN_LOGITS] = sum(nan_counts[1:], nan_counts[0])
    return counters


@use_numpy_views
def list_runs(max_rows: int, groups: list[tuple[Array, Array]]) -> Table | None:
    """Reduce label maps in main memory to a table for `count_runs`.

    Returns None if they are on another device, are empty, or need more than `max_rows` rows.
    """
    if not is_host(groups[0][0]):
        return None
    tables: list[Table] = []
    for preds, targets, _, counts in iter_run_tables(groups, by_image=False):
        tables.append({"pred": preds, "target": targets, "count": counts})
        max_rows -= len(counts)
        if max_rows < 0:
            return None
    return concat_rows(tables) if len(tables) > 1 else next(iter(tables), None)


def count_runs(rules: LabelRules, runs: Table) -> dict[str, Array]:
    """Return the counters of a result of `list_runs`."""
    counts = runs["count"]
    pixels = Pixels((runs["pred"], runs["target"]), full(1, 0, counts), counts)
    return _convert_totals(rules, _add_pixels(rules, None, _create_totals(rules, counts), pixels))


# Logits such as bfloat16 have no NumPy view, but the label maps that result from them do.
@use_numpy_views
def _count_label_maps(
    rules: LabelRules, groups: list[tuple[Array, Array]], is_valid: Array | None
) -> dict[str, Array]:
    step = functools.partial(_add_pixels, rules, is_valid)
    totals = _create_totals(rules, groups[0][1])
    return _convert_totals(rules, fold_pixels(step, totals, groups, by_image=is_valid is not None))


def _create_totals(rules: LabelRules, like: Array) -> _Totals:
    dtype, cell_count = get_index_dtype(like), (rules.num_classes + 2) * (rules.num_classes + 1)
    return _Totals(full(cell_count, 0, like, dtype), full((), NO_VALUE, like, dtype))


def _add_pixels(
    rules: LabelRules, is_valid: Array | None, totals: _Totals, pixels: Pixels
) -> _Totals:
    """Add `pixels` of predictions and targets to `totals`, unless their image is padding."""
    (preds, targets), class_count = pixels.values, rules.num_classes
    xp, bins = get_namespace(targets), rules.classify_targets(targets)
    if is_valid is not None:
        bins = xp.where(take(is_valid, pixels.images), bins, class_count)
    max_invalid = xp.max(xp.where(bins > class_count, targets, NO_VALUE))
    bins = bins * (class_count + 1) + rules.classify_preds(preds)
    return _Totals(
        add_pixel_counts(totals.cells, bins, pixels.counts),
        xp.maximum(totals.max_invalid_target, cast(max_invalid, totals.cells.dtype)),
    )


def _convert_totals(rules: LabelRules, totals: _Totals) -> dict[str, Array]:
    """Convert `totals` to counters, without the row of the ignored pixels."""
    matrix = get_namespace(totals.cells).reshape(totals.cells, (-1, rules.num_classes + 1))
    return {
        PIXEL_COUNTS: matrix[: rules.num_classes, :],
        INVALID_TARGETS: sum_int(matrix[-1, :]),
        IGNORED_FOREGROUND: sum_int(matrix[-2, 1:]),
        INVALID_VALUES: encode_value(totals.max_invalid_target),
    }
