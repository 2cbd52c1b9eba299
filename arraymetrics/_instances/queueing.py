"""Queue batches of images that have the format of an earlier one, to parse many at once."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from arraymetrics._array.backend import copy_array, get_device
from arraymetrics._array.numpy_views import concat
from arraymetrics._array.transfer import is_on_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.batch import read_image_columns
from arraymetrics._instances.buffering import count_buffer_rows, get_max_width
from arraymetrics._instances.inputs.collation import Collated, ImageFormat, infer_image_format
from arraymetrics._instances.inputs.formats import CollatedTable
from arraymetrics._instances.inputs.per_image import ARGUMENT_NAMES, DATASET_IDS
from arraymetrics._instances.schema import InputSchema

_MAX_BATCHES = 256  # bounds the number of small arrays, and the time to extend the tuple of them


class _QueuedBatch(NamedTuple):
    preds: Collated
    targets: Collated
    images: Table  # the result of `read_image_columns`


class QueueFormat(NamedTuple):
    """What all batches of an `ImageQueue` have in common.

    Attributes:
        schema: The keys that the metric accepts.
        like: An array of the library and device of both the batches and the state.
        preds: The format of the predictions.
        targets: The format of the targets.
        max_width: The result of `get_max_width` for both.
    """

    schema: InputSchema
    like: Array
    preds: ImageFormat
    targets: ImageFormat
    max_width: int


class ImageQueue(NamedTuple):
    """An `InputQueue` for lists of images and padded batches.

    Attributes:
        format: The format of a batch that was valid.
        free_rows: The number of rows that remain in the buffer, less those of `batches`.
        batches: Copies of the queued arguments.
    """

    format: QueueFormat
    free_rows: int
    batches: tuple[_QueuedBatch, ...] = ()

    def try_append(
        self, preds: Any, target: Any, *per_image: Any, **keywords: Any
    ) -> "ImageQueue | None":
        """Append the arguments of `prepare_batches`. The per-image ones are validated."""
        schema, like, pred_format, target_format, max_width = self.format
        if (
            len(self.batches) == _MAX_BATCHES
            or (pred_table := pred_format.try_collate(preds)) is None
            or (target_table := target_format.try_collate(target)) is None
            or (image_count := len(pred_table.counts)) != len(target_table.counts)
        ):
            return None
        object_count = sum(pred_table.counts) + sum(target_table.counts)
        free_rows = self.free_rows - count_buffer_rows(object_count, max_width, image_count, like)
        if free_rows < 0:
            return None
        arguments = dict(zip(ARGUMENT_NAMES, per_image, strict=False), **keywords)
        images = read_image_columns(schema, target, arguments, image_count, like, like)
        if self.batches and _describe_columns(images) != _describe_columns(self.batches[0].images):
            return None
        images = {name: copy_array(column) for name, column in images.items()}
        batch = _QueuedBatch(pred_table, target_table, images)
        return ImageQueue(self.format, free_rows, (*self.batches, batch))

    def concat_arguments(self) -> Mapping[str, Any] | None:
        """Return `preds` and `target` as `CollatedTable`s, and the per-image arguments."""
        if not self.batches:
            return None
        preds, targets, image_tables = zip(*self.batches, strict=True)
        images = _concat_tables(image_tables)
        arguments = {name: images.pop(name) for name in ARGUMENT_NAMES if name in images}
        if DATASET_IDS in images:
            images["image_id"] = images.pop(DATASET_IDS)
        return arguments | {
            "preds": CollatedTable(*_concat_collated(preds), {}, is_copy=True),
            "target": CollatedTable(*_concat_collated(targets), images, is_copy=True),
        }


def create_image_queue(
    schema: InputSchema, like: Array, free_rows: int, preds: Any, target: Any
) -> ImageQueue | None:
    """Create an empty queue for the format of the valid `preds` and `target`, if they have one."""
    pred_format = infer_image_format(schema.fields["preds"], preds)
    target_format = pred_format and infer_image_format(schema.fields["target"], target)
    if pred_format is None or target_format is None:
        return None
    templates = [*pred_format.templates.values(), *target_format.templates.values()]
    # Otherwise the queue would use another device's memory, and validation may depend on values.
    if not all(is_on_same_device(template, like) for template in templates):
        return None
    max_width = get_max_width(templates)
    return ImageQueue(QueueFormat(schema, like, pred_format, target_format, max_width), free_rows)


def _describe_columns(table: Table) -> list[tuple[Any, ...]]:
    """List what has to be equal for tables to be concatenated. Their dtypes always are."""
    return [(name, column.shape[1:], get_device(column)) for name, column in table.items()]


def _concat_collated(parts: tuple[Collated, ...]) -> Collated:
    tables, counts = zip(*parts, strict=True)
    return Collated(_concat_tables(tables), list(chain.from_iterable(counts)))


def _concat_tables(tables: tuple[Table, ...]) -> Table:
    return {name: concat([table[name] for table in tables]) for name in tables[0]}
