"""Replacements for pycocotools' `COCO` and `COCOeval`, with this package's reader and matcher."""

import arraymetrics.coco  # noqa: F401 (its import error names the missing extra)

# isort: split
try:
    from pycocotools import mask as maskUtils
    from pycocotools.cocoeval import Params
except ImportError as error:
    raise ImportError(
        "Another package has replaced pycocotools, as `faster_coco_eval.init_as_pycocotools()` "
        "does. Remove that call, or import COCOeval and CocoEvaluator before it."
    ) from error

from arraymetrics.compat._cocoeval.coco import COCO
from arraymetrics.compat._cocoeval.evaluator import COCOeval
from arraymetrics.compat._cocoeval.patch import patch_pycocotools

mask = maskUtils

__all__ = ["COCO", "COCOeval", "Params", "mask", "maskUtils", "patch_pycocotools"]
