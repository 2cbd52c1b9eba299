"""Collate images into one table, if all of them have the same format.

Only the table has to be validated then, instead of each image's arrays. Nothing here raises for
invalid input: that is left to `parse_input`, which also locates the error.
"""

import contextlib
from collections.abc import Hashable
from operator import itemgetter
from typing import Any, NamedTuple

from arraymetrics._array.backend import get_namespace, is_array
from arraymetrics._array.typing import Array
from arraymetrics._array.uniform_concat import make_template, try_concat_like
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.inputs.fields import Role
from arraymetrics._instances.inputs.formats import (
    CollatedTable,
    Fields,
    FlatInput,
    InputFormat,
    Inputs,
    find_primary_key,
    parse_input,
)

# With more axes, as keypoints have, a copy of all images could take too much memory.
_MAX_COPIED_AXES = 2
_LIST_TYPES = (list, tuple)


class Collated(NamedTuple):
    """A copy of the objects of consecutive images.

    Attributes:
        columns: An array `[rows, ...]` for each field.
        counts: The number of rows in each image.
    """

    columns: Table
    counts: list[int]


class ImageFormat(NamedTuple):
    """All that validation depends on, except that an image's arrays have equally many rows.

    Attributes:
        templates: For each field, an array `[0, ...]` with its dtype, row shape and device.
        keys: The keys that an image may have, including those that are not fields.
    """

    templates: dict[str, Array]
    keys: set[Hashable]

    def try_collate(self, inputs: Any) -> Collated | None:
        """Copy a list of images or a padded batch, or return None if it has another format."""
        if type(inputs) is dict:
            return self._try_collate_padded(inputs)
        return self._try_collate_list(inputs) if isinstance(inputs, _LIST_TYPES) else None

    def _try_collate_list(self, images: Any) -> Collated | None:
        if set(map(type, images)) != {dict} or not self.keys.issuperset(set().union(*images)):
            return None
        columns: Table = {}
        counts: list[int] = []
        for name, template in self.templates.items():
            try:
                result = try_concat_like(list(map(itemgetter(name), images)), template)
            except KeyError:
                return None
            if result is None or (counts and result[1] != counts):
                return None
            columns[name], counts = result
        return Collated(columns, counts)

    def _try_collate_padded(self, batch: dict[str, Any]) -> Collated | None:
        """Collate arrays `[images, width, ...]` as one image with all of their rows."""
        image, batch_shapes = dict(batch), set()
        for name, template in self.templates.items():
            array = batch.get(name)
            if type(array) is not type(template) or len(shape := array.shape) < 2 or 0 in shape:
                return None
            batch_shapes.add(shape[:2])
            image[name] = get_namespace(array).reshape(array, (-1, *shape[2:]))
        if len(batch_shapes) > 1 or (collated := self._try_collate_list([image])) is None:
            return None
        image_count, width = batch_shapes.pop()
        return Collated(collated.columns, [width] * image_count)


def infer_image_format(fields: Fields, inputs: Any) -> ImageFormat | None:
    """Return the format of a padded batch, or that of a list's first image that has objects.

    The result is None unless the fields have fixed row shapes, and templates of one library.
    """
    primary_key = find_primary_key(fields)
    sample, row_axes = inputs, 2
    if isinstance(inputs, _LIST_TYPES):
        sample = next((image for image in inputs if not _is_empty(image, primary_key)), None)
        row_axes = 1
    if type(sample) is not dict:
        return None
    templates: dict[str, Array] = {}
    for name in filter(sample.__contains__, fields):
        field, array = fields[name], sample[name]
        if field.has_variable_shape or (template := make_template(array, row_axes)) is None:
            return None
        if array.ndim != row_axes + len(field.shape) or 0 in array.shape:
            return None  # a flat table, or an array whose dtype is not validated
        templates[name] = template
    is_one_library = len(set(map(type, templates.values()))) == 1
    return ImageFormat(templates, set(sample)) if is_one_library else None


def parse_collated_input(fields: Fields, role: Role, inputs: Inputs) -> InputFormat:
    """Apply `parse_input`, to one table if `inputs` is a valid list that can be collated."""
    if (
        isinstance(inputs, _LIST_TYPES)
        and (image_format := infer_image_format(fields, inputs)) is not None
        and all(template.ndim <= _MAX_COPIED_AXES for template in image_format.templates.values())
        and (collated := image_format.try_collate(inputs)) is not None
    ):
        other_keys: dict[Any, None] = dict.fromkeys(image_format.keys - fields.keys())
        with contextlib.suppress(ValueError):
            return FlatInput(fields, role, CollatedTable(*collated, other_keys, is_copy=True))
    return parse_input(fields, role, inputs)


def _is_empty(image: Any, primary_key: str) -> bool:
    """Test whether `image` is a dict whose array `primary_key` has no elements."""
    array = image.get(primary_key) if type(image) is dict else None
    return array is not None and is_array(array) and 0 in array.shape
