"""Reference operating points, counted one prediction at a time from pycocotools' matches."""

import contextlib
import io
from fractions import Fraction

import numpy as np
from pycocotools.cocoeval import COCOeval

from tests.detection import oracle


class ReferenceOutcomes:
    """For each category, its number of targets and the `(score, is_tp)` of each prediction."""

    def __init__(self, evaluator, iou):
        lane = int(np.argmin(np.abs(evaluator.params.iouThrs - iou)))
        self.target_counts = dict.fromkeys(map(int, evaluator.params.catIds), 0)
        self.preds = {category: [] for category in self.target_counts}
        for result in filter(None, evaluator.evalImgs):
            if result["aRng"] == evaluator.params.areaRng[0]:
                self.target_counts[result["category_id"]] += int(np.sum(result["gtIgnore"] == 0))
                rows = (result["dtScores"], result["dtMatches"][lane], result["dtIgnore"][lane])
                self.preds[result["category_id"]] += [
                    (score, match > 0)
                    for score, match, ignored in zip(*rows, strict=True)
                    if not ignored
                ]

    def count_outcomes(self, categories, min_score):
        """Return tp, fp and fn at the threshold `min_score`."""
        preds = [pred for category in categories for pred in self.preds[category]]
        outcomes = [is_tp for score, is_tp in preds if score >= min_score]
        tp = sum(outcomes)
        return tp, len(outcomes) - tp, sum(map(self.target_counts.get, categories)) - tp

    def find_best_f1(self, categories):
        """Return the highest score with the best F1, then tp, fp and fn there."""

        def compute_f1(score):
            tp, fp, fn = map(int, self.count_outcomes(categories, score))
            return Fraction(2 * tp, max(2 * tp + fp + fn, 1))

        scores = {score for c in categories for score, _ in self.preds[c]}
        score = max([np.inf, *sorted(scores, reverse=True)], key=compute_f1)
        return score, *self.count_outcomes(categories, score)


def run_cocoeval(preds, target, classes, iou_type="bbox", **settings):
    """Return pycocotools' evaluator, after it has matched `preds` to `target`."""
    with contextlib.redirect_stdout(io.StringIO()):
        datasets = (
            oracle.build_coco_index(images, iou_type, "xyxy", classes) for images in (target, preds)
        )
        evaluator = COCOeval(*datasets, iou_type)
        oracle.configure_params(evaluator.params, **settings)
        evaluator.evaluate()
    return evaluator


def assert_points_agree(report, evaluator, ious=(0.5, 0.75), scores=(-2, 0, 0.25, 0.5, 0.875, 8)):
    classes = report.classes.tolist()
    for iou in ious:
        reference = ReferenceOutcomes(evaluator, iou)
        for score in scores:
            point = report.at(score, iou)
            expected = [reference.count_outcomes([c], score) for c in classes]
            np.testing.assert_array_equal(np.transpose(point.per_class[1:4]), expected)
            assert point.micro[1:4] == point.macro[1:4] == reference.count_outcomes(classes, score)
        best = report.best_f1(iou)
        expected = [reference.find_best_f1([c]) for c in classes]
        np.testing.assert_array_equal(np.transpose(best.per_class[:4]), expected)
        assert best.overall[:4] == reference.find_best_f1(classes)
