"""Panoptic quality as an accumulator of counts by class."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from arraymetrics._array.backend import asarray_like, cast, get_index_dtype, get_namespace
from arraymetrics._array.indexing import segment_sum, select_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Accumulator, Column, Layout, State
from arraymetrics._metrics.segmentation.image_tables import interleave_image_tables
from arraymetrics._metrics.segmentation.panoptic.diagnostics import TABLES, describe_segments
from arraymetrics._metrics.segmentation.panoptic.formulas import (
    DIGIT_COUNT,
    compute_iou_digits,
    compute_scores,
    decode_iou_sums,
)
from arraymetrics._metrics.segmentation.panoptic.inputs import Batch, prepare_batches
from arraymetrics._metrics.segmentation.panoptic.intersections import (
    Intersections,
    count_intersections,
)
from arraymetrics._metrics.segmentation.panoptic.matching import (
    Outcomes,
    match_segments,
    measure_areas,
)
from arraymetrics._metrics.segmentation.panoptic.padding import pad_images
from arraymetrics._metrics.segmentation.panoptic.segments import Segments, resolve_segments
from arraymetrics._metrics.segmentation.panoptic.settings import PanopticSettings
from arraymetrics._metrics.segmentation.panoptic.validation import (
    ERRORS,
    WARNINGS,
    flag_invalid_input,
)

if TYPE_CHECKING:
    from arraymetrics._core.padding import PadSizes

_COUNTS = ("true_positives", "false_positives", "false_negatives")


@dataclass(frozen=True)
class PanopticQualityAccumulator(Accumulator):
    """Counts true and false positives and false negatives by class, and sums the matches' IoUs."""

    settings: PanopticSettings
    name = "PanopticQuality"

    @property
    def classes(self) -> tuple[int, ...]:
        """The id of each class index."""
        return self.settings.classes

    @property
    def is_thing(self) -> np.ndarray:
        """Whether each class index is a thing."""
        return np.arange(len(self.classes)) < len(self.settings.things)

    def get_layout(self, like: Array) -> Layout:
        """Return counters by class and for invalid input, and with diagnostics the segments."""
        counters = dict.fromkeys(_COUNTS, Column(shape=(len(self.classes),)))
        counters["iou_digits"] = Column(shape=(len(self.classes), DIGIT_COUNT))
        counters |= dict.fromkeys(ERRORS | WARNINGS, Column(default=0))
        return Layout(counters, TABLES if self.settings.diagnostics else {})

    def prepare_batches(
        self, like: Array, /, preds: Any, target: Any, valid: Any = None
    ) -> list[Batch]:
        """Validate the arguments of `panoptic_quality`, and split them into parts."""
        return prepare_batches(self.settings, like, preds, target, valid)

    def measure_batch(self, batch: Batch) -> State:
        """Match the segments of `batch`, and count the outcomes."""
        preds, pred_flags = self._resolve_segments(batch.preds.segments)
        targets, target_flags = self._resolve_segments(batch.target.segments)
        maps = batch.preds.maps, batch.target.maps
        table = count_intersections(self.settings, maps, (preds, targets))
        if batch.valid is not None:
            pred_segments, target_segments = (
                segments._replace(classes=select_rows(batch.valid, segments.classes, -1))
                for segments in (table.preds, table.targets)
            )
            table = table._replace(preds=pred_segments, targets=target_segments)
        areas = measure_areas(table)
        outcomes = match_segments(table, areas, len(self.classes))
        max_pixels = max(math.prod(group.shape[1:3]) for group in batch.preds.maps)
        counters = self._count_outcomes(table, outcomes, max_pixels)
        pixel_flags = flag_invalid_input(
            self.settings,
            table,
            areas,
            are_preds_listed=preds is not None,
            are_targets_listed=targets is not None,
        )
        for name, flags in (*pred_flags.items(), *target_flags.items(), *pixel_flags):
            count = sum_int(
                flags if batch.valid is None else select_rows(batch.valid, flags, False)
            )
            counters[name] = counters[name] + count if name in counters else count
        if not self.settings.diagnostics:
            return State(counters, {})
        return State(counters, describe_segments(table, areas, outcomes, batch.valid))

    def _resolve_segments(self, segments: Any) -> tuple[Segments | None, dict[str, Array]]:
        """Resolve `Labels.segments` unless the host has, and flag the invalid rows."""
        if segments is None or isinstance(segments, Segments):
            return segments, {}
        return resolve_segments(self.settings, segments)

    def _count_outcomes(
        self, table: Intersections, outcomes: Outcomes, max_pixels: int
    ) -> dict[str, Array]:
        """Sum the outcomes by class, for images of at most `max_pixels`."""
        xp, dtype = get_namespace(table.counts), get_index_dtype(table.counts)

        def sum_by_class(segments: Segments, columns: list[Array]) -> Array:
            weights = xp.stack([cast(column, dtype) for column in columns], axis=-1)
            bins, weights = (
                xp.reshape(segments.classes + 1, (-1,)),
                xp.reshape(weights, (-1, len(columns))),
            )
            return segment_sum(bins, len(self.classes) + 1, weights)[1:, :]

        digits = compute_iou_digits(outcomes.intersections, outcomes.unions, max_pixels)
        target_sums = sum_by_class(
            table.targets, [outcomes.is_target_matched, outcomes.is_false_negative, *digits]
        )
        return {
            "true_positives": target_sums[:, 0],
            "false_positives": sum_by_class(table.preds, [outcomes.is_false_positive])[:, 0],
            "false_negatives": target_sums[:, 1],
            "iou_digits": target_sums[:, 2:],
        }

    def finalize_state(self, state: State) -> dict[str, Array]:
        """Compute the result of `panoptic_quality`."""
        true_positives, false_positives, false_negatives = (state.counters[x] for x in _COUNTS)
        iou_sums = decode_iou_sums(state.counters["iou_digits"])
        is_thing = asarray_like(self.is_thing, iou_sums)
        scores = compute_scores(
            true_positives, false_positives, false_negatives, iou_sums, is_thing
        )
        return scores | {"classes": asarray_like(self.classes, iou_sums)}

    def interleave_ranks(self, ranks: list[State], run_length: int) -> list[State]:
        """Put the images in the data set's order, by which a report numbers them."""
        return interleave_image_tables(ranks, run_length) if self.settings.diagnostics else ranks

    def get_error_messages(self) -> Mapping[str, str]:
        """Return the deferred errors."""
        return ERRORS

    def iter_warnings(self, counts: Mapping[str, float], state: State) -> Iterable[str]:
        """Warn of targets that panopticapi accepts, but that are probably mistakes."""
        for name, message in WARNINGS.items():
            if counts[name]:
                yield message.replace("{count}", f"{counts[name]:,.0f}")

    def pad_arguments(self, arguments: Mapping[str, Any], sizes: "PadSizes") -> dict[str, Any]:
        """Pad the maps with void, and each `segments_info` to arrays of a fixed width."""
        return pad_images(self.settings, arguments, sizes)
