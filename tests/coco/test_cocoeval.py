"""`COCOeval` has the same observable behavior as pycocotools' class."""

import copy
import pickle
import re

import numpy as np
import pytest
from pycocotools import cocoeval

from arraymetrics.cocoeval import COCOeval
from tests.coco import patterns
from tests.coco.samples import (
    assert_same_evaluation,
    make_coco_objects,
    make_random_files,
    make_small_files,
    run_evaluator,
)

SHAPE_KEYS = {"bbox": ["bbox"], "segm": ["segmentation"], "keypoints": ["keypoints"]}
FAST_PATTERNS = ["run_basic", "run_mmdetection", "run_torchmetrics", "run_custom_summary"]
FAST_PATTERNS += ["run_torchvision"]
FALLBACK_PATTERNS = ["run_detr", "run_custom_iou", "run_custom_steps"]
FALLBACK_PATTERNS += ["run_with_changed_params", "run_with_edited_eval_images"]


def compare_with_pycocotools(ground_truth, results, iou_type="bbox", **params):
    """Assert that both evaluators agree, and return this package's."""
    actual, expected = (
        run_evaluator(
            *make_coco_objects(ground_truth, results), iou_type, evaluator_class, **params
        )
        for evaluator_class in (COCOeval, cocoeval.COCOeval)
    )
    assert_same_evaluation(actual, expected)
    assert actual.text == expected.text
    return actual


@pytest.mark.parametrize(
    ("pattern", "iou_type"),
    [(name, "bbox") for name in FAST_PATTERNS + FALLBACK_PATTERNS]
    + [(name, iou_type) for name in FAST_PATTERNS[::2] for iou_type in ("segm", "keypoints")]
    + [("run_custom_summary", "keypoints")],
)
def test_usage_pattern_matches_pycocotools(capsys, pattern, iou_type):
    files, observed = make_random_files(0, SHAPE_KEYS[iou_type], images=7), []
    for evaluator_class in (COCOeval, cocoeval.COCOeval):
        evaluator = getattr(patterns, pattern)(evaluator_class, *files, iou_type)
        observed.append((evaluator, re.sub(r"t=[\d.]+s", "", capsys.readouterr().out)))
    (actual, actual_text), (expected, expected_text) = observed
    assert_same_evaluation(actual, expected)
    assert actual_text == expected_text
    for actual_value, expected_value in zip(
        getattr(actual, "observed", ()), getattr(expected, "observed", ()), strict=True
    ):
        np.testing.assert_equal(actual_value, expected_value)
    assert pattern not in FAST_PATTERNS or actual.slow_reason is None


PARAMS = {
    "useCats": [1, 1, 0],
    "catIds": [[3, 9, 11, 70], [70, 3], [9, 70, 5]],
    "maxDets": [[1, 10, 100], [3, 1, 2], [2, 2, 20, 100]],
    "iouThrs": [np.linspace(0.5, 0.95, 10), np.array([0.75, 0, 0.3, 1])],
    "recThrs": [np.linspace(0, 1, 101), np.array([0.1, 0.5, 0.5, 1])],
    "areaRng": [cocoeval.Params().areaRng, [[900, 1e4], [0, 900], [0, 1e10], [5, 5]]],
}


def add_edge_cases(rng, ground_truth):
    """Add ids from 0, flags that pycocotools ignores, and an unlisted image."""
    rows = [row | {"id": row["id"] - 1} for row in ground_truth["annotations"]]
    rows = [row | {key: int(rng.random() < 0.2) for key in ("ignore", "difficult")} for row in rows]
    return ground_truth | {"annotations": [*rows, rows[0] | {"id": 999, "image_id": -5}]}


@pytest.mark.parametrize("seed", range(12))
def test_random_parameters_and_edge_cases_match_pycocotools(seed):
    rng, iou_type = np.random.default_rng(seed), [*SHAPE_KEYS][seed % 3]
    ground_truth, results = make_random_files(
        seed, SHAPE_KEYS[iou_type] + ["bbox"] * (seed % 2), images=6
    )
    params = {name: values[rng.integers(len(values))] for name, values in PARAMS.items()}
    params["imgIds"] = [image["id"] for image in ground_truth["images"][seed % 2 :]] * 2 + [5000]
    params["useCats"] |= iou_type == "keypoints"
    assert (
        compare_with_pycocotools(
            add_edge_cases(rng, ground_truth), results, iou_type, **params
        ).slow_reason
        is None
    )


def test_match_with_annotation_id_0_is_dropped():
    ground_truth, results = make_small_files()
    ground_truth["annotations"][0]["id"] = 0
    actual = compare_with_pycocotools(ground_truth, results)
    assert (actual.stats[0], actual.slow_reason) == (0.25, None)


@pytest.mark.parametrize(
    ("annotation", "result", "reason"),
    [
        ({"id": 2}, {}, "ids repeat"),
        ({}, {"bbox": [0, 0, -5, 5]}, "inverted"),
        ({}, {"bbox": [0, 0, np.nan, 5]}, "not finite"),
        ({"area": -1}, {}, "negative"),
    ],
)
def test_unsupported_data_falls_back_to_pycocotools(annotation, result, reason):
    ground_truth, results = make_small_files()
    ground_truth["annotations"][0] |= annotation
    results[0] |= result
    assert reason in compare_with_pycocotools(ground_truth, results).slow_reason


@pytest.mark.parametrize("params", [{"useSegm": 0}, {"recThrs": np.array([1, 0.1])}])
def test_unsupported_parameters_fall_back_to_pycocotools(params):
    assert compare_with_pycocotools(*make_small_files(), **params).slow_reason


def test_patched_pycocotools_method_is_used(monkeypatch):
    original = cocoeval.COCOeval.computeIoU
    monkeypatch.setattr(
        cocoeval.COCOeval, "computeIoU", lambda *key: np.multiply(original(*key), 0)
    )
    assert compare_with_pycocotools(*make_small_files()).stats[0] == 0


def test_ids_as_strings_and_numpy_values():
    ground_truth, results = make_small_files()
    for row in ground_truth["images"] + ground_truth["annotations"] + results:
        row |= {key: f"{row[key]}.png" for key in ["image_id" if "bbox" in row else "id"]}
    for row in results:
        row |= {"score": np.float32(row["score"]), "category_id": np.int64(row["category_id"])}
    assert compare_with_pycocotools(ground_truth, results).slow_reason is None


def test_results_in_other_categories_are_dropped():
    ground_truth, results = make_small_files()
    results += [results[0] | {"category_id": key, "score": 1} for key in (5, "2", "dog")]
    assert compare_with_pycocotools(ground_truth, results).slow_reason is None


def test_early_summarize_raises_and_copies_keep_matches():
    evaluator = COCOeval(*make_coco_objects(*make_small_files()), "bbox")
    with pytest.raises(Exception, match="Please run accumulate"):
        evaluator.summarize()
    evaluator.evaluate()
    for clone in (copy.deepcopy(evaluator), pickle.loads(pickle.dumps(evaluator))):
        clone.accumulate()
        assert clone.slow_reason is None
        assert len(clone.evalImgs) == 2 * 4 * 2
    assert not hasattr(evaluator, "stats_as_dict")
