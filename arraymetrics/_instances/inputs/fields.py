"""`Field`: how one key of the predictions or targets is validated, converted and padded."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.backend import (
    HOST,
    as_floats,
    cast,
    clamp,
    detach_array,
    full,
    get_dtype_kind,
    get_namespace,
    resolve_dtype,
)
from arraymetrics._array.numpy_views import concat
from arraymetrics._array.transfer import to_host, to_same_device
from arraymetrics._array.typing import Array, DType
from arraymetrics._core.arguments import FLAGS, REALS
from arraymetrics._instances import limits

Role: TypeAlias = Literal["preds", "target"]
Shape: TypeAlias = tuple[int, ...]

NO_AREA = -math.inf  # the "area" of a target that has none, so that its shape's area applies
_MAX_FLOAT_LABEL = 2**31 - 2**7  # the largest float32 that fits in int32


class LazyArray:
    """A placeholder for an image's array, which is created only when its block is built."""

    shape: Shape | None = None
    dtype: None = None

    def decode(self) -> np.ndarray:
        """Create the array on the host."""
        raise NotImplementedError


class MissingArray(LazyArray):
    """The placeholder for a field that an image with `row_count` objects does not have."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count


class FieldChunks(NamedTuple):
    """The arrays of one field for the images of a block.

    Attributes:
        arrays: At least one array `[rows, ...]` or `LazyArray`.
        is_mixed: Whether the arrays may differ in dtype, or be a `MissingArray`.
        like: An array of the library and device on which to build the column.
        consumer: An array of the library that will read the column.
        padded_labels: The labels `[images * width]` if the input is a padded batch, else None.
        is_copy: Whether the arrays share no memory with the user's.
    """

    arrays: list[Any]
    is_mixed: bool
    like: Array
    consumer: Array
    padded_labels: Array | None = None
    is_copy: bool = False


@dataclass(frozen=True)
class Field:
    """A key of `preds` or `target` that has a row for each object.

    Keys in `misspellings` and `lookalikes` are written in lowercase letters only.

    Attributes:
        shape: The shape of one row. A string names an axis of any size.
        kinds: The accepted dtype kinds.
        dtype: The dtype of the column, as in `Column`. None keeps float32 and float64, and converts
            any other dtype to one of them.
        default: The value of each row of an image that does not have the key.
        optional: Whether the column is omitted if no image has the key.
        misspellings: Keys that raise an error in an image that does not have this key.
        lookalikes: Flags of other tools, which raise an error even if the image has this key.
        lookalike_hint: A sentence that ends the message of that error.
        is_large: Whether a padded batch is passed to `build_column` as one view for each image,
            because flattening it could copy it.
    """

    shape: tuple[int | str, ...] = ()
    kinds: tuple[str, ...] = REALS
    dtype: str | None = None
    default: float | None = None
    optional: bool = False
    misspellings: tuple[str, ...] = ()
    lookalikes: tuple[str, ...] = ()
    lookalike_hint: str = ""
    is_large: ClassVar[bool] = False

    @functools.cached_property
    def is_required(self) -> bool:
        """Whether every image must have the key."""
        return self.default is None and not self.optional

    @functools.cached_property
    def has_variable_shape(self) -> bool:
        """Whether a row has an axis of any size."""
        return any(isinstance(size, str) for size in self.shape)

    # Validation

    def adapt_values(self, values: list[Any], types: set[type], row_axes: int) -> list[Any]:
        """Convert the representations of other tools to arrays or `LazyArray`s.

        Args:
            values: The user's value for each image, None where the key is missing; or the single
                value of a padded batch.
            types: The distinct types in `values`.
            row_axes: The number of leading axes that index objects: 2 in a padded batch, else 1.

        Returns:
            The converted values, or the list `values` itself if none changes.
        """
        return values

    def describe_dtype_error(self, array: Array) -> str | None:
        """Describe why the dtype is invalid, as the end of a sentence about `array`."""
        if get_dtype_kind(array) in self.kinds:
            return None
        expected = "integers" if self.dtype == "int" else "real numbers"
        return f"has dtype {array.dtype}; expected {expected}."

    def describe_shape_error(self, shape: Shape, rows: Shape) -> str | None:
        """Describe why `shape` is not `[*rows, *self.shape]`, as the end of a sentence."""
        expected_shape = (*rows, *self.shape)
        if len(shape) == len(expected_shape) and all(
            isinstance(expected, str) or expected == actual
            for expected, actual in zip(expected_shape, shape, strict=True)
        ):
            return None
        axes = ", ".join(map(str, expected_shape))
        reason = " to match the number of objects (that of the labels, if there are any)"
        return f"has shape {list(shape)}; expected [{axes}]{'' if self is LABELS else reason}."

    def check_consistency(self, arrays: Iterable[tuple[str, Any]], row_axes: int) -> None:
        """Raise if arrays that are valid one by one cannot form one column.

        Args:
            arrays: Each array that has rows, after its location, such as "preds[3]['boxes']".
            row_axes: As for `adapt_values`.
        """
        return

    # Conversion to a column

    def make_empty_array(self, like: Array) -> Any:
        """Create the input array of an image without objects."""
        row_shape = (1 if isinstance(size, str) else size for size in self.shape)
        return full((0, *row_shape), 0, like, resolve_dtype(self.dtype or "float32", like))

    def build_column(self, chunks: FieldChunks) -> Any:
        """Concatenate `chunks` into a copy `[rows, ...]`, or a pytree of such arrays."""
        arrays, like = chunks.arrays, chunks.like
        if len(arrays) == 1 and not chunks.is_mixed:
            array = detach_array(arrays[0])
            column = self.convert_array(array, like)
            return concat([column]) if column is array and not chunks.is_copy else column
        xp = get_namespace(like)
        # Backends differ in type promotion, and autocast cannot concatenate some half types.
        if chunks.is_mixed or _is_nonstandard_float(arrays[0]):
            return xp.concat([self.convert_array(array, like) for array in arrays])
        try:
            column = xp.concat(arrays)
        except RuntimeError:  # torch: an array is on another device. Testing each is too slow.
            column = xp.concat([to_same_device(array, like) for array in arrays])
        return self.convert_array(column, like)

    def convert_array(self, values: Array | MissingArray, like: Array) -> Array:
        """Convert `values [rows, ...]` to the column's dtype, on the device of `like`."""
        if isinstance(values, MissingArray):
            assert self.default is not None
            dtype = resolve_dtype(self.dtype or "float32", like)
            return full((values.row_count, *map(int, self.shape)), self.default, like, dtype)
        values = to_same_device(detach_array(values), like)
        return cast(values, resolve_dtype(self.dtype, like)) if self.dtype else as_floats(values)

    # Padding on the host, for `pad_batch`

    def read_rows(self, values: np.ndarray | LazyArray) -> np.ndarray:
        """Convert one image's host array or placeholder to the rows that `pad` takes."""
        if isinstance(values, np.ndarray | MissingArray):
            return to_host(self.convert_array(values, HOST))
        return values.decode()

    def resolve_row_shape(
        self, role: Role, name: str, arrays: Sequence[Any], requested_shape: Shape | None
    ) -> Shape:
        """Determine the shape of one row in a padded batch.

        Args:
            role: The argument that has the field, for error messages.
            name: The key of the field.
            arrays: The host arrays `[rows, ...]` and `LazyArray`s that have a row shape.
            requested_shape: The user's entry in `shapes`, if there is one.
        """
        if requested_shape is not None:
            return requested_shape
        row_shapes = {array.shape[1:] for array in arrays}
        if len(row_shapes) == 1:
            return row_shapes.pop()
        if not row_shapes and not self.has_variable_shape:
            return tuple(map(int, self.shape))
        problem = "are empty, and show no shape"
        if row_shapes:
            problem = f"have the shapes {sorted(row_shapes)}"
        hint = "Give them one shape."
        if self.has_variable_shape:
            hint = f"Pass `shapes={{'{name}': ({', '.join(map(str, self.shape))})}}`."
        raise ValueError(f"The '{name}' of `{role}` {problem}. {hint}")

    def resolve_padded_dtype(self, arrays: Sequence[Any]) -> DType:
        """Choose a NumPy dtype for the `arrays` of `resolve_row_shape` that suits every batch."""
        return self.dtype or "float"

    def pad(self, rows: np.ndarray, row_shape: Shape) -> np.ndarray:
        """Extend `rows [objects, ...]` to `[objects, *row_shape]`, by default with zeros."""
        padding = np.subtract(row_shape, rows.shape[1:])
        return np.pad(rows, [(0, 0), *((0, size) for size in padding)])


