"""Collect the gallery's lists, and embed as many of their objects as the page's limits allow."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._array.loops import map_concurrently
from arraymetrics._metrics.average_precision.state.tables import OTHER_TABLE, PREDS, TARGETS
from arraymetrics.report._detection.gallery.canvas_source import CanvasSource
from arraymetrics.report._detection.gallery.embedding import (
    Crop,
    ImageTask,
    encode_image,
    encode_pixels,
)
from arraymetrics.report._detection.gallery.lists import ObjectList
from arraymetrics.report._detection.gallery.objects import ERROR_OUTCOMES, STYLES, ReportObjects
from arraymetrics.report._html import Script, Widget
from arraymetrics.report._image_ids import ImageProvider

# These keep a page under 15 MB and 20 s. Beyond either of the first two, a list that has no crop
# yet gets one without pixels.
_MAX_BYTES = 12_000_000
_MAX_DECODED_PIXELS = 400_000_000
_PIXELS_PER_MASK = 60_000  # tracing a mask counts as decoding this many
_UNRESERVED_FRACTION = 0.7  # of either limit; the rest serves the first crop of each list first
_MAX_CROPS = 700  # besides the first of each list
_MAX_LISTS = 4000  # the smallest lists beyond this many get no crop of their own

_MAX_FULL_IMAGES = 40
_MAX_LIST_CROPS = 36
_IMAGES_PER_BATCH = 12  # they are in memory together


class _WeightedList(NamedTuple):
    """A list, whose fraction of the crops is proportional to `weight`."""

    objects: ObjectList
    weight: float
    is_linked: bool  # a list that is visible without a click gets its crops first
    positions: np.ndarray  # [crops], the positions in the list of those that may be shown
    crops: list[Crop]


class Gallery:
    """The objects and the images that a page shows. Add all of them, then call `build_script`.

    Attributes:
        objects: The report's objects, at the operating point of the page.
    """

    def __init__(self, objects: ReportObjects, images: ImageProvider | None) -> None:
        self.objects = objects
        self._source = CanvasSource(objects, images, objects.evaluation.images.file_names)
        self._lists: list[_WeightedList] = []
        self._links: list[dict[str, Any]] = []
        self._captioned_images: list[tuple[int, str]] = []

    def add_list(self, objects: ObjectList) -> Widget:
        """Return the part of a section that shows `objects` as crops."""
        return Widget("list", self._register_list(objects, 1, is_linked=False))

    def add_link(
        self, title: str, lists: Sequence[ObjectList], weights: Sequence[float] | None = None
    ) -> str:
        """Return the address of a link that opens `lists` under `title`.

        The crops are divided among all lists in proportion to their `weights`, by default 1, and
        to the logarithm of their lengths.
        """
        weighted_lists = zip(lists, weights or [1] * len(lists), strict=True)
        list_ids = [self._register_list(*entry, is_linked=True) for entry in weighted_lists]
        self._links.append({"title": title, "lists": list_ids})
        return f"#objects-{len(self._links) - 1}"

    def add_images(self, images: Sequence[int], captions: Sequence[str]) -> Widget:
        """Return the part of a section that shows whole `images`, by their index in the tables."""
        first = len(self._captioned_images)
        self._captioned_images += zip(images, captions, strict=True)
        return Widget("images", [first, len(self._captioned_images)])

    def build_script(self) -> Script:
        """Load the images, and return the script that draws them, with its data."""
        with self._source.summarize_failures():
            images, crop_ids = self._encode_images(self._build_tasks())
        data = {
            "styles": {outcome: style._asdict() for outcome, style in STYLES.items()},
            "errorOutcomes": ERROR_OUTCOMES,
            "similarityName": self.objects.evaluation.settings.geometries[0].similarity,
            "images": images,
            "captionedImages": self._captioned_images,
            "lists": [_encode_list(entry, crop_ids) for entry in self._lists],
            "links": self._links,
        }
        return Script("gallery", data)

    def _register_list(self, objects: ObjectList, weight: float, is_linked: bool) -> int:
        """Store a list with the crops of its first objects that have a box, and return its id."""
        table_name, other_table_name = objects.table_name, OTHER_TABLE[objects.table_name]
        all_rows = np.asarray(objects.rows, int)
        positions = np.flatnonzero(self.objects.has_box[table_name][all_rows])[:_MAX_LIST_CROPS]
        rows = all_rows[positions]
        if objects.counterparts is None:
            other_rows = self.objects.counterparts[table_name][rows]
        else:
            other_rows = np.asarray(objects.counterparts, int)[positions]
        has_box = self.objects.has_box[other_table_name]
        others = [row if row >= 0 and has_box[row] else -1 for row in other_rows.tolist()]
        columns = (rows.tolist(), others) if table_name == PREDS else (others, rows.tolist())
        weight *= np.log2(2 + len(all_rows))
        crops = [*map(Crop, *columns)]
        self._lists.append(_WeightedList(objects, weight, is_linked, positions, crops))
        return len(self._lists) - 1

    def _build_tasks(self) -> list[ImageTask]:
        """Choose the crops and group them by image, with the most important images first."""
        # Among the links, every list's first crop precedes any second one.
        ranked_crops = sorted(
            (entry.is_linked, rank / entry.weight, -entry.weight, crop)
            for entry in self._lists
            for rank, crop in enumerate(entry.crops)
        )
        max_count = _MAX_CROPS + min(sum(bool(entry.crops) for entry in self._lists), _MAX_LISTS)
        crops = list(dict.fromkeys(crop for *_, crop in ranked_crops))[:max_count]
        crops_by_image: dict[int, list[Crop]] = {image: [] for image, _ in self._captioned_images}
        full_count = max(len(crops_by_image), _MAX_FULL_IMAGES)
        for crop in crops:
            table_name, row = crop.list_objects()[0]
            image = int(self.objects.image_indices[table_name][row])
            crops_by_image.setdefault(image, []).append(crop)
        return [
            ImageTask(image, image_crops, is_full=position < full_count)
            for position, (image, image_crops) in enumerate(crops_by_image.items())
        ]

    def _encode_images(
        self, tasks: list[ImageTask]
    ) -> tuple[dict[int, Any], dict[Crop, list[int]]]:
        """Run `tasks` in order, within the limits.

        Returns:
            The JSON object of each image by its index, and each crop's image and position there.
        """
        images: dict[int, Any] = {}
        crop_ids: dict[Crop, list[int]] = {}
        first_crops = {entry.crops[0] for entry in self._lists if entry.crops}
        captioned_images = dict(self._captioned_images)
        encode = functools.partial(encode_pixels, self.objects, self._source)
        object_cost = _PIXELS_PER_MASK if self.objects.has_masks else 0
        byte_count, pixel_count = 0, 0.0

        def prepare_task(task: ImageTask, used_fraction: float) -> ImageTask:
            """Reduce a task to what the limits allow, and locate its image."""
            crops = [crop for crop in task.crops if crop in first_crops]
            if used_fraction >= 1:
                return ImageTask(task.image, crops, task.image in captioned_images, is_minimal=True)
            if crops and used_fraction >= _UNRESERVED_FRACTION:
                task = task._replace(crops=crops)
            # The user's function may not be thread-safe, so it runs in this thread.
            return task._replace(location=self._source.locate_image(task.image))

        for start in range(0, len(tasks), _IMAGES_PER_BATCH):
            used = max(byte_count / _MAX_BYTES, pixel_count / _MAX_DECODED_PIXELS)
            batch = [prepare_task(task, used) for task in tasks[start : start + _IMAGES_PER_BATCH]]
            batch = [task for task in batch if task.crops or task.is_full]
            for task, pixels in zip(batch, map_concurrently(encode, batch, HOST), strict=True):
                image = encode_image(self.objects, task, pixels, self._describe_blank_canvas(task))
                images[task.image] = image
                crop_ids |= {crop: [task.image, index] for index, crop in enumerate(task.crops)}
                byte_count += len(json.dumps(image))
                pixel_count += pixels.cost + object_cost * len(image["objects"])
        return images, crop_ids

    def _describe_blank_canvas(self, task: ImageTask) -> str:
        """Say why an image that the user gave has no pixels, if it has none."""
        if task.image in self._source.failures:
            return "could not be read"
        return "beyond the size limit" if task.is_minimal and self._source.has_images else ""


def _encode_list(entry: _WeightedList, crop_ids: dict[Crop, list[int]]) -> dict[str, Any]:
    """Convert a list to JSON values, with those of its crops that are embedded."""
    captions = entry.objects.captions
    return {
        "title": entry.objects.title,
        "count": len(entry.objects.rows),
        "isTarget": int(entry.objects.table_name == TARGETS),
        "crops": [
            [*crop_ids[crop], *([] if captions is None else [str(captions[position])])]
            for position, crop in zip(entry.positions.tolist(), entry.crops, strict=True)
            if crop in crop_ids
        ],
    }
