"""Semantic segmentation as an accumulator, whose state is a confusion matrix."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from arraymetrics._array.backend import (
    cast,
    get_index_dtype,
    get_max_float_dtype,
    get_namespace,
    has_fixed_shapes,
    has_float64,
    is_host,
    is_integral,
    is_traced,
)
from arraymetrics._array.rows import concat_rows, count_rows
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Accumulator, Column, Deferred, Layout, State, Table
from arraymetrics._core.padding import PadSizes
from arraymetrics._metrics.segmentation.image_tables import interleave_image_tables
from arraymetrics._metrics.segmentation.label_maps import check_pixel_count
from arraymetrics._metrics.segmentation.semantic.counting import (
    IGNORED_FOREGROUND,
    INVALID_TARGETS,
    INVALID_VALUES,
    NAN_LOGITS,
    PIXEL_COUNTS,
    LabelRules,
    count_batch,
    count_runs,
    list_runs,
)
from arraymetrics._metrics.segmentation.semantic.formulas import compute_scores, sum_areas
from arraymetrics._metrics.segmentation.semantic.image_counts import (
    IMAGE_TABLES,
    build_image_tables,
)
from arraymetrics._metrics.segmentation.semantic.inputs import (
    SemanticBatch,
    count_images,
    is_logits,
    parse_batch,
)
from arraymetrics._metrics.segmentation.semantic.invalid_values import (
    VALUE_COUNTER,
    decode_values,
)
from arraymetrics._metrics.segmentation.semantic.padding import pad_label_maps

BUFFER_ROWS = 2**17
CELLS_PER_BUFFER_ROW = 8  # a large matrix gets a larger buffer, which amortizes a pass over it
MAX_NAMED_VALUES = 5


@dataclass(frozen=True)
class SemanticAccumulator(Accumulator):
    """Counts the pixels of each pair of a target class and a predicted class.

    Attributes:
        num_classes: The number of classes, `C`.
        ignore_index: The target value of pixels that are left out, if any.
        reduce_zero_label: Whether the target value 0 is left out, and `k` means the class `k - 1`.
        diagnostics: Whether the state also stores the counts of each image, for a report.
        rejects_white_masks: Whether targets that have the ignored value and never class 1 raise,
            since that value may be the foreground of black-and-white masks.
    """

    num_classes: int
    ignore_index: int | None = 255
    reduce_zero_label: bool = False
    diagnostics: bool = False
    rejects_white_masks: bool = False

    name = "SemanticIoU"
    uncast_counters = frozenset({PIXEL_COUNTS})

    @property
    def _rules(self) -> LabelRules:
        return LabelRules(self.num_classes, self.ignore_index, self.reduce_zero_label)

    def get_layout(self, like: Array) -> Layout:
        """Return the matrix of `sum_areas`, the deferred errors, and any tables of the images."""
        counters = {
            PIXEL_COUNTS: Column(shape=(self.num_classes, self.num_classes + 1)),
            INVALID_TARGETS: Column(),
            INVALID_VALUES: VALUE_COUNTER,
            NAN_LOGITS: Column(),
            IGNORED_FOREGROUND: Column(default=0),
        }
        return Layout(counters, IMAGE_TABLES if self.diagnostics else {})

    def prepare_batches(
        self, like: Array, /, preds: Any, target: Any, valid: Any = None
    ) -> Iterable[SemanticBatch]:
        """Validate the arguments of `semantic_iou`, and return them as batches."""
        batch = parse_batch(preds, target, valid, self.num_classes)
        targets = [target_maps for _, target_maps in batch.groups]
        if not targets:
            return iter(())
        like = like if is_host(targets[0]) else targets[0]
        check_pixel_count(targets, like)
        if has_fixed_shapes(like) and len(targets) > 1 and not is_traced(like):
            return _iter_groups(batch)  # compiles once for each size, not for each list of sizes
        return iter([batch])

    def classify_targets(self, values: Array) -> Array:
        """Map target `values` to their class, to `C` if ignored, or to `C + 1` if invalid."""
        return self._rules.classify_targets(cast(values, get_index_dtype(values)))

    def measure_batch(self, batch: SemanticBatch) -> State:
        """Count the pixels of `batch`. With `diagnostics`, this reads values on the host."""
        if not self.diagnostics:
            return State(count_batch(self._rules, batch), {})
        like = batch.groups[0][1]
        totals, empty_tables = self.get_layout(like).make_empty_state(like)
        tables = [empty_tables]
        for image in _iter_valid_images(batch):
            counters = count_batch(self._rules, image)
            totals |= {name: totals[name] + count for name, count in counters.items()}
            tables.append(build_image_tables(counters[PIXEL_COUNTS]))
        return State(totals, concat_rows(tables))

    def defer_batch(self, batch: SemanticBatch) -> Deferred | None:
        """Reduce label maps on a CPU to their runs, which spares a pass over the matrix."""
        has_logits = any(is_logits(preds) for preds, _ in batch.groups)
        if self.diagnostics or has_logits or batch.valid is not None:
            return None
        max_rows = max(BUFFER_ROWS, self.num_classes**2 // CELLS_PER_BUFFER_ROW)
        runs = list_runs(max_rows, batch.groups)
        return None if runs is None else Deferred({}, (runs,), count_rows(runs), 1 / max_rows)

    def measure_deferred(self, tables: tuple[Table, ...]) -> State:
        """Count the buffered runs."""
        return State(count_runs(self._rules, tables[0]), {})

    def consolidate_state(self, state: State) -> State:
        """Keep `IGNORED_FOREGROUND` only if it is an error."""
        if not self.rejects_white_masks:
            return state
        counters = state.counters
        xp, count = get_namespace(counters[PIXEL_COUNTS]), counters[IGNORED_FOREGROUND]
        has_foreground = xp.any(counters[PIXEL_COUNTS][1:, :] != 0)
        count = xp.where(has_foreground, xp.zeros_like(count), count)
        return State(counters | {IGNORED_FOREGROUND: count}, state.tables)

    def finalize_state(self, state: State) -> dict[str, Array]:
        """Compute the result of `semantic_iou`."""
        counts = state.counters[PIXEL_COUNTS]
        xp, float_dtype = get_namespace(counts), get_max_float_dtype(counts)
        if not is_integral(counts) and has_float64(counts):  # as a JAX class decodes them
            counts = cast(counts, get_index_dtype(counts))
        scores = compute_scores(*(cast(area, float_dtype) for area in sum_areas(counts)))
        return scores | {"confusion_matrix": xp.concat([counts[:, :-1]])}

    def interleave_ranks(self, ranks: list[State], run_length: int) -> list[State]:
        """Put the images in the data set's order, by which a report numbers them."""
        return interleave_image_tables(ranks, run_length) if self.diagnostics else ranks

    def get_error_messages(self) -> Mapping[str, str]:
        """Return the deferred errors: targets outside the classes, NaN logits and white masks."""
        first_value = int(self.reduce_zero_label)
        messages = {
            INVALID_TARGETS: (
                f"`target` has {{count}} pixels that are neither a class from {first_value} to "
                f"{self.num_classes - 1 + first_value} nor ignore_index={self.ignore_index}."
            ),
            NAN_LOGITS: "`preds` has {count} pixels with a logit that is NaN.",
        }
        if self.rejects_white_masks:
            messages[IGNORED_FOREGROUND] = (
                "`target` has the value 255 and never 1, as black-and-white masks do. If 255 means "
                "class 1, pass `preds > 0` and `target > 0` with num_classes=2. If it means no "
                "class, pass ignore_index=255."
            )
        return messages

    def locate_error(self, error: str, state: State) -> str:
        """Name some invalid target values."""
        if error != INVALID_TARGETS:
            return ""
        values = decode_values(to_host(state.counters[INVALID_VALUES]))[:MAX_NAMED_VALUES]
        examples = f"Their values include {', '.join(map(str, values))}. " if values else ""
        hint = "Correct `num_classes` or `ignore_index`, or map the targets to class indices."
        if values == [self.num_classes] and not self.reduce_zero_label:
            hint += " If 0 means unlabeled and classes start at 1, pass reduce_zero_label=True."
        return examples + hint

    def pad_arguments(self, arguments: Mapping[str, Any], sizes: PadSizes) -> dict[str, Any]:
        """Pad the batch with invalid images, and each image with ignored pixels."""
        return pad_label_maps(arguments, sizes, self.ignore_index)


def _iter_groups(batch: SemanticBatch) -> Iterator[SemanticBatch]:
    """Split a `batch` whose groups are single images into a batch for each."""
    for index, group in enumerate(batch.groups):
        valid = None if batch.valid is None else batch.valid[index : index + 1]
        yield SemanticBatch([group], valid)


def _iter_valid_images(batch: SemanticBatch) -> Iterator[SemanticBatch]:
    """Yield a batch for each image that is no padding. This reads `valid` on the host."""
    images = []
    for preds, target in batch.groups:
        if count_images(target) == 1:
            images.append((preds, target))
        else:
            images += [(preds[index, ...], target[index, ...]) for index in range(target.shape[0])]
    if batch.valid is not None:
        images = list(itertools.compress(images, to_host(batch.valid)))
    return (SemanticBatch([pair], None) for pair in images)
