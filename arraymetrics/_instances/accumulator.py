"""The base class of the metrics that match predicted objects to targets."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from arraymetrics._array.backend import HOST
from arraymetrics._array.typing import Array, InputArray
from arraymetrics._core.accumulator import Accumulator, Deferred, InputQueue, State, Table
from arraymetrics._instances.batch import Batch, PaddedBatch
from arraymetrics._instances.buffering import defer_block
from arraymetrics._instances.geometry.base import PairFilter
from arraymetrics._instances.inputs.blocks import Block, split_block
from arraymetrics._instances.inputs.flat_tables import group_flat_tables
from arraymetrics._instances.inputs.formats import GroupedTable, Inputs
from arraymetrics._instances.queueing import create_image_queue
from arraymetrics._instances.schema import InputSchema

if TYPE_CHECKING:
    from arraymetrics._core.padding import PadSizes


@dataclass(frozen=True)
class InstanceAccumulator(Accumulator):
    """Parses, buffers and pads images by a `schema`. A subclass measures one block at a time.

    Attributes:
        takes_image_ids: Whether `update` has that argument, which a flat table then provides.
    """

    takes_image_ids: ClassVar[bool] = True

    @property
    @abstractmethod
    def schema(self) -> InputSchema:
        """The keys that the metric accepts."""

    @property
    def pair_filter(self) -> PairFilter:
        """The pairs that a buffered block must preserve. By default these are all pairs."""
        return PairFilter()

    def select_schema(self, arguments: Mapping[str, Any]) -> InputSchema:
        """Return the schema for the "preds" and "target" in `arguments`; by default `schema`."""
        return self.schema

    @abstractmethod
    def measure_block(self, block: Block) -> State:
        """Compute the state of a block that has passed through `decode_block`."""

    def decode_block(self, block: Block) -> Block:
        """Prepare `block` before it is buffered or measured. A subclass may reduce its logits."""
        for geometry in self.schema.geometries:
            block = geometry.prepare_block(block)
        return block

    def prepare_batches(
        self,
        like: Array,
        preds: Inputs,
        target: Inputs,
        valid: InputArray | None = None,
        image_ids: InputArray | None = None,
        image_sizes: InputArray | None = None,
    ) -> Iterable[Block | PaddedBatch]:
        """Validate a batch, and split it into blocks."""
        per_image = {"valid": valid, "image_ids": image_ids, "image_sizes": image_sizes}
        arguments = self.group_arguments({"preds": preds, "target": target, **per_image}, like)
        schema = self.select_schema(arguments)
        return Batch(schema, like, arguments["preds"], arguments["target"], arguments)

    def group_arguments(
        self, arguments: Mapping[str, Any], like: Array = HOST
    ) -> Mapping[str, Any]:
        """Group flat tables by image. Columns that are not arrays become arrays like `like`."""
        grouped = group_flat_tables(self.select_schema(arguments), arguments, like)
        if self.takes_image_ids or grouped is arguments:
            return grouped
        return {name: value for name, value in grouped.items() if name != "image_ids"}

    def measure_batch(self, batch: Block | PaddedBatch) -> State:
        """Decode and measure one block."""
        if isinstance(batch, PaddedBatch):
            batch = batch.build_block(self.select_schema(batch._asdict()))
        return self.measure_block(self.decode_block(batch))

    def defer_batch(self, batch: Block) -> Deferred | None:
        """Decode a block for the buffer, unless its geometry cannot compress it."""
        return defer_block(self.schema, self.decode_block(batch), self.pair_filter)

    def create_queue(
        self, like: Array, free_rows: int, /, preds: Inputs, target: Inputs, *_: Any, **__: Any
    ) -> InputQueue | None:
        """Create a queue for lists and padded batches, if the shapes have a fixed size.

        A subclass that adds a parameter to `prepare_batches` must return None instead.
        """
        schema = self.select_schema({"preds": preds, "target": target})
        return create_image_queue(schema, like, free_rows, preds, target)

    def split_deferred(self, tables: tuple[Table, ...]) -> list[tuple[Table, ...]]:
        """Split the buffered images into blocks, equally many for each thread."""
        return [*split_block(Block(*tables))]

    def measure_deferred(self, tables: tuple[Table, ...]) -> State:
        """Measure a block of the buffered images."""
        return self.measure_block(Block(*tables))

    def pad_arguments(self, arguments: Mapping[str, Any], sizes: "PadSizes") -> dict[str, Any]:
        """Pad `preds` and `target` to dicts of arrays `[batch_size, width, ...]`."""
        from arraymetrics._instances.padding import pad_images  # only `pad_batch` needs it

        lists = {
            name: list(value) if isinstance(value, GroupedTable) else value
            for name, value in self.group_arguments(arguments).items()
            if value is not None
        }
        return pad_images(self.select_schema(arguments), lists, sizes)
