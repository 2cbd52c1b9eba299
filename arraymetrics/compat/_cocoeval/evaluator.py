"""A subclass of pycocotools' `COCOeval` that replaces its loops if no caller can observe that."""

import copy
import datetime
import itertools
import time
from typing import Any, NamedTuple

from pycocotools.cocoeval import Params

from arraymetrics.compat._cocoeval.deferred import disable_garbage_collection
from arraymetrics.compat._cocoeval.eval_images import collect_coco_objects, defer_eval_images
from arraymetrics.compat._cocoeval.matches import CocoMatches, match_coco_objects
from arraymetrics.compat._cocoeval.reference import (
    OriginalCOCOeval,
    ReferenceEvaluator,
    copy_param_values,
    has_original_methods,
    normalize_params,
)
from arraymetrics.compat._cocoeval.report import build_coco_report
from arraymetrics.report import DetectionReport

_MATCHING_METHODS = ("_prepare", "computeIoU", "computeOks", "evaluateImg")
# pycocotools' `evaluate` sets these. Here each is computed when it is first read.
_LAZY_ATTRIBUTES = ("_gts", "_dts", "ious", "evalImgs")
_ACCUMULATE_PARAMS = ("imgIds", "iouThrs", "recThrs", "areaRng", "maxDets", "useCats")
# On these errors pycocotools' own code runs, and either succeeds or raises its own error.
_MATCHING_ERRORS = (ValueError, TypeError, KeyError, AttributeError)
# This subclass overrides `evaluate` and `accumulate` only to make them faster than pycocotools'.
_DETECTRON2_CLASS = ("detectron2.evaluation.fast_eval_api", "COCOeval_opt")


class _PendingEval(NamedTuple):
    """The outcome of `accumulate` until `eval` is read. `summarize` needs only a part of that."""

    matches: CocoMatches
    params: Params
    date: str

    def build_dict(self) -> dict[str, Any]:
        """Compute pycocotools' `eval`."""
        arrays = self.matches.compute_eval_arrays()
        counts = list(arrays["precision"].shape)
        return {"params": self.params, "counts": counts, "date": self.date, **arrays}


