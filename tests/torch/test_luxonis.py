"""The migration guide's classes, with a mock of the parts of luxonis-train that they use."""

import inspect
import runpy
import sys
import typing
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torchmetrics

from tests.processes import ROOT

pytestmark = pytest.mark.cross_section


class BaseMetric(torchmetrics.Metric):
    """Mocks luxonis-train's base class: annotated states, and `update` arguments by name."""

    def __init__(self, *, node=None, **kwargs):
        super().__init__(**kwargs)
        self._node = node
        for name, hint in typing.get_type_hints(type(self), include_extras=True).items():
            if typing.get_origin(hint) is typing.Annotated:
                self.add_state(name, torch.tensor(0.0), "sum")

    node = property(lambda self: self._node)
    classes = property(lambda self: self.node.classes)
    original_in_shape = property(lambda self: self.node.original_in_shape)

    def run_update(self, outputs, labels):
        arguments = {}
        for name, parameter in inspect.signature(self.update).parameters.items():
            role, _, key = name.partition("_")
            key = key if role == "target" else "main" if name.startswith("pred") else name
            arguments[name] = (labels if role == "target" else outputs).get(key or "main")
            assert arguments[name] is not None or type(None) in parameter.annotation.__args__
        self.update(**arguments)


@pytest.fixture
def guide_classes(monkeypatch):
    for module, names in {
        "attached_modules.metrics": {"BaseMetric": BaseMetric},
        "tasks": {"Tasks": mock.sentinel},
    }.items():
        monkeypatch.setitem(sys.modules, f"luxonis_train.{module}", SimpleNamespace(**names))
    return runpy.run_path(str(ROOT / "docs" / "examples" / "luxonis_metrics.py"))


@pytest.mark.parametrize("declares_states", [False, True])
def test_ocr_accuracy_runs_as_a_luxonis_metric(guide_classes, declares_states, device):
    class WithStates(guide_classes["OCRAccuracy"]):
        rank_1: typing.Annotated[torch.Tensor, "state"]
        total: typing.Annotated[torch.Tensor, "state"]

    head = SimpleNamespace(encoder=lambda codes: codes.cpu() - 96)
    metric = (WithStates if declares_states else guide_classes["OCRAccuracy"])(node=head).to(device)
    logits = torch.eye(3, device=device)[torch.tensor([[1, 1, 2, 0], [1, 0, 1, 0]])]
    for _ in range(2):
        metric.reset()
        metric.run_update({"main": logits}, {"main": torch.tensor([[97, 98]] * 2, device=device)})
        accuracy, ranks = metric.compute()
        assert (accuracy, ranks["rank_1"], metric.rank_1, metric.total) == (0.5, 0.5, 1, 2)
    assert metric.node is head


@pytest.mark.parametrize("has_unknown_class", [False, True])
@pytest.mark.parametrize("has_alphabet", [False, True])
def test_text_metrics_follow_the_encoder(guide_classes, has_unknown_class, has_alphabet, device):
    def encode(codes):
        rows = [["\0ab".find(chr(code)) % 4 for code in row] for row in codes.tolist()]
        if not has_unknown_class:
            rows = [[index for index in row if index != 3] + [0] * row.count(3) for row in rows]
        return torch.tensor(rows)

    head = SimpleNamespace(encoder=mock.Mock(side_effect=encode))
    entries = ["a", "b", "<UNK>"] if has_unknown_class else ["a", "b"]
    settings = {"alphabet": entries, "target_format": "codes"} if has_alphabet else {}
    accuracy, rate = (
        guide_classes[name](node=head, **settings).to(device)
        for name in ("OCRAccuracy", "CharErrorRate")
    )
    head.encoder.reset_mock()
    paths = [[1, 3 * has_unknown_class, 2], [1, 2, 1]]
    logits = torch.eye(len(entries) + 1, device=device)[torch.tensor(paths)]
    codes = torch.tensor([list(b"a?b\0"), list(b"abab")], device=device)
    for metric in (accuracy, rate):
        metric.run_update({"main": logits}, {"main": codes})
    assert accuracy.compute()[0] == 1  # the second target is cropped to the frames
    assert rate.compute().item() == pytest.approx(1 / (6 + has_unknown_class))
    assert head.encoder.called != has_alphabet


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, 0.5), ({"area_factor": 1.0, "max_dets": 50}, 0.7)]
)
def test_keypoint_area_factor(guide_classes, settings, expected, device):
    classes = SimpleNamespace(inverse={0: "kite"})
    node = SimpleNamespace(classes=classes, original_in_shape=(3, 100, 100), n_keypoints=1)
    metric = guide_classes["KeypointMetric"](node=node, **settings)
    # After truncation, the OKS is exp(-2.3**2 / (8 * 0.04**2 * 50**2 * area_factor)).
    outputs = {"boundingbox": [[0, 0, 50, 50, 0.5, 0]], "keypoints": [[[22.3, 20, 1]]]}
    labels = {"boundingbox": [[0, 0, 0, 0, 0.509, 0.509]], "keypoints": [[0, 0.209, 0.209, 2]]}
    metric.run_update(
        {key: [torch.tensor(rows, device=device)] for key, rows in outputs.items()},
        {key: torch.tensor(rows, device=device) for key, rows in labels.items()},
    )
    main, submetrics = metric.compute()
    assert main.item() == submetrics["kpt_mar"].item() == pytest.approx(expected)
    assert submetrics["kpt_mar_50"] == 1


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("BoxMetric", ""), ("SegmentationMetric", "segm_"), ("KeypointMetric", "kpt_")],
)
def test_detection_runs_as_a_luxonis_metric(guide_classes, name, prefix, device):
    classes = SimpleNamespace(inverse={0: "kite", 1: "red car"})
    node = SimpleNamespace(classes=classes, original_in_shape=(3, 200, 100), n_keypoints=1)
    metric = guide_classes[name](node=node, class_metrics=True)
    # The kite is detected in the first image, and the car is missed in the second.
    rows = {
        "boundingbox": [[0, 0, 0.25, 0.5, 0.5, 0.25], [1, 1, 0.25, 0.5, 0.5, 0.25]],
        "keypoints": [[0, 0.5, 0.625, 2], [1, 0.5, 0.625, 2]],
    }
    outputs = {
        "boundingbox": [torch.tensor([[25, 100, 75, 150, 0.5, 0]]), torch.zeros(0, 6)],
        "keypoints": [torch.tensor([[[50.0, 125, 1]]]), torch.zeros(0, 1, 3)],
    }
    masks = torch.zeros(2, 200, 100)
    masks[:, 100:150, 25:75] = 0.25  # luxonis-train takes any nonzero value as foreground
    outputs["instance_segmentation"] = [masks[:1], masks[:0]]
    outputs = {key: [image.to(device) for image in images] for key, images in outputs.items()}
    labels = {key: torch.tensor(row, device=device) for key, row in rows.items()}
    metric.run_update(outputs, labels | {"instance_segmentation": masks.to(device)})
    main, submetrics = metric.compute()
    assert main == submetrics[f"{prefix}f1_medium"] == 0.5
    assert [submetrics[f"{prefix}map_per_class_{key}"] for key in ("kite", "red_car")] == [1, 0]
