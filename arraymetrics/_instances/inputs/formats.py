"""The input formats behind one interface: a list of dicts, padded arrays, and a flat table."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, compress, repeat
from operator import attrgetter, eq, indexOf
from types import NoneType
from typing import Any, TypeAlias

from arraymetrics._array.backend import get_namespace, has_fixed_shapes, is_array
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import InputTypeError, check_arrays, get_type_name
from arraymetrics._instances.inputs.fields import Field, LazyArray, MissingArray, Role, Shape

# One dict for each image, or one dict of padded arrays or of columns. Values may be arrays,
# strings or RLEs.
Inputs: TypeAlias = Sequence[Mapping[str, Any]] | Mapping[str, Any]
Fields: TypeAlias = Mapping[str, Field]

_get_shape, _get_dtype = attrgetter("shape"), attrgetter("dtype")


class ListInput:
    """Validated predictions or targets that came as a list with one dict per image.

    Parsing takes a large fraction of an evaluation's time. Each check therefore inspects only the
    distinct types or shapes in a field, and searches for the image only if it fails.

    Attributes:
        fields: The accepted keys.
        primary_key: The key whose arrays determine the number of objects.
        counts: The number of objects in each image.
        columns: For each key that occurs, an array or `LazyArray` for each image.
        mixed_keys: The keys whose arrays differ in dtype, or that only some images have.
        samples: One array of each type that occurs, by its location in the input.
        is_copy: Whether the arrays share no memory with the user's.
    """

    is_copy = False

    def __init__(self, fields: Fields, role: Role, images: Sequence[Any]) -> None:
        self.fields, self.primary_key = fields, find_primary_key(fields)
        self.counts: list[int] = []
        self.columns: dict[str, list[Any]] = {}
        self.mixed_keys: set[str] = set()
        self.samples: dict[str, Array] = {}
        self._role = role
        self._checked_types: set[type] = {NoneType}

        image_types = set(map(type, images))
        if image_types != {dict} and not all(issubclass(cls, Mapping) for cls in image_types):
            self._check_image_keys(images)
        keys = set().union(*images)
        if any(_resembles_field(key, fields) for key in keys.difference(fields)):
            self._check_image_keys(images)
        self._read_field(self.primary_key, images)
        for name, field in fields.items():
            if name != self.primary_key and (name in keys or field.is_required):
                self._read_field(name, images)

    def get_arrays(self, name: str) -> list[Any]:
        """Return the arrays of the field `name` as they were passed: one for each image."""
        return self.columns[name]

    def get_chunks(self, name: str, start: int, stop: int) -> list[Any]:
        """Return the field's non-empty arrays `[rows, ...]` for the images `start:stop`."""
        return list(compress(self.columns[name][start:stop], self.counts[start:stop]))

    def list_row_shapes(self, name: str) -> list[Shape | None]:
        """List the shape of one row of the field for each image, or None if it has no rows."""
        pairs = zip(self.columns[name], self.counts, strict=True)
        return [tuple(array.shape[1:]) if count else None for array, count in pairs]

    def _read_field(self, name: str, images: Sequence[Any]) -> None:
        """Validate the field `name` of all `images`, and add it to `columns`."""
        field = self.fields[name]
        values = [image.get(name) for image in images]
        types = set(map(type, values))
        column = self.columns[name] = field.adapt_values(values, types, 1)
        if column is not values:
            types = set(map(type, column))
        has_missing_values = NoneType in types
        if has_missing_values and field.is_required:
            self._check_image_keys(images)
        if not types <= self._checked_types:
            self._check_types(name, types)
        if has_missing_values:
            pairs = zip(column, self.counts, strict=True)
            column[:] = [MissingArray(count) if array is None else array for array, count in pairs]
        if name == self.primary_key:
            self._count_rows(name, field)
        elif not self._has_exact_shapes(column, field):
            self._check_shapes(name, field)
        self._check_dtypes(name, field, has_mixed_types=len(types) > 1)
        field.check_consistency(self._iter_located_arrays(name), 1)

    def _check_image_keys(self, images: Sequence[Any]) -> None:
        for index, image in enumerate(images):
            _check_keys(f"{self._role}[{index}]", image, self.fields)

    def _count_rows(self, name: str, field: Field) -> None:
        """Set `counts` from the primary field, and check its shapes."""
        column = self.columns[name]
        if not field.shape:
            try:  # unpacking also checks that each array is 1-D
                self.counts = [count for (count,) in map(_get_shape, column)]
            except ValueError:
                pass
            else:
                return
        # A 0-d array gets one row, so that `_check_shapes` rejects it.
        shapes = map(_get_shape, column)
        self.counts = [0 if shape is None else (shape or (1,))[0] for shape in shapes]
        self._check_shapes(name, field)

    def _has_exact_shapes(self, column: list[Any], field: Field) -> bool:
        """Test whether every array is `[count, *field.shape]`, without a loop in Python."""
        expected_shapes = zip(self.counts, *map(repeat, field.shape))  # noqa: B905 (it is slow)
        return all(map(eq, map(_get_shape, column), expected_shapes))

    def _check_types(self, name: str, types: set[type]) -> None:
        """Raise unless each new one of `types` is an array type, and add it to `samples`."""
        column = self.columns[name]
        for value_type in types - self._checked_types:
            self._checked_types.add(value_type)
            if issubclass(value_type, LazyArray):
                continue
            index = indexOf(map(type, column), value_type)
            sample = {self._format_location(name, index): column[index]}
            if not is_array(column[index]):
                check_arrays(sample)
            self.samples |= sample

    def _check_shapes(self, name: str, field: Field) -> None:
        """Raise if an array's shape does not suit the field and its image's number of objects."""
        column, counts = self.columns[name], self.counts
        for shape, count in set(zip(map(_get_shape, column), counts, strict=True)):
            # An empty array is never read, so its dtype and its other axes do not matter.
            if count == 0 and (shape is None or 0 in shape[:2]):
                continue
            error = None
            if shape is not None:
                error = field.describe_shape_error(shape, (count,))
            elif field.default is None:
                error = "is missing, though other images have it."
            if error:
                index = indexOf(zip(map(_get_shape, column), counts, strict=True), (shape, count))
                raise ValueError(f"{self._format_location(name, index)} {error}")

    def _check_dtypes(self, name: str, field: Field, has_mixed_types: bool) -> None:
        """Raise if a non-empty array has an invalid dtype, and update `mixed_keys`."""
        column = self.columns[name]
        arrays = list(compress(column, self.counts))
        if has_mixed_types or len(dtypes := set(map(_get_dtype, arrays))) > 1 or None in dtypes:
            self.mixed_keys.add(name)
        for array in arrays if name in self.mixed_keys else arrays[:1]:
            if not isinstance(array, LazyArray) and (error := field.describe_dtype_error(array)):
                index = indexOf(map(id, column), id(array))
                raise InputTypeError(f"{self._format_location(name, index)} {error}")

    def _iter_located_arrays(self, name: str) -> Iterator[tuple[str, Any]]:
        for index, array in compress(enumerate(self.columns[name]), self.counts):
            yield self._format_location(name, index), array

    def _format_location(self, name: str, image_index: int) -> str:
        return f"{self._role}[{image_index}]['{name}']"


