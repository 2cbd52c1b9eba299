"""A subclass of pycocotools' `COCO` that builds the dicts of its annotations on first access."""

import contextlib
import copy
import inspect
import os
import threading
import time
import weakref
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from arraymetrics.compat._cocoeval import deferred
from arraymetrics.compat._cocoeval.reference import OriginalCOCO, has_original_methods
from arraymetrics.io._coco.parsing import to_json_types
from arraymetrics.io._processes import can_fork

_DEFERRED_ATTRIBUTES = ("dataset", "anns", "imgToAnns", "catToImgs")
# On these errors pycocotools' own code runs, and either loads the data or raises its own error.
_LOADING_ERRORS = (ValueError, TypeError, KeyError, OverflowError, RecursionError)
_ARRAY_ROWS_PER_PROGRESS_LINE = 1_000_000  # as `loadNumpyAnnotations` prints them

# The built-in descriptor of an instance's `__dict__`, which `COCO` overrides.
_DICT_DESCRIPTOR = inspect.getattr_static(OriginalCOCO(), "__dict__")
_get_stored_attributes = _DICT_DESCRIPTOR.__get__
_build_lock = threading.RLock()
_deferred_ground_truths: "weakref.WeakValueDictionary[int, COCO]" = weakref.WeakValueDictionary()


