"""The annotations of a `COCO` object until its dicts are built: a file's bytes, or an array.

Nothing outside can refer to these annotations, so columns that are read from them stay valid.
"""

import abc
import contextlib
import gc
import json
import re
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, TypedDict

import msgspec
import numpy as np

from arraymetrics._core.progress import skip_progress
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics.compat._cocoeval.reference import (
    Annotation,
    OriginalCOCO,
    make_reference_coco,
    suppress_output,
)
from arraymetrics.io._coco import parsing
from arraymetrics.io._coco.ground_truth import GroundTruth, make_annotation_type
from arraymetrics.io._coco.index import CocoIndex
from arraymetrics.io._coco.results import Results, read_results
from arraymetrics.io._coco.rows import lookup_ids
from arraymetrics.io._coco.schema import Annotation as AnnotationRow
from arraymetrics.io._coco.schema import defer_segmentation
from arraymetrics.io._coco.source import Source

_LIST_START = re.compile(rb"\s*\[\s*")
_MAX_FIRST_RESULT_BYTES = 2**22


class _IndexKeys(TypedDict, total=False):
    """The keys of an annotation that `createIndex`, `getAnnIds` and a box evaluation read."""

    id: Any
    image_id: Any
    category_id: Any
    area: Any
    iscrowd: Any
    bbox: Any


class _Metadata(TypedDict, total=False):
    """The keys of a data set that are needed before its dicts are built."""

    info: Any
    images: Any
    categories: Any
    annotations: list[_IndexKeys]


class _RawDataSet(msgspec.Struct):
    annotations: list[msgspec.Raw]


class DeferredAnnotations(abc.ABC):
    """Stands for the attributes of a `COCO` object that hold or describe its annotations.

    Attributes:
        metadata: The attributes for read-only queries. Its `dataset` has the object's own `info`,
            `images` and `categories`.
    """

    metadata: SimpleNamespace

    @abc.abstractmethod
    def build_attributes(self) -> dict[str, Any]:
        """Build the attributes as pycocotools would have on loading."""


