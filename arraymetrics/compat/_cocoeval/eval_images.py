"""`evalImgs` whose entries pycocotools computes when they are first read.

torchvision's evaluation loop collects the entries of each batch and merges them, but never reads
one. Their annotations can therefore be matched all at once, in `accumulate`.
"""

import collections
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from pycocotools.cocoeval import Params

from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics.compat._cocoeval.deferred import disable_garbage_collection
from arraymetrics.compat._cocoeval.reference import (
    Annotation,
    ReferenceEvaluator,
    copy_param_values,
    make_reference_coco,
)

_MATCHING_PARAMS = (
    "iouType",
    "iouThrs",
    "areaRng",
    "maxDets",
    "useCats",
    "catIds",
    "kpt_oks_sigmas",
)
_DICT_METHODS = (
    *("__contains__", "__delitem__", "__eq__", "__getitem__", "__ior__", "__iter__", "__len__"),
    *("__ne__", "__or__", "__repr__", "__reversed__", "__ror__", "__setitem__", "clear", "copy"),
    *("get", "items", "keys", "pop", "popitem", "setdefault", "update", "values"),
)


class _Entry(dict[str, Any]):
    """A computed entry of `evalImgs`."""

    __slots__ = ("area_index", "evaluator", "key")

    evaluator: ReferenceEvaluator  # prepared
    key: tuple[Any, Any]  # the image id, and the category id or -1
    area_index: int

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _PendingEntry(_Entry):
    """An entry that has not been read. Any method of `dict` turns it into an `_Entry`."""

    __slots__ = ()

    def __init__(self, evaluator: ReferenceEvaluator, key: tuple[Any, Any], area_index: int):
        dict.__init__(self, image_id=key[0])  # C code may skip the methods of an empty dict
        self.evaluator, self.key, self.area_index = evaluator, key, area_index

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return _PendingEntry, (self.evaluator, self.key, self.area_index)

    def compute_items(self) -> None:
        """Fill the dict by pycocotools' `evaluateImg`."""
        evaluator, key, params = self.evaluator, self.key, self.evaluator.params
        if key not in evaluator.ious:
            evaluator.ious[key] = evaluator.compute_similarities(*key)
        items = evaluator.evaluateImg(*key, params.areaRng[self.area_index], params.maxDets[-1])
        dict.update(self, items)
        self.__class__ = _Entry  # type: ignore[assignment]


def _compute_before(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method of `dict` so that it first computes the pending entries among its arguments."""

    @functools.wraps(method)
    def call_method(*arguments: Any, **keywords: Any) -> Any:
        for argument in arguments:
            if type(argument) is _PendingEntry:
                argument.compute_items()
        return method(*arguments, **keywords)

    return call_method


for _name in _DICT_METHODS:
    setattr(_PendingEntry, _name, _compute_before(getattr(dict, _name)))


def defer_eval_images(prepared: ReferenceEvaluator) -> list[Any]:
    """Create `evalImgs` from copies of the annotations of an evaluator whose `_prepare` has run."""
    evaluator, params = copy.copy(prepared), prepared.params
    evaluator.cocoGt, evaluator.cocoDt, evaluator.ious = None, None, {}
    image_indices = {image_id: index for index, image_id in enumerate(params.imgIds)}
    labels = {key: label if params.useCats else 0 for label, key in enumerate(params.catIds)}
    image_count, area_count = len(params.imgIds), len(params.areaRng)
    category_count = len(params.catIds) if params.useCats else 1
    entries: list[Any] = [None] * (category_count * area_count * image_count)
    with disable_garbage_collection():
        evaluator._gts, evaluator._dts = _copy_groups(prepared._gts), _copy_groups(prepared._dts)
        for image_id, category_id in evaluator._gts.keys() | evaluator._dts.keys():
            if image_id in image_indices and category_id in labels:
                image, label = image_indices[image_id], labels[category_id]
                key = params.imgIds[image], params.catIds[label] if params.useCats else -1
                for area in range(area_count):
                    position = (label * area_count + area) * image_count + image
                    entries[position] = _PendingEntry(evaluator, key, area)
    return entries


def collect_coco_objects(eval_images: Any, params: Params, images: Any) -> tuple[Any, Any]:
    """Return ground truth and results that give `eval_images` when they are evaluated.

    Args:
        eval_images: Entries from any calls of `defer_eval_images`.
        params: The parameters that describe the order of the entries.
        images: The `imgs` of the ground truth.

    Raises:
        ValueError: If an entry has been read, or is not where `params` expects it.
    """
    annotations: list[Annotation] = []
    results: list[Annotation] = []
    with disable_garbage_collection():
        for entry in _iter_first_area_entries(eval_images, params):
            image_id, category_id = entry.key
            for key in [category_id] if params.useCats else params.catIds:
                annotations += entry.evaluator._gts.get((image_id, key), ())
                results += entry.evaluator._dts.get((image_id, key), ())
        if any(result["id"] <= 0 for result in results):
            raise ValueError("A result has an id that is not positive.")
        # Each batch numbers its results from 1.
        results = [result | {"id": number} for number, result in enumerate(results, 1)]
        return make_reference_coco(annotations, images), make_reference_coco(results, images)


def _copy_groups(groups: dict[Any, list[Annotation]]) -> dict[Any, list[Annotation]]:
    """Copy `_gts` or `_dts`. The evaluation of another IoU type would overwrite `ignore`."""
    copies = {key: [*map(_copy_annotation, items)] for key, items in groups.items() if items}
    return collections.defaultdict(list, copies)


def _copy_annotation(annotation: Annotation) -> Annotation:
    """Copy the dict and its coordinates, which a caller may edit in place before `accumulate`."""
    clone = dict(annotation)
    for key in ("bbox", KEYPOINTS):
        if key in clone:
            clone[key] = copy.copy(clone[key])
    return clone


def _iter_first_area_entries(eval_images: Sequence[Any], params: Params) -> Iterator[_PendingEntry]:
    """Validate all entries against `params`, and yield those of the first area range."""
    image_ids, category_ids = list(params.imgIds), list(params.catIds) if params.useCats else [-1]
    image_count, area_count = len(image_ids), len(params.areaRng)
    is_sorted = image_ids == list(np.unique(image_ids))
    if not is_sorted or len(eval_images) != len(category_ids) * area_count * image_count:
        raise ValueError("`evalImgs` does not correspond to the sorted `params.imgIds`.")
    evaluators = {}
    for label, category_id in enumerate(category_ids):
        starts = [(label * area_count + area) * image_count for area in range(area_count)]
        rows = [eval_images[start : start + image_count] for start in starts]
        unverified_count = sum(entry is not None for row in rows for entry in row)
        for image, first in enumerate(rows[0]):
            if first is None:
                continue
            for area, row in enumerate(rows):
                if type(entry := row[image]) is not _PendingEntry:
                    raise ValueError("An entry of `evalImgs` was read or replaced.")
                expected = first.evaluator, first.key, area
                unverified_count -= (entry.evaluator, entry.key, entry.area_index) == expected
            unverified_count += first.key != (image_ids[image], category_id)
            evaluators[id(first.evaluator)] = first.evaluator
            yield first
        if unverified_count:
            raise ValueError("The entries of `evalImgs` were reordered.")
    expected_params = copy_param_values(params, _MATCHING_PARAMS)
    for evaluator in evaluators.values():
        if copy_param_values(evaluator.params, _MATCHING_PARAMS) != expected_params:
            raise ValueError("`params` have changed since `evaluate`.")
