"""`Batch`: validate the arguments of `update`, and convert them to blocks."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    copy_array,
    get_library,
    get_namespace,
    has_fixed_shapes,
    has_float64,
    is_array,
    is_host,
)
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.transfer import cast_for_device, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._core.arguments import InputTypeError, check_arrays, get_type_name
from arraymetrics._instances.inputs.blocks import (
    HAS_FLAT_PREDS,
    Block,
    pad_block,
    split_into_blocks,
)
from arraymetrics._instances.inputs.collation import parse_collated_input
from arraymetrics._instances.inputs.fields import FieldChunks, MissingArray
from arraymetrics._instances.inputs.formats import (
    CollatedTable,
    GroupedTable,
    InputFormat,
    Inputs,
    PaddedInput,
    find_primary_key,
)
from arraymetrics._instances.inputs.label_lists import read_label_lists
from arraymetrics._instances.inputs.per_image import parse_per_image_arguments, read_dataset_ids
from arraymetrics._instances.inputs.scores import check_input_scores
from arraymetrics._instances.schema import InputSchema


class PaddedBatch(NamedTuple):
    """A validated padded batch, which becomes a block only inside compiled code.

    Attributes:
        preds: Arrays `[images, width, ...]`.
        target: Arrays `[images, width, ...]`.
        per_image: Arrays `[images, ...]`: the per-image arguments and the label lists.
    """

    preds: Table
    target: Table
    per_image: Table

    def build_block(self, schema: InputSchema) -> Block:
        """Flatten the batch into a single block."""
        like = self.preds[find_primary_key(schema.fields["preds"])]
        list_names = self.per_image.keys() & schema.label_lists
        target = self.target | {name: self.per_image[name] for name in list_names}
        return Batch(schema, like, self.preds, target, self.per_image).build_block(0)


class Batch(Sequence[Block | PaddedBatch]):
    """A validated batch, as a sequence of blocks that are built on access.

    A block shares no memory with the user's arrays, except for masks. Under fixed shapes, a padded
    batch is a single `PaddedBatch` instead.

    Args:
        schema: The keys that the metric accepts.
        state_like: An array of the library and device of the metric's state.
        preds: The user's predictions, in any format.
        target: The user's targets, in any format.
        per_image: The per-image arguments by name, None for those that were omitted.

    Attributes:
        like: An array of the library and device of the blocks.

    Raises:
        ValueError: If a key, shape, dtype or library is invalid.
    """

    def __init__(
        self,
        schema: InputSchema,
        state_like: Array,
        preds: Inputs,
        target: Inputs,
        per_image: Mapping[str, Any],
    ) -> None:
        self._preds = parse_collated_input(schema.fields["preds"], "preds", preds)
        self._targets = parse_collated_input(schema.fields["target"], "target", target)
        inputs, image_count = (self._preds, self._targets), len(self._preds.counts)
        if image_count != len(self._targets.counts):
            raise ValueError(
                "Expected `preds` and `target` to have the same length, got "
                f"{image_count} and {len(self._targets.counts)} images."
            )
        if not has_float64(state_like):
            check_input_scores(self._preds)
        self._input_like = _unify_libraries(inputs, state_like)
        self.like = state_like if has_fixed_shapes(state_like) else self._input_like
        self._has_fixed_shapes = has_fixed_shapes(self.like)

        self._per_image = read_image_columns(
            schema, target, per_image, image_count, self.like, state_like
        )
        if isinstance(preds, GroupedTable) and not isinstance(preds, CollatedTable):
            self._per_image[HAS_FLAT_PREDS] = np.ones(image_count, bool)
        for geometry in schema.geometries:
            geometry.check_batch(*inputs)
            if fields := geometry.select_fields(*inputs, self.like):
                for parsed in inputs:
                    parsed.fields = {**parsed.fields, **fields}

        self._pred_counts = np.fromiter(self._preds.counts, int, image_count)
        self._target_counts = np.fromiter(self._targets.counts, int, image_count)
        self._is_padded = all(isinstance(parsed, PaddedInput) for parsed in inputs)
        self._stays_padded = self._is_padded and self._has_fixed_shapes
        self._image_ranges = self._split_images(schema, image_count)

    def __len__(self) -> int:
        return len(self._image_ranges)

    def __iter__(self) -> Iterator[Block | PaddedBatch]:
        # The inherited method would take an IndexError from inside a block for the end.
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if not self._stays_padded:
            return self.build_block(index)
        tables = self._preds.columns, self._targets.columns, self._per_image
        return PaddedBatch(*(_cast_host_arrays(table, self.like) for table in tables))

    def build_block(self, index: int) -> Block:
        """Build the block `index` on the device of `like`, padded if that has fixed shapes."""
        start, stop = self._image_ranges[index]
        images: Table = {
            "preds": self._pred_counts[start:stop],
            "targets": self._target_counts[start:stop],
        }
        for name, column in self._per_image.items():
            images[name] = copy_array(column[start:stop, ...])
        preds = self._build_table(self._preds, start, stop)
        targets = self._build_table(self._targets, start, stop)
        if not self._has_fixed_shapes:
            images = {name: to_same_device(column, self.like) for name, column in images.items()}
            return Block(preds, targets, images)
        block = pad_block(Block(preds, targets, images), round_sizes=not self._is_padded)
        return Block(*(_move_table(table, self.like) for table in block))

    def _split_images(self, schema: InputSchema, image_count: int) -> list[tuple[int, int]]:
        """Compute the `(start, stop)` of each block."""
        if self._stays_padded or image_count <= 1:
            return [(0, image_count)] if image_count else []
        weights = [
            geometry.estimate_row_weights(self._preds, self._targets, self.like)
            for geometry in schema.geometries
        ]
        max_weights = functools.reduce(np.maximum, weights)
        return split_into_blocks(self._pred_counts, self._target_counts, max_weights, self.like)

    def _build_table(self, inputs: InputFormat, start: int, stop: int) -> Table:
        """Build the columns of the images `start:stop`. A false "valid" becomes the label -1."""
        like, is_padded = self._input_like, isinstance(inputs, PaddedInput)
        table: Table = {}
        for name, field in inputs.fields.items():
            if name in inputs.columns:
                arrays = inputs.get_chunks(name, start, stop) or [field.make_empty_array(like)]
                padded_labels = table.get("labels") if is_padded else None
                is_mixed = name in inputs.mixed_keys
                column = field.build_column(
                    FieldChunks(arrays, is_mixed, like, self.like, padded_labels, inputs.is_copy)
                )
                if name == "valid":
                    table["labels"] = get_namespace(like).where(column, table["labels"], -1)
                else:
                    table[name] = column
            elif field.default is not None and not field.optional:
                row_count = sum(inputs.counts[start:stop])
                table[name] = field.convert_array(MissingArray(row_count), like)
        return table


def read_image_columns(
    schema: InputSchema,
    target: Inputs,
    per_image: Mapping[str, Any],
    image_count: int,
    like: Array,
    state_like: Array,
) -> Table:
    """Validate what a batch has for each image as a whole, and return columns `[images, ...]`.

    The arguments are those of `Batch`, and its attribute `like`.
    """
    if isinstance(target, GroupedTable):
        target = target.per_image
    columns = parse_per_image_arguments(per_image, image_count, like)
    columns |= read_label_lists(schema.label_lists, target, image_count, like)
    is_eager_device_state = not (has_fixed_shapes(like) or is_host(state_like))
    if image_count and is_eager_device_state and "image_ids" not in columns:
        # Synchronization needs them to detect images that several processes got.
        columns |= read_dataset_ids(target, image_count, like)
    return columns


def _unify_libraries(inputs: tuple[InputFormat, InputFormat], state_like: Array) -> Array:
    """Check that the state can take the arrays of `inputs`, and return one that represents them.

    If a JAX state gets both NumPy and JAX arrays, all of `inputs` are converted to JAX in place.
    """
    samples = inputs[0].samples | inputs[1].samples
    if has_fixed_shapes(state_like):
        for location, array in samples.items():
            if get_library(array) not in ("jax", "numpy"):
                raise InputTypeError(
                    f"Expected {location} to be a JAX or NumPy array, got {get_type_name(array)}."
                )
        # Pure NumPy input is concatenated on the host: JAX would compile for each set of lengths.
        if len(set(map(get_library, samples.values()))) > 1:
            for parsed in inputs:
                parsed.columns = _move_table(parsed.columns, state_like)
            return state_like
    elif is_host(state_like):
        check_arrays(samples)
    else:
        check_arrays({"the metric's state": state_like} | samples)
    # Prefer an array with rows: empty ones are often created on the host, whatever the device.
    for parsed in inputs:
        for array in parsed.get_arrays(parsed.primary_key):
            if array.shape is not None and 0 not in array.shape:
                return array
    return next(iter(samples.values()), state_like)


def _move_table(table: Table, like: Array) -> Table:
    """Move the arrays in `table` to the device of `like`, skipping each `LazyArray`."""

    def move_leaf(name: str, leaf: Any) -> Any:
        return to_same_device(leaf, like, name) if is_array(leaf) else leaf

    return {
        name: map_leaves(functools.partial(move_leaf, name), column)
        for name, column in table.items()
    }


def _cast_host_arrays(table: Table, like: Array) -> Table:
    """Cast the NumPy arrays in `table` for the device, raising where `jit` would overflow."""
    return {
        name: cast_for_device(array, like, name) if is_host(array) else array
        for name, array in table.items()
    }
