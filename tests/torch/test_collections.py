"""`MetricCollection` with compute groups enabled, and subclasses as luxonis-train writes them."""

import abc
import types

import pytest
import torch
from torchmetrics import Metric, MetricCollection
from torchmetrics.wrappers import Running

import arraymetrics as am
from arraymetrics.torch import MeanAveragePrecision, OCRAccuracy
from tests.detection.factories import BOX_A, add_box_masks, make_preds, make_targets
from tests.epochs import ALPHABET, TEXT, assert_same, make_epoch
from tests.torch.updates import (
    ALL,
    EARLY,
    LATE,
    make_batch,
    make_metric,
    run_forward,
    to_tensors,
    update_metric,
)

pytestmark = pytest.mark.cross_section

VARIANTS = {
    "a": {},
    "b": {},
    "low_iou": {"iou_thresholds": [0.3]},
    "micro": {"average": "micro"},
    "xywh": {"box_format": "xywh"},
}


def assert_member_results(collection, rows):
    result = collection.compute()
    for member, settings in VARIANTS.items():
        expected = make_epoch("boxes").compute_expected(rows, **settings)
        assert_same({key: result[f"{member}_{key}"] for key in expected}, expected)


def test_only_equal_members_share_their_state(device):
    collection = MetricCollection({k: make_metric("boxes", **v) for k, v in VARIANTS.items()})
    collection.update([], [])  # so that the states differ only in their settings
    assert list(collection.compute_groups.values()) == [
        ["a", "b"],
        ["low_iou"],
        ["micro"],
        ["xywh"],
    ]
    update_metric(collection, "boxes", EARLY, device)
    assert_member_results(collection, EARLY)
    update_metric(collection, "boxes", range(16, 20), device)
    run_forward(collection, "boxes", range(20, 30), device)
    collection["b"].reset()  # resets a copy, because indexing copies the shared state
    update_metric(collection, "boxes", range(30, 37), device)
    assert_member_results(collection.clone(), ALL)
    assert_member_results(collection, ALL)
    collection.reset()
    assert_member_results(update_metric(collection, "boxes", LATE, device), LATE)


def test_a_group_counts_each_batch_once(device):
    collection = MetricCollection({"a": make_metric("boxes"), "b": make_metric("boxes")})
    for rows in (range(8), range(8, 16), LATE):
        update_metric(collection, "boxes", rows[:4], device, ids=False)
        collection(*make_batch("boxes", rows[4:], device, ids=False)[:2])
    for member in collection.values():
        assert_same(member.compute(), make_epoch("boxes").compute_expected(ids=False))


def test_text_members_are_computed_independently(device):
    members = {name: make_metric(name) for name in TEXT} | {
        "stripped": make_metric("cer", strip=True)
    }
    result = update_metric(MetricCollection(members), "cer", ALL, device).compute()
    for name in TEXT:
        assert_same(result[name], make_epoch(name).compute_expected())
    assert_same(result["stripped"], make_epoch("cer").compute_expected(strip=True))
    assert result["stripped"] != result["cer"]


@pytest.mark.parametrize("keyword", ["preds", "predictions"])
def test_text_members_accept_preds_and_predictions_keywords(keyword):
    collection = MetricCollection({name: make_metric(name) for name in TEXT})
    for rows, call in ((EARLY, collection), (LATE, collection.update)):
        preds, target, _ = make_batch("cer", rows)
        call(**{keyword: preds}, target=target)
    for name in TEXT:
        assert_same(collection.compute()[name], make_epoch(name).compute_expected())
        assert_same(
            make_metric(name)(**{keyword: preds}, target=target),
            make_epoch(name).compute_expected(LATE),
        )


@pytest.mark.parametrize("name", ["boxes", "cer"])
def test_a_running_window_counts_buffered_batches(name, device):
    running = Running(make_metric(name), window=2).to(device)
    update_metric(running, name, LATE, device).reset()
    update_metric(running, name, ALL, device, size=13)
    assert_same(running.compute(), make_epoch(name).compute_expected(ALL[13:]))