class DeferredGroundTruth(DeferredAnnotations):
    """The content of a ground-truth file.

    Its `metadata` has `dataset`, `anns` and `imgToAnns`, whose annotations have `_IndexKeys` only.
    """

    def __init__(self, content: bytes, metadata: SimpleNamespace) -> None:
        self.content, self.metadata = content, metadata
        self._rows_by_iou_types: dict[tuple[str, ...], list[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the parsed rows, whose types cannot be pickled."""
        return DeferredGroundTruth, (self.content, self.metadata)

    def build_attributes(self) -> dict[str, Any]:
        """Parse the whole file. Images and categories keep their dicts, which may be in use."""
        dataset, metadata = load_json(self.content), self.metadata.dataset
        dataset |= {key: value for key, value in metadata.items() if key != "annotations"}
        index = make_reference_coco(dataset.get("annotations", []), {})
        return {"dataset": dataset, "anns": index.anns, "imgToAnns": index.imgToAnns}

    def read_rows(self, iou_types: tuple[str, ...]) -> list[Any]:
        """Parse all annotations to the reader's rows, with the shapes that `iou_types` need."""
        if iou_types not in self._rows_by_iou_types:
            row_type = make_annotation_type(iou_types)
            deferred_type = defer_segmentation(row_type) if "segm" in iou_types else None
            source = Source("`cocoGt`", None)
            content: Any = self.content
            if iou_types == ("bbox",):  # saves scanning the polygons again
                content = {"annotations": self.metadata.dataset.get("annotations")}
            document = parsing.parse_content(source, content, row_type, deferred_type)
            self._rows_by_iou_types[iou_types] = document.annotations or []
        return self._rows_by_iou_types[iou_types]

    def load_image_annotations(self, image_id: Any) -> list[Annotation]:
        """Parse the annotations of one image to new dicts."""
        texts = msgspec.json.decode(self.content, type=_RawDataSet).annotations
        pairs = zip(texts, self.metadata.dataset["annotations"], strict=True)
        return [load_json(bytes(text)) for text, keys in pairs if keys["image_id"] == image_id]


class DeferredResults(DeferredAnnotations):
    """The argument of `loadRes`. Its `metadata` has only a `dataset` without annotations.

    Attributes:
        coco_index: The images and categories at the time of loading, which the columns refer to.
    """

    def __init__(self, coco_index: CocoIndex) -> None:
        # pycocotools accepts neither a file name nor "7" for the id 7.
        coco_index.image_index = {image.id: index for index, image in enumerate(coco_index.images)}
        coco_index.image_name_index = {}
        self.coco_index = coco_index

    @abc.abstractmethod
    def read_columns(self, iou_types: tuple[str, ...]) -> Results:
        """Return the columns for `iou_types`, which must not be changed.

        Raises:
            ValueError: If only pycocotools' dicts give these shapes.
        """

    @abc.abstractmethod
    def _load_unprocessed(self, indices: Sequence[int] | None) -> list[Annotation]:
        """Return the results at `indices`, or all, as new dicts without the keys of `loadRes`."""

    def build_attributes(self) -> dict[str, Any]:
        """Run pycocotools' `loadRes`."""
        loaded = self._run_load_res(self._load_unprocessed(None))
        dataset = self.metadata.dataset | {"annotations": loaded.dataset["annotations"]}
        names = ("anns", "imgToAnns", "catToImgs")
        return {"dataset": dataset} | {name: getattr(loaded, name) for name in names}

    def load_results(self, indices: Sequence[int]) -> list[Annotation]:
        """Load the results at `indices` as new dicts, with arbitrary positive ids."""
        # The keys of the first result decide how `loadRes` treats all of them.
        return self._run_load_res(self._load_unprocessed([0, *indices])).dataset["annotations"][1:]

    def _run_load_res(self, results: list[Annotation]) -> Any:
        ground_truth = make_reference_coco([], self.coco_index.image_index)
        ground_truth.dataset = {"info": {}, "images": [], "categories": []}
        with suppress_output():
            return OriginalCOCO.loadRes(ground_truth, results)


class DeferredResultFile(DeferredResults):
    """The content of a results file."""

    def __init__(self, coco_index: CocoIndex, content: bytes) -> None:
        """Read the columns of the shape that `loadRes` uses, or raise `ValueError`."""
        super().__init__(coco_index)
        self._content = content
        self._columns_by_iou_types: dict[tuple[str, ...], Results] = {}
        first_result = _parse_first_result(content)
        self._loaded_iou_type = _find_loaded_iou_type(first_result)
        coco_index.keypoint_counts[:] = len(first_result.get(KEYPOINTS) or ()) // 3
        self.read_columns((self._loaded_iou_type,))

    def read_columns(self, iou_types: tuple[str, ...]) -> Results:
        """Parse the file once for each `iou_types`."""
        if iou_types not in self._columns_by_iou_types:
            # `loadRes` keeps the box of a later result, where the reader would use its mask's.
            if "bbox" in iou_types and self._loaded_iou_type != "bbox" and b"bbox" in self._content:
                raise ValueError("Only some results have a `bbox`.")
            source, no_targets = Source("`cocoDt`", self._content), {KEYPOINTS: np.empty((0, 0, 3))}
            ground_truth = GroundTruth(source, self.coco_index, no_targets, has_scores=False)
            columns = read_results(source, iou_types, ground_truth, skip_progress)
            self._columns_by_iou_types[iou_types] = columns
        return self._columns_by_iou_types[iou_types]

    def _load_unprocessed(self, indices: Sequence[int] | None) -> list[Annotation]:
        if indices is None:
            return load_json(self._content)
        try:
            texts = msgspec.json.decode(self._content, type=list[msgspec.Raw])
        except msgspec.DecodeError:  # a NaN or an infinity
            results = load_json(self._content)
            return [dict(results[index]) for index in indices]
        return [load_json(bytes(texts[index])) for index in indices]


class DeferredResultArray(DeferredResults):
    """Results as `[rows, 7]`: the image id, the xywh box, the score and the category id."""

    def __init__(self, coco_index: CocoIndex, array: np.ndarray) -> None:
        """Copy `array` and split it into columns, or raise `ValueError`."""
        super().__init__(coco_index)
        if array.shape[1:] != (7,) or not len(array) or array.dtype.kind != "f":
            raise ValueError(f"The array has the shape {array.shape} and the dtype {array.dtype}.")
        self._array = array = array.copy()
        image_ids, category_ids = (list(map(int, array[:, column].tolist())) for column in (0, 6))
        listed_ids = list(coco_index.categories)
        unknown_ids: list[Any] = list(set(category_ids).difference(listed_ids))
        label_by_id = {key: label for label, key in enumerate([*listed_ids, *unknown_ids])}
        preds = {
            "image": lookup_ids(image_ids, coco_index.image_index),
            "labels": lookup_ids(category_ids, label_by_id),
            "scores": array[:, 5].astype(np.float64),
            "index": np.arange(len(array)),
            BOXES: array[:, 1:5].astype(np.float64),
            "area": (array[:, 3] * array[:, 4]).astype(np.float64),  # rounded as in `loadRes`
        }
        if (preds["image"] < 0).any():
            raise ValueError("A result is on an unknown image.")
        self._columns = Results(preds, unknown_ids)

    def read_columns(self, iou_types: tuple[str, ...]) -> Results:
        """Return the columns for boxes."""
        if iou_types != ("bbox",):
            raise ValueError("The array has only boxes.")
        return self._columns

    def _load_unprocessed(self, indices: Sequence[int] | None) -> list[Annotation]:
        array = self._array if indices is None else self._array[list(indices)]
        with suppress_output():
            return OriginalCOCO().loadNumpyAnnotations(array)


def get_deferred_annotations(coco: Any) -> Any:
    """Return the `DeferredAnnotations` of any library's `COCO` object, or None if it has dicts."""
    return getattr(coco, "_deferred_annotations", None)


def parse_metadata(content: bytes) -> dict[str, Any]:
    """Parse the `_Metadata` of a ground-truth file, or raise `ValueError`."""
    try:
        return dict(msgspec.json.decode(content, type=_Metadata))
    except parsing.PARSE_ERRORS as error:
        raise ValueError(str(error)) from None


def index_entries(coco: Any, image_ids: list[Any], category_ids: list[Any]) -> CocoIndex:
    """Index these images and categories of `coco`, which need not list them.

    Raises:
        ValueError: If an id is not an integer or a string, or a category id repeats.
    """
    content = {
        "images": [{**(coco.imgs.get(image_id) or {}), "id": image_id} for image_id in image_ids],
        "categories": [{"id": category_id} for category_id in category_ids],
    }
    source = Source("`cocoGt`", content)
    document = parsing.parse_content(source, content, AnnotationRow)
    coco_index = CocoIndex(source, document.images, document.categories)
    if list(coco_index.categories) != sorted(category_ids):
        raise ValueError("`catIds` has duplicates, or values that are not integers or strings.")
    # pycocotools accepts neither a category's name nor "7" for the id 7.
    coco_index.category_name_index = {key: label for label, key in enumerate(coco_index.categories)}
    return coco_index


def load_json(content: bytes) -> Any:
    """Parse to the objects that `json.loads` gives, with the faster parser where it accepts."""
    try:
        return msgspec.json.decode(content)
    except parsing.PARSE_ERRORS:
        return json.loads(content)


@contextlib.contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector, which would traverse each new dict many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _parse_first_result(content: bytes) -> Annotation:
    """Parse the first item of a JSON list of objects, or raise `ValueError`."""
    if opening := _LIST_START.match(content):
        text = content[opening.end() : _MAX_FIRST_RESULT_BYTES].decode(errors="replace")
        if isinstance(result := json.JSONDecoder().raw_decode(text)[0], dict):
            return result
    raise ValueError("The file is not a list of results.")


def _find_loaded_iou_type(first_result: Annotation) -> str:
    """Return the IoU type whose shape `loadRes` takes the areas from, or raise `ValueError`."""
    mask = first_result.get("segmentation")
    if "caption" in first_result:
        raise ValueError("The results are captions.")
    if "bbox" in first_result and first_result["bbox"] != []:
        if not first_result["bbox"]:
            raise ValueError("The first result's `bbox` is not a box.")
        return "bbox"
    if "segmentation" not in first_result:
        return "keypoints"
    if not (isinstance(mask, dict) and isinstance(mask.get("counts"), str)):
        raise ValueError("The first result's `segmentation` is not a compressed RLE.")
    return "segm"
