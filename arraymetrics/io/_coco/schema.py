"""The parts of COCO's JSON that an evaluation reads. The parser skips every other key."""

import functools
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

from msgspec import Meta, Raw, Struct, defstruct

Id: TypeAlias = int | str

# pycocotools counts pixels in 32 bits, and visits every pixel along each edge of a polygon.
_PixelCount = Annotated[int, Meta(ge=0, lt=2**32)]
_Coordinate = Annotated[float, Meta(ge=-1e6, le=1e6)]


class Rle(Struct, gc=False):
    """A run-length encoded mask. `counts` is a compressed string, or the run lengths."""

    size: tuple[_PixelCount, _PixelCount]
    counts: str | tuple[_PixelCount, ...]


# Polygons may be nested as deeply as a list of OpenCV's contours, each `[points, 1, 2]`.
_Point: TypeAlias = tuple[_Coordinate | tuple[_Coordinate, ...], ...]
_Polygon: TypeAlias = tuple[_Coordinate | _Point, ...]
Segmentation: TypeAlias = Rle | tuple[_Polygon | _Coordinate | Rle, ...]
# The keys that are parsed only if the IoU type needs them.
_SHAPE_FIELD_TYPES: dict[str, Any] = {
    "bbox": tuple[float, ...],
    "segmentation": Segmentation,
    "keypoints": tuple[float | tuple[float, float, float], ...],
    "num_keypoints": int,
    "area": float,
}


class Image(Struct, gc=False):
    """An entry of `images`."""

    id: Id
    height: Any = None  # not validated, since only polygons need the size
    width: Any = None
    file_name: Any = None
    # LVIS only: the categories known to be absent, and those with unlabeled objects.
    neg_category_ids: tuple[Id, ...] | None = None
    not_exhaustive_category_ids: tuple[Id, ...] | None = None


class Category(Struct, gc=False):
    """An entry of `categories`."""

    id: Id
    name: Any = None
    frequency: Any = None  # LVIS only
    isthing: Any = None  # panoptic files only


class Result(Struct, gc=False):
    """A prediction, without its shapes. `add_shape_fields` adds those."""

    image_id: Id
    category_id: Id
    score: float | None = None
    category_name: Any = None  # read only to check the ids
    file_name: Any = None


class Annotation(Struct, gc=False):
    """A target, without its shapes. `add_shape_fields` adds those."""

    image_id: Any = None  # an annotation without a listed image and category is dropped
    category_id: Any = None
    score: Any = None  # read only to detect swapped files
    area: float | None = None


# The keys of an annotation that set each flag column: COCO's own, then those of other tools.
FLAG_KEYS = {
    "iscrowd": ("iscrowd", "is_crowd", "isCrowd", "is_group_of", "IsGroupOf"),
    "ignore": ("ignore", "ignore_flag", "ignored", "difficult", "is_difficult"),
}


@functools.cache
def add_shape_fields(row_type: type, *keys: str) -> type:
    """Subclass `row_type` with the optional fields `keys`. Other shapes are not even validated."""
    fields = [(key, _SHAPE_FIELD_TYPES[key] | None, None) for key in dict.fromkeys(keys)]
    if row_type is Annotation:
        fields += [(key, bool | int | None, None) for keys in FLAG_KEYS.values() for key in keys]
    return defstruct(row_type.__name__, fields, bases=(row_type,), gc=False)


@functools.cache
def defer_segmentation(row_type: type) -> type:
    """Subclass `row_type` so that `segmentation` stays unparsed JSON, for a worker to parse."""
    return defstruct(row_type.__name__, [("segmentation", Raw, None)], bases=(row_type,), gc=False)


RowT = TypeVar("RowT")


class Document(Struct, Generic[RowT]):
    """A file whose top level is an object: ground truth, or results in the same layout."""

    annotations: list[RowT] | None = None
    images: list[Image] | None = None
    categories: list[Category] | None = None


def collect_field_names(row_type: Any) -> set[str]:
    """Return every key that is read, at any depth, from a document with rows of `row_type`."""
    structs = (Document, Image, Category, Rle, row_type)
    return {name for struct in structs for name in struct.__struct_fields__}
