"""Comparison of the torch class with torchmetrics, and of the box operations with torchvision."""

import copy
import inspect
import itertools

import numpy as np
import pytest
import torch
import torchvision
from torchmetrics import detection
from torchmetrics.functional.detection.map import mean_average_precision

import arraymetrics as am
from arraymetrics.torch import CocoEvaluator, MeanAveragePrecision, functional
from tests.backends import Backend
from tests.coco.samples import assert_same_evaluation
from tests.detection import factories
from tests.detection.factories import BOX_A, generate_dataset, make_preds, make_targets, map_field
from tests.detection.interfaces import ALL_OUTPUTS
from tests.torch import coco_reference

# torchmetrics' default thresholds are float32, so its default results differ from pycocotools'.
THRESHOLDS = {
    "iou_thresholds": np.linspace(0.5, 0.95, 10).tolist(),
    "rec_thresholds": np.linspace(0, 1, 101).tolist(),
}
FORMATS = ("xyxy", "xywh", "cxcywh")


@pytest.fixture
def torch_backend(device):
    return Backend("torch", device)


def compute_with_both_classes(torch_backend, case, /, **settings):
    case = torch_backend.convert(
        [map_field(map_field(images, "boxes", np.float32), "scores", np.float32) for images in case]
    )
    for metric_class in (MeanAveragePrecision, detection.MeanAveragePrecision):
        metric = metric_class(**THRESHOLDS, **settings).to(torch_backend.device)
        for start in range(0, len(case[0]), 3):
            metric.update(*(images[start : start + 3] for images in case))
        yield metric.compute()


def assert_same(actual, expected, path=""):
    if isinstance(expected, dict):
        assert set(actual) == set(expected), path
        for key in expected:
            assert_same(actual[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, torch.Tensor):
        tolerance = 1e-12 if expected.dtype == torch.float64 else 1e-7
        torch.testing.assert_close(
            actual,
            expected,
            rtol=0,
            atol=tolerance,
            check_device=False,
            msg=lambda m: f"{path}: {m}",
        )
    else:
        assert actual == expected, path


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"class_metrics": True},
        ALL_OUTPUTS,
        {**ALL_OUTPUTS, "average": "micro"},
        {**ALL_OUTPUTS, "max_detection_thresholds": [100, 2, 5]},
        {**ALL_OUTPUTS, "box_format": "xywh"},
        {
            **ALL_OUTPUTS,
            "box_format": "cxcywh",
            "backend": "faster_coco_eval",
            "extended_summary": False,
        },
    ],
    ids=str,
)
def test_box_results_have_the_same_keys_shapes_dtypes_and_values(torch_backend, settings):
    if "backend" in settings:
        pytest.importorskip("faster_coco_eval")
    case = [
        factories.convert_box_format(images, settings.get("box_format", "xyxy"))
        for images in generate_dataset(factories.draw_grid_boxes, 0)
    ]
    assert_same(*compute_with_both_classes(torch_backend, case, **settings))


@pytest.mark.parametrize("iou_type", ["segm", ("bbox", "segm")])
def test_mask_results_match_torchmetrics(torch_backend, iou_type):
    # torchmetrics drops images without target masks, and sizes boxes by their masks.
    pairs = [
        pair
        for pair in zip(*generate_dataset(factories.draw_random_masks, 1), strict=True)
        if len(pair[1]["labels"])
    ]
    target = [{**t, "area": 900.0 * (1 + np.arange(len(t["labels"])))} for _, t in pairs]
    assert_same(
        *compute_with_both_classes(
            torch_backend, ([p for p, _ in pairs], target), iou_type=iou_type, **ALL_OUTPUTS
        )
    )


def test_ious_are_sorted_and_truncated_to_max_detections(torch_backend):
    rng = np.random.default_rng(0)
    boxes = np.array(BOX_A) + rng.integers(0, 5, (130, 4))
    case = (
        [make_preds(boxes, rng.integers(0, 9, 130) / 8)],
        [make_targets([BOX_A, factories.BOX_B, BOX_A], iscrowd=[1, 0, 0])],
    )
    with pytest.warns(UserWarning, match="100"):
        actual, expected = compute_with_both_classes(torch_backend, case, **ALL_OUTPUTS)
    assert actual["ious"][0, 0].shape == (100, 3)
    assert_same(actual, expected)


@pytest.mark.parametrize(
    "case",
    [
        ([make_preds([BOX_A])], [make_targets([BOX_A])]),
        ([make_preds([BOX_A], labels=3), make_preds()], [make_targets(), make_targets([BOX_A], 7)]),
    ],
    ids=["one element", "no pairs"],
)
def test_degenerate_shapes_match_torchmetrics(torch_backend, case):
    assert_same(*compute_with_both_classes(torch_backend, case, **ALL_OUTPUTS))


@pytest.mark.filterwarnings("ignore:The ``compute`` method")
def test_result_without_images_matches_torchmetrics():
    actual, expected = MeanAveragePrecision().compute(), detection.MeanAveragePrecision().compute()
    assert_same({key: actual[key] for key in expected}, expected)


@pytest.mark.parametrize("settings", [{}, ALL_OUTPUTS], ids=["default", "full"])
@pytest.mark.parametrize(
    "case",
    [
        generate_dataset(factories.draw_grid_boxes, 0),
        ([make_preds([BOX_A])], [make_targets([BOX_A])]),
    ],
    ids=["grid", "one element"],
)
def test_functional_interface_matches_torchmetrics(torch_backend, case, settings):
    case = torch_backend.convert(
        [map_field(map_field(images, "boxes", np.float32), "scores", np.float32) for images in case]
    )
    functions = functional.mean_average_precision, mean_average_precision
    assert_same(*(function(*case, **THRESHOLDS, **settings) for function in functions))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (MeanAveragePrecision.__init__, detection.MeanAveragePrecision.__init__),
        (functional.mean_average_precision, mean_average_precision),
    ],
)
def test_arguments_have_the_same_order_and_defaults(actual, expected):
    def list_positional_parameters(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    assert list_positional_parameters(actual)[
        : len(list_positional_parameters(expected))
    ] == list_positional_parameters(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_box_operations_equal_torchvision(torch_backend, dtype):
    a, b = (
        torch_backend.array(i["boxes"]).to(dtype)
        for i in factories.draw_random_boxes(np.random.default_rng(1))
    )
    torch.testing.assert_close(am.box_iou(a, b), torchvision.ops.box_iou(a, b))
    for source_format, target_format in itertools.product(FORMATS, repeat=2):
        boxes = torchvision.ops.box_convert(a, "xyxy", source_format)
        expected = torchvision.ops.box_convert(boxes, source_format, target_format)
        torch.testing.assert_close(am.box_convert(boxes, source_format, target_format), expected)


def test_coco_evaluator_takes_the_objects_of_faster_coco_eval():
    faster_coco_eval = pytest.importorskip("faster_coco_eval")
    ground_truth, outputs = coco_reference.make_dataset()
    evaluator = CocoEvaluator(faster_coco_eval.COCO(copy.deepcopy(ground_truth)), ["bbox", "segm"])
    evaluator.update(outputs)
    coco_reference.finish_evaluation(evaluator)
    for iou_type, actual in evaluator.coco_eval.items():
        expected = coco_reference.evaluate_reference(ground_truth, outputs, iou_type)
        assert_same_evaluation(actual, expected)