class COCOeval(OriginalCOCOeval):
    """pycocotools' evaluator, with its arguments, attributes, numbers and printed text.

    `evaluate` and `accumulate` use this package's matcher. They run pycocotools' code if a subclass
    overrides a step of the matching, if an entry of `evalImgs` is read, or if the data are
    unsupported.

    The steps of the matching are `_prepare`, `computeIoU`, `computeOks` and `evaluateImg`, and
    `COCO`'s `getAnnIds`, `loadAnns` and `annToRLE`. Unsupported data are repeated annotation ids,
    inverted boxes, non-finite shapes, NaN scores, and masks of different sizes on one image.
    pycocotools' code also runs if `params` change after `evaluate`, if `useSegm` is set, if
    `recThrs` do not ascend, or for keypoints with `useCats=0`.

    pycocotools computes `ious`, `evalImgs`, `_gts` and `_dts` when they are first read. Until then,
    polygons are not replaced by RLE in the annotations. pycocotools' own `COCO` objects are
    accepted too.

    Attributes:
        slow_reason (str | None): Why pycocotools' code ran since the last `evaluate`, if it did.
    """

    slow_reason: str | None = None
    eval: dict[str, Any]
    _matches: CocoMatches | None = None
    _params_snapshot: list[Any] | None = None  # of the `params` that `_matches` are for
    _pending_eval: _PendingEval | None = None
    _reference: ReferenceEvaluator | None = None  # computes the lazy attributes
    _created_eval_images: Any = None  # the `evalImgs` of the last `evaluate`, not a caller's
    _defers_matching = False  # true once a caller has collected `evalImgs`

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Let detectron2's default evaluator inherit the steps that it overrides for speed."""
        super().__init_subclass__(**keywords)
        if (cls.__module__, cls.__name__) == _DETECTRON2_CLASS:
            for name in vars(cls).keys() & {"evaluate", "accumulate"}:
                delattr(cls, name)

    def evaluate(self) -> None:
        """Match the results to the ground truth."""
        start_time = time.time()
        self._matches = self._reference = self._created_eval_images = self.slow_reason = None
        try:
            self._check_matching_steps()
            if not len(self.params.imgIds):
                raise ValueError("`imgIds` is empty.")
            normalize_params(self.params)
            matches = None
            if not self._defers_matching:
                with disable_garbage_collection():
                    matches = match_coco_objects(self.cocoGt, self.cocoDt, self.params)
        except _MATCHING_ERRORS as error:
            self.slow_reason = str(error)
        if self.slow_reason is not None:
            super().evaluate()  # outside `except`, so that its errors are not chained
            self._created_eval_images = self.evalImgs
            return
        self._store_matches(matches)
        params = _copy_params(self.params)
        self._reference = ReferenceEvaluator(self.cocoGt, self.cocoDt, params)
        if matches is None:
            self._compute_attribute("evalImgs", self._reference)
        print("Running per image evaluation...")
        print(f"Evaluate annotation type *{self.params.iouType}*")
        print(f"DONE (t={time.time() - start_time:0.2f}s).")

    def accumulate(self, p: Any = None) -> None:
        """Store `precision`, `recall` and `scores` in `eval`. `p` defaults to `params`."""
        start_time, params = time.time(), self.params if p is None else p
        try:
            matches = self._get_current_matches(params)
        except _MATCHING_ERRORS as error:
            matches, self.slow_reason = None, self.slow_reason or str(error)
        if matches is None:
            return super().accumulate(p)
        print("Accumulating evaluation results...")
        if not params.useCats:
            params.catIds = [-1]
        date = datetime.datetime.now().strftime("%Y-%m-%d %H:%M:%S")
        self._pending_eval = _PendingEval(matches, params, date)
        self.__dict__.pop("eval", None)
        print(f"DONE (t={time.time() - start_time:0.2f}s).")

    def summarize(self) -> None:
        """Print the summary, and store it in `stats`."""
        pending, limits = self._pending_eval, list(self.params.maxDets)
        if (
            pending is None
            or "eval" in vars(self)
            or limits != list(pending.matches.settings.max_detection_thresholds)
            or not has_original_methods(OriginalCOCOeval, ["summarize"], OriginalCOCOeval)
        ):
            return super().summarize()
        reference = ReferenceEvaluator(None, None, self.params)
        # pycocotools reads the precision only at these limits.
        reference.eval = pending.matches.compute_summary_arrays([20, 100, *limits[2:3]])
        reference.summarize()
        self.stats = reference.stats

    def report(self, *, diagnostics: bool = True) -> DetectionReport:
        """Evaluate under the current `params`, and build the detailed report.

        Its `classes` are the category ids, and an object's `index` is its position in the
        `dataset["annotations"]` of `cocoGt` or `cocoDt`.

        Args:
            diagnostics: False is faster, but omits matches, confusions and error types.

        Raises:
            ValueError: If `useCats` is 0, or if only pycocotools' code can match the data.
        """
        self._check_matching_steps()
        coco_gt, coco_dt, params = self.cocoGt, self.cocoDt, _copy_params(self.params)
        if coco_gt is None or coco_dt is None:
            raise ValueError(
                "A report needs `cocoGt` and `cocoDt`. A `CocoEvaluator` has its own `report`."
            )
        normalize_params(params)
        eval_images = vars(self).get("evalImgs", ())
        if len(eval_images) and eval_images is not self._created_eval_images:
            # The entries may be from several batches, of which `cocoDt` has only the last.
            coco_dt = collect_coco_objects(eval_images, params, coco_gt.imgs)[1]
        return build_coco_report(coco_gt, coco_dt, params, diagnostics)

    def __getattr__(self, name: str) -> Any:
        """Compute and cache `eval`, or one of `_LAZY_ATTRIBUTES` with pycocotools' code."""
        if name == "eval" and self._pending_eval is not None:
            self.eval, self._pending_eval = self._pending_eval.build_dict(), None
            return self.eval
        if name not in _LAZY_ATTRIBUTES or self._reference is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._compute_attribute(name, self._reference)

    def _compute_attribute(self, name: str, reference: ReferenceEvaluator) -> Any:
        if not (reference._gts or reference._dts):
            reference._prepare()
        value: Any
        if name == "evalImgs":
            value = self._created_eval_images = defer_eval_images(reference)
            self._defers_matching = True
        else:
            value = _compute_ious(reference) if name == "ious" else getattr(reference, name)
        setattr(self, name, value)
        return value

    def _check_matching_steps(self) -> None:
        """Raise `ValueError` unless the matching is defined by `params` and pycocotools alone."""
        if not has_original_methods(self, _MATCHING_METHODS, OriginalCOCOeval):
            raise ValueError("A step of the matching is overridden.")
        if self.params.useSegm is not None:
            raise ValueError("`useSegm` is set.")

    def _store_matches(self, matches: CocoMatches | None) -> None:
        """Store `matches`, which are for the current `params`, and reset the earlier results."""
        for name in vars(self).keys() & _LAZY_ATTRIBUTES:
            delattr(self, name)
        self.eval, self._pending_eval = {}, None
        self._matches, self._paramsEval = matches, _copy_params(self.params)
        self._params_snapshot = _read_accumulate_params(self.params)

    def _get_current_matches(self, params: Params) -> CocoMatches | None:
        """Return the matches that `evalImgs` stands for, or None if pycocotools' code made it.

        Raises:
            ValueError: If `params` or `evalImgs` have changed in a way that needs that code.
        """
        if self._matches is None and self._reference is None:
            return None
        snapshot = _read_accumulate_params(params)
        is_unchanged = snapshot == _read_accumulate_params(self._paramsEval)
        if is_unchanged and "evalImgs" in vars(self):
            with disable_garbage_collection():
                images, params = self.cocoGt.imgs, self._paramsEval
                coco_gt, coco_dt = collect_coco_objects(self.evalImgs, params, images)
                return match_coco_objects(coco_gt, coco_dt, params)
        if not is_unchanged or snapshot != self._params_snapshot:
            raise ValueError("`params` have changed since `evaluate`.")
        return self._matches


def _copy_params(params: Params) -> Params:
    """Copy deeply. NumPy scalars are immutable and slow to copy, so the ids are not copied."""
    memo = {id(ids): list(ids) for ids in (params.imgIds, params.catIds) if type(ids) is list}
    return copy.deepcopy(params, memo)


def _read_accumulate_params(params: Params) -> list[Any]:
    names = (*_ACCUMULATE_PARAMS, "catIds") if params.useCats else _ACCUMULATE_PARAMS
    return copy_param_values(params, names)


def _compute_ious(reference: ReferenceEvaluator) -> dict[tuple[Any, Any], Any]:
    """Compute pycocotools' `ious`, skipping the calls for an image and category without targets."""
    params, compute = reference.params, reference.compute_similarities
    keys = itertools.product(params.imgIds, params.catIds if params.useCats else [-1])
    return {
        key: compute(*key) if key in reference._gts or not params.useCats else [] for key in keys
    }
