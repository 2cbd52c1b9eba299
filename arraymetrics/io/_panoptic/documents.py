"""Parse and validate the JSON files of COCO's panoptic format."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from arraymetrics._metrics.segmentation.panoptic.settings import (
    MAX_CLASS_ID,
    MAX_PIXELS,
    MAX_SEGMENTS,
)
from arraymetrics.io._coco.content import check_source_size, read_content
from arraymetrics.io._coco.parsing import parse_content
from arraymetrics.io._coco.schema import Document, Id
from arraymetrics.io._coco.source import Source
from arraymetrics.io._lines import format_truncated_list


class Segment(Struct, gc=False):
    """An entry of `segments_info`. Its id is a color: R + 256 G + 65536 B."""

    id: Annotated[int, Meta(ge=0, lt=2**24)]
    category_id: Annotated[int, Meta(ge=-(2**31), lt=2**31)]
    iscrowd: bool | int | None = None  # 0.0 is accepted as an integer
    area: Annotated[float, Meta(ge=0, le=MAX_PIXELS)] | None = None


class Annotation(Struct, gc=False):
    """The segments of one image, and the name of its PNG file."""

    image_id: Id
    file_name: str
    segments_info: Annotated[list[Segment], Meta(max_length=MAX_SEGMENTS)]


class Categories(NamedTuple):
    """The classes of a ground truth file."""

    things: list[int]
    stuffs: list[int]
    names: dict[int, str]


def get_default_directory(json_path: Path) -> Path:
    """Return the directory of PNG files that panopticapi assumes: the path without `.json`."""
    return json_path.with_name(re.sub(r"(?i)(?<=.)\.json(\.gz)?$", "", json_path.name))


def read_document(path: Path) -> Document[Annotation]:
    """Parse a panoptic JSON file, or a bare list of its annotations."""
    source = Source(str(path), path)
    check_source_size(source)
    content = parse_content(source, read_content(source), Annotation)
    return Document(content) if isinstance(content, list) else content


def index_annotations(path: Path, document: Document[Annotation]) -> dict[str, Annotation]:
    """Return the annotations by image id, as a string so that 7 and "7" are the same image."""
    if not document.annotations:
        raise ValueError(f"{path} has no `annotations`.")
    annotations: dict[str, Annotation] = {}
    for annotation in document.annotations:
        if annotations.setdefault(str(annotation.image_id), annotation) is not annotation:
            raise ValueError(
                f"{path} has several annotations for the image {annotation.image_id!r}. A panoptic "
                "file has one, which lists all segments."
            )
    return annotations


def parse_categories(path: Path, document: Document[Annotation]) -> Categories:
    """Split the `categories` of the ground truth into things and stuffs."""
    if not document.categories:
        raise ValueError(f"{path} has no `categories`. Pass the ground truth before the results.")
    flags: dict[int, bool] = {}
    names: dict[int, str] = {}
    for category in document.categories:
        if not (str(category.id).isdecimal() and int(category.id) <= MAX_CLASS_ID):
            raise ValueError(
                f"{path}: the category id {category.id!r} is no integer from 0 to {MAX_CLASS_ID:,}."
            )
        if category.isthing not in (0, 1, "0", "1"):
            raise ValueError(
                f"{path}: the category {category.id!r} needs `isthing`, which is 0 or 1."
            )
        class_id, is_thing = int(category.id), bool(int(category.isthing))
        if flags.setdefault(class_id, is_thing) != is_thing:
            raise ValueError(f"{path}: the category {class_id} is both a thing and a stuff.")
        names[class_id] = str(class_id if category.name is None else category.name)
    things = sorted(class_id for class_id, is_thing in flags.items() if is_thing)
    return Categories(things, sorted(flags.keys() - things), names)


def check_segments(path: Path, annotation: Annotation, categories: Categories) -> None:
    """Raise if a segment of `annotation` has a class that the ground truth does not list."""
    for segment in annotation.segments_info:
        if segment.category_id not in categories.names:
            raise ValueError(
                f"{path}, image {annotation.image_id!r}: the segment with id {segment.id} has the "
                f"category_id {segment.category_id}, but the ground truth's categories are "
                f"{format_truncated_list(categories.names)}. Map a model's class indices to these."
            )