class COCO(OriginalCOCO):
    """pycocotools' data set, with its attributes, methods and printed text.

    The annotations of a file or an array become dicts only when something reads them, as `dataset`,
    `anns`, `imgToAnns` and `loadAnns` do. Until then [`COCOeval`][arraymetrics.cocoeval.COCOeval]
    reads them as columns, and from then on it reads the dicts, with any edits.

    Args:
        annotation_file: The path of a JSON file. It is read at once.
    """

    _deferred_annotations: deferred.DeferredAnnotations | None = None

    def __init__(self, annotation_file: str | os.PathLike[str] | None = None) -> None:
        start_time, metadata = time.time(), None
        if _is_regular_file(annotation_file) and self._can_defer():
            content = Path(annotation_file or "").read_bytes()
            with contextlib.suppress(ValueError), deferred.disable_garbage_collection():
                metadata = deferred.parse_metadata(content)
        super().__init__(annotation_file if metadata is None else None)
        if metadata is not None:
            print("loading annotations into memory...")
            print(f"Done (t={time.time() - start_time:0.2f}s)")
            self.dataset = metadata
            with deferred.disable_garbage_collection():
                self.createIndex()
            # `catToImgs` has only ids, so it is complete.
            attributes = self._remove_attributes("dataset", "anns", "imgToAnns")
            self._deferred_annotations = deferred.DeferredGroundTruth(content, attributes)
            _deferred_ground_truths[id(self)] = self

    def loadRes(self, resFile: str | list[dict[str, Any]] | np.ndarray) -> "COCO":
        """Load results from a path, a list of dicts, or an array `[rows, 7]`.

        As in pycocotools, the dicts of a list get further keys in place, and are not copied.
        """
        # torchvision calls this as a function, with an object that may be pycocotools' own.
        start_time, dataset, results = time.time(), _get_metadata(self).dataset, COCO()
        try:
            header = {
                "info": dataset.get("info", {}),
                "images": dataset["images"],
                "categories": dataset["categories"],
            }
            with deferred.disable_garbage_collection():
                annotations = _defer_results(self, resFile)
        except _LOADING_ERRORS:
            annotations = None
        if annotations is None:
            ground_truth = SimpleNamespace(
                dataset=dataset,
                getImgIds=self.getImgIds,
                loadNumpyAnnotations=self.loadNumpyAnnotations,
            )
            with deferred.disable_garbage_collection():
                results.__dict__.update(vars(OriginalCOCO.loadRes(ground_truth, resFile)))
            return results
        print("Loading and preparing results...")
        if isinstance(resFile, np.ndarray):
            print("Converting ndarray to lists...", resFile.shape, sep="\n")
            for row in range(0, len(resFile), _ARRAY_ROWS_PER_PROGRESS_LINE):
                print(f"{row}/{len(resFile)}")
        print(f"DONE (t={time.time() - start_time:0.2f}s)")
        results.dataset = copy.deepcopy(header | {"images": []}) | {"images": [*header["images"]]}
        results.createIndex()
        annotations.metadata = SimpleNamespace(dataset=results.dataset)
        results._remove_attributes(*_DEFERRED_ATTRIBUTES)
        results._deferred_annotations = annotations
        return results

    def info(self) -> None:
        """Print the file's `info`."""
        OriginalCOCO.info(_get_metadata(self))

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> list[Any]:
        """List the ids of the categories that have one of these names, supercategories and ids."""
        return OriginalCOCO.getCatIds(_get_metadata(self), catNms, supNms, catIds)

    def getAnnIds(
        self, imgIds: Any = (), catIds: Any = (), areaRng: Any = (), iscrowd: Any = None
    ) -> list[Any]:
        """List the ids of the annotations that pass all given filters."""
        annotations = deferred.get_deferred_annotations(self)
        index = annotations.metadata if type(annotations) is deferred.DeferredGroundTruth else self
        return OriginalCOCO.getAnnIds(index, imgIds, catIds, areaRng, iscrowd)

    def __getattr__(self, name: str) -> Any:
        """Build the dicts if `name` is one of `_DEFERRED_ATTRIBUTES`."""
        if name in _DEFERRED_ATTRIBUTES:
            self._build_annotations()
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute. The other deferred ones keep the content of the file."""
        if name in _DEFERRED_ATTRIBUTES:
            self._build_annotations()
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """Delete an attribute, which may be a deferred one."""
        if name in _DEFERRED_ATTRIBUTES:
            self._build_annotations()
        super().__delattr__(name)

    @property
    def __dict__(self) -> dict[str, Any]:
        """The attributes for `vars`, including the deferred ones."""
        self._build_annotations()
        return _get_stored_attributes(self)

    @__dict__.setter
    def __dict__(self, attributes: dict[str, Any]) -> None:
        _DICT_DESCRIPTOR.__set__(self, attributes)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a pickle or a deep copy, in which the dicts stay deferred."""
        return dict(_get_stored_attributes(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the attributes."""
        _get_stored_attributes(self).update(state)
        if isinstance(self._deferred_annotations, deferred.DeferredGroundTruth):
            _deferred_ground_truths[id(self)] = self

    def __copy__(self) -> "COCO":
        """Return a shallow copy, which shares the dicts."""
        clone = object.__new__(type(self))
        clone.__dict__.update(vars(self))
        return clone

    def _can_defer(self) -> bool:
        """Test whether a subclass leaves the index and its attributes as pycocotools has them."""
        has_descriptors = any(hasattr(type(self), name) for name in _DEFERRED_ATTRIBUTES)
        has_hooks = type(self).__getattr__ is not COCO.__getattr__
        is_original = has_original_methods(self, ["createIndex"], OriginalCOCO)
        return is_original and not has_descriptors and not has_hooks

    def _remove_attributes(self, *names: str) -> SimpleNamespace:
        return SimpleNamespace(**{name: self.__dict__.pop(name) for name in names})

    def _build_annotations(self) -> None:
        """Build the deferred attributes, if there are any, and discard the columns."""
        if self._deferred_annotations is None:
            return
        with _build_lock, deferred.disable_garbage_collection():
            if self._deferred_annotations is not None:  # unless another thread has built them
                attributes = _get_stored_attributes(self)
                attributes.update(self._deferred_annotations.build_attributes())
                del attributes["_deferred_annotations"]


def _get_metadata(coco: Any) -> Any:
    """Return an object whose `dataset` has the `info`, `images` and `categories` of `coco`."""
    annotations = deferred.get_deferred_annotations(coco)
    return coco if annotations is None else annotations.metadata


def _is_regular_file(path: Any) -> bool:
    """Test whether pycocotools could read `path` again, which it cannot if that is a pipe."""
    return isinstance(path, str | os.PathLike) and os.path.isfile(path)


def _defer_results(coco: Any, results: Any) -> deferred.DeferredResults | None:
    """Read the argument of `loadRes` as columns. Return None if it is not a file or an array."""
    is_file = type(results) is str and _is_regular_file(results)
    is_array = type(results) is np.ndarray
    is_array = is_array and has_original_methods(coco, ["loadNumpyAnnotations"], OriginalCOCO)
    is_original = has_original_methods(COCO, ["loadRes", "createIndex"], OriginalCOCO)
    if not ((is_file or is_array) and is_original):
        return None
    image_ids, category_ids = to_json_types(coco.getImgIds()), to_json_types(list(coco.cats))
    coco_index = deferred.index_entries(coco, image_ids, category_ids)
    if is_array:
        return deferred.DeferredResultArray(coco_index, results)
    return deferred.DeferredResultFile(coco_index, Path(results).read_bytes())


def _build_ground_truths_before_fork() -> None:
    """Build the dicts once, or each worker of a data loader would parse the file in each epoch."""
    if not can_fork():  # otherwise the fork may be the reader's own, whose workers need no dicts
        for coco in list(_deferred_ground_truths.values()):
            coco._build_annotations()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_build_ground_truths_before_fork)
