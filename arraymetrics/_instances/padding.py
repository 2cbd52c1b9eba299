"""Pad the objects of images to fixed shapes on the host, as their `Field`s prescribe."""

import math
from collections.abc import Mapping
from itertools import compress, product
from typing import Any

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._core.accumulator import Table
from arraymetrics._core.padding import (
    PadSizes,
    check_sample_count,
    pad_per_sample_arrays,
    pad_samples,
    resolve_width,
    split_arguments,
    to_numeric_array,
)
from arraymetrics._instances.inputs.fields import Field, LazyArray, MissingArray, Role
from arraymetrics._instances.inputs.formats import Fields, InputFormat, PaddedInput, parse_input
from arraymetrics._instances.inputs.label_lists import read_label_lists
from arraymetrics._instances.schema import InputSchema


def pad_images(
    schema: InputSchema, arguments: Mapping[str, Any], sizes: PadSizes
) -> dict[str, Any]:
    """Implement `Accumulator.pad_arguments` for the predictions and targets of `schema`."""
    raw_inputs, per_image = split_arguments(arguments)
    inputs = {
        role: parse_input(fields, role, raw_inputs[role])
        for role, fields in schema.fields.items()
        if role in raw_inputs
    }
    image_counts: dict[str, int] = {role: len(parsed.counts) for role, parsed in inputs.items()}
    if image_counts.get("preds") == image_counts.get("target"):
        for geometry in schema.geometries:  # padding would hide these errors from `update`
            geometry.check_batch(inputs["preds"], inputs["target"])
    for geometry, parsed in product(schema.geometries, inputs.values()):
        parsed.columns = geometry.record_shapes(parsed) | parsed.columns
    _check_requested_shapes(schema.fields["target"], sizes)
    batch = {str(role): _pad_objects(role, parsed, sizes) for role, parsed in inputs.items()}
    if "target" in inputs:
        like = next(iter(inputs["target"].samples.values()), HOST)
        label_lists = read_label_lists(
            schema.label_lists, raw_inputs["target"], image_counts["target"], like
        )
        for name, labels in label_lists.items():
            batch["target"][name] = pad_samples(name, to_numeric_array(name, labels), sizes, -1)
    return batch | pad_per_sample_arrays(per_image, image_counts, sizes)


def _check_requested_shapes(fields: Fields, sizes: PadSizes) -> None:
    """Raise unless each of `sizes.shapes` is a valid row shape of a variable-shape field."""
    variable_shapes = {
        name: list(field.shape) for name, field in fields.items() if field.has_variable_shape
    }
    for name, shape in sizes.shapes.items():
        if name not in variable_shapes or fields[name].describe_shape_error(shape, ()):
            raise ValueError(
                f"`shapes` has {name!r}: {shape}, but the shapes that vary for this metric are "
                f"{variable_shapes or 'none'}."
            )


def _pad_objects(role: Role, inputs: InputFormat, sizes: PadSizes) -> Table:
    """Pad the valid objects of each image to columns `[batch_size, width, ...]`."""
    check_sample_count(role, len(inputs.counts), sizes)
    # A default is filled in even if no image has the key, so that all batches have the same keys.
    columns = {
        name: _list_host_arrays(role, inputs, name)
        for name, field in inputs.fields.items()
        if name in inputs.columns or _has_explicit_default(field)
    }
    read_labels, read_valid = inputs.fields["labels"].read_rows, inputs.fields["valid"].read_rows
    row_masks = [
        (read_labels(labels) >= 0) & read_valid(valid) if count else np.zeros(0, bool)
        for labels, valid, count in zip(
            columns["labels"], columns["valid"], inputs.counts, strict=True
        )
    ]
    object_counts = [int(is_valid.sum()) for is_valid in row_masks]
    default_width = inputs.width if isinstance(inputs, PaddedInput) else None
    width = resolve_width(role, sizes, object_counts, "objects", default_width)

    table = {}
    for name, arrays in columns.items():
        field, templates = inputs.fields[name], _select_templates(inputs, name, arrays)
        row_shape = field.resolve_row_shape(role, name, templates, sizes.shapes.get(name))
        fill, dtype = -1 if name == "labels" else 0, field.resolve_padded_dtype(templates)
        column = table[name] = np.full((sizes.batch_size, width, *row_shape), fill, dtype)
        for index, object_count in enumerate(object_counts):
            if not object_count:
                continue
            rows = field.read_rows(arrays[index])[row_masks[index]]
            if rows.shape[1:] != row_shape:
                if np.greater(rows.shape[1:], row_shape).any():
                    raise ValueError(
                        f"The '{name}' of {role}[{index}] are {list(rows.shape[1:])}, more than "
                        f"the {list(row_shape)} in `shapes`. Nothing is cut off: increase `shapes`."
                    )
                rows = field.pad(rows, row_shape)
            column[index, :object_count] = rows
    return table


def _has_explicit_default(field: Field) -> bool:
    """Test whether `update` accepts the default as a value. An infinite one only marks absence."""
    return field.default is not None and math.isfinite(field.default)


def _list_host_arrays(role: Role, inputs: InputFormat, name: str) -> list[Any]:
    """List the field's NumPy array `[rows, ...]` or `LazyArray` for each image."""
    if name not in inputs.columns:
        return list(map(MissingArray, inputs.counts))
    if isinstance(inputs, PaddedInput):
        return list(to_numeric_array(role, inputs.columns[name]))
    arrays = inputs.columns[name]
    if not _has_explicit_default(inputs.fields[name]):
        for index, (array, count) in enumerate(zip(arrays, inputs.counts, strict=True)):
            if count and isinstance(array, MissingArray):
                raise ValueError(
                    f"{role}[{index}] has no '{name}'. In a padded batch, all images need it or "
                    "none."
                )
    return [
        array if isinstance(array, LazyArray) else to_numeric_array(role, array) for array in arrays
    ]


def _select_templates(inputs: InputFormat, name: str, arrays: list[Any]) -> list[Any]:
    """Select those of the field's `arrays` that determine its row shape and its dtype.

    Empty arrays often have an arbitrary shape and dtype, so they count only if no image has rows.
    """
    templates = [
        array for array in compress(arrays, inputs.counts) if not isinstance(array, MissingArray)
    ]
    if templates or name not in inputs.columns:
        return templates
    if isinstance(inputs, PaddedInput):  # `arrays` is empty if the batch has no images
        column = to_numeric_array(name, inputs.columns[name])
        return [np.empty((0, *column.shape[2:]), column.dtype)]
    return [
        array
        for array in arrays
        if not isinstance(array, LazyArray)
        and 0 not in array.shape[1:]
        and not inputs.fields[name].describe_shape_error(array.shape, (0,))
    ]
