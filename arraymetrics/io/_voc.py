"""Reader for PASCAL VOC's XML annotations, and for results in its development kit's format."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics.io._dataset import DataSet
from arraymetrics.io._devkit import DevkitFormat, load_devkit_files
from arraymetrics.io._directories import File, ImageList, PathLike, parse_image_id
from arraymetrics.io._lines import is_finite_number, read_lines
from arraymetrics.io._xml import parse_xml

_SPLITS = ("test", "val", "train", "trainval")
_COORDINATE_TAGS = ("xmin", "ymin", "xmax", "ymax")
_DIFFICULT_VALUES = {"": 0.0, "0": 0.0, "false": 0.0, "unspecified": 0.0, "1": 1.0, "true": 1.0}


def load_voc(
    annotations: PathLike,
    results: PathLike,
    *,
    images: ImageList | None = None,
    progress: bool = False,
) -> DataSet:
    """Read and validate VOC annotations and a model's results. The protocol is `"voc"`.

    Args:
        annotations: A directory or zip file with one XML file per image.
        results: A directory or zip file with one text file per class, such as
            `comp4_det_test_dog.txt`. A line has the image, the score, xmin, ymin, xmax and ymax.
        images: The images to evaluate, as a list or as a file such as `ImageSets/Main/test.txt`.
        progress: Whether to show a progress bar if standard error is a terminal.

    Raises:
        OSError: If a file cannot be read.
        ValueError: If a file is invalid, or the results do not correspond to the annotations.
    """
    devkit = DevkitFormat(
        protocol="voc",
        iou_type="bbox",
        geometry_column=BOXES,
        geometry_shape=(4,),
        coordinate_count=4,
        label_suffix=".xml",
        example_results_name="comp4_det_test_dog.txt",
        read_objects=_read_objects,
    )
    dataset = load_devkit_files(devkit, Path(annotations), Path(results), images, progress)
    if images is None:
        _check_splits(Path(annotations), dataset)
    return dataset


def _check_splits(annotations: Path, dataset: DataSet) -> None:
    """Raise if the results cover only one of the splits that the data set declares."""
    predicted_ids = set(itertools.compress(dataset.image_ids, np.bincount(dataset.preds["image"])))
    for split in _SPLITS if predicted_ids else ():
        path = annotations.resolve().parent / "ImageSets" / "Main" / f"{split}.txt"
        if path.is_file():
            split_ids = {parse_image_id(line.strip()) for line in read_lines(path) if line.strip()}
            if predicted_ids <= split_ids < set(dataset.image_ids):
                raise ValueError(
                    f"The results cover only the images in {path}, but {annotations} has others "
                    "too. Pass the list of images to evaluate as `images` (--images)."
                )


def _read_objects(file: File) -> Iterator[tuple[str, list[float]]]:
    """Yield each object's class name, and its xyxy box followed by the `difficult` flag."""
    # Only direct children are searched, because a person's <part> also has a name and a box.
    elements = (child for child in _parse_annotation(file) if child.tag.lower() == "object")
    for object_number, element in enumerate(elements, 1):
        location = f"{file.path}, object {object_number}"
        fields = _collect_child_texts(element)
        box_element = next((child for child in element if child.tag.lower() == "bndbox"), None)
        if not fields.get("name"):
            raise ValueError(f"{location} has no <name>.")
        if box_element is None:
            raise ValueError(f"{location} has no <bndbox>.")
        difficult = _DIFFICULT_VALUES.get(fields.get("difficult", "").lower())
        if difficult is None:
            raise ValueError(
                f"{location} has {fields['difficult']!r} in <difficult>; expected 0 or 1."
            )
        yield fields["name"], [*_parse_box(location, box_element), difficult]


def _parse_annotation(file: File) -> Element:
    """Parse an XML file, and return its root element <annotation>."""
    root = parse_xml(file.path, file.read_bytes())
    if root.tag.lower() != "annotation":
        raise ValueError(f"{file.path} has the root element <{root.tag}>; expected <annotation>.")
    return root


def _collect_child_texts(element: Element) -> dict[str, str]:
    """Return the stripped text of each direct child by its lowercase tag."""
    return {child.tag.lower(): (child.text or "").strip() for child in element}


def _parse_box(location: str, element: Element) -> list[float]:
    """Return the xyxy coordinates in a <bndbox>. `location` is the subject of error messages."""
    texts = _collect_child_texts(element)
    try:
        box = [float(texts[tag]) for tag in _COORDINATE_TAGS]
    except (KeyError, ValueError):
        box = [math.nan]
    for tag in () if math.isfinite(sum(box)) else _COORDINATE_TAGS:
        if tag not in texts:
            raise ValueError(f"{location} has no <{tag}>.")
        if not is_finite_number(texts[tag]):
            raise ValueError(f"{location} has {texts[tag][:40]!r} in <{tag}>; expected a number.")
    min_x, min_y, max_x, max_y = box
    if max_x < min_x or max_y < min_y:
        raise ValueError(f"{location} has a box whose minimum exceeds its maximum: {box}.")
    return box
