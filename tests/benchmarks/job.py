"""A detection dataset with its metric settings, in the input format of each implementation."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tests.benchmarks import workloads
from tests.benchmarks.transfer import to_library
from tests.benchmarks.workloads import Image

# The fields of all objects, concatenated over images, plus `counts`: the objects per image.
Columns = dict[str, np.ndarray]

_AP_KEYS = ("map", "map_50", "map_75", "map_small", "map_medium", "map_large")
_KEYPOINT_KEYS = (
    *("map", "map_50", "map_75", "map_medium", "map_large"),
    *("mar_20", "mar_50", "mar_75", "mar_medium", "mar_large"),
)
# An image with more objects widens only its own padded batch.
_MAX_SHARED_WIDTH = 1_000


@dataclass(frozen=True, eq=False)
class DetectionJob:
    preds: list[Image]
    targets: list[Image]
    iou_type: str = "bbox"
    max_detections: int = 100
    batch_size: int = 32
    extra_settings: dict = field(default_factory=dict)
    define_summary_keys: tuple[str, ...] = ()  # empty selects COCO's

    @property
    def settings(self) -> dict:
        settings = {"iou_type": self.iou_type, **self.extra_settings}
        if self.max_detections != 100:
            settings["max_detection_thresholds"] = [1, 10, self.max_detections]
        return settings

    @property
    def pred_count(self) -> int:
        return sum(len(image["labels"]) for image in self.preds)

    def extract_summary(self, result: dict) -> list:
        """Return the summary statistics of `result` in pycocotools' order."""
        recall_keys = ("mar_1", "mar_10", f"mar_{self.max_detections}")
        box_keys = (*_AP_KEYS, *recall_keys, "mar_small", "mar_medium", "mar_large")
        default_keys = _KEYPOINT_KEYS if self.iou_type == "keypoints" else box_keys
        return [result[key] for key in self.define_summary_keys or default_keys]

    def make_columns(self) -> tuple[Columns, Columns]:
        """Concatenate the predictions and the targets, except for masks and label lists."""
        return _concat_images(self.preds), _concat_images(self.targets)

    def make_flat_tables(self) -> list[Columns]:
        """Make a flat table of the predictions, ordered by class, and one of the targets."""
        preds, targets = self.make_columns()
        for table in (preds, targets):
            counts = table.pop("counts")
            table["image_id"] = np.repeat(np.arange(len(counts)), counts)
        order = np.argsort(preds["labels"], kind="stable")  # as in VOC's results files
        return [{key: column[order] for key, column in preds.items()}, targets]

    def make_batches(self) -> list[tuple[list[Image], list[Image]]]:
        return list(zip(*map(self._split_images, (self.preds, self.targets)), strict=True))

    def make_padded_batches(self) -> list[tuple[Image, Image]]:
        """Make batches of one shape. The last one is filled with empty images."""
        return list(zip(*map(self._pad_batches, (self.preds, self.targets)), strict=True))

    def _split_images(self, images: list[Image]) -> list[list[Image]]:
        size = self.batch_size
        return [images[start : start + size] for start in range(0, len(images), size)]

    def _pad_batches(self, images: list[Image]) -> list[Image]:
        counts = np.array([len(image["labels"]) for image in images])
        shared_width = counts[counts <= _MAX_SHARED_WIDTH].max(initial=1)
        missing_count = -len(images) % min(self.batch_size, len(images))
        images = images + [workloads.make_empty_image(images[0])] * missing_count
        return [
            workloads.pad_images(batch, max(shared_width, *(len(x["labels"]) for x in batch)))
            for batch in self._split_images(images)
        ]

    def prepare_torch_epoch(
        self, metric_class: type, device: str, padded: bool = False
    ) -> Callable[[], list]:
        """Return a call that creates a torchmetrics-style metric, updates it and computes."""
        host_batches = self.make_padded_batches() if padded else self.make_batches()
        batches = to_library(host_batches, "torch", device)

        def run_epoch() -> list:
            metric = metric_class(**self.settings).to(device)
            metric.warn_on_many_detections = False
            for batch in batches:
                metric.update(*batch)
            return self.extract_summary(metric.compute())

        return run_epoch


def _concat_images(images: list[Image]) -> Columns:
    keys = images[0].keys() - {"masks", *workloads.LABEL_LIST_KEYS}
    columns = {key: np.concatenate([image[key] for image in images]) for key in keys}
    return columns | {"counts": np.array([len(image["labels"]) for image in images])}
