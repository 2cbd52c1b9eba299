"""Replace pycocotools' classes by this package's."""

import contextlib
import copyreg
from typing import Any

from pycocotools import coco, cocoeval

from arraymetrics.compat._cocoeval.coco import COCO
from arraymetrics.compat._cocoeval.evaluator import COCOeval
from arraymetrics.compat._cocoeval.reference import OriginalCOCO, OriginalCOCOeval

_REPLACEMENTS = (
    (coco, "COCO", OriginalCOCO, COCO),
    (cocoeval, "COCOeval", OriginalCOCOeval, COCOeval),
)


def patch_pycocotools() -> contextlib.AbstractContextManager[Any]:
    """Make later imports from pycocotools get this package's `COCO` and `COCOeval`.

    The call takes effect at once. Modules that have already imported the classes keep them.

    detectron2's `COCOeval_opt` then inherits `evaluate` and `accumulate` instead of running its C++
    code. In torchvision's references, all batches are matched in `accumulate`.

    Returns:
        A context manager that restores the previous classes on exit. It may be discarded.
    """
    stack = contextlib.ExitStack()
    for module, name, original, replacement in _REPLACEMENTS:
        stack.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, replacement)
        # pickle finds a class by its name, which now fails for an object of the original class.
        if original not in copyreg.dispatch_table:
            copyreg.pickle(original, _reduce_original_object)
            stack.callback(copyreg.dispatch_table.pop, original, None)
    return stack


def _reduce_original_object(instance: Any) -> Any:
    """Pickle an object of pycocotools' class as one of its replacement."""
    return COCO if isinstance(instance, OriginalCOCO) else COCOeval, (), vars(instance)
