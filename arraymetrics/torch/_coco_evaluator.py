"""The `CocoEvaluator` of torchvision's and DETR's training loops, matching on the device."""

import contextlib
import functools
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from arraymetrics._core.arguments import as_flag, check_choice, parse_positive_int
from arraymetrics.cocoeval import COCOeval
from arraymetrics.report import DetectionReport
from arraymetrics.torch._coco_matcher import GEOMETRY_KEYS, ModelOutput, StreamingMatcher

_DEFAULT_MAX_DETS = 100  # pycocotools takes its first number at this limit, whatever `params` says


class CocoEvaluator:
    """Evaluates a detector's outputs, batch by batch, against a `COCO` object.

    Only the images that are passed to `update` are evaluated, each once, even if several ranks
    have it.

    Args:
        coco_gt: The ground truth, as the object of pycocotools or faster-coco-eval. It is not
            changed. Annotation ids may repeat.
        iou_types: Any of `"bbox"`, `"segm"` and `"keypoints"`.
        max_dets: The largest detection limit for boxes and masks, as in RF-DETR. Every AP of the
            summary is taken at it.
        useCats: False pools all categories, as in DINO.
        diagnostics: False makes `update` faster, but omits matches, confusions and error types
            from `report`.

    Attributes:
        coco_eval (dict): A [`COCOeval`][arraymetrics.cocoeval.COCOeval] for each IoU type, which
            gets `eval` and `stats`. Its `params` may be changed until the first `update`.
        img_ids (list): The image ids that this process has passed to `update`.
    """

    def __init__(
        self,
        coco_gt: Any,
        iou_types: Sequence[str],
        max_dets: int = _DEFAULT_MAX_DETS,
        *,
        useCats: bool = True,
        diagnostics: bool = True,
    ) -> None:
        if not isinstance(iou_types, list | tuple):
            raise TypeError(f"Expected `iou_types` to be a list or a tuple, got {iou_types!r}.")
        for iou_type in iou_types:
            check_choice("iou_types", iou_type, tuple(GEOMETRY_KEYS))
        self.coco_gt, self.iou_types = coco_gt, iou_types
        self._max_dets = parse_positive_int("max_dets", max_dets, 2**31 - 1)
        self._uses_categories = as_flag("useCats", useCats)
        self._diagnostics = as_flag("diagnostics", diagnostics)
        self.cleanup()

    def cleanup(self) -> None:
        """Discard all batches and changes to `params`, as RT-DETR and D-FINE do before an epoch."""
        self.coco_eval = {name: COCOeval(self.coco_gt, iouType=name) for name in self.iou_types}
        for iou_type, evaluator in self.coco_eval.items():
            evaluator.params.useCats = int(self._uses_categories)
            if iou_type != "keypoints":
                evaluator.params.maxDets = [1, 10, self._max_dets]
        self.img_ids: list[Any] = []
        self._seen_image_ids: set[Any] = set()
        self._is_synchronized = False
        vars(self).pop("_matchers", None)

    @functools.cached_property
    def _matchers(self) -> list[StreamingMatcher]:
        """One matcher per IoU type, created on first use so that `params` can be set before."""
        evaluators = self.coco_eval.values()
        return [StreamingMatcher(evaluator, self._diagnostics) for evaluator in evaluators]

    def update(self, predictions: Mapping[Any, ModelOutput]) -> None:
        """Add a batch.

        Args:
            predictions: By image id, the model's output in pixels of the original image: `labels
                [D]` (category ids) and `scores [D]`, and by IoU type `boxes [D, 4]` (xyxy),
                `masks [D, 1, H, W]` (set above 0.5) or `keypoints [D, K, 3]`. It may be empty.
        """
        image_ids = [key.item() if hasattr(key, "item") else key for key in predictions]
        new_outputs: dict[Any, ModelOutput] = {}
        for image_id, output in zip(image_ids, predictions.values(), strict=True):
            if image_id not in self._seen_image_ids and image_id not in new_outputs:
                new_outputs[image_id] = {name: _as_tensor(value) for name, value in output.items()}
        # Validate for all IoU types first, so that an invalid batch is added to none of them.
        batches = [matcher.build_batch(new_outputs) for matcher in self._matchers]
        for matcher, batch in zip(self._matchers, batches, strict=True):
            matcher.metric.update(*batch)
        self.img_ids += image_ids
        self._seen_image_ids.update(new_outputs)
        self._is_synchronized = False

    def synchronize_between_processes(self) -> None:
        """Gather the matches of all ranks, each of which must call this."""
        for matcher in self._matchers:
            matcher.publish_matches()
        self._is_synchronized = True

    def accumulate(self) -> None:
        """Fill each `coco_eval[iou_type].eval`, synchronizing first if necessary."""
        if not self._is_synchronized:
            self.synchronize_between_processes()
        for evaluator in self.coco_eval.values():
            evaluator.accumulate()

    def summarize(self) -> None:
        """Print the summaries, and fill each `coco_eval[iou_type].stats`."""
        for iou_type, evaluator in self.coco_eval.items():
            print(f"IoU metric: {iou_type}")
            if self._max_dets == _DEFAULT_MAX_DETS or iou_type == "keypoints":
                evaluator.summarize()
            else:
                _summarize_at_largest_limit(evaluator)

    def report(self, iou_type: str | None = None) -> DetectionReport:
        """Build the detailed report for the images of all ranks, each of which must call this.

        Its `classes` are the category ids. A prediction's `index` is its row in the output for its
        image, and a target's is its position in `coco_gt.imgToAnns[image_id]`.

        Args:
            iou_type: The IoU type to report, if `iou_types` has several.
        """
        matchers = dict(zip(self.coco_eval, self._matchers, strict=True))
        if iou_type is None and len(matchers) == 1:
            (iou_type,) = matchers
        check_choice("iou_type", iou_type, tuple(matchers))
        return matchers[str(iou_type)].build_report()


def _summarize_at_largest_limit(evaluator: COCOeval) -> None:
    """Summarize, but take the first number at the largest limit, where pycocotools gives -1."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        evaluator.summarize()
    precision = evaluator.eval["precision"][:, :, :, 0, -1]  # of all areas
    evaluator.stats[0] = precision[precision > -1].mean() if (precision > -1).any() else -1
    first_line, *other_lines = output.getvalue().splitlines()
    title, max_dets = first_line.partition("maxDets=")[0], evaluator.params.maxDets[-1]
    print(f"{title}maxDets={max_dets:>3d} ] = {evaluator.stats[0]:0.3f}", *other_lines, sep="\n")


def _as_tensor(value: Any) -> Any:
    """Convert a NumPy array, such as an exported model returns, to a tensor."""
    return torch.tensor(value) if isinstance(value, np.ndarray) else value