def test_collection_mixes_box_and_mask_members(device):
    iou_types = {"box": "bbox", "mask": "segm", "same": "segm"}
    collection = MetricCollection(
        {k: MeanAveragePrecision(iou_type=v) for k, v in iou_types.items()}
    )
    for _ in range(2):
        collection.update(
            *to_tensors(
                [add_box_masks(make_preds([BOX_A]))],
                [add_box_masks(make_targets([BOX_A]))],
                device=device,
            )
        )
    assert [collection.compute()[f"{member}_map"] for member in iou_types] == [1, 1, 1]


def test_manual_compute_group_with_different_settings_is_rejected():
    members = {"a": make_metric("boxes"), "b": make_metric("boxes", iou_thresholds=[0.3])}
    collection = update_metric(
        MetricCollection(members, compute_groups=[["a", "b"]]), "boxes", EARLY
    )
    with pytest.raises(ValueError, match="iou_thresholds"):
        collection.compute()


class AttachedModule(torch.nn.Module, abc.ABC):
    def __init__(self, *, node=None, **kwargs):
        super().__init__(**kwargs)
        self._node = node

    @property
    def classes(self):
        return self._node.classes


class FrameworkMetric(AttachedModule, Metric):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.add_state("images", torch.tensor(0), "sum")
        self.add_state("sizes", [], "cat")


class BoxMetric(MeanAveragePrecision, FrameworkMetric):
    def __init__(self, **kwargs):
        super().__init__(iou_type="bbox", backend="faster_coco_eval", **kwargs)

    def update(self, boundingbox, target_boundingbox):
        self.images += len(boundingbox)
        self.sizes.append(torch.tensor([len(boundingbox)]))
        super().update(boundingbox, target_boundingbox)

    def compute(self):
        return am.postprocess_metrics(super().compute(), self.classes, "map", self.device)


class TextMetric(OCRAccuracy, FrameworkMetric):
    def update(self, ocr, text):
        super().update(ocr, text)


NODE = types.SimpleNamespace(classes={0: "cat", 1: "dog", 2: "traffic light"})


def test_a_subclass_with_another_base_signature_and_result(device):
    metric = BoxMetric(class_metrics=True, node=NODE, compute_with_cache=False).to(device)
    assert (metric.classes, metric.compute_with_cache) == (NODE.classes, False)
    preds, target, _ = make_batch("boxes", range(8), device)
    MetricCollection([metric]).update(boundingbox=preds, target_boundingbox=target, unused=None)
    metric(*make_batch("boxes", range(8, 16), device)[:2])
    with pytest.raises(ValueError, match="same length"):
        metric(preds, target[1:])
    metric = update_metric(metric.clone(), "boxes", LATE, device, ids=False, size=21)
    expected = am.postprocess_metrics(
        make_epoch("boxes").compute_expected(ids=False), NODE.classes, "map"
    )
    result = metric.compute()
    assert_same(result[0], expected[0])
    assert_same(result[1], expected[1])
    assert "map_per_class_traffic_light" in result[1]
    assert (metric.images, [size.item() for size in metric.sizes]) == (37, [8, 8, 21])


def test_the_states_of_a_subclass_are_saved_merged_and_reset():
    def make_persistent_metric():
        metric = BoxMetric(node=NODE)
        metric.persistent(True)
        return metric

    metric = make_persistent_metric()
    metric.load_state_dict(
        update_metric(make_persistent_metric(), "boxes", EARLY, ids=False).state_dict()
    )
    metric.merge_state(update_metric(make_persistent_metric(), "boxes", LATE, ids=False))
    assert metric.images == torch.cat(metric.sizes).sum() == 37
    metric.reset()
    assert (metric.images, metric.sizes) == (0, [])


def test_text_subclass_may_rename_update_parameters(device):
    metric = update_metric(TextMetric(alphabet=ALPHABET), "ocr", ALL, device)
    assert_same(metric.compute(), make_epoch("ocr").compute_expected())
