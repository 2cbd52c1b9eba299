"""Every flag, list and setting has its effect or raises."""

import tracemalloc

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._metrics.average_precision.scoring import ious
from arraymetrics.numpy import MeanAveragePrecision
from tests.detection.factories import BOX_A, BOX_B, make_box_row, make_preds, make_targets
from tests.detection.interfaces import select_interfaces

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.mark.parametrize("protocol", ["voc", "voc07", "dota", "ultralytics", "lvis", "lvis_fixed"])
@pytest.mark.parametrize("pred_boxes", [[BOX_A], [BOX_B, BOX_A]])
def test_crowd_is_an_ignored_target(protocol, pred_boxes):
    preds, target = [make_preds(pred_boxes)], [make_targets([BOX_A, BOX_B], iscrowd=[0, 1])]
    result = am.mean_average_precision(preds, target, protocol=protocol)
    expected = am.mean_average_precision(
        [make_preds([BOX_A])], [make_targets([BOX_A])], protocol=protocol
    )
    assert result["map"] == expected["map"] > 0.99


@pytest.mark.parametrize("key", ["negative_labels", "not_exhaustive_labels", "neg_category_ids"])
@pytest.mark.parametrize("protocol", ["coco", "voc"])
def test_label_list_of_another_protocol_raises(key, protocol):
    preds, image = [make_preds([BOX_A])], make_targets([BOX_A]) | {key: np.array([1])}
    metric = MeanAveragePrecision(protocol=protocol)
    for target in ([image], {name: array[None] for name, array in image.items()}):
        with pytest.raises(ValueError, match=f"'{key}'.* Pass protocol='lvis'"):
            metric.update(preds, target)


def test_metadata_keys_are_skipped():
    metadata = {"image_id": 7, "orig_size": (4, 4), "size": (4, 4), "class_labels": None, 3: 4}
    target = make_targets([BOX_A]) | metadata
    assert am.mean_average_precision([target | make_preds([BOX_A])], [target])["map"] == 1


@select_interfaces("numpy function", "torch function", "jax class")
def test_predictions_beyond_the_limit_warn(interface):
    boxes = make_box_row(150)
    with pytest.warns(UserWarning, match="more than 100 detections.*each class"):
        result = interface([make_preds(boxes)], [make_targets(boxes)], widths=(256, 256))
    assert result["map"] == pytest.approx(67 / 101)
    labels = np.arange(150) % 2
    dataset = [make_preds(boxes, labels=labels)], [make_targets(boxes, labels)]
    assert interface(*dataset, widths=(256, 256))["map"] == 1


def test_numpy_class_warns_of_the_limit():
    metric = MeanAveragePrecision(max_detection_thresholds=[1], average="micro")
    metric.update([make_preds([BOX_A, BOX_B], labels=[0, 1])], [make_targets([BOX_A])])
    with pytest.warns(UserWarning, match="the 1 best of each image"):
        metric.compute()


def test_extended_summary_needs_little_more_memory_than_its_result():
    dataset = [make_preds([BOX_A])], [make_targets([BOX_A])]
    tracemalloc.start()
    try:
        result = am.mean_average_precision(*dataset, extended_summary=True, num_classes=1_000)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.5 * (result["precision"].nbytes + result["scores"].nbytes)
    with pytest.raises(ValueError, match="`extended_summary`; the limit is"):
        MeanAveragePrecision(extended_summary=True, num_classes=25_000)


def test_ious_of_many_images_and_classes_omit_the_empty_entries(monkeypatch):
    monkeypatch.setattr(ious, "_MAX_KEYS", 5)
    preds = [make_preds([BOX_A], labels=1), make_preds([BOX_A, BOX_B], labels=[0, 2])]
    target = [make_targets([BOX_A]), make_targets([BOX_A, BOX_B], labels=2)]
    matrices = am.mean_average_precision(preds, target, extended_summary=True)["ious"]
    assert {key: matrix.tolist() for key, matrix in matrices.items()} == {(1, 2): [[0, 1]]}
