"""`CocoEvaluator` gives the same results as torchvision's evaluator with pycocotools."""

import copy

import numpy as np
import pytest
import torch

from arraymetrics.torch import CocoEvaluator
from tests.coco.samples import assert_same_evaluation
from tests.torch.coco_reference import (
    GEOMETRY_KEYS,
    evaluate_reference,
    finish_evaluation,
    make_dataset,
    make_evaluator,
)

pytestmark = pytest.mark.backends("torch")


def get_tolerance(backend):
    return 1e-7 if backend.is_mps else 1e-15


def convert_outputs(outputs, backend):
    return {
        key: backend.convert({name: column.numpy() for name, column in output.items()})
        for key, output in outputs.items()
    }


def test_all_types_in_batches_with_repeated_and_missing_images(backend):
    ground_truth, outputs = make_dataset()
    ids = list(outputs)[:-1]
    outputs = {key: outputs[key] for key in ids} | {ids[0]: {}}
    evaluator, device_outputs = (
        make_evaluator(ground_truth, list(GEOMETRY_KEYS)),
        convert_outputs(outputs, backend),
    )
    before = copy.deepcopy(evaluator.coco_gt.dataset)
    for batch in (ids[:1], [], ids[1:4], ids[4:]):
        evaluator.update({torch.tensor([key]): device_outputs[key] for key in batch})
    evaluator.update(
        {ids[1]: {}, np.int64(ids[2]): device_outputs[ids[3]]}
    )  # the first copy counts
    text = finish_evaluation(evaluator)
    for iou_type, actual in evaluator.coco_eval.items():
        expected = evaluate_reference(ground_truth, outputs, iou_type)
        assert expected.stats[0] > 0
        assert_same_evaluation(actual, expected, get_tolerance(backend))
        assert f"IoU metric: {iou_type}\n" + expected.text.rpartition("DONE (t=).\n")[2] in text
    assert evaluator.coco_gt.dataset == before


@pytest.mark.parametrize(
    "params",
    [
        {"useCats": 0, "catIds": [70, 3, 9]},
        {"catIds": [70], "maxDets": [3, 1, 2], "iouThrs": np.array([0.5, 0.3])},
    ],
)
def test_params_apply_only_if_set_before_the_first_update(backend, params):
    ground_truth, outputs = make_dataset(1)
    evaluator = make_evaluator(ground_truth, ["bbox"])
    vars(evaluator.coco_eval["bbox"].params).update(copy.deepcopy(params))
    evaluator.update(convert_outputs(outputs, backend))
    expected = evaluate_reference(ground_truth, outputs, "bbox", **params)
    for _ in range(2):
        finish_evaluation(evaluator)
        assert_same_evaluation(evaluator.coco_eval["bbox"], expected, get_tolerance(backend))
    evaluator.coco_eval["bbox"].params.maxDets = [1, 10, 300]
    with pytest.raises(ValueError, match="before the first `update`"):
        evaluator.synchronize_between_processes()


def test_invalid_batch_is_added_to_no_iou_type():
    ground_truth, outputs = make_dataset(images=4)
    evaluator = make_evaluator(ground_truth, ["bbox", "segm"])
    key = next(
        row["image_id"]
        for row in ground_truth["annotations"]
        if len(outputs[row["image_id"]]["labels"])
    )
    output = outputs[key]
    for batch, message in [
        ({key: output, 5000: output}, "no image with the id 5000"),
        ({key: {"labels": output["labels"]}}, "has no 'scores'"),
        ({key: output | {"masks": output["masks"][..., :9]}}, "Resize them"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluator.update(batch)
    finish_evaluation(evaluator)
    assert (evaluator.coco_eval["bbox"].stats == -1).all()
    evaluator.update({key: {k: v.numpy() for k, v in out.items()} for key, out in outputs.items()})
    evaluator.accumulate()
    evaluator.summarize()
    assert_same_evaluation(
        evaluator.coco_eval["bbox"], evaluate_reference(ground_truth, outputs, "bbox")
    )


@pytest.mark.parametrize("iou_type", list(GEOMETRY_KEYS))
def test_report_leads_to_the_outputs_and_the_annotations(iou_type):
    ground_truth, outputs = make_dataset()
    for image in ground_truth["images"]:
        image["file_name"] = f"{image['id']}.png"
    evaluator = make_evaluator(ground_truth, [iou_type])
    evaluator.update(dict(reversed(outputs.items())))
    finish_evaluation(evaluator)
    report = evaluator.report()
    assert report.summary["map"] == pytest.approx(evaluator.coco_eval[iou_type].stats[0])
    preds, targets = report.matches()
    for image, index, label in zip(preds["image"], preds["index"], preds["label"], strict=True):
        assert outputs[image]["labels"][index] == label
    for row, (image, index) in enumerate(zip(targets["image"], targets["index"], strict=True)):
        annotation = evaluator.coco_gt.imgToAnns[image][index]
        assert targets["file_name"][row] == f"{image}.png"
        assert targets["area"][row] == annotation["area"]
        assert targets["label"][row] == annotation["category_id"]


@pytest.mark.parametrize(
    ("keywords", "params"),
    [({"max_dets": 500}, {"maxDets": [1, 10, 500]}), ({"useCats": False}, {"useCats": 0})],
)
def test_keywords_of_other_detrs_apply_after_cleanup(keywords, params):
    ground_truth, outputs = make_dataset(1)
    evaluator = CocoEvaluator(make_evaluator(ground_truth, []).coco_gt, ["bbox"], **keywords)
    evaluator.update({key: {} for key in outputs})
    finish_evaluation(evaluator)
    evaluator.cleanup()
    evaluator.update(outputs)
    text = finish_evaluation(evaluator)
    expected = evaluate_reference(ground_truth, outputs, "bbox", **params).stats
    if "max_dets" in keywords:  # no image has 100 predictions, so the default limit gives the same
        expected[0] = evaluate_reference(ground_truth, outputs, "bbox").stats[0]
        assert f"all | maxDets=500 ] = {expected[0]:.3f}\n" in text
    assert expected[0] > 0
    np.testing.assert_allclose(evaluator.coco_eval["bbox"].stats, expected, rtol=0, atol=1e-15)
    assert evaluator.img_ids == list(outputs)


def test_annotations_that_share_an_id_all_count():
    ground_truth, outputs = make_dataset(1)
    expected = evaluate_reference(ground_truth, outputs, "bbox")
    annotations = [row | {"id": 1} for row in ground_truth["annotations"]]
    evaluator = make_evaluator(ground_truth | {"annotations": annotations}, ["bbox"])
    evaluator.update(outputs)
    finish_evaluation(evaluator)
    assert_same_evaluation(evaluator.coco_eval["bbox"], expected)