class PaddedInput:
    """Validated predictions or targets that came as one dict of arrays `[images, width, ...]`.

    The attributes are those of `ListInput`, except that `columns` has a single array for each key,
    and that each of `counts` is `width`, which includes the padding.
    """

    mixed_keys: frozenset[str] = frozenset()
    is_copy = False

    def __init__(self, fields: Fields, role: Role, batch: Mapping[str, Any]) -> None:
        _check_keys(role, batch, fields)
        self.fields, self.primary_key = fields, find_primary_key(fields)
        image_count, self.width = rows = self._read_batch_shape(role, batch[self.primary_key])
        self.counts = [self.width] * image_count
        self.columns: dict[str, Any] = {
            name: field.adapt_values([batch[name]], {type(batch[name])}, 2)[0]
            for name, field in fields.items()
            if batch.get(name) is not None
        }
        self.samples = {f"{role}['{name}']": array for name, array in self.columns.items()}
        for name, (location, array) in zip(self.columns, self.samples.items(), strict=True):
            _check_column(fields[name], location, array, rows)

    def get_arrays(self, name: str) -> list[Any]:
        """Return the arrays of the field `name` as they were passed: one for all images."""
        return [self.columns[name]]

    def get_chunks(self, name: str, start: int, stop: int) -> list[Any]:
        """Return the field's non-empty arrays `[rows, ...]` for the images `start:stop`."""
        array = self.columns[name]
        row_count = (stop - start) * array.shape[1]
        if not row_count:
            return []
        if self.fields[name].is_large and not has_fixed_shapes(array):
            return [array[index, ...] for index in range(start, stop)]
        images = array if stop - start == len(self.counts) else array[start:stop, ...]
        return [get_namespace(array).reshape(images, (row_count, *array.shape[2:]))]

    def list_row_shapes(self, name: str) -> list[Shape | None]:
        """List the shape of one row of the field for each image, or None if it has no rows."""
        row_shape = tuple(self.columns[name].shape[2:]) if self.width else None
        return [row_shape] * len(self.counts)

    def _read_batch_shape(self, role: Role, primary_array: Array) -> Shape:
        """Return `(images, width)`, raising unless `primary_array` has both of these axes."""
        location = f"{role}['{self.primary_key}']"
        check_arrays({location: primary_array})
        axes = ("images", "width", *self.fields[self.primary_key].shape)
        if primary_array.ndim != len(axes):
            raise ValueError(
                f"{location} has shape {list(primary_array.shape)}, but one dict stands for a "
                f"padded batch [{', '.join(map(str, axes))}]. Put a single image's dict in a list, "
                "or give a flat table the column 'image_id'."
            )
        return tuple(primary_array.shape[:2])


