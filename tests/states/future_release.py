"""A mock of a future release's mean average precision, with a new setting, counter and column."""

import dataclasses
from dataclasses import dataclass

from arraymetrics._array.backend import full
from arraymetrics._array.scans import sum_int
from arraymetrics._core.accumulator import Column, Layout, State
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.settings import Settings


@dataclass(frozen=True, kw_only=True)
class FutureSettings(Settings):
    bonus: float = 0.0


@dataclass(frozen=True)
class FutureAccumulator(DetectionAccumulator):
    def get_layout(self, like):
        counters, tables = super().get_layout(like)
        images = {**tables["images"], "release": Column("int8", default=1)}
        return Layout({"new_images": Column(default=0), **counters}, {**tables, "images": images})

    def measure_block(self, block):
        counters, tables = super().measure_block(block)
        counts = tables["images"]["detections"]
        images = tables["images"] | {"release": full(counts.shape[0], 2, counts)}
        return State(counters | {"new_images": sum_int(counts >= 0)}, tables | {"images": images})

    def finalize_state(self, state):
        images = state.tables["images"]
        old_image_count = sum_int((images["release"] == 1) & (images["detections"] >= 0))
        counts = {"old_images": old_image_count, "new_images": state.counters["new_images"]}
        return super().finalize_state(state) | counts


def make_future_accumulator(accumulator, **settings):
    """Return the future version of `accumulator`, with the additional `settings`."""
    current_settings = accumulator.settings
    field_values = {
        field.name: getattr(current_settings, field.name)
        for field in dataclasses.fields(current_settings)
    }
    return FutureAccumulator(FutureSettings(**field_values, **settings))