def _is_nonstandard_float(array: Array) -> bool:
    """Test whether `array` has a float dtype other than float32 and float64."""
    if get_dtype_kind(array) != "real floating":
        return False
    xp = get_namespace(array)
    return array.dtype not in (xp.float32, xp.float64)


class _AreaField(Field):
    """The optional area of each target."""

    def convert_array(self, values: Array | MissingArray, like: Array) -> Array:
        """Also clamp the user's values, so that -inf is an error and is not read as `NO_AREA`."""
        areas = super().convert_array(values, like)
        return areas if isinstance(values, MissingArray) else clamp(areas, -1.0)


class _LabelField(Field):
    """The class of each object. A negative label marks padding."""

    def convert_array(self, values: Array | MissingArray, like: Array) -> Array:
        """Also convert a non-integer float to `limits.LABEL + 1`, which is a deferred error."""
        if isinstance(values, MissingArray) or get_dtype_kind(values) == "integral":
            return super().convert_array(values, like)
        xp, floats = get_namespace(like), as_floats(to_same_device(detach_array(values), like))
        is_integer = (floats == xp.floor(floats)) & (floats < _MAX_FLOAT_LABEL)
        labels = super().convert_array(xp.where(is_integer & (floats >= 0), floats, -1.0), like)
        return xp.where(is_integer, labels, limits.LABEL + 1)


LABELS = _LabelField(dtype="int")
VALID = Field(
    kinds=FLAGS,
    dtype="bool",
    default=True,
    optional=True,
    misspellings=("valids", "isvalid", "validmask"),
)
_AREA = _AreaField(dtype="float", default=NO_AREA, misspellings=("areas",))

# The fields of object detection that do not depend on the geometry.
COMMON_FIELDS: dict[Role, dict[str, Field]] = {
    "preds": {"labels": LABELS, "valid": VALID, "scores": Field()},
    "target": {"labels": LABELS, "valid": VALID, "area": _AREA},
}
