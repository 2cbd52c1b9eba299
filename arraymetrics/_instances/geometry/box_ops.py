"""Box formats, and the public box functions."""

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from arraymetrics._array.backend import clamp, get_namespace
from arraymetrics._array.typing import Array, ArrayT, InputArray, as_native
from arraymetrics._core.arguments import check_arrays, check_choice, parse_float_array
from arraymetrics._instances.geometry.overlap import divide_intersection

BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh", "yxyx"]
BOX_FORMATS = get_args(BoxFormat)


class Boxes(NamedTuple):
    """Boxes by corner and size, as COCO has them.

    The sizes are kept as given: recomputing them from corners would round differently, and so flip
    pairs that lie exactly on a threshold.
    """

    x: Array
    y: Array
    width: Array
    height: Array

    @property
    def area(self) -> Array:
        """The area of each box, and 0 for one that is inverted along one axis."""
        return _multiply_sizes(self.width, self.height)

    def scale_to_pixels(self, image_height: Array, image_width: Array) -> "Boxes":
        """Scale normalized boxes by the sizes of their images."""
        x, width = self.x * image_width, self.width * image_width
        return Boxes(x, self.y * image_height, width, self.height * image_height)

    def compute_intersection(self, other: "Boxes") -> Array:
        """Compute the area that each box has in common with its counterpart. The two broadcast."""
        xp = get_namespace(self.x)
        right = xp.minimum(self.x + self.width, other.x + other.width)
        bottom = xp.minimum(self.y + self.height, other.y + other.height)
        width, height = right - xp.maximum(self.x, other.x), bottom - xp.maximum(self.y, other.y)
        return _multiply_sizes(clamp(width, 0.0), height)


def _multiply_sizes(width: Array, height: Array) -> Array:
    # The clamp also stops a compiler from fusing this into a later sum, which rounds differently.
    return clamp(width * height, 0.0)


def make_boxes(
    first: Array, second: Array, third: Array, fourth: Array, box_format: BoxFormat
) -> Boxes:
    """Interpret four coordinates, in the order of `box_format`."""
    if box_format == "xyxy":
        return Boxes(first, second, third - first, fourth - second)
    if box_format == "yxyx":
        return Boxes(second, first, fourth - second, third - first)
    if box_format == "cxcywh":
        return Boxes(first - third / 2, second - fourth / 2, third, fourth)
    return Boxes(first, second, third, fourth)


def has_declared_format(cls: type) -> bool:
    """Test whether `cls` is torchvision's `BoundingBoxes`, without importing torchvision."""
    return any(base.__name__ == "BoundingBoxes" for base in cls.__mro__)


def get_declared_format(boxes: Any) -> BoxFormat | None:
    """Return the format that torchvision's `BoundingBoxes` carry, unless they are rotated."""
    name = boxes.format.value.lower() if has_declared_format(type(boxes)) else None
    return name if name in BOX_FORMATS else None


def box_convert(boxes: ArrayT, in_fmt: BoxFormat, out_fmt: BoxFormat) -> ArrayT:
    """Convert boxes between `"xyxy"`, `"xywh"`, `"cxcywh"` and `"yxyx"`.

    Args:
        boxes: `[..., 4]`. Half and integer boxes are widened to floats first.
        in_fmt: The format of `boxes`.
        out_fmt: The format to return.

    Returns:
        A new array `[..., 4]`.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> am.box_convert(np.array([10, 20, 30, 60]), "xyxy", "xywh").tolist()
        [10.0, 20.0, 20.0, 40.0]
    """
    check_choice("in_fmt", in_fmt, BOX_FORMATS)
    check_choice("out_fmt", out_fmt, BOX_FORMATS)
    columns = _split_coordinates("boxes", boxes)
    if {in_fmt, out_fmt} == {"xyxy", "yxyx"}:  # without rounding
        columns = (columns[1], columns[0], columns[3], columns[2])
    elif in_fmt != out_fmt:
        x, y, width, height = make_boxes(*columns, in_fmt)
        if out_fmt == "xyxy":
            columns = (x, y, x + width, y + height)
        elif out_fmt == "yxyx":
            columns = (y, x, y + height, x + width)
        elif out_fmt == "cxcywh":
            columns = (x + width / 2, y + height / 2, width, height)
        else:
            columns = (x, y, width, height)
    return get_namespace(columns[0]).stack(columns, axis=-1)


def box_iou(a: ArrayT, b: ArrayT, box_format: BoxFormat = "xyxy") -> ArrayT:
    """Compute the intersection over union of every box in `a` with every box in `b`.

    Args:
        a: `[..., N, 4]`.
        b: `[..., M, 4]`; the leading axes broadcast against those of `a`.
        box_format: `"xyxy"`, `"xywh"`, `"cxcywh"` or `"yxyx"`.

    Returns:
        `[..., N, M]`, with 0 for disjoint boxes.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> am.box_iou(np.array([[0, 0, 2, 2]]), np.array([[0, 0, 2, 1], [5, 5, 6, 6]])).tolist()
        [[0.5, 0.0]]
    """
    check_choice("box_format", box_format, BOX_FORMATS)
    check_arrays({"a": a, "b": b})
    if any(boxes.ndim < 2 or boxes.shape[-1] != 4 for boxes in (a, b)):
        raise ValueError(f"Expected two arrays of shape [..., N, 4], got {a.shape} and {b.shape}.")
    a_format, b_format = (get_declared_format(boxes) or box_format for boxes in (a, b))
    rows = make_boxes(*_split_coordinates("a", as_native(a)[..., :, None, :]), a_format)
    columns = make_boxes(*_split_coordinates("b", as_native(b)[..., None, :, :]), b_format)
    intersection = rows.compute_intersection(columns)
    return as_native(divide_intersection(intersection, rows.area + columns.area - intersection))


def _split_coordinates(name: str, boxes: InputArray) -> tuple[Array, Array, Array, Array]:
    """Validate the argument `name`, `[..., 4]`, and return its four coordinates as floats."""
    check_arrays({name: boxes})
    if boxes.ndim == 0 or boxes.shape[-1] != 4:
        raise ValueError(f"Expected `{name}` of shape [..., 4], got {tuple(boxes.shape)}.")
    floats = parse_float_array(name, as_native(boxes))
    return floats[..., 0], floats[..., 1], floats[..., 2], floats[..., 3]