class GroupedTable(Sequence[Mapping[str, Any]]):
    """A flat table whose rows are sorted by image. As a sequence, it has a dict for each image.

    Attributes:
        columns: An array or a list `[rows, ...]` for each key that has a row for each object.
        counts: The number of rows in each image.
        offsets: `[images + 1]`, the first row of each image, and the number of rows.
        per_image: `[images, ...]` for each key that has an entry for each image. Any other key of
            the table is here with the value None, so that misspellings are noticed.
        is_copy: Whether `columns` share no memory with the user's arrays.
    """

    def __init__(
        self, columns: dict[str, Any], counts: list[int], per_image: dict[str, Any], is_copy: bool
    ) -> None:
        self.columns, self.counts, self.per_image = columns, counts, per_image
        self.offsets, self.is_copy = [0, *accumulate(counts)], is_copy

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        rows = slice(self.offsets[index], self.offsets[index + 1])
        return {
            name: column[rows, ...] if is_array(column) else column[rows]
            for name, column in self.columns.items()
        } | {
            name: None if entries is None else entries[index]
            for name, entries in self.per_image.items()
        }


class CollatedTable(GroupedTable):
    """A list of images that was copied to one table. The user did not pass a flat table."""


class FlatInput:
    """Validated predictions or targets that came as a flat table of arrays `[rows, ...]`.

    The attributes are those of `ListInput`, except that `columns` has a single array for each key.
    """

    mixed_keys: frozenset[str] = frozenset()

    def __init__(self, fields: Fields, role: Role, table: GroupedTable) -> None:
        _check_keys(role, table.per_image | table.columns, fields)
        self.fields, self.primary_key = fields, find_primary_key(fields)
        self.counts, self._offsets, self.is_copy = table.counts, table.offsets, table.is_copy
        self.columns: dict[str, Any] = {
            name: fields[name].adapt_values([column], {type(column)}, 1)[0]
            for name, column in table.columns.items()
        }
        prefix = f"{role}[0]" if isinstance(table, CollatedTable) else role
        self.samples = {f"{prefix}['{name}']": array for name, array in self.columns.items()}
        for name, (location, array) in zip(self.columns, self.samples.items(), strict=True):
            if self._offsets[-1]:  # empty arrays are never read
                _check_column(fields[name], location, array, (self._offsets[-1],))

    def get_arrays(self, name: str) -> list[Any]:
        """Return the arrays of the field `name`: one for all images."""
        return [self.columns[name]]

    def get_chunks(self, name: str, start: int, stop: int) -> list[Any]:
        """Return the field's non-empty arrays `[rows, ...]` for the images `start:stop`."""
        first_row, end_row = self._offsets[start], self._offsets[stop]
        return [self.columns[name][first_row:end_row, ...]] if end_row > first_row else []

    def list_row_shapes(self, name: str) -> list[Shape | None]:
        """List the shape of one row of the field for each image, or None if it has no rows."""
        row_shape = tuple(self.columns[name].shape[1:])
        return [row_shape if count else None for count in self.counts]


