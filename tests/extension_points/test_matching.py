"""`match_instances` works without any metric, and matches the same pairs as pycocotools."""

import numpy as np
import pytest
from pycocotools.cocoeval import COCOeval, Params

from arraymetrics._instances.geometry.boxes import BoxGeometry
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.matching.details import NO_NEAREST_OBJECT
from arraymetrics._instances.matching.engine import match_instances
from arraymetrics._instances.matching.lanes import get_lane_masks
from arraymetrics._instances.matching.rules import MatchRules
from arraymetrics._instances.table import build_instances
from tests.detection import factories, oracle

MAX_DETECTIONS = 8  # low enough to leave predictions out
PARAMS = Params("bbox")
RULES = MatchRules(Thresholds(tuple(PARAMS.iouThrs)), max_detections=MAX_DETECTIONS)


def to_instances(images):
    columns = {key: np.concatenate([image[key] for image in images]) for key in images[0]}
    instances = build_instances(columns, np.array([len(image["labels"]) for image in images]), {})
    is_crowd = columns["iscrowd"].astype(bool) if "iscrowd" in columns else None
    return instances._replace(is_crowd=is_crowd, is_reusable=is_crowd)


def find_actual_matches(preds, target):
    """Map `(area range, threshold, pred)` to whether it is a true positive, its target and IoU.

    A crowd's row and IoU are left out, since they are not recorded for each threshold.
    """
    preds, targets, actual = to_instances(preds), to_instances(target), {}
    for area, bounds in enumerate(PARAMS.areaRng):
        # Assignments cover the first area range, so the one under test is rotated to the front.
        area_ranges = tuple(map(tuple, [bounds, *PARAMS.areaRng[1:]]))
        rules = RULES._replace(area_ranges=area_ranges)
        matches = match_instances(preds, targets, BoxGeometry(), rules, with_assignments=True)
        lanes, assignments = get_lane_masks(rules, matches.matched).single[0], matches.assignments
        for threshold, pred in np.argwhere((lanes[:, None] & matches.matched).any(axis=-1)):
            rows = np.flatnonzero(assignments.matched_pred[:, threshold] == pred)
            assert len(rows) == 1 or targets.is_crowd[assignments.reused_target[pred]]
            is_true_positive = (lanes[threshold] & matches.true_positive[pred]).any()
            pairs = [(row, assignments.matched_similarity[row, threshold]) for row in rows]
            actual[area, threshold, pred] = is_true_positive, pairs
    return actual


def find_expected_matches(preds, target):
    labels = range(factories.CLASS_COUNT)
    coco_indexes = (
        oracle.build_coco_index(images, "bbox", "xyxy", labels) for images in (target, preds)
    )
    evaluator, expected = COCOeval(*coco_indexes, "bbox"), {}
    evaluator.params.maxDets = [MAX_DETECTIONS]
    evaluator.evaluate()
    for image_result in filter(None, evaluator.evalImgs):
        area = evaluator.params.areaRng.index(image_result["aRng"])
        ious = evaluator.ious[image_result["image_id"], image_result["category_id"]]
        for threshold, index in np.argwhere(image_result["dtMatches"]):
            # Ids number the rows of all images from 1, and the columns of `ious` follow them.
            target_id = int(image_result["dtMatches"][threshold, index])
            iou = ious[index, sorted(image_result["gtIds"]).index(target_id)]
            is_crowd = evaluator.cocoGt.anns[target_id]["iscrowd"]
            pairs = [] if is_crowd else [(target_id - 1, iou)]
            key = area, threshold, image_result["dtIds"][index] - 1
            expected[key] = not image_result["dtIgnore"][threshold, index], pairs
    return expected


@pytest.mark.parametrize(
    "make_image",
    [
        factories.draw_crowds,
        factories.draw_grid_boxes,
        factories.draw_overlap_chain,
        factories.draw_duplicate_boxes,
    ],
)
@pytest.mark.parametrize("chunk_cells", [2**16, 8], ids=["one chunk", "many chunks"])
def test_matched_pairs_equal_pycocotools(tuning, make_image, chunk_cells):
    tuning(chunk_cells=chunk_cells)
    dataset = factories.generate_dataset(make_image, seed=0)
    expected = find_expected_matches(*dataset)
    assert len(expected) > 100
    assert find_actual_matches(*dataset) == expected


def test_optional_outputs_describe_unmatched_pairs():
    def make_strips(widths, **columns):
        boxes = np.array([[0.0, 0, width, 1] for width in widths])
        return to_instances(
            [{"boxes": boxes} | {key: np.array(values) for key, values in columns.items()}]
        )

    preds = make_strips([10, 1000], labels=[0, 0], scores=[0.9, 0.8])
    targets = make_strips([2, 4, 9], labels=[0, 0, 1])
    rules = MatchRules(Thresholds((0.95,)), scope="image")
    outputs = {"nearest_from": 0.1, "with_similarities": True}
    matches = match_instances(preds, targets, BoxGeometry(), rules, **outputs)
    assert not matches.matched.any()
    nearest_index, nearest_iou = matches.nearest_targets
    assert nearest_index.tolist() == [1, NO_NEAREST_OBJECT, 2, NO_NEAREST_OBJECT]
    assert nearest_iou.tolist() == [0.4, 0, 0.9, 0]
    assert matches.nearest_preds.similarity.tolist() == [0.2, 0.4, 0, 0, 0, 0.9]
    np.testing.assert_allclose(matches.similarities.values, [0.2, 0.4, 0.9, 0.002, 0.004, 0.009])
    assert matches.similarities.counts.tolist() == [6]
