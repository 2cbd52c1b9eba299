"""pycocotools' own classes, under names that still refer to them once pycocotools is patched."""

import contextlib
import copy
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import coco, cocoeval

OriginalCOCO: Any = coco.COCO
OriginalCOCOeval: Any = cocoeval.COCOeval
Annotation = dict[str, Any]  # a target or a result

# The module of the methods that give pycocotools' answers without building the annotations.
_DEFERRING_MODULE = f"{__package__}.coco"


class ReferenceEvaluator(OriginalCOCOeval):
    """pycocotools' evaluator, with a copy of `params`. It can be pickled while that is patched."""

    def __init__(self, coco_gt: Any, coco_dt: Any, params: cocoeval.Params) -> None:
        super().__init__(iouType=params.iouType)
        self.cocoGt, self.cocoDt, self.params = coco_gt, coco_dt, copy.copy(params)

    def compute_similarities(self, image_id: Any, category_id: Any) -> Any:
        """Compute one entry of `ious`. `_prepare` must have run."""
        compute = self.computeOks if self.params.iouType == "keypoints" else self.computeIoU
        return compute(image_id, category_id)


def make_reference_coco(annotations: list[Annotation], images: dict[Any, Any]) -> Any:
    """Create pycocotools' `COCO` object for `annotations`, with `images` as its `imgs`."""
    reference = OriginalCOCO()
    reference.dataset = {"annotations": annotations}
    with suppress_output():
        reference.createIndex()
    reference.imgs = images
    return reference


def has_original_methods(instance: object, names: Sequence[str], base: type) -> bool:
    """Test whether the methods `names` act as those of `base`: neither overridden nor patched."""
    for name in names:
        module_name = _get_module_name(getattr(instance, name, None))
        if module_name == _DEFERRING_MODULE:
            module_name = _get_module_name(getattr(OriginalCOCO, name))
        if module_name != base.__module__:
            return False
    return True


def _get_module_name(method: Any) -> str | None:
    """Return the module that defines `method`. `functools.wraps` does not change this one."""
    return getattr(method, "__globals__", {}).get("__name__")


def normalize_params(params: cocoeval.Params) -> None:
    """Sort and deduplicate `params` in place, as pycocotools' `evaluate` does."""
    params.imgIds = list(np.unique(params.imgIds))
    if params.useCats:
        params.catIds = list(np.unique(params.catIds))
    params.maxDets = sorted(params.maxDets)


def copy_param_values(params: cocoeval.Params, names: Sequence[str]) -> list[Any]:
    """Copy the parameters `names` to built-in values, which `==` can compare."""
    return [np.asarray(getattr(params, name, None)).tolist() for name in names]


def suppress_output() -> contextlib.AbstractContextManager[Any]:
    """Return a context that discards what pycocotools prints."""
    return contextlib.redirect_stdout(io.StringIO())