InputFormat: TypeAlias = ListInput | PaddedInput | FlatInput


def parse_input(fields: Fields, role: Role, inputs: Inputs) -> InputFormat:
    """Validate the keys, shapes and dtypes of the argument `role`, in any format."""
    if isinstance(inputs, list):  # tested first, because it is the cheapest test
        return ListInput(fields, role, inputs)
    if isinstance(inputs, GroupedTable):
        if all(map(is_array, inputs.columns.values())):
            return FlatInput(fields, role, inputs)
        return ListInput(fields, role, list(inputs))  # strings and RLEs are read image by image
    if isinstance(inputs, Mapping):
        return PaddedInput(fields, role, inputs)
    if isinstance(inputs, str) or not isinstance(inputs, Sequence):
        raise InputTypeError(
            f"Expected `{role}` to be a list with one dict per image, or one dict of padded "
            f"arrays or of columns, got {get_type_name(inputs)}."
        )
    return ListInput(fields, role, inputs)


def find_primary_key(fields: Fields) -> str:
    """Find the first required key, whose arrays determine the number of objects."""
    return next(name for name, field in fields.items() if field.is_required)


def reject_misspellings(
    location: str, keys: Iterable[Hashable], name: str, misspellings: tuple[str, ...]
) -> None:
    """Raise if one of `keys` is probably meant to be `name`, which is missing at `location`."""
    for key in keys:
        if is_spelling_of(key, name, misspellings):
            raise ValueError(
                f"{location} has the key {key!r}, which would be ignored. Name it '{name}'."
            )


def _check_column(field: Field, location: str, array: Any, rows: Shape) -> None:
    """Raise unless `array` is a valid array `[*rows, ...]` of `field`, for all images together."""
    check_arrays({location: array})
    if error := field.describe_shape_error(tuple(array.shape), rows):
        raise ValueError(f"{location} {error}")
    if 0 not in rows:
        if error := field.describe_dtype_error(array):
            raise InputTypeError(f"{location} {error}")
        field.check_consistency([(location, array)], len(rows))


def _check_keys(location: str, image: Mapping[Any, Any], fields: Fields) -> None:
    """Raise unless `image` is a dict that has all required keys and no misspelled one."""
    if not isinstance(image, Mapping):
        raise InputTypeError(f"Expected {location} to be a dict, got {get_type_name(image)}.")
    for name, field in fields.items():
        if field.is_required and image.get(name) is None:
            raise ValueError(f"Expected the key '{name}' in {location}, which has {list(image)}.")
    suspect_keys = [key for key in image if key not in fields and _resembles_field(key, fields)]
    if not suspect_keys:
        return
    for name, field in fields.items():
        for key in suspect_keys:
            if _normalize_key(key) in field.lookalikes:
                raise ValueError(
                    f"{location} has the flag {key!r}, which is not honored. Give it as '{name}' "
                    f"if that is what it means, or leave it out. {field.lookalike_hint}".rstrip()
                )
        if name not in image:
            reject_misspellings(location, suspect_keys, name, field.misspellings)


def _resembles_field(key: Hashable, fields: Fields) -> bool:
    """Test whether the unknown `key` resembles a field whose absence would go unnoticed."""
    return any(
        is_spelling_of(key, name, field.misspellings + field.lookalikes)
        for name, field in fields.items()
        if field.default is not None or field.misspellings
    )


def is_spelling_of(key: Hashable, name: str, spellings: tuple[str, ...]) -> bool:
    """Test whether the letters of `key`, in any case, are those of `name` or one of `spellings`."""
    normalized_key = _normalize_key(key)
    return normalized_key == _normalize_key(name) or normalized_key in spellings


@functools.lru_cache(maxsize=256)
def _normalize_key(key: Hashable) -> str:
    """Reduce `key` to its letters, in lowercase."""
    return "".join(filter(str.isalpha, str(key))).lower()
