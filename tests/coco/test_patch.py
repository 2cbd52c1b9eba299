"""`patch_pycocotools`, and `evalImgs` as the frameworks that import pycocotools use it."""

import copy
import json
import pickle

import numpy as np
import pytest
from pycocotools import coco, cocoeval, mask

from arraymetrics import cocoeval as replacement
from arraymetrics.cocoeval import COCO, COCOeval, patch_pycocotools
from tests.coco import patterns
from tests.coco.samples import (
    assert_same_evaluation,
    assert_summary,
    make_coco_objects,
    make_random_files,
    run_evaluator,
    write_files,
)

ORIGINAL_CLASSES = coco.COCO, cocoeval.COCOeval


@pytest.fixture(scope="module")
def files():
    return make_random_files(0, ["bbox", "segmentation", "keypoints"], images=7)


def make_evaluators(files, iou_type="bbox", **params):
    """Run `evaluate` with this package's class and with pycocotools'."""
    for evaluator_class in (COCOeval, ORIGINAL_CLASSES[1]):
        evaluator = evaluator_class(*make_coco_objects(*files), iou_type)
        vars(evaluator.params).update(params)
        evaluator.evaluate()
        yield evaluator


def test_patch_applies_at_once_and_is_undone_on_exit():
    patch = patch_pycocotools()
    with patch:
        with patch_pycocotools():
            pass
        from pycocotools.coco import COCO as PatchedCOCO
        from pycocotools.cocoeval import COCOeval as PatchedCOCOeval

        assert (PatchedCOCO, PatchedCOCOeval) == (COCO, COCOeval)
    assert (coco.COCO, cocoeval.COCOeval) == ORIGINAL_CLASSES
    assert (replacement.maskUtils, replacement.Params) == (mask, cocoeval.Params)


def test_assigned_class_takes_the_fast_path(monkeypatch, files):
    expected = run_evaluator(*make_coco_objects(*files))
    monkeypatch.setattr(cocoeval, "COCOeval", COCOeval)
    actual = run_evaluator(*make_coco_objects(*files), "bbox", cocoeval.COCOeval)
    assert actual.slow_reason is None
    assert_same_evaluation(actual, expected)
    assert pickle.loads(pickle.dumps(actual)).ious.keys() == expected.ious.keys()


def test_objects_from_before_the_patch_keep_working(tmp_path, files):
    ground_truth, results = make_coco_objects(*files)
    with patch_pycocotools():
        loaded = coco.COCO.loadRes(ground_truth, str(write_files(tmp_path, *files)[1]))
        actual = run_evaluator(pickle.loads(pickle.dumps(ground_truth)), loaded, "bbox", COCOeval)
    assert_same_evaluation(actual, run_evaluator(ground_truth, results))
    assert type(copy.copy(ground_truth)) is ORIGINAL_CLASSES[0]


def test_detectron2_evaluator_inherits_the_fast_steps(files):
    namespace = {"__module__": "detectron2.evaluation.fast_eval_api"}
    evaluator_class = type("COCOeval_opt", (COCOeval,), namespace | {"evaluate": None})
    assert run_evaluator(*make_coco_objects(*files), "bbox", evaluator_class).slow_reason is None


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_entries_equal_those_of_pycocotools(files, iou_type):
    params = {"useCats": int(iou_type != "segm"), "maxDets": [1, 2, 3]}
    actual, expected = make_evaluators(files, iou_type, **params)
    entries = pickle.loads(pickle.dumps(actual.evalImgs))
    np.testing.assert_equal(entries, expected.evalImgs)
    assert {type(entry) for entry in pickle.loads(pickle.dumps(entries))} <= {dict, type(None)}


@pytest.mark.parametrize(
    "read",
    [
        len,
        repr,
        list,
        lambda entry: {**entry},
        lambda entry: {} | entry,
        lambda entry: entry.copy(),
        lambda entry: entry.get("dtIds"),
        lambda entry: "dtIds" in entry,
        lambda entry: dict(copy.deepcopy(entry)),
        lambda entry: json.dumps(entry, default=repr),
    ],
)
def test_unread_entry_acts_as_a_dict(files, read):
    actual, expected = (next(filter(None, x.evalImgs)) for x in make_evaluators(files))
    np.testing.assert_equal(read(actual), read(expected))


@pytest.mark.parametrize("seed", range(4))
def test_rearranged_entries_match_pycocotools(files, seed):
    actual, expected = make_evaluators(files)
    for evaluator in (actual, expected):
        entries = np.reshape(evaluator.evalImgs, (4, 4, 7))  # categories, areas, images
        if seed < 3:
            entries = np.flip(entries, seed)
        else:
            entries[:, :, 2] = None
        evaluator.evalImgs = list(entries.flatten())
        evaluator.accumulate()
        evaluator.summarize()
    assert_same_evaluation(actual, expected)
    assert (actual.slow_reason is None) == (seed == 3)


def test_entries_are_independent_of_later_evaluations(files):
    actual, expected = make_evaluators(files)
    entries = actual.evalImgs
    run_evaluator(actual.cocoGt, actual.cocoDt, "keypoints")  # overwrites each `ignore`
    np.testing.assert_equal(entries, expected.evalImgs)


def test_entries_are_independent_of_later_edits(files):
    actual, expected = make_evaluators(files)
    entries = actual.evalImgs
    for result in actual.cocoDt.anns.values():
        result["bbox"][0] += 1000
    np.testing.assert_equal(entries, expected.evalImgs)


def test_report_covers_all_batches_or_raises(files):
    evaluator = patterns.run_torchvision(COCOeval, *files, "bbox")
    assert_summary(evaluator.report().summary, evaluator.stats)
    with pytest.raises(ValueError, match="`evalImgs` was read or replaced"):
        patterns.run_detr(COCOeval, *files, "bbox").report()
